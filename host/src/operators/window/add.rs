//! Adds committed records to their panes, with a plugin's aggregate function or with the built-in aggregates.

use std::ops::Range;

use super::Window;
use super::clock::Clock;
use super::select::{KeyWindows, PartialRecord};
use crate::execution::function_input::FunctionInput;
use crate::execution::keyed::superstep::Superstep;
use crate::execution::micro_batch::OperatorContext;
use crate::functions::api::Fault;
use crate::record::{Column, RowMetadata};
use crate::state::backend::StateBytes;

impl Window {
    /// Adds `rows` to their panes in one call. If the call fails, no window changes. `early_requests` is ascending, and
    /// has the rows that fire the early trigger.
    pub(super) fn add_with_plugin(
        &mut self,
        function_input: &FunctionInput,
        rows: Range<usize>,
        early_requests: &[usize],
        superstep: &Superstep,
        context: &mut OperatorContext,
    ) -> Result<(), Fault> {
        let (assigner, row_metadata) = (&self.assigner, &function_input.get_row_metadata()[rows.clone()]);
        let (clock, now) = (self.clock, context.now);
        let get_time = |metadata: &RowMetadata| clock.get_record_time(metadata, now);
        let mut undo_log = Vec::new();
        let keys =
            || row_metadata.chunk_by(|a, b| superstep.get_event(a).key_index == superstep.get_event(b).key_index);
        let (mut slots, mut accumulators) = (
            Vec::with_capacity(row_metadata.len()),
            Column::with_capacity(row_metadata.len(), 16 * row_metadata.len()),
        );
        for key_rows in keys() {
            let event = superstep.get_event(&key_rows[0]);
            self.table.update(event.get_key_handle(), context.arena, context.now, |state| {
                state.is_processing_time = clock == Clock::ProcessingTime;
                for metadata in key_rows {
                    state.log_pane_layout(assigner, get_time(metadata), &mut undo_log);
                    let index = state.assign_pane(
                        assigner,
                        get_time(metadata),
                        clock.get_closed_until(superstep.get_event(metadata), now),
                    );
                    let pane = &mut state.panes[index];
                    let last = pane.parts.len() - 1;
                    let part = &mut pane.parts[last];
                    slots.push(*part.call_slot.get_or_insert_with(|| {
                        accumulators.push(&part.accumulator);
                        accumulators.len() as u32 - 1
                    }));
                }
            });
        }
        let input = function_input.create_records(rows.clone(), context);
        let accumulators =
            context.functions.add(&self.plan.function, &input, &slots, &accumulators).inspect_err(|_| {
                for metadata in row_metadata.iter().rev() {
                    self.table.update(
                        superstep.get_event(metadata).get_key_handle(),
                        context.arena,
                        context.now,
                        |state| {
                            state.undo_assignment(get_time(metadata), undo_log.pop());
                        },
                    );
                }
            })?;
        let early_requests = &early_requests[early_requests.partition_point(|&row| row < rows.start)..];
        let mut early_indices = early_requests.iter().map(|row| row - rows.start).peekable();
        let mut indices = 0..0;
        for key_rows in keys() {
            let event = superstep.get_event(&key_rows[0]);
            indices = indices.end..indices.end + key_rows.len();
            self.table.update(event.get_key_handle(), context.arena, context.now, |state| {
                while let Some(index) = early_indices.next_if(|index| indices.contains(index)) {
                    state.early.push(get_time(&row_metadata[index]));
                }
                for index in indices.clone().filter(|&index| index == indices.start || slots[index] != slots[index - 1])
                {
                    if let Some(part) = state.find_part_by_slot(assigner, get_time(&row_metadata[index]), slots[index])
                    {
                        let before = part.accumulator.len();
                        part.accumulator = StateBytes::from_slice(accumulators.get(slots[index] as usize));
                        part.call_slot = None;
                        let after = part.accumulator.len();
                        state.accumulated_bytes = (state.accumulated_bytes + after).saturating_sub(before);
                    }
                }
                state.update_due_time(assigner);
            });
        }
        Ok(())
    }

    /// `on_time` has the rows of `partials` to add, each with whether it fires the early trigger.
    pub(super) fn add_partials(
        &mut self,
        partials: &FunctionInput,
        on_time: &[(usize, bool)],
        superstep: &Superstep,
        context: &OperatorContext,
    ) -> anyhow::Result<()> {
        let Self { aggregator: Some(aggregator), assigner, table, clock, .. } = self else { return Ok(()) };
        let (row_metadata, values, now) = (partials.get_row_metadata(), partials.get_values(), context.now);
        let get_event = |row: usize| superstep.get_event(&row_metadata[row]);
        let mut records = Vec::new();
        for key_rows in on_time.chunk_by(|left, right| get_event(left.0).key_index == get_event(right.0).key_index) {
            records.clear();
            records.extend(key_rows.iter().map(|&(row, _)| PartialRecord {
                partials: values.get(row),
                time: clock.get_record_time(&row_metadata[row], now),
                closed_until: clock.get_closed_until(get_event(row), now),
            }));
            let handle = get_event(key_rows[0].0).get_key_handle();
            table.update_with_entries(handle, context.arena, now, |state, entries| {
                state.is_processing_time = *clock == Clock::ProcessingTime;
                let key = context.arena.get_cell(handle.cell);
                aggregator.add_records(&mut KeyWindows { key, state, entries, assigner }, &records)?;
                let early_records = records.iter().zip(key_rows).filter(|(_, (_, fires_early))| *fires_early);
                state.early.extend(early_records.map(|(record, _)| record.time));
                state.update_due_time(assigner);
                anyhow::Ok(())
            })?;
        }
        Ok(())
    }
}
