//! A [`FileStore`] in S3, Google Cloud Storage or Azure Blob Storage.

use std::collections::btree_map::{BTreeMap, Entry};
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::multipart::PartId;
use object_store::path::Path;
use object_store::{Error, GetOptions, MultipartId, ObjectMeta, ObjectStoreExt, ObjectStoreScheme};
use parking_lot::Mutex;

use super::{FileStore, SharedCancellation, Upload};
use crate::connectors::api::context::ConnectorContext;
use crate::io::object_store::{ObjectClient, create_client, send_with_retries};
use crate::io::retry::OutageReporter;

/// Every part but the last needs 5 MiB.
const UPLOAD_PART_BYTES: usize = 8 << 20;
/// Parts grow after this many, since an upload has at most 10,000.
const PARTS_PER_SIZE: usize = 1000;

pub struct ObjectFileStore {
    client: Arc<dyn ObjectClient>,
    bucket_url: String,
    /// Empty, or ends with `/`.
    key_prefix: String,
    io: tokio::runtime::Handle,
    cancellation: SharedCancellation,
    outage_reporter: OutageReporter,
}

/// A client loads root certificates, and caches credentials and connections, so each bucket has one in a process.
fn get_shared_client(bucket_url: &str) -> Result<Arc<dyn ObjectClient>> {
    static CLIENTS: Mutex<BTreeMap<String, Arc<dyn ObjectClient>>> = Mutex::new(BTreeMap::new());
    Ok(match CLIENTS.lock().entry(bucket_url.to_owned()) {
        Entry::Occupied(entry) => entry.get().clone(),
        Entry::Vacant(entry) => {
            let (scheme, _) = ObjectStoreScheme::parse(&bucket_url.parse()?)?;
            entry.insert(create_client(&scheme, bucket_url)?).clone()
        }
    })
}

impl ObjectFileStore {
    /// The key in `root_url` is literal, and not percent-encoded.
    pub fn new(root_url: &str, context: &ConnectorContext, cancellation: SharedCancellation) -> Result<Self> {
        let root_url = format!("{}/", root_url.trim_end_matches('/'));
        let bucket_end = root_url.match_indices('/').nth(2).context("the URL has no bucket")?.0;
        let (bucket_url, key_prefix) = (root_url[..bucket_end].to_owned(), root_url[bucket_end + 1..].to_owned());
        let (client, outage_reporter) = (get_shared_client(&bucket_url)?, context.outage_reporter.clone());
        Ok(Self { client, bucket_url, key_prefix, io: context.io.clone(), cancellation, outage_reporter })
    }

    fn send_request<T>(
        &self,
        operation: &str,
        name: &str,
        request: impl AsyncFn(&Path) -> object_store::Result<T>,
    ) -> Result<T> {
        let failure_message = format!("cannot {operation} {}", self.format_location(name));
        let path = Path::parse(format!("{}{name}", self.key_prefix)).with_context(|| failure_message.clone())?;
        let is_cancelled = self.cancellation.get().map(|is_cancelled| &**is_cancelled as &dyn Fn() -> bool);
        send_with_retries(&self.io, &failure_message, is_cancelled, &self.outage_reporter, async || {
            request(&path).await
        })
    }

    /// `None` if there is no such object.
    pub fn get_metadata(&self, name: &str) -> Result<Option<ObjectMeta>> {
        self.send_request("read", name, async |path| match self.client.head(path).await {
            Err(Error::NotFound { .. }) => Ok(None),
            found => found.map(Some),
        })
    }

    /// Lists all objects under `directory`, with their names relative to the root.
    pub fn list_objects(&self, directory: &str) -> Result<Vec<(String, ObjectMeta)>> {
        let list = async |path: &Path| self.client.list(Some(path)).try_collect().await;
        Ok(self.attach_names(self.send_request("list", directory, list)?))
    }

    fn attach_names(&self, objects: Vec<ObjectMeta>) -> Vec<(String, ObjectMeta)> {
        let get_name = |object: &ObjectMeta| object.location.as_ref().strip_prefix(&self.key_prefix).map(str::to_owned);
        objects.into_iter().filter_map(|object| Some((get_name(&object)?, object))).collect()
    }

    /// Fails if the object no longer has `e_tag`.
    pub fn read_version(&self, name: &str, e_tag: Option<&str>, range: Range<u64>) -> Result<Bytes> {
        self.send_request("read", name, async |path| {
            let options = GetOptions::new().with_if_match(e_tag).with_range(Some(range.clone()));
            self.client.get_opts(path, options).await?.bytes().await
        })
    }
}

