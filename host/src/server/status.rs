//! Assembles a job's summary and status for the API.

use super::job::{Job, RunSnapshot};
use super::wire::{JobState, JobStatus, JobSummary, NodeRates, Warning};
use crate::config::Count;
use crate::runtime::{NodeReport, Report};

/// A node that is full this often limits the job. Shorter peaks are normal.
const SUSTAINED_BACKPRESSURE: f64 = 0.9;

impl Job {
    pub fn get_summary(&self) -> (JobSummary, Option<Report>) {
        let JobStatus { summary, report, .. } = self.get_status();
        (summary, report)
    }

    pub fn get_status(&self) -> JobStatus {
        let RunSnapshot { saved, state, report, record, operation, restart_delay } = self.take_run_snapshot();
        let history = self.history.lock();
        let (rates, records_per_second) = (history.rates(), history.records_per_second());
        drop(history);
        let nodes = &saved.current.graph.nodes;
        let totals: Vec<_> =
            nodes.iter().map(|node| record.totals.get(&node.name).copied().unwrap_or_default()).collect();
        let source_totals = nodes.iter().zip(&totals).filter(|(node, _)| node.group == "sources");
        let running_nodes = report.iter().filter(|_| state == JobState::Running).flat_map(|report| &report.nodes);
        let summary = JobSummary {
            name: self.name.clone(),
            state,
            operation,
            version: saved.current.number,
            submitted_at: saved.current.submitted_at.clone(),
            records: source_totals.map(|(_, counts)| counts.input).sum(),
            errors: totals.iter().map(|counts| counts.errors).sum(),
            waiting: report.iter().flat_map(|report| &report.nodes).map(|node| node.waiting).sum(),
            records_per_second,
            restarts: record.restart_count,
            restarts_in_seconds: restart_delay.map(|delay| delay.as_secs_f64()),
            failure: record.failure,
            warnings: running_nodes.enumerate().filter_map(|(id, node)| find_warning(node, rates.get(id))).collect(),
        };
        JobStatus {
            summary,
            previous_version: saved.previous.map(|version| version.number),
            plugins: saved.current.plugins.clone(),
            graph: saved.current.graph.clone(),
            report,
            totals,
            rates,
            recent_errors: record.recent_errors,
            last_log_number: self.log.get_last_number(),
        }
    }
}

fn find_warning(node: &NodeReport, rates: Option<&NodeRates>) -> Option<Warning> {
    let describe_backpressure = || {
        let is_sustained = rates.is_some_and(|rates| rates.backpressure >= SUSTAINED_BACKPRESSURE);
        is_sustained.then(|| format!("full, with {} waiting, so it slows the sources", Count(node.waiting, "record")))
    };
    Some(Warning { node: node.name.clone(), message: node.describe_problem().or_else(describe_backpressure)? })
}
