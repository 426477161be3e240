mod csv;
mod scanning;
mod typed;
mod versus_serde;

use std::sync::Arc;

use serde_json::{Value, json};

use super::*;

fn schema(json: Value) -> Arc<Schema> {
    let schema: Schema = serde_json::from_value(json).unwrap();
    schema.validate().unwrap();
    Arc::new(schema)
}

/// A struct's schema, from an object of names and types. `[type, value]` gives a default.
fn record(fields: Value) -> Value {
    let fields = fields.as_object().unwrap().iter().map(|(name, kind)| match kind {
        Value::Array(pair) => json!({"name": name, "type": pair[0], "default": pair[1]}),
        _ => json!({"name": name, "type": kind}),
    });
    json!({"struct": {"name": "Row", "fields": fields.collect::<Vec<_>>()}})
}

fn typed(json: Value) -> Format {
    Format::Typed(schema(json))
}

fn convert(from: &Format, to: &Format, value: impl AsRef<[u8]>) -> Result<Vec<u8>, String> {
    // Converters append, so they must not count on starting at 0.
    let mut out = b"before".to_vec();
    Converter::new(from, to).convert(value.as_ref(), &mut out).map_err(|error| error.to_string())?;
    Ok(out.strip_prefix(b"before").unwrap().to_vec())
}

/// What a port of this type sees, as JSON.
fn seen_as(from: &Format, port: &Format, value: impl AsRef<[u8]>) -> Result<String, String> {
    let json = convert(port, &Format::Json, convert(from, port, value)?)?;
    Ok(String::from_utf8(json).unwrap())
}
