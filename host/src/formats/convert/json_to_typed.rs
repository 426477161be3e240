//! JSON to postcard, with the meaning that `serde_json` gives it.

use std::mem;
use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use crate::formats::checks::check_growth;
use crate::formats::error::{Result, ValueError};
use crate::formats::json::{Reader, Scratch, copy_on_one_line};
use crate::formats::schema::{Enum, Field, Schema, Struct};
use crate::formats::short::same_bytes;
use crate::formats::typed::wire;
use crate::formats::value::Value;

pub fn to_typed(json: &[u8], schema: &Schema, scratch: &mut Scratch, out: &mut Vec<u8>) -> Result<()> {
    let mut reader = Reader::new(json, scratch)?;
    read(&mut reader, schema, out)?;
    reader.finish()
}

/// The commonest types are read here, within the caller's loop.
#[inline(always)]
fn read(reader: &mut Reader, schema: &Schema, out: &mut Vec<u8>) -> Result<()> {
    match (reader.peek(), schema) {
        (b'"', Schema::String) => wire::put_bytes(reader.string()?, out),
        (b'-' | b'0'..=b'9', Schema::Json | Schema::Option(_)) => read_other(reader, schema, out)?,
        (b'-' | b'0'..=b'9', _) => {
            let number = reader.number()?;
            if !wire::put_number(&number, schema, out) {
                return Err(wire::describe_invalid_number(number.text, schema));
            }
        }
        _ => read_other(reader, schema, out)?,
    }
    Ok(())
}

#[inline(always)]
fn read_field(reader: &mut Reader, field: &Field, out: &mut Vec<u8>) -> Result<()> {
    match field.has_time_parsers() {
        true => field.write_timestamps(Value::from_json(reader.skip()?), out),
        false => read(reader, &field.schema, out),
    }
}

fn read_other(reader: &mut Reader, schema: &Schema, out: &mut Vec<u8>) -> Result<()> {
    match (reader.peek(), schema) {
        (b'{', Schema::Struct(shape)) => read_struct(reader, shape, out, |_, _| ())?,
        (b't', Schema::Bool) => reader.word("true").map(|()| out.push(1))?,
        (b'f', Schema::Bool) => reader.word("false").map(|()| out.push(0))?,
        (b'n', Schema::Option(_)) => reader.word("null").map(|()| out.push(0))?,
        (_, Schema::Option(inner)) => {
            out.push(1);
            read(reader, inner, out)?;
        }
        (b'"', Schema::Bytes | Schema::Timestamp | Schema::Date | Schema::Decimal(_) | Schema::Enum(_)) => {
            wire::put_text(reader.string()?, schema, out)?
        }
        (_, Schema::Json) => {
            let json = reader.skip()?;
            wire::put_sized(out, |out| {
                copy_on_one_line(json, out);
                Ok(())
            })?;
        }
        (b'[', Schema::List(item)) => {
            read_items(reader, b']', out, |reader, index, out| read(reader, item, out).map_err(|e| e.in_item(index)))?;
        }
        (b'{', Schema::Map(item)) => read_items(reader, b'}', out, |reader, _, out| {
            let name = reader.name()?;
            wire::put_bytes(&name, out);
            read(reader, item, out).map_err(|error| error.in_field(name))
        })?,
        (b'{', Schema::Enum(shape)) => {
            let start = reader.get_offset();
            if !read_variant(reader, shape, out)? {
                return Err(ValueError::expected(schema.describe_expected(), reader.get_text_since(start)));
            }
        }
        _ => return Err(ValueError::expected(schema.describe_expected(), reader.skip()?)),
    }
    Ok(())
}

