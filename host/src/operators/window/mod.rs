//! The window step.
//!
//! A window closes at the first input whose watermark reaches its end, just before that input is handled. Results
//! of one moment come by end and then by key. A record is late if all its windows have closed. Open windows are
//! checkpointed; the end of input closes them, and a stop does not.
//!
//! A superstep only decides which records are on time. They are added at the commit, when it is known which events are valid.

mod add;
mod assigner;
mod clock;
mod local_time;
mod merge_plan;
mod merge_tree;
mod pane_list;
pub mod panes;
mod results;
mod select;
pub mod top;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use self::assigner::WindowAssigner;
use self::clock::Clock;
use self::panes::WindowState;
use self::results::{DueWindows, emit_results};
pub use self::select::accumulator::describe_accumulator;
use self::select::accumulator::merge_columns;
use self::select::grouping::PaneGrouper;
use self::select::output::create_results;
use self::select::partial::{PartialEvaluator, get_failure};
use self::select::preparer::SelectPreparer;
use self::select::{KeyWindows, SelectAggregator};
use crate::checkpoint::{OperatorSnapshot, part};
use crate::execution::error_record::Errors;
use crate::execution::function_input::{FunctionInput, InputBatch};
use crate::execution::keyed::operator::{InputPreparer, KeyedOperator};
use crate::execution::keyed::superstep::{Superstep, get_event_index};
use crate::execution::micro_batch::OperatorContext;
use crate::formats::format_timestamp;
use crate::functions::api::TimerKind;
use crate::index::{NodeId, OperatorIndex};
use crate::metrics::counters::Stats;
use crate::plan;
use crate::plan::Node;
use crate::record::{INVALID_TIME_CAUSE, Micros, PortBatches, RowMetadata, VALID_TIMES};
use crate::state::backend::{KeyedStateBackend, StateFormatter};
use crate::state::context::StateContext;
use crate::state::table::StateTable;

pub struct Window {
    operator: OperatorIndex,
    id: NodeId,
    node: Node,
    plan: plan::Window,
    assigner: WindowAssigner,
    table: StateTable<WindowState>,
    closed_until: Option<Micros>,
    clock: Clock,
    /// These two are set if it has a `select`.
    evaluator: Option<Arc<PartialEvaluator>>,
    aggregator: Option<SelectAggregator>,
    pending: Option<Pending>,
    stats: Arc<Stats>,
}

/// This superstep's records.
struct Pending {
    function_input: FunctionInput,
    /// Each row that is on time, and whether it fires the early trigger.
    on_time: Vec<(usize, bool)>,
    dropped: Vec<usize>,
}

/// Whether the record descends from a control that the end of input caused. It is late, because such records could
/// otherwise open one window after another, without end.
#[inline]
fn is_fed_back_after_end(metadata: &RowMetadata, superstep: &Superstep) -> bool {
    metadata.round > 0 && superstep.get_event(metadata).is_closing
}

impl Window {
    pub fn new(
        operator: OperatorIndex,
        id: NodeId,
        node: &Node,
        plan: &plan::Window,
        saved: Option<&OperatorSnapshot>,
        context: &StateContext,
    ) -> anyhow::Result<Self> {
        let closed_until: Option<Micros> =
            saved.map(|saved| saved.decode_part(part::CLOSED_UNTIL)).transpose()?.flatten();
        Ok(Self {
            operator,
            id,
            node: node.clone(),
            plan: plan.clone(),
            assigner: WindowAssigner::new(&plan.layout),
            table: StateTable::new(id, node, plan.state, context),
            closed_until,
            clock: match plan.layout.is_processing_time {
                true => Clock::ProcessingTime,
                false => Clock::EventTime { restored_closed_until: closed_until.unwrap_or(Micros::MIN) },
            },
            evaluator: plan.select.clone().map(|select| Arc::new(PartialEvaluator::new(select, plan))),
            aggregator: plan.select.as_deref().map(SelectAggregator::new),
            pending: None,
            stats: context.stats.clone(),
        })
    }

