//! Messages on stderr, for people or as JSON.

use std::fmt;
use std::io::{IsTerminal, Write};

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, FormattedFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use super::progress;
use crate::server::JobLogs;

#[derive(clap::Args)]
#[command(next_help_heading = "Logging")]
pub(super) struct LogArgs {
    /// Show only warnings and errors
    #[arg(long, short, global = true)]
    quiet: bool,
    /// Show plugins' debug messages too
    #[arg(long, short, global = true, conflicts_with = "quiet")]
    verbose: bool,
    /// Write each message as a line of JSON
    #[arg(long, global = true, env = "EDDY_LOG_JSON", value_parser = clap::builder::FalseyValueParser::new())]
    log_json: bool,
}

impl LogArgs {
    pub fn install(&self) {
        let level = match (self.quiet, self.verbose) {
            (true, _) => LevelFilter::WARN,
            (_, true) => LevelFilter::DEBUG,
            _ => LevelFilter::INFO,
        };
        // Libraries' own messages may quote addresses and credentials.
        let ours = |level| Targets::new().with_target("eddy_host", level);
        let lines = tracing_subscriber::fmt::layer().with_writer(|| Stderr).log_internal_errors(false);
        let lines = match self.log_json {
            true => lines.json().flatten_event(true).with_target(false).with_span_list(false).boxed(),
            false => lines.event_format(TextFormatter { has_colour: has_colour() }).boxed(),
        };
        let of_jobs = JobLogs.with_filter(ours(level.max(LevelFilter::INFO)));
        tracing_subscriber::registry().with(lines.with_filter(ours(level))).with(of_jobs).init();
        if self.quiet || self.log_json {
            progress::BAR.set_draw_target(indicatif::ProgressDrawTarget::hidden());
        }
    }
}

fn has_colour() -> bool {
    std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Writes above the progress bar.
struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        progress::BAR.suspend(|| std::io::stderr().write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

struct TextFormatter {
    has_colour: bool,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N>
    for TextFormatter
{
    fn format_event(&self, context: &FmtContext<S, N>, mut out: Writer, event: &Event) -> fmt::Result {
        let label = match *event.metadata().level() {
            Level::ERROR => Some(("error", 31)),
            Level::WARN => Some(("warning", 33)),
            _ => None,
        };
        match label {
            Some((label, colour)) if self.has_colour => write!(out, "\x1b[1;{colour}m{label}\x1b[0m: ")?,
            Some((label, _)) => write!(out, "{label}: ")?,
            None => {}
        }
        for span in context.event_scope().into_iter().flat_map(|scope| scope.from_root()) {
            if let Some(fields) = span.extensions().get::<FormattedFields<N>>() {
                write!(out, "[{fields}] ")?;
            }
        }
        context.format_fields(out.by_ref(), event)?;
        writeln!(out)
    }
}
