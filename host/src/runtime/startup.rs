//! Restores a job from its last checkpoint, opens its sinks and starts its sources.
//!
//! Every check that can reject the job runs before any state or output is modified.

use std::path::Path;
use std::sync::Arc;
use std::task::Waker;

use anyhow::{Context, anyhow};

use super::batch_scheduler::BatchScheduler;
use super::batch_sizer::BatchSizer;
use super::checkpoint_location::CheckpointLocation;
use super::compiled_job::CompiledJob;
use super::operator_factory::OperatorFactory;
use super::pipeline::Pipeline;
use super::process_context::{ProcessContext, RunOptions, StartRejected};
use super::replay;
use super::restore::{RestoreMode, RestorePlan, SavepointRestore, plan_restore};
use super::source_selector::SourceHandle;
use super::totals::RestoredTotals;
use crate::checkpoint::{CheckpointManifest, CheckpointStorage, CheckpointWriter, OperatorRole, Progress, part};
use crate::config::tables::Delivery;
use crate::connectors::api::context::ConnectorContext;
use crate::connectors::api::source_queue::{InputStatus, SourceQueue};
use crate::connectors::api::write_ahead_log::WriteAheadLog;
use crate::execution::operator::Operator;
use crate::metrics::counters::Stats;
use crate::operators::replay::Replay;
use crate::state::spill::SpillCleanupGuard;

#[derive(Clone, Copy)]
pub(super) struct Parallelism {
    pub worker_count: usize,
    pub shard_count: usize,
}

pub(super) struct StartedJob {
    pub pipeline: Arc<Pipeline>,
    pub writer: Option<CheckpointWriter>,
    pub is_resumed: bool,
    pub spill_cleanup: SpillCleanupGuard,
}

