//! A table's definition from the catalog, and the encoding of rows for it.
//!
//! A row has a byte that is 1 for a deletion, and then a cell for each column: a big-endian length and text, as in the
//! binary format of an array. The length is -1 for null, and -2 for an omitted column.

use std::io::Write;

use anyhow::Context;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::copy_format::{BinaryEncoder, find_binary_encoder};
use super::settings::Settings;
use crate::connectors::postgres::client::classify_error;
use crate::connectors::postgres::column_kind::get_column_kind;
use crate::connectors::table::value::{ChangeType, RowReader, Scalar, to_civil_time};
use crate::connectors::table::{Columns, Kind, TableColumn};
use crate::formats::{Value, ValueError};
use crate::io::retry::ConnectorError;

pub const NULL: i32 = -1;
const ABSENT: i32 = -2;

const FIND_TABLE: &str = "SELECT format('%I.%I', nspname, relname), quote_ident(nspname)
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = to_regclass($1)";

/// Values are cast to a domain's base type, with no length modifier, since an explicit cast would truncate them.
const FIND_COLUMNS: &str = "WITH RECURSIVE typed AS (
        SELECT attnum, atttypid AS type FROM pg_attribute WHERE attrelid = to_regclass($1)
        UNION SELECT attnum, typbasetype FROM typed JOIN pg_type t ON t.oid = type WHERE typtype = 'd')
    SELECT attname::text, format_type(atttypid, atttypmod), format_type(t.oid, -1),
        CASE t.typcategory WHEN 'A' THEN t.typelem ELSE t.oid END, t.typcategory = 'A',
        attnotnull AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = attrelid AND NOT tgisinternal),
        atthasdef OR attidentity <> '' OR declared.typdefault IS NOT NULL OR relkind NOT IN ('r', 'p'),
        attnotnull OR declared.typnotnull,
        atthasdef OR attidentity <> '' OR declared.typdefault IS NOT NULL,
        declared.typtype = 'd'
            OR EXISTS (SELECT FROM pg_constraint WHERE conrelid = attrelid AND contype = 'c' AND attnum = ANY (conkey))
    FROM pg_attribute JOIN typed USING (attnum) JOIN pg_class c ON c.oid = attrelid
        JOIN pg_type t ON t.oid = type AND t.typtype <> 'd' JOIN pg_type declared ON declared.oid = atttypid
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped AND attgenerated = '' AND attidentity <> 'a'
    ORDER BY attnum";

pub struct Table {
    /// Quoted, with its schema.
    pub name: String,
    pub schema: String,
    pub columns: Columns,
    /// For each column, the type to cast to.
    pub casts: Vec<String>,
    /// For each column, its encoder for a binary `COPY`.
    pub binary_encoders: Vec<Option<BinaryEncoder>>,
    /// For each column, whether omitting it differs from setting it to null.
    pub distinguishes_absence: Vec<bool>,
    /// For each column, whether a constraint may reject an inserted row that omits it.
    pub constrains_absence: Vec<bool>,
    /// The columns of an upsert's key.
    pub key: Vec<usize>,
}

impl Table {
    pub async fn load(client: &Client, settings: &Settings) -> Result<Self, ConnectorError> {
        let name = [(&settings.table as _, Type::TEXT)];
        let found = client.query_typed(FIND_TABLE, &name).await.map_err(classify_error)?.pop();
        let found = found.with_context(|| {
            format!("there is no table {}; `eddy check --tables` prints one that fits", settings.table)
        })?;
        let rows = client.query_typed(FIND_COLUMNS, &name).await.map_err(classify_error)?;
        let column = |row: &tokio_postgres::Row| TableColumn {
            name: row.get(0),
            type_name: row.get(1),
            kind: get_column_kind(row.get(3)),
            is_repeated: row.get(4),
            is_nullable: !row.get::<_, bool>(7),
            has_default: row.get(8),
            // An update keeps the value of an omitted column.
            is_required: row.get(5) && !row.get::<_, bool>(6) && settings.upsert.is_empty(),
            rejects_null: row.get(5),
        };
        let mut columns = Columns::from(rows.iter().map(column).collect::<Vec<_>>());
        // Nulls never conflict, so rows with a null key would be duplicated.
        let key = columns.require_key(&settings.upsert)?;
        Ok(Self {
            name: found.get(0),
            schema: found.get(1),
            columns,
            casts: rows.iter().map(|row| row.get(2)).collect(),
            binary_encoders: rows
                .iter()
                .map(|row| find_binary_encoder(row.get(3)).filter(|_| !row.get::<_, bool>(4)))
                .collect(),
            distinguishes_absence: rows.iter().map(|row| row.get(6) || !key.is_empty()).collect(),
            constrains_absence: rows.iter().map(|row| row.get(9) || (row.get(7) && !row.get::<_, bool>(8))).collect(),
            key,
        })
    }

