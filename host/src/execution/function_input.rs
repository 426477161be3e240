//! Prepares a node's input for its function: merged, converted to the function's type, and bisected to isolate bad rows.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::error_record::Errors;
use super::kept_fields::merge_kept_fields;
use super::micro_batch::OperatorContext;
use crate::formats::{Converter, Format};
use crate::functions::api::{Failure, Fault, Outputs, Records};
use crate::plan::{Binding, Control, Function};
use crate::record::{Batch, Column, Micros, Ports, RowMetadata, merge_runs};

/// One batch of a function's input.
#[derive(Clone)]
pub struct InputBatch {
    pub batch: Arc<Batch>,
    /// For a control, or a record of a named input: the index of its handler.
    pub handler: Option<usize>,
    /// The rows represent timers, and are not converted.
    pub is_timers: bool,
}

impl InputBatch {
    pub fn from_records(batch: &Arc<Batch>) -> Self {
        Self { batch: batch.clone(), handler: None, is_timers: false }
    }

    pub fn list_controls(controls: &[Control], ports: &Ports) -> impl Iterator<Item = Self> {
        controls.iter().flat_map(|control| {
            ports
                .get(control.port)
                .iter()
                .map(|batch| Self { handler: Some(control.handler), ..Self::from_records(batch) })
        })
    }

    fn get_expected_format(&self, function: &Function) -> Format {
        if self.is_timers { Format::Bytes } else { function.get_port(self.handler).format() }
    }

    fn get_handler_name<'a>(&self, function: &'a Function) -> Option<&'a str> {
        if self.is_timers { Some("timer") } else { self.handler.map(|handler| &*function.controls[handler].name) }
    }
}

/// The rows that a function accepts, each with the position of the record that it was converted from.
pub struct FunctionInput {
    binding: Arc<Binding>,
    input_batches: SmallVec<[InputBatch; 2]>,
    rows: Rows,
}

enum Rows {
    /// The only batch's values, or its projection, with no copy.
    Borrowed {
        is_projection: bool,
    },
    Gathered {
        values: Column,
        row_metadata: Vec<RowMetadata>,
        positions: Vec<(u32, u32)>,
    },
}

impl FunctionInput {
    /// Rows that do not fit the function's ports go to `errors`.
    pub fn gather(
        binding: &Arc<Binding>,
        input_batches: impl Iterator<Item = InputBatch>,
        errors: &mut Errors,
    ) -> Self {
        let (function, input_batches): (_, SmallVec<[InputBatch; 2]>) = (&binding.function, input_batches.collect());
        let takes_tombstones = function.reads("tombstone");
        if let [only] = &input_batches[..]
            && let expected_format = only.get_expected_format(function)
            && only.batch.find_values_in(&expected_format).is_some()
            && (takes_tombstones || !only.batch.row_metadata.iter().any(|metadata| metadata.tombstone))
        {
            let is_projection = !only.batch.has_format(&expected_format);
            return Self { binding: binding.clone(), input_batches, rows: Rows::Borrowed { is_projection } };
        }
        let mut readers: SmallVec<[_; 2]> = SmallVec::new();
        for input_batch in &input_batches {
            let expected_format = input_batch.get_expected_format(function);
            readers.push(
                input_batch
                    .batch
                    .find_values_in(&expected_format)
                    .ok_or_else(|| Box::new(Converter::new(&input_batch.batch.format, &expected_format))),
            );
        }
        let rows = input_batches.iter().map(|input_batch| input_batch.batch.len()).sum();
        let mut values = Column::with_capacity(rows, rows * 32);
        let (mut row_metadata, mut positions) = (Vec::with_capacity(rows), Vec::with_capacity(rows));
        for (index, run) in merge_runs(input_batches.iter().map(|input_batch| &input_batch.batch.row_metadata[..])) {
            let (input_batch, position) = (&input_batches[index], |row: usize| (index as u32, row as u32));
            if let Ok(ready) = &readers[index]
                && !input_batch.batch.row_metadata[run.clone()].iter().any(|metadata| metadata.tombstone)
            {
                values.extend_from(ready, run.clone());
                row_metadata.extend_from_slice(&input_batch.batch.row_metadata[run.clone()]);
                positions.extend(run.map(position));
                continue;
            }
            for row in run {
                let (metadata, value) = (input_batch.batch.row_metadata[row], input_batch.batch.values.get(row));
                let taken = values.try_push(|out| match &mut readers[index] {
                    _ if metadata.tombstone && takes_tombstones => Ok(()),
                    _ if metadata.tombstone => Err(format!("{} does not take tombstones", binding.name)),
                    Ok(ready) => {
                        out.extend_from_slice(ready.get(row));
                        Ok(())
                    }
                    Err(converter) => converter.convert(value, out).map_err(|cause| cause.to_string()),
                });
                match taken {
                    Ok(()) => {
                        row_metadata.push(metadata);
                        positions.push(position(row));
                    }
                    Err(cause) => {
                        errors.add_row(&input_batch.batch, (index, row), input_batch.get_handler_name(function), cause)
                    }
                }
            }
        }
        drop(readers);
        Self { binding: binding.clone(), input_batches, rows: Rows::Gathered { values, row_metadata, positions } }
    }

