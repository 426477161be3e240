use std::ops::{Deref, DerefMut};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

/// Any serde type, carried as JSON text. It serves as a whole record or as a field. Plain `Json` is any value.
///
/// The plugin does the parsing, which is slower than a `#[data]` type, and `eddy check` cannot see inside.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Json<T = serde_json::Value>(pub T);

impl<T> Deref for Json<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Json<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

/// With `arbitrary_precision`, serde_json gives `#[serde(flatten)]`, tagged and untagged enums an `f64` only from a
/// `Value`, and only if it is in the shortest notation. So a failure is retried that way: first with the numbers that
/// an `f64` represents exactly, and then with all of them.
pub(crate) fn parse_json<T: DeserializeOwned>(text: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(text).or_else(|error| retry_with_floats(text, error))
}

#[cold]
fn retry_with_floats<T: DeserializeOwned>(text: &[u8], original_error: serde_json::Error) -> serde_json::Result<T> {
    let mut value: Value = serde_json::from_slice(text)?;
    if !normalize_floats(&mut value, Rounding::Forbidden) {
        return Err(original_error);
    }
    T::deserialize(&value).or_else(|_| {
        normalize_floats(&mut value, Rounding::Allowed);
        T::deserialize(&value)
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Rounding {
    Forbidden,
    Allowed,
}

/// Rewrites numbers in the shortest notation of an `f64`. Returns whether `value` has any but 64-bit integers.
fn normalize_floats(value: &mut Value, rounding: Rounding) -> bool {
    let normalize_item = |has_floats: bool, item| normalize_floats(item, rounding) | has_floats;
    match value {
        Value::Array(items) => items.iter_mut().fold(false, normalize_item),
        Value::Object(fields) => fields.values_mut().fold(false, normalize_item),
        Value::Number(number) if !number.is_i64() && !number.is_u64() => {
            if let Some(float) = number.as_f64().and_then(Number::from_f64)
                && (rounding == Rounding::Allowed || get_significant_digits(&float) == get_significant_digits(number))
            {
                *number = float;
            }
            true
        }
        _ => false,
    }
}

fn get_significant_digits(number: &Number) -> String {
    let digits = number.to_string().split(['e', 'E']).next().unwrap_or_default().replace(['-', '.'], "");
    digits.trim_matches('0').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(tag = "type")]
    enum Shape {
        Circle { radius: f64 },
    }

    #[derive(Serialize, Deserialize)]
    struct Order {
        #[serde(flatten)]
        shipping: Shipping,
        #[serde(flatten)]
        other_fields: serde_json::Map<String, Value>,
    }

    #[derive(Serialize, Deserialize)]
    struct Shipping {
        weight: f64,
    }

    #[test]
    fn tagged_enum_accepts_floats_in_any_notation() {
        for (literal, radius) in [("1.5", 1.5), ("1.50", 1.5), ("15E-1", 1.5), ("0.10000000000000001", 0.1)] {
            let text = format!(r#"{{"type":"Circle","radius":{literal}}}"#);
            assert_eq!(parse_json::<Shape>(text.as_bytes()).unwrap(), Shape::Circle { radius });
        }
        let error = parse_json::<Shape>(br#"{"type":"Square","side":1.5}"#).unwrap_err();
        assert!(error.to_string().contains("unknown variant `Square`"), "{error}");
    }

    #[test]
    fn flattened_fields_keep_their_values() {
        let order: Order = parse_json(br#"{"weight":1.50,"price":12345678901234567.89}"#).unwrap();
        assert_eq!(serde_json::to_string(&order).unwrap(), r#"{"weight":1.5,"price":12345678901234567.89}"#);
    }
}