    /// When the row's first open window closes. `None` if it is late. `position` counts its key's earlier rows
    /// in this superstep.
    #[inline]
    fn find_first_close(&self, metadata: &RowMetadata, position: u64, superstep: &Superstep) -> Option<Micros> {
        let (event, time) = (superstep.get_event(metadata), metadata.time);
        let watermark = event.watermark;
        let state = || self.table.get(event.key_index);
        if is_fed_back_after_end(metadata, superstep) {
            return None;
        }
        let Clock::EventTime { restored_closed_until } = self.clock else { return Some(Micros::MAX) };
        match &self.assigner {
            WindowAssigner::Grid(grid) => Some(grid.find_end_after(time.max(watermark)))
                .filter(|&end| grid.get_start(end) <= time && end > restored_closed_until),
            // It may belong to a session that the end of an earlier run's input closed.
            WindowAssigner::Session { .. } if time.max(watermark) < restored_closed_until => None,
            WindowAssigner::Session { gap } if time + gap > watermark => Some(time + gap),
            // Too old to open a session, but it may fall in one that is still open.
            WindowAssigner::Session { gap } => {
                let stored = state().and_then(|state| state.panes.get(state.find_pane_index(time)));
                stored.is_some_and(|pane| pane.start < time + gap).then_some(Micros::MAX)
            }
            WindowAssigner::Count(count) => {
                let held = state().and_then(|state| state.panes.last()).map_or(0, |pane| pane.records);
                Some(if held + position + 1 >= (*count).into() { Micros::MIN } else { Micros::MAX })
            }
        }
    }

    /// Separates the superstep's on-time records from the late ones.
    fn classify_records(
        &mut self,
        function_input: FunctionInput,
        superstep: &mut Superstep,
        context: &mut OperatorContext,
        errors: &mut Errors,
    ) -> anyhow::Result<()> {
        let mut early = Vec::new();
        if let Some(trigger) = &self.plan.early {
            let trigger_input = FunctionInput::gather(
                trigger,
                superstep.ports.all(&self.node.inputs).map(InputBatch::from_records),
                errors,
            );
            early = trigger_input
                .evaluate_trigger(context, errors)?
                .into_iter()
                .map(|row| trigger_input.get_position(row as usize))
                .collect();
            early.sort_unstable();
            errors.dedup();
        }
        let failed = errors.list_positions();
        let (mut on_time, mut late) = (Vec::with_capacity(function_input.len()), Vec::new());
        let (mut key_index, mut first_of_key) = (None, 0);
        for (row, metadata) in function_input.get_row_metadata().iter().enumerate() {
            if key_index.replace(superstep.get_event(metadata).key_index)
                != Some(superstep.get_event(metadata).key_index)
            {
                first_of_key = on_time.len();
            }
            if !failed.is_empty() && failed.binary_search(&function_input.get_position(row)).is_ok() {
                continue;
            }
            if let Some(cause) = self.evaluator.as_ref().and_then(|_| get_failure(function_input.get_values().get(row)))
            {
                function_input.fail_row(row, cause, errors);
                continue;
            }
            let needs_time = self.plan.layout.needs_event_time() || metadata.event_time().is_some();
            if needs_time && !VALID_TIMES.contains(&metadata.time) {
                function_input.fail_row(row, INVALID_TIME_CAUSE.to_owned(), errors);
                continue;
            }
            let earlier_rows: &[(usize, bool)] = &on_time[first_of_key..];
            let mut close = self.find_first_close(metadata, earlier_rows.len() as u64, superstep);
            if let (None, WindowAssigner::Session { gap }) = (close, &self.assigner)
                && !is_fed_back_after_end(metadata, superstep)
            {
                let mut earlier = earlier_rows.iter().map(|&(row, _)| &function_input.get_row_metadata()[row]);
                if let Some(opener) = earlier.find(|opener| opener.time < metadata.time + gap) {
                    // The row is on time only if adding `opener` succeeds, so it is re-executed after that.
                    superstep.record_timer(get_event_index(opener), Micros::MIN);
                    close = Some(Micros::MAX);
                }
            }
            match close {
                Some(close) => {
                    let early_requests =
                        !early.is_empty() && early.binary_search(&function_input.get_position(row)).is_ok();
                    superstep.record_timer(get_event_index(metadata), if early_requests { Micros::MIN } else { close });
                    on_time.push((row, early_requests));
                }
                None => late.push(row),
            }
        }
        if !self.plan.drops_late {
            if self.plan.is_late_wired {
                function_input
                    .get_unprojected_rows(late.drain(..))
                    .into_iter()
                    .for_each(|batch| superstep.ports.emit(self.plan.late, batch));
            }
            for row in late.drain(..) {
                let metadata = &function_input.get_row_metadata()[row];
                let cause = match self.clock {
                    Clock::EventTime { restored_closed_until } if !is_fed_back_after_end(metadata, superstep) => {
                        let (advances, watermark) =
                            (&superstep.watermark_advances, superstep.get_event(metadata).watermark);
                        let cause = advances.describe_lateness(watermark, restored_closed_until, context.arena);
                        format!("the windows of {} have closed, since {cause}", format_timestamp(metadata.time))
                    }
                    _ => "the end of input has closed all windows;".to_owned(),
                };
                let fix = format!("wire `{}.late`, or set `late = \"drop\"`", self.node.name);
                function_input.fail_row(row, format!("it is late: {cause} {fix}"), errors);
            }
        }
        self.pending = Some(Pending { function_input, on_time, dropped: late });
        Ok(())
    }

