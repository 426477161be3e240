//! The process role. A key's state is decoded once a call, and encoded only where the host asks for a report.

use std::cell::RefCell;

use super::chain::Chain;
use super::exports::process::{self as contract, Changes, Events, SharedChange};
use super::row::{Batch, timestamp};
use super::types::{Column, Failure, Records};
use super::{Fallible, Opened, Row, Sink, wire};
use crate::{Clock, Data, Timer, Timers};

const RECORD: u8 = 0;
const EVENT_TIMER: u8 = 1;
const WALL_TIMER: u8 = 2;
const FIRST_CONTROL: u8 = 3;
const REPORT: u8 = 0x80;

pub enum Event {
    Record,
    Timer(Timer),
    Control(u32),
}

/// What a handler can reach besides its row.
pub struct Context<'a, P: Process> {
    pub state: &'a mut P::State,
    pub shared: &'a P::Shared,
    pub timers: &'a mut Timers,
}

pub trait Process: Sized + 'static {
    type State: Data + Default;
    type Shared: Data + Default;

    fn event(&self, event: Event, row: Row<'_>, context: Context<'_, Self>, sink: &mut Sink) -> Fallible;

    fn broadcast(&self, handler: u32, row: Row<'_>, shared: &mut Self::Shared) -> Fallible;

    fn opened(self) -> Fallible<Opened> {
        let default_state = wire::to_vec(&Self::State::default())?;
        let driver = Typed { function: self, shared: Default::default(), default_state, slots: RefCell::default() };
        Ok(Opened::Process(Box::new(driver)))
    }
}

/// The shared state of a function that has none.
pub type NoShared = bool;

#[cold]
pub fn no_handler<T>() -> Fallible<T> {
    Err("the function has no handler for this event".to_owned())
}

pub trait Driver {
    fn run(&self, events: &Events) -> Changes;
    /// `None` if any row fails.
    fn run_chained(&self, events: &Events, chain: &mut Chain<'_>) -> Option<Changes>;
    fn broadcast(&self, handler: u32, shared: &[u8], controls: &Records) -> SharedChange;
    fn set_shared(&mut self, shared: &[u8]);
}

struct Typed<P: Process> {
    function: P,
    shared: P::Shared,
    default_state: Vec<u8>,
    /// Empty between calls, and kept for its capacity.
    slots: RefCell<Vec<Slot<P::State>>>,
}

struct Slot<S> {
    /// Decoded at the key's first row.
    state: Option<S>,
    /// The index of the key's last report in this call.
    report: Option<u32>,
}

/// The states that go back to the host.
struct Reports<'a> {
    states: Column,
    rows: Vec<u32>,
    default_state: &'a [u8],
}

impl Reports<'_> {
    /// Reports `state` unless the host already has it: as report `last`, or else as `initial`.
    /// The default goes as an empty cell, so a key that is reset takes no room.
    #[inline(always)]
    fn add(&mut self, row: Row<'_>, state: &impl Data, last: &mut Option<u32>, initial: &[u8]) -> Fallible {
        let start = self.states.data.len();
        state.write(&mut self.states.data).inspect_err(|_| self.states.data.truncate(start))?;
        let encoded = &self.states.data[start..];
        let known = last.map_or(initial, |index| self.states.cell(index as usize));
        if same(encoded, if known.is_empty() { self.default_state } else { known }) {
            self.states.data.truncate(start);
            return Ok(());
        }
        if same(encoded, self.default_state) {
            self.states.data.truncate(start);
        }
        *last = Some(self.rows.len() as u32);
        self.states.end_cell();
        self.rows.push(row.index as u32);
        Ok(())
    }
}

