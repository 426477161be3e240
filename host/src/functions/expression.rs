//! Runs SQL expressions in the convert and trigger roles.

use super::api::{Failure, Fault, Functions, Outputs, Records, TriggerResults};
use super::call_results::{CallResults, RowCalls};
use crate::expr::{Arena, RecordMetadata};
use crate::formats::ValueError;
use crate::plan::{ExpressionFunction, ExpressionOutput};
use crate::record::{Column, Micros};

/// A call on several rows that would emit more is bisected.
const MAX_CALL_OUTPUT_BYTES: usize = 128 << 20;

pub fn convert_rows(
    function: &ExpressionFunction,
    input: &Records,
    plugins: &mut dyn Functions,
) -> Result<Outputs, Fault> {
    let (row_count, mut arena) = (input.values.len(), Arena::new());
    let mut call_results = CallResults::new(function.callees.len(), row_count);
    call_results.resolve_rows(&function.callees, 0..row_count, &input.extra, plugins, &mut |calls| {
        arena.reset();
        _ = evaluate_row(function, input, input.values.get(calls.row), &calls, &arena, &mut Column::default());
    })?;
    let mut values = Column::with_capacity(row_count, 2 * input.values.data().len() + 16 * row_count);
    let (mut rows, mut failures) = (Vec::with_capacity(row_count), Vec::new());
    for (row, value) in input.values.iter().enumerate() {
        arena.reset();
        match evaluate_row(function, input, value, &call_results.get_row(row), &arena, &mut values) {
            Ok(is_selected) => rows.extend(is_selected.then_some(row as u32)),
            Err(cause) => failures.push(Failure { row, cause: cause.to_string() }),
        }
        if values.data().len() > MAX_CALL_OUTPUT_BYTES {
            let cause = format!("the output exceeds {} MiB", MAX_CALL_OUTPUT_BYTES >> 20);
            return Err(Fault::Trap { cause, was_fresh: true, timed_out: false });
        }
    }
    Ok(Outputs { values, rows, ports: None, keys: None, times: None, headers: None, tombstones: None, failures })
}

pub fn test_rows(
    function: &ExpressionFunction,
    input: &Records,
    plugins: &mut dyn Functions,
) -> Result<TriggerResults, Fault> {
    convert_rows(function, input, plugins)
        .map(|outputs| TriggerResults { fired: outputs.rows, failures: outputs.failures })
}

/// Returns whether the row meets the condition. If so, its output is appended to `values`.
#[inline(always)]
fn evaluate_row<'a>(
    function: &'a ExpressionFunction,
    input: &'a Records,
    value: &'a [u8],
    calls: &RowCalls<'a>,
    arena: &'a Arena,
    values: &mut Column,
) -> Result<bool, ValueError> {
    let inputs = [function.reader.read_row(value, || get_metadata(input, calls.row), arena)?];
    let context = calls.create_context(&inputs, arena);
    if let Some(condition) = &function.condition
        && !condition.is_true(&context)?
    {
        return Ok(false);
    }
    match &function.output {
        Some(ExpressionOutput::Row(select)) => values.try_push(|out| select.write_json(&context, out))?,
        Some(ExpressionOutput::Value(output)) => {
            values.try_push(|out| output.evaluate_raw(&context)?.write_json(out))?
        }
        None => {}
    }
    Ok(true)
}

fn get_metadata<'a>(input: &'a Records, row: usize) -> RecordMetadata<'a> {
    let get_cell =
        |name| input.extra.iter().find(|(other, _)| *other == name).map_or(&[][..], |(_, cells)| cells.get(row));
    let time = get_cell("time").try_into().ok().map(Micros::from_le_bytes);
    RecordMetadata { key: get_cell("key"), time, headers: get_cell("headers") }
}
