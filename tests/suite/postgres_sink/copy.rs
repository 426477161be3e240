//! Large batches, which use `COPY` where it has the same effect as `INSERT`.

use serde_json::{Value, json};

use super::proxy::{Fault, Proxy};
use super::{create_constrained_table, lines, select_written_numbers, sink, sink_to};
use crate::buffers::numbered::{assert_exact, causes, job, open_job, rejected, rows};
use crate::services::pgbouncer::PgBouncer;
use crate::services::postgres::Postgres;

const LARGE_BATCHES: &str = "buffer = { max_rows = 400, max_wait = '1h' }";
/// The function `log_statement` is a trigger that records each committed statement's kind.
const CREATE_STATEMENT_LOG: &str = "CREATE TABLE statements (kind text);
    CREATE FUNCTION log_statement() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN
        INSERT INTO statements VALUES (coalesce(substring(current_query() FROM 'FORMAT (\\w+)'), 'insert')); RETURN NULL;
    END $$";

fn create_logged_table(postgres: &Postgres, name: &str, columns: &str) {
    postgres.query(&format!(
        "CREATE TABLE {name} ({columns}); CREATE TRIGGER log AFTER INSERT ON {name} EXECUTE FUNCTION log_statement()"
    ));
}

/// Returns the kinds of statement since the last call.
fn take_statement_kinds(postgres: &Postgres) -> Vec<String> {
    let query = "WITH deleted AS (DELETE FROM statements RETURNING kind) SELECT DISTINCT kind FROM deleted ORDER BY 1";
    postgres.query(query).concat()
}

