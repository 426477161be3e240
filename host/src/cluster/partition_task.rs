//! Runs one partition's pipeline from assignment to revocation, and restarts it after a failure.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use parking_lot::{Condvar, Mutex};

use super::metadata::get_partition_directory;
use super::partition_connectors::CheckpointedOffsets;
use super::process::Process;
use crate::checkpoint::{Fenced, WriterLease};
use crate::panic::catch_panic;
use crate::runtime::{JobRunner, Pipeline, Report, suspend_pipeline};

/// A stale owner that resumes can fence this one once, in the storage or in a sink, before it detects that it is stale.
const MAX_FAILURES: u32 = 3;
/// A stale owner detects that within this time, and so does not restart.
const RESTART_DELAY: Duration = Duration::from_secs(1);
/// After a run of this length, the failure count is reset.
const FAILURE_RESET_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum StopMode {
    /// The process is leaving: drain, and save.
    Drain,
    /// Another process is waiting: save what there is, with no drain.
    Handover,
    /// Another process may have begun: save nothing.
    Lost,
}

pub(super) struct PartitionTask {
    number: i32,
    process: Arc<Process>,
    pub offsets: Arc<CheckpointedOffsets>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    pipeline: Option<Arc<Pipeline>>,
    stop_mode: Option<StopMode>,
    has_ended: bool,
}

impl PartitionTask {
    /// Runs the partition on a thread of its own.
    pub fn spawn(number: i32, process: Arc<Process>) -> std::io::Result<Arc<Self>> {
        let task = Arc::new(Self {
            number,
            process,
            offsets: Arc::default(),
            state: Mutex::default(),
            changed: Condvar::new(),
        });
        let task_handle = task.clone();
        std::thread::Builder::new().name("partition".into()).spawn(move || {
            let result = tracing::info_span!("task", partition = number)
                .in_scope(|| catch_panic("its thread", || task_handle.run_with_restarts()));
            result.unwrap_or_else(|error| task_handle.process.fail(error.context(format!("partition {number}"))));
            task_handle.state.lock().has_ended = true;
            task_handle.changed.notify_all();
        })?;
        Ok(task)
    }

    pub fn pipeline(&self) -> Option<Arc<Pipeline>> {
        self.state.lock().pipeline.clone()
    }

    /// Returns once the task has ended, or `limits.stop_time` has passed.
    pub fn stop(&self, stop_mode: StopMode) {
        let deadline = Instant::now() + self.process.topology.compiled_job.job.limits.stop_time.0;
        self.request_stop(stop_mode);
        let mut state = self.state.lock();
        if self.changed.wait_while_until(&mut state, |state| !state.has_ended, deadline).timed_out() {
            drop(state);
            tracing::warn!(
                "partition {} did not stop within limits.stop_time, so it resumes from an earlier checkpoint",
                self.number
            );
            self.request_stop(StopMode::Lost);
        }
    }

    fn request_stop(&self, stop_mode: StopMode) {
        let mut state = self.state.lock();
        if state.stop_mode >= Some(stop_mode) {
            return;
        }
        let (pipeline, was_stopping) = (state.pipeline.clone(), state.stop_mode.replace(stop_mode).is_some());
        drop(state);
        self.changed.notify_all();
        match (pipeline, stop_mode) {
            (Some(pipeline), StopMode::Drain) => pipeline.stop(),
            (Some(pipeline), StopMode::Handover) if !was_stopping => _ = suspend_pipeline(&pipeline),
            (Some(pipeline), StopMode::Lost) => pipeline.fail(anyhow!("the partition has been lost")),
            _ => {}
        }
    }

    fn run_with_restarts(self: &Arc<Self>) -> Result<()> {
        let mut failures = 0;
        loop {
            let started_at = Instant::now();
            let Err(error) = self.run_pipeline() else { return Ok(()) };
            let mut state = self.state.lock();
            if state.stop_mode.is_some() {
                tracing::info!("ended with no last checkpoint: {error:#}");
                return Ok(());
            }
            let recent_failures = if started_at.elapsed() < FAILURE_RESET_INTERVAL { failures } else { 0 };
            failures = recent_failures + u32::from(!error.is::<Fenced>());
            if failures == MAX_FAILURES {
                return Err(error);
            }
            tracing::warn!("{error:#}; restarting from the checkpoint");
            if !self.changed.wait_while_for(&mut state, |state| state.stop_mode.is_none(), RESTART_DELAY).timed_out() {
                return Ok(());
            }
        }
    }

    fn run_pipeline(self: &Arc<Self>) -> Result<()> {
        let Process { topology, metadata, bucket, batch_size, process_context, workers, .. } = &*self.process;
        let compiled_job = topology.build_partition_job(self.number, metadata, &self.offsets);
        let store = get_partition_directory(bucket, self.number).open_checkpoint_storage(Some(self.clone()));
        let started_at = Instant::now();
        let runner =
            JobRunner::for_partition(Arc::new(compiled_job), Arc::new(store), *batch_size, process_context, workers)?;
        let mut state = self.state.lock();
        match state.stop_mode {
            None => tracing::info!("running, after {:.2} s", started_at.elapsed().as_secs_f64()),
            Some(_) => runner.pipeline.fail(anyhow!("the partition was revoked while it started")),
        }
        let pipeline = state.pipeline.insert(runner.pipeline.clone()).clone();
        drop(state);
        let outcome = runner.run();
        // This lock ensures that the metrics are counted once, as running or as finished.
        let mut finished_metrics = self.process.finished_metrics.lock();
        self.state.lock().pipeline = None;
        finished_metrics.add_finished(&Report::new(&pipeline, 0.0));
        outcome.map(drop)
    }
}

impl WriterLease for PartitionTask {
    fn is_expired(&self) -> bool {
        let state = self.state.lock();
        match state.pipeline.clone() {
            None => state.stop_mode.is_some(),
            Some(pipeline) => {
                drop(state);
                pipeline.is_overdue()
            }
        }
    }

    /// A record that a new partition count has sent here must not be committed.
    fn confirm(&self) -> Result<()> {
        if self.process.metadata.is_keyed { self.process.check_partition_counts() } else { Ok(()) }
    }
}
