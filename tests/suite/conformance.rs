//! Runs the functions of `tests/plugins/conformance/README.md`, and the regulator, in every language.

mod collections;
mod decimals;
mod kept_fields;
mod lookups;
mod loops;
mod named_inputs;
mod timers;

use serde_json::{Value, json};

use self::collections::{collections_are_exact_in_loops, collections_match_the_model};
use self::decimals::decimals_and_dates_are_exact;
use self::kept_fields::undeclared_fields_keep_their_text;
use self::lookups::{lookup_chains_and_fallbacks, lookup_requests_and_replies, redis_lookups, sql_lookups};
use self::loops::{chained_loop_matches_unchained_loop, the_regulator_hands_its_state_to_rust, the_regulator_is_exact};
use self::named_inputs::named_inputs_share_state;
use self::timers::{event_timers, wall_timers, windows};
use crate::harness::{Dir, Ran, wait_until};

#[derive(Clone, Copy)]
struct Language {
    /// Of its plugins' directories.
    suffix: &'static str,
    extension: &'static str,
}

/// For the tests of what only the host does.
const RUST: Language = Language { suffix: "", extension: "rs" };

/// Makes a module of all the tests for each language.
macro_rules! languages {
    ($($name:ident $suffix:literal $extension:literal),*) => {$(
        mod $name {
            languages!(@tests super::Language { suffix: $suffix, extension: $extension } =>
                types_come_back_unchanged, text_bytes_and_json, config, ports_and_keys, time_and_headers, tombstones,
                errors_and_traps_cost_one_record, a_loop_is_stopped, triggers, state_survives_failing_rows,
                controls_and_shared_state, state_survives_a_kill, event_timers, wall_timers, windows,
                lookup_chains_and_fallbacks, lookup_requests_and_replies, redis_lookups, sql_lookups,
                json_numbers_keep_their_values, clocks_and_random_numbers_are_real,
                chained_loop_matches_unchained_loop, the_regulator_is_exact,
                decimals_and_dates_are_exact, named_inputs_share_state, undeclared_fields_keep_their_text,
                collections_match_the_model, collections_are_exact_in_loops, the_regulator_hands_its_state_to_rust);
        }
    )*};
    (@tests $language:expr => $($test:ident),*) => {$(
        #[test]
        fn $test() {
            super::$test($language);
        }
    )*};
}

languages!(rust "" "rs", go "-go" "go", c "-c" "c", python "-python" "py", typescript "-typescript" "ts");

/// A job that reads `in.jsonl` through `steps`, the last of which is `last`. It writes `out.jsonl` and `errors.jsonl`.
fn job(language: Language, source: &str, steps: &str) -> Dir {
    let suffix = language.suffix;
    Dir::with_job(&format!(
        r#"
        plugins.p = "${{TEST_PLUGINS}}/conformance{suffix}"
        sinks.out = {{ type = "file", inputs = ["last"], path = "out.jsonl" }}
        sinks.rejects = {{ type = "file", inputs = ["last.errors"], path = "errors.jsonl" }}
        {steps}
        [sources.in]
        type = "file"
        path = "in.jsonl"
        {source}
        "#
    ))
}

fn step(name: &str, kind: &str, input: &str, function: &str, more: &str) -> String {
    format!("[steps.{name}]\ntype = '{kind}'\ninputs = ['{input}']\nfunction = 'p.{function}'\n{more}\n")
}

/// A job of converts in a row.
fn chain(language: Language, source: &str, functions: &[&str]) -> Dir {
    let mut names: Vec<_> = ["in"].iter().chain(functions).copied().collect();
    *names.last_mut().unwrap() = "last";
    let steps = names.windows(2).zip(functions).map(|(pair, function)| step(pair[1], "convert", pair[0], function, ""));
    job(language, source, &steps.collect::<String>())
}

fn lines(values: &[Value]) -> String {
    values.iter().map(|value| format!("{value}\n")).collect()
}

fn item(id: &str, n: i64) -> Value {
    json!({ "id": id, "n": n })
}

#[track_caller]
fn run(dir: &Dir, input: &[Value]) -> Ran {
    dir.write("in.jsonl", lines(input)).eddy("run job.toml").ok()
}

