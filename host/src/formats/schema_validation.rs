//! Validates the types in a plugin's manifest.

use std::collections::HashSet;

use super::convert::fill_missing;
use super::decimal::DecimalType;
use super::error::ValueError;
use super::json::Scratch;
use super::schema::{Field, Schema, Variant};

const MAX_DEPTH: usize = 32;

impl Schema {
    /// Checks a schema from a manifest. Conversions rely on its limit on depth.
    pub fn validate(&self) -> Result<(), String> {
        self.check(0).map_err(|error| error.to_string())
    }

    fn check(&self, depth: usize) -> Result<(), ValueError> {
        if depth > MAX_DEPTH {
            return Err(ValueError::new(format_args!("types nest more than {MAX_DEPTH} deep")));
        }
        match self {
            Self::Option(inner) | Self::List(inner) | Self::Map(inner) => inner.check(depth + 1),
            Self::Struct(shape) => {
                check_unique(&shape.name, "fields", shape.fields.iter().map(|field| &field.name))?;
                shape.fields.iter().try_for_each(|field| field.check(depth + 1).map_err(|e| e.in_field(&field.name)))
            }
            Self::Enum(shape) => {
                check_unique(&shape.name, "variants", shape.variants.iter().map(|variant| &variant.name))?;
                shape.variants.iter().try_for_each(|Variant { name, schema }| {
                    schema.as_ref().map_or(Ok(()), |schema| schema.check(depth + 1).map_err(|e| e.in_field(name)))
                })
            }
            Self::Decimal(it) if DecimalType::new(it.precision.into(), it.scale.into()).is_none() => {
                Err(ValueError::new(format_args!(
                    "{self} needs a precision from 1 to 38, and a scale up to that precision"
                )))
            }
            _ => Ok(()),
        }
    }
}

impl Field {
    fn check(&self, depth: usize) -> Result<(), ValueError> {
        self.schema.check(depth)?;
        if self.default.is_some() {
            fill_missing(self, &mut Scratch::default(), &mut Vec::new())
                .map_err(|error| ValueError::new(format_args!("its default does not fit: {error}")))?;
        }
        Ok(())
    }
}

fn check_unique<'s>(owner: &str, kind: &str, mut names: impl Iterator<Item = &'s String>) -> Result<(), ValueError> {
    let mut seen = HashSet::new();
    match names.find(|name| !seen.insert(*name)) {
        Some(name) => Err(ValueError::new(format_args!("{owner} has two {kind} named `{name}`"))),
        None => Ok(()),
    }
}
