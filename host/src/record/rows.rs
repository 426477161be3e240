//! Records in flight: a column of values, and each row's metadata, which refers to a shared arena.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Column, LazyColumn, Micros, Position, Record, SourceSplit};
use crate::formats::Format;
use crate::index::CellIndex;

/// Everything about a row but its value. Outputs inherit it by copying.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RowMetadata {
    /// Rows of several batches merge by this. It is `2 * input + 1`, which leaves `2 * input` for the timers that the
    /// input's watermark fires, until they get inputs of their own. Inside a superstep it is the index of the event.
    pub sequence_number: u32,
    /// The input that it descends from, in the arena.
    pub input_index: u32,
    pub key: CellIndex,
    pub headers: CellIndex,
    pub time: Micros,
    /// How many feedback iterations it has gone through.
    pub round: u32,
    pub tombstone: bool,
}

impl RowMetadata {
    pub const NO_TIME: Micros = Micros::MIN;

    /// The metadata of an input with no key, headers or time.
    #[inline]
    pub fn for_input(input_index: u32) -> Self {
        let (key, headers) = (MetadataArena::EMPTY_CELL, MetadataArena::EMPTY_CELL);
        Self {
            sequence_number: 2 * input_index + 1,
            input_index,
            key,
            headers,
            time: Self::NO_TIME,
            round: 0,
            tombstone: false,
        }
    }

    #[inline]
    pub fn with_input_index(self, input_index: u32) -> Self {
        Self { sequence_number: 2 * input_index + 1, input_index, ..self }
    }

    #[inline]
    pub fn event_time(&self) -> Option<Micros> {
        Some(self.time).filter(|&time| time != Self::NO_TIME)
    }
}

/// The keys, headers and positions that row metadata point to. It only grows, so steps copy none of them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MetadataArena {
    cells: Column,
    splits: Vec<Arc<SourceSplit>>,
    /// Each input's split and number.
    positions: Vec<(u32, u64)>,
    /// For each input and event time that was read from a local time which occurs twice: the later occurrence.
    #[serde(skip)]
    pub repeated_times: BTreeMap<(u32, Micros), Micros>,
}

impl Default for MetadataArena {
    fn default() -> Self {
        Self {
            cells: [[]].into_iter().collect(),
            splits: Vec::new(),
            positions: Vec::new(),
            repeated_times: BTreeMap::new(),
        }
    }
}

impl MetadataArena {
    pub const EMPTY_CELL: CellIndex = CellIndex::from_raw_unchecked(0);

    #[inline]
    pub fn get_cell(&self, index: CellIndex) -> &[u8] {
        self.cells.get(index.index())
    }

    #[inline(always)]
    pub fn add_cell(&mut self, cell: &[u8]) -> CellIndex {
        if cell.is_empty() {
            return Self::EMPTY_CELL;
        }
        self.cells.push(cell);
        CellIndex::new(self.cells.len() - 1)
    }

    /// Reserves capacity for `input_count` inputs with short keys.
    pub fn reserve(&mut self, input_count: usize) {
        self.positions.reserve(input_count);
        self.cells.reserve(input_count, 16 * input_count);
    }

    pub fn bytes(&self) -> usize {
        self.cells.data().len()
    }

    pub fn count_inputs(&self) -> u32 {
        self.positions.len() as u32
    }

    /// The metadata of a new input, which comes after all before it.
    #[inline]
    pub fn add_input(&mut self, split: &Arc<SourceSplit>, number: u64) -> RowMetadata {
        let split_index = self.find_or_add_split(split);
        self.positions.push((split_index, number));
        RowMetadata::for_input(self.count_inputs() - 1)
    }

    /// Adds an input for each of `numbers`.
    pub fn add_inputs(&mut self, split: &Arc<SourceSplit>, numbers: impl Iterator<Item = u64>) {
        let split_index = self.find_or_add_split(split);
        self.positions.extend(numbers.map(|number| (split_index, number)));
    }

    #[inline]
    fn find_or_add_split(&mut self, split: &Arc<SourceSplit>) -> u32 {
        // Merged sources alternate between a few splits.
        let is_same_split = |known: &Arc<SourceSplit>| Arc::ptr_eq(known, split);
        let distance = self.splits.iter().rev().take(4).position(is_same_split).unwrap_or_else(|| {
            self.splits.push(split.clone());
            0
        });
        (self.splits.len() - 1 - distance) as u32
    }

    /// Appends some inputs of another arena, and returns the first of the new inputs.
    pub fn copy_inputs(&mut self, other: &MetadataArena, input_indices: Range<u32>) -> u32 {
        let first_input = self.count_inputs();
        for &(split, number) in &other.positions[input_indices.start as usize..input_indices.end as usize] {
            self.add_input(&other.splits[split as usize], number);
        }
        first_input
    }

