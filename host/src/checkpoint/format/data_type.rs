//! The stored type of a state, in formats 1 and 2. Postcard stores the index of a variant, so new ones go last.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use crate::formats;

#[derive(Serialize, Deserialize)]
pub enum Format {
    Bytes,
    Text,
    Json,
    /// The index of CSV in format 1, which no state has.
    Reserved,
    Typed(Schema),
}

#[derive(Serialize, Deserialize)]
pub enum Schema {
    Bool,
    U8,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    F32,
    F64,
    String,
    Bytes,
    Timestamp,
    Json,
    Option(Box<Schema>),
    List(Box<Schema>),
    Map(Box<Schema>),
    Struct { name: String, fields: Vec<Field> },
    Enum { name: String, variants: Vec<(String, Option<Schema>)> },
    Date,
    Decimal { precision: u8, scale: u8 },
}

#[derive(Serialize, Deserialize)]
pub struct Field {
    name: String,
    schema: Schema,
    default_json: Option<String>,
}

pub fn encode_format(format: &formats::Format) -> Result<Format> {
    Ok(match format {
        formats::Format::Bytes => Format::Bytes,
        formats::Format::Text => Format::Text,
        formats::Format::Json => Format::Json,
        formats::Format::Csv(_) => bail!("state cannot have the format CSV"),
        formats::Format::Typed(schema) => Format::Typed(encode_schema(schema)),
    })
}

pub fn decode_format(format: Format) -> Result<formats::Format> {
    Ok(match format {
        Format::Bytes => formats::Format::Bytes,
        Format::Text => formats::Format::Text,
        Format::Json => formats::Format::Json,
        Format::Reserved => bail!("it is corrupt: a state has a reserved format"),
        Format::Typed(schema) => formats::Format::Typed(Arc::new(decode_schema(schema)?)),
    })
}

fn encode_schema(schema: &formats::Schema) -> Schema {
    let encode_field = |field: &formats::Field| Field {
        name: field.name.clone(),
        schema: encode_schema(&field.schema),
        default_json: field.default.as_ref().map(ToString::to_string),
    };
    let encode_variant =
        |variant: &formats::Variant| (variant.name.clone(), variant.schema.as_ref().map(encode_schema));
    match schema {
        formats::Schema::Bool => Schema::Bool,
        formats::Schema::U8 => Schema::U8,
        formats::Schema::U16 => Schema::U16,
        formats::Schema::U32 => Schema::U32,
        formats::Schema::U64 => Schema::U64,
        formats::Schema::I8 => Schema::I8,
        formats::Schema::I16 => Schema::I16,
        formats::Schema::I32 => Schema::I32,
        formats::Schema::I64 => Schema::I64,
        formats::Schema::F32 => Schema::F32,
        formats::Schema::F64 => Schema::F64,
        formats::Schema::String => Schema::String,
        formats::Schema::Bytes => Schema::Bytes,
        formats::Schema::Timestamp => Schema::Timestamp,
        formats::Schema::Date => Schema::Date,
        &formats::Schema::Decimal(formats::DecimalType { precision, scale }) => Schema::Decimal { precision, scale },
        formats::Schema::Json => Schema::Json,
        formats::Schema::Option(inner) => Schema::Option(Box::new(encode_schema(inner))),
        formats::Schema::List(inner) => Schema::List(Box::new(encode_schema(inner))),
        formats::Schema::Map(inner) => Schema::Map(Box::new(encode_schema(inner))),
        formats::Schema::Struct(formats::Struct { name, fields }) => {
            Schema::Struct { name: name.clone(), fields: fields.iter().map(encode_field).collect() }
        }
        formats::Schema::Enum(formats::Enum { name, variants }) => {
            Schema::Enum { name: name.clone(), variants: variants.iter().map(encode_variant).collect() }
        }
    }
}

fn decode_schema(schema: Schema) -> Result<formats::Schema> {
    let decode_field = |Field { name, schema, default_json }| {
        let default = default_json.map(|json| json.parse()).transpose();
        let default =
            default.with_context(|| format!("it is corrupt: the default of the field `{name}` is not JSON"))?;
        Ok(formats::Field { name, schema: decode_schema(schema)?, default, time_parsers: Vec::new() })
    };
    let decode_variant = |(name, schema): (String, Option<Schema>)| {
        Ok(formats::Variant { name, schema: schema.map(decode_schema).transpose()? })
    };
    Ok(match schema {
        Schema::Bool => formats::Schema::Bool,
        Schema::U8 => formats::Schema::U8,
        Schema::U16 => formats::Schema::U16,
        Schema::U32 => formats::Schema::U32,
        Schema::U64 => formats::Schema::U64,
        Schema::I8 => formats::Schema::I8,
        Schema::I16 => formats::Schema::I16,
        Schema::I32 => formats::Schema::I32,
        Schema::I64 => formats::Schema::I64,
        Schema::F32 => formats::Schema::F32,
        Schema::F64 => formats::Schema::F64,
        Schema::String => formats::Schema::String,
        Schema::Bytes => formats::Schema::Bytes,
        Schema::Timestamp => formats::Schema::Timestamp,
        Schema::Date => formats::Schema::Date,
        Schema::Decimal { precision, scale } => formats::Schema::Decimal(formats::DecimalType { precision, scale }),
        Schema::Json => formats::Schema::Json,
        Schema::Option(inner) => formats::Schema::Option(Box::new(decode_schema(*inner)?)),
        Schema::List(inner) => formats::Schema::List(Box::new(decode_schema(*inner)?)),
        Schema::Map(inner) => formats::Schema::Map(Box::new(decode_schema(*inner)?)),
        Schema::Struct { name, fields } => {
            let fields = fields.into_iter().map(decode_field).collect::<Result<_>>()?;
            formats::Schema::Struct(formats::Struct { name, fields })
        }
        Schema::Enum { name, variants } => {
            let variants = variants.into_iter().map(decode_variant).collect::<Result<_>>()?;
            formats::Schema::Enum(formats::Enum { name, variants })
        }
    })
}
