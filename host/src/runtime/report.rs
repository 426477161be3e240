//! A job's metrics, as `--report` writes them.

use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::pipeline::{Outcome, Pipeline};
use super::totals::NodeCounts;
use super::watermark_report::{WatermarkReport, report_watermarks};
use crate::config::{Count, Period};
use crate::index::NodeId;
use crate::metrics::counters::{CheckpointStats, Histogram};
use crate::metrics::outage::Outage;
use crate::plan::{Kind, Node, Stage};

/// A shorter outage is an ordinary retry.
const MIN_REPORTED_OUTAGE_SECONDS: f64 = 1.0;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Report {
    pub job: String,
    /// `None` while it runs.
    pub outcome: Option<Outcome>,
    pub error: Option<String>,
    pub seconds: f64,
    /// Read from all sources, in this run.
    pub records: u64,
    pub records_per_second: f64,
    /// How much of its finite inputs has been read, from 0 to 1.
    pub progress: Option<f64>,
    /// The memory of its plugins' instances.
    pub plugin_bytes: u64,
    /// Since the last checkpoint, or 0 if nothing has happened since then.
    pub unsaved_seconds: f64,
    pub nodes: Vec<NodeReport>,
    pub checkpoints: CheckpointStats,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NodeReport {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: String,
    #[serde(flatten)]
    pub counts: NodeCounts,
    /// Records that a feedback node's plugin has processed in a chained loop.
    #[serde(default)]
    pub chained: u64,
    /// Set while a source, a sink or a lookup cannot use its service.
    pub outage: Option<Outage>,
    /// The duration of all its outages.
    #[serde(default)]
    pub outage_seconds: f64,
    pub waiting: u64,
    /// It holds the sources back.
    pub is_full: bool,
    /// Spent in its functions, on all workers.
    pub plugin_seconds: f64,
    /// Spent on it by all workers, including in its functions.
    #[serde(default)]
    pub busy_seconds: f64,
    /// The first node of its loop, if that node's times include its own, which are then not measured.
    pub shares_time_with: Option<String>,
    /// Null for a node with no event time.
    pub watermark: Option<WatermarkReport>,
    /// Records that a source has yet to read, if it knows.
    pub lag: Option<u64>,
    pub state_keys: u64,
    /// In memory and spilled.
    pub state_bytes: u64,
    #[serde(default)]
    pub state_memory_bytes: u64,
    pub latency_ms: Option<Latency>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Latency {
    pub p50: f64,
    pub p99: f64,
    pub max: f64,
    /// For metrics: each bucket's bound in seconds, and its count.
    #[serde(skip)]
    pub buckets: Vec<(f64, u64)>,
    #[serde(skip)]
    pub total_seconds: f64,
}

impl Latency {
    fn from_histogram(histogram: &Histogram) -> Option<Self> {
        let quantile = |share| histogram.quantile(share).map(|micros| micros as f64 / 1000.0);
        let (p50, p99, max) = (quantile(0.5)?, quantile(0.99)?, quantile(1.0)?);
        // Powers of two, from 64 microseconds to a minute, at which the histogram's own buckets end.
        let bounds = (6..=26).map(|power| f64::from(1 << power) / 1e6).chain([f64::MAX]);
        let mut buckets: Vec<_> = bounds.map(|bound| (bound, 0)).collect();
        for (highest, count) in histogram.buckets() {
            buckets[((highest | 32).ilog2() as usize - 5).min(21)].1 += count;
        }
        Some(Self { p50, p99, max, buckets, total_seconds: histogram.sum() as f64 / 1e6 })
    }
}

impl Report {
    pub fn new(pipeline: &Pipeline, seconds: f64) -> Self {
        let (plan, stats) = (&pipeline.compiled_job.plan, &pipeline.stats);
        let watermarks = report_watermarks(pipeline).into_iter_enumerated();
        let mut nodes: Vec<_> = watermarks.map(|(id, watermark)| NodeReport::new(pipeline, id, watermark)).collect();
        // The nodes of a loop run together, so each but the first has only the time of its plugin calls. It
        // has none if it calls no plugin, or if the first node's calls run the whole loop.
        for (first, others) in plan.stages.iter().map(Stage::get_nodes).filter_map(<[_]>::split_first) {
            for id in others {
                if nodes[id.index()].chained > 0 || nodes[id.index()].plugin_seconds == 0.0 {
                    nodes[id.index()].shares_time_with = Some(plan.nodes[*first].name.clone());
                    continue;
                }
                let seconds = nodes[id.index()].plugin_seconds.min(nodes[first.index()].busy_seconds);
                nodes[id.index()].busy_seconds = seconds;
                nodes[first.index()].busy_seconds -= seconds;
            }
        }
        // The input of a source includes the records that are replayed at it.
        let count_read_records = |(node, report): (&Node, &NodeReport)| match node.kind {
            Kind::Source(_) => report.counts.input,
            _ => stats.count_emitted_rows(node.replay),
        };
        let records = plan.nodes.iter().zip(&nodes).map(count_read_records).sum();
        let checkpoints = stats.checkpoints.lock().clone();
        let has_unsaved_changes = pipeline.has_unsaved_changes() || pipeline.has_batches_in_flight();
        let checkpoint_age = ((pipeline.now)() - checkpoints.last_at.unwrap_or(pipeline.started_at)) as f64 / 1e6;
        Self {
            job: pipeline.compiled_job.job.name.clone(),
            outcome: pipeline.get_status().outcome,
            error: None,
            seconds,
            records,
            records_per_second: records as f64 / seconds.max(1e-6),
            progress: pipeline.get_progress().map(|(read, total)| read as f64 / total.max(read).max(1) as f64),
            plugin_bytes: pipeline.memory_budget.instance_bytes(),
            unsaved_seconds: if has_unsaved_changes { checkpoint_age } else { 0.0 },
            nodes,
            checkpoints,
        }
    }

    /// Each node's share of the workers' time, from 0 to 1.
    pub fn get_time_shares(&self) -> Vec<f64> {
        let total_seconds = self.nodes.iter().map(|node| node.busy_seconds).sum::<f64>().max(f64::MIN_POSITIVE);
        self.nodes.iter().map(|node| node.busy_seconds / total_seconds).collect()
    }
}

impl NodeReport {
    /// Describes its outage and its backlog, or else its stalled watermark.
    pub fn describe_problem(&self) -> Option<String> {
        match self.outage.as_ref().filter(|outage| outage.seconds >= MIN_REPORTED_OUTAGE_SECONDS) {
            Some(Outage { seconds, cause }) => {
                let duration = Period::millis(1000 * *seconds as u64);
                Some(match self.waiting {
                    0 => format!("unavailable for {duration}: {cause}"),
                    _ => format!("unavailable for {duration}, with {} waiting: {cause}", Count(self.waiting, "record")),
                })
            }
            None => self.watermark.as_ref()?.describe_stall(),
        }
    }

    fn new(pipeline: &Pipeline, id: NodeId, watermark: Option<WatermarkReport>) -> Self {
        let (plan, stats, now) = (&pipeline.compiled_job.plan, &pipeline.stats.nodes[id], (pipeline.now)());
        let lookup = pipeline.operators.find_lookup(id);
        let outages = lookup.map_or_else(|| stats.outage.lock().clone(), |lookup| lookup.get_health().outage);
        Self {
            name: plan.nodes[id].name.clone(),
            type_name: plan.nodes[id].type_name.clone(),
            counts: NodeCounts::read(plan, &pipeline.stats, &pipeline.operators, id),
            outage: outages.get_outage(now),
            outage_seconds: outages.get_total_seconds(now),
            busy_seconds: stats.busy_micros.load(Relaxed) as f64 / 1e6,
            shares_time_with: None,
            watermark,
            chained: stats.chained.load(Relaxed),
            waiting: stats.waiting.load(Relaxed),
            is_full: pipeline.operators.is_node_full(id),
            plugin_seconds: stats.plugin_nanos.load(Relaxed) as f64 / 1e9,
            lag: pipeline.sources.iter().find(|source| source.id == id).and_then(|source| source.queue.get_lag()),
            state_keys: stats.state_keys.load(Relaxed).max(0) as u64,
            state_bytes: stats.state_bytes.load(Relaxed).max(0) as u64,
            state_memory_bytes: stats.state_memory_bytes.load(Relaxed).max(0) as u64,
            latency_ms: Latency::from_histogram(&stats.latency),
        }
    }
}
