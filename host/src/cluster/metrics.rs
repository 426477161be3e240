//! Sums the metrics of a process's partitions.

use crate::metrics::counters::CheckpointStats;
use crate::runtime::{NodeReport, Report};

#[derive(Clone, Default)]
pub(super) struct MetricsTotal {
    records: u64,
    plugin_bytes: u64,
    unsaved_seconds: f64,
    nodes: Vec<NodeReport>,
    checkpoints: CheckpointStats,
}

impl MetricsTotal {
    pub fn add(&mut self, report: &Report) {
        self.records += report.records;
        self.plugin_bytes += report.plugin_bytes;
        self.unsaved_seconds = self.unsaved_seconds.max(report.unsaved_seconds);
        match self.nodes.is_empty() {
            true => self.nodes.clone_from(&report.nodes),
            false => self.nodes.iter_mut().zip(&report.nodes).for_each(|(total, report)| add_node(total, report)),
        }
        let (total, report) = (&mut self.checkpoints, &report.checkpoints);
        total.count += report.count;
        total.bytes += report.bytes;
        total.total_pause_ms += report.total_pause_ms;
        total.largest_bytes = total.largest_bytes.max(report.largest_bytes);
        total.longest_pause_ms = total.longest_pause_ms.max(report.longest_pause_ms);
        total.restore_seconds = total.restore_seconds.max(report.restore_seconds);
        total.last_at = total.last_at.max(report.last_at);
    }

    /// Adds a finished pipeline to a total of finished pipelines. Its counters remain, and its gauges are reset.
    pub fn add_finished(&mut self, report: &Report) {
        self.add(report);
        (self.plugin_bytes, self.unsaved_seconds) = (0, 0.0);
        for node in &mut self.nodes {
            (node.waiting, node.is_full, node.lag, node.state_keys, node.state_bytes) = Default::default();
            (node.state_memory_bytes, node.outage, node.watermark) = Default::default();
        }
    }

    pub fn into_report(self, job: &str, seconds: f64) -> Report {
        let Self { records, plugin_bytes, unsaved_seconds, nodes, checkpoints } = self;
        Report {
            job: job.to_owned(),
            outcome: None,
            error: None,
            seconds,
            records,
            records_per_second: records as f64 / seconds.max(1e-6),
            progress: None,
            plugin_bytes,
            unsaved_seconds,
            nodes,
            checkpoints,
        }
    }
}

fn add_node(total: &mut NodeReport, report: &NodeReport) {
    macro_rules! sum {
        ($($field:ident),*) => { $(total.$field += report.$field;)* };
    }
    total.counts = total.counts.saturating_add(report.counts);
    sum!(chained, waiting, plugin_seconds, busy_seconds, state_keys, state_bytes, state_memory_bytes);
    total.shares_time_with.take_if(|_| report.shares_time_with.is_none());
    total.outage_seconds = total.outage_seconds.max(report.outage_seconds);
    if report.outage.as_ref().map(|outage| outage.seconds) > total.outage.as_ref().map(|outage| outage.seconds) {
        total.outage.clone_from(&report.outage);
    }
    // The watermark is that of the slowest partition.
    if let Some(watermark) = &report.watermark
        && total.watermark.as_ref().is_none_or(|slowest| watermark.unix_seconds < slowest.unix_seconds)
    {
        total.watermark = Some(watermark.clone());
    }
    total.is_full |= report.is_full;
    total.lag = total.lag.into_iter().chain(report.lag).reduce(|a, b| a + b);
    match (&mut total.latency_ms, &report.latency_ms) {
        // The quantiles are those of the worst partition.
        (Some(total), Some(report)) => {
            (total.p50, total.p99, total.max) =
                (total.p50.max(report.p50), total.p99.max(report.p99), total.max.max(report.max));
            total.total_seconds += report.total_seconds;
            total.buckets.iter_mut().zip(&report.buckets).for_each(|(total, report)| total.1 += report.1);
        }
        (total @ None, report) => total.clone_from(report),
        (Some(_), None) => {}
    }
}
