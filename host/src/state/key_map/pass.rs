//! Passes over all keys of a map, resident or spilled, for checkpoint compaction and TTL expiry.

use std::ops::Range;

use super::{KeyMap, OCCUPIED, RECORD_PREFIX, SPILLED, SpillRecord};

const MAX_PAGE_KEYS: usize = 256;
const MAX_PAGE_BYTES: usize = 1 << 20;

/// A position in a pass over all keys: first those that have only a slot, and then those that have a spill record. A key
/// that exists throughout the pass is visited, however it moves between the two.
#[derive(Default)]
pub struct KeyCursor {
    slots: Range<usize>,
    /// `None` once the pass has ended.
    next_record: Option<Vec<u8>>,
}

impl KeyCursor {
    pub fn has_ended(&self) -> bool {
        self.next_record.is_none()
    }
}

pub enum StoredKey {
    Resident(u32),
    Spilled(SpillRecord),
}

impl<V: Default> KeyMap<V> {
    /// All spill records, including those of resident keys.
    pub fn scan_records(&self) -> impl Iterator<Item = anyhow::Result<SpillRecord>> {
        self.scan_records_from(RECORD_PREFIX.into())
    }

    fn scan_records_from(&self, start: Vec<u8>) -> impl Iterator<Item = anyhow::Result<SpillRecord>> {
        let records = self.spill.scan(start..vec![RECORD_PREFIX[0] + 1]);
        records.map(|record| record.map(|(stored_key, value)| SpillRecord { stored_key, value }))
    }

    pub fn begin_pass(&self) -> KeyCursor {
        KeyCursor { slots: 0..self.flags.len(), next_record: Some(RECORD_PREFIX.into()) }
    }

    /// Returns the next few keys of a pass. The page may be empty before the pass has ended.
    pub fn read_page(&mut self, cursor: &mut KeyCursor) -> anyhow::Result<Vec<StoredKey>> {
        let has_only_slot =
            |&slot: &usize| self.flags.get(slot).is_some_and(|flags| flags & (OCCUPIED | SPILLED) == OCCUPIED);
        let slots = cursor.slots.by_ref().take(MAX_PAGE_KEYS).filter(has_only_slot);
        let mut page: Vec<_> = slots.map(|slot| StoredKey::Resident(slot as u32)).collect();
        let Some(start) = cursor.next_record.take_if(|_| cursor.slots.is_empty()) else { return Ok(page) };
        let (mut records, mut byte_count) = (Vec::new(), 0);
        for record in self.scan_records_from(start) {
            let record = record?;
            if records.len() >= MAX_PAGE_KEYS || byte_count >= MAX_PAGE_BYTES {
                cursor.next_record = Some(record.stored_key.to_vec());
                break;
            }
            byte_count += record.value.len();
            records.push(record);
        }
        for record in records {
            let key = record.split().0;
            page.push(match self.find_resident(self.hash_key(key), key) {
                Some(slot) => StoredKey::Resident(slot),
                None => StoredKey::Spilled(record),
            });
        }
        Ok(page)
    }
}
