//! The entries of one collection that are in memory.
//!
//! They start in a hash map, whose cost does not grow with its size. The first ordered scan of more than a few moves them
//! to a B-tree.

use std::collections::BTreeMap;
use std::ops::Bound;

use smallvec::SmallVec;

use super::backend::StateBytes;
use super::hashed_entries::HashedEntries;
use crate::functions::api::ScanRange;
use crate::prefetch::PREFETCH_GROUP_LENGTH;
use crate::record::Micros;

/// A scan sorts a hash map of up to this many entries.
const MAX_UNSORTED_ENTRIES: usize = 16;

#[derive(Default)]
pub struct EntryValue {
    pub bytes: StateBytes,
    /// With a TTL: a time no earlier than the last access.
    pub last_access: Micros,
    /// Its key is in the collection's list of changes.
    pub is_dirty: bool,
    /// It equals its spill record.
    pub is_spilled: bool,
}

pub enum ResidentEntries {
    Hashed(HashedEntries<EntryValue>),
    Ordered(BTreeMap<StateBytes, EntryValue>),
}

impl Default for ResidentEntries {
    fn default() -> Self {
        Self::Hashed(HashedEntries::default())
    }
}

type EntryRef<'a> = (&'a StateBytes, &'a EntryValue);

impl ResidentEntries {
    #[inline]
    pub fn get_mut(&mut self, key: &[u8]) -> Option<&mut EntryValue> {
        match self {
            Self::Hashed(entries) => entries.get_mut(key),
            Self::Ordered(entries) => entries.get_mut(key),
        }
    }

    /// Calls `visit` with each key and its entry, if it has one. The cache misses of several keys overlap.
    pub fn visit_keys(&mut self, keys: &[StateBytes], mut visit: impl FnMut(&[u8], Option<&mut EntryValue>)) {
        for group in keys.chunks(PREFETCH_GROUP_LENGTH) {
            if let Self::Hashed(entries) = self {
                entries.prefetch_entries(group.iter().map(|key| &key[..]));
            }
            group.iter().for_each(|key| visit(key, self.get_mut(key)));
        }
    }

    pub fn drop_present_keys(&self, keys: &mut SmallVec<[&[u8]; 8]>) {
        match self {
            Self::Hashed(entries) => entries.drop_present_keys(keys),
            Self::Ordered(entries) => keys.retain(|key| !entries.contains_key(*key)),
        }
    }

    /// Adds a key that it does not have.
    #[inline]
    pub fn insert(&mut self, key: &[u8], value: EntryValue) {
        match self {
            Self::Hashed(entries) => entries.insert(key, value),
            Self::Ordered(entries) => _ = entries.insert(key.into(), value),
        }
    }

    pub fn remove(&mut self, key: &[u8]) -> Option<EntryValue> {
        match self {
            Self::Hashed(entries) => entries.remove(key),
            Self::Ordered(entries) => entries.remove(key),
        }
    }

    /// In no particular order.
    pub fn iter(&self) -> Box<dyn Iterator<Item = EntryRef<'_>> + '_> {
        match self {
            Self::Hashed(entries) => Box::new(entries.as_slice().iter().map(|(key, value)| (key, value))),
            Self::Ordered(entries) => Box::new(entries.iter()),
        }
    }

    pub fn scan(&mut self, range: ScanRange) -> impl Iterator<Item = EntryRef<'_>> + use<'_> {
        if let Self::Hashed(entries) = self
            && entries.as_slice().len() > MAX_UNSORTED_ENTRIES
        {
            *self = Self::Ordered(std::mem::take(entries).into_entries().into_iter().collect());
        }
        let bounds = (Bound::Included(range.start), range.end.map_or(Bound::Unbounded, Bound::Excluded));
        let (mut sorted, mut ordered) = (SmallVec::<[EntryRef; MAX_UNSORTED_ENTRIES]>::new(), None);
        match &*self {
            Self::Hashed(entries) => {
                let is_in_range = |key: &[u8]| range.start <= key && range.end.is_none_or(|end| key < end);
                let entries = entries.as_slice().iter().map(|(key, value)| (key, value));
                sorted.extend(entries.filter(|(key, _)| is_in_range(key)));
                sorted.sort_unstable_by_key(|(key, _)| &key[..]);
            }
            Self::Ordered(entries) => ordered = Some(entries.range::<[u8], _>(bounds)),
        }
        let (mut entries, is_reverse) = (sorted.into_iter().chain(ordered.into_iter().flatten()), range.is_reverse);
        std::iter::from_fn(move || if is_reverse { entries.next_back() } else { entries.next() })
    }
}
