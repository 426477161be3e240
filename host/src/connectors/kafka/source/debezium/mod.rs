//! Converts Debezium's change events to the records that the `postgres` source gives.

mod connect_schema;

use std::sync::Arc;

use base64::Engine;

use self::connect_schema::ConnectSchema;
use crate::connectors::change_record::{Operation, append_json_key_part, describe_truncation};
use crate::formats::{Value, ValueError, ValueKind, ValueReader, write_json_string};
use crate::record::Micros;

const MAX_CACHED_SCHEMAS: usize = 256;
/// Debezium writes this for a TOAST value that the log omits.
const UNAVAILABLE_VALUE: &str = "__debezium_unavailable_value";

type Result<T> = std::result::Result<T, ValueError>;

pub struct ChangeRecord {
    pub operation: Operation,
    /// With its schema or database.
    pub table_name: String,
    pub key: Vec<u8>,
    /// Empty for a deletion.
    pub value: Vec<u8>,
    /// When the database made the change.
    pub time: Option<Micros>,
}

pub struct EventDecoder {
    /// By their JSON, which each message repeats.
    schemas: foldhash::HashMap<Vec<u8>, Arc<ConnectSchema>>,
    value_reader: ValueReader,
    /// [`UNAVAILABLE_VALUE`] as the JSON of a text column and of a binary one.
    placeholders: [String; 2],
}

impl Default for EventDecoder {
    fn default() -> Self {
        let placeholders = [UNAVAILABLE_VALUE, &base64::prelude::BASE64_STANDARD.encode(UNAVAILABLE_VALUE)];
        let placeholders = placeholders.map(|text| format!("\"{text}\""));
        Self { schemas: Default::default(), value_reader: ValueReader::default(), placeholders }
    }
}

impl EventDecoder {
    /// `key` and `value` are JSON, each with or without Kafka Connect's schema. `key` is empty for a table with no key.
    pub fn decode_event(&mut self, key: &[u8], value: &[u8]) -> Result<ChangeRecord> {
        let (schema, envelope) = self.split_schema(value)?;
        let [operation, after, source] = find_fields(envelope, ["op", "after", "source"])?;
        let operation = match operation.as_json() {
            Some(br#""r""#) => Operation::Snapshot,
            Some(br#""c""#) => Operation::Insert,
            Some(br#""u""#) => Operation::Update,
            Some(br#""d""#) => Operation::Delete,
            Some(br#""t""#) => Operation::Truncate,
            _ => return Err(ValueError::new("expected a Debezium change event, whose `op` is r, c, u, d or t")),
        };
        let (table_name, time) = self.read_source(source).map_err(|error| error.in_field("source"))?;
        let mut value = Vec::new();
        match operation {
            Operation::Truncate => return Err(ValueError::new(describe_truncation(&table_name))),
            Operation::Delete if key.is_empty() => {
                return Err(ValueError::new(format_args!("the deletion from {table_name} has no message key")));
            }
            Operation::Delete => {}
            _ => {
                let row_schema = schema.as_ref().and_then(|schema| schema.find_field(b"after"));
                self.write_row(after, row_schema, &mut value).map_err(|error| error.in_field("after"))?;
            }
        }
        let key = self.build_key(key).map_err(|error| ValueError::new(format_args!("the message's key: {error}")))?;
        Ok(ChangeRecord { operation, table_name, key, value, time })
    }

    /// Unwraps `{"schema": …, "payload": …}`, if `json` has that form.
    fn split_schema<'a>(&mut self, json: &'a [u8]) -> Result<(Option<Arc<ConnectSchema>>, Value<'a>)> {
        let message = Value::from_json(json.trim_ascii());
        let [schema, payload] = find_fields(message, ["schema", "payload"])?;
        let Some(schema_json @ [b'{', ..]) = schema.as_json().filter(|_| payload.get_kind() == ValueKind::Object)
        else {
            return Ok((None, message));
        };
        if let Some(schema) = self.schemas.get(schema_json) {
            return Ok((Some(schema.clone()), payload));
        }
        let schema: Arc<ConnectSchema> =
            serde_json::from_slice(schema_json).map_err(|error| ValueError::new(error).in_field("schema"))?;
        if self.schemas.len() == MAX_CACHED_SCHEMAS {
            self.schemas.clear();
        }
        self.schemas.insert(schema_json.to_vec(), schema.clone());
        Ok((Some(schema), payload))
    }

    /// Returns the table's name and the change's time.
    fn read_source(&mut self, source: Value) -> Result<(String, Option<Micros>)> {
        let [schema, database, table, micros, millis] =
            find_fields(source, ["schema", "db", "table", "ts_us", "ts_ms"])?;
        let mut name_parts = Vec::new();
        for part in [if schema.is_null() { database } else { schema }, table].into_iter().filter(|part| !part.is_null())
        {
            name_parts.push(String::from_utf8_lossy(self.value_reader.read_text(part)?).into_owned());
        }
        let (count, micros_per_unit) = if micros.is_null() { (millis, 1000) } else { (micros, 1) };
        let count = (!count.is_null()).then(|| self.value_reader.read_integer(count)).transpose()?;
        // Some connectors give a snapshot the time 0.
        let time = count.filter(|&count| count > 0).and_then(|count| count.checked_mul(micros_per_unit));
        Ok((name_parts.join("."), time))
    }

    fn write_row(&mut self, row: Value, schema: Option<&ConnectSchema>, out: &mut Vec<u8>) -> Result<()> {
        out.push(b'{');
        let start = out.len();
        row.for_each_field(|name, value| {
            if self.placeholders.iter().any(|placeholder| value.as_json() == Some(placeholder.as_bytes())) {
                return Ok(());
            }
            out.extend((out.len() > start).then_some(b','));
            write_json_string(name, out);
            out.push(b':');
            ConnectSchema::write_field(schema, name, value, &mut self.value_reader, out)
        })?;
        out.push(b'}');
        Ok(())
    }

    fn build_key(&mut self, json: &[u8]) -> Result<Vec<u8>> {
        let (mut parts, mut key) = (Vec::new(), Vec::new());
        if !json.is_empty() {
            let (schema, columns) = self.split_schema(json)?;
            columns.for_each_field(|name, value| {
                let part = parts.push_mut(Vec::new());
                ConnectSchema::write_field(schema.as_deref(), name, value, &mut self.value_reader, part)
            })?;
        }
        for (index, part) in parts.iter().enumerate() {
            append_json_key_part(index, parts.len(), part, &mut self.value_reader, &mut key)?;
        }
        Ok(key)
    }
}

/// Returns the fields `names` of `object`, with null for a missing one.
fn find_fields<'a, const N: usize>(object: Value<'a>, names: [&str; N]) -> Result<[Value<'a>; N]> {
    let mut values = [Value::NULL; N];
    object.for_each_field(|name, value| {
        if let Some(index) = names.iter().position(|expected| expected.as_bytes() == name) {
            values[index] = value;
        }
        Ok(())
    })?;
    Ok(values)
}