    /// Inserts a copy before each of `input_indices`, which are ascending and may repeat. Returns each old input's new index.
    pub fn insert_inputs(&mut self, input_indices: impl ExactSizeIterator<Item = u32>) -> Vec<u32> {
        let mut inserted = Vec::with_capacity(self.positions.len() + input_indices.len());
        let (mut new_indices, mut input_indices) = (Vec::with_capacity(self.positions.len()), input_indices.peekable());
        for (input_index, &position) in (0..).zip(&self.positions) {
            while input_indices.next_if_eq(&input_index).is_some() {
                inserted.push(position);
            }
            new_indices.push(inserted.len() as u32);
            inserted.push(position);
        }
        self.positions = inserted;
        new_indices
    }

    #[inline]
    pub fn get_split(&self, input_index: u32) -> &Arc<SourceSplit> {
        &self.splits[self.positions[input_index as usize].0 as usize]
    }

    /// Whether two inputs are certain to be from one split.
    #[inline]
    pub fn is_same_split(&self, input_index: u32, other_input_index: u32) -> bool {
        self.positions[input_index as usize].0 == self.positions[other_input_index as usize].0
    }

    pub fn get_position(&self, input_index: u32) -> Option<Position> {
        let &(split, number) = self.positions.get(input_index as usize)?;
        Some(Position { split: self.splits[split as usize].clone(), number })
    }

    /// Adds a row of another arena as a new input.
    #[inline]
    pub fn add_row_as_input(&mut self, row: &Row) -> RowMetadata {
        let input_index = self.add_input(row.split, row.number).input_index;
        self.create_metadata(input_index, row)
    }

    /// Adds a row of another arena as a descendant of `input_index`.
    #[inline]
    pub fn create_metadata(&mut self, input_index: u32, row: &Row) -> RowMetadata {
        let (key, headers, time) =
            (self.add_cell(row.key), self.add_cell(row.headers), row.time.unwrap_or(RowMetadata::NO_TIME));
        RowMetadata {
            key,
            headers,
            time,
            round: row.round,
            tombstone: row.tombstone,
            ..RowMetadata::for_input(input_index)
        }
    }

    #[inline(always)]
    pub fn row<'a>(&'a self, metadata: &RowMetadata, value: &'a [u8]) -> Row<'a> {
        let (split, number) = self.positions[metadata.input_index as usize];
        Row {
            value,
            tombstone: metadata.tombstone,
            key: self.get_cell(metadata.key),
            headers: self.get_cell(metadata.headers),
            time: metadata.event_time(),
            round: metadata.round,
            split: &self.splits[split as usize],
            number,
        }
    }
}

/// A whole record, borrowed.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    /// Empty for a tombstone.
    pub value: &'a [u8],
    pub tombstone: bool,
    pub key: &'a [u8],
    /// As in [`Record::headers`].
    pub headers: &'a [u8],
    pub time: Option<Micros>,
    pub round: u32,
    pub split: &'a Arc<SourceSplit>,
    pub number: u64,
}

impl Row<'_> {
    pub fn position(&self) -> Position {
        Position { split: self.split.clone(), number: self.number }
    }

    pub fn to_record(self) -> Record {
        Record {
            key: SmallVec::from_slice(self.key),
            value: (!self.tombstone).then(|| SmallVec::from_slice(self.value)),
            time: self.time,
            headers: self.headers.to_vec(),
            position: self.position(),
            round: self.round,
        }
    }
}

impl Record {
    pub fn row(&self) -> Row<'_> {
        Row {
            value: self.value.as_deref().unwrap_or_default(),
            tombstone: self.value.is_none(),
            key: &self.key,
            headers: &self.headers,
            time: self.time,
            round: self.round,
            split: &self.position.split,
            number: self.position.number,
        }
    }
}

/// Rows of one format, ascending in `sequence_number`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch {
    pub format: Format,
    pub values: LazyColumn,
    pub row_metadata: Vec<RowMetadata>,
    /// The values in the type of a consumer, which the source produces while it parses them.
    #[serde(skip)]
    pub projection: Option<(Format, Column)>,
    /// If these are rows of another batch's projection: that batch, and each one's row in it.
    #[serde(skip)]
    pub unprojected: Option<(Arc<Batch>, Vec<u32>)>,
}

impl Batch {
    /// The memory of a row, excluding its value.
    pub const ROW_BYTES: usize = size_of::<RowMetadata>() + size_of::<u32>();

    pub fn new(format: Format) -> Self {
        Self { format, values: Column::default().into(), row_metadata: Vec::new(), projection: None, unprojected: None }
    }

    pub fn len(&self) -> usize {
        self.row_metadata.len()
    }

    pub fn is_empty(&self) -> bool {
        self.row_metadata.is_empty()
    }

