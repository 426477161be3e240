//! Postcard to JSON, byte for byte as `serde_json` would print it.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::reader::Reader;
use crate::formats::checks::check_growth;
use crate::formats::error::{Result, ValueError};
use crate::formats::json::{Scratch, write_json_string};
use crate::formats::schema::{Field, Schema, Variant};
use crate::formats::short::{append, append_from};
use crate::formats::simd::{WIDTH, Window};
use crate::formats::{json, timestamp};

pub fn to_json(value: &[u8], schema: &Schema, scratch: &mut Scratch, out: &mut Vec<u8>) -> Result<()> {
    let mut reader = Reader::new(value, scratch);
    print(&mut reader, schema, out)?;
    reader.finish()
}

/// Prints many values of one type. For a struct, it works out the text between the values once.
pub struct Printer {
    schema: Arc<Schema>,
    /// One for each field. Empty unless all the names are short and plain.
    labels: Vec<Label>,
}

/// Such as `,"name":`, padded so that copying it takes no call.
struct Label {
    text: [u8; 32],
    length: usize,
}

impl Label {
    fn new(opener: u8, name: &[u8]) -> Option<Self> {
        let mut label = Self { text: [b'"'; 32], length: name.len() + 4 };
        *label.text.get_mut(label.length - 1)? = b':';
        label.text[0] = opener;
        label.text[2..][..name.len()].copy_from_slice(name);
        json::is_plain(name).then_some(label)
    }
}

impl Printer {
    pub fn new(schema: &Arc<Schema>) -> Self {
        let fields = if let Schema::Struct(shape) = &**schema { &shape.fields[..] } else { &[] };
        let label =
            |(index, field): (_, &Field)| Label::new(if index == 0 { b'{' } else { b',' }, field.name.as_bytes());
        let labels: Option<_> = fields.iter().enumerate().map(label).collect();
        Self { schema: schema.clone(), labels: labels.unwrap_or_default() }
    }

    #[inline]
    pub fn print(&self, value: &[u8], scratch: &mut Scratch, out: &mut Vec<u8>) -> Result<()> {
        let (Schema::Struct(shape), false) = (&*self.schema, self.labels.is_empty()) else {
            return to_json(value, &self.schema, scratch, out);
        };
        let mut reader = Reader::new(value, scratch);
        for (field, label) in shape.fields.iter().zip(&self.labels) {
            append_from::<32>(&label.text, 0, label.length, out);
            print(&mut reader, &field.schema, out).map_err(|error| error.in_field(&field.name))?;
        }
        out.push(b'}');
        reader.finish()
    }
}

/// The commonest types are printed here, within the caller's loop.
#[inline(always)]
pub fn print(reader: &mut Reader, schema: &Schema, out: &mut Vec<u8>) -> Result<()> {
    match schema {
        Schema::String => print_string(reader, out)?,
        Schema::U64 => print_integer(reader.varint()?, out),
        Schema::I64 => print_integer(reader.signed()?, out),
        Schema::F64 => print_float(reader.f64()?, out)?,
        _ => print_other(reader, schema, out)?,
    }
    Ok(())
}

fn print_other(reader: &mut Reader, schema: &Schema, out: &mut Vec<u8>) -> Result<()> {
    match schema {
        Schema::Struct(shape) => {
            out.push(b'{');
            for (index, field) in shape.fields.iter().enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                print_member(reader, field.name.as_bytes(), &field.schema, out)?;
            }
            out.push(b'}');
        }
        Schema::Bool => out.extend_from_slice(if reader.flag()? { b"true" } else { b"false" }),
        Schema::F32 => print_float(reader.f32()?, out)?,
        Schema::Bytes => {
            let bytes = reader.bytes()?;
            out.push(b'"');
            let start = out.len();
            out.resize(start + bytes.len().div_ceil(3) * 4, 0);
            STANDARD.encode_slice(bytes, &mut out[start..]).map_err(ValueError::new)?;
            out.push(b'"');
        }
        Schema::Timestamp => {
            out.push(b'"');
            timestamp::write(reader.signed()?, out)?;
            out.push(b'"');
        }
        Schema::Date => {
            out.push(b'"');
            timestamp::write_date(reader.date()?, out)?;
            out.push(b'"');
        }
        Schema::Decimal(decimal_type) => decimal_type.write_number(reader.decimal()?, out),
        Schema::Json => json::copy_checked(reader.bytes()?, reader.scratch, out)?,
        Schema::Option(inner) => match reader.flag()? {
            true => print(reader, inner, out)?,
            false => out.extend_from_slice(b"null"),
        },
        Schema::List(item) => print_items(reader, *b"[]", out, |reader, index, out| {
            print(reader, item, out).map_err(|error| error.in_item(index))
        })?,
        Schema::Map(item) => print_items(reader, *b"{}", out, |reader, _, out| {
            let name = reader.string()?;
            print_member(reader, name, item, out)
        })?,
        Schema::Enum(shape) => match reader.variant(shape)? {
            Variant { name, schema: None } => write_json_string(name.as_bytes(), out),
            Variant { name, schema: Some(schema) } => {
                out.push(b'{');
                print_member(reader, name.as_bytes(), schema, out)?;
                out.push(b'}');
            }
        },
        _ => print_integer(reader.integer(schema)? as i64, out),
    }
    Ok(())
}

#[inline(always)]
fn print_member(reader: &mut Reader, name: &[u8], schema: &Schema, out: &mut Vec<u8>) -> Result<()> {
    write_json_string(name, out);
    out.push(b':');
    print(reader, schema, out).map_err(|error| error.in_field(name))
}

fn print_items(
    reader: &mut Reader,
    [opener, closer]: [u8; 2],
    out: &mut Vec<u8>,
    mut item: impl FnMut(&mut Reader, u64, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    let start = out.len();
    out.push(opener);
    let count = reader.varint()?;
    reader.items(count, |reader, index| {
        if index > 0 {
            out.push(b',');
        }
        item(reader, index, out)?;
        check_growth(out, start)
    })?;
    out.push(closer);
    Ok(())
}

#[inline(always)]
fn print_string(reader: &mut Reader, out: &mut Vec<u8>) -> Result<()> {
    // A short, plain string is checked and copied as one window, if enough bytes follow it.
    if let [length @ ..=16, onward @ ..] = reader.rest
        && Window::of(onward).is_some_and(|window| window.specials().trailing_zeros() >= u32::from(*length))
    {
        out.push(b'"');
        append_from::<WIDTH>(onward, 0, usize::from(*length), out);
        out.push(b'"');
        reader.rest = &onward[usize::from(*length)..];
        return Ok(());
    }
    reader.string().map(|text| write_json_string(text, out))
}

#[inline(always)]
fn print_integer(integer: impl itoa::Integer, out: &mut Vec<u8>) {
    append(itoa::Buffer::new().format(integer).as_bytes(), out);
}

#[inline(always)]
fn print_float<F: zmij::Float + Into<f64> + Copy>(float: F, out: &mut Vec<u8>) -> Result<()> {
    let wide: f64 = float.into();
    if !wide.is_finite() {
        return Err(ValueError::new(format_args!("is {wide}, which JSON and CSV cannot hold")));
    }
    append(zmij::Buffer::new().format_finite(float).as_bytes(), out);
    Ok(())
}
