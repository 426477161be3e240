use rdkafka::producer::Producer;
use serde_json::json;

use super::{assert_exact, create_source_job, generate_rows};
use crate::harness::{Dir, Running};
use crate::services::kafka::{Kafka, Message, TIMEOUT, produce_with};

const STOP_AT_END: &str = "stop = \"end\"";
/// 2023-11-14T22:13:20Z.
const BASE_MILLIS: i64 = 1_700_000_000_000;

fn wait_for_rows(running: &mut Running, dir: &Dir, count: usize) {
    running.until("the rows are out", |_| dir.count_lines("out.jsonl") >= count);
}

/// A second apart from `BASE_MILLIS`, over two partitions.
fn generate_timed_messages(seqs: std::ops::Range<i64>) -> impl Iterator<Item = Message> {
    seqs.map(|seq| Message {
        partition: Some(seq as i32 % 2),
        millis: Some(BASE_MILLIS + 1000 * seq),
        ..Message::new("k", json!({ "id": format!("p{}", seq % 2), "seq": seq, "value": 1.5 }).to_string())
    })
}

#[test]
fn bounded_read_commits_group_offsets_and_resumes_at_new_messages() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(4);
    let (dir, monitor) = (create_source_job(kafka, &topic, STOP_AT_END), kafka.monitor(&topic, &topic));
    dir.eddy("run job.toml").ok();
    assert_eq!(dir.count_lines("out.jsonl"), 0);
    for (start, end) in [(0, 20_000), (20_000, 20_003)] {
        kafka.produce_lines(&topic, &generate_rows(start..end));
        dir.eddy("run job.toml").ok();
        assert_exact(&dir.json("out.jsonl"), 0..end);
        assert_eq!(monitor.committed(), end as i64);
    }
}

#[test]
fn invalid_message_is_an_error_record_with_its_offset_and_envelope() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    let bad = Message {
        millis: Some(BASE_MILLIS),
        headers: vec![("trace".into(), b"t-1".into())],
        ..Message::new("k1", "{oops")
    };
    kafka.produce(&topic, [Message::new("", "{\n  \"a\": 1\n}\n"), bad, Message::new("", ""), Message::new("", "2")]);
    let dir = create_source_job(kafka, &topic, STOP_AT_END);
    dir.eddy("run job.toml").ok();
    assert_eq!(dir.json("out.jsonl"), [json!({ "a": 1 }), json!(2)]);
    let errors = dir.read("errors.jsonl");
    assert_eq!(errors.lines().count(), 2);
    for part in [&format!("{topic}[0]"), "k1", "2023-11-14T22:13:20Z", "trace", "{oops"] {
        assert!(errors.lines().next().unwrap().contains(part), "{part} is not in {errors}");
    }
}

#[test]
fn only_committed_messages_are_read() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(2);
    let producer = kafka.producer(Some(&topic));
    let begin = |seqs| {
        producer.begin_transaction().unwrap();
        produce_with(&producer, &topic, generate_timed_messages(seqs));
    };
    begin(0..10);
    producer.commit_transaction(TIMEOUT).unwrap();
    begin(100..110);
    producer.abort_transaction(TIMEOUT).unwrap();
    begin(10..20);
    let (dir, monitor) = (create_source_job(kafka, &topic, STOP_AT_END), kafka.monitor(&topic, &topic));
    dir.eddy("run job.toml").ok();
    assert_exact(&dir.json("out.jsonl"), 0..10);
    producer.commit_transaction(TIMEOUT).unwrap();
    crate::harness::wait_until("the commit shows", || monitor.ends() == 36);
    dir.eddy("run job.toml").ok();
    assert_exact(&dir.json("out.jsonl"), 0..20);
    assert_eq!(monitor.committed(), 36, "the transactions' markers leave no lag");
}

#[test]
fn source_starts_and_stops_at_timestamps() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(3);
    kafka.produce(&topic, generate_timed_messages(0..100));
    for (settings, expected) in [
        ("start = \"2023-11-14T22:13:30Z\"\nstop = \"2023-11-14T22:14:00Z\"", 10..40),
        ("start = \"2023-11-14T22:14:59Z\"\nstop = \"2024-01-01\"", 99..100),
        ("start = \"2024-01-01\"\nstop = \"end\"", 0..0),
    ] {
        let dir = create_source_job(kafka, &topic, settings);
        dir.eddy("run job.toml").ok();
        assert_eq!(dir.count_lines("out.jsonl"), expected.clone().count(), "{settings}");
        if !expected.is_empty() {
            assert_exact(&dir.json("out.jsonl"), expected);
        }
    }
}

