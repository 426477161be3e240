//! The state of one aggregate call, and its stored form, which starts with a tag.

use std::cmp::Ordering;

use serde_json::{Value as Json, json};

use super::sort_key::compare_values;
use crate::expr::{ArithmeticOperator, Value};
use crate::formats::display::show;
use crate::formats::{Format, ValueError, put_varint};
use crate::plan::AggregateFunction;
use crate::record::Micros;

#[derive(Clone, Copy)]
pub enum Aggregate<'a> {
    Count(u64),
    Sum(Total),
    Avg(Total),
    Min(Value<'a>),
    Max(Value<'a>),
    /// Each of these two has its record's time, unless no record has passed its filter.
    First(Option<Micros>, Value<'a>),
    Last(Option<Micros>, Value<'a>),
    Key(Value<'a>),
}

/// Integers are summed exactly, apart from floats.
#[derive(Clone, Copy, Default)]
pub struct Total {
    count: u64,
    integer_sum: i128,
    float_sum: Option<f64>,
}

/// Checkpoints store these.
mod tag {
    pub const COUNT: u8 = 0;
    pub const SUM: u8 = 1;
    pub const AVG: u8 = 2;
    pub const MIN: u8 = 3;
    pub const MAX: u8 = 4;
    pub const FIRST: u8 = 5;
    pub const LAST: u8 = 6;
    pub const KEY: u8 = 7;
}

#[inline(always)]
fn put_wide_varint(mut number: u128, output: &mut Vec<u8>) {
    while number >= 0x80 {
        output.push(number as u8 | 0x80);
        number >>= 7;
    }
    output.push(number as u8);
}

#[inline(always)]
fn take_payload<'a, T: serde::Deserialize<'a>>(bytes: &mut &'a [u8]) -> Option<T> {
    let (payload, rest) = postcard::take_from_bytes(bytes).ok()?;
    *bytes = rest;
    Some(payload)
}

impl Total {
    #[inline]
    fn from_value(value: Value) -> Result<Self, ValueError> {
        match value {
            Value::Null => Ok(Self::default()),
            Value::Integer(integer) => Ok(Self { count: 1, integer_sum: integer.into(), float_sum: None }),
            Value::Float(float) => Ok(Self { count: 1, integer_sum: 0, float_sum: Some(float) }),
            // Whatever `+` takes as a number.
            other => match ArithmeticOperator::Add.apply(other, Value::Integer(0)) {
                Ok(number @ (Value::Integer(_) | Value::Float(_))) => Self::from_value(number),
                _ => Err(ValueError::new(format_args!("cannot sum {other}, which is not a 64-bit number"))),
            },
        }
    }

    #[inline]
    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.integer_sum += other.integer_sum;
        self.float_sum = self.float_sum.into_iter().chain(other.float_sum).reduce(|left, right| left + right);
    }

    fn to_float(self) -> f64 {
        self.integer_sum as f64 + self.float_sum.unwrap_or(0.0)
    }

    /// The count's lowest bit says whether there is a float sum. The integer sum is in zigzag form, as in postcard.
    #[inline]
    fn encode(self, output: &mut Vec<u8>) {
        put_varint(self.count << 1 | u64::from(self.float_sum.is_some()), output);
        put_wide_varint((self.integer_sum << 1 ^ self.integer_sum >> 127).cast_unsigned(), output);
        self.float_sum.into_iter().for_each(|sum| output.extend_from_slice(&sum.to_le_bytes()));
    }

    #[inline]
    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let (flagged_count, integer_sum): (u64, i128) = take_payload(bytes)?;
        let float_sum = if flagged_count & 1 == 1 { Some(take_payload(bytes)?) } else { None };
        Some(Self { count: flagged_count >> 1, integer_sum, float_sum })
    }
}

impl<'a> Aggregate<'a> {
    /// The aggregate of one record at `time`. `argument` is `None` if the record does not pass the filter.
    #[inline(always)]
    pub fn from_record(
        function: AggregateFunction,
        argument: Option<Value<'a>>,
        time: Micros,
    ) -> Result<Self, ValueError> {
        let value = argument.unwrap_or(Value::Null);
        Ok(match function {
            AggregateFunction::Count => Self::Count((!value.is_null()).into()),
            AggregateFunction::Sum => Self::Sum(Total::from_value(value)?),
            AggregateFunction::Avg => Self::Avg(Total::from_value(value)?),
            AggregateFunction::Min | AggregateFunction::Max if matches!(value, Value::Json(_)) => {
                return Err(ValueError::new(format_args!("`min` and `max` cannot order {value}")));
            }
            AggregateFunction::Min => Self::Min(value),
            AggregateFunction::Max => Self::Max(value),
            AggregateFunction::First => Self::First(argument.map(|_| time), value),
            AggregateFunction::Last => Self::Last(argument.map(|_| time), value),
            AggregateFunction::Key => Self::Key(value),
        })
    }

    #[inline(always)]
    pub fn has_float_sum(&self) -> bool {
        matches!(self, Self::Sum(total) | Self::Avg(total) if total.float_sum.is_some())
    }

    /// `later` is of the same function, over records that arrived later or are in a later pane.
    #[inline(always)]
    pub fn merge(&mut self, later: Self) {
        let keep_extreme = |value: &mut Value<'a>, other: Value<'a>, order: Ordering| {
            if value.is_null() || (!other.is_null() && compare_values(other, *value) == order) {
                *value = other;
            }
        };
        match (&mut *self, later) {
            (Self::Count(count), Self::Count(other)) => *count += other,
            (Self::Sum(total), Self::Sum(other)) | (Self::Avg(total), Self::Avg(other)) => total.add(other),
            (Self::Min(value), Self::Min(other)) => keep_extreme(value, other, Ordering::Less),
            (Self::Max(value), Self::Max(other)) => keep_extreme(value, other, Ordering::Greater),
            (Self::First(time, _), Self::First(Some(other), _)) if time.is_none_or(|time| other < time) => {
                *self = later
            }
            (Self::Last(time, _), Self::Last(Some(other), _)) if Some(other) >= *time => *self = later,
            _ => {}
        }
    }

    #[inline]
    pub fn get_result(self) -> Result<Value<'a>, ValueError> {
        Ok(match self {
            Self::Count(count) => Value::Integer(count as i64),
            Self::Sum(total) | Self::Avg(total) if total.count == 0 => Value::Null,
            Self::Sum(Total { integer_sum, float_sum: None, .. }) => Value::Integer(
                integer_sum
                    .try_into()
                    .map_err(|_| ValueError::new(format_args!("the sum {integer_sum} overflows 64 bits")))?,
            ),
            Self::Sum(total) => Value::Float(total.to_float()),
            Self::Avg(total) => Value::Float(total.to_float() / total.count as f64),
            Self::Min(value) | Self::Max(value) | Self::First(_, value) | Self::Last(_, value) | Self::Key(value) => {
                value
            }
        })
    }

    fn get_tag_and_name(self) -> (u8, &'static str) {
        match self {
            Self::Count(_) => (tag::COUNT, "count"),
            Self::Sum(_) => (tag::SUM, "sum"),
            Self::Avg(_) => (tag::AVG, "avg"),
            Self::Min(_) => (tag::MIN, "min"),
            Self::Max(_) => (tag::MAX, "max"),
            Self::First(..) => (tag::FIRST, "first"),
            Self::Last(..) => (tag::LAST, "last"),
            Self::Key(_) => (tag::KEY, "key"),
        }
    }

    #[inline(always)]
    pub fn encode(self, output: &mut Vec<u8>) {
        output.push(self.get_tag_and_name().0);
        match self {
            Self::Count(count) => put_varint(count, output),
            Self::Sum(total) | Self::Avg(total) => total.encode(output),
            Self::Min(value) | Self::Max(value) | Self::Key(value) => value.encode(output),
            Self::First(time, value) | Self::Last(time, value) => {
                time.map_or(Value::Null, Value::Timestamp).encode(output);
                value.encode(output);
            }
        }
    }

    /// Takes one aggregate from the start of `bytes`. `None` if they are malformed.
    #[inline(always)]
    pub fn decode(bytes: &mut &'a [u8]) -> Option<Self> {
        let to_time = |value| if let Value::Timestamp(time) = value { Some(time) } else { None };
        Some(match *bytes.split_off_first()? {
            tag::COUNT => Self::Count(take_payload(bytes)?),
            tag::SUM => Self::Sum(Total::decode(bytes)?),
            tag::AVG => Self::Avg(Total::decode(bytes)?),
            tag::MIN => Self::Min(Value::decode(bytes)?),
            tag::MAX => Self::Max(Value::decode(bytes)?),
            tag::FIRST => Self::First(to_time(Value::decode(bytes)?), Value::decode(bytes)?),
            tag::LAST => Self::Last(to_time(Value::decode(bytes)?), Value::decode(bytes)?),
            tag::KEY => Self::Key(Value::decode(bytes)?),
            _ => return None,
        })
    }

    /// Its function and its result so far, or why it has none.
    pub fn describe(self) -> Json {
        let mut text = Vec::new();
        let result = match self.get_result().and_then(|result| result.write_json(&mut text)) {
            Ok(()) => show(&Format::Json, &text),
            Err(cause) => Json::from(cause.to_string()),
        };
        json!({ self.get_tag_and_name().1: result })
    }
}