/// `==` on slices calls a `memcmp` that, in Wasm, goes a byte at a time.
#[inline(always)]
fn same(a: &[u8], b: &[u8]) -> bool {
    let ((a_words, a_rest), (b_words, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    a.len() == b.len()
        && a_words.iter().zip(b_words).all(|(a, b)| u64::from_le_bytes(*a) == u64::from_le_bytes(*b))
        && a_rest.iter().zip(b_rest).all(|(a, b)| a == b)
}

#[inline(always)]
fn event_of(kind: u8, row: Row<'_>) -> Fallible<Event> {
    let clock = match kind & !REPORT {
        RECORD => return Ok(Event::Record),
        EVENT_TIMER => Clock::Event,
        WALL_TIMER => Clock::Wall,
        control => return Ok(Event::Control(u32::from(control - FIRST_CONTROL))),
    };
    let at = timestamp(row.value()?).ok_or("a timer's value must be 8 bytes")?;
    Ok(Event::Timer(Timer { clock, at }))
}

impl<P: Process> Typed<P> {
    /// With a `chain`, it stops at the first row that fails.
    #[inline(always)]
    fn run_rows(&self, events: &Events, mut chain: Option<&mut Chain<'_>>) -> Changes {
        let mut slots = self.slots.borrow_mut();
        let mut sink = Sink::for_input(&events.records);
        let mut reports = Reports { states: Column::EMPTY, rows: Vec::new(), default_state: &self.default_state };
        let mut row_timers = Timers::default();
        let mut timers = Vec::new();
        slots.resize_with(events.states.len(), || Slot { state: None, report: None });

        for ((row, &kind), &slot) in Batch::new(&events.records).rows().zip(&events.kinds).zip(&events.slots) {
            let slot_index = slot as usize;
            let slot = &mut slots[slot_index];
            let succeeded = sink.handle(row, |sink| {
                let state = match &mut slot.state {
                    Some(state) => state,
                    undecoded => undecoded.insert(wire::decode_or_default(events.states.cell(slot_index))?),
                };
                let context = Context { state: &mut *state, shared: &self.shared, timers: &mut row_timers };
                let first_output = sink.get_values().len();
                self.function.event(event_of(kind, row)?, row, context, sink)?;
                if let Some(chain) = &mut chain {
                    let handler = chain.handler;
                    chain.feed_back(row, sink, first_output, |control, sink| {
                        let context = Context { state: &mut *state, shared: &self.shared, timers: &mut row_timers };
                        self.function.event(Event::Control(handler), control, context, sink)
                    })?;
                }
                if kind & REPORT == 0 {
                    return Ok(());
                }
                reports.add(row, state, &mut slot.report, events.states.cell(slot_index))
            });
            if !succeeded && chain.is_some() {
                break;
            }
            if !row_timers.changes.is_empty() {
                for change in row_timers.changes.iter().filter(|_| succeeded) {
                    timers.push(contract::Timer {
                        row: row.index as u32,
                        kind: if change.timer.clock == Clock::Event { EVENT_TIMER } else { WALL_TIMER },
                        at: change.timer.at.unix_micros(),
                        cancel: change.cancel,
                    });
                }
                row_timers.changes.clear();
            }
        }
        slots.clear();
        Changes { outputs: sink.finish(), states: reports.states, state_rows: reports.rows, timers }
    }
}

impl<P: Process> Driver for Typed<P> {
    fn run(&self, events: &Events) -> Changes {
        self.run_rows(events, None)
    }

    fn run_chained(&self, events: &Events, chain: &mut Chain<'_>) -> Option<Changes> {
        Some(self.run_rows(events, Some(chain))).filter(|changes| changes.outputs.failures.is_empty())
    }

    fn broadcast(&self, handler: u32, shared: &[u8], controls: &Records) -> SharedChange {
        let mut state = decode_shared::<P>(shared);
        let mut failures = Vec::new();
        for row in Batch::new(controls).rows() {
            if let Err(message) = self.function.broadcast(handler, row, &mut state) {
                failures.push(Failure { row: row.index as u32, message });
            }
        }
        let shared = wire::to_vec(&state).unwrap_or_else(|cause| panic!("cannot write the shared state: {cause}"));
        SharedChange { shared, failures }
    }

    fn set_shared(&mut self, shared: &[u8]) {
        self.shared = decode_shared::<P>(shared);
    }
}

fn decode_shared<P: Process>(shared: &[u8]) -> P::Shared {
    wire::decode_or_default(shared).unwrap_or_else(|cause| panic!("cannot read the shared state: {cause}"))
}
