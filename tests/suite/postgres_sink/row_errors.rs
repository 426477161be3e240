//! Errors that one row causes, and errors that every row would get.

use serde_json::json;

use super::{lines, sink_to};
use crate::buffers::numbered::{causes, job, rejected, rows};
use crate::services::postgres::Postgres;

fn build_clerk_sink(postgres: &Postgres) -> String {
    let url = format!("postgres://clerk:clerk@127.0.0.1:{}/postgres", postgres.port);
    sink_to(postgres, "t").replace(&postgres.url(), &url) + "guarantee = 'at-least-once'"
}

#[test]
fn error_from_one_row_is_that_rows_error_record() {
    let postgres = Postgres::start();
    postgres.query(
        "CREATE TABLE t (n int, words tsvector, relation regclass, code text);
        CREATE FUNCTION raise_code() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF new.code IS NOT NULL THEN RAISE 'rejected' USING ERRCODE = new.code; END IF; RETURN new; END $$;
        CREATE TRIGGER raise_code BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION raise_code();
        CREATE USER clerk PASSWORD 'clerk'; GRANT INSERT ON t TO clerk;
        ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY not_three ON t WITH CHECK (n <> 3)",
    );
    let records = [
        json!({ "n": 0, "words": "'unclosed" }),
        json!({ "n": 1 }),
        json!({ "n": 2, "code": "XX000" }),
        json!({ "n": 3 }),
        json!({ "n": 4, "relation": "missing" }),
        json!({ "n": 5, "code": "42501" }),
        json!({ "n": 6, "words": "a b" }),
    ];
    let dir = job(&build_clerk_sink(&postgres));
    dir.write("in.jsonl", lines(&records)).eddy("run job.toml").ok();
    assert_eq!(postgres.query("SELECT n FROM t ORDER BY n"), [["1"], ["6"]]);
    assert_eq!(rejected(&dir), [0, 2, 3, 4, 5]);
    for (cause, code) in causes(&dir).iter().zip(["42601", "XX000", "42501", "42P01", "42501"]) {
        assert!(cause.contains(code), "{cause}");
    }
}

#[test]
fn error_for_every_row_stops_the_job_with_its_cause() {
    let postgres = Postgres::start();
    postgres.query(
        "CREATE TABLE t (serial_number serial, id text, n int);
        CREATE USER clerk PASSWORD 'clerk'; GRANT INSERT (id) ON t TO clerk",
    );
    let dir = job(&build_clerk_sink(&postgres));
    let assert_stops = |row_count, expected_cause: &str| {
        dir.write("in.jsonl", rows(0..row_count)).eddy("run job.toml --fresh").run().exits(1).says(expected_cause);
        assert_eq!(rejected(&dir), [0; 0]);
    };
    assert_stops(1, "permission denied for table t");
    postgres.query("GRANT INSERT ON t TO clerk");
    assert_stops(1, "permission denied for sequence");
    postgres.query("GRANT USAGE ON t_serial_number_seq TO clerk; ALTER TABLE t ENABLE ROW LEVEL SECURITY");
    assert_stops(5, "row-level security");
}
