//! Reads a record's fields as the cells of a table's row.

use jiff::SignedDuration;
use jiff::civil::DateTime;
use smallvec::SmallVec;

use super::columns::{Columns, Kind, TableColumn};
use super::mapping::{Mapping, UnknownFields, describe_unknown_field};
use crate::connectors::api::sink::Encoder;
pub use crate::formats::Scalar;
use crate::formats::{
    Format, RecordDecoder, ScalarType, TimeContext, Value, ValueError, ValueReader, excerpt, same_bytes,
};
use crate::record::split_key;

pub const EPOCH: DateTime = jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0);
/// The years 1 to 9999, in Unix microseconds.
const TIMESTAMP_RANGE: std::ops::Range<i64> = -62_135_596_800_000_000..253_402_300_800_000_000;

/// For each column, its value, or `None` if the record omits it.
pub type Cells<'a> = SmallVec<[Option<Value<'a>>; 16]>;

impl Mapping {
    /// Makes an encoder for records of `format`. `encode` appends one record's row for a table with `columns`. The
    /// record of a tombstone has only the columns at `key_indices`, with the parts of its key.
    pub fn build_encoder<'a>(
        &'a self,
        format: &Format,
        columns: &Columns,
        key_indices: &[usize],
        mut encode: impl FnMut(Value, ChangeType, &mut RowReader, &mut Vec<u8>) -> Result<(), ValueError> + 'a,
    ) -> Encoder<'a> {
        let column_names: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
        let key_names: Vec<_> = key_indices.iter().map(|&index| column_names[index].to_owned()).collect();
        let (mut decoder, mut value_reader) = (RecordDecoder::new(format, &column_names), ValueReader::default());
        Box::new(move |row, out| {
            let time = self.time_parsers.get_context(row);
            let mut reader = RowReader { mapping: self, time, value_reader: &mut value_reader };
            let encoded = if row.tombstone {
                encode(Value::from_json(&build_key_record(row.key, &key_names)?), ChangeType::Delete, &mut reader, out)
            } else {
                decoder.decode(row.value).and_then(|record| encode(record, ChangeType::Write, &mut reader, out))
            };
            encoded.map_err(|cause| cause.to_string())
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum ChangeType {
    /// An insert or an upsert.
    Write,
    Delete,
}

/// Returns a JSON object with the parts of `key` as the fields `key_names`.
fn build_key_record(key: &[u8], key_names: &[String]) -> Result<Vec<u8>, String> {
    if key_names.is_empty() {
        return Err("a tombstone deletes a row only in a sink with `upsert`".to_owned());
    }
    let parts = split_key(key, key_names.len()).ok_or_else(|| {
        format!("the tombstone's key `{}` does not have one text for each of the columns {key_names:?}", excerpt(key))
    })?;
    let record: serde_json::Value = key_names.iter().cloned().zip(parts).collect();
    Ok(record.to_string().into_bytes())
}

/// Holds the settings that apply to the current record.
pub struct RowReader<'m> {
    pub(super) mapping: &'m Mapping,
    pub(super) time: TimeContext<'m>,
    pub(super) value_reader: &'m mut ValueReader,
}

impl RowReader<'_> {
    /// Reads a value that is not null, or an item of one if `column` is an array. Times are within the years 1 to 9999.
    #[inline]
    pub fn read_scalar<'r>(&'r mut self, value: Value<'r>, column: &TableColumn) -> Result<Scalar<'r>, ValueError> {
        let scalar_type = match column.kind {
            Kind::Bool => ScalarType::Bool,
            Kind::Integer => ScalarType::Integer,
            Kind::Float => ScalarType::Float,
            Kind::Decimal => ScalarType::Decimal,
            Kind::Text => ScalarType::Text,
            Kind::Bytes => ScalarType::Bytes,
            Kind::Timestamp => ScalarType::Timestamp,
            Kind::DateTime => ScalarType::LocalTimestamp,
            Kind::Date => ScalarType::Date,
            Kind::Time => ScalarType::TimeOfDay,
            Kind::Json => ScalarType::Json,
            Kind::Record(_) | Kind::Other => return self.value_reader.read_any_as_text(value).map(Scalar::Text),
        };
        let is_time = matches!(column.kind, Kind::Timestamp | Kind::DateTime | Kind::Date);
        match self.value_reader.read_scalar(value, scalar_type, &column.name, self.time) {
            Ok(Scalar::Timestamp(micros)) if !TIMESTAMP_RANGE.contains(&micros) => {
                Err(ValueError::new(format_args!("{micros} µs from 1970 is outside the years 1 to 9999")))
            }
            Ok(Scalar::Date(date)) if date.year() < 1 => {
                Err(ValueError::new(format_args!("{date} is before the year 1")))
            }
            Err(error) if is_time && !self.time.parser.has_custom_format(&column.name) => {
                Err(ValueError::new(format_args!("{error}; set `time_format` for other formats, such as \"unix-ms\"")))
            }
            result => result,
        }
    }

    /// Matches the fields of `record` to `columns`. `on_unknown` is called for a field that has no column.
    pub fn read_cells<'a>(
        &self,
        record: Value<'a>,
        columns: &Columns,
        on_unknown: impl Fn(),
    ) -> Result<Cells<'a>, ValueError> {
        let mut cells = Cells::from_elem(None, columns.len());
        let mut next_index = 0;
        record.for_each_field(|name, value| {
            let is_next = columns.get(next_index).is_some_and(|column| same_bytes(column.name.as_bytes(), name));
            let index = if is_next { Some(next_index) } else { columns.find(&String::from_utf8_lossy(name)) };
            let Some(index) = index else {
                on_unknown();
                return match self.mapping.unknown_fields {
                    UnknownFields::Ignore => Ok(()),
                    UnknownFields::Reject => {
                        Err(ValueError::new(describe_unknown_field(&String::from_utf8_lossy(name))))
                    }
                };
            };
            if cells[index].replace(value).is_some() {
                return Err(ValueError::new(format_args!("two fields match the column `{}`", columns[index].name)));
            }
            next_index = index + 1;
            Ok(())
        })?;
        for (column, cell) in columns.iter().zip(&mut cells) {
            *cell = cell.and_then(|value| resolve_empty_cell(value, column));
            if cell.map_or(column.is_required, |value| column.rejects_null && value.is_null()) {
                return Err(ValueError::new(format_args!("the column `{}` needs a value", column.name)));
            }
        }
        Ok(cells)
    }
}

/// As for a plugin's field, an empty CSV cell is the default if there is one, or else null if that is allowed, or
/// else an empty string.
#[inline]
fn resolve_empty_cell<'a>(value: Value<'a>, column: &TableColumn) -> Option<Value<'a>> {
    let is_text = matches!(column.kind, Kind::Text) && !column.is_repeated;
    if !value.is_empty_cell(is_text) {
        Some(value)
    } else if column.has_default {
        None
    } else if column.is_nullable {
        Some(Value::NULL)
    } else {
        is_text.then_some(value)
    }
}

/// The date and time in UTC of a [`Scalar::Timestamp`].
pub fn to_civil_time(micros: i64) -> DateTime {
    EPOCH.saturating_add(SignedDuration::from_micros(micros))
}
