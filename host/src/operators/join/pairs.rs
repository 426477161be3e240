//! Turns pairs of stored rows into the join's output, by its select list or its convert function.

use std::sync::Arc;

use anyhow::ensure;

use super::state::ABSENT_ROW;
use crate::execution::error_record::Errors;
use crate::execution::micro_batch::OperatorContext;
use crate::execution::resolved_calls::ResolvedCalls;
use crate::expr::{Arena, RecordMetadata, Value};
use crate::formats::{Converter, Format, ValueError};
use crate::functions::call_results::RowCalls;
use crate::operators::convert::call_function;
use crate::plan::{self, JoinOutput, JoinSelect, JoinSide, Node};
use crate::record::{Batch, Column, MetadataArena, Ports, RowMetadata};

/// Pairs are converted once they reach this size, so that those which give no output take no memory.
const MAX_PENDING_BYTES: usize = 1 << 20;

pub struct PairWriter {
    node: Node,
    plan: plan::Join,
    pending: Batch,
    /// For each pending pair, the offset of its right side.
    right_offsets: Vec<u32>,
    /// The size of an output row, by the last batch.
    output_row_bytes: usize,
    arena: Arena,
    has_matched: bool,
}

/// A side's field in a pair is its stored row if that field is optional, and otherwise that without its tag.
#[inline]
fn get_pair_field(stored_row: &[u8], is_optional: bool) -> &[u8] {
    stored_row.get(usize::from(!is_optional)..).unwrap_or_default()
}

/// The stored rows of a pair.
#[inline(always)]
fn split_pair(pair: &[u8], right_offset: u32, is_right_optional: bool) -> [Option<&[u8]>; 2] {
    let (left_field, right_field) = pair.split_at(right_offset as usize);
    match is_right_optional {
        true => [Some(left_field), right_field.get(1..).filter(|_| right_field != ABSENT_ROW)],
        false => [Some(left_field), Some(right_field)],
    }
}

/// Appends the output of one pair. Returns false if `where` rejects it.
#[inline(always)]
fn select_pair<'a>(
    select: &'a JoinSelect,
    sides: [Option<&'a [u8]>; 2],
    metadata: RecordMetadata<'a>,
    calls: RowCalls<'a>,
    arena: &'a Arena,
    output: &mut Vec<u8>,
) -> Result<bool, ValueError> {
    let read_side = |index: usize| match sides[index] {
        Some(row) => select.readers[index].read_row(row, || metadata, arena),
        None => Ok(&*arena.alloc_slice_fill_copy(select.readers[index].count_slots(), Value::Null)),
    };
    let inputs = [read_side(0)?, read_side(1)?];
    let context = calls.create_context(&inputs, arena);
    if let Some(condition) = &select.condition
        && !condition.is_true(&context)?
    {
        return Ok(false);
    }
    select.select_list.write_json(&context, output).map(|()| true)
}

impl PairWriter {
    pub fn new(node: &Node, plan: &plan::Join) -> Self {
        Self {
            node: node.clone(),
            plan: plan.clone(),
            pending: Batch::new(Format::Typed(plan.pair_type.clone())),
            right_offsets: Vec::new(),
            output_row_bytes: 0,
            arena: Arena::new(),
            has_matched: false,
        }
    }

    pub fn has_matched(&self) -> bool {
        self.has_matched
    }

    #[inline]
    pub fn push(&mut self, metadata: RowMetadata, left_row: &[u8], right_row: Option<&[u8]>) {
        self.has_matched |= right_row.is_some();
        let left_field = get_pair_field(left_row, self.plan.left.is_optional);
        let right_field = get_pair_field(right_row.unwrap_or(ABSENT_ROW), self.plan.right.is_optional);
        // Which side arrives last must not decide the output's headers.
        self.pending.row_metadata.push(RowMetadata { headers: MetadataArena::EMPTY_CELL, ..metadata });
        self.pending.values.push_parts(left_field, right_field);
        self.right_offsets.push(left_field.len() as u32);
    }

