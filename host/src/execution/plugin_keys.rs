//! Computes a key that calls a plugin. The calls are batched, so this is a pass of its own, after the one that validates
//! the rows and reads their event times.

use super::error_record::{Errors, Failed};
use super::key_builder::KeyBuilder;
use super::micro_batch::OperatorContext;
use super::resolved_calls::ResolvedCalls;
use crate::formats::{Format, Scanner};
use crate::functions::api::Failure;
use crate::functions::call_results::RowCalls;
use crate::plan::Key;
use crate::record::{Batch, MetadataArena, RowMetadata};

struct KeyEvaluator<'a> {
    scanner: Scanner,
    builder: KeyBuilder<'a>,
}

impl KeyEvaluator<'_> {
    fn evaluate_key(
        &mut self,
        value: &[u8],
        metadata: &RowMetadata,
        cells: &MetadataArena,
        calls: &RowCalls,
    ) -> Result<&[u8], String> {
        self.scanner.scan_start(value, value.len(), &mut Vec::new()).map_err(|cause| cause.to_string())?;
        self.builder.build_key(&self.scanner, value, metadata, cells, Some(calls))
    }
}

/// Sets the key of each row for which `get_value` returns a value, except tombstones. Returns the failed rows, ascending.
pub fn compute_plugin_keys<'a>(
    key: &Key,
    format: &Format,
    row_metadata: &mut [RowMetadata],
    get_value: impl Fn(usize) -> Option<&'a [u8]>,
    context: &mut OperatorContext,
) -> anyhow::Result<Vec<Failure>> {
    let fields: Vec<_> = key.list_fields().cloned().collect();
    let mut evaluator =
        KeyEvaluator { scanner: Scanner::new(format, &fields, None), builder: KeyBuilder::new(key, format) };
    let rows = (0..row_metadata.len()).filter(|&row| !row_metadata[row].tombstone);
    let rows: Vec<_> = rows.filter_map(|row| Some((row, get_value(row)?))).collect();
    let selected_metadata = rows.iter().map(|&(row, _)| row_metadata[row]);
    let resolved_calls = ResolvedCalls::new(key.get_callees(), selected_metadata, context, |calls, cells| {
        let (row, value) = rows[calls.row];
        _ = evaluator.evaluate_key(value, &row_metadata[row], cells, &calls);
    })?;
    let mut failures = Vec::new();
    for (index, &(row, value)) in rows.iter().enumerate() {
        let key_bytes = match resolved_calls.get_row(index) {
            Ok(calls) => evaluator.evaluate_key(value, &row_metadata[row], context.arena, &calls),
            Err(cause) => Err(format!("the key `{key}`: {cause}")),
        };
        match key_bytes {
            Ok(key_bytes) => row_metadata[row].key = context.arena.add_cell(key_bytes),
            Err(cause) => failures.push(Failure { row, cause }),
        }
    }
    Ok(failures)
}

/// Returns the rows of a node's `index`th input that get a key.
pub fn assign_plugin_keys(
    key: &Key,
    (index, mut batch): (usize, Batch),
    context: &mut OperatorContext,
    errors: &mut Errors,
) -> anyhow::Result<Batch> {
    let Batch { format, values, row_metadata, .. } = &mut batch;
    let values = &*values;
    let failures = compute_plugin_keys(key, format, row_metadata, |row| Some(values.get(row)), context)?;
    if failures.is_empty() {
        return Ok(batch);
    }
    let has_key = |row: &usize| failures.binary_search_by_key(row, |failure| failure.row).is_err();
    let keyed_rows: Vec<_> = (0..batch.len()).filter(has_key).collect();
    for Failure { row, cause } in failures {
        errors.add(Failed {
            // The first pass has shifted the row indices, so these errors follow its errors.
            position: (index, usize::MAX),
            metadata: batch.row_metadata[row],
            format: batch.format.clone(),
            value: batch.values.get(row).to_vec(),
            handler: None,
            cause,
        });
    }
    Ok(batch.select(keyed_rows.into_iter()))
}
