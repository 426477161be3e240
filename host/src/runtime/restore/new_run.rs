//! Plans a run that starts with no state, and protects output that it could not reproduce.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};

use super::node_snapshot::{add_new_node, get_previous_output};
use super::plan::{RestoreMode, RestorePlan};
use super::provenance::Provenance;
use crate::checkpoint::{CheckpointManifest, OperatorRole, Progress, RetiredSink, part};
use crate::connectors::api::context::{ConnectorContext, Continuity};
use crate::connectors::api::source::InputHistory;
use crate::runtime::compiled_job::CompiledJob;

pub(super) const MAX_RETIRED_SINKS: usize = 64;

pub(super) fn generate_run_id() -> anyhow::Result<String> {
    let mut id = [0; 16];
    getrandom::fill(&mut id)?;
    Ok(format!("{:032x}", u128::from_le_bytes(id)))
}

pub(super) fn plan_new_run_after_change(
    compiled_job: &CompiledJob,
    previous: CheckpointManifest,
    change: &str,
    context: &ConnectorContext,
) -> anyhow::Result<RestorePlan> {
    let restore_plan = plan_new_run(compiled_job, previous, RestoreMode::Run, context);
    let restore_plan = restore_plan.with_context(|| format!("{change}, and the job cannot start over"))?;
    Ok(RestorePlan { notices: vec![format!("starting over, since {change}")], ..restore_plan })
}

pub(super) fn plan_new_run(
    compiled_job: &CompiledJob,
    previous: CheckpointManifest,
    restore_mode: RestoreMode,
    context: &ConnectorContext,
) -> anyhow::Result<RestorePlan> {
    let mut manifest = CheckpointManifest::new(generate_run_id()?, previous.number);
    let provenance = Provenance::from_manifest(&previous);
    for mut sink in previous.nodes.into_values().filter(|node| node.role == OperatorRole::FileSink) {
        sink.parts.retain(|name, _| name == part::COMMITTABLE);
        provenance.save_in_retired_sink(&mut sink);
        manifest
            .retired_sinks
            .push(RetiredSink { snapshot: sink, has_ended_cleanly: previous.progress != Progress::Running });
    }
    let last_run_sink_count = manifest.retired_sinks.len();
    manifest
        .retired_sinks
        .extend(previous.retired_sinks.into_iter().filter(|sink| sink.snapshot.role == OperatorRole::FileSink));
    if restore_mode != RestoreMode::Fresh {
        let mut retired = std::mem::take(&mut manifest.retired_sinks).into_iter().enumerate();
        retired.try_for_each(|(index, sink)| {
            let last_run_provenance = (index < last_run_sink_count).then_some(&provenance);
            if !must_keep_output(compiled_job, &sink, last_run_provenance, context)? {
                manifest.retired_sinks.push(sink);
            }
            anyhow::Ok(())
        })?;
    }
    for id in compiled_job.plan.nodes.indices() {
        add_new_node(compiled_job, id, &mut manifest, context)?;
    }
    manifest.retired_sinks.truncate(MAX_RETIRED_SINKS);
    manifest.job_digest = compiled_job.definition();
    Ok(RestorePlan {
        manifest,
        resumed: BTreeMap::new(),
        rewrites_state: false,
        needs_drain: false,
        previous_progress: None,
        notices: Vec::new(),
    })
}

/// Whether `compiled_job` writes to the output of a retired sink, and cannot reproduce it. That output is then
/// treated as another program's, and an error is returned unless the sink's `if_exists` allows it to be there.
fn must_keep_output(
    compiled_job: &CompiledJob,
    RetiredSink { snapshot: saved, has_ended_cleanly }: &RetiredSink,
    provenance: Option<&Provenance>,
    context: &ConnectorContext,
) -> anyhow::Result<bool> {
    let Some(sink) = compiled_job.sinks.values().find(|sink| sink.identity() == saved.identity) else {
        return Ok(false);
    };
    if !sink.has_output(context)? {
        return Ok(false);
    }
    let provenance = match provenance {
        Some(provenance) => provenance,
        None => &Provenance::from_retired_sink(saved)?,
    };
    // Without the earlier committable, a sink that appends would write the rows of the same input a second time.
    let unowned_committable = sink.create_initial_committable(None, context).ok();
    let writes_duplicates = sink.appends() && provenance.overlaps(compiled_job);
    if let InputHistory::Incomplete(reason) = provenance.check_history(compiled_job, context)? {
        ensure!(
            unowned_committable.is_some() && !writes_duplicates,
            "{} has output that cannot be produced again, since {reason}. Nothing was touched. Restore the input, \
             move the output, give the sink another `path`, or pass --fresh to replace the output",
            saved.identity
        );
        return Ok(true);
    }
    if let Some(output) = get_previous_output(saved, *has_ended_cleanly).filter(|_| writes_duplicates)
        && let Continuity::Changed(reason) = sink.check_continuity(output, context)?
    {
        bail!("{reason}, so appending would repeat rows. Nothing was touched. Move the output, or pass --fresh");
    }
    Ok(false)
}
