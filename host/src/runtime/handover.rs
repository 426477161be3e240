//! Replaces a running job with a new version: a dry run of the new version's restore, and a fast stop of the old one.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::compiled_job::CompiledJob;
use super::operator_factory::OperatorFactory;
use super::pipeline::Pipeline;
use super::process_context::{ProcessContext, RunOptions, wait_until};
use super::restore::{RestoreMode, SavepointRestore, plan_restore};
use crate::checkpoint::{CheckpointManifest, StorageRoot};
use crate::connectors::api::source_queue::InputStatus;
use crate::execution::operator::Operator;
use crate::metrics::counters::Stats;

/// How long sinks may finish their current writes, so that the next run need not repeat them.
const SINK_GRACE_PERIOD: Duration = Duration::from_millis(20);
/// After a checkpoint this fast, the next one has little to write.
const FAST_CHECKPOINT_DURATION: Duration = Duration::from_millis(15);
const MAX_PRELIMINARY_CHECKPOINTS: usize = 5;
const CHECKPOINT_TIMEOUT: Duration = Duration::from_secs(3);
const SOURCE_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DRY_RUN_ATTEMPTS: usize = 3;

/// The fields of a restore plan that a caller acts on before the restore.
#[derive(Default)]
pub struct DryRun {
    pub notices: Vec<String>,
    pub needs_drain: bool,
}

/// Checks that `compiled_job` can start with `options`, by restoring all its state. It modifies nothing, so another
/// version may be running. That version will first drain `drained_nodes`.
pub fn dry_run_restore(
    compiled_job: &CompiledJob,
    options: &RunOptions,
    drained_nodes: &[String],
    process_context: &ProcessContext,
) -> anyhow::Result<DryRun> {
    let ProcessContext { disk, io, now, .. } = process_context;
    let savepoint = SavepointRestore::load(options, process_context)?;
    let Some(state_dir) = &options.state_dir else { return Ok(DryRun::default()) };
    let state_root = StorageRoot::new(state_dir, disk, io)?;
    let storage = state_root.open_storage();
    let context = process_context.create_connector_context(&compiled_job.job.name);
    let load_manifest = || match CheckpointManifest::load(&*storage) {
        Err(_) if options.restore_mode == RestoreMode::Fresh || savepoint.is_some() => Ok(None),
        result => result,
    };
    let restore = |mut manifest: Option<CheckpointManifest>| {
        let nodes = manifest.iter_mut().flat_map(|manifest| &mut manifest.nodes);
        nodes.filter(|(name, _)| drained_nodes.contains(name)).for_each(|(_, node)| node.retained_count = 0);
        let (restore_plan, storage) = match &savepoint {
            Some(savepoint) => (savepoint.plan(compiled_job, &context, now())?, savepoint.get_storage()),
            None => (plan_restore(compiled_job, manifest, options.restore_mode, &context)?, &*storage),
        };
        restore_plan.check_saved_values(compiled_job, storage)?;
        let factory = OperatorFactory {
            compiled_job,
            restore_plan: &restore_plan,
            context: &context,
            stats: &Arc::new(Stats::new(&compiled_job.plan)),
            now: &process_context.now,
            waker: Waker::noop(),
            batch_size: None,
        };
        let spill_directory = state_root.get_directory().map(|(_, path)| path).filter(|path| path.is_dir());
        let state_context = compiled_job.create_state_context(spill_directory, factory.stats.clone());
        factory.restore_state(Some(storage), &state_context, 1)?;
        Ok(DryRun { notices: restore_plan.notices, needs_drain: restore_plan.needs_drain })
    };
    let mut attempt_count = 0;
    loop {
        let manifest = load_manifest()?;
        let checkpoint_number = manifest.as_ref().map(|manifest| manifest.number);
        let result = restore(manifest);
        attempt_count += 1;
        // The running version may have written a newer checkpoint meanwhile, and removed a segment.
        if result.is_ok()
            || attempt_count == MAX_DRY_RUN_ATTEMPTS
            || load_manifest()?.map(|manifest| manifest.number) == checkpoint_number
        {
            return result;
        }
    }
}

/// Ends the job at a checkpoint without draining it, so its buffered records stay for the next run. Returns the time at
/// which it stopped taking input.
pub fn suspend_pipeline(pipeline: &Pipeline) -> Instant {
    // Syncing a busy job's output is the slow part, so most of it is done while the job still runs.
    for _ in 0..MAX_PRELIMINARY_CHECKPOINTS {
        if trigger_checkpoint(pipeline).is_none_or(|duration| duration < FAST_CHECKPOINT_DURATION) {
            break;
        }
    }
    let suspended_at = Instant::now();
    pipeline.begin_suspension();
    let eager_sinks = || pipeline.get_sinks().iter().filter(|sink| !sink.protocol.commit_mode.is_write_ahead());
    wait_until(SINK_GRACE_PERIOD, || {
        !pipeline.has_batches_in_flight() && eager_sinks().all(|sink| !sink.get_status().is_delivering)
    });
    pipeline.end_suspension();
    suspended_at
}

/// After a run, waits for the sources that log their input, because the next run needs their ports and logs.
pub fn wait_for_logging_sources(pipeline: &Pipeline) {
    wait_until(SOURCE_SHUTDOWN_TIMEOUT, || {
        pipeline.sources.iter().filter(|source| !source.is_replayable()).all(|source| {
            // The queued records are in the log.
            while source.queue.take(usize::MAX).is_some() {}
            source.queue.get_status() == InputStatus::Ended
        })
    });
}

/// Requests a checkpoint, and returns how long it took. `None` if nothing had changed, the job has ended, or it timed out.
pub fn trigger_checkpoint(pipeline: &Pipeline) -> Option<Duration> {
    let count_checkpoints = || pipeline.stats.checkpoints.lock().count;
    let (initial_count, requested_at) = (count_checkpoints(), Instant::now());
    let has_ended = || pipeline.get_status().outcome.is_some();
    if has_ended() || !pipeline.has_unsaved_changes() {
        return None;
    }
    pipeline.request_checkpoint();
    wait_until(CHECKPOINT_TIMEOUT, || count_checkpoints() > initial_count || has_ended());
    (count_checkpoints() > initial_count).then(|| requested_at.elapsed())
}
