//! Indexes each key of a table by its earliest timer on each clock, in memory for resident keys and in the spill store for
//! evicted ones. Process timers, windows, joins and deduplication all use it.

use super::backend::{FiringLimit, PendingTimers, StateBytes, StateValue, decode_ordered_time, encode_ordered_time};
use super::key_map::KeyMap;
use super::spill::SpillStore;
use super::spill_batch::{MAX_PLAIN_KEY_BYTES, SpillBatch, encode_key, split_record};
use super::timer_queue::TimerQueue;
use crate::functions::api::TimerKind;
use crate::record::Micros;

const TIMER_KINDS: [TimerKind; 2] = [TimerKind::EventTime, TimerKind::ProcessingTime];
/// A record's key is its clock, its time and the state key.
const PREFIX_BYTES: usize = 9;
/// No watermark limits processing-time timers, so a micro-batch loads at most this many.
const MAX_LOADED_WALL_TIMERS: usize = 16_384;

/// A key's earliest timer on each clock.
pub type EarliestTimers = [Option<Micros>; 2];

#[inline]
pub fn get_earliest_timers(value: &impl StateValue) -> EarliestTimers {
    [value.get_earliest_timer(TIMER_KINDS[0]), value.get_earliest_timer(TIMER_KINDS[1])]
}

#[derive(Default)]
pub struct TimerService {
    clocks: [ClockIndex; 2],
}

/// A spill record only causes its key to be loaded, so a stale one is harmless.
#[derive(Default)]
struct ClockIndex {
    queue: TimerQueue,
    /// The time and stored key of the first spill record. Scans start there, to skip tombstones.
    first_record: Option<(Micros, Vec<u8>)>,
    record_count: usize,
    /// The limit that the spill records last gave, and the firing count that it was for.
    spill_limit: Option<(FiringLimit, usize)>,
}

fn encode_prefix(kind: TimerKind, time: Micros) -> [u8; PREFIX_BYTES] {
    let mut prefix = [kind.into(); PREFIX_BYTES];
    prefix[1..].copy_from_slice(&encode_ordered_time(time));
    prefix
}

/// Returns the time and the rest of a stored key.
fn split_stored_key(stored_key: &[u8]) -> (Micros, &[u8]) {
    let time = decode_ordered_time(std::array::from_fn(|index| stored_key[1 + index]));
    (time, &stored_key[PREFIX_BYTES..])
}

fn read_key<V: StateValue>(keys: &KeyMap<V>, kind: TimerKind, time: Micros, slot: u32) -> Option<&[u8]> {
    keys.get(slot).filter(|slot| slot.value.get_earliest_timer(kind) == Some(time)).map(|slot| &slot.key[..])
}

impl TimerService {
    fn get_clock(&mut self, kind: TimerKind) -> &mut ClockIndex {
        &mut self.clocks[usize::from(kind == TimerKind::ProcessingTime)]
    }

    pub fn count_resident_bytes(&self) -> usize {
        self.clocks.iter().map(|clock| clock.queue.len() * 16).sum()
    }

    #[inline]
    pub fn record_change(&mut self, slot: u32, old_timers: EarliestTimers, new_timers: EarliestTimers) {
        for (index, clock) in self.clocks.iter_mut().enumerate() {
            if let Some(time) = new_timers[index].filter(|&time| Some(time) != old_timers[index]) {
                clock.queue.add(time, slot);
            }
        }
    }

    #[inline]
    pub fn record_eviction(&mut self, key: &[u8], timers: EarliestTimers, batch: &mut SpillBatch) {
        for (index, clock) in self.clocks.iter_mut().enumerate() {
            if let Some(time) = timers[index] {
                clock.push_record(TIMER_KINDS[index], time, key, batch);
            }
        }
    }

    /// Rebuilds a queue that is mostly stale, as when each record moves a timer or many keys have been evicted.
    pub fn remove_stale_entries<V: StateValue>(&mut self, keys: &KeyMap<V>) {
        for (kind, clock) in TIMER_KINDS.into_iter().zip(&mut self.clocks) {
            if clock.queue.len() > 2 * keys.count_resident_keys().max(keys.count_slots() / 4) + 1024 {
                clock.queue = TimerQueue::default();
                for (index, slot) in keys.iter() {
                    slot.value.get_earliest_timer(kind).into_iter().for_each(|time| clock.queue.add(time, index));
                }
            }
        }
    }

