//! Values as CSV rows that are safe to open in a spreadsheet.

use std::ops::Range;
use std::sync::Arc;

use super::converter::Converter;
use crate::formats::checks::check_utf8;
use crate::formats::column_name::find_column;
use crate::formats::csv::{needs_escape, unescape_formula};
use crate::formats::error::{Result, ValueError};
use crate::formats::format::Format;
use crate::formats::json::{Reader, Scratch, is_plain, write_json_string};
use crate::formats::schema::{Field, Schema};
use crate::formats::short::{append, same_bytes};
use crate::formats::typed;

/// The one column of values that have no fields.
const DEFAULT_COLUMN: &str = "value";

pub struct CsvWriter {
    members: Members,
    /// The type of the values, if it is a struct whose fields are the columns. Those are written with no JSON object between.
    row_type: Option<Arc<Schema>>,
    columns: Vec<String>,
    separator: u8,
    escape_formulas: bool,
    /// The row's cells in the order of the value's fields, and each column's span in them.
    cells: Vec<u8>,
    spans: Vec<Option<Range<usize>>>,
    scratch: Scratch,
}

impl CsvWriter {
    pub fn new(from: &Format, columns: &[String], separator: u8) -> Self {
        let (cells, spans, scratch) = Default::default();
        let row_type = match from {
            Format::Typed(schema) if let Schema::Struct(shape) = &**schema => {
                let has_same_names = shape.fields.iter().map(|field| &field.name).eq(columns);
                // A number must not contain the separator.
                (has_same_names && b",;\t|".contains(&separator)).then(|| schema.clone())
            }
            _ => None,
        };
        Self {
            members: Members::new(from),
            row_type,
            columns: columns.to_vec(),
            separator,
            escape_formulas: true,
            cells,
            spans,
            scratch,
        }
    }

    /// The text for which `cell` is written when formulas are escaped.
    pub fn unescape_cell(cell: &[u8]) -> &[u8] {
        unescape_formula(cell)
    }

    pub fn with_escape_formulas(self, escape_formulas: bool) -> Self {
        Self { escape_formulas, ..self }
    }

    /// Appends one row and its newline. A column with no field is left empty, and a field with no column is an error.
    pub fn write(&mut self, value: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let Self { members, row_type, columns, separator, escape_formulas, cells, spans, scratch } = self;
        if let Some(Schema::Struct(shape)) = row_type.as_deref() {
            let (start, reader) = (out.len(), typed::Reader::new(value, scratch));
            let result = put_typed_row(reader, &shape.fields, *separator, *escape_formulas, cells, out);
            return result.inspect_err(|_| out.truncate(start));
        }
        cells.clear();
        spans.clear();
        spans.resize(columns.len(), None);
        let mut next = 0;
        members.each(value, |name, json| {
            let column = match columns.get(next) {
                Some(column) if same_bytes(column.as_bytes(), name) => Some(next),
                _ => find_column(columns, &String::from_utf8_lossy(name)),
            };
            let Some(column) = column.filter(|&column| spans[column].is_none()) else {
                let cause = format!("has no CSV column of its own; the columns are: {}", columns.join(", "));
                return Err(ValueError::new(cause).in_field(name));
            };
            let start = cells.len();
            put_json(json, *separator, *escape_formulas, scratch, cells)?;
            spans[column] = Some(start..cells.len());
            next = column + 1;
            Ok(())
        })?;
        put_row(spans.iter(), *separator, out, |span, out| {
            append(&cells[span.clone().unwrap_or_default()], out);
        });
        Ok(())
    }
}

/// The header row and its newline.
pub fn csv_header(columns: &[String], separator: u8, escape_formulas: bool) -> Vec<u8> {
    let mut out = Vec::new();
    put_row(columns.iter(), separator, &mut out, |column, out| {
        put_text(column.as_bytes(), separator, escape_formulas, out)
    });
    out
}

/// The columns that a file needs for `value` and others like it.
pub fn columns_of(format: &Format, value: &[u8]) -> Result<Vec<String>> {
    match format {
        Format::Csv(layout) => return Ok(layout.get_data_columns().to_vec()),
        Format::Typed(schema) if let Schema::Struct(shape) = &**schema => {
            return Ok(shape.fields.iter().map(|field| field.name.clone()).collect());
        }
        _ => {}
    }
    let mut columns = Vec::new();
    Members::new(format).each(value, |name, _| {
        columns.push(String::from_utf8_lossy(name).into_owned());
        Ok(())
    })?;
    Ok(columns)
}

