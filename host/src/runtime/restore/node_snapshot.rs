//! Creates the snapshot of a node that has no saved state.

use anyhow::Context;

use super::state_conversion::record_conversion;
use crate::checkpoint::{CheckpointManifest, OperatorIdentity, OperatorRole, OperatorSnapshot, part};
use crate::config::tables::Delivery;
use crate::connectors::api::context::ConnectorContext;
use crate::connectors::api::sink::PreviousOutput;
use crate::index::NodeId;
use crate::plan::{Collection, Kind, Port};
use crate::runtime::compiled_job::{CompiledJob, canonical};

pub(super) fn create_empty_snapshot(compiled_job: &CompiledJob, id: NodeId) -> OperatorSnapshot {
    let node = &compiled_job.plan.nodes[id];
    let (role, identity) = match &node.kind {
        Kind::Source(_) => (OperatorRole::Source, compiled_job.sources[&id].identity()),
        Kind::Sink(_) => {
            let sink = &compiled_job.sinks[&id];
            (if sink.can_roll_back() { OperatorRole::FileSink } else { OperatorRole::OtherSink }, sink.identity())
        }
        Kind::Process(_) => {
            (OperatorRole::Step, OperatorIdentity::new("process").with_key_origins(node.key_origins.clone()))
        }
        Kind::Window(window) => {
            (OperatorRole::Window, OperatorIdentity::for_window_step(window).with_key_origins(node.key_origins.clone()))
        }
        Kind::Deduplicate(deduplicate) => {
            let identity = OperatorIdentity::new("deduplicate").with_properties("horizon_micros", deduplicate.horizon);
            (OperatorRole::Step, identity.with_key_origins(node.key_origins.clone()))
        }
        Kind::Join(join) => (OperatorRole::Step, OperatorIdentity::for_join(join)),
        Kind::Feedback(feedback) if node.is_feedback(Delivery::Eventual) => {
            let target = &compiled_job.plan.nodes[feedback.to].name;
            (OperatorRole::Step, create_eventual_feedback_identity(target))
        }
        Kind::Feedback(_) => (OperatorRole::Step, OperatorIdentity::new("next_record_feedback")),
        Kind::Convert(_) => (OperatorRole::Step, OperatorIdentity::new("convert")),
        Kind::Lookup(_) => (OperatorRole::Step, OperatorIdentity::new("lookup")),
    };
    let function = node.get_function().map(|binding| &binding.function);
    OperatorSnapshot {
        state_format: node.get_state_format(),
        broadcast_format: function.and_then(|function| function.shared.as_ref()).map(Port::format),
        collections: function.iter().flat_map(|function| &function.collections).map(Collection::create_type).collect(),
        ..OperatorSnapshot::new(role, identity)
    }
}

pub(super) fn create_eventual_feedback_identity(target_name: &str) -> OperatorIdentity {
    OperatorIdentity::new("eventual_feedback").with_property("to", target_name)
}

/// See [`CheckpointManifest::resolve_v1_identities`].
pub(super) fn resolve_v1_identities(compiled_job: &CompiledJob, manifest: &mut CheckpointManifest) {
    let nodes = compiled_job.plan.nodes.iter_enumerated();
    let identities = nodes.map(|(id, node)| (node.name.as_str(), create_empty_snapshot(compiled_job, id).identity));
    manifest.resolve_v1_identities(&identities.collect::<Vec<_>>());
}

pub(super) fn get_previous_output(node: &OperatorSnapshot, cleanly: bool) -> Option<PreviousOutput<'_>> {
    node.get_part(part::COMMITTABLE).map(|committable| PreviousOutput { committable, cleanly })
}

pub(super) fn get_start_setting(compiled_job: &CompiledJob, id: NodeId) -> Vec<u8> {
    let setting = compiled_job.job.nodes[id].section.get("start");
    setting.map(|setting| canonical(setting, false).to_string()).unwrap_or_default().into_bytes()
}

/// Adds node `id` to `manifest`, with a source's initial offset or a sink's initial committable.
pub(super) fn add_new_node(
    compiled_job: &CompiledJob,
    id: NodeId,
    manifest: &mut CheckpointManifest,
    context: &ConnectorContext,
) -> anyhow::Result<()> {
    let (mut node, name) = (create_empty_snapshot(compiled_job, id), &compiled_job.plan.nodes[id].name);
    if let Some(source) = compiled_job.sources.get(&id) {
        let initial_offset = source
            .check_continuity(None, context)
            .and_then(|_| source.create_initial_offset(context))
            .with_context(|| name.clone())?;
        if let Some(source_offset) = initial_offset {
            if compiled_job.sinks.values().all(|sink| sink.can_roll_back()) {
                let position = source.resolve_start_position(&source_offset, context).with_context(|| name.clone())?;
                position.into_iter().for_each(|position| node.set_part(part::START_POSITION, position));
            }
            node.set_part(part::START_SETTING, get_start_setting(compiled_job, id));
            node.set_part(part::SOURCE_OFFSET, source_offset);
        }
    }
    if let Some(sink) = compiled_job.sinks.get(&id) {
        let retired = manifest.retired_sinks.iter().find(|retired| retired.snapshot.identity == node.identity);
        let committable = sink.create_initial_committable(
            retired.and_then(|retired| get_previous_output(&retired.snapshot, retired.has_ended_cleanly)),
            context,
        );
        node.set_part(part::COMMITTABLE, committable.with_context(|| name.clone())?);
        manifest.retired_sinks.retain(|retired| retired.snapshot.identity != node.identity);
    }
    record_conversion(compiled_job, id, &mut node)?;
    manifest.nodes.insert(name.clone(), node);
    Ok(())
}
