//! The `postgres` sink, against a real server.

mod cells;
mod commits;
mod connections;
mod copy;
mod deletes;
mod proxy;
mod row_errors;

use serde_json::{Value, json};

use crate::buffers::numbered::{EVERYTHING, causes, job, rejected, rows, typed_job};
use crate::harness::{Dir, free_port, repo};
use crate::services::postgres::Postgres;

/// Starts a server with a table whose constraint rejects the invalid numbered rows.
fn create_constrained_table() -> Postgres {
    let postgres = Postgres::start();
    postgres.query("CREATE TABLE numbered (place serial, id text, n bigint NOT NULL CHECK (n % 97 <> 13))");
    postgres
}

fn sink(postgres: &Postgres) -> String {
    sink_to(postgres, "numbered")
}

fn sink_to(postgres: &Postgres, table: &str) -> String {
    format!("type = 'postgres'\nurl = '{}'\ntable = '{table}'\n", postgres.url())
}

fn count(postgres: &Postgres) -> usize {
    postgres.query("SELECT count(*) FROM numbered")[0][0].parse().unwrap()
}

fn select_written_numbers(postgres: &Postgres) -> Vec<i64> {
    postgres.query("SELECT n FROM numbered ORDER BY place").iter().map(|row| row[0].parse().unwrap()).collect()
}

fn select_as_json(postgres: &Postgres, table: &str) -> Vec<Value> {
    let rows = postgres.query(&format!("SET TimeZone = UTC; SELECT to_json(t) FROM {table} t"));
    rows.iter().map(|row| row[0].parse().unwrap()).collect()
}

