//! Drops most repeats among the values of `count(distinct …)` in one group of rows, before they are encoded. It is a
//! direct-mapped cache, which is far cheaper than the sets in the entry store.

use crate::expr::Value;
use crate::formats::read_words;

const MAX_ENTRY_COUNT: usize = 2048;
/// A batch with fewer values than this gains nothing from the cache.
const MIN_VALUE_COUNT: usize = 64;
const JSON_FLAG: u64 = 0x80;

pub struct RecentValues {
    /// Its length is zero or a power of two. Each entry has two words of a value, and then their meaning: the generation,
    /// the index of the count, and the length of a text or of JSON, or zero for an integer.
    entries: Vec<[u64; 3]>,
    generation: u32,
}

impl RecentValues {
    pub fn new(value_count: usize) -> Self {
        let entry_count =
            if value_count < MIN_VALUE_COUNT { 0 } else { value_count.next_power_of_two().min(MAX_ENTRY_COUNT) };
        Self { entries: vec![[0; 3]; entry_count], generation: 1 }
    }

    pub fn clear(&mut self) {
        self.generation += 1;
    }

    /// Returns false only if `value` has been inserted for `count_index` since the last [`Self::clear`].
    #[inline(always)]
    pub fn insert(&mut self, count_index: u8, value: Value) -> bool {
        let ([first_word, last_word], length) = match value {
            Value::Integer(integer) => ([integer as u64, 0], 0),
            Value::Text(text) if let Some(words) = read_words(text) => (words, text.len() as u64),
            Value::Json(json) if let Some(words) = read_words(json) => (words, JSON_FLAG | json.len() as u64),
            _ => return true,
        };
        let tag = u64::from(self.generation) << 16 | u64::from(count_index) << 8 | length;
        let hash = (first_word ^ last_word.rotate_left(29) ^ tag << 16).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let index = (hash >> (64 - MAX_ENTRY_COUNT.ilog2())) as usize & self.entries.len().wrapping_sub(1);
        let Some(entry) = self.entries.get_mut(index) else { return true };
        let difference = (entry[0] ^ first_word) | (entry[1] ^ last_word) | (entry[2] ^ tag);
        *entry = [first_word, last_word, tag];
        difference != 0
    }
}
