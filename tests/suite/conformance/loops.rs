//! Feedback loops: the function `bounce`, and the regulator.

use serde_json::{Value, json};

use super::{Language, job, lines, step};
use crate::feedback::read_node_metric;
use crate::harness::{Dir, readings, regulated};

/// The output, error records, state and counts of a loop, and how many records went round it inside the plugin. With
/// `is_split`, the trigger comes from a second instance of the plugin, which prevents chaining.
fn run_loop(language: Language, feedback: &str, items: &[Value], is_split: bool) -> ([String; 4], u64) {
    let steps = format!(
        "plugins.other = '${{TEST_PLUGINS}}/conformance{}'
         sinks.loop_errors = {{ type = 'file', inputs = ['back.errors'], path = 'loop-errors.jsonl' }}
         {}[feedback.back]
         from = 'last'
         to = 'last'
         {}",
        language.suffix,
        step("last", "process", "in", "bounce", ""),
        if is_split { feedback.replace("p.at_least", "other.at_least") } else { feedback.to_owned() },
    );
    let dir = job(language, "key = 'key'", &steps);
    dir.write("in.jsonl", lines(items)).eddy("run job.toml --batch-size 20 --report report.json").ok();
    let errors =
        (dir.read("errors.jsonl") + &dir.read("loop-errors.jsonl")).replace(dir.path("").to_str().unwrap(), "");
    let mut state: Vec<_> = dir.eddy("state list job.toml").ok().stdout.lines().map(str::to_owned).collect();
    state.sort();
    let counts =
        ["last", "back"].map(|node| ["in", "out", "controls", "errors"].map(|name| read_node_metric(&dir, node, name)));
    (
        [dir.read("out.jsonl"), errors, state.concat(), format!("{counts:?}")],
        read_node_metric(&dir, "back", "chained").as_u64().unwrap(),
    )
}

pub(super) fn chained_loop_matches_unchained_loop(language: Language) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut create_item = |id: &str, n: i64| json!({ "key": format!("k{}", random.u8(..3)), "id": id, "n": n });
    let mut items: Vec<_> = (0..400).map(|index| create_item("a", index * 7 % 75)).collect();
    let trigger = "when = { function = 'p.at_least', config.limit = 20 }";
    let with_convert = format!("{trigger}\nconvert = 'p.divide'");
    let assert_same = |feedback: &str, items: &[Value]| {
        let (chained, chained_count) = run_loop(language, feedback, items, false);
        assert_eq!((chained.clone(), 0), run_loop(language, feedback, items, true), "{feedback}");
        (chained[1].lines().count(), chained_count)
    };
    assert_eq!(assert_same(&with_convert, &items), (0, 400));

    // A control fails, a record fails, a record traps, and a record reaches `max_rounds`.
    for (index, id, n) in [(100, "a", 77), (150, "error", 1), (151, "panic", 1), (390, "a", 400)] {
        items[index] = create_item(id, n);
    }
    let (error_count, chained_count) = assert_same(&with_convert, &items[..380]);
    assert!(error_count == 3 && (100..380).contains(&chained_count), "{error_count} errors, {chained_count} chained");
    let (error_count, _) = assert_same(&format!("{with_convert}\nmax_rounds = 3"), &items[380..]);
    assert!(error_count > 0);

    // With no convert function, a picked record goes round until `max_rounds`.
    let items: Vec<_> = (0..60).map(|index| create_item("a", if index == 59 { 25 } else { index % 20 })).collect();
    let (error_count, chained_count) = assert_same(trigger, &items);
    assert!(error_count == 1 && chained_count >= 40, "{error_count} errors, {chained_count} chained");
}

/// The feedback job, with each of its three functions from the regulator with this suffix.
fn format_regulator_job([adjust, trigger, converter]: [&str; 3]) -> String {
    format!(
        r#"
        plugins.adjust = "${{PLUGINS}}/regulator{adjust}"
        plugins.trigger = "${{PLUGINS}}/regulator{trigger}"
        plugins.converter = "${{PLUGINS}}/regulator{converter}"
        sources.in = {{ type = "file", path = "in.jsonl", key = "id" }}
        steps.adjust = {{ type = "process", inputs = ["in"], function = "adjust.adjust" }}
        sinks.out = {{ type = "file", inputs = ["adjust"], path = "out.jsonl" }}
        [feedback.band]
        from = "adjust"
        when = {{ function = "trigger.out_of_band", config = {{ low = 40.0, high = 100.0 }} }}
        convert = {{ function = "converter.to_control", config = {{ high = 100.0 }} }}
        to = "adjust"
        "#
    )
}

fn assert_regulates(suffixes: [&str; 3]) {
    for keys in [1, 50] {
        let (dir, input) = (Dir::with_job(&format_regulator_job(suffixes)), readings(3000, keys, 1));
        dir.write("in.jsonl", &input).eddy("run job.toml").ok();
        assert!(dir.json("out.jsonl") == regulated(&input), "wrong output for {keys} keys");
    }
}

pub(super) fn the_regulator_is_exact(language: Language) {
    assert_regulates([language.suffix; 3]);
    let job =
        format_regulator_job([language.suffix; 3]).replace("trigger.", "adjust.").replace("converter.", "adjust.");
    let (dir, input) = (Dir::with_job(&job), readings(3000, 1, 1));
    dir.write("in.jsonl", &input).eddy("run job.toml --report report.json").ok();
    assert!(dir.json("out.jsonl") == regulated(&input) && read_node_metric(&dir, "band", "chained") == 3000);

    let dir = Dir::with_job(&format!(
        r#"
        plugins.p = "${{PLUGINS}}/regulator{}"
        sources.in = {{ type = "stdin", key = "id", time = {{ field = "ts", format = "unix-ms" }} }}
        steps.rows = {{ type = "convert", inputs = ["in"], function = "p.to_row" }}
        steps.stats = {{ type = "window", inputs = ["in"], function = "p.stats", tumbling = "10s" }}
        sinks.row_file = {{ type = "file", inputs = ["rows"], path = "rows.jsonl" }}
        sinks.stats_file = {{ type = "file", inputs = ["stats"], path = "stats.jsonl" }}
        "#,
        language.suffix
    ));
    let input = [(12_000, -2.5), (13_000, -7.5)];
    dir.eddy("run job.toml").feed(lines(&input.map(|(ts, value)| json!({ "id": "a", "ts": ts, "value": value })))).ok();
    assert_eq!(dir.json("rows.jsonl"), input.map(|(at, kpa)| json!({ "sensor": "a", "at": at, "kpa": kpa })));
    assert_eq!(dir.json("stats.jsonl"), [json!({ "id": "a", "start": 10_000, "count": 2, "max": -2.5 })]);
}

pub(super) fn the_regulator_hands_its_state_to_rust(language: Language) {
    let input = readings(600, 5, 2);
    let dir = Dir::new();
    let (first, second) = input.split_at(input.match_indices('\n').nth(299).unwrap().0 + 1);
    for (suffix, part, total) in [(language.suffix, first, 300), ("", second, 600)] {
        dir.write("job.toml", format_regulator_job([suffix; 3])).append("in.jsonl", part);
        let mut running = dir.eddy("run job.toml --set sources.in.follow=true").spawn();
        running.until("the rows are out", |_| dir.count_lines("out.jsonl") == total);
        let ran = running.stop().ok();
        if total == 600 {
            ran.says("resuming");
        }
    }
    assert!(dir.json("out.jsonl") == regulated(&input));
}

#[test]
fn one_loop_mixes_three_languages() {
    assert_regulates(["-go", "-c", ""]);
}
