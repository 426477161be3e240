//! Avro and Protobuf, with a fake of Confluent's schema registry that can also fail.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};

use super::{FILE, create_sink_job, create_source_job};
use crate::services::kafka::{Kafka, Message};

const READING: &str =
    r#"{"type":"record","name":"Reading","fields":[{"name":"id","type":"string"},{"name":"seq","type":"long"}]}"#;

#[derive(Default)]
struct Store {
    /// A schema's id is its index and one.
    schemas: Mutex<Vec<(String, Value)>>,
    is_down: AtomicBool,
    requests: AtomicUsize,
}

impl Store {
    fn add(&self, subject: &str, entry: Value) -> usize {
        let (mut schemas, entry) = (self.schemas.lock().unwrap(), (subject.to_owned(), entry));
        if !schemas.contains(&entry) {
            schemas.push(entry.clone());
        }
        schemas.iter().position(|known| *known == entry).unwrap() + 1
    }
}

struct Registry {
    store: Arc<Store>,
    settings: String,
    _runtime: tokio::runtime::Runtime,
}

fn build_error_response(status: StatusCode, code: u32, message: &str) -> Response {
    (status, Json(json!({ "error_code": code, "message": message }))).into_response()
}

async fn authorize_request(State(store): State<Arc<Store>>, request: Request, next: Next) -> Response {
    store.requests.fetch_add(1, Ordering::Relaxed);
    match request.headers().get("authorization") {
        _ if store.is_down.load(Ordering::Relaxed) => {
            build_error_response(StatusCode::INTERNAL_SERVER_ERROR, 50001, "Error in the backend data store")
        }
        Some(format_sasl_settings) if format_sasl_settings == "Basic a2V5OnNlY3JldA==" => next.run(request).await,
        _ => build_error_response(StatusCode::UNAUTHORIZED, 401, "Unauthorized"),
    }
}

async fn get_schema_by_id(State(store): State<Arc<Store>>, Path(id): Path<usize>) -> Response {
    match store.schemas.lock().unwrap().get(id.wrapping_sub(1)) {
        Some((_, entry)) => Json(entry).into_response(),
        None => build_error_response(StatusCode::NOT_FOUND, 40403, "Schema not found"),
    }
}

/// A schema's GUID is its id as a 128-bit integer.
async fn get_schema_by_guid(store: State<Arc<Store>>, Path(guid): Path<String>) -> Response {
    assert_eq!(guid.split('-').map(str::len).collect::<Vec<_>>(), [8, 4, 4, 4, 12]);
    get_schema_by_id(store, Path(usize::from_str_radix(&guid.replace('-', ""), 16).unwrap())).await
}

async fn get_schema_by_version(
    State(store): State<Arc<Store>>,
    Path((subject, version)): Path<(String, String)>,
) -> Response {
    let schemas = store.schemas.lock().unwrap();
    let mut versions = (1..).zip(schemas.iter()).filter(|(_, (known, _))| *known == subject);
    let found = if version == "latest" { versions.last() } else { versions.nth(version.parse::<usize>().unwrap() - 1) };
    let Some((id, (_, entry))) = found else {
        return build_error_response(StatusCode::NOT_FOUND, 40401, "Subject not found");
    };
    let mut entry = entry.clone();
    (entry["id"], entry["subject"]) = (id.into(), subject.into());
    Json(entry).into_response()
}

async fn register(
    State(store): State<Arc<Store>>,
    Path(subject): Path<String>,
    headers: HeaderMap,
    body: String,
) -> Response {
    assert_eq!(headers["content-type"], "application/vnd.schemaregistry.v1+json");
    match subject.as_str() {
        "frozen" => build_error_response(
            StatusCode::CONFLICT,
            409,
            "Schema being registered is incompatible with an earlier schema",
        ),
        _ => Json(json!({ "id": store.add(&subject, serde_json::from_str(&body).unwrap()) })).into_response(),
    }
}

impl Registry {
    fn start() -> Self {
        let (store, runtime) = (Arc::new(Store::default()), tokio::runtime::Runtime::new().unwrap());
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let routes = Router::new()
            .route("/schemas/ids/{id}", get(get_schema_by_id))
            .route("/schemas/guids/{guid}", get(get_schema_by_guid))
            .route("/subjects/{subject}/versions/{version}", get(get_schema_by_version))
            .route("/subjects/{subject}/versions", post(register))
            .layer(from_fn_with_state(store.clone(), authorize_request))
            .with_state(store.clone());
        runtime.spawn(async { axum::serve(listener, routes).await });
        let settings =
            format!("registry = {{ url = \"http://{address}\", basic = {{ user = \"key\", password = \"secret\" }} }}");
        Self { store, settings, _runtime: runtime }
    }

    fn create_source_job(&self, kafka: &Kafka, topic: &str) -> crate::harness::Dir {
        create_source_job(kafka, topic, &format!("stop = \"end\"\n{}", self.settings))
    }
}

fn frame_message(id: usize, body: &[u8]) -> Message {
    Message::new("k", [&[0], &(id as u32).to_be_bytes()[..], body].concat())
}

