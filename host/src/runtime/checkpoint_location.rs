//! Where a run stores its checkpoints: a locked directory, or object storage.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};

use anyhow::{Context, anyhow, ensure};

use super::pipeline::Pipeline;
use super::process_context::ProcessContext;
use crate::checkpoint::{CheckpointStorage, DirectoryStorage, WriterLease, parse_storage_url};
use crate::io::filesystem::Disk;

pub(super) struct CheckpointLocation {
    /// `None` for a job with no checkpoints.
    pub storage: Option<Arc<dyn CheckpointStorage>>,
    directory: Option<PathBuf>,
    lease: Arc<PipelineLease>,
    _lock: Option<File>,
}

#[derive(Default)]
struct PipelineLease(OnceLock<Weak<Pipeline>>);

impl WriterLease for PipelineLease {
    fn is_expired(&self) -> bool {
        self.0.get().and_then(Weak::upgrade).is_some_and(|pipeline| pipeline.is_overdue())
    }
}

impl CheckpointLocation {
    pub fn from_storage(storage: Option<Arc<dyn CheckpointStorage>>) -> Self {
        Self { storage, directory: None, lease: Arc::default(), _lock: None }
    }

    pub fn from_directory(directory: Option<&Path>, process_context: &ProcessContext) -> Self {
        let directory = directory.map(Path::to_owned);
        let storage = directory.clone().map(|path| DirectoryStorage::new(process_context.disk.clone(), path));
        Self { directory, ..Self::from_storage(storage.map(|storage| Arc::new(storage) as _)) }
    }

    /// Locks a directory, or checks that object storage supports the conditional writes that fencing needs.
    pub fn acquire(state_dir: Option<&Path>, process_context: &ProcessContext) -> anyhow::Result<Self> {
        let Some(url) = state_dir.and_then(parse_storage_url) else {
            let lock = state_dir.map(|directory| lock_directory(directory, &*process_context.disk)).transpose()?;
            return Ok(Self { _lock: lock, ..Self::from_directory(state_dir, process_context) });
        };
        ensure!(
            process_context.confinement.is_none(),
            "a server keeps its jobs' checkpoints itself, and not in a bucket"
        );
        Self::open_object_storage(url, process_context)
    }

    #[cfg(not(feature = "object-store"))]
    fn open_object_storage(_url: &str, _process_context: &ProcessContext) -> anyhow::Result<Self> {
        Err(crate::features::MissingFeature("object-store")).context("cannot keep checkpoints in object storage")
    }

    #[cfg(feature = "object-store")]
    fn open_object_storage(url: &str, process_context: &ProcessContext) -> anyhow::Result<Self> {
        let (bucket, location) =
            (crate::checkpoint::ObjectStorage::new(url, &process_context.io)?, Self::from_storage(None));
        bucket.check_conditional_writes()?;
        Ok(Self { storage: Some(Arc::new(bucket.open_checkpoint_storage(Some(location.lease.clone())))), ..location })
    }

    /// From now on, requests to unavailable storage are retried only until `pipeline` is overdue.
    pub fn set_pipeline(&self, pipeline: &Arc<Pipeline>) {
        self.lease.0.get_or_init(|| Arc::downgrade(pipeline));
    }

    pub fn is_remote(&self) -> bool {
        self.storage.as_ref().is_some_and(|storage| storage.is_shared())
    }

    /// The directory of the sources' write-ahead logs.
    pub fn get_log_directory(&self) -> Option<&Path> {
        self.directory.as_deref()
    }
}

fn lock_directory(directory: &Path, disk: &dyn Disk) -> anyhow::Result<File> {
    let name = directory.display();
    let file = (disk.make_dir(directory))
        .and_then(|()| File::options().create(true).append(true).open(directory.join("lock")))
        .with_context(|| format!("cannot keep state in {name}; choose another directory with --state-dir"))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(anyhow!("another run of this job holds the lock on {name}")),
        Err(TryLockError::Error(cause)) => Err(cause).with_context(|| format!("cannot lock {name}")),
    }
}
