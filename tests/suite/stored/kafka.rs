//! Kafka source offsets, per-partition watermarks, the Kafka sink's progress marker, and a cluster's state.

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::producer::Producer;
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::fixture::Fixture;
use super::format_rows;
use super::operators::summarize_windows;
use super::sinks::{fill_outbox, start_sink_capture};
use crate::harness::{Running, json_lines};
use crate::services::kafka::{Kafka, Message, TIMEOUT, produce_with};
use crate::services::s3::S3;

fn create_consumer(kafka: &Kafka, group: &str) -> BaseConsumer {
    kafka.config().set("group.id", group).create().unwrap()
}

fn get_cluster_id(kafka: &Kafka) -> String {
    create_consumer(kafka, "stored").client().fetch_cluster_id(TIMEOUT).unwrap()
}

fn restore_fixture(path: &str, kafka: &Kafka) -> Fixture {
    let fixture = Fixture::restore(path);
    fixture.relocate("cluster_id", &get_cluster_id(kafka));
    fixture
}

fn read_values(kafka: &Kafka, topic: &str) -> Vec<Value> {
    kafka.read(topic).iter().map(Message::json).collect()
}

/// Produces a message from each tuple of partition, `id`, `n` and timestamp in Unix seconds.
fn produce_events(kafka: &Kafka, topic: &str, events: &[(i32, &str, i64, i64)]) {
    let build_message = |&(partition, id, n, seconds): &(i32, &str, i64, i64)| Message {
        partition: Some(partition),
        millis: Some(seconds * 1000),
        ..Message::new(id, json!({ "id": id, "n": n }).to_string())
    };
    kafka.produce(topic, events.iter().map(build_message));
}

/// A sink's progress marker: the committed offset of its consumer group in partition 0, with that offset's metadata.
#[derive(Serialize, Deserialize)]
struct ProgressMarker {
    group: String,
    offset: i64,
    metadata: String,
}

fn read_markers(kafka: &Kafka, topic: &str) -> Vec<ProgressMarker> {
    let groups = create_consumer(kafka, "stored").fetch_group_list(None, TIMEOUT).unwrap();
    let read_marker = |group: &str| {
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition(topic, 0);
        let offsets = create_consumer(kafka, group).committed_offsets(partitions, TIMEOUT).unwrap();
        let entry = offsets.find_partition(topic, 0).unwrap();
        let (offset, metadata) = (entry.offset().to_raw().unwrap(), entry.metadata().to_owned());
        (!metadata.is_empty()).then(|| ProgressMarker { group: group.to_owned(), offset, metadata })
    };
    groups.groups().iter().filter_map(|group| read_marker(group.name())).collect()
}

fn write_markers(kafka: &Kafka, topic: &str, markers: Vec<ProgressMarker>) {
    for ProgressMarker { group, offset, metadata } in markers {
        let mut offsets = TopicPartitionList::new();
        let mut entry = offsets.add_partition(topic, 0);
        entry.set_offset(Offset::Offset(offset)).unwrap();
        entry.set_metadata(metadata);
        create_consumer(kafka, &group).commit(&offsets, CommitMode::Sync).unwrap();
    }
}

const SOURCE_TOPIC: &str = "stored-source";

fn create_source_topic(kafka: &Kafka) {
    kafka.create_topic(SOURCE_TOPIC, 2, &[]);
    produce_events(kafka, SOURCE_TOPIC, &[(0, "a", 1, 1), (0, "a", 2, 25), (1, "a", 4, 5)]);
}

#[test]
#[ignore = "captures a fixture"]
fn capture_kafka_source() {
    let mut fixture = Fixture::start_capture(
        r#"
        checkpoint.dir = "state"
        plugins.kit = "conformance.wasm"
        sources.events = { type = "kafka", brokers = "${BROKERS}", topics = ["stored-source"], time = {} }
        steps.window = { type = "window", inputs = ["events"], function = "kit.collect", tumbling = "10s" }
        sinks.input = { type = "file", inputs = ["events"], path = "input.jsonl" }
        sinks.out = { type = "file", inputs = ["window"], path = "out.jsonl" }
        "#,
    )
    .with_plugin("conformance");
    let kafka = Kafka::shared();
    create_source_topic(kafka);
    let mut job = fixture.eddy("run job.toml").env("BROKERS", &kafka.brokers).spawn();
    fixture.wait_for_lines(&mut job, "input.jsonl", 3);
    job.stop().ok();
    fixture.set_metadata("cluster_id", get_cluster_id(kafka));
    fixture.save("kafka-source");
}

