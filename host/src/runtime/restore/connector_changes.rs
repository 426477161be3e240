//! Finds the sources and sinks that cannot continue from a checkpoint.

use super::node_snapshot::{create_empty_snapshot, get_previous_output};
use super::plan::RestoreMode;
use crate::checkpoint::{CheckpointManifest, OperatorRole, OperatorSnapshot, Progress, part};
use crate::connectors::api::context::{ConnectorContext, Continuity};
use crate::plan::{Kind, Node};
use crate::runtime::compiled_job::CompiledJob;

fn is_connector(node: &OperatorSnapshot) -> bool {
    matches!(node.role, OperatorRole::Source | OperatorRole::FileSink | OperatorRole::OtherSink)
}

pub(super) fn list_connector_changes(
    compiled_job: &CompiledJob,
    previous: &CheckpointManifest,
    restore_mode: RestoreMode,
    context: &ConnectorContext,
) -> anyhow::Result<Vec<String>> {
    let (mut changes, plan) = (Vec::new(), &compiled_job.plan);
    for &id in compiled_job.sources.keys().chain(compiled_job.sinks.keys()) {
        let (node, current) = (&plan.nodes[id], create_empty_snapshot(compiled_job, id));
        let continuity = match previous.nodes.get(&node.name).filter(|saved| is_connector(saved)) {
            Some(saved) if saved.identity != current.identity => Continuity::Changed(format!(
                "`{}` has moved from {} to {}",
                node.name, saved.identity, current.identity
            )),
            Some(saved) => match (
                compiled_job.sources.get(&id),
                get_previous_output(saved, previous.progress != Progress::Running),
            ) {
                (Some(source), _) => source.check_continuity(saved.get_part(part::SOURCE_OFFSET), context)?,
                (None, Some(output)) => compiled_job.sinks[&id].check_continuity(output, context)?,
                (None, None) => Continuity::Continues,
            },
            // A sink on an `errors` port lets a job pass a bad record, and has missed no rows.
            None if restore_mode == RestoreMode::Continue || reads_only_error_ports(compiled_job, node) => {
                Continuity::Continues
            }
            None => Continuity::Changed(format!("`{}` has been added", node.name)),
        };
        if let Continuity::Changed(change) = continuity {
            changes.push(change);
        }
    }
    let is_present = |name: &str| {
        compiled_job.sources.keys().chain(compiled_job.sinks.keys()).any(|&id| plan.nodes[id].name == name)
    };
    let removed_nodes = previous
        .nodes
        .iter()
        .filter(|(name, saved)| is_connector(saved) && !is_present(name) && restore_mode != RestoreMode::Continue);
    changes.extend(removed_nodes.map(|(name, _)| format!("`{name}` has been removed")));
    Ok(changes)
}

fn reads_only_error_ports(compiled_job: &CompiledJob, node: &Node) -> bool {
    let mut ports = node.inputs.iter().map(|&port| &compiled_job.plan.ports[port]);
    matches!(node.kind, Kind::Sink(_))
        && ports.all(|port| port.is_replay() || ["errors", "late"].contains(&&*port.name))
}
