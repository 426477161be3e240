//! Lookup steps, against a scripted HTTP server and real Redis and PostgreSQL.

mod batches;
mod clients;
mod connections;
mod databases;
mod faults;
pub mod mock;
mod responses;
mod steps;
mod transport;

use serde_json::{Value, json};

use crate::harness::Dir;

/// Reads `in.jsonl`, and writes `out.jsonl` and `errors.jsonl`. `step` is the rest of the step's table.
fn job(function: &str, step: &str) -> Dir {
    Dir::with_job(&format!(
        r#"
        checkpoint = {{ interval = "20ms" }}
        plugins = {{ asker = "${{TEST_PLUGINS}}/asker", enrich = "${{PLUGINS}}/enrich" }}
        sources.input = {{ type = "file", path = "in.jsonl" }}
        sinks.out = {{ type = "file", inputs = ["ask"], path = "out.jsonl" }}
        sinks.errors = {{ type = "file", inputs = ["ask.errors"], path = "errors.jsonl" }}
        [steps.ask]
        type = "lookup"
        inputs = ["input"]
        function = "{function}"
        {step}
        "#
    ))
}

/// Numbers the records as `seq`, and writes them to `in.jsonl`.
fn give(dir: &Dir, records: impl IntoIterator<Item = Value>) {
    let line = |(seq, mut record): (usize, Value)| {
        record["seq"] = seq.into();
        format!("{record}\n")
    };
    dir.write("in.jsonl", records.into_iter().enumerate().map(line).collect::<String>());
}

fn give_paths<T: AsRef<str>>(dir: &Dir, paths: impl IntoIterator<Item = T>) {
    give(dir, paths.into_iter().map(|path| json!({ "path": path.as_ref() })));
}

/// "/0", "/1" and so on.
fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|seq| format!("/{seq}")).collect()
}

fn texts(rows: Vec<Value>, field: &str) -> Vec<String> {
    rows.iter().map(|row| row[field].as_str().unwrap().to_owned()).collect()
}

fn got(dir: &Dir) -> Vec<String> {
    texts(dir.json("out.jsonl"), "got")
}

#[track_caller]
fn assert_causes(dir: &Dir, expected: &[&str]) {
    let causes = texts(dir.json("errors.jsonl"), "cause");
    let fits = causes.len() == expected.len() && causes.iter().zip(expected).all(|(cause, part)| cause.contains(part));
    assert!(fits, "expected {expected:#?} in {:#?}", &causes[..causes.len().min(expected.len() + 5)]);
}
