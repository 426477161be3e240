//! Detects that a running pipeline has processed all its input, for a caller that supplies the input and the time.

use std::cell::Cell;
use std::time::Duration;

use super::pipeline::Pipeline;
use super::process_context::wait_until;
use crate::connectors::api::source_queue::InputStatus;
use crate::record::Micros;

/// Waits until only new input or a later time would give `pipeline` work, and returns that time, or `Micros::MAX`.
/// `None` if the job has ended or `timeout` has expired.
pub fn wait_until_idle(pipeline: &Pipeline, timeout: Duration) -> Option<Micros> {
    let deadline = Cell::new(None);
    wait_until(timeout, || {
        pipeline.get_status().outcome.is_some() || {
            deadline.set(get_idle_deadline(pipeline));
            deadline.get().is_some()
        }
    });
    deadline.get()
}

fn get_idle_deadline(pipeline: &Pipeline) -> Option<Micros> {
    let completed_count = pipeline.count_completed_batches();
    if pipeline.has_batches_in_flight() {
        return None;
    }
    let operators = &pipeline.operators;
    let watermark_hold = operators.buffering.iter().filter_map(|operator| operator.get_oldest_time()).min();
    let statuses: Vec<_> = operators.all.iter().map(|operator| operator.get_status()).collect();
    let deadline = statuses.iter().filter_map(|status| status.deadline).min().unwrap_or(Micros::MAX);
    let has_work = deadline <= (pipeline.now)()
        || pipeline.sources.iter().any(|source| source.queue.get_status() == InputStatus::Ready)
        || statuses.iter().any(|status| status.is_ready || status.has_pending_records || status.is_delivering)
        || operators.all.iter().any(|operator| operator.needs_watermark_tick(watermark_hold));
    // A micro-batch that ran between these reads could have moved records from one place to another.
    let is_consistent = !pipeline.has_batches_in_flight() && pipeline.count_completed_batches() == completed_count;
    (is_consistent && !has_work).then_some(deadline)
}