/// Takes values of any format apart into names and JSON.
struct Members {
    /// `None` for text and bytes, which are one cell.
    to_json: Option<Converter>,
    json: Vec<u8>,
    scratch: Scratch,
}

impl Members {
    fn new(from: &Format) -> Self {
        let to_json = (!matches!(from, Format::Text | Format::Bytes)).then(|| Converter::new(from, &Format::Json));
        Self { to_json, json: Vec::new(), scratch: Scratch::default() }
    }

    fn each(&mut self, value: &[u8], mut member: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        self.json.clear();
        match &mut self.to_json {
            Some(converter) => converter.convert(value, &mut self.json)?,
            None => check_utf8(value).map(|()| write_json_string(value, &mut self.json))?,
        }
        let mut reader = Reader::new(&self.json, &mut self.scratch)?;
        match reader.peek() {
            b'{' => reader.members(member)?,
            _ => member(DEFAULT_COLUMN.as_bytes(), reader.skip()?)?,
        }
        reader.finish()
    }
}

fn put_typed_row(
    mut reader: typed::Reader,
    fields: &[Field],
    separator: u8,
    escape_formulas: bool,
    json_buffer: &mut Vec<u8>,
    out: &mut Vec<u8>,
) -> Result<()> {
    let start = out.len();
    for (index, field) in fields.iter().enumerate() {
        if index > 0 {
            out.push(separator);
        }
        match &field.schema {
            Schema::String => reader.string().map(|text| put_text(text, separator, escape_formulas, out)),
            schema @ (Schema::U64 | Schema::I64 | Schema::F64) => typed::print(&mut reader, schema, out),
            schema => {
                json_buffer.clear();
                typed::print(&mut reader, schema, json_buffer)
                    .and_then(|()| put_json(json_buffer, separator, escape_formulas, reader.scratch, out))
            }
        }
        .map_err(|error| error.in_field(&field.name))?;
    }
    finish_row(start, separator, out);
    reader.finish()
}

/// Appends the cell for one valid JSON value.
#[inline]
fn put_json(json: &[u8], separator: u8, escape_formulas: bool, scratch: &mut Scratch, out: &mut Vec<u8>) -> Result<()> {
    match json {
        b"null" => {}
        [b'"', text @ .., b'"'] if is_plain(text) => put_text(text, separator, escape_formulas, out),
        [b'"', ..] => put_text(Reader::new(json, scratch)?.string()?, separator, escape_formulas, out),
        _ => put_cell("", json, separator, out),
    }
    Ok(())
}

fn put_row<T>(cells: impl Iterator<Item = T>, separator: u8, out: &mut Vec<u8>, put: impl Fn(T, &mut Vec<u8>)) {
    let start = out.len();
    for (index, cell) in cells.enumerate() {
        if index > 0 {
            out.push(separator);
        }
        put(cell, out);
    }
    finish_row(start, separator, out);
}

/// Ends the row that begins at `out[start]`.
#[inline]
fn finish_row(start: usize, separator: u8, out: &mut Vec<u8>) {
    // Readers skip a blank row, and `# ` starts a comment.
    let row = &out[start..];
    if row.starts_with(b"# ") || row.iter().all(|&byte| byte == separator || byte.is_ascii_whitespace()) {
        let first_cell_length = row.iter().position(|&byte| byte == separator).unwrap_or(row.len());
        out.insert(start + first_cell_length, b'"');
        out.insert(start, b'"');
    }
    out.push(b'\n');
}

#[inline]
fn put_text(text: &[u8], separator: u8, escape_formulas: bool, out: &mut Vec<u8>) {
    put_cell(if escape_formulas && needs_escape(text) { "'" } else { "" }, text, separator, out);
}

/// Whether each byte needs quotes. Any usual separator does, since a spreadsheet may split on another one than ours.
const NEEDS_QUOTES: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0);
    while byte < table.len() {
        table[byte] = matches!(byte as u8, b'"' | b',' | b';' | b'\t' | b'\n' | b'\r');
        byte += 1;
    }
    table
};

#[inline]
fn put_cell(prefix: &str, text: &[u8], separator: u8, out: &mut Vec<u8>) {
    if text.iter().any(|&byte| NEEDS_QUOTES[usize::from(byte)] | (byte == separator)) {
        return put_quoted_cell(prefix, text, out);
    }
    append(prefix.as_bytes(), out);
    append(text, out);
}

fn put_quoted_cell(prefix: &str, text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    out.extend(prefix.bytes());
    for piece in text.split_inclusive(|&byte| byte == b'"') {
        out.extend_from_slice(piece);
        if piece.ends_with(b"\"") {
            out.push(b'"');
        }
    }
    out.push(b'"');
}
