//! Applies checkpoint entries to a value store, without recording changes.
//!
//! An entry replaces its key's value, so the old value is read only to keep the sizes exact. When that takes many disk reads,
//! the store overwrites spilled keys blindly, and counts them in one scan at the end.

use super::{ValueStore, split_payload};
use crate::record::Micros;
use crate::state::backend::StateValue;
use crate::state::key_map::{KeyMap, NO_SLOT};

/// About how many records a scan reads in the time of one point read.
const POINT_READ_COST: usize = 16;

#[derive(Default)]
pub struct RestoreProgress {
    entry_count: usize,
    read_count: usize,
    is_blind: bool,
}

impl RestoreProgress {
    /// Returns whether to read a key that may have spilled.
    fn allow_read(&mut self) -> bool {
        self.read_count += 1;
        self.is_blind |= self.read_count * POINT_READ_COST > self.entry_count;
        !self.is_blind
    }
}

impl<V: StateValue> ValueStore<V> {
    pub fn restore(&mut self, key: &[u8], value: V, last_access: Micros) -> anyhow::Result<()> {
        let hash = self.keys.hash_key(key);
        self.keys.prefetch_filter(hash);
        self.restore_progress.entry_count += 1;
        let slot = match self.keys.find_resident(hash, key) {
            Some(slot) => slot,
            None if !self.keys.may_be_spilled(hash) => NO_SLOT,
            None if self.restore_progress.allow_read() => self.find_or_load(hash, key)?,
            None => {
                let slot = self.insert(hash, key, last_access);
                self.keys.assume_spilled(slot);
                slot
            }
        };
        let slot = if slot == NO_SLOT { self.insert(hash, key, last_access) } else { slot };
        self.set_access_time(slot, last_access);
        match self.modify(slot, |old_value| *old_value = value) {
            ((), true) => _ = self.remove(slot),
            ((), false) => self.keys.mark_restored(slot),
        }
        Ok(())
    }

    pub fn finish_restore(&mut self) -> anyhow::Result<()> {
        if !std::mem::take(&mut self.restore_progress).is_blind {
            return Ok(());
        }
        while self.has_resident_keys() {
            self.evict()?;
        }
        (self.key_count, self.byte_count) = (0, 0);
        for record in self.keys.scan_records() {
            let record = record?;
            let (key, payload) = record.split();
            let value = V::decode(split_payload(payload)?.1)?;
            self.key_count += 1;
            self.byte_count += KeyMap::<V>::count_slot_bytes(key) + value.count_bytes();
        }
        Ok(())
    }
}
