//! A job's lifecycle: it starts the pipeline, attaches it to the workers, runs its sink drivers, and shuts them down.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::checkpoint_coordinator::CheckpointCoordinator;
use super::checkpoint_location::CheckpointLocation;
use super::compiled_job::CompiledJob;
use super::pipeline::{Outcome, Pipeline};
use super::process_context::{ProcessContext, RunOptions, StartRejected, wait_until};
use super::sink_driver;
use super::stall_monitor::monitor_watermarks;
use super::startup::{Parallelism, StartedJob, start_job};
use super::worker_pool::{PipelineWaker, WorkerPool};
use crate::checkpoint::{CheckpointStorage, CheckpointWriter};
use crate::execution::operator::Operator;
use crate::panic::catch_panic;
use crate::state::spill::SpillCleanupGuard;

/// How long sinks that write before a checkpoint may deliver the rows that precede a failure.
const FAILURE_FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// Only a write to a full pipe takes this long to cancel.
const SINK_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

pub struct JobRunner {
    pub pipeline: Arc<Pipeline>,
    /// Whether it was restored from a checkpoint.
    pub is_resumed: bool,
    coordinator: CheckpointCoordinator,
    /// `None` if the caller steps the pipeline.
    workers: Option<(Arc<WorkerPool>, Arc<PipelineWaker>)>,
    io: tokio::runtime::Handle,
    _spill_cleanup: SpillCleanupGuard,
    /// Holds the lock on the state directory.
    _location: CheckpointLocation,
}

impl JobRunner {
    /// Locks the state directory, and starts a job for `workers`.
    pub fn new(
        compiled_job: Arc<CompiledJob>,
        options: &RunOptions,
        process_context: &ProcessContext,
        workers: &Arc<WorkerPool>,
    ) -> anyhow::Result<Self> {
        if compiled_job.job.cluster.is_some() {
            return Err(StartRejected(anyhow!("a job with a `[cluster]` table can only be run by `eddy run`")).into());
        }
        let location =
            CheckpointLocation::acquire(options.state_dir.as_deref(), process_context).map_err(StartRejected)?;
        Self::start_on_workers(compiled_job, location, options, process_context, workers, workers.get_worker_count())
    }

    /// Starts one partition of a cluster job. It has one shard, because the partitions together occupy the workers.
    pub fn for_partition(
        compiled_job: Arc<CompiledJob>,
        storage: Arc<dyn CheckpointStorage>,
        batch_size: Option<usize>,
        process_context: &ProcessContext,
        workers: &Arc<WorkerPool>,
    ) -> anyhow::Result<Self> {
        let options = RunOptions { batch_size, ..RunOptions::default() };
        let location = CheckpointLocation::from_storage(Some(storage));
        Self::start_on_workers(compiled_job, location, &options, process_context, workers, 1)
    }

    /// Starts a job that the caller steps, and takes no lock. `waker` is woken when the pipeline may have a task.
    pub fn for_manual_stepping(
        compiled_job: Arc<CompiledJob>,
        options: &RunOptions,
        process_context: &ProcessContext,
        worker_count: usize,
        waker: Waker,
    ) -> anyhow::Result<Self> {
        let location = CheckpointLocation::from_directory(options.state_dir.as_deref(), process_context);
        let parallelism = Parallelism { worker_count, shard_count: worker_count };
        Self::start(compiled_job, location, options, process_context, parallelism, waker)
    }

    fn start_on_workers(
        compiled_job: Arc<CompiledJob>,
        location: CheckpointLocation,
        options: &RunOptions,
        process_context: &ProcessContext,
        workers: &Arc<WorkerPool>,
        shard_count: usize,
    ) -> anyhow::Result<Self> {
        let (waker, parallelism) =
            (workers.create_waker(), Parallelism { worker_count: workers.get_worker_count(), shard_count });
        let start = || Self::start(compiled_job, location, options, process_context, parallelism, waker.clone().into());
        let runner = catch_panic("the job's startup", start)?;
        Ok(Self { workers: Some((workers.clone(), waker)), ..runner })
    }

    fn start(
        compiled_job: Arc<CompiledJob>,
        location: CheckpointLocation,
        options: &RunOptions,
        process_context: &ProcessContext,
        parallelism: Parallelism,
        waker: Waker,
    ) -> anyhow::Result<Self> {
        let StartedJob { pipeline, writer, is_resumed, spill_cleanup } =
            start_job(compiled_job, &location, options, process_context, parallelism, waker)?;
        location.set_pipeline(&pipeline);
        let coordinator =
            CheckpointCoordinator::new(pipeline.clone(), writer, options.replay.is_some(), location.is_remote());
        Ok(Self {
            pipeline,
            is_resumed,
            coordinator,
            workers: None,
            io: process_context.io.clone(),
            _spill_cleanup: spill_cleanup,
            _location: location,
        })
    }

    /// `None` for a job with no checkpoints.
    pub fn get_checkpoint_writer(&mut self) -> Option<&mut CheckpointWriter> {
        self.coordinator.writer.as_mut()
    }

    /// Runs the job on its workers until it finishes, is stopped or fails.
    pub fn run(mut self) -> anyhow::Result<Outcome> {
        let (workers, waker) = self.workers.take().context("the job has no workers")?;
        let (pipeline, cancellation) = (self.pipeline.clone(), CancellationToken::new());
        let sink_threads: Vec<_> = (pipeline.get_sinks().iter())
            .map(|sink| sink_driver::spawn(sink.clone(), pipeline.clone(), self.io.clone(), cancellation.clone()))
            .collect::<Result<_, _>>()?;
        let stall_monitor = cancellation.clone().run_until_cancelled_owned(monitor_watermarks(pipeline.clone()));
        self.io.spawn(stall_monitor.in_current_span());
        workers.add_pipeline(&waker, pipeline.clone());
        let outcome = catch_panic("the checkpoint coordinator", || self.coordinator.run());
        if outcome.is_err() {
            // The rows before a bad record still reach files and stdout.
            let eager_sinks = || {
                pipeline
                    .get_sinks()
                    .iter()
                    .zip(&sink_threads)
                    .filter(|(sink, _)| !sink.protocol.commit_mode.is_write_ahead())
            };
            eager_sinks().for_each(|(sink, _)| _ = sink.flush());
            wait_until(FAILURE_FLUSH_TIMEOUT, || {
                eager_sinks().all(|(sink, thread)| thread.is_finished() || !sink.get_status().is_delivering)
            });
        }
        pipeline.pause();
        pipeline.sources.iter().for_each(|source| source.queue.close());
        workers.remove_pipeline(&waker);
        cancellation.cancel();
        pipeline.operators.lookup_drivers.lock().clear();
        // The next run may truncate the output files, so no write may outlast this run.
        wait_until(SINK_SHUTDOWN_TIMEOUT, || sink_threads.iter().all(|thread| thread.is_finished()));
        outcome
    }
}
