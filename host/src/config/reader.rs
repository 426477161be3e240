//! Reads a [`Setting`] with serde, keeping the path to whatever is wrong.

use std::cell::RefCell;
use std::fmt::Display;

use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{self, Deserializer, Expected, IntoDeserializer, Unexpected, Visitor};

use super::{Setting, Value};

#[derive(Debug, thiserror::Error)]
#[error("{problem:?}")]
pub(super) struct ReadError {
    /// Set by the innermost value that the error passes.
    pub path: Option<Vec<String>>,
    pub problem: Problem,
}

#[derive(Debug)]
pub(super) enum Problem {
    Missing(&'static str),
    NotAChoice(String, &'static [&'static str]),
    Other(String),
}

impl de::Error for ReadError {
    fn custom<T: Display>(message: T) -> Self {
        Self { path: None, problem: Problem::Other(message.to_string()) }
    }

    fn missing_field(field: &'static str) -> Self {
        Self { path: None, problem: Problem::Missing(field) }
    }

    fn unknown_variant(variant: &str, expected: &'static [&'static str]) -> Self {
        Self { path: None, problem: Problem::NotAChoice(variant.to_owned(), expected) }
    }

    fn invalid_type(found: Unexpected, expected: &dyn Expected) -> Self {
        let found = match found {
            // The text may be a secret.
            Unexpected::Str(_) => "text".to_owned(),
            Unexpected::Seq => "a list".to_owned(),
            Unexpected::Map => "a table".to_owned(),
            other => other.to_string(),
        };
        let expected = expected.to_string();
        let expected = match expected.as_str() {
            "a sequence" => "a list, in [brackets]",
            "a string" | "path string" => "text, in \"quotes\"",
            "f32" | "f64" => "a number",
            "u8" | "u16" | "u32" | "u64" | "usize" => "an integer, 0 or more",
            nonzero if nonzero.starts_with("a nonzero") => "an integer, 1 or more",
            table if table == "a map" || table.starts_with("struct") => "a table",
            other => other,
        };
        Self::custom(format!("expected {expected}, but found {found}"))
    }

    fn invalid_value(found: Unexpected, expected: &dyn Expected) -> Self {
        Self::invalid_type(found, expected)
    }
}

/// Each struct that was read: its path, and the fields that it knows.
pub(super) type Visits = RefCell<Vec<(Vec<String>, &'static [&'static str])>>;

pub(super) struct Reader<'a> {
    pub setting: &'a Setting,
    pub path: Vec<String>,
    pub visits: &'a Visits,
}

impl<'a> Reader<'a> {
    fn child(&self, name: String, setting: &'a Setting) -> Self {
        Self { setting, path: [self.path.as_slice(), &[name]].concat(), visits: self.visits }
    }

    fn entries(&self, is_selected: impl Fn(&str) -> bool) -> impl de::MapAccess<'a, Error = ReadError> {
        let entries = self.setting.entries().iter().filter(move |(key, _)| is_selected(key));
        MapDeserializer::new(entries.map(|(key, child)| (key.as_str(), self.child(key.clone(), child))))
    }

    fn located<T>(&self, result: Result<T, ReadError>) -> Result<T, ReadError> {
        result.map_err(|error| ReadError { path: error.path.or_else(|| Some(self.path.clone())), ..error })
    }
}

impl<'a> IntoDeserializer<'a, ReadError> for Reader<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'a> Deserializer<'a> for Reader<'a> {
    type Error = ReadError;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, ReadError> {
        self.located(match &self.setting.value {
            Value::Bool(flag) => visitor.visit_bool(*flag),
            Value::Integer(number) => visitor.visit_i64(*number),
            Value::Float(number) => visitor.visit_f64(*number),
            Value::LongFloat(literal) => {
                literal.parse().map_err(de::Error::custom).and_then(|it| visitor.visit_f64(it))
            }
            Value::Text(text) => visitor.visit_str(text),
            Value::Bare(text) => match (text.parse(), text.parse(), text.parse::<f64>()) {
                (Ok(flag), _, _) => visitor.visit_bool(flag),
                (_, Ok(number), _) => visitor.visit_i64(number),
                (_, _, Ok(number)) if number.is_finite() => visitor.visit_f64(number),
                _ => visitor.visit_str(text),
            },
            Value::List(items) => {
                let items = items.iter().enumerate().map(|(index, item)| self.child(index.to_string(), item));
                visitor.visit_seq(SeqDeserializer::new(items))
            }
            Value::Table(_) => visitor.visit_map(self.entries(|_| true)),
            Value::Hole => visitor.visit_str(""),
        })
    }

    fn deserialize_str<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, ReadError> {
        match &self.setting.value {
            Value::Bare(text) => self.located(visitor.visit_str(text)),
            // As in `listen = 8080`.
            Value::Integer(number) => self.located(visitor.visit_str(&number.to_string())),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_string<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, ReadError> {
        self.deserialize_str(visitor)
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, ReadError> {
        match &self.setting.value {
            Value::Hole => visitor.visit_seq(SeqDeserializer::new(std::iter::empty::<Self>())),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, ReadError> {
        let path = self.path.clone();
        visitor.visit_some(self).map_err(|error| ReadError { path: error.path.or(Some(path)), ..error })
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(self, _: &str, visitor: V) -> Result<V::Value, ReadError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ReadError> {
        if !matches!(self.setting.value, Value::Table(_)) {
            return self.deserialize_any(visitor);
        }
        self.visits.borrow_mut().push((self.path.clone(), fields));
        self.located(visitor.visit_map(self.entries(|key| fields.contains(&key))))
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: &str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ReadError> {
        match &self.setting.value {
            Value::Text(name) | Value::Bare(name) => {
                self.located(visitor.visit_enum(name.as_str().into_deserializer()))
            }
            Value::Table(_) => self.located(visitor.visit_enum(MapAccessDeserializer::new(self.entries(|_| true)))),
            _ => self.deserialize_any(visitor),
        }
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char bytes byte_buf unit unit_struct tuple tuple_struct map
        identifier ignored_any
    }
}

/// The fields of a struct, which serde names only when it is asked to read one.
pub(super) fn fields_of<'de, T: de::Deserialize<'de>>() -> &'static [&'static str] {
    struct Probe<'a>(&'a mut &'static [&'static str]);

    impl<'de> Deserializer<'de> for Probe<'_> {
        type Error = ReadError;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, ReadError> {
            Err(de::Error::custom("only a probe"))
        }

        fn deserialize_struct<V: Visitor<'de>>(
            self,
            _: &str,
            fields: &'static [&'static str],
            visitor: V,
        ) -> Result<V::Value, ReadError> {
            *self.0 = fields;
            self.deserialize_any(visitor)
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
            newtype_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    }

    let mut fields: &[&str] = &[];
    T::deserialize(Probe(&mut fields)).ok();
    fields
}
