//! Kills, broker restarts, a full disk and a broker that does not respond. `EDDY_MQTT_KILLS` sets the kill count.

use std::time::Duration;

use super::{create_sink_job, create_source_job, start_subscribed, wait_for_lines, wait_for_subscription_count};
use crate::buffers::numbered::{numbers, rows};
use crate::harness::{Dir, Signal, json_lines};
use crate::services::metrics::{wait_for_outage, wait_for_recovery};
use crate::services::mosquitto::Mosquitto;

const ROWS_PER_KILL: i64 = 2000;
const KILLS_PER_BROKER_RESTART: i64 = 3;

fn get_kill_count() -> i64 {
    std::env::var("EDDY_MQTT_KILLS").map_or(6, |count| count.parse().unwrap())
}

/// Asserts that the first occurrences of `numbers` are `0..row_count`, and returns the number of duplicates.
#[track_caller]
fn assert_at_least_once_in_order(numbers: &[i64], row_count: i64) -> usize {
    let mut next_number = 0;
    for &number in numbers {
        assert!(number <= next_number, "{number} arrived before {next_number}");
        next_number += i64::from(number == next_number);
    }
    assert_eq!(next_number, row_count);
    numbers.len() - row_count as usize
}

fn has_number(text: &str, number: i64) -> bool {
    text.contains(&format!("\"n\":{number}}}"))
}

#[test]
fn source_loses_nothing_across_kills_and_broker_restarts() {
    let (mut broker, mut random, kill_count) = (Mosquitto::start(), fastrand::Rng::with_seed(1), get_kill_count());
    let dir = create_source_job(&broker.get_url(), "");
    start_subscribed(&dir, "").kill();
    for kill_index in 0..kill_count {
        broker.publish_lines("in/a", &rows(kill_index * ROWS_PER_KILL..(kill_index + 1) * ROWS_PER_KILL));
        let mut running = start_subscribed(&dir, "");
        if kill_index % KILLS_PER_BROKER_RESTART == 1 {
            broker.stop(Signal::TERM);
            broker.resume();
            wait_for_subscription_count(&mut running, 2);
        }
        std::thread::sleep(Duration::from_millis(random.u64(..60)));
        assert!(!running.kill().stderr.contains("lost the session"));
    }
    let (mut running, row_count) = (start_subscribed(&dir, ""), kill_count * ROWS_PER_KILL + 1);
    broker.publish_lines("in/a", &rows(row_count - 1..row_count));
    running.until("the last row arrives", |_| has_number(&dir.read("out.jsonl"), row_count - 1));
    running.stop().ok();
    let duplicate_count = assert_at_least_once_in_order(&numbers(&dir.json("out.jsonl")), row_count);
    println!("{duplicate_count} duplicates in {row_count} rows");
}

#[test]
fn source_does_not_acknowledge_what_it_cannot_log() {
    let broker = Mosquitto::start();
    let dir = create_source_job(&broker.get_url(), "");
    start_subscribed(&dir, "").stop().ok();
    broker.publish_lines("in/a", &rows(0..2000));
    dir.eddy("run job.toml").limit_file_size(32).run().exits(1).says("cannot write the input log");
    let mut running = start_subscribed(&dir, "");
    wait_for_lines(&mut running, &dir, "out.jsonl", 2000);
    running.stop().ok();
    assert_eq!(assert_at_least_once_in_order(&numbers(&dir.json("out.jsonl")), 2000), 0);
}

#[test]
fn source_waits_for_the_broker_at_a_restart_and_reports_a_lost_session() {
    let mut broker = Mosquitto::start();
    let dir = create_source_job(&broker.get_url(), "");
    let mut running = start_subscribed(&dir, "");
    broker.publish_lines("in/a", &rows(0..1));
    wait_for_lines(&mut running, &dir, "out.jsonl", 1);
    broker.stop(Signal::KILL);
    running.stop().ok();
    let mut running = dir.eddy("run job.toml --metrics 0").spawn();
    wait_for_outage(&mut running, "in");
    broker.resume();
    wait_for_subscription_count(&mut running, 1);
    wait_for_recovery(&mut running, "in");
    broker.publish_lines("in/a", &rows(1..2));
    wait_for_lines(&mut running, &dir, "out.jsonl", 2);
    running.stop().ok().says("the broker has lost the session");
}

#[test]
fn sink_loses_nothing_across_kills_and_broker_restarts() {
    let (mut broker, mut random, kill_count) = (Mosquitto::start(), fastrand::Rng::with_seed(2), get_kill_count());
    let (subscriber, dir) = (broker.subscribe("out"), create_sink_job(&broker.get_url(), "topic = 'out'"));
    let run_command = "run job.toml --set sources.in.follow=true --set checkpoint.interval=20ms";
    for kill_index in 0..kill_count {
        dir.append("in.jsonl", rows(kill_index * ROWS_PER_KILL..(kill_index + 1) * ROWS_PER_KILL));
        let mut running = dir.eddy(run_command).spawn();
        let log_length = broker.read_log().len();
        running.until("it publishes", |_| broker.read_log()[log_length..].contains("Received PUBLISH"));
        if kill_index % KILLS_PER_BROKER_RESTART == 1 {
            broker.stop(Signal::TERM);
            broker.resume();
        }
        std::thread::sleep(Duration::from_millis(random.u64(..60)));
        running.kill();
    }
    let (mut running, row_count) = (dir.eddy(run_command).spawn(), kill_count * ROWS_PER_KILL + 1);
    // The running job must also reconnect by itself.
    running.until("it has started", |_| subscriber.list_messages().iter().any(|it| has_number(it, row_count - 2)));
    broker.stop(Signal::TERM);
    broker.resume();
    dir.append("in.jsonl", rows(row_count - 1..row_count));
    running
        .until("the last row arrives", |_| subscriber.list_messages().iter().any(|it| has_number(it, row_count - 1)));
    running.stop().ok();
    let payloads = subscriber.list_messages().join("\n").replace("out ", "");
    let duplicate_count = assert_at_least_once_in_order(&numbers(&json_lines(&payloads)), row_count);
    println!("{duplicate_count} duplicates in {row_count} rows");
}

#[test]
fn idle_connections_send_pings_and_detect_a_broker_that_does_not_respond() {
    let broker = Mosquitto::start();
    let dir = Dir::with_job(&format!(
        r#"
        sources.in = {{ type = "mqtt", {settings}, client_id = "source", topics = ["in"] }}
        sinks.out = {{ type = "mqtt", {settings}, client_id = "sink", inputs = ["in"], topic = "out" }}"#,
        settings = format!("url = '{}', keep_alive = '2s'", broker.get_url())
    ));
    let (subscriber, mut running) = (broker.subscribe("out"), start_subscribed(&dir, "--state-dir state"));
    broker.publish("in", "1");
    running.until("both ping", |_| {
        ["source", "sink"].iter().all(|id| broker.read_log().matches(&format!("PINGREQ from {id}")).count() >= 2)
    });
    broker.send_signal(Signal::STOP);
    running.until("it times out", |running| running.stderr().contains("did not respond in 2s"));
    broker.send_signal(Signal::CONT);
    broker.publish("in", "2");
    assert_eq!(subscriber.wait_for_messages(2), ["out 1", "out 2"]);
    running.stop().ok();
}
