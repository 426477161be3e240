//! Crashes, suspended processes and broker outages.

use std::time::Duration;

use serde_json::json;

use super::{FILE, FOLLOWED_FILE, assert_exact, create_sink_job, create_source_job, generate_rows, parse_values};
use crate::harness::{Dir, Signal, readings, regulated, wait_until};
use crate::services::kafka::{Kafka, Monitor};
use crate::services::metrics::{wait_for_outage, wait_for_recovery};

fn format_kafka_source(kafka: &Kafka, topic: &str) -> String {
    format!(r#"type = "kafka", brokers = "{}", topics = ["{topic}"], group = "{topic}""#, kafka.brokers)
}

fn copy_state(dir: &Dir, from: &str, to: &str) {
    assert!(
        std::process::Command::new("cp").args(["-r", from, to]).current_dir(dir.path("")).status().unwrap().success()
    );
}

/// Sends the whole input as one batch, and kills the job before a checkpoint records the commit.
fn kill_after_the_commit(dir: &Dir, monitor: &Monitor, rows: i64) {
    let mut running = dir.eddy("run job.toml --set checkpoint.interval=1h").spawn();
    running.until("the transaction is committed", |_| monitor.ends() > rows);
    running.kill();
}

#[test]
fn feedback_job_is_exactly_once_under_random_kills_and_group_offsets_never_decrease() {
    let kafka = Kafka::shared();
    let (from, to) = (kafka.topic(4), kafka.topic(3));
    let dir = Dir::with_job(&format!(
        r#"
        checkpoint.interval = "20ms"
        plugins.regulator = "${{PLUGINS}}/regulator"
        sources.in = {{ {} }}
        steps.adjust = {{ type = "process", inputs = ["in"], function = "regulator.adjust" }}
        sinks.out = {{ type = "kafka", inputs = ["adjust"], brokers = "{}", topic = "{to}", buffer.max_rows = 200 }}
        [feedback.band]
        from = "adjust"
        when = {{ function = "regulator.out_of_band", config = {{ low = 40.0, high = 100.0 }} }}
        convert = {{ function = "regulator.to_control", config = {{ high = 100.0 }} }}
        to = "adjust""#,
        format_kafka_source(kafka, &from),
        kafka.brokers
    ));
    dir.eddy("check job.toml").ok();
    let (seed, monitor) = (fastrand::u64(..), kafka.monitor(&from, &from));
    let (mut random, input, mut committed) = (fastrand::Rng::with_seed(seed), readings(36_000, 50, seed), 0);
    for part in input.split_inclusive('\n').collect::<Vec<_>>().chunks(3000) {
        kafka.produce_lines(&from, &part.concat());
        let (mut running, before) = (dir.eddy("run job.toml").spawn(), committed);
        running.until("it has moved on", |_| {
            committed = monitor.committed();
            assert!(committed >= before, "seed {seed}");
            committed > before
        });
        std::thread::sleep(Duration::from_millis(random.u64(..150)));
        running.kill();
    }
    dir.eddy("run job.toml --set sources.in.stop=end").ok();
    let mut found = parse_values(&kafka.read(&to));
    assert_exact(&found, 0..36_000);
    found.sort_by_key(|row| row["seq"].as_u64());
    assert!(found == regulated(&input), "seed {seed}");
}

#[test]
fn a_kill_between_the_checkpoint_and_the_commit_loses_nothing() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(3);
    let (dir, monitor) = (create_sink_job(kafka, FOLLOWED_FILE, &topic, ""), kafka.monitor(&topic, "none"));
    dir.write("in.jsonl", "");
    let (mut running, mut rows) = (dir.eddy("run job.toml").spawn(), 0);
    running.until("it is frozen inside a transaction", |running| {
        dir.append("in.jsonl", generate_rows(rows..rows + 200));
        rows += 200;
        if monitor.has_open_transaction() {
            running.signal(Signal::STOP);
            std::thread::sleep(Duration::from_millis(500));
            if monitor.has_open_transaction() {
                return true;
            }
            running.signal(Signal::CONT);
        }
        false
    });
    running.kill();
    dir.eddy("run job.toml --set sources.in.follow=false").ok();
    assert_exact(&parse_values(&kafka.read(&topic)), 0..rows);
}

