//! Holds the rest of a micro-batch at one step, so that a later micro-batch resumes it there.
//!
//! A step that must wait, or that would emit too much at once, defers *everything* that the later steps read: the rows
//! on all their ports, and the signals between them. The later steps therefore see the same sequence as if nothing had
//! waited. Deferred rows are checkpointed.

pub mod segment;
mod stored;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use parking_lot::Mutex;

use self::segment::Segment;
use self::stored::BacklogPosition;
pub use self::stored::rename_saved_nodes;
use super::micro_batch::{MicroBatch, SourceActivity};
use super::operator::OperatorStatus;
use crate::checkpoint::{OperatorSnapshot, Snapshot, part};
use crate::index::{NodeId, StepIndex};
use crate::plan::{Plan, Schedule};
use crate::record::Micros;

/// Limits the copying when a step resumes a segment and defers most of it again.
const MAX_RESUMED_INPUTS: u32 = 8192;

pub struct Backlog {
    position: BacklogPosition,
    queue: Mutex<SegmentQueue>,
    pipeline: Waker,
}

#[derive(Default)]
pub struct SegmentQueue {
    segments: VecDeque<Segment>,
    byte_count: usize,
    /// The micro-batch that may resume the first segment.
    granted_batch: Option<u64>,
}

impl SegmentQueue {
    pub fn push_back(&mut self, segment: Segment) {
        self.byte_count += segment.get_byte_count();
        self.segments.push_back(segment);
    }

    pub fn push_front(&mut self, segment: Segment) {
        self.byte_count += segment.get_byte_count();
        self.segments.push_front(segment);
    }

    pub fn front(&self) -> Option<&Segment> {
        self.segments.front()
    }

    /// Removes the inputs of the first segment that are below `end`.
    pub fn pop_until(&mut self, end: u32) -> Option<Segment> {
        let mut first = self.segments.pop_front()?;
        self.byte_count -= first.get_byte_count();
        first.split_off(end).into_iter().for_each(|rest| self.push_front(rest));
        Some(first)
    }

    pub fn get_byte_count(&self) -> usize {
        self.byte_count
    }
}

impl Backlog {
    /// `get_saved_node` gives what the checkpoint holds for a node that resumes.
    pub fn restore<'a>(
        plan: &Arc<Plan>,
        schedule: &Arc<Schedule>,
        step: StepIndex,
        owner: NodeId,
        get_saved_node: &dyn Fn(&str) -> Option<&'a OperatorSnapshot>,
        pipeline: Waker,
    ) -> anyhow::Result<Self> {
        let position = BacklogPosition { plan: plan.clone(), schedule: schedule.clone(), step, owner };
        let mut queue = SegmentQueue::default();
        stored::decode(&position, get_saved_node)?.into_iter().for_each(|segment| queue.push_back(segment));
        Ok(Self { position, queue: Mutex::new(queue), pipeline })
    }

    /// For a node that no longer defers records: fails if its checkpoint holds some.
    pub fn check_unused(name: &str, saved: &OperatorSnapshot) -> anyhow::Result<()> {
        stored::check_unused(name, saved)
    }

    pub fn count_lookup_requests(&self, lookup: NodeId) -> usize {
        self.queue.lock().segments.iter().map(|segment| segment.get_lookup_requests(lookup).count()).sum()
    }

    pub fn lock_queue(&self) -> parking_lot::MutexGuard<'_, SegmentQueue> {
        self.queue.lock()
    }

    pub fn is_empty(&self) -> bool {
        self.queue.lock().segments.is_empty()
    }

    /// Takes the inputs from `first_input` on out of `micro_batch`. `None` if they have no rows or signals.
    pub fn extract_segment(&self, micro_batch: &mut MicroBatch, first_input: u32) -> Option<Segment> {
        let segment = Segment::extract(micro_batch, first_input, |port| {
            self.position.schedule.is_read_from(port, self.position.step)
        });
        segment.inspect(|_| mark_sources_busy(micro_batch))
    }

    /// For a step that limits its output, inside its sequencer: queues `micro_batch` behind the deferred segments and, if the scheduler
    /// has granted it, resumes the first of them in its place.
    pub fn exchange(&self, micro_batch: &mut MicroBatch) {
        let segment = self.extract_segment(micro_batch, 0);
        let mut queue = self.queue.lock();
        segment.into_iter().for_each(|segment| queue.push_back(segment));
        let is_granted = queue.granted_batch == Some(micro_batch.number);
        let end = queue.front().filter(|_| is_granted).map(|first| first.get_input_range().start + MAX_RESUMED_INPUTS);
        let resumed = end.and_then(|end| queue.pop_until(end));
        if !queue.segments.is_empty() {
            mark_sources_busy(micro_batch);
        }
        drop(queue);
        resumed.into_iter().for_each(|segment| _ = segment.resume(micro_batch));
    }

    /// Defers the inputs of `micro_batch` from `first_input` on, ahead of all else that is deferred.
    pub fn defer(&self, micro_batch: &mut MicroBatch, first_input: u32) {
        self.extract_segment(micro_batch, first_input)
            .into_iter()
            .for_each(|segment| self.queue.lock().push_front(segment));
    }

    pub fn grant(&self, micro_batch: &MicroBatch) {
        self.queue.lock().granted_batch = Some(micro_batch.number);
    }

    /// The step has finished with `micro_batch`, so the scheduler may resume the next segment.
    pub fn end_grant(&self, micro_batch: &MicroBatch) {
        let mut queue = self.queue.lock();
        queue.granted_batch.take_if(|number| *number == micro_batch.number);
        if !queue.segments.is_empty() {
            drop(queue);
            self.pipeline.wake_by_ref();
        }
    }

    /// For a step that limits its output.
    pub fn get_status(&self) -> OperatorStatus {
        let queue = self.queue.lock();
        let has_segments = !queue.segments.is_empty();
        OperatorStatus {
            is_ready: has_segments && queue.granted_batch.is_none(),
            is_backlog: true,
            is_full: has_segments,
            has_pending_records: has_segments,
            backlog_bytes: queue.byte_count,
            ..OperatorStatus::default()
        }
    }

    pub fn get_oldest_time(&self) -> Option<Micros> {
        self.queue.lock().segments.iter().filter_map(Segment::get_oldest_time).min()
    }

    pub fn save(self: &Arc<Self>, snapshot: &mut Snapshot) {
        let segments: Vec<_> = self.queue.lock().segments.iter().cloned().collect();
        let (name, backlog) = (&self.position.plan.nodes[self.position.owner].name, self.clone());
        snapshot.add_retained_count(name, segments.iter().map(Segment::count_rows).sum());
        snapshot.save_later(name, part::BACKLOG, move |buffer| stored::encode(&backlog.position, &segments, buffer));
    }

    /// Overwrites what an earlier version of the job saved for a node that no longer has a backlog.
    pub fn save_empty(name: &str, snapshot: &mut Snapshot) {
        snapshot.save(name, part::BACKLOG, Vec::new());
    }
}

/// The later steps have yet to see some records, so for them no source has caught up or ended.
pub fn mark_sources_busy(micro_batch: &mut MicroBatch) {
    micro_batch.sources.iter_mut().for_each(|(_, activity)| *activity = SourceActivity::Busy);
}
