//! One ordered map of entries. A small one is evicted as one spill record. A large one gets a spill record for each entry,
//! and its resident entries are then a write-back cache of those.

use std::cmp::Ordering;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;
use smallvec::SmallVec;

use super::backend::StateBytes;
use super::resident_entries::{EntryValue, ResidentEntries};
use super::spill::SpillStore;
use super::spill_batch::SpillBatch;
use crate::functions::api::ScanRange;
use crate::huge_pages::reserve_huge_pages;
use crate::record::Micros;

const MAX_INLINE_BYTES: usize = 8 << 10;
/// The memory of an entry, other than a long key or value.
const ENTRY_BYTES: usize = size_of::<(StateBytes, EntryValue)>() + 24;
const ENTRY_PREFIX: u8 = 1;
const PREFIX_BYTES: usize = 9;

/// Receives an entry's key, last access and value, and returns whether to continue.
pub type EntryVisitor<'a> = dyn FnMut(&[u8], Micros, &[u8]) -> bool + 'a;

#[derive(Default)]
pub struct Collection {
    resident: ResidentEntries,
    pub resident_bytes: usize,
    /// These two include spilled entries.
    pub entry_count: usize,
    pub byte_count: usize,
    spilled: Option<Box<SpilledEntries>>,
    /// The keys that were written or removed since the last checkpoint.
    pub dirty_keys: Vec<StateBytes>,
    /// The next checkpoint must first delete all of its entries.
    pub is_cleared: bool,
}

struct SpilledEntries {
    id: u64,
    /// The stored keys of all its records are in this range. Scans narrow it, so that a collection that is used as a queue
    /// or a stack does not read its tombstones again.
    live_range: Range<Vec<u8>>,
}

/// The payload of a collection's spill record.
#[derive(Serialize, Deserialize)]
enum Header<'a> {
    Inline(#[serde(borrow)] Vec<(&'a Bytes, Micros, &'a Bytes)>),
    Spilled { id: u64, entry_count: usize, byte_count: usize },
}

/// A position in a pass over a collection's entries.
#[derive(Default)]
pub enum EntryCursor {
    #[default]
    Start,
    BelowIndex(usize),
    FromKey(Vec<u8>),
}

#[inline]
fn count_entry_bytes(key: &[u8], value: &[u8]) -> usize {
    let count_heap_bytes = |bytes: &[u8]| if bytes.len() > StateBytes::new().inline_size() { bytes.len() } else { 0 };
    ENTRY_BYTES + count_heap_bytes(key) + count_heap_bytes(value)
}

fn encode_stored_key(id: u64, key: &[u8]) -> Vec<u8> {
    [&[ENTRY_PREFIX][..], &id.to_be_bytes(), key].concat()
}

impl SpilledEntries {
    fn new(id: u64) -> Box<Self> {
        Box::new(Self { id, live_range: encode_stored_key(id, &[])..encode_stored_key(id + 1, &[]) })
    }

    fn read(&self, key: &[u8], spill: &SpillStore) -> anyhow::Result<Option<EntryValue>> {
        let stored_key = encode_stored_key(self.id, key);
        let record = if self.live_range.contains(&stored_key) { spill.get(&stored_key)? } else { None };
        let Some(record) = record else { return Ok(None) };
        let (last_access, bytes) = postcard::take_from_bytes(&record)?;
        Ok(Some(EntryValue { bytes: bytes.into(), last_access, is_dirty: false, is_spilled: true }))
    }
}

impl Collection {
    pub fn decode(payload: &[u8]) -> anyhow::Result<Self> {
        let mut collection = Self::default();
        match postcard::from_bytes(payload)? {
            Header::Inline(entries) => {
                for (key, last_access, value) in entries {
                    collection
                        .insert(key, EntryValue { bytes: value[..].into(), last_access, ..EntryValue::default() });
                }
            }
            Header::Spilled { id, entry_count, byte_count } => {
                let (resident, spilled) = (ResidentEntries::Ordered(Default::default()), Some(SpilledEntries::new(id)));
                collection = Self { resident, spilled, entry_count, byte_count, ..collection };
            }
        }
        Ok(collection)
    }

