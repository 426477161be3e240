//! Finds a key's slot by 32 bits of its hash.
//!
//! It is one array, sorted by hash, with gaps: each entry is at its hash's position or as soon after it as the order allows.
//! A `hashbrown` table has two arrays and no way to prefetch, so with millions of keys it waits for two cache misses in each
//! operation. Here one prefetched line usually serves, and growing is a sequential copy.

use crate::huge_pages::reserve_huge_pages;
use crate::prefetch::prefetch_for_read;

/// Greater than any entry, since no slot is `u32::MAX`.
const EMPTY: u64 = u64::MAX;
/// How many entries a search compares at once, with no branch. The array ends with this many empty ones.
const GROUP_LENGTH: usize = 4;
const MIN_POSITION_COUNT: usize = 8;

pub struct SlotIndex {
    /// Each has a hash in its high half and a slot in its low half.
    entries: Vec<u64>,
    /// Hashes map to this many positions. `entries` may be longer.
    position_count: usize,
    entry_count: usize,
}

#[inline]
fn create_entry(hash: u32, slot: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(slot)
}

impl Default for SlotIndex {
    fn default() -> Self {
        Self { entries: vec![EMPTY; GROUP_LENGTH], position_count: 0, entry_count: 0 }
    }
}

impl SlotIndex {
    pub fn count_entries(&self) -> usize {
        self.entry_count
    }

    #[inline]
    fn get_home_position(&self, entry: u64) -> usize {
        (((entry >> 32) * self.position_count as u64) >> 32) as usize
    }

    #[inline]
    pub fn prefetch(&self, hash: u32) {
        let home = self.entries.as_ptr().wrapping_add(self.get_home_position(create_entry(hash, 0)));
        prefetch_for_read(home.cast());
        prefetch_for_read(home.wrapping_add(GROUP_LENGTH).cast());
    }

    /// The position that `entry` has, or would have.
    #[inline]
    fn find_position(&self, entry: u64) -> usize {
        let mut position = self.get_home_position(entry);
        loop {
            let group = &self.entries[position..position + GROUP_LENGTH];
            let smaller_count = group.iter().filter(|&&other| other < entry).count();
            position += smaller_count;
            if smaller_count < GROUP_LENGTH {
                return position;
            }
        }
    }

    #[inline]
    pub fn list_slots(&self, hash: u32) -> impl Iterator<Item = u32> {
        let entries = self.entries[self.find_position(create_entry(hash, 0))..].iter();
        entries.take_while(move |&&entry| entry != EMPTY && (entry >> 32) as u32 == hash).map(|&entry| entry as u32)
    }

    #[inline]
    pub fn insert(&mut self, hash: u32, slot: u32) {
        if 4 * self.entry_count >= 3 * self.position_count {
            self.rebuild(self.position_count / 2 * 3, |_| true);
        }
        let mut displaced = create_entry(hash, slot);
        let mut position = self.find_position(displaced);
        while displaced != EMPTY {
            displaced = std::mem::replace(&mut self.entries[position], displaced);
            position += 1;
        }
        if position + GROUP_LENGTH > self.entries.len() {
            self.entries.push(EMPTY);
        }
        self.entry_count += 1;
    }

    #[inline]
    pub fn remove(&mut self, hash: u32, slot: u32) {
        let entry = create_entry(hash, slot);
        let mut position = self.find_position(entry);
        if self.entries[position] != entry {
            return;
        }
        while let next = self.entries[position + 1]
            && next != EMPTY
            && self.get_home_position(next) <= position
        {
            self.entries[position] = next;
            position += 1;
        }
        self.entries[position] = EMPTY;
        self.entry_count -= 1;
    }

    /// Keeps the entries whose slots pass `is_retained`, with capacity for `expected_count`.
    pub fn retain(&mut self, expected_count: usize, is_retained: impl Fn(u32) -> bool) {
        self.rebuild(expected_count / 2 * 3, is_retained);
    }

    #[cold]
    fn rebuild(&mut self, position_count: usize, is_retained: impl Fn(u32) -> bool) {
        (self.position_count, self.entry_count) = (position_count.max(MIN_POSITION_COUNT), 0);
        let mut entries = Vec::new();
        reserve_huge_pages(&mut entries, self.position_count + self.position_count / 64 + 2 * GROUP_LENGTH);
        entries.resize(self.position_count + GROUP_LENGTH, EMPTY);
        let mut next_position = 0;
        for &entry in self.entries.iter().filter(|&&entry| entry != EMPTY && is_retained(entry as u32)) {
            let position = self.get_home_position(entry).max(next_position);
            entries[position] = entry;
            (next_position, self.entry_count) = (position + 1, self.entry_count + 1);
            if next_position + GROUP_LENGTH > entries.len() {
                entries.push(EMPTY);
            }
        }
        self.entries = entries;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn random_operations_match_an_ordered_set() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            // Few distinct hashes give collisions, and the largest ones overflow the last position.
            let mut hashes: Vec<_> = (0..random.usize(1..200)).map(|_| !(random.u32(..) >> (seed % 8))).collect();
            hashes.extend([0, u32::MAX]);
            let (mut index, mut expected) = (SlotIndex::default(), BTreeSet::new());
            for _ in 0..500 {
                let (hash, slot) = (hashes[random.usize(..hashes.len())], random.u32(..4));
                match random.u32(..100) {
                    0 => {
                        expected.retain(|&(_, other)| other != slot);
                        index.retain(random.usize(..300), |other| other != slot);
                    }
                    1..40 => {
                        expected.remove(&(hash, slot));
                        index.remove(hash, slot);
                    }
                    _ if expected.insert((hash, slot)) => index.insert(hash, slot),
                    _ => {}
                }
                let hash = hashes[random.usize(..hashes.len())];
                let expected_slots = expected.range((hash, 0)..=(hash, u32::MAX)).map(|&(_, slot)| slot);
                assert!(index.list_slots(hash).eq(expected_slots), "seed {seed}");
                assert_eq!(index.count_entries(), expected.len(), "seed {seed}");
            }
        }
    }
}
