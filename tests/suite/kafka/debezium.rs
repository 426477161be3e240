//! `format = "debezium"`. The events are written here, in the form of Debezium's PostgreSQL connector.

use serde_json::{Value, json};

use crate::harness::Dir;
use crate::postgres_source::{LOG_NODES, get_header, read_log};
use crate::services::kafka::{Kafka, Message};
use crate::services::postgres::Postgres;

const COMMIT_MILLIS: i64 = 1_717_165_800_000;

/// Reads `messages` into `log.jsonl` and `errors.jsonl`.
pub(super) fn read_events(messages: Vec<Message>, settings: &str) -> Dir {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    kafka.produce(&topic, messages);
    let dir = Dir::with_job(&format!(
        "[sources.in]\ntype = 'kafka'\nbrokers = '{}'\ntopics = ['{topic}']\nformat = 'debezium'\nstop = 'end'\n{settings}
        {LOG_NODES}\n[sinks.errors]\ntype = 'file'\ninputs = ['in.errors']\npath = 'errors.jsonl'",
        kafka.brokers
    ));
    dir.eddy("run job.toml").ok();
    dir
}

fn build_envelope(operation: &str, after: Value) -> Value {
    let source = json!({ "db": "shop", "schema": "public", "table": "items", "ts_ms": COMMIT_MILLIS });
    json!({ "before": null, "after": after, "source": source, "op": operation, "ts_ms": 1 })
}

#[test]
fn events_with_schemas_give_the_records_of_the_postgres_source() {
    let postgres = Postgres::start();
    postgres.query(
        "CREATE TABLE items (id int, day date, price numeric(6, 2), ratio numeric, at timestamptz, local timestamp,
            clock time, doc jsonb, blob bytea, days date[], PRIMARY KEY (id, day));
        INSERT INTO items VALUES (1, '2024-05-31', -12.34, 0.5, '2024-05-31 14:30:00.5Z', '1969-12-31 23:59:59.25',
            '14:30', '{\"a\": [1]}', '\\x00ff', '{1970-01-02,NULL}')",
    );
    let source =
        format!("[sources.in]\ntype = 'postgres'\nurl = '{}'\ntables = ['items']\nstop = 'end'", postgres.url());
    let direct = Dir::with_job(&(source + LOG_NODES));
    direct.eddy("run job.toml").ok();
    postgres.query("UPDATE items SET doc = NULL; UPDATE items SET id = 2");
    direct.eddy("run job.toml").ok();

    let date_type = "io.debezium.time.Date";
    let columns = json!([
        { "field": "id", "type": "int32" },
        { "field": "day", "type": "int32", "name": date_type },
        { "field": "price", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": { "scale": "2" } },
        { "field": "ratio", "type": "struct", "name": "io.debezium.data.VariableScaleDecimal" },
        { "field": "at", "type": "string", "name": "io.debezium.time.ZonedTimestamp" },
        { "field": "local", "type": "int64", "name": "io.debezium.time.MicroTimestamp" },
        { "field": "clock", "type": "int64", "name": "io.debezium.time.MicroTime" },
        { "field": "doc", "type": "string", "name": "io.debezium.data.Json", "optional": true },
        { "field": "blob", "type": "bytes" },
        { "field": "days", "type": "array", "items": { "type": "int32", "name": date_type } },
    ]);
    let create_event = |operation: &str, id: i32, doc: Value| {
        let key_schema =
            json!({ "type": "struct", "name": "shop.public.items.Key", "fields": [columns[0], columns[1]] });
        let key = json!({ "schema": key_schema, "payload": { "id": id, "day": 19_874 } });
        let row = json!({
            "id": id, "day": 19_874, "price": "+y4=", "ratio": { "scale": 1, "value": "BQ==" },
            "at": "2024-05-31T14:30:00.500000Z", "local": -750_000, "clock": 52_200_000_000_i64, "doc": doc,
            "blob": "AP8=", "days": [1, null],
        });
        let schema = json!({ "type": "struct", "fields": [{ "field": "after", "type": "struct", "fields": columns }] });
        let payload = build_envelope(operation, if operation == "d" { Value::Null } else { row });
        Message::new(&key.to_string(), json!({ "schema": schema, "payload": payload }).to_string())
    };
    let messages = vec![
        create_event("r", 1, json!("{\"a\": [1]}")),
        create_event("u", 1, Value::Null),
        create_event("d", 1, Value::Null),
        Message { value: None, ..create_event("d", 1, Value::Null) },
        create_event("c", 2, Value::Null),
    ];
    let dir = read_events(messages, "");
    assert_eq!((read_log(&dir), dir.read("errors.jsonl")), (read_log(&direct), String::new()));
    for line in dir.json("log.jsonl") {
        assert_eq!((get_header(&line, "table"), &line["time"]), ("public.items", &json!("2024-05-31T14:30:00Z")));
    }
}

#[test]
fn events_with_no_schema_are_copied_and_invalid_ones_are_error_records() {
    let create_event =
        |key: &str, operation: &str, after: Value| Message::new(key, build_envelope(operation, after).to_string());
    let invalid_events = [
        (Message::new("", "{\"op\":"), "expected"),
        (Message::new("", "{\"id\":1}"), "expected a Debezium change event"),
        (create_event("", "t", Value::Null), "the table public.items was truncated"),
        (create_event("", "d", Value::Null), "has no message key"),
        (create_event("{\"id\":1}", "u", Value::Null), "field `after`"),
        (create_event("1", "c", json!({})), "the message's key"),
    ];
    let mut messages: Vec<_> = invalid_events.iter().map(|(message, _)| message.clone()).collect();
    messages.extend([
        create_event(
            r#"{"id":"a\"b"}"#,
            "u",
            json!({ "body": "__debezium_unavailable_value", "id": "a\"b", "day": 7 }),
        ),
        create_event("", "c", json!({ "schema": {}, "payload": {} })),
    ]);
    let dir = read_events(messages, "");
    let log = dir.json("log.jsonl");
    let records: Vec<_> = log.iter().map(|line| json!([line["key"], line["payload"]])).collect();
    assert_eq!(records, [json!(["a\"b", { "id": "a\"b", "day": 7 }]), json!([null, { "schema": {}, "payload": {} }])]);
    let errors = dir.json("errors.jsonl");
    assert_eq!(errors.len(), invalid_events.len());
    for (error, (_, expected_cause)) in errors.iter().zip(invalid_events) {
        assert!(error["cause"].as_str().unwrap().contains(expected_cause), "{error}");
    }
}
