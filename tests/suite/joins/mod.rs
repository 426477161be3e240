//! Join and deduplicate steps.

mod loops;
mod properties;
mod state;
mod validation;

use serde_json::{Value, json};

use crate::harness::{Dir, json_lines, repo};

const TIME: &str = r#"time = { field = "ts", format = "unix-ms" }"#;

/// A job that joins `a.jsonl` and `b.jsonl` on `k`, with `settings` in the join's table.
fn create_join_job(settings: &str) -> String {
    format!(
        r#"name = "job"
        sources.a = {{ type = "file", path = "a.jsonl", {TIME} }}
        sources.b = {{ type = "file", path = "b.jsonl", {TIME} }}
        sinks.out = {{ type = "file", inputs = ["joined"], path = "out.jsonl" }}
        [steps.joined]
        type = "join"
        left = {{ input = "a", key = "k" }}
        right = {{ input = "b", key = "k" }}
        {settings}
        "#
    )
}

fn format_lines(rows: impl IntoIterator<Item = Value>) -> String {
    rows.into_iter().map(|row| format!("{row}\n")).collect()
}

/// Each row as text with its fields in order of name, sorted, so that only the multiset of rows is compared.
pub fn sort_rows(rows: impl IntoIterator<Item = Value>) -> Vec<String> {
    let format_row = |mut row: Value| {
        row.sort_all_objects();
        row.to_string()
    };
    let mut lines: Vec<_> = rows.into_iter().map(format_row).collect();
    lines.sort_unstable();
    lines
}

#[test]
fn payments_example_prints_what_its_page_shows() {
    let (dir, job) = (Dir::new(), repo().join("examples/payments/job.toml"));
    let page = std::fs::read_to_string(repo().join("docs/payments.md")).unwrap();
    let expected = page.split("```json\n").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
    assert_eq!(dir.eddy("run").arg(&job).ok().stdout, expected);
    dir.eddy("test").arg(&job).ok();
}

#[test]
fn as_of_join_reads_a_file_with_no_time_as_a_fixed_table() {
    let job = create_join_job("as_of = true\nkind = 'left'\nselect = '*'");
    let dir = Dir::with_job(&job.replace(&format!(r#""b.jsonl", {TIME}"#), r#""b.csv""#));
    dir.write("a.jsonl", "{\"k\":7,\"ts\":1}\n{\"k\":8,\"ts\":2}\n").write("b.csv", "k,name\n7,old\n7,new\n");
    dir.eddy("run job.toml").ok();
    assert_eq!(dir.json("out.jsonl"), [json!({ "k": 7, "ts": 1, "name": "new" }), json!({ "k": 8, "ts": 2 })]);
}

#[test]
fn outputs_that_wait_for_the_watermark_are_on_time_for_a_later_window() {
    for condition in ["as_of = true", "interval = { after = '30ms' }"] {
        let settings = format!(
            "{condition}\nkind = 'left'\nselect = 'a.k as id, 0 as value'
            [plugins]\nregulator = '${{PLUGINS}}/regulator'
            [steps.stats]\ntype = 'window'\ninputs = ['joined']\nfunction = 'regulator.stats'\ntumbling = '2ms'"
        );
        let dir = Dir::with_job(&create_join_job(&settings).replace(r#"["joined"]"#, r#"["stats"]"#));
        dir.write("a.jsonl", format_lines((0..500).map(|ts| json!({ "k": format!("k{}", ts % 3), "ts": ts }))));
        dir.write("b.jsonl", "").eddy("run job.toml").ok();
        assert_eq!(dir.json("out.jsonl").iter().map(|row| row["count"].as_u64().unwrap()).sum::<u64>(), 500);
    }
}

#[test]
fn join_that_matches_nothing_logs_a_key_from_each_side() {
    let dir = Dir::with_job(&create_join_job("interval = { before = '1s' }\nselect = 'a.k'"));
    dir.write("a.jsonl", format_lines((0..3000).map(|ts| json!({ "k": "user-7", "ts": ts }))));
    let ran = dir.write("b.jsonl", "{\"k\":7,\"ts\":0}\n").eddy("run job.toml").ok();
    assert_eq!(ran.stderr.matches(r#"`a` has the key "user-7", and `b` has the key "7""#).count(), 1, "{}", ran.stderr);
    let ran = dir.write("b.jsonl", "{\"k\":\"user-7\",\"ts\":0}\n").eddy("run job.toml --fresh").ok();
    assert!(!ran.stderr.contains("has matched"), "{}", ran.stderr);
}

#[test]
fn rejected_rows_and_pairs_are_error_records_that_can_be_replayed() {
    let job = |select: &str, key: &str| {
        let errors = "[sinks.errors]\ntype = 'file'\ninputs = ['joined.errors']\npath = 'errors.jsonl'";
        let job = create_join_job(&format!("interval = {{ before = '1s' }}\nselect = '{select}'\n{errors}"));
        job.replace(r#"input = "b", key = "k""#, &format!(r#"input = "b", key = "{key}""#))
    };
    let dir = Dir::with_job(&job("a.n // b.n as quotient", "k"));
    dir.write("a.jsonl", "{\"k\":1,\"n\":6,\"ts\":10}\n{\"k\":2,\"n\":6,\"ts\":20}\n{\"k\":1,\"n\":9,\"ts\":5}\n");
    dir.write("b.jsonl", "{\"k\":1,\"n\":2,\"ts\":1}\n{\"k\":2,\"n\":0,\"ts\":2}\n{\"n\":0,\"ts\":3}\n");
    dir.eddy("run job.toml").ok();
    assert_eq!(dir.json("out.jsonl"), [json!({ "quotient": 3 })]);
    let errors = dir.json("errors.jsonl");
    let handlers: Vec<_> = errors.iter().map(|error| error["handler"].as_str()).collect();
    assert_eq!(handlers, [Some("right"), None, Some("left")]);
    for (error, cause) in errors.iter().zip(["key field `k` is missing", "by zero", "it is late"]) {
        assert!(error["cause"].as_str().unwrap().contains(cause), "{error}");
    }
    assert_eq!(errors[1]["payload"], json!({ "a": { "n": 6 }, "b": { "n": 0 } }));

    dir.write("job.toml", job("a.n // (b.n + 1) as quotient", "k")).write("failed.jsonl", dir.read("errors.jsonl"));
    dir.eddy("replay job.toml failed.jsonl").ok();
    assert_eq!(dir.json("out.jsonl"), json_lines("{\"quotient\":3}\n{\"quotient\":6}"));
    let handlers: Vec<_> = dir.json("errors.jsonl")[3..].iter().map(|error| error["handler"].clone()).collect();
    assert_eq!(handlers, ["right", "left"]);
}
