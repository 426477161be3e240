//! Joins and deduplication inside a `next-record` loop.

use serde_json::{Value, json};

use super::{TIME, format_lines, sort_rows};
use crate::duckdb::query_duckdb;
use crate::harness::{Dir, json_lines, readings, regulated};

const START_MS: u64 = 1_700_000_000_000;
const SETTINGS: [&str; 3] = ["--workers 1", "--workers 3 --batch-size 7", "--batch-size 300 --set state.memory=4KiB"];

/// The regulator's loop, with the step `inner` between its process step and its feedback node.
fn create_loop_job(inner_step: &str) -> String {
    format!(
        r#"plugins.regulator = "${{PLUGINS}}/regulator"
        sources.readings = {{ type = "file", path = "readings.jsonl", key = "id", {TIME} }}
        sources.marks = {{ type = "file", path = "marks.jsonl", {TIME} }}
        steps.adjust = {{ type = "process", inputs = ["readings"], function = "regulator.adjust" }}
        sinks.adjusted = {{ type = "file", inputs = ["adjust"], path = "adjusted.jsonl" }}
        sinks.out = {{ type = "file", inputs = ["inner"], path = "out.jsonl" }}
        sinks.unused = {{ type = "discard", inputs = ["marks"] }}
        [feedback.band]
        from = "inner"
        when = {{ function = "regulator.out_of_band", config = {{ low = 40.0, high = 100.0 }} }}
        convert = {{ function = "regulator.to_control", config = {{ high = 100.0 }} }}
        to = "adjust"
        [steps.inner]
        {inner_step}"#
    )
}

/// Runs the job with each of `SETTINGS`, and checks that the output is the same.
fn run_with_each_setting(dir: &Dir) {
    let outputs = SETTINGS.map(|settings| {
        dir.eddy(&format!("run job.toml --fresh {settings}")).ok();
        dir.read("out.jsonl")
    });
    assert!(outputs.iter().all(|output| *output == outputs[0]));
}

/// Readings are a millisecond apart, so a left join emits each before the next arrives, and the loop's result is unchanged.
#[test]
fn join_inside_a_loop_applies_each_control_before_the_next_record() {
    let (input, mut random) = (readings(800, 4, 3), fastrand::Rng::with_seed(3));
    let create_mark = |index: u64| json!({ "sensor": format!("sensor-{:05}", random.u8(..4)), "ts": START_MS + 5 * index, "mark": index });
    let marks = format_lines((0..160).map(create_mark));
    let time = format!("{START_MS} + l.seq");
    for (condition, join) in [
        ("as_of = true", format!("asof left join 'marks.jsonl' r on l.id = r.sensor and {time} >= r.ts")),
        (
            "interval = { before = '25ms' }",
            format!("left join 'marks.jsonl' r on l.id = r.sensor and r.ts between {time} - 25 and {time}"),
        ),
    ] {
        let dir = Dir::with_job(&create_loop_job(&format!(
            "type = 'join'\nkind = 'left'\n{condition}\nselect = 'adjust.*, marks.mark'
            left = {{ input = 'adjust' }}\nright = {{ input = 'marks', key = 'sensor' }}"
        )));
        dir.write("readings.jsonl", &input).write("marks.jsonl", &marks);
        run_with_each_setting(&dir);
        assert!(dir.json("adjusted.jsonl") == regulated(&input), "{condition}");
        let expected = query_duckdb(&dir, &[format!("select l.seq, r.mark from 'adjusted.jsonl' l {join}")]).remove(0);
        let actual = dir.json("out.jsonl").into_iter().map(|row| json!({ "seq": row["seq"], "mark": row["mark"] }));
        assert!(sort_rows(actual) == sort_rows(expected), "{condition}");
    }
}

#[test]
fn deduplicate_inside_a_loop_passes_one_record_for_each_horizon() {
    let input = readings(1200, 4, 4);
    let dir = Dir::with_job(&create_loop_job("type = 'deduplicate'\ninputs = ['adjust']\nhorizon = '9ms'"));
    dir.write("readings.jsonl", &input).write("marks.jsonl", "");
    run_with_each_setting(&dir);

    let mut suppressed_until = std::collections::HashMap::new();
    let has_passed = |reading: &Value| {
        let (seq, until) =
            (reading["seq"].as_u64().unwrap(), suppressed_until.entry(reading["id"].clone()).or_default());
        (seq >= *until).then(|| *until = seq + 9).is_some()
    };
    let passed = format_lines(json_lines(&input).into_iter().filter(has_passed));
    assert!(dir.json("out.jsonl") == regulated(&passed));
}
