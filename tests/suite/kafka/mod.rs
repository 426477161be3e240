//! The Kafka source and sink, on a real broker.

mod connecting;
mod debezium;
mod examples;
mod faults;
mod lost_offsets;
pub mod oauth;
mod registry;
mod reruns;
mod sink;
mod source;
pub mod watermarks;

use serde_json::Value;

use crate::harness::Dir;
use crate::services::kafka::{Kafka, Message};

/// A job that copies a topic to `out.jsonl`, and its errors to `errors.jsonl`. Its group has the topic's name.
fn create_source_job(kafka: &Kafka, topic: &str, settings: &str) -> Dir {
    Dir::with_job(&format!(
        r#"
        checkpoint.interval = "50ms"
        sinks.out = {{ type = "file", inputs = ["in"], path = "out.jsonl" }}
        sinks.errors = {{ type = "file", inputs = ["in.errors"], path = "errors.jsonl" }}
        [sources.in]
        type = "kafka"
        brokers = "{}"
        topics = ["{topic}"]
        group = "{topic}"
        {settings}"#,
        kafka.brokers
    ))
}

/// A job that writes `source` to a topic, and the sink's errors to `errors.jsonl`. It has the topic's name.
fn create_sink_job(kafka: &Kafka, source: &str, topic: &str, settings: &str) -> Dir {
    Dir::with_job(&format!(
        r#"
        name = "{topic}"
        checkpoint.interval = "50ms"
        sources.in = {{ {source} }}
        sinks.errors = {{ type = "file", inputs = ["out.errors"], path = "errors.jsonl" }}
        [sinks.out]
        type = "kafka"
        inputs = ["in"]
        brokers = "{}"
        topic = "{topic}"
        {settings}"#,
        kafka.brokers
    ))
}

const FILE: &str = r#"type = "file", path = "in.jsonl", key = "id""#;
const FOLLOWED_FILE: &str = r#"type = "file", path = "in.jsonl", key = "id", follow = true"#;

/// JSON Lines with these `seq`s, over seven keys.
fn generate_rows(seqs: std::ops::Range<u64>) -> String {
    seqs.map(|seq| format!("{{\"id\":\"k{}\",\"seq\":{seq}}}\n", seq % 7)).collect()
}

fn parse_values(messages: &[Message]) -> Vec<Value> {
    messages.iter().map(Message::json).collect()
}

/// Each `seq` is there once, and each key's are in order.
#[track_caller]
fn assert_exact(rows: &[Value], expected: impl IntoIterator<Item = u64>) {
    let mut newest = std::collections::HashMap::new();
    let mut seqs: Vec<_> = rows.iter().map(|row| row["seq"].as_u64().unwrap()).collect();
    for (row, &seq) in rows.iter().zip(&seqs) {
        let before = newest.insert(row["id"].to_string(), seq);
        assert!(before < Some(seq), "{row} came after {before:?}");
    }
    seqs.sort_unstable();
    let expected: Vec<_> = expected.into_iter().collect();
    let difference = seqs.iter().zip(&expected).find(|(found, expected)| found != expected);
    assert_eq!((seqs.len(), difference), (expected.len(), None));
}