#[test]
fn kafka_source_resumes_offsets_and_partition_watermarks() {
    let kafka = Kafka::shared();
    let fixture = restore_fixture("format-1/kafka-source", kafka).with_plugin("conformance");
    create_source_topic(kafka);
    // Partition 0 gets no message, so the windows close only if its watermark is restored.
    produce_events(kafka, SOURCE_TOPIC, &[(1, "a", 8, 6), (1, "a", 16, 15), (1, "a", 32, 40)]);
    let mut job = fixture.eddy("run job.toml").env("BROKERS", &kafka.brokers).spawn();
    fixture.wait_for_lines(&mut job, "out.jsonl", 2);
    job.stop().ok();
    assert_eq!(summarize_windows(&fixture.dir.json("out.jsonl")), ["a 0..10 13", "a 10..20 16"]);
    assert_eq!(fixture.dir.count_lines("input.jsonl"), 6);
}

const SINK_TOPIC: &str = "stored-sink";

#[test]
#[ignore = "captures a fixture"]
fn capture_kafka_sink() {
    let mut fixture = start_sink_capture("type = 'kafka'\nbrokers = '${BROKERS}'\ntopic = 'stored-sink'");
    let kafka = Kafka::start();
    kafka.create_topic(SINK_TOPIC, 1, &[]);
    let mut job = fixture.eddy("run job.toml").env("BROKERS", &kafka.brokers).spawn();
    job.send(format_rows(0..2));
    job.until("the first batch is committed", |_| kafka.read(SINK_TOPIC).len() == 2);
    fixture.set_metadata("before_commit", read_markers(&kafka, SINK_TOPIC));
    kafka.stop();
    fill_outbox(&fixture, &mut job);
    let files = fixture.read_files();
    kafka.resume();
    job.until("the second batch is committed", |_| kafka.read(SINK_TOPIC).len() == 4);
    fixture.set_metadata("after_commit", read_markers(&kafka, SINK_TOPIC));
    fixture.set_metadata("cluster_id", get_cluster_id(&kafka));
    fixture.save_files("kafka-sink", files);
}

#[test]
fn kafka_sink_writes_only_outbox_rows_after_its_marker() {
    let kafka = Kafka::shared();
    kafka.create_topic(SINK_TOPIC, 1, &[]);
    for crash_point in ["before_commit", "after_commit"] {
        let fixture = restore_fixture("format-1/kafka-sink", kafka);
        write_markers(kafka, SINK_TOPIC, fixture.get_metadata(crash_point));
        fixture.eddy("run job.toml").env("BROKERS", &kafka.brokers).feed(format_rows(5..6)).ok();
    }
    assert_eq!(read_values(kafka, SINK_TOPIC), json_lines(&(format_rows(2..6) + &format_rows(4..6))));
}

const CLUSTER_GROUP: &str = "stored-cluster";
const CLUSTER_INPUT: &str = "stored-cluster-input";
const CLUSTER_OUTPUT: &str = "stored-cluster-output";

fn create_cluster_topics(kafka: &Kafka) {
    kafka.create_topic(CLUSTER_INPUT, 2, &[]);
    kafka.create_topic(CLUSTER_OUTPUT, 1, &[]);
    produce_events(kafka, CLUSTER_INPUT, &[(0, "a", 1, 1), (1, "a", 2, 1), (0, "d", 4, 1), (1, "d", 8, 1)]);
}

