//! The formats that a job can name. To add one, write a module with a [`FormatDescriptor`] and list it in `FORMATS`.
//!
//! A connector declares its `format` setting with the type for the capability that it needs. That type accepts the
//! names of the formats that have the capability, and lists them in the job schema.

mod bytes;
mod csv;
mod debezium;
mod extension;
mod file_format;
mod json;
mod json_array;
mod json_lines;
#[cfg(test)]
mod tests;
mod text;

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;
use std::path::Path;
use std::sync::LazyLock;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{EnumAccess, Error, VariantAccess, Visitor};
use serde::{Deserialize, Deserializer};

pub use self::debezium::{DEBEZIUM_NAME, TopicFormat};
pub use self::file_format::{FileFormat, PARQUET_NAME, ParquetCompression, has_parquet_extension};
use super::descriptor::{FormatDescriptor, LineWriter, MessageValue, RequestBody, StreamReader};
use super::framing::unsupported::get_format_extension;

/// In the order of the job reference.
static FORMATS: &[&FormatDescriptor] =
    &[&json_lines::FORMAT, &json::FORMAT, &csv::FORMAT, &text::FORMAT, &bytes::FORMAT, &json_array::FORMAT];

/// Defines the type of a `format` setting, which dereferences to the capability in the descriptor's `$field`.
macro_rules! define_format_setting {
    ($(#[$documentation:meta])* $setting:ident, $field:ident: $capability:ty $(, $extra_aliases:ident)?) => {
        $(#[$documentation])*
        #[derive(Clone, Copy)]
        pub struct $setting {
            descriptor: &'static FormatDescriptor,
            capability: &'static $capability,
        }

        impl $setting {
            const fn new(descriptor: &'static FormatDescriptor) -> Option<Self> {
                match &descriptor.$field {
                    Some(capability) => Some(Self { descriptor, capability }),
                    None => None,
                }
            }

            fn list_formats() -> impl Iterator<Item = Self> {
                FORMATS.iter().copied().filter_map(Self::new)
            }

            fn list_names(self) -> impl Iterator<Item = &'static str> {
                let aliases = self.descriptor.aliases.iter()$(.chain(self.capability.$extra_aliases))?;
                std::iter::once(self.descriptor.name).chain(aliases.copied())
            }

            pub fn get_name(self) -> &'static str {
                self.descriptor.name
            }

            /// Accepts an alias too.
            pub fn from_name(name: &str) -> Option<Self> {
                Self::list_formats().find(|format| format.list_names().any(|known| known == name))
            }

            /// Selects by the extension, ignoring that of gzip or zstd.
            pub fn from_path(path: &Path) -> Option<Self> {
                let extension = get_format_extension(path)?;
                Self::list_formats().find(|format| format.descriptor.extensions.contains(&extension.as_str()))
            }
        }

        impl Deref for $setting {
            type Target = $capability;

            fn deref(&self) -> &$capability {
                self.capability
            }
        }

        impl PartialEq for $setting {
            fn eq(&self, other: &Self) -> bool {
                self.get_name() == other.get_name()
            }
        }

        impl fmt::Debug for $setting {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str(self.get_name())
            }
        }

        impl<'de> Deserialize<'de> for $setting {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                static NAMES: LazyLock<Vec<&str>> =
                    LazyLock::new(|| $setting::list_formats().flat_map($setting::list_names).collect());
                let visitor = NameVisitor { names: &NAMES, from_name: Self::from_name };
                deserializer.deserialize_enum(stringify!($setting), &NAMES, visitor)
            }
        }

        impl JsonSchema for $setting {
            fn schema_name() -> Cow<'static, str> {
                stringify!($setting).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                build_choice_schema(Self::list_formats().map(|format| (format.get_name(), format.description)))
            }
        }
    };
}

define_format_setting! {
    /// A format that can be read from a byte stream.
    StreamFormat, stream_reader: StreamReader
}

define_format_setting! {
    /// A format that can be written as lines.
    LineFormat, line_writer: LineWriter, sink_aliases
}

define_format_setting! {
    /// A format that can be a message's value.
    MessageFormat, message_value: MessageValue
}

define_format_setting! {
    /// A format that can be a request's body.
    BodyFormat, request_body: RequestBody
}

impl StreamFormat {
    pub const JSON_LINES: Self = Self::new(&json_lines::FORMAT).unwrap();
    pub const TEXT: Self = Self::new(&text::FORMAT).unwrap();
}

impl LineFormat {
    pub const JSON_LINES: Self = Self::new(&json_lines::FORMAT).unwrap();
    pub const TEXT: Self = Self::new(&text::FORMAT).unwrap();
}

impl Default for BodyFormat {
    fn default() -> Self {
        const { Self::new(&json_lines::FORMAT).unwrap() }
    }
}

fn build_choice_schema(choices: impl Iterator<Item = (&'static str, &'static str)>) -> Schema {
    let to_schema = |(name, description)| json_schema!({ "type": "string", "const": name, "description": description });
    json_schema!({ "oneOf": choices.map(to_schema).collect::<Vec<_>>() })
}

/// Reads a format's name as a unit variant, so that an unknown name gets the same suggestions as any other choice.
struct NameVisitor<T> {
    names: &'static [&'static str],
    from_name: fn(&str) -> Option<T>,
}

impl<'de, T> Visitor<'de> for NameVisitor<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("the name of a format")
    }

    fn visit_enum<A: EnumAccess<'de>>(self, choice: A) -> Result<T, A::Error> {
        let (name, variant) = choice.variant::<String>()?;
        let format = (self.from_name)(&name).ok_or_else(|| A::Error::unknown_variant(&name, self.names))?;
        variant.unit_variant().map(|()| format)
    }
}
