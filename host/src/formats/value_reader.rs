//! Reads a [`Value`] as a scalar type, with the functions that fill plugins' typed ports. Table sinks and Avro use it.
//!
//! A JSON or typed value that is not already of the requested type is read from its text, as a CSV cell is.

use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;

use super::convert::put_cell;
use super::csv::{Style, put_decimal};
use super::decimal::Decimal;
use super::error::Result;
use super::json::{Number, Scratch, write_json_string};
use super::scalar::{Scalar, ScalarType, TimeContext};
use super::schema::Schema;
use super::time_parser::TimeParser;
use super::typed;
use super::value::{Encoding, Value};

/// It holds buffers, so that reading many values allocates nothing.
#[derive(Default)]
pub struct ValueReader {
    scratch: Scratch,
    /// A value's text, where that is not a slice of the record.
    text: Vec<u8>,
    converted: Vec<u8>,
}

impl ValueReader {
    /// Reads a value that is not null. `name` is the name of its field, which selects a time's format.
    #[inline]
    pub fn read_scalar<'r>(
        &'r mut self,
        value: Value<'r>,
        scalar_type: ScalarType,
        name: &str,
        time: TimeContext,
    ) -> Result<Scalar<'r>> {
        Ok(match scalar_type {
            ScalarType::Bool => Scalar::Bool(self.read_bool(value)?),
            ScalarType::Integer => Scalar::Integer(self.read_integer(value)?),
            ScalarType::Float => Scalar::Float(self.read_float(value)?),
            ScalarType::Decimal => Scalar::Decimal(self.read_decimal(value)?),
            ScalarType::Text => Scalar::Text(self.read_text(value)?),
            ScalarType::Bytes => Scalar::Bytes(self.read_bytes(value)?),
            ScalarType::Timestamp => Scalar::Timestamp(self.read_timestamp(value, name, time)?),
            ScalarType::LocalTimestamp => Scalar::Timestamp(self.read_local_timestamp(value, name, time.parser)?),
            ScalarType::Date => Scalar::Date(self.read_date(value, name, time.parser)?),
            ScalarType::TimeOfDay => Scalar::Time(self.read_time_of_day(value)?),
            ScalarType::Json => Scalar::Text(self.read_json(value)?),
        })
    }

    pub fn read_bool(&mut self, value: Value) -> Result<bool> {
        self.convert(value, &Schema::Bool)?.flag()
    }

    #[inline]
    pub fn read_integer(&mut self, value: Value) -> Result<i64> {
        match value.0 {
            Encoding::Typed(bytes, Schema::I64) => typed::Reader::new(bytes, &mut self.scratch).signed(),
            Encoding::Json(text) if let Some(small) = Number::parse_exact(text).and_then(|number| number.small()) => {
                Ok(small as i64)
            }
            _ => self.convert(value, &Schema::I64)?.signed(),
        }
    }

    /// Also accepts the text `NaN` and `Infinity`.
    #[inline]
    pub fn read_float(&mut self, value: Value) -> Result<f64> {
        if let Encoding::Typed(bytes, Schema::F64) = value.0 {
            return typed::Reader::new(bytes, &mut self.scratch).f64();
        }
        let converted = self.convert(value, &Schema::F64).and_then(|mut reader| reader.f64());
        converted.or_else(|error| parse_non_finite(self.read_any_as_text(value)?).ok_or(error))
    }

    /// Rounds once, which converting the result of [`Self::read_float`] would not. It accepts only finite numbers.
    pub fn read_f32(&mut self, value: Value) -> Result<f32> {
        self.convert(value, &Schema::F32)?.f32()
    }

    /// Keeps every digit. Also accepts `NaN` and `Infinity`.
    #[inline]
    pub fn read_decimal<'r>(&'r mut self, value: Value<'r>) -> Result<Decimal<'r>> {
        let non_finite = match value.0 {
            Encoding::Json(number @ [b'-' | b'0'..=b'9', ..]) => return Ok(Decimal::new(number)),
            Encoding::Typed(bytes, Schema::F64) => {
                let float = typed::Reader::new(bytes, &mut self.scratch).f64()?;
                Some(float).filter(|float| !float.is_finite())
            }
            _ => None,
        };
        let non_finite = match non_finite {
            Some(float) => float,
            None => {
                let (text, style) = get_cell(value, &Schema::F64, &mut self.scratch, &mut self.text)?;
                self.converted.clear();
                match put_decimal(text, style, &mut self.converted) {
                    Ok(()) => return Ok(Decimal::new(&self.converted)),
                    Err(error) => parse_non_finite(text).ok_or(error)?,
                }
            }
        };
        Ok(Decimal::new(match non_finite {
            f64::INFINITY => b"Infinity",
            f64::NEG_INFINITY => b"-Infinity",
            _ => b"NaN",
        }))
    }

    /// Returns the UTF-8 of a string, or of a number or a boolean as it is written.
    #[inline]
    pub fn read_text<'r>(&'r mut self, value: Value<'r>) -> Result<&'r [u8]> {
        if value.is_composite() { Err(value.describe_mismatch("a string")) } else { self.read_any_as_text(value) }
    }

    /// The same as [`Self::read_text`], but an object or an array gives its JSON.
    #[inline]
    pub fn read_any_as_text<'r>(&'r mut self, value: Value<'r>) -> Result<&'r [u8]> {
        value.get_text(&mut self.scratch, &mut self.text)
    }

    pub fn read_bytes<'r>(&'r mut self, value: Value<'r>) -> Result<&'r [u8]> {
        match value.0 {
            Encoding::Typed(bytes, Schema::Bytes) => typed::Reader::new(bytes, &mut self.scratch).bytes(),
            Encoding::Json([b'"', ..]) | Encoding::Text(_) | Encoding::CsvCell(..) => {
                self.convert(value, &Schema::Bytes)?.bytes()
            }
            _ => Err(value.describe_mismatch(&Schema::Bytes.describe_expected())),
        }
    }

    pub fn read_json<'r>(&'r mut self, value: Value<'r>) -> Result<&'r [u8]> {
        self.converted.clear();
        match value.0 {
            Encoding::Null => return Ok(b"null"),
            Encoding::Json(json) => return Ok(json),
            Encoding::CsvCell(..) | Encoding::CsvRow(..) => return self.convert(value, &Schema::Json)?.bytes(),
            Encoding::Text(text) => write_json_string(text, &mut self.converted),
            Encoding::Typed(bytes, schema) => typed::to_json(bytes, schema, &mut self.scratch, &mut self.converted)?,
        }
        Ok(&self.converted)
    }

    /// Returns Unix microseconds. `name` is the name of the value's field.
    pub fn read_timestamp(&mut self, value: Value, name: &str, time: TimeContext) -> Result<i64> {
        let micros = value.read_timestamp(name, time.parser, &mut self.scratch, &mut self.text)?;
        Ok(time.parser.resolve_overlap(micros, name, time.event_time))
    }

    /// The same for a type with no time zone: a time with no offset stays as written.
    pub fn read_local_timestamp(&mut self, value: Value, name: &str, parser: &TimeParser) -> Result<i64> {
        match value.0 {
            Encoding::Typed(bytes, Schema::Timestamp) => typed::Reader::new(bytes, &mut self.scratch).signed(),
            _ => parser.parse_local_timestamp(self.read_any_as_text(value)?.trim_ascii(), name),
        }
    }

    /// Returns the date as written. A typed timestamp has its date in UTC.
    pub fn read_date(&mut self, value: Value, name: &str, parser: &TimeParser) -> Result<Date> {
        if let Encoding::Typed(bytes, Schema::Timestamp) = value.0
            && let Ok(time) = jiff::Timestamp::from_microsecond(typed::Reader::new(bytes, &mut self.scratch).signed()?)
        {
            return Ok(TimeZone::UTC.to_datetime(time).date());
        }
        parser.parse_date(self.read_any_as_text(value)?.trim_ascii(), name)
    }

    pub fn read_time_of_day(&mut self, value: Value) -> Result<Time> {
        // ISO 8601 would read the number 1430 as a time.
        let is_string = matches!(value.0, Encoding::Json([b'"', ..]) | Encoding::Text(_) | Encoding::CsvCell(..));
        let text = str::from_utf8(self.read_any_as_text(value)?).unwrap_or_default();
        let time = text.trim().parse().ok().filter(|_| is_string);
        time.ok_or_else(|| value.describe_mismatch("a time of day such as \"14:30:00\""))
    }

    /// Returns a reader of the value's postcard in `schema`.
    #[inline]
    fn convert(&mut self, value: Value, schema: &Schema) -> Result<typed::Reader<'_, '_>> {
        let (cell, style) = get_cell(value, schema, &mut self.scratch, &mut self.text)?;
        self.converted.clear();
        put_cell(cell, schema, style, &mut self.scratch, &mut self.converted)?;
        Ok(typed::Reader::new(&self.converted, &mut self.scratch))
    }
}

/// Returns the text to read as `schema`, and how it writes numbers.
#[inline]
fn get_cell<'r>(
    value: Value<'r>,
    schema: &Schema,
    scratch: &mut Scratch,
    buffer: &'r mut Vec<u8>,
) -> Result<(&'r [u8], Style)> {
    match value.0 {
        Encoding::CsvCell(cell, style) => Ok((cell, style)),
        Encoding::Json(number @ [b'-' | b'0'..=b'9', ..]) => Ok((number, Style::POINT)),
        _ => match value.get_text(scratch, buffer)? {
            // Only a CSV file can declare whether a comma is a decimal mark.
            text if text.contains(&b',') => Err(value.describe_mismatch(&schema.describe_expected())),
            text => Ok((text, Style::POINT)),
        },
    }
}

fn parse_non_finite(text: &[u8]) -> Option<f64> {
    // A number that overflows also parses as infinity.
    let name = str::from_utf8(text).ok().filter(|_| !text.iter().any(u8::is_ascii_digit))?;
    name.trim().parse().ok()
}
