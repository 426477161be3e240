//! Finds the feedback loops that one component can run by itself, with the same result as the host would give.

use std::sync::Arc;

use super::{Binding, KeyedStage, Kind, Plan, Port};
use crate::index::{NodeId, PortId};

/// A chained loop does not measure its controls, so it must not have a limit on their size that it could reach.
const MIN_QUEUE_BYTES: u64 = 64 << 20;

/// A process step and a feedback node from its output to itself. `wit/plugin.wit` has the conditions, under `chain`.
#[derive(Clone, Debug)]
pub struct ChainedLoop {
    pub process: Arc<Binding>,
    pub trigger: Option<Arc<Binding>>,
    pub convert: Option<Arc<Binding>>,
    /// An index into the process function's handlers.
    pub handler: u32,
    /// A row with fewer controls can reach neither `max_rounds` nor `capacity`.
    pub max_controls: u32,
    pub feedback_node: NodeId,
    pub control_port: PortId,
}

fn is_same_type(left: &Port, right: &Port) -> bool {
    left.schema.is_some() && (left.encoding, &left.schema) == (right.encoding, &right.schema)
}

/// Whether the output of `node` reaches a feedback node other than `own_feedback`.
fn reaches_other_feedback(plan: &Plan, node: NodeId, own_feedback: NodeId) -> bool {
    let (mut is_visited, mut unvisited): (index_vec::IndexVec<NodeId, _>, _) =
        (index_vec::index_vec![false; plan.nodes.len()], vec![node]);
    while let Some(id) = unvisited.pop() {
        let readers = plan.nodes[id].list_output_ports().flat_map(|port| &plan.ports[port].readers);
        unvisited.extend(readers.filter(|&&reader| !std::mem::replace(&mut is_visited[reader], true)));
    }
    plan.nodes
        .indices()
        .any(|id| is_visited[id] && id != own_feedback && matches!(plan.nodes[id].kind, Kind::Feedback(_)))
}

impl ChainedLoop {
    pub fn find(plan: &Plan, keyed_stage: &KeyedStage) -> Option<Self> {
        let [step_id, feedback_id] = keyed_stage.nodes[..] else { return None };
        let (step, feedback_node) = (&plan.nodes[step_id], &plan.nodes[feedback_id]);
        let (Kind::Process(process), Kind::Feedback(feedback)) = (&step.kind, &feedback_node.kind) else { return None };
        let control_port = feedback_node.outputs[0];
        let handler = process.controls.iter().find(|control| control.port == control_port)?.handler;
        let max_controls =
            feedback.queue.capacity.get().try_into().unwrap_or(u32::MAX).min(feedback.queue.max_rounds.get());
        let chain = Self {
            process: process.function.clone(),
            trigger: feedback.when.clone(),
            convert: feedback.convert.clone(),
            handler: handler as u32,
            max_controls,
            feedback_node: feedback_id,
            control_port,
        };

        let [output] = &chain.process.function.outputs[..] else { return None };
        let control = chain.convert.as_ref().map_or(&output.port, |convert| &convert.function.outputs[0].port);
        let has_same_types =
            chain.list_bindings().skip(1).all(|binding| is_same_type(&output.port, &binding.function.input))
                && is_same_type(control, &chain.process.function.controls[handler].port);
        let is_plain = |binding: &Arc<Binding>| {
            binding.expression.is_none()
                && binding.plugin == chain.process.plugin
                && binding.function.writes.is_empty()
                && !binding.function.keep_fields
                && !binding.function.reads("tombstone")
        };
        let is_chainable = has_same_types
            && chain.list_bindings().all(is_plain)
            // The host checks the range of decimals and dates, and would not see these controls.
            && (chain.convert.is_none() || control.get_range_limited_schema().is_none())
            && !keyed_stage.is_timed
            && feedback_node.inputs[0] == step.outputs[0]
            && plan.ports[feedback_node.errors].readers.iter().all(|reader| !keyed_stage.nodes.contains(reader))
            && feedback.queue.max_bytes.0 >= MIN_QUEUE_BYTES
            // A later loop would need to know in which round each output was made.
            && !reaches_other_feedback(plan, step_id, feedback_id);
        is_chainable.then_some(chain)
    }

    /// The process function comes first.
    pub fn list_bindings(&self) -> impl Iterator<Item = &Arc<Binding>> {
        [&self.process].into_iter().chain(&self.trigger).chain(&self.convert)
    }
}
