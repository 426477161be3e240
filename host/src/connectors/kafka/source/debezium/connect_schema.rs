//! Kafka Connect's schemas, whose logical types say that a number is a time, or that base64 is a decimal.

use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Result, find_fields};
use crate::connectors::change_record::MAX_ROW_BYTES;
use crate::formats::schema_registry::write_unscaled_decimal;
use crate::formats::{
    Value, ValueError, ValueKind, ValueReader, parse_timestamp, to_utc_datetime, write_json_string, write_timestamp,
};

const NANOS_PER_DAY: i64 = 86_400_000_000_000;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ConnectSchema {
    /// Its name in the enclosing struct.
    field: String,
    name: Option<LogicalType>,
    fields: Vec<ConnectSchema>,
    items: Option<Box<ConnectSchema>>,
    parameters: foldhash::HashMap<String, String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(from = "String")]
enum LogicalType {
    /// A count of units since 1970 or since midnight.
    Temporal {
        part: TemporalPart,
        nanos_per_unit: i64,
    },
    ZonedTimestamp,
    Decimal,
    VariableScaleDecimal,
    Json,
    Other,
}

#[derive(Clone, Copy)]
enum TemporalPart {
    Date,
    Time,
    DateTime,
}

impl From<String> for LogicalType {
    fn from(name: String) -> Self {
        const PREFIXES: [&str; 3] = ["io.debezium.time.", "io.debezium.data.", "org.apache.kafka.connect.data."];
        let (part, nanos_per_unit) = match PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)) {
            Some("Date") => (TemporalPart::Date, NANOS_PER_DAY),
            Some("Time") => (TemporalPart::Time, 1_000_000),
            Some("MicroTime") => (TemporalPart::Time, 1000),
            Some("NanoTime") => (TemporalPart::Time, 1),
            Some("Timestamp") => (TemporalPart::DateTime, 1_000_000),
            Some("MicroTimestamp") => (TemporalPart::DateTime, 1000),
            Some("NanoTimestamp") => (TemporalPart::DateTime, 1),
            Some("ZonedTimestamp") => return Self::ZonedTimestamp,
            Some("Decimal") => return Self::Decimal,
            Some("VariableScaleDecimal") => return Self::VariableScaleDecimal,
            Some("Json") => return Self::Json,
            _ => return Self::Other,
        };
        Self::Temporal { part, nanos_per_unit }
    }
}

impl ConnectSchema {
    pub fn find_field(&self, name: &[u8]) -> Option<&Self> {
        self.fields.iter().find(|schema| schema.field.as_bytes() == name)
    }

    /// Appends the JSON of the field `name` of a struct. With no schema, `value` is copied.
    pub fn write_field(
        struct_schema: Option<&Self>,
        name: &[u8],
        value: Value,
        reader: &mut ValueReader,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        match struct_schema.and_then(|schema| schema.find_field(name)) {
            Some(schema) => schema.write_value(value, reader, out).map_err(|error| error.in_field(name)),
            None => reader.read_json(value).map(|json| out.extend_from_slice(json)),
        }
    }

    fn write_value(&self, value: Value, reader: &mut ValueReader, out: &mut Vec<u8>) -> Result<()> {
        // A decimal with a large scale is far longer than its base64.
        if out.len() > MAX_ROW_BYTES {
            return Err(ValueError::new(format_args!("the row has more than {MAX_ROW_BYTES} bytes")));
        }
        match (self.name, value.get_kind()) {
            (_, ValueKind::Array) if let Some(item_schema) = &self.items => {
                out.push(b'[');
                let start = out.len();
                value.for_each_item(|item| {
                    out.extend((out.len() > start).then_some(b','));
                    item_schema.write_value(item, reader, out)
                })?;
                out.push(b']');
            }
            (Some(LogicalType::Temporal { part, nanos_per_unit }), ValueKind::Integer) => {
                let nanos = i128::from(reader.read_integer(value)?) * i128::from(nanos_per_unit);
                let elapsed = SignedDuration::try_from_nanos_i128(nanos).unwrap_or(SignedDuration::MAX);
                let time = to_utc_datetime(elapsed)?;
                let text = match part {
                    TemporalPart::Date => time.date().to_string(),
                    TemporalPart::Time if nanos == i128::from(NANOS_PER_DAY) => "24:00:00".to_owned(),
                    TemporalPart::Time => time.time().to_string(),
                    TemporalPart::DateTime => time.to_string(),
                };
                write_json_string(text.as_bytes(), out);
            }
            // It is padded to the column's precision, which would change a key's text.
            (Some(LogicalType::ZonedTimestamp), ValueKind::String)
                if let Ok(micros) = parse_timestamp(&String::from_utf8_lossy(reader.read_text(value)?)) =>
            {
                out.push(b'"');
                write_timestamp(micros, out)?;
                out.push(b'"');
            }
            (Some(LogicalType::Decimal), ValueKind::String) => {
                let scale = self.parameters.get("scale").and_then(|scale| scale.parse().ok());
                let scale = scale.ok_or_else(|| ValueError::new("the decimal's schema has no `scale`"))?;
                write_unscaled_decimal(reader.read_bytes(value)?, scale, out)?;
            }
            (Some(LogicalType::VariableScaleDecimal), ValueKind::Object) => {
                let [scale, unscaled] = find_fields(value, ["scale", "value"])?;
                let scale = reader.read_integer(scale)?;
                write_unscaled_decimal(reader.read_bytes(unscaled)?, scale, out)?;
            }
            (Some(LogicalType::Json), ValueKind::String) => {
                let json: &RawValue = serde_json::from_slice(reader.read_text(value)?).map_err(ValueError::new)?;
                out.extend_from_slice(json.get().as_bytes());
            }
            _ => out.extend_from_slice(reader.read_json(value)?),
        }
        Ok(())
    }
}
