//! Values, their types, and their order.

use std::cmp::Ordering;
use std::fmt;

use super::Arena;
use super::temporal::{Interval, MICROS_PER_DAY};
use crate::formats::{Schema, ValueError, same_bytes};

pub type Result<T> = std::result::Result<T, ValueError>;

// With a tag of a whole word, a value is copied by words.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u64)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Integer(i64),
    Float(f64),
    /// UTF-8.
    Text(&'a [u8]),
    /// Unix microseconds.
    Timestamp(i64),
    /// Days from 1970-01-01.
    Date(i32),
    Interval(Interval),
    /// Valid JSON on one line: an object, an array, or an integer of over 64 bits. In a slot it may be any JSON but
    /// `null`, which is parsed only if an expression computes with it.
    Json(&'a [u8]),
}

/// What is known of an expression's values before the job runs. Each type includes null.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataType {
    /// Each value has its own type, as in JSON.
    Any,
    /// The type of the literal `null`.
    Null,
    Bool,
    Integer,
    Float,
    Text,
    Timestamp,
    Date,
    Interval,
}

/// A [`Value`] that borrows nothing.
#[derive(Clone, Debug, PartialEq)]
pub enum OwnedValue {
    Scalar(Value<'static>),
    Text(Box<[u8]>),
    Json(Box<[u8]>),
}

impl From<Value<'_>> for OwnedValue {
    fn from(value: Value) -> Self {
        Self::Scalar(match value {
            Value::Text(text) => return Self::Text(text.into()),
            Value::Json(json) => return Self::Json(json.into()),
            Value::Null => Value::Null,
            Value::Bool(flag) => Value::Bool(flag),
            Value::Integer(integer) => Value::Integer(integer),
            Value::Float(float) => Value::Float(float),
            Value::Timestamp(micros) => Value::Timestamp(micros),
            Value::Date(days) => Value::Date(days),
            Value::Interval(interval) => Value::Interval(interval),
        })
    }
}

impl OwnedValue {
    #[inline(always)]
    pub fn as_value(&self) -> Value<'_> {
        match self {
            Self::Scalar(value) => *value,
            Self::Text(text) => Value::Text(text),
            Self::Json(json) => Value::Json(json),
        }
    }
}

impl DataType {
    /// The types that have a name in SQL.
    pub const ALL: [Self; 8] =
        [Self::Bool, Self::Integer, Self::Float, Self::Text, Self::Timestamp, Self::Date, Self::Interval, Self::Any];

    pub fn get_name(self) -> &'static str {
        match self {
            Self::Any => "json",
            Self::Null => "null",
            Self::Bool => "boolean",
            Self::Integer => "bigint",
            Self::Float => "double",
            Self::Text => "text",
            Self::Timestamp => "timestamp",
            Self::Date => "date",
            Self::Interval => "interval",
        }
    }

    pub fn from_schema(schema: &Schema) -> Self {
        match schema {
            Schema::Option(inner) => Self::from_schema(inner),
            Schema::Bool => Self::Bool,
            Schema::U8 | Schema::U16 | Schema::U32 | Schema::U64 => Self::Integer,
            Schema::I8 | Schema::I16 | Schema::I32 | Schema::I64 => Self::Integer,
            Schema::F32 | Schema::F64 => Self::Float,
            Schema::String => Self::Text,
            Schema::Timestamp => Self::Timestamp,
            Schema::Date => Self::Date,
            // A decimal is read as its JSON, so that selecting it keeps every digit.
            Schema::Decimal(_) => Self::Any,
            Schema::Bytes | Schema::Json | Schema::List(_) | Schema::Map(_) | Schema::Struct(_) | Schema::Enum(_) => {
                Self::Any
            }
        }
    }

    /// Returns the optional type as which the JSON of these values is read.
    pub fn to_schema(self) -> Schema {
        Schema::Option(Box::new(match self {
            Self::Bool => Schema::Bool,
            Self::Integer => Schema::I64,
            Self::Float => Schema::F64,
            Self::Text => Schema::String,
            Self::Timestamp => Schema::Timestamp,
            Self::Any | Self::Null | Self::Date | Self::Interval => Schema::Json,
        }))
    }

    /// Whether its values may be numbers.
    pub fn is_numeric(self) -> bool {
        matches!(self, Self::Any | Self::Null | Self::Integer | Self::Float)
    }

    /// Returns the type that holds the values of both, if there is one.
    pub fn unify(self, other: Self) -> Option<Self> {
        match (self, other) {
            _ if self == other => Some(self),
            (Self::Null, known) | (known, Self::Null) => Some(known),
            (Self::Any, _) | (_, Self::Any) => Some(Self::Any),
            (Self::Integer, Self::Float) | (Self::Float, Self::Integer) => Some(Self::Float),
            (Self::Date, Self::Timestamp) | (Self::Timestamp, Self::Date) => Some(Self::Timestamp),
            _ => None,
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.get_name())
    }
}

