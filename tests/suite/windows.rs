//! Event time in a live job. `simulation/windows.rs` checks what each kind of window holds.

use serde_json::json;

use crate::feedback::{column, read_node_metric};
use crate::harness::{Dir, Running, repo};

const JOB: &str = r#"
plugins.graphs = "${TEST_PLUGINS}/graphs"
plugins.c = "${TEST_PLUGINS}/conformance"
sources.in = { type = "stdin", key = "id", time = { field = "t", format = "unix-s" } }
steps.tally = { type = "window", inputs = ["in"], function = "graphs.tally", tumbling = "10s" }
sinks.out = { type = "file", inputs = ["tally"], path = "out.jsonl" }
"#;

const ERRORS: &str = "--set sinks.errors={type='file',inputs=['in.errors','tally.errors'],path='errors.jsonl'}";

fn at(times: &[i64]) -> String {
    times.iter().map(|t| format!("{}\n", json!({ "id": 1, "t": t, "laps": 20, "n": 0 }))).collect()
}

fn counts(dir: &Dir) -> serde_json::Value {
    column(&dir.json("out.jsonl"), "count")
}

fn until_results(running: &mut Running, dir: &Dir, results: usize) {
    running.until("the windows close", |_| dir.count_lines("out.jsonl") == results);
}

#[test]
fn a_stop_keeps_windows_open_and_the_end_of_input_closes_them() {
    let dir = Dir::with_job(JOB);
    let mut running = dir.eddy("run job.toml").spawn();
    running.send(at(&[1, 2, 11]));
    until_results(&mut running, &dir, 1);
    running.stop().ok();
    assert_eq!(dir.eddy("state get job.toml tally 1").ok().json()[0]["panes"][0]["start"], "1970-01-01T00:00:10Z");
    dir.eddy("run job.toml").feed(at(&[12, 13, 25])).ok();
    assert_eq!(counts(&dir), json!([2, 3, 1]));

    // No window gives a second result when more input comes later.
    dir.eddy("run job.toml").feed(at(&[26])).exits(1).says("it is late");
}

#[test]
fn a_late_record_goes_to_late_or_errors_or_is_dropped() {
    let dir = Dir::with_job(JOB);
    let run = |settings: &str| {
        dir.eddy(&format!("run job.toml --fresh --report report.json {settings}")).feed(at(&[1, 12, 3]))
    };
    run("").exits(1).says("line 3").says("tally.late");
    run(ERRORS).ok();
    assert_eq!(dir.json("errors.jsonl")[0]["payload"]["t"], 3);
    run("--set sinks.late={type='file',inputs=['tally.late'],path='late.jsonl'}").ok();
    assert_eq!(dir.read("late.jsonl"), at(&[3]));
    run("--set steps.tally.late=drop").ok();
    assert_eq!((counts(&dir), read_node_metric(&dir, "tally", "dropped")), (json!([1, 1]), json!(1)));
    run("--set sources.in.time.out_of_order=5s").ok();
    assert_eq!(counts(&dir), json!([2, 1]));
}

#[test]
fn a_bad_or_absurd_time_costs_only_its_own_record() {
    let dir = Dir::with_job(JOB);
    let unreadable = "{\"id\":1}\n{\"id\":1,\"t\":\"noon\"}\n";
    let input = at(&[1_000_000_000, 1, 2]) + unreadable + &at(&[99_999_999_999, 3, 1_000_000_000, 4, 11]);
    dir.eddy(&format!("run job.toml {ERRORS}")).feed(input).ok().says("far ahead");
    assert_eq!(counts(&dir), json!([4, 1, 2]));
    let causes = column(&dir.json("errors.jsonl"), "cause").to_string();
    assert!(
        dir.count_lines("errors.jsonl") == 3
            && ["missing", "unreadable", "in the future"].iter().all(|cause| causes.contains(cause))
    );
}

#[test]
fn times_may_have_a_pattern_and_a_zone_and_come_from_a_later_step() {
    let dir = Dir::with_job(
        r#"
        plugins.c = "${TEST_PLUGINS}/conformance"
        sources.in.type = "stdin"
        steps.timed = { type = "convert", inputs = ["in"], time = { field = "at", format = "%d/%m/%Y %H:%M", zone = "Europe/Paris" } }
        steps.hours = { type = "window", inputs = ["timed"], function = "c.collect", tumbling = "1h" }
        sinks.out = { type = "stdout", inputs = ["hours"] }
        "#,
    );
    let rows = dir.eddy("run job.toml").feed("{\"id\":\"a\",\"n\":1,\"at\":\"01/07/2024 12:30\"}\n").ok().json();
    assert_eq!(column(&rows, "start"), json!(["2024-07-01T10:00:00Z"]));
}

