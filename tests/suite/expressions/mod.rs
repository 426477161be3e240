//! SQL expressions in jobs: `where`, `select`, expression functions, keys and schemas.

mod diagnostics;
mod keys;
mod plugin_calls;
mod schemas;
mod versus_duckdb;

use serde_json::{Value, json};

use crate::crashes::kill_repeatedly;
use crate::feedback::{REGULATOR, column};
use crate::harness::{Dir, readings, regulated, repo};

/// The settings of the regulator's loop, as expressions.
pub const FEEDBACK_EXPRESSIONS: [&str; 2] = [
    "when = { expression = 'value > 100 or (value < 40 and factor < 1)' }",
    "convert = { expression = 'case when value > 100 then factor * 0.9 else least(factor * 1.1, 1.0) end' }",
];

/// Returns a job of one convert step, whose input and step have these settings.
fn create_job(source_settings: &str, step_settings: &str) -> Dir {
    Dir::with_job(&format!(
        "[sources.in]\ntype = 'stdin'\n{source_settings}\n\
         [steps.step]\ntype = 'convert'\ninputs = ['in']\n{step_settings}\n\
         [sinks.out]\ntype = 'stdout'\ninputs = ['step']\n\
         [sinks.errors]\ntype = 'file'\ninputs = ['in.errors', 'step.errors']\npath = 'errors.jsonl'\n"
    ))
}

/// Returns the output, and the cause of each error record.
#[track_caller]
fn run_step(source_settings: &str, step_settings: &str, input: &str) -> (String, Vec<String>) {
    let dir = create_job(source_settings, step_settings);
    let output = dir.eddy("run job.toml").feed(input).ok().stdout;
    (output, dir.json("errors.jsonl").iter().map(|error| error["cause"].as_str().unwrap().to_owned()).collect())
}

