//! The `schema` setting of a source or a Parquet sink.

use std::sync::Arc;

use serde_json::{Map, Value as Json};

use crate::config::Diagnostics;
use crate::expr::{DataType, create_row_schema};
use crate::formats::{DecimalType, Schema};

const SUGGESTED_TYPE_NAMES: [&str; 9] =
    ["boolean", "bigint", "double", "text", "timestamp", "json", "date", "decimal(18,3)", "bytes"];
/// Conversions recurse over a type.
const MAX_DEPTH: usize = 12;

/// Returns the struct that the setting at `path` describes.
pub fn parse_declared_schema(
    columns: &Map<String, Json>,
    path: &str,
    diagnostics: &mut Diagnostics,
) -> Option<Arc<Schema>> {
    parse_struct(columns, path, 0, diagnostics).map(Arc::new)
}

fn parse_struct(
    columns: &Map<String, Json>,
    path: &str,
    depth: usize,
    diagnostics: &mut Diagnostics,
) -> Option<Schema> {
    if columns.is_empty() {
        diagnostics.add(path, "the schema has no fields").fix("write it as `{ id = \"text\", value = \"double\" }`");
        return None;
    }
    let parse_field = |(name, declaration): (&String, &Json)| {
        Some((name.clone(), parse_type(declaration, &format!("{path}.{name}"), depth, diagnostics)?))
    };
    let fields: Vec<_> = columns.iter().map(parse_field).collect();
    Some(create_row_schema(fields.into_iter().collect::<Option<_>>()?))
}

fn parse_type(declaration: &Json, path: &str, depth: usize, diagnostics: &mut Diagnostics) -> Option<Schema> {
    if depth > MAX_DEPTH {
        diagnostics.add(path, format!("types nest more than {MAX_DEPTH} deep"));
        return None;
    }
    let schema = match declaration {
        Json::Object(columns) => parse_struct(columns, path, depth + 1, diagnostics)?,
        Json::Array(items) if let [item] = &items[..] => {
            Schema::List(Box::new(parse_type(item, &format!("{path}.0"), depth + 1, diagnostics)?))
        }
        _ => {
            let text = declaration.as_str().map_or_else(|| declaration.to_string(), |text| text.trim().to_lowercase());
            let type_name = text.trim_end_matches(" not null");
            let schema = parse_type_name(type_name, path, depth, diagnostics)?;
            if type_name != text {
                return Some(schema);
            }
            schema
        }
    };
    Some(Schema::Option(Box::new(schema)))
}

fn parse_type_name(name: &str, path: &str, depth: usize, diagnostics: &mut Diagnostics) -> Option<Schema> {
    let mut parse_item = |item: &str| parse_type(&item.into(), path, depth + 1, diagnostics).map(Box::new);
    if let Some(item) = name.strip_suffix("[]") {
        return parse_item(item).map(Schema::List);
    }
    let call = name.strip_suffix(')').and_then(|call| call.split_once('('));
    let (base_name, arguments) = call.map_or((name, None), |(base, arguments)| (base.trim_end(), Some(arguments)));
    Some(match (base_name, arguments) {
        ("map", Some(arguments))
            if let Some((key, item)) = arguments.split_once(',')
                && DataType::from_name(key.trim()) == Some(DataType::Text) =>
        {
            Schema::Map(parse_item(item)?)
        }
        ("decimal" | "numeric", _) => {
            let decimal_type = parse_decimal_arguments(arguments.unwrap_or("18,3"));
            if decimal_type.is_none() {
                let message = format!("`{name}` needs a precision from 1 to 38, and a scale from 0 to that precision");
                diagnostics.add(path, message).fix("write it as `decimal(18,3)`");
            }
            Schema::Decimal(decimal_type?)
        }
        _ if let Some(schema) = find_scalar_type(name) => schema,
        _ => {
            let message = format!("`{name}` is not a type that a schema can have");
            diagnostics.add(path, message).suggest(name, SUGGESTED_TYPE_NAMES);
            return None;
        }
    })
}

fn parse_decimal_arguments(arguments: &str) -> Option<DecimalType> {
    let (precision, scale) = arguments.split_once(',').unwrap_or((arguments, "0"));
    DecimalType::new(precision.trim().parse().ok()?, scale.trim().parse().ok()?)
}

/// Accepts the names of SQL and those of a plugin's manifest.
fn find_scalar_type(name: &str) -> Option<Schema> {
    match DataType::from_name(name) {
        Some(DataType::Date) => Some(Schema::Date),
        Some(DataType::Interval) => None,
        Some(data_type) if let Schema::Option(required) = data_type.to_schema() => Some(*required),
        _ => serde_json::from_value(name.into()).ok(),
    }
}
