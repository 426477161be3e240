//! The process step. The host owns each key's state and timers, passes them to the plugin with the key's rows, and
//! stores the result only if the call succeeds. The plugin writes entries of collections during the call, and those are
//! rolled back unless the call succeeds and their event is committed. A row that fails changes nothing.

mod entries;
pub mod state;
pub mod timers;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use self::entries::CallEntries;
use self::state::ProcessState;
use crate::execution::error_record::Errors;
use crate::execution::function_input::{FunctionInput, InputBatch, create_extra_columns};
use crate::execution::function_output::Emitter;
use crate::execution::keyed::operator::KeyedOperator;
use crate::execution::keyed::superstep::{Superstep, SuperstepMode, get_event_index};
use crate::execution::micro_batch::OperatorContext;
use crate::formats::Format;
use crate::functions::api::{Changes, Events, Failure, Fault, Records, Timer, TimerKind};
use crate::index::{EventIndex, NodeId, OperatorIndex};
use crate::metrics::tap::CollectionSample;
use crate::plan::{self, Binding, ChainedLoop, Node, Port};
use crate::record::{Batch, Column, Micros, RowMetadata};
use crate::state::backend::{KeyedStateBackend, assign_bytes};
use crate::state::context::StateContext;
use crate::state::table::StateTable;

/// A speculative run reports a state of up to this size after every row, so that it can be committed up to any row. A
/// larger state is reported only at the end of the run, whose valid rows are re-executed if it is interrupted.
const MAX_PER_ROW_STATE_BYTES: usize = 256;
/// A small state may grow during a run. Runs are shortened to keep the per-row reports below this size.
const MAX_REPORTED_BYTES: usize = 256 << 10;

pub struct Process {
    operator: OperatorIndex,
    node: Node,
    binding: Arc<Binding>,
    table: StateTable<ProcessState>,
    arguments: CallArguments,
    /// The states that this superstep's calls reported, and the event after which each applies.
    reported_states: Column,
    reported_events: Vec<EventIndex>,
    timer_changes: Vec<(EventIndex, Timer)>,
    /// The events of this superstep after which no state was reported.
    unreported_events: Vec<Range<EventIndex>>,
}

/// The arguments of a call other than its records. The buffers are reused.
#[derive(Default)]
struct CallArguments {
    kinds: Vec<u8>,
    slots: Vec<u32>,
    states: Column,
    broadcast_state: Option<Arc<[u8]>>,
}

impl CallArguments {
    fn create_events<'a>(&'a self, records: Records<'a>) -> Events<'a> {
        let Self { kinds, slots, states, broadcast_state } = self;
        Events { records, kinds, slots, states, shared: broadcast_state.as_ref() }
    }

    fn report_last_row(&mut self) {
        if let Some(kind) = self.kinds.last_mut() {
            *kind |= Events::REPORT;
        }
    }
}

impl Process {
    pub fn new(
        operator: OperatorIndex,
        id: NodeId,
        node: &Node,
        process: &plan::Process,
        context: &StateContext,
    ) -> Self {
        Self {
            operator,
            node: node.clone(),
            binding: process.function.clone(),
            table: StateTable::new(id, node, process.state, context),
            arguments: CallArguments::default(),
            reported_states: Column::default(),
            reported_events: Vec::new(),
            timer_changes: Vec::new(),
            unreported_events: Vec::new(),
        }
    }

    /// Removes the timers that fire in this superstep from their keys, and returns a row for each.
    fn remove_due_timers(
        &mut self,
        superstep: &Superstep,
        context: &OperatorContext,
    ) -> anyhow::Result<Option<InputBatch>> {
        let (mut row_metadata, mut values) = (Vec::new(), Column::default());
        for timer in superstep.due_timers.iter().filter(|timer| timer.operator == self.operator) {
            let event = &superstep.events[timer.event];
            self.table.update_with_entries(event.get_key_handle(), context.arena, context.now, |value, entries| {
                value.timers.remove((timer.kind, timer.time), context.arena.get_cell(event.key_cell), entries)
            })?;
            // The outputs of a processing-time timer take the current watermark as their time, so that they are not late.
            let time = if timer.kind == TimerKind::EventTime { timer.time } else { event.watermark };
            let time = if time == Micros::MAX { RowMetadata::NO_TIME } else { time };
            if values.is_empty() {
                row_metadata.reserve(superstep.due_timers.len());
                values.reserve(superstep.due_timers.len(), superstep.due_timers.len() * size_of::<Micros>());
            }
            row_metadata.push(superstep.create_timer_metadata(timer.event, time));
            values.push(&timer.time.to_le_bytes());
        }
        Ok((!values.is_empty()).then(|| {
            let batch = Batch { values: values.into(), row_metadata, ..Batch::new(Format::Bytes) };
            InputBatch { batch: Arc::new(batch), handler: None, is_timers: true }
        }))
    }

