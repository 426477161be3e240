//! The whole values of one table, with their timers, their TTL and the changes that await a checkpoint.

mod restore;

use std::cell::Cell;

use ecow::EcoBytes;

use self::restore::RestoreProgress;
use super::backend::{FiringLimit, KeyHandle, PendingTimers, StateValue};
use super::context::StateContext;
use super::key_map::{KeyCursor, KeyMap, NO_SLOT, SpillRecord, StoredKey};
use super::maintenance::CompactionQuota;
use super::spill::ReadPattern;
use super::timer_service::{TimerService, get_earliest_timers};
use crate::checkpoint::{Block, Entry};
use crate::formats::{put_signed, same_bytes};
use crate::functions::api::TimerKind;
use crate::prefetch::{iter_with_lookahead, prefetch_value};
use crate::record::{MetadataArena, Micros};

/// An estimate of a checkpoint entry's size.
const CHANGE_BYTES: usize = 24;

pub struct ValueStore<V> {
    keys: KeyMap<V>,
    timers: TimerService,
    ttl: Option<Micros>,
    /// With a TTL: for each slot, a time no earlier than its last access.
    access_times: Vec<Micros>,
    /// These two include spilled keys.
    pub key_count: usize,
    pub byte_count: usize,
    resident_bytes: usize,
    /// Removals, and the changes of evicted keys. `None` without checkpoints.
    changes: Option<Block>,
    evicted_change_count: usize,
    compaction_cursor: KeyCursor,
    sweep_cursor: KeyCursor,
    /// How many keys the expiry pass is behind its schedule.
    sweep_credit: f64,
    /// The most keys during the pass, so that it does not slow down as they expire.
    sweep_key_count: usize,
    restore_progress: RestoreProgress,
    /// Updates cannot fail, so an error in deleting a spill record waits here for the end of the micro-batch.
    error: Option<anyhow::Error>,
}

/// Returns the last access and the encoded value in a spill record's payload.
fn split_payload(payload: &[u8]) -> anyhow::Result<(Micros, &[u8])> {
    Ok(postcard::take_from_bytes(payload)?)
}

impl<V: StateValue> ValueStore<V> {
    pub fn new(ttl: Option<Micros>, context: &StateContext) -> Self {
        Self {
            keys: KeyMap::new(context, ReadPattern::Points),
            timers: TimerService::default(),
            ttl,
            access_times: Vec::new(),
            key_count: 0,
            byte_count: 0,
            resident_bytes: 0,
            changes: context.is_checkpointed.then(Block::default),
            evicted_change_count: 0,
            compaction_cursor: KeyCursor::default(),
            sweep_cursor: KeyCursor::default(),
            sweep_credit: 0.0,
            sweep_key_count: 0,
            restore_progress: RestoreProgress::default(),
            error: None,
        }
    }

    #[inline]
    pub fn get(&self, slot: u32) -> Option<&V> {
        self.keys.get(slot).map(|slot| &slot.value)
    }

    pub fn find_resident(&mut self, hash: u64, key: &[u8]) -> Option<&V> {
        self.keys.find_resident(hash, key).and_then(|slot| self.get(slot))
    }

    pub fn has_resident_keys(&self) -> bool {
        self.keys.count_resident_keys() > 0
    }

    pub fn count_resident_bytes(&self) -> usize {
        self.resident_bytes + self.timers.count_resident_bytes()
    }

    pub fn count_change_bytes(&self) -> usize {
        self.changes.as_ref().map_or(0, |block| block.len() + self.keys.count_dirty_slots() * CHANGE_BYTES)
    }

