use std::borrow::Borrow;
use std::marker::PhantomData;
use std::ops::RangeBounds;

use serde_json::{Value as Json, json};

use super::Collection;
use super::key::{EncodeKey, StateKey, decode_key, encode_key};
use super::store::{Store, decode_value, encode_value};
use crate::Data;
use crate::glue::{Port, Row};

/// An ordered map for the current key. Reads return copies, so a changed value must be inserted again.
#[derive(Debug)]
pub struct MapState<K, V>(Store, PhantomData<(K, V)>);

impl<K, V> Default for MapState<K, V> {
    fn default() -> Self {
        Self(Store::default(), PhantomData)
    }
}

impl<K: StateKey, V: Data> Collection for MapState<K, V> {
    fn describe() -> Json {
        json!({ "kind": "map", "key": K::create_key_schema(), "value": Port::typed::<V>().to_json() })
    }

    #[inline(always)]
    fn open(row: Row<'_>, index: u32) -> Self {
        Self(Store::open(row, index), PhantomData)
    }
}

fn decode_entry<K: StateKey, V: Data>(key: &[u8], value: &[u8]) -> (K, V) {
    (decode_key(key), decode_value(value))
}

impl<K: StateKey, V: Data> MapState<K, V> {
    #[inline]
    pub fn get<Q: EncodeKey + ?Sized>(&self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        self.0.get(&encode_key(key)).map(|value| decode_value(&value))
    }

    #[inline]
    pub fn contains_key<Q: EncodeKey + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.0.get(&encode_key(key)).is_some()
    }

    /// Returns true if `key` is new.
    #[inline]
    pub fn insert<Q: EncodeKey + ?Sized>(&mut self, key: &Q, value: &V) -> bool
    where
        K: Borrow<Q>,
    {
        self.0.put(&encode_key(key), &encode_value(value))
    }

    /// Applies `update` to the value of `key`, or to the default, then stores the result and returns it.
    #[inline]
    pub fn update<Q: EncodeKey + ?Sized>(&mut self, key: &Q, update: impl FnOnce(&mut V)) -> V
    where
        K: Borrow<Q>,
        V: Default,
    {
        let key = encode_key(key);
        let mut value = self.0.get(&key).map_or_else(V::default, |value| decode_value(&value));
        update(&mut value);
        self.0.put(&key, &encode_value(&value));
        value
    }

    /// Returns true if `key` existed.
    #[inline]
    pub fn remove<Q: EncodeKey + ?Sized>(&mut self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.0.remove(&encode_key(key))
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

    /// In ascending order of key. Use `rev` for descending order.
    pub fn range(&self, range: impl RangeBounds<K>) -> impl DoubleEndedIterator<Item = (K, V)> {
        self.0.scan(range, decode_entry)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (K, V)> {
        self.range(..)
    }

    pub fn first(&self) -> Option<(K, V)> {
        self.0.read_end(false, decode_entry)
    }

    pub fn last(&self) -> Option<(K, V)> {
        self.0.read_end(true, decode_entry)
    }

    pub fn pop_first(&mut self) -> Option<(K, V)> {
        self.0.pop_end(false, decode_entry)
    }

    pub fn pop_last(&mut self) -> Option<(K, V)> {
        self.0.pop_end(true, decode_entry)
    }
}
