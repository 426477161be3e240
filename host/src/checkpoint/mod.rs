//! Checkpoints. `docs/stored-formats.md` describes the stored data.
//!
//! A checkpoint is a *manifest*, which holds everything small, and the *segments* that it references, each of which
//! holds the keys that changed in one interval. Replacing the manifest commits it. Segments are never merged: once they
//! hold too many obsolete entries, each checkpoint also rewrites some unchanged keys. When this *compaction* has
//! covered all keys, the older segments are deleted.

mod entry;
mod format;
mod manifest;
mod operator_identity;
pub mod part;
mod reader;
mod savepoint_name;
mod snapshot;
mod storage;
mod writer;

pub use self::entry::{Entry, Scope};
pub use self::format::v1::identity::format_key_origins as format_v1_key_origins;
pub use self::format::v2::{Block, Identity as StoredIdentity};
pub use self::manifest::{CheckpointManifest, OperatorRole, OperatorSnapshot, Progress, RetiredSink, SegmentHandle};
pub use self::operator_identity::OperatorIdentity;
pub use self::savepoint_name::{SAVEPOINTS_DIRECTORY, SavepointName};
pub use self::snapshot::{CompactionPhase, Snapshot};
pub use self::storage::{
    CheckpointStorage, DirectoryStorage, Fenced, MANIFEST_NAME, StorageRoot, WriterLease, parse_storage_url,
};
#[cfg(feature = "object-store")]
pub use self::storage::{ObjectCheckpointStorage, ObjectStorage};
pub use self::writer::CheckpointWriter;
