//! Immutable files under one root, which is a local directory or a prefix in an object store.

mod local;
#[cfg(feature = "object-store")]
mod object;
mod url;

use std::io::Write;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use bytes::Bytes;

use self::local::LocalStore;
#[cfg(feature = "object-store")]
pub use self::object::ObjectFileStore;
pub use self::url::{is_url, resolve_path};
use crate::connectors::api::context::ConnectorContext;
use crate::connectors::api::sink::Cancellation;

/// Until it is set, the job is starting, and a failed request is retried only briefly.
pub type SharedCancellation = Arc<OnceLock<Cancellation>>;

/// Names are relative to the root, with `/` between directories. Every method blocks, and retries transient failures.
pub trait FileStore: Send + Sync {
    /// Lists the files in `directory` and in its partition directories, whose names contain `=`. The results are
    /// relative to `directory`, which is empty or ends with `/`.
    fn list_files(&self, directory: &str) -> Result<Vec<String>>;

    /// `None` if there is no such file.
    fn get_size(&self, name: &str) -> Result<Option<u64>>;

    fn read_ranges(&self, name: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>>;

    /// Creates a file, which is complete and durable only after [`Self::sync_files`].
    fn put_file(&self, name: &str, content: Bytes) -> Result<()>;

    fn sync_files(&self) -> Result<()>;

    /// Starts a file that appears atomically. The store may keep its content at `temporary_name` until then.
    fn start_upload(&self, name: &str, temporary_name: &str) -> Result<Box<dyn Upload + '_>>;

    /// Succeeds if the file does not exist.
    fn delete_file(&self, name: &str) -> Result<()>;

    /// The path or URL of a file, for messages.
    fn format_location(&self, name: &str) -> String;
}

pub trait Upload: Write + Send {
    /// Makes the file visible and durable.
    fn complete(self: Box<Self>) -> Result<()>;
}

/// `root` is a path or a URL from [`resolve_path`]. It does not connect.
#[cfg_attr(not(feature = "object-store"), expect(unused_variables))]
pub fn open_store(
    root: &Path,
    context: &ConnectorContext,
    cancellation: SharedCancellation,
) -> Result<Box<dyn FileStore>> {
    #[cfg(feature = "object-store")]
    if is_url(root) {
        return Ok(Box::new(ObjectFileStore::new(&root.to_string_lossy(), context, cancellation)?));
    }
    Ok(Box::new(LocalStore::new(root.to_owned(), context.disk.clone())))
}
