//! The first rows of a CSV stream under one candidate separator, and which of them is the header.

use std::sync::Arc;

use super::cell_kind::CellKind;
use super::options::StreamHead;
use super::split::{Splitter, StreamLayout};
use crate::formats::csv::{Cells, CsvLayout};

const SAMPLE_ROWS: usize = 20;
const SAMPLE_BYTES: usize = 64 << 10;
/// As many as a spreadsheet has.
pub const MAX_COLUMNS: usize = 16_384;
const NULL_MARKERS: [&str; 8] = ["na", "n/a", "nan", "null", "none", "\\n", "-", "?"];

pub struct Row {
    pub cells: Vec<Vec<u8>>,
    /// Why its quotes are invalid. `cells` then ignores quotes.
    pub error: Option<String>,
    pub line: u64,
    pub last_line: u64,
    /// The index in the text after its last byte.
    pub end: usize,
    /// A space follows its first separator, as in a sentence.
    is_prose: bool,
}

impl Row {
    /// The number of cells, without the empty ones with which spreadsheets pad a row.
    pub fn get_width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    fn get_kind(&self, column: usize) -> CellKind {
        self.cells.get(column).map_or(CellKind::Empty, |cell| CellKind::classify(cell))
    }

    fn list_numeric_columns(&self) -> impl Iterator<Item = usize> {
        (0..self.cells.len()).filter(|&column| self.get_kind(column).is_numeric())
    }

    fn is_text(&self) -> bool {
        self.list_numeric_columns().next().is_none()
    }

    fn parse_integer(&self, column: usize) -> Option<u32> {
        str::from_utf8(self.cells.get(column)?).ok()?.parse().ok()
    }

    /// Whether its numbers could be column names above the row `below`: years, or a sequence such as `id,1,2,3`.
    fn has_numeric_names(&self, below: &Row) -> bool {
        let columns: Vec<_> = self.list_numeric_columns().collect();
        let is_year = |row: &Row, column| row.parse_integer(column).is_some_and(|year| (1800..=2200).contains(&year));
        let start = u32::from(self.parse_integer(0) != Some(0));
        let is_sequence =
            columns.iter().zip(start..).all(|(&column, number)| self.parse_integer(column) == Some(number));
        (columns.iter().all(|&column| is_year(self, column)) && !columns.iter().all(|&column| is_year(below, column)))
            || (is_sequence && columns.len() > 1 && (start == 0 || columns[0] > 0))
    }
}

pub struct Sample {
    pub separator: u8,
    pub rows: Vec<Row>,
}

pub fn is_full(rows: &[Row]) -> bool {
    rows.len() == SAMPLE_ROWS || (rows.len() > 2 && rows.last().is_some_and(|row| row.end > SAMPLE_BYTES))
}

impl Sample {
    pub fn read(head: StreamHead, separator: u8, dialect: &CsvLayout, first_line: u64) -> Self {
        let layout = Arc::new(CsvLayout { separator, ..dialect.clone() });
        let mut splitter = Splitter::new(StreamLayout::Csv(layout.clone()), 1);
        let mut sample = Self { separator, rows: Vec::new() };
        let mut cells = Cells::default();
        let (text, mut end) = (head.text, 0);
        while !is_full(&sample.rows)
            && let Some(start) = splitter.find_start(&text[end..]).map(|gap| end + gap)
        {
            let line = splitter.line;
            let Some(length) = splitter.find_end(&text[start..]).or(head.is_final.then(|| text.len() - start)) else {
                break;
            };
            end = start + length;
            let row = &text[start..end];
            if line >= first_line && !splitter.layout.is_blank(row) {
                let error = cells.split(row, &layout).err().map(|error| error.to_string());
                let cells: Vec<_> = match error {
                    None => cells.iter(row).take(MAX_COLUMNS + 1).collect(),
                    Some(_) => row.split(|&byte| byte == separator).take(MAX_COLUMNS + 1).collect(),
                };
                let cells = cells.into_iter().map(|cell| cell.trim_ascii().to_vec()).collect();
                let is_prose = memchr::memchr(separator, row).is_some_and(|index| row.get(index + 1) == Some(&b' '));
                sample.rows.push(Row { cells, error, line, last_line: splitter.line, end, is_prose });
            }
        }
        sample
    }

    /// The median width of the last three rows.
    fn get_data_width(&self) -> usize {
        let mut widths: Vec<_> = self.rows.iter().rev().take(3).map(Row::get_width).collect();
        widths.sort_unstable();
        widths[widths.len() / 2]
    }

