use super::{assert_exact, generate_rows, parse_values};
use crate::harness::{Dir, readings, regulated, repo};
use crate::services::kafka::{Kafka, Message};

#[test]
fn the_example_regulates_one_topic_into_another() {
    let (kafka, input) = (Kafka::shared(), readings(5000, 20, 1));
    ["adjusted", "rejects"].iter().for_each(|topic| kafka.create_topic(topic, 3, &[]));
    let topic = kafka.topic(3);
    kafka.produce_lines(&topic, &input);
    kafka.produce(&topic, [Message::new("sensor-00001", "not JSON")]);
    let dir = Dir::new();
    let eddy = dir.eddy("run --state-dir state --set sources.readings.stop=end").env("BROKERS", &kafka.brokers);
    eddy.arg(format!("--set=sources.readings.topics=[\"{topic}\"]")).arg(repo().join("examples/kafka/job.toml")).ok();
    let mut found = parse_values(&kafka.read("adjusted"));
    found.sort_by_key(|row| row["seq"].as_u64());
    assert!(found == regulated(&input));
    assert_eq!(
        parse_values(&kafka.read("rejects")).iter().map(|error| &error["node"]).collect::<Vec<_>>(),
        ["readings"]
    );
}

#[test]
fn first_documented_job_copies_a_topic() {
    let kafka = Kafka::shared();
    ["orders", "orders-copy"].iter().for_each(|topic| kafka.create_topic(topic, 2, &[]));
    let page = std::fs::read_to_string(repo().join("docs/connectors/kafka.md")).unwrap();
    let dir = Dir::with_job(page.split("```").nth(1).unwrap().trim_start_matches("toml"));
    for seqs in [0..50, 50..60] {
        kafka.produce_lines("orders", &generate_rows(seqs));
        dir.eddy("run job.toml").env("BROKERS", &kafka.brokers).ok();
    }
    assert_exact(&parse_values(&kafka.read("orders-copy")), 0..60);
}
