//! The encoding of a buffered row: a timestamp, the lengths of the key and the headers, a tombstone flag, then the key,
//! the headers and the value.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::connectors::api::sink::Encoder;
use crate::connectors::kafka::metadata_header::MetadataHeader;
use crate::connectors::kafka::native::OutgoingMessage;
use crate::connectors::kafka::schema_registry::Schema;
use crate::connectors::time_parsers::UpstreamTimeParsers;
use crate::formats::{Converter, Format};

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Timestamp {
    /// The record's event time, if it has one.
    #[default]
    Record,
    /// The time of sending.
    Now,
}

pub struct Encoding {
    pub format: Option<Format>,
    pub timestamp: Timestamp,
    /// It writes a cluster's internal topic.
    pub is_internal: bool,
    pub avro: Option<Schema>,
    pub time_parsers: UpstreamTimeParsers,
}

impl Encoding {
    pub fn encoder(&self, from: &Format) -> Encoder<'_> {
        let is_opaque = matches!(from, Format::Text | Format::Bytes);
        let mut converter =
            Converter::new(from, self.format.as_ref().unwrap_or(if is_opaque { from } else { &Format::Json }));
        let mut avro_encoder = self.avro.as_ref().map(|Schema { id, codec }| codec.create_encoder(*id, from));
        Box::new(move |row, out| {
            // Kafka has no times before 1970.
            let time = row.time.filter(|_| self.timestamp == Timestamp::Record);
            let millis = time.map_or(0, |micros| (micros / 1000).max(1));
            let extended_headers = self.is_internal.then(|| MetadataHeader::append_to_headers(row, millis)).flatten();
            let headers = extended_headers.as_deref().unwrap_or(row.headers);
            out.extend_from_slice(&millis.to_le_bytes());
            out.extend_from_slice(&(row.key.len() as u32).to_le_bytes());
            out.extend_from_slice(&(headers.len() as u32).to_le_bytes());
            out.push(row.tombstone.into());
            out.extend_from_slice(row.key);
            out.extend_from_slice(headers);
            let written = match &mut avro_encoder {
                _ if row.tombstone => Ok(()),
                None => converter.convert(row.value, out),
                Some(Ok(encoder)) => encoder.encode(row.value, self.time_parsers.get_context(row), out),
                Some(Err(error)) => Err(error.clone()),
            };
            written.map_err(|cause| cause.to_string())
        })
    }
}

pub fn decode_key(row: &[u8]) -> Option<&[u8]> {
    split_row(row)?.0.key
}

/// `None` if the headers, which a plugin may have written, are malformed.
pub fn decode(row: &[u8]) -> Option<OutgoingMessage<'_>> {
    let (message, headers) = split_row(row)?;
    Some(if headers.is_empty() {
        message
    } else {
        OutgoingMessage { headers: postcard::from_bytes(headers).ok()?, ..message }
    })
}

/// The message without its headers, and their bytes.
#[inline(always)]
fn split_row(row: &[u8]) -> Option<(OutgoingMessage<'_>, &[u8])> {
    let (millis, rest) = row.split_first_chunk()?;
    let (key_len, rest) = rest.split_first_chunk()?;
    let (headers_len, rest) = rest.split_first_chunk()?;
    let (&is_tombstone, rest) = rest.split_first()?;
    let (key, rest) = rest.split_at_checked(u32::from_le_bytes(*key_len) as usize)?;
    let (headers, value) = rest.split_at_checked(u32::from_le_bytes(*headers_len) as usize)?;
    let message = OutgoingMessage {
        key: (!key.is_empty()).then_some(key),
        value: (is_tombstone == 0).then_some(value),
        millis: i64::from_le_bytes(*millis),
        headers: Vec::new(),
    };
    Some((message, headers))
}
