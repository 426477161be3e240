//! The `bigquery` sink, against a strict fake and an independent emulator.

mod commits;
mod emulator;
pub mod fake;
mod faults;
mod types;
mod upserts;

use std::process::Command;

use base64::Engine;
use serde_json::{Value, json};

use self::fake::{Call, Code, Fake, Fault, TABLE};
use crate::buffers::numbered::{causes, job, numbers, open_job, rejected, rows, typed_job};
use crate::harness::{Dir, free_port, repo};
use crate::services::certificates::Certificates;

pub fn numbered_table() -> Value {
    json!([{ "name": "id", "type": "STRING" }, { "name": "n", "type": "INT64", "mode": "REQUIRED" }])
}

fn sink(endpoint: &str) -> String {
    format!("type = 'bigquery'\ntable = '{TABLE}'\nendpoint = '{endpoint}'\n")
}

/// Returns a service account's key, with a new private key.
fn generate_key_file() -> Value {
    let private_key = Command::new("openssl").args(["genpkey", "-quiet", "-algorithm", "RSA"]).output().unwrap().stdout;
    json!({
        "type": "service_account", "project_id": "project", "private_key_id": "1",
        "client_email": "eddy@project.example", "private_key": String::from_utf8(private_key).unwrap(),
    })
}

#[test]
fn the_example_fills_its_table() {
    let columns = [("sensor", "STRING"), ("at", "TIMESTAMP"), ("kpa", "FLOAT64")];
    let fake = Fake::start(&columns.iter().map(|(name, kind)| json!({ "name": name, "type": kind })).collect());
    let dir = Dir::new();
    let run = dir.eddy("run --state-dir state").arg(repo().join("examples/bigquery/job.toml"));
    run.env("TABLE", TABLE).env("ENDPOINT", &fake.endpoint).env("REJECTS", dir.path("rejects")).ok();
    assert_eq!(fake.rows()[0], json!({ "sensor": "boiler", "at": 1717165800000000_i64, "kpa": 87.25 }));
    assert_eq!(fake.count(), 4);
}

#[test]
fn startup_error_fails_the_job_with_its_cause() {
    let fake = Fake::start(&numbered_table());
    let dir = job(&sink(&fake.endpoint));
    let run = |set: &str| dir.eddy("run job.toml --set").arg(format!("sinks.out.{set}")).run();
    dir.write("in.jsonl", rows(0..3));
    run("table=dataset.table").exits(2).says("project.dataset.table");
    run("endpoint=localhost:9060").exits(2).says("this is not an endpoint");
    run("table=project.dataset.other").exits(1).says("project.dataset.other").says("does not exist");
    run(&format!("endpoint=http://127.0.0.1:{}", free_port())).exits(1).says("Connection refused");
    fake.inject(|_| Fault::Fail(Code::Unauthenticated));
    dir.eddy("run job.toml").run().exits(1).says("Unauthenticated");
    fake.inject(|_| Fault::None);
    dir.eddy("run job.toml").ok();
    assert_eq!(numbers(&fake.rows()), [0, 1, 2]);
}

#[test]
fn a_type_that_does_not_fit_the_table_stops_the_job_at_the_start() {
    let fake =
        Fake::start(&json!([{ "name": "id", "type": "INT64" }, { "name": "at", "type": "DATE", "mode": "REQUIRED" }]));
    let dir = typed_job("rekey", &sink(&fake.endpoint));
    let failed = dir.write("in.jsonl", rows(0..3)).eddy("run job.toml").run().exits(1);
    failed.says("column `id`: it is INT64, and the field is string").says("field `n`").says("`at` needs a value");
}

#[test]
fn json_that_matches_no_column_fails_the_job_before_the_input_is_consumed() {
    let fake = Fake::start(&json!([{ "name": "n", "type": "INT64" }]));
    let dir = job(&sink(&fake.endpoint));
    dir.write("in.jsonl", rows(0..5000)).eddy("run job.toml").run().exits(1).says("no column for the field `id`");
    dir.eddy("run job.toml --set sinks.out.unknown_fields=ignore").ok();
    assert_eq!((numbers(&fake.rows()), rejected(&dir)), ((0..5000).collect(), vec![]));
}

#[test]
fn a_row_too_large_to_send_is_an_error_and_large_rows_are_spread_over_requests() {
    let fake = Fake::start(&numbered_table());
    let dir = job(&(sink(&fake.endpoint) + "buffer = { max_bytes = '1 GB', max_wait = '1h' }"));
    let row = |n, bytes| format!("{{\"id\":\"{}\",\"n\":{n}}}\n", "x".repeat(bytes));
    dir.write(
        "in.jsonl",
        rows(0..500) + &row(500, 11_000_000) + &row(501, 8_900_000) + &row(502, 2_000_000) + &rows(503..1000),
    );
    dir.eddy("run job.toml").ok();
    assert_eq!(numbers(&fake.rows()), (0..1000).filter(|&n| n != 500).collect::<Vec<_>>());
    assert_eq!(rejected(&dir), [500]);
    assert!(causes(&dir)[0].contains("too large to send"));
}

