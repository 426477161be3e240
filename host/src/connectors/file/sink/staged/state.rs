//! What a checkpoint stores for the sink. It is postcard, so fields and variants keep their order.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::formats::Schema;
use crate::formats::registry::ParquetCompression;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SinkState {
    pub start_action: StartAction,
    /// Random. It identifies the job in the staging directory, and passes to the runs that start over.
    pub owner_id: u64,
    /// This run's published parts are in `first_part_number..next_part_number`. Part 0 has the sink's own file name.
    pub first_part_number: u64,
    /// Higher than the number of any closed file. Every partition numbers its next file with it.
    pub next_part_number: u64,
    /// The batches up to this one are included, though the checkpoint may hold them too.
    pub last_batch_number: u64,
    /// How many files have ever been closed. `closed_files` are the last of them.
    pub closed_count: u64,
    pub closed_files: Vec<Arc<StagedFile>>,
    pub open_files: Vec<OpenFileState>,
    /// Each is a sequence of [`RowLogEntry`].
    pub row_logs: Vec<StagedRange>,
    /// Encoded rows refer to these by index, so that a job can change its schema while rows are pending.
    pub layouts: Vec<ParquetLayout>,
    /// The layout of the open files.
    pub layout_index: u8,
    pub csv_columns: Option<Vec<String>>,
}

impl SinkState {
    pub fn decode(committable: &[u8]) -> Result<Self> {
        postcard::from_bytes(committable).context("the checkpoint has an invalid file sink state")
    }

    /// Removes the closed files that are among the first `published_count`.
    pub fn remove_published_files(&mut self, published_count: u64) {
        let unpublished_count = self.closed_count.saturating_sub(published_count) as usize;
        self.closed_files.drain(..self.closed_files.len().saturating_sub(unpublished_count));
    }
}

/// What opening the sink does, besides publishing the closed files.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum StartAction {
    #[default]
    Resume,
    /// A new run deletes the parts from this number on. With `fences_other_jobs`, it also takes the path from its writer.
    DeleteParts { first_number: u64, fences_other_jobs: bool },
    /// After a return to a savepoint, no batch may come that would close them.
    CloseFiles,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StagedFile {
    /// Empty, or such as `site=eu/`.
    pub directory: String,
    pub part_number: u64,
    pub blocks: Vec<StagedRange>,
}

impl StagedFile {
    pub fn count_bytes(&self) -> u64 {
        self.blocks.iter().map(|block| block.length).sum()
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct OpenFileState {
    pub file: StagedFile,
    /// Its buffered rows are the log entries with this id.
    pub buffer_id: u64,
    pub buffered_row_count: usize,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct StagedRange {
    pub segment_id: u64,
    pub offset: u64,
    pub length: u64,
    pub checksum: u32,
}

#[derive(Serialize, Deserialize)]
pub struct RowLogEntry<'a> {
    pub buffer_id: u64,
    #[serde(with = "serde_bytes")]
    pub rows: &'a [u8],
}

/// All that the blocks of one Parquet file must have in common.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ParquetLayout {
    pub row_type: Arc<Schema>,
    pub omitted_fields: Vec<String>,
    pub compression: ParquetCompression,
}
