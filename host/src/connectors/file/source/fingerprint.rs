//! File metadata that shows whether a file is the same one, and whether it has changed.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// The device and inode numbers, which identify a file across renames.
pub type Inode = (u64, u64);

/// Seconds and nanoseconds since the Unix epoch.
pub type Timestamp = (i64, i64);

pub fn get_inode(metadata: &Metadata) -> Inode {
    (metadata.dev(), metadata.ino())
}

pub fn to_timestamp(time: SystemTime) -> Timestamp {
    let since_epoch = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    (since_epoch.as_secs() as i64, since_epoch.subsec_nanos().into())
}

/// While this stays the same, so do a file's contents.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileFingerprint {
    pub inode: Inode,
    pub size: u64,
    pub modified: Timestamp,
    pub changed: Timestamp,
    /// Not every file system records it.
    pub created: Option<Duration>,
}

impl From<&Metadata> for FileFingerprint {
    fn from(file: &Metadata) -> Self {
        let (modified, changed) = ((file.mtime(), file.mtime_nsec()), (file.ctime(), file.ctime_nsec()));
        Self {
            inode: get_inode(file),
            size: file.len(),
            modified,
            changed,
            created: file.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()),
        }
    }
}

impl FileFingerprint {
    /// Ignores the change time, which a rename updates.
    pub fn has_same_content(&self, other: &Self) -> bool {
        *self == Self { changed: self.changed, ..*other }
    }
}
