//! The MQTT source and sink, on a real broker.

mod connecting;
mod faults;
mod sink;
mod source;

use crate::harness::{Dir, Running};
use crate::services::mosquitto::Mosquitto;

/// A job that copies the topics `in/#` to `out.jsonl`, and its errors to `errors.jsonl`.
fn create_source_job(url: &str, settings: &str) -> Dir {
    Dir::with_job(&format!(
        r#"
        name = "job"
        checkpoint.interval = "50ms"
        sinks.out = {{ type = "file", inputs = ["in"], path = "out.jsonl" }}
        sinks.errors = {{ type = "file", inputs = ["in.errors"], path = "errors.jsonl" }}
        [sources.in]
        type = "mqtt"
        url = "{url}"
        topics = ["in/#"]
        {settings}"#
    ))
}

/// A job that publishes `in.jsonl`, and writes the sink's errors to `errors.jsonl`.
fn create_sink_job(url: &str, settings: &str) -> Dir {
    let dir = crate::buffers::numbered::job(&format!("type = 'mqtt'\nurl = '{url}'\n{settings}"));
    dir.write("in.jsonl", "");
    dir
}

#[track_caller]
fn wait_for_subscription_count(running: &mut Running, count: usize) {
    running.until("it has subscribed", |running| running.stderr().matches("subscribed at").count() >= count);
}

#[track_caller]
fn start_subscribed(dir: &Dir, flags: &str) -> Running {
    let mut running = dir.eddy(&format!("run job.toml {flags}")).spawn();
    wait_for_subscription_count(&mut running, 1);
    running
}

#[track_caller]
fn wait_for_lines(running: &mut Running, dir: &Dir, file: &str, line_count: usize) {
    running.until(&format!("{file} has {line_count} lines"), |_| dir.count_lines(file) >= line_count);
}

#[track_caller]
fn assert_causes(dir: &Dir, expected_causes: &[&str]) {
    let errors = dir.json("errors.jsonl");
    assert_eq!(errors.len(), expected_causes.len(), "{errors:?}");
    for (error, expected) in errors.iter().zip(expected_causes) {
        assert!(error["cause"].as_str().unwrap().contains(expected), "expected {expected:?} in {error}");
    }
}

#[test]
fn thermostat_example_commands_each_device() {
    let (broker, dir) = (Mosquitto::start(), Dir::new());
    let commands = broker.subscribe("rooms/+/cooling");
    let eddy = dir.eddy("run --state-dir state").arg(crate::harness::repo().join("examples/thermostat/mqtt.toml"));
    let mut running = eddy.env("BROKER", broker.get_url()).spawn();
    wait_for_subscription_count(&mut running, 1);
    for (room, value) in [("hall", 80), ("attic", 74), ("hall", 81), ("attic", 90), ("hall", 70)] {
        let reading = format!(r#"{{"timestamp":"2026-07-04T12:00:00Z","value":{value}}}"#);
        broker.publish(&format!("rooms/{room}/temperature"), &reading);
    }
    let expected = [
        r#"rooms/hall/cooling {"degrees":8.0}"#,
        r#"rooms/attic/cooling {"degrees":18.0}"#,
        r#"rooms/hall/cooling {"degrees":0.0}"#,
    ];
    assert_eq!(commands.wait_for_messages(3), expected);
    running.stop().ok();
}
