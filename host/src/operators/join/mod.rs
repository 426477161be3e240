//! The join step: an interval join, or an `as_of` join against a changing table.
//!
//! Each side's rows are reduced to the fields that the output needs, and buffered by key and event time. A row that is
//! older than the watermark is late and has no effect. So the set of pairs depends only on the on-time rows, and not on how
//! the two sides interleave. A select list or a convert function makes the output from each pair.
//!
//! A superstep only reads the buffers, and its committed rows are added afterwards. Timers emit and evict buffered rows.
//! Buffers are checkpointed; the end of input empties them, and a stop does not.

mod as_of;
mod block;
mod block_store;
mod input;
mod interval;
mod pairs;
mod row_buffer;
pub mod state;

use std::sync::Arc;

use self::as_of::merge_due_rows;
use self::block::BlockRows;
use self::block_store::BlockStore;
use self::input::{InputRow, InputRows};
use self::interval::{IntervalJoin, UncommittedRows};
use self::pairs::PairWriter;
use self::state::JoinState;
use super::late_rows::LateRows;
use crate::checkpoint::OperatorSnapshot;
use crate::config::JoinKind;
use crate::execution::error_record::Errors;
use crate::execution::keyed::bulk_timers::TimerScope;
use crate::execution::keyed::operator::KeyedOperator;
use crate::execution::keyed::superstep::{DueTimer, Superstep, SuperstepMode, get_event_index};
use crate::execution::micro_batch::OperatorContext;
use crate::index::{NodeId, OperatorIndex};
use crate::metrics::counters::Stats;
use crate::plan::{self, JoinCondition, JoinSide, Node};
use crate::record::{Micros, RowMetadata};
use crate::state::backend::KeyedStateBackend;
use crate::state::context::StateContext;
use crate::state::table::StateTable;

#[derive(Clone, Copy)]
enum Strategy {
    Interval(IntervalJoin),
    AsOf,
}

impl Strategy {
    /// How long after its time a row leaves its buffer.
    #[inline]
    fn get_retention(self, side: JoinSide) -> Micros {
        if let Self::Interval(interval) = self { interval.get_retention(side) } else { 0 }
    }

    #[inline]
    fn get_timer(self, side: JoinSide, time: Micros) -> Micros {
        if let Self::Interval(interval) = self { interval.get_timer(side, time) } else { time + 1 }
    }

    /// Call it after each change to the buffers of `state`.
    #[inline]
    fn update_timer(self, state: &mut JoinState) {
        let Some(buffered) = &mut state.buffered else { return };
        let get_timer = |side| Some(self.get_timer(side, buffered.get_buffer(side).get_first_time()?));
        match JoinSide::BOTH.into_iter().filter_map(get_timer).min() {
            Some(timer) => buffered.timer = timer,
            None => state.buffered = None,
        }
    }
}

pub struct Join {
    operator: OperatorIndex,
    id: NodeId,
    node: Node,
    plan: plan::Join,
    strategy: Strategy,
    table: StateTable<JoinState>,
    late_rows: LateRows,
    input: InputRows,
    pairs: PairWriter,
    /// For each side, the rows that one key's timers take out of its buffer.
    due_rows: [Vec<u8>; 2],
    stats: Arc<Stats>,
}

impl Join {
    pub fn new(
        operator: OperatorIndex,
        id: NodeId,
        node: &Node,
        plan: &plan::Join,
        saved: Option<&OperatorSnapshot>,
        context: &StateContext,
    ) -> anyhow::Result<Self> {
        let strategy = match plan.condition {
            JoinCondition::Interval { before, after } => {
                Strategy::Interval(IntervalJoin { before, after, emits_unmatched: plan.kind == JoinKind::Left })
            }
            JoinCondition::AsOf => Strategy::AsOf,
        };
        Ok(Self {
            operator,
            id,
            node: node.clone(),
            plan: plan.clone(),
            strategy,
            table: StateTable::new(id, node, plan.state, context),
            late_rows: LateRows::new(id, node, plan.late, saved, context.stats.clone())?,
            input: InputRows::default(),
            pairs: PairWriter::new(node, plan),
            due_rows: Default::default(),
            stats: context.stats.clone(),
        })
    }

