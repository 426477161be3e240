//! Checkpoints in S3, Google Cloud Storage or Azure Blob Storage. No lock excludes other hosts, so the manifest is
//! replaced by compare-and-swap, and a writer whose swap fails is fenced.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, ObjectStoreScheme, PutMode, UpdateVersion};
use parking_lot::Mutex;

use super::api::{CheckpointStorage, Fenced, MANIFEST_NAME, WriterLease};
use crate::io::object_store::{create_client, get_status_and_code, send_with_retries};
use crate::io::retry::OutageReporter;

/// Google Cloud Storage throttles more frequent writes to one object.
const GCS_MIN_WRITE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct ObjectStorage {
    objects: Arc<dyn ObjectStore>,
    url: String,
    prefix: Path,
    min_manifest_interval: Duration,
    io: tokio::runtime::Handle,
}

impl ObjectStorage {
    /// Returns the provider and the key prefix. No error quotes `url`, which may contain a secret.
    pub fn parse_url(url: &str) -> Result<(ObjectStoreScheme, Path)> {
        use ObjectStoreScheme::{AmazonS3, GoogleCloudStorage, MicrosoftAzure};
        let parsed = url::Url::parse(url).context("the state directory's URL is malformed")?;
        ensure!(
            parsed.password().is_none() && parsed.query().is_none(),
            "the state directory's URL may hold no credentials or options; they come from the environment"
        );
        match ObjectStoreScheme::parse(&parsed) {
            Ok(found @ (AmazonS3 | GoogleCloudStorage | MicrosoftAzure, _)) => Ok(found),
            _ => {
                bail!("a state directory is a path, or s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX")
            }
        }
    }

    /// Takes the credentials from the environment, and does not connect.
    pub fn new(url: &str, io: &tokio::runtime::Handle) -> Result<Self> {
        let (scheme, prefix) = Self::parse_url(url)?;
        let objects: Arc<dyn ObjectStore> = create_client(&scheme, url)?;
        let is_gcs = scheme == ObjectStoreScheme::GoogleCloudStorage;
        let min_manifest_interval = if is_gcs { GCS_MIN_WRITE_INTERVAL } else { Duration::ZERO };
        Ok(Self { objects, url: url.trim_end_matches('/').to_owned(), prefix, min_manifest_interval, io: io.clone() })
    }

    pub fn join(&self, name: &str) -> Self {
        Self { url: format!("{}/{name}", self.url), prefix: self.prefix.clone().join(name), ..self.clone() }
    }

    /// With a `lease`, transient failures are retried until it expires.
    pub fn open_checkpoint_storage(&self, lease: Option<Arc<dyn WriterLease>>) -> ObjectCheckpointStorage {
        ObjectCheckpointStorage {
            bucket: self.clone(),
            lease,
            manifest_version: Mutex::default(),
            manifest_written_at: Mutex::default(),
        }
    }

    pub(super) fn is_in_same_bucket(&self, other: &Self) -> bool {
        // An Azure URL may have its container in the path.
        let get_bucket_url = |storage: &Self| storage.url.strip_suffix(storage.prefix.as_ref()).map(str::to_owned);
        get_bucket_url(self).is_some_and(|url| Some(url) == get_bucket_url(other))
    }

    /// `source` must be in the same bucket.
    pub(super) fn copy_object(&self, name: &str, source: &Self, source_name: &str) -> Result<()> {
        let (storage, source_path) = (self.open_checkpoint_storage(None), source.prefix.clone().join(source_name));
        storage.send_request("write", name, async |objects, path| objects.copy(&source_path, path).await)
    }

    pub(super) fn list_children(&self) -> Result<Vec<String>> {
        let listing = self.open_checkpoint_storage(None).fetch_listing()?;
        Ok(listing.common_prefixes.iter().filter_map(Path::filename).map(str::to_owned).collect())
    }

    /// Rejects storage that ignores the preconditions of a write, or is not writable.
    pub fn check_conditional_writes(&self) -> Result<()> {
        let (storage, name) = (self.open_checkpoint_storage(None), format!("probe.{:016x}", getrandom::u64()?));
        let write = |text: &'static str, expected_version: &Option<UpdateVersion>| {
            storage.compare_and_swap(&name, text.into(), expected_version)
        };
        let probe = || {
            let first = write("first", &None)?;
            Ok(first.is_some()
                && write("not new", &None)?.is_none()
                && write("second", &first)?.is_some()
                && write("stale", &first)?.is_none())
        };
        let is_supported: Result<bool> = probe();
        let deletion = if is_supported.is_ok() { storage.delete(&name) } else { Ok(()) };
        ensure!(
            is_supported?,
            "{} has no compare-and-swap: it ignores the conditions of a write, so two hosts could both commit. \
             Use object storage that honours If-Match and If-None-Match",
            self.url
        );
        deletion
    }
}

