//! JSON values whose numbers compare as decimals, without rounding.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::formats::NormalizedNumber;

#[derive(PartialEq)]
pub(super) enum ExactJson {
    Number(NormalizedNumber),
    Array(Vec<Self>),
    Object(BTreeMap<String, Self>),
    Other(serde_json::Value),
}

const MAX_JSON_DEPTH: usize = 128;

impl ExactJson {
    pub fn parse_text(text: &str) -> Option<Self> {
        Self::parse_nested(text, 0)
    }

    fn parse_nested(text: &str, depth: usize) -> Option<Self> {
        let text = serde_json::from_str::<&RawValue>(text).ok().filter(|_| depth < MAX_JSON_DEPTH)?.get();
        let parse_item = |item: &RawValue| Self::parse_nested(item.get(), depth + 1);
        match text.as_bytes()[0] {
            b'[' => {
                let items: Vec<&RawValue> = serde_json::from_str(text).ok()?;
                items.into_iter().map(parse_item).collect::<Option<_>>().map(Self::Array)
            }
            b'{' => {
                let fields: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
                let fields = fields.into_iter().map(|(name, item)| Some((name, parse_item(item)?)));
                fields.collect::<Option<_>>().map(Self::Object)
            }
            b'-' | b'0'..=b'9' => NormalizedNumber::parse(text).map(Self::Number),
            _ => serde_json::from_str(text).ok().map(Self::Other),
        }
    }

    /// With `partial`, an object in `actual` may have more fields.
    pub fn matches_value(&self, actual: &Self, partial: bool) -> bool {
        match (self, actual) {
            (Self::Array(expected), Self::Array(actual)) => {
                expected.len() == actual.len() && expected.iter().zip(actual).all(|(a, b)| a.matches_value(b, partial))
            }
            (Self::Object(expected), Self::Object(actual)) => {
                (partial || expected.len() == actual.len())
                    && expected.iter().all(|(name, a)| actual.get(name).is_some_and(|b| a.matches_value(b, partial)))
            }
            _ => self == actual,
        }
    }
}
