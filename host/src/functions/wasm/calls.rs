//! The calls of the five roles. `wit/plugin.wit` says what they mean.

use std::borrow::Cow;
use std::sync::Arc;

use wasmtime::{ensure, format_err};

use super::bindings::eddy::plugin::types::ColumnResult;
use super::bindings::exports::eddy::plugin::{aggregate, chain, lookup, process};
use super::entries::EntryScope;
use super::instances::{Instance, PluginInstances};
use super::packed_indices::{pack_slots, unpack_rows};
use super::wire;
use super::wire::{
    Lowered, check_rows, column_param, extra_params, lift_failures, lift_outputs, lift_states, records_param,
};
use crate::functions::api::{
    Actions, AggregateFunctions, Changes, ConvertFunctions, EntryAccess, Events, Failure, Fault, LookupFunctions,
    Outcome, Outputs, ProcessFunctions, Records, Reply, Request, Timer, TimerKind, TriggerFunctions, TriggerResults,
};
use crate::functions::expression;
use crate::plan::{Binding, ChainedLoop, Function, Port};
use crate::record::Column;

struct AggregateResult {
    accumulators: Column,
    pub failures: Vec<Failure>,
}

fn get_interface<T>(interface: &Option<T>) -> wasmtime::Result<&T> {
    interface.as_ref().ok_or_else(|| format_err!("it lacks the interface of this role"))
}

fn create_row_fault(failure: Failure) -> Fault {
    Fault::RowsFailed(vec![failure])
}

fn lower_input<'a>(function: &Function, port: &Port, input: &'a Records) -> Result<Lowered<'a>, Fault> {
    wire::lower_records(function, &[Some(port)], |_| 0, input).map_err(create_row_fault)
}

/// A state that cannot be lowered belongs to no single row, so the fault makes the caller bisect the rows.
fn lower_states<'a>(function: &Function, port: &Option<Port>, states: &'a Column) -> Result<Cow<'a, Column>, Fault> {
    wire::lower_states(function, port.as_ref(), states).map_err(|failure| {
        let cause = format!("the saved state cannot be handed to the plugin: {}", failure.cause);
        Fault::Trap { cause, was_fresh: true, timed_out: false }
    })
}

impl PluginInstances {
    fn call_with_events<T>(
        &mut self,
        binding: &Binding,
        events: &Events,
        entries: Option<&mut dyn EntryAccess>,
        call: impl FnOnce(&mut Instance, u32, process::Events) -> wasmtime::Result<T>,
    ) -> Result<T, Fault> {
        let function = &binding.function;
        let mut ports = smallvec::SmallVec::<[_; 8]>::from_slice(&[Some(&function.input), None, None]);
        ports.extend(function.controls.iter().map(|handler| Some(&handler.port)));
        let port_of = |row: usize| (events.kinds[row] & !Events::REPORT) as usize;
        let mut input = wire::lower_records(function, &ports, port_of, &events.records).map_err(create_row_fault)?;
        let slots = pack_slots(function, events.slots, &mut input);
        let (states, extra) = (lower_states(function, &function.state, events.states)?, extra_params(&input));
        self.call(binding, |guest, handle| {
            if let Some(shared) = events.shared.filter(|_| function.shared.is_some())
                && guest.replace_broadcast_state(binding, shared)
            {
                let shared = [shared].into_iter().collect();
                let shared = wire::lower_states(function, function.shared.as_ref(), &shared);
                let shared = shared.map_err(|failure| wasmtime::Error::msg(failure.cause))?;
                get_interface(&guest.process)?.call_set_shared(&mut guest.store, handle, shared.data())?;
            }
            let (records, states) = (records_param(&input.values, &extra), column_param(&states));
            let input = process::Events { records, kinds: events.kinds, slots, states };
            match entries {
                Some(entries) => EntryScope::new(entries, &function.collections, events.kinds.len())
                    .enter(|| call(guest, handle, input)),
                None => call(guest, handle, input),
            }
        })
    }
}

impl ConvertFunctions for PluginInstances {
    fn convert(&mut self, binding: &Binding, input: &Records) -> Result<Outputs, Fault> {
        if let Some(function) = &binding.expression {
            return expression::convert_rows(function, input, self);
        }
        let (function, rows) = (&binding.function, input.values.len());
        let input = lower_input(function, &function.input, input)?;
        let extra = extra_params(&input);
        self.call(binding, |guest, handle| {
            let outputs = get_interface(&guest.convert)?.call_run(
                &mut guest.store,
                handle,
                records_param(&input.values, &extra),
            )?;
            lift_outputs(function, outputs, rows)
        })
    }
}

