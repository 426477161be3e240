//! Moves keys from their slots to the spill store, by a clock algorithm.

use super::{CHUNK_LENGTH, KeyMap, OCCUPIED, RECORD_PREFIX, REFERENCED};
use crate::prefetch::iter_with_lookahead;
use crate::state::spill_batch::SpillBatch;

/// Bounds the time for which an eviction blocks its shard.
const MAX_EVICTED_BYTES: usize = 64 << 20;

impl<V: Default> KeyMap<V> {
    /// Frees about half of `resident_bytes`, sparing keys that were used recently. `write_slot` adds what must be stored
    /// of a slot to the batch, and returns the slot's size.
    pub fn evict(
        &mut self,
        resident_bytes: usize,
        mut write_slot: impl FnMut(&mut Self, u32, &mut SpillBatch) -> usize,
    ) -> anyhow::Result<()> {
        // The previous batch is freed before the next is built.
        self.spill.wait_for_ingestion()?;
        self.update_index();
        let (mut batch, mut freed_bytes, mut evicted) = (SpillBatch::default(), 0, Vec::new());
        let mut evict_slot = |map: &mut Self, slot: u32| {
            let byte_count = write_slot(map, slot, &mut batch);
            evicted.push((map.hash_key(&map[slot].key), slot));
            map.free_slot(slot);
            byte_count
        };
        // Other tables have taken over this one's memory, so its last slots are released.
        if self.index.count_entries() < self.flags.len() / 2 {
            let slot_count = self.flags.len() / 4 * 3;
            for slot in slot_count as u32..self.flags.len() as u32 {
                freed_bytes += if self.is_occupied(slot) { evict_slot(self, slot) } else { 0 };
            }
            self.truncate(slot_count);
        }
        while freed_bytes <= (resident_bytes / 2).min(MAX_EVICTED_BYTES) && self.free_slots.len() < self.flags.len() {
            let position = self.eviction_position % self.flags.len();
            self.eviction_position = position + 1;
            match self.flags[position] & (OCCUPIED | REFERENCED) {
                OCCUPIED => freed_bytes += evict_slot(self, position as u32),
                _ => self.flags[position] &= !REFERENCED,
            }
        }
        self.filter.allocate(resident_bytes / 4);
        for (&(hash, _), later_key) in iter_with_lookahead(&evicted) {
            later_key.inspect(|&&(hash, _)| self.filter.prefetch(hash));
            self.filter.insert(hash);
        }
        if evicted.len() < self.index.count_entries() / 16 {
            evicted.into_iter().for_each(|(hash, slot)| self.remove_from_index(hash, slot));
        } else {
            drop(evicted);
            let mut index = std::mem::take(&mut self.index);
            index.retain(index.count_entries(), |slot| self.is_occupied(slot));
            self.index = index;
        }
        // Reusing slots in eviction order makes the newest keys the last to be evicted.
        self.free_slots.reverse();
        self.spill.write(batch)
    }

    fn truncate(&mut self, slot_count: usize) {
        self.flags.truncate(slot_count);
        self.free_slots.retain(|&slot| (slot as usize) < slot_count);
        self.chunks.truncate(slot_count.div_ceil(CHUNK_LENGTH));
        if let Some(chunk) = self.chunks.get_mut(slot_count / CHUNK_LENGTH) {
            chunk.truncate(slot_count % CHUNK_LENGTH);
            chunk.shrink_to_fit();
        }
    }

    pub fn push_record(&self, slot: u32, payload: &[u8], batch: &mut SpillBatch) {
        batch.push_keyed(&RECORD_PREFIX, &self[slot].key, payload);
    }
}
