//! Determines whether a job resumes, starts over or is rejected. It modifies no state or output.

mod collection_migration;
mod connector_changes;
mod new_run;
mod node_renaming;
mod node_snapshot;
mod plan;
mod provenance;
mod removed_sinks;
mod resume;
mod rewind;
mod state_conversion;
mod state_migration;

use anyhow::bail;

pub use self::collection_migration::CollectionUpgrade;
use self::connector_changes::list_connector_changes;
use self::new_run::{plan_new_run, plan_new_run_after_change};
use self::node_renaming::rename_nodes;
use self::node_snapshot::resolve_v1_identities;
pub use self::plan::{RestoreConflict, RestoreMode, RestorePlan, SinkAheadOfInput};
use self::provenance::{Provenance, record_pruned_input};
use self::resume::plan_resume;
pub(super) use self::rewind::SavepointRestore;
use crate::checkpoint::{CheckpointManifest, OperatorRole, Progress};
use crate::connectors::api::context::ConnectorContext;
use crate::connectors::api::source::InputHistory;
use crate::plan::Kind;
use crate::runtime::compiled_job::CompiledJob;

pub(super) fn plan_restore(
    compiled_job: &CompiledJob,
    mut previous: Option<CheckpointManifest>,
    restore_mode: RestoreMode,
    context: &ConnectorContext,
) -> anyhow::Result<RestorePlan> {
    let context = &ConnectorContext {
        run_id: previous.as_ref().map(|previous| previous.run_id.clone()).unwrap_or_default(),
        ..context.clone()
    };
    previous.iter_mut().for_each(|previous| resolve_v1_identities(compiled_job, previous));
    let mut restore_plan = match previous {
        Some(previous) if restore_mode != RestoreMode::Fresh && previous.progress != Progress::Unstarted => {
            plan_from_checkpoint(compiled_job, previous, restore_mode, context)?
        }
        previous => plan_new_run(compiled_job, previous.unwrap_or_default(), restore_mode, context)?,
    };
    record_pruned_input(compiled_job, &mut restore_plan.manifest);
    Ok(restore_plan)
}

fn plan_from_checkpoint(
    compiled_job: &CompiledJob,
    mut previous: CheckpointManifest,
    restore_mode: RestoreMode,
    context: &ConnectorContext,
) -> anyhow::Result<RestorePlan> {
    rename_nodes(compiled_job, &mut previous)?;
    let changes = list_connector_changes(compiled_job, &previous, restore_mode, context)?;
    let is_rerun = previous.progress == Progress::Finished && restore_mode == RestoreMode::Run;
    let Some(change) = changes.first() else {
        let resume_notice = match previous.progress {
            Progress::Finished => {
                "the last run finished, so this one reads only what is new (--fresh starts over)".to_owned()
            }
            _ => format!("resuming from checkpoint {}", previous.number),
        };
        let mut restore_plan = if is_rerun {
            plan_rerun(compiled_job, previous, context)?
        } else {
            plan_resume(compiled_job, previous, context)?
        };
        if restore_plan.previous_progress.is_some() {
            restore_plan.notices.insert(0, resume_notice);
        }
        return Ok(restore_plan);
    };
    if is_rerun && has_only_file_sinks(&previous) {
        return plan_new_run_after_change(compiled_job, previous, change, context);
    }
    let last_run_status = match previous.progress {
        _ if is_rerun => "finished, and wrote to more than files",
        Progress::Finished => "finished",
        _ => "did not finish",
    };
    let remedy = "Undo that to resume from its checkpoint, or pass --fresh to discard it, read all input again and \
                  replace the files that it wrote";
    bail!(RestoreConflict {
        cause: format!("the last run {last_run_status}, and since then {}", changes.join(", and ")),
        remedy: remedy.to_owned(),
        lost_states: Vec::new(),
    })
}

/// Plans the run of a finished job whose sources and sinks all continue from the checkpoint.
fn plan_rerun(
    compiled_job: &CompiledJob,
    previous: CheckpointManifest,
    context: &ConnectorContext,
) -> anyhow::Result<RestorePlan> {
    const JOB_CHANGED: &str = "the job or a plugin has changed";
    let has_job_changed = previous.job_digest != compiled_job.definition();
    if !has_job_changed && !fires_at_end_of_input(compiled_job) {
        return plan_resume(compiled_job, previous, context);
    }
    let history = match has_only_file_sinks(&previous) {
        true => Provenance::from_manifest(&previous).check_history(compiled_job, context)?,
        false => InputHistory::Incomplete("the job writes to more than files".to_owned()),
    };
    match history {
        InputHistory::Complete { .. } if has_job_changed => {
            plan_new_run_after_change(compiled_job, previous, JOB_CHANGED, context)
        }
        InputHistory::Complete { has_new_input: true } => {
            let change = "input was appended after the end of input had closed windows or fired timers";
            plan_new_run_after_change(compiled_job, previous, change, context)
        }
        InputHistory::Incomplete(reason) if has_job_changed => {
            let mut restore_plan = plan_resume(compiled_job, previous, context)?;
            restore_plan.notices.push(format!("{JOB_CHANGED}, which affects only new input, since {reason}"));
            Ok(restore_plan)
        }
        _ => plan_resume(compiled_job, previous, context),
    }
}

fn has_only_file_sinks(manifest: &CheckpointManifest) -> bool {
    manifest.nodes.values().all(|node| node.role != OperatorRole::OtherSink)
}

/// Whether the end of input closes windows or fires event-time timers, which more input would have kept pending.
fn fires_at_end_of_input(compiled_job: &CompiledJob) -> bool {
    let has_event_time = compiled_job.plan.nodes.iter().any(|node| node.get_time_settings().is_some())
        || compiled_job.plan.bindings.iter().any(|binding| binding.function.writes("time"));
    compiled_job.plan.nodes.iter().any(|node| match &node.kind {
        Kind::Window(_) | Kind::Join(_) => true,
        Kind::Deduplicate(deduplicate) => deduplicate.horizon.is_some(),
        Kind::Process(process) => has_event_time && process.function.function.timers,
        Kind::Source(_) | Kind::Convert(_) | Kind::Lookup(_) | Kind::Feedback(_) | Kind::Sink(_) => false,
    })
}
