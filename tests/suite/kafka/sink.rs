use serde_json::json;

use super::{FILE, FOLLOWED_FILE, assert_exact, create_sink_job, generate_rows, parse_values};
use crate::services::kafka::{Kafka, Message};

#[test]
fn envelopes_pass_through_and_keys_are_partitioned_like_the_java_client() {
    let kafka = Kafka::shared();
    let (from, compressed, to) = (kafka.topic(1), kafka.topic(1), kafka.topic(5));
    let mut random = fastrand::Rng::with_seed(1);
    let mut bytes = |lengths| (0..random.usize(lengths)).map(|_| random.u8(..)).collect::<Vec<_>>();
    let message = |index: i64| Message {
        key: (index % 9 != 0).then(|| bytes(1..20)),
        value: (index % 5 != 0).then(|| bytes(0..4)),
        millis: Some(1_700_000_000_000 + index),
        headers: (0..index % 4 / 2 * (index % 3))
            .map(|at| (["", "état"][at as usize].to_owned(), bytes(0..4)))
            .collect(),
        ..Message::default()
    };
    let sent: Vec<_> = (0..300).map(message).collect();
    kafka.produce(&from, sent.clone());
    for (from, to, settings) in [(&from, &compressed, "properties.compression.type = \"zstd\""), (&compressed, &to, "")]
    {
        let source = format!(
            r#"type = "kafka", brokers = "{}", topics = ["{from}"], format = "bytes", stop = "end""#,
            kafka.brokers
        );
        create_sink_job(kafka, &source, to, settings).eddy("run job.toml").ok();
    }
    let mut found = kafka.read(&to);
    found.sort_by_key(|message| message.partition);
    assert!(found.is_sorted_by_key(|message| (message.partition, message.millis)));
    assert!(found.iter().all(|message| message.key.is_none() || message.partition == message.java_partition));
    found.iter_mut().for_each(|message| (message.partition, message.java_partition) = (None, None));
    found.sort_by_key(|message| message.millis);
    assert_eq!(found, sent);
}

#[test]
fn a_running_sink_spreads_its_keys_over_new_partitions() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    let (dir, monitor) = (create_sink_job(kafka, FOLLOWED_FILE, &topic, ""), kafka.monitor(&topic, "none"));
    let mut running = dir.write("in.jsonl", generate_rows(0..7)).eddy("run job.toml").spawn();
    running.until("it has written", |_| monitor.ends() > 7);
    kafka.grow_topic(&topic, 3);
    std::thread::sleep(std::time::Duration::from_secs(10));
    let before = monitor.ends();
    dir.append("in.jsonl", generate_rows(7..14));
    running.until("it has written again", |_| monitor.ends() > before);
    running.stop().ok();
    let mut later = kafka.read(&topic);
    later.retain(|message| message.json()["seq"].as_u64() >= Some(7));
    assert_exact(&parse_values(&later), 7..14);
    assert!(later.iter().all(|message| message.partition == message.java_partition));
}

#[test]
fn a_partitioner_that_the_job_names_is_used() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(3);
    let dir = create_sink_job(kafka, FILE, &topic, "properties.partitioner = \"consistent\"");
    dir.write("in.jsonl", generate_rows(0..70)).eddy("run job.toml").ok();
    let found = kafka.read(&topic);
    assert_exact(&parse_values(&found), 0..70);
    let by_crc = |message: &Message| (crc32fast::hash(message.key.as_ref().unwrap()) % 3) as i32;
    assert!(found.iter().all(|message| message.partition == Some(by_crc(message))));
}

#[test]
fn both_guarantees_write_every_row_in_order_with_compression() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(3);
    for (index, (guarantee, codec)) in (0..).zip([("exactly-once", "zstd"), ("at-least-once", "lz4")]) {
        let dir = create_sink_job(
            kafka,
            FILE,
            &topic,
            &format!("guarantee = \"{guarantee}\"\nproperties.compression.type = \"{codec}\""),
        );
        dir.write("in.jsonl", generate_rows(index * 5000..(index + 1) * 5000)).eddy("run job.toml").ok();
        dir.eddy("run job.toml").ok();
    }
    assert_exact(&parse_values(&kafka.read(&topic)), 0..10_000);
}