    pub fn get_earliest(&mut self, kind: TimerKind) -> Option<Micros> {
        let clock = self.get_clock(kind);
        clock.queue.get_earliest().into_iter().chain(clock.first_record.as_ref().map(|(time, _)| *time)).min()
    }

    pub fn get_pending<V: StateValue>(
        &mut self,
        keys: &KeyMap<V>,
        firing_count: usize,
        stalled_at: Option<Micros>,
    ) -> anyhow::Result<PendingTimers> {
        let kind = TimerKind::EventTime;
        let earliest = self.get_earliest(kind).unwrap_or(Micros::MAX);
        let clock = self.get_clock(kind);
        let read_key = |time, slot| read_key(keys, kind, time, slot);
        let spill_limit = clock.find_spill_limit(&keys.spill, firing_count)?;
        let limit = clock.queue.find_limit(firing_count, stalled_at, &read_key).min(spill_limit.clone());
        let next_limit = clock.queue.find_limit(2 * firing_count, None, &read_key).min(spill_limit);
        Ok(PendingTimers { key_count: clock.queue.len() + clock.record_count, earliest, limit, next_limit })
    }

    /// Removes the spill records within `limit`, and returns their keys. Load those before [`Self::take_due`].
    pub fn take_spilled_keys(
        &mut self,
        kind: TimerKind,
        limit: &FiringLimit,
        spill: &mut SpillStore,
    ) -> anyhow::Result<Vec<StateBytes>> {
        let clock = self.get_clock(kind);
        clock.spill_limit.take_if(|(spill_limit, _)| *spill_limit <= *limit);
        let Some((_, start)) = clock.first_record.take_if(|(time, _)| *time <= limit.get_last_time()) else {
            return Ok(Vec::new());
        };
        let max_count = if kind == TimerKind::EventTime { usize::MAX } else { MAX_LOADED_WALL_TIMERS };
        let mut due_timers = Vec::new();
        for record in spill.scan(start..vec![u8::from(kind) + 1]) {
            let (stored_key, value) = record?;
            let (time, key) = split_stored_key(&stored_key);
            // Stored keys are in key order only up to their plain prefix.
            if due_timers.len() == max_count || !limit.includes(time, &key[..key.len().min(MAX_PLAIN_KEY_BYTES)]) {
                clock.first_record = Some((time, stored_key.to_vec()));
                break;
            }
            due_timers.push((time, StateBytes::from_slice(split_record(key, &value).0)));
        }
        due_timers.iter().try_for_each(|(time, key)| spill.remove(&encode_key(&encode_prefix(kind, *time), key)))?;
        let remaining_count = clock.record_count.saturating_sub(due_timers.len());
        clock.record_count = if clock.first_record.is_some() { remaining_count } else { 0 };
        Ok(due_timers.into_iter().map(|(_, key)| key).collect())
    }

    pub fn take_due<V: StateValue>(
        &mut self,
        keys: &KeyMap<V>,
        kind: TimerKind,
        limit: &FiringLimit,
        accept: &mut dyn FnMut(&[u8], Micros) -> bool,
    ) {
        self.get_clock(kind).queue.take_due(limit, &|time, slot| read_key(keys, kind, time, slot), accept);
    }
}

impl ClockIndex {
    fn push_record(&mut self, kind: TimerKind, time: Micros, key: &[u8], batch: &mut SpillBatch) {
        let prefix = encode_prefix(kind, time);
        batch.push_keyed(&prefix, key, &[]);
        if self
            .first_record
            .as_ref()
            .is_none_or(|(first_time, first)| time < *first_time || (time == *first_time && first.len() > PREFIX_BYTES))
        {
            self.first_record = Some((time, prefix.into()));
        }
        (self.record_count, self.spill_limit) = (self.record_count + 1, None);
    }

    fn find_spill_limit(&mut self, spill: &SpillStore, firing_count: usize) -> anyhow::Result<FiringLimit> {
        let Some((_, start)) = &self.first_record else { return Ok(FiringLimit::NONE) };
        if let Some((limit, _)) = self.spill_limit.as_ref().filter(|(_, count)| *count <= 2 * firing_count) {
            return Ok(limit.clone());
        }
        let mut limit = FiringLimit::NONE;
        for (index, record) in spill.scan(start.clone()..vec![start[0] + 1]).enumerate() {
            let (stored_key, value) = record?;
            if index == firing_count {
                let (time, key) = split_stored_key(&stored_key);
                limit = FiringLimit::from_key(time, split_record(key, &value).0);
                break;
            }
        }
        Ok(self.spill_limit.insert((limit, firing_count)).0.clone())
    }
}
