//! A hash map whose resident values have stable slots, and whose other values are in a spill store.
//!
//! Its owner encodes the values. A key may have both a slot and a spill record, and the slot is then current.

mod eviction;
mod pass;

use std::hash::BuildHasher;
use std::ops::{Index, IndexMut};

use ecow::EcoBytes;
use foldhash::fast::RandomState;

pub use self::pass::{KeyCursor, StoredKey};
use super::backend::{KeyHandle, assign_bytes};
use super::context::StateContext;
use super::key_filter::KeyFilter;
use super::slot_index::SlotIndex;
use super::spill::{ReadPattern, Slice, SpillStore};
use super::spill_batch::{encode_key, split_record};
use crate::formats::same_bytes;
use crate::huge_pages::reserve_huge_pages;
use crate::prefetch::{iter_with_lookahead, prefetch_value};

/// The map's records have this prefix in the spill store. Its owner may use any greater prefix.
const RECORD_PREFIX: [u8; 1] = [0];
/// Slots are allocated in chunks, so that growing never copies them all. A chunk spans several huge pages.
const CHUNK_LENGTH: usize = 1 << 18;

pub const NO_SLOT: u32 = u32::MAX;

const OCCUPIED: u8 = 1;
/// The slot is in `dirty_slots`.
const DIRTY: u8 = 1 << 1;
/// A checkpoint may have the key, so its removal must be checkpointed too.
const SAVED: u8 = 1 << 2;
/// The key has a spill record.
const SPILLED: u8 = 1 << 3;
/// The value differs from its spill record.
const MODIFIED: u8 = 1 << 4;
/// The key has been used since eviction last passed it.
const REFERENCED: u8 = 1 << 5;

#[derive(Default)]
pub struct Slot<V> {
    pub key: EcoBytes,
    pub value: V,
}

pub struct KeyMap<V> {
    index: SlotIndex,
    /// Insertions and removals that wait for the next lookup, so that their cache misses overlap.
    index_changes: Vec<IndexChange>,
    chunks: Vec<Vec<Slot<V>>>,
    flags: Vec<u8>,
    free_slots: Vec<u32>,
    dirty_slots: Vec<u32>,
    hasher: RandomState,
    eviction_position: usize,
    filter: KeyFilter,
    pub spill: SpillStore,
}

struct IndexChange {
    hash: u32,
    slot: u32,
    is_insertion: bool,
}

pub struct SpillRecord {
    stored_key: Slice,
    value: Slice,
}

impl SpillRecord {
    /// Returns the key and the payload.
    pub fn split(&self) -> (&[u8], &[u8]) {
        split_record(&self.stored_key[RECORD_PREFIX.len()..], &self.value)
    }
}

impl<V> Index<u32> for KeyMap<V> {
    type Output = Slot<V>;

    #[inline]
    fn index(&self, slot: u32) -> &Slot<V> {
        &self.chunks[slot as usize / CHUNK_LENGTH][slot as usize % CHUNK_LENGTH]
    }
}

impl<V> IndexMut<u32> for KeyMap<V> {
    #[inline]
    fn index_mut(&mut self, slot: u32) -> &mut Slot<V> {
        &mut self.chunks[slot as usize / CHUNK_LENGTH][slot as usize % CHUNK_LENGTH]
    }
}

impl<V: Default> KeyMap<V> {
    /// The memory of a key, other than what its value points to.
    #[inline]
    pub fn count_slot_bytes(key: &[u8]) -> usize {
        size_of::<Slot<V>>() + 16 + if key.len() > EcoBytes::INLINE_LIMIT { key.len() + 16 } else { 0 }
    }

    pub fn new(context: &StateContext, read_pattern: ReadPattern) -> Self {
        Self {
            index: SlotIndex::default(),
            index_changes: Vec::new(),
            chunks: Vec::new(),
            flags: Vec::new(),
            free_slots: Vec::new(),
            dirty_slots: Vec::new(),
            hasher: context.hasher.clone(),
            eviction_position: 0,
            filter: KeyFilter::default(),
            spill: SpillStore::new(context.spill.clone(), read_pattern),
        }
    }

    #[inline]
    pub fn hash_key(&self, key: &[u8]) -> u64 {
        self.hasher.hash_one(key)
    }

    pub fn count_slots(&self) -> usize {
        self.flags.len()
    }

    pub fn count_resident_keys(&self) -> usize {
        self.flags.len() - self.free_slots.len()
    }

    /// A free slot has the default value.
    #[inline]
    pub fn get(&self, slot: u32) -> Option<&Slot<V>> {
        self.chunks.get(slot as usize / CHUNK_LENGTH)?.get(slot as usize % CHUNK_LENGTH)
    }

    #[inline]
    pub fn get_with_spill(&mut self, slot: u32) -> (&mut V, &mut SpillStore) {
        (&mut self.chunks[slot as usize / CHUNK_LENGTH][slot as usize % CHUNK_LENGTH].value, &mut self.spill)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &Slot<V>)> {
        (0..).zip(self.chunks.iter().flatten())
    }

    pub fn is_occupied(&self, slot: u32) -> bool {
        self.flags.get(slot as usize).is_some_and(|flags| flags & OCCUPIED != 0)
    }

    /// Appends for each key a slot with the same short hash, whose key must still be compared, or else `NO_SLOT`.
    pub fn find_candidates(&mut self, keys: &[KeyHandle], slots: &mut Vec<u32>) {
        self.update_index();
        slots.extend(iter_with_lookahead(keys).map(|(key, later_key)| {
            later_key.inspect(|key| self.index.prefetch(key.hash as u32));
            self.index.list_slots(key.hash as u32).next().unwrap_or(NO_SLOT)
        }));
    }

