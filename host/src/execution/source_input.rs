//! The rows that a micro-batch has taken from its sources, before they are decoded.

use std::ops::Range;

use crate::connectors::api::source_queue::RawBatchSlice;
use crate::index::NodeId;
use crate::record::MetadataArena;

/// The undecoded rows of one micro-batch.
#[derive(Default)]
pub struct SourceInput {
    /// Each with its source and, once they are assigned, its rows' inputs.
    slices: Vec<(NodeId, RawBatchSlice, Vec<u32>)>,
    /// If sources are merged by event time: for each row, the index of its slice.
    pub merge_order: Vec<u32>,
    /// The inputs of all the rows.
    input_indices: Option<Range<u32>>,
}

impl SourceInput {
    pub fn add_slice(&mut self, source: NodeId, slice: RawBatchSlice) {
        self.slices.push((source, slice, Vec::new()));
    }

    pub fn count_rows(&self) -> usize {
        self.slices.iter().map(|(_, slice, _)| slice.rows.len()).sum()
    }

    fn assign_input_indices(&mut self, arena: &mut MetadataArena) -> Range<u32> {
        let first_input = arena.count_inputs();
        arena.reserve(self.count_rows());
        if let [(_, RawBatchSlice { raw_batch, rows, .. }, input_indices)] = &mut self.slices[..] {
            arena.add_inputs(&raw_batch.split, raw_batch.rows[rows.clone()].iter().map(|row| row.number));
            input_indices.extend(first_input..arena.count_inputs());
            return first_input..arena.count_inputs();
        }
        for &index in &self.merge_order {
            let (_, RawBatchSlice { raw_batch, rows, .. }, input_indices) = &mut self.slices[index as usize];
            input_indices.push(
                arena.add_input(&raw_batch.split, raw_batch.rows[rows.start + input_indices.len()].number).input_index,
            );
        }
        first_input..arena.count_inputs()
    }

    /// Returns the slice of `source`, its rows' inputs, and the inputs of all sources' rows.
    pub fn take_slice(
        &mut self,
        source: NodeId,
        arena: &mut MetadataArena,
    ) -> Option<(RawBatchSlice, Vec<u32>, Range<u32>)> {
        let index = self.slices.iter().position(|(id, ..)| *id == source)?;
        let all_inputs = self.input_indices.take().unwrap_or_else(|| self.assign_input_indices(arena));
        let (_, slice, input_indices) = self.slices.remove(index);
        Some((slice, input_indices, self.input_indices.insert(all_inputs).clone()))
    }
}
