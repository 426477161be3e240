//! Byte strings packed end to end, as they cross the sandbox's boundary.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::formats::{append, append_from};

const SHORT_CELL: usize = 48;

/// Cell `i` is `data[ends[i - 1]..ends[i]]`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    #[serde(with = "serde_bytes")]
    data: Vec<u8>,
    ends: Vec<u32>,
}

impl Column {
    /// Ends are 32 bits wide. Operators check their columns against this before they join or grow them.
    pub const MAX_BYTES: usize = 1 << 30;

    pub fn with_capacity(cells: usize, bytes: usize) -> Self {
        Self { data: Vec::with_capacity(bytes), ends: Vec::with_capacity(cells) }
    }

    pub fn reserve(&mut self, cells: usize, bytes: usize) {
        self.data.reserve(bytes);
        self.ends.reserve(cells);
    }

    /// Takes parts that came from outside. `None` if the ends do not cut the data into cells.
    pub fn from_parts(data: Vec<u8>, ends: Vec<u32>) -> Option<Self> {
        let covered = ends.last().map_or(0, |&end| end as usize);
        (covered == data.len() && ends.is_sorted()).then_some(Self { data, ends })
    }

    pub fn data(&self) -> &[u8] {
        &self.data
    }

    pub fn ends(&self) -> &[u32] {
        &self.ends
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    #[inline]
    fn start(&self, index: usize) -> usize {
        if index == 0 { 0 } else { self.ends[index - 1] as usize }
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        &self.data[self.start(index)..self.ends[index] as usize]
    }

    /// The bytes from a cell on, and its length.
    #[inline]
    pub fn padded(&self, index: usize) -> (&[u8], usize) {
        (&self.data[self.start(index)..], self.get(index).len())
    }

    /// The bytes of several neighbouring cells.
    pub fn span(&self, cells: Range<usize>) -> &[u8] {
        &self.data[self.start(cells.start)..self.start(cells.end)]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.cells(0..self.len())
    }

    #[inline]
    pub fn cells(&self, cells: Range<usize>) -> impl ExactSizeIterator<Item = &[u8]> {
        let mut start = self.start(cells.start);
        self.ends[cells].iter().map(move |&end| &self.data[std::mem::replace(&mut start, end as usize)..end as usize])
    }

    #[inline(always)]
    pub fn push(&mut self, cell: &[u8]) {
        append(cell, &mut self.data);
        self.ends.push(self.data.len() as u32);
    }

    /// Adds one cell that is the concatenation of two parts.
    #[inline(always)]
    pub fn push_parts(&mut self, start: &[u8], rest: &[u8]) {
        append(start, &mut self.data);
        self.push(rest);
    }

    /// Adds the cell that `write` appends. If it fails, the column stays as it was.
    #[inline(always)]
    pub fn try_push<T, E>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Result<T, E>) -> Result<T, E> {
        let start = self.data.len();
        let result = write(&mut self.data);
        match result {
            Ok(_) => self.ends.push(self.data.len() as u32),
            Err(_) => self.data.truncate(start),
        }
        result
    }

    pub fn extend_from(&mut self, other: &Column, cells: Range<usize>) {
        let shift = (self.data.len() as u32).wrapping_sub(other.start(cells.start) as u32);
        self.data.extend_from_slice(other.span(cells.clone()));
        self.ends.extend(other.ends[cells].iter().map(|end| end.wrapping_add(shift)));
    }

    pub fn slice(&self, cells: Range<usize>) -> Column {
        let mut slice = Column::default();
        slice.extend_from(self, cells);
        slice
    }

    /// Serialises as [`Self::slice`] would, with no copy of the data.
    pub fn excerpt(&self, cells: Range<usize>) -> impl Serialize {
        let start = self.start(cells.start) as u32;
        let ends: Vec<_> = self.ends[cells.clone()].iter().map(|end| end - start).collect();
        (serde_bytes::Bytes::new(self.span(cells)), ends)
    }

    /// An empty column with capacity for some cells like these.
    pub fn with_capacity_for(&self, cells: usize) -> Column {
        let usual = (self.data.len() / self.len().max(1) + 1).min(1024);
        Column::with_capacity(cells, usual * cells + 2 * SHORT_CELL)
    }

    /// Adds one of another column's cells.
    #[inline(always)]
    pub fn push_from(&mut self, other: &Column, cell: usize) {
        let (start, end) = (other.start(cell), other.ends[cell] as usize);
        append_from::<SHORT_CELL>(&other.data, start, end - start, &mut self.data);
        self.ends.push(self.data.len() as u32);
    }

    pub fn select(&self, cells: impl ExactSizeIterator<Item = usize>) -> Column {
        let mut selected = self.with_capacity_for(cells.len());
        cells.for_each(|cell| selected.push_from(self, cell));
        selected
    }

    pub fn truncate(&mut self, cells: usize) {
        self.ends.truncate(cells);
        self.data.truncate(self.start(self.len()));
    }

    pub fn clear(&mut self) {
        self.truncate(0);
    }
}

impl<T: AsRef<[u8]>> FromIterator<T> for Column {
    fn from_iter<I: IntoIterator<Item = T>>(cells: I) -> Self {
        let cells = cells.into_iter();
        let mut column = Column::with_capacity(cells.size_hint().0, 16 * cells.size_hint().0);
        cells.for_each(|cell| column.push(cell.as_ref()));
        column
    }
}
