//! One key's open windows, as panes: time ranges, each with the accumulator of its records.
//!
//! A record is added to one pane only, however many sliding windows hold it. A session is one pane, and so is a
//! count window.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};
use smallvec::SmallVec;

use super::assigner::{WindowAssigner, WindowGrid};
use super::merge_tree::MergeCache;
use super::pane_list::{Pane, PaneList, PartialAggregate};
use crate::formats::{format_timestamp, put_serialized};
use crate::functions::api::TimerKind;
use crate::record::Micros;
use crate::state::backend::{StateBytes, StateFormatter, StateUpgrade, StateValue};

#[derive(Default, Serialize, Deserialize)]
pub struct WindowState {
    /// Ascending and disjoint.
    pub panes: PaneList,
    /// When its next window closes.
    pub due: Option<Micros>,
    /// The times of records whose windows must emit early results.
    pub early: Vec<Micros>,
    pub accumulated_bytes: usize,
    #[serde(skip)]
    pub merge_cache: Option<Box<MergeCache>>,
    /// `due` is a wall-clock time. It is stored as a trailing byte, which checkpoints of format 1 never have.
    #[serde(skip)]
    pub is_processing_time: bool,
}

/// The panes that a record may create, extend or join, as they were before it.
pub struct PaneLayout {
    index: usize,
    pane_count: usize,
    header: PaneHeader,
    next_header: PaneHeader,
}

/// A pane without its accumulators.
#[derive(Default)]
struct PaneHeader {
    start: Micros,
    end: Micros,
    record_count: u64,
    part_count: usize,
}

impl PaneHeader {
    fn from_pane(pane: &Pane) -> Self {
        Self { start: pane.start, end: pane.end, record_count: pane.records, part_count: pane.parts.len() }
    }

    fn into_pane(self, parts: SmallVec<[PartialAggregate; 1]>) -> Pane {
        Pane { start: self.start, end: self.end, records: self.record_count, parts }
    }
}

impl WindowState {
    /// The index of the pane that holds a time, or else of where it would go.
    #[inline]
    pub fn find_pane_index(&self, time: Micros) -> usize {
        match self.panes.last() {
            Some(last) if last.start <= time => self.panes.len() - usize::from(time < last.end),
            _ => self.panes.partition_point(|pane| pane.end <= time),
        }
    }

    /// Finds or makes the pane for a record that is on time, counts the record in it, and returns its index.
    #[inline]
    pub fn assign_pane(&mut self, assigner: &WindowAssigner, time: Micros, watermark: Micros) -> usize {
        let mut index = self.find_pane_index(time);
        match assigner {
            WindowAssigner::Grid(grid) => {
                if self.panes.get(index).is_none_or(|pane| pane.start > time) {
                    let bounds = grid.get_pane_bounds(time);
                    self.panes.insert(index, Pane::new(bounds.start, bounds.end));
                    let due = grid.find_end_after(time.max(watermark));
                    self.due = Some(self.due.map_or(due, |earlier| earlier.min(due)));
                }
                self.invalidate_merges(grid, time);
            }
            WindowAssigner::Session { gap } => {
                if self.panes.get(index).is_none_or(|pane| pane.start >= time + gap) {
                    self.panes.insert(index, Pane::new(time, time + gap));
                }
                let joined = self.panes.get(index + 1).is_some_and(|next| next.start < time + gap);
                let joined = joined.then(|| self.panes.remove(index + 1));
                let pane = &mut self.panes[index];
                (pane.start, pane.end) = (pane.start.min(time), pane.end.max(time + gap));
                if let Some(next) = joined {
                    (pane.end, pane.records) = (pane.end.max(next.end), pane.records + next.records);
                    pane.parts.extend(next.parts);
                }
            }
            WindowAssigner::Count(count) => {
                if self.panes.last().is_none_or(|last| last.records >= (*count).into()) {
                    self.panes.insert(self.panes.len(), Pane::new(time, time));
                }
                index = self.panes.len() - 1;
                let pane = &mut self.panes[index];
                (pane.start, pane.end) = (pane.start.min(time), pane.end.max(time + 1));
            }
        }
        self.panes[index].records += 1;
        index
    }

    /// Counts a record in the pane at `index`, to which the last record was assigned, if it changes no other pane.
    #[inline]
    pub fn extend_pane(&mut self, assigner: &WindowAssigner, index: usize, time: Micros) -> bool {
        let next_start = self.panes.get(index + 1).map_or(Micros::MAX, |next| next.start);
        let pane = &mut self.panes[index];
        let is_inside = (pane.start..pane.end).contains(&time);
        match *assigner {
            WindowAssigner::Grid(_) if is_inside => {}
            WindowAssigner::Session { gap } if is_inside && time + gap <= next_start => {
                pane.end = pane.end.max(time + gap)
            }
            WindowAssigner::Count(count) if pane.records < count.into() => {
                (pane.start, pane.end) = (pane.start.min(time), pane.end.max(time + 1));
            }
            _ => return false,
        }
        pane.records += 1;
        true
    }

    /// Leaves the pane at `index` with one part.
    #[inline]
    pub fn replace_parts(&mut self, index: usize, accumulator: StateBytes) {
        let parts = &mut self.panes[index].parts;
        let old_byte_count: usize = parts.iter().map(|part| part.accumulator.len()).sum();
        self.accumulated_bytes = (self.accumulated_bytes + accumulator.len()).saturating_sub(old_byte_count);
        parts.truncate(1);
        parts[0].accumulator = accumulator;
    }

    /// The accumulator of the pane at `time` has changed.
    #[inline]
    pub fn invalidate_merges(&mut self, grid: &WindowGrid, time: Micros) {
        self.merge_cache.iter_mut().for_each(|cache| cache.invalidate(grid, time));
    }