pub(super) fn start_job(
    compiled_job: Arc<CompiledJob>,
    location: &CheckpointLocation,
    options: &RunOptions,
    process_context: &ProcessContext,
    parallelism: Parallelism,
    waker: Waker,
) -> anyhow::Result<StartedJob> {
    let (plan, now, storage) = (&compiled_job.plan, &process_context.now, location.storage.as_deref());
    let mut context = process_context.create_connector_context(&compiled_job.job.name);
    for (setting, path) in &compiled_job.paths {
        context.check_path_access(path).with_context(|| setting.clone()).map_err(StartRejected)?;
    }
    let savepoint = SavepointRestore::load(options, process_context).map_err(StartRejected)?;
    let restore_plan = match &savepoint {
        Some(savepoint) => savepoint.plan(&compiled_job, &context, now()),
        None => load_restore_plan(&compiled_job, storage, options, &context),
    };
    let restore_plan = restore_plan.map_err(StartRejected)?;
    context.run_id = restore_plan.manifest.run_id.clone();
    savepoint.iter().try_for_each(|savepoint| savepoint.install_logs(&restore_plan))?;
    let storage = savepoint.as_ref().map(SavepointRestore::get_storage).or(storage);
    if let Some(log_directory) = location.get_log_directory() {
        verify_logs(log_directory, &restore_plan, &context).map_err(StartRejected)?;
    }
    if let Some(storage) = storage {
        restore_plan.check_saved_values(&compiled_job, storage).map_err(StartRejected)?;
    }
    let stats = Arc::new(Stats::new(plan));
    let mut state_context = compiled_job.create_state_context(location.get_log_directory(), stats.clone());
    state_context.is_checkpointed = storage.is_some();
    // A replay is atomic, so it requests no checkpoint of its own.
    if options.replay.is_some() {
        state_context.max_change_bytes = usize::MAX;
    }
    let factory = OperatorFactory {
        compiled_job: &compiled_job,
        restore_plan: &restore_plan,
        context: &context,
        stats: &stats,
        now,
        waker: &waker,
        batch_size: options.batch_size,
    };
    let restore_started_at = now();
    let restored_state =
        factory.restore_state(storage, &state_context, parallelism.shard_count).map_err(StartRejected)?;
    stats.checkpoints.lock().restore_seconds = (now() - restore_started_at) as f64 / 1e6;
    let restored_totals = RestoredTotals::new(plan, &restore_plan.resumed).map_err(StartRejected)?;
    let mut replay_counts = restore_plan.manifest.replay_counts.clone();
    let replay_input =
        options.replay.as_deref().map(|lines| replay::route_error_records(lines, plan, &mut replay_counts));
    let replay_input = replay_input.transpose().map_err(StartRejected)?;
    match &replay_input {
        Some((_, skipped_count @ 1..)) => {
            tracing::info!("skipping {skipped_count} error records that have been replayed before")
        }
        Some(_) => {}
        None if savepoint.is_some() => restore_plan.notices.iter().for_each(|notice| tracing::warn!("{notice}")),
        None => restore_plan.notices.iter().for_each(|notice| tracing::info!("{notice}")),
    }

    if let Some(log_directory) = location.get_log_directory() {
        clear_logs_of_new_sources(log_directory, &compiled_job, &restore_plan, &context)?;
    }
    let mut manifest = restore_plan.manifest.clone();
    if let Some((savepoint, storage)) = savepoint.as_ref().zip(location.storage.as_deref()) {
        savepoint.install_segments(&mut manifest, storage)?;
    }
    let mut writer = location.storage.clone().map(|storage| CheckpointWriter::new(storage, manifest));
    // The initial checkpoint claims the outputs before they are modified.
    if let Some(writer) = &mut writer {
        let save =
            |snapshot: &mut _| restored_state.keyed_stages.values().for_each(|stage| stage.clone().save(snapshot));
        let mut snapshot = writer.begin_snapshot();
        match restore_plan.rewrites_state {
            true => snapshot = writer.rewrite_state(save)?,
            false => save(&mut snapshot),
        }
        writer.write(snapshot, Progress::Running)?;
        writer.record_replayed(replay_counts);
    }
    let is_replay = replay_input.is_some();
    let sources = match is_replay {
        true => Vec::new(),
        false => create_source_handles(&compiled_job, location.get_log_directory(), &context, &waker)?,
    };
    let selector = factory.create_selector(&restored_state, &sources);
    let operators = factory.create_operators(&restored_state);
    let operators = operators.and_then(|operators| start_sources(&sources, &factory).map(|()| operators));
    let mut operators = operators.inspect_err(|_| abort_start(&sources, &restore_plan, writer.as_mut()))?;
    operators.all.extend(replay_input.map(|(batches, _)| Arc::new(Replay::new(batches)) as Arc<dyn Operator>));

    let closes_windows =
        !is_replay || restore_plan.previous_progress.is_none_or(|progress| progress == Progress::Finished);
    let has_eventual_feedback = plan.nodes.iter().any(|node| node.is_feedback(Delivery::Eventual));
    let sizer = BatchSizer::new(parallelism.worker_count, options.batch_size, has_eventual_feedback);
    let scheduler = BatchScheduler::new(plan.ports.len(), sizer, selector, closes_windows);
    let pipeline = Pipeline::new(compiled_job.clone(), operators, sources, scheduler, stats, now.clone(), waker);
    Ok(StartedJob {
        pipeline: Arc::new(pipeline.with_restored_totals(restored_totals)),
        writer,
        is_resumed: restore_plan.previous_progress.is_some(),
        spill_cleanup: state_context.spill.create_cleanup_guard(),
    })
}

/// Marks a new run that has read nothing as unstarted, so that a wrong address can be corrected without `--fresh`.
fn abort_start(sources: &[SourceHandle], restore_plan: &RestorePlan, writer: Option<&mut CheckpointWriter>) {
    sources.iter().for_each(|source| source.queue.close());
    let has_logged_input =
        sources.iter().any(|source| !source.is_replayable() && source.queue.get_status() == InputStatus::Ready);
    if let Some(writer) = writer.filter(|_| restore_plan.previous_progress.is_none() && !has_logged_input) {
        _ = writer.write(writer.begin_snapshot(), Progress::Unstarted);
    }
}

