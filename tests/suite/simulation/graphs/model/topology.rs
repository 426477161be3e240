//! The order of stages and sources, derived from a case's edges and not from the engine's plan.

use std::collections::BTreeSet;

use crate::simulation::graphs::case::{Case, NodeIndex, NodeKind, Port, PortKind, find_reachable};

/// One node, or all the members of a `next-record` loop.
pub type Stage = Vec<NodeIndex>;

pub struct Topology {
    pub stages: Vec<Stage>,
    /// Sources that are read one after another, each to its end.
    pub sequential_sources: Vec<NodeIndex>,
    /// Groups of connected sources that are then merged by time, each in the order that breaks ties.
    pub merged_sources: Vec<Vec<NodeIndex>>,
    /// The `errors` ports that no later stage reads. A record that leaves its stage on one fails the job.
    pub unread_error_ports: BTreeSet<Port>,
}

impl Topology {
    pub fn new(case: &Case) -> Self {
        let ancestors: Vec<_> = (0..case.nodes.len()).map(|index| case.find_ancestors(index)).collect();
        let mut sinks: Vec<_> = (0..case.nodes.len()).filter(|&index| case.nodes[index].is_sink()).collect();
        sinks.sort_by_key(|&index| case.get_name(index));
        let mut other_nodes: Vec<_> = (0..case.nodes.len()).collect();
        other_nodes.sort_by_key(|&index| case.get_name(index));
        let mut stages = Vec::new();
        sinks.into_iter().chain(other_nodes).for_each(|root| visit_depth_first(case, &ancestors, root, &mut stages));

        let mut sources: Vec<_> =
            stages.iter().map(|stage| stage[0]).filter(|&index| case.nodes[index].is_source()).collect();
        let is_control: Vec<_> = (0..case.nodes.len()).map(|index| feeds_only_controls(case, index)).collect();
        sources.sort_by_key(|&source| !is_control[source]);
        let (mut sequential_sources, mut merged_sources) = (Vec::new(), Vec::new());
        while let Some(&first) = sources.first() {
            let component = find_component(case, first);
            let group: Vec<_> = sources.extract_if(.., |source| component.contains(source)).collect();
            let has_time = |source: NodeIndex| case.nodes[source].time.is_some();
            let has_timed_records = group.iter().any(|&source| has_time(source) && !is_control[source]);
            let (merged, sequential): (Vec<_>, Vec<_>) =
                group.into_iter().partition(|&source| has_timed_records && has_time(source));
            sequential_sources.extend(sequential);
            merged_sources.push(merged);
        }

        let mut lookup_depths = vec![0; case.nodes.len()];
        for stage in &stages {
            let upstream = stage.iter().flat_map(|&member| case.list_read_ports(member));
            let depth =
                upstream.map(|port| lookup_depths[port.node] + usize::from(case.nodes[port.node].is_lookup())).max();
            stage.iter().for_each(|&member| lookup_depths[member] = depth.unwrap_or(0));
        }
        stages.sort_by_key(|stage| (lookup_depths[stage[0]], !case.nodes[stage[0]].is_source()));
        let mut unread_error_ports = BTreeSet::new();
        for stage in &stages {
            let ports = stage.iter().map(|&node| Port { node, kind: PortKind::Errors });
            unread_error_ports.extend(ports.filter(|&port| !is_read_outside(case, stage, port)));
        }
        Self { stages, sequential_sources, merged_sources, unread_error_ports }
    }
}

/// Appends the stages upstream of `node`, and then its own.
fn visit_depth_first(case: &Case, ancestors: &[BTreeSet<NodeIndex>], node: NodeIndex, stages: &mut Vec<Stage>) {
    if stages.iter().any(|stage| stage.contains(&node)) {
        return;
    }
    let is_member =
        |other: NodeIndex| other == node || (ancestors[node].contains(&other) && ancestors[other].contains(&node));
    let members = sort_members(case, case.table_order.iter().copied().filter(|&other| is_member(other)).collect());
    let controls = members.iter().flat_map(|&member| case.list_controls(member)).map(|control| control.port);
    for port in controls.chain(members.iter().flat_map(|&member| case.nodes[member].inputs.clone())) {
        if !is_member(port.node) {
            visit_depth_first(case, ancestors, port.node, stages);
        }
    }
    stages.push(members);
}