#[test]
fn select_copies_fields_as_written_and_reads_nested_ones() {
    let input = r#"{"n":1.50,"big":18446744073709551615,"user":{"name":"A\u00e9","tags":["x","y"]},"a b":true}"#;
    for (select, expected) in [
        ("n, big, missing, \"a b\"", r#"{"n":1.50,"big":18446744073709551615,"missing":null,"a b":true}"#),
        ("user.name, upper(user.name) as u, user.tags[-1] as t", r#"{"name":"A\u00e9","u":"AÉ","t":"y"}"#),
        ("* exclude (user, big), n * 2 as n", r#"{"a b":true,"n":3.0}"#),
        ("user.* exclude name, n", r#"{"tags":["x","y"],"n":1.50}"#),
        ("{id: big, parts: [n, null]} as o, n.x.y", r#"{"o":{"id":18446744073709551615,"parts":[1.5,null]},"y":null}"#),
        ("*", input),
    ] {
        assert_eq!(run_step("", &format!("select = '{select}'"), input), (format!("{expected}\n"), vec![]));
    }
}

#[test]
fn where_alone_passes_records_unchanged_in_any_format() {
    let json = "{ \"a\": 1 }\n{ \"a\": 2 }\n{}\n";
    assert_eq!(run_step("", "where = 'a > 1'", json).0, "{ \"a\": 2 }\n");
    let csv = run_step("format = 'csv'", "where = 'unit_price > 9'", "Unit Price,b\n10,x\n9,y\n,z\n").0;
    assert_eq!(csv, "{\"Unit Price\":\"10\",\"b\":\"x\"}\n");
    let text = run_step("format = 'text'", "where = \"record_value() like '%ERROR%'\"", "an ERROR\nfine\n").0;
    assert_eq!(text, "an ERROR\n");
}

#[test]
fn failed_evaluation_is_that_records_error_and_can_be_replayed() {
    let input = ["6, \"b\":3", "1, \"b\":0", "9223372036854775807, \"b\":1", "\"x\", \"b\":1", "8, \"b\":4"];
    let input = input.map(|fields| format!("{{\"a\":{fields}}}\n")).concat() + "[1]\n";
    let (output, errors) = run_step("", "select = 'a::bigint * 2 // b as c'", &input);
    assert_eq!(output, "{\"c\":4}\n{\"c\":4}\n");
    let expected_errors = [
        "field `c`: division by zero in 2 // 0",
        "field `c`: overflow in 9223372036854775807 * 2",
        "field `c`: cannot cast 'x' to bigint",
        "expected an object, found [1]",
    ];
    assert_eq!(errors, expected_errors);
    let (_, errors) = run_step("", "select = \"repeat('ab', n) as c\"", "{\"n\":9223372036854775807}");
    assert_eq!(errors, ["field `c`: `repeat`: the row's computed values exceed 64 MiB"]);

    let dir = create_job("", "select = '1 // b as c'");
    dir.eddy("run job.toml").feed("{\"a\":5,\"b\":0}").ok();
    dir.write("failed.jsonl", dir.read("errors.jsonl"));
    assert_eq!(dir.eddy("replay job.toml failed.jsonl --set steps.step.select=a").ok().stdout, "{\"a\":5}\n");
}

#[test]
fn feedback_expressions_give_the_plugins_bytes_across_workers_and_kills() {
    let (reference, input) = (Dir::with_job(REGULATOR), readings(6000, 20, 1));
    reference.write("in.jsonl", &input).eddy("run job.toml").ok();
    assert!(reference.json("out.jsonl") == regulated(&input));

    let is_replaced = |line: &&str| line.starts_with("when") || line.starts_with("convert");
    let job = REGULATOR.lines().filter(|line| !is_replaced(line)).collect::<Vec<_>>().join("\n");
    let job = job.replace("to = \"adjust\"", &format!("to = \"adjust\"\n{}", FEEDBACK_EXPRESSIONS.join("\n")));
    // The `select` is inside the loop, and changes nothing.
    let job =
        job.replace("from = \"adjust\"", "from = \"copy\"").replace("inputs = [\"adjust\"]", "inputs = [\"copy\"]")
            + "\n[steps.copy]\ntype = 'convert'\ninputs = ['adjust']\nwhere = 'seq >= 0'\nselect = '*'\n";
    let dir = Dir::with_job(&job);
    kill_repeatedly(&dir, &input, 6, "");
    assert!(dir.read("out.jsonl") == reference.read("out.jsonl"));
}

#[test]
fn expressions_trigger_early_windows_and_buffer_flushes() {
    let dir = Dir::with_job(
        r#"
        plugins.regulator = "${PLUGINS}/regulator"
        sources.in = { type = "stdin", key = "id", time = { field = "value", format = "unix-s" } }
        steps.stats = { type = "window", inputs = ["in"], function = "regulator.stats", tumbling = "1h", early = { expression = "value > 100" } }
        sinks.out = { type = "stdout", inputs = ["stats"], buffer = { max_wait = "1h", when = { expression = "max > 100" } } }
        "#,
    );
    let mut running = dir.eddy("run job.toml").spawn();
    running.send("{\"id\":\"a\",\"value\":1}\n{\"id\":\"a\",\"value\":101}\n");
    running.until("the early result is flushed", |running| running.stdout().contains("\"count\":2"));
    running.finish().ok();
}

#[test]
fn plugin_function_is_called_only_for_the_rows_that_reach_it() {
    let dir = Dir::with_job(
        r#"
        plugins = { regulator = "${PLUGINS}/regulator", faulty = "${TEST_PLUGINS}/faulty" }
        sources.in = { type = "stdin" }
        sinks.out = { type = "stdout", inputs = ["step"] }
        sinks.errors = { type = "file", inputs = ["step.errors"], path = "errors.jsonl" }
        [steps.step]
        type = "convert"
        inputs = ["in"]
        where = "regulator.out_of_band({id: id, seq: seq, value: value, factor: 1}, {low: 0, high: 10})"
        select = """
            regulator.to_row(*).kpa * 2 as doubled,
            case when seq <> 2 then faulty.panic(record_value(), {at: 2}).seq end as guarded,
            faulty.panic(faulty.fail(record_value(), {at: 3}), {at: 4}).seq as nested,
            try(faulty.fail(record_value(), {at: 5}).seq) as tried
        """
        "#,
    );
    let input: String =
        (0..6).map(|seq| format!("{}\n", json!({ "id": "a", "seq": seq, "ts": 0, "value": seq * 20 }))).collect();
    let expected = [
        json!({ "doubled": 40.0, "guarded": 1, "nested": 1, "tried": 1 }),
        json!({ "doubled": 80.0, "guarded": null, "nested": 2, "tried": 2 }),
        json!({ "doubled": 200.0, "guarded": 5, "nested": 5, "tried": null }),
    ];
    assert_eq!(dir.eddy("run job.toml").feed(input).ok().json(), expected);
    let failed: Vec<Value> = dir.json("errors.jsonl").iter().map(|error| error["payload"].clone()).collect();
    assert_eq!(column(&failed, "seq"), json!([3, 4]));
}

#[test]
fn record_metadata_and_schemas_work_under_eddy_test() {
    let dir = Dir::with_job(
        r#"
        sources.in = { type = "kafka", brokers = "${UNSET}", topics = ["t"], schema = { n = "double" } }
        sinks.out = { type = "stdout", inputs = ["step"] }
        [steps.step]
        type = "convert"
        inputs = ["in"]
        select = "*, record_key() as k, record_time() + interval 1 day as t, record_header('origin') as o, record_headers() as h"
        "#,
    );
    let case = r#"
        [[case]]
        name = "metadata"
        inputs.in.messages = [{ key = "a", value = '{"n":1,"x":2}', time = "2024-05-31T14:30:00Z", headers = { origin = "web" } }]
        outputs.out = '{"n":1,"k":"a","t":"2024-06-01T14:30:00Z","o":"web","h":{"origin":"web"}}'
    "#;
    assert!(dir.write("job.test.toml", case).eddy("test job.toml").ok().stdout.ends_with("1 passed, 0 failed\n"));
}

#[test]
fn manual_example_gives_its_documented_output_with_no_plugin_cache() {
    let page = std::fs::read_to_string(repo().join("docs/expressions.md")).unwrap();
    let blocks: Vec<_> = page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap().1).collect();
    let dir = Dir::with_job(blocks[0]);
    let ran = dir.eddy("run job.toml").env("XDG_CACHE_HOME", dir.path("cache")).feed(blocks[1]).ok();
    assert_eq!(ran.stdout, blocks[2]);
    assert!(!dir.path("cache").exists());
}
