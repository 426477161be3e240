//! Finds the windows that must emit a result, because they close or an early trigger fires, and plans their merges.

use std::borrow::Cow;

use super::assigner::WindowAssigner;
use super::merge_plan::{MergePlan, Operand};
use super::merge_tree::{CacheUpdate, MAX_UNCACHED_PANES};
use super::pane_list::Pane;
use super::select::{DistinctCounts, KeyWindows, SelectAggregator, count_continuing_values};
use crate::execution::error_record::{Errors, Failed};
use crate::execution::function_input::{bisect_failures, create_extra_columns};
use crate::execution::function_output::Emitter;
use crate::execution::keyed::superstep::Superstep;
use crate::execution::micro_batch::OperatorContext;
use crate::formats::Format;
use crate::functions::api::{Failure, Records};
use crate::index::EventIndex;
use crate::plan::{Binding, Node};
use crate::record::{Column, Micros, RowMetadata};

/// A window that must emit a result.
pub struct DueWindow {
    pub event: EventIndex,
    pub start: Micros,
    pub end: Micros,
    pub accumulator: Operand,
    /// For overlapping windows: what the later panes add to each distinct count.
    pub continuing_counts: DistinctCounts,
}

impl DueWindow {
    fn new(event: EventIndex, start: Micros, end: Micros, accumulator: Operand) -> Self {
        Self { event, start, end, accumulator, continuing_counts: DistinctCounts::new() }
    }

    /// A count window of records with no time has none.
    #[inline]
    pub fn has_time(&self) -> bool {
        self.start != RowMetadata::NO_TIME
    }

    /// A result's time is its window's last instant.
    #[inline]
    pub fn create_metadata(&self, superstep: &Superstep) -> RowMetadata {
        superstep.create_timer_metadata(self.event, if self.has_time() { self.end - 1 } else { RowMetadata::NO_TIME })
    }
}

/// The windows that one superstep closes or reads early.
#[derive(Default)]
pub struct DueWindows {
    pub windows: Vec<DueWindow>,
    pub merges: MergePlan,
    /// Each with its key's event.
    pub cache_updates: Vec<(EventIndex, CacheUpdate)>,
}

impl DueWindows {
    /// Returns the window's end if that is an event time.
    #[inline]
    pub fn close_next_window(
        &mut self,
        windows: &mut KeyWindows,
        aggregator: Option<&SelectAggregator>,
        event: EventIndex,
    ) -> anyhow::Result<Option<Micros>> {
        let (Some(end), previous_count) = (windows.state.due, self.windows.len()) else { return Ok(None) };
        aggregator.map_or(Ok(()), |aggregator| aggregator.release_closing_panes(windows))?;
        let (state, assigner) = (&mut *windows.state, windows.assigner);
        match assigner.get_overlapping_grid() {
            Some(grid) => {
                let panes = &state.panes[..state.panes.partition_point(|pane| pane.start < end)];
                // A pane whose every record failed gives no result.
                if panes.iter().any(|pane| pane.records > 0) {
                    // The cache is updated after the merges, so it serves one window of a key in each superstep.
                    let has_pending_update = self.cache_updates.last().is_some_and(|(updated, _)| *updated == event);
                    let accumulator = if panes.len() <= MAX_UNCACHED_PANES || has_pending_update {
                        state.merge_cache = None;
                        self.merges.add_fold(panes.iter().flat_map(Pane::accumulators))
                    } else {
                        let cache = state.merge_cache.get_or_insert_default();
                        let (accumulator, update) = cache.plan_window(grid, panes, end, &mut self.merges);
                        self.cache_updates.push((event, update));
                        accumulator
                    };
                    self.windows.push(DueWindow::new(event, grid.get_start(end), end, accumulator));
                }
                let next_start = grid.get_next_start(end);
                while state.panes.first().is_some_and(|pane| pane.start < next_start) {
                    state.pop_front();
                }
            }
            None => {
                if let Some(pane) = state.pop_front().filter(|pane| pane.records > 0) {
                    let accumulator = self.merges.add_fold(pane.parts.into_iter().map(|part| part.accumulator));
                    self.windows.push(DueWindow::new(event, pane.start, pane.end, accumulator));
                }
            }
        }
        if let WindowAssigner::Grid(grid) = assigner {
            state.due = state.panes.first().map(|pane| grid.find_end_after(pane.start.max(end)));
        }
        state.update_due_time(assigner);
        self.count_continuing_values(previous_count, windows, aggregator)?;
        Ok((self.windows.len() > previous_count && !matches!(assigner, WindowAssigner::Count(_))).then_some(end))
    }