pub fn is_read_outside(case: &Case, stage: &Stage, port: Port) -> bool {
    (0..case.nodes.len()).any(|reader| !stage.contains(&reader) && case.list_read_ports(reader).contains(&port))
}

pub fn is_feedback_output(case: &Case, port: Port) -> bool {
    port.kind == PortKind::Main && case.nodes[port.node].get_feedback().is_some()
}

/// Sorts a loop topologically. Ties keep the order of `members`, with steps before feedback nodes.
fn sort_members(case: &Case, mut members: Vec<NodeIndex>) -> Stage {
    members.sort_by_key(|&member| case.nodes[member].get_feedback().is_some());
    let mut sorted = Vec::new();
    while let Some(position) = members.iter().position(|&member| {
        case.list_read_ports(member).iter().all(|&port| is_feedback_output(case, port) || !members.contains(&port.node))
    }) {
        sorted.push(members.remove(position));
    }
    sorted
}

fn find_component(case: &Case, start: NodeIndex) -> BTreeSet<NodeIndex> {
    let edges: Vec<_> = (0..case.nodes.len())
        .flat_map(|reader| case.list_read_ports(reader).into_iter().map(move |port| (reader, port.node)))
        .flat_map(|(reader, emitter)| [(reader, emitter), (emitter, reader)])
        .collect();
    find_reachable(start, |node| edges.iter().filter(|edge| edge.0 == node).map(|edge| edge.1).collect())
}

/// Whether the outputs of `source` reach a control handler, and no stateful step's `inputs`.
fn feeds_only_controls(case: &Case, source: NodeIndex) -> bool {
    if !case.nodes[source].is_source() {
        return false;
    }
    let is_output_of = |port: &Port, node| port.node == node && matches!(port.kind, PortKind::Main | PortKind::Side);
    let mut stateless_nodes = find_reachable(source, |node| {
        let is_reader = |&reader: &NodeIndex| case.nodes[reader].inputs.iter().any(|port| is_output_of(port, node));
        (0..case.nodes.len()).filter(|&reader| !case.nodes[reader].is_stateful()).filter(is_reader).collect()
    });
    stateless_nodes.insert(source);
    let is_fed = |port: &Port| stateless_nodes.iter().any(|&node| is_output_of(port, node));
    let feeds_inputs = case.nodes.iter().any(|node| node.is_stateful() && node.inputs.iter().any(is_fed));
    let mut processes =
        (0..case.nodes.len()).filter(|&index| matches!(case.nodes[index].kind, NodeKind::Process { .. }));
    !feeds_inputs && processes.any(|index| case.list_controls(index).iter().any(|control| is_fed(&control.port)))
}

/// The nearest nodes with a `time` upstream of the stage that has `member`.
pub fn find_time_nodes(case: &Case, member: NodeIndex) -> Vec<NodeIndex> {
    let list_emitters = |node: NodeIndex| match case.nodes[node].time {
        Some(_) => Vec::new(),
        None => case.list_read_ports(node).iter().map(|port| port.node).collect(),
    };
    find_reachable(member, list_emitters).into_iter().filter(|&node| case.nodes[node].time.is_some()).collect()
}

/// The timed sources of every step with timers that is one of `members` or downstream of them.
pub fn find_downstream_sources(case: &Case, members: &[NodeIndex]) -> Vec<NodeIndex> {
    let is_downstream = |node: NodeIndex| node == members[0] || case.find_ancestors(node).contains(&members[0]);
    let is_timed = members.iter().any(|&member| case.nodes[member].has_timers());
    let timed_steps =
        (0..case.nodes.len()).filter(|&node| is_timed && case.nodes[node].has_timers() && is_downstream(node));
    timed_steps.flat_map(|node| find_time_nodes(case, node)).filter(|&node| case.nodes[node].is_source()).collect()
}

/// `node` and the nodes whose records reach it through `inputs`.
pub fn find_record_ancestors(case: &Case, node: NodeIndex) -> BTreeSet<NodeIndex> {
    let mut ancestors = find_reachable(node, |node| case.nodes[node].inputs.iter().map(|port| port.node).collect());
    ancestors.insert(node);
    ancestors
}
