//! What a process provides to all its jobs, and the options of one run.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::restore::RestoreMode;
use crate::connectors::api::context::ConnectorContext;
use crate::execution::operator::Now;
use crate::io::confinement::Confinement;
use crate::io::filesystem::Disk;
use crate::record::Micros;

const MIN_POLL_INTERVAL: Duration = Duration::from_micros(50);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub struct ProcessContext {
    pub disk: Arc<dyn Disk>,
    pub io: tokio::runtime::Handle,
    pub now: Now,
    /// See [`ConnectorContext::confinement`].
    pub confinement: Option<Arc<Confinement>>,
}

impl ProcessContext {
    /// The run id is empty until the restore has chosen one.
    pub fn create_connector_context(&self, job_name: &str) -> ConnectorContext {
        let Self { disk, io, confinement, .. } = self.clone();
        ConnectorContext {
            job: job_name.to_owned(),
            run_id: String::new(),
            disk,
            io,
            confinement,
            outage_reporter: Default::default(),
        }
    }
}

#[derive(Default)]
pub struct RunOptions {
    /// A directory, or an object storage URL. `None` disables checkpoints.
    pub state_dir: Option<PathBuf>,
    pub restore_mode: RestoreMode,
    /// The name, path or URL of a savepoint that replaces the checkpoint. It overrides `restore_mode`.
    pub savepoint: Option<String>,
    pub batch_size: Option<usize>,
    /// Error records to process again. The job's sources are then not started.
    pub replay: Option<String>,
}

/// The job was rejected before it modified any state or output.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct StartRejected(pub anyhow::Error);

/// Returns a clock that starts at the wall time and advances with the monotonic clock.
pub fn create_system_clock() -> Now {
    let started_at = Instant::now();
    let wall_time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Arc::new(move || (wall_time + started_at.elapsed()).as_micros() as Micros)
}

/// Polls `condition` until it is true or `timeout` expires.
pub(super) fn wait_until(timeout: Duration, condition: impl Fn() -> bool) {
    let started_at = Instant::now();
    while !condition() && started_at.elapsed() < timeout {
        std::thread::sleep((started_at.elapsed() / 4).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL));
    }
}
