//! The collections of one table: their sizes, their eviction, and the changes that await a checkpoint.

use std::collections::VecDeque;
use std::ops::Range;

use smallvec::SmallVec;

use super::collection::{Collection, EntryCursor};
use super::context::StateContext;
use super::key_map::{KeyCursor, KeyMap, Slot, StoredKey};
use super::maintenance::CompactionQuota;
use super::spill::{ReadPattern, SpillStore};
use crate::checkpoint::{Block, Entry, Scope};
use crate::record::Micros;

/// Bounds the time that one micro-batch spends on deleting the records of cleared collections.
const MAX_PURGED_RECORDS: usize = 16_384;
/// In a pass, opening a collection costs as much as visiting this many entries.
pub const OPEN_COST: usize = 4;
/// An estimate of a checkpoint entry's size.
const CHANGE_BYTES: usize = 48;

/// A collection's name and state key, after the length of the name.
pub type CollectionKey = SmallVec<[u8; 64]>;

/// Returns the name and the state key.
pub fn split_collection_key(collection_key: &[u8]) -> (&[u8], &[u8]) {
    collection_key[1..].split_at(collection_key[0].into())
}

#[derive(Clone, Copy, Default)]
pub struct CollectionSizes {
    pub collection_count: usize,
    pub entry_count: usize,
    pub byte_count: usize,
    pub resident_bytes: usize,
    dirty_key_count: usize,
}

pub struct CollectionMap {
    keys: KeyMap<Collection>,
    pub sizes: CollectionSizes,
    /// Collections that may be empty. They are removed at the end of the micro-batch, so that open slots stay valid.
    removable_slots: Vec<u32>,
    purged_ranges: Vec<Range<Vec<u8>>>,
    next_spill_id: u64,
    /// Removals, and the changes of evicted collections. `None` without checkpoints.
    changes: Option<Block>,
    compaction_cursor: CollectionCursor,
}

/// A position in a pass over the entries of all collections.
#[derive(Default)]
pub struct CollectionCursor {
    keys: KeyCursor,
    page: VecDeque<Vec<u8>>,
    entries: EntryCursor,
}

impl CollectionCursor {
    pub fn has_ended(&self) -> bool {
        self.keys.has_ended() && self.page.is_empty()
    }
}

fn write_changes(slot: &mut Slot<Collection>, block: &mut Block) {
    let (name, key) = split_collection_key(&slot.key);
    if std::mem::take(&mut slot.value.is_cleared) {
        block.push(&Entry { key, scope: Scope::Collection(name), last_access: 0, value: None });
    }
    slot.value.drain_changes(|entry_key, entry| {
        let (last_access, value) = (entry.map_or(0, |entry| entry.last_access), entry.map(|entry| &entry.bytes[..]));
        block.push(&Entry { key, scope: Scope::Entry(name, entry_key), last_access, value });
    });
}

impl CollectionMap {
    pub fn new(context: &StateContext) -> Self {
        Self {
            keys: KeyMap::new(context, ReadPattern::Ranges),
            sizes: CollectionSizes::default(),
            removable_slots: Vec::new(),
            purged_ranges: Vec::new(),
            next_spill_id: 0,
            changes: context.is_checkpointed.then(Block::default),
            compaction_cursor: CollectionCursor::default(),
        }
    }

    #[inline]
    pub fn is_checkpointed(&self) -> bool {
        self.changes.is_some()
    }

    pub fn count_change_bytes(&self) -> usize {
        self.changes.as_ref().map_or(0, |block| block.len() + self.sizes.dirty_key_count * CHANGE_BYTES)
    }

    #[inline]
    pub fn get(&self, slot: u32) -> &Slot<Collection> {
        &self.keys[slot]
    }

    /// Returns the slot of a collection, which is valid until [`Self::close_all`].
    #[inline]
    pub fn open(&mut self, collection_key: &[u8]) -> anyhow::Result<u32> {
        let hash = self.keys.hash_key(collection_key);
        if let Some(slot) = self.keys.find_resident(hash, collection_key) {
            self.keys.mark_referenced(slot);
            return Ok(slot);
        }
        let slot_bytes = KeyMap::<Collection>::count_slot_bytes(collection_key);
        self.sizes.resident_bytes += slot_bytes;
        let Some(record) = self.keys.read_spilled(hash, collection_key)? else {
            self.sizes.collection_count += 1;
            self.sizes.byte_count += slot_bytes;
            return Ok(*self.removable_slots.push_mut(self.keys.insert(hash, collection_key)));
        };
        let collection = Collection::decode(record.split().1)?;
        self.sizes.resident_bytes += collection.resident_bytes;
        Ok(self.keys.insert_loaded(hash, collection_key, collection))
    }

    /// Runs `access` on a collection, and accounts for what it has loaded or changed.
    #[inline]
    pub fn access<T>(&mut self, slot: u32, access: impl FnOnce(&mut Collection, &mut SpillStore) -> T) -> T {
        let (collection, spill) = self.keys.get_with_spill(slot);
        let measure = |collection: &Collection| {
            [collection.entry_count, collection.byte_count, collection.resident_bytes, collection.dirty_keys.len()]
        };
        let old_sizes = measure(collection);
        let result = access(collection, spill);
        let CollectionSizes { entry_count, byte_count, resident_bytes, dirty_key_count, .. } = &mut self.sizes;
        let totals = [entry_count, byte_count, resident_bytes, dirty_key_count];
        for ((total, old_size), size) in totals.into_iter().zip(old_sizes).zip(measure(collection)) {
            *total = *total + size - old_size;
        }
        if collection.entry_count == 0 && old_sizes[0] > 0 {
            self.removable_slots.push(slot);
        }
        result
    }

