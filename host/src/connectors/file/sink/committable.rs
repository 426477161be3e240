//! What a checkpoint stores for a file sink.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::io::filesystem::Disk;

/// How much of a file's end identifies it.
pub const TAIL_BYTES: u64 = 4096;

/// Stored in postcard, so fields keep their order.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct FileCommittable {
    /// The part being written; 0 for a single file.
    pub part: u64,
    pub length: u64,
    /// The checksum of the last bytes before `length`.
    pub tail_checksum: u32,
    /// Where this run began: its first part, or the single file's length.
    pub start: u64,
    /// Nothing is written since the start of the run or a return to a savepoint, so any later output is stale.
    pub is_first: bool,
    pub columns: Option<Vec<String>>,
}

/// Returns up to `TAIL_BYTES` before `length`.
pub fn read_tail(disk: &dyn Disk, path: &Path, length: u64) -> std::io::Result<Vec<u8>> {
    if length == 0 { Ok(Vec::new()) } else { disk.read(path, length.saturating_sub(TAIL_BYTES)..length) }
}