fn read_items(
    reader: &mut Reader,
    closer: u8,
    out: &mut Vec<u8>,
    mut item: impl FnMut(&mut Reader, u64, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    let start = wire::reserve_count(out);
    let mut count = 0;
    let mut more = reader.open(closer)?;
    while more {
        item(reader, count, out)?;
        check_growth(out, start)?;
        count += 1;
        more = reader.more(closer)?;
    }
    wire::set_count(out, start, count);
    Ok(())
}

/// Reads `{"Variant": value}`. False if the object is anything else.
fn read_variant(reader: &mut Reader, shape: &Enum, out: &mut Vec<u8>) -> Result<bool> {
    if !reader.open(b'}')? {
        return Ok(false);
    }
    let name = reader.name()?;
    let Some(index) = shape.variants.iter().position(|variant| variant.name.as_bytes() == &*name) else {
        return Ok(false);
    };
    wire::put_varint(index as u64, out);
    match &shape.variants[index].schema {
        Some(schema) => read(reader, schema, out).map_err(|error| error.in_field(name))?,
        None if reader.skip()? == b"null" => {}
        None => return Ok(false),
    }
    Ok(!reader.more(b'}')?)
}

/// Reads the object that has been peeked at. `observe` sees each member's name and text, declared or not.
#[inline(always)]
pub fn read_struct<'a>(
    reader: &mut Reader<'a, '_>,
    shape: &Struct,
    out: &mut Vec<u8>,
    mut observe: impl FnMut(&[u8], &'a [u8]),
) -> Result<()> {
    let fields = &shape.fields[..];
    // Fields that come in the declared order are written directly, and `next` counts them.
    let mut next = 0;
    let mut reordered: Option<ReorderedFields> = None;
    let mut more = reader.open(b'}')?;
    while more {
        let name = reader.name()?;
        let start = reader.get_offset();
        let is_named = |field: &Field| same_bytes(field.name.as_bytes(), &name);
        let index = if fields.get(next).is_some_and(is_named) { Some(next) } else { fields.iter().position(is_named) };
        match index {
            None => _ = reader.skip()?,
            Some(index) if index == next && reordered.is_none() => {
                read_field(reader, &fields[index], out).map_err(|error| error.in_field(&name))?;
                next += 1;
            }
            Some(index) => {
                let reordered = reordered.get_or_insert_with(|| ReorderedFields::new(next, fields.len(), out));
                reordered.read(reader, index, &fields[index], out).map_err(|error| error.in_field(&name))?;
                next = index + 1;
            }
        }
        observe(&name, reader.get_text_since(start));
        more = reader.more(b'}')?;
    }
    match &reordered {
        Some(reordered) => reordered.put_in_order(fields, reader.scratch, out),
        None => fields[next..].iter().try_for_each(|field| fill_named(field, reader.scratch, out)),
    }
}

/// The fields from the first that came out of order on. They are written as they come, and sorted at the end.
struct ReorderedFields {
    /// How many fields were in order before them.
    ordered_count: usize,
    start: usize,
    /// For each field after those, where its bytes are, counted from `start`.
    spans: SmallVec<[Option<Range<u32>>; 32]>,
}

impl ReorderedFields {
    fn new(ordered_count: usize, fields: usize, out: &[u8]) -> Self {
        Self { ordered_count, start: out.len(), spans: smallvec![None; fields - ordered_count] }
    }

    fn read(&mut self, reader: &mut Reader, index: usize, field: &Field, out: &mut Vec<u8>) -> Result<()> {
        let Some(span @ None) = index.checked_sub(self.ordered_count).map(|index| &mut self.spans[index]) else {
            return Err(ValueError::new("appears twice"));
        };
        let from = out.len() - self.start;
        read_field(reader, field, out)?;
        check_growth(out, self.start)?;
        *span = Some(from as u32..(out.len() - self.start) as u32);
        Ok(())
    }

    fn put_in_order(&self, fields: &[Field], scratch: &mut Scratch, out: &mut Vec<u8>) -> Result<()> {
        let end = out.len();
        for (field, span) in fields[self.ordered_count..].iter().zip(&self.spans) {
            match span {
                Some(span) => out.extend_from_within(self.start + span.start as usize..self.start + span.end as usize),
                None => fill_named(field, scratch, out)?,
            }
        }
        out.drain(self.start..end);
        Ok(())
    }
}

fn fill_named(field: &Field, scratch: &mut Scratch, out: &mut Vec<u8>) -> Result<()> {
    fill_missing(field, scratch, out).map_err(|error| error.in_field(&field.name))
}

/// Appends the default for a field that a value lacks.
pub fn fill_missing(field: &Field, scratch: &mut Scratch, out: &mut Vec<u8>) -> Result<()> {
    match (&field.default, &field.schema) {
        (Some(default), schema) => {
            let mut json = mem::take(&mut scratch.interim);
            json.clear();
            serde_json::to_writer(&mut json, default).map_err(ValueError::new)?;
            to_typed(&json, schema, scratch, out)?;
            scratch.interim = json;
        }
        (None, Schema::Option(_)) => out.push(0),
        (None, schema) => {
            return Err(ValueError::new(format_args!("is missing (expected {})", schema.describe_expected())));
        }
    }
    Ok(())
}