    pub fn len(&self) -> usize {
        self.get_row_metadata().len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn get_row_metadata(&self) -> &[RowMetadata] {
        match &self.rows {
            Rows::Borrowed { .. } => &self.input_batches[0].batch.row_metadata,
            Rows::Gathered { row_metadata, .. } => row_metadata,
        }
    }

    #[inline]
    pub fn get_values(&self) -> &Column {
        match &self.rows {
            Rows::Gathered { values, .. } => values,
            Rows::Borrowed { is_projection } => {
                let batch = &self.input_batches[0].batch;
                match &batch.projection {
                    Some((_, projection)) if *is_projection => projection,
                    _ => &batch.values,
                }
            }
        }
    }

    /// The index of a row's input batch, and its index in that batch.
    #[inline]
    pub fn get_position(&self, row: usize) -> (usize, usize) {
        match &self.rows {
            Rows::Borrowed { .. } => (0, row),
            Rows::Gathered { positions, .. } => (positions[row].0 as usize, positions[row].1 as usize),
        }
    }

    #[inline]
    pub fn get_input_batch(&self, row: usize) -> (&InputBatch, usize) {
        let (input_batch, row) = self.get_position(row);
        (&self.input_batches[input_batch], row)
    }

    /// The records that these rows were made from, with all their fields.
    pub fn get_unprojected_rows(&self, rows: impl ExactSizeIterator<Item = usize>) -> Vec<Batch> {
        Batch::assemble(rows.map(|row| {
            let (input_batch, input_row) = self.get_input_batch(row);
            let (batch, unprojected_row) = input_batch.batch.get_unprojected_row(input_row);
            (self.get_row_metadata()[row], batch, unprojected_row)
        }))
    }

    /// Applies the function's `keep_fields` to the outputs of a call on the rows from `first_row` on.
    pub fn merge_kept_fields(&self, first_row: usize, outputs: &mut Outputs) -> Result<(), Fault> {
        let function = &self.binding.function;
        merge_kept_fields(function, outputs, |row| {
            let (input_batch, row) = self.get_input_batch(first_row + row);
            let is_record = !input_batch.is_timers
                && input_batch.handler.is_none_or(|handler| function.controls[handler].is_input)
                && !input_batch.batch.row_metadata[row].tombstone;
            let (batch, row) = input_batch.batch.get_unprojected_row(row);
            is_record.then(|| (&batch.format, batch.values.get(row)))
        })
    }

    /// Retains only `rows`, which are ascending.
    pub fn select(self, rows: &[usize]) -> Self {
        if rows.len() == self.len() {
            return self;
        }
        let values = self.get_values().select(rows.iter().copied());
        let row_metadata = rows.iter().map(|&row| self.get_row_metadata()[row]).collect();
        let positions = rows
            .iter()
            .map(|&row| self.get_position(row))
            .map(|(input_batch, row)| (input_batch as u32, row as u32))
            .collect();
        Self { rows: Rows::Gathered { values, row_metadata, positions }, ..self }
    }

    /// The arguments of a call on some rows, with the extra columns that the function reads.
    pub fn create_records(&self, rows: Range<usize>, context: &OperatorContext) -> Records<'_> {
        let values = self.get_values();
        let values =
            if rows.len() == values.len() { Cow::Borrowed(values) } else { Cow::Owned(values.slice(rows.clone())) };
        Records { values, extra: create_extra_columns(&self.binding.function, &self.get_row_metadata()[rows], context) }
    }

    /// Calls `attempt` on all the rows, or on smaller ranges until the failing rows are isolated. `attempt` returns the
    /// rows of its range that failed without affecting the others.
    pub fn call(
        &self,
        errors: &mut Errors,
        attempt: impl FnMut(Range<usize>) -> Result<Vec<Failure>, Fault>,
    ) -> anyhow::Result<()> {
        for Failure { row, cause } in bisect_failures(self.len(), attempt)? {
            self.fail_row(row, cause, errors);
        }
        Ok(())
    }

