//! Checks whether values of one type convert to another, from the types alone.

use super::error::ValueError;
use super::schema::{Enum, Schema, Struct};

/// The reasons why no value of `from` converts to `to`. A mismatch within an option or a list counts, although
/// none and the empty list would pass.
pub fn check_fit(from: &Schema, to: &Schema) -> Result<(), Vec<String>> {
    to_result(Requirement::SomeValues.list_mismatches(from, to))
}

/// The reasons why some value of `from` might fail or lose precision as `to`. Fields may be dropped.
pub fn check_upgrade(from: &Schema, to: &Schema) -> Result<(), Vec<String>> {
    to_result(Requirement::EveryValue.list_mismatches(from, to))
}

fn to_result(mismatches: Vec<ValueError>) -> Result<(), Vec<String>> {
    if mismatches.is_empty() { Ok(()) } else { Err(mismatches.iter().map(ToString::to_string).collect()) }
}

#[derive(Clone, Copy, PartialEq)]
enum Requirement {
    SomeValues,
    EveryValue,
}

impl Requirement {
    fn list_mismatches(self, from: &Schema, to: &Schema) -> Vec<ValueError> {
        let is_lenient = self == Self::SomeValues;
        match (from, to) {
            _ if from.same_shape(to) => Vec::new(),
            (Schema::Struct(from), Schema::Struct(to)) => self.check_fields(from, to),
            (Schema::Enum(from), Schema::Enum(to)) => self.check_variants(from, to),
            (Schema::Option(from), Schema::Option(to))
            | (Schema::List(from), Schema::List(to))
            | (Schema::Map(from), Schema::Map(to)) => self.list_mismatches(from, to),
            (_, Schema::Option(to)) => self.list_mismatches(from, to),
            (Schema::Option(from), _) if is_lenient => self.list_mismatches(from, to),
            (Schema::Struct(from), Schema::Map(item)) if is_lenient => {
                from.fields.iter().flat_map(|field| self.check_member(&field.name, &field.schema, item)).collect()
            }
            (Schema::Map(item), Schema::Struct(to)) if is_lenient => {
                let required = to.fields.iter().filter(|field| !field.is_optional());
                required.flat_map(|field| self.check_member(&field.name, item, &field.schema)).collect()
            }
            _ if always_converts(from, to) || (is_lenient && may_convert(from, to)) => Vec::new(),
            _ if may_convert(from, to) || matches!(from, Schema::Option(_)) => {
                vec![ValueError::new(format_args!(
                    "not every {} fits in {}",
                    from.get_short_name(),
                    to.get_short_name()
                ))]
            }
            _ => vec![ValueError::new(format_args!(
                "{} cannot be read as {}",
                from.get_short_name(),
                to.get_short_name()
            ))],
        }
    }

    fn check_member(self, name: &str, from: &Schema, to: &Schema) -> Vec<ValueError> {
        self.list_mismatches(from, to).into_iter().map(|mismatch| mismatch.in_field(name)).collect()
    }

    fn check_fields(self, from: &Struct, to: &Struct) -> Vec<ValueError> {
        let mut mismatches = Vec::new();
        for field in &to.fields {
            match from.fields.iter().find(|other| other.name == field.name) {
                Some(source) => mismatches.extend(self.check_member(&field.name, &source.schema, &field.schema)),
                None if field.is_optional() => {}
                None => {
                    let names: Vec<_> = from.fields.iter().map(|field| field.name.as_str()).collect();
                    let cause = format!("is not in {} {{ {} }}, and has no default", from.name, names.join(", "));
                    mismatches.push(ValueError::new(cause).in_field(&field.name));
                }
            }
        }
        mismatches
    }

    fn check_variants(self, from: &Enum, to: &Enum) -> Vec<ValueError> {
        let mut mismatches = Vec::new();
        for variant in &from.variants {
            let target = to.variants.iter().find(|other| other.name == variant.name);
            let found = match (&variant.schema, target.map(|target| &target.schema)) {
                (None, Some(None)) => Vec::new(),
                (Some(from), Some(Some(to))) => self.check_member(&variant.name, from, to),
                _ => vec![ValueError::new(format_args!("{} has no variant like `{}`", to.name, variant.name))],
            };
            if found.is_empty() && self == Self::SomeValues {
                return found;
            }
            mismatches.extend(found);
        }
        mismatches
    }
}

fn always_converts(from: &Schema, to: &Schema) -> bool {
    // The integers up to these are all exact as floats.
    let target_range = match to {
        Schema::F32 => Some((-(1 << f32::MANTISSA_DIGITS), 1 << f32::MANTISSA_DIGITS)),
        Schema::F64 => Some((-(1 << f64::MANTISSA_DIGITS), 1 << f64::MANTISSA_DIGITS)),
        _ => to.integer_range(),
    };
    match (from.integer_range(), target_range) {
        (Some((min, max)), Some((floor, ceiling))) => floor <= min && max <= ceiling,
        _ => match (from, to) {
            (Schema::F32, Schema::F64) => true,
            (Schema::Decimal(from), Schema::Decimal(to)) => {
                from.scale <= to.scale && from.count_integer_digits() <= to.count_integer_digits()
            }
            (_, Schema::Decimal(to)) => {
                from.integer_range().is_some_and(|(_, max)| max.ilog10() < to.count_integer_digits().into())
            }
            (Schema::Enum(from), Schema::String) => from.variants.iter().all(|variant| variant.schema.is_none()),
            _ => false,
        },
    }
}

fn may_convert(from: &Schema, to: &Schema) -> bool {
    let is_float = |schema: &Schema| matches!(schema, Schema::F32 | Schema::F64);
    let is_integer = |schema: &Schema| schema.integer_range().is_some();
    match (from, to) {
        (Schema::Json, _) | (_, Schema::Json) => true,
        (Schema::String, Schema::Bytes | Schema::Timestamp) | (Schema::Bytes | Schema::Timestamp, Schema::String) => {
            true
        }
        (Schema::Date, Schema::String | Schema::Timestamp) | (Schema::String | Schema::Timestamp, Schema::Date) => true,
        (Schema::Decimal(decimal_type), _) if is_integer(to) => decimal_type.scale == 0,
        (Schema::Decimal(_), _) => is_float(to) || matches!(to, Schema::Decimal(_)),
        (_, Schema::Decimal(_)) => is_integer(from) || is_float(from) || *from == Schema::String,
        (Schema::String, Schema::Enum(shape)) | (Schema::Enum(shape), Schema::String) => {
            shape.variants.iter().any(|variant| variant.schema.is_none())
        }
        (Schema::Struct(_) | Schema::Map(_), Schema::Enum(shape))
        | (Schema::Enum(shape), Schema::Struct(_) | Schema::Map(_)) => {
            shape.variants.iter().any(|variant| variant.schema.is_some())
        }
        _ => (is_integer(from) && is_integer(to)) || ((is_integer(from) || is_float(from)) && is_float(to)),
    }
}
