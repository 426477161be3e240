//! The columns of a `columnar` function, which hold one table for each port instead of one cell for each row.

use std::convert::Infallible;

use wasmtime::format_err;

use super::table::{Layout, Reader, Writer};
use crate::formats::{Field, Schema, Struct};
use crate::functions::api::Failure;
use crate::plan::{Encoding, Port};
use crate::record::Column;

/// How the host's cells stand in a table.
#[derive(Clone, Copy)]
pub(super) enum Cells<'a> {
    Postcard(&'a Schema),
    /// Text or bytes, with no length.
    Bare(&'a Schema),
    /// The postcard of an option, less its flag: an empty cell is none.
    Optional(&'a Schema),
    /// Text, but for a key that is not UTF-8.
    Key,
    /// An optional string, as the byte 1 and the bare text.
    NewKey,
}

/// A time's cell is 8 plain bytes, which no integer's postcard is, but a float's is.
pub(super) const TIME: Cells = Cells::Postcard(&Schema::F64);

impl<'a> Cells<'a> {
    pub fn of(port: &'a Port) -> Self {
        match (&port.schema, port.encoding) {
            (Some(schema), _) => Self::Postcard(schema),
            (None, Encoding::Bytes) => Self::Bare(&Schema::Bytes),
            (None, _) => Self::Bare(&Schema::String),
        }
    }

    fn layout(self) -> Layout {
        match self {
            Self::Postcard(schema) | Self::Bare(schema) => Layout::new(schema),
            Self::Optional(schema) => Layout::new(&Schema::Option(Box::new(schema.clone()))),
            Self::Key => Layout::new(&Schema::String),
            Self::NewKey => Self::Optional(&Schema::String).layout(),
        }
    }

    fn write(self, cell: &[u8], table: &mut Writer, scratch: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Postcard(_) => table.push(cell),
            Self::Bare(_) => table.push_bare(cell),
            Self::Key => table.push_bare(String::from_utf8_lossy(cell).as_bytes()),
            Self::Optional(_) | Self::NewKey => {
                scratch.clear();
                scratch.push(u8::from(!cell.is_empty()));
                scratch.extend_from_slice(cell);
                table.push(scratch)
            }
        }
    }

    fn read(self, table: &mut Reader, out: &mut Vec<u8>, scratch: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Postcard(_) => table.next(out)?,
            Self::Bare(_) | Self::Key => table.next_bare(out)?,
            Self::Optional(_) => {
                scratch.clear();
                table.next(scratch)?;
                out.extend_from_slice(&scratch[1..]);
            }
            Self::NewKey => {
                scratch.clear();
                table.next(scratch)?;
                if let Some(key) = postcard::from_bytes::<Option<&[u8]>>(scratch).ok()? {
                    out.push(1);
                    out.extend_from_slice(key);
                }
            }
        }
        Some(())
    }
}

/// Gives a cell for each of `tables`. `rows` has each row's number, table and cell.
pub(super) fn lower<'a>(
    tables: &[Cells],
    rows: impl Iterator<Item = (usize, usize, &'a [u8])>,
) -> Result<Column, Failure> {
    let (capacity, mut scratch) = (rows.size_hint().1.unwrap_or(0), Vec::new());
    let mut writers: Vec<Option<Writer>> = tables.iter().map(|_| None).collect();
    for (row, table, cell) in rows {
        let writer = writers[table].get_or_insert_with(|| Writer::new(tables[table].layout(), capacity));
        let written = tables[table].write(cell, writer, &mut scratch);
        written.ok_or_else(|| Failure { row, cause: "the value does not match its declared type".to_owned() })?;
    }
    let mut column = Column::default();
    for writer in writers {
        let Ok(()) = column.try_push(|out| {
            writer.iter().for_each(|writer| writer.finish(out));
            Ok::<_, Infallible>(())
        });
    }
    Ok(column)
}

/// One table of all the cells.
pub(super) fn lower_all<'a>(table: Cells, cells: impl Iterator<Item = &'a [u8]>) -> Result<Column, Failure> {
    lower(&[table], cells.enumerate().map(|(row, cell)| (row, 0, cell)))
}

/// The table of input keys. If some are not UTF-8, a further buffer lists their rows, so that an SDK can fail a
/// handler that reads one.
pub(super) fn lower_keys(keys: &Column) -> Result<Column, Failure> {
    let table = lower_all(Cells::Key, keys.iter())?;
    if keys.data().is_ascii() {
        return Ok(table);
    }
    let invalid_rows = (0u32..).zip(keys.iter()).filter(|(_, key)| str::from_utf8(key).is_err());
    let buffer: Vec<u8> = invalid_rows.flat_map(|(row, _)| row.to_le_bytes()).collect();
    if buffer.is_empty() {
        return Ok(table);
    }
    let mut extended = [table.data(), &(buffer.len() as u64).to_le_bytes(), &buffer].concat();
    extended.resize(extended.len().next_multiple_of(8), 0);
    Ok([extended].into_iter().collect())
}

/// Gives a cell for each item of `rows`, which names its table, or none for an empty cell.
pub(super) fn lift(
    tables: &[Cells],
    column: &Column,
    rows: impl ExactSizeIterator<Item = Option<usize>>,
) -> wasmtime::Result<Column> {
    let lifted = || {
        let readers = tables.iter().zip(column.iter()).map(|(cells, table)| Reader::new(cells.layout(), table));
        let mut readers: Vec<_> = readers.collect::<Option<_>>()?;
        let (mut cells, mut scratch) = (Column::with_capacity(rows.len(), column.data().len()), Vec::new());
        for table in rows {
            let mut read = |out: &mut _| match table {
                Some(table) => tables.get(table)?.read(readers.get_mut(table)?, out, &mut scratch),
                None => Some(()),
            };
            cells.try_push(|out| read(out).ok_or(())).ok()?;
        }
        readers.iter().all(Reader::is_finished).then_some(cells)
    };
    lifted().ok_or_else(|| format_err!("it returned a table that does not fit its type or its rows"))
}

pub(super) fn lift_all(table: Cells, column: &Column, rows: usize) -> wasmtime::Result<Column> {
    lift(&[table], column, (0..rows).map(|_| Some(0)))
}

/// Calls `with` on the form of an extra column, unless its name is unknown. For input keys, see [`lower_keys`].
pub(super) fn with_extra<T>(name: &str, with: impl FnOnce(Cells) -> T) -> Option<T> {
    let time =
        |name: &str| Field { name: name.to_owned(), schema: Schema::F64, default: None, time_parsers: Vec::new() };
    let schema = match name {
        "key" => return Some(with(Cells::NewKey)),
        "time" | "now" => Schema::F64,
        "headers" => Schema::Map(Box::new(Schema::Bytes)),
        "tombstone" | "port" => Schema::U8,
        "window" => Schema::Struct(Struct { name: String::new(), fields: vec![time("start"), time("end")] }),
        _ => return None,
    };
    Some(with(Cells::Optional(&schema)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn key_table_lists_the_rows_that_are_not_utf8() {
        let lower = |keys: [&[u8]; 2]| lower_keys(&keys.into_iter().collect()).ok().unwrap().data().to_vec();
        let valid_table = lower([b"a", "\u{fffd}".as_bytes()]);
        let invalid_rows = [4, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0];
        assert_eq!(lower([b"a", b"\xff"]), [&valid_table[..], &invalid_rows].concat());
    }
}