    pub fn fail_row(&self, row: usize, cause: String, errors: &mut Errors) {
        let input_batch = self.get_input_batch(row).0;
        errors.add_row(
            &input_batch.batch,
            self.get_position(row),
            input_batch.get_handler_name(&self.binding.function),
            cause,
        );
    }

    /// Returns the rows for which the trigger fires.
    pub fn evaluate_trigger(&self, context: &mut OperatorContext, errors: &mut Errors) -> anyhow::Result<Vec<u32>> {
        let mut fired = Vec::new();
        self.call(errors, |rows| {
            let input = self.create_records(rows.clone(), context);
            let verdicts = context.functions.test(&self.binding, &input)?;
            match rows.start {
                0 => fired = verdicts.fired,
                start => fired.extend(verdicts.fired.iter().map(|row| row + start as u32)),
            }
            Ok(verdicts.failures)
        })?;
        Ok(fired)
    }
}

/// A row with no time has an empty cell.
fn create_time_column<'a>(row_metadata: impl ExactSizeIterator<Item = &'a RowMetadata>) -> Column {
    let mut column = Column::with_capacity(row_metadata.len(), row_metadata.len() * size_of::<Micros>());
    for metadata in row_metadata {
        match metadata.event_time() {
            Some(time) => column.push(&time.to_le_bytes()),
            None => column.push(&[]),
        }
    }
    column
}

pub fn create_extra_columns(
    function: &Function,
    row_metadata: &[RowMetadata],
    context: &OperatorContext,
) -> Vec<(&'static str, Column)> {
    let column = |name: &String| {
        let row_metadata = row_metadata.iter();
        Some(match name.as_str() {
            "key" => ("key", row_metadata.map(|metadata| context.arena.get_cell(metadata.key)).collect()),
            "headers" => ("headers", row_metadata.map(|metadata| context.arena.get_cell(metadata.headers)).collect()),
            "time" => ("time", create_time_column(row_metadata)),
            "tombstone" => {
                ("tombstone", row_metadata.map(|metadata| if metadata.tombstone { &[1][..] } else { &[] }).collect())
            }
            "now" => ("now", row_metadata.map(|_| context.now.to_le_bytes()).collect()),
            _ => return None,
        })
    };
    function.reads.iter().filter_map(column).collect()
}

/// A trap and the new instance cost about as much as this many successful calls, so a range is split into many parts.
const CALLS_PER_TRAP: usize = 128;

/// Covers `0..rows` with successful attempts, in order, and returns the rows that no attempt accepted.
/// A trap is attributed to a row only if that row traps alone, in a new instance.
pub fn bisect_failures(
    rows: usize,
    mut attempt: impl FnMut(Range<usize>) -> Result<Vec<Failure>, Fault>,
) -> anyhow::Result<Vec<Failure>> {
    let mut failures = Vec::new();
    // A stack: the next range is the last.
    let mut pending_ranges = SmallVec::<[Range<usize>; 1]>::from_buf([0..rows; 1]);
    while let Some(range) = pending_ranges.pop() {
        if range.is_empty() {
            continue;
        }
        let shifted = |failure: Failure| Failure { row: range.start + failure.row, ..failure };
        match attempt(range.clone()) {
            Ok(failed) => failures.extend(failed.into_iter().map(shifted)),
            Err(Fault::Fatal(error)) => return Err(error),
            Err(Fault::RowsFailed(failed)) if range.len() == 1 => failures.extend(failed.into_iter().map(shifted)),
            Err(Fault::RowsFailed(failed)) => {
                let mut end = range.end;
                for row in failed.iter().rev().map(|failure| range.start + failure.row) {
                    pending_ranges.extend([row + 1..end, row..row + 1]);
                    end = row;
                }
                pending_ranges.push(range.start..end);
            }
            Err(Fault::Trap { cause, was_fresh: true, .. }) if range.len() == 1 => {
                failures.push(Failure { row: range.start, cause });
            }
            // Bisection would wait for the timeout again at every level.
            Err(Fault::Trap { timed_out: true, .. }) => pending_ranges.extend(range.rev().map(|row| row..row + 1)),
            Err(Fault::Trap { .. }) => {
                let part_size = if range.len() > CALLS_PER_TRAP { range.len().isqrt() } else { 1 };
                let starts = range.clone().step_by(part_size).rev();
                pending_ranges.extend(starts.map(|start| start..range.end.min(start + part_size)));
            }
        }
    }
    Ok(failures)
}
