//! A followed file that was deleted or truncated, or has not been reopened since a restart.

use std::fs;
use std::path::{Path, PathBuf};

use crate::connectors::file::source::copies;
use crate::connectors::file::source::fingerprint::{FileFingerprint, get_inode};
use crate::connectors::file::source::offsets::FileSplit;
use crate::connectors::file::source::rotation::Entry;
use crate::connectors::file::source::tail::Tail;

pub struct MissingFile {
    pub split: FileSplit,
    pub log_path: PathBuf,
    /// `None` after a restart.
    pub tail: Option<Tail>,
    pub attempt_count: u32,
}

impl MissingFile {
    /// Whether `entry` is a copy that was made before the last lines that were read had been written.
    pub fn is_partial_copy(&self, entry: &Entry) -> bool {
        let (copy, original) = (FileFingerprint::from(&entry.metadata), &self.split.fingerprint);
        let creation_time =
            copy.created.map_or(copy.modified, |created| (created.as_secs() as i64, created.subsec_nanos().into()));
        let is_truncated = || fs::metadata(&self.log_path).is_ok_and(|metadata| get_inode(&metadata) == original.inode);
        creation_time.min(copy.modified) <= original.modified
            && entry.path != self.log_path
            && if self.tail.is_some() { self.has_same_head(entry) } else { is_truncated() }
    }

    pub fn has_same_head(&self, entry: &Entry) -> bool {
        let head = self.tail.as_ref().map_or(&[][..], |tail| &tail.head);
        let is_same = |start: Vec<u8>| !start.is_empty() && (start.starts_with(head) || head.starts_with(&start));
        !head.is_empty() && copies::read_start(&entry.path).is_ok_and(is_same)
    }

    pub fn log_loss(&self) {
        let path = self.tail.as_ref().map_or(Path::new(&self.split.path), |tail| &tail.path);
        if path == self.log_path && path.exists() {
            tracing::warn!("{} was truncated or replaced; reading it from its start", path.display());
        } else {
            tracing::info!("{} is gone", path.display());
        }
    }
}
