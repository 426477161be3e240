//! A job that has been checked: its nodes, wired by ports, and the order in which they run.

mod bind;
mod call_scope;
mod chain;
mod convert;
mod declared_schema;
pub mod draw;
mod expression;
mod flow;
mod join;
mod join_select;
mod key;
mod key_origin;
mod manifest;
mod migration;
mod node;
mod process;
mod row_type;
mod schedule;
mod stages;
mod window;
mod window_aggregation;
mod window_select;
mod wire;

use std::collections::BTreeMap;
use std::sync::Arc;

use index_vec::IndexVec;

pub use self::bind::encode_config;
pub use self::chain::ChainedLoop;
pub use self::declared_schema::parse_declared_schema;
pub use self::expression::{ExpressionFunction, ExpressionOutput};
pub use self::join::{Join, JoinCondition, JoinInput, JoinOutput, JoinSide};
pub use self::join_select::JoinSelect;
pub use self::key::{Key, KeyPart};
pub use self::key_origin::KeyOrigin;
pub use self::manifest::{Collection, Encoding, Function, Handler, Manifest, Output, Port, Role};
pub use self::node::{
    Convert, Deduplicate, Feedback, KeyTimeFields, Kind, LateOutput, Lookup, Node, NodeProperties, Sink, Source,
    SourceSchema, Time, Window,
};
pub use self::process::{Control, Process};
pub use self::schedule::{Schedule, Step};
pub use self::window::{WindowKind, WindowLayout};
pub use self::window_aggregation::Top;
pub use self::window_select::{AggregateCall, AggregateFunction, WindowSelect};
use crate::config::{Diagnostics, Job};
use crate::index::{NodeId, PortId, StageIndex};

#[derive(Clone, Debug)]
pub struct Plan {
    /// In the order of the job's nodes.
    pub nodes: IndexVec<NodeId, Node>,
    pub ports: IndexVec<PortId, PortInfo>,
    /// Every node once, each after those that feed it within one micro-batch.
    pub stages: IndexVec<StageIndex, Stage>,
    pub bindings: Vec<Arc<Binding>>,
    /// The `convert` functions of `checkpoint.migrate`.
    pub state_conversions: BTreeMap<NodeId, Arc<Binding>>,
}

/// A port on which a node emits.
#[derive(Clone, Debug)]
pub struct PortInfo {
    pub node: NodeId,
    /// Empty for the node's own output.
    pub name: String,
    pub readers: Vec<NodeId>,
}

#[derive(Clone, Debug)]
pub enum Stage {
    Single(NodeId),
    Keyed(KeyedStage),
}

/// Nodes that run together, key by key: one stateful step, or all the nodes of a `next-record` loop.
#[derive(Clone, Debug)]
pub struct KeyedStage {
    /// In topological order, ignoring back edges.
    pub nodes: Vec<NodeId>,
    /// It has windows or timers.
    pub is_timed: bool,
    /// The nodes upstream whose event time it follows.
    pub watermark_generators: Vec<NodeId>,
    /// The other sources whose event time reaches a timed stage downstream. It follows them while its own generators are
    /// all idle or ended, so that its last results are not late there.
    pub fallback_generators: Vec<NodeId>,
    /// The nodes upstream that buffer records between micro-batches, and so hold its watermark back.
    pub buffering_nodes: Vec<NodeId>,
    /// Empty unless it is timed.
    pub upstream_nodes: Vec<NodeId>,
}

/// A function as one node opens it.
#[derive(Debug)]
pub struct Binding {
    /// Its index in the plan.
    pub id: usize,
    pub node: NodeId,
    /// Its plugin's index in the job.
    pub plugin: usize,
    /// If it has one, the host evaluates it, and `id` and `plugin` are unused.
    pub expression: Option<ExpressionFunction>,
    /// `plugin.function`.
    pub name: String,
    pub function: Arc<Function>,
    /// In the host's format for the function's `config` port.
    pub config: Vec<u8>,
    /// The path of that config in the job.
    pub config_path: String,
}

/// What only a source's connector knows.
#[derive(Clone, Copy, Debug, Default)]
pub struct SourceCapabilities {
    /// Its messages carry keys and timestamps.
    pub has_envelopes: bool,
    /// Its records have no fields.
    pub is_opaque: bool,
}

impl Plan {
    /// `manifests` has an entry for each of the job's plugins, `None` if it did not load, and `source_capabilities` one for each
    /// node. The bindings come back even from a job with validation errors, so that the plugins can check their configs too.
    pub fn new(
        job: &Job,
        manifests: &[Option<&Manifest>],
        source_capabilities: &IndexVec<NodeId, SourceCapabilities>,
        diagnostics: &mut Diagnostics,
    ) -> Result<Self, Vec<Arc<Binding>>> {
        let mut binder = bind::Binder::new(job, manifests, source_capabilities);
        let mut graph = wire::Graph::new(job, &mut binder, diagnostics);
        let stages = stages::order(&graph, diagnostics);
        flow::check(&mut graph, source_capabilities, diagnostics);
        let wire::Graph { nodes, ports, .. } = graph;
        let state_conversions =
            migration::bind_state_conversions(job, |id| nodes[id].as_ref(), &mut binder, diagnostics);
        match nodes.into_iter().collect() {
            Some(nodes) if diagnostics.is_empty() => {
                Ok(Self { nodes, ports, stages, bindings: binder.bindings, state_conversions })
            }
            _ => Err(binder.bindings),
        }
    }

    pub fn find_node(&self, name: &str) -> Option<NodeId> {
        self.nodes.position(|node| node.name == name)
    }

    /// Whether a later stage reads the node's `errors` port. A reader in the node's own `next-record` loop does not
    /// count, because it never sees the errors of records that fail before they enter the loop.
    pub fn has_error_reader(&self, id: NodeId) -> bool {
        let is_in_same_stage = |reader: &NodeId| {
            self.stages.iter().map(Stage::get_nodes).any(|nodes| nodes.contains(&id) && nodes.contains(reader))
        };
        !self.ports[self.nodes[id].errors].readers.iter().all(is_in_same_stage)
    }

    pub fn is_read(&self, port: PortId) -> bool {
        !self.ports[port].readers.is_empty()
    }
}