    #[inline(always)]
    pub fn push(&mut self, metadata: RowMetadata, value: &[u8]) {
        self.row_metadata.push(metadata);
        self.values.push(value);
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&RowMetadata, &[u8])> {
        self.row_metadata.iter().zip(self.values.iter())
    }

    /// The given rows, in the given order.
    pub fn select(&self, rows: impl ExactSizeIterator<Item = usize> + Clone) -> Batch {
        let unprojected = (self.unprojected.as_ref())
            .map(|(batch, batch_rows)| (batch.clone(), rows.clone().map(|row| batch_rows[row]).collect()));
        let (values, row_metadata) =
            (self.values.select(rows.clone()), rows.map(|row| self.row_metadata[row]).collect());
        Batch { values: values.into(), row_metadata, unprojected, ..Batch::new(self.format.clone()) }
    }

    /// Like [`Self::select`], for its projection. The full values are not copied, and stay available through [`Self::get_unprojected_row`].
    pub fn select_projected(self: &Arc<Self>, rows: Vec<u32>) -> Option<Batch> {
        let (format, projection) = self.projection.as_ref()?;
        // A hot key takes all the rows.
        let (values, row_metadata) = if rows.iter().copied().eq(0..self.len() as u32) {
            (projection.clone(), self.row_metadata.clone())
        } else {
            let values = projection.select(rows.iter().map(|&row| row as usize));
            (values, rows.iter().map(|&row| self.row_metadata[row as usize]).collect())
        };
        Some(Batch {
            values: values.into(),
            row_metadata,
            unprojected: Some((self.clone(), rows)),
            ..Batch::new(format.clone())
        })
    }

    pub fn get_byte_count(&self) -> usize {
        self.values.count_bytes() + self.len() * Self::ROW_BYTES
    }

    /// A batch with no rows, in the same format and with the same projection type.
    pub fn create_empty(&self) -> Batch {
        let projection = self.projection.as_ref().map(|(format, _)| (format.clone(), Column::default()));
        Batch { projection, ..Batch::new(self.format.clone()) }
    }

    /// Whether [`Self::extend_from`] can take rows of `other`.
    pub fn is_like(&self, other: &Batch) -> bool {
        let get_projection_format = |batch: &Batch| batch.projection.as_ref().map(|(format, _)| format.clone());
        self.has_format(&other.format) && get_projection_format(self) == get_projection_format(other)
    }

    pub fn extend_from(
        &mut self,
        other: &Batch,
        rows: Range<usize>,
        map_metadata: impl FnMut(&RowMetadata) -> RowMetadata,
    ) {
        self.row_metadata.extend(other.row_metadata[rows.clone()].iter().map(map_metadata));
        self.values.extend_from(&other.values, rows.clone());
        if let Some(((_, projection), (_, other_projection))) = self.projection.as_mut().zip(other.projection.as_ref())
        {
            projection.extend_from(other_projection, rows);
        }
    }

    pub fn into_truncated(mut self, rows: usize) -> Batch {
        self.row_metadata.truncate(rows);
        self.values.truncate(rows);
        self
    }

    /// Where a row's value is with all its fields.
    #[inline]
    pub fn get_unprojected_row(&self, row: usize) -> (&Batch, usize) {
        self.unprojected.as_ref().map_or((self, row), |(unprojected, rows)| (unprojected, rows[row] as usize))
    }

    #[inline]
    pub fn has_format(&self, format: &Format) -> bool {
        self.format.is_same(format)
    }

    /// Its values or its projection, if either has this format.
    pub fn find_values_in(&self, format: &Format) -> Option<&Column> {
        match &self.projection {
            _ if self.has_format(format) => Some(&self.values),
            Some((projected_format, projection)) if projected_format.is_same(format) => Some(projection),
            _ => None,
        }
    }

    /// Copies rows from several batches, in the given order. A new batch begins wherever the format changes.
    pub fn assemble<'a>(rows: impl ExactSizeIterator<Item = (RowMetadata, &'a Batch, usize)>) -> Vec<Batch> {
        let (mut runs, row_count) = (Vec::<(&Format, Column, Vec<RowMetadata>)>::new(), rows.len());
        for (metadata, from, row) in rows {
            if runs.last().is_none_or(|(format, ..)| !from.has_format(format)) {
                let capacity = if runs.is_empty() { row_count } else { 0 };
                runs.push((&from.format, from.values.with_capacity_for(capacity), Vec::with_capacity(capacity)));
            }
            if let Some((_, values, row_metadata)) = runs.last_mut() {
                row_metadata.push(metadata);
                values.push_from(&from.values, row);
            }
        }
        let create_batch = |(format, values, row_metadata): (&Format, Column, _)| Batch {
            values: values.into(),
            row_metadata,
            ..Batch::new(format.clone())
        };
        runs.into_iter().map(create_batch).collect()
    }
}
