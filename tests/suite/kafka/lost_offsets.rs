//! Recreated topics and truncated logs, in which a stored offset refers to a different message.

use rdkafka::producer::Producer;

use super::{assert_exact, create_source_job, generate_rows};
use crate::harness::{Dir, Running, Signal};
use crate::services::kafka::{Kafka, Message, TIMEOUT, produce_with};

const BOUNDED: &str = "stop = 'end'";
const SKIP: &str = "on_lost_offsets = 'skip'";
const RUN_WITH_SKIP: &str = "run job.toml --set sources.in.on_lost_offsets=skip";

fn recreate_topic(kafka: &Kafka, topic: &str, partition_count: i32, lines: &str) {
    kafka.delete_topic(topic);
    kafka.create_topic(topic, partition_count, &[]);
    kafka.produce_lines(topic, lines);
}

#[track_caller]
fn wait_for_sequence_number(job: &mut Running, dir: &Dir, seq: u64) {
    let read_output = || std::fs::read_to_string(dir.path("out.jsonl")).unwrap_or_default();
    job.until(&format!("row {seq} is written"), |_| read_output().contains(&generate_rows(seq..seq + 1)));
}

#[test]
fn topic_recreated_between_runs_is_detected() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    let dir = create_source_job(kafka, &topic, BOUNDED);
    kafka.produce_lines(&topic, &generate_rows(0..100));
    dir.eddy("run job.toml").ok();
    recreate_topic(kafka, &topic, 1, &generate_rows(100..350));
    dir.eddy("run job.toml").run().exits(1).says("deleted and recreated").says("on_lost_offsets");
    assert_exact(&dir.json("out.jsonl"), 0..100);
    dir.eddy(RUN_WITH_SKIP).ok().says("deleted and recreated");
    kafka.produce_lines(&topic, &generate_rows(350..360));
    assert!(!dir.eddy(RUN_WITH_SKIP).ok().stderr.contains("recreated"));
    assert_exact(&dir.json("out.jsonl"), 0..360);
}

#[test]
fn topic_recreated_while_the_job_runs_is_detected_before_its_messages_are_read() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(2);
    kafka.produce_lines(&topic, &generate_rows(0..20));
    let dirs = ["", SKIP].map(|setting| create_source_job(kafka, &topic, &format!("discover_every = '1h'\n{setting}")));
    let mut jobs = dirs.each_ref().map(|dir| dir.eddy("run job.toml").spawn());
    for (job, dir) in jobs.iter_mut().zip(&dirs) {
        job.until("the first topic is read", |_| dir.count_lines("out.jsonl") == 20);
        // The jobs must not observe the missing topic, which is a different error.
        job.signal(Signal::STOP);
    }
    recreate_topic(kafka, &topic, 1, &generate_rows(20..100));
    jobs.iter().for_each(|job| job.signal(Signal::CONT));
    let [failing_job, mut skipping_job] = jobs;
    failing_job.wait().exits(1).says("deleted and recreated");
    assert_exact(&dirs[0].json("out.jsonl"), 0..20);
    wait_for_sequence_number(&mut skipping_job, &dirs[1], 99);
    skipping_job.stop().ok().says("deleted and recreated");
    assert_exact(&dirs[1].json("out.jsonl"), 0..100);
}

/// Each topic loses offsets 10 to 19 in a crash. One then grows past the jobs' offset, and one stays short of it.
#[test]
fn truncated_log_is_detected_and_skip_continues_at_the_divergent_offset() {
    let kafka = Kafka::start();
    let cases = [30, 5].map(|new_count| {
        let topic = kafka.topic(1);
        kafka.produce_lines(&topic, &generate_rows(0..10));
        let retained_bytes = kafka.get_segment_path(&topic).metadata().unwrap().len();
        kafka.produce_lines(&topic, &generate_rows(10..20));
        let (bounded_dir, running_dir) =
            (create_source_job(&kafka, &topic, BOUNDED), create_source_job(&kafka, &topic, SKIP));
        bounded_dir.eddy("run job.toml").ok();
        let mut job = running_dir.eddy("run job.toml").spawn();
        wait_for_sequence_number(&mut job, &running_dir, 19);
        (topic, retained_bytes, 20 + new_count, bounded_dir, running_dir, job)
    });
    kafka.stop();
    for (topic, retained_bytes, ..) in &cases {
        let segment = std::fs::File::options().write(true).open(kafka.get_segment_path(topic)).unwrap();
        segment.set_len(*retained_bytes).unwrap();
    }
    kafka.resume();
    for (topic, _, row_count, bounded_dir, running_dir, mut job) in cases {
        kafka.produce_lines(&topic, &generate_rows(20..row_count));
        let loss = format!("{topic}[0] was truncated at offset 10");
        bounded_dir.eddy("run job.toml").run().exits(1).says(&loss).says("on_lost_offsets");
        assert_exact(&bounded_dir.json("out.jsonl"), 0..20);
        bounded_dir.eddy(RUN_WITH_SKIP).ok().says(&loss);
        assert_exact(&bounded_dir.json("out.jsonl"), 0..row_count);
        wait_for_sequence_number(&mut job, &running_dir, row_count - 1);
        job.stop().ok().says(&loss);
        assert_exact(&running_dir.json("out.jsonl"), 0..row_count);
    }
}

#[test]
fn deleting_a_consumed_transaction_marker_is_not_a_loss() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    let (dir, producer) = (create_source_job(kafka, &topic, BOUNDED), kafka.producer(Some(&topic)));
    producer.begin_transaction().unwrap();
    produce_with(&producer, &topic, generate_rows(0..3).lines().map(|line| Message::new("", line)));
    producer.commit_transaction(TIMEOUT).unwrap();
    let monitor = kafka.monitor(&topic, &topic);
    crate::harness::wait_until("the transaction marker is written", || monitor.ends() == 4);
    dir.eddy("run job.toml").ok();
    kafka.delete_before(&topic, 0, 4);
    kafka.produce_lines(&topic, &generate_rows(3..5));
    dir.eddy("run job.toml").ok();
    assert_exact(&dir.json("out.jsonl"), 0..5);
}