    /// Adds the records of its entries to `batch` if it is large, and returns the payload of its own record.
    pub fn encode(&self, next_id: &mut u64, batch: &mut SpillBatch) -> Vec<u8> {
        let header = if self.spilled.is_none() && self.byte_count <= MAX_INLINE_BYTES {
            let entries = self.resident.iter();
            Header::Inline(
                entries.map(|(key, value)| (Bytes::new(key), value.last_access, Bytes::new(&value.bytes))).collect(),
            )
        } else {
            *next_id += 1;
            let id = self.spilled.as_ref().map_or(*next_id, |spilled| spilled.id);
            let (prefix, mut buffer) = (encode_stored_key(id, &[]), [0; 10]);
            for (key, value) in self.resident.iter().filter(|(_, value)| !value.is_spilled) {
                let last_access =
                    postcard::to_slice(&value.last_access, &mut buffer).expect("a time has at most 10 bytes");
                batch.push(&[&prefix, key], &[last_access, &value.bytes]);
            }
            Header::Spilled { id, entry_count: self.entry_count, byte_count: self.byte_count }
        };
        postcard::to_stdvec(&header).expect("a header is serializable")
    }

    /// The stored keys of its entries' records, which must be deleted when it is discarded.
    pub fn into_spilled_range(self) -> Option<Range<Vec<u8>>> {
        self.spilled.map(|spilled| spilled.live_range).filter(|range| range.start < range.end)
    }

    pub fn drop_resident_keys(&self, keys: &mut SmallVec<[&[u8]; 8]>) {
        self.resident.drop_present_keys(keys);
    }

    /// Returns an entry, after loading it if it is spilled.
    #[inline]
    pub fn find(&mut self, key: &[u8], spill: &SpillStore) -> anyhow::Result<Option<&mut EntryValue>> {
        if let Some(spilled) = &self.spilled
            && self.resident.get_mut(key).is_none()
            && let Some(value) = spilled.read(key, spill)?
        {
            self.resident_bytes += count_entry_bytes(key, &value.bytes);
            self.resident.insert(key, value);
        }
        Ok(self.resident.get_mut(key))
    }

    #[inline]
    fn insert(&mut self, key: &[u8], value: EntryValue) {
        let byte_count = count_entry_bytes(key, &value.bytes);
        self.entry_count += 1;
        self.byte_count += byte_count;
        self.resident_bytes += byte_count;
        self.resident.insert(key, value);
    }

    /// Returns the previous value. The entry is added to `dirty_keys` if `value.is_dirty`.
    #[inline]
    pub fn put(&mut self, key: &[u8], value: EntryValue, spill: &SpillStore) -> anyhow::Result<Option<EntryValue>> {
        let (is_dirty, byte_count) = (value.is_dirty, count_entry_bytes(key, &value.bytes));
        let previous = match self.find(key, spill)? {
            Some(entry) => Some(std::mem::replace(entry, value)),
            None => {
                self.insert(key, value);
                None
            }
        };
        if let Some(previous) = &previous {
            let previous_byte_count = count_entry_bytes(key, &previous.bytes);
            self.byte_count = self.byte_count + byte_count - previous_byte_count;
            self.resident_bytes = self.resident_bytes + byte_count - previous_byte_count;
        }
        if is_dirty && previous.as_ref().is_none_or(|previous| !previous.is_dirty) {
            reserve_huge_pages(&mut self.dirty_keys, 1);
            self.dirty_keys.push(StateBytes::from_slice(key));
        }
        Ok(previous)
    }

    /// The key is added to `dirty_keys` if `is_dirty`.
    pub fn remove(&mut self, key: &[u8], is_dirty: bool, spill: &mut SpillStore) -> anyhow::Result<Option<EntryValue>> {
        self.find(key, spill)?;
        let Some(previous) = self.resident.remove(key) else { return Ok(None) };
        let byte_count = count_entry_bytes(key, &previous.bytes);
        self.entry_count -= 1;
        self.byte_count -= byte_count;
        self.resident_bytes -= byte_count;
        if let Some(spilled) = &self.spilled {
            let stored_key = encode_stored_key(spilled.id, key);
            if spilled.live_range.contains(&stored_key) {
                spill.remove(&stored_key)?;
            }
        }
        if is_dirty && !previous.is_dirty {
            self.dirty_keys.push(key.into());
        }
        Ok(Some(previous))
    }

