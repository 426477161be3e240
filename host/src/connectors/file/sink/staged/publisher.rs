//! Publishes the closed files of a durable checkpoint, and deletes the staged files that it no longer needs.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;

use super::codec::Codec;
use super::parallel::map_in_parallel;
use super::recovery::OutputDirectory;
use super::staging::StagingListing;
use super::state::{SinkState, StagedFile, StagedRange};
use crate::connectors::file::store::SharedCancellation;

/// After compression.
const ROW_GROUP_BYTES: u64 = 16 << 20;
/// Bounds the metadata in memory, when blocks are small.
const MAX_ROW_GROUP_BLOCKS: usize = 4096;
/// Concurrent uploads hold row groups of about this size together.
const UPLOAD_MEMORY_BYTES: u64 = 64 << 20;
pub const MAX_CONCURRENT_REQUESTS: usize = 16;

pub struct Publisher {
    directory: Arc<OutputDirectory>,
    codec: Arc<Codec>,
    cancellation: SharedCancellation,
    published_count: u64,
    /// The staged files that this writer may delete. Those of other writers were listed before its first checkpoint,
    /// which would have failed if they were a successor's.
    staged_names: Vec<String>,
    /// Its own segments below this id are in `staged_names`, or deleted.
    next_segment_id: u64,
}

impl Publisher {
    pub fn new(
        directory: Arc<OutputDirectory>,
        codec: Arc<Codec>,
        cancellation: SharedCancellation,
        listing: StagingListing,
        first_segment_id: u64,
    ) -> Self {
        let StagingListing { file_names: staged_names, published_count, .. } = listing;
        Self { directory, codec, cancellation, published_count, staged_names, next_segment_id: first_segment_id }
    }

    /// `may_exist` skips the files that an earlier attempt has published. Returns the count of all published files.
    pub fn publish_files(&mut self, state: &mut SinkState, may_exist: bool) -> Result<u64> {
        state.remove_published_files(self.published_count);
        let Some(max_file_bytes) = state.closed_files.iter().map(|file| file.count_bytes()).max() else {
            return Ok(self.published_count);
        };
        let OutputDirectory { store, staging, .. } = &*self.directory;
        let thread_count = (UPLOAD_MEMORY_BYTES / max_file_bytes.clamp(1, ROW_GROUP_BYTES)) as usize;
        map_in_parallel(&state.closed_files, thread_count.min(MAX_CONCURRENT_REQUESTS), |file| {
            let name = self.directory.format_name(file);
            if may_exist && store.get_size(&name)? > Some(0) {
                return Ok(());
            }
            self.publish_file(file, &name).with_context(|| format!("cannot publish {}", store.format_location(&name)))
        })?;
        let marker_name = staging.format_marker_name(state.closed_count);
        store.put_file(&marker_name, Bytes::new())?;
        store.sync_files()?;
        self.staged_names.push(marker_name);
        self.published_count = state.closed_count;
        state.closed_files.clear();
        Ok(self.published_count)
    }

    fn publish_file(&self, file: &StagedFile, name: &str) -> Result<()> {
        let OutputDirectory { store, staging, .. } = &*self.directory;
        let mut upload = store.start_upload(name, &staging.create_temporary_name()?)?;
        let block_groups = group_blocks(&file.blocks).map(|blocks| {
            ensure!(!self.cancellation.get().is_some_and(|is_cancelled| is_cancelled()), "the job is stopping");
            staging.read_ranges(&**store, blocks)
        });
        self.codec.write_file(block_groups, &mut upload)?;
        upload.complete()
    }

    /// `state` is in a durable checkpoint and has no unpublished closed file. Its segments are below `segment_id_end`.
    pub fn delete_unreferenced_files(&mut self, state: &SinkState, segment_id_end: u64) -> Result<()> {
        let OutputDirectory { store, staging, .. } = &*self.directory;
        let new_ids = std::mem::replace(&mut self.next_segment_id, segment_id_end)..segment_id_end;
        self.staged_names.extend(new_ids.map(|segment_id| staging.format_segment_name(segment_id)));
        let ranges = state.open_files.iter().flat_map(|open_file| &open_file.file.blocks).chain(&state.row_logs);
        let segment_ids: foldhash::HashSet<_> = ranges.map(|range| range.segment_id).collect();
        let segment_names = segment_ids.into_iter().map(|segment_id| staging.format_segment_name(segment_id));
        let referenced: foldhash::HashSet<_> =
            segment_names.chain([staging.format_marker_name(self.published_count)]).collect();
        let unreferenced: Vec<_> = self.staged_names.extract_if(.., |name| !referenced.contains(name)).collect();
        map_in_parallel(&unreferenced, MAX_CONCURRENT_REQUESTS, |name| store.delete_file(name)).map(drop)
    }
}

fn group_blocks(mut blocks: &[StagedRange]) -> impl Iterator<Item = &[StagedRange]> {
    std::iter::from_fn(move || {
        let mut byte_count = 0;
        let has_capacity = |block: &&StagedRange| {
            byte_count += block.length;
            byte_count - block.length < ROW_GROUP_BYTES
        };
        let block_count = blocks.iter().take(MAX_ROW_GROUP_BLOCKS).take_while(has_capacity).count();
        blocks.split_off(..block_count).filter(|group| !group.is_empty())
    })
}
