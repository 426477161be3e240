//! A cursor over postcard that checks all that it reads.

use crate::formats::checks::check_utf8;
use crate::formats::error::{Result, ValueError};
use crate::formats::json;
use crate::formats::json::Scratch;
use crate::formats::schema::{Enum, Schema, Variant};
use crate::formats::timestamp::check_date_range;

/// Items that take no bytes, such as empty structs, would let a few bytes stand for years of work.
const MAX_EMPTY_ITEMS: u32 = 1 << 16;

pub struct Reader<'a, 's> {
    pub rest: &'a [u8],
    empty_items: u32,
    /// [`Self::skip`] also rejects a decimal or a date that is out of its type's range.
    pub checks_ranges: bool,
    pub scratch: &'s mut Scratch,
}

#[cold]
fn malformed(cause: &str) -> ValueError {
    ValueError::new(format_args!("the plugin's value does not match its declared type: {cause}"))
}

impl<'a, 's> Reader<'a, 's> {
    #[inline]
    pub fn new(data: &'a [u8], scratch: &'s mut Scratch) -> Self {
        Self { rest: data, empty_items: 0, checks_ranges: false, scratch }
    }

    #[inline]
    pub fn finish(&self) -> Result<()> {
        if self.rest.is_empty() { Ok(()) } else { Err(malformed("bytes are left over")) }
    }

    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or_else(|| malformed("it ends too soon"))?;
        self.rest = rest;
        Ok(*bytes)
    }

    #[inline(always)]
    pub fn flag(&mut self) -> Result<bool> {
        match self.array()? {
            [byte @ (0 | 1)] => Ok(byte == 1),
            _ => Err(malformed("a flag is neither 0 nor 1")),
        }
    }

    #[inline(always)]
    pub fn varint(&mut self) -> Result<u64> {
        if let [small @ ..0x80, rest @ ..] = self.rest {
            self.rest = rest;
            return Ok(u64::from(*small));
        }
        let word = self.rest.first_chunk().map_or(u64::MAX, |word| u64::from_le_bytes(*word));
        let last_bytes = !word & 0x8080_8080_8080_8080;
        if last_bytes == 0 {
            return self.varint_by_bytes();
        }
        self.rest = &self.rest[last_bytes.trailing_zeros() as usize / 8 + 1..];
        // Closes the gaps between the groups of 7 bits, by halves.
        let word = word & (last_bytes ^ (last_bytes - 1));
        let word = word & 0x007f_007f_007f_007f | (word & 0x7f00_7f00_7f00_7f00) >> 1;
        let word = word & 0x0000_3fff_0000_3fff | (word & 0x3fff_0000_3fff_0000) >> 2;
        Ok(word & 0x0fff_ffff | (word & 0x0fff_ffff_0000_0000) >> 4)
    }

    fn varint_by_bytes(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..63).step_by(7) {
            let [byte] = self.array()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        match self.array()? {
            [last @ (0 | 1)] => Ok(value | u64::from(last) << 63),
            _ => Err(malformed("a number has more than 64 bits")),
        }
    }

    #[inline(always)]
    pub fn signed(&mut self) -> Result<i64> {
        self.varint().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    pub fn date(&mut self) -> Result<i32> {
        self.signed()?.try_into().map_err(|_| malformed("a date is out of range"))
    }

    /// Reads a decimal's unscaled value.
    pub fn decimal(&mut self) -> Result<i128> {
        let (unscaled, rest) = postcard::take_from_bytes(self.rest).map_err(|_| malformed("a decimal is invalid"))?;
        self.rest = rest;
        Ok(unscaled)
    }

    /// Reads a value of any integer type.
    pub fn integer(&mut self, schema: &Schema) -> Result<i128> {
        let value: i128 = match schema {
            Schema::U8 => u8::from_le_bytes(self.array()?).into(),
            Schema::I8 => i8::from_le_bytes(self.array()?).into(),
            Schema::I16 | Schema::I32 | Schema::I64 => self.signed()?.into(),
            _ => self.varint()?.into(),
        };
        match schema.integer_range() {
            Some((min, max)) if (min.into()..=max.into()).contains(&value) => Ok(value),
            _ => Err(malformed("a number is out of range")),
        }
    }

    #[inline(always)]
    pub fn f32(&mut self) -> Result<f32> {
        self.array().map(f32::from_le_bytes)
    }

    #[inline(always)]
    pub fn f64(&mut self) -> Result<f64> {
        self.array().map(f64::from_le_bytes)
    }

    #[inline(always)]
    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = usize::try_from(self.varint()?).unwrap_or(usize::MAX);
        self.rest.split_off(..length).ok_or_else(|| malformed("it ends too soon"))
    }

    #[inline(always)]
    pub fn string(&mut self) -> Result<&'a [u8]> {
        let text = self.bytes()?;
        check_utf8(text).map(|()| text)
    }

    pub fn variant<'e>(&mut self, shape: &'e Enum) -> Result<&'e Variant> {
        let index = usize::try_from(self.varint()?).unwrap_or(usize::MAX);
        shape.variants.get(index).ok_or_else(|| malformed("there is no such variant"))
    }

    /// Calls `item` to read each of `count` items.
    pub fn items(&mut self, count: u64, mut item: impl FnMut(&mut Self, u64) -> Result<()>) -> Result<()> {
        for index in 0..count {
            let before = self.rest.len();
            item(self, index)?;
            self.empty_items += u32::from(self.rest.len() == before);
            if self.empty_items > MAX_EMPTY_ITEMS {
                return Err(ValueError::new(format_args!("has more than {MAX_EMPTY_ITEMS} empty items")));
            }
        }
        Ok(())
    }

    /// Validates the next value, and returns its bytes.
    #[inline(always)]
    pub fn skip(&mut self, schema: &Schema) -> Result<&'a [u8]> {
        let start = self.rest;
        // Nearly every field of a declared schema is optional, so that costs no call.
        let present_type = match schema {
            Schema::Option(inner) => self.flag()?.then_some(&**inner),
            _ => Some(schema),
        };
        match present_type {
            None => {}
            Some(Schema::String) => _ = self.string()?,
            Some(Schema::F64) => _ = self.f64()?,
            Some(Schema::U64 | Schema::I64 | Schema::Timestamp) => _ = self.varint()?,
            Some(other) => self.skip_other(other)?,
        }
        Ok(&start[..start.len() - self.rest.len()])
    }

    fn skip_other(&mut self, schema: &Schema) -> Result<()> {
        match schema {
            Schema::Bool => _ = self.flag()?,
            Schema::F32 => _ = self.f32()?,
            Schema::Bytes => _ = self.bytes()?,
            Schema::Date if self.checks_ranges => check_date_range(self.date()?)?,
            Schema::Decimal(decimal_type) if self.checks_ranges => decimal_type.check_range(self.decimal()?)?,
            Schema::Date => _ = self.date()?,
            Schema::Decimal(_) => _ = self.decimal()?,
            Schema::Json => {
                let mut json = json::Reader::new(self.bytes()?, self.scratch)?;
                json.skip()?;
                json.finish()?;
            }
            Schema::Option(_) => _ = self.skip(schema)?,
            Schema::List(item) | Schema::Map(item) => {
                let count = self.varint()?;
                self.items(count, |reader, index| {
                    if matches!(schema, Schema::Map(_)) {
                        reader.string()?;
                    }
                    reader.skip(item).map(drop).map_err(|error| error.in_item(index))
                })?;
            }
            Schema::Struct(shape) => {
                for field in &shape.fields {
                    self.skip(&field.schema).map_err(|error| error.in_field(&field.name))?;
                }
            }
            Schema::Enum(shape) => {
                if let Variant { name, schema: Some(schema) } = self.variant(shape)? {
                    self.skip(schema).map_err(|error| error.in_field(name))?;
                }
            }
            _ => _ = self.integer(schema)?,
        }
        Ok(())
    }
}
