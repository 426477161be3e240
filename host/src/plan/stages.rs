//! Orders the nodes, groups `next-record` loops into keyed stages, and rejects loops that cannot be exact.

use index_vec::IndexVec;
use petgraph::algo::{tarjan_scc, toposort};
use petgraph::graphmap::GraphMap;
use petgraph::visit::{Dfs, Reversed, Walker};

use super::wire::Graph;
use super::{KeyedStage, Kind, Node, Stage};
use crate::config::Diagnostics;
use crate::config::tables::Delivery;
use crate::index::{NodeId, PortId, StageIndex};

type Edges = GraphMap<NodeId, (), petgraph::Directed, foldhash::fast::RandomState>;

const USE_EVENTUAL: &str = "set `delivery = \"eventual\"`";

impl Graph<'_> {
    /// The job's edges, with controls only from the feedback nodes of these deliveries.
    fn edges_with(&self, deliveries: &[Delivery]) -> Edges {
        let mut edges = Edges::default();
        self.list_nodes().for_each(|(id, _)| _ = edges.add_node(id));
        for &(reader, port, _) in &self.edges {
            let emitter = self.ports[port].node;
            let (Some(node), Some(_)) = (&self.nodes[emitter], &self.nodes[reader]) else { continue };
            match &node.kind {
                Kind::Feedback(feedback) if port != node.errors && !deliveries.contains(&feedback.queue.delivery) => {}
                _ => _ = edges.add_edge(emitter, reader, ()),
            }
        }
        edges
    }

    /// Each node after those that it reads. Empty if there is a cycle.
    pub(super) fn forward_order(&self) -> Vec<NodeId> {
        toposort(&self.edges_with(&[]), None).unwrap_or_default()
    }

    pub(super) fn node(&self, id: NodeId) -> &Node {
        self.nodes[id].as_ref().expect("edges join only the nodes that are present")
    }
}

pub(super) fn order(graph: &Graph, diagnostics: &mut Diagnostics) -> IndexVec<StageIndex, Stage> {
    let forward = graph.edges_with(&[]);
    let Ok(sorted) = toposort(&forward, None) else {
        report_cycles(graph, &forward, diagnostics);
        return IndexVec::new();
    };
    let everything = graph.edges_with(&[Delivery::NextRecord, Delivery::Eventual]);
    for (id, node) in graph.list_nodes().filter(|(_, node)| node.is_feedback(Delivery::NextRecord)) {
        let watched = node.inputs.iter().map(|&port| graph.ports[port].node).filter(|&from| from != id);
        let sink =
            watched.filter_map(|from| graph.nodes[from].as_ref()).find(|from| matches!(from.kind, Kind::Sink(_)));
        if let Some(sink) = sink {
            let problem = format!("a `next-record` loop cannot wait for the sink `{}` to deliver", sink.name);
            diagnostics.add(&node.path, problem).fix(USE_EVENTUAL);
        }
    }
    // Tarjan's algorithm gives the components in reverse order.
    let components = tarjan_scc(&graph.edges_with(&[Delivery::NextRecord])).into_iter().rev();
    let stages = components.map(|mut members| {
        if let [only] = members[..]
            && !graph.node(only).get_properties().is_stateful
        {
            return Stage::Single(only);
        }
        members = order_members(&members, &sorted, &forward);
        check_loop(graph, &members, diagnostics);
        let upstream: Vec<_> = Dfs::new(Reversed(&everything), members[0]).iter(Reversed(&everything)).collect();
        let buffering_nodes =
            upstream.iter().copied().filter(|&id| graph.node(id).get_properties().buffers_records).collect();
        let is_timed = members.iter().any(|&id| graph.node(id).get_properties().has_timers);
        let watermark_generators = find_watermark_generators(graph, &members, &everything);
        let mut fallback_generators = Vec::new();
        if is_timed && !watermark_generators.is_empty() {
            fallback_generators = find_downstream_sources(graph, members[0], &everything);
            fallback_generators.retain(|id| !watermark_generators.contains(id));
        }
        Stage::Keyed(KeyedStage {
            is_timed,
            watermark_generators,
            fallback_generators,
            nodes: members,
            buffering_nodes,
            upstream_nodes: if is_timed { upstream } else { Vec::new() },
        })
    });
    stages.collect()
}

