//! Cuts a row into cells.

use super::formula::unescape_formula;
use super::layout::{CsvLayout, CsvOptions};
use crate::formats::checks::check_utf8;
use crate::formats::error::{Result, ValueError};
use crate::formats::simd::{WIDTH, Window};

/// The cells of one row. A quote counts only at the start of a cell, as it does for spreadsheets.
#[derive(Default)]
pub struct Cells {
    /// Where each cell ends. The next starts one byte later.
    ends: Vec<usize>,
    /// The decoded cells. Empty for a row that needs no decoding, whose cells are read in place.
    unquoted: Vec<u8>,
    /// The indices of the cells that are one of `null_values`, ascending. Those cells are empty.
    null_indices: Vec<usize>,
}

/// The kinds of byte in a row that may need more work than splitting.
#[derive(Clone, Copy)]
struct SpecialBytes {
    has_quote: bool,
    has_apostrophe: bool,
    has_non_ascii: bool,
}

impl Cells {
    /// Splits a row, and checks it against its header.
    #[inline]
    pub(in crate::formats) fn read(&mut self, row: &[u8], layout: &CsvLayout) -> Result<()> {
        let special_bytes = self.find_separators(row, layout.separator);
        if special_bytes.has_non_ascii {
            check_utf8(row).map_err(|error| {
                ValueError::new(format_args!("{error}; set the source's `encoding`, for example to \"windows-1252\""))
            })?;
        }
        self.decode_if_needed(row, layout, special_bytes)?;
        if self.ends.len() == layout.columns.len() { Ok(()) } else { self.check_cell_count(row, layout) }
    }

    fn check_cell_count(&mut self, row: &[u8], layout: &CsvLayout) -> Result<()> {
        let (cell_count, column_count) = (self.ends.len(), layout.columns.len());
        let expected_count = if cell_count < column_count { layout.get_data_columns().len() } else { column_count };
        // Spreadsheets pad rows with empty cells when some other row is longer.
        if cell_count < expected_count || (column_count..cell_count).any(|index| !self.get(row, index).is_empty()) {
            let hint = match row {
                [b'#', ..] => "; if it is a comment, set the source's `comment`",
                _ if layout.options.escape.is_none() && row.contains(&b'\\') => {
                    "; if a backslash escapes the next character, set the source's `escape`"
                }
                _ if !self.unquoted.is_empty() && row.contains(&b'"') => {
                    "; if quotes are plain text, set the source's `quote` to \"\""
                }
                _ => "",
            };
            let cause = format!("the row has {cell_count} cells, but the header has {expected_count}{hint}");
            return Err(ValueError::new(cause));
        }
        if cell_count < column_count && self.unquoted.is_empty() {
            self.unquoted.extend(row.iter().chain([&layout.separator]));
        }
        (cell_count..column_count).for_each(|_| self.end_cell(layout.separator));
        Ok(())
    }

    pub fn split(&mut self, row: &[u8], layout: &CsvLayout) -> Result<()> {
        let special_bytes = self.find_separators(row, layout.separator);
        self.decode_if_needed(row, layout, special_bytes)
    }

    /// Splits `row` at every `separator`, as if it had no quotes. Cells are too short for `memchr`.
    #[inline(always)]
    fn find_separators(&mut self, row: &[u8], separator: u8) -> SpecialBytes {
        self.ends.clear();
        self.null_indices.clear();
        self.unquoted.clear();
        let (mut quotes, mut apostrophes, mut non_ascii, mut offset) = (0, 0, 0, 0);
        while offset < row.len() {
            // The last window may overlap the one before it.
            let start = offset.min(row.len().saturating_sub(WIDTH));
            let window = Window::of(&row[start..]).unwrap_or_else(|| Window::padded(row));
            quotes |= window.find_byte(b'"');
            apostrophes |= window.find_byte(b'\'');
            non_ascii |= window.find_non_ascii();
            let mut separators = window.find_byte(separator) >> (offset - start);
            while separators != 0 {
                self.ends.push(offset + separators.trailing_zeros() as usize);
                separators &= separators - 1;
            }
            offset += WIDTH;
        }
        if separator == 0 {
            // The padding of a short row is zeros.
            self.ends.retain(|&end| end < row.len());
        }
        self.ends.push(row.len());
        SpecialBytes { has_quote: quotes != 0, has_apostrophe: apostrophes != 0, has_non_ascii: non_ascii != 0 }
    }