/// The outputs of a run that has no errors.
#[track_caller]
fn outputs(dir: &Dir, input: &[Value]) -> Vec<Value> {
    run(dir, input);
    assert_causes(dir, &[]);
    dir.json("out.jsonl")
}

#[track_caller]
fn assert_causes(dir: &Dir, expected: &[&str]) {
    let errors = dir.json("errors.jsonl");
    let causes: Vec<_> = errors.iter().map(|error| error["cause"].as_str().unwrap()).collect();
    let all_match = causes.iter().zip(expected).all(|(cause, expected)| cause.contains(expected));
    assert!(causes.len() == expected.len() && all_match, "expected {expected:?}, got {causes:?}");
}

fn types_come_back_unchanged(language: Language) {
    let full = json!({
        "flag": true, "signed": i64::MIN, "unsigned": u64::MAX, "number": 0.1, "text": "é 水 🌊 \u{0} \"\\\n",
        "blob": "AP+A", "at": "1969-12-31T23:59:59.999999Z", "any": {"a": [1, null, "<é>"]}, "maybe": "",
        "list": [i64::MAX, -1, 9_007_199_254_740_993_i64], "map": {"": 1e300, "ü": -2.5}, "points": [{"x": 1.5, "y": 5e-324}],
        "color": "green", "type": "odd",
    });
    let empty = json!({
        "flag": false, "signed": 0, "unsigned": 0, "number": 0.0, "text": "", "blob": "", "at": "1970-01-01T00:00:00Z",
        "any": null, "maybe": null, "list": [], "map": {}, "points": [], "color": "red", "type": "plain",
    });
    let mut large = full.clone();
    large["text"] = "水".repeat(700_000).into();
    large["list"] = (0..20_000).collect();
    let mut sparse = empty.clone();
    sparse.as_object_mut().unwrap().retain(|name, _| name != "maybe" && name != "type");
    sparse["undeclared"] = 1.into();

    let dir = chain(language, "", &["echo"]);
    let got = outputs(&dir, &[full.clone(), sparse, large.clone(), full.clone()]);
    assert_eq!([&got[0], &got[1], &got[3]], [&full, &empty, &full]);
    assert!(got.len() == 4 && got[2] == large, "the large record changed");

    let plugin = crate::harness::repo().join(format!("tests/plugins/conformance{}", language.suffix));
    assert!(dir.eddy("plugin inspect").arg(plugin).ok().stdout.contains("Gives its input back."));
}

fn text_bytes_and_json(language: Language) {
    let text = |functions: &[&str], input: &str| {
        let dir = chain(language, "format = 'text'", functions);
        dir.write("in.jsonl", input).eddy("run job.toml --set sinks.out.format=text").ok();
        assert_causes(&dir, &[]);
        dir.read("out.jsonl")
    };
    assert_eq!(text(&["upper"], "héllo 🌊\n\nz\n"), "HéLLO 🌊\n\nZ\n");
    assert_eq!(text(&["words"], "a  水 c\n\n d\n"), "a\n水\nc\nd\n");
    assert_eq!(text(&["reverse"], "abc\n\n"), "cba\n\n");

    let values = [json!({"a": [true, 2.5, "é"], "b": {}}), json!(null), json!("x")];
    assert_eq!(outputs(&chain(language, "", &["wrap"]), &values), values.map(|value| json!({ "got": value })));
}

