//! The arithmetic operators, on numbers and on times. Overflow and division by zero are errors.

use std::fmt;

use super::Arena;
use super::temporal::{Interval, MICROS_PER_DAY};
use super::value::{DataType, Result, Value};
use crate::formats::ValueError;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ArithmeticOperator {
    Add,
    Subtract,
    Multiply,
    /// Its result is always a double.
    Divide,
    /// It truncates only if both operands are integers.
    IntegerDivide,
    Remainder,
}

use ArithmeticOperator::{Add, Divide, IntegerDivide, Multiply, Remainder, Subtract};

impl ArithmeticOperator {
    /// `None` if no values of these types are valid operands.
    pub fn get_result_type(self, left: DataType, right: DataType) -> Option<DataType> {
        use DataType::{Any, Date, Float, Integer, Interval, Null, Timestamp};
        if left == Null || right == Null {
            return Some(Null);
        }
        if left == Any || right == Any {
            let list_candidates = |operand| {
                [Integer, Float, Timestamp, Date, Interval]
                    .into_iter()
                    .filter(move |&known| [Any, known].contains(&operand))
            };
            let pairs = list_candidates(left).flat_map(|left| list_candidates(right).map(move |right| (left, right)));
            let results = pairs.filter_map(|(left, right)| self.get_result_type(left, right));
            return results.reduce(|first, second| if first == second { first } else { Any });
        }
        Some(match (left, self, right) {
            (Integer | Float, Divide, Integer | Float) => Float,
            (Integer, _, Integer) | (Date, Subtract, Date) => Integer,
            (Integer | Float, _, Integer | Float) => Float,
            (Date, Add | Subtract, Integer) | (Integer, Add, Date) => Date,
            (Timestamp | Date, Add | Subtract, Interval) | (Interval, Add, Timestamp | Date) => Timestamp,
            (Timestamp | Date, Subtract, Timestamp | Date) | (Interval, Add | Subtract, Interval) => Interval,
            (Interval, Multiply, Integer) | (Integer, Multiply, Interval) => Interval,
            _ => return None,
        })
    }

    /// The result is null if either operand is.
    #[inline(always)]
    pub fn apply(self, left: Value, right: Value) -> Result<Value<'static>> {
        let result = match (left, right) {
            (Value::Integer(left), Value::Integer(right)) => self.apply_to_integers(left, right),
            (Value::Float(left), Value::Float(right)) => self.apply_to_floats(left, right),
            (Value::Integer(left), Value::Float(right)) => self.apply_to_floats(left as f64, right),
            (Value::Float(left), Value::Integer(right)) => self.apply_to_floats(left, right as f64),
            _ => return self.apply_to_times(left, right),
        };
        result.ok_or_else(|| self.create_range_error(left, right))
    }

    #[inline(always)]
    fn apply_to_integers(self, left: i64, right: i64) -> Option<Value<'static>> {
        match self {
            Add => left.checked_add(right),
            Subtract => left.checked_sub(right),
            Multiply => left.checked_mul(right),
            Divide => return self.apply_to_floats(left as f64, right as f64),
            IntegerDivide => left.checked_div(right),
            Remainder => left.checked_rem(right),
        }
        .map(Value::Integer)
    }

    #[inline(always)]
    fn apply_to_floats(self, left: f64, right: f64) -> Option<Value<'static>> {
        let result = match self {
            Add => left + right,
            Subtract => left - right,
            Multiply => left * right,
            Divide | IntegerDivide => left / right,
            Remainder => left % right,
        };
        result.is_finite().then_some(Value::Float(result))
    }

    fn apply_to_times(self, left: Value, right: Value) -> Result<Value<'static>> {
        let create_type_error = || ValueError::new(format_args!("cannot compute {left} {self} {right}"));
        let sign = if self == Subtract { -1 } else { 1 };
        let read_timestamp = |value: Value| match value.coerce(DataType::Timestamp, &Arena::new()) {
            Ok(Value::Timestamp(micros)) => Ok(micros),
            _ => Err(create_type_error()),
        };
        let result = match (left, self, right) {
            (Value::Null, ..) | (.., Value::Null) => Some(Value::Null),
            (Value::Date(left), Subtract, Value::Date(right)) => {
                Some(Value::Integer(i64::from(left) - i64::from(right)))
            }
            (Value::Date(days), Add | Subtract, Value::Integer(count))
            | (Value::Integer(count), Add, Value::Date(days)) => {
                i32::try_from(i128::from(days) + i128::from(count) * i128::from(sign)).ok().map(Value::Date)
            }
            (Value::Interval(left), Add | Subtract, Value::Interval(right)) => {
                right.checked_multiply(sign).and_then(|right| left.checked_add(right)).map(Value::Interval)
            }
            (Value::Interval(interval), Multiply, Value::Integer(factor))
            | (Value::Integer(factor), Multiply, Value::Interval(interval)) => {
                interval.checked_multiply(factor).map(Value::Interval)
            }
            (time, Add | Subtract, Value::Interval(interval)) | (Value::Interval(interval), Add, time) => {
                let micros = read_timestamp(time)?;
                interval
                    .checked_multiply(sign)
                    .and_then(|shift| shift.add_to_timestamp(micros).ok())
                    .map(Value::Timestamp)
            }
            (_, Subtract, _) => read_timestamp(left)?.checked_sub(read_timestamp(right)?).map(|micros| {
                Value::Interval(Interval {
                    months: 0,
                    days: (micros / MICROS_PER_DAY) as i32,
                    micros: micros % MICROS_PER_DAY,
                })
            }),
            _ => return Err(create_type_error()),
        };
        result.ok_or_else(|| self.create_range_error(left, right))
    }

    #[cold]
    fn create_range_error(self, left: Value, right: Value) -> ValueError {
        let is_zero_divisor = matches!(self, Divide | IntegerDivide | Remainder)
            && matches!(right, Value::Integer(0) | Value::Float(0.0));
        let cause = if is_zero_divisor { "division by zero" } else { "overflow" };
        ValueError::new(format_args!("{cause} in {left} {self} {right}"))
    }
}

impl fmt::Display for ArithmeticOperator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Add => "+",
            Subtract => "-",
            Multiply => "*",
            Divide => "/",
            IntegerDivide => "//",
            Remainder => "%",
        })
    }
}