/// Starts a cluster member, and waits until the output topic has `row_count` rows.
fn start_member(fixture: &Fixture, kafka: &Kafka, s3: &S3, row_count: usize) -> Running {
    let mut member = s3.serve(fixture.eddy("run job.toml")).env("BROKERS", &kafka.brokers).spawn();
    let monitor = kafka.monitor(CLUSTER_OUTPUT, CLUSTER_GROUP);
    member.until("the output is complete", |_| monitor.ends() > 0 && kafka.read(CLUSTER_OUTPUT).len() >= row_count);
    member
}

#[derive(Serialize, Deserialize)]
struct RepartitionTopic {
    name: String,
    end_offsets: Vec<i64>,
    markers: Vec<ProgressMarker>,
}

#[test]
#[ignore = "captures a fixture"]
fn capture_cluster() {
    let mut fixture = Fixture::start_capture(
        r#"
        checkpoint.dir = "s3://state/job"
        cluster.group = "stored-cluster"
        plugins.kit = "conformance.wasm"
        sources.events = { type = "kafka", brokers = "${BROKERS}", topics = ["stored-cluster-input"] }
        steps.total = { type = "process", inputs = ["events"], key = "id", function = "kit.total" }
        sinks.out = { type = "kafka", inputs = ["total"], brokers = "${BROKERS}", topic = "stored-cluster-output" }
        "#,
    )
    .with_plugin("conformance");
    let (kafka, s3) = (Kafka::shared(), S3::start());
    create_cluster_topics(kafka);
    start_member(&fixture, kafka, &s3, 4).stop().ok();
    let consumer = create_consumer(kafka, "stored");
    let metadata = consumer.fetch_metadata(None, TIMEOUT).unwrap();
    let name = metadata.topics().iter().map(|topic| topic.name()).find(|name| name.starts_with("stored-cluster."));
    let name = name.unwrap().to_owned();
    let end_offsets = (0..2).map(|partition| consumer.fetch_watermarks(&name, partition, TIMEOUT).unwrap().1).collect();
    let markers = read_markers(kafka, &name);
    fixture.set_metadata("repartition_topic", RepartitionTopic { name, end_offsets, markers });
    fixture.set_metadata("output_markers", read_markers(kafka, CLUSTER_OUTPUT));
    fixture.set_metadata("cluster_id", get_cluster_id(kafka));
    s3.get_objects().iter().for_each(|(key, content)| _ = fixture.dir.write(&format!("bucket/{key}"), content));
    fixture.save("cluster");
}

/// Recreates the topic with its captured end offsets. Its messages are not JSON, so reading one again fails the job.
fn restore_repartition_topic(kafka: &Kafka, topic: RepartitionTopic) {
    kafka.create_topic(&topic.name, topic.end_offsets.len() as i32, &[]);
    let producer = kafka.producer(Some(&topic.name));
    producer.begin_transaction().unwrap();
    for (partition, end_offset) in (0..).zip(topic.end_offsets) {
        // The transaction marker takes the last offset.
        let message = Message { partition: Some(partition), ..Message::new("", "consumed") };
        produce_with(&producer, &topic.name, (1..end_offset).map(|_| message.clone()));
    }
    producer.commit_transaction(TIMEOUT).unwrap();
    write_markers(kafka, &topic.name, topic.markers);
}

#[test]
fn cluster_resumes_each_partition_and_its_repartition_topic() {
    let (kafka, s3) = (Kafka::shared(), S3::start());
    let fixture = restore_fixture("format-1/cluster", kafka).with_plugin("conformance");
    for (path, content) in fixture.read_files() {
        if let Some(key) = path.strip_prefix("bucket/") {
            s3.put_object(key, content);
        }
    }
    create_cluster_topics(kafka);
    restore_repartition_topic(kafka, fixture.get_metadata("repartition_topic"));
    write_markers(kafka, CLUSTER_OUTPUT, fixture.get_metadata("output_markers"));
    produce_events(kafka, CLUSTER_INPUT, &[(1, "a", 16, 2), (0, "d", 32, 2)]);
    start_member(&fixture, kafka, &s3, 2).stop().ok();
    let mut rows = read_values(kafka, CLUSTER_OUTPUT);
    rows.sort_by_key(Value::to_string);
    assert_eq!(rows, [json!({ "key": "a", "sum": 19 }), json!({ "key": "d", "sum": 44 })]);
}
