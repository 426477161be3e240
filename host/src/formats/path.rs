//! Dotted names of fields, as job files give them for keys and times.

use std::fmt;
use std::sync::Arc;

use super::schema::Schema;
use super::short::same_bytes;

/// `a.b` is the field named `a.b` if there is one, and otherwise `b` within `a`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldPath(Arc<str>);

impl FieldPath {
    pub fn parse(text: &str) -> Self {
        Self(text.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// What is left of `path` within the field `name`, if it leads there.
#[inline(always)]
pub(super) fn below<'p>(path: &'p [u8], name: &[u8]) -> Option<&'p [u8]> {
    (path.get(name.len()) == Some(&b'.') && same_bytes(&path[..name.len()], name)).then(|| &path[name.len() + 1..])
}

impl Schema {
    /// The type at `path`, or `None` if no value of this type has such a field.
    pub fn field(&self, path: &FieldPath) -> Option<&Schema> {
        self.find(path.0.as_bytes())
    }

    fn find(&self, path: &[u8]) -> Option<&Schema> {
        match self {
            Self::Json => Some(self),
            Self::Option(inner) => inner.find(path),
            Self::Map(item) => {
                let nested = memchr::memchr_iter(b'.', path).find_map(|dot| item.find(&path[dot + 1..]));
                nested.or(Some(item))
            }
            Self::Struct(shape) => find_among(shape.fields.iter().map(|field| (&field.name, &field.schema)), path),
            Self::Enum(shape) => {
                find_among(shape.variants.iter().filter_map(|case| Some((&case.name, case.schema.as_ref()?))), path)
            }
            _ => None,
        }
    }
}

fn find_among<'s>(
    mut members: impl Iterator<Item = (&'s String, &'s Schema)> + Clone,
    path: &[u8],
) -> Option<&'s Schema> {
    let exact = members.clone().find(|(name, _)| name.as_bytes() == path).map(|(_, schema)| schema);
    exact.or_else(|| members.find_map(|(name, schema)| schema.find(below(path, name.as_bytes())?)))
}
