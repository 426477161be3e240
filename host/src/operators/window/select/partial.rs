//! Evaluates the arguments and filters of a window's aggregates.
//!
//! A *partial* is the aggregates of one record, or of several of one key and pane. It has a status byte, the values for the
//! distinct counts, the number of records, and the other aggregates. If a record fails, the status byte is followed by the
//! cause. A row holds one partial, or several that have not failed.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use super::accumulator::Aggregates;
use super::aggregate::Aggregate;
use super::grouping::RowGroups;
use super::recent_values::RecentValues;
use crate::execution::micro_batch::OperatorContext;
use crate::execution::resolved_calls::ResolvedCalls;
use crate::expr::{Arena, Context, RecordMetadata, Value};
use crate::formats::{Converter, Format, Schema, Struct, ValueError};
use crate::plan::{self, AggregateCall, AggregateFunction, Binding, WindowSelect};
use crate::record::{Batch, Column, MetadataArena, RowMetadata};

const SUCCEEDED: u8 = 0;
const FAILED: u8 = 1;
/// Each distinct value follows the index of its count and its length. This byte ends the list.
const END_OF_VALUES: u8 = u8::MAX;
/// A longer distinct value is replaced by its hash.
const MAX_DISTINCT_BYTES: usize = blake3::OUT_LEN - 1;

pub struct PartialEvaluator {
    select: Arc<WindowSelect>,
    /// `first` and `last` go by event time, and otherwise by arrival.
    is_ordered_by_time: bool,
    /// The indices of the aggregates that are `count(*)`, and of those that each record of a partial may change.
    record_count_indices: Vec<usize>,
    merged_indices: Vec<usize>,
    /// The format that marks a batch of partials.
    format: Format,
    /// The window's function, as one that takes partials.
    pub binding: Arc<Binding>,
}

/// A batch's rows in the format that the expressions read.
struct InputRows<'a> {
    values: Cow<'a, Column>,
    /// The rows that could not be converted, ascending, each with the cause.
    failures: Vec<(usize, ValueError)>,
    row_metadata: &'a [RowMetadata],
    cells: &'a MetadataArena,
    calls: ResolvedCalls,
}

impl PartialEvaluator {
    pub fn new(select: Arc<WindowSelect>, window: &plan::Window) -> Self {
        static SCHEMA: LazyLock<Arc<Schema>> = LazyLock::new(|| {
            Arc::new(Schema::Struct(Struct { name: "(partial aggregates)".to_owned(), fields: Vec::new() }))
        });
        let format = Format::Typed(SCHEMA.clone());
        let binding = Binding::create_built_in(window.function.node, &window.function.name, &format, &Format::Json);
        let indices =
            (0..select.aggregates.len()).filter(|&index| select.aggregates[index].function != AggregateFunction::Key);
        let (record_count_indices, merged_indices) = indices.partition(|&index| {
            matches!(
                select.aggregates[index],
                AggregateCall { function: AggregateFunction::Count, argument: None, filter: None }
            )
        });
        let is_ordered_by_time = window.layout.needs_event_time();
        Self { select, is_ordered_by_time, record_count_indices, merged_indices, format, binding }
    }

    /// Returns `batch` if it has been prepared, and otherwise its partials.
    pub fn get_partials(&self, batch: &Arc<Batch>, context: &mut OperatorContext) -> anyhow::Result<Arc<Batch>> {
        if batch.has_format(&self.format) {
            Ok(batch.clone())
        } else {
            self.evaluate_rows(batch, context, None).map(Arc::new)
        }
    }

    /// Returns a row for each of `groups` or, if there are none or a record fails, for each record.
    pub fn evaluate_rows(
        &self,
        batch: &Arc<Batch>,
        context: &mut OperatorContext,
        groups: Option<&RowGroups>,
    ) -> anyhow::Result<Batch> {
        let input = self.convert_rows(batch, context)?;
        let groups = groups.filter(|_| input.failures.is_empty());
        let (values, rows) = match groups.and_then(|groups| Some((self.evaluate_groups(&input, groups).ok()?, groups)))
        {
            Some((values, groups)) => (values, groups.last_rows.clone()),
            None => (self.evaluate_each_row(&input), (0..batch.len() as u32).collect()),
        };
        let row_metadata = rows.iter().map(|&row| batch.row_metadata[row as usize]).collect();
        let unprojected = match &batch.unprojected {
            Some((source, source_rows)) => {
                (source.clone(), rows.iter().map(|&row| source_rows[row as usize]).collect())
            }
            None => (batch.clone(), rows),
        };
        Ok(Batch {
            values: values.into(),
            row_metadata,
            unprojected: Some(unprojected),
            ..Batch::new(self.format.clone())
        })
    }

