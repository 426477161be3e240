//! The records that rows and changes become.

use serde_json::{Value, json};

use super::{LOG_NODES, build_copy_sink, count_differences, create_job, get_header, read_log};
use crate::harness::{Dir, repo, wait_until};
use crate::services::postgres::{Postgres, Session};

/// A text that is too large to stay in its row, also when it is compressed.
const LARGE_TEXT: &str = "(SELECT string_agg(md5(n::text || random()), '') FROM generate_series(1, 1000) n)";

#[test]
fn snapshot_and_changes_have_keys_headers_and_tombstones() {
    let postgres = Postgres::start();
    postgres.query(
        "CREATE TABLE items (name text, id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED);
        INSERT INTO items VALUES ('b', 2), ('a', 1); CREATE TABLE other (id int PRIMARY KEY)",
    );
    let dir = create_job(&postgres, "'items'", &format!("stop = 'end'\n{LOG_NODES}"));
    let open_transaction = Session::connect(&postgres.url()).unwrap();
    dir.eddy("run job.toml").ok().says("SELECT pg_drop_replication_slot('eddy_job_in')");
    open_transaction.try_query("BEGIN; INSERT INTO items VALUES ('last', 9)").unwrap();
    for statement in [
        "INSERT INTO items VALUES (NULL, 3); INSERT INTO other VALUES (1)",
        "BEGIN; DELETE FROM items WHERE id = 3; ROLLBACK",
        "UPDATE items SET name = 'c' WHERE id = 1; UPDATE items SET id = 4 WHERE id = 2; DELETE FROM items WHERE id = 3",
    ] {
        postgres.query(statement);
    }
    open_transaction.try_query("COMMIT").unwrap();
    postgres.query("ALTER TABLE items ADD price numeric; UPDATE items SET price = 1.5 WHERE id = 1");
    postgres.query("ALTER TABLE items RENAME id TO number; DELETE FROM items WHERE number = 9");
    dir.eddy("run job.toml").ok();
    let expected = [
        json!(["snapshot", "1", { "name": "a", "id": 1 }]),
        json!(["snapshot", "2", { "name": "b", "id": 2 }]),
        json!(["insert", "3", { "name": null, "id": 3 }]),
        json!(["update", "1", { "name": "c", "id": 1 }]),
        json!(["delete", "2", null]),
        json!(["insert", "4", { "name": "b", "id": 4 }]),
        json!(["delete", "3", null]),
        json!(["insert", "9", { "name": "last", "id": 9 }]),
        json!(["update", "1", { "name": "c", "id": 1, "price": 1.5 }]),
        json!(["delete", "9", null]),
    ];
    assert_eq!(read_log(&dir), expected);
    assert!(dir.json("log.jsonl").iter().all(|line| get_header(line, "table") == "public.items"));

    postgres.query("TRUNCATE items; INSERT INTO items VALUES ('new', 1)");
    dir.eddy("run job.toml").run().exits(1).says("the table public.items was truncated");
    dir.append("job.toml", "[sinks.errors]\ntype = 'file'\ninputs = ['in.errors']\npath = 'errors.jsonl'");
    dir.eddy("run job.toml").ok();
    assert_eq!(
        read_log(&dir)[expected.len()..],
        [json!(["insert", "1", { "name": "new", "number": 1, "price": null }])]
    );
    assert_eq!(dir.json("errors.jsonl").iter().map(|error| get_header(error, "op")).collect::<Vec<_>>(), ["truncate"]);
}