impl TriggerFunctions for PluginInstances {
    fn test(&mut self, binding: &Binding, input: &Records) -> Result<TriggerResults, Fault> {
        if let Some(function) = &binding.expression {
            return expression::test_rows(function, input, self);
        }
        let (function, rows) = (&binding.function, input.values.len());
        let input = lower_input(function, &function.input, input)?;
        let extra = extra_params(&input);
        self.call(binding, |guest, handle| {
            let verdicts = get_interface(&guest.trigger)?.call_test(
                &mut guest.store,
                handle,
                records_param(&input.values, &extra),
            )?;
            let (mut fired, failures) = (verdicts.fired, lift_failures(verdicts.failures, rows)?);
            check_rows(fired.iter().copied(), rows)?;
            fired.dedup();
            fired.retain(|&row| failures.binary_search_by_key(&(row as usize), |failure| failure.row).is_err());
            Ok(TriggerResults { fired, failures })
        })
    }
}

impl ProcessFunctions for PluginInstances {
    fn process(
        &mut self,
        binding: &Binding,
        events: &Events,
        entries: Option<&mut dyn EntryAccess>,
    ) -> Result<Changes, Fault> {
        self.call_with_events(binding, events, entries, |guest, handle, input| {
            let changes = get_interface(&guest.process)?.call_run(&mut guest.store, handle, input)?;
            lift_changes(&binding.function, events, changes)
        })
    }

    fn run_chain(
        &mut self,
        chain: &ChainedLoop,
        events: &Events,
        entries: Option<&mut dyn EntryAccess>,
    ) -> Result<Option<(Changes, usize)>, Fault> {
        if !self.can_chain(&chain.process) {
            return Ok(None);
        }
        self.call_with_events(&chain.process, events, entries, |guest, process, input| {
            let mut open = |binding: &Option<Arc<Binding>>| {
                binding.as_ref().map(|binding| guest.open(binding)).transpose().map_err(wasmtime::Error::from_anyhow)
            };
            let (trigger, convert) = (open(&chain.trigger)?, open(&chain.convert)?);
            let functions = chain::FeedbackLoop {
                process,
                trigger,
                convert,
                handler: chain.handler,
                max_controls: chain.max_controls,
            };
            let chained = get_interface(&guest.chain)?.call_run(&mut guest.store, functions, input)?;
            let Some(chained) = chained.filter(|chained| chained.changes.outputs.failures.is_empty()) else {
                return Ok(None);
            };
            let changes = lift_changes(&chain.process.function, events, chained.changes)?;
            Ok(changes.outputs.failures.is_empty().then_some((changes, chained.control_count as usize)))
        })
    }

    fn update_broadcast_state(
        &mut self,
        binding: &Binding,
        handler: usize,
        shared: &[u8],
        input: &Records,
    ) -> Result<Vec<u8>, Fault> {
        let (function, before) = (&binding.function, [shared].into_iter().collect());
        let (rows, input) = (input.values.len(), lower_input(function, &function.controls[handler].port, input)?);
        let (before, extra) = (lower_states(function, &function.shared, &before)?, extra_params(&input));
        let (after, failures) = self.call(binding, |guest, handle| {
            let (interface, controls) = (get_interface(&guest.process)?, records_param(&input.values, &extra));
            let change = interface.call_broadcast(&mut guest.store, handle, handler as u32, before.data(), controls)?;
            let failures = lift_failures(change.failures, rows)?;
            if !failures.is_empty() {
                return Ok((Column::default(), failures));
            }
            let after = ColumnResult { ends: vec![change.shared.len() as u32], data: change.shared };
            Ok((lift_states(function, function.shared.as_ref(), after, 1)?, failures))
        })?;
        if failures.is_empty() { Ok(after.data().to_vec()) } else { Err(Fault::RowsFailed(failures)) }
    }
}

impl LookupFunctions for PluginInstances {
    fn look_up(&mut self, binding: &Binding, input: &Records, replies: Option<&[Reply]>) -> Result<Actions, Fault> {
        let (function, rows) = (&binding.function, input.values.len());
        let input = lower_input(function, &function.input, input)?;
        let extra = extra_params(&input);
        let responses = replies.unwrap_or_default();
        let bodies = responses.iter().enumerate().map(|(row, reply)| match &function.reply {
            Some(port) if reply.outcome == Outcome::Found => {
                wire::lower_cell(function, port, &reply.body).map_err(|cause| create_row_fault(Failure { row, cause }))
            }
            _ => Ok(Cow::Borrowed(&reply.body[..])),
        });
        let bodies: Vec<_> = bodies.collect::<Result<_, _>>()?;
        let headers: Vec<Vec<_>> =
            responses.iter().map(|r| r.headers.iter().map(|(k, v)| (&**k, &**v)).collect()).collect();
        let lowered: Vec<_> = (responses.iter().zip(bodies.iter()).zip(&headers))
            .map(|((Reply { outcome, status, memo, .. }, body), headers)| lookup::Reply {
                outcome: match outcome {
                    Outcome::Found => lookup::Outcome::Found,
                    Outcome::Missing => lookup::Outcome::Missing,
                    Outcome::TimedOut => lookup::Outcome::TimedOut,
                    Outcome::Failed => lookup::Outcome::Failed,
                },
                status: *status,
                headers,
                body,
                memo,
            })
            .collect();
        self.call(binding, |guest, handle| {
            let (interface, records) = (get_interface(&guest.lookup)?, records_param(&input.values, &extra));
            let lookup::Actions { outputs, requests } = match replies {
                Some(_) => interface.call_resume(&mut guest.store, handle, records, &lowered)?,
                None => interface.call_start(&mut guest.store, handle, records)?,
            };
            check_rows(requests.iter().map(|request| request.row), rows)?;
            ensure!(requests.is_sorted_by(|a, b| a.row < b.row), "it made two requests for one row");
            let lift_request = |lookup::Request { row, method, path, headers, body, arguments, memo }| Request {
                row,
                method,
                path,
                headers,
                body,
                arguments,
                memo,
            };
            let requests = requests.into_iter().map(lift_request).collect();
            Ok(Actions { outputs: lift_outputs(function, outputs, rows)?, requests })
        })
    }
}

