//! The staging directory. It has segments, its writer's marker, and one whose name counts the published files.
//!
//! Each writer numbers its segments from a random id, so a stale owner never overwrites those of its successor.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use bytes::Bytes;

use super::state::StagedRange;
use crate::connectors::file::store::FileStore;

pub const SEGMENT_BYTES: usize = 8 << 20;
/// Readers of Hive-style directories skip names that start with `_`.
const SEGMENT_PREFIX: &str = "_segment-";
const MARKER_PREFIX: &str = "_published-";
const OWNER_PREFIX: &str = "_owner-";

pub struct StagingDirectory {
    /// Ends with `/`.
    name: String,
}

pub struct StagingListing {
    /// With the directory's name, and without `owner_markers`.
    pub file_names: Vec<String>,
    pub published_count: u64,
    pub owner_markers: Vec<OwnerMarker>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct OwnerMarker {
    /// The same in every run of a job.
    pub owner_id: u64,
    pub writer_id: u64,
}

impl OwnerMarker {
    fn parse(name: &str) -> Option<Self> {
        let (owner_id, writer_id) = name.strip_prefix(OWNER_PREFIX)?.split_once('-')?;
        Some(Self {
            owner_id: u64::from_str_radix(owner_id, 16).ok()?,
            writer_id: u64::from_str_radix(writer_id, 16).ok()?,
        })
    }
}

impl StagingDirectory {
    pub fn new(output_file_name: &str) -> Self {
        Self { name: format!("_{output_file_name}.staging/") }
    }

    pub fn format_segment_name(&self, segment_id: u64) -> String {
        format!("{}{SEGMENT_PREFIX}{segment_id:016x}", self.name)
    }

    pub fn format_marker_name(&self, published_count: u64) -> String {
        format!("{}{MARKER_PREFIX}{published_count}", self.name)
    }

    pub fn format_owner_name(&self, OwnerMarker { owner_id, writer_id }: OwnerMarker) -> String {
        format!("{}{OWNER_PREFIX}{owner_id:016x}-{writer_id:016x}", self.name)
    }

    pub fn create_temporary_name(&self) -> Result<String> {
        Ok(format!("{}_upload-{:016x}", self.name, getrandom::u64()?))
    }

    pub fn list_files(&self, store: &dyn FileStore) -> Result<StagingListing> {
        let names = store.list_files(&self.name)?;
        let counts = names.iter().filter_map(|name| name.strip_prefix(MARKER_PREFIX)?.parse().ok());
        let file_names = names.iter().filter(|name| !name.starts_with(OWNER_PREFIX));
        Ok(StagingListing {
            published_count: counts.max().unwrap_or(0),
            file_names: file_names.map(|name| format!("{}{name}", self.name)).collect(),
            owner_markers: names.iter().filter_map(|name| OwnerMarker::parse(name)).collect(),
        })
    }

    /// Returns the content of each range. Neighbors in one segment share a request.
    pub fn read_ranges(&self, store: &dyn FileStore, ranges: &[StagedRange]) -> Result<Vec<Bytes>> {
        let mut contents = Vec::with_capacity(ranges.len());
        for ranges in ranges.chunk_by(|left, right| left.segment_id == right.segment_id) {
            let name = self.format_segment_name(ranges[0].segment_id);
            let byte_ranges: Vec<_> = ranges.iter().map(|range| range.offset..range.offset + range.length).collect();
            for (content, range) in store.read_ranges(&name, &byte_ranges)?.into_iter().zip(ranges) {
                ensure!(
                    crc32fast::hash(&content) == range.checksum,
                    "{} is corrupt: the checksum of {} bytes at offset {} does not match",
                    store.format_location(&name),
                    range.length,
                    range.offset
                );
                contents.push(content);
            }
        }
        Ok(contents)
    }
}

/// Collects segments in memory.
pub struct SegmentBuilder {
    /// The id of the segment that is being built.
    pub segment_id: u64,
    content: Vec<u8>,
    /// Complete segments, until they are written.
    pub sealed_segments: VecDeque<(u64, Bytes)>,
}

impl SegmentBuilder {
    pub fn new() -> Result<Self> {
        Ok(Self { segment_id: getrandom::u64()? >> 1, content: Vec::new(), sealed_segments: VecDeque::new() })
    }

    pub fn append_range(&mut self, bytes: &[u8]) -> StagedRange {
        if self.content.len() + bytes.len() > SEGMENT_BYTES {
            self.seal_segment();
            self.content.reserve(SEGMENT_BYTES);
        }
        let (offset, length) = (self.content.len() as u64, bytes.len() as u64);
        self.content.extend_from_slice(bytes);
        StagedRange { segment_id: self.segment_id, offset, length, checksum: crc32fast::hash(bytes) }
    }

    pub fn seal_segment(&mut self) {
        if !self.content.is_empty() {
            self.sealed_segments.push_back((self.segment_id, std::mem::take(&mut self.content).into()));
            self.segment_id += 1;
        }
    }
}
