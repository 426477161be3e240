//! Each node's watermark, and what holds it back.

use std::sync::atomic::Ordering::Relaxed;

use index_vec::IndexVec;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::pipeline::Pipeline;
use crate::config::{Count, Period};
use crate::execution::watermark::status::{GateStatus, GeneratorStatus, SourceStatus, SplitProgress, SplitState};
use crate::formats::format_timestamp;
use crate::index::NodeId;
use crate::plan::{KeyedStage, Kind, Stage};
use crate::record::Micros;

/// A watermark with a pending timer has stalled after this long, if some input is ahead of it.
pub(super) const STALL_MICROS: Micros = 10_000_000;
/// The same if none is ahead, which is normal for a sparse stream.
const IDLE_STALL_MICROS: Micros = 60_000_000;
/// Backpressure has not stopped a source that has had a record this recently.
const RECENT_RECORD_SECONDS: f64 = 5.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct WatermarkReport {
    /// In RFC 3339. Null until the node has a watermark.
    pub time: Option<String>,
    /// The same in Unix seconds.
    pub unix_seconds: Option<f64>,
    /// The input that it waits for. Null once the input has ended, and while all of it is idle.
    pub held_by: Option<WatermarkHold>,
    /// For a step with windows or timers: the watermark at which the next is due, in RFC 3339.
    pub next_timer: Option<String>,
    /// How long that step has waited for an advance, once that counts as a stall.
    pub stalled_seconds: Option<f64>,
    /// For a node that has a `time`: up to 32 splits of each source, the slowest first.
    pub splits: Vec<SplitReport>,
    /// Includes the splits that are not listed.
    pub split_count: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct WatermarkHold {
    /// A source, or a node that has records waiting.
    pub node: String,
    /// A file, a partition or a connection of that source.
    pub split: Option<String>,
    /// A sentence that names them.
    pub cause: String,
    /// Other input is ahead of it.
    pub is_behind: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SplitReport {
    pub source: String,
    pub name: String,
    /// In RFC 3339. Null until it has a confirmed time.
    pub watermark: Option<String>,
    pub state: SplitState,
    /// Null if it has had none in this run.
    pub seconds_since_record: Option<f64>,
}

impl WatermarkReport {
    fn from_time(watermark: Micros) -> Self {
        let unix_seconds = (watermark != Micros::MIN).then_some(watermark as f64 / 1e6);
        Self { time: format_time(watermark), unix_seconds, ..Self::default() }
    }

    /// `None` unless it has stalled.
    pub fn describe_stall(&self) -> Option<String> {
        let duration = Period::millis(1000 * self.stalled_seconds? as u64);
        let summary = match &self.time {
            Some(time) => format!("the watermark has stalled at {time} for {duration}"),
            None => format!("there has been no watermark for {duration}"),
        };
        Some(self.held_by.iter().fold(summary, |summary, hold| format!("{summary}: {}", hold.cause)))
    }
}

fn format_time(time: Micros) -> Option<String> {
    (time != Micros::MIN).then(|| format_timestamp(time))
}

/// A node with neither a `time` nor timers has the lowest watermark of its inputs, if any has one.
pub(super) fn report_watermarks(pipeline: &Pipeline) -> IndexVec<NodeId, Option<WatermarkReport>> {
    let (plan, operators, now) = (&pipeline.compiled_job.plan, &pipeline.operators, (pipeline.now)());
    let mut reports: IndexVec<NodeId, Option<WatermarkReport>> = plan.nodes.iter().map(|_| None).collect();
    for (&id, generator) in &operators.watermark_generators {
        reports[id] = generator.read_status().map(|status| report_generator(&plan.nodes[id].name, &status, now));
    }
    for stage in plan.stages.iter().filter(|_| !operators.watermark_generators.is_empty()) {
        if let Stage::Keyed(keyed_stage) = stage
            && let Some(gate) = operators.watermark_gates.get(&keyed_stage.nodes[0])
            && !keyed_stage.watermark_generators.is_empty()
        {
            let report = report_gate(pipeline, keyed_stage, &gate.read_status(), &reports, now);
            // Only one node of a loop reports the stall.
            let timed_node = keyed_stage.nodes.iter().find(|&&id| plan.nodes[id].get_properties().has_timers);
            for id in &keyed_stage.nodes {
                let is_timed = id == timed_node.unwrap_or(&keyed_stage.nodes[0]);
                reports[*id] = Some(if is_timed { report.clone() } else { inherit_report(&report) });
            }
            continue;
        }
        for &id in stage.get_nodes().iter().filter(|id| !operators.watermark_generators.contains_key(id)) {
            let inputs = plan.nodes[id].inputs.iter().filter_map(|&port| reports[plan.ports[port].node].as_ref());
            let get_rank = |report: &&WatermarkReport| {
                (report.held_by.is_none(), report.unix_seconds.map(|seconds| (seconds * 1e6) as Micros))
            };
            reports[id] = inputs.min_by_key(get_rank).map(inherit_report);
        }
    }
    reports
}

fn inherit_report(input: &WatermarkReport) -> WatermarkReport {
    let (time, held_by) = (input.time.clone(), input.held_by.clone());
    WatermarkReport { time, unix_seconds: input.unix_seconds, held_by, ..WatermarkReport::default() }
}

fn report_generator(node_name: &str, status: &GeneratorStatus, now: Micros) -> WatermarkReport {
    let mut splits = Vec::new();
    for source in &status.sources {
        splits.extend(source.splits.iter().map(|split| SplitReport {
            source: source.name.clone().unwrap_or_default(),
            name: split.name.clone(),
            watermark: format_time(split.time.saturating_sub(status.out_of_order)),
            state: split.state,
            seconds_since_record: split.last_record_at.map(|time| (now - time).max(0) as f64 / 1e6),
        }));
    }
    let slowest_source = status.sources.iter().filter(|source| source.is_active).min_by_key(|source| source.time);
    WatermarkReport {
        held_by: slowest_source.map(|source| describe_source_hold(node_name, source, status)),
        splits,
        split_count: status.sources.iter().map(|source| source.split_count).sum(),
        ..WatermarkReport::from_time(status.watermark)
    }
}

fn describe_source_hold(node_name: &str, source: &SourceStatus, status: &GeneratorStatus) -> WatermarkHold {
    let source_name = source.name.as_deref().unwrap_or(node_name);
    let is_slowest = |split: &&SplitProgress| split.state == SplitState::Active && split.time < source.newest_time;
    let split = source.splits.first().filter(is_slowest);
    let (subject, time) = match split {
        Some(split) => (format!("{} of `{source_name}`", split.name), split.time),
        None => (format!("`{source_name}`"), source.time),
    };
    let has_records = split.map_or_else(|| source.splits.iter().any(|it| it.has_records), |split| split.has_records);
    let mut cause = match format_time(time) {
        Some(time) => format!("{subject} has had no record later than {time}"),
        None if has_records => format!("{subject} needs a second record to confirm its time"),
        None => format!("{subject} has had no record"),
    };
    if !status.has_idle_timeout {
        cause += &format!(", and `{node_name}` has no `time.idle`");
    }
    WatermarkHold {
        node: source_name.to_owned(),
        split: split.map(|split| split.name.clone()),
        cause,
        is_behind: status.sources.iter().any(|other| other.newest_time > time),
    }
}

fn report_gate(
    pipeline: &Pipeline,
    keyed_stage: &KeyedStage,
    status: &GateStatus,
    reports: &IndexVec<NodeId, Option<WatermarkReport>>,
    now: Micros,
) -> WatermarkReport {
    let report = WatermarkReport::from_time(status.watermark);
    if status.has_input_ended {
        return report;
    }
    let input = status.slowest_generator.and_then(|id| reports[id].as_ref());
    let source_hold = input
        .and_then(|input| input.held_by.clone())
        .map(|hold| WatermarkHold { is_behind: hold.is_behind || status.newest_input > status.watermark, ..hold });
    let is_behind_input = input.is_some_and(|input| input.unix_seconds > report.unix_seconds);
    let buffering_nodes = if is_behind_input { &keyed_stage.buffering_nodes[..] } else { &[] };
    let mut splits = input.iter().flat_map(|input| &input.splits);
    let is_reading = splits.any(|split| split.seconds_since_record.is_some_and(|age| age < RECENT_RECORD_SECONDS));
    let held_by = find_blocking_node(pipeline, is_reading, buffering_nodes).or(source_hold);
    // No output waits for a deduplication's timers, so a stall matters only while other input makes its state grow.
    let nodes = &pipeline.compiled_job.plan.nodes;
    let only_evicts = matches!(keyed_stage.nodes[..], [id] if matches!(nodes[id].kind, Kind::Deduplicate(_)));
    let stall_micros = match &held_by {
        Some(hold) if hold.is_behind => STALL_MICROS,
        Some(_) if !only_evicts => IDLE_STALL_MICROS,
        _ => Micros::MAX,
    };
    let unchanged_micros = now - status.advanced_at;
    let is_stalled = status.next_timer.is_some() && unchanged_micros >= stall_micros;
    WatermarkReport {
        held_by,
        next_timer: status.next_timer.and_then(format_time),
        stalled_seconds: is_stalled.then_some(unchanged_micros as f64 / 1e6),
        ..report
    }
}

/// Finds a full sink or lookup unless the job `is_reading`, or else one of `buffering_nodes` that has records.
fn find_blocking_node(pipeline: &Pipeline, is_reading: bool, buffering_nodes: &[NodeId]) -> Option<WatermarkHold> {
    let count_waiting = |id: NodeId| pipeline.stats.nodes[id].waiting.load(Relaxed);
    let mut operators = pipeline.operators.by_node.iter();
    let full_node =
        operators.rfind(|(id, operator)| !is_reading && count_waiting(**id) > 0 && operator.get_status().is_full);
    let id =
        full_node.map(|(&id, _)| id).or_else(|| buffering_nodes.iter().copied().find(|&id| count_waiting(id) > 0))?;
    let node = pipeline.compiled_job.plan.nodes[id].name.clone();
    let effect = if full_node.is_some() { ", and is full, so no input is read" } else { "" };
    let cause = format!("`{node}` has {} waiting{effect}", Count(count_waiting(id), "record"));
    Some(WatermarkHold { node, split: None, cause, is_behind: true })
}