impl AggregateFunctions for PluginInstances {
    fn add(
        &mut self,
        binding: &Binding,
        input: &Records,
        slots: &[u32],
        accumulators: &Column,
    ) -> Result<Column, Fault> {
        let (function, rows) = (&binding.function, input.values.len());
        let input = lower_input(function, &function.input, input)?;
        let extra = extra_params(&input);
        let before = lower_states(function, &function.state, accumulators)?;
        let folded = self.call(binding, |guest, handle| {
            let (records, before) = (records_param(&input.values, &extra), column_param(&before));
            let folded = get_interface(&guest.aggregate)?.call_add(&mut guest.store, handle, records, slots, before)?;
            lift_aggregate_result(binding, folded, accumulators.len(), rows)
        })?;
        folded.into_accumulators()
    }

    fn merge(&mut self, binding: &Binding, earlier: &Column, later: &Column) -> Result<Column, Fault> {
        let (function, port, pairs) = (&binding.function, &binding.function.state, earlier.len());
        let (earlier, later) = (lower_states(function, port, earlier)?, lower_states(function, port, later)?);
        let folded = self.call(binding, |guest, handle| {
            let (first, second) = (column_param(&earlier), column_param(&later));
            let folded = get_interface(&guest.aggregate)?.call_merge(&mut guest.store, handle, first, second)?;
            lift_aggregate_result(binding, folded, pairs, pairs)
        })?;
        folded.into_accumulators()
    }

    fn finish(&mut self, binding: &Binding, input: &Records) -> Result<Outputs, Fault> {
        let (function, rows) = (&binding.function, input.values.len());
        let values = lower_states(function, &function.state, &input.values)?;
        let input = Lowered { values, extra: wire::lower_extra(function, &input.extra).map_err(create_row_fault)? };
        let extra = extra_params(&input);
        self.call(binding, |guest, handle| {
            let outputs = get_interface(&guest.aggregate)?.call_finish(
                &mut guest.store,
                handle,
                records_param(&input.values, &extra),
            )?;
            lift_outputs(function, outputs, rows)
        })
    }
}

fn lift_changes(function: &Function, events: &Events, mut changes: process::Changes) -> wasmtime::Result<Changes> {
    unpack_rows(function, events.kinds.len(), &mut changes)?;
    let (process::Changes { outputs, states, mut state_rows, timers }, row_count) = (changes, events.kinds.len());
    let lift_timer = |process::Timer { row, kind, at, cancel }| {
        let kind = TimerKind::try_from(kind).ok().filter(|_| function.timers);
        let kind = kind.ok_or_else(|| format_err!("it set a timer of no known kind, or without declaring `timers`"))?;
        Ok(Timer { row, kind, time: at, cancel })
    };
    let timers = timers.into_iter().map(lift_timer).collect::<wasmtime::Result<Vec<_>>>()?;
    check_rows(state_rows.iter().copied(), row_count)?;
    check_rows(timers.iter().map(|timer| timer.row), row_count)?;
    let mut states = lift_states(function, function.state.as_ref(), states, state_rows.len())?;
    if let Some(initial) = function.state.as_ref().filter(|_| function.columnar).and_then(Port::initial) {
        wire::thin_reports(initial, events.states, events.slots, &mut states, &mut state_rows);
    }
    Ok(Changes { outputs: lift_outputs(function, outputs, row_count)?, states, state_rows, timers })
}

fn lift_aggregate_result(
    binding: &Binding,
    folded: aggregate::Folded,
    cells: usize,
    rows: usize,
) -> wasmtime::Result<AggregateResult> {
    let failures = lift_failures(folded.failures, rows)?;
    let accumulators = match failures[..] {
        [] => lift_states(&binding.function, binding.function.state.as_ref(), folded.accumulators, cells)?,
        _ => Column::default(),
    };
    Ok(AggregateResult { accumulators, failures })
}

impl AggregateResult {
    fn into_accumulators(self) -> Result<Column, Fault> {
        if self.failures.is_empty() { Ok(self.accumulators) } else { Err(Fault::RowsFailed(self.failures)) }
    }
}
