//! State: upgrades, TTL, the quota, `eddy state` and `eddy replay`.

pub mod collections;
pub mod migration;
mod spilling;

use serde_json::json;

use crate::feedback::{column, tokens};
use crate::harness::{Dir, wait_until};
use crate::reruns::assert_rejected;

const COUNTER: &str = r#"
plugins.graphs = "${TEST_PLUGINS}/graphs"
sources.tokens = { type = "stdin", key = "id" }
steps.count = { type = "process", inputs = ["tokens"], function = "graphs.counter" }
sinks.out = { type = "file", inputs = ["count"], path = "out.jsonl" }
"#;

/// Key 0 has two visits, and key 1 one.
fn create_stopped_job() -> Dir {
    let dir = Dir::with_job(COUNTER);
    let mut running = dir.eddy("run job.toml").spawn();
    running.send(tokens(2, 0, 1) + &tokens(1, 0, 1));
    running.until("all rows are written", |_| dir.count_lines("out.jsonl") == 3);
    running.stop().ok();
    dir
}

#[test]
fn state_prints_as_json() {
    let dir = create_stopped_job();
    let key = |key: &str, visits: u64| json!({ "node": "count", "key": key, "state": { "visits": visits } });
    assert_eq!(dir.eddy("state list job.toml").ok().json(), [key("0", 2), key("1", 1)]);
    assert_eq!(dir.eddy("state get job.toml count 1").ok().json(), [key("1", 1)]);
    dir.eddy("state get job.toml count 2").run().exits(1).says("no state for the key");
    dir.eddy("state list job.toml out").run().exits(2).says("those are: count");
}

#[test]
fn deleted_key_loses_its_value_timers_and_collections() {
    let dir = Dir::with_job(
        r#"
        plugins.kit = "${TEST_PLUGINS}/conformance"
        sources.items = { type = "stdin", key = "id" }
        steps.alarm = { type = "process", inputs = ["items"], function = "kit.alarm", config.wall = true }
        steps.visit = { type = "process", inputs = ["items"], function = "kit.visit" }
        sinks.alarms = { type = "discard", inputs = ["alarm"] }
        sinks.out = { type = "file", inputs = ["visit"], path = "out.jsonl" }
        "#,
    );
    let items = ["a", "b"].map(|id| format!("{}\n", json!({ "id": id, "n": 9_000_000 }))).concat();
    let mut running = dir.eddy("run job.toml").spawn();
    running.send(&items);
    running.until("the keys are saved", |_| dir.eddy("state get job.toml visit b").run().code == Some(0));
    dir.eddy("state delete job.toml visit a").run().exits(2).says("stop the job first");
    running.stop().ok();
    let mut expected = dir.eddy("state list job.toml").ok().json();
    expected.retain(|line| line["key"] == "b");
    for node in ["alarm", "visit"] {
        dir.eddy(&format!("state delete job.toml {node} a")).ok();
        dir.eddy(&format!("state delete job.toml {node} a")).run().exits(1).says("no state for the key");
    }
    assert_rejected(&dir, "state delete job.toml out b").says("not a step with state");
    assert_eq!(dir.eddy("state list job.toml").ok().json(), expected);

    let mut running = dir.eddy("run job.toml").spawn();
    running.send(&items);
    running.until("the deleted key's item is new again", |_| dir.count_lines("out.jsonl") == 3);
    running.stop().ok();
    assert_eq!(column(&dir.json("out.jsonl"), "id"), json!(["a", "b", "a"]));
}

#[test]
fn state_converts_by_field_name_when_its_type_gains_reorders_or_loses_fields() {
    let dir = create_stopped_job();
    let mut running = dir.eddy("run job.toml --workers 3 --set steps.count.function=graphs.reordered").spawn();
    running.send(tokens(1, 0, 1));
    running.until("the row is written", |_| dir.count_lines("out.jsonl") == 4);
    running.kill();
    assert_eq!(dir.json("out.jsonl")[3], json!({ "note": "new", "visits": 3 }));
    assert_eq!(dir.eddy("state get job.toml count 1").ok().json()[0]["state"], json!({ "note": "new", "visits": 1 }));

    assert_rejected(&dir, "run job.toml").says("`note`");
    dir.eddy("run job.toml --set checkpoint.migrate.count.drop=['note']").ok();
    assert_eq!(
        column(&dir.eddy("state list job.toml").ok().json(), "state"),
        json!([{ "visits": 3 }, { "visits": 1 }])
    );
}

