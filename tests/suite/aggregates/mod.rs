//! Windows with `select` and `top`, and windows on processing time.

mod oracle;

use std::time::Duration;

use fastrand::Rng;
use serde_json::json;

use self::oracle::{create_job, generate_case, generate_events};
use crate::harness::{Dir, readings};

/// `window` has the step's settings, as lines of TOML. Records come from stdin, and `t` is their time in seconds.
fn create_window_job(window: &str) -> Dir {
    Dir::with_job(&format!(
        "sources.in = {{ type = 'stdin', time = {{ field = 't', format = 'unix-s' }} }}
         sinks.out = {{ type = 'stdout', inputs = ['result'] }}
         sinks.errors = {{ type = 'file', inputs = ['result.errors'], path = 'errors.jsonl' }}
         [steps.result]
         type = 'window'
         inputs = ['in']
         {window}"
    ))
}

#[test]
fn kills_and_spilling_change_no_byte() {
    let random = &mut Rng::with_seed(100);
    let cases: Vec<_> = (0..14).map(|_| generate_case(random)).collect();
    let (expected_dir, dir, input) = (create_job(&cases), create_job(&cases), generate_events(random, 1500));
    expected_dir.write("in.jsonl", &input).eddy("run job.toml").ok();
    let count_output_lines =
        || (0..cases.len()).map(|index| dir.count_lines(&format!("out{index}.jsonl"))).sum::<usize>();
    let command = "run job.toml --set checkpoint.interval=10ms --set state.memory=64KiB";
    for lines in input.split_inclusive('\n').collect::<Vec<_>>().chunks(150) {
        dir.append("in.jsonl", lines.concat());
        let line_count = count_output_lines();
        let options = format!("--workers {} --batch-size {}", random.usize(1..5), random.usize(1..30));
        let follow = "--set sources.strict.follow=true --set sources.tolerant.follow=true";
        let mut running = dir.eddy(&format!("{command} {options} {follow}")).spawn();
        running.until("the output grows", |_| count_output_lines() > line_count);
        std::thread::sleep(Duration::from_millis(random.u64(..80)));
        assert_eq!(running.kill().code, None);
    }
    dir.eddy(command).ok();
    for (index, case) in cases.iter().enumerate() {
        let file = format!("out{index}.jsonl");
        assert!(dir.read(&file) == expected_dir.read(&file), "{}", case.settings);
    }
}

#[test]
fn grouping_rows_by_pane_changes_no_float_sum() {
    let random = &mut Rng::with_seed(7);
    let create_row = |index: usize| {
        let time = (index as f64 / 100.0 - random.f64() * 3.0).max(0.0);
        format!("{}\n", json!({ "id": random.u8(..3), "t": time, "x": random.f64() * 1e9 / (1.0 + index as f64) }))
    };
    let input: String = (0..5000).map(create_row).collect();
    let dir = create_window_job(
        "key = 'id'\nsliding = { size = '4s', slide = '2s' }\nlate = 'drop'
         select = 'id, sum(x) as total, first(x) as first_x, count(*) as row_count'",
    );
    // A batch of one row is never grouped.
    let expected = dir.eddy("run job.toml --batch-size 1").feed(input.clone()).ok().json();
    assert_eq!(expected.len(), 26 * 3);
    assert_eq!(dir.eddy("run job.toml --fresh --batch-size 700").feed(input).ok().json(), expected);
}

#[test]
fn top_compares_keys_that_fire_in_several_micro_batches() {
    let dir = create_window_job(
        "key = 'id'\ntumbling = '10s'\nselect = 'id, count(*) as total'\ntop = { limit = 3, order_by = 'max(id % 250) desc' }",
    );
    let input: String = (0..2000).map(|id| format!("{}\n", json!({ "id": id % 1000, "t": id / 1000 * 10 }))).collect();
    // Ties go to the row whose text is first.
    let expected = [249, 499, 749, 249, 499, 749].map(|id| json!({ "id": id, "total": 1 }));
    assert_eq!(dir.eddy("run job.toml --workers 3 --batch-size 5").feed(input).ok().json(), expected);
}

