//! A CSV file's header and dialect, and their stored form.

use std::fmt;

use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::formula::needs_escape;
use super::number::{DecimalMark, Style};
use crate::formats::column_name::find_column;

/// In the stored separator, which is ASCII, this bit says that `options` follows `decimals`.
const HAS_OPTIONS: u8 = 0x80;

/// A CSV file's header and dialect.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct CsvLayout {
    pub columns: Vec<String>,
    pub separator: u8,
    /// For each column, its decimal mark if that is known. Otherwise each number must show it for itself.
    pub decimals: Vec<Option<DecimalMark>>,
    #[serde(default, skip_serializing_if = "CsvOptions::is_default")]
    pub options: CsvOptions,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CsvOptions {
    pub quote: Option<u8>,
    /// Makes a following quote, separator, line break or escape character literal.
    pub escape: Option<u8>,
    /// A line that starts with it is not a row.
    pub comment: Option<u8>,
    pub null_values: Vec<String>,
    /// An apostrophe before a formula is an escape, and not part of the cell.
    pub escape_formulas: bool,
    /// How many of the last columns had neither a name nor data in the first rows. A row need not have them.
    pub padding_column_count: usize,
}

impl Default for CsvOptions {
    fn default() -> Self {
        Self {
            quote: Some(b'"'),
            escape: None,
            comment: None,
            null_values: Vec::new(),
            escape_formulas: true,
            padding_column_count: 0,
        }
    }
}

impl CsvOptions {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

impl Serialize for CsvLayout {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { columns, separator, decimals, options } = self;
        if serializer.is_human_readable() {
            Self::serialize(self, serializer)
        } else if options.is_default() {
            (columns, separator, decimals).serialize(serializer)
        } else {
            (columns, separator | HAS_OPTIONS, decimals, options).serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for CsvLayout {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            Self::deserialize(deserializer)
        } else {
            deserializer.deserialize_tuple(4, StoredLayoutVisitor)
        }
    }
}

struct StoredLayoutVisitor;

impl<'de> Visitor<'de> for StoredLayoutVisitor {
    type Value = CsvLayout;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a CSV layout")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut fields: A) -> Result<CsvLayout, A::Error> {
        let missing = |index| de::Error::invalid_length(index, &self);
        let columns = fields.next_element()?.ok_or_else(|| missing(0))?;
        let separator: u8 = fields.next_element()?.ok_or_else(|| missing(1))?;
        let decimals = fields.next_element()?.ok_or_else(|| missing(2))?;
        let options = match separator & HAS_OPTIONS {
            0 => CsvOptions::default(),
            _ => fields.next_element()?.ok_or_else(|| missing(3))?,
        };
        Ok(CsvLayout { columns, separator: separator & !HAS_OPTIONS, decimals, options })
    }
}

impl CsvLayout {
    /// With commas between cells, and decimal points.
    pub fn new(columns: Vec<String>) -> Self {
        Self {
            decimals: vec![Some(DecimalMark::Point); columns.len()],
            columns,
            separator: b',',
            options: CsvOptions::default(),
        }
    }

    /// The row that reads back as exactly these cells, with no line ending.
    pub fn row(&self, cells: &[String]) -> Vec<u8> {
        let mut row = Vec::new();
        for (index, cell) in cells.iter().enumerate() {
            if index > 0 {
                row.push(self.separator);
            }
            put_dialect_cell(cell.as_bytes(), self, &mut row);
        }
        row
    }

    /// Returns the number style of the column at `column_index`.
    #[inline(always)]
    pub(in crate::formats) fn get_style(&self, column_index: usize) -> Style {
        let detected_mark = self.decimals.get(column_index).copied().flatten();
        // Spreadsheets separate cells with semicolons where the comma is the decimal mark.
        let default_mark = if self.separator == b';' { DecimalMark::Comma } else { DecimalMark::Point };
        Style { mark: detected_mark.unwrap_or(default_mark), is_certain: detected_mark.is_some() }
    }

    /// The columns that every row has.
    #[inline]
    pub fn get_data_columns(&self) -> &[String] {
        &self.columns[..self.columns.len().saturating_sub(self.options.padding_column_count)]
    }

    /// Whether `cell` is an empty cell of a padding column, which is not a field of its row.
    #[inline]
    pub fn is_padding(&self, column: usize, cell: &[u8]) -> bool {
        cell.is_empty() && column >= self.get_data_columns().len()
    }

    /// The column for a field, by its exact name or else ignoring case, spaces, `_` and `-`.
    pub fn column(&self, name: &str) -> Option<usize> {
        find_column(&self.columns, name)
    }
}

/// Appends the cell that `layout` reads as `text`.
fn put_dialect_cell(text: &[u8], layout: &CsvLayout, out: &mut Vec<u8>) {
    let CsvOptions { quote, escape, escape_formulas, .. } = layout.options;
    let is_special = |byte: u8| [Some(layout.separator), Some(b'\n'), Some(b'\r'), quote, escape].contains(&Some(byte));
    let enclosing_quote = quote.filter(|_| escape.is_none() && text.iter().copied().any(is_special));
    out.extend(enclosing_quote);
    out.extend((escape_formulas && text.starts_with(b"'") && needs_escape(text)).then_some(b'\''));
    for &byte in text {
        out.extend(escape.filter(|_| is_special(byte)).or(enclosing_quote.filter(|&quote| quote == byte)));
        out.push(byte);
    }
    out.extend(enclosing_quote);
}
