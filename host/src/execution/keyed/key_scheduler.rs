//! Chooses the events of each superstep, and decides which of them are committed.
//!
//! A superstep takes each key's due timer, or else its queued controls followed by a *run* of its rows. A key's events are
//! committed up to the first that emits a control or is overtaken by a timer. The rest were speculated on a state that
//! was about to change, and are re-executed. Without speculation, each row of a hot key would need its own superstep.

use std::sync::Arc;

use anyhow::ensure;
use hashbrown::HashTable;
use index_vec::IndexVec;
use smallvec::SmallVec;

use super::key_context::{KeyContext, NO_ROW};
use super::layout::StageLayout;
use super::operator::{KeyedOperators, list_state_backends};
use super::stage_batch::{KeyedRow, StageBatch, StageInput};
use super::superstep::{DueTimer, KeyedEvent, Superstep};
use crate::execution::micro_batch::OperatorContext;
use crate::formats::same_bytes;
use crate::functions::api::TimerKind;
use crate::index::{CellIndex, EventIndex, KeyIndex, OperatorIndex, PortId};
use crate::record::{Batch, MetadataArena, Micros};
use crate::state::backend::{FiringLimit, KeyHandle};

/// How many consecutive timers may each set another that is already due.
const MAX_OVERDUE_TIMERS: u32 = 100_000;
/// Bounds the copying in a superstep when one input has expanded into many rows.
const MAX_RUN_LENGTH: u64 = 16_384;

pub struct KeyScheduler {
    layout: Arc<StageLayout>,
    keys: KeyTable,
    /// For each row, the next row of the same key.
    next_rows: Vec<u32>,
    uncommitted_row_count: usize,
    /// The keys that may have more events.
    active_keys: Vec<KeyIndex>,
    queued_controls: Vec<QueuedControls>,
    /// For each input batch, its rows in this superstep and their events.
    selected_rows: Vec<Vec<(u32, EventIndex)>>,
}

/// Controls for the next superstep.
struct QueuedControls {
    port: PortId,
    batch: Batch,
    /// The key of each row.
    keys: SmallVec<[KeyIndex; 8]>,
}

#[derive(Default)]
struct KeyTable {
    contexts: IndexVec<KeyIndex, KeyContext>,
    by_hash: HashTable<KeyIndex>,
}

impl KeyTable {
    #[inline(always)]
    fn find_or_insert(&mut self, hash: u64, cell: CellIndex, arena: &MetadataArena) -> &mut KeyContext {
        let (contexts, key) = (&mut self.contexts, arena.get_cell(cell));
        let is_match =
            |&index: &KeyIndex| contexts[index].hash == hash && same_bytes(arena.get_cell(contexts[index].cell), key);
        let next_index = contexts.next_idx();
        let index = *self.by_hash.entry(hash, is_match, |&index| contexts[index].hash).or_insert(next_index).get();
        if index == next_index {
            contexts.push(KeyContext::new(hash, cell));
        }
        &mut contexts[index]
    }
}

/// The rows and time range that a shard processes with one version of the broadcast states.
#[derive(Clone, Copy)]
pub struct RowRange<'a> {
    pub rows: &'a [KeyedRow],
    /// The timers that are due after the last row.
    pub limit: &'a FiringLimit,
}

impl KeyScheduler {
    pub fn new(layout: Arc<StageLayout>) -> Self {
        Self {
            layout,
            keys: KeyTable::default(),
            next_rows: Vec::new(),
            uncommitted_row_count: 0,
            active_keys: Vec::new(),
            queued_controls: Vec::new(),
            selected_rows: Vec::new(),
        }
    }

    pub fn list_keys(&self) -> impl Iterator<Item = (KeyIndex, &KeyContext)> {
        self.keys.contexts.iter_enumerated()
    }

    pub fn has_key_hash(&self, hash: u64) -> bool {
        self.keys.contexts.iter().any(|key| key.hash == hash)
    }

