//! The storage interface. It requires only what object storage provides: whole objects, a listing, and one object that
//! is replaced atomically.

/// The object name of the committed manifest.
pub const MANIFEST_NAME: &str = "head";

/// Another process has replaced the manifest at this location, so this one must not commit again.
#[derive(Debug, thiserror::Error)]
#[error("another run has taken over the checkpoint in {0}")]
pub struct Fenced(pub(super) String);

pub trait CheckpointStorage: Send + Sync {
    /// The path or URL, for messages.
    fn get_location(&self) -> String;
    /// Whether other hosts can access it. A run must then claim the manifest, and each write is a network request.
    fn is_shared(&self) -> bool {
        false
    }
    fn get(&self, name: &str) -> anyhow::Result<Option<Vec<u8>>>;
    /// Writes an object durably. A crash may leave it truncated, but no manifest references it yet.
    fn put(&self, name: &str, bytes: Vec<u8>) -> anyhow::Result<()>;
    fn delete(&self, name: &str) -> anyhow::Result<()>;
    fn list(&self) -> anyhow::Result<Vec<String>>;
    fn read_manifest(&self) -> anyhow::Result<Option<Vec<u8>>>;
    /// Replaces the manifest atomically. Shared storage must return [`Fenced`] if the manifest is no longer the one
    /// that this handle last read or wrote.
    fn replace_manifest(&self, bytes: &[u8]) -> anyhow::Result<()>;
}

/// A writer's right to commit checkpoints.
pub trait WriterLease: Send + Sync {
    /// Whether to stop retrying requests.
    fn is_expired(&self) -> bool;

    /// Runs before each commit, which an error prevents.
    fn confirm(&self) -> anyhow::Result<()> {
        Ok(())
    }
}

/// Returns the object storage URL in `state_directory`, unless it is a local path.
pub fn parse_storage_url(state_directory: &std::path::Path) -> Option<&str> {
    state_directory.to_str().filter(|text| text.contains("://"))
}
