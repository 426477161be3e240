//! One key's progress through a micro-batch, and the output position of its controls and timers.

use super::stage_batch::{StageBatch, TimerFiring};
use super::superstep::KeyedEvent;
use crate::functions::api::TimerKind;
use crate::index::{CellIndex, EventIndex, KeyIndex, OperatorIndex};
use crate::record::Micros;

/// Stands for no row.
pub const NO_ROW: u32 = u32::MAX;

pub struct KeyContext {
    pub hash: u64,
    pub cell: CellIndex,
    /// The head and tail of the linked list of its uncommitted rows.
    pub next_row: u32,
    pub last_row: u32,
    pub remaining_row_count: u32,
    /// Its first event in this superstep.
    pub first_event: EventIndex,
    /// The event time that it has reached.
    pub reached_time: Micros,
    /// Its timers are due up to this time, after its last row.
    pub end_watermark: Micros,
    /// How many overdue timers have fired consecutively.
    pub overdue_timer_count: u32,
    pub has_controls: bool,
    /// The most rows in its next run, if a control or a timer is known to follow them.
    pub max_run_length: u32,
    /// These describe its last committed event, which its controls and overdue timers descend from.
    row_rank: u32,
    sequence_number: u32,
    watermark: Micros,
    is_closing: bool,
    /// The operator that has a due processing-time timer, and that timer's time.
    wall_timer_operator: Option<u16>,
    wall_timer_time: Micros,
}

impl KeyContext {
    #[inline]
    pub fn new(hash: u64, cell: CellIndex) -> Self {
        Self {
            hash,
            cell,
            next_row: NO_ROW,
            last_row: NO_ROW,
            remaining_row_count: 0,
            first_event: EventIndex::from_raw(0),
            reached_time: Micros::MIN,
            end_watermark: Micros::MIN,
            overdue_timer_count: 0,
            has_controls: false,
            max_run_length: u32::MAX,
            row_rank: NO_ROW,
            sequence_number: 0,
            watermark: Micros::MIN,
            is_closing: false,
            wall_timer_operator: None,
            wall_timer_time: 0,
        }
    }

    /// Accepts a processing-time timer, unless the key already has another in this micro-batch.
    pub fn claim_wall_timer(&mut self, operator: OperatorIndex, time: Micros) -> bool {
        if self.wall_timer_operator.is_none() {
            (self.wall_timer_operator, self.wall_timer_time) = (Some(operator.raw() as u16), time);
        }
        self.get_wall_timer() == Some((operator, time))
    }

    #[inline]
    pub fn get_wall_timer(&self) -> Option<(OperatorIndex, Micros)> {
        self.wall_timer_operator.map(|operator| (OperatorIndex::from_raw(operator.into()), self.wall_timer_time))
    }

    #[inline]
    pub fn create_event(&self, key_index: KeyIndex, row_rank: u32, sequence_number: u32) -> KeyedEvent {
        KeyedEvent {
            key_hash: self.hash,
            key_cell: self.cell,
            key_index,
            row_rank,
            sequence_number,
            watermark: Micros::MIN,
            earliest_timer: Micros::MAX,
            is_closing: false,
            is_committed: false,
            has_state_report: true,
            emits_controls: false,
            is_row: false,
        }
    }

    /// Creates an event that descends from the key's last committed one.
    #[inline]
    pub fn create_follow_up_event(&self, key_index: KeyIndex) -> KeyedEvent {
        KeyedEvent {
            watermark: self.watermark,
            is_closing: self.is_closing,
            ..self.create_event(key_index, self.row_rank, self.sequence_number)
        }
    }

    #[inline]
    pub fn advance_past(&mut self, event: &KeyedEvent) {
        (self.row_rank, self.sequence_number) = (event.row_rank, event.sequence_number);
        (self.watermark, self.is_closing) = (event.watermark, event.is_closing);
        self.has_controls = false;
        if event.is_row {
            (self.reached_time, self.overdue_timer_count) = (event.watermark, 0);
        }
    }

    /// A timer fires at the first input whose watermark reaches it or, if it is overdue, directly after the event that
    /// set it.
    #[inline(always)]
    pub fn create_timer_event(
        &mut self,
        key_index: KeyIndex,
        kind: TimerKind,
        time: Micros,
        stage_batch: &mut StageBatch,
    ) -> KeyedEvent {
        self.wall_timer_operator = None;
        if self.row_rank != NO_ROW && time <= self.reached_time {
            self.overdue_timer_count += 1;
            let is_closing = self.is_closing || self.reached_time == Micros::MAX;
            return KeyedEvent { is_closing, ..self.create_follow_up_event(key_index) };
        }
        // A processing-time timer fires at the tick that starts its micro-batch.
        let time = if kind == TimerKind::EventTime { time } else { Micros::MIN };
        let input_index = stage_batch.find_input_reaching(time);
        // Its output must not be late for windows that end at the same time.
        let watermark = stage_batch.watermarks.times[input_index].max(time.saturating_sub(1));
        (self.reached_time, self.overdue_timer_count) = (watermark.max(time), 0);
        let row_rank = (stage_batch.sequence_numbers.len() + stage_batch.firings.len()) as u32;
        let sequence_number = 2 * input_index as u32;
        stage_batch.firings.push(TimerFiring { sequence_number, time, key: self.cell });
        let has_input_ended = stage_batch.watermarks.get_watermark(sequence_number + 1) == Micros::MAX
            || stage_batch.watermarks.closing_input == Some(input_index);
        let is_closing = kind == TimerKind::EventTime && has_input_ended;
        KeyedEvent { watermark, is_closing, ..self.create_event(key_index, row_rank, sequence_number) }
    }
}
