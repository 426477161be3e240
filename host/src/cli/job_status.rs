//! The text of `eddy job status`.

use std::fmt::Write;

use indicatif::HumanCount;

use super::job_text::headline;
use super::table::{format_columns, table};
use crate::config::{Count, Size};
use crate::runtime::{NodeCounts, NodeReport, Report};
use crate::server::wire::{Failure, JobStatus};

const LABEL_WIDTH: usize = 12;

pub(super) fn format_status(status: &JobStatus) -> String {
    let mut sections = vec![format_overview(status), format_nodes(status)];
    sections
        .extend(status.report.iter().flat_map(|report| [format_watermarks(report), format_splits(report)]).flatten());
    sections.join("\n\n")
}

fn format_overview(status: &JobStatus) -> String {
    let (mut text, summary) = (headline(status), &status.summary);
    let continuation = format!("\n  {:LABEL_WIDTH$}", "");
    let mut add_line = |label: &str, value: String| {
        _ = write!(text, "\n  {label:LABEL_WIDTH$}{}", value.replace('\n', &continuation));
    };
    summary.warnings.iter().for_each(|warning| add_line("warning", format!("{}: {}", warning.node, warning.message)));
    if let Some(Failure { at, cause, version }) = &summary.failure {
        add_line("failed", format!("{at}, at version {version}: {cause}"));
        add_line("restarts", HumanCount(summary.restarts).to_string());
    }
    add_line("submitted", summary.submitted_at.clone());
    if !status.plugins.is_empty() {
        add_line("plugins", status.plugins.join(", "));
    }
    add_line("records", HumanCount(summary.records).to_string());
    if let Some(report) = &status.report {
        let label = if report.outcome.is_some() { "last run" } else { "this run" };
        let (records, checkpoints) = (Count(report.records, "record"), Count(report.checkpoints.count, "checkpoint"));
        add_line(label, format!("{records} and {checkpoints} in {:.1} s", report.seconds));
        report
            .progress
            .into_iter()
            .for_each(|share| add_line("input read", format!("{:.0}%", (100.0 * share).floor())));
        let state_bytes = report.nodes.iter().map(|node| node.state_memory_bytes).sum();
        add_line("memory", format!("{} of plugins, {} of state", Size(report.plugin_bytes), Size(state_bytes)));
    }
    text
}

fn format_nodes(JobStatus { graph, totals, report, rates, .. }: &JobStatus) -> String {
    let ids = || 0..graph.nodes.len();
    let get_node = |id: usize| report.as_ref()?.nodes.get(id);
    let list_totals = |read: fn(&NodeCounts) -> u64| ids().map(|id| totals.get(id).map_or(0, read)).collect();
    let list_gauges = |read: fn(&NodeReport) -> u64| ids().map(|id| get_node(id).map_or(0, read)).collect();
    let required: [(_, Vec<u64>); 4] = [
        (">in", list_totals(|counts| counts.input)),
        (">out", list_totals(|counts| counts.out)),
        (">per second", ids().map(|id| rates.get(id).map_or(0, |rates| rates.out.round() as u64)).collect()),
        (">errors", list_totals(|counts| counts.errors)),
    ];
    let optional: [(_, Vec<u64>); 9] = [
        (">controls", list_totals(|counts| counts.controls)),
        (">late", list_totals(|counts| counts.late)),
        (">dropped", list_totals(|counts| counts.dropped)),
        (">retries", list_totals(|counts| counts.retries)),
        (">timeouts", list_totals(|counts| counts.timeouts)),
        (">fallbacks", list_totals(|counts| counts.fallbacks)),
        (">waiting", list_gauges(|node| node.waiting)),
        (">lag", list_gauges(|node| node.lag.unwrap_or(0))),
        (">keys", list_gauges(|node| node.state_keys)),
    ];
    let time_shares = match rates.is_empty() {
        true => report.as_ref().map(Report::get_time_shares).unwrap_or_default(),
        false => rates.iter().map(|rates| rates.time_share).collect(),
    };
    let format_time = |id: usize| Some(format_time_share(get_node(id)?, *time_shares.get(id)?));
    let describe_condition = |node: &NodeReport| match node {
        _ if rates.is_empty() => "",
        NodeReport { outage: Some(_), .. } => "unavailable",
        NodeReport { is_full: true, .. } => "full",
        _ => "",
    };
    let mut columns = vec![
        ("node", graph.nodes.iter().map(|node| node.name.clone()).collect()),
        ("type", ids().map(|id| get_node(id).map(|node| node.type_name.clone()).unwrap_or_default()).collect()),
        (">time", ids().map(|id| format_time(id).unwrap_or_default()).collect::<Vec<_>>()),
    ];
    let counts = required.into_iter().chain(optional.into_iter().filter(|(_, counts)| counts.iter().any(|&it| it > 0)));
    columns
        .extend(counts.map(|(title, counts)| (title, counts.iter().map(|&it| HumanCount(it).to_string()).collect())));
    columns.push(("", ids().map(|id| get_node(id).map_or("", describe_condition).to_owned()).collect()));
    let footnotes = report.iter().flat_map(describe_shared_times);
    [format_columns(&columns)].into_iter().chain(footnotes).collect::<Vec<_>>().join("\n")
}

