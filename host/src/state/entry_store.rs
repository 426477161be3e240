//! Per-entry state: an ordered map of bytes, a *collection*, for each state key and name. Plugins' maps, sets and lists,
//! join buffers, distinct counts and the later timers of a key are stored here.
//!
//! A write applies at once. Between [`EntryStore::begin_event`] and [`EntryStore::commit`] it is also logged, so that it
//! can be undone if its call is discarded or its event is not committed.
//!
//! With a TTL, an entry expires once it has been neither read nor written for that long. A count includes expired
//! entries until they are accessed or swept.

use anyhow::ensure;
use smallvec::SmallVec;

use super::backend::StateBytes;
use super::collection::Collection;
use super::collection_map::{
    CollectionCursor, CollectionKey, CollectionMap, CollectionSizes, OPEN_COST, split_collection_key,
};
use super::context::StateContext;
use super::maintenance::CompactionQuota;
use super::resident_entries::EntryValue;
use crate::checkpoint::{Block, Entry, Scope};
pub use crate::functions::api::ScanRange;
use crate::index::{CollectionIndex, EventIndex};
use crate::record::Micros;

pub const MAX_ENTRY_KEY_BYTES: usize = 16 << 10;
/// A collection whose name starts with this byte belongs to the host: it has no TTL, and is not shown to users.
pub const INTERNAL_NAME_PREFIX: u8 = 0;

pub struct EntryStore {
    collections: CollectionMap,
    ttl: Option<Micros>,
    pub(super) now: Micros,
    current_event: Option<EventIndex>,
    undo_log: Vec<(EventIndex, CollectionIndex, Undo)>,
    sweep_cursor: CollectionCursor,
    /// How many steps the expiry pass is behind its schedule.
    sweep_credit: f64,
    /// The largest size during the pass, so that it does not slow down as entries expire.
    sweep_step_count: usize,
}

enum Undo {
    /// Restores an entry, or its absence.
    Write(StateBytes, Option<EntryValue>),
    Clear(Box<Collection>),
}

impl EntryStore {
    pub fn new(ttl: Option<Micros>, context: &StateContext) -> Self {
        Self {
            collections: CollectionMap::new(context),
            ttl,
            now: 0,
            current_event: None,
            undo_log: Vec::new(),
            sweep_cursor: CollectionCursor::default(),
            sweep_credit: 0.0,
            sweep_step_count: 0,
        }
    }

    /// The index is valid until the end of the micro-batch. `name` has at most 255 bytes.
    #[inline]
    pub fn open(&mut self, key: &[u8], name: &[u8]) -> anyhow::Result<CollectionIndex> {
        let mut collection_key = CollectionKey::from_slice(&[name.len().try_into()?]);
        collection_key.extend_from_slice(name);
        collection_key.extend_from_slice(key);
        self.collections.open(&collection_key).map(CollectionIndex::from_raw)
    }

    #[inline]
    pub fn count(&self, index: CollectionIndex) -> usize {
        self.collections.get(index.raw()).value.entry_count
    }

    #[inline]
    pub fn get(&mut self, index: CollectionIndex, key: &[u8]) -> anyhow::Result<Option<StateBytes>> {
        self.record_access(index, key)?;
        let read = |entry: &mut EntryValue| StateBytes::from_slice(&entry.bytes);
        self.collections.access(index.raw(), |collection, spill| Ok(collection.find(key, spill)?.map(read)))
    }

    /// Drops the keys whose entries are in memory, faster than [`Self::get`] would find them. It is for an internal
    /// collection, whose entries do not expire.
    #[inline]
    pub fn drop_resident_keys(&self, index: CollectionIndex, keys: &mut SmallVec<[&[u8]; 8]>) {
        self.collections.get(index.raw()).value.drop_resident_keys(keys);
    }

    /// Returns whether the entry is new.
    #[inline]
    pub fn put(&mut self, index: CollectionIndex, key: &[u8], value: &[u8]) -> anyhow::Result<bool> {
        ensure!(
            key.len() <= MAX_ENTRY_KEY_BYTES,
            "an entry's key has {} bytes, and the limit is {MAX_ENTRY_KEY_BYTES}",
            key.len()
        );
        let entry = EntryValue {
            bytes: StateBytes::from_slice(value),
            last_access: self.get_renewal_time(),
            ..EntryValue::default()
        };
        Ok(!self.write_and_log(index, key, Some(entry))?)
    }

    /// Returns whether the entry existed.
    pub fn remove(&mut self, index: CollectionIndex, key: &[u8]) -> anyhow::Result<bool> {
        self.write_and_log(index, key, None)
    }

