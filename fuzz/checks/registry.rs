//! Any bytes as an Avro or Protobuf message, and as JSON on its way to Avro.

use std::sync::LazyLock;

use eddy_host::formats::schema_registry::{RegistrySchema, unframe};
use eddy_host::formats::{Format, TimeContext, TimeParser};

const AVRO: &str = r#"{"type":"record","name":"Node","fields":[
    {"name":"n","type":["null","long","double","string"]},
    {"name":"price","type":{"type":"bytes","logicalType":"decimal","precision":6,"scale":2}},
    {"name":"at","type":{"type":"long","logicalType":"timestamp-micros"}},
    {"name":"day","type":{"type":"int","logicalType":"date"},"default":0},
    {"name":"next","type":{"type":"map","values":{"type":"array","items":"Node"}},"default":{}}]}"#;
const PROTOBUF: &str = "syntax = 'proto3'; import 'google/protobuf/timestamp.proto';
    message Node { sint64 n = 1; map<string, Node> next = 2; google.protobuf.Timestamp at = 3; repeated float v = 4; }";
const JSON: &str = r#"{"n":1.5,"price":-1.25,"at":"2024-05-31T12:00:00Z","next":{"k":[{"n":"x","price":"2","at":5}]}}"#;

static SCHEMAS: LazyLock<[RegistrySchema; 2]> = LazyLock::new(|| {
    [("AVRO", AVRO), ("PROTOBUF", PROTOBUF)].map(|(kind, text)| RegistrySchema::parse(Some(kind), text, &[]).unwrap())
});

fn as_avro(json: &[u8]) -> Option<Vec<u8>> {
    let mut message = Vec::new();
    let time = TimeContext { parser: &TimeParser::default(), event_time: None };
    let mut encoder = SCHEMAS[0].create_encoder(1, &Format::Bytes).unwrap();
    encoder.encode(json, time, &mut message).ok().map(|()| unframe(&message).unwrap().1.to_vec())
}

pub fn seeds() -> Vec<Vec<u8>> {
    vec![
        JSON.into(),
        as_avro(JSON.as_bytes()).unwrap(),
        b"\0\x08\x03\x12\x07\n\x01k\x12\x02\x08\x01\x1a\x02\x08\x05".into(),
    ]
}

/// True if it decodes, or encodes and then decodes.
pub fn check(data: &[u8]) -> bool {
    let encoded = as_avro(data);
    let attempts = [(&SCHEMAS[0], encoded.as_deref().unwrap_or(data)), (&SCHEMAS[1], data)];
    let mut is_decoded = false;
    for (schema, body) in attempts {
        let mut json = Vec::new();
        if schema.decode(body, &mut json).is_ok() {
            serde_json::from_slice::<serde::de::IgnoredAny>(&json).expect("decoded JSON is valid");
            is_decoded = true;
        }
    }
    is_decoded
}
