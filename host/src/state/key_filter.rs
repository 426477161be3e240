//! A Bloom filter of the keys that have been spilled, so that a new key costs one memory access and no disk read.
//!
//! Its size is fixed. As it fills it rejects fewer keys, and the filters in the spill files reject the rest.

use crate::huge_pages::reserve_huge_pages;
use crate::prefetch::prefetch_for_read;

const MAX_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct KeyFilter {
    words: Vec<u64>,
}

impl KeyFilter {
    /// Sizes the filter, unless it has been sized.
    pub fn allocate(&mut self, byte_count: usize) {
        if self.words.is_empty() {
            let word_count = byte_count.min(MAX_BYTES) / size_of::<u64>() + 1;
            reserve_huge_pages(&mut self.words, word_count);
            self.words.resize(word_count, 0);
        }
    }

    #[inline]
    pub fn is_allocated(&self) -> bool {
        !self.words.is_empty()
    }

    /// Returns a word's index and three of its bits.
    #[inline]
    fn locate(&self, hash: u64) -> (usize, u64) {
        let index = (u64::from(hash as u32) * self.words.len() as u64) >> 32;
        (index as usize, 1 << (hash >> 58) | 1 << (hash >> 52 & 63) | 1 << (hash >> 32 & 63))
    }

    pub fn insert(&mut self, hash: u64) {
        let (index, bits) = self.locate(hash);
        self.words[index] |= bits;
    }

    #[inline]
    pub fn prefetch(&self, hash: u64) {
        prefetch_for_read(self.words.as_ptr().wrapping_add(self.locate(hash).0).cast());
    }

    #[inline]
    pub fn may_contain(&self, hash: u64) -> bool {
        let (index, bits) = self.locate(hash);
        self.words.get(index).is_some_and(|word| word & bits == bits)
    }
}
