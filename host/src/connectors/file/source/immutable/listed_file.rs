//! A file that a listing has found.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use crate::connectors::file::source::fingerprint::FileFingerprint;
use crate::formats::RandomAccessFile;

pub struct ListedFile {
    /// A local path or a URL.
    pub path: PathBuf,
    pub fingerprint: FileFingerprint,
    pub open: Box<dyn Fn() -> io::Result<Arc<dyn RandomAccessFile>>>,
}
