//! Finds the edges on which a record may be in another partition than the state that it needs.

use std::collections::BTreeSet;

use index_vec::{IndexVec, index_vec};

use crate::index::{NodeId, PortId};
use crate::plan::{Control, KeyedStage, Kind, Node, Plan, Stage};

/// How the records on a port are distributed over partitions.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Partitioning {
    /// By the partitioner of this topic's producers.
    Topic(String),
    /// By the default partitioner of Kafka's Java client.
    Hashed,
    /// A key may be in any partition.
    Scattered,
    /// Every partition has every record.
    Broadcast,
}

/// An edge that must go through a topic.
#[derive(Clone, Copy)]
pub(super) struct RepartitionEdge {
    pub step: NodeId,
    pub port: PortId,
    /// Its index among the step's inputs, or among its controls.
    pub index: usize,
    pub control: Option<Control>,
}

impl RepartitionEdge {
    pub fn is_broadcast(&self) -> bool {
        self.control.is_some_and(|control| control.broadcast)
    }
}

pub(super) struct PartitioningAnalysis<'a> {
    plan: &'a Plan,
    /// `None` for the ports of `eddy replay`, and for controls until their node has been reached.
    ports: IndexVec<PortId, Option<Partitioning>>,
    /// The first node of each keyed stage whose input is repartitioned by hash.
    repartitioned_stages: BTreeSet<NodeId>,
}

/// Whether a stage has keyed state.
pub(super) fn is_keyed(plan: &Plan, stage: &KeyedStage) -> bool {
    stage.nodes.iter().any(|&id| match &plan.nodes[id].kind {
        Kind::Process(process) => {
            let function = &process.function.function;
            function.state.is_some() || function.timers || process.controls.iter().any(|control| !control.broadcast)
        }
        _ => plan.nodes[id].get_properties().is_stateful,
    })
}

/// Whether all that a node emits ends as broadcast controls, so that every partition can read all of it.
pub(super) fn only_broadcasts(plan: &Plan, node: &Node) -> bool {
    let is_broadcast_edge = |port: PortId, reader: &Node| match &reader.kind {
        Kind::Process(process) => {
            !reader.inputs.contains(&port) && process.controls.iter().all(|it| it.port != port || it.broadcast)
        }
        Kind::Convert(_) => reader.inputs == [port, reader.replay] && only_broadcasts(plan, reader),
        _ => false,
    };
    node.outputs
        .iter()
        .all(|&port| plan.ports[port].readers.iter().all(|&reader| is_broadcast_edge(port, &plan.nodes[reader])))
}

/// Whether the records that `source` emits can reach keyed state without passing through a topic.
pub(super) fn feeds_keyed_state(plan: &Plan, source: &Node) -> bool {
    let (mut pending_ports, mut visited) = (source.outputs.to_vec(), BTreeSet::new());
    while let Some(port) = pending_ports.pop() {
        for &id in &plan.ports[port].readers {
            let reader = &plan.nodes[id];
            let is_keyed_edge = reader.inputs.contains(&port)
                || reader.get_controls().iter().any(|control| control.port == port && !control.broadcast);
            if !is_keyed_edge || !visited.insert(id) {
                continue;
            }
            if list_keyed_stages(plan).any(|stage| stage.nodes.contains(&id) && is_keyed(plan, stage)) {
                return true;
            }
            pending_ports.extend(reader.list_output_ports());
        }
    }
    false
}

pub(super) fn list_keyed_stages(plan: &Plan) -> impl Iterator<Item = &KeyedStage> {
    plan.stages.iter().filter_map(|stage| if let Stage::Keyed(keyed) = stage { Some(keyed) } else { None })
}

