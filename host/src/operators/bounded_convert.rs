//! A convert step whose function may emit many rows for each. It stops at the end of the input that takes its output
//! past a limit, and defers the rest of the micro-batch, so memory follows one input's output and not one batch's.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use smallvec::SmallVec;

use crate::checkpoint::Snapshot;
use crate::execution::backlog::Backlog;
use crate::execution::error_record::Errors;
use crate::execution::function_input::{FunctionInput, InputBatch, bisect_failures};
use crate::execution::function_output::Emitter;
use crate::execution::micro_batch::{MicroBatch, Next, Sequencer};
use crate::execution::operator::{Operator, OperatorStatus};
use crate::functions::api::{Functions, Outputs};
use crate::plan::{Binding, Node};
use crate::record::{Batch, Micros};

const MAX_OUTPUT_BYTES: usize = 8 << 20;

pub struct BoundedConvert {
    node: Node,
    binding: Arc<Binding>,
    backlog: Arc<Backlog>,
    max_output_rows: usize,
    /// The most rows in one call. It shrinks when a call emits far more than the limit, since most of that is discarded.
    max_call_rows: AtomicUsize,
    sequencer: Arc<Sequencer>,
}

struct Converted {
    batches: SmallVec<[Batch; 1]>,
    errors: Errors,
    first_deferred_input: Option<u32>,
}

fn count_bytes(outputs: &Outputs, output_count: usize) -> usize {
    outputs.values.span(0..output_count).len() + output_count * Batch::ROW_BYTES
}

/// Drops the outputs and failures of the input rows from `row_count` on.
fn truncate_outputs(outputs: &mut Outputs, row_count: usize) {
    let Outputs { values, rows, ports, keys, times, headers, tombstones, failures } = outputs;
    let output_count = rows.partition_point(|&row| (row as usize) < row_count);
    rows.truncate(output_count);
    ports.iter_mut().for_each(|ports| ports.truncate(output_count));
    [keys, times, headers, tombstones]
        .into_iter()
        .flatten()
        .chain([values])
        .for_each(|column| column.truncate(output_count));
    failures.retain(|failure| failure.row < row_count);
}

impl BoundedConvert {
    pub fn new(node: &Node, binding: &Arc<Binding>, backlog: Arc<Backlog>, max_output_rows: usize) -> Self {
        let (node, binding, max_call_rows) = (node.clone(), binding.clone(), usize::MAX.into());
        Self { node, binding, backlog, max_output_rows, max_call_rows, sequencer: Arc::default() }
    }

    fn adjust_call_size(&self, row_count: usize, output_bytes: usize) {
        if output_bytes > MAX_OUTPUT_BYTES {
            self.max_call_rows.store((row_count * MAX_OUTPUT_BYTES / output_bytes).max(1), Relaxed);
        } else if output_bytes < MAX_OUTPUT_BYTES / 4 && self.max_call_rows.load(Relaxed) < 2 * row_count {
            self.max_call_rows.store(2 * row_count, Relaxed);
        }
    }

    fn convert(&self, micro_batch: &mut MicroBatch, functions: &mut dyn Functions) -> anyhow::Result<Converted> {
        let (ports, mut context) = micro_batch.split_context(functions);
        let (mut errors, mut emitter) =
            (Errors::default(), Emitter::new(&self.binding, self.node.get_key_time_fields()));
        let function_input = FunctionInput::gather(
            &self.binding,
            ports.all(&self.node.inputs).map(InputBatch::from_records),
            &mut errors,
        );
        let row_metadata = function_input.get_row_metadata();
        let (mut start, mut end) = (0, row_metadata.len());
        let (mut spare_rows, mut spare_bytes) = (self.max_output_rows, MAX_OUTPUT_BYTES);
        while start < end {
            let row_count = (end - start).min(self.max_call_rows.load(Relaxed));
            let failures = bisect_failures(row_count, |rows| {
                let rows = start + rows.start..(start + rows.end).min(end);
                if rows.is_empty() {
                    return Ok(Vec::new());
                }
                let input = function_input.create_records(rows.clone(), &context);
                let mut outputs = context.functions.convert(&self.binding, &input)?;
                function_input.merge_kept_fields(rows.start, &mut outputs)?;
                let (output_count, output_bytes) = (outputs.rows.len(), count_bytes(&outputs, outputs.rows.len()));
                self.adjust_call_size(rows.len(), output_bytes);
                if output_count > spare_rows || output_bytes > spare_bytes {
                    let is_over_limit =
                        |&index: &usize| index >= spare_rows || count_bytes(&outputs, index + 1) > spare_bytes;
                    let last_row =
                        (0..output_count).find(is_over_limit).map_or(0, |index| outputs.rows[index] as usize);
                    let last_input = row_metadata[rows.start + last_row].input_index;
                    end = row_metadata.partition_point(|metadata| metadata.input_index <= last_input);
                    truncate_outputs(&mut outputs, end - rows.start);
                }
                (spare_rows, spare_bytes) =
                    (spare_rows.saturating_sub(output_count), spare_bytes.saturating_sub(output_bytes));
                Ok(emitter.add(outputs, &row_metadata[rows], &mut context)?)
            })?;
            failures
                .into_iter()
                .for_each(|failure| function_input.fail_row(start + failure.row, failure.cause, &mut errors));
            start += row_count;
        }
        let first_deferred_input = row_metadata.get(end).map(|metadata| metadata.input_index);
        first_deferred_input.into_iter().for_each(|input_index| errors.retain_before(input_index));
        Ok(Converted { batches: emitter.into_batches(), errors, first_deferred_input })
    }
}

impl Operator for BoundedConvert {
    fn run(self: Arc<Self>, micro_batch: &mut MicroBatch, functions: &mut dyn Functions) -> anyhow::Result<Next> {
        // The function has no state, so micro-batches run it in parallel and take turns only to check the backlog.
        let speculated = self.backlog.is_empty().then(|| self.convert(micro_batch, functions)).transpose()?;
        Next::at(&self.sequencer.clone(), move |micro_batch, functions| {
            let has_backlog = !self.backlog.is_empty();
            if has_backlog {
                self.backlog.exchange(micro_batch);
            }
            let converted =
                speculated.filter(|_| !has_backlog).map_or_else(|| self.convert(micro_batch, functions), Ok)?;
            converted
                .first_deferred_input
                .into_iter()
                .for_each(|input_index| self.backlog.defer(micro_batch, input_index));
            self.node
                .outputs
                .iter()
                .zip(converted.batches)
                .for_each(|(&port, batch)| micro_batch.ports.emit(port, batch));
            converted.errors.emit(&self.node, &micro_batch.arena, &mut micro_batch.ports);
            self.backlog.end_grant(micro_batch);
            Ok(Next::Done)
        })
    }

    fn get_status(&self) -> OperatorStatus {
        self.backlog.get_status()
    }

    fn add_ready_rows(&self, micro_batch: &mut MicroBatch, _: usize) {
        self.backlog.grant(micro_batch);
    }

    fn get_oldest_time(&self) -> Option<Micros> {
        self.backlog.get_oldest_time()
    }

    fn save(self: Arc<Self>, snapshot: &mut Snapshot) {
        self.backlog.save(snapshot);
    }
}
