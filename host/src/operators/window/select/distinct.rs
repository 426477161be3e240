//! The sets of `count(distinct …)`, which are in the entry store. A record costs a few entry operations, whatever the size of
//! a set and however many windows hold the record.
//!
//! Unless windows overlap, each pane has a set. If they do, each value has *spans*: ranges of panes such that a window
//! holds the value exactly if it intersects one of them. No window intersects two, so a window's count is the number of
//! spans that end in it or later, less those that start after it. Each pane counts the spans that start and end in it, and
//! has the set of the values whose span ends there, which expire with it.

use smallvec::SmallVec;

use super::KeyWindows;
use super::accumulator::{Accumulator, DistinctCounter};
use crate::index::CollectionIndex;
use crate::operators::window::assigner::WindowGrid;
use crate::operators::window::panes::WindowState;
use crate::record::Micros;
use crate::state::backend::StateBytes;
use crate::state::entry_store::{EntryStore, INTERNAL_NAME_PREFIX, ScanRange};

/// How many values are read at a time when a set is moved or expired.
const PAGE_LENGTH: usize = 1024;

/// One number for each `count(distinct …)`.
pub type DistinctCounts = SmallVec<[i64; 2]>;

/// Encoded values for one `count(distinct …)`.
pub type DistinctValues<'a> = SmallVec<[&'a [u8]; 8]>;

/// The starts of a span's first and last pane. A value's spans are ascending.
type Spans = SmallVec<[[Micros; 2]; 2]>;

/// The sets of one `count(distinct …)` of one key.
pub struct DistinctSets<'a, 'w> {
    windows: &'a mut KeyWindows<'w>,
    distinct_index: usize,
}

/// The number of spans that start before `end` and end at or after it. The module's comment says why they count.
#[inline]
pub fn count_continuing_values(
    state: &WindowState,
    end: Micros,
    distinct_count: usize,
) -> anyhow::Result<DistinctCounts> {
    let mut counts = DistinctCounts::from_elem(0, distinct_count);
    for pane in &state.panes[state.find_pane_index(end)..] {
        for (count, counter) in counts.iter_mut().zip(Accumulator::parse(&pane.parts[0].accumulator)?.list_counters()) {
            *count += counter.ending_span_count - counter.starting_span_count;
        }
    }
    Ok(counts)
}

/// Calls `visit` on each value of `set`, and then clears it.
fn drain_set(
    entries: &mut EntryStore,
    set: CollectionIndex,
    mut visit: impl FnMut(&mut EntryStore, &[u8]) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (mut page, mut start) = (Vec::new(), Vec::new());
    loop {
        entries.scan(set, ScanRange { start: &start, ..ScanRange::default() }, |value, _| {
            page.push(StateBytes::from_slice(value));
            page.len() < PAGE_LENGTH
        })?;
        page.iter().try_for_each(|value| visit(entries, value))?;
        let Some(last) = page.get(PAGE_LENGTH - 1) else { break };
        start = [&last[..], &[0]].concat();
        page.clear();
    }
    entries.clear(set);
    Ok(())
}

fn read_spans(entries: &mut EntryStore, span_map: CollectionIndex, value: &[u8]) -> anyhow::Result<Spans> {
    let bytes = entries.get(span_map, value)?.unwrap_or_default();
    let (spans, _) = bytes.as_chunks().0.as_chunks();
    Ok(spans.iter().map(|span: &[[u8; 8]; 2]| span.map(Micros::from_le_bytes)).collect())
}

fn write_spans(
    entries: &mut EntryStore,
    span_map: CollectionIndex,
    value: &[u8],
    spans: &[[Micros; 2]],
) -> anyhow::Result<()> {
    let bytes: StateBytes = spans.as_flattened().iter().flat_map(|time| time.to_le_bytes()).collect();
    if spans.is_empty() { entries.remove(span_map, value) } else { entries.put(span_map, value, &bytes) }.map(drop)
}

impl<'a, 'w> DistinctSets<'a, 'w> {
    pub fn new(windows: &'a mut KeyWindows<'w>, distinct_index: usize) -> Self {
        Self { windows, distinct_index }
    }

    fn open_span_map(&mut self) -> anyhow::Result<CollectionIndex> {
        self.windows.entries.open(self.windows.key, &[INTERNAL_NAME_PREFIX, b'd', self.distinct_index as u8])
    }

    fn open_set(&mut self, set_id: i64) -> anyhow::Result<CollectionIndex> {
        let mut name = StateBytes::from_slice(&[INTERNAL_NAME_PREFIX, b'd', self.distinct_index as u8]);
        name.extend_from_slice(&set_id.to_le_bytes());
        self.windows.entries.open(self.windows.key, &name)
    }

