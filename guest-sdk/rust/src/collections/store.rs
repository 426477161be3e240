//! An ordered map of bytes: the host's, or one in memory for unit tests.

use std::collections::BTreeMap;
use std::ops::{Bound, Range, RangeBounds};

use super::key::{EncodeKey, encode_key};
use crate::Data;
use crate::glue::bindings::eddy::plugin::entries::{self, Page};
use crate::glue::bindings::eddy::plugin::types::Column;
use crate::glue::{Row, wire};

/// Pages start small, because many scans end after a few entries.
const FIRST_PAGE_ENTRIES: u32 = 4;
const MAX_PAGE_ENTRIES: u32 = 1024;

#[derive(Debug)]
pub(super) enum Store {
    Host { row: u32, collection: u32 },
    Memory(BTreeMap<Vec<u8>, Vec<u8>>),
}

impl Default for Store {
    fn default() -> Self {
        Self::Memory(BTreeMap::new())
    }
}

impl Store {
    #[inline(always)]
    pub fn open(row: Row<'_>, collection: u32) -> Self {
        Self::Host { row: row.index as u32, collection }
    }

    #[inline(always)]
    pub fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        match self {
            &Self::Host { row, collection } => entries::get(row, collection, key),
            Self::Memory(map) => map.get(key).cloned(),
        }
    }

    #[inline(always)]
    pub fn put(&mut self, key: &[u8], value: &[u8]) -> bool {
        match self {
            &mut Self::Host { row, collection } => entries::put(row, collection, key, value),
            Self::Memory(map) => map.insert(key.to_vec(), value.to_vec()).is_none(),
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, key: &[u8]) -> bool {
        match self {
            &mut Self::Host { row, collection } => entries::remove(row, collection, key),
            Self::Memory(map) => map.remove(key).is_some(),
        }
    }

    #[inline(always)]
    pub fn count_entries(&self) -> u64 {
        match self {
            &Self::Host { row, collection } => entries::count(row, collection),
            Self::Memory(map) => map.len() as u64,
        }
    }

    pub fn clear(&mut self) {
        match self {
            &mut Self::Host { row, collection } => entries::clear(row, collection),
            Self::Memory(map) => map.clear(),
        }
    }

    fn read_page(&self, start: &[u8], end: Option<&[u8]>, is_reverse: bool, limit: u32) -> Page {
        let map = match self {
            &Self::Host { row, collection } => return entries::scan(row, collection, start, end, is_reverse, limit),
            Self::Memory(map) => map,
        };
        let end = end.map_or(Bound::Unbounded, |end| Bound::Excluded(end.max(start)));
        let (mut range, mut cells) = (map.range::<[u8], _>((Bound::Included(start), end)), Column::EMPTY);
        let entries = std::iter::from_fn(|| if is_reverse { range.next_back() } else { range.next() });
        for cell in entries.take(limit as usize).flat_map(|(key, value)| [key, value]) {
            cells.data.extend_from_slice(cell);
            cells.end_cell();
        }
        Page { cells, has_more: range.next().is_some() }
    }

    /// Decodes the first entry or, with `is_reverse`, the last.
    pub fn read_end<T>(&self, is_reverse: bool, decode: impl FnOnce(&[u8], &[u8]) -> T) -> Option<T> {
        let cells = self.read_page(&[], None, is_reverse, 1).cells;
        (!cells.ends.is_empty()).then(|| decode(cells.cell(0), cells.cell(1)))
    }

    pub fn pop_end<T>(&mut self, is_reverse: bool, decode: impl FnOnce(&[u8], &[u8]) -> T) -> Option<T> {
        let (key, item) = self.read_end(is_reverse, |key, value| (key.to_vec(), decode(key, value)))?;
        self.remove(&key);
        Some(item)
    }

    pub fn scan<K: EncodeKey, T>(&self, range: impl RangeBounds<K>, decode: fn(&[u8], &[u8]) -> T) -> Scan<'_, T> {
        let start = match range.start_bound() {
            Bound::Included(key) => encode_key(key),
            Bound::Excluded(key) => create_successor(&encode_key(key)),
            Bound::Unbounded => Vec::new(),
        };
        let end = match range.end_bound() {
            Bound::Included(key) => Some(create_successor(&encode_key(key))),
            Bound::Excluded(key) => Some(encode_key(key)),
            Bound::Unbounded => None,
        };
        let pages = [(Column::EMPTY, 0..0), (Column::EMPTY, 0..0)];
        Scan { store: self, decode, start, end, has_more: true, page_entries: FIRST_PAGE_ENTRIES, pages }
    }
}

/// The least key that is greater than `key`.
fn create_successor(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

#[inline(always)]
pub(super) fn encode_value(value: &impl Data) -> Vec<u8> {
    let mut output = Vec::with_capacity(32);
    value.write(&mut output).expect("cannot encode the value");
    output
}

#[inline(always)]
pub(super) fn decode_value<V: Data>(value: &[u8]) -> V {
    wire::decode(value).expect("a stored value does not match its type")
}

/// Iterates over a range from both ends, a page at a time.
pub(super) struct Scan<'a, T> {
    store: &'a Store,
    decode: fn(&[u8], &[u8]) -> T,
    /// The part of the range that no page has covered.
    start: Vec<u8>,
    end: Option<Vec<u8>>,
    has_more: bool,
    page_entries: u32,
    /// The ascending and the descending page, each with the indices of its unread entries.
    pages: [(Column, Range<usize>); 2],
}

impl<T> Scan<'_, T> {
    fn read_next(&mut self, is_reverse: bool) -> Option<T> {
        let [ascending, descending] = &mut self.pages;
        let (near, far) = if is_reverse { (descending, ascending) } else { (ascending, descending) };
        if near.1.is_empty() && self.has_more {
            let page = self.store.read_page(&self.start, self.end.as_deref(), is_reverse, self.page_entries);
            if page.has_more {
                match (page.cells.cell(page.cells.len() - 2), is_reverse) {
                    (last_key, true) => self.end = Some(last_key.to_vec()),
                    (last_key, false) => self.start = create_successor(last_key),
                }
            }
            (self.has_more, self.page_entries) = (page.has_more, MAX_PAGE_ENTRIES.min(self.page_entries * 4));
            (near.1, near.0) = (0..page.cells.len() / 2, page.cells);
        }
        let (cells, index) = match near.1.next() {
            Some(index) => (&near.0, index),
            None => (&far.0, far.1.next_back()?),
        };
        Some((self.decode)(cells.cell(2 * index), cells.cell(2 * index + 1)))
    }
}

impl<T> Iterator for Scan<'_, T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        self.read_next(false)
    }
}

impl<T> DoubleEndedIterator for Scan<'_, T> {
    fn next_back(&mut self) -> Option<T> {
        self.read_next(true)
    }
}