    pub fn encode(
        &self,
        record: Value,
        change_type: ChangeType,
        reader: &mut RowReader,
        out: &mut Vec<u8>,
    ) -> Result<(), ValueError> {
        out.push((change_type == ChangeType::Delete).into());
        for (column, cell) in self.columns.iter().zip(reader.read_cells(record, &self.columns, || {})?.iter()) {
            let start = out.len() + 4;
            out.extend(if cell.is_some() { NULL } else { ABSENT }.to_be_bytes());
            let Some(value) = cell.filter(|cell| !cell.is_null()) else { continue };
            let write_cell = if column.is_repeated { write_array } else { write_scalar };
            write_cell(value, column, reader, out).map_err(|cause| column.locate_error(cause))?;
            let length = (out.len() - start) as i32;
            out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        }
        Ok(())
    }
}

/// Yields an encoded row's cells, each with its length prefix. `None` for an omitted column.
pub fn split_cells(mut row: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
    std::iter::from_fn(move || {
        let length = i32::from_be_bytes(*row.first_chunk()?);
        let cell = row.split_off(..4 + length.max(0) as usize)?;
        Some((length != ABSENT).then_some(cell))
    })
}

fn write_scalar(
    value: Value,
    column: &TableColumn,
    reader: &mut RowReader,
    out: &mut Vec<u8>,
) -> Result<(), ValueError> {
    if matches!(column.kind, Kind::Timestamp | Kind::DateTime | Kind::Date)
        && let Some([b'"', infinity @ .., b'"']) = value.as_json()
        && matches!(infinity, b"infinity" | b"-infinity")
    {
        out.extend_from_slice(infinity);
        return Ok(());
    }
    let written = match reader.read_scalar(value, column)? {
        Scalar::Text(text) if text.contains(&0) => {
            return Err(ValueError::new("text cannot hold the character U+0000"));
        }
        Scalar::Text(text) => out.write_all(text),
        Scalar::Decimal(decimal) => out.write_all(decimal.as_bytes()),
        Scalar::Integer(integer) => out.write_all(itoa::Buffer::new().format(integer).as_bytes()),
        Scalar::Bool(flag) => write!(out, "{flag}"),
        Scalar::Float(float) => write!(out, "{float}"),
        Scalar::Bytes(bytes) => {
            write!(out, "\\x").and_then(|()| bytes.iter().try_for_each(|byte| write!(out, "{byte:02x}")))
        }
        // A column with no zone ignores the offset.
        Scalar::Timestamp(micros) => write!(out, "{}Z", to_civil_time(micros)),
        Scalar::Date(date) => write!(out, "{date}"),
        Scalar::Time(time) => write!(out, "{time}"),
    };
    written.map_err(ValueError::new)
}

fn write_array(
    array: Value,
    column: &TableColumn,
    reader: &mut RowReader,
    out: &mut Vec<u8>,
) -> Result<(), ValueError> {
    let (start, mut text) = (out.len(), Vec::new());
    out.push(b'{');
    array.for_each_item(|item| {
        if out.len() > start + 1 {
            out.push(b',');
        }
        if item.is_null() {
            out.extend(b"NULL");
        } else if item.is_array() && !matches!(column.kind, Kind::Json) {
            write_array(item, column, reader, out)?;
        } else {
            text.clear();
            write_scalar(item, column, reader, &mut text)?;
            let escaped =
                text.iter().flat_map(|&byte| b"\"\\".contains(&byte).then_some(b'\\').into_iter().chain([byte]));
            out.extend([b'"'].into_iter().chain(escaped).chain([b'"']));
        }
        Ok(())
    })?;
    out.push(b'}');
    Ok(())
}
