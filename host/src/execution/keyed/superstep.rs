//! One round of a shard's work: the next events of each key, on which every operator of the stage runs once.

use index_vec::IndexVec;

use crate::execution::watermark_advances::WatermarkAdvances;
use crate::functions::api::TimerKind;
use crate::index::{CellIndex, EventIndex, KeyIndex, OperatorIndex};
use crate::record::{MetadataArena, Micros, Ports, RowMetadata};
use crate::state::backend::KeyHandle;

/// One step of one key: an input row, a round of controls, or a timer. The events of a key are adjacent.
#[derive(Clone, Copy)]
pub struct KeyedEvent {
    pub key_hash: u64,
    pub key_cell: CellIndex,
    pub key_index: KeyIndex,
    /// The rank and the sequence number, in the stage, of the row or timer that it descends from.
    pub row_rank: u32,
    pub sequence_number: u32,
    pub watermark: Micros,
    /// The earliest event-time timer that the event sets. If that fires before the key's later events, they are
    /// re-executed.
    pub earliest_timer: Micros,
    /// The input has ended, so new timers are ignored: a timer that sets another would never stop.
    pub is_closing: bool,
    /// Set before the commit. An uncommitted event was speculated past a control or a timer, and has no effect.
    pub is_committed: bool,
    /// Every operator has the key's state after this event, so the key's run can be committed up to here.
    pub has_state_report: bool,
    pub emits_controls: bool,
    pub is_row: bool,
}

impl KeyedEvent {
    #[inline]
    pub fn get_key_handle(&self) -> KeyHandle {
        KeyHandle { hash: self.key_hash, cell: self.key_cell, index: self.key_index }
    }
}

#[derive(Clone, Copy)]
pub struct DueTimer {
    pub event: EventIndex,
    pub operator: OperatorIndex,
    pub kind: TimerKind,
    pub time: Micros,
}

#[derive(Clone, Copy, PartialEq)]
pub enum SuperstepMode {
    /// The stage has no loop or timer, so every event is committed.
    Plain,
    /// A control or a timer may invalidate a key's later events.
    Speculative,
    /// The plugin applies the loop's controls itself, so either all events are committed or none is.
    Chained,
}

pub struct Superstep {
    pub events: IndexVec<EventIndex, KeyedEvent>,
    /// A timer is its key's only event, so it is always committed.
    pub due_timers: Vec<DueTimer>,
    /// Its rows are ordered by their events: see [`get_event_index`].
    pub ports: Ports,
    pub mode: SuperstepMode,
    /// An operator lowers this to shorten the next runs, as when a key's state is large and changes with each row.
    pub max_run_length: usize,
    pub watermark_advances: WatermarkAdvances,
}

/// Inside a superstep, a row's sequence number is the index of its event.
#[inline]
pub fn get_event_index(metadata: &RowMetadata) -> EventIndex {
    EventIndex::from_raw(metadata.sequence_number)
}

impl Superstep {
    pub fn new(port_count: usize, mode: SuperstepMode) -> Self {
        Self {
            events: IndexVec::new(),
            due_timers: Vec::new(),
            ports: Ports::new(port_count),
            mode,
            max_run_length: 1,
            watermark_advances: WatermarkAdvances::default(),
        }
    }

    #[inline]
    pub fn get_event(&self, metadata: &RowMetadata) -> &KeyedEvent {
        &self.events[get_event_index(metadata)]
    }

    /// Records that `event` sets an event-time timer.
    #[inline]
    pub fn record_timer(&mut self, event: EventIndex, time: Micros) {
        let earliest_timer = &mut self.events[event].earliest_timer;
        *earliest_timer = time.min(*earliest_timer);
    }

    /// The metadata of the rows that the timer of `event` emits.
    #[inline]
    pub fn create_timer_metadata(&self, event: EventIndex, time: Micros) -> RowMetadata {
        let KeyedEvent { key_cell, sequence_number, .. } = self.events[event];
        RowMetadata {
            sequence_number: event.raw(),
            input_index: sequence_number / 2,
            key: key_cell,
            headers: MetadataArena::EMPTY_CELL,
            time,
            round: 0,
            tombstone: false,
        }
    }
}
