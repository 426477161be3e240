//! Decodes what a source has read. A row that is malformed, or lacks its key or time, becomes an error record.

use std::ops::Range;
use std::sync::Arc;

use crate::connectors::api::source_queue::{DecodedBatch, RawBatchSlice};
use crate::execution::error_record::{Errors, Failed};
use crate::execution::key_time::KeyedBatchBuilder;
use crate::execution::micro_batch::{MicroBatch, Next, OperatorContext};
use crate::execution::operator::Operator;
use crate::execution::plugin_keys::assign_plugin_keys;
use crate::execution::signal::Signal;
use crate::formats::{Converter, Format, Schema};
use crate::functions::api::Functions;
use crate::index::NodeId;
use crate::plan;
use crate::plan::{Key, KeyTimeFields, Node};
use crate::record::{Batch, Envelopes, LazyColumn, MetadataArena, Micros, RawBatch, RowMetadata};

/// Wherever the rows of other sources come next, signals the row of `slice` that is waiting behind them.
fn signal_next_records(slice: &RawBatchSlice, input_indices: &[u32], all_inputs: Range<u32>) -> Vec<(u32, Signal)> {
    let Some(DecodedBatch { times, .. }) = slice.decoded.as_deref() else { return Vec::new() };
    let following_inputs =
        [all_inputs.start].into_iter().chain(input_indices.iter().map(|input_index| input_index + 1));
    let waiting_rows = following_inputs.zip(&times[slice.rows.start..]).enumerate();
    waiting_rows
        .filter(|&(index, (input_index, &time))| {
            input_index < all_inputs.end
                && input_indices.get(index) != Some(&input_index)
                && time != RowMetadata::NO_TIME
        })
        .map(|(_, (input_index, &time))| {
            (input_index, Signal::NextRecord { split: slice.raw_batch.split.clone(), time })
        })
        .collect()
}

/// Moves `rows` into a micro-batch, with no copy if they are all of `decoded`. `None` if they must be decoded again.
fn take_decoded_rows(
    decoded: Arc<DecodedBatch>,
    rows: Range<usize>,
    input_indices: &[u32],
    arena: &mut MetadataArena,
) -> Option<Batch> {
    let (decoded_batch, decoded_arena) = decoded.rows.clone()?;
    drop(decoded);
    let mut batch = match rows.len() == decoded_batch.len() {
        true => Arc::unwrap_or_clone(decoded_batch),
        false => {
            let mut batch = decoded_batch.create_empty();
            batch.extend_from(&decoded_batch, rows, |&metadata| metadata);
            batch
        }
    };
    for (metadata, &input_index) in batch.row_metadata.iter_mut().zip(input_indices) {
        *metadata = RowMetadata {
            key: arena.add_cell(decoded_arena.get_cell(metadata.key)),
            headers: arena.add_cell(decoded_arena.get_cell(metadata.headers)),
            ..metadata.with_input_index(input_index)
        };
    }
    Some(batch)
}

/// Copies a message's key, headers and time to its metadata.
#[inline]
fn apply_envelope(envelopes: &Envelopes, row: usize, metadata: &mut RowMetadata, arena: &mut MetadataArena) {
    metadata.key = arena.add_cell(envelopes.keys.get(row));
    metadata.headers = arena.add_cell(envelopes.headers.get(row));
    metadata.time = envelopes.times[row].unwrap_or(RowMetadata::NO_TIME);
    metadata.tombstone = envelopes.tombstones[row];
    metadata.round = envelopes.rounds.get(row).copied().unwrap_or(0);
}

/// If a message is valid JSON that is spread over lines, sets `one_line` to it on one line, and returns true.
#[inline]
fn join_json_lines(message: &[u8], one_line: &mut Vec<u8>) -> bool {
    one_line.clear();
    memchr::memchr2(b'\n', b'\r', message).is_some()
        && Converter::new(&Format::Bytes, &Format::Json).convert(message, one_line).is_ok()
}

pub struct Source {
    id: NodeId,
    node: Node,
    source: plan::Source,
}

impl Source {
    pub fn new(id: NodeId, node: &Node, source: &plan::Source) -> Self {
        Self { id, node: node.clone(), source: source.clone() }
    }

    /// Decodes a whole batch before any micro-batch takes its rows.
    pub fn decode_ahead(&self, raw_batch: &Arc<RawBatch>, now: Micros) -> DecodedBatch {
        let (output, row_count) = (self.node.outputs[0], raw_batch.rows.len());
        let mut micro_batch = MicroBatch::new(0, now, output.index() + 1);
        let slice = RawBatchSlice { raw_batch: raw_batch.clone(), rows: 0..row_count, decoded: None };
        let input_indices: Vec<_> = (0..row_count as u32).collect();
        self.decode(slice, &input_indices, &mut micro_batch, &mut Errors::default());
        let (batch, mut times) = (micro_batch.ports.take(output).pop(), vec![RowMetadata::NO_TIME; row_count]);
        for metadata in batch.iter().flat_map(|batch| &batch.row_metadata) {
            times[metadata.input_index as usize] = metadata.time;
        }
        let batch = batch.filter(|batch| batch.len() == row_count && micro_batch.arena.repeated_times.is_empty());
        DecodedBatch { times, rows: batch.map(|batch| (batch, Arc::new(micro_batch.arena))) }
    }