    fn match_input_rows(
        &mut self,
        interval: IntervalJoin,
        superstep: &mut Superstep,
        context: &mut OperatorContext,
    ) -> anyhow::Result<()> {
        let (Self { table, input, pairs, .. }, mut uncommitted) = (self, UncommittedRows::default());
        for key_rows in input.group_by_key() {
            let event = *superstep.get_event(&key_rows[0].metadata);
            let (state, entries) = table.get_with_entries(event.key_index);
            let buffered = state.and_then(|state| state.buffered.as_deref());
            uncommitted.clear();
            for row in key_rows {
                let store = &mut BlockStore::new(entries, context.arena.get_cell(event.key_cell));
                interval.match_row(row, input, buffered, &mut uncommitted, store, pairs)?;
                pairs.flush_if_full(&mut superstep.ports, context)?;
            }
        }
        Ok(())
    }

    /// Emits and evicts the rows of one key that are due. Returns how many left rows it took, if the monitor needs that.
    fn fire_key(
        &mut self,
        timer: &DueTimer,
        scope: &mut TimerScope,
        superstep: &mut Superstep,
        context: &OperatorContext,
    ) -> anyhow::Result<usize> {
        let Self { table, pairs, late_rows, due_rows, strategy, plan, .. } = self;
        let (key, limit) = (superstep.events[timer.event].get_key_handle(), scope.get_limit(superstep, timer));
        let (emits_unmatched, is_monitored) = (plan.kind == JoinKind::Left, !pairs.has_matched());
        let mut left_row_count = 0;
        table.update_with_entries(key, context.arena, context.now, |state, entries| {
            let store = &mut BlockStore::new(entries, context.arena.get_cell(key.cell));
            let mut last_firing = None::<RowMetadata>;
            // A row that is emitted at `time` is due one microsecond later.
            let mut get_metadata = |time: Micros| match last_firing {
                Some(metadata) if metadata.time == time => metadata,
                _ => *last_firing.insert(RowMetadata { time, ..scope.create_firing(superstep, timer, time + 1) }),
            };
            for side in JoinSide::BOTH {
                let (Some(buffered), due) = (&mut state.buffered, &mut due_rows[side as usize]) else { break };
                let is_read = matches!(strategy, Strategy::AsOf) || (side == JoinSide::Left && emits_unmatched);
                let (buffer, retention) = (buffered.get_buffer_mut(side), strategy.get_retention(side));
                due.clear();
                if let Some(last_time) = buffer.get_last_time() {
                    let last_matched_time = match strategy {
                        Strategy::Interval(interval) => *interval.get_matching_times(side, last_time).end(),
                        Strategy::AsOf => last_time,
                    };
                    late_rows.record_eviction(limit.min(last_matched_time + 1));
                }
                buffer.drain_before(limit.saturating_sub(retention), &mut store.select_side(side), |rows| {
                    if is_monitored && side == JoinSide::Left {
                        left_row_count += BlockRows(rows).count();
                    }
                    due.extend_from_slice(if is_read { rows } else { &[] });
                })?;
                if let (Strategy::Interval(interval), true) = (*strategy, is_read) {
                    interval.find_unmatched_rows(due, buffered, store, |time, row| {
                        pairs.push(get_metadata(time + retention), row, None)
                    })?;
                }
            }
            if let (Strategy::AsOf, [left_rows, right_rows]) = (*strategy, &*due_rows) {
                merge_due_rows(state, left_rows, right_rows, |time, row, table_row| {
                    if table_row.is_some() || emits_unmatched {
                        pairs.push(get_metadata(time), row, table_row);
                    }
                });
            }
            strategy.update_timer(state);
            anyhow::Ok(left_row_count)
        })
    }

