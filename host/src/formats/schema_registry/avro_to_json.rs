//! Avro values as the JSON that typed ports read: unions unwrapped, times in RFC 3339, bytes in base64.

use apache_avro::schema::ResolvedSchema;
use apache_avro::types::Value;
use apache_avro::{BigDecimal, Schema};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::SignedDuration;
use serde::Serialize;

use super::avro_schema::resolve_name;
use crate::formats::error::{Result, ValueError};
use crate::formats::json::write_json_string;
use crate::formats::timestamp::to_utc_datetime;

/// Printing a decimal takes time that grows faster than its length.
const MAX_DECIMAL_BITS: u64 = 4096;

pub fn print<'s>(value: &Value, schema: &'s Schema, names: &ResolvedSchema<'s>, out: &mut Vec<u8>) -> Result<()> {
    match (value, resolve_name(schema, names)) {
        (Value::Union(index, value), Schema::Union(union)) => {
            print(value, union.get_variant(*index as usize).map_err(ValueError::new)?, names, out)
        }
        (Value::Record(values), Schema::Record(record)) => {
            let members = values.iter().zip(&record.fields).map(|((name, value), field)| (name, value, &field.schema));
            print_object(members, names, out)
        }
        (Value::Map(values), Schema::Map(map)) => {
            // The decoder does not preserve their order, and the output must be the same on every run.
            let mut members: Vec<_> = values.iter().map(|(name, value)| (name, value, &*map.types)).collect();
            members.sort_unstable_by_key(|member| member.0);
            print_object(members.into_iter(), names, out)
        }
        (Value::Array(items), Schema::Array(array)) => {
            out.push(b'[');
            for (index, item) in items.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                print(item, &array.items, names, out).map_err(|error| error.in_item(index as u64))?;
            }
            out.push(b']');
            Ok(())
        }
        (Value::Null, _) => put((), out),
        (Value::Boolean(flag), _) => put(flag, out),
        (Value::Int(number), _) => put(number, out),
        (Value::Long(number), _) => put(number, out),
        (Value::Float(number), _) if number.is_finite() => put(number, out),
        (Value::Double(number), _) if number.is_finite() => put(number, out),
        (Value::String(text) | Value::Enum(_, text), _) => put(text, out),
        (Value::Bytes(bytes) | Value::Fixed(_, bytes), _) => put(STANDARD.encode(bytes), out),
        (Value::Uuid(uuid), _) => put(uuid.to_string(), out),
        (Value::Decimal(unscaled), Schema::Decimal(decimal)) => {
            put_decimal(&BigDecimal::new(unscaled.clone().into(), decimal.scale as i64), out)
        }
        (Value::BigDecimal(decimal), _) => put_decimal(decimal, out),
        (&Value::Date(days), _) => {
            put(to_utc_datetime(SignedDuration::from_hours(24 * i64::from(days)))?.date().to_string(), out)
        }
        (&Value::TimeMillis(count), _) => {
            put(to_utc_datetime(SignedDuration::from_millis(count.into()))?.time().to_string(), out)
        }
        (&Value::TimeMicros(count), _) => {
            put(to_utc_datetime(SignedDuration::from_micros(count))?.time().to_string(), out)
        }
        (&Value::TimestampMillis(count), _) => put_datetime(SignedDuration::from_millis(count), "Z", out),
        (&Value::TimestampMicros(count), _) => put_datetime(SignedDuration::from_micros(count), "Z", out),
        (&Value::TimestampNanos(count), _) => put_datetime(SignedDuration::from_nanos(count), "Z", out),
        (&Value::LocalTimestampMillis(count), _) => put_datetime(SignedDuration::from_millis(count), "", out),
        (&Value::LocalTimestampMicros(count), _) => put_datetime(SignedDuration::from_micros(count), "", out),
        (&Value::LocalTimestampNanos(count), _) => put_datetime(SignedDuration::from_nanos(count), "", out),
        (Value::Duration(span), _) => put([u32::from(span.months()), span.days().into(), span.millis().into()], out),
        _ => Err(ValueError::new(format_args!("is {value:?}, which JSON cannot hold"))),
    }
}

fn print_object<'v, 's>(
    members: impl Iterator<Item = (&'v String, &'v Value, &'s Schema)>,
    names: &ResolvedSchema<'s>,
    out: &mut Vec<u8>,
) -> Result<()> {
    out.push(b'{');
    for (index, (name, value, schema)) in members.enumerate() {
        out.extend((index > 0).then_some(b','));
        write_json_string(name.as_bytes(), out);
        out.push(b':');
        print(value, schema, names, out).map_err(|error| error.in_field(name))?;
    }
    out.push(b'}');
    Ok(())
}

fn put(value: impl Serialize, out: &mut Vec<u8>) -> Result<()> {
    serde_json::to_writer(out, &value).map_err(ValueError::new)
}

fn put_datetime(since_epoch: SignedDuration, offset_suffix: &str, out: &mut Vec<u8>) -> Result<()> {
    put(format!("{}{offset_suffix}", to_utc_datetime(since_epoch)?), out)
}

/// Appends the JSON number of `unscaled`, a big-endian two's complement integer, with `scale` fractional digits.
pub fn write_unscaled_decimal(unscaled: &[u8], scale: i64, out: &mut Vec<u8>) -> Result<()> {
    let unscaled = apache_avro::Decimal::new(unscaled).map_err(ValueError::new)?;
    put_decimal(&BigDecimal::new(unscaled.into(), scale), out)
}

fn put_decimal(decimal: &BigDecimal, out: &mut Vec<u8>) -> Result<()> {
    let (digits, scale) = decimal.as_bigint_and_scale();
    if digits.bits() > MAX_DECIMAL_BITS || scale.unsigned_abs() > MAX_DECIMAL_BITS {
        return Err(ValueError::new(format_args!("is a decimal of more than {MAX_DECIMAL_BITS} bits")));
    }
    out.extend(decimal.to_plain_string().bytes());
    Ok(())
}