fn json_numbers_keep_their_values(language: Language) {
    let literals = [
        "12345678901234567.89",
        "-0.1000000000000000000001",
        "0.1",
        "123456789012345678901234567890",
        "-9007199254740993",
        "18446744073709551615",
        "1e+400",
        "1e-400",
        "1.2345678901234567890123e+25",
    ];
    let nested = format!(r#"{{"a":[{}],"b":{{"c":0.1000000000000000000001,"d":0.1,"e":0}}}}"#, literals.join(","));
    let values = || literals.into_iter().chain([&*nested]);
    let dir = chain(language, "", &["wrap"]);
    dir.write("in.jsonl", values().map(|value| format!("{value}\n")).collect::<String>()).eddy("run job.toml").ok();
    assert_eq!(dir.read("out.jsonl"), values().map(|value| format!("{{\"got\":{value}}}\n")).collect::<String>());
}

fn clocks_and_random_numbers_are_real(language: Language) {
    let [first, second] = [(); 2].map(|()| {
        let start = jiff::Timestamp::now();
        let sample = outputs(&chain(language, "", &["sample_environment"]), &[json!(0)]).remove(0);
        let now: jiff::Timestamp = sample["now"].as_str().unwrap().parse().unwrap();
        assert!((start..jiff::Timestamp::now()).contains(&now), "{sample}");
        assert!(sample["elapsed_millis"].as_f64().unwrap() >= 29.0, "{sample}");
        sample
    });
    assert_ne!(first["random"], second["random"]);
}

#[test]
fn go_loads_time_zones() {
    let dir = chain(Language { suffix: "-go", extension: "go" }, "format = 'text'", &["get_local_hour"]);
    dir.write("in.jsonl", "America/New_York\nAsia/Tokyo\n").eddy("run job.toml").ok();
    assert_eq!(dir.json("out.jsonl"), [22, 11]);
}

fn config(language: Language) {
    let scale = |config: &str| job(language, "", &step("last", "convert", "in", "scale", config));
    assert_eq!(outputs(&scale("config = { factor = -3 }"), &[item("a", 2)]), [item("a", -6)]);
    assert_eq!(outputs(&scale("config = { offset = 1, factor = 3 }"), &[item("a", 2)]), [item("a", 7)]);
    scale("").write("in.jsonl", "").eddy("check job.toml").run().exits(2).says("factor");
}

fn ports_and_keys(language: Language) {
    let sink = "[sinks.negative]\ntype = 'file'\ninputs = ['last.negative']\npath = 'negative.txt'";
    let dir = job(language, "", &(step("last", "convert", "in", "route", "") + sink));
    let input = [item("a", 1), item("b", -1), item("c", 0), item("d", -2), item("e", 2)];
    assert_eq!(outputs(&dir, &input), [item("a", 1), item("e", 2)]);
    assert_eq!(dir.read("negative.txt"), "b\nd\n");

    let seen = |key| json!({ "key": key, "time": null, "header": null });
    let input = [item("é", 1), item("", 2)];
    assert_eq!(outputs(&chain(language, "key = 'n'", &["misbehave", "inspect"]), &input), [seen("1"), seen("2")]);
    assert_eq!(outputs(&chain(language, "key = 'n'", &["rekey", "inspect"]), &input), [seen("é"), seen("")]);
}

fn time_and_headers(language: Language) {
    let dir = chain(language, "", &["stamp", "misbehave", "inspect"]);
    let expected = [
        json!({ "key": "", "time": "1969-12-31T23:59:59Z", "header": "é" }),
        json!({ "key": "", "time": "2023-11-14T22:13:20Z", "header": "" }),
    ];
    assert_eq!(outputs(&dir, &[item("é", -1), item("", 1_700_000_000)]), expected);
}

fn tombstones(language: Language) {
    let input = [item("a", 1), item("b", -1), item("c", 1)];
    assert_eq!(outputs(&chain(language, "", &["bury", "exhume"]), &input), ["a", "tombstone", "c"]);

    let dir = chain(language, "", &["bury", "misbehave"]);
    run(&dir, &input);
    assert_causes(&dir, &["tombstone"]);
}

fn errors_and_traps_cost_one_record(language: Language) {
    let dir = chain(language, "", &["misbehave"]);
    let mut input: Vec<_> = (0..1000).map(|n| item("fine", n)).collect();
    for (n, id) in [(3, "log"), (200, "error"), (500, "panic")] {
        input[n] = item(id, n as i64);
    }
    run(&dir, &input).says("saw 3");
    assert_causes(&dir, &["refused 200", "gave up at 500"]);
    assert_causes(&dir, &["", &format!(".{}", language.extension)]);
    input.retain(|item| item["n"] != 200 && item["n"] != 500);
    assert_eq!(dir.json("out.jsonl"), input);
}

fn a_loop_is_stopped(language: Language) {
    let dir = chain(language, "", &["misbehave"]);
    dir.write("in.jsonl", lines(&[item("a", 1), item("spin", 2), item("b", 3)]));
    dir.eddy("run job.toml --set limits.plugin_time=500ms").ok();
    assert_causes(&dir, &["plugin_time"]);
    assert_eq!(dir.json("out.jsonl"), [item("a", 1), item("b", 3)]);
}

fn sum(key: &str, sum: i64) -> Value {
    json!({ "key": key, "sum": sum })
}

/// Each item for which the trigger fires flushes its key, which gives a record.
fn triggers(language: Language) {
    let feedback = r#"
        [feedback.large]
        from = "in"
        when = { function = "p.at_least", config = { limit = 10 } }
        to = "last"
        handler = "flush"
        delivery = "eventual"
        [sinks.undecided]
        type = "file"
        inputs = ["large.errors"]
        path = "undecided.jsonl"
        [sources.none]
        type = "file"
        path = "none.jsonl"
        key = "id"
        "#;
    let dir = job(language, "key = 'id'", &(step("last", "process", "none", "total", "") + feedback));
    dir.write("none.jsonl", "");
    let input = [item("a", 9), item("b", 10), item("error", 11), item("c", i64::MAX), item("d", -10)];
    assert_eq!(outputs(&dir, &input), [sum("b", 0), sum("c", 0)]);
    let undecided = dir.json("undecided.jsonl");
    assert!(undecided.len() == 1 && undecided[0]["cause"].to_string().contains("refused 11"), "{undecided:?}");
}

fn state_survives_failing_rows(language: Language) {
    let dir = job(language, "", &step("last", "process", "in", "total", ""));
    let big = 1 << 60;
    run(&dir, &[item("a", big), item("error", 10), item("a", 1), item("panic", 100), item("a", 2)]);
    assert_causes(&dir, &["refused 10", "gave up at 100"]);
    assert_eq!(dir.json("out.jsonl"), [sum("", big), sum("", big + 1), sum("", big + 3)]);
}

/// Each run reads only what was appended since the last, which puts the inputs in a definite order.
fn controls_and_shared_state(language: Language) {
    let handlers = ["set", "flush", "bonus"];
    let controls = handlers.map(|name| format!("{{ from = '{name}', handler = '{name}' }}")).join(", ");
    let sources = handlers.map(|name| format!("[sources.{name}]\ntype = 'file'\npath = '{name}.jsonl'\nkey = 'id'\n"));
    let steps = step("last", "process", "in", "total", &format!("controls = [{controls}]")) + &sources.concat();
    let dir = job(language, "key = 'id'", &steps);
    for name in handlers {
        dir.write(&format!("{name}.jsonl"), "");
    }
    for (file, items) in [
        ("in", vec![item("a", 1), item("b", 2)]),
        ("set", vec![item("a", 10)]),
        ("bonus", vec![item("x", 100), item("error", 5), item("y", 200)]),
        ("in", vec![item("a", 1), item("b", 2)]),
        ("flush", vec![item("b", 0)]),
    ] {
        dir.append(&format!("{file}.jsonl"), lines(&items));
        dir.eddy("run job.toml").ok();
    }
    assert_causes(&dir, &["refused 5"]);
    assert_eq!(dir.json("out.jsonl"), [sum("a", 1), sum("b", 2), sum("a", 311), sum("b", 304), sum("b", 4)]);
    assert_eq!(dir.eddy("state get job.toml last a").ok().json()[0]["state"], json!({ "sum": 11 }));
    dir.eddy("state get job.toml last b").run().exits(1);
}

fn state_survives_a_kill(language: Language) {
    let dir = job(language, "key = 'id'\nfollow = true", &step("last", "process", "in", "total", ""));
    dir.write("in.jsonl", lines(&[item("a", 1), item("b", 2), item("a", 3)]));
    let start = || dir.eddy("run job.toml --set checkpoint.interval=10ms").spawn();
    let mut running = start();
    running.until("the first rows are out", |_| dir.count_lines("out.jsonl") == 3);
    wait_until("the state is saved", || dir.eddy("state get job.toml last a").run().stdout.contains('4'));
    running.kill();

    dir.append("in.jsonl", lines(&[item("a", 5), item("b", 6)]));
    let mut running = start();
    running.until("the new rows are out", |_| dir.count_lines("out.jsonl") == 5);
    running.stop().ok();
    assert_eq!(dir.json("out.jsonl"), [sum("a", 1), sum("b", 2), sum("a", 4), sum("a", 9), sum("b", 8)]);
}