    /// Visits each changed key with its entry, if that still exists, and marks it as unchanged.
    pub fn drain_changes(&mut self, mut visit: impl FnMut(&[u8], Option<&EntryValue>)) {
        self.resident.visit_keys(&std::mem::take(&mut self.dirty_keys), |key, mut entry| {
            entry.iter_mut().for_each(|entry| entry.is_dirty = false);
            visit(key, entry.as_deref());
        });
    }

    /// Merges the resident and the spilled entries in `range`.
    pub fn scan(&mut self, range: ScanRange, spill: &SpillStore, visit: &mut EntryVisitor) -> anyhow::Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        let mut resident = self.resident.scan(range).peekable();
        if let Some(spilled) = &mut self.spilled {
            let live_range = spilled.live_range.clone();
            let start = encode_stored_key(spilled.id, range.start).max(live_range.start.clone());
            let end = range.end.map(|end| encode_stored_key(spilled.id, end)).filter(|end| *end < live_range.end);
            let end = end.unwrap_or_else(|| live_range.end.clone());
            // Entries that precede all records need no disk access, as at the end of a list that is being appended to.
            let precedes_records = |key: &[u8]| match encode_stored_key(spilled.id, key) {
                stored_key if range.is_reverse => stored_key >= end,
                stored_key => stored_key < start,
            };
            while let Some((key, value)) = resident.next_if(|(key, _)| precedes_records(key)) {
                if !visit(key, value.last_access, &value.bytes) {
                    return Ok(());
                }
            }
            let mut records = (start < end).then(|| spill.scan(start.clone()..end.clone())).into_iter().flatten();
            let mut read_record = || if range.is_reverse { records.next_back() } else { records.next() }.transpose();
            let mut record = read_record()?;
            let first_key = record.as_ref().map(|(stored_key, _)| stored_key.to_vec());
            if range.is_reverse && end == live_range.end {
                spilled.live_range.end = first_key.map_or(start.min(end), |key| [&key[..], &[0]].concat());
            } else if !range.is_reverse && start == live_range.start {
                spilled.live_range.start = first_key.unwrap_or(end.max(start));
            }
            while let Some((stored_key, payload)) = &record {
                let key = &stored_key[PREFIX_BYTES..];
                let order = resident.peek().map_or(Ordering::Greater, |(resident_key, _)| {
                    if range.is_reverse { key.cmp(resident_key) } else { resident_key[..].cmp(key) }
                });
                let continues = match resident.next_if(|_| order.is_le()) {
                    Some((key, value)) => visit(key, value.last_access, &value.bytes),
                    None => {
                        postcard::take_from_bytes(payload).map(|(last_access, value)| visit(key, last_access, value))?
                    }
                };
                if !continues {
                    return Ok(());
                }
                if order.is_ge() {
                    record = read_record()?;
                }
            }
        }
        resident.all(|(key, value)| visit(key, value.last_access, &value.bytes));
        Ok(())
    }

    /// Continues a pass in any order until `visit` returns false. Returns whether the pass has ended. It starts again if the
    /// entries have been sorted meanwhile, which happens at most once.
    pub fn continue_pass(
        &mut self,
        cursor: &mut EntryCursor,
        spill: &SpillStore,
        visit: &mut EntryVisitor,
    ) -> anyhow::Result<bool> {
        if let ResidentEntries::Hashed(entries) = &self.resident {
            let entries = entries.as_slice();
            let end = if let EntryCursor::BelowIndex(end) = *cursor { end.min(entries.len()) } else { entries.len() };
            // An eviction may reorder as many entries as fit inline, so the pass never stops among those.
            let last_index = (0..end).zip(&entries[..end]).rposition(|(index, (key, value))| {
                !visit(key, value.last_access, &value.bytes) && index > MAX_INLINE_BYTES / ENTRY_BYTES
            });
            *cursor = EntryCursor::BelowIndex(last_index.unwrap_or(0));
            return Ok(last_index.is_none());
        }
        let start = if let EntryCursor::FromKey(key) = std::mem::take(cursor) { key } else { Vec::new() };
        self.scan(ScanRange { start: &start, ..ScanRange::default() }, spill, &mut |key, last_access, value| {
            let continues = visit(key, last_access, value);
            if !continues {
                *cursor = EntryCursor::FromKey([key, &[0]].concat());
            }
            continues
        })?;
        Ok(matches!(cursor, EntryCursor::Start))
    }
}
