use std::marker::PhantomData;

use serde_json::{Value as Json, json};

use super::Collection;
use super::key::{decode_key, encode_key};
use super::store::{Store, decode_value, encode_value};
use crate::Data;
use crate::glue::{Port, Row};

/// A list for the current key, which grows and shrinks at both ends. Reads return copies.
#[derive(Debug)]
pub struct ListState<T>(Store, PhantomData<T>);

impl<T> Default for ListState<T> {
    fn default() -> Self {
        Self(Store::default(), PhantomData)
    }
}

impl<T: Data> Collection for ListState<T> {
    fn describe() -> Json {
        json!({ "kind": "list", "value": Port::typed::<T>().to_json() })
    }

    #[inline(always)]
    fn open(row: Row<'_>, index: u32) -> Self {
        Self(Store::open(row, index), PhantomData)
    }
}

fn decode_item<T: Data>(_position: &[u8], value: &[u8]) -> T {
    decode_value(value)
}

impl<T: Data> ListState<T> {
    pub fn push_back(&mut self, item: &T) {
        let position = self.find_end_position(true).map_or(0, |last| last + 1);
        self.0.put(&encode_key(&position), &encode_value(item));
    }

    pub fn push_front(&mut self, item: &T) {
        let position = self.find_end_position(false).map_or(0, |first| first - 1);
        self.0.put(&encode_key(&position), &encode_value(item));
    }

    pub fn pop_front(&mut self) -> Option<T> {
        self.0.pop_end(false, decode_item)
    }

    pub fn pop_back(&mut self) -> Option<T> {
        self.0.pop_end(true, decode_item)
    }

    pub fn front(&self) -> Option<T> {
        self.0.read_end(false, decode_item)
    }

    pub fn back(&self) -> Option<T> {
        self.0.read_end(true, decode_item)
    }

    pub fn get(&self, index: u64) -> Option<T> {
        self.0.get(&self.find_key(index)?).map(|value| decode_value(&value))
    }

    /// Replaces the item at `index`. Panics if there is none.
    #[track_caller]
    pub fn set(&mut self, index: u64, item: &T) {
        let length = self.len();
        let Some(key) = self.find_key(index).filter(|_| index < length) else {
            panic!("index {index} is out of range for a list of length {length}");
        };
        self.0.put(&key, &encode_value(item));
    }

    pub fn len(&self) -> u64 {
        self.0.count_entries()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = T> {
        self.0.scan::<i64, T>(.., decode_item)
    }

    fn find_end_position(&self, is_back: bool) -> Option<i64> {
        self.0.read_end(is_back, |key, _| decode_key(key))
    }

    fn find_key(&self, index: u64) -> Option<Vec<u8>> {
        Some(encode_key(&self.find_end_position(false)?.checked_add_unsigned(index)?))
    }
}
