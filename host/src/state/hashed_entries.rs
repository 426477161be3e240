//! A hash map of entries that keeps them in one dense list, so that a pass can stop at an index and continue later.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use foldhash::fast::RandomState;
use smallvec::SmallVec;

use super::backend::StateBytes;
use super::slot_index::SlotIndex;
use crate::formats::same_bytes;
use crate::huge_pages::reserve_huge_pages;
use crate::prefetch::{PREFETCH_GROUP_LENGTH, prefetch_for_read};

/// Up to this many entries are searched one by one.
const MAX_UNINDEXED_ENTRIES: usize = 8;

#[derive(Default)]
pub struct HashedEntries<V> {
    entries: Vec<(StateBytes, V)>,
    index: Option<Box<SlotIndex>>,
}

#[inline]
fn hash_key(key: &[u8]) -> u32 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    HASHER.hash_one(key) as u32
}

impl<V> HashedEntries<V> {
    pub fn as_slice(&self) -> &[(StateBytes, V)] {
        &self.entries
    }

    pub fn into_entries(self) -> Vec<(StateBytes, V)> {
        self.entries
    }

    #[inline]
    fn find_position(&self, key: &[u8]) -> Option<usize> {
        let has_key = |&position: &usize| same_bytes(&self.entries[position].0, key);
        match &self.index {
            Some(index) => index.list_slots(hash_key(key)).map(|slot| slot as usize).find(has_key),
            None => (0..self.entries.len()).find(has_key),
        }
    }

    #[inline]
    pub fn get_mut(&mut self, key: &[u8]) -> Option<&mut V> {
        self.find_position(key).map(|position| &mut self.entries[position].1)
    }

    /// Prefetches the entries of up to [`PREFETCH_GROUP_LENGTH`] keys.
    #[inline]
    pub fn prefetch_entries<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) {
        let Some(index) = &self.index else { return };
        let mut hashes = [0; PREFETCH_GROUP_LENGTH];
        let mut key_count = 0;
        for (hash, key) in hashes.iter_mut().zip(keys) {
            (*hash, key_count) = (hash_key(key), key_count + 1);
            index.prefetch(*hash);
        }
        for slot in hashes[..key_count].iter().filter_map(|&hash| index.list_slots(hash).next()) {
            prefetch_for_read(self.entries.as_ptr().wrapping_add(slot as usize).cast());
        }
    }

    /// Drops the keys that it has. The cache misses of several keys overlap.
    pub fn drop_present_keys(&self, keys: &mut SmallVec<[&[u8]; 8]>) {
        let mut kept_count = 0;
        for start in (0..keys.len()).step_by(PREFETCH_GROUP_LENGTH) {
            let group = start..keys.len().min(start + PREFETCH_GROUP_LENGTH);
            self.prefetch_entries(keys[group.clone()].iter().copied());
            for position in group {
                keys[kept_count] = keys[position];
                kept_count += usize::from(self.find_position(keys[position]).is_none());
            }
        }
        keys.truncate(kept_count);
    }

    /// Adds a key that it does not have.
    #[inline]
    pub fn insert(&mut self, key: &[u8], value: V) {
        reserve_huge_pages(&mut self.entries, 1);
        self.entries.push((StateBytes::from_slice(key), value));
        if self.index.is_some() || self.entries.len() > MAX_UNINDEXED_ENTRIES {
            let index = self.index.get_or_insert_default();
            for (slot, (key, _)) in self.entries.iter().enumerate().skip(index.count_entries()) {
                index.insert(hash_key(key), slot as u32);
            }
        }
    }

    /// It moves only the last entry. So a pass from the last index to the first misses none.
    pub fn remove(&mut self, key: &[u8]) -> Option<V> {
        let position = self.find_position(key)?;
        let (_, value) = self.entries.swap_remove(position);
        if let Some(index) = &mut self.index {
            index.remove(hash_key(key), position as u32);
            if let Some(hash) = self.entries.get(position).map(|(moved_key, _)| hash_key(moved_key)) {
                index.remove(hash, self.entries.len() as u32);
                index.insert(hash, position as u32);
            }
        }
        Some(value)
    }
}
