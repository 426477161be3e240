//! Chooses which sources' records go into the next micro-batch.
//!
//! Control streams that have no event time go first. Among other sources that the graph connects, finite ones with no
//! event time are read one after another, and then those with one are merged record by record. A finite source is waited
//! for, so the order depends only on the data. A live source that has caught up is never waited for.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::checkpoint::{Snapshot, part};
use crate::connectors::api::source::{Boundedness, Source};
use crate::connectors::api::source_queue::{InputStatus, RawBatchSlice, SourceQueue};
use crate::execution::micro_batch::SourceActivity;
use crate::execution::source_input::SourceInput;
use crate::index::NodeId;
use crate::plan::{Plan, Schedule};

/// A source, as its pipeline sees it.
pub(super) struct SourceHandle {
    pub id: NodeId,
    pub name: String,
    pub queue: SourceQueue,
    pub connector: Arc<dyn Source>,
    pub boundedness: Boundedness,
}

impl SourceHandle {
    pub fn is_replayable(&self) -> bool {
        self.connector.get_properties().is_replayable
    }

    /// Records that a source has read and cannot read again are still processed.
    pub fn stop(&self) {
        if self.is_replayable() { self.queue.close() } else { self.queue.request_stop() }
    }

    pub fn save(&self, snapshot: &mut Snapshot) {
        let Some(source_offset) = self.queue.get_source_offset() else { return };
        let (queue, source) = (self.queue.clone(), self.connector.clone());
        // Going back to a savepoint reads the log again, so it must be as durable as the output that it produced.
        let (synced_queue, synced_offset) = (queue.clone(), source_offset.clone());
        snapshot.save_later(&self.name, part::SOURCE_OFFSET, move |_| synced_queue.sync_log().map(|()| synced_offset));
        snapshot.on_commit(move || {
            queue.trim_log(&source_offset).map(|()| source.notify_checkpoint_complete(&source_offset))
        });
    }

    pub fn get_status(&self, is_stopping: bool) -> InputStatus {
        match self.queue.get_status() {
            _ if is_stopping && self.is_replayable() => InputStatus::Ended,
            InputStatus::Waiting if self.boundedness == Boundedness::Bounded => InputStatus::Behind,
            status => status,
        }
    }

    pub fn get_activity(&self, status: InputStatus, is_stopping: bool) -> SourceActivity {
        match status {
            InputStatus::Ended if !is_stopping => SourceActivity::Ended,
            InputStatus::Waiting if self.queue.get_lag().unwrap_or(0) == 0 => SourceActivity::CaughtUp,
            _ => SourceActivity::Busy,
        }
    }

    /// Whether it has records that it can give without waiting for the outside world.
    fn has_unread_backlog(&self, status: InputStatus) -> bool {
        match status {
            InputStatus::Behind => self.boundedness != Boundedness::Pipe,
            InputStatus::Waiting => self.queue.get_lag().unwrap_or(0) > 0,
            InputStatus::Ready | InputStatus::Ended => false,
        }
    }
}

/// An index into a pipeline's sources.
type SourceIndex = usize;

pub(super) enum Selection {
    Read(SourceIndex),
    /// In the order that breaks ties.
    Merge(SmallVec<[SourceIndex; 4]>),
    /// The source has ended, and this is its position in the input.
    End(SourceIndex),
}

/// Sources whose records are ordered against each other.
#[derive(Default)]
struct SourceGroup {
    sequential: Vec<SourceIndex>,
    merged: Vec<SourceIndex>,
}

pub(super) struct SourceSelector {
    controls: Vec<SourceIndex>,
    /// They take turns.
    groups: Vec<SourceGroup>,
    next_group: usize,
    has_signalled_end: Vec<bool>,
}

