//! Makes the plugin calls of expressions that an operator evaluates itself, as in a key, a window or a join.

use std::sync::Arc;

use super::function_input::{bisect_failures, create_extra_columns};
use super::micro_batch::OperatorContext;
use crate::formats::ValueError;
use crate::functions::api::Failure;
use crate::functions::call_results::{CallResults, RowCalls};
use crate::plan::Binding;
use crate::record::{MetadataArena, RowMetadata};

#[derive(Default)]
pub struct ResolvedCalls {
    results: CallResults,
    /// The rows on which a plugin trapped, ascending.
    failures: Vec<Failure>,
}

impl ResolvedCalls {
    /// `evaluate` must evaluate every expression that the caller will later evaluate for that row. It is not called if
    /// there are no `callees`.
    pub fn new(
        callees: &[Arc<Binding>],
        row_metadata: impl Iterator<Item = RowMetadata>,
        context: &mut OperatorContext,
        mut evaluate: impl FnMut(RowCalls, &MetadataArena),
    ) -> anyhow::Result<Self> {
        if callees.is_empty() {
            return Ok(Self::default());
        }
        let row_metadata: Vec<_> = row_metadata.collect();
        let mut results = CallResults::new(callees.len(), row_metadata.len());
        let failures = bisect_failures(row_metadata.len(), |rows| {
            let mut extra = Vec::new();
            for callee in callees {
                extra.extend(create_extra_columns(&callee.function, &row_metadata[rows.clone()], context));
            }
            // An argument is never a tombstone, so the call supplies that column itself.
            extra.retain(|(name, _)| *name != "tombstone");
            extra.sort_by_key(|(name, _)| *name);
            extra.dedup_by_key(|(name, _)| *name);
            let cells = &*context.arena;
            results.resolve_rows(callees, rows, &extra, context.functions, &mut |calls| evaluate(calls, cells))?;
            Ok(Vec::new())
        })?;
        Ok(Self { results, failures })
    }

    /// Fails if a plugin trapped on `row`.
    #[inline(always)]
    pub fn get_row(&self, row: usize) -> Result<RowCalls<'_>, ValueError> {
        if !self.failures.is_empty() {
            self.check_row(row)?;
        }
        Ok(self.results.get_row(row))
    }

    #[cold]
    fn check_row(&self, row: usize) -> Result<(), ValueError> {
        match self.failures.binary_search_by_key(&row, |failure| failure.row) {
            Ok(index) => Err(ValueError::new(&self.failures[index].cause)),
            Err(_) => Ok(()),
        }
    }
}
