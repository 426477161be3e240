//! The order in which a micro-batch runs a plan's stages, and in which sources are merged.
//!
//! Both follow the `inputs` lists and not the order of the job's tables, so moving a table changes no output.

use index_vec::{IndexVec, index_vec};
use petgraph::unionfind::UnionFind;

use super::{Kind, Plan, Stage};
use crate::config::tables::Delivery;
use crate::index::{NodeId, PortId, StageIndex, StepIndex};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Stage(StageIndex),
    /// Where the later steps wait for the results of this ordered lookup.
    LookupResults(NodeId),
}

#[derive(Debug)]
pub struct Schedule {
    /// Sources come first, and each stage after those that feed it.
    pub steps: IndexVec<StepIndex, Step>,
    /// The step that runs each node.
    pub node_steps: IndexVec<NodeId, StepIndex>,
    /// The nodes that read each port, including the ports of `eddy replay`.
    pub port_readers: IndexVec<PortId, Vec<NodeId>>,
    /// The sources of each connected part of the graph, in the order that breaks ties between them.
    pub source_groups: Vec<Vec<NodeId>>,
}

impl Stage {
    pub fn get_nodes(&self) -> &[NodeId] {
        match self {
            Self::Single(id) => std::slice::from_ref(id),
            Self::Keyed(keyed_stage) => &keyed_stage.nodes,
        }
    }
}

impl Schedule {
    pub fn new(plan: &Plan, is_ordered_lookup: &dyn Fn(NodeId) -> bool) -> Self {
        let upstream_stages = find_upstream_stages(plan);
        let mut stage_order = sort_depth_first(plan, &upstream_stages);
        let first_node = |stage: StageIndex| plan.stages[stage].get_nodes()[0];
        let source_groups = group_sources(plan, stage_order.iter().map(|&stage| first_node(stage)));

        // A stage's depth is the number of ordered lookups on its longest path from a source.
        let mut depths: IndexVec<StageIndex, _> = index_vec![0; plan.stages.len()];
        for &stage in &stage_order {
            let depth_after =
                |&upstream: &StageIndex| depths[upstream] + usize::from(is_ordered_lookup(first_node(upstream)));
            depths[stage] = upstream_stages[stage].iter().map(depth_after).max().unwrap_or(0);
        }
        // Sinks run after the timers of their depth have been given inputs, so that a failure's input applies to them.
        let mut is_terminal: IndexVec<StageIndex, _> = index_vec![true; plan.stages.len()];
        for &stage in stage_order.iter().rev() {
            let node = &plan.nodes[first_node(stage)];
            is_terminal[stage] &= matches!(node.kind, Kind::Sink(_)) || node.is_feedback(Delivery::Eventual);
            let is_stage_terminal = is_terminal[stage];
            upstream_stages[stage].iter().for_each(|&upstream| is_terminal[upstream] &= is_stage_terminal);
        }
        let is_source = |stage: StageIndex| matches!(plan.nodes[first_node(stage)].kind, Kind::Source(_));
        stage_order.sort_by_key(|&stage| (depths[stage], !is_source(stage), is_terminal[stage]));

        let (mut steps, mut node_steps) = (IndexVec::new(), index_vec![StepIndex::new(0); plan.nodes.len()]);
        for stages in stage_order.chunk_by(|&left, &right| depths[left] == depths[right]) {
            for &stage in stages {
                plan.stages[stage].get_nodes().iter().for_each(|&id| node_steps[id] = steps.next_idx());
                steps.push(Step::Stage(stage));
            }
            let lookups = stages.iter().map(|&stage| first_node(stage)).filter(|&id| is_ordered_lookup(id));
            steps.extend(lookups.map(Step::LookupResults));
        }
        let mut port_readers: IndexVec<PortId, _> = index_vec![Vec::new(); plan.ports.len()];
        for (id, node) in plan.nodes.iter_enumerated() {
            node.list_input_ports().for_each(|port| port_readers[port].push(id));
        }
        Self { steps, node_steps, port_readers, source_groups }
    }

    /// Whether `step` or a later one reads `port`.
    pub fn is_read_from(&self, port: PortId, step: StepIndex) -> bool {
        self.port_readers[port].iter().any(|&reader| self.node_steps[reader] >= step)
    }
}

/// For each stage, the stages that feed it within one micro-batch: by its controls, and then by its inputs.
fn find_upstream_stages(plan: &Plan) -> IndexVec<StageIndex, Vec<StageIndex>> {
    let mut node_stages: IndexVec<NodeId, _> = index_vec![StageIndex::new(0); plan.nodes.len()];
    for (index, stage) in plan.stages.iter_enumerated() {
        stage.get_nodes().iter().for_each(|&id| node_stages[id] = index);
    }
    let is_same_batch = |port: &PortId| {
        let emitter = &plan.nodes[plan.ports[*port].node];
        *port == emitter.errors || !emitter.is_feedback(Delivery::Eventual)
    };
    let find = |(index, stage): (StageIndex, &Stage)| {
        let nodes = stage.get_nodes().iter().map(|&id| &plan.nodes[id]);
        let controls = nodes.clone().flat_map(|node| node.get_controls()).map(|control| control.port);
        let ports = controls.chain(nodes.flat_map(|node| node.inputs.iter().copied())).filter(is_same_batch);
        ports.map(|port| node_stages[plan.ports[port].node]).filter(|&upstream| upstream != index).collect()
    };
    plan.stages.iter_enumerated().map(find).collect()
}

/// The post-order of a depth-first walk upstream, which starts from the sinks in the order of their names.
fn sort_depth_first(plan: &Plan, upstream_stages: &IndexVec<StageIndex, Vec<StageIndex>>) -> Vec<StageIndex> {
    let mut roots: Vec<_> = plan.stages.indices().collect();
    roots.sort_by_key(|&stage| {
        let node = &plan.nodes[plan.stages[stage].get_nodes()[0]];
        (!matches!(node.kind, Kind::Sink(_)), &node.name)
    });
    let (mut order, mut is_visited) = (Vec::new(), vec![false; plan.stages.len()]);
    // Each entry is a stage and the stages upstream of it that remain to be visited.
    let mut stack = vec![(None, roots.iter())];
    while let Some((stage, remaining)) = stack.last_mut() {
        match remaining.find(|&&next| !std::mem::replace(&mut is_visited[next.index()], true)) {
            Some(&next) => stack.push((Some(next), upstream_stages[next].iter())),
            None => {
                order.extend(*stage);
                stack.pop();
            }
        }
    }
    order
}

fn group_sources(plan: &Plan, node_order: impl Iterator<Item = NodeId>) -> Vec<Vec<NodeId>> {
    let mut components = UnionFind::new(plan.nodes.len());
    for (id, node) in plan.nodes.iter_enumerated() {
        node.list_input_ports().for_each(|port| _ = components.union(id.index(), plan.ports[port].node.index()));
    }
    let mut sources: Vec<_> = node_order.filter(|&id| matches!(plan.nodes[id].kind, Kind::Source(_))).collect();
    sources.sort_by_key(|&id| !plan.nodes[id].is_control_source());
    let mut groups: Vec<Vec<NodeId>> = Vec::new();
    for id in sources {
        match groups.iter_mut().find(|group| components.equiv(group[0].index(), id.index())) {
            Some(group) => group.push(id),
            None => groups.push(vec![id]),
        }
    }
    groups
}