    pub fn report_error(&mut self) -> anyhow::Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }

    /// Sets `slots` to the slot of each key, or to `NO_SLOT` if it has no value.
    pub fn open_keys(&mut self, keys: &[KeyHandle], arena: &MetadataArena, slots: &mut Vec<u32>) -> anyhow::Result<()> {
        slots.clear();
        // Separate loops for the index and the slots, so that the cache misses of many keys overlap.
        self.keys.find_candidates(keys, slots);
        let slot_cells = Cell::from_mut(&mut slots[..]).as_slice_of_cells();
        for ((slot, later_slot), handle) in iter_with_lookahead(slot_cells).zip(keys) {
            later_slot.and_then(|slot| self.keys.get(slot.get())).inspect(|&slot| prefetch_value(slot));
            let key = arena.get_cell(handle.cell);
            if slot.get() != NO_SLOT && !same_bytes(&self.keys[slot.get()].key, key) {
                slot.set(self.keys.find_resident(handle.hash, key).unwrap_or(NO_SLOT));
            }
        }
        if !self.keys.has_spilled() {
            return Ok(());
        }
        slots.iter().filter(|&&slot| slot != NO_SLOT).for_each(|&slot| self.keys.mark_referenced(slot));
        let mut cold_keys = Vec::new();
        for (slot, (handle, later_handle)) in slots.iter_mut().zip(iter_with_lookahead(keys)) {
            later_handle.inspect(|handle| self.keys.prefetch_filter(handle.hash));
            if *slot == NO_SLOT && self.keys.may_be_spilled(handle.hash) {
                cold_keys.push((slot, handle));
            }
        }
        // Adjacent keys share disk blocks.
        cold_keys.sort_unstable_by_key(|(_, handle)| arena.get_cell(handle.cell));
        for (slot, handle) in cold_keys {
            *slot = self.find_or_load(handle.hash, arena.get_cell(handle.cell))?;
        }
        Ok(())
    }

    fn find_or_load(&mut self, hash: u64, key: &[u8]) -> anyhow::Result<u32> {
        match self.keys.find_resident(hash, key) {
            Some(slot) => Ok(slot),
            None => self.keys.read_spilled(hash, key)?.map_or(Ok(NO_SLOT), |record| self.load(&record)),
        }
    }

    fn load(&mut self, record: &SpillRecord) -> anyhow::Result<u32> {
        let (key, payload) = record.split();
        let (last_access, encoded) = split_payload(payload)?;
        let value = V::decode(encoded)?;
        let timers = get_earliest_timers(&value);
        self.resident_bytes += KeyMap::<V>::count_slot_bytes(key) + value.count_bytes();
        let slot = self.keys.insert_loaded(self.keys.hash_key(key), key, value);
        self.set_access_time(slot, last_access);
        self.timers.record_change(slot, [None; 2], timers);
        Ok(slot)
    }

    #[inline]
    fn set_access_time(&mut self, slot: u32, time: Micros) {
        if self.ttl.is_some() {
            self.access_times.resize(self.keys.count_slots(), 0);
            self.access_times[slot as usize] = time;
        }
    }

    /// Adds a key with an empty value, which the caller must update.
    #[inline]
    pub fn insert(&mut self, hash: u64, key: &[u8], last_access: Micros) -> u32 {
        let slot = self.keys.insert(hash, key);
        self.set_access_time(slot, last_access);
        let slot_bytes = KeyMap::<V>::count_slot_bytes(key);
        self.key_count += 1;
        self.byte_count += slot_bytes;
        self.resident_bytes += slot_bytes;
        slot
    }

    /// Sets `slot` to `NO_SLOT` if the value becomes empty.
    #[inline]
    pub fn update<T>(&mut self, slot: &mut u32, update: impl FnOnce(&mut V) -> T) -> T {
        let (result, is_empty) = self.modify(*slot, update);
        if !is_empty {
            self.keys.mark_dirty(*slot);
        } else if let (Some(key), Some(changes)) = (self.remove(std::mem::replace(slot, NO_SLOT)), &mut self.changes) {
            changes.push(&Entry::from_value(&key, 0, None));
        }
        result
    }

    /// Also returns whether the value is now empty.
    #[inline]
    fn modify<T>(&mut self, slot: u32, update: impl FnOnce(&mut V) -> T) -> (T, bool) {
        let value = &mut self.keys[slot].value;
        let (old_byte_count, old_timers) = (value.count_bytes(), get_earliest_timers(value));
        let result = update(value);
        self.byte_count = (self.byte_count + value.count_bytes()).saturating_sub(old_byte_count);
        self.resident_bytes = self.resident_bytes + value.count_bytes() - old_byte_count;
        self.timers.record_change(slot, old_timers, get_earliest_timers(value));
        (result, value.is_empty())
    }

    /// Returns the key if a checkpoint may have it.
    fn remove(&mut self, slot: u32) -> Option<EcoBytes> {
        let byte_count = KeyMap::<V>::count_slot_bytes(&self.keys[slot].key) + self.keys[slot].value.count_bytes();
        self.key_count -= 1;
        self.byte_count = self.byte_count.saturating_sub(byte_count);
        self.resident_bytes -= byte_count;
        let (removed, is_saved) = self.keys.remove(slot).map_err(|error| self.error = Some(error)).ok()?;
        is_saved.then_some(removed.key)
    }

    #[inline]
    pub fn record_access(&mut self, slot: &mut u32, now: Micros) {
        let Some(ttl) = self.ttl.filter(|_| *slot != NO_SLOT) else { return };
        self.expire(slot, now - ttl);
        if *slot != NO_SLOT && self.access_times[*slot as usize] < now {
            self.keys.mark_dirty(*slot);
            // Set slightly ahead, so that a frequently read key is not marked dirty for every record.
            self.access_times[*slot as usize] = now + ttl / 16;
        }
    }

    fn expire(&mut self, slot: &mut u32, cutoff: Micros) {
        if self.access_times[*slot as usize] < cutoff && self.keys[*slot].value.has_plugin_state() {
            let result = self.update(slot, |value| value.convert_plugin_states(&mut |_| Ok(Vec::new())));
            result.expect("only the conversion can fail");
        }
    }

    /// Checks about `fraction` of the keys for expiry.
    pub fn sweep(&mut self, fraction: f64, now: Micros) -> anyhow::Result<()> {
        let cutoff = now - self.ttl.unwrap_or_default();
        self.sweep_key_count = self.sweep_key_count.max(self.key_count);
        self.sweep_credit += fraction * self.sweep_key_count as f64;
        while self.sweep_credit > 0.0 {
            if self.sweep_cursor.has_ended() {
                (self.sweep_cursor, self.sweep_key_count) =
                    (self.keys.begin_pass(), self.key_count + self.keys.count_slots() / 64);
            }
            let page = self.keys.read_page(&mut self.sweep_cursor)?;
            self.sweep_credit -= page.len().max(1) as f64;
            for key in page {
                let mut slot = match key {
                    StoredKey::Resident(slot) => slot,
                    StoredKey::Spilled(record) if split_payload(record.split().1)?.0 < cutoff => self.load(&record)?,
                    StoredKey::Spilled(_) => continue,
                };
                self.expire(&mut slot, cutoff);
            }
        }
        self.sweep_credit = self.sweep_credit.max(-(self.key_count as f64));
        Ok(())
    }

    pub fn get_next_wall_timer(&mut self) -> Option<Micros> {
        self.timers.remove_stale_entries(&self.keys);
        self.timers.get_earliest(TimerKind::ProcessingTime)
    }

    pub fn get_pending_timers(
        &mut self,
        firing_count: usize,
        stalled_at: Option<Micros>,
    ) -> anyhow::Result<PendingTimers> {
        let pending = self.timers.get_pending(&self.keys, firing_count, stalled_at)?;
        Ok(PendingTimers { key_count: pending.key_count.min(self.key_count), ..pending })
    }

    pub fn take_due_timers(
        &mut self,
        kind: TimerKind,
        limit: &FiringLimit,
        accept: &mut dyn FnMut(&[u8], Micros) -> bool,
    ) -> anyhow::Result<()> {
        let mut keys = self.timers.take_spilled_keys(kind, limit, &mut self.keys.spill)?;
        keys.sort_unstable();
        keys.iter().try_for_each(|key| self.find_or_load(self.keys.hash_key(key), key).map(drop))?;
        self.timers.take_due(&self.keys, kind, limit, accept);
        Ok(())
    }

    pub fn evict(&mut self) -> anyhow::Result<()> {
        let mut payload = Vec::new();
        self.keys.evict(self.resident_bytes, |keys, slot, batch| {
            let (key, value) = (&keys[slot].key, &keys[slot].value);
            if keys.is_modified(slot) {
                let last_access = self.access_times.get(slot as usize).copied().unwrap_or_default();
                payload.clear();
                put_signed(last_access, &mut payload);
                let value_start = payload.len();
                value.encode(&mut payload);
                keys.push_record(slot, &payload, batch);
                if let Some(changes) = self.changes.as_mut().filter(|_| keys.is_dirty(slot)) {
                    changes.push(&Entry::from_value(key, last_access, Some(&payload[value_start..])));
                    self.evicted_change_count += 1;
                }
            }
            self.timers.record_eviction(key, get_earliest_timers(value), batch);
            let byte_count = KeyMap::<V>::count_slot_bytes(key) + value.count_bytes();
            self.resident_bytes -= byte_count;
            byte_count
        })?;
        self.timers.remove_stale_entries(&self.keys);
        Ok(())
    }

    fn write_slot(&self, slot: u32, buffer: &mut Vec<u8>, block: &mut Block) {
        buffer.clear();
        self.keys[slot].value.encode(buffer);
        let last_access = self.access_times.get(slot as usize).copied().unwrap_or_default();
        block.push(&Entry::from_value(&self.keys[slot].key, last_access, Some(buffer)));
    }

    /// Returns the changes and some unchanged keys, and whether compaction has now rewritten all keys.
    pub fn save(&mut self, mut quota: CompactionQuota) -> anyhow::Result<(Block, bool)> {
        let (mut block, mut buffer) = (self.changes.as_mut().map(std::mem::take).unwrap_or_default(), Vec::new());
        if quota.begins_pass {
            self.compaction_cursor = self.keys.begin_pass();
        }
        // A pass over spill records also meets the keys that are added meanwhile, so it must be faster.
        let change_count = self.keys.count_dirty_slots() + std::mem::take(&mut self.evicted_change_count);
        let divisor = if self.keys.has_spilled() { 1 } else { 4 };
        quota.scale_to_changes(change_count / divisor, block.len() / divisor);
        // Twice the estimate, since unused capacity costs no page, and growing would copy the block during the pause.
        block.reserve(2 * self.keys.count_dirty_slots() * CHANGE_BYTES);
        while !self.compaction_cursor.has_ended() && !quota.is_exhausted() {
            let (page, start) = (self.keys.read_page(&mut self.compaction_cursor)?, block.len());
            for key in &page {
                match key {
                    &StoredKey::Resident(slot) if self.keys.is_dirty(slot) => {}
                    &StoredKey::Resident(slot) => self.write_slot(slot, &mut buffer, &mut block),
                    StoredKey::Spilled(record) => {
                        let (key, payload) = record.split();
                        let (last_access, value) = split_payload(payload)?;
                        block.push(&Entry::from_value(key, last_access, Some(value)));
                    }
                }
            }
            quota.consume(page.len().max(1), block.len() - start);
        }
        for (&slot, later_slot) in iter_with_lookahead(&self.keys.take_dirty_slots()) {
            later_slot.inspect(|&&slot| prefetch_value(&self.keys[slot]));
            self.write_slot(slot, &mut buffer, &mut block);
        }
        Ok((block, self.compaction_cursor.has_ended()))
    }
}