    #[inline]
    pub fn mark_dirty(&mut self, slot: u32) {
        self.keys.mark_dirty(slot);
    }

    pub fn mark_restored(&mut self, slot: u32) {
        self.keys.mark_restored(slot);
    }

    /// Deletes the spill records of a collection that is no longer in the map.
    pub fn discard(&mut self, collection: Collection) {
        self.purged_ranges.extend(collection.into_spilled_range());
    }

    /// Removes the empty collections.
    pub fn close_all(&mut self) -> anyhow::Result<()> {
        while let Some(slot) = self.removable_slots.pop() {
            if !self.keys.is_occupied(slot) || self.keys[slot].value.entry_count > 0 {
                continue;
            }
            let (Slot { key: collection_key, value }, is_saved) = self.keys.remove(slot)?;
            let slot_bytes = KeyMap::<Collection>::count_slot_bytes(&collection_key);
            self.sizes.collection_count -= 1;
            self.sizes.byte_count -= slot_bytes;
            self.sizes.resident_bytes -= slot_bytes;
            self.sizes.dirty_key_count -= value.dirty_keys.len();
            // A removal that was restored is already in a checkpoint.
            let has_changed = value.is_cleared || !value.dirty_keys.is_empty();
            if let Some(changes) = self.changes.as_mut().filter(|_| is_saved && has_changed) {
                let (name, key) = split_collection_key(&collection_key);
                changes.push(&Entry { key, scope: Scope::Collection(name), last_access: 0, value: None });
            }
        }
        if let Some(range) = self.purged_ranges.last_mut()
            && self.keys.spill.remove_range(range, MAX_PURGED_RECORDS)?
        {
            self.purged_ranges.pop();
        }
        Ok(())
    }

    pub fn evict(&mut self) -> anyhow::Result<()> {
        self.keys.evict(self.sizes.resident_bytes, |keys, slot, batch| {
            self.sizes.dirty_key_count -= keys[slot].value.dirty_keys.len();
            self.changes.iter_mut().for_each(|changes| write_changes(&mut keys[slot], changes));
            if keys.is_modified(slot) {
                let payload = keys[slot].value.encode(&mut self.next_spill_id, batch);
                keys.push_record(slot, &payload, batch);
            }
            let byte_count = KeyMap::<Collection>::count_slot_bytes(&keys[slot].key) + keys[slot].value.resident_bytes;
            self.sizes.resident_bytes -= byte_count;
            byte_count
        })
    }

    pub fn begin_pass(&self) -> CollectionCursor {
        CollectionCursor { keys: self.keys.begin_pass(), ..CollectionCursor::default() }
    }

    /// Visits entries of the next collection of a pass, with its key, until `visit` returns false. Returns its slot.
    pub fn continue_pass(
        &mut self,
        cursor: &mut CollectionCursor,
        mut visit: impl FnMut(&[u8], &[u8], Micros, &[u8]) -> bool,
    ) -> anyhow::Result<Option<u32>> {
        let Some(collection_key) = cursor.page.front() else {
            let page = self.keys.read_page(&mut cursor.keys)?;
            cursor.page.extend(page.into_iter().map(|key| match key {
                StoredKey::Resident(slot) => self.keys[slot].key.to_vec(),
                StoredKey::Spilled(record) => record.split().0.to_vec(),
            }));
            return Ok(None);
        };
        let slot = self.open(collection_key)?;
        let mut visit = |key: &[u8], last_access, value: &[u8]| visit(collection_key, key, last_access, value);
        if self.access(slot, |collection, spill| collection.continue_pass(&mut cursor.entries, spill, &mut visit))? {
            cursor.page.pop_front();
            cursor.entries = EntryCursor::Start;
        }
        Ok(Some(slot))
    }

    /// Returns the changes and some unchanged entries, and whether compaction has now rewritten all entries.
    pub fn save(&mut self, mut quota: CompactionQuota) -> anyhow::Result<(Block, bool)> {
        let mut block = self.changes.as_mut().map(std::mem::take).unwrap_or_default();
        block.reserve(self.sizes.dirty_key_count * CHANGE_BYTES);
        for slot in self.keys.take_dirty_slots() {
            write_changes(&mut self.keys[slot], &mut block);
        }
        quota.scale_to_changes(
            std::mem::take(&mut self.sizes.dirty_key_count).max(block.len() / CHANGE_BYTES),
            block.len(),
        );
        let mut cursor =
            if quota.begins_pass { self.begin_pass() } else { std::mem::take(&mut self.compaction_cursor) };
        while !cursor.has_ended() && !quota.is_exhausted() {
            self.continue_pass(&mut cursor, |collection_key, entry_key, last_access, value| {
                let ((name, key), start) = (split_collection_key(collection_key), block.len());
                block.push(&Entry { key, scope: Scope::Entry(name, entry_key), last_access, value: Some(value) });
                quota.consume(1, block.len() - start);
                !quota.is_exhausted()
            })?;
            quota.consume(OPEN_COST, 0);
        }
        self.compaction_cursor = cursor;
        Ok((block, self.compaction_cursor.has_ended()))
    }
}
