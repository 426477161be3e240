//! The arguments that locate a job's state without running the job.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::job_file::JobArgs;
use super::usage_error;
use crate::checkpoint::StorageRoot;
use crate::config::Job;
use crate::io::filesystem::{Disk, RealDisk};
use crate::runtime::CompiledJob;

#[derive(clap::Args)]
pub(super) struct StateLocation {
    #[command(flatten)]
    job: JobArgs,
    /// The checkpoint directory or object storage URL [default: as for `eddy run`]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

impl StateLocation {
    /// Returns the state directory's path or URL, and whether the job has a `[cluster]` table. Only the job's name and
    /// directory matter here, so its validation errors and unset variables do not.
    pub fn resolve(&self) -> anyhow::Result<(PathBuf, bool)> {
        let (document, mut diagnostics) = self.job.read()?;
        let job = Job::read(&document, &mut diagnostics);
        let location = self.state_dir.clone().unwrap_or_else(|| CompiledJob::state_dir(&document, &job));
        Ok((location, job.cluster.is_some()))
    }
}

pub(super) fn open_root(location: &Path, io: &tokio::runtime::Handle) -> anyhow::Result<StorageRoot> {
    let disk: Arc<dyn Disk> = Arc::new(RealDisk);
    StorageRoot::new(location, &disk, io).map_err(usage_error)
}

/// Creates the runtime for requests to object storage.
pub(super) fn create_io_runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()
}
