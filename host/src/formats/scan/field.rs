//! Extracts the text of a key or time field from JSON or a typed value.

use crate::formats::json::{self, Scratch};
use crate::formats::path::{FieldPath, below};
use crate::formats::schema::Schema;
use crate::formats::short::same_bytes;
use crate::formats::typed;

/// A field, and its text in the last value.
pub struct ExtractedField {
    pub path: FieldPath,
    /// Its CSV column.
    pub column: Option<usize>,
    pub text: Vec<u8>,
    pub found: FieldMatch,
}

#[derive(Clone, Copy, PartialEq)]
pub enum FieldMatch {
    Nothing,
    /// Within another field. One that has the whole path for its name would win.
    Nested,
    Named,
    NamedButNull,
}

/// Matches one member of a JSON object against each extracted field.
#[inline(always)]
pub fn match_member(extracted: &mut [ExtractedField], name: &[u8], json: &[u8]) {
    for field in extracted {
        let path = field.path.as_str().as_bytes();
        if same_bytes(path, name) {
            field.set_json(json, FieldMatch::Named);
        } else if let Some(rest) = below(path, name)
            && matches!(field.found, FieldMatch::Nothing | FieldMatch::Nested)
            && let Some(json) = seek_json(json, rest)
        {
            field.set_json(json, FieldMatch::Nested);
        }
    }
}

/// The text at `path` within valid JSON.
fn seek_json<'a>(json: &'a [u8], path: &[u8]) -> Option<&'a [u8]> {
    let mut scratch = Scratch::default();
    let mut reader = json::Reader::new(json, &mut scratch).ok()?;
    let (mut named, mut nested) = (None, None);
    let member = |name: &[u8], json| {
        if same_bytes(path, name) {
            named = Some(json);
        } else if let Some(rest) = below(path, name) {
            nested = seek_json(json, rest).or(nested);
        }
        Ok(())
    };
    (reader.peek() == b'{').then(|| reader.members(member))?.ok()?;
    named.or(nested)
}

impl ExtractedField {
    #[inline(always)]
    pub fn set(&mut self, text: &[u8], found: FieldMatch) {
        self.text.clear();
        self.text.extend_from_slice(text);
        self.found = found;
    }

    #[inline]
    fn set_json(&mut self, json: &[u8], found: FieldMatch) {
        match json {
            b"null" => {
                self.found = if found == FieldMatch::Named { FieldMatch::NamedButNull } else { FieldMatch::Nothing }
            }
            [b'"', text @ .., b'"'] if json::is_plain(text) => self.set(text, found),
            [b'"', ..] => self.set_escaped(json, found),
            _ => self.set(json, found),
        }
    }

    #[cold]
    fn set_escaped(&mut self, json: &[u8], found: FieldMatch) {
        if let Ok(mut reader) = json::Reader::new(json, &mut Scratch::default())
            && let Ok(text) = reader.string()
        {
            self.set(text, found);
        }
    }

    /// Considers a valid member of a typed value, in a struct that the first `walked` bytes of the path lead to.
    #[inline]
    pub fn match_typed_member(
        &mut self,
        path_offset: usize,
        name: &[u8],
        value: &[u8],
        schema: &Schema,
        scratch: &mut Scratch,
    ) {
        let path = &self.path.as_str().as_bytes()[path_offset..];
        if same_bytes(path, name) {
            let found = if path_offset == 0 { FieldMatch::Named } else { FieldMatch::Nested };
            if let Schema::String = schema {
                return self.set(typed::Reader::new(value, scratch).bytes().unwrap_or_default(), found);
            }
            self.visit_as_json(value, schema, scratch, |field, json| field.set_json(json, found));
        } else if below(path, name).is_some() && self.found == FieldMatch::Nothing {
            self.seek_typed(path_offset + name.len() + 1, value, schema, scratch);
        }
    }

    pub fn seek_typed(&mut self, path_offset: usize, value: &[u8], schema: &Schema, scratch: &mut Scratch) {
        match (schema, value) {
            (Schema::Option(inner), [1, value @ ..]) => self.seek_typed(path_offset, value, inner, scratch),
            (Schema::Struct(shape), _) => {
                let mut reader = typed::Reader::new(value, scratch);
                for member in &shape.fields {
                    let Ok(value) = reader.skip(&member.schema) else { return };
                    self.match_typed_member(path_offset, member.name.as_bytes(), value, &member.schema, reader.scratch);
                }
            }
            _ => self.visit_as_json(value, schema, scratch, |field, json| {
                if let Some(json) = seek_json(json, &field.path.as_str().as_bytes()[path_offset..]) {
                    field.set_json(json, FieldMatch::Nested);
                }
            }),
        }
    }

    /// A value that has no JSON, such as NaN, has no text either.
    fn visit_as_json(
        &mut self,
        value: &[u8],
        schema: &Schema,
        scratch: &mut Scratch,
        then: impl FnOnce(&mut Self, &[u8]),
    ) {
        let mut json = std::mem::take(&mut scratch.interim);
        json.clear();
        if typed::to_json(value, schema, scratch, &mut json).is_ok() {
            then(self, &json);
        }
        scratch.interim = json;
    }
}
