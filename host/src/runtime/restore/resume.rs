//! Plans a run that resumes from a checkpoint, and rejects one that would lose state.

use std::collections::BTreeMap;

use anyhow::bail;

use super::collection_migration::migrate_collections;
use super::node_snapshot::{add_new_node, create_empty_snapshot, get_previous_output, get_start_setting};
use super::plan::{RestoreConflict, RestorePlan};
use super::provenance::record_untracked_input;
use super::removed_sinks::{check_delivered_offsets, list_removed_sinks, reinstate_sinks, retire_sinks};
use super::state_conversion::{find_pending_conversion, record_conversion};
use super::state_migration::{Incompatibility, migrate_node};
use crate::checkpoint::{CheckpointManifest, OperatorRole, OperatorSnapshot, part};
use crate::connectors::api::context::{ConnectorContext, Continuity};
use crate::index::NodeId;
use crate::runtime::compiled_job::CompiledJob;

const REMOVED_NODE_CAUSE: &str = "it is no longer in the job";

pub(super) fn plan_resume(
    compiled_job: &CompiledJob,
    mut manifest: CheckpointManifest,
    context: &ConnectorContext,
) -> anyhow::Result<RestorePlan> {
    let mut notices = describe_ignored_start_settings(compiled_job, &manifest);
    retire_sinks(list_removed_sinks(compiled_job, &manifest), &mut manifest);
    reinstate_sinks(compiled_job, &mut manifest, |sink, retired| {
        let Some(output) = get_previous_output(&retired.snapshot, retired.has_ended_cleanly) else { return Ok(false) };
        Ok(sink.check_continuity(output, context)? == Continuity::Continues)
    })?;
    let needs_drain = check_delivered_offsets(compiled_job, &mut manifest, context)?;
    // A sink that is added while the job continues never gets the rows of an earlier run again.
    manifest
        .retired_sinks
        .retain(|retired| compiled_job.sinks.values().all(|sink| sink.identity() != retired.snapshot.identity));
    let settings = compiled_job.job.checkpoint.clone().unwrap_or_default();
    let mut saved = std::mem::take(&mut manifest.nodes);
    let (mut resumed, mut unrestored, mut rewrites_state) =
        (BTreeMap::new(), Vec::new(), !manifest.renamed_nodes.is_empty());
    notices.extend(
        manifest.renamed_nodes.iter().map(|(old_name, new_name)| format!("renaming `{old_name}` to `{new_name}`")),
    );
    for (id, node) in compiled_job.plan.nodes.iter_enumerated() {
        let current = create_empty_snapshot(compiled_job, id);
        let Some(mut saved_node) = saved.remove(&node.name) else {
            add_new_node(compiled_job, id, &mut manifest, context)?;
            continue;
        };
        let conversion = find_pending_conversion(compiled_job, id, &saved_node)?;
        rewrites_state |= conversion.is_some()
            || saved_node.state_format != current.state_format
            || saved_node.collections != current.collections;
        let migration = settings.migrate.get(&node.name).cloned().unwrap_or_default();
        let result = migrate_node(&mut saved_node, &current, &migration, conversion)
            .and_then(|()| migrate_collections(&mut saved_node.collections, &current.collections, &migration));
        match result {
            Err(incompatibility) => {
                unrestored.push((node.name.clone(), saved_node, incompatibility));
                add_new_node(compiled_job, id, &mut manifest, context)?;
            }
            Ok(()) => {
                let (parts, retained_count) = (saved_node.parts.clone(), saved_node.retained_count);
                let mut migrated = OperatorSnapshot { parts, retained_count, ..current };
                record_conversion(compiled_job, id, &mut migrated)?;
                notices
                    .extend(conversion.map(|it| format!("converting the state of `{}` with `{}`", node.name, it.name)));
                manifest.nodes.insert(node.name.clone(), migrated);
                resumed.insert(node.name.clone(), saved_node);
            }
        }
    }
    unrestored
        .extend(saved.into_iter().map(|(name, saved_node)| (name, saved_node, REMOVED_NODE_CAUSE.to_owned().into())));
    rewrites_state |= unrestored.iter().any(|(_, saved_node, _)| saved_node.state_format.is_some());
    if let Some((_, source, _)) = unrestored.iter().find(|(_, saved_node, _)| saved_node.role == OperatorRole::Source) {
        record_untracked_input(&mut manifest, &format!("the job no longer reads {}", source.identity));
    }
    let (discarded, rejected): (Vec<_>, Vec<_>) = (unrestored.into_iter())
        .filter(|(_, saved_node, _)| saved_node.retained_count > 0)
        .map(|(name, _, incompatibility)| (name, incompatibility))
        .partition(|(name, _)| settings.discard.contains(name));
    reject_state_loss(&rejected)?;
    notices.extend(discarded.iter().map(|(name, it)| format!("discarding the state of `{name}`, since {}", it.cause)));
    manifest.job_digest = compiled_job.definition();
    Ok(RestorePlan {
        previous_progress: Some(manifest.progress),
        manifest,
        resumed,
        rewrites_state,
        needs_drain,
        notices,
    })
}

fn describe_ignored_start_settings(compiled_job: &CompiledJob, manifest: &CheckpointManifest) -> Vec<String> {
    let describe_source = |&id: &NodeId| {
        let (name, setting) = (&compiled_job.plan.nodes[id].name, get_start_setting(compiled_job, id));
        let has_changed = match manifest.nodes.get(name)?.get_part(part::START_SETTING) {
            Some(saved_setting) => saved_setting != setting,
            None => !setting.is_empty() && manifest.job_digest != compiled_job.definition(),
        };
        has_changed.then(|| format!("`sources.{name}.start` has no effect, since the checkpoint has the offsets"))
    };
    compiled_job.sources.keys().filter_map(describe_source).collect()
}

fn reject_state_loss(nodes: &[(String, Incompatibility)]) -> anyhow::Result<()> {
    let Some((first_name, first)) = nodes.first() else { return Ok(()) };
    let causes: Vec<_> = nodes.iter().map(|(name, it)| format!("`{name}` has saved state, but {}", it.cause)).collect();
    let migration_hint = first.removed_field.as_ref().map(|path| {
        format!(
            "add `rename = {{ \"{path}\" = \"NEW_NAME\" }}` or `drop = [\"{path}\"]` under \
             `[checkpoint.migrate.{first_name}]`, "
        )
    });
    let renaming_hint = (first.cause == REMOVED_NODE_CAUSE)
        .then(|| format!("add `from = \"{first_name}\"` under `[checkpoint.migrate.NEW_NAME]` if it was renamed, "));
    bail!(RestoreConflict {
        cause: causes.join("; "),
        remedy: format!(
            "Undo the change, {}drop that state with `checkpoint.discard = [\"{first_name}\"]`, or pass --fresh to \
             start over",
            migration_hint.or(renaming_hint).unwrap_or_default()
        ),
        lost_states: nodes.iter().map(|(name, it)| (name.clone(), it.removed_field.clone())).collect(),
    })
}
