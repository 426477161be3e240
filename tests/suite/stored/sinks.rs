//! Commit markers and outboxes. The input is stdin and is checkpointed, so only the outbox can recover a row.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::fixture::Fixture;
use super::format_rows;
use crate::bigquery::fake::{Call, Fake, Fault};
use crate::harness::{Running, json_lines};
use crate::http_sink::receiver::{MockResponse, Receiver};
use crate::services::postgres::Postgres;

/// Starts to capture a job whose sink, with the given `settings`, writes batches of two rows.
pub fn start_sink_capture(settings: &str) -> Fixture {
    Fixture::start_capture(&format!(
        r#"
        checkpoint = {{ dir = "state", interval = "50ms" }}
        sources.rows = {{ type = "stdin" }}
        [sinks.out]
        inputs = ["rows"]
        buffer = {{ max_rows = 2, max_wait = "1h" }}
        {settings}
        "#
    ))
}

/// Sends rows 2 to 4 and waits for their checkpoint: one complete batch, and one row in the buffer.
pub fn fill_outbox(fixture: &Fixture, job: &mut Running) {
    job.send(format_rows(2..5));
    fixture.wait_until_stored(job, "state/head", "row-4");
}

#[test]
#[ignore = "captures a fixture"]
fn capture_local_sinks() {
    let fixture = Fixture::start_capture(
        r#"
        checkpoint = { dir = "state", interval = "50ms" }
        sources.rows = { type = "stdin" }
        sinks.plain = { type = "file", inputs = ["rows"], path = "out.jsonl", buffer = { max_rows = 2, max_wait = "1h" } }
        sinks.csv = { type = "file", inputs = ["rows"], path = "out.csv", buffer = { max_rows = 2, max_wait = "1h" } }
        sinks.rolled = { type = "file", inputs = ["rows"], path = "parts/out.jsonl", roll.max_bytes = "70B" }
        sinks.console = { type = "stdout", inputs = ["rows"], buffer = { max_rows = 2, max_wait = "1h" } }
        sinks.ignored = { type = "discard", inputs = ["rows"] }
        "#,
    );
    let mut job = fixture.eddy("run job.toml").spawn();
    job.send(format_rows(0..4));
    job.until("stdout has 4 rows", |job| job.stdout() == format_rows(0..4));
    job.until("the first part is complete", |_| fixture.dir.path("parts/out-000001.jsonl").exists());
    job.send(format_rows(4..5));
    fixture.wait_until_stored(&mut job, "state/head", "row-4");
    job.kill();
    fixture.save("local-sinks");
}

#[test]
fn file_and_stdout_sinks_resume_from_marker_and_outbox() {
    let fixture = Fixture::restore("format-1/local-sinks");
    // The stored column order applies, and not this row's field order.
    let last_row = "{\"n\":5,\"id\":\"row-5\"}\n";
    let output = fixture.eddy("run job.toml").feed(last_row).ok();
    assert_eq!(output.stdout, format_rows(4..5) + last_row);
    assert_eq!(fixture.dir.read("out.jsonl"), format_rows(0..5) + last_row);
    assert_eq!(fixture.dir.read("out.csv"), "id,n\nrow-0,0\nrow-1,1\nrow-2,2\nrow-3,3\nrow-4,4\nrow-5,5\n");
    assert_eq!(fixture.dir.read("parts/out-000001.jsonl"), format_rows(0..3));
    assert_eq!(fixture.dir.read("parts/out-000002.jsonl"), format_rows(3..5) + last_row);
    assert_eq!(std::fs::read_dir(fixture.dir.path("parts")).unwrap().count(), 2);
}

fn get_idempotency_keys(receiver: &Receiver) -> Vec<String> {
    receiver.requests().iter().map(|request| request.header("idempotency-key").to_owned()).collect()
}

#[test]
#[ignore = "captures a fixture"]
fn capture_http_sink() {
    let (mut fixture, receiver) = (start_sink_capture("type = 'http'\nurl = '${URL}'"), Receiver::start());
    let mut request_indexes = 0..;
    receiver.set_responder(move |_| {
        if request_indexes.next() == Some(0) { MockResponse::Status(200) } else { MockResponse::HangAfter }
    });
    let mut job = fixture.eddy("run job.toml").env("URL", &receiver.url).spawn();
    job.send(format_rows(0..2));
    job.until("the first batch is delivered", |_| receiver.count() == 2);
    fill_outbox(&fixture, &mut job);
    job.until("the second request is in flight", |_| receiver.get_pending_count() == 1);
    job.kill();
    fixture.set_metadata("origin", receiver.url.trim_end_matches("/rows"));
    fixture.set_metadata("idempotency_keys", get_idempotency_keys(&receiver));
    fixture.save("http-sink");
}

#[test]
fn http_sink_repeats_unacknowledged_request_with_its_idempotency_key() {
    let (fixture, receiver) = (Fixture::restore("format-1/http-sink"), Receiver::start());
    fixture.relocate("origin", receiver.url.trim_end_matches("/rows"));
    fixture.eddy("run job.toml").env("URL", &receiver.url).feed(format_rows(5..6)).ok();
    let bodies: Vec<_> = receiver.requests().into_iter().map(|request| request.body).collect();
    assert_eq!(bodies, [format_rows(2..4), format_rows(4..6)]);
    let (captured_keys, keys) =
        (fixture.get_metadata::<Vec<String>>("idempotency_keys"), get_idempotency_keys(&receiver));
    assert_eq!(keys[0], captured_keys[1]);
    assert!(!captured_keys.contains(&keys[1]), "a new batch reused the key {}", keys[1]);
}

