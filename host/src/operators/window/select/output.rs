//! Evaluates `select` on the windows that are due, and emits their results or, with `top`, their best candidates.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::accumulator::{Accumulator, describe_accumulator};
use super::aggregate::Aggregate;
use super::sort_key::write_sort_key;
use crate::execution::error_record::{Errors, Failed};
use crate::execution::keyed::superstep::Superstep;
use crate::execution::micro_batch::OperatorContext;
use crate::execution::resolved_calls::ResolvedCalls;
use crate::expr::{Arena, Context, Value};
use crate::formats::{Format, ValueError};
use crate::functions::call_results::RowCalls;
use crate::operators::window::merge_plan::MergePlan;
use crate::operators::window::results::DueWindow;
use crate::operators::window::top::write_candidate;
use crate::plan::{Top, WindowSelect};
use crate::record::{Batch, Column};

/// Calls `evaluate` with the context of `window`'s results.
#[inline(always)]
fn with_results<'a, T>(
    window: &DueWindow,
    merges: &'a MergePlan,
    calls: RowCalls<'a>,
    arena: &'a Arena,
    evaluate: impl FnOnce(&Context<'_, 'a>) -> Result<T, ValueError>,
) -> Result<T, ValueError> {
    let accumulator = Accumulator::parse(merges.get_accumulator(window.accumulator)).map_err(ValueError::new)?;
    let bounds =
        [window.start, window.end].map(|time| if window.has_time() { Value::Timestamp(time) } else { Value::Null });
    let (mut distinct_counts, mut results) = (SmallVec::<[Value; 2]>::new(), SmallVec::<[Value; 4]>::new());
    for (index, counter) in accumulator.list_counters().enumerate() {
        distinct_counts
            .push(Value::Integer(counter.ending_span_count + window.continuing_counts.get(index).unwrap_or(&0)));
    }
    let mut aggregates = accumulator.aggregates;
    while let Some(aggregate) = Aggregate::decode(&mut aggregates) {
        results.push(aggregate.get_result()?);
    }
    evaluate(&calls.create_context(&[&bounds, &distinct_counts, &results], arena))
}

/// Appends the window's sort key. Every field is evaluated, so that errors do not depend on which results are kept.
#[inline]
fn write_order<'a>(
    select: &'a WindowSelect,
    context: &Context<'_, 'a>,
    output: &mut Vec<u8>,
) -> Result<(), ValueError> {
    for (name, expression) in select.output.list_fields() {
        let checked = expression.evaluate_raw(context).and_then(|value| match value {
            Value::Float(_) | Value::Timestamp(_) | Value::Date(_) => value.write_json(&mut Vec::new()),
            _ => Ok(()),
        });
        checked.map_err(|cause| cause.in_field(name))?;
    }
    for item in &select.order_by {
        write_sort_key(item.expression.evaluate(context)?, item.is_descending, item.has_nulls_first, output);
    }
    Ok(())
}

/// Keeps the indices of the windows whose sort key is among the `limit` best of those with the same end, including ties.
fn retain_best(kept: &mut Vec<(usize, &[u8])>, windows: &[DueWindow], limit: usize) {
    let mut sort_keys = BTreeMap::<_, Vec<_>>::new();
    kept.iter().for_each(|(index, sort_key)| sort_keys.entry(windows[*index].end).or_default().push(*sort_key));
    let find_threshold = |(end, mut keys): (_, Vec<_>)| {
        let index = limit.min(keys.len()) - 1;
        (end, *keys.select_nth_unstable(index).1)
    };
    let thresholds: BTreeMap<_, _> = sort_keys.into_iter().map(find_threshold).collect();
    kept.retain(|(index, sort_key)| *sort_key <= thresholds[&windows[*index].end]);
}

pub fn create_results(
    select: &WindowSelect,
    top: Option<Top>,
    windows: &[DueWindow],
    merges: &MergePlan,
    superstep: &Superstep,
    context: &mut OperatorContext,
    errors: &mut Errors,
) -> anyhow::Result<Batch> {
    let mut fail = |window: &DueWindow, cause: ValueError| {
        errors.add(Failed {
            position: (0, 0),
            metadata: window.create_metadata(superstep),
            format: Format::Json,
            value: describe_accumulator(merges.get_accumulator(window.accumulator)).to_string().into_bytes(),
            handler: Some("timer".into()),
            cause: cause.to_string(),
        });
    };
    let (mut arena, mut sort_keys, mut kept) = (Arena::new(), Column::default(), Vec::with_capacity(windows.len()));
    let row_metadata = windows.iter().map(|window| window.create_metadata(superstep));
    let calls = ResolvedCalls::new(&select.result_callees, row_metadata, context, |calls, _| {
        arena.reset();
        _ = with_results(&windows[calls.row], merges, calls, &arena, |context| {
            write_order(select, context, &mut Vec::new())
        });
    })?;
    for (index, window) in windows.iter().enumerate() {
        arena.reset();
        let written = sort_keys.try_push(|output| match top {
            Some(_) => with_results(window, merges, calls.get_row(index)?, &arena, |context| {
                write_order(select, context, output)
            }),
            None => Ok(()),
        });
        written.map_or_else(|cause| fail(window, cause), |()| kept.push(index));
    }
    let mut kept: Vec<_> = kept.into_iter().zip(sort_keys.iter()).collect();
    top.into_iter().for_each(|top| retain_best(&mut kept, windows, top.limit));

    let mut batch = Batch::new(if top.is_some() { Format::Bytes } else { Format::Json });
    for (index, sort_key) in kept {
        let window = &windows[index];
        arena.reset();
        let written = batch.values.try_push(|output| {
            with_results(window, merges, calls.get_row(index)?, &arena, |context| match top {
                Some(_) => write_candidate(sort_key, output, |output| select.output.write_json(context, output)),
                None => select.output.write_json(context, output),
            })
        });
        written
            .map_or_else(|cause| fail(window, cause), |()| batch.row_metadata.push(window.create_metadata(superstep)));
    }
    Ok(batch)
}
