//! How the nodes of a keyed stage are connected to each other and to the rest of the job.

use std::hash::BuildHasher;
use std::sync::Arc;

use index_vec::IndexVec;

use crate::config::tables::Delivery;
use crate::execution::watermark::throttle::TimerThrottle;
use crate::index::{NodeId, OperatorIndex, PortId};
use crate::metrics::counters::Stats;
use crate::plan::{Binding, ChainedLoop, Control, KeyedStage, Kind, Node, Plan};
use crate::state::context::StateContext;

/// Each entry edge and back edge ends at a port of its own, numbered after the plan's ports.
pub struct StageLayout {
    pub operators: IndexVec<OperatorIndex, StageNode>,
    /// Rows of one input enter in this order: control streams, records, and then feedback from outside the stage.
    pub entry_edges: Vec<StageEdge>,
    pub back_edges: Vec<StageEdge>,
    pub broadcasts: Vec<Broadcast>,
    pub output_ports: Vec<OutputPort>,
    pub port_count: usize,
    pub is_timed: bool,
    /// Its timers fire after the rows of a micro-batch, and not between them.
    pub has_bulk_timers: bool,
    /// The stage's loop, if its plugin can run it.
    pub chain: Option<ChainedLoop>,
    hasher: foldhash::fast::RandomState,
    pub stats: Arc<Stats>,
}

pub struct StageNode {
    pub id: NodeId,
    /// Its inputs are the end ports of the stage's edges.
    pub node: Node,
}

pub struct OutputPort {
    pub id: PortId,
    pub is_read_outside: bool,
}

/// An operator that has a broadcast state.
pub struct Broadcast {
    pub operator: OperatorIndex,
    pub binding: Arc<Binding>,
    pub controls: Vec<Control>,
}

pub struct StageEdge {
    pub from: PortId,
    pub to: PortId,
    pub operator: OperatorIndex,
    /// Its index among the operator's inputs, or `None` for controls.
    pub input_index: Option<usize>,
}

impl StageLayout {
    pub fn new(plan: &Plan, stage: &KeyedStage, context: &StateContext) -> Self {
        let is_inside = |port: PortId| !plan.ports[port].is_replay() && stage.nodes.contains(&plan.ports[port].node);
        let is_feedback = |port: PortId| {
            let emitter = &plan.nodes[plan.ports[port].node];
            emitter.is_feedback(Delivery::NextRecord) && emitter.outputs.contains(&port)
        };
        let (mut entry_edges, mut back_edges, mut broadcasts) = (Vec::new(), Vec::new(), Vec::new());
        let mut next_port = plan.ports.next_idx();
        let mut operators: IndexVec<OperatorIndex, _> =
            stage.nodes.iter().map(|&id| StageNode { id, node: plan.nodes[id].clone() }).collect();
        for (operator, StageNode { node, .. }) in operators.iter_mut_enumerated() {
            let mut create_edge = |port: &mut PortId, input_index| {
                let to = next_port;
                next_port += 1;
                StageEdge { from: std::mem::replace(port, to), to, operator, input_index }
            };
            let outside_inputs = node.inputs.iter_mut().enumerate().filter(|(_, port)| !is_inside(**port));
            entry_edges.extend(outside_inputs.map(|(index, port)| create_edge(port, Some(index))));
            let Kind::Process(process) = &mut node.kind else { continue };
            if process.function.function.shared.is_some() {
                let controls = process.controls.extract_if(.., |control| control.broadcast).collect();
                broadcasts.push(Broadcast { operator, binding: process.function.clone(), controls });
            }
            for port in process.controls.iter_mut().map(|control| &mut control.port) {
                match (is_inside(*port), is_feedback(*port)) {
                    (true, true) => back_edges.push(create_edge(port, None)),
                    (true, false) => {}
                    (false, _) => entry_edges.push(create_edge(port, None)),
                }
            }
        }
        entry_edges.sort_by_key(|edge| (is_feedback(edge.from), edge.input_index.is_some()));
        let create_output_port = |node: &Node, id: PortId| {
            let readers = &plan.ports[id].readers;
            // An error record that no node reads stops the job, which happens outside the stage.
            let is_read_outside =
                readers.iter().any(|reader| !stage.nodes.contains(reader)) || (id == node.errors && readers.is_empty());
            OutputPort { id, is_read_outside }
        };
        let output_ports = (operators.iter())
            .flat_map(|StageNode { node, .. }| node.list_output_ports().map(|port| create_output_port(node, port)))
            .collect();
        Self {
            chain: ChainedLoop::find(plan, stage),
            operators,
            entry_edges,
            back_edges,
            broadcasts,
            output_ports,
            port_count: next_port.index(),
            is_timed: stage.is_timed,
            has_bulk_timers: matches!(stage.nodes[..], [only] if plan.nodes[only].get_properties().has_commuting_timers),
            hasher: context.hasher.clone(),
            stats: context.stats.clone(),
        }
    }

    #[inline]
    pub fn hash_key(&self, key: &[u8]) -> u64 {
        self.hasher.hash_one(key)
    }

    pub fn find_operator(&self, node: NodeId) -> Option<OperatorIndex> {
        self.operators.position(|operator| operator.id == node)
    }

    pub fn create_throttle(&self, shard_count: usize, max_firings: usize) -> TimerThrottle {
        let properties = || self.operators.iter().map(|operator| operator.node.get_properties());
        let min_slide = properties().filter_map(|properties| properties.firing_interval).min();
        let has_user_timers = properties().any(|properties| properties.has_user_timers);
        TimerThrottle::new(min_slide, has_user_timers, shard_count, max_firings)
    }

    #[inline]
    pub fn has_interleaved_timers(&self) -> bool {
        self.is_timed && !self.has_bulk_timers
    }

    /// Whether a key's later rows may have to be re-executed.
    pub fn is_speculative(&self) -> bool {
        self.has_interleaved_timers() || !self.back_edges.is_empty()
    }
}

/// Hash tables use the lowest and highest bits of a hash, so this uses the middle ones.
#[inline]
pub fn get_shard_index(hash: u64, shard_count: usize) -> usize {
    (((hash >> 32) as usize & 0xffff) * shard_count) >> 16
}
