//! Lists the files that a source's `path` selects.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use bytes::Bytes;

use super::listed_file::ListedFile;
use crate::connectors::api::context::ConnectorContext;
use crate::connectors::file::source::file_set::FileSource;
use crate::connectors::file::source::rotation::Entry;
use crate::connectors::file::store::SharedCancellation;
use crate::formats::RandomAccessFile;

/// In the order in which they are read.
#[cfg_attr(not(feature = "object-store"), expect(unused_variables))]
pub fn list_files(
    source: &FileSource,
    context: &ConnectorContext,
    cancellation: &SharedCancellation,
) -> Result<Vec<ListedFile>> {
    #[cfg(feature = "object-store")]
    if let Some(selector) = super::bucket::ObjectSelector::new(source) {
        return selector.list_objects(context, cancellation);
    }
    let describe_file = |Entry { path, metadata }| {
        ensure!(metadata.is_file(), "{} is not a regular file, which Parquet needs", path.display());
        let (file_path, size) = (path.clone(), metadata.len());
        let open = move || Ok(Arc::new(LocalFile { file: File::open(&file_path)?, size }) as Arc<dyn RandomAccessFile>);
        Ok(ListedFile { path, fingerprint: (&metadata).into(), open: Box::new(open) })
    };
    source.list(context)?.into_iter().map(describe_file).collect()
}

/// Whether `source` would read a file at `path`, if there were one.
pub fn matches_path(source: &FileSource, path: &Path) -> bool {
    #[cfg(feature = "object-store")]
    if let Some(selector) = super::bucket::ObjectSelector::new(source) {
        return selector.matches_url(&path.to_string_lossy());
    }
    source.matches_path(path)
}

struct LocalFile {
    file: File,
    size: u64,
}

impl RandomAccessFile for LocalFile {
    fn get_size(&self) -> u64 {
        self.size
    }

    fn read_range(&self, range: Range<u64>) -> io::Result<Bytes> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.file.read_exact_at(&mut bytes, range.start)?;
        Ok(bytes.into())
    }
}
