//! The server's answers about jobs, for people.

use std::fmt::Write;

use indicatif::HumanCount;
use serde_json::Value;

use super::table::table;
use crate::config::{Count, Size};
use crate::metrics::tap::{TapEvent, TapKind};
use crate::server::wire::{JobState, JobStatus, JobSummary, Replayed, Restored, Updated};

fn count(number: u64) -> String {
    HumanCount(number).to_string()
}

pub(super) fn headline(JobStatus { summary, .. }: &JobStatus) -> String {
    let mut text = format!("{} is {}, at version {}", summary.name, summary.state, summary.version);
    text.extend(summary.operation.map(|operation| format!(", and is {operation:?}").to_lowercase()));
    summary
        .restarts_in_seconds
        .into_iter()
        .for_each(|seconds| _ = write!(text, "; it restarts in {} s", seconds.ceil()));
    text
}

pub(super) fn list(jobs: &[JobSummary]) -> String {
    let row = |job: &JobSummary| {
        let failure = job.failure.as_ref().filter(|_| job.state == JobState::Failed);
        let warning = job.warnings.first().map(|warning| format!("{}: {}", warning.node, warning.message));
        let problem = failure.map(|failure| failure.cause.clone()).or(warning).unwrap_or_default();
        [
            job.name.clone(),
            job.state.to_string(),
            job.version.to_string(),
            count(job.records),
            count(job.records_per_second.round() as u64),
            count(job.errors),
            count(job.waiting),
            count(job.restarts),
            problem.lines().next().unwrap_or_default().to_owned(),
        ]
    };
    table(
        ["job", "state", ">version", ">records", ">per second", ">errors", ">waiting", ">restarts", ""],
        jobs.iter().map(row),
    )
}

pub(super) fn updated(Updated { name, from_version, version, changes, is_applied, pause_ms, .. }: &Updated) -> String {
    let headline = match (is_applied, pause_ms) {
        _ if version == from_version => format!("{name} is unchanged, at version {version}"),
        (false, _) => format!("{name} can go from version {from_version} to {version}; nothing was changed"),
        (true, None) => format!("{name} went from version {from_version} to {version}"),
        (true, Some(ms)) => format!("{name} went from version {from_version} to {version}, pausing for {ms:.0} ms"),
    };
    changes.iter().fold(headline, |text, change| format!("{text}\n  {change}"))
}

pub(super) fn format_restored(Restored { name, savepoint, is_applied, .. }: &Restored) -> String {
    match is_applied {
        true => format!("{name} continues from the savepoint {savepoint}"),
        false => format!("{name} can go back to the savepoint {savepoint}; nothing was changed"),
    }
}

pub(super) fn format_replayed(Replayed { name, replayed, skipped, errors }: &Replayed) -> String {
    let (replayed, errors) = (Count(*replayed, "error record"), Count(*errors, "new error"));
    format!("replayed {replayed} into {name}, with {errors}; skipped {} that had been replayed before", count(*skipped))
}

pub(super) fn tapped(TapEvent { kind, key, value, omitted_bytes, .. }: &TapEvent) -> String {
    if *kind == TapKind::Gap {
        return "...      (more than --rate allows)".to_owned();
    }
    let key = match key {
        Value::String(text) if !text.contains(char::is_control) => text.clone(),
        other => other.to_string(),
    };
    let value =
        omitted_bytes.map_or_else(|| value.to_string(), |bytes| format!("({}, too large to show)", Size(bytes as u64)));
    format!("{:8} {key}  {value}", format!("{kind:?}").to_lowercase())
}