#[test]
fn avro_and_protobuf_are_read_with_their_references_and_bad_messages_are_error_records() {
    let (kafka, registry) = (Kafka::shared(), Registry::start());
    let (store, topic) = (&registry.store, kafka.topic(1));
    let avro = store.add("readings", json!({ "schema": READING }));
    let wrapper = r#"{"type":"record","name":"Wrapper","fields":[{"name":"inner","type":"Reading"}]}"#;
    let link = |name, subject| json!([{ "name": name, "subject": subject, "version": 1 }]);
    let nested = store.add("wrappers", json!({ "schema": wrapper, "references": link("Reading", "readings") }));
    let proto = |body: &str| format!("syntax = \"proto3\"; {body}");
    store.add(
        "common/place.proto",
        json!({ "schemaType": "PROTOBUF", "schema": proto("message Place { string site = 1; }") }),
    );
    let event = proto("import \"place.proto\"; message Event { int64 seq = 1; Place place = 2; }");
    let protobuf = store.add(
        "events",
        json!({ "schemaType": "PROTOBUF", "schema": event, "references": link("place.proto", "common/place.proto") }),
    );
    let good = [
        frame_message(avro, b"\x02a\x0e"),
        frame_message(nested, b"\x02b\x01"),
        frame_message(protobuf, b"\x00\x08\x05\x12\x03\x0a\x01n"),
    ];
    let bad = [Message::new("k", "{}"), frame_message(99, b""), frame_message(avro, b"\x02a\x0e\x00")];
    kafka.produce(&topic, [&good[..], &bad, &[Message::default()], &good].concat());
    let dir = registry.create_source_job(kafka, &topic);
    dir.eddy("run job.toml").ok();
    let rows = [
        json!({ "id": "a", "seq": 7 }),
        json!({ "inner": { "id": "b", "seq": -1 } }),
        json!({ "seq": 5, "place": { "site": "n" } }),
    ];
    assert_eq!(dir.json("out.jsonl"), [&rows[..], &[Value::Null], &rows].concat());
    let errors = dir.json("errors.jsonl");
    assert_eq!(errors.len(), 3);
    for (error, cause) in errors.iter().zip(["does not start with a schema's id", "has no schema 99", "not valid Avro"])
    {
        assert!(error["cause"].as_str().unwrap().contains(cause), "{error}");
    }
    assert_eq!(store.requests.load(Ordering::Relaxed), 6, "each schema is fetched once");
}

#[test]
fn unavailable_registry_is_retried_and_a_wrong_one_fails_the_job() {
    let (kafka, registry) = (Kafka::shared(), Registry::start());
    let topic = kafka.topic(1);
    kafka.produce(&topic, vec![frame_message(1, b"\x02a\x0e"); 200]);
    let dir = registry.create_source_job(kafka, &topic);
    dir.eddy("run job.toml --set sources.in.registry.basic.password=other").run().exits(1).says("401");
    dir.eddy("run job.toml").run().exits(1).says("knows none of the first");
    registry.store.add("readings", json!({ "schema": READING }));
    registry.store.is_down.store(true, Ordering::Relaxed);
    let mut running = dir.eddy("run job.toml").spawn();
    running.until("it retries", |running| running.stderr().contains("attempt 2"));
    registry.store.is_down.store(false, Ordering::Relaxed);
    running.wait().ok();
    assert_eq!((dir.count_lines("out.jsonl"), dir.count_lines("errors.jsonl")), (200, 0));
}

#[test]
fn avro_is_written_by_a_registered_schema_or_the_newest() {
    let (kafka, registry) = (Kafka::shared(), Registry::start());
    let topic = kafka.topic(1);
    registry.store.add("other", json!({ "schema": "\"string\"" }));
    let dir = create_sink_job(kafka, FILE, &topic, &registry.settings);
    dir.write("reading.avsc", READING).write("in.jsonl", "{\"seq\":7,\"id\":\"a\"}\n{\"id\":\"b\",\"seq\":\"x\"}\n");
    let run = |more: &str| dir.eddy(&format!("run job.toml --fresh {more}")).run();
    run("").exits(1).says(&format!("no subject `{topic}-value`"));
    run("--set sinks.out.schema=reading.avsc --set sinks.out.subject=frozen").exits(1).says("incompatible");
    run("--set sinks.out.schema=reading.avsc").ok();
    run("").ok();
    let found: Vec<_> = kafka.read(&topic).into_iter().map(|message| message.value).collect();
    assert_eq!(found, vec![frame_message(2, b"\x02a\x0e").value; 2]);
    assert!(dir.json("errors.jsonl")[0]["cause"].as_str().unwrap().contains("seq"));
}