/// Controls of one round apply in this order, so it follows the job file wherever the edges leave a choice.
fn order_members(members: &[NodeId], sorted: &[NodeId], forward: &Edges) -> Vec<NodeId> {
    let mut waiting: Vec<_> = sorted.iter().copied().filter(|id| members.contains(id)).collect();
    waiting.sort_unstable();
    let mut ordered = Vec::new();
    while let Some(next) = waiting.iter().position(|&id| waiting.iter().all(|&other| !forward.contains_edge(other, id)))
    {
        ordered.push(waiting.remove(next));
    }
    ordered
}

/// The nearest nodes upstream that have a `time`.
fn find_watermark_generators(graph: &Graph, members: &[NodeId], edges: &Edges) -> Vec<NodeId> {
    let mut seen: foldhash::HashSet<_> = members.iter().copied().collect();
    let (mut next, mut watermark_generators) = (members.to_vec(), Vec::new());
    while let Some(id) = next.pop() {
        for before in edges.neighbors_directed(id, petgraph::Incoming) {
            if seen.insert(before) {
                if graph.node(before).get_time_settings().is_some() { &mut watermark_generators } else { &mut next }
                    .push(before);
            }
        }
    }
    watermark_generators
}

/// The timed sources that are watermark generators of any node with timers downstream of `node`.
fn find_downstream_sources(graph: &Graph, node: NodeId, edges: &Edges) -> Vec<NodeId> {
    let downstream = Dfs::new(edges, node).iter(edges);
    let timed_nodes: Vec<_> = downstream.filter(|&id| graph.node(id).get_properties().has_timers).collect();
    let mut sources = find_watermark_generators(graph, &timed_nodes, edges);
    sources.retain(|&id| matches!(graph.node(id).kind, Kind::Source(_)));
    sources
}

fn report_cycles(graph: &Graph, forward: &Edges, diagnostics: &mut Diagnostics) {
    for mut cycle in tarjan_scc(forward) {
        if cycle.len() > 1 || forward.contains_edge(cycle[0], cycle[0]) {
            cycle.sort_unstable();
            let names: Vec<_> = cycle.iter().map(|&id| graph.node(id).name.as_str()).collect();
            diagnostics
                .add(
                    &format!("{}.inputs", graph.node(cycle[0]).path),
                    format!("a cycle runs through `{}`", names.join("`, `")),
                )
                .fix("a loop must go through a `[feedback.NAME]` table");
        }
    }
}

fn check_loop(graph: &Graph, members: &[NodeId], diagnostics: &mut Diagnostics) {
    let nodes = || members.iter().map(|&id| graph.node(id));
    let Some(feedback) = nodes().find(|node| node.is_feedback(Delivery::NextRecord)) else { return };
    let is_inside = |port: PortId| !graph.ports[port].is_replay() && members.contains(&graph.ports[port].node);
    let obstacle = nodes().find_map(|node| {
        let is_rekeyed = |(index, &port): (usize, &PortId)| is_inside(port) && node.get_key_of_input(index).is_some();
        let rekeys = node.changes_key() || node.inputs.iter().enumerate().any(is_rekeyed);
        let obstacle = match &node.kind {
            _ if node.get_properties().buffers_records => "must be synchronous, and it waits for",
            _ if node.get_top().is_some() => "cannot compare keys, as is done by the `top` of",
            _ if rekeys => "must keep its key, which is changed by",
            _ if node.get_time_settings().is_some() => "cannot set event time, as is done by",
            _ if node.get_controls().iter().any(|control| control.broadcast && is_inside(control.port)) => {
                "cannot broadcast, as it does to"
            }
            Kind::Window(_) if graph.ports[node.errors].readers.iter().any(|reader| members.contains(reader)) => {
                "cannot pass through the errors of"
            }
            _ => return None,
        };
        Some(format!("a `next-record` loop {obstacle} `{}`", node.name))
    });
    if let Some(problem) = obstacle {
        diagnostics.add(&feedback.path, problem).fix(USE_EVENTUAL);
    }
}