    fn get_counter(&self, pane_index: usize) -> anyhow::Result<DistinctCounter> {
        let accumulator = &self.windows.state.panes[pane_index].parts[0].accumulator;
        Ok(Accumulator::parse(accumulator)?.get_counter(self.distinct_index))
    }

    fn open_pane_set(&mut self, pane_index: usize) -> anyhow::Result<CollectionIndex> {
        self.open_set(self.get_counter(pane_index)?.set_id)
    }

    fn add_spans(&mut self, pane_index: usize, starting_count: i64, ending_count: i64) -> anyhow::Result<()> {
        let counter = self.get_counter(pane_index)?.add_spans(starting_count, ending_count);
        counter.write(self.distinct_index, &mut self.windows.state.panes[pane_index].parts[0].accumulator);
        Ok(())
    }

    #[inline]
    pub fn insert_values(&mut self, pane_index: usize, values: &mut DistinctValues) -> anyhow::Result<()> {
        let set = self.open_pane_set(pane_index)?;
        if let Some(grid) = self.windows.assigner.get_overlapping_grid() {
            let span_map = self.open_span_map()?;
            return values.iter().try_for_each(|value| self.extend_spans(grid, pane_index, [span_map, set], value));
        }
        self.windows.entries.drop_resident_keys(set, values);
        let mut new_count = 0;
        for value in values {
            // Writing a value again would put it in the next checkpoint.
            if self.windows.entries.get(set, value)?.is_none() {
                new_count += i64::from(self.windows.entries.put(set, value, &[])?);
            }
        }
        self.add_spans(pane_index, new_count, new_count)
    }

    /// Makes a span of `value` cover the pane at `pane_index`, whose set is `set`.
    fn extend_spans(
        &mut self,
        grid: &WindowGrid,
        pane_index: usize,
        [span_map, set]: [CollectionIndex; 2],
        value: &[u8],
    ) -> anyhow::Result<()> {
        let time = self.windows.state.panes[pane_index].start;
        let mut spans = read_spans(self.windows.entries, span_map, value)?;
        let index = spans.partition_point(|&[_, last]| last < time);
        if spans.get(index).is_some_and(|&[first, _]| first <= time) {
            return Ok(());
        }
        let (mut span, mut replaced) = ([time, time], index..index);
        match spans[..index].last().filter(|&&[_, last]| !grid.has_window_between(last, time)) {
            Some(&[first, last]) => {
                let previous_index = self.windows.state.find_pane_index(last);
                let previous_set = self.open_pane_set(previous_index)?;
                self.windows.entries.remove(previous_set, value)?;
                self.add_spans(previous_index, 0, -1)?;
                self.windows.state.invalidate_merges(grid, last);
                (span[0], replaced.start) = (first, index - 1);
            }
            None => self.add_spans(pane_index, 1, 0)?,
        }
        match spans.get(index).filter(|&&[first, _]| !grid.has_window_between(time, first)) {
            Some(&[first, last]) => {
                self.add_spans(self.windows.state.find_pane_index(first), -1, 0)?;
                (span[1], replaced.end) = (last, index + 1);
            }
            None => {
                self.windows.entries.put(set, value, &[])?;
                self.add_spans(pane_index, 0, 1)?;
            }
        }
        spans.drain(replaced.clone());
        spans.insert(replaced.start, span);
        write_spans(self.windows.entries, span_map, value, &spans)
    }

    /// Moves the smaller set into the larger, and returns the counter of the union.
    pub fn unite_sets(&mut self, left: DistinctCounter, right: DistinctCounter) -> anyhow::Result<DistinctCounter> {
        let (smaller, larger) =
            if left.ending_span_count < right.ending_span_count { (left, right) } else { (right, left) };
        let (source, target, mut new_count) = (self.open_set(smaller.set_id)?, self.open_set(larger.set_id)?, 0);
        drain_set(self.windows.entries, source, |entries, value| {
            entries.put(target, value, &[]).map(|is_new| new_count += i64::from(is_new))
        })?;
        Ok(larger.add_spans(new_count, new_count))
    }

    pub fn release_closing_panes(&mut self) -> anyhow::Result<()> {
        let Some((grid, end)) = self.windows.assigner.get_overlapping_grid().zip(self.windows.state.due) else {
            let set = self.open_pane_set(0)?;
            self.windows.entries.clear(set);
            return Ok(());
        };
        let span_map = self.open_span_map()?;
        for pane_index in 0..self.windows.state.find_pane_index(grid.get_next_start(end)) {
            let set = self.open_pane_set(pane_index)?;
            drain_set(self.windows.entries, set, |entries, value| {
                let spans = read_spans(entries, span_map, value)?;
                write_spans(entries, span_map, value, spans.get(1..).unwrap_or_default())
            })?;
        }
        Ok(())
    }
}
