//! Savepoints with object storage, and with sources and sinks that are services.

use super::{
    FILE_SOURCE, RUN_TO_END, create_loop_job, list_savepoint_names, process_lines, run_past_savepoint, split_readings,
};
use crate::bigquery::fake::{Fake, TABLE};
use crate::buffers::numbered::{job_from, numbers, rows};
use crate::harness::regulated;
use crate::http_sink::receiver::Receiver;
use crate::reruns::assert_rejected;
use crate::services::kafka::{Kafka, Message};
use crate::services::postgres::Postgres;
use crate::services::s3::S3;

/// The rows after the savepoint twice, and then a new one, which would be skipped if it reused a batch's id.
const REDELIVERED_NUMBERS: [i64; 10] = [0, 1, 2, 3, 4, 5, 3, 4, 5, 6];

fn run_back_to_savepoint(sink: &str) {
    let dir = job_from(FILE_SOURCE, sink);
    run_past_savepoint(&dir);
    dir.eddy("run job.toml --from-savepoint first").ok().says("again under new ids");
    dir.append("in.jsonl", rows(6..7));
    dir.eddy("run job.toml").ok();
}

#[test]
fn http_sink_gets_later_rows_again_under_new_keys() {
    let receiver = Receiver::start();
    run_back_to_savepoint(&receiver.sink());
    assert_eq!(receiver.numbers(), REDELIVERED_NUMBERS);
}

#[test]
fn postgres_sink_gets_later_rows_again_from_a_new_writer() {
    let postgres = Postgres::start();
    postgres.query("CREATE TABLE numbered (position serial, id text, n bigint)");
    run_back_to_savepoint(&format!("type = 'postgres'\nurl = '{}'\ntable = 'numbered'", postgres.url()));
    let written = postgres.query("SELECT n FROM numbered ORDER BY position").concat();
    assert_eq!(written, REDELIVERED_NUMBERS.map(|number| number.to_string()));
}

#[test]
fn bigquery_sink_gets_later_rows_again_in_a_new_stream() {
    let fake = Fake::start(&crate::bigquery::numbered_table());
    run_back_to_savepoint(&format!("type = 'bigquery'\ntable = '{TABLE}'\nendpoint = '{}'", fake.endpoint));
    assert_eq!(numbers(&fake.rows()), REDELIVERED_NUMBERS);
}

#[test]
fn kafka_sink_gets_later_rows_again_and_expired_input_is_detected() {
    let kafka = Kafka::shared();
    let (input_topic, output_topic, brokers) = (kafka.topic(1), kafka.topic(1), &kafka.brokers);
    run_back_to_savepoint(&format!("type = 'kafka'\nbrokers = '{brokers}'\ntopic = '{output_topic}'"));
    let messages: Vec<_> = kafka.read(&output_topic).iter().map(Message::json).collect();
    assert_eq!(numbers(&messages), REDELIVERED_NUMBERS);

    let source = format!("type = 'kafka'\nbrokers = '{brokers}'\ntopics = ['{input_topic}']\nstop = 'end'");
    let dir = job_from(&format!("{source}\ngroup = '{input_topic}'"), super::FILE_SINK);
    kafka.produce_lines(&input_topic, &rows(0..3));
    dir.eddy("run job.toml").ok();
    dir.eddy("savepoint create job.toml first").ok();
    kafka.produce_lines(&input_topic, &rows(3..6));
    dir.eddy("run job.toml").ok();
    kafka.delete_before(&input_topic, 0, 3);
    dir.eddy("run job.toml --from-savepoint first").ok();
    assert_eq!(numbers(&dir.json("out.jsonl")), [0, 1, 2, 3, 4, 5]);
    kafka.delete_before(&input_topic, 0, 4);
    assert_rejected(&dir, "run job.toml --from-savepoint first").says("would be lost").says("offsets 3..6");
}

#[test]
fn savepoint_in_a_bucket_fences_the_running_job_and_moves_to_and_from_a_disk() {
    let (s3, parts) = (S3::start(), split_readings(3, 100));
    let dir = create_loop_job("checkpoint.dir = 's3://state/job'");
    let create_command = |args: &str| s3.serve(dir.eddy(args));
    dir.write("in.jsonl", "");
    let mut running = create_command("run job.toml").spawn();
    process_lines(&dir, &mut running, &parts[0]);
    running.stop().ok();
    create_command("savepoint create job.toml stopped").ok();
    let mut running = create_command("run job.toml --set feedback.band.when.config.high=50").spawn();
    process_lines(&dir, &mut running, &parts[1]);
    create_command("savepoint create job.toml running").ok();
    create_command("savepoint create job.toml running").run().exits(2).says("already a savepoint");
    assert_eq!(list_savepoint_names(create_command("savepoint list job.toml")), ["stopped", "running"]);

    // The output file is local, so the fenced job must not append to it again.
    let expected = regulated(&parts[..2].concat());
    create_command(&format!("{RUN_TO_END} --from-savepoint stopped")).ok();
    assert!(dir.json("out.jsonl") == expected);
    running.stop().exits(1).says("another run has taken over");

    create_command(&format!("{RUN_TO_END} --state-dir local --from-savepoint s3://state/job/savepoints/stopped")).ok();
    assert!(dir.json("out.jsonl") == expected);
    create_command("savepoint create job.toml on-disk --state-dir local").ok();
    let run_in_other_prefix = format!("{RUN_TO_END} --state-dir s3://state/other");
    create_command(&format!("{run_in_other_prefix} --from-savepoint local/savepoints/on-disk")).ok();
    dir.append("in.jsonl", &parts[2]);
    create_command(&run_in_other_prefix).ok();
    assert!(dir.json("out.jsonl") == regulated(&parts.concat()));

    let key = dir.eddy("state list job.toml --state-dir local").ok().json()[0]["key"].as_str().unwrap().to_owned();
    create_command(&format!("state delete job.toml adjust {key}")).ok();
    create_command(&format!("state get job.toml adjust {key}")).run().exits(1);
    for name in ["stopped", "running"] {
        create_command(&format!("savepoint delete job.toml {name}")).ok();
    }
    assert!(s3.get_objects().keys().all(|key| !key.contains("savepoints")));
}
