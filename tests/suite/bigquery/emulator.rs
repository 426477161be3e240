//! The normal path on local-bigquery, which shares no code or reading of the contract with Eddy. Rows are read back
//! with SQL.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::sink;
use super::types::{all_columns, full_row};
use crate::buffers::numbered::{EVERYTHING, job, rows, typed_job};
use crate::harness::{Dir, free_port, tools, wait_until};

struct Emulator {
    process: Child,
    rest_port: u16,
    endpoint: String,
    _dir: Dir,
}

impl Emulator {
    fn start() -> Self {
        let (dir, home, rest_port, grpc_port) = (Dir::new(), tools().join("bigquery"), free_port(), free_port());
        let arguments =
            format!("--host 127.0.0.1 --port {rest_port} --grpc-port {grpc_port} --project project --dataset dataset");
        let mut command = Command::new(home.join("env/bin/local-bigquery"));
        command.args(arguments.split(' ')).arg("--data-dir").arg(dir.path("data")).env("HOME", home);
        command.stdout(Stdio::null()).stderr(std::fs::File::create(dir.path("log")).unwrap());
        let mut process = command.spawn().expect("the emulator is missing: run tests/tools/bigquery");
        wait_until("the emulator listens", || {
            assert!(process.try_wait().unwrap().is_none(), "{}", dir.read("log"));
            TcpStream::connect(("127.0.0.1", rest_port)).is_ok()
        });
        Self { process, rest_port, endpoint: format!("http://127.0.0.1:{grpc_port}"), _dir: dir }
    }

    #[track_caller]
    fn post(&self, path: &str, body: &Value) -> Value {
        let (mut socket, body) = (TcpStream::connect(("127.0.0.1", self.rest_port)).unwrap(), body.to_string());
        let head = format!("POST /bigquery/v2/projects/project/{path} HTTP/1.0\r\ncontent-type: application/json");
        write!(socket, "{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
        let mut reply = String::new();
        socket.read_to_string(&mut reply).unwrap();
        assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
        serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap()
    }

    /// The rows, each as an array of cells.
    #[track_caller]
    fn query(&self, sql: &str) -> Value {
        fn plain(value: &Value) -> Value {
            match value.get("f").or(value.get("v")).unwrap_or(value) {
                Value::Array(items) => items.iter().map(plain).collect(),
                inner if inner.is_object() => plain(inner),
                inner => inner.clone(),
            }
        }
        plain(&self.post("queries", &json!({ "query": sql, "useLegacySql": false, "timeoutMs": 100_000 }))["rows"])
    }
}

impl Drop for Emulator {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

#[test]
fn rows_of_all_types_read_back_from_an_emulator() {
    let emulator = Emulator::start();
    let sink = |table: &str| sink(&emulator.endpoint).replace("dataset.table", &format!("dataset.{table}"));

    emulator.query("CREATE TABLE dataset.numbered (id STRING, n INT64)");
    let dir = job(&(sink("numbered") + "buffer = { max_rows = 100 }"));
    for (numbers, guarantee) in [(0..450, "exactly-once"), (450..500, "exactly-once"), (500..700, "at-least-once")] {
        dir.append("in.jsonl", rows(numbers));
        let fresh = if guarantee == "at-least-once" { "--fresh" } else { "" };
        dir.eddy(&format!("run job.toml {fresh} --set sinks.out.guarantee={guarantee}")).ok();
    }
    assert_eq!(emulator.query("SELECT COUNT(*), COUNT(DISTINCT n) FROM dataset.numbered"), json!([["1200", "700"]]));

    let reference = json!({ "projectId": "project", "datasetId": "dataset", "tableId": "types" });
    emulator.post(
        "datasets/dataset/tables",
        &json!({ "tableReference": reference, "schema": { "fields": all_columns() } }),
    );
    // It reads an interval only as DuckDB spells it, and has no code that maps a range's `start` and `end`.
    let mut row = full_row();
    (row["a_interval"], row["a_range"]) = (json!("4:05:06"), Value::Null);
    let zeros = json!({ "a_int64": 0, "a_float64": 0.0, "a_bool": false, "a_string": "" });
    job(&sink("types")).write("in.jsonl", format!("{row}\n{zeros}")).eddy("run job.toml").ok();
    let expected = json!([[
        "é\n\"😀",
        "AP8=",
        "-9223372036854775808",
        "0.1",
        "12.5",
        "123456789012345678.25",
        "true",
        "1717165800.000001",
        "1969-12-31",
        "14:30:00.500000",
        "2024-05-31T14:30:00",
        "{\"a\":[1,null]}",
        "POINT(1 2)",
        "0-0 0 4:5:6",
        null,
        ["0", "-1"],
        ["1.0", [["0", ["", "b".repeat(200)]], [null, []]]],
    ]]);
    assert_eq!(emulator.query("SELECT * FROM dataset.types WHERE a_bool"), expected);
    let found = emulator.query("SELECT a_int64, a_float64, a_string, a_date FROM dataset.types WHERE NOT a_bool");
    assert_eq!(found, json!([["0", "0.0", "", null]]));

    let dir = typed_job("echo", &sink("typed"));
    let table = dir.write("in.jsonl", EVERYTHING).eddy("check job.toml --tables").ok().stdout;
    // It cannot parse NOT NULL within a STRUCT.
    emulator.query(&table.replace("FLOAT64 NOT NULL", "FLOAT64"));
    dir.eddy("run job.toml").ok();
    let expected = json!([[
        "false",
        "-5",
        "0",
        "0.5",
        "é\"",
        "AP8=",
        "1717165800.000001",
        "{\"a\":[1]}",
        null,
        ["1", "2"],
        "{\"k\":1.5}",
        [["1.0", "2.0"]],
        "red",
        "plain",
    ]]);
    assert_eq!(emulator.query("SELECT * FROM dataset.typed"), expected);
}
