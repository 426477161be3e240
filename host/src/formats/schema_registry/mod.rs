//! Messages in a schema registry's framing: a schema id, for Protobuf the message indexes, and then the payload.
//! The id and the indexes are either a prefix of the value or the content of a header.

mod avro;
mod avro_from_value;
mod avro_schema;
mod avro_to_json;
mod protobuf;
mod protobuf_imports;
mod reference;
#[cfg(test)]
mod tests;

use std::fmt;

use self::avro::Avro;
pub use self::avro::AvroEncoder;
pub use self::avro_to_json::write_unscaled_decimal;
use self::protobuf::Protobuf;
pub use self::reference::Reference;
use super::error::{Result, ValueError};
use super::format::Format;
use super::json;
use super::json::Scratch;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SchemaId {
    /// Follows the magic byte 0.
    Number(u32),
    /// Follows the magic byte 1.
    Guid([u8; 16]),
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Guid(bytes) => apache_avro::Uuid::from_bytes(*bytes).fmt(f),
        }
    }
}

/// Splits a message's value, or its schema id header, into the schema id and the remaining bytes.
pub fn unframe(message: &[u8]) -> Result<(SchemaId, &[u8])> {
    let parts = match message {
        [0, rest @ ..] => rest.split_first_chunk().map(|(id, body)| (SchemaId::Number(u32::from_be_bytes(*id)), body)),
        [1, rest @ ..] => rest.split_first_chunk().map(|(guid, body)| (SchemaId::Guid(*guid), body)),
        _ => None,
    };
    parts.ok_or_else(|| ValueError::new("the message does not start with a schema's id"))
}

pub struct RegistrySchema(Kind);

enum Kind {
    Avro(Box<Avro>),
    Protobuf(Protobuf),
    Json,
}

impl RegistrySchema {
    /// `schema_type` is the registry's, which leaves it out for Avro. Each reference comes once, after its own.
    pub fn parse(schema_type: Option<&str>, text: &str, references: &[Reference]) -> Result<Self, String> {
        Ok(Self(match schema_type.unwrap_or("AVRO") {
            "AVRO" => Kind::Avro(Avro::parse(text, references)?.into()),
            "PROTOBUF" => Kind::Protobuf(Protobuf::parse(text, references)?),
            "JSON" => Kind::Json,
            other => return Err(format!("schemas of type {other} are not supported")),
        }))
    }

    /// Appends a message's body as JSON on one line. After an error, `out` may end in a part of it.
    pub fn decode(&self, body: &[u8], out: &mut Vec<u8>) -> Result<()> {
        match &self.0 {
            Kind::Avro(avro) => avro.decode(body, out),
            Kind::Protobuf(protobuf) => protobuf.decode(body, out),
            Kind::Json => json::copy_checked(body, &mut Scratch::default(), out),
        }
    }

    /// Like [`Self::decode`], for a `payload` whose schema id was in a header, followed there by `message_indexes`.
    pub fn decode_payload(&self, message_indexes: &[u8], payload: &[u8], out: &mut Vec<u8>) -> Result<()> {
        match (&self.0, message_indexes) {
            // A header without indexes means the first message type.
            (Kind::Protobuf(protobuf), []) => protobuf.decode(&[&[0], payload].concat(), out),
            (Kind::Protobuf(protobuf), _) => protobuf.decode(&[message_indexes, payload].concat(), out),
            _ => self.decode(payload, out),
        }
    }

    /// Returns an encoder for records of `input_format`, whose messages carry `schema_id`.
    pub fn create_encoder(&self, schema_id: u32, input_format: &Format) -> Result<AvroEncoder<'_>> {
        match &self.0 {
            Kind::Avro(avro) => avro.create_encoder(schema_id, input_format),
            Kind::Protobuf(_) | Kind::Json => Err(ValueError::new("only Avro can be written")),
        }
    }

    /// Whether [`Self::create_encoder`] supports it.
    pub fn is_avro(&self) -> bool {
        matches!(self.0, Kind::Avro(_))
    }
}