    /// Appends what [`Self::undo_assignment`] needs to `undo_log`, before a record at `time` is assigned. Records do not
    /// move the bounds of tumbling and sliding windows, so those log nothing.
    #[inline]
    pub fn log_pane_layout(&self, assigner: &WindowAssigner, time: Micros, undo_log: &mut Vec<PaneLayout>) {
        let index = match assigner {
            WindowAssigner::Grid(_) => return,
            WindowAssigner::Session { .. } => self.find_pane_index(time),
            WindowAssigner::Count(count) => {
                self.panes.len() - usize::from(self.panes.last().is_some_and(|last| last.records < (*count).into()))
            }
        };
        let get_header = |index: usize| self.panes.get(index).map(PaneHeader::from_pane).unwrap_or_default();
        let (header, next_header) = (get_header(index), get_header(index + 1));
        undo_log.push(PaneLayout { index, pane_count: self.panes.len(), header, next_header });
    }

    /// Reverts the latest [`Self::assign_pane`] that is still in effect, whose record is at `time`.
    #[cold]
    pub fn undo_assignment(&mut self, time: Micros, layout: Option<PaneLayout>) {
        let index = layout.as_ref().map_or_else(|| self.find_pane_index(time), |layout| layout.index);
        self.panes[index].parts.iter_mut().for_each(|part| part.call_slot = None);
        match layout {
            None => self.panes[index].records -= 1,
            Some(layout) if self.panes.len() > layout.pane_count => _ = self.panes.remove(index),
            Some(PaneLayout { pane_count, header, next_header, .. }) => {
                let mut parts = std::mem::take(&mut self.panes[index].parts);
                if self.panes.len() < pane_count {
                    self.panes.insert(index + 1, next_header.into_pane(parts.drain(header.part_count..).collect()));
                }
                self.panes[index] = header.into_pane(parts);
            }
        }
    }

    /// The partial aggregate in `slot` of the current call, to which a record at `time` has been assigned.
    #[inline]
    pub fn find_part_by_slot(
        &mut self,
        assigner: &WindowAssigner,
        time: Micros,
        slot: u32,
    ) -> Option<&mut PartialAggregate> {
        let first = if matches!(assigner, WindowAssigner::Count(_)) { 0 } else { self.find_pane_index(time) };
        self.panes[first..].iter_mut().flat_map(|pane| &mut pane.parts).find(|part| part.call_slot == Some(slot))
    }

    #[inline]
    pub fn pop_front(&mut self) -> Option<Pane> {
        let pane = self.panes.pop_front()?;
        let bytes: usize = pane.parts.iter().map(|part| part.accumulator.len()).sum();
        self.accumulated_bytes = self.accumulated_bytes.saturating_sub(bytes);
        Some(pane)
    }

    /// Sets when a session or count window next closes. A sliding one's time is set as it goes.
    #[inline]
    pub fn update_due_time(&mut self, assigner: &WindowAssigner) {
        let first = self.panes.first();
        self.due = match assigner {
            WindowAssigner::Grid(_) => self.due,
            WindowAssigner::Session { .. } => first.map(|pane| pane.end),
            WindowAssigner::Count(count)
                if self.panes.len() > 1 || first.is_some_and(|pane| pane.records >= (*count).into()) =>
            {
                Some(Micros::MIN)
            }
            WindowAssigner::Count(_) => first.map(|_| Micros::MAX),
        };
    }
}

impl StateValue for WindowState {
    #[inline]
    fn is_empty(&self) -> bool {
        self.panes.is_empty()
    }

    #[inline]
    fn count_bytes(&self) -> usize {
        self.panes.len() * size_of::<Pane>() + self.accumulated_bytes
    }

    #[inline]
    fn get_earliest_timer(&self, kind: TimerKind) -> Option<Micros> {
        match kind {
            TimerKind::ProcessingTime => self.due.filter(|_| self.is_processing_time),
            TimerKind::EventTime if !self.early.is_empty() => Some(Micros::MIN),
            // The end of input closes processing-time windows too.
            TimerKind::EventTime if self.is_processing_time => self.due.map(|_| Micros::MAX),
            TimerKind::EventTime => self.due,
        }
    }

    fn encode(&self, output: &mut Vec<u8>) {
        put_serialized(self, output);
        output.extend(self.is_processing_time.then_some(1));
    }

    fn decode(bytes: &[u8]) -> anyhow::Result<Self> {
        let (state, trailing_bytes) = postcard::take_from_bytes(bytes)?;
        Ok(Self { is_processing_time: !trailing_bytes.is_empty(), ..state })
    }

    fn has_plugin_state(&self) -> bool {
        self.panes.iter().flat_map(|pane| &pane.parts).any(|part| !part.accumulator.is_empty())
    }

    fn convert_plugin_states(&mut self, convert: &mut StateUpgrade) -> anyhow::Result<()> {
        let parts = self.panes.iter_mut().flat_map(|pane| &mut pane.parts);
        for part in parts.filter(|part| !part.accumulator.is_empty()) {
            part.accumulator = StateBytes::from_slice(&convert(&part.accumulator)?);
        }
        Ok(())
    }

    fn describe(&self, format_state: StateFormatter) -> Map<String, Json> {
        let pane = |pane: &Pane| {
            let accumulators: Vec<_> = pane
                .accumulators()
                .map(|cell| if cell.is_empty() { Json::Null } else { format_state(&cell) })
                .collect();
            let (start, end) = (format_timestamp(pane.start), format_timestamp(pane.end));
            json!({ "start": start, "end": end, "records": pane.records, "accumulators": accumulators })
        };
        [("panes".to_owned(), self.panes.iter().map(pane).collect())].into_iter().collect()
    }
}
