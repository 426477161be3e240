//! Keys of several fields, and expression keys.

use serde_json::json;

use super::run_step;
use crate::feedback::column;
use crate::harness::Dir;

const SELECT_KEY: &str = "select = 'record_key() as k'";

#[test]
fn compound_key_is_the_same_for_json_and_csv() {
    let key = "key = ['a', { expression = 'lower(b)' }, { expression = 'a + 1' }]";
    let expected = format!("{}\n", json!({ "k": r#"["7","x\"y","8"]"# }));
    assert_eq!(run_step(key, SELECT_KEY, r#"{"a":7,"b":"X\"Y"}"#).0, expected);
    assert_eq!(run_step(&format!("{key}\nformat = 'csv'"), SELECT_KEY, "a,b\n7,\"X\"\"Y\"\n").0, expected);
}

#[test]
fn key_of_one_part_is_that_parts_text() {
    for key in ["'a.b'", "['a.b']", "{ expression = 'a.b' }"] {
        let output =
            run_step(&format!("key = {key}"), SELECT_KEY, "{\"a\":{\"b\":1.50}}\n{\"a\":{\"b\":\"\\u0041\"}}").0;
        assert_eq!(output, "{\"k\":\"1.50\"}\n{\"k\":\"A\"}\n");
    }
    let source = "key = { expression = 'record_time()::date' }\ntime = { field = 'ts', format = 'unix-s' }";
    assert_eq!(run_step(source, SELECT_KEY, "{\"ts\":86400}").0, "{\"k\":\"1970-01-02\"}\n");
}

#[test]
fn key_expression_reads_a_schemas_timestamp_in_the_sources_time_format() {
    let source = "schema = { at = 'timestamp' }\nkey.expression = 'year(at)'\ntime = { field = 'at', format = '%d.%m.%Y %H:%M' }";
    assert_eq!(run_step(source, SELECT_KEY, r#"{"at":"31.05.2024 14:30"}"#), ("{\"k\":\"2024\"}\n".to_owned(), vec![]));
}

#[test]
fn null_or_failing_key_part_is_that_records_error() {
    let input = "{\"b\":1}\n{\"a\":1}\n{\"a\":1,\"b\":0}\n";
    let expected = [
        "the key field `a` is missing or null",
        "the key expression `1 // b` is null",
        "the key `[a, 1 // b]`: division by zero in 1 // 0",
    ];
    assert_eq!(run_step("key = ['a', { expression = '1 // b' }]", "", input).1, expected);
}

#[test]
fn stateful_step_is_keyed_by_a_compound_key_and_rejects_a_changed_one() {
    let dir = Dir::with_job(
        r#"
        plugins.regulator = "${PLUGINS}/regulator"
        sources.in = { type = "file", path = "in.jsonl", follow = true, time = { field = "value", format = "unix-s" } }
        steps.stats = { type = "window", inputs = ["in"], function = "regulator.stats", tumbling = "10s", key = ["a", { expression = "value % 2" }] }
        sinks.out = { type = "file", inputs = ["stats"], path = "out.jsonl" }
        "#,
    );
    dir.write(
        "in.jsonl",
        (0..11).map(|value| format!("{}\n", json!({ "a": value / 4, "value": value }))).collect::<String>(),
    );
    let mut running = dir.eddy("run job.toml").spawn();
    running.until("the first windows close", |_| dir.count_lines("out.jsonl") == 6);
    running.stop().ok();
    let rows = dir.json("out.jsonl");
    let keys = [(0, 0), (0, 1), (1, 0), (1, 1), (2, 0), (2, 1)].map(|(a, parity)| format!(r#"["{a}","{parity}"]"#));
    assert_eq!(column(&rows, "id"), json!(keys));
    assert_eq!(column(&rows, "max"), json!([2.0, 3.0, 6.0, 7.0, 8.0, 9.0]));
    dir.eddy("run job.toml --set steps.stats.key=a").run().exits(2).says("[a, value % 2]");
}
