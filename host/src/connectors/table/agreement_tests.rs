//! A value means the same to a plugin's field, a table's column and an Avro field.

use std::sync::Arc;

use fastrand::Rng;
use serde_json::json;

use super::mapping::UnknownFields;
use super::value::{RowReader, Scalar};
use super::*;
use crate::formats::schema_registry::RegistrySchema;
use crate::formats::{
    Converter, CsvLayout, DecimalMark, Format, RecordDecoder, Schema, TimeContext, TimeParser, ValueReader,
    format_timestamp,
};

/// A record with the one field `v`.
struct Input {
    format: Format,
    record: Vec<u8>,
    parser: TimeParser,
}

// Each reader returns the field as JSON, or `None` if it rejects the record.
impl Input {
    fn get_time_context(&self) -> TimeContext<'_> {
        TimeContext { parser: &self.parser, event_time: None }
    }

    fn convert_for_plugin(&self, type_name: &str) -> Option<(Format, Vec<u8>)> {
        let fields = json!([{"name": "v", "type": {"option": type_name}}]);
        let schema: Schema = serde_json::from_value(json!({"struct": {"name": "Row", "fields": fields}})).unwrap();
        let format = Format::Typed(Arc::new(schema.with_time_parsers(std::slice::from_ref(&self.parser))));
        let mut typed = Vec::new();
        Converter::new(&self.format, &format).convert(&self.record, &mut typed).ok()?;
        Some((format, typed))
    }

    fn read_as_plugin(&self, type_name: &str) -> Option<serde_json::Value> {
        let ((format, typed), mut json) = (self.convert_for_plugin(type_name)?, Vec::new());
        Converter::new(&format, &Format::Json).convert(&typed, &mut json).unwrap();
        Some(get_field(&json))
    }

    fn read_as_column(&self, kind: &Kind) -> Option<serde_json::Value> {
        let columns = Columns::from(vec![TableColumn {
            name: "v".to_owned(),
            kind: kind.clone(),
            type_name: String::new(),
            is_repeated: false,
            is_nullable: true,
            has_default: false,
            is_required: false,
            rejects_null: false,
        }]);
        let mapping = Mapping { unknown_fields: UnknownFields::Reject, time_parsers: Default::default() };
        let (mut decoder, mut value_reader) = (RecordDecoder::new(&self.format, &["v"]), ValueReader::default());
        let mut reader =
            RowReader { mapping: &mapping, time: self.get_time_context(), value_reader: &mut value_reader };
        let cells = reader.read_cells(decoder.decode(&self.record).ok()?, &columns, || ()).ok()?;
        let Some(value) = cells[0].filter(|value| !value.is_null()) else { return Some(json!(null)) };
        Some(match reader.read_scalar(value, &columns[0]).ok()? {
            Scalar::Bool(flag) => json!(flag),
            Scalar::Integer(integer) => json!(integer),
            Scalar::Float(float) => json!(float),
            Scalar::Decimal(decimal) => json!(serde_json::from_slice::<f64>(decimal.as_bytes()).unwrap()),
            Scalar::Text(text) => json!(str::from_utf8(text).unwrap()),
            Scalar::Timestamp(micros) => json!(format_timestamp(micros)),
            Scalar::Date(date) => json!(date.to_string()),
            Scalar::Time(time) => json!(time.to_string()),
            Scalar::Bytes(_) => unreachable!("no case has a bytes column"),
        })
    }

    fn read_as_avro(&self, avro_type: &serde_json::Value) -> Option<serde_json::Value> {
        let schema = json!({"type": "record", "name": "Row", "fields": [{"name": "v", "type": ["null", avro_type]}]});
        let schema = RegistrySchema::parse(None, &schema.to_string(), &[]).unwrap();
        let (mut message, mut json) = (Vec::new(), Vec::new());
        let mut encoder = schema.create_encoder(1, &self.format).unwrap();
        encoder.encode(&self.record, self.get_time_context(), &mut message).ok()?;
        schema.decode(&message[5..], &mut json).unwrap();
        Some(get_field(&json))
    }
}

fn get_field(json: &[u8]) -> serde_json::Value {
    serde_json::from_slice::<serde_json::Value>(json).unwrap()["v"].take()
}

