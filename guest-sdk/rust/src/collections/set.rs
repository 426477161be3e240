use std::borrow::Borrow;
use std::marker::PhantomData;
use std::ops::RangeBounds;

use serde_json::{Value as Json, json};

use super::Collection;
use super::key::{EncodeKey, StateKey, decode_key, encode_key};
use super::store::Store;
use crate::glue::Row;

/// An ordered set for the current key.
#[derive(Debug)]
pub struct SetState<K>(Store, PhantomData<K>);

impl<K> Default for SetState<K> {
    fn default() -> Self {
        Self(Store::default(), PhantomData)
    }
}

impl<K: StateKey> Collection for SetState<K> {
    fn describe() -> Json {
        json!({ "kind": "set", "key": K::create_key_schema() })
    }

    #[inline(always)]
    fn open(row: Row<'_>, index: u32) -> Self {
        Self(Store::open(row, index), PhantomData)
    }
}

fn decode_member<K: StateKey>(key: &[u8], _value: &[u8]) -> K {
    decode_key(key)
}

impl<K: StateKey> SetState<K> {
    #[inline]
    pub fn contains<Q: EncodeKey + ?Sized>(&self, member: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.0.get(&encode_key(member)).is_some()
    }

    /// Returns true if `member` is new.
    #[inline]
    pub fn insert<Q: EncodeKey + ?Sized>(&mut self, member: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.0.put(&encode_key(member), &[])
    }

    /// Returns true if `member` existed.
    #[inline]
    pub fn remove<Q: EncodeKey + ?Sized>(&mut self, member: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.0.remove(&encode_key(member))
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

    /// In ascending order. Use `rev` for descending order.
    pub fn range(&self, range: impl RangeBounds<K>) -> impl DoubleEndedIterator<Item = K> {
        self.0.scan(range, decode_member)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = K> {
        self.range(..)
    }

    pub fn first(&self) -> Option<K> {
        self.0.read_end(false, decode_member)
    }

    pub fn last(&self) -> Option<K> {
        self.0.read_end(true, decode_member)
    }

    pub fn pop_first(&mut self) -> Option<K> {
        self.0.pop_end(false, decode_member)
    }

    pub fn pop_last(&mut self) -> Option<K> {
        self.0.pop_end(true, decode_member)
    }
}
