//! What joins and deduplication store, and what a later run may change.

use serde_json::{Value, json};

use super::{TIME, create_join_job, format_lines};
use crate::harness::Dir;

/// Follows both inputs until the output has `row_count` rows, and stops with the state still buffered.
fn run_until_rows(dir: &Dir, row_count: usize) {
    let mut running = dir.eddy("run job.toml --set sources.a.follow=true --set sources.b.follow=true").spawn();
    running.until("the rows are joined", |_| dir.count_lines("out.jsonl") >= row_count);
    running.stop().ok();
}

#[test]
fn join_stores_only_needed_fields_until_the_watermark_passes() {
    let create_job = |settings: &str| format!("checkpoint = {{}}\n{}", create_join_job(settings));
    let dir = Dir::with_job(&create_job("interval = { before = '1s' }\nselect = 'a.x, b.y, b.z'"));
    let create_row = |key: u64| json!({ "k": key, "ts": 10_000 * key, "x": 1, "y": 2, "z": 3, "unused": "text" });
    let rows = format_lines((1..=50).map(create_row));
    run_until_rows(dir.write("a.jsonl", &rows).write("b.jsonl", &rows), 50);
    let time = "1970-01-01T00:08:20Z";
    let expected = json!({
        "node": "joined",
        "key": "50",
        "left": [{ "time": time, "row": { "x": 1 } }],
        "right": [{ "time": time, "row": { "y": 2, "z": 3 } }],
    });
    assert_eq!(dir.eddy("state list job.toml").ok().json(), [expected]);

    let follow = "run job.toml --set sources.a.follow=true --set sources.b.follow=true";
    for (settings, cause) in [
        ("interval = { before = '2s' }\nselect = 'a.x, b.y, b.z'", "before = 2s"),
        ("interval = { before = '1s' }\nselect = 'a.x, a.unused, b.y, b.z'", "unused: option<json>"),
        ("as_of = true\nselect = 'a.x, b.y, b.z'", "as_of = true"),
    ] {
        let ran = dir.write("job.toml", create_job(settings)).eddy(follow).run();
        assert_ne!(ran.says("`joined` has saved state").says(cause).code, Some(0));
    }
    dir.write("job.toml", create_job("interval = { before = '1s' }\nselect = 'b.z * 100 + b.y * 10 + a.x as sum'"));
    dir.append("a.jsonl", "{\"k\":50,\"ts\":500500,\"x\":7}\n");
    let mut running = dir.eddy(follow).spawn();
    running.until("the new row is joined", |_| dir.read("out.jsonl").ends_with("{\"sum\":327}\n"));
    running.stop().ok();
}

#[test]
fn finished_deduplication_continues_with_appended_input() {
    for (horizon, expected_ids) in [("", ["c"].as_slice()), (", horizon = '1s'", &["a", "c"])] {
        let dir = Dir::with_job(&format!(
            "checkpoint = {{}}
            sources.rows = {{ type = 'file', path = 'rows.jsonl', {TIME} }}
            steps.unique = {{ type = 'deduplicate', inputs = ['rows'], key = 'id', late = 'drop'{horizon} }}
            sinks.out = {{ type = 'stdout', inputs = ['unique'] }}"
        ));
        let create_rows =
            |rows: &[(&str, u64)]| format_lines(rows.iter().map(|(id, ts)| json!({ "id": id, "ts": ts })));
        let run_job =
            || -> Vec<Value> { dir.eddy("run job.toml").ok().json().iter().map(|row| row["id"].clone()).collect() };
        dir.write("rows.jsonl", create_rows(&[("a", 0), ("a", 999), ("b", 1000)]));
        assert_eq!(run_job(), ["a", "b"]);
        let keys = dir.eddy("state list job.toml").ok().json();
        assert_eq!(keys.iter().filter(|key| key["seen"] == true).count(), if horizon.is_empty() { 2 } else { 0 });
        dir.append("rows.jsonl", create_rows(&[("b", 1000), ("a", 1001), ("c", 1002)]));
        assert_eq!(run_job(), expected_ids);
    }
}
