//! Finds and reads the objects that a URL selects.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use glob::Pattern;
use object_store::ObjectMeta;

use super::listed_file::ListedFile;
use crate::connectors::api::context::ConnectorContext;
use crate::connectors::file::source::file_set::{FileSource, SHELL_MATCH_OPTIONS, is_ignored_name};
use crate::connectors::file::source::fingerprint::FileFingerprint;
use crate::connectors::file::store::{FileStore, ObjectFileStore, SharedCancellation, is_url};
use crate::formats::RandomAccessFile;
use crate::formats::registry::has_parquet_extension;

/// A URL names one object, or else the objects under a prefix, or is a pattern.
pub struct ObjectSelector<'a> {
    source: &'a FileSource,
    url: &'a str,
    /// The directory before the first wildcard.
    pattern_root: Option<&'a str>,
}

impl<'a> ObjectSelector<'a> {
    /// `None` for a local path.
    pub fn new(source: &'a FileSource) -> Option<Self> {
        let url = source.path.to_str().filter(|_| is_url(&source.path))?.trim_end_matches('/');
        let pattern_root = url.find(['*', '[']).and_then(|index| Some(url[..index].rsplit_once('/')?.0));
        Some(Self { source, url, pattern_root })
    }

    pub fn matches_url(&self, url: &str) -> bool {
        if self.pattern_root.is_some() {
            return Pattern::new(self.url).is_ok_and(|pattern| pattern.matches_with(url, SHELL_MATCH_OPTIONS));
        }
        let is_data_file = |name: &str| {
            !name.split('/').any(|segment| is_ignored_name(segment.as_bytes()))
                && (self.source.is_data_file(Path::new(name)) || has_parquet_extension(Path::new(name)))
        };
        url == self.url || url.strip_prefix(self.url).and_then(|rest| rest.strip_prefix('/')).is_some_and(is_data_file)
    }

    pub fn list_objects(
        &self,
        context: &ConnectorContext,
        cancellation: &SharedCancellation,
    ) -> Result<Vec<ListedFile>> {
        let (bucket_url, key) = split_url(self.pattern_root.unwrap_or(self.url));
        let store = Arc::new(ObjectFileStore::new(bucket_url, context, cancellation.clone())?);
        let single_object = match self.pattern_root {
            Some(_) => {
                Pattern::new(self.url).map(|_| None).with_context(|| format!("{} is not a valid pattern", self.url))?
            }
            None if key.is_empty() => None,
            None => store.get_metadata(key)?,
        };
        let mut objects = match single_object {
            Some(object) => vec![(key.to_owned(), object)],
            None => store.list_objects(key)?,
        };
        objects.retain(|(name, object)| {
            // Some tools create an empty object for each directory.
            let is_directory_marker = object.size == 0 && Path::new(name).extension().is_none();
            !is_directory_marker && self.matches_url(&store.format_location(name))
        });
        objects.sort_by(|left, right| left.0.cmp(&right.0));
        let describe_object = |(name, metadata): (String, ObjectMeta)| {
            let (path, fingerprint) = (store.format_location(&name).into(), create_fingerprint(&metadata));
            let object: Arc<dyn RandomAccessFile> = Arc::new(Object { store: store.clone(), name, metadata });
            ListedFile { path, fingerprint, open: Box::new(move || Ok(object.clone())) }
        };
        Ok(objects.into_iter().map(describe_object).collect())
    }
}

/// Returns the bucket's URL and the key.
fn split_url(url: &str) -> (&str, &str) {
    url.match_indices('/').nth(2).map_or((url, ""), |(index, _)| (&url[..index], &url[index + 1..]))
}

/// The checksum of the ETag takes the place of the inode. Times differ in precision between a listing and a header.
fn create_fingerprint(metadata: &ObjectMeta) -> FileFingerprint {
    let e_tag_checksum = crc32fast::hash(metadata.e_tag.as_deref().unwrap_or_default().trim_matches('"').as_bytes());
    let modified = (metadata.last_modified.timestamp(), 0);
    FileFingerprint {
        inode: (0, e_tag_checksum.into()),
        size: metadata.size,
        modified,
        changed: modified,
        created: None,
    }
}

struct Object {
    store: Arc<ObjectFileStore>,
    name: String,
    metadata: ObjectMeta,
}

impl RandomAccessFile for Object {
    fn get_size(&self) -> u64 {
        self.metadata.size
    }

    fn read_range(&self, range: Range<u64>) -> io::Result<Bytes> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        let content = self.store.read_version(&self.name, self.metadata.e_tag.as_deref(), range);
        content.map_err(|error| io::Error::other(error.root_cause().to_string()))
    }
}