#[test]
fn rejected_rows_are_error_records_and_the_rest_are_written_once() {
    let kafka = Kafka::shared();
    let topic = kafka.topic_with(2, &[("max.message.bytes", "20000"), ("cleanup.policy", "compact")]);
    let row = |seq: u64| {
        let id = if seq % 1000 == 7 { String::new() } else { format!("k{seq}") };
        let ts = 1_700_000_000_000 + seq;
        json!({ "id": id, "seq": seq, "ts": ts, "text": "x".repeat(if seq % 1000 == 500 { 30_000 } else { 20 }) })
            .to_string()
            + "\n"
    };
    let dir = create_sink_job(kafka, FILE, &topic, "");
    dir.write("in.jsonl", (0..3000).map(row).collect::<String>()).eddy("run job.toml").ok();
    assert_exact(&parse_values(&kafka.read(&topic)), (0..3000).filter(|seq| ![7, 500].contains(&(seq % 1000))));
    let causes: Vec<_> = dir.json("errors.jsonl").iter().map(|error| error["cause"].to_string()).collect();
    assert_eq!(causes.len(), 6);
    for pair in causes.chunks(2) {
        assert!(pair[0].contains("needs a key") && pair[1].contains("too large for the topic"), "{pair:?}");
    }
}

#[test]
fn topic_that_rejects_every_row_fails_the_job() {
    let kafka = Kafka::shared();
    let topic = kafka.topic_with(1, &[("message.timestamp.before.max.ms", "3600000")]);
    let source = r#"type = "file", path = "in.jsonl", time = { field = "ts", format = "unix-ms" }"#;
    let dir = create_sink_job(kafka, source, &topic, "");
    dir.write("in.jsonl", crate::harness::readings(500, 5, 1));
    dir.eddy("run job.toml")
        .run()
        .exits(1)
        .says("too many consecutive rows were rejected")
        .says("out of the topic's range");
    dir.eddy("run job.toml --set sinks.out.timestamp=now").ok();
    assert_exact(&parse_values(&kafka.read(&topic)), 0..500);
    assert_eq!(dir.count_lines("errors.jsonl"), 0);
}

#[test]
fn a_job_may_idle_past_the_transaction_timeout_and_outlive_its_marker() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    let (dir, monitor) =
        (create_sink_job(kafka, FOLLOWED_FILE, &topic, "timeout = \"2s\""), kafka.monitor(&topic, "none"));
    let run_until = |seq, idle_seconds| {
        let (mut running, before) = (dir.eddy("run job.toml").spawn(), monitor.ends());
        std::thread::sleep(std::time::Duration::from_secs(idle_seconds));
        dir.append("in.jsonl", generate_rows(seq..seq + 1));
        running.until("the row is out", |_| monitor.ends() > before);
        running.stop().ok();
    };
    dir.write("in.jsonl", "");
    run_until(0, 4);
    assert_eq!(kafka.delete_groups(&format!("eddy.{topic}.")), 1);
    run_until(1, 0);
    assert_exact(&parse_values(&kafka.read(&topic)), 0..2);
}

#[test]
fn changed_topic_constraints_reject_only_the_violating_rows() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(2);
    let (dir, monitor) = (create_sink_job(kafka, FOLLOWED_FILE, &topic, ""), kafka.monitor(&topic, "none"));
    let mut running = dir.write("in.jsonl", generate_rows(0..10)).eddy("run job.toml").spawn();
    running.until("it has written", |_| monitor.ends() > 10);
    let mut break_rule = |rule, seq: u64, bad: serde_json::Value, errors| {
        kafka.configure_topic(&topic, rule);
        dir.append(
            "in.jsonl",
            format!("{}{bad}\n{}", generate_rows(seq..seq + 50), generate_rows(seq + 50..seq + 100)),
        );
        running.until("the row is rejected", |_| dir.count_lines("errors.jsonl") == errors);
    };
    break_rule(("cleanup.policy", "compact"), 10, json!({ "id": "" }), 1);
    break_rule(("max.message.bytes", "5000"), 110, json!({ "id": "k", "text": "x".repeat(6000) }), 2);
    running.stop().ok();
    assert_exact(&parse_values(&kafka.read(&topic)), 0..210);
    let errors = dir.read("errors.jsonl");
    assert!(errors.contains("the topic rejected it") && errors.contains("too large"), "{errors}");
}
