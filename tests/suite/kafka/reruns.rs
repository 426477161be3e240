//! Running a finished job with a Kafka source again.

use super::{assert_exact, create_sink_job, create_source_job, generate_rows, parse_values};
use crate::services::kafka::Kafka;

#[test]
fn edited_job_starts_over_only_while_the_topic_retains_all_that_it_read() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    let dir = create_source_job(kafka, &topic, "stop = 'end'");
    kafka.produce_lines(&topic, &generate_rows(0..10));
    kafka.delete_before(&topic, 0, 2);
    dir.eddy("run job.toml").ok();
    dir.eddy("run job.toml --set sources.in.key=id").ok().says("starting over");
    dir.eddy("run job.toml --set sources.in.start=latest").ok().says("`sources.in.start` has no effect");

    kafka.delete_before(&topic, 0, 5);
    kafka.produce_lines(&topic, &generate_rows(10..12));
    dir.eddy("run job.toml").ok().says("offsets 2..10").says("affects only new input");
    assert_exact(&dir.json("out.jsonl"), 2..12);
}

#[test]
fn edited_job_does_not_start_over_on_a_compacted_topic() {
    let kafka = Kafka::shared();
    let topic = kafka.topic_with(1, &[("cleanup.policy", "compact")]);
    let dir = create_source_job(kafka, &topic, "stop = 'end'");
    kafka.produce_lines(&topic, &generate_rows(0..3));
    dir.eddy("run job.toml").ok();
    dir.eddy("run job.toml --set sources.in.key=id").ok().says("may have been compacted");
    assert_exact(&dir.json("out.jsonl"), 0..3);
}

#[test]
fn finished_job_continues_without_stop() {
    let kafka = Kafka::shared();
    let (input_topic, output_topic) = (kafka.topic(1), kafka.topic(1));
    let source = format!("type = 'kafka', brokers = '{}', topics = ['{input_topic}']", kafka.brokers);
    let dir = create_sink_job(kafka, &source, &output_topic, "");
    kafka.produce_lines(&input_topic, &generate_rows(0..5));
    dir.eddy("run job.toml --set sources.in.stop=end").ok();
    kafka.produce_lines(&input_topic, &generate_rows(5..10));
    let mut running = dir.eddy("run job.toml").spawn();
    running.until("the new rows are committed", |_| kafka.read(&output_topic).len() >= 10);
    running.stop().ok();
    assert_exact(&parse_values(&kafka.read(&output_topic)), 0..10);
}
