//! Counters that operators keep, for summaries and metrics.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

use index_vec::IndexVec;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::join_matches::JoinMatchMonitor;
use super::outage::OutageTracker;
use super::tap::Taps;
use crate::index::{NodeId, PortId};
use crate::io::retry::OutageReporter;
use crate::plan::Plan;
use crate::record::Micros;

pub struct Stats {
    /// The records emitted on each port.
    ports: IndexVec<PortId, AtomicU64>,
    pub nodes: IndexVec<NodeId, NodeStats>,
    pub checkpoints: Mutex<CheckpointStats>,
    pub taps: Taps,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct CheckpointStats {
    pub count: u64,
    /// Written by all of them, and by the largest.
    pub bytes: u64,
    pub largest_bytes: u64,
    pub total_pause_ms: f64,
    pub longest_pause_ms: f64,
    /// When the last was taken, in Unix microseconds.
    pub last_at: Option<i64>,
    pub restore_seconds: f64,
}

impl CheckpointStats {
    pub fn record_checkpoint(&mut self, bytes: u64, paused_micros: i64, now: i64) {
        let pause_ms = paused_micros as f64 / 1000.0;
        (self.count, self.bytes, self.largest_bytes) =
            (self.count + 1, self.bytes + bytes, self.largest_bytes.max(bytes));
        (self.total_pause_ms, self.longest_pause_ms) =
            (self.total_pause_ms + pause_ms, self.longest_pause_ms.max(pause_ms));
        self.last_at = Some(now);
    }
}

#[derive(Default)]
pub struct NodeStats {
    /// Rows that a sink has delivered.
    pub delivered: AtomicU64,
    /// The value of `delivered` that excludes exactly the rows in the last snapshot.
    pub delivered_at_snapshot: AtomicU64,
    /// Of a source or a sink.
    pub outage: Mutex<OutageTracker>,
    /// Records that the job is configured to drop: late ones, or controls in a full queue.
    pub dropped: AtomicU64,
    /// Records that a feedback node's plugin has processed in a chained loop.
    pub chained: AtomicU64,
    pub retries: AtomicU64,
    /// Records buffered here now.
    pub waiting: AtomicU64,
    /// Spent in its functions.
    pub plugin_nanos: AtomicU64,
    /// Spent by workers in its operators. The first node of a keyed stage has the whole stage's.
    pub busy_micros: AtomicU64,
    pub state_keys: AtomicI64,
    pub state_bytes: AtomicI64,
    /// The memory of the state that is not spilled.
    pub state_memory_bytes: AtomicI64,
    /// From a control's cause to its effect, or from a lookup's request to its reply.
    pub latency: Histogram,
    pub join_matches: JoinMatchMonitor,
}

impl Stats {
    pub fn new(plan: &Plan) -> Self {
        let ports = plan.ports.iter().map(|_| AtomicU64::default()).collect();
        let nodes = plan.nodes.iter().map(|_| NodeStats::default()).collect();
        Self { ports, nodes, checkpoints: Mutex::default(), taps: Taps::default() }
    }

    pub fn count_rows(&self, port: PortId, row_count: usize) {
        if row_count > 0 {
            self.ports[port].fetch_add(row_count as u64, Relaxed);
        }
    }

    pub fn create_outage_reporter(
        self: &Arc<Self>,
        id: NodeId,
        now: Arc<dyn Fn() -> Micros + Send + Sync>,
    ) -> OutageReporter {
        let stats = self.clone();
        OutageReporter::new(move |cause| match cause {
            Some(cause) => stats.nodes[id].outage.lock().record_failure(cause.to_owned(), now()),
            None => stats.nodes[id].outage.lock().record_recovery(now()),
        })
    }

    pub fn get_state_memory_bytes(&self) -> u64 {
        self.nodes.iter().map(|node| node.state_memory_bytes.load(Relaxed).max(0) as u64).sum()
    }

    pub fn count_emitted_rows(&self, port: PortId) -> u64 {
        self.ports[port].load(Relaxed)
    }
}

/// Microseconds, in buckets that are at most an eighth wide.
pub struct Histogram {
    buckets: [AtomicU64; Self::BUCKETS],
    sum: AtomicU64,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { buckets: [const { AtomicU64::new(0) }; Self::BUCKETS], sum: AtomicU64::new(0) }
    }
}

impl Histogram {
    const BUCKETS: usize = 240;

    pub fn record(&self, micros: i64, times: usize) {
        let micros = micros.clamp(0, u32::MAX.into()) as u64;
        let shift = (micros | 8).ilog2() - 3;
        self.buckets[8 * shift as usize + (micros >> shift) as usize].fetch_add(times as u64, Relaxed);
        self.sum.fetch_add(micros * times as u64, Relaxed);
    }

    /// Each bucket's highest value and its count.
    pub fn buckets(&self) -> impl Iterator<Item = (u64, u64)> {
        (0u64..).zip(&self.buckets).map(|(index, count)| {
            let shift = (index / 8).saturating_sub(1);
            (((index - 8 * shift + 1) << shift) - 1, count.load(Relaxed))
        })
    }

    pub fn sum(&self) -> u64 {
        self.sum.load(Relaxed)
    }

    /// Rounded up. `None` if nothing has been recorded.
    pub fn quantile(&self, share: f64) -> Option<u64> {
        let total: u64 = self.buckets().map(|(_, count)| count).sum();
        let mut seen = 0;
        let reaches = |&(_, count): &(u64, u64)| {
            seen += count;
            count > 0 && seen as f64 >= share * total as f64
        };
        self.buckets().find(reaches).map(|(highest, _)| highest)
    }
}

#[cfg(test)]
mod tests {
    use super::Histogram;

    #[test]
    fn a_quantile_is_rounded_up_by_an_eighth_at_most() {
        for micros in (0..5000).chain([1 << 20, u32::MAX.into()]) {
            let histogram = Histogram::default();
            histogram.record(micros, 1);
            let found = histogram.quantile(0.99).unwrap() as i64;
            assert!(micros <= found && found <= micros + micros / 8, "{micros} gave {found}");
        }
    }
}