#[test]
fn results_of_top_are_on_time_for_a_later_window() {
    let dir = create_window_job(
        "key = 'id'\ntumbling = '1s'\nselect = 'id, sum(n) as total'\ntop = { limit = 1, order_by = 'total desc' }
         [steps.wins]
         type = 'window'
         inputs = ['result']
         key = 'id'
         tumbling = '2s'
         select = 'id, count(*) as win_count, sum(total) as total'",
    );
    let input: String = (0..8).map(|n| format!("{}\n", json!({ "id": n % 2, "n": n, "t": n / 2 }))).collect();
    let rows = dir.eddy("run job.toml --set sinks.out.inputs=['wins']").feed(input).ok().json();
    assert_eq!(rows, [4, 12].map(|total| json!({ "id": 1, "win_count": 2, "total": total })));
}

#[test]
fn failing_argument_is_the_records_error_and_failing_result_is_the_windows() {
    let dir =
        create_window_job("key = 'id'\ntumbling = '10s'\nselect = 'id, sum(n) as total, 10 // count(ok) as share'");
    let input = [
        json!({ "id": "a", "t": 1, "n": 2, "ok": true }),
        json!({ "id": "a", "t": 2, "n": "two", "ok": true }),
        json!({ "id": "b", "t": 3, "n": 1 }),
        json!({ "id": "c", "t": 4, "n": i64::MAX, "ok": true }),
        json!({ "id": "c", "t": 25, "n": 1, "ok": true }),
        json!({ "id": "c", "t": 26, "n": i64::MAX, "ok": true }),
        json!({ "id": "a", "t": 5, "n": 1, "extra": "kept" }),
    ];
    let rows = dir.eddy("run job.toml").feed(input.each_ref().map(|row| format!("{row}\n")).concat()).ok().json();
    assert_eq!(
        rows,
        [json!({ "id": "a", "total": 2, "share": 10 }), json!({ "id": "c", "total": i64::MAX, "share": 10 })]
    );
    let errors = dir.json("errors.jsonl");
    assert_eq!(errors.len(), 4);
    for (error, cause) in errors.iter().zip(["cannot sum 'two'", "by zero", "it is late", "overflows"]) {
        assert!(error["cause"].as_str().unwrap().contains(cause), "{error}");
    }
    assert_eq!((&errors[0]["payload"], &errors[2]["payload"]), (&input[1], &input[6]));
    assert_eq!(errors[1]["payload"], json!([{ "key": "b" }, { "sum": 1 }, { "count": 0 }]));
}

#[test]
fn check_reports_invalid_selects() {
    for (window, message) in [
        ("select = 'site, count(*) as n'", "`site` is neither in an aggregate nor a part of the key"),
        ("select = 'sum(max(n)) as n'", "column 5: aggregates cannot be nested"),
        ("select = 'coutn(n) as n'", "`count`"),
        ("select = 'sum(distinct n) as n'", "`distinct` applies only to `count`"),
        ("select = 'sum(upper(id)) as n'", "`sum` takes numbers"),
        ("select = 'count(*) as total'\ntop = { limit = 1, order_by = 'totl' }", "`total`"),
        ("select = 'id'\ntop = { limit = 1, order_by = 'id' }\nearly = { expression = 'true' }", "an `early` result"),
        ("", "exactly one of `select` and `function`"),
    ] {
        create_window_job(&format!("key = 'id'\ntumbling = '1s'\n{window}"))
            .eddy("check job.toml")
            .run()
            .exits(2)
            .says(message);
    }
    let dir = create_window_job("session = '1s'\nselect = 'count(*) as n'\ntop = { limit = 1, order_by = 'n' }");
    dir.eddy("check job.toml").run().exits(2).says("`top` needs tumbling or sliding windows");
}

#[test]
fn state_shows_aggregates_and_rejects_an_edited_select() {
    let dir = create_window_job(
        "key = 'id'\ntumbling = '10s'\nselect = 'id, avg(n) as mean, count(distinct n) as kinds'\n[checkpoint]\ninterval = '10ms'",
    );
    let mut running = dir.eddy("run job.toml").spawn();
    running.send(
        [(1, 9), (11, 1), (12, 1), (13, 4)]
            .map(|(t, n)| format!("{}\n", json!({ "id": "a", "t": t, "n": n })))
            .concat(),
    );
    running.until("the first window closes", |running| !running.stdout().is_empty());
    running.stop().ok();
    let state = dir.eddy("state list job.toml").ok().json();
    assert_eq!(state.len(), 1);
    assert_eq!(state[0]["panes"][0]["records"], 3);
    assert_eq!(
        state[0]["panes"][0]["accumulators"],
        json!([[{ "key": "a" }, { "avg": 2.0 }, { "count_distinct": 2 }]])
    );

    let run_with = |select: &str| dir.eddy("run job.toml --set").arg(format!("steps.result.select={select}")).feed("");
    run_with("id, sum(n) as mean, count(distinct n) as kinds").exits(2).says("select_hash").says("Nothing was touched");
    let rows = run_with("id,  avg(n) as mean,\tcount(distinct n) as kinds").ok().json();
    assert_eq!(rows, [json!({ "id": "a", "mean": 2.0, "kinds": 2 })]);
}

