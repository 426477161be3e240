//! The types that plugins declare for their ports. `wit/README.md` gives their JSON and postcard forms.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

use super::decimal::DecimalType;
use super::time_parser::TimeParser;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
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
    Struct(Struct),
    Enum(Enum),
    /// Days from 1970-01-01, as an `i32`.
    Date,
    /// The unscaled value, as an `i128`.
    Decimal(DecimalType),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Struct {
    pub name: String,
    pub fields: Vec<Field>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: String,
    pub schema: Schema,
    /// The value of a missing field. `Some(Value::Null)` is a default of null.
    pub default: Option<Value>,
    /// For a timestamp field of a function's input: see [`Schema::with_time_parsers`]. It is not stored.
    pub time_parsers: Vec<TimeParser>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Enum {
    pub name: String,
    pub variants: Vec<Variant>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variant {
    pub name: String,
    #[serde(default, rename = "type")]
    pub schema: Option<Schema>,
}

/// A field in a manifest, where having no default differs from a default of null.
#[derive(Serialize, Deserialize)]
#[serde(bound(deserialize = "S: Deserialize<'de>"))]
struct ManifestField<S> {
    name: String,
    #[serde(rename = "type")]
    schema: S,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    default: Option<Value>,
}

fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

// Postcard can neither leave out a field nor read a `Value`, so there the default is JSON text.
impl Serialize for Field {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { name, schema, default, .. } = self;
        if serializer.is_human_readable() {
            return ManifestField { name: name.clone(), schema, default: default.clone() }.serialize(serializer);
        }
        (name, schema, default.as_ref().map(Value::to_string)).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Field {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            let ManifestField { name, schema, default } = ManifestField::deserialize(deserializer)?;
            return Ok(Self { name, schema, default, time_parsers: Vec::new() });
        }
        let (name, schema, default) = <(String, Schema, Option<String>)>::deserialize(deserializer)?;
        let default = default.map(|text| text.parse()).transpose().map_err(de::Error::custom)?;
        Ok(Self { name, schema, default, time_parsers: Vec::new() })
    }
}

impl Schema {
    /// Returns the same type, with its timestamp fields read from text by `parsers` and not as RFC 3339 in UTC.
    pub fn with_time_parsers(&self, parsers: &[TimeParser]) -> Self {
        let mut schema = self.clone();
        schema.set_time_parsers(parsers);
        schema
    }

    fn set_time_parsers(&mut self, parsers: &[TimeParser]) {
        match self {
            Self::Option(inner) | Self::List(inner) | Self::Map(inner) => inner.set_time_parsers(parsers),
            Self::Struct(shape) => {
                for field in &mut shape.fields {
                    if field.schema.holds_only_times() {
                        field.time_parsers = parsers.to_vec();
                    }
                    field.schema.set_time_parsers(parsers);
                }
            }
            Self::Enum(shape) => {
                let payloads = shape.variants.iter_mut().filter_map(|variant| variant.schema.as_mut());
                payloads.for_each(|payload| payload.set_time_parsers(parsers));
            }
            _ => {}
        }
    }

    fn holds_only_times(&self) -> bool {
        match self {
            Self::Option(inner) | Self::List(inner) => inner.holds_only_times(),
            other => matches!(other, Self::Timestamp | Self::Date),
        }
    }

    /// Whether it contains a decimal or a date, whose encodings can hold values that the type excludes.
    pub fn has_range_limits(&self) -> bool {
        match self {
            Self::Date | Self::Decimal(_) => true,
            Self::Option(inner) | Self::List(inner) | Self::Map(inner) => inner.has_range_limits(),
            Self::Struct(shape) => shape.fields.iter().any(|field| field.schema.has_range_limits()),
            Self::Enum(shape) => shape.variants.iter().flat_map(|variant| &variant.schema).any(Self::has_range_limits),
            _ => false,
        }
    }

    /// The least and greatest values of a integer type.
    #[inline]
    pub(super) fn integer_range(&self) -> Option<(i64, u64)> {
        Some(match self {
            Self::U8 => (0, u8::MAX.into()),
            Self::U16 => (0, u16::MAX.into()),
            Self::U32 => (0, u32::MAX.into()),
            Self::U64 => (0, u64::MAX),
            Self::I8 => (i8::MIN.into(), i8::MAX as u64),
            Self::I16 => (i16::MIN.into(), i16::MAX as u64),
            Self::I32 => (i32::MIN.into(), i32::MAX as u64),
            Self::I64 => (i64::MIN, i64::MAX as u64),
            _ => return None,
        })
    }

    /// Whether the same bytes mean the same value in both types. Type names and defaults play no part.
    pub(super) fn same_shape(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Option(a), Self::Option(b)) | (Self::List(a), Self::List(b)) | (Self::Map(a), Self::Map(b)) => {
                a.same_shape(b)
            }
            (Self::Struct(a), Self::Struct(b)) => {
                a.fields.len() == b.fields.len()
                    && a.fields.iter().zip(&b.fields).all(|(a, b)| a.name == b.name && a.schema.same_shape(&b.schema))
            }
            (Self::Enum(a), Self::Enum(b)) => {
                let same = |a: &Variant, b: &Variant| match (&a.schema, &b.schema) {
                    (Some(a), Some(b)) => a.same_shape(b),
                    (a, b) => a.is_none() && b.is_none(),
                };
                a.variants.len() == b.variants.len()
                    && a.variants.iter().zip(&b.variants).all(|(a, b)| a.name == b.name && same(a, b))
            }
            (Self::Decimal(a), Self::Decimal(b)) => a == b,
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }

    /// The whole type without its type names, so that it is equal for types that have the same shape.
    pub fn format_shape(&self) -> String {
        match self {
            Self::Option(inner) => format!("option<{}>", inner.format_shape()),
            Self::List(inner) => format!("list<{}>", inner.format_shape()),
            Self::Map(inner) => format!("map<{}>", inner.format_shape()),
            Self::Struct(shape) => {
                let fields =
                    shape.fields.iter().map(|field| format!("{}: {}", field.name, field.schema.format_shape()));
                format!("{{{}}}", fields.collect::<Vec<_>>().join(", "))
            }
            Self::Enum(shape) => {
                let variants = shape.variants.iter().map(|Variant { name, schema }| {
                    format!("{name}({})", schema.as_ref().map(Self::format_shape).unwrap_or_default())
                });
                format!("{{{}}}", variants.collect::<Vec<_>>().join(" | "))
            }
            _ => self.get_short_name(),
        }
    }

    /// What a value of this type looks like, to follow "expected".
    pub(super) fn describe_expected(&self) -> String {
        match self {
            Self::Bool => "true or false".into(),
            Self::F32 | Self::F64 => "a number".into(),
            Self::String => "a string".into(),
            Self::Bytes => "a base64 string".into(),
            Self::Timestamp => "a time such as \"2024-05-31T14:30:00Z\"".into(),
            Self::Date => "a date such as \"2024-05-31\"".into(),
            Self::Decimal(decimal_type) => format!("a number that {decimal_type} holds exactly"),
            Self::Json => "JSON".into(),
            Self::Option(inner) => inner.describe_expected(),
            Self::List(_) => "an array".into(),
            Self::Map(_) | Self::Struct(_) => "an object".into(),
            Self::Enum(shape) => {
                let forms = shape.variants.iter().map(|Variant { name, schema }| match schema {
                    Some(_) => format!("{{\"{name}\": …}}"),
                    None => format!("\"{name}\""),
                });
                format!("one of {}", forms.collect::<Vec<_>>().join(", "))
            }
            Self::U64 => "an integer, 0 or more (u64)".into(),
            Self::I64 => "an integer (i64)".into(),
            Self::U8 | Self::U16 | Self::U32 | Self::I8 | Self::I16 | Self::I32 => {
                let (min, max) = self.integer_range().unwrap_or_default();
                format!("an integer from {min} to {max}")
            }
        }
    }

    /// The type in a word or two, with a struct or enum by name alone.
    pub(super) fn get_short_name(&self) -> String {
        let name = match self {
            Self::Bool => "bool",
            Self::U8 => "u8",
            Self::U16 => "u16",
            Self::U32 => "u32",
            Self::U64 => "u64",
            Self::I8 => "i8",
            Self::I16 => "i16",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::String => "string",
            Self::Bytes => "bytes",
            Self::Timestamp => "timestamp",
            Self::Date => "date",
            Self::Decimal(decimal_type) => return decimal_type.to_string(),
            Self::Json => "json",
            Self::Option(inner) => return format!("option<{}>", inner.get_short_name()),
            Self::List(inner) => return format!("list<{}>", inner.get_short_name()),
            Self::Map(inner) => return format!("map<{}>", inner.get_short_name()),
            Self::Struct(Struct { name, .. }) | Self::Enum(Enum { name, .. }) => name,
        };
        name.to_owned()
    }
}