    /// The first row that is as wide as the data, or lacks only its last few names. If it has numbers, the first row.
    pub fn find_header(&self) -> usize {
        let data_width = self.get_data_width();
        let is_wide = |index: &usize| {
            let row = &self.rows[*index];
            let has_most_names = row.cells.len() >= data_width && row.get_width() * 2 > data_width;
            row.error.is_none()
                && (row.get_width() >= data_width || (has_most_names && !self.is_text_above_numbers(index + 1, 1)))
        };
        let is_title = |row: &Row| row.error.is_none() || row.get_width() < data_width;
        let index = (0..self.rows.len() - 1).find(is_wide);
        index.filter(|&index| self.rows[index].is_text() && self.rows[..index].iter().all(is_title)).unwrap_or(0)
    }

    /// Whether the row at `index` has only text, and has a word in a column of at least `min_row_count` numbers.
    fn is_text_above_numbers(&self, index: usize, min_row_count: usize) -> bool {
        let Some((row, below)) = self.rows.get(index..).and_then(<[Row]>::split_first) else { return false };
        let is_word = |cell: &[u8]| {
            !cell.is_empty() && !NULL_MARKERS.iter().any(|marker| cell.eq_ignore_ascii_case(marker.as_bytes()))
        };
        let is_numeric_column = |column: usize| {
            let mut kinds = below.iter().map(|row| row.get_kind(column)).filter(|kind| *kind != CellKind::Empty);
            kinds.clone().count() >= min_row_count && kinds.all(CellKind::is_numeric)
        };
        row.is_text() && row.cells.iter().enumerate().any(|(column, cell)| is_word(cell) && is_numeric_column(column))
    }

    /// Higher for a separator that gives more rows the header's number of cells.
    pub fn get_score(&self, header_index: usize) -> (bool, usize, usize, bool) {
        let cell_count = self.rows[header_index].cells.len();
        let match_count = self.rows.iter().filter(|row| row.error.is_none() && row.cells.len() == cell_count).count();
        (cell_count > 1 && match_count > 0, match_count, cell_count, cell_count == 1 && self.separator == b',')
    }

    /// Whether the first row is one cell above a table, though another separator makes one column of all rows.
    pub fn is_title_above_table(&self) -> bool {
        let [first, below @ ..] = &self.rows[..] else { return false };
        let table = &below[below.len().saturating_sub(3)..];
        let is_decimal = |row: &Row| row.cells.len() == 2 && row.list_numeric_columns().count() == 2;
        let is_decimal_column =
            self.separator == b',' && !first.cells[0].contains(&b' ') && below.iter().all(is_decimal);
        table.len() > 1
            && table
                .iter()
                .all(|row| row.error.is_none() && row.cells.len() > 1 && row.cells.len() == table[0].cells.len())
            && !is_decimal_column
    }

    /// Why the row at `index` may not be the header, and the settings that decide it.
    pub fn describe_header_ambiguity(&self, index: usize, null_values: &[String]) -> Option<String> {
        let (header, next) = (&self.rows[index], self.rows.get(index + 1)?);
        let (width, data_width) = (header.get_width(), self.get_data_width());
        let choose_between = |upper: &Row, lower: &Row| {
            Some(format!(
                "line {} or line {} could be the header; set the source's `header_line`, and `columns` to replace a row of units",
                upper.line, lower.line
            ))
        };
        if let Some(above) = self.rows[..index].last()
            && above.last_line + 1 == header.line
            && !above.cells[0].starts_with(b"#")
            && (above.get_width() > 1 || (header.is_prose && next.is_prose))
            && !self.is_text_above_numbers(index, 1)
        {
            return choose_between(above, header);
        }
        let is_padded_title = header.cells.len() >= data_width && width * 2 <= data_width && width + 1 < data_width;
        let has_numeric_names = self.rows.get(index + 2).is_some_and(|below| next.has_numeric_names(below));
        let has_null = next.cells.iter().any(|cell| null_values.iter().any(|value| value.as_bytes() == cell));
        let is_second_header = next.cells.len() >= width && next.cells != header.cells && !has_null;
        if is_padded_title
            || (width < data_width && has_numeric_names)
            || (is_second_header && self.is_text_above_numbers(index + 1, 2))
        {
            return choose_between(header, next);
        }
        let is_like_next = |column| next.get_kind(column) == header.get_kind(column);
        let is_data =
            !header.is_text() && header.list_numeric_columns().all(is_like_next) && !header.has_numeric_names(next);
        is_data.then(|| {
            format!(
                "line {0} looks like data; set the source's `columns` if there is no header, or `header_line` to {0}",
                header.line
            )
        })
    }
}
