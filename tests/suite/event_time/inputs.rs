//! Several sources, control streams and lookups upstream of timers.

use super::{UNIX_TIME, create_events, create_job};
use crate::harness::Dir;
use crate::lookups::mock::Mock;

const TIMER_STEP: &str = "type = 'process', function = 'timing.collect_until_timer'";

fn create_source(name: &str, settings: &str) -> String {
    format!("sources.{name} = {{ type = 'file', path = '{name}.jsonl', key = 'id', {settings} }}\n")
}

fn create_timer_job(sources: &str, step: &str) -> Dir {
    create_job(&format!(
        "{sources}steps.timer = {{ {TIMER_STEP}, {step} }}
         sinks.out = {{ type = 'file', inputs = ['timer'], path = 'out.jsonl' }}"
    ))
}

fn run_fresh(dir: &Dir, options: &str) -> String {
    dir.eddy(&format!("run job.toml --fresh {options}")).ok();
    dir.read("out.jsonl")
}

#[test]
fn sorted_files_give_the_output_of_one_merged_file() {
    let merged = create_timer_job(&create_source("all", UNIX_TIME), "inputs = ['all']");
    let expected = run_fresh(merged.write("all.jsonl", create_events(0..3000)), "");
    assert!(expected.lines().count() > 700);
    let sources = ["dense", "sparse", "empty"].map(|name| create_source(name, UNIX_TIME));
    for (table_order, options) in [([0, 1, 2], ""), ([2, 1, 0], "--batch-size 7 --workers 3")] {
        let sources = table_order.map(|index| sources[index].clone()).concat();
        let dir = create_timer_job(&sources, "inputs = ['dense', 'sparse', 'empty']");
        let is_sparse = |second: &i64| second % 97 < 2 && *second < 2000;
        dir.write("dense.jsonl", create_events((0..3000).filter(|second| !is_sparse(second))));
        dir.write("sparse.jsonl", create_events((0..3000).filter(is_sparse))).write("empty.jsonl", "");
        assert_eq!(run_fresh(&dir, options), expected);
    }
}

#[test]
fn timed_controls_apply_in_event_time_order_and_untimed_controls_first() {
    for (control_time, expected) in [(UNIX_TIME, [0, 3, 6, 1005, 9]), ("", [1005, 0, 3, 6, 9])] {
        let sources =
            create_source("controls", control_time).replace(",  }", " }") + &create_source("records", UNIX_TIME);
        let dir = create_timer_job(&sources, "inputs = ['records'], controls = ['controls']");
        dir.write("records.jsonl", create_events([0, 3, 6, 9]))
            .write("controls.jsonl", r#"{"id":"k0","seq":1005,"t":7}"#);
        // A control that comes first leaves the timer unset, so the state shows the order.
        dir.eddy("run job.toml").ok();
        let mut results = dir.json("out.jsonl");
        results.extend(dir.eddy("state list job.toml").ok().json().iter().map(|key| key["state"].clone()));
        assert_eq!(results[0]["seqs"], serde_json::json!(expected));
    }
}

#[test]
fn followed_control_stream_does_not_hold_the_watermark() {
    let sources =
        create_source("controls", &format!("follow = true, {UNIX_TIME}")) + &create_source("records", UNIX_TIME);
    let dir = create_timer_job(&sources, "inputs = ['records'], controls = ['controls']");
    dir.write("records.jsonl", create_events([0, 3, 12, 15]))
        .write("controls.jsonl", "{\"id\":\"k0\",\"seq\":99,\"t\":1}\n");
    let mut running = dir.eddy("run job.toml").spawn();
    running.until("the timer fires", |_| dir.count_lines("out.jsonl") == 1);
    running.stop().ok();
    assert_eq!(dir.json("out.jsonl")[0]["seqs"], serde_json::json!([0, 99, 3]));
}

/// `check` feeds a timer, and is also bypassed on the way to both sinks.
fn create_check_job(check: &str) -> Dir {
    let dir = create_job(&format!(
        "checkpoint.interval = '20ms'
         {}steps.timer = {{ {TIMER_STEP}, inputs = ['check'] }}
         sinks.out = {{ type = 'file', inputs = ['timer', 'in', 'check'], path = 'out.jsonl' }}
         sinks.errors = {{ type = 'file', inputs = ['check.errors', 'in.errors'], path = 'errors.jsonl' }}
         [steps.check]
         inputs = ['in']
         {check}",
        create_source("in", UNIX_TIME)
    ));
    dir.write(
        "in.jsonl",
        (0..20).map(|block| create_events(block * 100..block * 100 + 100) + "not json\n").collect::<String>(),
    );
    dir
}

#[test]
fn ordered_lookup_gives_the_bytes_of_a_convert_step_across_kills() {
    let read_outputs =
        |dir: &Dir| [dir.read("out.jsonl"), dir.read("errors.jsonl").replace(dir.path("").to_str().unwrap(), "")];
    let converted = create_check_job("type = 'convert'\nfunction = 'timing.check'");
    converted.eddy("run job.toml").ok();
    assert_eq!(converted.count_lines("errors.jsonl"), 60);

    let service = Mock::new(|request| request.echo().after(request.number() * 7 % 5));
    let dir = create_check_job(&format!(
        "type = 'lookup'\nfunction = 'timing.check_remotely'\ncapacity = 8\n{}",
        service.table("")
    ));
    for request_count in [500, 1200] {
        let mut running = dir.eddy("run job.toml").spawn();
        running.until("requests are in flight", |_| service.requests() >= request_count);
        running.kill();
    }
    dir.eddy("run job.toml --report report.json").ok();
    assert!(read_outputs(&dir) == read_outputs(&converted));

    dir.eddy("run job.toml --fresh --report report.json").ok();
    let count_output = |node| crate::feedback::read_node_metric(&dir, node, "out");
    assert_eq!([count_output("in"), count_output("check")], [2000, 1920], "deferred rows are counted once");
}

#[test]
fn upgrade_that_would_lose_deferred_records_is_rejected() {
    let service = Mock::new(|_| crate::lookups::mock::Act::never());
    let dir = create_check_job(&format!("type = 'lookup'\nfunction = 'timing.check_remotely'\n{}", service.table("")));
    let mut running = dir.eddy("run job.toml --set limits.stop_time=2s").spawn();
    running.until("a request is in flight", |_| service.requests() > 0);
    running.stop().ok();
    dir.eddy("run job.toml --set steps.check.order=unordered").run().exits(2).says("waiting for `check`");
    let rerouted = "--set steps.extra={type='convert',inputs=['in']} --set sinks.out.inputs=['timer','extra','check']";
    dir.eddy(&format!("run job.toml {rerouted}")).run().exits(2).says("their path to `out` has changed");
}
