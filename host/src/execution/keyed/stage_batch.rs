//! One micro-batch in a keyed stage: its input rows by shard, and its outputs in the order of their causes.

use std::sync::Arc;

use anyhow::ensure;

use super::layout::{StageLayout, get_shard_index};
use crate::execution::micro_batch::{MicroBatch, StageWatermarks};
use crate::execution::watermark::throttle::TimerActivity;
use crate::index::{CellIndex, OperatorIndex, PortId};
use crate::record::{Batch, Column, MetadataArena, Micros, RowMetadata, merge_order, sort_by_bytes};
use crate::state::backend::FiringLimit;

/// Output batches up to this size are appended to the previous one.
const MAX_COPIED_ROWS: usize = 64;

pub struct StageInput {
    pub operator: OperatorIndex,
    pub port: PortId,
    pub batch: Arc<Batch>,
    /// The operator needs only the batch's projection.
    pub is_projected: bool,
}

/// A row that enters the stage. Its index among all such rows is its *rank*, which its outputs inherit.
#[derive(Clone, Copy)]
pub struct KeyedRow {
    pub hash: u64,
    pub row_rank: u32,
    pub sequence_number: u32,
    pub key: CellIndex,
    /// Its position in [`StageBatch::inputs`].
    pub batch: u32,
    pub row: u32,
}

/// The ranks of firings follow those of the rows.
pub struct TimerFiring {
    pub sequence_number: u32,
    pub time: Micros,
    pub key: CellIndex,
}

/// From `sequence_number` on, the keys of `operator` read this broadcast state.
pub struct BroadcastVersion {
    pub sequence_number: u32,
    pub operator: OperatorIndex,
    pub state: Arc<[u8]>,
}

/// The committed rows of one output port.
#[derive(Default)]
pub struct StageOutput {
    batches: Vec<Arc<Batch>>,
    rows: Vec<OutputRow>,
    pub byte_count: usize,
}

#[derive(Clone, Copy, Default)]
struct OutputRow {
    row_rank: u32,
    batch: u32,
    row: u32,
}

pub struct StageBatch {
    pub inputs: Vec<StageInput>,
    /// Each shard's rows, by rank.
    pub shard_rows: Vec<Vec<KeyedRow>>,
    /// Each row's sequence number, by rank.
    pub sequence_numbers: Vec<u32>,
    pub firings: Vec<TimerFiring>,
    /// Empty if the stage has no timers.
    pub watermarks: StageWatermarks,
    pub timer_activity: TimerActivity,
    /// Ascending by sequence number.
    pub broadcast_versions: Vec<BroadcastVersion>,
    /// One for each of the layout's output ports.
    pub outputs: Vec<StageOutput>,
    /// The last argument and result of [`Self::find_input_reaching`].
    last_found: Option<(Micros, usize)>,
}

impl StageBatch {
    pub fn new(
        layout: &StageLayout,
        inputs: Vec<StageInput>,
        watermarks: StageWatermarks,
        shard_count: usize,
        arena: &MetadataArena,
    ) -> Self {
        let rows = merge_order(inputs.iter().map(|input| &input.batch.row_metadata[..]));
        let mut shard_rows: Vec<_> =
            (0..shard_count).map(|_| Vec::with_capacity(rows.len() / shard_count * 5 / 4)).collect();
        let mut sequence_numbers = Vec::with_capacity(rows.len());
        for (row_rank, (batch, row)) in (0..).zip(rows) {
            let RowMetadata { sequence_number, key, .. } = inputs[batch].batch.row_metadata[row];
            let hash = layout.hash_key(arena.get_cell(key));
            let keyed_row = KeyedRow { hash, row_rank, sequence_number, key, batch: batch as u32, row: row as u32 };
            shard_rows[get_shard_index(hash, shard_count)].push(keyed_row);
            sequence_numbers.push(sequence_number);
        }
        Self {
            inputs,
            shard_rows,
            sequence_numbers,
            firings: Vec::new(),
            watermarks,
            timer_activity: TimerActivity::default(),
            broadcast_versions: Vec::new(),
            outputs: layout.output_ports.iter().map(|_| StageOutput::default()).collect(),
            last_found: None,
        }
    }

    /// The timers that are due before a row with `sequence_number`.
    pub fn get_firing_limit(&self, sequence_number: u32) -> FiringLimit {
        let watermark = self.watermarks.get_watermark(sequence_number);
        let partial_limit = self.watermarks.partial_limit.clone().filter(|limit| limit.time < watermark);
        partial_limit.unwrap_or(FiringLimit::from_time(watermark))
    }

    /// The first input whose watermark reaches `time`. Consecutive timers often have the same time.
    #[inline]
    pub fn find_input_reaching(&mut self, time: Micros) -> usize {
        if let Some((_, input_index)) = self.last_found.filter(|&(last_time, _)| last_time == time) {
            return input_index;
        }
        let input_index = self.watermarks.times.partition_point(|&watermark| watermark < time).saturating_sub(1);
        self.last_found = Some((time, input_index));
        input_index
    }