#[test]
fn select_in_a_next_record_loop_controls_the_next_record() {
    let dir = Dir::with_job(
        "plugins.regulator = '${PLUGINS}/regulator'
         sources.in = { type = 'stdin', key = 'id', time = { field = 'ts', format = 'unix-ms' } }
         steps.adjust = { type = 'process', inputs = ['in'], function = 'regulator.adjust' }
         feedback.scale = { from = 'spread', convert = { expression = 'factor' }, to = 'adjust' }
         sinks.out = { type = 'stdout', inputs = ['adjust'] }
         [steps.spread]
         type = 'window'
         inputs = ['adjust']
         tumbling = '50ms'
         select = 'id, count(distinct seq) / 8 as factor'",
    );
    let input = readings(1000, 4, 1);
    let (mut windows, mut expected) = (std::collections::HashMap::new(), Vec::new());
    for (seq, reading) in crate::harness::json_lines(&input).iter().enumerate() {
        let (window, count, factor) = windows.entry(reading["id"].to_string()).or_insert((seq / 50, 0, 1.0));
        if *window != seq / 50 {
            (*window, *factor, *count) = (seq / 50, f64::from(*count) / 8.0, 0);
        }
        *count += 1;
        expected.push(*factor);
    }
    let rows = dir.eddy("run job.toml --workers 3").feed(input).ok().json();
    assert_eq!(rows.iter().map(|row| row["factor"].as_f64().unwrap()).collect::<Vec<_>>(), expected);
}

#[test]
fn processing_time_windows_close_on_the_wall_clock_and_at_the_end_of_input() {
    let dir = Dir::with_job(
        "sources.in = { type = 'stdin' }
         sinks.out = { type = 'stdout', inputs = ['short', 'long', 'best'] }
         checkpoint.interval = '10ms'
         steps.short = { type = 'window', inputs = ['in'], clock = 'processing-time', session = '20ms', select = 'sum(n) as short' }
         steps.long = { type = 'window', inputs = ['in'], clock = 'processing-time', session = '1day', select = 'sum(n) as long' }
         [steps.best]
         type = 'window'
         inputs = ['in']
         key = 'n'
         clock = 'processing-time'
         sliding = { size = '30ms', slide = '10ms' }
         select = 'n as best'
         top = { limit = 1, order_by = 'best' }",
    );
    let mut running = dir.eddy("run job.toml").spawn();
    running.send("{\"n\":1}\n");
    running.until("the short windows close", |running| running.stdout().lines().count() == 4);
    let mut rows = running.stop().ok().json();
    rows.sort_by_key(ToString::to_string);
    assert_eq!(rows, [json!({ "best": 1 }), json!({ "best": 1 }), json!({ "best": 1 }), json!({ "short": 1 })]);

    let mut rows = dir.eddy("run job.toml").feed("{\"n\":2}\n").ok().json();
    rows.sort_by_key(ToString::to_string);
    assert_eq!(rows[..3], [2, 2, 2].map(|best| json!({ "best": best })));
    assert_eq!(rows[3..], [json!({ "long": 3 }), json!({ "short": 2 })]);
}

#[test]
fn eddy_test_runs_a_select_with_top() {
    let dir = create_window_job(
        "key = 'id'\ntumbling = '1m'\nselect = 'id, count(*) as n'\ntop = { limit = 1, order_by = 'n desc' }",
    );
    let inputs = ["a", "b", "b"].map(|id| format!("{}\n", json!({ "id": id, "t": 1 }))).concat();
    dir.write(
        "job.test.toml",
        format!("[[case]]\nname = 'best'\ninputs.in = '''{inputs}'''\noutputs.out = '{{\"id\":\"b\",\"n\":2}}'"),
    );
    dir.eddy("test job.toml").ok();
}