#[test]
fn a_quiet_input_still_closes_windows() {
    let dir = Dir::with_job(JOB);
    let mut running = dir.eddy("run job.toml --set sources.in.time.idle=50ms --set steps.tally.tumbling=200ms").spawn();
    running.send(at(&[1]));
    until_results(&mut running, &dir, 1);
}

#[test]
fn a_branch_that_emits_nothing_holds_no_window_open() {
    let dir = Dir::with_job(&format!(
        "{JOB}steps.none = {{ type = 'convert', inputs = ['in'], function = 'graphs.finished' }}"
    ));
    let mut running = dir.eddy("run job.toml --set steps.tally.inputs=['in','none']").spawn();
    running.send(at(&[1, 2, 11]));
    until_results(&mut running, &dir, 1);
    assert_eq!(counts(&dir), json!([2]));
}

#[test]
fn a_window_waits_for_the_slower_of_two_inputs() {
    let other = "sources.other = { type = 'file', path = 'other.jsonl', key = 'id', time = { field = 't', format = 'unix-s' } }";
    let dir = Dir::with_job(&format!(
        "{JOB}{other}\nsinks.seen = {{ type = 'file', inputs = ['other'], path = 'seen.jsonl' }}"
    ));
    let mut running =
        dir.write("other.jsonl", at(&[1, 15, 35])).eddy("run job.toml --set steps.tally.inputs=['in','other']").spawn();
    running.until("the file is read", |_| dir.count_lines("seen.jsonl") == 3);
    running.send(at(&[2, 16]));
    until_results(&mut running, &dir, 1);
    running.finish().ok();
    assert_eq!(counts(&dir), json!([2, 2, 1]));
}

#[test]
fn windows_after_a_loop_close_while_input_is_live_and_circling_records_are_not_late() {
    let circle = "steps.count = { type = 'process', inputs = ['in'], function = 'graphs.counter' }
                  feedback.round = { from = 'count', when = 'graphs.has_laps', convert = 'graphs.lap', to = 'count' }";
    for delivery in ["next-record", "eventual"] {
        let dir = Dir::with_job(&format!("{JOB}{circle}"));
        let settings =
            format!("--batch-size 1 --set steps.tally.inputs=['count'] --set feedback.round.delivery={delivery}");
        let mut running = dir.eddy(&format!("run job.toml {settings}")).spawn();
        running.send(at(&[1, 2, 11, 21]));
        until_results(&mut running, &dir, 2);
        running.finish().ok();
        assert_eq!(counts(&dir), json!([42, 21, 21]));
    }
}

#[test]
fn a_wall_clock_timer_outlives_a_kill() {
    let dir = Dir::with_job(JOB);
    let alarm = "run job.toml --set checkpoint.interval=10ms --set steps.tally={type='process',inputs=['in'],function='c.alarm',config.wall=true}";
    let mut running = dir.eddy(alarm).spawn();
    running.send("{\"id\":\"soon\",\"t\":1,\"n\":1500}\n{\"id\":\"never\",\"t\":1,\"n\":86400000}\n");
    running.until("a timer is saved", |_| {
        dir.eddy("state get job.toml tally never").run().stdout.contains("\"clock\":\"wall\"")
    });
    running.kill();
    let mut running = dir.eddy(alarm).spawn();
    until_results(&mut running, &dir, 1);
    running.stop().ok();
    assert_eq!(column(&dir.json("out.jsonl"), "key"), json!(["soon"]));
}

#[test]
fn the_rate_limit_example_throttles_only_the_tenant_that_fails_and_is_not_pinned() {
    let rows = Dir::new().eddy("run").arg(repo().join("examples/rate-limit/job.toml")).ok().json();
    let shares = |tenant: &str| {
        rows.iter().filter(|row| row["tenant"] == tenant).map(|row| row["share"].as_f64().unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(shares("shop")[3..7], [1.0, 0.5, 0.25, 0.125]);
    assert_eq!(shares("shop").last(), Some(&1.0));
    assert!([shares("clinic"), shares("blog")].concat().iter().all(|&share| share == 1.0));
}
