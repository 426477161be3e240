//! A rollback goes to the version that was asked for, and continues the outputs that this version had.

use std::io::Write;
use std::net::TcpStream;

use super::{COPY, Server};
use crate::buffers::numbered::{numbers, rows};
use crate::harness::{free_port, wait_until};
use crate::http_sink::receiver::Receiver;
use crate::services::kafka::{Kafka, Message};

#[test]
fn rollback_applies_after_a_fresh_update_and_rejects_a_stale_version() {
    let server = Server::start(COPY);
    server.eddy("job submit job.toml").ok();
    server.eddy("job update job.toml --fresh").ok();
    assert_eq!(server.json("job rollback copy --to-version 1")["is_applied"], true);
    server.eddy("job rollback copy --to-version 1").run().exits(2).says("returns to version 2, not 1");
    server.api("POST /api/jobs/copy/rollback?from_version=2", "").is(409, "now at version 1");
    assert_eq!(server.json("job status copy")["version"], 1);

    server.dir.write("other.jsonl", "");
    server.eddy("job update job.toml --fresh --set sources.lines.path=other.jsonl").ok();
    let rejection = server.eddy("job rollback copy").run().exits(2).says("`lines` has moved").says("--with-state");
    assert!(!rejection.stderr.contains("--fresh"));
    server.eddy("job rollback copy --with-state").ok();
}

#[test]
fn sinks_that_return_in_a_rollback_continue_their_output() {
    let (server, receiver) = (Server::start(COPY), Receiver::start());
    server.eddy("job submit job.toml").ok();
    let added_sinks = format!(
        "sinks.copy = {{ type = 'file', inputs = ['lines'], path = 'copy.jsonl' }}
         sinks.parts = {{ type = 'file', inputs = ['lines'], path = 'parts/p.jsonl', roll.max_age = '10ms' }}
         [sinks.api]
         inputs = ['lines']
         {}",
        receiver.sink()
    );
    server.dir.append("job.toml", added_sinks);
    let commands = [
        "update job.toml",
        "rollback copy",
        "rollback copy",
        "rollback copy",
        "rollback copy",
        "rollback copy --with-state",
        "rollback copy",
    ];
    for (index, command) in commands.into_iter().enumerate() {
        server.eddy(&format!("job {command}")).ok();
        server.dir.append("in.jsonl", format!("{index}\n"));
        server.until_lines("out.jsonl", index + 1);
        if index % 2 == 0 {
            wait_until("the receiver has the row", || receiver.rows().last().is_some_and(|row| *row == index));
            wait_until("the part is published", || {
                server.dir.path(&format!("parts/p-00000{}.jsonl", index / 2 + 1)).exists()
            });
            server.until_lines("copy.jsonl", index / 2 + 1);
        }
    }
    server.eddy("job pause copy").ok();
    assert_eq!(server.dir.json("copy.jsonl"), [0, 2, 4, 6]);
    assert_eq!(receiver.rows(), [0, 2, 4, 6]);
    let parts: String = (1..=4).map(|number| server.dir.read(&format!("parts/p-00000{number}.jsonl"))).collect();
    assert_eq!(parts, "0\n2\n4\n6\n");
}

const FILE_SOURCE: &str = r#"type = "file", path = "in.jsonl", follow = true"#;
const COPY_SINK: &str = "sinks.copy = { type = 'file', inputs = ['lines'], path = 'copy.jsonl' }\n";
const REJECTS_SINK: &str = "sinks.rejects = { type = 'discard', inputs = ['lines.errors'] }\n";

