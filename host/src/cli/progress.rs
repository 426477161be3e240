//! The progress bar, and the closing summary.

use std::fmt::Write;
use std::io::IsTerminal;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use indicatif::{HumanCount, MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use super::job_status::{describe_shared_times, format_time_share};
use crate::config::Count;
use crate::connectors::api::capabilities::StandardStream;
use crate::connectors::registry::get_node_capabilities;
use crate::runtime::{NodeReport, Outcome, Pipeline, Report};

/// It draws only on a terminal.
pub(super) static BAR: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Shows progress until the future is dropped.
pub(super) async fn show(pipeline: Arc<Pipeline>, began: Instant) {
    // The bar would be interleaved with the data.
    let shares_terminal =
        pipeline.compiled_job.job.nodes.iter().any(|node| match get_node_capabilities(node).standard_stream {
            Some(StandardStream::Stdin) => std::io::stdin().is_terminal(),
            Some(StandardStream::Stdout) => std::io::stdout().is_terminal(),
            None => false,
        });
    if BAR.is_hidden() || shares_terminal {
        return;
    }
    let style = |template| ProgressStyle::with_template(template).expect("the template is valid");
    let bar =
        BAR.add(ProgressBar::no_length().with_style(style("{spinner} {msg}")).with_finish(ProgressFinish::AndClear));
    loop {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let report = Report::new(&pipeline, began.elapsed().as_secs_f64());
        bar.set_message(format!(
            "{}, {}/s",
            Count(report.records, "record"),
            HumanCount(report.records_per_second as u64)
        ));
        if let Some((done, total)) = pipeline.get_progress() {
            bar.set_style(style("{wide_bar} {percent:>3}% {msg}, {eta} left"));
            bar.set_length(total);
            bar.set_position(done);
        }
        bar.tick();
    }
}

pub(super) fn summary(report: &Report) -> String {
    let outcome = match report.outcome {
        Some(Outcome::Finished) => "finished",
        Some(Outcome::Failed) => "failed",
        Some(Outcome::Stopped) | None => "stopped",
    };
    let (records, rate) = (Count(report.records, "record"), HumanCount(report.records_per_second as u64));
    let mut text = format!("{} {outcome}: {records} in {:.2} s, {rate}/s", report.job, report.seconds);
    type ReadCounter = fn(&NodeReport) -> u64;
    let always: [(&str, ReadCounter); 3] =
        [("in", |node| node.counts.input), ("out", |node| node.counts.out), ("errors", |node| node.counts.errors)];
    let if_any: [(&str, ReadCounter); 7] = [
        ("controls", |node| node.counts.controls),
        ("late", |node| node.counts.late),
        ("dropped", |node| node.counts.dropped),
        ("retries", |node| node.counts.retries),
        ("timeouts", |node| node.counts.timeouts),
        ("fallbacks", |node| node.counts.fallbacks),
        ("waiting", |node| node.waiting),
    ];
    let if_any = if_any.into_iter().filter(|(_, read_counter)| report.nodes.iter().any(|node| read_counter(node) > 0));
    let columns: Vec<_> = always.into_iter().chain(if_any).collect();
    let width = report.nodes.iter().map(|node| node.name.chars().count()).max().unwrap_or(0).max(4);
    _ = write!(text, "\n  {:width$}", "node");
    columns.iter().for_each(|(title, _)| _ = write!(text, " {title:>12}"));
    text += "   time";
    for (node, time_share) in report.nodes.iter().zip(report.get_time_shares()) {
        _ = write!(text, "\n  {:width$}", node.name);
        columns
            .iter()
            .for_each(|(_, read_counter)| _ = write!(text, " {:>12}", HumanCount(read_counter(node)).to_string()));
        _ = write!(text, " {:>6}", format_time_share(node, time_share));
    }
    describe_shared_times(report).for_each(|line| _ = write!(text, "\n  {line}"));
    for node in &report.nodes {
        let past_outage =
            (node.outage_seconds >= 1.0).then(|| format!("was unavailable for {:.0} s", node.outage_seconds));
        text.extend(node.describe_problem().or(past_outage).map(|problem| format!("\n  {}: {problem}", node.name)));
    }
    text
}
