//! A total order of values, for `min`, `max` and `order_by`. Untyped fields may mix types, which are then ordered by type.

use std::cmp::Ordering;

use crate::expr::Value;

#[inline]
fn get_type_rank(value: Value) -> u8 {
    match value {
        Value::Bool(_) => 1,
        Value::Integer(_) | Value::Float(_) => 2,
        Value::Text(_) => 3,
        Value::Date(_) => 4,
        Value::Timestamp(_) => 5,
        Value::Interval(_) => 6,
        Value::Json(_) => 7,
        Value::Null => 8,
    }
}

#[inline]
pub fn compare_values(left: Value, right: Value) -> Ordering {
    get_type_rank(left).cmp(&get_type_rank(right)).then_with(|| left.compare(right).unwrap_or(Ordering::Equal))
}

#[inline]
fn write_integer(integer: i64, output: &mut Vec<u8>) {
    output.extend_from_slice(&(integer ^ i64::MIN).to_be_bytes());
}

/// `remainder` is what an integer lost when it was rounded to `float`.
#[inline]
fn write_number(float: f64, remainder: i16, output: &mut Vec<u8>) {
    // Adding zero turns -0.0 into 0.0.
    let bits = if float.is_nan() { i64::MAX } else { (float + 0.0).to_bits().cast_signed() };
    write_integer(if bits < 0 { bits ^ i64::MAX } else { bits }, output);
    output.extend_from_slice(&(remainder ^ i16::MIN).to_be_bytes());
}

/// Appends bytes that compare as the value does. No encoding is a prefix of another.
#[inline]
pub fn write_sort_key(value: Value, is_descending: bool, has_nulls_first: bool, output: &mut Vec<u8>) {
    let start = output.len();
    output.push(get_type_rank(value));
    match value {
        Value::Null => return output[start] = if has_nulls_first { 0 } else { u8::MAX },
        Value::Bool(flag) => output.push(flag.into()),
        Value::Integer(integer) => {
            write_number(integer as f64, (i128::from(integer) - integer as f64 as i128) as i16, output)
        }
        Value::Float(float) => write_number(float, 0, output),
        Value::Date(days) => write_integer(days.into(), output),
        Value::Timestamp(micros) => write_integer(micros, output),
        Value::Interval(interval) => output.extend_from_slice(&(interval.to_micros() ^ i128::MIN).to_be_bytes()),
        // UTF-8 has no byte 255, so this frees 0 for the terminator.
        Value::Text(text) | Value::Json(text) => output.extend(text.iter().map(|byte| byte.wrapping_add(1)).chain([0])),
    }
    if is_descending {
        output[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
}