    fn gather_input(
        &mut self,
        superstep: &Superstep,
        context: &OperatorContext,
        errors: &mut Errors,
    ) -> anyhow::Result<FunctionInput> {
        let timers = self.remove_due_timers(superstep, context)?;
        let controls = InputBatch::list_controls(self.node.get_controls(), &superstep.ports);
        let records = self.node.inputs.iter().enumerate().flat_map(|(index, &port)| {
            let handler = self.node.get_handler_of_input(index);
            superstep.ports.get(port).iter().map(move |batch| InputBatch { handler, ..InputBatch::from_records(batch) })
        });
        Ok(FunctionInput::gather(&self.binding, timers.into_iter().chain(controls).chain(records), errors))
    }

    fn prepare_arguments(&mut self, input: &FunctionInput, rows: Range<usize>, superstep: &Superstep, now: Micros) {
        let arguments = &mut self.arguments;
        arguments.kinds.clear();
        arguments.slots.clear();
        arguments.states.clear();
        let is_speculative = superstep.mode == SuperstepMode::Speculative;
        let mut due_timers = superstep.due_timers.iter();
        // A report checks decimals and dates, so an overflow fails its row even if a later row would reverse it.
        let has_range_limits = self.binding.function.state.as_ref().and_then(Port::get_range_limited_schema).is_some();
        let (mut key_index, mut reports_each_row, mut unreported_event) = (None, false, None);
        for (row, metadata) in rows.clone().zip(&input.get_row_metadata()[rows]) {
            let (event_index, event) = (get_event_index(metadata), superstep.get_event(metadata));
            if key_index.replace(event.key_index) != Some(event.key_index) {
                arguments.report_last_row();
                // After a trap, a key's rows may span several calls.
                let is_same_key = |&last: &EventIndex| superstep.events[last].key_index == event.key_index;
                let state = if self.reported_events.last().is_some_and(is_same_key) {
                    self.reported_states.get(self.reported_states.len() - 1)
                } else {
                    self.table.record_access(event.key_index, now);
                    self.table.get(event.key_index).map_or(&[][..], |value| &value.state)
                };
                arguments.states.push(state);
                reports_each_row = (is_speculative || has_range_limits) && state.len() <= MAX_PER_ROW_STATE_BYTES;
                unreported_event = None;
            }
            let kind = match input.get_input_batch(row).0 {
                InputBatch { handler: Some(handler), .. } => Events::FIRST_CONTROL + *handler as u8,
                InputBatch { is_timers: false, .. } => Events::RECORD,
                InputBatch { is_timers: true, .. } => {
                    let timer = due_timers.find(|timer| timer.event == event_index);
                    timer.expect("timer rows are in the order of the due timers").kind.into()
                }
            };
            // Controls cannot be re-executed, because the superstep has taken them off their queue.
            let is_reported = reports_each_row || (is_speculative && !event.is_row);
            arguments.kinds.push(if is_reported { kind | Events::REPORT } else { kind });
            if is_speculative && !is_reported {
                self.unreported_events
                    .extend(unreported_event.replace(event_index).map(|previous| previous..event_index));
            }
            arguments.slots.push(arguments.states.len() as u32 - 1);
        }
        arguments.report_last_row();
    }

    fn call_function(
        &mut self,
        input: &FunctionInput,
        rows: Range<usize>,
        emitter: &mut Emitter,
        superstep: &Superstep,
        context: &mut OperatorContext,
    ) -> Result<Vec<Failure>, Fault> {
        self.prepare_arguments(input, rows.clone(), superstep, context.now);
        let events = self.arguments.create_events(input.create_records(rows.clone(), context));
        let (collections, row_metadata) = (&self.binding.function.collections, &input.get_row_metadata()[rows.clone()]);
        let mut entries =
            CallEntries::new(&mut self.table.entries, collections, row_metadata, superstep, context.arena);
        let slots = &self.arguments.slots;
        let shares_state =
            |row: usize| slots.get(row + 1) == Some(&slots[row]) || (row > 0 && slots[row - 1] == slots[row]);
        let mut result = context.functions.process(&self.binding, &events, entries.get_access());
        if let Ok(changes) = &mut result
            && let Err(fault) = input.merge_kept_fields(rows.start, &mut changes.outputs)
        {
            result = Err(fault);
        }
        let fault = match result {
            Ok(changes)
                if changes.outputs.failures.iter().any(|failure| entries.has_writes() || shares_state(failure.row)) =>
            {
                Fault::RowsFailed(changes.outputs.failures)
            }
            Ok(changes) => return Ok(self.record_changes(changes, row_metadata, emitter, context)?),
            Err(fatal @ Fault::Fatal(_)) => return Err(fatal),
            Err(fault) => fault,
        };
        entries.roll_back()?;
        Err(fault)
    }

    /// Emits a call's outputs, and buffers its states and timers for the commit. Returns the rows that failed.
    fn record_changes(
        &mut self,
        changes: Changes,
        row_metadata: &[RowMetadata],
        emitter: &mut Emitter,
        context: &mut OperatorContext,
    ) -> anyhow::Result<Vec<Failure>> {
        let failures = emitter.add(changes.outputs, row_metadata, context)?;
        let has_succeeded = |row: u32| failures.binary_search_by_key(&(row as usize), |failure| failure.row).is_err();
        for (state, &row) in changes.states.iter().zip(&changes.state_rows).filter(|(_, row)| has_succeeded(**row)) {
            self.reported_states.push(state);
            self.reported_events.push(get_event_index(&row_metadata[row as usize]));
        }
        let timers = changes.timers.into_iter().filter(|timer| has_succeeded(timer.row));
        self.timer_changes.extend(timers.map(|timer| (get_event_index(&row_metadata[timer.row as usize]), timer)));
        Ok(failures)
    }
}