    /// Returns the indices of the firings that have output, sorted by sequence number, time and key.
    fn sort_firings(&self, arena: &MetadataArena) -> Vec<u32> {
        let get_moment = |index: u32| (self.firings[index as usize].sequence_number, self.firings[index as usize].time);
        let mut has_output = vec![false; self.sequence_numbers.len() + self.firings.len()];
        self.outputs.iter().flat_map(|output| &output.rows).for_each(|row| has_output[row.row_rank as usize] = true);
        let has_output = &has_output[self.sequence_numbers.len()..];
        let mut indices: Vec<_> = (0..self.firings.len() as u32).filter(|&index| has_output[index as usize]).collect();
        indices.sort_by_key(|&index| get_moment(index));
        let groups = indices.chunk_by_mut(|&left, &right| get_moment(left) == get_moment(right));
        for group in groups.filter(|group| group.len() > 1) {
            sort_by_bytes(group, |index| arena.get_cell(self.firings[index as usize].key));
        }
        indices
    }

    /// Gives each firing an input of its own, directly before the input whose watermark fired it, so that later steps see
    /// the same sequence however the firings are batched. Returns each rank's input index and output position.
    fn assign_input_indices(&self, micro_batch: &mut MicroBatch) -> (Vec<u32>, Vec<u32>) {
        let (row_count, firings) = (self.sequence_numbers.len(), self.sort_firings(&micro_batch.arena));
        let mut input_indices: Vec<_> = self.sequence_numbers.iter().map(|number| number / 2).collect();
        if firings.is_empty() {
            return (input_indices, (0..row_count as u32).collect());
        }
        let get_cause = |&index: &u32| self.firings[index as usize].sequence_number / 2;
        let new_indices = micro_batch.insert_inputs(firings.iter().map(get_cause));
        // A row's input index has grown by the number of firings before it.
        let mut positions: Vec<_> =
            (0..).zip(&input_indices).map(|(row_rank, &old)| row_rank + new_indices[old as usize] - old).collect();
        input_indices.iter_mut().for_each(|input_index| *input_index = new_indices[*input_index as usize]);
        input_indices.resize(row_count + self.firings.len(), 0);
        positions.resize(row_count + self.firings.len(), 0);
        let mut earlier_row_count = 0;
        for (earlier_firing_count, index) in (0..).zip(&firings) {
            let (row_rank, firing) = (row_count + *index as usize, &self.firings[*index as usize]);
            let later_rows = self.sequence_numbers[earlier_row_count..].iter();
            earlier_row_count += later_rows.take_while(|&&number| number < firing.sequence_number).count();
            input_indices[row_rank] = get_cause(index) + earlier_firing_count;
            positions[row_rank] = earlier_row_count as u32 + earlier_firing_count;
        }
        (input_indices, positions)
    }

    pub fn emit_outputs(mut self, layout: &StageLayout, micro_batch: &mut MicroBatch) {
        if self.outputs.iter().all(|output| output.rows.is_empty()) {
            return;
        }
        // Renumbering would otherwise copy the batches that the inputs share.
        self.inputs.clear();
        let (input_indices, positions) = self.assign_input_indices(micro_batch);
        for (output, port) in
            self.outputs.iter().zip(&layout.output_ports).filter(|(output, _)| !output.rows.is_empty())
        {
            let rows =
                sort_by_position(&output.rows, &positions).into_iter().map(|OutputRow { row_rank, batch, row }| {
                    let (batch, row) = (&*output.batches[batch as usize], row as usize);
                    (batch.row_metadata[row].with_input_index(input_indices[row_rank as usize]), batch, row)
                });
            Batch::assemble(rows).into_iter().for_each(|batch| micro_batch.ports.emit(port.id, batch));
        }
    }
}

impl StageOutput {
    /// Adds the rows of `batch` for which `get_rank` returns a rank.
    pub fn add_batch(
        &mut self,
        batch: Arc<Batch>,
        get_rank: impl Fn(&RowMetadata) -> Option<u32>,
    ) -> anyhow::Result<()> {
        self.byte_count += batch.values.count_bytes() + batch.len() * size_of::<RowMetadata>();
        ensure!(
            self.byte_count <= Column::MAX_BYTES,
            "one batch grew to over 1 GiB of records; try a smaller --batch-size"
        );
        let ranked_rows = (0..).zip(&batch.row_metadata).filter_map(|(row, metadata)| Some((get_rank(metadata)?, row)));
        let batch_count = self.batches.len() as u32;
        match self.batches.last_mut().and_then(Arc::get_mut) {
            // A hot key emits many small batches. Copying frees each one's memory for the next, while it is in the cache.
            Some(last) if batch.len() <= MAX_COPIED_ROWS && last.has_format(&batch.format) => {
                for (row_rank, row) in ranked_rows {
                    self.rows.push(OutputRow { row_rank, batch: batch_count - 1, row: last.len() as u32 });
                    last.row_metadata.push(batch.row_metadata[row as usize]);
                    last.values.push_from(&batch.values, row as usize);
                }
            }
            _ => {
                self.rows.reserve(batch.len());
                self.rows.extend(ranked_rows.map(|(row_rank, row)| OutputRow { row_rank, batch: batch_count, row }));
                self.batches.push(batch);
            }
        }
        Ok(())
    }
}

/// A counting sort. It is stable, so the outputs of one rank stay in the order of their rounds.
fn sort_by_position(rows: &[OutputRow], positions: &[u32]) -> Vec<OutputRow> {
    let get_position = |row: &OutputRow| positions[row.row_rank as usize] as usize;
    let mut starts = vec![0u32; positions.len() + 1];
    rows.iter().for_each(|row| starts[get_position(row) + 1] += 1);
    (1..starts.len()).for_each(|position| starts[position] += starts[position - 1]);
    let mut sorted_rows = vec![OutputRow::default(); rows.len()];
    for row in rows {
        let start = &mut starts[get_position(row)];
        sorted_rows[*start as usize] = *row;
        *start += 1;
    }
    sorted_rows
}
