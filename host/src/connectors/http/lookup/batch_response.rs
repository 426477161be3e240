//! Divides the response of a batch endpoint between its keys.
//!
//! No error quotes the response, since the caller must redact credentials in it first.

use foldhash::HashMap;
use http::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::formats::{Value, ValueError, ValueReader, same_bytes};

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ResultsType {
    /// An array of results.
    #[default]
    Array,
    /// An object whose member names are the keys.
    Object,
}

/// Each field is a dotted path.
pub struct ResponseFormat {
    pub results: Option<String>,
    pub results_type: ResultsType,
    pub key_field: Option<String>,
    pub value_field: Option<String>,
    pub status_field: Option<String>,
    pub error_field: Option<String>,
}

/// What a response has for one key. The slices are JSON.
#[derive(Clone, Copy)]
pub enum KeyResult<'a> {
    Found(StatusCode, &'a [u8]),
    Missing,
    /// The status is a success if only `error_field` reports the failure.
    Failed(StatusCode, &'a [u8]),
    Malformed(&'static str),
}

impl ResponseFormat {
    /// Returns `key_count` results. `key_indices` has the index of each key, unless results are matched by position.
    pub fn decode_results<'a>(
        &self,
        body: &'a [u8],
        key_count: usize,
        key_indices: &HashMap<&[u8], usize>,
    ) -> Result<Vec<KeyResult<'a>>, String> {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii();
        let mut results = vec![KeyResult::Missing; key_count];
        let container = match &self.results {
            // Protobuf's JSON mapping omits an empty list or map.
            _ if body.is_empty() || body == b"{}" => return Ok(results),
            Some(path) => find_field(Value::from_json(body), path)
                .ok_or_else(|| format!("the response is not a JSON object with the field `{path}` (batch.results)"))?,
            None => Value::from_json(body),
        };
        if container.as_json().is_none() {
            return Ok(results);
        }
        let (mut reader, mut item_count, mut has_item_without_key) = (ValueReader::default(), 0, false);
        let mut add_result = |index: Option<usize>, item: Value<'a>| {
            let Some(result) = index.and_then(|index| results.get_mut(index)) else { return };
            *result = match (*result, self.decode_item(item)) {
                (KeyResult::Missing, decoded) | (decoded, KeyResult::Missing) => decoded,
                _ => KeyResult::Malformed("the response has several results for this key"),
            };
        };
        let parsed = match (self.results_type, &self.key_field) {
            (ResultsType::Object, _) => container.for_each_field(|name, item| {
                add_result(key_indices.get(name).copied(), item);
                Ok(())
            }),
            (ResultsType::Array, Some(key_field)) => container.for_each_item(|item| {
                match find_field(item, key_field) {
                    Some(key) => add_result(key_indices.get(reader.read_any_as_text(key)?).copied(), item),
                    None => has_item_without_key |= item.as_json().is_some(),
                }
                Ok(())
            }),
            (ResultsType::Array, None) => container.for_each_item(|item| {
                add_result(Some(item_count), item);
                item_count += 1;
                Ok(())
            }),
        };
        match (parsed, self.results_type, &self.key_field) {
            (Err(_), ResultsType::Array, _) => Err("the results are not a JSON array (batch.results_type)".to_owned()),
            (Err(_), ResultsType::Object, _) => {
                Err("the results are not a JSON object (batch.results_type)".to_owned())
            }
            (_, ResultsType::Array, None) if item_count != key_count => Err(format!(
                "the response has {item_count} results for {key_count} keys, and `batch.key_field` is not set"
            )),
            (_, _, Some(key_field)) if has_item_without_key => {
                Err(format!("a result does not have the field `{key_field}` (batch.key_field)"))
            }
            _ => Ok(results),
        }
    }

    fn decode_item<'a>(&self, item: Value<'a>) -> KeyResult<'a> {
        let Some(json) = item.as_json() else { return KeyResult::Missing };
        let find_json = |path: &Option<String>| find_field(item, path.as_ref()?)?.as_json();
        let status = match find_json(&self.status_field) {
            Some([b'"', digits @ .., b'"'] | digits) => StatusCode::from_bytes(digits),
            None => Ok(StatusCode::OK),
        };
        let Ok(status) = status else { return KeyResult::Malformed("`batch.status_field` is not an HTTP status") };
        let error = find_json(&self.error_field).filter(|error| !matches!(*error, b"false" | b"\"\"" | b"[]" | b"{}"));
        let value = if self.value_field.is_some() { find_json(&self.value_field) } else { Some(json) };
        match (status, error, value) {
            (StatusCode::NOT_FOUND | StatusCode::NO_CONTENT, ..) => KeyResult::Missing,
            (_, Some(error), _) => KeyResult::Failed(status, error),
            _ if !status.is_success() => KeyResult::Failed(status, json),
            (_, _, Some(value)) => KeyResult::Found(status, value),
            (_, _, None) => KeyResult::Missing,
        }
    }
}

/// Returns `None` if `object` is not a valid object with that field. `a.b` is the field of that name, or `b` within `a`.
fn find_field<'a>(object: Value<'a>, path: &str) -> Option<Value<'a>> {
    let (mut exact, mut nested) = (None, None);
    let visit_field = |name: &[u8], value| {
        if same_bytes(name, path.as_bytes()) {
            exact = Some(value);
        } else if path.as_bytes().get(name.len()) == Some(&b'.') && path.as_bytes().starts_with(name) {
            nested = find_field(value, &path[name.len() + 1..]);
        }
        Ok::<_, ValueError>(())
    };
    object.for_each_field(visit_field).ok()?;
    exact.or(nested)
}
