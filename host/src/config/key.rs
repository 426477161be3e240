//! A `key` setting: a field, an expression, or a list of them.

use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

#[derive(Clone, Debug, PartialEq)]
pub enum Key {
    Field(String),
    Expression(String),
    /// It is not empty, and has no list in it.
    List(Vec<Key>),
}

#[derive(Deserialize, JsonSchema)]
struct KeyExpression {
    /// A SQL expression whose value is the key.
    expression: String,
}

struct KeyVisitor;

impl<'de> Visitor<'de> for KeyVisitor {
    type Value = Key;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a field, `{ expression = \"…\" }`, or a list of them")
    }

    fn visit_str<E>(self, field: &str) -> Result<Key, E> {
        Ok(Key::Field(field.to_owned()))
    }

    /// A CSV column may be named by a number.
    fn visit_i64<E>(self, field: i64) -> Result<Key, E> {
        Ok(Key::Field(field.to_string()))
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Key, A::Error> {
        KeyExpression::deserialize(MapAccessDeserializer::new(table)).map(|table| Key::Expression(table.expression))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Key, A::Error> {
        let parts: Vec<Key> = std::iter::from_fn(|| list.next_element().transpose()).collect::<Result<_, _>>()?;
        if parts.is_empty() || parts.iter().any(|part| matches!(part, Key::List(_))) {
            return Err(de::Error::custom("expected a list of one or more fields and expressions"));
        }
        Ok(Key::List(parts))
    }
}

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_struct("", &["expression"], KeyVisitor)
    }
}

impl JsonSchema for Key {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Key".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let expression = generator.subschema_for::<KeyExpression>();
        let list = serde_json::json!({ "type": "array", "items": { "anyOf": [{ "type": "string" }, expression] } });
        schemars::json_schema!({ "anyOf": [{ "type": "string" }, expression, list] })
    }
}
