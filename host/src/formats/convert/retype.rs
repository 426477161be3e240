//! Postcard of one type to postcard of another, by the names of fields and variants.

use std::mem;

use smallvec::SmallVec;

use super::json_to_typed::{fill_missing, to_typed};
use crate::formats::checks::check_growth;
use crate::formats::error::{Result, ValueError};
use crate::formats::json::Scratch;
use crate::formats::schema::{Schema, Struct};
use crate::formats::short::same_bytes;
use crate::formats::typed::{Reader, print, wire};
use crate::formats::value::Value;

pub fn retype(value: &[u8], from: &Schema, to: &Schema, scratch: &mut Scratch, out: &mut Vec<u8>) -> Result<()> {
    let mut reader = Reader::new(value, scratch);
    convert(&mut reader, from, to, out)?;
    reader.finish()
}

fn convert(reader: &mut Reader, from: &Schema, to: &Schema, out: &mut Vec<u8>) -> Result<()> {
    match (from, to) {
        (Schema::Struct(from), Schema::Struct(to)) => convert_struct(reader, from, to, out)?,
        (Schema::Option(from), _) => match (reader.flag()?, to) {
            (true, Schema::Option(to)) => {
                out.push(1);
                convert(reader, from, to, out)?;
            }
            (true, _) => convert(reader, from, to, out)?,
            (false, _) => to_typed(b"null", to, reader.scratch, out)?,
        },
        (_, Schema::Option(to)) if *from != Schema::Json => {
            out.push(1);
            convert(reader, from, to, out)?;
        }
        (Schema::List(from_item), Schema::List(to_item)) | (Schema::Map(from_item), Schema::Map(to_item)) => {
            let start = out.len();
            let count = reader.varint()?;
            wire::put_varint(count, out);
            reader.items(count, |reader, index| {
                if matches!(from, Schema::Map(_)) {
                    let name = reader.string()?;
                    wire::put_bytes(name, out);
                    convert(reader, from_item, to_item, out).map_err(|error| error.in_field(name))?;
                } else {
                    convert(reader, from_item, to_item, out).map_err(|error| error.in_item(index))?;
                }
                check_growth(out, start)
            })?;
        }
        (Schema::Enum(from), Schema::Enum(target)) => {
            let variant = reader.variant(from)?;
            let index = (target.variants.iter())
                .position(|other| other.name == variant.name && other.schema.is_some() == variant.schema.is_some())
                .ok_or_else(|| ValueError::expected(to.describe_expected(), variant.name.as_bytes()))?;
            wire::put_varint(index as u64, out);
            if let (Some(from), Some(to)) = (&variant.schema, &target.variants[index].schema) {
                convert(reader, from, to, out).map_err(|error| error.in_field(&variant.name))?;
            }
        }
        _ if from.same_shape(to) => out.extend_from_slice(reader.skip(from)?),
        (Schema::F32, Schema::F64) => out.extend_from_slice(&f64::from(reader.f32()?).to_le_bytes()),
        (Schema::F64, Schema::F32) => {
            let wide = reader.f64()?;
            let narrow = wide as f32;
            if wide.is_finite() && !narrow.is_finite() {
                return Err(wire::describe_invalid_number(format!("{wide:e}").as_bytes(), to));
            }
            out.extend_from_slice(&narrow.to_le_bytes());
        }
        _ if from.integer_range().is_some() && to.integer_range().is_some() => {
            let integer = reader.integer(from)?;
            if !wire::put_integer(integer, to, out) {
                return Err(wire::describe_invalid_number(integer.to_string().as_bytes(), to));
            }
        }
        // The rest, such as a string to a timestamp or a struct to a map, mean what their JSON does.
        _ => {
            let mut text = mem::take(&mut reader.scratch.interim);
            text.clear();
            print(reader, from, &mut text)?;
            to_typed(&text, to, reader.scratch, out)?;
            reader.scratch.interim = text;
        }
    }
    Ok(())
}

fn convert_struct(reader: &mut Reader, from: &Struct, to: &Struct, out: &mut Vec<u8>) -> Result<()> {
    let mut values = SmallVec::<[&[u8]; 32]>::new();
    for field in &from.fields {
        values.push(reader.skip(&field.schema).map_err(|error| error.in_field(&field.name))?);
    }
    for field in &to.fields {
        let index = from.fields.iter().position(|other| same_bytes(other.name.as_bytes(), field.name.as_bytes()));
        match index.map(|index| (values[index], &from.fields[index].schema)) {
            Some((value, schema)) if schema.same_shape(&field.schema) => {
                out.extend_from_slice(value);
                Ok(())
            }
            Some((value, schema)) if field.has_time_parsers() => {
                Value::read_typed(&mut Reader::new(value, reader.scratch), schema)
                    .and_then(|value| field.write_timestamps(value, out))
            }
            Some((value, schema)) => retype(value, schema, &field.schema, reader.scratch, out),
            None => fill_missing(field, reader.scratch, out),
        }
        .map_err(|error| error.in_field(&field.name))?;
    }
    Ok(())
}
