//! Conversions between types: the explicit casts, and the fewer implicit ones.

use super::Arena;
use super::json::{build_bytes, parse_json};
use super::temporal::{Interval, MICROS_PER_DAY};
use super::value::{DataType, Result, Value};
use crate::formats::{ValueError, parse_timestamp};

/// A type's name in a cast.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CastTarget {
    pub data_type: DataType,
    /// A narrower integer type only checks the range, and `real` only rounds.
    bit_width: u32,
}

impl From<DataType> for CastTarget {
    fn from(data_type: DataType) -> Self {
        Self { data_type, bit_width: 64 }
    }
}

impl DataType {
    /// `name` is in lower case.
    pub fn from_name(name: &str) -> Option<Self> {
        CastTarget::from_name(name).map(|target| target.data_type)
    }
}

impl CastTarget {
    /// `name` is in lower case.
    pub fn from_name(name: &str) -> Option<Self> {
        let (data_type, bit_width) = match name {
            "boolean" | "bool" => (DataType::Bool, 64),
            "bigint" | "int8" | "long" => (DataType::Integer, 64),
            "integer" | "int" | "int4" => (DataType::Integer, 32),
            "smallint" | "int2" => (DataType::Integer, 16),
            "tinyint" => (DataType::Integer, 8),
            "double" | "double precision" | "float8" => (DataType::Float, 64),
            "real" | "float" | "float4" => (DataType::Float, 32),
            "text" | "varchar" | "string" => (DataType::Text, 64),
            "timestamp" | "datetime" | "timestamptz" | "timestamp with time zone" => (DataType::Timestamp, 64),
            "date" => (DataType::Date, 64),
            "interval" => (DataType::Interval, 64),
            "json" => (DataType::Any, 64),
            _ => return None,
        };
        Some(Self { data_type, bit_width })
    }

    /// Whether any value of `source` can be cast to it.
    pub fn accepts(self, source: DataType) -> bool {
        use DataType::{Any, Bool, Date, Float, Integer, Null, Text, Timestamp};
        source == self.data_type
            || matches!(
                (source, self.data_type),
                (Any | Null | Text, _)
                    | (_, Any | Text)
                    | (Bool | Integer | Float, Bool | Integer | Float)
                    | (Date | Timestamp, Date | Timestamp)
            )
    }

    pub fn cast_value<'a>(self, value: Value<'a>, arena: &'a Arena) -> Result<Value<'a>> {
        let unused_bits = 64 - self.bit_width;
        match value.cast(self.data_type, arena)? {
            Value::Integer(integer) if integer << unused_bits >> unused_bits != integer => {
                Err(ValueError::new(format_args!("{integer} is out of range for a {}-bit integer", self.bit_width)))
            }
            Value::Float(float) if self.bit_width == 32 => match float as f32 {
                narrow if narrow.is_finite() => Ok(Value::Float(narrow.into())),
                _ => Err(ValueError::new(format_args!("{value} is out of range for a 32-bit float"))),
            },
            converted => Ok(converted),
        }
    }
}

impl<'a> Value<'a> {
    /// Converts it as `cast` does. It need not be normalized.
    pub fn cast(self, target: DataType, arena: &'a Arena) -> Result<Self> {
        let value = match (self, target) {
            // A number keeps the digits that it was written with.
            (Self::Json(json), DataType::Text) if !json.starts_with(b"\"") => return Ok(Self::Text(json)),
            _ => self.normalize(arena)?,
        };
        let converted = match (value, target) {
            (Self::Null, _) => Some(value),
            (Self::Text(text), DataType::Any) => Some(parse_json(text, arena)?.normalize(arena)?),
            _ if target == DataType::Any || target == value.get_type() => Some(value),
            (_, DataType::Text) => Some(Self::Text(build_bytes(arena, |out| value.write_text(out))?)),
            (Self::Text(text), _) | (Self::Json(text), DataType::Float) => {
                str::from_utf8(text).ok().and_then(|text| parse_text(text.trim_ascii(), target))
            }
            (Self::Integer(integer), DataType::Bool) => Some(Self::Bool(integer != 0)),
            (Self::Float(float), DataType::Bool) => Some(Self::Bool(float != 0.0)),
            (Self::Bool(flag), DataType::Integer) => Some(Self::Integer(flag.into())),
            (Self::Float(float), DataType::Integer) => to_integer(float.round_ties_even()),
            (Self::Bool(flag), DataType::Float) => Some(Self::Float(flag.into())),
            (Self::Integer(integer), DataType::Float) => Some(Self::Float(integer as f64)),
            (Self::Date(days), DataType::Timestamp) => i64::from(days).checked_mul(MICROS_PER_DAY).map(Self::Timestamp),
            (Self::Timestamp(micros), DataType::Date) => Some(Self::Date(micros.div_euclid(MICROS_PER_DAY) as i32)),
            _ => None,
        };
        converted.ok_or_else(|| ValueError::new(format_args!("cannot cast {value} to {target}")))
    }

    /// Converts it for a parameter of type `target`. JSON has no times, and a CSV cell may only look like a number, so
    /// text is read as a time, and anything as text.
    #[inline(always)]
    pub fn coerce(self, target: DataType, arena: &'a Arena) -> Result<Self> {
        let value = match (self, target) {
            (Self::Json(json), DataType::Text) if !json.starts_with(b"\"") => return Ok(Self::Text(json)),
            _ => self.normalize(arena)?,
        };
        if value.get_type() == target { Ok(value) } else { value.coerce_other(target, arena) }
    }

    fn coerce_other(self, target: DataType, arena: &'a Arena) -> Result<Self> {
        match (self, target) {
            (Self::Null, _) | (_, DataType::Any) => Ok(self),
            (Self::Integer(_), DataType::Float)
            | (Self::Text(_) | Self::Date(_), DataType::Timestamp)
            | (Self::Text(_), DataType::Date | DataType::Interval)
            | (_, DataType::Text) => self.cast(target, arena),
            _ => Err(ValueError::new(format_args!("expected a value of type {target}, found {self}"))),
        }
    }
}

fn to_integer(rounded: f64) -> Option<Value<'static>> {
    (i64::MIN as f64..i64::MAX as f64).contains(&rounded).then_some(Value::Integer(rounded as i64))
}

fn parse_text(text: &str, target: DataType) -> Option<Value<'static>> {
    let is_among = |words: [&str; 5]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    let parse_float = || text.parse().ok().filter(|float: &f64| float.is_finite());
    match target {
        DataType::Bool if is_among(["true", "t", "yes", "y", "1"]) => Some(Value::Bool(true)),
        DataType::Bool if is_among(["false", "f", "no", "n", "0"]) => Some(Value::Bool(false)),
        DataType::Integer if text.contains(['.', 'e', 'E']) => to_integer(parse_float()?.round()),
        DataType::Integer => text.parse().ok().map(Value::Integer),
        DataType::Float => parse_float().map(Value::Float),
        DataType::Timestamp => parse_timestamp(text).ok().map(Value::Timestamp),
        DataType::Date => {
            let pieces = jiff::fmt::temporal::Pieces::parse(text).ok().filter(|_| text.contains('-'))?;
            Some(Value::Date(crate::formats::to_epoch_days(pieces.date())))
        }
        DataType::Interval => Interval::parse(text).map(Value::Interval),
        DataType::Bool | DataType::Any | DataType::Null | DataType::Text => None,
    }
}