    /// Visits the keys and values in `range`, until `visit` returns false.
    pub fn scan(
        &mut self,
        index: CollectionIndex,
        range: ScanRange,
        mut visit: impl FnMut(&[u8], &[u8]) -> bool,
    ) -> anyhow::Result<()> {
        let (cutoff, now, mut idle_keys) = (self.get_expiry_cutoff(index), self.now, Vec::new());
        self.collections.access(index.raw(), |collection, spill| {
            collection.scan(range, spill, &mut |key, last_access, value| {
                if cutoff.is_some() && last_access < now {
                    idle_keys.push(StateBytes::from_slice(key));
                }
                Some(last_access) < cutoff || visit(key, value)
            })
        })?;
        idle_keys.iter().try_for_each(|key| self.record_access(index, key))
    }

    /// Like [`Self::scan`] over all entries, but it does not count as an access.
    pub fn inspect(
        &mut self,
        index: CollectionIndex,
        mut visit: impl FnMut(&[u8], &[u8]) -> bool,
    ) -> anyhow::Result<()> {
        let cutoff = self.get_expiry_cutoff(index);
        self.collections.access(index.raw(), |collection, spill| {
            collection.scan(ScanRange::default(), spill, &mut |key, last_access, value| {
                Some(last_access) < cutoff || visit(key, value)
            })
        })
    }

    pub fn clear(&mut self, index: CollectionIndex) {
        if self.count(index) > 0 {
            let mut empty = Collection::default();
            empty.is_cleared = true;
            let previous = self.replace_collection(index, empty);
            self.collections.mark_dirty(index.raw());
            match self.current_event {
                Some(event) => self.undo_log.push((event, index, Undo::Clear(Box::new(previous)))),
                None => self.collections.discard(previous),
            }
        }
    }

    /// Later writes are undone unless `event` is committed. A key's uncommitted events must follow its committed ones.
    #[inline]
    pub fn begin_event(&mut self, event: EventIndex) {
        self.current_event = Some(event);
    }

    pub fn get_undo_position(&self) -> usize {
        self.undo_log.len()
    }

    /// Undoes the writes since [`Self::get_undo_position`] returned `position`.
    pub fn roll_back_to(&mut self, position: usize) -> anyhow::Result<()> {
        self.unwind(position, |_| false)
    }

    /// Ends a superstep, and undoes the writes of the events that are not committed.
    #[inline]
    pub fn commit(&mut self, is_committed: impl Fn(EventIndex) -> bool) -> anyhow::Result<()> {
        self.current_event = None;
        self.unwind(0, is_committed)
    }

    #[inline]
    fn unwind(&mut self, position: usize, is_committed: impl Fn(EventIndex) -> bool) -> anyhow::Result<()> {
        while self.undo_log.len() > position
            && let Some((event, index, undo)) = self.undo_log.pop()
        {
            match (undo, is_committed(event)) {
                (Undo::Write(..), true) => {}
                (Undo::Write(key, previous), false) => _ = self.write(index, &key, previous)?,
                (Undo::Clear(previous), true) => self.collections.discard(*previous),
                (Undo::Clear(previous), false) => _ = self.replace_collection(index, *previous),
            }
        }
        Ok(())
    }

    fn replace_collection(&mut self, index: CollectionIndex, replacement: Collection) -> Collection {
        self.collections.access(index.raw(), |collection, _| std::mem::replace(collection, replacement))
    }

    /// Returns whether the entry existed and had not expired.
    #[inline]
    fn write_and_log(&mut self, index: CollectionIndex, key: &[u8], entry: Option<EntryValue>) -> anyhow::Result<bool> {
        let (is_removal, cutoff) = (entry.is_none(), self.get_expiry_cutoff(index));
        let previous = self.write(index, key, entry)?;
        let has_existed = previous.as_ref().is_some_and(|previous| Some(previous.last_access) >= cutoff);
        if let Some(event) = self.current_event.filter(|_| previous.is_some() || !is_removal) {
            self.undo_log.push((event, index, Undo::Write(StateBytes::from_slice(key), previous)));
        }
        Ok(has_existed)
    }

    /// Returns the previous entry.
    #[inline]
    fn write(
        &mut self,
        index: CollectionIndex,
        key: &[u8],
        entry: Option<EntryValue>,
    ) -> anyhow::Result<Option<EntryValue>> {
        let (is_dirty, is_removal) = (self.collections.is_checkpointed(), entry.is_none());
        let previous = self.collections.access(index.raw(), |collection, spill| match entry {
            Some(entry) => collection.put(key, EntryValue { is_dirty, is_spilled: false, ..entry }, spill),
            None => collection.remove(key, is_dirty, spill),
        })?;
        if previous.is_some() || !is_removal {
            self.collections.mark_dirty(index.raw());
        }
        Ok(previous)
    }