impl Value<'_> {
    #[inline(always)]
    pub fn is_null(self) -> bool {
        matches!(self, Self::Null)
    }

    #[inline(always)]
    pub fn get_type(self) -> DataType {
        match self {
            Self::Null => DataType::Null,
            Self::Bool(_) => DataType::Bool,
            Self::Integer(_) => DataType::Integer,
            Self::Float(_) => DataType::Float,
            Self::Text(_) => DataType::Text,
            Self::Timestamp(_) => DataType::Timestamp,
            Self::Date(_) => DataType::Date,
            Self::Interval(_) => DataType::Interval,
            Self::Json(_) => DataType::Any,
        }
    }

    /// Orders two values. Null is after all others, and text is cast to the type of the other value.
    #[inline(always)]
    pub fn compare(self, other: Value) -> Result<Ordering> {
        match (self, other) {
            (Self::Integer(left), Value::Integer(right)) => Ok(left.cmp(&right)),
            (Self::Float(left), Value::Float(right)) => Ok(compare_floats(left, right)),
            (Self::Float(left), Value::Integer(right)) => Ok(compare_floats(left, right as f64)),
            (Self::Integer(left), Value::Float(right)) => Ok(compare_floats(left as f64, right)),
            _ => self.compare_other(other),
        }
    }

    fn compare_other(self, other: Value) -> Result<Ordering> {
        let to_micros = |days: i32| i128::from(days) * i128::from(MICROS_PER_DAY);
        Ok(match (self, other) {
            (Self::Text(left), Value::Text(right)) => left.cmp(right),
            (Self::Null, _) | (_, Value::Null) => self.is_null().cmp(&other.is_null()),
            (Self::Bool(left), Value::Bool(right)) => left.cmp(&right),
            (Self::Timestamp(left), Value::Timestamp(right)) => left.cmp(&right),
            (Self::Date(left), Value::Date(right)) => left.cmp(&right),
            (Self::Date(days), Value::Timestamp(micros)) => to_micros(days).cmp(&micros.into()),
            (Self::Timestamp(micros), Value::Date(days)) => i128::from(micros).cmp(&to_micros(days)),
            (Self::Interval(left), Value::Interval(right)) => left.to_micros().cmp(&right.to_micros()),
            (Self::Json(_), _) | (_, Value::Json(_)) => return Err(self.create_comparison_error(other)),
            (Self::Text(_), _) => other.compare_other(self)?.reverse(),
            (_, Value::Text(text)) => {
                let is_fraction = matches!(self, Self::Integer(_)) && text.iter().any(|byte| b".eE".contains(byte));
                let data_type = if is_fraction { DataType::Float } else { self.get_type() };
                let arena = Arena::new();
                self.compare(other.cast(data_type, &arena).map_err(|_| self.create_comparison_error(other))?)?
            }
            _ => return Err(self.create_comparison_error(other)),
        })
    }

    /// For values that are not null. Text that is not a number differs from every number.
    #[inline(always)]
    pub fn equals(self, other: Value) -> Result<bool> {
        match (self, other) {
            (Self::Integer(left), Value::Integer(right)) => Ok(left == right),
            (Self::Text(left), Value::Text(right)) | (Self::Json(left), Value::Json(right)) => {
                Ok(same_bytes(left, right))
            }
            (Self::Text(_), Value::Integer(_) | Value::Float(_) | Value::Bool(_))
            | (Self::Integer(_) | Self::Float(_) | Self::Bool(_), Value::Text(_)) => {
                Ok(self.compare(other).is_ok_and(Ordering::is_eq))
            }
            _ => self.compare(other).map(Ordering::is_eq),
        }
    }

    #[cold]
    fn create_comparison_error(self, other: Value) -> ValueError {
        ValueError::new(format_args!("cannot compare {self} with {other}"))
    }
}

/// NaN equals itself, and is greater than any number.
#[inline(always)]
fn compare_floats(left: f64, right: f64) -> Ordering {
    left.partial_cmp(&right).unwrap_or_else(|| left.is_nan().cmp(&right.is_nan()))
}

/// The start of the value, for an error message.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        if self.write_text(&mut text).is_err() {
            return write!(f, "{self:?}");
        }
        let quote = if matches!(self, Self::Text(_)) { "'" } else { "" };
        write!(f, "{quote}{}{quote}", crate::formats::excerpt(&text))
    }
}