    /// Adds the pairs of error records, which `eddy replay` gives as JSON.
    #[cold]
    pub fn push_replayed(&mut self, batch: &Batch, errors: &mut Errors) {
        let mut converters = JoinSide::BOTH
            .map(|side| Converter::new(&batch.format, &Format::Typed(Arc::new(self.plan.get_single_side_type(side)))));
        for (row, (&metadata, value)) in batch.iter().enumerate() {
            let mut stored_rows = [Vec::new(), Vec::new()];
            let mut sides = converters.iter_mut().zip(&mut stored_rows);
            let converted = sides.try_for_each(|(converter, stored_row)| converter.convert(value, stored_row));
            let [left_row, right_row] = &stored_rows;
            match converted {
                Err(cause) => errors.add_row(batch, (0, row), None, cause.to_string()),
                Ok(()) if left_row == ABSENT_ROW || (right_row == ABSENT_ROW && !self.plan.right.is_optional) => {
                    errors.add_row(batch, (0, row), None, "a side of the pair is missing".to_owned())
                }
                Ok(()) => self.push(metadata, left_row, Some(right_row)),
            }
        }
    }

    #[inline]
    pub fn flush_if_full(&mut self, ports: &mut Ports, context: &mut OperatorContext) -> anyhow::Result<()> {
        if self.pending.get_byte_count() >= MAX_PENDING_BYTES { self.flush(ports, context) } else { Ok(()) }
    }

    pub fn flush(&mut self, ports: &mut Ports, context: &mut OperatorContext) -> anyhow::Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let emitted_bytes: usize = ports.all(&self.node.outputs).map(|batch| batch.get_byte_count()).sum();
        ensure!(
            emitted_bytes + self.pending.get_byte_count() <= Column::MAX_BYTES,
            "`{}` joined over 1 GiB of records in one batch; try a smaller --batch-size",
            self.node.name
        );
        let mut errors = Errors::default();
        match self.plan.output.clone() {
            JoinOutput::Select(select) => {
                ports.emit(self.node.outputs[0], self.select_pending(&select, context, &mut errors)?)
            }
            JoinOutput::Function(binding) => {
                let empty = self.pending.create_empty();
                let pairs = Arc::new(std::mem::replace(&mut self.pending, empty));
                call_function(&binding, None, [&pairs].into_iter(), context, &mut errors)?.emit(&self.node, ports);
            }
        }
        errors.emit(&self.node, context.arena, ports);
        self.pending.row_metadata.clear();
        self.pending.values.clear();
        self.right_offsets.clear();
        Ok(())
    }

    fn select_pending(
        &mut self,
        select: &JoinSelect,
        context: &mut OperatorContext,
        errors: &mut Errors,
    ) -> anyhow::Result<Batch> {
        let (pairs, mut output) = (&self.pending, Batch::new(Format::Json));
        let is_right_optional = self.plan.right.is_optional;
        let calls = ResolvedCalls::new(&select.callees, pairs.row_metadata.iter().copied(), context, |calls, keys| {
            self.arena.reset();
            let sides = split_pair(pairs.values.get(calls.row), self.right_offsets[calls.row], is_right_optional);
            let record = RecordMetadata::from_row(&pairs.row_metadata[calls.row], keys);
            _ = select_pair(select, sides, record, calls, &self.arena, &mut Vec::new());
        })?;
        let keys = &*context.arena;
        output.row_metadata.reserve(pairs.len());
        output.values.reserve(pairs.len(), pairs.len() * self.output_row_bytes);
        for (row, ((metadata, pair), &right_offset)) in pairs.iter().zip(&self.right_offsets).enumerate() {
            self.arena.reset();
            let sides = split_pair(pair, right_offset, is_right_optional);
            let record = RecordMetadata { key: keys.get_cell(metadata.key), time: Some(metadata.time), headers: &[] };
            let written: Result<(), Option<ValueError>> = output.values.try_push(|bytes| {
                let selected = select_pair(select, sides, record, calls.get_row(row)?, &self.arena, bytes);
                selected.map_err(Some)?.then_some(()).ok_or(None)
            });
            match written {
                Ok(()) => output.row_metadata.push(*metadata),
                Err(None) => {}
                Err(Some(cause)) => errors.add_row(pairs, (0, row), None, cause.to_string()),
            }
        }
        self.output_row_bytes = (output.values.count_bytes() / pairs.len() + 8).min(1024);
        Ok(output)
    }
}
