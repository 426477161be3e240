//! Jobs' metrics in the OpenMetrics text format, for Prometheus. `docs/monitoring.md` lists them.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;

use super::{NodeReport, Report};

pub const METRICS_CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Debug)]
pub struct JobMetrics {
    pub name: String,
    /// "running", or what it is instead.
    pub state: String,
    pub restarts: u64,
    /// Of the present run or, if there is none, of the last.
    pub report: Option<Report>,
}

type MetricDefinition<T> = (&'static str, MetricType, &'static str, fn(&T) -> Option<f64>);

#[rustfmt::skip]
const OF_JOBS: &[MetricDefinition<JobMetrics>] = &[
    ("eddy_job_up", Gauge, "1 while the job runs", |job| Some(f64::from(job.state == "running"))),
    ("eddy_job_failed", Gauge, "1 while the job waits to restart", |job| Some(f64::from(job.state == "failed"))),
    ("eddy_job_restarts", Counter, "Restarts after failures", |job| Some(job.restarts as f64)),
];

#[rustfmt::skip]
const OF_RUNS: &[MetricDefinition<Report>] = &[
    ("eddy_input_read_ratio", Gauge, "How much of its finite inputs the job has read", |run| run.progress),
    ("eddy_plugin_memory_bytes", Gauge, "Memory of the job's plugin instances", |run| Some(run.plugin_bytes as f64)),
    ("eddy_checkpoints", Counter, "Checkpoints taken", |run| Some(run.checkpoints.count as f64)),
    ("eddy_checkpoint_written_bytes", Counter, "Written by checkpoints", |run| Some(run.checkpoints.bytes as f64)),
    ("eddy_checkpoint_pause_seconds", Counter, "Paused for checkpoints", |run| Some(run.checkpoints.total_pause_ms / 1e3)),
    ("eddy_checkpoint_age_seconds", Gauge, "Since all work was last saved; 0 if it is", |run| Some(run.unsaved_seconds)),
];

#[rustfmt::skip]
const OF_NODES: &[MetricDefinition<NodeReport>] = &[
    ("eddy_records_in", Counter, "Records received", |node| Some(node.counts.input as f64)),
    ("eddy_records_out", Counter, "Records emitted, or rows delivered", |node| Some(node.counts.out as f64)),
    ("eddy_errors", Counter, "Error records", |node| Some(node.counts.errors as f64)),
    ("eddy_controls", Counter, "Controls made or applied", |node| Some(node.counts.controls as f64)),
    ("eddy_late_records", Counter, "Records whose windows had closed", |node| Some(node.counts.late as f64)),
    ("eddy_dropped_records", Counter, "Records dropped on purpose", |node| Some(node.counts.dropped as f64)),
    ("eddy_retries", Counter, "Attempts that were repeated", |node| Some(node.counts.retries as f64)),
    ("eddy_plugin_seconds", Counter, "Time in the node's functions", |node| Some(node.plugin_seconds)),
    ("eddy_busy_seconds", Counter, "Workers' time in the node", |node| Some(node.busy_seconds)),
    ("eddy_watermark_seconds", Gauge, "The node's watermark in Unix time; 0 until it has one", |node| Some(node.watermark.as_ref()?.unix_seconds.unwrap_or(0.0))),
    ("eddy_lookup_timeouts", Counter, "Requests with no response in time", |node| (node.type_name == "lookup").then_some(node.counts.timeouts as f64)),
    ("eddy_lookup_fallbacks", Counter, "Records passed to a fallback", |node| (node.type_name == "lookup").then_some(node.counts.fallbacks as f64)),
    ("eddy_outage_seconds", Gauge, "The duration of the node's current outage, or 0", |node| Some(node.outage.as_ref().map_or(0.0, |outage| outage.seconds))),
    ("eddy_queue_records", Gauge, "Records at rest in the node", |node| Some(node.waiting as f64)),
    ("eddy_backpressure", Gauge, "1 while the node is full and holds the sources back", |node| Some(node.is_full.into())),
    ("eddy_source_lag_records", Gauge, "Records that the source has yet to read", |node| Some(node.lag? as f64)),
    ("eddy_state_keys", Gauge, "Keys with state", |node| Some(node.state_keys as f64)),
    ("eddy_state_bytes", Gauge, "Size of the node's state, in memory and spilled", |node| Some(node.state_bytes as f64)),
    ("eddy_state_memory_bytes", Gauge, "The part of the node's state that is in memory", |node| Some(node.state_memory_bytes as f64)),
];

/// Each with the type of the nodes that have it.
const LATENCIES: [(&str, &str, &str); 2] = [
    ("eddy_feedback_latency_seconds", "feedback", "From an eventual control's cause to its effect"),
    ("eddy_lookup_latency_seconds", "lookup", "From a lookup's request to its reply"),
];

#[derive(Debug)]
struct Snapshot(Vec<JobMetrics>);

pub fn render_metrics(jobs: Vec<JobMetrics>) -> String {
    let (mut registry, mut out) = (Registry::default(), String::new());
    registry.register_collector(Box::new(Snapshot(jobs)));
    text::encode(&mut out, &registry).expect("writing to a string cannot fail");
    out
}

type Labels<'a> = Vec<(&'static str, &'a str)>;

impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        // Prometheus keeps the label `job` for the name of the scrape.
        let jobs: Vec<_> = self.0.iter().map(|job| (vec![("eddy_job", job.name.as_str())], job)).collect();
        let runs: Vec<_> =
            jobs.iter().filter_map(|(labels, job)| Some((labels.clone(), job.report.as_ref()?))).collect();
        let nodes: Vec<_> = (runs.iter())
            .flat_map(|(labels, run)| run.nodes.iter().map(|node| (vec![labels[0], ("node", &*node.name)], node)))
            .collect();
        encode_metrics(&mut encoder, OF_JOBS, &jobs)?;
        encode_metrics(&mut encoder, OF_RUNS, &runs)?;
        encode_metrics(&mut encoder, OF_NODES, &nodes)?;
        for (name, type_name, help) in LATENCIES {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Histogram)?;
            for (labels, node) in nodes.iter().filter(|(_, node)| node.type_name == type_name) {
                encode_latency(family.encode_family(labels)?, node)?;
            }
        }
        Ok(())
    }
}

fn encode_metrics<T>(
    encoder: &mut DescriptorEncoder,
    definitions: &[MetricDefinition<T>],
    all: &[(Labels, &T)],
) -> fmt::Result {
    for &(name, kind, help, read) in definitions {
        let mut family = encoder.encode_descriptor(name, help, None, kind)?;
        for (labels, value) in all.iter().filter_map(|(labels, one)| Some((labels, read(one)?))) {
            let mut series = family.encode_family(labels)?;
            match kind {
                Counter => series.encode_counter::<NoLabelSet, _, u64>(&value, None)?,
                _ => series.encode_gauge(&value)?,
            }
        }
    }
    Ok(())
}

fn encode_latency(mut series: MetricEncoder, node: &NodeReport) -> fmt::Result {
    let Some(latency) = node.latency_ms.as_ref().filter(|latency| !latency.buckets.is_empty()) else { return Ok(()) };
    let count = latency.buckets.iter().map(|(_, count)| count).sum();
    series.encode_histogram::<NoLabelSet>(latency.total_seconds, count, &latency.buckets, None)
}
