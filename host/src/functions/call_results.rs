//! The calls that expressions make to plugins' functions.
//!
//! A function is called only for the rows whose evaluation reaches it, and once for all of them: each such row suspends
//! with its argument, and is evaluated again when the results are there.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use super::api::{Failure, Fault, Functions, Records, TriggerResults};
use crate::expr::{Arena, Context, ExternalFunctions, OwnedValue, Value};
use crate::formats::{Converter, Format, ValueError};
use crate::plan::{Binding, Role};
use crate::record::Column;

/// `None` until the call has been made.
type CallResult = Option<Result<OwnedValue, ValueError>>;

#[derive(Default)]
pub struct CallResults {
    /// By call index, and then by row.
    results: Vec<Vec<CallResult>>,
    /// The index and the argument of the first call that had no result.
    request: OnceCell<(usize, OwnedValue)>,
}

/// The plugin calls of one row.
pub struct RowCalls<'a> {
    call_results: &'a CallResults,
    pub row: usize,
}

impl<'a> RowCalls<'a> {
    #[inline(always)]
    pub fn create_context<'c>(&'c self, inputs: &'c [&'c [Value<'a>]], arena: &'a Arena) -> Context<'c, 'a> {
        Context { inputs, arena, external_functions: Some(self) }
    }
}

impl<'a> ExternalFunctions<'a> for RowCalls<'a> {
    fn call_function(&self, call_index: usize, argument: Value<'a>) -> Result<Value<'a>, ValueError> {
        let Some(result) = &self.call_results.results[call_index][self.row] else {
            self.call_results.request.get_or_init(|| (call_index, argument.into()));
            return Err(ValueError::new("the row is suspended"));
        };
        result.as_ref().map(OwnedValue::as_value).map_err(ValueError::clone)
    }
}

impl CallResults {
    #[inline]
    pub fn new(call_count: usize, row_count: usize) -> Self {
        Self { results: (0..call_count).map(|_| vec![None; row_count]).collect(), request: OnceCell::new() }
    }

    #[inline(always)]
    pub fn get_row(&self, row: usize) -> RowCalls<'_> {
        RowCalls { call_results: self, row }
    }

    /// Makes every call that `evaluate` reaches for one of `rows`. The cells of `extra`, and the rows of a fault, count
    /// from the start of `rows`.
    pub fn resolve_rows(
        &mut self,
        callees: &[Arc<Binding>],
        rows: Range<usize>,
        extra: &[(&'static str, Column)],
        plugins: &mut dyn Functions,
        evaluate: &mut dyn FnMut(RowCalls),
    ) -> Result<(), Fault> {
        if callees.is_empty() {
            return Ok(());
        }
        // An attempt that ended in a fault may have left results.
        self.results.iter_mut().for_each(|results| results[rows.clone()].fill(None));
        let mut suspended_rows: Vec<_> = rows.clone().collect();
        while !suspended_rows.is_empty() {
            let mut requests = vec![Vec::new(); callees.len()];
            suspended_rows.retain(|&row| {
                evaluate(self.get_row(row));
                let request = self.request.take();
                request.map(|(call_index, argument)| requests[call_index].push((row - rows.start, argument))).is_some()
            });
            for ((callee, requests), results) in callees.iter().zip(requests).zip(&mut self.results) {
                call_plugin(callee, extra, &requests, &mut results[rows.clone()], plugins)?;
            }
        }
        Ok(())
    }
}

/// Repeats a call on one row in a new instance. Bisection attributes a trap to a row only then, and its own retry would
/// first use the new instance for the expression's earlier calls.
fn retry_trapped_call<T>(row_count: usize, mut call: impl FnMut() -> Result<T, Fault>) -> Result<T, Fault> {
    match call() {
        Err(Fault::Trap { was_fresh: false, .. }) if row_count == 1 => call(),
        result => result,
    }
}

/// Calls `callee` on the argument of each request, and sets the result of each one's row.
fn call_plugin(
    callee: &Binding,
    extra: &[(&'static str, Column)],
    requests: &[(usize, OwnedValue)],
    results: &mut [CallResult],
    plugins: &mut dyn Functions,
) -> Result<(), Fault> {
    let create_error = |cause: &dyn std::fmt::Display| ValueError::new(format_args!("`{}`: {cause}", callee.name));
    let default = if callee.function.role == Role::Trigger { Value::Bool(false) } else { Value::Null };
    let input_format = callee.function.input.format();
    let mut converter = Converter::new(&Format::Json, &input_format);
    let (mut values, mut rows, mut json) = (Column::default(), Vec::new(), Vec::new());
    for (row, argument) in requests {
        json.clear();
        let pushed = values.try_push(|out| match (argument.as_value(), &input_format) {
            (value, Format::Text | Format::Bytes) => value.write_key_text(out),
            (value, _) => value.write_json(&mut json).and_then(|()| converter.convert(&json, out)),
        });
        rows.extend(pushed.is_ok().then_some(*row));
        results[*row] = Some(match pushed {
            Ok(()) => Ok(default.into()),
            Err(_) if argument.as_value().is_null() => Ok(Value::Null.into()),
            Err(cause) => Err(create_error(&cause)),
        });
    }
    if rows.is_empty() {
        return Ok(());
    }
    let columns = extra.iter().filter(|(name, _)| callee.function.reads(name));
    let mut extra: Vec<_> = columns.map(|(name, cells)| (*name, cells.select(rows.iter().copied()))).collect();
    extra.extend(callee.function.reads("tombstone").then(|| ("tombstone", rows.iter().map(|_| []).collect())));
    let arguments = Records { values: Cow::Owned(values), extra };
    let map_fault = |fault| match fault {
        Fault::RowsFailed(failures) => Fault::RowsFailed(
            failures.into_iter().map(|failure| Failure { row: rows[failure.row], ..failure }).collect(),
        ),
        other => other,
    };
    let failures = if callee.function.role == Role::Trigger {
        let TriggerResults { fired, failures } =
            retry_trapped_call(rows.len(), || plugins.test(callee, &arguments)).map_err(map_fault)?;
        fired.into_iter().for_each(|index| results[rows[index as usize]] = Some(Ok(Value::Bool(true).into())));
        failures
    } else {
        let outputs = retry_trapped_call(rows.len(), || plugins.convert(callee, &arguments)).map_err(map_fault)?;
        let format = callee.function.outputs[0].port.format();
        let is_text = matches!(format, Format::Text | Format::Bytes);
        let mut converter = Converter::new(&format, if is_text { &Format::Text } else { &Format::Json });
        for (output_index, (&index, output)) in outputs.rows.iter().zip(outputs.values.iter()).enumerate() {
            json.clear();
            results[rows[index as usize]] = Some(match converter.convert(output, &mut json) {
                _ if outputs.rows[..output_index].last() == Some(&index) => {
                    Err(create_error(&"it emitted several records"))
                }
                Ok(()) => Ok(if is_text { Value::Text(&json) } else { Value::from_raw_json(json.trim_ascii()) }.into()),
                Err(cause) => Err(create_error(&cause)),
            });
        }
        outputs.failures
    };
    failures.into_iter().for_each(|failure| results[rows[failure.row]] = Some(Err(create_error(&failure.cause))));
    Ok(())
}