#[test]
fn a_column_that_is_added_is_used_with_no_restart() {
    // The service reports it after an append. If no row can be appended, the sink requests the schema.
    for has_old_rows in [true, false] {
        let fake = Fake::start(&numbered_table());
        let dir = open_job(&(sink(&fake.endpoint) + "buffer = { max_rows = 1 }\n[checkpoint]\ninterval = '10ms'"));
        let mut running = dir.eddy("run job.toml").spawn();
        running.send(rows(0..1));
        running.until("the first row shows", |_| fake.count() == 1);
        fake.alter_table(&json!([{ "name": "new", "type": "BOOL" }, numbered_table()[1], numbered_table()[0]]));
        running.send(if has_old_rows { "{\"n\":1}\n" } else { "{\"n\":1,\"new\":true}\n" });
        running.until("it sees the column", |running| running.stderr().contains("schema has changed"));
        running.send("{\"n\":2,\"new\":true,\"id\":\"x\"}\n");
        running.finish().ok();
        assert_eq!(fake.rows().last(), Some(&json!({ "n": 2, "new": true, "id": "x" })));
        assert_eq!((fake.count(), rejected(&dir)), if has_old_rows { (3, vec![]) } else { (2, vec![1]) });
    }
}

#[test]
fn checkpointed_rows_are_encoded_for_the_changed_table() {
    let fake = Fake::start(&numbered_table());
    fake.inject(|call| if matches!(call, Call::Append { .. }) { Fault::Fail(Code::Unavailable) } else { Fault::None });
    let dir = job(&(sink(&fake.endpoint) + "[limits]\nstop_time = '2s'"));
    let mut running = dir.write("in.jsonl", rows(0..2)).eddy("run job.toml").spawn();
    running.until("it retries", |running| running.stderr().contains("retrying"));
    running.stop().ok();
    fake.inject(|_| Fault::None);
    fake.alter_table(&json!([{ "name": "n", "type": "NUMERIC" }]));
    dir.eddy("run job.toml").run().exits(1).says("line 1").says("no column for the field `id`");
    fake.alter_table(&json!([{ "name": "n", "type": "NUMERIC" }, { "name": "id", "type": "STRING" }]));
    dir.eddy("run job.toml").ok();
    assert_eq!(fake.rows(), [json!({ "n": "0", "id": "row" }), json!({ "n": "1", "id": "row" })]);
}

/// A service account signs its own tokens, so nothing here calls Google.
#[test]
fn a_key_file_signs_a_token_that_goes_only_over_verified_tls() {
    let certificates = Certificates::new();
    let fake = Fake::listen(&numbered_table(), Some(certificates.server_config(false)));
    let key = generate_key_file();
    let dir = job(&(sink(&fake.endpoint) + "credentials = { file = 'key.json' }"));
    let run = |trusted: &Certificates| dir.eddy("run job.toml --fresh").env("SSL_CERT_FILE", trusted.path("ca.pem"));
    dir.write("in.jsonl", rows(0..1));
    run(&certificates).run().exits(1).says("key.json");
    for (wrong, cause) in [("s3cret", "not JSON"), (r#"{"type":"external_account"}"#, "not a service account's key")] {
        dir.write("key.json", wrong);
        assert!(!run(&certificates).run().exits(1).says(cause).stderr.contains("s3cret"));
    }
    dir.write("key.json", format!("\u{feff}{key:#}\r\n"));
    run(&Certificates::new()).run().exits(1).says("certificate");
    assert_eq!(fake.token(), None);
    run(&certificates).ok();
    let claims = base64::prelude::BASE64_URL_SAFE_NO_PAD.decode(fake.token().unwrap().split('.').nth(1).unwrap());
    let claims: Value = serde_json::from_slice(&claims.unwrap()).unwrap();
    assert_eq!(
        (&claims["iss"], &claims["scope"]),
        (&key["client_email"], &json!("https://www.googleapis.com/auth/bigquery"))
    );

    dir.write("job.toml", dir.read("job.toml").replace("credentials =", "#")).write("key.json", key.to_string());
    run(&certificates).env("GOOGLE_APPLICATION_CREDENTIALS", dir.path("key.json")).ok();
    assert_eq!(fake.count(), 2);

    // The fake rejects a token that is sent without TLS.
    let plain = Fake::start(&numbered_table());
    let dir = job(&(sink(&plain.endpoint) + "credentials = { file = 'key.json' }"));
    dir.write("key.json", key.to_string()).write("in.jsonl", rows(0..1)).eddy("run job.toml").ok();
    assert_eq!(plain.count(), 1);
}

#[test]
fn a_job_on_a_server_cannot_use_the_servers_credentials() {
    let fake = Fake::listen(&numbered_table(), Some(Certificates::new().server_config(false)));
    let dir = job(&sink(&fake.endpoint));
    dir.write("in.jsonl", rows(0..1)).write("key.json", "{}");
    let eddy = |args: &str| dir.eddy(args).env("EDDY_DATA_DIR", dir.path("data"));
    // With this set, even a broken guard would not look for a metadata server.
    let serve =
        eddy("serve --listen 127.0.0.1:0 --allow .").env("GOOGLE_APPLICATION_CREDENTIALS", dir.path("key.json"));
    let mut server = serve.spawn();
    server.until("it listens", |server| server.stderr().contains("listening on"));
    let submitted = eddy("job submit job.toml").run().stderr;
    server.until("the job is rejected", |server| (server.stderr() + &submitted).contains("needs `credentials`"));
}