    fn create_builder(
        &self,
        format: &Format,
        projection: Option<&Arc<Schema>>,
        capacity: (usize, usize),
        now: Micros,
    ) -> KeyedBatchBuilder<'_> {
        match self.source.schema.as_ref().filter(|_| self.source.key_time_fields.get_plugin_key().is_none()) {
            Some(schema) => KeyedBatchBuilder::with_schema(&self.source.key_time_fields, format, schema, capacity, now),
            None => KeyedBatchBuilder::new(&self.source.key_time_fields, format, projection, capacity, now),
        }
    }

    /// A key and its error records see the value as it was read, so a `schema` applies only after a key that calls a plugin.
    fn apply_plugin_key(
        &self,
        key: &Key,
        batch: Batch,
        context: &mut OperatorContext,
        errors: &mut Errors,
    ) -> anyhow::Result<Batch> {
        let batch = assign_plugin_keys(key, (0, batch), context, errors)?;
        let Some(schema) = &self.source.schema else { return Ok(batch) };
        let (no_fields, capacity) = (KeyTimeFields::default(), (batch.len(), batch.values.count_bytes()));
        let builder = KeyedBatchBuilder::with_schema(&no_fields, &batch.format, schema, capacity, context.now);
        Ok(builder.finish_with_batch((0, &batch), context.arena, errors))
    }

    fn decode(&self, slice: RawBatchSlice, input_indices: &[u32], micro_batch: &mut MicroBatch, errors: &mut Errors) {
        let RawBatchSlice { raw_batch, rows, decoded } = slice;
        if let Some(batch) =
            decoded.and_then(|decoded| take_decoded_rows(decoded, rows.clone(), input_indices, &mut micro_batch.arena))
        {
            return micro_batch.ports.emit(self.node.outputs[0], batch);
        }
        let projection = self.source.projection.as_ref();
        let bytes = raw_batch.data.len() / raw_batch.rows.len().max(1) * rows.len();
        let mut builder = self.create_builder(&raw_batch.format, projection, (rows.len(), bytes), micro_batch.now);
        let mut faults = raw_batch.faults[raw_batch.faults.partition_point(|(row, _)| (*row as usize) < rows.start)..]
            .iter()
            .peekable();
        let mut one_line = Vec::new();
        let defers_copy = projection.is_some() && self.source.schema.is_none() && raw_batch.envelopes.is_none();
        let mut accepted_rows = Vec::with_capacity(if defers_copy { rows.len() } else { 0 });
        // The shortcut is tried less and less often while it takes no rows, since a row that it rejects is scanned twice.
        let (mut next_row, mut shortcut_row, mut shortcut_distance) = (rows.start, rows.start, 1);
        while next_row < rows.end {
            if defers_copy && next_row >= shortcut_row {
                let end = faults.peek().map_or(rows.end, |(fault_row, _)| rows.end.min(*fault_row as usize));
                let (frames, indices) = (&raw_batch.rows[next_row..end], &input_indices[next_row - rows.start..]);
                let row_count = builder.push_usual_rows(&raw_batch.data, frames, indices, &mut micro_batch.arena);
                accepted_rows.extend(next_row as u32..(next_row + row_count) as u32);
                shortcut_distance = if row_count == 0 { 2 * shortcut_distance } else { 1 };
                (next_row, shortcut_row) = (next_row + row_count, next_row + row_count + shortcut_distance);
                continue;
            }
            let row = next_row;
            next_row += 1;
            let mut metadata = RowMetadata::for_input(input_indices[row - rows.start]);
            let (mut value, mut onward) =
                (raw_batch.value(row), &raw_batch.data[raw_batch.rows[row].span.start as usize..]);
            if let Some(envelopes) = &raw_batch.envelopes {
                apply_envelope(envelopes, row, &mut metadata, &mut micro_batch.arena);
                if raw_batch.format == Format::Json && join_json_lines(value, &mut one_line) {
                    (value, onward) = (&one_line, &one_line);
                }
            }
            let decoded = match faults.next_if(|(at, _)| *at as usize == row) {
                Some((_, cause)) => Err(cause.clone()),
                None if defers_copy => builder
                    .push_without_value(metadata, (onward, value.len()), &mut micro_batch.arena)
                    .map(|()| accepted_rows.push(row as u32)),
                None => builder.push(metadata, (onward, value.len()), &mut micro_batch.arena),
            };
            if let Err(cause) = decoded {
                errors.add(Failed {
                    position: (0, row),
                    metadata,
                    format: raw_batch.format.clone(),
                    value: value.to_vec(),
                    handler: None,
                    cause,
                });
            }
        }
        let mut batch = builder.finish();
        if defers_copy {
            batch.values = LazyColumn::from_raw_rows(raw_batch, accepted_rows);
        }
        micro_batch.ports.emit(self.node.outputs[0], batch);
    }
}

impl Operator for Source {
    fn run(self: Arc<Self>, micro_batch: &mut MicroBatch, functions: &mut dyn Functions) -> anyhow::Result<Next> {
        let mut errors = Errors::default();
        if let Some((slice, input_indices, all_inputs)) = micro_batch.input.take_slice(self.id, &mut micro_batch.arena)
        {
            micro_batch.add_signals(Some(self.id), signal_next_records(&slice, &input_indices, all_inputs));
            self.decode(slice, &input_indices, micro_batch, &mut errors);
        }
        let (ports, mut context) = micro_batch.split_context(functions);
        for batch in ports.get(self.node.replay).to_vec() {
            let builder =
                self.create_builder(&batch.format, None, (batch.len(), batch.values.count_bytes()), context.now);
            ports.emit(self.node.outputs[0], builder.finish_with_batch((0, &batch), context.arena, &mut errors));
        }
        if let Some(key) = self.source.key_time_fields.get_plugin_key() {
            for batch in ports.take(self.node.outputs[0]) {
                let batch = self.apply_plugin_key(key, Arc::unwrap_or_clone(batch), &mut context, &mut errors)?;
                ports.emit(self.node.outputs[0], batch);
            }
        }
        errors.emit(&self.node, context.arena, ports);
        Ok(Next::Done)
    }
}