    fn fire_windows(&mut self, superstep: &mut Superstep, context: &mut OperatorContext) -> anyhow::Result<()> {
        let Self { table, assigner, clock, aggregator, .. } = self;
        let mut due = DueWindows::default();
        for due_timer in superstep.due_timers.iter().filter(|due_timer| due_timer.operator == self.operator) {
            let (event, now) = (&superstep.events[due_timer.event], context.now);
            let closed = table.update_with_entries(event.get_key_handle(), context.arena, now, |state, entries| {
                let windows = &mut KeyWindows { key: context.arena.get_cell(event.key_cell), state, entries, assigner };
                if !windows.state.early.is_empty() {
                    let closed_until = clock.get_closed_until(event, now);
                    return due
                        .add_early_results(windows, aggregator.as_ref(), closed_until, due_timer.event)
                        .map(|()| None);
                }
                if *clock != Clock::ProcessingTime {
                    return due.close_next_window(windows, aggregator.as_ref(), due_timer.event);
                }
                // A key fires once in each tick, and `top` needs all of a window's results in that tick.
                let until = if due_timer.kind == TimerKind::ProcessingTime { now } else { Micros::MAX };
                while windows.state.due.is_some_and(|end| end <= until) {
                    due.close_next_window(windows, aggregator.as_ref(), due_timer.event)?;
                }
                Ok(None)
            })?;
            self.closed_until = self.closed_until.max(closed);
        }
        if due.windows.is_empty() {
            return Ok(());
        }
        due.merges.execute(|earlier, later| match aggregator {
            Some(_) => Ok(merge_columns(earlier, later)?),
            None => context.functions.merge(&self.plan.function, earlier, later),
        })?;
        for (event, update) in due.cache_updates {
            table.update(superstep.events[event].get_key_handle(), context.arena, context.now, |state| {
                state.merge_cache.as_mut().map(|cache| cache.apply(update, &due.merges))
            });
        }
        let Some(select) = &self.plan.select else {
            return emit_results(&self.node, &self.plan.function, due.windows, &due.merges, superstep, context);
        };
        let mut errors = Errors::default();
        let results =
            create_results(select, self.plan.top, &due.windows, &due.merges, superstep, context, &mut errors)?;
        superstep.ports.emit(self.node.outputs[0], results);
        errors.emit(&self.node, context.arena, &mut superstep.ports);
        Ok(())
    }

