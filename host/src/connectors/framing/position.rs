//! Positions in a stream from which framing can resume.

use serde::{Deserialize, Serialize};

use crate::formats::framing::split::StreamLayout;
use crate::record::RawBatch;

/// The length and checksum of a stream's first bytes, after decoding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PrefixChecksum {
    pub length: u64,
    crc: u32,
}

impl PrefixChecksum {
    pub fn extend_with(self, text: &[u8]) -> Self {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.crc);
        hasher.update(text);
        Self { length: self.length + text.len() as u64, crc: hasher.finalize() }
    }
}

/// The end of a record, before its line ending, which may not have been written yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StreamPosition {
    pub prefix: PrefixChecksum,
    pub line: u64,
    /// The prefix's length is not an offset in the stream's own bytes.
    pub is_transcoded: bool,
    pub layout: StreamLayout,
    pub allowed_suffix: AllowedSuffix,
}

impl StreamPosition {
    /// The position in a file that is not a stream of text. `checksum` identifies the whole file.
    pub fn at_row(checksum: PrefixChecksum, row_count: u64) -> Self {
        let (layout, allowed_suffix) = (StreamLayout::Text, AllowedSuffix::Nothing);
        Self { prefix: checksum, line: row_count, is_transcoded: false, layout, allowed_suffix }
    }
}

/// The bytes that may follow a record without changing it. It matters for a record that ended at the end of the stream.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum AllowedSuffix {
    Any,
    LineEnding,
    Nothing,
}

impl AllowedSuffix {
    pub fn allows(self, next: u8) -> bool {
        self == Self::Any || (self == Self::LineEnding && matches!(next, b'\n' | b'\r'))
    }
}

/// Computes the position after any row of one batch, on demand.
#[derive(Clone)]
pub struct PositionIndex {
    /// The position at `origin` in the batch's data. Its line and layout belong to no row.
    pub start: StreamPosition,
    pub origin: usize,
    pub last_row_prefix: PrefixChecksum,
    /// For rows that do not simply end where their span does, on the line where they began. Ascending.
    pub ends: Vec<RowEnd>,
}

#[derive(Clone)]
pub struct RowEnd {
    pub row: usize,
    pub at: usize,
    pub line: u64,
    pub layout: StreamLayout,
    pub allowed_suffix: AllowedSuffix,
}

impl PositionIndex {
    pub fn get_position_after(&self, raw_batch: &RawBatch, row: usize) -> StreamPosition {
        self.build_position(raw_batch, row, |at| self.start.prefix.extend_with(&raw_batch.data[self.origin..at]))
    }

    /// After the last row, whose prefix the framer has already computed.
    pub fn get_last_position(&self, raw_batch: &RawBatch) -> StreamPosition {
        self.build_position(raw_batch, raw_batch.rows.len() - 1, |_| self.last_row_prefix)
    }

    fn build_position(
        &self,
        raw_batch: &RawBatch,
        row: usize,
        prefix_at: impl FnOnce(usize) -> PrefixChecksum,
    ) -> StreamPosition {
        let Ok(index) = self.ends.binary_search_by_key(&row, |end| end.row) else {
            let frame = &raw_batch.rows[row];
            return StreamPosition {
                prefix: prefix_at(frame.span.end as usize),
                line: frame.number,
                ..self.start.clone()
            };
        };
        let RowEnd { at, line, layout, allowed_suffix, .. } = self.ends[index].clone();
        StreamPosition { prefix: prefix_at(at), line, layout, allowed_suffix, ..self.start }
    }
}
