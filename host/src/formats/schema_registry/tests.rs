//! The messages here were written by fastavro and by Google's Protobuf library for Python.

use serde_json::json;

use super::*;
use crate::formats::{TimeContext, TimeParser};

const READING: &str = r#"{"id":"é","seq":-9223372036854775808,"value":0.1,"at":"2024-05-31T12:00:00.001Z","day":"1969-12-31","price":-12.50,"raw":"/w==","sites":[{"zone":"WEST"}],"tags":{"a":1}}"#;
const BEFORE_TAGS: &[u8] =
    b"\x04\xc3\xa9\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x02\xcd\xcc\xcc=\x82\x98\xab\xe8\xf9c\x01\x04\xfb\x1e\x02\xff\x02\x02\x00";

fn avro() -> RegistrySchema {
    let zone = json!({"type": "enum", "name": "Zone", "symbols": ["EAST", "WEST"]});
    let site =
        json!({"type": "record", "name": "Site", "namespace": "plant", "fields": [{"name": "zone", "type": zone}]});
    let reading = json!({"type": "record", "name": "Reading", "namespace": "plant", "fields": [
        {"name": "id", "type": "string"},
        {"name": "seq", "type": "long"},
        {"name": "value", "type": ["null", "float"]},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "day", "type": {"type": "int", "logicalType": "date"}},
        {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}},
        {"name": "raw", "type": "bytes", "default": "\u{ff}"},
        {"name": "sites", "type": {"type": "array", "items": "Site"}},
        {"name": "tags", "type": {"type": "map", "values": "int"}},
    ]});
    let site = Reference { name: "plant.Site".into(), text: site.to_string() };
    RegistrySchema::parse(None, &reading.to_string(), &[site]).unwrap()
}

fn decode(schema: &RegistrySchema, body: &[u8]) -> Result<String, String> {
    let mut json = Vec::new();
    schema.decode(body, &mut json).map_err(|error| error.to_string())?;
    Ok(String::from_utf8(json).unwrap())
}

fn encode(json: &str) -> Result<Vec<u8>, String> {
    encode_with(&avro(), json)
}

fn encode_with(schema: &RegistrySchema, json: &str) -> Result<Vec<u8>, String> {
    let (mut message, time) = (Vec::new(), TimeContext { parser: &TimeParser::default(), event_time: None });
    let mut encoder = schema.create_encoder(258, &Format::Json).unwrap();
    encoder.encode(json.as_bytes(), time, &mut message).map_err(|error| error.to_string())?;
    Ok(message)
}

