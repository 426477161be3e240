//! The order-preserving encoding of the keys of maps, sets and lists. `wit/README.md` defines it.

use super::schema::Schema;
use super::timestamp::check_date_range;
use super::typed::wire::{put_bytes, put_integer, put_signed};

const SIGN_BIT: u64 = 1 << 63;

/// Whether values of `schema` can be keys.
pub fn is_key_type(schema: &Schema) -> bool {
    match schema {
        Schema::Bool | Schema::String | Schema::Bytes | Schema::Timestamp | Schema::Date => true,
        Schema::Struct(shape) => shape.fields.iter().all(|field| is_key_type(&field.schema)),
        other => other.integer_range().is_some(),
    }
}

/// Whether every encoded key of `from` has the same meaning as a key of `to`. Stored keys are never converted.
pub fn is_key_compatible(from: &Schema, to: &Schema) -> bool {
    match (from, to, from.integer_range(), to.integer_range()) {
        (Schema::Struct(from), Schema::Struct(to), ..) => {
            from.fields.len() == to.fields.len()
                && (from.fields.iter().zip(&to.fields))
                    .all(|(from, to)| from.name == to.name && is_key_compatible(&from.schema, &to.schema))
        }
        (_, _, Some((from_min, from_max)), Some((to_min, to_max))) => {
            (from_min < 0) == (to_min < 0) && from_max <= to_max
        }
        _ => from == to,
    }
}

/// Appends `key` as postcard. Returns `None` if it is not an encoded key of `schema`.
pub fn decode_key(schema: &Schema, mut key: &[u8], output: &mut Vec<u8>) -> Option<()> {
    match schema {
        Schema::String | Schema::Bytes => put_checked_bytes(schema, key, output),
        _ => decode_field(schema, &mut key, output).filter(|()| key.is_empty()),
    }
}

fn decode_field(schema: &Schema, input: &mut &[u8], output: &mut Vec<u8>) -> Option<()> {
    match schema {
        Schema::Struct(shape) => shape.fields.iter().try_for_each(|field| decode_field(&field.schema, input, output)),
        Schema::Bool => input.split_off_first().filter(|&&byte| byte <= 1).map(|&byte| output.push(byte)),
        Schema::String | Schema::Bytes => put_checked_bytes(schema, &unescape_bytes(input)?, output),
        Schema::Timestamp => read_word(input).map(|word| put_signed((word ^ SIGN_BIT) as i64, output)),
        Schema::Date => {
            let epoch_days = i32::try_from((read_word(input)? ^ SIGN_BIT) as i64).ok()?;
            check_date_range(epoch_days).ok().map(|()| put_signed(epoch_days.into(), output))
        }
        _ => {
            let (word, (min, _)) = (read_word(input)?, schema.integer_range()?);
            let value = if min < 0 { i128::from((word ^ SIGN_BIT) as i64) } else { i128::from(word) };
            put_integer(value, schema, output).then_some(())
        }
    }
}

fn read_word(input: &mut &[u8]) -> Option<u64> {
    Some(u64::from_be_bytes(input.split_off(..8)?.try_into().ok()?))
}

fn unescape_bytes(input: &mut &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    loop {
        bytes.extend_from_slice(input.split_off(..input.iter().position(|&byte| byte == 0)?)?);
        match input.split_off(..2)? {
            [0, 0] => return Some(bytes),
            [0, 1] => bytes.push(0),
            _ => return None,
        }
    }
}

fn put_checked_bytes(schema: &Schema, bytes: &[u8], output: &mut Vec<u8>) -> Option<()> {
    (matches!(schema, Schema::Bytes) || str::from_utf8(bytes).is_ok()).then(|| put_bytes(bytes, output))
}