    #[inline]
    pub fn find_resident(&mut self, hash: u64, key: &[u8]) -> Option<u32> {
        self.update_index();
        self.index.list_slots(hash as u32).find(|&slot| same_bytes(&self[slot].key, key))
    }

    #[inline]
    pub fn has_spilled(&self) -> bool {
        self.filter.is_allocated()
    }

    #[inline]
    pub fn may_be_spilled(&self, hash: u64) -> bool {
        self.filter.may_contain(hash)
    }

    #[inline]
    pub fn prefetch_filter(&self, hash: u64) {
        self.filter.prefetch(hash);
    }

    pub fn read_spilled(&self, hash: u64, key: &[u8]) -> anyhow::Result<Option<SpillRecord>> {
        if !self.may_be_spilled(hash) {
            return Ok(None);
        }
        let stored_key = encode_key(&RECORD_PREFIX, key);
        Ok(self.spill.get(&stored_key)?.map(|value| SpillRecord { stored_key: stored_key.into(), value }))
    }

    /// Adds a key that has neither a slot nor a spill record, with the default value.
    #[inline]
    pub fn insert(&mut self, hash: u64, key: &[u8]) -> u32 {
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            if self.flags.len() == self.chunks.len() * CHUNK_LENGTH {
                reserve_huge_pages(self.chunks.push_mut(Vec::new()), self.flags.len().min(CHUNK_LENGTH));
            }
            self.chunks[self.flags.len() / CHUNK_LENGTH].push(Slot::default());
            self.flags.push(0);
            self.flags.len() as u32 - 1
        });
        self.free_slots.last().inspect(|&&next_slot| prefetch_value(&self[next_slot]));
        assign_bytes(&mut self[slot].key, key);
        self.flags[slot as usize] |= OCCUPIED;
        self.index_changes.push(IndexChange { hash: hash as u32, slot, is_insertion: true });
        slot
    }

    /// Gives a slot to a value that was decoded from its spill record.
    pub fn insert_loaded(&mut self, hash: u64, key: &[u8], value: V) -> u32 {
        let slot = self.insert(hash, key);
        self[slot].value = value;
        self.flags[slot as usize] |= SPILLED | SAVED;
        slot
    }

    /// Deletes a key, with its spill record. Returns its slot's contents, and whether a checkpoint may have it.
    pub fn remove(&mut self, slot: u32) -> anyhow::Result<(Slot<V>, bool)> {
        let flags = self.flags[slot as usize];
        let removed = self.free_slot(slot);
        self.remove_from_index(self.hash_key(&removed.key), slot);
        if flags & SPILLED != 0 {
            self.spill.remove(&encode_key(&RECORD_PREFIX, &removed.key))?;
        }
        Ok((removed, flags & SAVED != 0))
    }

    fn free_slot(&mut self, slot: u32) -> Slot<V> {
        self.flags[slot as usize] &= DIRTY;
        self.free_slots.push(slot);
        std::mem::take(&mut self[slot])
    }

    fn remove_from_index(&mut self, hash: u64, slot: u32) {
        self.index_changes.push(IndexChange { hash: hash as u32, slot, is_insertion: false });
    }

    #[inline]
    fn update_index(&mut self) {
        if !self.index_changes.is_empty() {
            self.apply_index_changes();
        }
    }

    fn apply_index_changes(&mut self) {
        for (&IndexChange { hash, slot, is_insertion }, later_change) in iter_with_lookahead(&self.index_changes) {
            later_change.inspect(|change| self.index.prefetch(change.hash));
            if is_insertion { self.index.insert(hash, slot) } else { self.index.remove(hash, slot) }
        }
        self.index_changes.clear();
    }

    #[inline]
    pub fn mark_referenced(&mut self, slot: u32) {
        self.flags[slot as usize] |= REFERENCED;
    }

    /// Records a change that the next checkpoint must have.
    #[inline]
    pub fn mark_dirty(&mut self, slot: u32) {
        let flags = &mut self.flags[slot as usize];
        if *flags & DIRTY == 0 {
            self.dirty_slots.push(slot);
        }
        *flags |= DIRTY | MODIFIED;
    }

    /// Records that the key may have a spill record. It must be evicted before the next pass, which would miss it otherwise.
    pub fn assume_spilled(&mut self, slot: u32) {
        self.flags[slot as usize] |= SPILLED;
    }

    /// Records a change that came from a checkpoint.
    pub fn mark_restored(&mut self, slot: u32) {
        self.flags[slot as usize] |= SAVED | MODIFIED;
    }

    pub fn is_dirty(&self, slot: u32) -> bool {
        self.flags[slot as usize] & DIRTY != 0
    }

    pub fn is_modified(&self, slot: u32) -> bool {
        self.flags[slot as usize] & MODIFIED != 0
    }

    pub fn count_dirty_slots(&self) -> usize {
        self.dirty_slots.len()
    }

    /// Returns the changed slots, which the caller must write to a checkpoint.
    pub fn take_dirty_slots(&mut self) -> Vec<u32> {
        let mut slots = std::mem::take(&mut self.dirty_slots);
        slots.retain(|&slot| {
            let Some(flags) = self.flags.get_mut(slot as usize) else { return false };
            let is_occupied = *flags & OCCUPIED != 0;
            *flags = if is_occupied { *flags & !DIRTY | SAVED } else { 0 };
            is_occupied
        });
        slots
    }
}
