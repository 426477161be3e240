//! The deduplicate step. It passes the first row of each key, in the order of arrival, and drops the others.
//!
//! With a horizon, a row that passes suppresses only the rows of its key with an event time before its own plus the horizon,
//! and the key is evicted once the watermark is there. A row that is no known duplicate is late if the watermark has passed
//! its own horizon, because the row that it duplicates may have been evicted.

use serde_json::{Map, Value as Json};
use smallvec::SmallVec;

use super::late_rows::LateRows;
use crate::checkpoint::OperatorSnapshot;
use crate::execution::error_record::Errors;
use crate::execution::keyed::bulk_timers::TimerScope;
use crate::execution::keyed::operator::KeyedOperator;
use crate::execution::keyed::superstep::{Superstep, get_event_index};
use crate::execution::micro_batch::OperatorContext;
use crate::formats::{format_timestamp, put_serialized};
use crate::functions::api::TimerKind;
use crate::index::{EventIndex, NodeId, OperatorIndex};
use crate::plan::{self, Node};
use crate::record::{Batch, INVALID_TIME_CAUSE, Micros, VALID_TIMES, merge_order};
use crate::state::backend::{KeyedStateBackend, StateFormatter, StateValue, round_up_eviction_time};
use crate::state::context::StateContext;
use crate::state::table::StateTable;

/// The event time until which a key's rows are duplicates.
#[derive(Clone, Copy, PartialEq)]
pub struct SeenUntil(Micros);

impl SeenUntil {
    const NEVER_SEEN: Self = Self(Micros::MIN);
    const FOREVER: Self = Self(Micros::MAX);

    #[inline]
    fn get_expiry(self) -> Option<Micros> {
        (self != Self::NEVER_SEEN && self != Self::FOREVER).then_some(self.0)
    }
}

impl Default for SeenUntil {
    fn default() -> Self {
        Self::NEVER_SEEN
    }
}

impl StateValue for SeenUntil {
    #[inline]
    fn is_empty(&self) -> bool {
        *self == Self::NEVER_SEEN
    }

    #[inline]
    fn count_bytes(&self) -> usize {
        0
    }

    #[inline]
    fn get_earliest_timer(&self, kind: TimerKind) -> Option<Micros> {
        self.get_expiry().filter(|_| kind == TimerKind::EventTime).map(round_up_eviction_time)
    }

    /// The optional expiry, in postcard.
    #[inline]
    fn encode(&self, output: &mut Vec<u8>) {
        put_serialized(&self.get_expiry(), output);
    }

    fn decode(bytes: &[u8]) -> anyhow::Result<Self> {
        Ok(postcard::from_bytes::<Option<Micros>>(bytes)?.map_or(Self::FOREVER, Self))
    }

    fn describe(&self, _: StateFormatter) -> Map<String, Json> {
        let expiry = self.get_expiry().map(|time| ("until".to_owned(), format_timestamp(time).into()));
        [("seen".to_owned(), (!self.is_empty()).into())].into_iter().chain(expiry).collect()
    }
}

pub struct Deduplicate {
    operator: OperatorIndex,
    node: Node,
    horizon: Option<Micros>,
    table: StateTable<SeenUntil>,
    late_rows: LateRows,
    /// The rows of this superstep that pass, each with its key's value afterwards.
    updates: Vec<(EventIndex, SeenUntil)>,
}

impl Deduplicate {
    pub fn new(
        operator: OperatorIndex,
        id: NodeId,
        node: &Node,
        plan: &plan::Deduplicate,
        saved: Option<&OperatorSnapshot>,
        context: &StateContext,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            operator,
            node: node.clone(),
            horizon: plan.horizon,
            table: StateTable::new(id, node, plan.state, context),
            late_rows: LateRows::new(id, node, plan.late, saved, context.stats.clone())?,
            updates: Vec::new(),
        })
    }
}

impl KeyedOperator for Deduplicate {
    fn run(&mut self, superstep: &mut Superstep, context: &mut OperatorContext) -> anyhow::Result<()> {
        self.fire_timers(&mut TimerScope::Single, superstep, context)?;
        let batches: SmallVec<[_; 2]> = superstep.ports.all(&self.node.inputs).cloned().collect();
        let (mut errors, mut passed_rows) = (Errors::default(), Vec::new());
        let (mut key_index, mut seen_until) = (None, SeenUntil::NEVER_SEEN);
        for position @ (batch_index, row) in merge_order(batches.iter().map(|batch| &batch.row_metadata[..])) {
            let batch = &*batches[batch_index];
            let metadata = batch.row_metadata[row];
            let (event_index, event) = (get_event_index(&metadata), superstep.get_event(&metadata));
            if key_index.replace(event.key_index) != Some(event.key_index) {
                seen_until = self.table.get(event.key_index).copied().unwrap_or_default();
            }
            seen_until = match self.horizon {
                None if seen_until == SeenUntil::FOREVER => continue,
                None => SeenUntil::FOREVER,
                Some(_) if !VALID_TIMES.contains(&metadata.time) => {
                    errors.add_row(batch, position, None, INVALID_TIME_CAUSE.to_owned());
                    continue;
                }
                // An expired key may not have been evicted yet, and must have no effect.
                Some(_) if metadata.time.max(event.watermark) < seen_until.0 => continue,
                Some(horizon) if metadata.time + horizon <= self.late_rows.get_watermark(&metadata, superstep) => {
                    self.late_rows.route_row(batch, position, None, superstep, context.arena, &mut errors);
                    continue;
                }
                Some(horizon) => {
                    superstep.record_timer(event_index, round_up_eviction_time(metadata.time + horizon));
                    SeenUntil(metadata.time + horizon)
                }
            };
            self.updates.push((event_index, seen_until));
            passed_rows.push((metadata, batch, row));
        }
        match &batches[..] {
            [only] if only.len() == passed_rows.len() => superstep.ports.emit(self.node.outputs[0], only.clone()),
            _ => Batch::assemble(passed_rows.into_iter())
                .into_iter()
                .for_each(|batch| superstep.ports.emit(self.node.outputs[0], batch)),
        }
        errors.emit(&self.node, context.arena, &mut superstep.ports);
        Ok(())
    }

    fn fire_timers(
        &mut self,
        _: &mut TimerScope,
        superstep: &mut Superstep,
        context: &mut OperatorContext,
    ) -> anyhow::Result<()> {
        for timer in superstep.due_timers.iter().filter(|timer| timer.operator == self.operator) {
            let key = superstep.events[timer.event].get_key_handle();
            self.late_rows.record_eviction(self.table.update(key, context.arena, context.now, std::mem::take).0);
        }
        Ok(())
    }

    fn commit(&mut self, superstep: &mut Superstep, context: &mut OperatorContext) -> anyhow::Result<()> {
        for (event, seen_until) in self.updates.drain(..) {
            let event = &superstep.events[event];
            if event.is_committed {
                self.table.update(event.get_key_handle(), context.arena, context.now, |value| *value = seen_until);
            }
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
