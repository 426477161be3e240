//! Values of any format as JSON, for error records, taps and `eddy state`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::convert::Converter;
use super::decimal::NormalizedNumber;
use super::format::Format;

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Binary {
    Text(String),
    Bytes { base64: String },
}

impl Binary {
    pub fn new(bytes: &[u8]) -> Self {
        str::from_utf8(bytes)
            .map_or_else(|_| Self::Bytes { base64: BASE64_STANDARD.encode(bytes) }, |text| Self::Text(text.into()))
    }

    pub fn into_bytes(self) -> anyhow::Result<Vec<u8>> {
        match self {
            Self::Text(text) => Ok(text.into_bytes()),
            Self::Bytes { base64 } => Ok(BASE64_STANDARD.decode(base64)?),
        }
    }
}

/// A value of any format as JSON, if it has a JSON form.
pub fn as_json(format: &Format, value: &[u8]) -> Option<Box<RawValue>> {
    let from = match format {
        Format::Text | Format::Bytes => return None,
        // It may be the very line that did not parse.
        Format::Json => &Format::Bytes,
        structured => structured,
    };
    let mut json = Vec::new();
    Converter::new(from, &Format::Json).convert(value, &mut json).ok()?;
    serde_json::from_slice(&json).ok()
}

/// A value of any format, for people to look at: as JSON, as a string, or as `{"base64": ...}`.
///
/// A number that a double would round becomes a string, so that no JSON parser on its way to the user loses digits.
pub fn show(format: &Format, value: &[u8]) -> Value {
    let json = as_json(format, value).and_then(|json| serde_json::from_str(&quote_inexact_numbers(json.get())?).ok());
    json.unwrap_or_else(|| serde_json::to_value(Binary::new(value)).unwrap_or_default())
}

fn quote_inexact_numbers(mut json: &str) -> Option<String> {
    let mut output = String::with_capacity(json.len());
    while let Some(start) = json.find(|first| matches!(first, '"' | '-' | '0'..='9')) {
        let token = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(&json[start..])).ok()?.get();
        let quote = if token.starts_with('"') || is_exact_number(token) { "" } else { "\"" };
        output.extend([&json[..start], quote, token, quote]);
        json = &json[start + token.len()..];
    }
    Some(output + json)
}

/// Whether `literal` has the same value after a round trip through a [`Value`].
fn is_exact_number(literal: &str) -> bool {
    serde_json::from_str::<serde_json::Number>(literal)
        .is_ok_and(|number| NormalizedNumber::parse(&number.to_string()) == NormalizedNumber::parse(literal))
}
