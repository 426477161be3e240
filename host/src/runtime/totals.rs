//! Each node's counts over all the runs of a job. They are checkpointed, so a record that is read again counts once.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use index_vec::IndexVec;
use serde::{Deserialize, Serialize};

use super::operator_factory::Operators;
use crate::checkpoint::{OperatorSnapshot, Snapshot, part};
use crate::index::{NodeId, PortId};
use crate::metrics::counters::Stats;
use crate::plan::{Kind, Plan};
use crate::record::pack;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default)]
pub struct NodeCounts {
    #[serde(rename = "in")]
    pub input: u64,
    pub out: u64,
    pub errors: u64,
    /// Applied by a process step, or delivered by a feedback node.
    pub controls: u64,
    pub late: u64,
    pub dropped: u64,
    pub retries: u64,
    /// A lookup's requests that got no response within its `timeout`.
    pub timeouts: u64,
    /// Records that a lookup passed to its function's fallback.
    pub fallbacks: u64,
}

/// The fields of [`NodeCounts`], in the order in which a checkpoint stores them.
type StoredCounts = [u64; 9];

impl NodeCounts {
    /// Reads the counts of the current run.
    pub(super) fn read(plan: &Plan, stats: &Stats, operators: &Operators, id: NodeId) -> Self {
        let (node, node_stats) = (&plan.nodes[id], &stats.nodes[id]);
        let count_rows = |port: &PortId| stats.count_emitted_rows(*port);
        let (emitted, errors) = (node.outputs.iter().map(count_rows).sum(), count_rows(&node.errors));
        let lookup = operators.find_lookup(id).map(|lookup| lookup.get_health()).unwrap_or_default();
        Self {
            input: match node.kind {
                Kind::Source(_) => emitted + errors,
                _ => node.inputs.iter().map(count_rows).sum(),
            },
            out: if let Kind::Sink(_) = node.kind { node_stats.delivered.load(Relaxed) } else { emitted },
            errors,
            controls: match node.kind {
                Kind::Feedback(_) => emitted,
                _ => node.get_controls().iter().map(|control| count_rows(&control.port)).sum(),
            },
            late: node.get_late_port().as_ref().map_or(0, count_rows),
            dropped: node_stats.dropped.load(Relaxed),
            retries: node_stats.retries.load(Relaxed),
            timeouts: lookup.timeout_count,
            fallbacks: lookup.fallback_count,
        }
    }

    pub fn saturating_add(self, other: Self) -> Self {
        let (counts, other_counts) = (self.to_stored(), other.to_stored());
        Self::from_stored(std::array::from_fn(|index| counts[index].saturating_add(other_counts[index])))
    }

    fn to_stored(self) -> StoredCounts {
        let Self { input, out, errors, controls, late, dropped, retries, timeouts, fallbacks } = self;
        [input, out, errors, controls, late, dropped, retries, timeouts, fallbacks]
    }

    fn from_stored([input, out, errors, controls, late, dropped, retries, timeouts, fallbacks]: StoredCounts) -> Self {
        Self { input, out, errors, controls, late, dropped, retries, timeouts, fallbacks }
    }
}

/// The counts of the earlier runs.
#[derive(Default)]
pub(super) struct RestoredTotals(IndexVec<NodeId, NodeCounts>);

impl RestoredTotals {
    pub fn new(plan: &Plan, resumed: &BTreeMap<String, OperatorSnapshot>) -> anyhow::Result<Self> {
        let saved_nodes = plan.nodes.iter().map(|node| resumed.get(&node.name));
        let parts = saved_nodes.map(|saved| saved.map_or(Ok(None), |saved| saved.decode_part(part::TOTALS)));
        parts
            .map(|counts| Ok(NodeCounts::from_stored(counts?.unwrap_or_default())))
            .collect::<anyhow::Result<_>>()
            .map(Self)
    }

    /// Adds the current run's counts, by node name.
    pub fn add_run(&self, plan: &Plan, stats: &Stats, operators: &Operators) -> BTreeMap<String, NodeCounts> {
        let get_total = |id| NodeCounts::read(plan, stats, operators, id).saturating_add(self.0[id]);
        plan.nodes.iter_enumerated().map(|(id, node)| (node.name.clone(), get_total(id))).collect()
    }

    /// Call it after the operators have been saved to `snapshot`.
    pub fn save(&self, plan: &Plan, stats: &Stats, operators: &Operators, snapshot: &mut Snapshot) {
        for (id, node) in plan.nodes.iter_enumerated() {
            let mut counts = NodeCounts::read(plan, stats, operators, id);
            if let Kind::Sink(_) = node.kind {
                counts.out = stats.nodes[id].delivered_at_snapshot.load(Relaxed);
            }
            snapshot.save(&node.name, part::TOTALS, pack(&counts.saturating_add(self.0[id]).to_stored()));
        }
    }
}
