//! Writes the pieces of postcard.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;

use crate::formats::error::{Result, ValueError, excerpt};
use crate::formats::json::Number;
use crate::formats::schema::Schema;
use crate::formats::short::append;
use crate::formats::timestamp;

#[inline(always)]
pub fn put_varint(value: u64, out: &mut Vec<u8>) {
    if value < 0x80 {
        return out.push(value as u8);
    }
    // Spreads the low 56 bits over 8 bytes, by halves.
    let word = value & 0x0fff_ffff | (value & 0x00ff_ffff_f000_0000) << 4;
    let word = word & 0x0000_3fff_0000_3fff | (word & 0x0fff_c000_0fff_c000) << 2;
    let word = word & 0x007f_007f_007f_007f | (word & 0x3f80_3f80_3f80_3f80) << 1;
    if value >> 56 != 0 {
        return put_long_varint(word, (value >> 56) as u8, out);
    }
    let (start, spare_bits) = (out.len(), word.leading_zeros() & !7);
    out.extend_from_slice(&(word | 0x0080_8080_8080_8080 >> spare_bits).to_le_bytes());
    out.truncate(start + 8 - spare_bits as usize / 8);
}

#[cold]
fn put_long_varint(word: u64, top: u8, out: &mut Vec<u8>) {
    out.extend_from_slice(&(word | 0x8080_8080_8080_8080).to_le_bytes());
    out.push(top);
    out.extend((top >= 0x80).then_some(1));
}

#[inline(always)]
pub fn put_signed(value: i64, out: &mut Vec<u8>) {
    put_varint(((value << 1) ^ (value >> 63)) as u64, out);
}

#[inline(always)]
pub fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    put_varint(bytes.len() as u64, out);
    append(bytes, out);
}

/// Appends the postcard of `value`, whose sequences must have known lengths.
#[inline(always)]
pub fn put_serialized(value: &impl serde::Serialize, out: &mut Vec<u8>) {
    postcard::serialize_with_flavor(value, VecFlavor(out)).expect("every sequence has a known length");
}

/// Postcard's own writers call `memcpy` for each field.
struct VecFlavor<'a>(&'a mut Vec<u8>);

impl postcard::ser_flavors::Flavor for VecFlavor<'_> {
    type Output = ();

    #[inline(always)]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline(always)]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        append(bytes, self.0);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<Self::Output> {
        Ok(())
    }
}

/// Appends a decimal's unscaled value.
pub fn put_unscaled(unscaled: i128, out: &mut Vec<u8>) {
    put_serialized(&unscaled, out);
}

/// Reserves a byte for a count that is not yet known, and returns its offset.
pub fn reserve_count(out: &mut Vec<u8>) -> usize {
    out.push(0);
    out.len() - 1
}

pub fn set_count(out: &mut Vec<u8>, offset: usize, count: u64) {
    if count < 0x80 {
        out[offset] = count as u8;
        return;
    }
    out[offset] = count as u8 | 0x80;
    let end = out.len();
    put_varint(count >> 7, out);
    let added = out.len() - end;
    out[offset + 1..].rotate_right(added);
}

/// Appends what `write` does, after its length.
pub fn put_sized(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
    let offset = reserve_count(out);
    write(out)?;
    let length = out.len() - offset - 1;
    set_count(out, offset, length as u64);
    Ok(())
}

/// False if `schema` is not a integer type that holds `value`.
#[inline(always)]
pub fn put_integer(value: i128, schema: &Schema, out: &mut Vec<u8>) -> bool {
    if !schema.integer_range().is_some_and(|(min, max)| (min.into()..=max.into()).contains(&value)) {
        return false;
    }
    match schema {
        Schema::U8 | Schema::I8 => out.push(value as u8),
        Schema::I16 | Schema::I32 | Schema::I64 => put_signed(value as i64, out),
        _ => put_varint(value as u64, out),
    }
    true
}

/// False if `schema` is not a type of numbers that holds `number`.
#[inline(always)]
pub fn put_number(number: &Number, schema: &Schema, out: &mut Vec<u8>) -> bool {
    match schema {
        Schema::F64 => number.f64().map(|float| out.extend_from_slice(&float.to_le_bytes())).is_some(),
        Schema::U64 if let Some(small) = number.small() => {
            put_varint(small, out);
            true
        }
        Schema::I64 if let Some(small) = number.small() => {
            put_varint(2 * small, out);
            true
        }
        Schema::F32 => number.f32().map(|float| out.extend_from_slice(&float.to_le_bytes())).is_some(),
        Schema::Decimal(decimal_type) => {
            decimal_type.parse_unscaled(number.text).map(|unscaled| put_unscaled(unscaled, out)).is_some()
        }
        _ => number.integer().is_some_and(|integer| put_integer(integer, schema, out)),
    }
}

#[cold]
pub fn describe_invalid_number(text: &[u8], schema: &Schema) -> ValueError {
    match schema {
        Schema::F32 | Schema::F64 => ValueError::new(format_args!("{} is too large for {schema}", excerpt(text))),
        _ => ValueError::expected(schema.describe_expected(), text),
    }
}

/// Appends a value of one of the types that are spelled as text.
pub fn put_text(text: &[u8], schema: &Schema, out: &mut Vec<u8>) -> Result<()> {
    let create_error =
        || ValueError::new(format_args!("expected {}, found \"{}\"", schema.describe_expected(), excerpt(text)));
    match schema {
        Schema::String => put_bytes(text, out),
        Schema::Bytes => {
            put_sized(out, |out| STANDARD_PAD_INDIFFERENT.decode_vec(text, out).map_err(|_| create_error()))?
        }
        Schema::Timestamp => put_signed(timestamp::parse(text)?, out),
        Schema::Date => put_signed(timestamp::parse_epoch_days(text).ok_or_else(create_error)?.into(), out),
        Schema::Decimal(_) if Number::parse_exact(text).is_some_and(|number| put_number(&number, schema, out)) => {}
        Schema::Enum(shape) => {
            let index = shape.variants.iter().position(|case| case.name.as_bytes() == text && case.schema.is_none());
            put_varint(index.ok_or_else(create_error)? as u64, out);
        }
        _ => return Err(create_error()),
    }
    Ok(())
}