#[test]
fn state_that_would_be_lost_or_misread_is_rejected_unless_discarded() {
    let dir = create_stopped_job();
    assert_rejected(&dir, "run job.toml --set steps.count.function=graphs.retyped")
        .says("visits")
        .says("checkpoint.discard");
    assert_rejected(&dir, "run job.toml --set sources.tokens.key=laps").says("keyed by id");
    dir.write(
        "renamed.toml",
        format!("name = 'job'\n{}", COUNTER.replace("count ", "tally ").replace("\"count\"", "\"tally\"")),
    );
    assert_rejected(&dir, "run renamed.toml").says("`count` has saved state, but it is no longer in the job");

    dir.eddy("run job.toml --set steps.count.function=graphs.retyped --set checkpoint.discard=['count']")
        .feed(tokens(1, 0, 1))
        .ok();
    assert_eq!(column(&dir.eddy("state list job.toml").ok().json(), "state"), json!([{ "visits": "x" }]));
}

#[test]
fn idle_keys_expire_with_no_further_input() {
    let dir = Dir::with_job(COUNTER);
    let mut running = dir.eddy("run job.toml --set steps.count.state.ttl=1h --set checkpoint.interval=10ms").spawn();
    running.send(tokens(5, 0, 1));
    let keys = || dir.eddy("state list job.toml").run().stdout.lines().count();
    wait_until("the keys are saved", || keys() == 5);
    running.stop().ok();
    let mut running = dir.eddy("run job.toml --set steps.count.state.ttl=100ms --set checkpoint.interval=10ms").spawn();
    running.until("the keys have expired", |_| keys() == 0);
}

#[test]
fn state_past_its_quota_stops_the_job_until_the_quota_is_raised() {
    let dir = Dir::with_job(&COUNTER.replace("\"stdin\"", "\"file\", path = \"in.jsonl\""));
    dir.write("in.jsonl", tokens(5000, 0, 1));
    dir.eddy("run job.toml --set steps.count.state.max_bytes=50KB")
        .run()
        .exits(1)
        .says("`count` has outgrown its quota");
    dir.eddy("run job.toml").ok();
    assert_eq!(dir.count_lines("out.jsonl"), 5000);
}

#[test]
fn replay_feeds_each_error_back_once_at_its_node() {
    let dir = Dir::with_job(
        r#"
        plugins.faulty = "${TEST_PLUGINS}/faulty"
        sources.rows = { type = "file", path = "in.csv" }
        steps.count = { type = "process", inputs = ["rows"], function = "faulty.counter", config.fail_at = 2 }
        sinks.out = { type = "file", inputs = ["count"], path = "out.jsonl" }
        sinks.rejects = { type = "file", inputs = ["rows.errors", "count.errors"], path = "rejects.jsonl" }
        "#,
    );
    dir.write("in.csv", b"seq,note\n1,a\n2,b\n3,\xff,too many\n4,d\n").eddy("run job.toml").ok();
    let rejects = dir.json("rejects.jsonl");
    assert_eq!(column(&rejects, "node"), json!(["count", "rows"]));
    assert_eq!(column(&rejects, "encoding"), json!(["json", "base64"]));

    let fix_option = "--set steps.count.config.fail_at=99";
    for _ in 0..2 {
        dir.eddy(&format!("replay job.toml rejects.jsonl {fix_option}")).ok();
    }
    let mut edited = rejects[1].clone();
    (edited["payload"], edited["encoding"]) = ("3,c".into(), "text".into());
    dir.eddy(&format!("replay job.toml - {fix_option}")).feed(edited.to_string()).ok();
    dir.eddy(&format!("run job.toml {fix_option}")).ok().says("only what is new");
    let rows = dir.json("out.jsonl");
    assert_eq!((column(&rows, "seq"), column(&rows, "count")), (json!([1, 4, 2, 3]), json!([1, 2, 3, 4])));

    assert_rejected(dir.write("bad.jsonl", "{}\n"), "replay job.toml bad.jsonl").says("line 1");
}