pub struct ObjectCheckpointStorage {
    bucket: ObjectStorage,
    lease: Option<Arc<dyn WriterLease>>,
    /// The manifest's version when it was last read or written.
    manifest_version: Mutex<Option<UpdateVersion>>,
    manifest_written_at: Mutex<Option<Instant>>,
}

impl ObjectCheckpointStorage {
    /// Sends `request` for the object `name`, and retries transient failures.
    fn send_request<T>(
        &self,
        operation: &str,
        name: &str,
        request: impl AsyncFn(&dyn ObjectStore, &Path) -> object_store::Result<T>,
    ) -> Result<T> {
        let ObjectStorage { objects, url, prefix, io, .. } = &self.bucket;
        let (path, failure_message) = (prefix.clone().join(name), format!("cannot {operation} {url}/{name}"));
        let is_expired = self.lease.as_ref().map(|lease| move || lease.is_expired());
        let is_cancelled = is_expired.as_ref().map(|is_expired| is_expired as &dyn Fn() -> bool);
        send_with_retries(io, &failure_message, is_cancelled, &OutageReporter::default(), async || {
            request(&**objects, &path).await
        })
    }

    fn fetch_listing(&self) -> Result<object_store::ListResult> {
        self.send_request("list", "", async |objects, _| objects.list_with_delimiter(Some(&self.bucket.prefix)).await)
    }

    fn read_versioned(&self, name: &str) -> Result<Option<(Bytes, UpdateVersion)>> {
        self.send_request("read", name, async |objects, path| match objects.get(path).await {
            Err(Error::NotFound { .. }) => Ok(None),
            found => {
                let found = found?;
                let version = UpdateVersion { e_tag: found.meta.e_tag.clone(), version: found.meta.version.clone() };
                Ok(Some((found.bytes().await?, version)))
            }
        })
    }

    /// Writes an object if it has `expected_version`, or is absent if that is `None`. Returns its new version.
    fn compare_and_swap(
        &self,
        name: &str,
        bytes: Bytes,
        expected_version: &Option<UpdateVersion>,
    ) -> Result<Option<UpdateVersion>> {
        let written = self.send_request("write", name, async |objects, path| {
            let mode = expected_version.clone().map_or(PutMode::Create, PutMode::Update);
            match objects.put_opts(path, bytes.clone().into(), mode.into()).await {
                Err(error @ (Error::Precondition { .. } | Error::AlreadyExists { .. }))
                    if !is_write_conflict(&error) =>
                {
                    Ok(None)
                }
                written => written.map(|written| Some(written.into())),
            }
        })?;
        match written {
            // An earlier attempt may have succeeded with its response lost. No two writers write the same bytes.
            None => Ok(self.read_versioned(name)?.filter(|(found, _)| *found == bytes).map(|(_, version)| version)),
            written => Ok(written),
        }
    }
}

/// S3's response to concurrent conditional writes. It does not mean that the precondition failed.
fn is_write_conflict(error: &Error) -> bool {
    get_status_and_code(error).is_some_and(|(_, code)| code == "ConditionalRequestConflict")
}

impl CheckpointStorage for ObjectCheckpointStorage {
    fn get_location(&self) -> String {
        self.bucket.url.clone()
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.read_versioned(name)?.map(|(bytes, _)| bytes.into()))
    }

    fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        let bytes = Bytes::from(bytes);
        self.send_request("write", name, async |objects, path| objects.put(path, bytes.clone().into()).await.map(drop))
    }

    fn delete(&self, name: &str) -> Result<()> {
        self.send_request("remove", name, async |objects, path| match objects.delete(path).await {
            Err(Error::NotFound { .. }) => Ok(()),
            deletion => deletion,
        })
    }

    fn list(&self) -> Result<Vec<String>> {
        let found = self.fetch_listing()?;
        Ok(found.objects.iter().filter_map(|object| object.location.filename()).map(str::to_owned).collect())
    }

    fn read_manifest(&self) -> Result<Option<Vec<u8>>> {
        let (bytes, version) = self.read_versioned(MANIFEST_NAME)?.unzip();
        *self.manifest_version.lock() = version;
        Ok(bytes.map(Vec::from))
    }

    fn replace_manifest(&self, bytes: &[u8]) -> Result<()> {
        let mut written_at = self.manifest_written_at.lock();
        if let Some(written_at) = *written_at {
            std::thread::sleep(self.bucket.min_manifest_interval.saturating_sub(written_at.elapsed()));
        }
        self.lease.iter().try_for_each(|lease| lease.confirm())?;
        let mut manifest_version = self.manifest_version.lock();
        *manifest_version = Some(
            self.compare_and_swap(MANIFEST_NAME, bytes.to_vec().into(), &manifest_version)?
                .ok_or_else(|| Fenced(self.get_location()))?,
        );
        *written_at = Some(Instant::now());
        Ok(())
    }
}
