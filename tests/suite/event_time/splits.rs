//! Each file, partition and connection has its own watermark.

use std::io::Write;
use std::net::TcpStream;

use serde_json::json;

use super::{UNIX_TIME, create_events, create_job, read_window_counts};
use crate::harness::Dir;
use crate::services::kafka::{Kafka, Message};

/// Counts records in windows of 100 s. A late record stops it. `time` is set on the source or on a later step.
fn create_window_job(source: &str, time: &str, is_time_on_source: bool) -> Dir {
    let (source_time, step_time) = if is_time_on_source { (time, "") } else { ("", time) };
    create_job(&format!(
        "steps.count = {{ type = 'window', inputs = ['timed'], function = 'c.collect', tumbling = '100s', key = 'n' }}
         sinks.out = {{ type = 'file', inputs = ['count'], path = 'out.jsonl' }}
         sinks.seen = {{ type = 'file', inputs = ['timed'], path = 'seen.jsonl' }}
         [steps.timed]
         type = 'convert'
         inputs = ['in']
         {step_time}
         [sources.in]
         {source}
         {source_time}"
    ))
}

#[test]
fn files_that_cover_one_period_have_no_late_records() {
    for is_time_on_source in [true, false] {
        let dir = create_window_job("type = 'file'\npath = 'logs'", UNIX_TIME, is_time_on_source);
        for host in 0..3 {
            dir.write(&format!("logs/{host}.jsonl"), create_events((0..300).skip(host).step_by(3)));
        }
        dir.eddy("run job.toml").ok();
        assert_eq!(read_window_counts(&dir), [100; 3]);
    }
}

#[test]
fn followed_file_holds_the_watermark_until_a_later_file_succeeds_it() {
    for is_time_on_source in [true, false] {
        let dir = create_window_job("type = 'file'\npath = 'logs'\nfollow = true", UNIX_TIME, is_time_on_source);
        dir.write("logs/a.jsonl", create_events(0..50)).write("logs/b.jsonl", create_events(0..250));
        let mut running = dir.eddy("run job.toml").spawn();
        running.until("both files are read", |_| dir.count_lines("seen.jsonl") == 300);
        dir.append("logs/a.jsonl", create_events(50..150));
        running.until("the first window closes", |_| dir.count_lines("out.jsonl") == 1);
        dir.write("logs/c.jsonl", create_events(300..310));
        running.until("the old files hold no window open", |_| dir.count_lines("out.jsonl") == 3);
        running.stop().ok();
        assert_eq!(read_window_counts(&dir), [200, 150, 50]);
    }
}

#[test]
fn open_connection_holds_the_watermark() {
    let dir = create_window_job("type = 'socket'\nlisten = '0'\nformat = 'jsonl'", UNIX_TIME, true);
    let (mut running, address) = crate::network_sources::listening(&dir);
    let [mut slow, mut fast] = [(); 2].map(|()| TcpStream::connect(&address).unwrap());
    for (is_slow, seconds, seen_count) in [(true, 0..50, 50), (false, 0..250, 300), (true, 50..100, 350)] {
        if is_slow { &mut slow } else { &mut fast }.write_all(create_events(seconds).as_bytes()).unwrap();
        running.until("the records are read", |_| dir.count_lines("seen.jsonl") == seen_count);
    }
    drop(slow);
    running.until("the closed connection holds no window open", |_| dir.count_lines("out.jsonl") == 2);
    running.stop().ok();
    assert_eq!(read_window_counts(&dir), [200, 100]);
}

fn produce_events(kafka: &Kafka, topic: &str, partition: i32, millis: impl Iterator<Item = i64>) {
    let create_message = |time| Message::new("k", json!({ "id": "", "n": 1, "t": time }).to_string());
    kafka.produce(topic, millis.map(|time| Message { partition: Some(partition), ..create_message(time) }));
}

fn create_kafka_source(kafka: &Kafka, topic: &str) -> String {
    format!("type = 'kafka'\nbrokers = '{}'\ntopics = ['{topic}']\ngroup = '{topic}'", kafka.brokers)
}

#[test]
fn time_on_a_later_step_follows_kafka_partitions() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(4);
    (0..4).for_each(|partition| produce_events(kafka, &topic, partition, (0..300_000).step_by(1000)));
    let source = create_kafka_source(kafka, &topic) + "\nstop = 'end'";
    let dir = create_window_job(&source, "time = { field = 't', format = 'unix-ms' }", false);
    dir.eddy("run job.toml").ok();
    assert_eq!(read_window_counts(&dir), [400; 3]);
}

#[test]
fn empty_partition_goes_idle_while_another_has_a_backlog() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(2);
    produce_events(kafka, &topic, 0, (0..200_000_000).step_by(1000));
    let dir = create_window_job(
        &create_kafka_source(kafka, &topic),
        "time = { field = 't', format = 'unix-ms', idle = '1ms' }",
        true,
    );
    // One record at a time keeps the backlog from ending.
    let mut running = dir.eddy("run job.toml --batch-size 1").spawn();
    running.until("a window closes", |_| dir.count_lines("out.jsonl") > 0);
    running.kill();
    assert!(dir.count_lines("seen.jsonl") < 200_000);
}