impl Field {
    /// Whether it is optional JSON, which is how expressions take a field with no declared type.
    pub fn is_untyped(&self) -> bool {
        matches!(&self.schema, Schema::Option(inner) if **inner == Schema::Json)
    }

    #[inline(always)]
    pub(super) fn has_time_parsers(&self) -> bool {
        !self.time_parsers.is_empty()
    }

    /// Whether a value may leave this field out.
    pub fn is_optional(&self) -> bool {
        self.default.is_some() || matches!(self.schema, Schema::Option(_))
    }
}

/// Spells out the outermost struct or enum, and names those within it.
impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Struct(Struct { name, fields }) if fields.is_empty() => write!(f, "{name} {{}}"),
            Self::Struct(Struct { name, fields }) => {
                let fields: Vec<_> =
                    fields.iter().map(|f| format!("{}: {}", f.name, f.schema.get_short_name())).collect();
                write!(f, "{name} {{ {} }}", fields.join(", "))
            }
            Self::Enum(Enum { name, variants }) => {
                let variants = variants.iter().map(|Variant { name, schema }| match schema {
                    Some(schema) => format!("{name}({})", schema.get_short_name()),
                    None => name.clone(),
                });
                write!(f, "{name} {{ {} }}", variants.collect::<Vec<_>>().join(" | "))
            }
            _ => f.write_str(&self.get_short_name()),
        }
    }
}