impl SourceSelector {
    pub fn new(plan: &Plan, schedule: &Schedule, sources: &[SourceHandle]) -> Self {
        let (mut controls, mut groups) = (Vec::new(), Vec::new());
        for group_ids in &schedule.source_groups {
            let has_time = |id: NodeId| plan.nodes[id].get_time_settings().is_some();
            let has_timed_records = group_ids.iter().any(|&id| has_time(id) && !plan.nodes[id].is_control_source());
            let mut group = SourceGroup::default();
            for index in group_ids.iter().filter_map(|&id| sources.iter().position(|source| source.id == id)) {
                match sources[index] {
                    SourceHandle { id, .. } if has_time(id) && has_timed_records => group.merged.push(index),
                    SourceHandle { id, .. } if plan.nodes[id].is_control_source() => controls.push(index),
                    SourceHandle { boundedness: Boundedness::Bounded, .. } => group.sequential.push(index),
                    _ => groups.push(SourceGroup { sequential: vec![index], merged: Vec::new() }),
                }
            }
            groups.push(group);
        }
        Self { controls, groups, next_group: 0, has_signalled_end: vec![false; sources.len()] }
    }

    /// The sources whose queues must give each record's event time.
    pub fn list_merged_sources(&self) -> impl Iterator<Item = SourceIndex> {
        self.groups.iter().filter(|group| group.merged.len() > 1).flat_map(|group| group.merged.iter().copied())
    }

    /// While the job is stopping, no source is waited for, and none counts as having ended.
    pub fn select(
        &mut self,
        sources: &[SourceHandle],
        statuses: &[InputStatus],
        is_stopping: bool,
    ) -> Option<Selection> {
        let find_end = |index: SourceIndex| {
            let is_new = statuses[index] == InputStatus::Ended && !self.has_signalled_end[index] && !is_stopping;
            is_new.then_some(Selection::End(index))
        };
        // `Some(None)` means that a source must be waited for.
        let select_first = |indices: &[SourceIndex]| {
            indices.iter().find_map(|&index| match statuses[index] {
                InputStatus::Ready => Some(Some(Selection::Read(index))),
                InputStatus::Behind if !is_stopping => Some(None),
                _ => find_end(index).map(Some),
            })
        };
        let select_merged = |indices: &[SourceIndex]| {
            let is_awaited = |&index: &SourceIndex| !is_stopping && sources[index].has_unread_backlog(statuses[index]);
            let ready: SmallVec<_> =
                indices.iter().copied().filter(|&index| statuses[index] == InputStatus::Ready).collect();
            indices.iter().find_map(|&index| find_end(index)).or_else(|| match ready[..] {
                [] => None,
                _ if indices.iter().any(is_awaited) => None,
                [only] => Some(Selection::Read(only)),
                _ => Some(Selection::Merge(ready)),
            })
        };
        if let Some(selection) = select_first(&self.controls) {
            return selection;
        }
        let mut rotation = (0..self.groups.len()).map(|offset| (self.next_group + offset) % self.groups.len());
        let (index, selection) = rotation.find_map(|index| {
            let SourceGroup { sequential, merged } = &self.groups[index];
            Some((index, select_first(sequential).unwrap_or_else(|| select_merged(merged))?))
        })?;
        self.next_group = index + 1;
        Some(selection)
    }

    pub fn record_end(&mut self, index: SourceIndex) {
        self.has_signalled_end[index] = true;
    }
}

/// Takes up to `max_rows` rows, each from the source whose next row has the earliest event time. It stops at the end of
/// any source's raw batch, since that source's next time is then unknown.
pub(super) fn merge_sources(
    sources: &[SourceHandle],
    indices: &[SourceIndex],
    max_rows: usize,
    input: &mut SourceInput,
) {
    let peek = |&index: &SourceIndex| Some((&sources[index], sources[index].queue.peek()?));
    let mut slices: SmallVec<[(&SourceHandle, RawBatchSlice); 4]> = indices.iter().filter_map(peek).collect();
    let decoded: SmallVec<[_; 4]> = slices.iter().map(|(_, slice)| slice.decoded.clone().unwrap_or_default()).collect();
    let mut remaining: SmallVec<[_; 4]> =
        decoded.iter().zip(&slices).map(|(decoded, (_, slice))| &decoded.times[slice.rows.clone()]).collect();
    while input.merge_order.len() < max_rows
        && let Some((Some(_), index)) = remaining.iter().map(|times| times.first()).zip(0..).min()
    {
        remaining[index as usize].split_off_first();
        input.merge_order.push(index);
    }
    for ((source, mut slice), remaining) in slices.drain(..).zip(remaining) {
        slice.rows.end -= remaining.len();
        if !slice.rows.is_empty() || remaining.is_empty() {
            source.queue.take(slice.rows.len());
        }
        input.add_slice(source.id, slice);
    }
}
