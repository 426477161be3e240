//! The inputs and the result of layout detection.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::split::{Splitter, StreamLayout};
use crate::formats::csv::{CsvLayout, DecimalMark};

/// The first decoded bytes of a stream.
#[derive(Clone, Copy)]
pub struct StreamHead<'a> {
    pub name: &'a str,
    pub text: &'a [u8],
    /// No more text will arrive before the layout is needed.
    pub is_final: bool,
    /// More text may be slow to arrive, so no record should wait for the next.
    pub is_live: bool,
}

impl StreamHead<'_> {
    /// Rejects UTF-16 that has no byte order mark.
    pub fn check_not_utf16(self) -> anyhow::Result<()> {
        anyhow::ensure!(
            !self.text.iter().take(2).any(|&byte| byte == 0),
            "{} is not UTF-8 text; if it is UTF-16, set the source's `encoding` to \"utf-16le\" or \"utf-16be\"",
            self.name
        );
        Ok(())
    }
}

/// A source's settings, resolved. `None` leaves a property to detection.
#[derive(Clone)]
pub struct DetectionOptions {
    /// The source sets `format`, as opposed to taking it from an extension or a default.
    pub is_format_explicit: bool,
    /// A layout with no columns, whose `options` hold the quote, escape and comment characters and the null values.
    pub dialect: CsvLayout,
    pub is_quote_explicit: bool,
    pub separator: Option<u8>,
    pub decimal: Option<DecimalMark>,
    pub header_line: Option<u64>,
    pub columns: Option<Vec<String>>,
    pub non_data_rows: NonDataRows,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NonDataRows {
    /// The row becomes an error record.
    Error,
    /// The row is dropped.
    Skip,
    /// The row is data.
    Keep,
}

pub struct Detection {
    pub splitter: Splitter,
    /// The offset in [`StreamHead::text`] at which `splitter` starts, after any header.
    pub start_offset: usize,
}

impl Detection {
    pub fn at_start(layout: StreamLayout) -> Self {
        Self { splitter: Splitter::new(layout, 1), start_offset: 0 }
    }
}