/// Row 3 violates the constraint.
const CREATE_TABLE: &str = "CREATE TABLE numbers (id text, n bigint CHECK (n <> 3))";
const CREATE_PROGRESS_TABLE: &str = "CREATE TABLE eddy_progress (writer text PRIMARY KEY, job text NOT NULL, \
    sink text NOT NULL, parcel bigint NOT NULL DEFAULT 0, rejected jsonb NOT NULL DEFAULT '[]', \
    updated timestamptz NOT NULL DEFAULT now())";

fn dump_tables(postgres: &Postgres) -> BTreeMap<&'static str, Value> {
    let dump_table = |table| postgres.query(&format!("SELECT jsonb_agg(t) FROM {table} t"))[0][0].parse().unwrap();
    ["numbers", "eddy_progress"].map(|table| (table, dump_table(table))).into()
}

fn get_numbers(postgres: &Postgres) -> Vec<String> {
    postgres.query("SELECT n FROM numbers ORDER BY n").concat()
}

#[test]
#[ignore = "captures a fixture"]
fn capture_postgres_sink() {
    let mut fixture = start_sink_capture(
        "type = 'postgres'\nurl = '${URL}'\ntable = 'numbers'\n\
         [sinks.errors]\ntype = 'file'\ninputs = ['out.errors']\npath = 'errors.jsonl'",
    );
    let mut postgres = Postgres::start();
    postgres.query(CREATE_TABLE);
    let mut job = fixture.eddy("run job.toml").env("URL", postgres.url()).spawn();
    job.send(format_rows(0..2));
    job.until("the first batch is committed", |_| get_numbers(&postgres).len() == 2);
    fixture.set_metadata("before_commit", dump_tables(&postgres));
    postgres.stop();
    fill_outbox(&fixture, &mut job);
    let files = fixture.read_files();
    postgres.resume();
    job.until("the second batch is committed", |_| get_numbers(&postgres).len() == 3);
    fixture.set_metadata("after_commit", dump_tables(&postgres));
    fixture.set_metadata("address", format!("127.0.0.1:{}", postgres.port));
    fixture.save_files("postgres-sink", files);
}

#[test]
fn postgres_sink_writes_each_outbox_row_once() {
    let postgres = Postgres::start();
    for crash_point in ["before_commit", "after_commit"] {
        let fixture = Fixture::restore("format-1/postgres-sink");
        fixture.relocate("address", &format!("127.0.0.1:{}", postgres.port));
        postgres
            .query(&format!("DROP TABLE IF EXISTS numbers, eddy_progress; {CREATE_TABLE}; {CREATE_PROGRESS_TABLE}"));
        for (table, rows) in fixture.get_metadata::<BTreeMap<String, Value>>(crash_point) {
            postgres.query(&format!(
                "INSERT INTO {table} SELECT * FROM json_populate_recordset(NULL::{table}, $${rows}$$)"
            ));
        }
        fixture.eddy("run job.toml").env("URL", postgres.url()).feed(format_rows(5..6)).ok();
        assert_eq!(get_numbers(&postgres), ["0", "1", "2", "4", "5"], "{crash_point}");
        let rejected: Vec<_> = fixture.dir.json("errors.jsonl").iter().map(|error| error["payload"].clone()).collect();
        assert_eq!(rejected, json_lines(&format_rows(3..4)), "{crash_point}");
    }
}

fn start_bigquery() -> Fake {
    Fake::start(&json!([{ "name": "id", "type": "STRING" }, { "name": "n", "type": "INT64" }]))
}

#[test]
#[ignore = "captures a fixture"]
fn capture_bigquery_sink() {
    let mut fixture = start_sink_capture("type = 'bigquery'\ntable = 'project.dataset.table'\nendpoint = '${URL}'");
    let bigquery = start_bigquery();
    bigquery.inject(|call| match call {
        Call::Flush | Call::Append { offset: Some(2), .. } => Fault::HangBefore,
        _ => Fault::None,
    });
    let mut job = fixture.eddy("run job.toml").env("URL", &bigquery.endpoint).spawn();
    job.send(format_rows(0..2));
    job.until("the flush is in flight", |_| bigquery.hung() == 1);
    fill_outbox(&fixture, &mut job);
    job.kill();
    fixture.set_metadata("streams", bigquery.get_unflushed_rows());
    fixture.save("bigquery-sink");
}

#[test]
fn bigquery_sink_flushes_stored_stream_and_appends_outbox() {
    let (fixture, bigquery) = (Fixture::restore("format-1/bigquery-sink"), start_bigquery());
    for (stream, rows) in fixture.get_metadata::<BTreeMap<String, Vec<Value>>>("streams") {
        bigquery.restore_stream(&stream, rows);
    }
    fixture.eddy("run job.toml").env("URL", &bigquery.endpoint).feed(format_rows(5..6)).ok();
    assert_eq!(bigquery.rows(), json_lines(&format_rows(0..6)));
}