#[test]
fn uncheckpointed_rows_stay_invisible_and_a_failure_aborts_the_transaction() {
    let kafka = Kafka::shared();
    for is_killed in [true, false] {
        let topic = kafka.topic(1);
        let (dir, monitor) =
            (create_sink_job(kafka, FOLLOWED_FILE, &topic, "timeout = \"15m\""), kafka.monitor(&topic, "none"));
        dir.write("in.jsonl", generate_rows(0..5));
        let mut running = dir.eddy("run job.toml --state-dir state --set checkpoint.interval=1h").spawn();
        running.until("it has written", |_| monitor.ends() > 5);
        // The next checkpoint waits for a reader of this pipe, and fails once it has one.
        let pipe = dir.path("state/head.new");
        assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        dir.append("in.jsonl", generate_rows(5..10));
        running.until("the rows are in a transaction", |_| monitor.has_open_transaction());
        if is_killed {
            running.kill();
            std::fs::remove_file(&pipe).unwrap();
        } else {
            let _reader = std::fs::File::open(&pipe).unwrap();
            running.wait().exits(1).says("cannot save a checkpoint");
            wait_until("the transaction is over", || !monitor.has_open_transaction());
            assert_exact(&parse_values(&kafka.read(&topic)), 0..5);
        }
        dir.eddy("run job.toml --state-dir state --set sources.in.follow=false").ok();
        assert_exact(&parse_values(&kafka.read(&topic)), 0..10);
    }
}

#[test]
fn kill_after_commit_duplicates_no_row_and_loses_no_rejection() {
    let kafka = Kafka::shared();
    let topic = kafka.topic_with(1, &[("cleanup.policy", "compact")]);
    // This many rejections make a marker of several pages.
    let mut random = fastrand::Rng::with_seed(2);
    let is_keyed: Vec<_> = (0..12_000).map(|_| random.bool()).collect();
    let row = |seq: usize| {
        format!("{}\n", json!({ "id": if is_keyed[seq] { seq.to_string() } else { String::new() }, "seq": seq }))
    };
    let dir = create_sink_job(kafka, FOLLOWED_FILE, &topic, "buffer = { max_rows = 12000, max_wait = \"1h\" }");
    dir.write("in.jsonl", (0..12_000).map(row).collect::<String>());
    let (keyed, unkeyed): (Vec<u64>, Vec<u64>) = (0..12_000).partition(|&seq| is_keyed[seq as usize]);
    let mut running = dir.eddy("run job.toml --set checkpoint.interval=1h").spawn();
    running.until("the rows are rejected", |_| dir.count_lines("errors.jsonl") > 0);
    running.kill();
    dir.eddy("run job.toml --set sources.in.follow=false").ok();
    assert_exact(&parse_values(&kafka.read(&topic)), keyed);
    assert_eq!(dir.count_lines("errors.jsonl"), unkeyed.len());
    assert!(kafka.delete_groups(&format!("eddy.{topic}.")) > 1);
}

#[test]
fn rows_older_than_offsets_retention_are_resent_only_with_at_least_once() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    let dir = create_sink_job(kafka, FOLLOWED_FILE, &topic, "offsets_retention = \"1s\"");
    dir.write("in.jsonl", generate_rows(0..5));
    kill_after_the_commit(&dir, &kafka.monitor(&topic, "none"), 5);
    std::thread::sleep(Duration::from_secs(1));
    kafka.delete_groups(&format!("eddy.{topic}."));
    let finish = "run job.toml --set sources.in.follow=false";
    for _ in 0..2 {
        dir.eddy(finish).run().exits(1).says("the marker may have expired");
    }
    dir.eddy(finish).arg("--set=sinks.out.guarantee=at-least-once").ok();
    assert_eq!(kafka.read(&topic).len(), 10);
}

#[test]
fn stale_checkpoint_from_a_backup_is_detected() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    let dir = create_sink_job(kafka, FILE, &topic, "");
    dir.write("in.jsonl", generate_rows(0..5)).eddy("run job.toml --state-dir state").ok();
    copy_state(&dir, "state", "backup");
    dir.append("in.jsonl", generate_rows(5..10));
    dir.eddy("run job.toml --state-dir state").ok();
    dir.append("in.jsonl", generate_rows(10..15));
    dir.eddy("run job.toml --state-dir backup").run().exits(1).says("from a backup");
    assert_exact(&parse_values(&kafka.read(&topic)), 0..10);
}