fn load_restore_plan(
    compiled_job: &CompiledJob,
    storage: Option<&dyn CheckpointStorage>,
    options: &RunOptions,
    context: &ConnectorContext,
) -> anyhow::Result<RestorePlan> {
    let manifest = match storage.map(CheckpointManifest::load).transpose() {
        Err(_) if options.restore_mode == RestoreMode::Fresh => None,
        loaded => loaded.map_err(|cause| anyhow!("{cause:#}. Nothing was touched; --fresh starts over"))?.flatten(),
    };
    if options.replay.is_some() && manifest.as_ref().is_none_or(|manifest| manifest.progress == Progress::Unstarted) {
        let location = storage.map(|storage| format!(" in {}", storage.get_location())).unwrap_or_default();
        anyhow::bail!(
            "there is no checkpoint{location}, and a replay needs the state of the run that wrote the error records; \
             check the job's `name`, its `[checkpoint]` table and --state-dir"
        );
    }
    let try_plan_restore =
        |manifest| match (plan_restore(compiled_job, manifest, options.restore_mode, context), &options.replay) {
            (result, Some(_)) => result.context("a replay needs the job's files unchanged, so edit records in a copy"),
            (result, None) => result,
        };
    let Some(storage) = storage.filter(|storage| storage.is_shared()) else { return try_plan_restore(manifest) };
    compiled_job.check_remote_checkpoints()?;
    // A rejected run must not fence the previous one, so the claim follows the checks.
    let mut restore_plan = try_plan_restore(manifest.clone())?;
    let Some(claimed) = manifest.map(|manifest| manifest.claim(storage)).transpose()? else { return Ok(restore_plan) };
    if claimed.number != restore_plan.manifest.number + 1 {
        return try_plan_restore(Some(claimed));
    }
    restore_plan.manifest.number = claimed.number;
    Ok(restore_plan)
}

fn open_log(log_directory: &Path, source_name: &str, context: &ConnectorContext) -> WriteAheadLog {
    WriteAheadLog::new(context.disk.clone(), log_directory.to_owned(), &context.run_id, source_name)
}

/// Rejects a corrupt source log.
fn verify_logs(log_directory: &Path, restore_plan: &RestorePlan, context: &ConnectorContext) -> anyhow::Result<()> {
    for (name, source) in restore_plan.resumed.iter().filter(|(_, node)| node.role == OperatorRole::Source) {
        open_log(log_directory, name, context).verify_backlog(source.get_part(part::SOURCE_OFFSET)).map_err(|cause| {
            anyhow!(
                "{name}: {cause:#}. Nothing was touched. Restore the file; to continue without the records from that \
                 byte on, truncate it there"
            )
        })?;
    }
    Ok(())
}

/// A source that was removed from the job and is added again has no offset, and would repeat its old log.
fn clear_logs_of_new_sources(
    log_directory: &Path,
    compiled_job: &CompiledJob,
    restore_plan: &RestorePlan,
    context: &ConnectorContext,
) -> anyhow::Result<()> {
    let names = compiled_job.sources.keys().map(|&id| &compiled_job.plan.nodes[id].name);
    let mut new_names = names.filter(|&name| !restore_plan.resumed.contains_key(name));
    new_names.try_for_each(|name| open_log(log_directory, name, context).clear())
}

fn create_source_handles(
    compiled_job: &CompiledJob,
    log_directory: Option<&Path>,
    context: &ConnectorContext,
    waker: &Waker,
) -> anyhow::Result<Vec<SourceHandle>> {
    if let Some(directory) = log_directory {
        for name in context.disk.list(directory)?.iter().filter(|name| WriteAheadLog::is_stale(name, &context.run_id)) {
            context.disk.remove(&directory.join(name))?;
        }
    }
    let handles = compiled_job.sources.iter().map(|(&id, connector)| {
        let (name, properties) = (compiled_job.plan.nodes[id].name.clone(), connector.get_properties());
        let log =
            log_directory.filter(|_| !properties.is_replayable).map(|directory| open_log(directory, &name, context));
        let queue = SourceQueue::new(properties.has_backlog, log, waker.clone());
        SourceHandle { id, name, queue, connector: connector.clone(), boundedness: connector.get_boundedness() }
    });
    Ok(handles.collect())
}

fn start_sources(sources: &[SourceHandle], factory: &OperatorFactory) -> anyhow::Result<()> {
    sources.iter().try_for_each(|SourceHandle { id, name, queue, connector, .. }| {
        let offset = factory.restore_plan.manifest.nodes[name].get_part(part::SOURCE_OFFSET);
        queue
            .recover_log(offset)
            .and_then(|()| connector.start(offset, queue.clone(), &factory.create_node_context(*id)))
            .with_context(|| name.clone())
    })
}
