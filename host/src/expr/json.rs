//! Reads values from JSON text.

use super::Arena;
use super::value::{Result, Value};
use crate::formats::{self, Converter, Format, JsonNumber, ValueReader, same_bytes};

impl<'a> Value<'a> {
    /// Wraps valid JSON, with no surrounding whitespace, without parsing it.
    #[inline(always)]
    pub fn from_raw_json(json: &'a [u8]) -> Self {
        if json == b"null" { Self::Null } else { Self::Json(json) }
    }

    /// Parses the value if it is the JSON of a scalar.
    #[inline(always)]
    pub fn normalize(self, arena: &'a Arena) -> Result<Self> {
        match self {
            Self::Json(json)
                if let Some(integer) = JsonNumber::parse_digits(json).and_then(|number| number.small()) =>
            {
                Ok(Self::Integer(integer as i64))
            }
            Self::Json(json) => Self::parse_scalar(json, arena),
            _ => Ok(self),
        }
    }

    fn parse_scalar(json: &'a [u8], arena: &'a Arena) -> Result<Self> {
        Ok(match json {
            [b'"', text @ .., b'"'] if formats::is_plain_json_string(text) => Self::Text(text),
            [b'"', ..] => Self::Text(unescape_string(json, arena)?),
            [b't', ..] => Self::Bool(true),
            [b'f', ..] => Self::Bool(false),
            _ => JsonNumber::parse_exact(json).and_then(convert_number).unwrap_or(Self::Json(json)),
        })
    }

    /// Returns an object's member, not normalized. It is null if this is not an object, or has no such member.
    pub fn get_member(self, name: &[u8]) -> Result<Self> {
        let mut member = Self::Null;
        self.for_each_member(|member_name, value| {
            if same_bytes(member_name, name) {
                member = value;
            }
            Ok(())
        })?;
        Ok(member)
    }

    /// Returns an array's item, not normalized, or else null. A negative `index` counts from the end.
    pub fn get_item(self, index: i64) -> Result<Self> {
        let mut remaining = if index < 0 { index + self.count_items()? } else { index };
        let mut item = Self::Null;
        self.for_each_item(|value| {
            if remaining == 0 {
                item = value;
            }
            remaining = remaining.saturating_sub(1);
        })?;
        Ok(item)
    }

    pub fn count_items(self) -> Result<i64> {
        let mut item_count = 0;
        self.for_each_item(|_| item_count += 1).map(|()| item_count)
    }

    /// Does nothing unless it is an object.
    pub fn for_each_member(self, mut visit: impl FnMut(&[u8], Self) -> Result<()>) -> Result<()> {
        let Self::Json(json @ [b'{', ..]) = self else { return Ok(()) };
        formats::Value::from_json(json).for_each_field(|name, value| visit(name, wrap_json(value)))
    }

    /// Does nothing unless it is an array.
    pub fn for_each_item(self, mut visit: impl FnMut(Self)) -> Result<()> {
        let Self::Json(json @ [b'[', ..]) = self else { return Ok(()) };
        formats::Value::from_json(json).for_each_item(|item| {
            visit(wrap_json(item));
            Ok(())
        })
    }
}

/// Validates `text` as JSON, and returns it not normalized.
pub fn parse_json<'a>(text: &[u8], arena: &'a Arena) -> Result<Value<'a>> {
    let mut converter = Converter::new(&Format::Text, &Format::Json);
    build_bytes(arena, |out| converter.convert(text, out)).map(Value::from_raw_json)
}

/// Returns a copy in `arena` of what `write` appends to an empty buffer.
pub fn build_bytes(arena: &Arena, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<&[u8]> {
    thread_local!(static BUFFER: std::cell::Cell<Vec<u8>> = const { std::cell::Cell::new(Vec::new()) });
    let mut buffer = BUFFER.take();
    buffer.clear();
    let result = write(&mut buffer).and_then(|()| check_length(buffer.len(), arena));
    let result = result.map(|()| &*arena.alloc_slice_copy(&buffer));
    BUFFER.set(buffer);
    result
}

/// Fails if `byte_count` more bytes would take what is computed for one row past the limit.
#[inline]
pub fn check_length(byte_count: usize, arena: &Arena) -> Result<()> {
    const MAX_COMPUTED_MIB: usize = 64;
    // SAFETY: the iterator is dropped before the arena is used again, and its pointers are not read.
    let used_bytes: usize = unsafe { arena.iter_allocated_chunks_raw() }.map(|(_, length)| length).sum();
    if byte_count.saturating_add(used_bytes) > MAX_COMPUTED_MIB << 20 {
        return Err(formats::ValueError::new(format_args!("the row's computed values exceed {MAX_COMPUTED_MIB} MiB")));
    }
    Ok(())
}

fn wrap_json(value: formats::Value<'_>) -> Value<'_> {
    value.as_json().map_or(Value::Null, Value::Json)
}

fn convert_number(number: JsonNumber) -> Option<Value<'static>> {
    match number.text {
        b"-0" => Some(Value::Integer(0)),
        text if text.iter().any(|byte| matches!(byte, b'.' | b'e' | b'E')) => number.f64().map(Value::Float),
        _ => i64::try_from(number.integer()?).ok().map(Value::Integer),
    }
}

#[inline(never)]
fn unescape_string<'a>(json: &[u8], arena: &'a Arena) -> Result<&'a [u8]> {
    Ok(arena.alloc_slice_copy(ValueReader::default().read_text(formats::Value::from_json(json))?))
}