#[test]
fn suspended_run_is_fenced_by_its_successor() {
    let kafka = Kafka::shared();
    let (from, to) = (kafka.topic(1), kafka.topic(1));
    let (dir, monitor) =
        (create_sink_job(kafka, &format_kafka_source(kafka, &from), &to, ""), kafka.monitor(&to, "none"));
    kafka.produce_lines(&from, &generate_rows(0..5));
    let mut old = dir.eddy("run job.toml --state-dir old").spawn();
    old.until("it has written", |_| monitor.ends() > 5);
    old.signal(Signal::STOP);
    copy_state(&dir, "old", "new");
    kafka.produce_lines(&from, &generate_rows(5..10));
    dir.eddy("run job.toml --state-dir new --set sources.in.stop=end").ok();
    old.signal(Signal::CONT);
    old.wait().exits(1).says("another run has taken over");
    assert_exact(&parse_values(&kafka.read(&to)), 0..10);
}

/// One test, since a broker of its own is costly.
#[test]
fn jobs_survive_a_broker_outage_and_can_stop_during_one() {
    let kafka = Kafka::start();
    let (from, to) = (kafka.topic(3), kafka.topic(3));
    let (copy, load) = (
        create_sink_job(&kafka, &format_kafka_source(&kafka, &from), &to, ""),
        create_sink_job(&kafka, FOLLOWED_FILE, &from, ""),
    );
    load.write("in.jsonl", generate_rows(0..1000));
    let start = |dir: &Dir| dir.eddy("run job.toml --set limits.stop_time=4s --metrics 0").spawn();
    let (mut copying, mut loading, monitor) = (start(&copy), start(&load), kafka.monitor(&to, "none"));
    copying.until("rows flow", |_| monitor.ends() > 0);

    load.append("in.jsonl", generate_rows(1000..20_000));
    kafka.stop();
    load.append("in.jsonl", generate_rows(20_000..21_000));
    for running in [&mut copying, &mut loading] {
        running.until("it reports the outage", |running| running.stderr().contains("retrying"));
    }
    wait_for_outage(&mut copying, "in");
    kafka.resume();
    wait_for_recovery(&mut copying, "in");
    loading.until("it writes again", |running| running.stderr().contains("delivering again"));
    wait_until("the copy has caught up", || monitor.ends() >= 21_000);

    kafka.stop();
    load.append("in.jsonl", generate_rows(21_000..22_000));
    copying.stop().ok();
    loading.stop().ok();
    let mut loading = load.eddy("run job.toml --set sources.in.follow=false").spawn();
    loading.until("it waits for the broker", |running| running.stderr().contains("retrying"));
    kafka.resume();
    loading.wait().ok();
    copy.eddy("run job.toml --set sources.in.stop=end").ok();
    assert_exact(&parse_values(&kafka.read(&to)), 0..22_000);

    // The same topics on another cluster are other topics.
    let other = Kafka::shared();
    let topic = other.topic(1);
    kafka.create_topic("twin", 1, &[]);
    other.create_topic("twin", 1, &[]);
    let moves = [
        (create_sink_job(&kafka, FILE, "twin", ""), "sinks.out"),
        (create_sink_job(other, &(format_kafka_source(&kafka, "twin") + ", stop = \"end\""), &topic, ""), "sources.in"),
    ];
    for (dir, node) in moves {
        dir.write("in.jsonl", generate_rows(0..1)).eddy("run job.toml").ok();
        let moved = format!("run job.toml --set {node}.brokers={}", other.brokers);
        dir.eddy(&moved).run().exits(2).says("the Kafka cluster has changed");
    }
}

#[test]
fn stalled_sink_applies_backpressure_with_bounded_memory() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(2);
    let line = format!("{}\n", json!({ "id": "k", "text": "x".repeat(20_000) }));
    kafka.produce_lines(&topic, &line.repeat(10_000));
    let dir = create_source_job(kafka, &topic, "");
    assert!(std::process::Command::new("mkfifo").arg(dir.path("pipe")).status().unwrap().success());
    let _never_read = std::fs::File::options().read(true).write(true).open(dir.path("pipe")).unwrap();
    let (mut running, monitor) =
        (dir.eddy("run job.toml --set sinks.out.path=pipe").spawn(), kafka.monitor(&topic, &topic));
    running.until("it has read some", |_| monitor.committed() > 0);
    std::thread::sleep(Duration::from_secs(2));
    assert!(monitor.committed() < 1000);
    assert!(running.peak_bytes() < 120 << 20, "{} bytes, of a topic of 200 MB", running.peak_bytes());
}