    /// Slightly ahead, so that a frequently read entry is not written for every record.
    #[inline]
    fn get_renewal_time(&self) -> Micros {
        self.ttl.map_or(0, |ttl| self.now + ttl / 16)
    }

    /// Entries that were last accessed before this time have expired.
    #[inline]
    fn get_expiry_cutoff(&self, index: CollectionIndex) -> Option<Micros> {
        let cutoff = self.now - self.ttl?;
        (!is_internal(&self.collections.get(index.raw()).key)).then_some(cutoff)
    }

    /// Removes an entry if it has expired, and otherwise renews it.
    #[inline]
    fn record_access(&mut self, index: CollectionIndex, key: &[u8]) -> anyhow::Result<()> {
        let Some(cutoff) = self.get_expiry_cutoff(index) else { return Ok(()) };
        let (now, last_access) = (self.now, self.get_renewal_time());
        let change = self.collections.access(index.raw(), |collection, spill| {
            let idle_entry = collection.find(key, spill)?.filter(|entry| entry.last_access < now);
            let renew =
                |entry: &EntryValue| EntryValue { bytes: entry.bytes.clone(), last_access, ..EntryValue::default() };
            anyhow::Ok(idle_entry.map(|entry| (entry.last_access >= cutoff).then(|| renew(entry))))
        })?;
        change.map_or(Ok(()), |entry| self.write(index, key, entry).map(drop))
    }

    pub(super) fn get_sizes(&self) -> CollectionSizes {
        self.collections.sizes
    }

    pub(super) fn count_change_bytes(&self) -> usize {
        self.collections.count_change_bytes()
    }

    pub(super) fn count_sweep_steps(&self) -> usize {
        self.collections.sizes.entry_count + OPEN_COST * self.collections.sizes.collection_count
    }

    /// Checks about `fraction` of the entries for expiry.
    pub(super) fn sweep(&mut self, fraction: f64) -> anyhow::Result<()> {
        let cutoff = self.now - self.ttl.unwrap_or_default();
        self.sweep_step_count = self.sweep_step_count.max(self.count_sweep_steps());
        self.sweep_credit += fraction * self.sweep_step_count as f64;
        while self.sweep_credit > 0.0 {
            if self.sweep_cursor.has_ended() {
                (self.sweep_cursor, self.sweep_step_count) = (self.collections.begin_pass(), self.count_sweep_steps());
            }
            let mut expired_keys = Vec::new();
            let slot =
                self.collections.continue_pass(&mut self.sweep_cursor, |collection_key, key, last_access, _| {
                    if last_access < cutoff && !is_internal(collection_key) {
                        expired_keys.push(StateBytes::from_slice(key));
                    }
                    self.sweep_credit -= 1.0;
                    self.sweep_credit > 0.0
                })?;
            self.sweep_credit -= slot.map_or(0.1, |_| OPEN_COST as f64);
            if let Some(index) = slot.map(CollectionIndex::from_raw) {
                expired_keys.iter().try_for_each(|key| self.write(index, key, None).map(drop))?;
            }
        }
        Ok(())
    }

    /// Invalidates every [`CollectionIndex`].
    pub(super) fn close_collections(&mut self) -> anyhow::Result<()> {
        debug_assert!(self.undo_log.is_empty(), "a superstep was neither committed nor rolled back");
        self.collections.close_all()
    }

    pub(super) fn evict(&mut self) -> anyhow::Result<()> {
        self.collections.evict()
    }

    pub(super) fn save(&mut self, quota: CompactionQuota) -> anyhow::Result<(Block, bool)> {
        self.collections.save(quota)
    }

    /// Applies a checkpoint entry, without recording a change.
    pub(super) fn restore(&mut self, entry: &Entry) -> anyhow::Result<()> {
        let (Scope::Collection(name) | Scope::Entry(name, _)) = entry.scope else { return Ok(()) };
        let index = self.open(entry.key, name)?;
        self.collections.mark_restored(index.raw());
        let Scope::Entry(_, key) = entry.scope else {
            let previous = self.replace_collection(index, Collection::default());
            self.collections.discard(previous);
            return Ok(());
        };
        ensure!(key.len() <= MAX_ENTRY_KEY_BYTES, "it is corrupt: an entry's key has {} bytes", key.len());
        let last_access = self.ttl.map_or(0, |_| if entry.last_access == 0 { self.now } else { entry.last_access });
        self.collections.access(index.raw(), |collection, spill| match entry.value {
            Some(value) => {
                collection.put(key, EntryValue { bytes: value.into(), last_access, ..EntryValue::default() }, spill)
            }
            None => collection.remove(key, false, spill),
        })?;
        Ok(())
    }
}

fn is_internal(collection_key: &[u8]) -> bool {
    split_collection_key(collection_key).0.first() == Some(&INTERNAL_NAME_PREFIX)
}
