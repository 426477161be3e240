//! Extracts the key from a plugin's request, and encodes many keys as one request.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::connectors::api::lookup::LookupRequest;
use crate::formats::{same_bytes, write_json_string};

/// All but the unreserved characters of RFC 3986.
const ESCAPED_IN_KEY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Text with at most one placeholder.
pub struct Template {
    prefix: String,
    /// `None` if there is no placeholder.
    suffix: Option<String>,
}

impl Template {
    pub fn parse(text: &str, placeholder: &str) -> Self {
        match text.split_once(placeholder) {
            Some((prefix, suffix)) => Self { prefix: prefix.to_owned(), suffix: Some(suffix.to_owned()) },
            None => Self { prefix: text.to_owned(), suffix: None },
        }
    }

    pub fn has_placeholder(&self) -> bool {
        self.suffix.is_some()
    }

    fn render(&self, write_value: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
        let mut output = self.prefix.clone().into_bytes();
        if let Some(suffix) = &self.suffix {
            write_value(&mut output);
            output.extend_from_slice(suffix.as_bytes());
        }
        output
    }
}

/// The requests of the plugin that the batch endpoint can serve.
pub struct RequestPattern {
    pub method: String,
    pub path: Template,
}

impl RequestPattern {
    /// Otherwise the key is the request's body.
    pub fn has_path_key(&self) -> bool {
        self.path.has_placeholder()
    }

    /// Returns the decoded key, or `None` if `request` does not match.
    pub fn extract_key<'a>(&self, request: &'a LookupRequest) -> Option<Cow<'a, str>> {
        let Template { prefix, suffix } = &self.path;
        let remainder = request.path.strip_prefix(prefix)?;
        if !same_bytes(request.method.as_bytes(), self.method.as_bytes()) || !request.arguments.is_empty() {
            return None;
        }
        let Some(suffix) = suffix else {
            let body = str::from_utf8(&request.body).ok().filter(|_| remainder.is_empty())?;
            return serde_json::from_str::<IgnoredAny>(body).is_ok().then_some(body.into());
        };
        let key = if suffix.is_empty() { remainder } else { remainder.strip_suffix(suffix)? };
        if key.is_empty() || !request.body.is_empty() {
            return None;
        }
        if !key.bytes().any(|byte| matches!(byte, b'%' | b'+' | b'/' | b'?' | b'&')) {
            return Some(key.into());
        }
        match prefix.contains('?') {
            true if key.contains('&') => None,
            true => Some(percent_decode_str(&key.replace('+', " ")).decode_utf8().ok()?.into_owned().into()),
            false if key.contains(['/', '?']) => None,
            false => percent_decode_str(key).decode_utf8().ok(),
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum KeyType {
    #[default]
    String,
    /// An integer, with no quotes.
    Integer,
}

/// The request to the batch endpoint. Either the path or the body has the keys.
pub struct RequestFormat {
    pub method: String,
    pub path: Template,
    pub body: Option<Template>,
    pub separator: String,
    pub decoded_separator: String,
    pub key_type: KeyType,
}

impl RequestFormat {
    pub fn can_encode_key(&self, key: &str) -> bool {
        // A service may decode the list before it splits it.
        let has_separator = self.path.has_placeholder() && key.contains(&self.decoded_separator);
        let is_integer = || key.parse::<i128>().is_ok_and(|integer| itoa::Buffer::new().format(integer) == key);
        !has_separator && (self.key_type == KeyType::String || is_integer())
    }

    pub fn encode_path(&self, keys: &[&str]) -> String {
        let path = self.path.render(|output| {
            write_list(keys, &self.separator, output, |key, output| {
                output.extend(percent_encode(key.as_bytes(), ESCAPED_IN_KEY).flat_map(str::bytes));
            });
        });
        String::from_utf8_lossy(&path).into_owned()
    }

    /// `are_keys_json` is whether the keys are the bodies of the plugin's requests.
    pub fn encode_body(&self, keys: &[&str], are_keys_json: bool) -> Vec<u8> {
        let Some(body) = &self.body else { return Vec::new() };
        body.render(|output| {
            output.push(b'[');
            write_list(keys, ",", output, |key, output| match are_keys_json || self.key_type == KeyType::Integer {
                true => output.extend_from_slice(key.as_bytes()),
                false => write_json_string(key.as_bytes(), output),
            });
            output.push(b']');
        })
    }
}

fn write_list(keys: &[&str], separator: &str, output: &mut Vec<u8>, write_key: impl Fn(&str, &mut Vec<u8>)) {
    for (index, key) in keys.iter().enumerate() {
        if index > 0 {
            output.extend_from_slice(separator.as_bytes());
        }
        write_key(key, output);
    }
}