#[test]
fn schema_that_does_not_compile_routes_its_messages_to_errors() {
    let (kafka, registry) = (Kafka::shared(), Registry::start());
    let (store, topic) = (&registry.store, kafka.topic(1));
    let missing_reference = json!([{ "name": "Reading", "subject": "deleted", "version": 1 }]);
    let invalid_schemas = [
        (json!({ "schema": r#"{"type":"record"}"# }), "cannot use schema 1"),
        (json!({ "schemaType": "PROTOBUF", "schema": "import 'absent.proto';" }), "absent.proto"),
        (json!({ "schemaType": "XML", "schema": "<a/>" }), "XML"),
        (json!({ "schema": "\"Reading\"", "references": missing_reference }), "\"deleted\""),
    ];
    let mut messages: Vec<_> =
        invalid_schemas.iter().map(|(entry, _)| frame_message(store.add("invalid", entry.clone()), b"\0")).collect();
    messages.push(frame_message(store.add("readings", json!({ "schema": READING })), b"\x02a\x0e"));
    kafka.produce(&topic, [&messages[..], &messages].concat());
    let dir = registry.create_source_job(kafka, &topic);
    dir.eddy("run job.toml").ok();
    assert_eq!(dir.json("out.jsonl"), vec![json!({ "id": "a", "seq": 7 }); 2]);
    let errors = dir.json("errors.jsonl");
    assert_eq!(errors.len(), 8);
    for (error, (_, cause)) in errors.iter().zip(invalid_schemas.iter().cycle()) {
        assert!(error["cause"].as_str().unwrap().contains(cause), "{error}");
    }
    assert_eq!(store.requests.load(Ordering::Relaxed), 6, "each schema and reference is fetched once");
}

#[test]
fn schema_id_is_read_as_guid_or_from_header() {
    let (kafka, registry) = (Kafka::shared(), Registry::start());
    let (input_topic, output_topic) = (kafka.topic(1), kafka.topic(1));
    let avro = registry.store.add("readings", json!({ "schema": READING }));
    let text = "syntax = 'proto3'; message First { int32 first = 1; } message Second { int32 second = 1; }";
    let protobuf = registry.store.add("events", json!({ "schemaType": "PROTOBUF", "schema": text }));
    let encode_guid = |id: usize, suffix: &[u8]| [&[1], &(id as u128).to_be_bytes()[..], suffix].concat();
    let with_header = |id: Vec<u8>, payload: &[u8]| Message {
        headers: vec![("__value_schema_id".to_owned(), id), ("trace".to_owned(), b"1".to_vec())],
        ..Message::new("k", payload)
    };
    let messages = [
        Message::new("k", encode_guid(avro, b"\x02a\x02")),
        with_header(encode_guid(avro, b""), b"\x02b\x04"),
        with_header(frame_message(avro, b"").value.unwrap(), b"\x02c\x06"),
        with_header(encode_guid(protobuf, b"\x02\x02"), b"\x08\x04"),
        with_header(encode_guid(protobuf, b""), b"\x08\x05"),
        with_header(encode_guid(99, b""), b""),
        with_header(vec![7], b""),
    ];
    kafka.produce(&input_topic, messages);
    let dir = registry.create_source_job(kafka, &input_topic);
    let sink = format!("\n[sinks.copy]\ntype = 'kafka'\ninputs = ['in']\nbrokers = '{}'\n", kafka.brokers);
    dir.append("job.toml", format!("{sink}topic = '{output_topic}'"));
    dir.eddy("run job.toml").ok();
    let readings = [("a", 1), ("b", 2), ("c", 3)].map(|(id, seq)| json!({ "id": id, "seq": seq }));
    assert_eq!(dir.json("out.jsonl"), [&readings[..], &[json!({ "second": 4 }), json!({ "first": 5 })]].concat());
    let causes = crate::buffers::numbered::causes(&dir);
    assert!(causes[0].contains("no schema 00000000-0000-0000-0000-000000000063"), "{causes:?}");
    assert!(causes[1].contains("__value_schema_id is not a schema id"), "{causes:?}");
    let forwarded_headers: Vec<_> = kafka.read(&output_topic).into_iter().flat_map(|message| message.headers).collect();
    assert_eq!(forwarded_headers, vec![("trace".to_owned(), b"1".to_vec()); 4]);
}

#[test]
fn debezium_key_and_value_are_decoded_with_the_registry() {
    let registry = Registry::start();
    let define_record = |name: &str, fields: &[(&str, Value)]| {
        let fields: Value =
            fields.iter().map(|(name, field_type)| json!({ "name": name, "type": field_type })).collect();
        json!({ "type": "record", "name": name, "fields": fields })
    };
    let row = define_record("Row", &[("id", json!("long"))]);
    let source = define_record("Source", &[("table", json!("string"))]);
    let envelope =
        define_record("Envelope", &[("after", json!(["null", row])), ("source", source), ("op", json!("string"))]);
    let [key_id, value_id] =
        [row, envelope].map(|schema| registry.store.add("items", json!({ "schema": schema.to_string() })));
    let create_event =
        |body: &[u8]| Message { key: frame_message(key_id, b"\x0e").value, ..frame_message(value_id, body) };
    let events = vec![create_event(b"\x02\x0e\x02t\x02c"), create_event(b"\x00\x02t\x02d")];
    let dir = super::debezium::read_events(events, &registry.settings);
    let expected = [json!(["insert", "7", { "id": 7 }]), json!(["delete", "7", null])];
    assert_eq!(crate::postgres_source::read_log(&dir), expected);
}
