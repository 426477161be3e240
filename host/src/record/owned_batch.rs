//! Many records buffered together, as in a queue or a buffer.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Batch, MetadataArena, Micros, Row, RowMetadata};
use crate::formats::Format;

/// A batch with an arena of its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OwnedBatch {
    batch: Batch,
    arena: MetadataArena,
}

impl OwnedBatch {
    pub fn new(format: Format) -> Self {
        Self { batch: Batch::new(format), arena: MetadataArena::default() }
    }

    /// Adds a row to the last batch, or to a new one if its format differs.
    #[inline]
    pub fn append(owned_batches: &mut Vec<OwnedBatch>, format: &Format, row: &Row) {
        match owned_batches.last_mut() {
            Some(last) if last.batch.has_format(format) => last.push(row),
            _ => owned_batches.push_mut(OwnedBatch::new(format.clone())).push(row),
        }
    }

    #[inline]
    pub fn push(&mut self, row: &Row) {
        self.batch.push(self.arena.add_row_as_input(row), row.value);
    }

    pub fn format(&self) -> &Format {
        &self.batch.format
    }

    pub fn len(&self) -> usize {
        self.batch.len()
    }

    pub fn is_empty(&self) -> bool {
        self.batch.is_empty()
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        self.batch.values.count_bytes() + self.arena.bytes() + self.len() * (size_of::<RowMetadata>() + 24)
    }

    #[inline]
    pub fn row(&self, row: usize) -> Row<'_> {
        self.arena.row(&self.batch.row_metadata[row], self.batch.values.get(row))
    }

    pub fn rows(&self) -> impl DoubleEndedIterator<Item = Row<'_>> {
        (0..self.len()).map(|row| self.row(row))
    }

    pub fn slice(&self, rows: Range<usize>) -> OwnedBatch {
        let mut slice = OwnedBatch::new(self.format().clone());
        rows.for_each(|row| slice.push(&self.row(row)));
        slice
    }

    pub fn get_oldest_time(&self) -> Option<Micros> {
        self.batch.row_metadata.iter().filter_map(RowMetadata::event_time).min()
    }

    /// Adds its rows to a micro-batch's arena, as new inputs.
    pub fn into_batch(self, arena: &mut MetadataArena) -> Batch {
        let row_metadata = self.rows().map(|row| arena.add_row_as_input(&row)).collect();
        Batch { row_metadata, ..self.batch }
    }
}
