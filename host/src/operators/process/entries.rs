//! Gives a plugin access to the collections of the keys in one call, and samples them for taps.

use std::collections::BTreeMap;

use crate::execution::keyed::superstep::{Superstep, get_event_index};
use crate::functions::api::{CollectionAddress, EntryAccess, EntryVisitor, ScanRange};
use crate::index::{CollectionIndex, KeyIndex};
use crate::metrics::tap::{CollectionSample, MAX_SAMPLED_ENTRIES};
use crate::plan::Collection;
use crate::record::{MetadataArena, RowMetadata};
use crate::state::entry_store::EntryStore;

pub(super) struct CallEntries<'a> {
    store: &'a mut EntryStore,
    collections: &'a [Collection],
    row_metadata: &'a [RowMetadata],
    superstep: &'a Superstep,
    arena: &'a MetadataArena,
    undo_position: usize,
    /// For each of `collections`, the key that it was last opened for. A key's rows are adjacent.
    open_collections: Vec<Option<(KeyIndex, CollectionIndex)>>,
}

impl<'a> CallEntries<'a> {
    pub fn new(
        store: &'a mut EntryStore,
        collections: &'a [Collection],
        row_metadata: &'a [RowMetadata],
        superstep: &'a Superstep,
        arena: &'a MetadataArena,
    ) -> Self {
        let (undo_position, open_collections) = (store.get_undo_position(), vec![None; collections.len()]);
        Self { store, collections, row_metadata, superstep, arena, undo_position, open_collections }
    }

    /// `None` if the function has no collections.
    pub fn get_access(&mut self) -> Option<&mut dyn EntryAccess> {
        if self.collections.is_empty() { None } else { Some(self) }
    }

    pub fn has_writes(&self) -> bool {
        self.store.get_undo_position() > self.undo_position
    }

    /// Discards the call's writes.
    pub fn roll_back(self) -> anyhow::Result<()> {
        self.store.roll_back_to(self.undo_position)
    }

    /// Also attributes the following writes to the row's event.
    #[inline]
    fn open_collection(&mut self, address: CollectionAddress) -> anyhow::Result<CollectionIndex> {
        let event_index = get_event_index(&self.row_metadata[address.row]);
        let event = &self.superstep.events[event_index];
        self.store.begin_event(event_index);
        match &mut self.open_collections[address.collection] {
            Some((key_index, index)) if *key_index == event.key_index => Ok(*index),
            stale => {
                let name = self.collections[address.collection].name.as_bytes();
                let index = self.store.open(self.arena.get_cell(event.key_cell), name)?;
                *stale = Some((event.key_index, index));
                Ok(index)
            }
        }
    }
}

impl EntryAccess for CallEntries<'_> {
    fn get(&mut self, address: CollectionAddress, key: &[u8]) -> anyhow::Result<Option<Vec<u8>>> {
        let index = self.open_collection(address)?;
        Ok(self.store.get(index, key)?.map(|value| value.into_vec()))
    }

    fn put(&mut self, address: CollectionAddress, key: &[u8], value: &[u8]) -> anyhow::Result<bool> {
        let index = self.open_collection(address)?;
        self.store.put(index, key, value)
    }

    fn remove(&mut self, address: CollectionAddress, key: &[u8]) -> anyhow::Result<bool> {
        let index = self.open_collection(address)?;
        self.store.remove(index, key)
    }

    fn scan(&mut self, address: CollectionAddress, range: ScanRange, visit: EntryVisitor) -> anyhow::Result<()> {
        let index = self.open_collection(address)?;
        self.store.scan(index, range, visit)
    }

    fn count(&mut self, address: CollectionAddress) -> anyhow::Result<u64> {
        self.open_collection(address).map(|index| self.store.count(index) as u64)
    }

    fn clear(&mut self, address: CollectionAddress) -> anyhow::Result<()> {
        self.open_collection(address).map(|index| self.store.clear(index))
    }
}

pub(super) fn sample_collections(
    store: &mut EntryStore,
    collections: &[Collection],
    key: &[u8],
) -> anyhow::Result<BTreeMap<String, CollectionSample>> {
    let mut samples = BTreeMap::new();
    for collection in collections.iter().map(Collection::create_type) {
        let (index, mut entries) = (store.open(key, collection.name.as_bytes())?, Vec::new());
        store.inspect(index, |entry_key, value| {
            entries.push(collection.describe_entry(entry_key, value));
            entries.len() < MAX_SAMPLED_ENTRIES
        })?;
        if !entries.is_empty() {
            samples.insert(collection.name, CollectionSample { count: store.count(index), entries });
        }
    }
    Ok(samples)
}