impl<'a> PartitioningAnalysis<'a> {
    /// Returns the edges that need an internal topic.
    pub fn find_repartition_edges(
        plan: &'a Plan,
        get_source_partitioning: &dyn Fn(NodeId) -> Partitioning,
    ) -> Vec<RepartitionEdge> {
        let mut analysis = Self { plan, ports: IndexVec::new(), repartitioned_stages: BTreeSet::new() };
        // Repartitioning a stage changes its output's partitioning, which may affect its controls or another stage's.
        loop {
            analysis.propagate(get_source_partitioning);
            let needs_repartitioning = |stage: &&KeyedStage| {
                is_keyed(plan, stage) && analysis.get_input_partitioning(stage) == Partitioning::Scattered
            };
            let scattered_stages: Vec<_> =
                list_keyed_stages(plan).filter(needs_repartitioning).map(|stage| stage.nodes[0]).collect();
            if scattered_stages.iter().all(|first| analysis.repartitioned_stages.contains(first)) {
                break;
            }
            analysis.repartitioned_stages.extend(scattered_stages);
        }
        let mut repartition_edges = Vec::new();
        for stage in list_keyed_stages(plan) {
            let is_repartitioned = analysis.repartitioned_stages.contains(&stage.nodes[0]);
            repartition_edges.extend(analysis.list_input_edges(stage).filter_map(|(entry, partitioning)| {
                match entry.is_broadcast() {
                    true => (partitioning != Partitioning::Broadcast).then_some(entry),
                    false => (is_repartitioned && partitioning != Partitioning::Hashed).then_some(entry),
                }
            }));
        }
        repartition_edges
    }

    fn propagate(&mut self, get_source_partitioning: &dyn Fn(NodeId) -> Partitioning) {
        self.ports = index_vec![None; self.plan.ports.len()];
        for stage in &self.plan.stages {
            match stage {
                &Stage::Single(id) => {
                    let node = &self.plan.nodes[id];
                    let received = match node.kind {
                        Kind::Source(_) => get_source_partitioning(id),
                        _ if node.get_input_key().is_some() => Partitioning::Scattered,
                        _ => merge_partitionings(node.inputs.iter().filter_map(|&port| self.ports[port].clone())),
                    };
                    self.emit(node, received);
                }
                Stage::Keyed(stage) => {
                    let is_repartitioned = self.repartitioned_stages.contains(&stage.nodes[0]);
                    let partitioning =
                        if is_repartitioned { Partitioning::Hashed } else { self.get_input_partitioning(stage) };
                    stage.nodes.iter().for_each(|&id| self.emit(&self.plan.nodes[id], partitioning.clone()));
                }
            }
        }
    }

    fn emit(&mut self, node: &Node, received: Partitioning) {
        for port in node.list_output_ports() {
            let is_scattered =
                if received == Partitioning::Broadcast { port == node.errors } else { node.changes_key() };
            self.ports[port] = Some(if is_scattered { Partitioning::Scattered } else { received.clone() });
        }
    }

    /// The common partitioning of a stage's records and keyed controls.
    fn get_input_partitioning(&self, stage: &KeyedStage) -> Partitioning {
        merge_partitionings(
            self.list_input_edges(stage)
                .filter(|(entry, _)| !entry.is_broadcast())
                .map(|(_, partitioning)| partitioning),
        )
    }

    /// The edges that enter a stage, each with its partitioning by the step's key.
    fn list_input_edges(&self, stage: &KeyedStage) -> impl Iterator<Item = (RepartitionEdge, Partitioning)> {
        let edges = stage.nodes.iter().flat_map(|&step| {
            let node = &self.plan.nodes[step];
            let inputs = node.inputs.iter().map(|&port| (port, None)).enumerate();
            let controls = node.get_controls().iter().map(|&control| (control.port, Some(control))).enumerate();
            inputs.chain(controls).map(move |(index, (port, control))| RepartitionEdge { step, port, index, control })
        });
        edges.filter(|edge| !stage.nodes.contains(&self.plan.ports[edge.port].node)).filter_map(|edge| {
            let partitioning = self.ports[edge.port].clone()?;
            let is_rekeyed =
                edge.control.is_none() && self.plan.nodes[edge.step].get_key_of_input(edge.index).is_some();
            Some((edge, if is_rekeyed { Partitioning::Scattered } else { partitioning }))
        })
    }
}

fn merge_partitionings(partitionings: impl Iterator<Item = Partitioning>) -> Partitioning {
    partitionings
        .reduce(|all, next| if all == next { all } else { Partitioning::Scattered })
        .unwrap_or(Partitioning::Scattered)
}