impl KeyedOperator for Process {
    fn run(&mut self, superstep: &mut Superstep, context: &mut OperatorContext) -> anyhow::Result<()> {
        let (binding, mut errors) = (self.binding.clone(), Errors::default());
        let input = self.gather_input(superstep, context, &mut errors)?;
        if !input.is_empty() {
            let mut emitter = Emitter::new(&binding, None);
            input.call(&mut errors, |rows| self.call_function(&input, rows, &mut emitter, superstep, context))?;
            emitter.emit(&self.node, &mut superstep.ports);
        }
        for &(event, timer) in &self.timer_changes {
            if timer.kind == TimerKind::EventTime && !timer.cancel {
                superstep.record_timer(event, timer.time);
            }
        }
        for events in self.unreported_events.drain(..) {
            superstep.events[events].iter_mut().for_each(|event| event.has_state_report = false);
        }
        let (report_count, report_bytes) = (self.reported_states.len(), self.reported_states.data().len());
        if superstep.mode == SuperstepMode::Speculative
            && report_count > self.arguments.states.len()
            && report_bytes > MAX_REPORTED_BYTES
        {
            superstep.max_run_length = superstep.max_run_length.min(MAX_REPORTED_BYTES * report_count / report_bytes);
        }
        errors.emit(&self.node, context.arena, &mut superstep.ports);
        Ok(())
    }

    fn run_chained(
        &mut self,
        chain: &ChainedLoop,
        superstep: &mut Superstep,
        context: &mut OperatorContext,
    ) -> anyhow::Result<Option<usize>> {
        let (mut emitter, mut errors) = (Emitter::new(&chain.process, None), Errors::default());
        let input = self.gather_input(superstep, context, &mut errors)?;
        self.prepare_arguments(&input, 0..input.len(), superstep, context.now);
        let mut records = input.create_records(0..input.len(), context);
        for binding in chain.list_bindings().skip(1) {
            for column in create_extra_columns(&binding.function, input.get_row_metadata(), context) {
                if records.extra.iter().all(|(name, _)| *name != column.0) {
                    records.extra.push(column);
                }
            }
        }
        let (collections, row_metadata) = (&self.binding.function.collections, input.get_row_metadata());
        let mut entries =
            CallEntries::new(&mut self.table.entries, collections, row_metadata, superstep, context.arena);
        let (changes, control_count) =
            match context.functions.run_chain(chain, &self.arguments.create_events(records), entries.get_access()) {
                Ok(Some(result)) => result,
                Err(Fault::Fatal(error)) => return Err(error),
                Ok(None) | Err(Fault::Trap { .. } | Fault::RowsFailed(_)) => return entries.roll_back().map(|()| None),
            };
        self.record_changes(changes, row_metadata, &mut emitter, context)?;
        emitter.emit(&self.node, &mut superstep.ports);
        errors.emit(&self.node, context.arena, &mut superstep.ports);
        Ok(Some(control_count))
    }

    fn commit(&mut self, superstep: &mut Superstep, context: &mut OperatorContext) -> anyhow::Result<()> {
        self.table.entries.commit(|event| superstep.events[event].is_committed)?;
        let mut last_key = None;
        // In reverse, because only a key's last committed state is stored.
        for (index, &event) in self.reported_events.iter().enumerate().rev() {
            let event = &superstep.events[event];
            if event.is_committed && last_key.replace(event.key_index) != Some(event.key_index) {
                let state = self.reported_states.get(index);
                self.table.update(event.get_key_handle(), context.arena, context.now, |value| {
                    assign_bytes(&mut value.state, state)
                });
            }
        }
        for (event, Timer { kind, time, cancel, .. }) in self.timer_changes.drain(..) {
            let event = &superstep.events[event];
            if event.is_committed && (cancel || !event.is_closing) {
                let (key, now) = (context.arena.get_cell(event.key_cell), context.now);
                self.table.update_with_entries(event.get_key_handle(), context.arena, now, |value, entries| {
                    match cancel {
                        true => value.timers.remove((kind, time), key, entries),
                        false => value.timers.insert((kind, time), key, entries),
                    }
                })?;
            }
        }
        self.reported_states.clear();
        self.reported_events.clear();
        Ok(())
    }

    fn get_state_backend(&mut self) -> Option<&mut dyn KeyedStateBackend> {
        Some(&mut self.table)
    }

    fn sample_collections(&mut self, key: &[u8]) -> anyhow::Result<BTreeMap<String, CollectionSample>> {
        entries::sample_collections(&mut self.table.entries, &self.binding.function.collections, key)
    }

    fn set_broadcast_state(&mut self, state: Arc<[u8]>) {
        self.arguments.broadcast_state = Some(state);
    }
}