#[test]
fn copy_writes_the_same_values_and_errors_as_insert() {
    let postgres = Postgres::start();
    postgres.query(CREATE_STATEMENT_LOG);
    postgres.query("CREATE DOMAIN code AS varchar(3); ALTER DATABASE postgres SET TimeZone = 'Asia/Tokyo'");
    let texts = json!(["", "\\N", "\\.", "a\tb\nc\r\\", "\"é😀", "NULL"]);
    let times = json!(["0001-01-01T00:00:00Z", "1999-12-31T23:59:59.999999Z", "2024-05-31T16:30:00.5+02:00"]);
    let binary_columns = [
        ("bool", json!([true, false])),
        ("smallint", json!([-32768, 32767])),
        ("int", json!([0, i32::MIN])),
        ("bigint", json!([i64::MIN, i64::MAX])),
        ("real", json!([0.1, -0.0, 16_777_217, 3e38])),
        ("float8", json!([0.1, 0, -1.5e300, 9_007_199_254_740_993_i64])),
        ("text", texts.clone()),
        ("char(4)", json!(["a", "abcd  "])),
        ("code", json!(["abc"])),
        ("bytea", json!(["", "AP8="])),
        ("timestamptz", times.clone()),
        ("timestamp(0)", times),
        ("date", json!(["0001-01-01", "1999-12-31", "9999-12-31"])),
        ("json", json!([{ "b": 1, "a": [null] }, "text"])),
        ("jsonb", json!([{ "b": 1, "a": [null] }, "text"])),
        ("uuid", json!(["123e4567-E89B-12d3-a456-426614174000"])),
    ];
    let text_columns = [
        ("numeric(6, 2)", json!([12.345, -1])),
        ("text[]", json!([texts, []])),
        ("interval", json!(["1 day"])),
        ("timestamptz", json!(["infinity", "9999-12-31T23:59:59.999999Z"])),
    ];
    let invalid_columns = [
        ("smallint", json!([1, 70_000])),
        ("real", json!([1, 1e-60, 1e60])),
        ("code", json!(["a", "abcd"])),
        ("uuid", json!(["123e4567e89b12d3a456426614174000", "123e4567-e89b-12d3-a456-42661417400g"])),
    ];
    let cases = [
        (binary_columns.to_vec(), Some("binary")),
        ([&binary_columns[..], &text_columns].concat(), Some("text")),
        (vec![("interval minute", json!(["1"]))], Some("insert")),
        (invalid_columns.to_vec(), None),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for (columns, expected_kind) in cases {
        let create_record = |row_index: usize| {
            let mut record = json!({ "n": row_index });
            for (index, (_, values)) in columns.iter().enumerate() {
                let values = values.as_array().unwrap();
                // Only a few rows are invalid.
                let value_count = if expected_kind.is_none() && row_index < 385 { 1 } else { values.len() };
                // The two indices past the values are a null and an omitted field.
                let value_index = random.usize(..value_count + 2);
                if value_index <= value_count {
                    record[format!("c{index}")] = values[..value_count].get(value_index).cloned().unwrap_or_default();
                }
            }
            record
        };
        let input = lines(&(0..400).map(create_record).collect::<Vec<Value>>());
        let definitions: String =
            columns.iter().enumerate().map(|(index, (name, _))| format!(", c{index} {name}")).collect();
        let [inserted, copied] = ["buffer.max_rows = 100", LARGE_BATCHES].map(|buffer| {
            postgres.query("DROP TABLE IF EXISTS t; DELETE FROM statements");
            create_logged_table(&postgres, "t", &format!("id serial, n int{definitions}"));
            let dir = job(&(sink_to(&postgres, "t") + buffer));
            dir.write("in.jsonl", &input).eddy("run job.toml").ok();
            (postgres.query("SELECT to_jsonb(t) - 'id' FROM t ORDER BY id"), rejected(&dir), causes(&dir))
        });
        assert_eq!(copied, inserted);
        assert_eq!(copied.1.is_empty(), expected_kind.is_some(), "{:?}", copied.2);
        if let Some(expected_kind) = expected_kind {
            assert_eq!(take_statement_kinds(&postgres), [expected_kind]);
        }
    }
}

#[test]
fn defaults_rules_views_domains_and_row_security_apply_to_large_batches() {
    let postgres = Postgres::start();
    postgres.query(CREATE_STATEMENT_LOG);
    postgres.query("CREATE DOMAIN required AS int NOT NULL; CREATE USER clerk PASSWORD 'clerk'");
    let url = format!("postgres://clerk:clerk@127.0.0.1:{}/postgres", postgres.port);
    let create_settings = |table| {
        format!("type = 'postgres'\nurl = '{url}'\ntable = '{table}'\nguarantee = 'at-least-once'\n{LARGE_BATCHES}")
    };
    let create_table = |setup: &str| {
        postgres.query("DROP TABLE IF EXISTS t CASCADE; DELETE FROM statements");
        create_logged_table(&postgres, "t", "id text, n int");
        postgres.query(&format!("{setup}; GRANT INSERT ON ALL TABLES IN SCHEMA public TO clerk"));
    };
    let enable_policy = "ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t WITH CHECK (n <> 3)";
    let skip_trigger = "CREATE FUNCTION skip_odd() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF new.n % 2 = 1 THEN RETURN NULL; END IF; RETURN new; END $$;
        CREATE TRIGGER skip_odd BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION skip_odd()";
    let cases = [
        (skip_trigger, "t", "200", "binary"),
        (enable_policy, "t", "399", "insert"),
        ("CREATE RULE r AS ON INSERT TO t WHERE new.n < 10 DO INSTEAD NOTHING", "t", "390", "insert"),
        ("CREATE VIEW v AS SELECT * FROM t", "v", "400", "insert"),
        ("ALTER TABLE t ALTER id SET DEFAULT 'default'", "t", "400", "insert"),
    ];
    for (setup, table, expected_count, expected_kind) in cases {
        create_table(setup);
        let dir = job(&create_settings(table));
        dir.write("in.jsonl", rows(0..399) + "{\"n\":399}\n").eddy("run job.toml").ok();
        assert_eq!(postgres.query("SELECT count(*) FROM t"), [[expected_count]], "{setup}");
        assert_eq!(take_statement_kinds(&postgres), [expected_kind], "{setup}");
    }
    assert_eq!(postgres.query("SELECT n FROM t WHERE id = 'default'"), [["399"]]);

    create_table("ALTER TABLE t ADD omitted required");
    job(&create_settings("t"))
        .write("in.jsonl", rows(0..400))
        .eddy("run job.toml")
        .run()
        .exits(1)
        .says("does not allow null");

    create_table("SELECT");
    let dir = open_job(&create_settings("t"));
    let mut running = dir.eddy("run job.toml").spawn();
    running.send(rows(400..800));
    running.until("the first batch is written", |_| postgres.query("SELECT count(*) FROM t") == [["400"]]);
    postgres.query(enable_policy);
    running.send(rows(0..400));
    running.finish().ok().says("cannot use COPY");
    assert_eq!((postgres.query("SELECT count(*) FROM t").concat(), rejected(&dir)), (vec!["799".to_owned()], vec![3]));
}

#[test]
fn copy_is_exactly_once_through_a_pooler_and_after_a_stalled_connection() {
    let postgres = create_constrained_table();
    let pooler = PgBouncer::start(&postgres);
    // The first batch has no invalid row, so its `COPY` succeeds.
    let input = rows(-1000..0) + &rows(1..400);
    let expected: Vec<_> = (-1000..0).chain((1..400).filter(|n| n % 97 != 13)).collect();
    let dir = job(&(sink(&postgres).replace(&postgres.url(), &pooler.url) + LARGE_BATCHES));
    dir.write("in.jsonl", &input).eddy("run job.toml").ok();
    assert_eq!(select_written_numbers(&postgres), expected);

    // The server stays in `COPY` with the progress row locked, until the retry or the next process terminates it.
    for is_killed in [false, true] {
        postgres.query("DELETE FROM numbered");
        let proxy = Proxy::start(postgres.port, ("PGCOPY", 0), Fault::HangBefore);
        let settings = sink(&postgres).replace(&format!(":{}/", postgres.port), &format!(":{}/", proxy.port));
        let dir = job(&format!("{settings}{LARGE_BATCHES}\ntimeout = '{}'", if is_killed { "1h" } else { "2s" }));
        let mut running = dir.write("in.jsonl", rows(0..800)).eddy("run job.toml").spawn();
        running.until("the proxy stalls the connection", |_| proxy.has_injected_fault());
        if is_killed {
            running.kill();
            running = dir.eddy("run job.toml").spawn();
        }
        running.finish().ok();
        assert_exact(&dir, &select_written_numbers(&postgres), 800);
    }
}