    /// Activates each key that has rows or due timers, and opens it in the state backends. `wall_time` is set if
    /// processing-time timers fire.
    pub fn open_keys(
        &mut self,
        range: RowRange,
        wall_time: Option<Micros>,
        operators: &mut KeyedOperators,
        context: &mut OperatorContext,
    ) -> anyhow::Result<()> {
        self.uncommitted_row_count = range.rows.len();
        let arena = &mut *context.arena;
        let Self { keys, next_rows, layout, .. } = self;
        keys.contexts.clear();
        keys.by_hash.clear();
        next_rows.clear();
        next_rows.resize(range.rows.len(), NO_ROW);
        for (position, row) in (0..).zip(range.rows) {
            let key = keys.find_or_insert(row.hash, row.key, arena);
            match std::mem::replace(&mut key.last_row, position) {
                NO_ROW => key.next_row = position,
                last_row => next_rows[last_row as usize] = position,
            }
            key.remaining_row_count += 1;
        }
        let clocks = [
            (TimerKind::EventTime, Some(range.limit.clone())),
            (TimerKind::ProcessingTime, wall_time.map(FiringLimit::from_time)),
        ];
        for (operator, backend) in list_state_backends(operators) {
            for (kind, limit) in clocks.iter().filter_map(|(kind, limit)| Some((*kind, limit.as_ref()?))) {
                backend.take_due_timers(kind, limit, &mut |key, time| {
                    let cell = arena.add_cell(key);
                    let key = keys.find_or_insert(layout.hash_key(key), cell, arena);
                    // One processing-time timer for each key, so that one that sets itself cannot stall the micro-batch.
                    kind == TimerKind::EventTime || key.claim_wall_timer(operator, time)
                })?;
            }
        }
        let handles: Vec<_> = keys
            .contexts
            .iter_enumerated()
            .map(|(index, key)| KeyHandle { hash: key.hash, cell: key.cell, index })
            .collect();
        if layout.is_timed {
            keys.contexts
                .iter_mut()
                .for_each(|key| key.end_watermark = range.limit.get_time_for_key(arena.get_cell(key.cell)));
        }
        self.active_keys.clear();
        self.active_keys.extend(keys.contexts.indices());
        list_state_backends(operators).try_for_each(|(_, backend)| backend.open_keys(&handles, arena, context.now))
    }

    /// Fills `superstep` with the next events. `speculation_depth` is the run length of the key with the most rows, or
    /// `None` to take all rows. Returns false if no key has an event.
    pub fn build_superstep(
        &mut self,
        superstep: &mut Superstep,
        range: RowRange,
        speculation_depth: Option<u64>,
        operators: &mut KeyedOperators,
        stage_batch: &mut StageBatch,
    ) -> anyhow::Result<bool> {
        let Self { keys, active_keys, next_rows, layout, selected_rows, uncommitted_row_count, .. } = self;
        let contexts = &mut keys.contexts;
        superstep.events.clear();
        superstep.due_timers.clear();
        selected_rows.resize_with(stage_batch.inputs.len(), Vec::new);
        let has_interleaved_timers = layout.has_interleaved_timers();
        if !has_interleaved_timers {
            active_keys.retain(|&index| contexts[index].remaining_row_count > 0 || contexts[index].has_controls);
        }
        // The key with the most rows determines the superstep count, so the others speculate proportionally less.
        let keys_with_rows = if *uncommitted_row_count == 0 { &[] } else { &active_keys[..] };
        let max_row_count = keys_with_rows.iter().map(|&index| contexts[index].remaining_row_count).max();
        let max_row_count = u64::from(max_row_count.unwrap_or(0).max(1));
        let run_length =
            speculation_depth.map_or(max_row_count, |depth| depth.min(superstep.max_run_length.max(1) as u64));
        let run_length = run_length.min(MAX_RUN_LENGTH);
        let mut active_count = 0;
        for position in 0..active_keys.len() {
            let key_index = active_keys[position];
            let key = &mut contexts[key_index];
            key.first_event = superstep.events.next_idx();
            let next_timer = if has_interleaved_timers { find_next_timer(operators, key_index) } else { None };
            let get_next_watermark = || match range.rows.get(key.next_row as usize) {
                Some(row) => stage_batch.watermarks.get_watermark(row.sequence_number),
                None => key.end_watermark,
            };
            let due_timer = match (key.get_wall_timer(), next_timer) {
                _ if key.has_controls => None,
                (Some((operator, time)), _) => Some((operator, TimerKind::ProcessingTime, time)),
                (None, Some((time, operator))) if time <= get_next_watermark() => {
                    Some((operator, TimerKind::EventTime, time))
                }
                _ => None,
            };
            if let Some((operator, kind, time)) = due_timer {
                superstep.due_timers.push(DueTimer { event: key.first_event, operator, kind, time });
                superstep.events.push(key.create_timer_event(key_index, kind, time, stage_batch));
                ensure!(
                    key.overdue_timer_count <= MAX_OVERDUE_TIMERS,
                    "the timers of `{}` keep setting others that are already due",
                    layout.operators[operator].node.name
                );
            } else if key.has_controls || key.remaining_row_count > 0 {
                if key.has_controls {
                    superstep
                        .events
                        .push(KeyedEvent { watermark: key.reached_time, ..key.create_follow_up_event(key_index) });
                }
                let (row_count, mut next_row) = (u64::from(key.remaining_row_count), key.next_row);
                let share = if row_count <= 1 { run_length } else { (row_count * run_length).div_ceil(max_row_count) };
                let max_run_length = std::mem::replace(&mut key.max_run_length, u32::MAX);
                for _ in 0..share.min(row_count).min(max_run_length.into()) {
                    let row = &range.rows[next_row as usize];
                    let watermark = stage_batch.watermarks.get_watermark(row.sequence_number);
                    if next_timer.is_some_and(|(time, _)| time <= watermark) {
                        break;
                    }
                    let event = key.create_event(key_index, row.row_rank, row.sequence_number);
                    let event_index = superstep.events.push(KeyedEvent { watermark, is_row: true, ..event });
                    selected_rows[row.batch as usize].push((row.row, event_index));
                    next_row = next_rows[next_row as usize];
                }
            }
            if superstep.events.next_idx() > key.first_event {
                active_keys[active_count] = key_index;
                active_count += 1;
            }
        }
        active_keys.truncate(active_count);
        if active_count > 0 {
            superstep.max_run_length = usize::MAX;
            self.emit_inputs(superstep, &stage_batch.inputs);
        }
        Ok(active_count > 0)
    }