    /// This superstep's records, in the type of the plugin's function or else as partials.
    fn gather_input(
        &self,
        superstep: &Superstep,
        context: &mut OperatorContext,
        errors: &mut Errors,
    ) -> anyhow::Result<FunctionInput> {
        let batches = superstep.ports.all(&self.node.inputs);
        let Some(evaluator) = &self.evaluator else {
            return Ok(FunctionInput::gather(&self.plan.function, batches.map(InputBatch::from_records), errors));
        };
        let partials = batches.map(|batch| evaluator.get_partials(batch, context));
        let partials = partials.collect::<anyhow::Result<PortBatches>>()?;
        Ok(FunctionInput::gather(&evaluator.binding, partials.iter().map(InputBatch::from_records), errors))
    }
}

impl KeyedOperator for Window {
    fn run(&mut self, superstep: &mut Superstep, context: &mut OperatorContext) -> anyhow::Result<()> {
        self.fire_windows(superstep, context)?;
        let mut errors = Errors::default();
        let function_input = self.gather_input(superstep, context, &mut errors)?;
        if !function_input.is_empty() {
            self.classify_records(function_input, superstep, context, &mut errors)?;
        }
        errors.emit(&self.node, context.arena, &mut superstep.ports);
        Ok(())
    }

    fn commit(&mut self, superstep: &mut Superstep, context: &mut OperatorContext) -> anyhow::Result<()> {
        let Some(Pending { function_input, mut on_time, dropped }) = self.pending.take() else { return Ok(()) };
        let is_committed = |row: usize| superstep.get_event(&function_input.get_row_metadata()[row]).is_committed;
        self.stats.nodes[self.id]
            .dropped
            .fetch_add(dropped.into_iter().filter(|&row| is_committed(row)).count() as u64, Relaxed);
        on_time.retain(|&(row, _)| is_committed(row));
        if self.aggregator.is_some() {
            return self.add_partials(&function_input, &on_time, superstep, context);
        }
        let rows: Vec<_> = on_time.iter().map(|&(row, _)| row).collect();
        if self.plan.top.is_some() {
            // These are the candidates of a cluster's partitions, which go on to `TopRows`.
            let candidates = function_input.get_unprojected_rows(rows.into_iter());
            candidates.into_iter().for_each(|batch| superstep.ports.emit(self.node.outputs[0], batch));
            return Ok(());
        }
        let early_requests: Vec<_> = (0..)
            .zip(&on_time)
            .filter(|(_, (_, early_requests))| *early_requests)
            .map(|(committed, _)| committed)
            .collect();
        let mut errors = Errors::default();
        let function_input = function_input.select(&rows);
        function_input.call(&mut errors, |rows| {
            self.add_with_plugin(&function_input, rows, &early_requests, superstep, context).map(|()| Vec::new())
        })?;
        errors.emit(&self.node, context.arena, &mut superstep.ports);
        Ok(())
    }

    fn get_state_backend(&mut self) -> Option<&mut dyn KeyedStateBackend> {
        Some(&mut self.table)
    }

    fn get_input_preparer(&self) -> Option<Arc<dyn InputPreparer>> {
        // The trigger reads the records themselves.
        let evaluator = self.evaluator.clone().filter(|_| self.plan.early.is_none())?;
        let grouper = match (WindowAssigner::new(&self.plan.layout), self.clock) {
            (WindowAssigner::Grid(grid), Clock::EventTime { restored_closed_until }) => {
                Some(PaneGrouper { grid, closed_until: restored_closed_until })
            }
            _ => None,
        };
        Some(Arc::new(SelectPreparer { evaluator, grouper }))
    }

    fn get_state_formatter(&self) -> Option<StateFormatter<'static>> {
        self.aggregator.as_ref().and(Some(&describe_accumulator))
    }

    fn get_closed_until(&self) -> Option<Micros> {
        self.closed_until
    }
}