pub(super) fn format_time_share(node: &NodeReport, share: f64) -> String {
    if node.shares_time_with.is_some() { "shared".to_owned() } else { format!("{:.0}%", 100.0 * share) }
}

/// Explains each `shared` from [`format_time_share`].
pub(super) fn describe_shared_times(report: &Report) -> impl Iterator<Item = String> {
    report.nodes.iter().filter_map(|node| {
        Some(format!(
            "the time of `{}` includes `{}`, since they run as one loop",
            node.shares_time_with.as_ref()?,
            node.name
        ))
    })
}

fn format_watermarks(report: &Report) -> Option<String> {
    let mut rows = Vec::new();
    for node in &report.nodes {
        let Some(watermark) = &node.watermark else { continue };
        let is_stuck =
            watermark.stalled_seconds.is_some() || (watermark.time.is_none() && watermark.next_timer.is_some());
        let held_by = watermark.held_by.as_ref().map(|hold| match &hold.split {
            _ if is_stuck => hold.cause.clone(),
            Some(split) => format!("{split} of `{}`", hold.node),
            None => format!("`{}`", hold.node),
        });
        let next_timer = watermark.next_timer.clone().unwrap_or_default();
        rows.push([node.name.clone(), format_watermark(&watermark.time), next_timer, held_by.unwrap_or_default()]);
    }
    (!rows.is_empty()).then(|| table(["node", "watermark", "next timer", "held by"], rows.into_iter()))
}

fn format_splits(report: &Report) -> Option<String> {
    let (mut rows, mut omitted_count) = (Vec::new(), 0);
    for (name, watermark) in report.nodes.iter().filter_map(|node| Some((&node.name, node.watermark.as_ref()?))) {
        omitted_count += watermark.split_count.saturating_sub(watermark.splits.len());
        rows.extend(watermark.splits.iter().map(|split| {
            let last_record = split.seconds_since_record.map_or("none".to_owned(), |age| format!("{age:.0} s ago"));
            let state = format!("{:?}", split.state).to_lowercase();
            [name.clone(), split.name.clone(), format_watermark(&split.watermark), state, last_record]
        }));
    }
    let footer =
        if omitted_count > 0 { format!("\nand {}", Count(omitted_count as u64, "more split")) } else { String::new() };
    (!rows.is_empty())
        .then(|| table(["node", "split", "watermark", "state", ">last record"], rows.into_iter()) + &footer)
}

fn format_watermark(time: &Option<String>) -> String {
    time.clone().unwrap_or_else(|| "none".to_owned())
}