    /// Puts the queued controls and the selected rows on their ports, numbered by their events.
    fn emit_inputs(&mut self, superstep: &mut Superstep, inputs: &[StageInput]) {
        for QueuedControls { port, mut batch, keys } in self.queued_controls.drain(..) {
            for (metadata, key_index) in batch.row_metadata.iter_mut().zip(keys) {
                metadata.sequence_number = self.keys.contexts[key_index].first_event.raw();
            }
            superstep.ports.emit(port, batch);
        }
        for (selected, input) in self.selected_rows.iter_mut().zip(inputs).filter(|(selected, _)| !selected.is_empty())
        {
            let rows = selected.iter().map(|&(row, _)| row);
            let projected = input.is_projected.then(|| input.batch.select_projected(rows.clone().collect())).flatten();
            let mut batch = projected.unwrap_or_else(|| input.batch.select(rows.map(|row| row as usize)));
            for (metadata, (_, event)) in batch.row_metadata.iter_mut().zip(selected.drain(..)) {
                metadata.sequence_number = event.raw();
            }
            superstep.ports.emit(input.port, batch);
        }
    }

    /// Marks the valid events as committed, and advances each key past them. Returns the counts of committed rows and of
    /// runs that a control or a timer interrupted.
    pub fn commit_valid_events(&mut self, superstep: &mut Superstep) -> (usize, usize) {
        let (mut committed_row_count, mut interrupted_run_count) = (0, 0);
        for run in superstep.events.raw.chunk_by_mut(|left, right| left.key_index == right.key_index) {
            let key = &mut self.keys.contexts[run[0].key_index];
            let (mut earliest_timer, mut valid_count) = (Micros::MAX, 0);
            for event in run.iter() {
                if valid_count > 0 && earliest_timer <= event.watermark {
                    break;
                }
                (earliest_timer, valid_count) = (earliest_timer.min(event.earliest_timer), valid_count + 1);
                if event.emits_controls {
                    break;
                }
            }
            let committed_count =
                run[..valid_count].iter().rposition(|event| event.has_state_report).map_or(0, |last| last + 1);
            if committed_count < valid_count {
                // The last event of a run always has a state report, so these are re-executed as a run of their own.
                key.max_run_length = (valid_count - committed_count) as u32;
            }
            interrupted_run_count += usize::from(valid_count < run.len() || run[valid_count - 1].emits_controls);
            for event in &mut run[..committed_count] {
                event.is_committed = true;
                if event.is_row {
                    key.next_row = self.next_rows[key.next_row as usize];
                    key.remaining_row_count -= 1;
                    committed_row_count += 1;
                }
            }
            if let Some(last) = run[..committed_count].last() {
                key.advance_past(last);
            }
        }
        self.uncommitted_row_count -= committed_row_count;
        (committed_row_count, interrupted_run_count)
    }

    /// Queues the committed controls on the back edges for the next superstep.
    pub fn queue_controls(&mut self, superstep: &mut Superstep) {
        for edge in &self.layout.back_edges {
            for batch in superstep.ports.take(edge.from) {
                let is_committed = |&row: &usize| superstep.get_event(&batch.row_metadata[row]).is_committed;
                let rows: SmallVec<[_; 8]> = (0..batch.len()).filter(is_committed).collect();
                let batch = match rows.last() {
                    Some(&last) if last + 1 == rows.len() => Arc::unwrap_or_clone(batch).into_truncated(rows.len()),
                    _ => batch.select(rows.iter().copied()),
                };
                self.layout.stats.count_rows(edge.from, batch.len());
                let keys: SmallVec<_> =
                    batch.row_metadata.iter().map(|metadata| superstep.get_event(metadata).key_index).collect();
                keys.iter().for_each(|&key_index: &KeyIndex| self.keys.contexts[key_index].has_controls = true);
                self.queued_controls.push(QueuedControls { port: edge.to, batch, keys });
            }
        }
    }
}

/// The time of a key's earliest event-time timer, and its operator.
#[inline(always)]
pub fn find_next_timer(operators: &mut KeyedOperators, key_index: KeyIndex) -> Option<(Micros, OperatorIndex)> {
    let mut earliest: Option<(Micros, OperatorIndex)> = None;
    for (index, backend) in list_state_backends(operators) {
        if let Some(time) = backend.get_next_timer(key_index)
            && earliest.is_none_or(|(earliest_time, _)| time < earliest_time)
        {
            earliest = Some((time, index));
        }
    }
    earliest
}