#[test]
fn a_stop_in_the_future_is_waited_for() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(2);
    kafka.produce_lines(&topic, &generate_rows(0..5));
    let stop = jiff::Timestamp::now() + std::time::Duration::from_secs(4);
    let dir = create_source_job(kafka, &topic, &format!("stop = \"{stop}\""));
    dir.eddy("run job.toml").ok();
    assert!(jiff::Timestamp::now() >= stop);
    assert_exact(&dir.json("out.jsonl"), 0..5);
}

#[test]
fn source_starts_at_the_group_offsets() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(2);
    kafka.produce_lines(&topic, &generate_rows(0..50));
    create_source_job(kafka, &topic, STOP_AT_END).eddy("run job.toml").ok();
    kafka.produce_lines(&topic, &generate_rows(50..60));
    let dir = create_source_job(kafka, &topic, "start = \"group\"\nstop = \"end\"");
    dir.eddy("run job.toml").ok();
    assert_exact(&dir.json("out.jsonl"), 50..60);
}

#[test]
fn new_partitions_are_read_from_their_beginning() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    let dir = create_source_job(kafka, &topic, "discover_every = \"200ms\"");
    kafka.produce(&topic, generate_timed_messages(0..1));
    let mut running = dir.eddy("run job.toml").spawn();
    wait_for_rows(&mut running, &dir, 1);
    kafka.grow_topic(&topic, 2);
    kafka.produce(&topic, generate_timed_messages(1..10));
    wait_for_rows(&mut running, &dir, 10);
    running.stop().ok().says(&format!("new partition {topic}[1]"));
    assert_exact(&dir.json("out.jsonl"), 0..10);
}

#[test]
fn messages_that_were_deleted_unread_stop_the_job_unless_it_may_skip() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    let dir = create_source_job(kafka, &topic, STOP_AT_END);
    let run = |more: &str| dir.eddy(&format!("run job.toml {more}")).run();
    kafka.produce_lines(&topic, &generate_rows(0..10));
    run("").ok();
    kafka.produce_lines(&topic, &generate_rows(10..30));
    kafka.delete_before(&topic, 0, 25);
    let loss = format!("offsets 10 to 24 of {topic}[0] were deleted");
    run("").exits(1).says(&loss).says("on_lost_offsets");
    run("--set sources.in.on_lost_offsets=skip").ok().says(&loss);
    assert_exact(&dir.json("out.jsonl"), (0..10).chain(25..30));

    kafka.delete_topic(&topic);
    kafka.create_topic(&topic, 1, &[]);
    kafka.produce_lines(&topic, &generate_rows(0..3));
    run("--set sources.in.on_lost_offsets=skip").ok().says("deleted and recreated");
    assert_eq!(dir.count_lines("out.jsonl"), 18);
}

#[test]
fn event_time_waits_for_the_slowest_partition() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(2);
    let dir = Dir::with_job(&format!(
        r#"
        plugins.regulator = "${{PLUGINS}}/regulator"
        sources.in = {{ type = "kafka", brokers = "{}", topics = ["{topic}"], time = {{}} }}
        steps.count = {{ type = "window", inputs = ["in"], tumbling = "10s", function = "regulator.stats" }}
        sinks.out = {{ type = "file", inputs = ["count"], path = "out.jsonl" }}
        sinks.late = {{ type = "file", inputs = ["count.late"], path = "late.jsonl" }}"#,
        kafka.brokers
    ));
    dir.eddy("check job.toml").ok();
    let in_partition =
        |partition| generate_timed_messages(0..104).filter(move |message| message.partition == Some(partition));
    kafka.produce(&topic, in_partition(0));
    let (mut running, monitor) = (dir.eddy("run job.toml").spawn(), kafka.monitor(&topic, "eddy.job.in"));
    running.until("one partition is read", |_| monitor.committed() == 52);
    assert_eq!(dir.count_lines("out.jsonl"), 0);
    kafka.produce(&topic, in_partition(1));
    wait_for_rows(&mut running, &dir, 10);
    running.stop().ok();
    assert_eq!(dir.json("out.jsonl").iter().map(|row| row["count"].as_u64().unwrap()).collect::<Vec<_>>(), [10; 10]);
    assert_eq!(dir.count_lines("late.jsonl"), 0);
}

#[test]
fn a_kill_before_the_first_record_does_not_move_a_start_at_the_latest() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(2);
    kafka.produce_lines(&topic, &generate_rows(0..10));
    let dir = create_source_job(kafka, &topic, "start = \"latest\"");
    let mut running = dir.eddy("run job.toml --set checkpoint.interval=1h").spawn();
    running.until("it has started", |_| dir.path("out.jsonl").exists());
    running.kill();
    kafka.produce_lines(&topic, &generate_rows(10..20));
    dir.eddy("run job.toml --set sources.in.stop=end").ok();
    assert_exact(&dir.json("out.jsonl"), 10..20);
}
