//! Collects the outputs and failures of one call.

use std::ops::Range;

use super::types::{Column, Failure, NamedColumn, Outputs, Records};
use super::{Extra, Fallible, Row};
use crate::{Emit, Request};

pub struct Sink {
    values: Column,
    rows: Vec<u32>,
    failures: Vec<Failure>,
    /// The input row being handled.
    row: u32,
    /// Only the columns that some output has used. Each may lag behind `values`.
    extra: Vec<(Extra, Column)>,
    /// The cells that enclosing wrappers give to each output, outermost first, as ranges of `wrapper_bytes`.
    wrappers: Vec<(Extra, Range<usize>)>,
    wrapper_bytes: Vec<u8>,
    request: Option<Request>,
}

impl Sink {
    /// Leaves room for one output a row, somewhat larger than its input.
    #[inline(always)]
    pub(super) fn for_input(input: &Records) -> Self {
        Self::with_capacity(input.values.len(), input.values.data.len() + 24 * input.values.len())
    }

    #[inline(always)]
    pub(super) fn with_capacity(row_count: usize, byte_count: usize) -> Self {
        Self {
            values: Column::with_capacity(row_count, byte_count),
            rows: Vec::with_capacity(row_count),
            failures: Vec::new(),
            row: 0,
            extra: Vec::new(),
            wrappers: Vec::new(),
            wrapper_bytes: Vec::new(),
            request: None,
        }
    }

    /// Runs `handler` for `row`, notes its failure, and says whether it succeeded.
    #[inline(always)]
    pub(super) fn handle(&mut self, row: Row<'_>, handler: impl FnOnce(&mut Self) -> Fallible) -> bool {
        self.row = row.index as u32;
        handler(self).map_err(|message| self.failures.push(Failure { row: self.row, message })).is_ok()
    }

    #[inline(always)]
    pub(super) fn get_values(&self) -> &Column {
        &self.values
    }

    #[inline(always)]
    pub(super) fn clear_values(&mut self) {
        self.values.data.clear();
        self.values.ends.clear();
        self.rows.clear();
    }

    /// Adds the output that `write` appends.
    #[inline(always)]
    pub(crate) fn push(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Fallible) -> Fallible {
        self.values.push(write)?;
        self.rows.push(self.row);
        if !self.wrappers.is_empty() {
            self.fill_extra();
        }
        Ok(())
    }

    /// Emits `output`, and gives each of its records the cell made of `parts`, unless an inner wrapper has its own.
    pub fn with(&mut self, extra: Extra, parts: &[&[u8]], output: impl Emit) -> Fallible {
        let start = self.wrapper_bytes.len();
        for part in parts {
            self.wrapper_bytes.extend_from_slice(part);
        }
        self.wrappers.push((extra, start..self.wrapper_bytes.len()));
        let result = output.emit(self);
        self.wrappers.pop();
        self.wrapper_bytes.truncate(start);
        result
    }

    fn fill_extra(&mut self) {
        let outputs = self.rows.len();
        for (extra, range) in self.wrappers.iter().rev() {
            let index = self.extra.iter().position(|(other, _)| other == extra).unwrap_or_else(|| {
                self.extra.push((*extra, Column::EMPTY));
                self.extra.len() - 1
            });
            let column = &mut self.extra[index].1;
            if column.len() < outputs {
                column.pad(outputs - 1);
                column.data.extend_from_slice(&self.wrapper_bytes[range.clone()]);
                column.end_cell();
            }
        }
    }

    pub(crate) fn ask(&mut self, request: Request) -> Fallible {
        match self.request.replace(request) {
            None => Ok(()),
            Some(_) => Err("a record can make only one request at a time".to_owned()),
        }
    }

    /// The request that the current row made.
    pub(super) fn take_request(&mut self) -> Fallible<Option<Request>> {
        match self.request.take() {
            Some(_) if self.rows.last() == Some(&self.row) => {
                Err("a lookup handler gives either records or a request, not both".to_owned())
            }
            request => Ok(request),
        }
    }

    #[inline(always)]
    pub(super) fn finish(self) -> Outputs {
        let outputs = self.rows.len();
        let named = |(extra, mut cells): (Extra, Column)| {
            cells.pad(outputs);
            NamedColumn { name: extra.name().to_owned(), cells }
        };
        let extra = (!self.extra.is_empty()).then(|| self.extra.into_iter().map(named).collect());
        Outputs { records: Records { values: self.values, extra }, rows: self.rows, failures: self.failures }
    }
}