/// Returns the text of a number, a boolean, a time, or nothing. Numbers have few enough digits to be exact as floats.
fn generate_text(random: &mut Rng) -> String {
    let (sign, thousands, units) = (["", "-", "+"][random.usize(..3)], random.u32(1..999), random.u32(..1000));
    let (month, day, hour, cents) = (random.u32(1..=12), random.u32(1..=31), random.u32(..24), random.u32(..100));
    let offset = ["", "Z", "-05:00", "+13:00"][random.usize(..4)];
    match random.u32(..11) {
        0 => format!("{sign}{units}"),
        1 => format!("{sign}{thousands},{units:03}.{cents:02}"),
        2 => format!("{sign}{thousands}.{units:03},{cents:02}"),
        3 => format!("{sign}{thousands},{units:03}"),
        4 => format!(" {sign}{thousands} {units:03} "),
        5 => ["", " ", "yes", "FALSE", "1", "0", "1.5e2", "abc"][random.usize(..8)].to_owned(),
        6 => format!("2024-{month:02}-{day:02}"),
        7 => format!("2024-{month:02}-{day:02}T{hour:02}:30:00.{units:03}{offset}"),
        8 => format!("{day:02}/{month:02}/1969 {hour:02}:15"),
        9 => format!("{hour:02}:30:00"),
        _ => random.u32(1_000_000_000..2_000_000_000).to_string(),
    }
}

#[test]
fn plugins_tables_and_avro_read_values_alike() {
    let to_logical = |base: &str, name: &str| json!({"type": base, "logicalType": name});
    let decimal = json!({"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 4});
    // A plugin has no date or time of day, and reads a decimal as a float.
    let cases = [
        (Some("bool"), Kind::Bool, json!("boolean")),
        (Some("i64"), Kind::Integer, json!("long")),
        (Some("f64"), Kind::Float, json!("double")),
        (Some("f64"), Kind::Decimal, decimal),
        (Some("string"), Kind::Text, json!("string")),
        (Some("timestamp"), Kind::Timestamp, to_logical("long", "timestamp-micros")),
        (None, Kind::Date, to_logical("int", "date")),
        (None, Kind::Time, to_logical("long", "time-micros")),
    ];
    let mut accepted_counts = cases.each_ref().map(|_| 0);
    for seed in 0..600 {
        let mut random = Rng::with_seed(seed);
        let text = generate_text(&mut random);
        let time_format = ["rfc3339", "unix-s", "%d/%m/%Y %H:%M"][random.usize(..3)];
        let parser = TimeParser::new(Some("v"), time_format, ["UTC", "Europe/Berlin"][random.usize(..2)]).unwrap();
        let layout = CsvLayout {
            separator: b",;"[random.usize(..2)],
            decimals: vec![[None, Some(DecimalMark::Point), Some(DecimalMark::Comma)][random.usize(..3)]],
            ..CsvLayout::new(vec!["V".to_owned()])
        };
        let record = format!("\"{text}\"").into_bytes();
        let csv = Input { format: Format::Csv(Arc::new(layout)), record, parser: parser.clone() };
        let json =
            Input { format: Format::Json, record: json!({"v": text}).to_string().into(), parser: parser.clone() };
        for ((plugin_type, kind, avro_type), accepted_count) in cases.iter().zip(&mut accepted_counts) {
            let context = format!("seed {seed}: {text:?} as {kind:?}");
            let expected = csv.read_as_column(kind);
            *accepted_count += usize::from(expected.as_ref().is_some_and(|value| !value.is_null()));
            assert_eq!(csv.read_as_avro(avro_type), expected, "CSV to Avro, {context}");
            if let Some(plugin_type) = plugin_type {
                assert_eq!(csv.read_as_plugin(plugin_type), expected, "CSV to a plugin, {context}");
                if let Some((format, record)) = csv.convert_for_plugin(plugin_type) {
                    let typed = Input { format, record, parser: parser.clone() };
                    assert_eq!(typed.read_as_column(kind), expected, "a plugin to a table, {context}");
                    assert_eq!(typed.read_as_avro(avro_type), expected, "a plugin to Avro, {context}");
                }
            }
            // JSON has no type for these, so all readers parse a string.
            if matches!(kind, Kind::Decimal | Kind::Timestamp | Kind::Date | Kind::Time) {
                let expected = json.read_as_column(kind);
                assert_eq!(json.read_as_avro(avro_type), expected, "JSON to Avro, {context}");
                if matches!(kind, Kind::Timestamp) {
                    assert_eq!(json.read_as_plugin("timestamp"), expected, "JSON to a plugin, {context}");
                }
            }
        }
    }
    assert!(accepted_counts.iter().all(|&count| count >= 10), "too few valid values: {accepted_counts:?}");
}
