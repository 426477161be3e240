//! Reads a superstep's rows from both sides, and reduces each to the fields that the join's output needs.

use std::sync::Arc;

use smallvec::SmallVec;

use super::state::{ABSENT_ROW, PRESENT_TAG};
use crate::execution::error_record::Errors;
use crate::execution::keyed::superstep::Superstep;
use crate::formats::{Converter, Format, append};
use crate::index::KeyIndex;
use crate::operators::late_rows::LateRows;
use crate::plan::{self, JoinCondition, JoinInput, JoinSide, Node};
use crate::record::{Batch, Column, INVALID_TIME_CAUSE, MetadataArena, RowMetadata, VALID_TIMES, merge_order};

/// The on-time rows of a superstep, in the order of their events.
#[derive(Default)]
pub struct InputRows {
    pub rows: Vec<InputRow>,
    /// Each row as it is stored.
    values: Column,
}

pub struct InputRow {
    pub side: JoinSide,
    pub metadata: RowMetadata,
    key_index: KeyIndex,
    value_index: u32,
}

/// Each of those fields is an option of JSON text.
#[inline]
fn skip_key_only_fields(projected_row: &[u8], field_count: usize) -> &[u8] {
    (0..field_count)
        .fold(projected_row, |row, _| postcard::take_from_bytes::<Option<&[u8]>>(row).map_or(row, |(_, rest)| rest))
}

impl InputRows {
    #[inline]
    pub fn get_value(&self, row: &InputRow) -> &[u8] {
        self.values.get(row.value_index as usize)
    }

    /// The rows of each key.
    pub fn group_by_key(&self) -> impl Iterator<Item = &[InputRow]> {
        self.rows.chunk_by(|earlier, later| earlier.key_index == later.key_index)
    }

    pub fn read(
        &mut self,
        node: &Node,
        plan: &plan::Join,
        superstep: &mut Superstep,
        arena: &MetadataArena,
        late_rows: &mut LateRows,
        errors: &mut Errors,
    ) {
        self.rows.clear();
        self.values.clear();
        let mut batches = SmallVec::<[(JoinSide, Arc<Batch>); 2]>::new();
        for (side, &port) in (0..).map_while(JoinSide::from_input_index).zip(&node.inputs) {
            batches.extend(superstep.ports.get(port).iter().map(|batch| (side, batch.clone())));
        }
        let mut readers = SmallVec::<[_; 2]>::new();
        for (side, batch) in &batches {
            let JoinInput { projection, row_type, .. } = plan.get_input(*side);
            let create_converter = || Box::new(Converter::new(&batch.format, &Format::Typed(row_type.clone())));
            readers.push(batch.find_values_in(&Format::Typed(projection.clone())).ok_or_else(create_converter));
        }
        for position @ (batch_index, row) in merge_order(batches.iter().map(|(_, batch)| &batch.row_metadata[..])) {
            let (side, batch) = (batches[batch_index].0, &*batches[batch_index].1);
            let (mut metadata, handler) = (batch.row_metadata[row], Some(side.get_name()));
            let is_table_change = side == JoinSide::Right && plan.condition == JoinCondition::AsOf;
            let watermark = late_rows.get_watermark(&metadata, superstep);
            if is_table_change && metadata.event_time().is_none() {
                metadata.time = watermark.min(VALID_TIMES.end);
            } else if !VALID_TIMES.contains(&metadata.time) {
                errors.add_row(batch, position, handler, INVALID_TIME_CAUSE.to_owned());
                continue;
            }
            if metadata.time < watermark {
                late_rows.route_row(batch, position, handler, superstep, arena, errors);
                continue;
            }
            let stored = self.values.try_push(|output| match &mut readers[batch_index] {
                _ if metadata.tombstone && is_table_change => {
                    output.extend_from_slice(ABSENT_ROW);
                    Ok(())
                }
                _ if metadata.tombstone => Err("only the right side of an `as_of` join takes tombstones".to_owned()),
                Ok(values) => {
                    output.push(PRESENT_TAG);
                    append(skip_key_only_fields(values.get(row), plan.get_input(side).key_only_field_count), output);
                    Ok(())
                }
                Err(converter) => {
                    output.push(PRESENT_TAG);
                    converter.convert(batch.values.get(row), output).map_err(|cause| cause.to_string())
                }
            });
            match stored {
                Ok(()) => {
                    let (key_index, value_index) = (superstep.get_event(&metadata).key_index, self.rows.len() as u32);
                    self.rows.push(InputRow { side, metadata, key_index, value_index });
                }
                Err(cause) => errors.add_row(batch, position, handler, cause),
            }
        }
    }
}
