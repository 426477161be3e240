//! What `eddy run`, `eddy test` and `eddy serve` run their jobs on.

use std::sync::Arc;

use super::signals::StopSignals;
use super::watch_session;
use crate::execution::operator::Now;
use crate::io::filesystem::RealDisk;
use crate::runtime::{ProcessContext, WorkerPool, create_system_clock};

/// The threads and the clock of a process that runs jobs.
pub(super) struct Engine {
    pub process_context: ProcessContext,
    pub workers: Arc<WorkerPool>,
    io: Option<tokio::runtime::Runtime>,
}

impl Engine {
    pub fn start(workers: Option<u16>) -> anyhow::Result<Self> {
        Self::start_with_clock(workers, create_system_clock())
    }

    pub fn start_with_clock(workers: Option<u16>, now: Now) -> anyhow::Result<Self> {
        // Each job keeps files open, each HTTP/1.1 request takes a socket, and the usual soft limit is 1,024.
        let files = rustix::process::Resource::Nofile;
        let maximum = rustix::process::getrlimit(files).maximum;
        _ = rustix::process::setrlimit(files, rustix::process::Rlimit { current: maximum, maximum });
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let io = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(cores.div_ceil(2))
            .thread_name("io")
            .enable_all()
            .build()?;
        let process_context =
            ProcessContext { disk: Arc::new(RealDisk), io: io.handle().clone(), now, confinement: None };
        Ok(Self {
            workers: WorkerPool::start(workers.map_or(cores, usize::from), process_context.now.clone())?,
            process_context,
            io: Some(io),
        })
    }

    /// Calls `stop` at the first SIGINT or SIGTERM. A second ends the process at once, as a crash would.
    pub fn on_signal(&self, stop: impl FnOnce() + Send + 'static) -> anyhow::Result<()> {
        let _entered = self.process_context.io.enter();
        let mut signals = StopSignals::install()?;
        self.process_context.io.spawn(async move {
            signals.wait_for_signals(1).await;
            // A watcher's child gets one Ctrl-C twice: from the terminal, and from the watcher.
            let counts_signals = watch_session::get_session_id().is_none();
            if counts_signals {
                tracing::info!("stopping; a second signal exits at once");
            }
            tokio::task::spawn_blocking(stop);
            if counts_signals {
                std::process::exit(signals.wait_for_signals(2).await);
            }
        });
        Ok(())
    }
}

impl Drop for Engine {
    /// A connector's task may be stuck on a service that is down.
    fn drop(&mut self) {
        self.io.take().into_iter().for_each(tokio::runtime::Runtime::shutdown_background);
    }
}
