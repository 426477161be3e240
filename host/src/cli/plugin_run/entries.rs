//! The collections of one key in `eddy plugin run`, in memory.

use std::collections::BTreeMap;
use std::ops::Bound;

use anyhow::Result;

use crate::functions::api::{CollectionAddress, EntryAccess, EntryVisitor, ScanRange};

type Entries = BTreeMap<Vec<u8>, Vec<u8>>;

#[derive(Default)]
pub(super) struct KeyEntries {
    collections: BTreeMap<usize, Entries>,
    /// For each write of the current record: the collection, the key, and the previous value.
    undo_log: Vec<(usize, Vec<u8>, Option<Vec<u8>>)>,
}

impl KeyEntries {
    /// Rolls back the record's writes, unless it has succeeded.
    pub fn end_record(&mut self, has_succeeded: bool) {
        for (collection, key, value) in std::mem::take(&mut self.undo_log).into_iter().rev().filter(|_| !has_succeeded)
        {
            self.replace_entry(collection, key, value);
        }
    }

    fn get_entries(&mut self, collection: usize) -> &mut Entries {
        self.collections.entry(collection).or_default()
    }

    fn replace_entry(&mut self, collection: usize, key: Vec<u8>, value: Option<Vec<u8>>) -> Option<Vec<u8>> {
        match value {
            Some(value) => self.get_entries(collection).insert(key, value),
            None => self.get_entries(collection).remove(&key),
        }
    }

    /// Returns true if the entry existed.
    fn write_and_log(&mut self, collection: usize, key: &[u8], value: Option<&[u8]>) -> bool {
        let previous = self.replace_entry(collection, key.to_vec(), value.map(Vec::from));
        let has_existed = previous.is_some();
        if has_existed || value.is_some() {
            self.undo_log.push((collection, key.to_vec(), previous));
        }
        has_existed
    }
}

impl EntryAccess for KeyEntries {
    fn get(&mut self, address: CollectionAddress, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.get_entries(address.collection).get(key).cloned())
    }

    fn put(&mut self, address: CollectionAddress, key: &[u8], value: &[u8]) -> Result<bool> {
        Ok(!self.write_and_log(address.collection, key, Some(value)))
    }

    fn remove(&mut self, address: CollectionAddress, key: &[u8]) -> Result<bool> {
        Ok(self.write_and_log(address.collection, key, None))
    }

    fn scan(&mut self, address: CollectionAddress, range: ScanRange, visit: EntryVisitor) -> Result<()> {
        let bounds = (Bound::Included(range.start), range.end.map_or(Bound::Unbounded, Bound::Excluded));
        let mut entries = self.get_entries(address.collection).range::<[u8], _>(bounds);
        while let Some((key, value)) = if range.is_reverse { entries.next_back() } else { entries.next() }
            && visit(key, value)
        {}
        Ok(())
    }

    fn count(&mut self, address: CollectionAddress) -> Result<u64> {
        Ok(self.get_entries(address.collection).len() as u64)
    }

    fn clear(&mut self, address: CollectionAddress) -> Result<()> {
        let entries = std::mem::take(self.get_entries(address.collection));
        self.undo_log.extend(entries.into_iter().map(|(key, value)| (address.collection, key, Some(value))));
        Ok(())
    }
}
