//! What a source reads: records that are framed, but not yet decoded.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Column, Micros, SourceSplit};
use crate::formats::Format;

/// Consecutive records of one split. Workers decode it, a few rows or all at a time.
#[derive(Debug, Serialize, Deserialize)]
pub struct RawBatch {
    pub split: Arc<SourceSplit>,
    pub format: Format,
    /// The bytes as they were read, so that framing copies nothing.
    #[serde(with = "serde_bytes")]
    pub data: Vec<u8>,
    pub rows: Vec<Frame>,
    /// Rows that the source could not read, ascending, each with the cause. They become error records.
    pub faults: Vec<(u32, String)>,
    /// For sources whose messages carry more than a value.
    pub envelopes: Option<Envelopes>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame {
    /// The value's range in the batch's data, with no line ending.
    pub span: Range<u32>,
    /// Its line or offset.
    pub number: u64,
}

/// One entry in each for every row.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Envelopes {
    pub keys: Column,
    /// As in [`super::Record::headers`].
    pub headers: Column,
    pub times: Vec<Option<Micros>>,
    pub tombstones: Vec<bool>,
    /// Feedback rounds. Empty except for a cluster's internal topic, whose batches are never logged.
    #[serde(skip)]
    pub rounds: Vec<u32>,
}

impl RawBatch {
    /// Drops the first rows.
    pub fn skip(&mut self, rows: usize) {
        let (rows, all) = (rows.min(self.rows.len()), self.rows.len());
        self.rows.drain(..rows);
        self.faults.retain_mut(|(row, _)| row.checked_sub(rows as u32).map(|shifted| *row = shifted).is_some());
        if let Some(Envelopes { keys, headers, times, tombstones, rounds }) = &mut self.envelopes {
            (*keys, *headers) = (keys.slice(rows..all), headers.slice(rows..all));
            times.drain(..rows);
            tombstones.drain(..rows);
            rounds.drain(..rows.min(rounds.len()));
        }
    }

    #[inline]
    pub fn value(&self, row: usize) -> &[u8] {
        let span = &self.rows[row].span;
        &self.data[span.start as usize..span.end as usize]
    }
}