    /// `expired_row_count` is how many more left rows can no longer match.
    fn update_monitor(&self, expired_row_count: usize) {
        let monitor = &self.stats.nodes[self.id].join_matches;
        if self.pairs.has_matched() {
            monitor.record_match();
        } else if monitor.is_active() {
            let side_names = [&*self.plan.left.name, &self.plan.right.name];
            monitor.record_expired_rows(expired_row_count, &self.node.name, side_names);
        }
    }

    fn sample_keys(&self, context: &OperatorContext) {
        let monitor = &self.stats.nodes[self.id].join_matches;
        for side in JoinSide::BOTH.into_iter().filter(|_| monitor.is_active()) {
            if let Some(row) = self.input.rows.iter().find(|row| row.side == side) {
                monitor.record_key(side as usize, context.arena.get_cell(row.metadata.key));
            }
        }
    }
}

impl KeyedOperator for Join {
    fn run(&mut self, superstep: &mut Superstep, context: &mut OperatorContext) -> anyhow::Result<()> {
        let mut errors = Errors::default();
        self.input.read(&self.node, &self.plan, superstep, context.arena, &mut self.late_rows, &mut errors);
        for batch in superstep.ports.all(&self.node.inputs[JoinSide::PORT_COUNT..]) {
            self.pairs.push_replayed(batch, &mut errors);
        }
        errors.emit(&self.node, context.arena, &mut superstep.ports);
        self.sample_keys(context);
        if superstep.mode == SuperstepMode::Speculative {
            for InputRow { side, metadata, .. } in &self.input.rows {
                superstep.record_timer(get_event_index(metadata), self.strategy.get_timer(*side, metadata.time));
            }
        }
        if let Strategy::Interval(interval) = self.strategy {
            self.match_input_rows(interval, superstep, context)?;
        }
        self.pairs.flush(&mut superstep.ports, context)?;
        self.fire_timers(&mut TimerScope::Single, superstep, context)
    }

    fn fire_timers(
        &mut self,
        scope: &mut TimerScope,
        superstep: &mut Superstep,
        context: &mut OperatorContext,
    ) -> anyhow::Result<()> {
        let mut expired_row_count = 0;
        for index in 0..superstep.due_timers.len() {
            let timer = superstep.due_timers[index];
            if timer.operator == self.operator {
                expired_row_count += self.fire_key(&timer, scope, superstep, context)?;
                self.pairs.flush_if_full(&mut superstep.ports, context)?;
            }
        }
        self.update_monitor(expired_row_count);
        self.pairs.flush(&mut superstep.ports, context)
    }

    fn commit(&mut self, superstep: &mut Superstep, context: &mut OperatorContext) -> anyhow::Result<()> {
        let Self { table, input, strategy, .. } = self;
        for key_rows in input.group_by_key() {
            let key_rows = &key_rows[..key_rows.partition_point(|row| superstep.get_event(&row.metadata).is_committed)];
            let Some(key) = key_rows.first().map(|row| superstep.get_event(&row.metadata).get_key_handle()) else {
                continue;
            };
            table.update_with_entries(key, context.arena, context.now, |state, entries| {
                let store = &mut BlockStore::new(entries, context.arena.get_cell(key.cell));
                for row @ &InputRow { side, metadata, .. } in key_rows {
                    if metadata.time == Micros::MIN {
                        // A table with no event time is loaded before the watermark starts, and needs no timers.
                        state.set_table_row(input.get_value(row));
                        continue;
                    }
                    let buffer = state.buffered.get_or_insert_default().get_buffer_mut(side);
                    buffer.insert(metadata.time, input.get_value(row), &mut store.select_side(side))?;
                }
                strategy.update_timer(state);
                anyhow::Ok(())
            })?;
        }
        self.late_rows.commit(superstep);
        Ok(())
    }

    fn get_state_backend(&mut self) -> Option<&mut dyn KeyedStateBackend> {
        Some(&mut self.table)
    }

    fn get_closed_until(&self) -> Option<Micros> {
        self.late_rows.get_closed_until()
    }
}
