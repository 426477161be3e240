//! The interface of a step.

use std::sync::Arc;

use super::micro_batch::{MicroBatch, Next};
use crate::checkpoint::Snapshot;
use crate::functions::api::Functions;
use crate::record::Micros;

/// Reads the time, in Unix microseconds. It never goes back.
pub type Now = Arc<dyn Fn() -> Micros + Send + Sync>;

pub trait Operator: Send + Sync {
    /// Processes a micro-batch, on any worker.
    fn run(self: Arc<Self>, micro_batch: &mut MicroBatch, functions: &mut dyn Functions) -> anyhow::Result<Next>;

    /// Polled before each micro-batch starts, and whenever the pipeline is woken.
    fn get_status(&self) -> OperatorStatus {
        OperatorStatus::default()
    }

    /// Adds about `max_rows` of its ready records to a micro-batch that is starting.
    fn add_ready_rows(&self, _micro_batch: &mut MicroBatch, _max_rows: usize) {}

    /// The earliest event time among the records that it buffers.
    fn get_oldest_time(&self) -> Option<Micros> {
        None
    }

    /// Whether it needs a micro-batch, even an empty one, because event time can now move up to `watermark_hold`.
    fn needs_watermark_tick(&self, _watermark_hold: Option<Micros>) -> bool {
        false
    }

    /// No more input will come for now. Returns whether it now has more to send.
    fn flush(&self) -> bool {
        false
    }

    /// Writes its state to a snapshot. No micro-batch is in flight.
    fn save(self: Arc<Self>, _snapshot: &mut Snapshot) {}
}

#[derive(Clone, Copy, Debug, Default)]
pub struct OperatorStatus {
    /// It has records for [`Operator::add_ready_rows`].
    pub is_ready: bool,
    /// They are feedback, so they wait while a sink or a lookup is full.
    pub is_loop: bool,
    /// They are deferred input, so they wait while a later step is full.
    pub is_backlog: bool,
    /// The memory of its deferred input.
    pub backlog_bytes: usize,
    /// Sources must wait.
    pub is_full: bool,
    /// A micro-batch should bring no more new input than this many records.
    pub capacity: Option<usize>,
    /// It waits for responses that will produce records.
    pub has_pending_records: bool,
    /// It has rows that are not yet delivered.
    pub is_delivering: bool,
    /// It is blocked until a checkpoint has been taken.
    pub needs_checkpoint: bool,
    /// It has changed outside any micro-batch since the last checkpoint.
    pub has_unsaved_changes: bool,
    /// It needs a micro-batch at this time, even an empty one.
    pub deadline: Option<Micros>,
}