#[test]
fn avro_reads_as_json() {
    let body = [BEFORE_TAGS, b"\x06\x02c\x06\x02b\x04\x02a\x02\x00"].concat();
    assert_eq!(decode(&avro(), &body).unwrap(), READING.replace(r#""a":1"#, r#""a":1,"b":2,"c":3"#));
    assert!(decode(&avro(), &[&body, &b"\0"[..]].concat()).unwrap_err().contains("left over"));
    for length in 0..body.len() {
        assert!(decode(&avro(), &body[..length]).is_err(), "truncated at {length}");
    }
    let nulls = RegistrySchema::parse(None, r#"{"type":"array","items":"null"}"#, &[]).unwrap();
    assert!(decode(&nulls, b"\xfe\xff\xff\x07\x00").is_err());
}

#[test]
fn json_is_written_as_avro() {
    let message = [b"\0\0\0\x01\x02", BEFORE_TAGS, b"\x02\x02a\x02\x00"].concat();
    assert_eq!(encode(READING).unwrap(), message);
    assert_eq!(encode(&READING.replace(r#""raw":"/w==","#, "")).unwrap(), message);
    assert_eq!(unframe(&message).unwrap(), (SchemaId::Number(258), &message[5..]));
    assert!(unframe(READING.as_bytes()).is_err());
    let without_value = encode(&READING.replace(r#""value":0.1,"#, "")).unwrap();
    assert_eq!(decode(&avro(), &without_value[5..]).unwrap(), READING.replace("0.1,", "null,"));
    for (from, to, error) in [
        ("-12.50", "-12.505", "field `price`: expected Avro's Decimal, found -12.505"),
        ("-12.50", "12345", "field `price`: expected Avro's Decimal, found 12345"),
        ("WEST", "UP", r#"field `sites[0].zone`: expected Avro's Enum, found "UP""#),
        ("0.1,", "true,", "field `value`: expected Avro's Float, found true"),
        (r#""id":"é","#, "", "field `id`: is missing"),
        (r#""id":"#, r#""more":1,"id":"#, "field `more`: is not in the Avro record plant.Reading"),
    ] {
        assert_eq!(encode(&READING.replace(from, to)).unwrap_err(), error);
    }
}

#[test]
fn protobuf_reads_as_json() {
    let site =
        Reference { name: "site.proto".into(), text: "syntax = 'proto3'; message Site { string zone = 1; }".into() };
    let text = "syntax = 'proto3'; import 'site.proto'; import 'google/protobuf/timestamp.proto';
        message First { string name = 1; }
        message Outer { message Reading {
            string sensor_id = 1; uint64 seq = 2; float value = 3; google.protobuf.Timestamp at = 4;
            map<string, int32> tags = 5; Site site = 6; bool on = 7;
        } }";
    let schema = RegistrySchema::parse(Some("PROTOBUF"), text, &[site]).unwrap();
    let reading = b"\n\x01a\x10\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x1d\xcd\xcc\xcc=\"\x06\x08\xc0\xf7\xe6\xb2\x06\
        *\x05\n\x01b\x10\x02*\x05\n\x01a\x10\x01*\x05\n\x01c\x10\x032\x03\n\x01z";
    assert_eq!(
        decode(&schema, &[&b"\x04\x02\x00"[..], reading].concat()).unwrap(),
        r#"{"sensor_id":"a","seq":18446744073709551615,"value":0.1,"at":"2024-05-31T12:00:00Z","tags":{"a":1,"b":2,"c":3},"site":{"zone":"z"},"on":false}"#
    );
    assert_eq!(decode(&schema, b"\0\n\x01a").unwrap(), r#"{"name":"a"}"#);
    assert_eq!(decode(&schema, b"\x02\x08").unwrap_err(), "names no message of its schema");
    assert!(RegistrySchema::parse(Some("PROTOBUF"), text, &[]).is_err_and(|error| error.contains("site.proto")));
}

/// Asserts that `body` decodes to `json`, and that `json` encodes to `body`.
#[track_caller]
fn assert_avro_round_trip(schema: &serde_json::Value, body: &[u8], json: &str) {
    let schema = RegistrySchema::parse(None, &schema.to_string(), &[]).unwrap();
    assert_eq!(decode(&schema, body).unwrap(), json);
    assert_eq!(&encode_with(&schema, json).unwrap()[5..], body);
}

#[test]
fn avro_names_and_defaults_are_not_validated() {
    let status = json!({"type": "enum", "name": "1st-status", "symbols": ["in-stock"], "default": "unknown"});
    let line = json!({"type": "record", "name": "Line", "fields": [{"name": "n", "type": "int", "default": "none"}]});
    let order = json!({"type": "record", "name": "Order", "namespace": "my-app.orders", "fields": [
        {"name": "order-id", "type": "string", "default": null},
        {"name": "status", "type": ["null", status], "default": 5},
        {"name": "lines", "type": {"type": "array", "items": line}, "default": {}},
        {"name": "default", "type": "my-app.orders.Line"},
    ]});
    let json = r#"{"order-id":"a","status":"in-stock","lines":[],"default":{"n":1}}"#;
    assert_avro_round_trip(&order, b"\x02a\x02\x00\x00\x02", json);
    let schema = RegistrySchema::parse(None, &order.to_string(), &[]).unwrap();
    assert!(encode_with(&schema, "{}").is_err_and(|error| error.contains("order-id")));
}

#[test]
fn avro_dates_and_timestamps_reach_the_end_of_year_9999() {
    for (base_type, logical_type, count, text) in [
        ("int", "date", 2_932_896_i64, "9999-12-31"),
        ("long", "timestamp-millis", 253_402_300_799_999, "9999-12-31T23:59:59.999Z"),
        ("long", "timestamp-micros", 253_402_300_799_999_999, "9999-12-31T23:59:59.999999Z"),
        ("long", "local-timestamp-millis", 253_402_214_400_000, "9999-12-31T00:00:00"),
    ] {
        let schema = json!({"type": base_type, "logicalType": logical_type});
        assert_avro_round_trip(&schema, &postcard::to_stdvec(&count).unwrap(), &format!("\"{text}\""));
    }
}

#[test]
fn top_level_avro_bytes_have_no_length_prefix() {
    assert_avro_round_trip(&json!("bytes"), b"\x02a", r#""AmE=""#);
    assert_avro_round_trip(&json!({"type": "bytes"}), b"", r#""""#);
    assert_avro_round_trip(&json!("bytes"), &[0; 300], &format!("\"{}\"", "A".repeat(400)));
    let decimal = json!({"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2});
    assert_avro_round_trip(&decimal, b"\xfb\x1e", "-12.50");
    assert_avro_round_trip(&json!(["null", "bytes"]), b"\x02\x02a", r#""YQ==""#);
}

#[test]
fn protobuf_builtin_imports_need_no_reference() {
    let text = r#"syntax = "proto3";
        import "confluent/meta.proto"; import "confluent/type/decimal.proto"; import "google/type/date.proto";
        message Order {
            option (confluent.message_meta).doc = "An order";
            google.type.Date day = 1 [(confluent.field_meta).tags = "PII"];
            confluent.type.Decimal price = 2 [(confluent.field_meta) = {
                params: [{ value: "4", key: "precision" }, { value: "2", key: "scale" }]
            }];
        }"#;
    let schema = RegistrySchema::parse(Some("PROTOBUF"), text, &[]).unwrap();
    assert_eq!(
        decode(&schema, b"\0\x0a\x07\x08\xe8\x0f\x10\x05\x18\x1f\x12\x07\x0a\x01\x7b\x10\x04\x18\x02").unwrap(),
        r#"{"day":{"year":2024,"month":5,"day":31},"price":{"value":"ew==","precision":4,"scale":2}}"#
    );
}

#[test]
fn protobuf_message_indexes_count_only_declared_map_entries() {
    let declared_entry = "repeated TagsEntry tags = 1;
        message TagsEntry { option map_entry = true; string key = 1; int32 value = 2; }";
    for (map_field, index) in [(declared_entry, 1), ("map<string, int32> tags = 1;", 0)] {
        let text = format!(
            "syntax = 'proto3';
            message Outer {{ {map_field} message First {{ int32 first = 1; }} message Second {{ int32 second = 1; }} }}"
        );
        let schema = RegistrySchema::parse(Some("PROTOBUF"), &text, &[]).unwrap();
        assert_eq!(decode(&schema, &[4, 0, 2 * index, 8, 7]).unwrap(), r#"{"first":7}"#);
        assert_eq!(decode(&schema, &[4, 0, 2 * index + 2, 8, 7]).unwrap(), r#"{"second":7}"#);
        assert_eq!(decode(&schema, b"\0\x0a\x05\x0a\x01a\x10\x01").unwrap(), r#"{"tags":{"a":1}}"#);
    }
}

#[test]
fn all_builtin_protobuf_files_compile_together() {
    let imports: String = protobuf_imports::FILES.iter().map(|(name, _)| format!("import '{name}.proto';")).collect();
    Protobuf::parse(&format!("syntax = 'proto3'; {imports}"), &[]).unwrap();
}

#[test]
fn avro_union_branch_follows_the_json_type() {
    let union = json!(["null", "boolean", "long", "double", "string"]);
    assert_avro_round_trip(&union, b"\x04\x02", "1");
    assert_avro_round_trip(&union, b"\x06\0\0\0\0\0\0\xf0\x3f", "1.0");
    assert_avro_round_trip(&union, b"\x08\x021", r#""1""#);
}

#[test]
fn avro_time_accepts_its_count_and_keeps_nanoseconds() {
    let schema = json!({"type": "long", "logicalType": "timestamp-nanos"});
    assert_avro_round_trip(&schema, b"\x01", r#""1969-12-31T23:59:59.999999999Z""#);
    let schema = RegistrySchema::parse(None, &schema.to_string(), &[]).unwrap();
    assert_eq!(&encode_with(&schema, "-1").unwrap()[5..], b"\x01");
}
