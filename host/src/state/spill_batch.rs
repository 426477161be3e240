//! Records on their way to a spill store, and the encoding of state keys in them.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;

use super::key_filter::KeyFilter;
use crate::formats::{append, same_bytes};
use crate::prefetch::{iter_with_lookahead, prefetch_for_read};
use crate::record::sort_by_bytes;

/// The store limits keys to 64 KiB, so a longer state key is stored as this many bytes and a digest.
pub const MAX_PLAIN_KEY_BYTES: usize = 4096;

/// Records to write together. Of those with one key, the last is kept.
#[derive(Default)]
pub struct SpillBatch {
    bytes: Vec<u8>,
    /// Each record's start, key length and value length.
    records: Vec<(usize, u32, u32)>,
}

impl SpillBatch {
    pub fn count_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&self.records[..])
    }

    /// Adds a record whose key and value are concatenations.
    #[inline]
    pub fn push(&mut self, key: &[&[u8]], value: &[&[u8]]) {
        let start = self.bytes.len();
        key.iter().for_each(|part| append(part, &mut self.bytes));
        let key_end = self.bytes.len();
        value.iter().for_each(|part| append(part, &mut self.bytes));
        self.records.push((start, (key_end - start) as u32, (self.bytes.len() - key_end) as u32));
    }

    /// Adds a record under `prefix` and a state key of any length. [`split_record`] reads it.
    #[inline]
    pub fn push_keyed(&mut self, prefix: &[u8], key: &[u8], payload: &[u8]) {
        match key.len() > MAX_PLAIN_KEY_BYTES {
            false => self.push(&[prefix, key], &[payload]),
            true => self.push(&[&encode_key(prefix, key)], &[&(key.len() as u32).to_le_bytes(), key, payload]),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    #[inline]
    fn split(&self, &(start, key_length, value_length): &(usize, u32, u32)) -> (&[u8], &[u8]) {
        self.bytes[start..][..(key_length + value_length) as usize].split_at(key_length as usize)
    }

    pub fn sort(mut self) -> SortedBatch {
        let (mut filter, hasher) = (KeyFilter::default(), RandomState::default());
        filter.allocate(self.records.len());
        self.records.iter().for_each(|record| filter.insert(hasher.hash_one(self.split(record).0)));
        // Records with equal keys stay in the order of their indices, which puts the newest first.
        self.records.reverse();
        let get_key = |index: u32| self.split(&self.records[index as usize]).0;
        // Each kind of record is sorted alone, for a longer common prefix.
        let mut indices: Vec<_> = (0..self.records.len() as u32).collect();
        indices.sort_by_key(|&index| get_key(index).first());
        let kinds = indices.chunk_by_mut(|&left, &right| get_key(left).first() == get_key(right).first());
        kinds.for_each(|indices| sort_by_bytes(indices, get_key));
        self.records = indices.into_iter().map(|index| self.records[index as usize]).collect();
        SortedBatch { batch: self, filter, hasher }
    }
}

pub struct SortedBatch {
    batch: SpillBatch,
    /// Spares most reads of other keys a binary search, whose steps each miss the cache.
    filter: KeyFilter,
    hasher: RandomState,
}

impl SortedBatch {
    /// The keys and values, by key.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let (batch, mut previous_key) = (&self.batch, None);
        let records = iter_with_lookahead(&batch.records).map(move |(record, later_record)| {
            // The records were sorted, but not their bytes.
            later_record.inspect(|(start, ..)| prefetch_for_read(batch.bytes.as_ptr().wrapping_add(*start)));
            batch.split(record)
        });
        records.filter(move |&(key, _)| previous_key.replace(key).is_none_or(|previous| !same_bytes(previous, key)))
    }

    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        if !self.filter.may_contain(self.hasher.hash_one(key)) {
            return None;
        }
        let index = self.batch.records.partition_point(|record| self.batch.split(record).0 < key);
        let (found_key, value) = self.batch.split(self.batch.records.get(index)?);
        (found_key == key).then_some(value)
    }
}

pub fn encode_key(prefix: &[u8], key: &[u8]) -> Vec<u8> {
    match key.len() > MAX_PLAIN_KEY_BYTES {
        false => [prefix, key].concat(),
        true => [prefix, &key[..MAX_PLAIN_KEY_BYTES], blake3::hash(key).as_bytes()].concat(),
    }
}

/// Returns the state key and the payload of a record from [`SpillBatch::push_keyed`]. `stored_key` has no prefix.
pub fn split_record<'a>(stored_key: &'a [u8], value: &'a [u8]) -> (&'a [u8], &'a [u8]) {
    match value.split_first_chunk().filter(|_| stored_key.len() > MAX_PLAIN_KEY_BYTES) {
        Some((key_length, rest)) => rest.split_at(u32::from_le_bytes(*key_length) as usize),
        None => (stored_key, value),
    }
}