    #[inline(always)]
    fn decode_if_needed(&mut self, row: &[u8], layout: &CsvLayout, special_bytes: SpecialBytes) -> Result<()> {
        let options = &layout.options;
        let is_plain = options.quote == Some(b'"')
            && options.escape.is_none()
            && options.null_values.is_empty()
            && !special_bytes.has_quote
            && !(special_bytes.has_apostrophe && self.iter(row).any(|cell| cell.starts_with(b"'")));
        if is_plain { Ok(()) } else { self.decode_cells(row, layout) }
    }

    fn decode_cells(&mut self, mut rest: &[u8], layout: &CsvLayout) -> Result<()> {
        let (separator, options) = (layout.separator, &layout.options);
        self.ends.clear();
        loop {
            let start = self.unquoted.len();
            rest = match rest {
                [first, inside @ ..] if Some(*first) == options.quote => self.decode_quoted(inside, *first, layout)?,
                _ => self.copy_until(rest, separator, layout),
            };
            let cell = &self.unquoted[start..];
            if options.null_values.iter().any(|value| value.as_bytes() == cell.trim_ascii()) {
                self.null_indices.push(self.ends.len());
                self.unquoted.truncate(start);
            } else if options.escape_formulas && unescape_formula(cell).len() < cell.len() {
                self.unquoted.remove(start);
            }
            self.end_cell(separator);
            match rest {
                [_, after_separator @ ..] => rest = after_separator,
                [] => return Ok(()),
            }
        }
    }

    /// Decodes a cell from after its opening quote. Returns the rest of the row, from the next separator.
    fn decode_quoted<'a>(&mut self, mut rest: &'a [u8], quote: u8, layout: &CsvLayout) -> Result<&'a [u8]> {
        let create_error = |problem: &str| {
            ValueError::new(format_args!(
                "{problem}; set the source's `quote` to \"\" if quotes are plain text, or its `escape` to '\\' if a \
                 backslash escapes them"
            ))
        };
        loop {
            match self.copy_until(rest, quote, layout) {
                [] => return Err(create_error("a quote is never closed")),
                [_, second, after @ ..] if *second == quote => {
                    self.unquoted.push(quote);
                    rest = after;
                }
                [_, after @ ..] => {
                    let space_count =
                        after.iter().take_while(|&&byte| byte == b' ' && byte != layout.separator).count();
                    return match after.get(space_count) {
                        Some(&next) if next != layout.separator => Err(create_error("text follows a closing quote")),
                        _ => Ok(&after[space_count..]),
                    };
                }
            }
        }
    }

    /// Decodes `rest` up to the first `delimiter` that is not escaped. Returns the rest of the row, from there.
    #[inline]
    fn copy_until<'a>(&mut self, mut rest: &'a [u8], delimiter: u8, layout: &CsvLayout) -> &'a [u8] {
        let CsvOptions { quote, escape, .. } = layout.options;
        loop {
            let stop = escape.unwrap_or(delimiter);
            let length = rest.iter().position(|&byte| byte == delimiter || byte == stop).unwrap_or(rest.len());
            self.unquoted.extend_from_slice(&rest[..length]);
            let is_special = |byte: u8| [stop, layout.separator, b'\n', b'\r'].contains(&byte) || Some(byte) == quote;
            let (literal, after) = match &rest[length..] {
                end @ [first, ..] if *first == delimiter => return end,
                [] => return &[],
                [_, next, after @ ..] if is_special(*next) => (next, after),
                // `\N` and `C:\data` keep their backslash.
                [escape, after @ ..] => (escape, after),
            };
            self.unquoted.push(*literal);
            rest = after;
        }
    }

    fn end_cell(&mut self, separator: u8) {
        self.ends.push(self.unquoted.len());
        self.unquoted.push(separator);
    }

    /// Whether the cell at `index` is one of `null_values`.
    #[inline]
    pub(in crate::formats) fn is_null(&self, index: usize) -> bool {
        self.null_indices.binary_search(&index).is_ok()
    }

    /// A cell of `row`, which must be the row that was last split.
    #[inline(always)]
    pub fn get<'a>(&'a self, row: &'a [u8], index: usize) -> &'a [u8] {
        let start = if index == 0 { 0 } else { self.ends[index - 1] + 1 };
        let text = if self.unquoted.is_empty() { row } else { &self.unquoted };
        &text[start..self.ends[index]]
    }

    pub fn iter<'a>(&'a self, row: &'a [u8]) -> impl ExactSizeIterator<Item = &'a [u8]> {
        (0..self.ends.len()).map(move |index| self.get(row, index))
    }
}