    fn convert_rows<'a>(&self, batch: &'a Batch, context: &'a mut OperatorContext) -> anyhow::Result<InputRows<'a>> {
        let (format, mut failures) = (self.select.reader.get_format(), Vec::new());
        let values = batch.find_values_in(format).map(Cow::Borrowed).unwrap_or_else(|| {
            let (mut converter, mut values) = (Converter::new(&batch.format, format), Column::default());
            for (row, value) in batch.values.iter().enumerate() {
                if let Err(cause) = values.try_push(|output| converter.convert(value, output)) {
                    failures.push((row, cause));
                    values.push(&[]);
                }
            }
            Cow::Owned(values)
        });
        let (select, row_metadata, mut arena) = (&*self.select, &batch.row_metadata, Arena::new());
        let calls =
            ResolvedCalls::new(&select.argument_callees, row_metadata.iter().copied(), context, |calls, cells| {
                arena.reset();
                let get_metadata = || RecordMetadata::from_row(&row_metadata[calls.row], cells);
                if failures.binary_search_by_key(&calls.row, |(row, _)| *row).is_err()
                    && let Ok(slots) = select.reader.read_row(values.get(calls.row), get_metadata, &arena)
                {
                    for call in select.distinct_counts.iter().chain(&select.aggregates) {
                        _ = evaluate_argument(call, &calls.create_context(&[slots], &arena));
                    }
                }
            })?;
        Ok(InputRows { values, failures, row_metadata, cells: context.arena, calls })
    }

    fn evaluate_each_row(&self, input: &InputRows) -> Column {
        let row_count = input.row_metadata.len();
        let (mut values, mut arena) = (Column::with_capacity(row_count, 16 * row_count), Arena::new());
        let (mut failures, mut recent_values) = (input.failures.iter().peekable(), RecentValues::new(0));
        for row in 0..row_count {
            arena.reset();
            let cause = match failures.next_if(|(failed_row, _)| *failed_row == row) {
                Some((_, cause)) => Some(cause.to_string()),
                None => {
                    let rows = &mut std::iter::once(row);
                    let written =
                        values.try_push(|out| self.write_partial(input, rows, &arena, &mut recent_values, out));
                    written.err().map(|cause| cause.to_string())
                }
            };
            if let Some(cause) = cause {
                values.push_parts(&[FAILED], cause.as_bytes());
            }
        }
        values
    }

    fn evaluate_groups(&self, input: &InputRows, groups: &RowGroups) -> Result<Column, ValueError> {
        /// Bounds the arena, which a partial's aggregates borrow from.
        const MAX_RECORDS_PER_PARTIAL: usize = 256;
        let row_count = input.row_metadata.len();
        let (mut values, mut arena) = (Column::with_capacity(groups.last_rows.len(), 8 * row_count), Arena::new());
        let mut recent_values = RecentValues::new(row_count * self.select.distinct_counts.len());
        for mut rows in groups.list_groups() {
            recent_values.clear();
            values.try_push(|output| {
                while !rows.is_empty() {
                    arena.reset();
                    let rows = &mut rows.by_ref().take(MAX_RECORDS_PER_PARTIAL);
                    self.write_partial(input, rows, &arena, &mut recent_values, output)?;
                }
                Ok::<_, ValueError>(())
            })?;
        }
        Ok(values)
    }