    /// Completes the distinct counts of the due windows from `first_index` on, which belong to the key of `windows`.
    #[inline]
    fn count_continuing_values(
        &mut self,
        first_index: usize,
        windows: &KeyWindows,
        aggregator: Option<&SelectAggregator>,
    ) -> anyhow::Result<()> {
        let distinct_count = aggregator.map_or(0, |aggregator| aggregator.distinct_count);
        if distinct_count > 0 && windows.assigner.get_overlapping_grid().is_some() {
            for window in &mut self.windows[first_index..] {
                window.continuing_counts = count_continuing_values(windows.state, window.end, distinct_count)?;
            }
        }
        Ok(())
    }

    /// Adds the open windows that hold the records that fired the early trigger.
    pub fn add_early_results(
        &mut self,
        key_windows: &mut KeyWindows,
        aggregator: Option<&SelectAggregator>,
        watermark: Micros,
        event: EventIndex,
    ) -> anyhow::Result<()> {
        let (state, assigner, previous_count) = (&mut *key_windows.state, key_windows.assigner, self.windows.len());
        let mut windows = Vec::new();
        for time in std::mem::take(&mut state.early) {
            let pane = |index: usize| state.panes.get(index).map(|pane| (pane.start, pane.end, index..index + 1));
            match assigner {
                WindowAssigner::Grid(grid) => {
                    let first_end = grid.find_end_after(time.max(watermark));
                    let ends = std::iter::successors(Some(first_end), |&end| Some(grid.find_end_after(end)));
                    let bounds = ends.map(|end| (grid.get_start(end), end)).take_while(|&(start, _)| start <= time);
                    windows
                        .extend(bounds.map(|(start, end)| {
                            (start, end, state.find_pane_index(start)..state.find_pane_index(end))
                        }));
                }
                WindowAssigner::Session { .. } => windows.extend(pane(state.find_pane_index(time))),
                // A full window is about to give its result anyway.
                WindowAssigner::Count(count)
                    if state.panes.last().is_some_and(|last| last.records >= (*count).into()) => {}
                WindowAssigner::Count(_) => windows.extend(pane(state.panes.len().saturating_sub(1))),
            }
        }
        windows.sort_by_key(|(start, ..)| *start);
        windows.dedup();
        for (start, end, panes) in windows {
            let accumulator = self.merges.add_fold(state.panes[panes].iter().flat_map(Pane::accumulators));
            self.windows.push(DueWindow::new(event, start, end, accumulator));
        }
        self.count_continuing_values(previous_count, key_windows, aggregator)
    }
}

/// Calls the aggregate function's `finish` on each window, and emits its outputs.
pub fn emit_results(
    node: &Node,
    binding: &Binding,
    mut due: Vec<DueWindow>,
    merges: &MergePlan,
    superstep: &mut Superstep,
    context: &mut OperatorContext,
) -> anyhow::Result<()> {
    let mut errors = Errors::default();
    let format = binding.function.state.as_ref().map_or(Format::Bytes, |port| port.format());
    let metadata = |due: &DueWindow| due.create_metadata(superstep);
    let mut fail = |due: &DueWindow, cause: String| {
        let value = merges.get_accumulator(due.accumulator).to_vec();
        errors.add(Failed {
            position: (0, 0),
            metadata: metadata(due),
            format: format.clone(),
            value,
            handler: Some("timer".into()),
            cause,
        });
    };
    due.retain(|due| merges.get_failure(due.accumulator).inspect(|cause| fail(due, cause.to_string())).is_none());
    let row_metadata: Vec<_> = due.iter().map(metadata).collect();
    let mut emitter = Emitter::new(binding, None);
    let failures = bisect_failures(due.len(), |rows| {
        let (due, row_metadata) = (&due[rows.clone()], &row_metadata[rows]);
        let mut extra = create_extra_columns(&binding.function, row_metadata, context);
        if !binding.function.reads("key") {
            extra.push(("key", row_metadata.iter().map(|metadata| context.arena.get_cell(metadata.key)).collect()));
        }
        let mut windows = Column::with_capacity(due.len(), due.len() * 16);
        for due in due {
            let bounds = [due.start.to_le_bytes(), due.end.to_le_bytes()];
            windows.push(if due.has_time() { bounds.as_flattened() } else { &[] });
        }
        extra.push(("window", windows));
        let values = Cow::Owned(due.iter().map(|due| merges.get_accumulator(due.accumulator)).collect());
        let outputs = context.functions.finish(binding, &Records { values, extra })?;
        Ok(emitter.add(outputs, row_metadata, context)?)
    })?;
    failures.into_iter().for_each(|Failure { row, cause }| fail(&due[row], cause));
    emitter.emit(node, &mut superstep.ports);
    errors.emit(node, context.arena, &mut superstep.ports);
    Ok(())
}