#[test]
fn values_of_many_types_reach_a_copy_unchanged() {
    let postgres = Postgres::start();
    postgres.query(
        r#"CREATE SCHEMA "My Shop"; CREATE TYPE mood AS ENUM ('calm'); CREATE DOMAIN amount AS numeric;
        CREATE TYPE pair AS (a int, b text);
        CREATE TABLE "My Shop"."a'll" (at timestamptz, blob bytea, flag bool, big bigint, float float8, exact amount,
            "Te""xt" text, local timestamp, day date, clock time, span interval, doc jsonb, id uuid, mood mood,
            words text[], grid int[], docs jsonb[], blobs bytea[], amounts amount[], times timestamptz[], pair pair,
            range int4range, PRIMARY KEY (blob, at));
        CREATE TABLE copy (LIKE "My Shop"."a'll" INCLUDING ALL);
        ALTER DATABASE postgres SET TimeZone = 'Asia/Tokyo'; ALTER DATABASE postgres SET DateStyle = 'SQL, DMY';
        ALTER DATABASE postgres SET bytea_output = 'escape'"#,
    );
    let insert_rows = |first_byte: &str| {
        postgres.query(&format!(
            r#"INSERT INTO "My Shop"."a'll" VALUES ('2024-05-31 14:30:00.5Z', '\x{first_byte}ff', true, 9223372036854775807,
                1e-7, 123456789012345678901234567890.10, E'"\\\n😀', '2024-05-31 14:30', '9999-12-31', '14:30', '1 day 2s',
                '{{"a": [1, null]}}', '123e4567-e89b-12d3-a456-426614174000', 'calm',
                ARRAY['a,b', 'NULL', NULL, E'"\\{{', ''], '{{{{1,2}},{{3,4}}}}', ARRAY['[1]'::jsonb, '"x"'], ARRAY['\x01'::bytea],
                '{{-1.5}}', ARRAY['2024-05-31 14:30Z'::timestamptz], (1, 'a b'), '[1,5)');
            INSERT INTO "My Shop"."a'll" (at, blob, float, exact, local, day, words)
                VALUES ('infinity', '\x{first_byte}', '-Infinity', 'NaN', '-infinity', 'infinity', '{{}}')"#
        ))
    };
    let sinks = build_copy_sink(&postgres, "in", "copy", "'blob', 'at'") + LOG_NODES;
    let dir = create_job(&postgres, r#""\"My Shop\".\"a'll\"""#, &format!("stop = 'end'\n{sinks}"));
    let assert_copied = || {
        dir.eddy("run job.toml").ok();
        assert_eq!(count_differences(&postgres, r#""My Shop"."a'll""#, "copy"), 0);
    };
    insert_rows("00");
    assert_copied();
    insert_rows("01");
    assert_copied();
    postgres.query(r#"DELETE FROM "My Shop"."a'll" WHERE blob < '\x01'"#);
    assert_copied();
    let log = read_log(&dir);
    let mut expected = json!({
        "at": "2024-05-31T14:30:00.5Z", "blob": "AP8=", "flag": true, "big": i64::MAX, "float": 1e-7,
        "exact": 123456789012345678901234567890.10, "Te\"xt": "\"\\\n😀", "local": "2024-05-31T14:30:00",
        "day": "9999-12-31", "clock": "14:30:00", "span": "P1DT2S", "doc": { "a": [1, null] },
        "id": "123e4567-e89b-12d3-a456-426614174000", "mood": "calm", "words": ["a,b", "NULL", null, "\"\\{", ""],
        "grid": [[1, 2], [3, 4]], "docs": [[1], "x"], "blobs": ["AQ=="], "amounts": [-1.5],
        "times": ["2024-05-31T14:30:00Z"], "pair": "(1,\"a b\")", "range": "[1,5)",
    });
    assert_eq!(log[1], json!(["snapshot", r#"["AP8=","2024-05-31T14:30:00.5Z"]"#, expected]));
    expected["blob"] = json!("Af8=");
    assert_eq!(log[2][2], expected);
}

#[test]
fn unchanged_toast_values_are_complete_in_several_tables() {
    let postgres = Postgres::start();
    postgres.query(&format!(
        "CREATE TABLE plain (id int PRIMARY KEY, n int, body text NOT NULL) PARTITION BY HASH (id);
        CREATE TABLE plain_0 PARTITION OF plain FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE plain_1 PARTITION OF plain FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        CREATE TABLE logged (LIKE plain INCLUDING ALL); ALTER TABLE logged REPLICA IDENTITY FULL;
        CREATE TABLE plain_copy (LIKE plain INCLUDING ALL); CREATE TABLE logged_copy (LIKE plain INCLUDING ALL);
        INSERT INTO plain SELECT id, 0, {LARGE_TEXT} FROM generate_series(1, 9) id; INSERT INTO logged TABLE plain"
    ));
    let mut nodes = format!("stop = 'end'\n{LOG_NODES}");
    for table in ["plain", "logged"] {
        nodes += &format!(
            "[steps.{table}]\ntype = 'convert'\ninputs = ['in']\nwhere = \"record_header('table') = 'public.{table}'\""
        );
        nodes += &build_copy_sink(&postgres, table, &format!("{table}_copy"), "'id'");
    }
    let dir = create_job(&postgres, "'plain', 'logged'", &nodes);
    dir.eddy("run job.toml").ok();
    for table in ["plain", "logged"] {
        postgres.query(&format!(
            "UPDATE {table} SET n = 1; UPDATE {table} SET id = id + 100 WHERE id > 2;
            UPDATE {table} SET body = 'short' WHERE id = 1; DELETE FROM {table} WHERE id = 2"
        ));
    }
    dir.eddy("run job.toml").ok();
    assert_eq!(count_differences(&postgres, "plain", "plain_copy"), 0);
    assert_eq!(count_differences(&postgres, "logged", "logged_copy"), 0);
    let log = dir.json("log.jsonl");
    let list_body_lengths = |table: &str| -> Vec<_> {
        let updates =
            log.iter().filter(|line| get_header(line, "table") == table && get_header(line, "op") == "update");
        let updates = updates.filter(|line| line["key"] == "1" || line["key"] == "2");
        updates.map(|line| line["payload"]["body"].as_str().map(str::len)).collect()
    };
    // Without a full replica identity, the value is the current one, or absent once the row is deleted.
    assert_eq!(list_body_lengths("public.plain"), [Some(5), None, Some(5)]);
    assert_eq!(list_body_lengths("public.logged"), [Some(32_000), Some(32_000), Some(5)]);
}

#[test]
fn toast_query_waits_until_a_streamed_commit_is_visible() {
    let mut postgres = Postgres::start();
    postgres.query(&format!(
        "CREATE TABLE items (id int PRIMARY KEY, body text); INSERT INTO items VALUES (1, {LARGE_TEXT})"
    ));
    let dir = create_job(&postgres, "'items'", &format!("stop = 'end'\n{LOG_NODES}"));
    dir.eddy("run job.toml").ok();
    // A commit is logged, and then stays invisible while it waits for this standby.
    postgres.query("ALTER SYSTEM SET synchronous_standby_names = 'absent'");
    postgres.stop();
    postgres.resume();
    let has_backend = |condition: &str| {
        !postgres
            .query(&format!("SELECT FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND {condition}"))
            .is_empty()
    };
    let writer = Session::connect(&postgres.url()).unwrap();
    let writer = std::thread::spawn(move || writer.try_query("UPDATE items SET id = 2").unwrap());
    wait_until("the commit waits", || has_backend("wait_event = 'SyncRep'"));
    let mut running = dir.eddy("run job.toml").spawn();
    running.until("the source waits", |_| has_backend("application_name = 'eddy' AND query LIKE '%pg_locks%'"));
    postgres.query("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
    writer.join().unwrap();
    running.finish().ok();
    let log = read_log(&dir);
    assert_eq!(log[2], json!(["insert", "2", { "id": 2, "body": log[0][2]["body"] }]));
}

#[test]
fn documented_job_transforms_rows_and_passes_tombstones() {
    let postgres = Postgres::start();
    postgres.query(
        "CREATE TABLE customers (id int PRIMARY KEY, email text); INSERT INTO customers VALUES (1, 'a@x'), (2, 'b@y');
        CREATE TABLE domains (id int PRIMARY KEY, domain text)",
    );
    let page = std::fs::read_to_string(repo().join("docs/connectors/postgres-source.md")).unwrap();
    let steps =
        page.split("```toml\n").find(|block| block.starts_with("[steps.")).unwrap().split("```").next().unwrap();
    let sink = build_copy_sink(&postgres, "deletes', 'shaped", "domains", "'id'");
    let dir =
        create_job(&postgres, "'customers'", &format!("stop = 'end'\n{}{sink}", steps.replace("customers", "in")));
    dir.eddy("run job.toml").ok();
    postgres.query("DELETE FROM customers; INSERT INTO customers VALUES (2, 'b@z'), (3, 'c@z'); DELETE FROM customers WHERE id = 3");
    dir.eddy("run job.toml").ok();
    assert_eq!(postgres.query("TABLE domains"), [["2", "z"]]);
}

#[test]
fn as_of_join_applies_updates_and_deletes_at_their_commit_times() {
    let postgres = Postgres::start();
    postgres.query(
        "CREATE TABLE customers (id int PRIMARY KEY, tier text); INSERT INTO customers VALUES (1, 'a'), (2, 'b')",
    );
    let dir = create_job(
        &postgres,
        "'customers'",
        r#"time = { idle = "100ms" }
        [sources.orders]
        type = "file"
        path = "orders.jsonl"
        follow = true
        time = { field = "at", format = "unix-us", idle = "100ms", out_of_order = "1s" }
        [steps.joined]
        type = "join"
        left = { input = "orders", key = "customer" }
        right = { input = "in", name = "customers" }
        as_of = true
        kind = "left"
        select = "orders.customer, customers.tier"
        [sinks.changes]
        type = "file"
        inputs = ["in"]
        path = "changes.jsonl"
        [sinks.out]
        type = "file"
        inputs = ["joined"]
        path = "out.jsonl""#,
    );
    // The first run takes the snapshot. It has no idle timeout, so the watermark stays before the changes.
    let mut running = dir.write("orders.jsonl", "").eddy("run job.toml --set sources.in.time.idle=1h").spawn();
    running.until("the snapshot is read", |_| dir.count_lines("changes.jsonl") == 2);
    running.stop().ok();
    for statement in ["SELECT", "UPDATE customers SET tier = 'c' WHERE id = 1", "DELETE FROM customers WHERE id = 2"] {
        postgres.query(statement);
        let now = jiff::Timestamp::now().as_microsecond();
        dir.append("orders.jsonl", format!("{{\"customer\":1,\"at\":{now}}}\n{{\"customer\":2,\"at\":{now}}}\n"));
    }
    let mut running = dir.eddy("run job.toml").spawn();
    running.until("all orders are joined", |_| dir.count_lines("out.jsonl") == 6);
    running.stop().ok();
    let tiers: Value = dir.json("out.jsonl").iter().map(|row| row["tier"].clone()).collect();
    assert_eq!(tiers, json!(["a", "b", "c", "b", "c", null]));
}

#[test]
fn job_test_gives_the_source_messages_with_no_database() {
    let dir = Dir::with_job(
        r#"sources.in = { type = "postgres", url = "${DATABASE_URL}", tables = ["items"], time = {} }
        steps.items = { type = "convert", inputs = ["in"], where = "record_key() = '1'" }
        sinks.out = { type = "stdout", inputs = ["items"] }"#,
    );
    dir.write(
        "job.test.toml",
        r#"[[case]]
        name = "routes by key"
        inputs.in.messages = [
            { key = "1", value = '{"id":1}', time = "2024-05-31T14:30:00Z" },
            { key = "2", time = "2024-05-31T14:30:01Z" },
        ]
        outputs.out = '{"id":1}'"#,
    );
    dir.eddy("test job.toml").ok();
}