    /// Takes `rows` up to the first that has a float to sum. Float addition is not associative, so the result would
    /// otherwise depend on how records are batched.
    #[inline(always)]
    fn write_partial<'a>(
        &'a self,
        input: &'a InputRows,
        rows: &mut impl Iterator<Item = usize>,
        arena: &'a Arena,
        recent_values: &mut RecentValues,
        output: &mut Vec<u8>,
    ) -> Result<(), ValueError> {
        let (select, mut aggregates, mut record_count) = (&*self.select, Aggregates::new(), 0_u16);
        let values: &Column = &input.values;
        output.push(SUCCEEDED);
        for row in rows {
            let metadata = &input.row_metadata[row];
            let get_metadata = || RecordMetadata::from_row(metadata, input.cells);
            let inputs = [select.reader.read_row(values.get(row), get_metadata, arena)?];
            let calls = input.calls.get_row(row)?;
            let context = calls.create_context(&inputs, arena);
            for (count_index, call) in (0..).zip(&select.distinct_counts) {
                let (true, Some(argument)) = (passes_filter(call, &context)?, &call.argument) else { continue };
                // JSON is parsed only if it is new, or too short for the cache.
                if let Some(json @ [_, _, _, _, ..]) = argument.get_json_field(&context) {
                    if recent_values.insert(count_index, Value::Json(json)) {
                        write_distinct_value(count_index, Value::Json(json).normalize(arena)?, output);
                    }
                } else if let value = argument.evaluate(&context)?
                    && recent_values.insert(count_index, value)
                {
                    write_distinct_value(count_index, value, output);
                }
            }
            let time = if self.is_ordered_by_time { metadata.time } else { RowMetadata::NO_TIME };
            let mut has_float_sum = false;
            if record_count == 0 {
                for call in &select.aggregates {
                    let aggregate = Aggregate::from_record(call.function, evaluate_argument(call, &context)?, time)?;
                    has_float_sum |= aggregate.has_float_sum();
                    aggregates.push(aggregate);
                }
            } else {
                for &index in &self.merged_indices {
                    let call = &select.aggregates[index];
                    let later = Aggregate::from_record(call.function, evaluate_argument(call, &context)?, time)?;
                    has_float_sum |= later.has_float_sum();
                    aggregates[index].merge(later);
                }
            }
            record_count += 1;
            if has_float_sum {
                break;
            }
        }
        self.record_count_indices.iter().for_each(|&index| aggregates[index] = Aggregate::Count(record_count.into()));
        let [low_byte, high_byte] = record_count.to_le_bytes();
        output.extend_from_slice(&[END_OF_VALUES, low_byte, high_byte]);
        aggregates.iter().for_each(|aggregate| aggregate.encode(output));
        Ok(())
    }
}

#[inline(always)]
fn passes_filter<'a>(call: &'a AggregateCall, context: &Context<'_, 'a>) -> Result<bool, ValueError> {
    match &call.filter {
        Some(filter) => filter.is_true(context),
        None => Ok(true),
    }
}

/// `None` if the record does not pass the call's filter.
#[inline(always)]
fn evaluate_argument<'a>(call: &'a AggregateCall, context: &Context<'_, 'a>) -> Result<Option<Value<'a>>, ValueError> {
    if !passes_filter(call, context)? {
        return Ok(None);
    }
    Ok(Some(match (&call.argument, call.function) {
        (None, _) => Value::Bool(true),
        (Some(argument), AggregateFunction::Key | AggregateFunction::First | AggregateFunction::Last) => {
            argument.evaluate_raw(context)?
        }
        (Some(argument), _) => argument.evaluate(context)?,
    }))
}

#[inline(never)]
fn write_distinct_value(count_index: u8, value: Value, output: &mut Vec<u8>) {
    if value.is_null() {
        return;
    }
    output.extend_from_slice(&[count_index, 0]);
    let start = output.len();
    value.encode_canonical(output);
    if output.len() - start > MAX_DISTINCT_BYTES {
        let hash = blake3::hash(&output[start..]);
        output.truncate(start);
        output.extend_from_slice(hash.as_bytes());
    }
    output[start - 1] = (output.len() - start) as u8;
}

/// Why the record has no partial.
#[inline]
pub fn get_failure(partial: &[u8]) -> Option<String> {
    partial.strip_prefix(&[FAILED]).map(|cause| String::from_utf8_lossy(cause).into_owned())
}

/// Takes all but the aggregates from the start of `partial`, and returns its record count. `visit` receives each distinct
/// value, after the index of its count.
#[inline(always)]
pub(super) fn take_partial_header<'a>(partial: &mut &'a [u8], mut visit: impl FnMut(usize, &'a [u8])) -> u64 {
    let mut rest = &partial[1..];
    while rest[0] != END_OF_VALUES {
        let (value, following) = rest[2..].split_at(rest[1].into());
        visit(rest[0].into(), value);
        rest = following;
    }
    *partial = &rest[3..];
    u16::from_le_bytes([rest[1], rest[2]]).into()
}
