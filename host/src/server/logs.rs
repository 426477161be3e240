//! Each job's latest log lines. They are whatever is logged inside its span, on any thread.

use std::collections::VecDeque;
use std::fmt::Write;
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::field::Field;
use tracing::{Event, Span, Subscriber};
use tracing_subscriber::Registry;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use super::wire;
use super::wire::LogLine;

const MAX_LINES: usize = 1000;
const MAX_LINE_BYTES: usize = 4096;

#[derive(Clone, Default)]
pub(super) struct Log(Arc<Mutex<VecDeque<LogLine>>>);

impl Log {
    pub fn span(&self, job: &str) -> Span {
        // At this level, `--quiet` still shows which job a warning is of.
        let span = tracing::error_span!(parent: None, "job", job = %job);
        span.with_subscriber(|(id, subscriber)| {
            subscriber.downcast_ref::<Registry>()?.span(id)?.extensions_mut().replace(self.clone())
        });
        span
    }

    pub fn get_last_number(&self) -> u64 {
        self.0.lock().back().map_or(0, |line| line.number)
    }

    pub fn after(&self, number: u64) -> Vec<LogLine> {
        let lines = self.0.lock();
        // A number past the last line is from an earlier server whose clock was ahead.
        let number = if lines.back().is_some_and(|last| last.number >= number) { number } else { 0 };
        lines.iter().filter(|line| line.number > number).cloned().collect()
    }
}

/// Starts from the Unix time in microseconds, so that numbers also increase across a restart or a resubmission.
fn get_first_number() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(1, |time| time.as_micros() as u64)
}

/// Copies events into the logs of their jobs.
pub struct JobLogs;

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for JobLogs {
    fn on_event(&self, event: &Event, context: Context<S>) {
        let mut spans = context.event_scope(event).into_iter().flatten();
        let Some(Log(lines)) = spans.find_map(|span| span.extensions().get::<Log>().cloned()) else { return };
        let mut message = String::new();
        event.record(&mut |_: &Field, value: &dyn std::fmt::Debug| _ = write!(message, "{value:?}"));
        let message = message[..message.floor_char_boundary(MAX_LINE_BYTES)].to_owned();
        let (mut lines, level) = (lines.lock(), event.metadata().level().as_str().to_lowercase());
        let number = lines.back().map_or_else(get_first_number, |line| line.number + 1);
        if lines.len() == MAX_LINES {
            lines.pop_front();
        }
        lines.push_back(LogLine { number, at: wire::now(), level, message });
    }
}