impl FileStore for ObjectFileStore {
    fn list_files(&self, directory: &str) -> Result<Vec<String>> {
        let list_children = async |path: &Path| self.client.list_with_delimiter(Some(path)).await;
        let children = self.send_request("list", directory, list_children)?;
        let mut subdirectory_names = children.common_prefixes.iter().filter_map(Path::filename);
        let objects = match subdirectory_names.any(|name| name.contains('=')) {
            true => self.list_objects(directory)?,
            false => self.attach_names(children.objects),
        };
        let names = objects.iter().filter_map(|(name, _)| name.strip_prefix(directory));
        let is_in_partition = |name: &&str| name.rsplit('/').skip(1).all(|segment| segment.contains('='));
        Ok(names.filter(is_in_partition).map(str::to_owned).collect())
    }

    fn get_size(&self, name: &str) -> Result<Option<u64>> {
        Ok(self.get_metadata(name)?.map(|object| object.size))
    }

    fn read_ranges(&self, name: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let contents = self.send_request("read", name, async |path| self.client.get_ranges(path, ranges).await)?;
        // A slice would retain the bytes between ranges that one request has covered.
        Ok(contents.iter().map(|content| Bytes::copy_from_slice(content)).collect())
    }

    fn put_file(&self, name: &str, content: Bytes) -> Result<()> {
        self.send_request("write", name, async |path| self.client.put(path, content.clone().into()).await.map(drop))
    }

    fn sync_files(&self) -> Result<()> {
        Ok(())
    }

    fn start_upload(&self, name: &str, _: &str) -> Result<Box<dyn Upload + '_>> {
        let (buffer, parts) = Default::default();
        Ok(Box::new(ObjectUpload { store: self, name: name.to_owned(), buffer, upload_id: None, parts }))
    }

    fn delete_file(&self, name: &str) -> Result<()> {
        self.send_request("delete", name, async |path| match self.client.delete(path).await {
            Err(Error::NotFound { .. }) => Ok(()),
            deletion => deletion,
        })
    }

    fn format_location(&self, name: &str) -> String {
        format!("{}/{}{name}", self.bucket_url, self.key_prefix)
    }
}

/// One request if the file fits in a part, and otherwise a multipart upload.
struct ObjectUpload<'a> {
    store: &'a ObjectFileStore,
    name: String,
    buffer: Vec<u8>,
    upload_id: Option<MultipartId>,
    parts: Vec<PartId>,
}

impl ObjectUpload<'_> {
    fn get_part_bytes(&self) -> usize {
        UPLOAD_PART_BYTES << (self.parts.len() / PARTS_PER_SIZE)
    }

    fn upload_part(&mut self) -> Result<MultipartId> {
        let (store, content) = (self.store, Bytes::from(std::mem::take(&mut self.buffer)));
        let upload_id = match self.upload_id.clone() {
            Some(upload_id) => upload_id,
            None => store.send_request("write", &self.name, async |path| store.client.create_multipart(path).await)?,
        };
        self.upload_id = Some(upload_id.clone());
        let part = store.send_request("write", &self.name, async |path| {
            store.client.put_part(path, &upload_id, self.parts.len(), content.clone().into()).await
        })?;
        self.parts.push(part);
        Ok(upload_id)
    }
}

impl Write for ObjectUpload<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() == self.get_part_bytes() {
            self.upload_part().map_err(|error| io::Error::other(format!("{error:#}")))?;
        }
        let byte_count = bytes.len().min(self.get_part_bytes() - self.buffer.len());
        self.buffer.extend_from_slice(&bytes[..byte_count]);
        Ok(byte_count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload for ObjectUpload<'_> {
    fn complete(mut self: Box<Self>) -> Result<()> {
        if self.upload_id.is_none() {
            return self.store.put_file(&self.name, self.buffer.into());
        }
        let (upload_id, store) = (self.upload_part()?, self.store);
        let completion = store.send_request("write", &self.name, async |path| {
            store.client.complete_multipart(path, &upload_id, self.parts.clone()).await
        });
        match completion {
            // An attempt whose response was lost has consumed the upload.
            Err(error) if !store.get_size(&self.name).is_ok_and(|size| size.is_some()) => Err(error),
            _ => Ok(()),
        }
    }
}
