//! A row's cells as JSON strings, or as the types that a plugin declares.

use std::sync::Arc;

use smallvec::SmallVec;

use super::json_to_typed::{fill_missing, to_typed};
use crate::formats::csv::{Cells, CsvLayout, Style, put_number};
use crate::formats::error::{Result, ValueError, excerpt};
use crate::formats::json::{self, Scratch, write_json_string};
use crate::formats::schema::Schema;
use crate::formats::typed::wire;
use crate::formats::value::Value;

pub fn row_to_json(row: &[u8], cells: &Cells, layout: &CsvLayout, out: &mut Vec<u8>) {
    out.push(b'{');
    for (index, column) in layout.columns.iter().enumerate() {
        let cell = cells.get(row, index);
        if index > 0 {
            if layout.is_padding(index, cell) {
                continue;
            }
            out.push(b',');
        }
        write_json_string(column.as_bytes(), out);
        out.push(b':');
        if cell.is_empty() && cells.is_null(index) {
            out.extend_from_slice(b"null");
        } else {
            write_json_string(cell, out);
        }
    }
    out.push(b'}');
}

/// A type, matched with a header.
pub struct Binding {
    layout: Arc<CsvLayout>,
    schema: Arc<Schema>,
    /// For each field of a struct, the index and the number syntax of its column.
    columns: SmallVec<[Option<(usize, Style)>; 8]>,
}

impl Binding {
    pub fn new(layout: &Arc<CsvLayout>, schema: &Arc<Schema>) -> Self {
        let find_column = |name: &str| layout.column(name).map(|index| (index, layout.get_style(index)));
        let columns = match &**schema {
            Schema::Struct(shape) => shape.fields.iter().map(|field| find_column(&field.name)).collect(),
            _ => SmallVec::new(),
        };
        Self { layout: layout.clone(), schema: schema.clone(), columns }
    }

    pub fn layout(&self) -> &CsvLayout {
        &self.layout
    }

    pub fn to_typed(&self, row: &[u8], cells: &Cells, scratch: &mut Scratch, out: &mut Vec<u8>) -> Result<()> {
        let layout = &*self.layout;
        match &*self.schema {
            Schema::Struct(shape) => shape.fields.iter().zip(&self.columns).try_for_each(|(field, column)| {
                match column.map(|(index, style)| (cells.get(row, index), style)) {
                    Some(([], _)) | None if field.is_optional() => fill_missing(field, scratch, out),
                    Some((cell, style)) if field.has_time_parsers() => {
                        field.write_timestamps(Value::from_csv_cell(cell, style), out)
                    }
                    Some((cell, style)) => put_cell(cell, &field.schema, style, scratch, out),
                    None => Err(self.no_column()),
                }
                .map_err(|error| error.in_field(&field.name))
            }),
            Schema::Map(item) => {
                let is_field = |(column, _): &(usize, &String)| !layout.is_padding(*column, cells.get(row, *column));
                let mut fields = layout.columns.iter().enumerate().filter(is_field);
                wire::put_varint(fields.clone().count() as u64, out);
                fields.try_for_each(|(column, name)| {
                    wire::put_bytes(name.as_bytes(), out);
                    put_cell(cells.get(row, column), item, layout.get_style(column), scratch, out)
                        .map_err(|error| error.in_field(name))
                })
            }
            Schema::Json => wire::put_sized(out, |out| {
                row_to_json(row, cells, layout, out);
                Ok(())
            }),
            schema if layout.get_data_columns().len() == 1 => {
                put_cell(cells.get(row, 0), schema, layout.get_style(0), scratch, out)
            }
            schema => Err(ValueError::new(format_args!(
                "a row of {} cells cannot be read as one {schema}; declare a struct",
                layout.columns.len()
            ))),
        }
    }

    #[cold]
    fn no_column(&self) -> ValueError {
        let columns: Vec<_> = self.layout.columns.iter().take(30).map(|name| excerpt(name.as_bytes())).collect();
        ValueError::new(format_args!("is not among the CSV columns, which are: {}", columns.join(", ")))
    }
}

#[inline(always)]
pub fn put_cell(cell: &[u8], schema: &Schema, style: Style, scratch: &mut Scratch, out: &mut Vec<u8>) -> Result<()> {
    match schema {
        Schema::String => wire::put_bytes(cell, out),
        Schema::F32 | Schema::F64 | Schema::U64 | Schema::I64 => put_number(cell, schema, style, out)?,
        _ => put_other(cell, schema, style, scratch, out)?,
    }
    Ok(())
}

fn put_other(cell: &[u8], schema: &Schema, style: Style, scratch: &mut Scratch, out: &mut Vec<u8>) -> Result<()> {
    let trimmed = cell.trim_ascii();
    let is_among = |words: [&str; 3]| words.iter().any(|word| trimmed.eq_ignore_ascii_case(word.as_bytes()));
    match schema {
        Schema::Option(inner) => {
            let present = !(if **inner == Schema::String { cell } else { trimmed }).is_empty();
            out.push(present.into());
            if present {
                put_cell(cell, inner, style, scratch, out)?;
            }
        }
        Schema::Bool if is_among(["true", "yes", "1"]) => out.push(1),
        Schema::Bool if is_among(["false", "no", "0"]) => out.push(0),
        Schema::Json => wire::put_sized(out, |out| {
            if json::copy_checked(cell, scratch, out).is_err() {
                write_json_string(cell, out);
            }
            Ok(())
        })?,
        Schema::List(_) | Schema::Map(_) | Schema::Struct(_) | Schema::Enum(_)
            if matches!(trimmed.first(), Some(b'[' | b'{')) =>
        {
            to_typed(cell, schema, scratch, out)?;
        }
        Schema::Decimal(_) => put_number(cell, schema, style, out)?,
        _ if schema.integer_range().is_some() => put_number(cell, schema, style, out)?,
        _ => wire::put_text(trimmed, schema, out)?,
    }
    Ok(())
}
