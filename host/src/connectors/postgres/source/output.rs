//! Encodes rows as records, and pushes them in batches with their source offsets.

use std::sync::Arc;

use super::change::RowLayout;
use super::offset::{Offset, Position};
use crate::connectors::api::source_queue::SourceQueue;
use crate::connectors::api::splits::SplitEvent;
use crate::connectors::change_record::{MAX_ROW_BYTES, Operation, append_json_key_part};
use crate::formats::{Format, ValueReader};
use crate::record::{Envelopes, Frame, Micros, RawBatch, SourceSplit, pack};

const MAX_BATCH_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Text(&'a [u8]),
    Null,
    /// The record has no field for it.
    Unknown,
}

impl<'a> Cell<'a> {
    fn get_text(self) -> &'a [u8] {
        if let Self::Text(text) = self { text } else { &[] }
    }
}

pub struct Output {
    source_queue: SourceQueue,
    split: Arc<SourceSplit>,
    /// The offset after all records, including those that are not pushed yet.
    pub offset: Offset,
    batch: RawBatch,
    envelopes: Envelopes,
    /// For each row of `batch`, the position and the time of the offset before it.
    row_offsets: Vec<(Position, Micros)>,
    key: Vec<u8>,
    key_json: Vec<u8>,
    value_reader: ValueReader,
}

fn create_batch(split: &Arc<SourceSplit>) -> RawBatch {
    let (data, rows, faults) = Default::default();
    RawBatch { split: split.clone(), format: Format::Json, data, rows, faults, envelopes: None }
}

impl Output {
    pub fn new(source_queue: SourceQueue, split: SourceSplit, offset: Offset) -> Self {
        let split = Arc::new(split);
        let (envelopes, row_offsets, key, key_json, value_reader) = Default::default();
        Self {
            source_queue,
            batch: create_batch(&split),
            split,
            offset,
            envelopes,
            row_offsets,
            key,
            key_json,
            value_reader,
        }
    }

    /// Adds a record, and pushes the batch if it is full. `position` is the position after it.
    pub fn add_record<'a>(
        &mut self,
        layout: &RowLayout,
        operation: Operation,
        get_cell: impl Fn(usize) -> Cell<'a>,
        time: Micros,
        position: Position,
    ) -> anyhow::Result<()> {
        self.key.clear();
        for (part_index, &column_index) in layout.key_indices.iter().enumerate() {
            self.key_json.clear();
            layout.columns[column_index].column_type.write_json(get_cell(column_index).get_text(), &mut self.key_json);
            let part_count = layout.key_indices.len();
            append_json_key_part(part_index, part_count, &self.key_json, &mut self.value_reader, &mut self.key)?;
        }
        let row_bytes: usize = (0..layout.columns.len()).map(|index| get_cell(index).get_text().len()).sum();
        if operation != Operation::Delete && row_bytes > MAX_ROW_BYTES {
            let cause = format!("the row has {row_bytes} bytes, and the limit is {MAX_ROW_BYTES}");
            self.batch.faults.push((self.batch.rows.len() as u32, cause));
        } else if operation != Operation::Delete {
            write_row(layout, get_cell, &mut self.batch.data);
        }
        self.finish_record(layout, operation, time, position)
    }

    /// Adds an error record with no key and no value.
    pub fn add_truncation(
        &mut self,
        layout: &RowLayout,
        cause: String,
        time: Micros,
        position: Position,
    ) -> anyhow::Result<()> {
        self.key.clear();
        self.batch.faults.push((self.batch.rows.len() as u32, cause));
        self.finish_record(layout, Operation::Truncate, time, position)
    }

    fn finish_record(
        &mut self,
        layout: &RowLayout,
        operation: Operation,
        time: Micros,
        position: Position,
    ) -> anyhow::Result<()> {
        let Self { offset, batch, envelopes, .. } = self;
        self.row_offsets.push((std::mem::replace(&mut offset.position, position), offset.time));
        // A commit takes its time before it is logged, so commit times are not quite in order.
        offset.time = offset.time.max(time);
        offset.record_count += 1;
        let start = batch.rows.last().map_or(0, |row| row.span.end);
        batch.rows.push(Frame { span: start..batch.data.len() as u32, number: offset.record_count });
        envelopes.keys.push(&self.key);
        envelopes.headers.push(layout.get_headers(operation));
        envelopes.times.push(Some(offset.time));
        envelopes.tombstones.push(operation == Operation::Delete);
        let byte_count = batch.data.len() + envelopes.keys.data().len() + envelopes.headers.data().len();
        if byte_count >= MAX_BATCH_BYTES { self.push_batch() } else { Ok(()) }
    }

    pub fn has_unpushed_records(&self) -> bool {
        !self.batch.rows.is_empty()
    }

    /// Blocks while the queue is full. With no records, it only gives the next checkpoint the current offset.
    pub fn push_batch(&mut self) -> anyhow::Result<()> {
        let mut batch = std::mem::replace(&mut self.batch, create_batch(&self.split));
        batch.envelopes = Some(std::mem::take(&mut self.envelopes));
        let (end_offset, row_offsets) = (self.offset.clone(), std::mem::take(&mut self.row_offsets));
        let encode_offset =
            move |batch: &RawBatch, processed_count: usize| match row_offsets.get(processed_count).cloned() {
                Some((position, time)) => {
                    let record_count = batch.rows[processed_count].number - 1;
                    pack(&Offset { position, time, record_count, ..end_offset.clone() })
                }
                None => pack(&end_offset),
            };
        Ok(self.source_queue.push(batch, Box::new(encode_offset))?)
    }

    /// Holds the watermark, while the source has a backlog or no connection.
    pub fn report_backlog(&self) {
        self.source_queue.set_lag(1);
        self.source_queue.announce_split(SplitEvent::Backlog { sample: create_batch(&self.split) });
    }

    /// The source queue measures idleness by repeated calls.
    pub fn report_caught_up(&self) {
        self.source_queue.set_lag(0);
        self.source_queue.announce_split(SplitEvent::CaughtUp(self.split.clone()));
        self.source_queue.mark_caught_up();
    }
}

fn write_row<'a>(layout: &RowLayout, get_cell: impl Fn(usize) -> Cell<'a>, out: &mut Vec<u8>) {
    out.push(b'{');
    let start = out.len();
    for (column, cell) in layout.columns.iter().zip((0..).map(get_cell)) {
        if matches!(cell, Cell::Unknown) {
            continue;
        }
        out.extend((out.len() > start).then_some(b','));
        out.extend_from_slice(&column.json_prefix);
        match cell {
            Cell::Text(text) => column.column_type.write_json(text, out),
            _ => out.extend_from_slice(b"null"),
        }
    }
    out.push(b'}');
}
