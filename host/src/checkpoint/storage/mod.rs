//! Where checkpoints are stored: a local directory, or object storage.

mod api;
mod directory;
#[cfg(feature = "object-store")]
mod object;
mod root;

pub use self::api::{CheckpointStorage, Fenced, MANIFEST_NAME, WriterLease, parse_storage_url};
pub use self::directory::DirectoryStorage;
#[cfg(feature = "object-store")]
pub use self::object::{ObjectCheckpointStorage, ObjectStorage};
pub use self::root::StorageRoot;
