//! HTTP lookups through a batch endpoint.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::mock::{Act, Mock, Seen};
use super::{assert_causes, give, give_paths, got, job, numbered};
use crate::harness::Dir;

const ARRAY_ENDPOINT: &str = "match = 'GET /{key}', request = 'POST /batch'";

fn create_job(function: &str, mock: &Mock, batch_fields: &str, step_fields: &str) -> Dir {
    job(function, &format!("{}batch = {{ {batch_fields} }}\n{step_fields}", mock.table("")))
}

fn parse_keys(request: &Seen) -> Vec<String> {
    serde_json::from_str(&request.body).unwrap()
}

fn respond_with_json(body: Value) -> Act {
    Act::answer(200, &body.to_string())
}

/// The result of each numeric key is that number.
fn respond_with_keys(keys: &[String]) -> Act {
    Act::answer(200, &format!("[{}]", keys.join(",")))
}

#[test]
fn each_endpoint_layout_gives_each_record_its_own_result() {
    // The keys 7 to 9 may be sent in any order, so `K` stands for each.
    let cases = [
        (ARRAY_ENDPOINT, "POST /batch", r#"["K","K","K"]"#, json!([70, null, { "a": 90 }])),
        (
            r#"match = 'GET /{key}', request = 'PUT /batch?v=1', body = '{"ids": {keys}}', key_type = 'integer', results = 'data.rows', key_field = 'meta.id', value_field = 'v'"#,
            "PUT /batch?v=1",
            r#"{"ids": [K,K,K]}"#,
            json!({ "data": { "rows": [
                { "meta": { "id": 9 }, "v": { "a": 90 } }, null, { "meta": { "id": 1 }, "v": 10 }, { "meta": { "id": "7" }, "v": 70 },
            ] } }),
        ),
        (
            "match = 'GET /{key}', request = 'GET /all?ids={keys}&v=1', results_type = 'object'",
            "GET /all?ids=K,K,K&v=1",
            "",
            json!({ "9": { "a": 90 }, "7": 70, "total": 2 }),
        ),
        (
            "match = 'GET /{key}', request = 'GET /all?id={keys}', separator = '&id=', value_field = 'v', status_field = 'code'",
            "GET /all?id=K&id=K&id=K",
            "",
            json!([{ "v": 70 }, { "code": 404, "v": "not found" }, { "code": "200", "v": { "a": 90 } }]),
        ),
    ];
    for (batch_fields, expected_request_line, expected_body, response) in cases {
        let mock = Mock::new(move |request| {
            let keys = request.path.bytes().chain(request.body.bytes()).filter(|byte| b"789".contains(byte));
            respond_with_json(match &response {
                Value::Array(results) => keys.map(|key| results[usize::from(key - b'7')].clone()).collect(),
                _ => response.clone(),
            })
        });
        let batch_fields = format!("{batch_fields}, max_keys = 4, max_delay = '2m'");
        let dir = create_job("asker.strict", &mock, &batch_fields, "timeout = '10m'");
        give_paths(&dir, ["/7", "/8", "/9", "/7"]);
        dir.eddy("run job.toml").ok();
        assert_eq!(got(&dir), ["70", "missing", r#"{"a":90}"#, "70"], "{batch_fields}");
        let [request] = &mock.seen()[..] else { panic!("expected one request for {batch_fields}") };
        assert_eq!(
            format!("{} {}", request.head.method, request.path.replace(['7', '8', '9'], "K")),
            expected_request_line
        );
        assert_eq!(request.body.replace(['7', '8', '9'], "K"), expected_body);
        assert_eq!(request.header("content-type"), if expected_body.is_empty() { "" } else { "application/json" });
    }
}

#[test]
fn keys_are_escaped_and_unmatched_requests_are_sent_individually() {
    let mock = Mock::new(|request| {
        let Some(list) = request.path.strip_prefix("/all?ids=") else { return request.echo() };
        let decode = |key| percent_encoding::percent_decode_str(key).decode_utf8().unwrap();
        let keys = list.split(',').map(|key| format!("{}{}", decode(key), request.header("x-tenant")));
        respond_with_json(keys.collect())
    });
    let dir = create_job("asker.strict", &mock, "match = 'GET /users/{key}', request = 'GET /all?ids={keys}'", "");
    let cases = [
        (json!({ "path": "/users/a%20%22%C3%A9%2F" }), r#""a \"é/""#),
        (json!({ "path": "/users/a&admin=1+2" }), r#""a&admin=1+2""#),
        (json!({ "path": "/users/t", "header": ["x-tenant", "1"] }), r#""t1""#),
        (json!({ "path": "/users/t", "header": ["x-tenant", "2"] }), r#""t2""#),
        (json!({ "path": "/users/a%2Cb" }), "/users/a%2Cb"),
        (json!({ "path": "/users/a/orders" }), "/users/a/orders"),
        (json!({ "path": "/users/a?full=1" }), "/users/a?full=1"),
        (json!({ "path": "/users/%FF" }), "/users/%FF"),
        (json!({ "path": "/users/" }), "/users/"),
        (json!({ "path": "/users/a", "method": "DELETE" }), "/users/a"),
    ];
    give(&dir, cases.iter().map(|(record, _)| record.clone()));
    dir.eddy("run job.toml").ok().says("do not match `batch.match`");
    assert_eq!(got(&dir), cases.map(|(_, expected)| expected));
}

#[test]
fn failure_caused_by_one_key_fails_only_that_record() {
    let mock = Mock::new(|request| {
        let keys = parse_keys(request);
        let failure = keys.iter().find_map(|key| match key.as_str() {
            "10" => Some(Act::answer(400, "bad key")),
            "60" => Some(Act::answer(500, "")),
            "110" => Some(Act::hang_up()),
            "160" => Some(Act::answer(404, "")),
            "210" => Some(Act::answer(200, "<html>")),
            "260" => Some(Act::answer(200, "[]")),
            "310" => Some(Act::answer(200, &" ".repeat(2 << 20))),
            _ => None,
        });
        failure.unwrap_or_else(|| if keys.len() > 40 { Act::answer(413, "") } else { respond_with_keys(&keys) })
    });
    let dir = create_job("asker.lenient", &mock, ARRAY_ENDPOINT, "attempts = 1\ntimeout = '10m'");
    give_paths(&dir, numbered(400));
    dir.eddy("run job.toml").ok();
    let expected_failures = HashMap::from([
        (10, "400 Bad Request: bad key"),
        (60, "500 Internal Server Error"),
        (110, "no complete response"),
        (160, "missing"),
        (210, "the results are not a JSON array"),
        (260, "0 results for 1 keys"),
        (310, "max_reply"),
    ]);
    let results = got(&dir);
    assert_eq!(results.len(), 400);
    for (index, result) in results.iter().enumerate() {
        match expected_failures.get(&index) {
            Some(expected) => assert!(result.contains(expected), "{index}: {result}"),
            None => assert_eq!(*result, index.to_string()),
        }
    }
}

#[test]
fn status_and_error_fields_retry_or_fail_one_key_and_responses_are_cached() {
    let request_counts = Arc::new(Mutex::new(HashMap::<String, usize>::new()));
    let shared_counts = request_counts.clone();
    let mock = Mock::new(move |request| {
        let mut counts = shared_counts.lock().unwrap();
        let create_results = |key: String| {
            let request_count = *counts.entry(key.clone()).and_modify(|count| *count += 1).or_insert(1);
            match key.as_str() {
                "retried" if request_count < 3 => vec![json!({ "id": key, "status": 503 })],
                "rejected" => vec![json!({ "id": key, "status": 422 })],
                "error" => vec![json!({ "id": key, "error": "no access for secret-token" })],
                "status" => vec![json!({ "id": key, "status": "fine" })],
                "twice" => vec![json!({ "id": key, "v": 1 }); 2],
                "absent" => Vec::new(),
                _ => vec![json!({ "id": key, "v": request_count, "error": null })],
            }
        };
        respond_with_json(parse_keys(request).into_iter().flat_map(create_results).collect())
    });
    let fields = "key_field = 'id', value_field = 'v', status_field = 'status', error_field = 'error'";
    let http = mock.table(", bearer = 'secret-token'");
    let dir = job(
        "asker.strict",
        &format!("{http}batch = {{ {ARRAY_ENDPOINT}, {fields} }}\ncache.ttl = '1h'\ntimeout = '10m'"),
    );
    let paths = ["/retried", "/rejected", "/error", "/status", "/twice"];
    give_paths(&dir, paths.into_iter().chain(["/cached", "/absent"].repeat(1000)));
    dir.eddy("run job.toml").ok();
    assert_eq!(got(&dir), [vec!["3"], ["1", "missing"].repeat(1000)].concat());
    assert_causes(&dir, &["422", "no access for ***", "is not an HTTP status", "several results"]);
    let counts = request_counts.lock().unwrap();
    assert!(counts.iter().all(|(key, count)| *count == if key == "retried" { 3 } else { 1 }), "{counts:?}");
}

#[test]
fn slow_key_times_out_alone() {
    let mock = Mock::new(|request| match parse_keys(request) {
        keys if keys.iter().any(|key| key == "3") => Act::never(),
        keys => respond_with_keys(&keys),
    });
    let dir = create_job("asker.lenient", &mock, ARRAY_ENDPOINT, "timeout = '6s'");
    give_paths(&dir, numbered(6));
    dir.eddy("run job.toml").ok();
    assert_eq!(got(&dir), ["0", "1", "2", "timeout", "4", "5"]);
}

#[test]
fn outage_and_kills_lose_no_record() {
    let random = Mutex::new(fastrand::Rng::with_seed(1));
    let is_available = Arc::new(AtomicBool::new(false));
    let shared_flag = is_available.clone();
    let mock = Mock::new(move |request| {
        let mut random = random.lock().unwrap();
        let response = match random.u8(..20) {
            _ if !shared_flag.load(SeqCst) => Act::answer(503, ""),
            0 => Act::hang_up(),
            1 => Act::answer(500, ""),
            2 => Act::answer(429, "").with("retry-after", "0"),
            _ => respond_with_keys(&parse_keys(request)),
        };
        response.after(random.u64(..10))
    });
    let batch_fields = format!("{ARRAY_ENDPOINT}, max_keys = 20");
    let dir = create_job("asker.strict", &mock, &batch_fields, "retry = { backoff = '5ms', max_backoff = '50ms' }");
    give_paths(&dir, numbered(4000));
    let mut running = dir.eddy("run job.toml --set steps.ask.attempts=2").spawn();
    running.until("the circuit breaker opens", |running| running.stderr().contains("waits for the service"));
    running.kill();
    is_available.store(true, SeqCst);
    for _ in 0..2 {
        let (mut running, request_count) = (dir.eddy("run job.toml").spawn(), mock.requests() + 40);
        running.until("it has sent more batches", |_| mock.requests() >= request_count);
        running.kill();
    }
    dir.eddy("run job.toml").ok();
    assert!(got(&dir).into_iter().eq((0..4000).map(|index| index.to_string())));
    assert_causes(&dir, &[]);
    assert!(mock.seen().iter().all(|request| parse_keys(request).len() <= 20));
}

#[test]
fn invalid_batch_settings_are_reported() {
    let cases = [
        (
            "match = '/{key}', request = 'DELETE /b', max_keys = 0",
            &["a method and a path", "one of GET", "1 to 10000"][..],
        ),
        ("match = 'GET /{id}', request = 'POST /../b'", &["`{key}` once", "`..` segment"]),
        ("match = 'GET /{key}', request = 'GET /b', max_delay = '9s'", &["a GET needs `{keys}`", "a quarter"]),
        (r#"match = 'GET /{key}', request = 'POST /b', body = '{"ids": "{keys}"}'"#, &["not valid JSON"]),
        ("match = 'POST /a', request = 'POST /b', body = '[]', key_field = 'id'", &["exactly once", "needs `{key}`"]),
    ];
    for (batch_fields, expected_messages) in cases {
        let dir = job("asker.strict", &format!("http.url = 'http://127.0.0.1:1'\nbatch = {{ {batch_fields} }}"));
        let result = dir.eddy("check job.toml").run().exits(2);
        expected_messages.iter().fold(result, |result, message| result.says(message));
    }
    let dir = job("asker.strict", &format!("redis.url = 'redis://127.0.0.1:1'\nbatch = {{ {ARRAY_ENDPOINT} }}"));
    dir.eddy("check job.toml").run().exits(2).says("applies only to `http`");
}

#[test]
fn request_bodies_are_combined_into_an_array() {
    let mock = Mock::new(|request| {
        let body: Value = serde_json::from_str(&request.body).unwrap();
        let Some(instances) = body["instances"].as_array() else { return Act::answer(200, "individual") };
        respond_with_json(json!({ "predictions": instances.iter().map(|instance| &instance["x"]).collect::<Vec<_>>() }))
    });
    let batch_fields = r#"match = 'POST /predict', request = 'POST /predict', body = '{"instances": {keys}}', results = 'predictions'"#;
    let dir = create_job("asker.strict", &mock, batch_fields, "");
    let requests =
        [("/predict", r#"{"x": 1}"#), ("/predict", r#"{"x": 1}"#), ("/other", "{}"), ("/predict", r#"{"x": [2]}"#)];
    give(&dir, requests.map(|(path, body)| json!({ "method": "POST", "path": path, "body": body })));
    dir.eddy("run job.toml").ok();
    assert_eq!(got(&dir), ["1", "1", "individual", "[2]"]);
}