fn lines(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

#[test]
fn the_example_keeps_each_sensors_latest_reading() {
    let (postgres, dir, example) = (Postgres::start(), Dir::new(), repo().join("examples/postgres"));
    postgres.query(&std::fs::read_to_string(example.join("tables.sql")).unwrap());
    let run = dir.eddy("run --state-dir state").arg(example.join("job.toml"));
    run.env("DATABASE_URL", postgres.url()).env("REJECTS", dir.path("rejects")).ok();
    assert_eq!(postgres.query("SELECT count(*), min(at) = '2024-05-31 14:30Z' FROM readings"), [["4", "t"]]);
    assert_eq!(postgres.query("SELECT sensor, kpa FROM latest ORDER BY 1"), [["boiler", "91.5"], ["pump", "40.75"]]);
}

#[test]
fn json_fills_columns_of_many_types() {
    let postgres = Postgres::start();
    postgres.query(
        r#"CREATE SCHEMA "My Plant"; CREATE TYPE mood AS ENUM ('calm'); CREATE DOMAIN code AS varchar(3);
        CREATE TABLE "My Plant".all (flag bool, small smallint, big bigint, float float8, exact numeric, "Te""xt" text,
            fixed char(4), code code, bits bit(3), blob bytea, at timestamptz, local timestamp, day date, clock time,
            span interval, doc jsonb, id uuid, mood mood, words text[], grid int[], docs jsonb[], blobs bytea[],
            twice int GENERATED ALWAYS AS (small * 2) STORED);
        ALTER DATABASE postgres SET TimeZone = 'Asia/Tokyo'"#,
    );
    let same = json!({
        "flag": false, "small": -3, "big": i64::MAX, "float": 0.1, "exact": 12.5, "Te\"xt": "'); DROP TABLE x; --\\N\t😀",
        "fixed": "abcd", "code": "abc", "bits": "101", "day": "9999-12-31", "clock": "14:30:00", "span": "1 day",
        "doc": { "a": [1, null, "\""] }, "id": "123e4567-e89b-12d3-a456-426614174000", "mood": "calm",
        "words": ["a,b", "NULL", null, "\"\\{", ""], "grid": [[1, 2], [3, 4]], "docs": [[1], { "a": "b" }],
    });
    let with = |more: Value| {
        same.as_object()
            .into_iter()
            .chain(more.as_object())
            .flatten()
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect::<Value>()
    };
    let given = with(
        json!({ "blob": "AP8=", "blobs": ["AQ=="], "at": "2024-05-31 14:30:00.5", "local": "2024-05-31T16:30:00+02:00" }),
    );
    let stored = with(
        json!({ "blob": "\\x00ff", "blobs": ["\\x01"], "at": "2024-05-31T14:30:00.5+00:00", "local": "2024-05-31T14:30:00", "twice": -6 }),
    );
    let bad = [
        (json!({ "code": "abcd" }), "too long"),
        (json!({ "small": 70000 }), "out of range"),
        (json!({ "mood": "cross" }), "invalid input value"),
        (json!({ "Te\"xt": "\0" }), "U+0000"),
        (json!({ "day": "01/02/2024" }), "column `day`"),
        (json!({ "twice": 1 }), "no column for the field `twice`"),
    ];
    let dir = job(&sink_to(&postgres, "\"My Plant\".all"));
    dir.write("in.jsonl", lines(&[given]) + &lines(&bad.each_ref().map(|(row, _)| row.clone())))
        .eddy("run job.toml")
        .ok();
    assert_eq!(select_as_json(&postgres, "\"My Plant\".all"), [stored]);
    let causes = causes(&dir);
    assert_eq!(causes.len(), bad.len());
    bad.iter().for_each(|(_, expected)| assert!(causes.iter().any(|cause| cause.contains(expected)), "{causes:?}"));
    assert_eq!(postgres.query("SELECT job, sink FROM \"My Plant\".eddy_progress"), [["job", "out"]]);
}

#[test]
fn typed_rows_fill_the_table_that_check_prints() {
    let postgres = Postgres::start();
    let dir = typed_job("echo", &(sink_to(&postgres, "typed") + "upsert = ['signed']"));
    dir.write("in.jsonl", EVERYTHING).eddy("run job.toml").run().exits(1).says("there is no table typed");
    postgres.query(&dir.eddy("check job.toml --tables").ok().stdout);
    postgres.query("ALTER TABLE typed ALTER flag TYPE int USING 0");
    dir.eddy("run job.toml").run().exits(1).says("column `flag`: it is integer, and the field is bool");
    postgres.query("ALTER TABLE typed ALTER flag TYPE bool USING true");
    dir.eddy("run job.toml").ok();
    let mut expected: Value = EVERYTHING.parse().unwrap();
    (expected["blob"], expected["type"]) = (json!("\\x00ff"), json!("plain"));
    expected["at"] = json!("2024-05-31T14:30:00.000001+00:00");
    assert_eq!(select_as_json(&postgres, "typed"), [expected]);
}

#[test]
fn a_missing_field_takes_the_default_and_null_is_null() {
    let postgres = Postgres::start();
    postgres.query("CREATE TABLE t (id int GENERATED BY DEFAULT AS IDENTITY, a int DEFAULT 7, b int)");
    let given = [json!({ "b": 1 }), json!({}), json!({ "a": null }), json!({ "id": 9, "A": 2, "b": 3 }), json!({})];
    job(&sink_to(&postgres, "t")).write("in.jsonl", lines(&given)).eddy("run job.toml").ok();
    let expected = [["1", "7", "1"], ["2", "7", "NULL"], ["3", "NULL", "NULL"], ["9", "2", "3"], ["4", "7", "NULL"]];
    assert_eq!(postgres.query("SELECT * FROM t"), expected);
}

#[test]
fn batched_upsert_equals_row_by_row_upserts() {
    let postgres = Postgres::start();
    postgres.query("CREATE TABLE t (id text, part int, a int CHECK (a <> 0), b int, UNIQUE (id, part))");
    let (mut random, mut expected) = (fastrand::Rng::with_seed(7), std::collections::BTreeMap::new());
    let mut given = vec![json!({ "id": null, "part": 1 })];
    for _ in 0..2000 {
        let (id, part, a) = (random.char('a'..='z'), random.u8(..4), random.u8(..30));
        let row = given.push_mut(json!({ "id": id, "part": part, "a": a }));
        if random.u8(..20) == 0 {
            row["b"] = json!(random.u8(..));
        }
        if a > 0 {
            let stored = expected.entry((id, part)).or_insert(json!({ "b": null }));
            stored.as_object_mut().unwrap().extend(row.as_object().unwrap().clone());
        }
    }
    let dir = job(&(sink_to(&postgres, "t") + "upsert = ['id', 'part']"));
    dir.write("in.jsonl", lines(&given)).eddy("run job.toml").ok();
    assert_eq!(
        select_as_json(&postgres, "(SELECT * FROM t ORDER BY id, part)"),
        Vec::from_iter(expected.into_values())
    );
    assert_eq!(causes(&dir)[0], "the column `id` needs a value");
}

#[test]
fn upsert_keeps_omitted_columns_that_have_constraints() {
    let postgres = Postgres::start();
    postgres.query(
        "CREATE TABLE t (id int PRIMARY KEY, name text NOT NULL, low int DEFAULT 5, high int, CHECK (low <= high))",
    );
    let records = [
        json!({ "id": 1, "name": "a", "low": 0, "high": 1 }),
        json!({ "id": 2, "name": "b" }),
        json!({ "id": 1, "high": 3 }),
        json!({ "id": 1, "high": 2 }),
        json!({ "id": 3, "high": 9 }),
        json!({ "id": 2, "high": 7 }),
        json!({ "id": 2 }),
        json!({ "id": 2, "name": null }),
    ];
    let dir = job(&(sink_to(&postgres, "t") + "upsert = ['id']"));
    dir.write("in.jsonl", lines(&records)).eddy("run job.toml").ok();
    assert_eq!(postgres.query("SELECT * FROM t ORDER BY id"), [["1", "a", "0", "2"], ["2", "b", "5", "7"]]);
    let causes = causes(&dir);
    assert!(
        causes.len() == 2 && causes[0].contains("`name` needs a value") && causes[1].contains("23502"),
        "{causes:?}"
    );
}

#[test]
fn one_write_may_have_more_values_than_a_statement_may_have_parameters() {
    let postgres = Postgres::start();
    postgres.query("CREATE TABLE t (a int, b int, c int, d int, e int)");
    let dir = job(&(sink_to(&postgres, "t") + "buffer = { max_rows = 100000, max_wait = '1h' }"));
    let input: String = (0..100_000).map(|n| format!("{{\"a\":{n},\"b\":1,\"c\":1,\"d\":1,\"e\":1}}\n")).collect();
    dir.write("in.jsonl", input).eddy("run job.toml").ok();
    assert_eq!(
        postgres.query("SELECT count(DISTINCT a), sum(e), count(DISTINCT xmin::text) FROM t"),
        [["100000", "100000", "1"]]
    );
}

#[test]
fn deferred_constraint_rejects_only_the_violating_row() {
    let postgres = Postgres::start();
    postgres
        .query("CREATE TABLE t (id text, n int UNIQUE DEFERRABLE INITIALLY DEFERRED); INSERT INTO t VALUES ('', 5)");
    let dir = job(&sink_to(&postgres, "t"));
    dir.write("in.jsonl", rows(0..10)).eddy("run job.toml").ok();
    assert_eq!((postgres.query("SELECT count(*) FROM t")[0][0].as_str(), rejected(&dir)), ("10", vec![5]));
}

#[test]
fn startup_error_fails_the_job_with_its_cause() {
    let postgres = create_constrained_table();
    postgres.query("CREATE USER clerk PASSWORD 'clerk'; REVOKE CREATE ON SCHEMA public FROM public");
    let dir = job(&sink(&postgres));
    let run = |set: &str| dir.eddy("run job.toml --set").arg(format!("sinks.out.{set}")).run();
    dir.write("in.jsonl", rows(0..3));
    assert!(!run("password=wr0ng-one").exits(1).says("password authentication failed").stderr.contains("wr0ng"));
    run(&format!("url=postgres://eddy@127.0.0.1:{}/postgres", free_port())).exits(1).says("Connection refused");
    run("table=other").exits(1).says("there is no table other");
    run("table=numbered; DROP TABLE numbered").exits(1).says("cannot open the table");
    run("upsert=[\"other\"]").exits(1).says("no column `other`");
    run("upsert=[\"n\"]").exits(1).says("no unique or exclusion constraint");
    let as_clerk = format!("url=postgres://clerk:clerk@127.0.0.1:{}/postgres", postgres.port);
    run(&as_clerk).exits(1).says("permission denied for table numbered");
    postgres.query("GRANT INSERT ON numbered TO clerk; GRANT USAGE ON numbered_place_seq TO clerk");
    let failed = run(&as_clerk).exits(1).says("cannot create the progress table");
    postgres.query(failed.stderr.split_once("owner run: ").unwrap().1.lines().next().unwrap());
    postgres.query("GRANT SELECT, INSERT, UPDATE ON eddy_progress TO clerk");
    run(&as_clerk).ok();
    assert_eq!(select_written_numbers(&postgres), [0, 1, 2]);
}