/// `send_lines` gives lines to the source that `source_settings` describe.
fn assert_sink_cannot_return_until_the_job_has_caught_up(source_settings: &str, send_lines: impl Fn(&Server, &str)) {
    let job = COPY.replace(FILE_SOURCE, source_settings);
    let (server, receiver) = (Server::start(&job), Receiver::start());
    let http_sink = format!("[sinks.api]\ninputs = ['lines']\n{}", receiver.sink());
    let update_job = |sinks: &[&str]| {
        server.dir.write("job.toml", job.clone() + &sinks.concat());
        server.eddy("job update job.toml").run()
    };
    server.eddy("job submit job.toml").ok();
    update_job(&[REJECTS_SINK, COPY_SINK, &http_sink]).ok();
    // Version 1 fails on the invalid line, so it cannot catch up.
    send_lines(&server, &(rows(0..2) + "{oops\n" + &rows(2..4)));
    server.until_lines("copy.jsonl", 4);
    server.eddy("job rollback copy --with-state").ok();
    server.until("copy", "failed");
    server.eddy("job pause copy").ok();
    server.eddy("job rollback copy").run().exits(2).says("would get rows a second time");
    update_job(&[REJECTS_SINK, COPY_SINK]).exits(2).says("`copy` would get rows").says("another `path`");
    update_job(&[REJECTS_SINK, &http_sink]).exits(2).says("`api` would get rows").says("another name");

    update_job(&[REJECTS_SINK]).ok();
    server.eddy("job resume copy").ok();
    update_job(&[REJECTS_SINK, COPY_SINK, &http_sink]).ok();
    send_lines(&server, &rows(4..5));
    server.until_lines("out.jsonl", 5);
    server.eddy("job pause copy").ok();
    assert_eq!(numbers(&server.dir.json("copy.jsonl")), [0, 1, 2, 3, 4]);
    assert_eq!(receiver.numbers(), [0, 1, 2, 3, 4]);
}

#[test]
fn sink_cannot_return_after_a_rollback_with_state_until_a_file_is_read_again() {
    assert_sink_cannot_return_until_the_job_has_caught_up(FILE_SOURCE, |server, lines| {
        server.dir.append("in.jsonl", lines)
    });
}

#[test]
fn sink_cannot_return_after_a_rollback_with_state_until_a_log_is_read_again() {
    let address = format!("127.0.0.1:{}", free_port());
    let settings = format!("type = 'socket', listen = '{address}', format = 'jsonl'");
    assert_sink_cannot_return_until_the_job_has_caught_up(&settings, |_, lines| {
        TcpStream::connect(&address).unwrap().write_all(lines.as_bytes()).unwrap();
    });
}

#[test]
fn sink_cannot_return_after_a_rollback_with_state_until_a_topic_is_read_again() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    let settings = format!("type = 'kafka', brokers = '{}', topics = ['{topic}']", kafka.brokers);
    assert_sink_cannot_return_until_the_job_has_caught_up(&settings, |_, lines| {
        kafka.produce(&topic, lines.lines().map(|line| Message::new("", line)));
    });
}

#[test]
fn sink_that_was_removed_after_a_savepoint_repeats_no_row_and_reuses_no_batch_number() {
    const ROW_COUNT: i64 = 20_000;
    let receiver = Receiver::start();
    let job_with_sinks = format!("{COPY}{COPY_SINK}[sinks.api]\ninputs = ['lines']\n{}", receiver.sink());
    let server = Server::start(&job_with_sinks);
    server.dir.write("without_sinks.toml", COPY);
    server.eddy("job submit job.toml").ok();
    server.eddy("job savepoint create copy empty").ok();
    server.dir.append("in.jsonl", rows(0..ROW_COUNT));
    server.until_lines("copy.jsonl", ROW_COUNT as usize);
    // The last command waits for the job to catch up.
    for command in ["update without_sinks.toml", "restore copy empty", "rollback copy"] {
        server.eddy(&format!("job {command}")).ok();
    }
    server.dir.append("in.jsonl", rows(ROW_COUNT..ROW_COUNT + 1));
    server.until_lines("out.jsonl", ROW_COUNT as usize + 1);
    server.eddy("job pause copy").ok();
    assert!(numbers(&server.dir.json("copy.jsonl")).into_iter().eq(0..=ROW_COUNT));
    assert!(receiver.numbers().into_iter().eq(0..=ROW_COUNT));
}
