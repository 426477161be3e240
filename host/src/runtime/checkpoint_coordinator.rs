//! Decides when a running job takes a checkpoint, and takes it.
//!
//! A checkpoint is due at each interval if anything has changed, when a sink requests one, and at the end of the run.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;

use super::pipeline::{Outcome, Pipeline, RunStatus};
use super::process_context::wait_until;
use crate::checkpoint::{CheckpointWriter, Progress};
use crate::config::tables::Checkpoint;
use crate::record::Micros;

/// The minimum interval between checkpoints that sinks request, because each checkpoint pauses the job.
const MIN_REQUESTED_INTERVAL_MICROS: Micros = 10_000;
const MIN_PERIODIC_INTERVAL_MICROS: Micros = 1000;
/// How often a checkpoint that waits for a slow micro-batch checks for a stop request.
const SNAPSHOT_POLL_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct CheckpointCoordinator {
    pipeline: Arc<Pipeline>,
    /// `None` for a job with no checkpoints.
    pub writer: Option<CheckpointWriter>,
    /// `None` if there are no periodic checkpoints.
    periodic_interval: Option<Micros>,
    min_requested_interval: Micros,
}

impl CheckpointCoordinator {
    /// A replay has no periodic checkpoints, so that it is atomic.
    pub fn new(pipeline: Arc<Pipeline>, writer: Option<CheckpointWriter>, is_replay: bool, is_remote: bool) -> Self {
        let settings = pipeline.compiled_job.job.checkpoint.as_ref();
        let interval = settings.map_or(Checkpoint::default().interval, |settings| settings.interval).micros();
        Self {
            periodic_interval: (writer.is_some() && !is_replay).then_some(interval.max(MIN_PERIODIC_INTERVAL_MICROS)),
            // Object storage bills each request, and limits their rate.
            min_requested_interval: MIN_REQUESTED_INTERVAL_MICROS.max(if is_remote { interval / 4 } else { 0 }),
            pipeline,
            writer,
        }
    }

    /// Takes checkpoints until the job has an outcome, and then the final one.
    pub fn run(&mut self) -> anyhow::Result<Outcome> {
        let outcome = self.checkpoint_until_outcome()?;
        let pipeline = self.pipeline.clone();
        let status = pipeline.get_status();
        let progress = match outcome {
            Outcome::Finished => Progress::Finished,
            Outcome::Stopped if status.outcome.is_some() && !status.is_suspended => Progress::Stopped,
            Outcome::Stopped | Outcome::Failed => Progress::Running,
        };
        let timeout = pipeline.compiled_job.job.limits.stop_time.0 / 8;
        if outcome != Outcome::Failed && self.take_checkpoint(progress, timeout)? && !pipeline.get_status().is_suspended
        {
            let delivery_timeout = if outcome == Outcome::Finished { Duration::MAX } else { timeout };
            wait_until(delivery_timeout, || !pipeline.is_delivering() || pipeline.is_overdue());
        }
        pipeline.take_failure().map_or(Ok(outcome), Err)
    }

    fn checkpoint_until_outcome(&mut self) -> anyhow::Result<Outcome> {
        let pipeline = self.pipeline.clone();
        let stop_time = pipeline.compiled_job.job.limits.stop_time;
        // The last quarter of `stop_time` is reserved for the final checkpoint.
        let get_drain_deadline =
            |status: &RunStatus| status.stop_requested_at.map(|requested_at| requested_at + stop_time.micros() * 3 / 4);
        let mut last_checkpoint_at = (pipeline.now)();
        loop {
            let status = pipeline.wait_for_deadline(|status| {
                let periodic = self.periodic_interval.filter(|_| !status.is_quiescent);
                let requested = status.is_checkpoint_requested.then_some(self.min_requested_interval);
                let checkpoint_times = periodic.into_iter().chain(requested).map(|delay| last_checkpoint_at + delay);
                checkpoint_times.chain(get_drain_deadline(status)).min().unwrap_or(Micros::MAX)
            });
            if let Some(outcome) = status.outcome {
                return Ok(outcome);
            }
            let now = (pipeline.now)();
            if get_drain_deadline(&status).is_some_and(|deadline| deadline <= now) {
                anyhow::ensure!(self.writer.is_some(), "the job did not drain within {stop_time} (limits.stop_time)");
                tracing::warn!("the job did not drain within {stop_time}; the rest stays in the checkpoint");
                return Ok(Outcome::Stopped);
            }
            if !pipeline.update_quiescence() {
                self.take_checkpoint(Progress::Running, SNAPSHOT_POLL_INTERVAL)?;
            }
            last_checkpoint_at = now;
        }
    }

    /// Returns false if the job has failed, or if it is stopping and a micro-batch does not complete within `timeout`.
    fn take_checkpoint(&mut self, progress: Progress, timeout: Duration) -> anyhow::Result<bool> {
        let (Some(writer), pipeline) = (&mut self.writer, &self.pipeline) else { return Ok(true) };
        let (mut snapshot, paused_at) = (writer.begin_snapshot(), (pipeline.now)());
        pipeline.pause();
        let is_complete = loop {
            let is_complete = pipeline.take_snapshot(&mut snapshot, timeout);
            let status = pipeline.get_status();
            if is_complete || status.outcome.is_some() || status.stop_requested_at.is_some() {
                break is_complete;
            }
        };
        let pause_micros = (pipeline.now)() - paused_at;
        pipeline.unpause();
        if is_complete {
            let byte_count = writer.write(snapshot, progress).context("cannot save a checkpoint")?;
            pipeline.stats.checkpoints.lock().record_checkpoint(byte_count, pause_micros, (pipeline.now)());
        }
        Ok(is_complete)
    }
}
