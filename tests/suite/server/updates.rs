//! Changing a job while it runs.

use serde_json::json;

use super::{COPY, FEEDBACK, Server};
use crate::harness::{free_port, readings, regulated, wait_until};
use crate::state::migration::{ACCOUNT_JOB, ACCOUNT_MIGRATION};

#[test]
fn updates_under_full_load_lose_and_repeat_nothing() {
    let (server, input) = (Server::start(FEEDBACK), readings(200_000, 500, 3));
    server.dir.append("in.jsonl", &input);
    server.eddy("job submit job.toml").ok();
    // The second version has one more step, which changes no record.
    let rewired = FEEDBACK.replace("inputs = [\"readings\"]", "inputs = [\"through\"]");
    server.dir.write("next.toml", format!("steps.through = {{ type = 'convert', inputs = ['readings'] }}\n{rewired}"));
    server.eddy("job update next.toml").ok();
    let mut under_load = 0;
    while server.dir.count_lines("out.jsonl") < 200_000 {
        assert!(server.api("POST /api/jobs/feedback/rollback", "").is(200, "").json()["pause_ms"].is_f64());
        under_load += 1;
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    assert!(under_load > 0);
    server.eddy("job pause feedback").ok();
    assert_eq!(server.dir.json("out.jsonl"), regulated(&input));
}

#[test]
fn an_update_changes_what_happens_and_keeps_the_state() {
    let server = Server::start(FEEDBACK);
    let mut sent = 0;
    let mut factor_for = |value: f64| {
        server.dir.append("in.jsonl", format!("{}\n", json!({ "id": "a", "seq": sent, "value": value })));
        sent += 1;
        server.until_lines("out.jsonl", sent);
        server.dir.json("out.jsonl")[sent - 1]["factor"].as_f64().unwrap()
    };
    server.eddy("job submit job.toml").ok();
    assert_eq!([factor_for(200.0), factor_for(70.0)], [1.0, 0.9]);
    assert!(server.eddy("job update job.toml").ok().stdout.contains("unchanged"));
    server.eddy("job rollback feedback").run().exits(2).says("no previous version");

    let relaxed = "job update job.toml --set feedback.band.when.config.high=1000";
    let trial = server.json(&format!("{relaxed} --dry-run"));
    assert_eq!(
        (&trial["is_applied"], &trial["changes"]),
        (&json!(false), &json!(["changed feedback.band.when.config.high"]))
    );
    assert_eq!(server.json("job status feedback")["version"], 1);
    server.eddy(relaxed).ok();
    assert_eq!([factor_for(200.0), factor_for(70.0)], [0.9, 0.9]);
    server.eddy("job rollback feedback").ok();
    assert_eq!([factor_for(200.0), factor_for(70.0)], [0.9, 0.9 * 0.9]);
}

const COUNTING: &str = r#"
name = "counting"
plugins = { faulty = "${TEST_PLUGINS}/faulty", regulator = "${PLUGINS}/regulator" }
sources.rows = { type = "file", path = "in.jsonl", key = "id", follow = true }
steps.count = { type = "process", inputs = ["rows"], function = "faulty.counter" }
sinks.out = { type = "file", inputs = ["count"], path = "out.jsonl" }
"#;

/// Has the job count one more row, and returns the count.
fn count_one(server: &Server) -> u64 {
    let before = server.dir.count_lines("out.jsonl");
    server.dir.append("in.jsonl", "{\"id\":\"a\",\"seq\":0,\"value\":1}\n");
    server.until_lines("out.jsonl", before + 1);
    server.dir.json("out.jsonl")[before]["count"].as_u64().unwrap()
}

#[test]
fn an_update_that_does_not_fit_is_rejected_and_the_job_never_stops() {
    let server = Server::start(COUNTING);
    server.eddy("job submit job.toml").ok();
    assert_eq!(count_one(&server), 1);
    wait_until("it is saved", || server.json("job status counting")["report"]["unsaved_seconds"] == 0.0);
    server.dir.write("other.jsonl", "");
    for (change, cause) in [
        ("steps.count.function=faulty.countre", "did you mean"),
        ("sources.rows.key=seq", "`count` has saved state, but"),
        ("sources.rows.path=other.jsonl", "`rows` has moved"),
    ] {
        for flag in ["--dry-run", ""] {
            server.eddy(&format!("job update job.toml --set {change} {flag}")).run().exits(2).says(cause);
        }
    }
    assert_eq!(count_one(&server), 2);
    assert_eq!(server.json("job status counting")["report"]["records"], 2, "a restart would count from 0");

    server.eddy("job update job.toml --set sources.rows.path=other.jsonl --fresh").ok();
    assert_eq!(server.dir.read("out.jsonl"), "");
}

#[test]
fn the_old_version_goes_on_with_all_its_state_if_the_new_one_cannot_start() {
    let server = Server::start(COUNTING);
    server.eddy("job submit job.toml").ok();
    assert_eq!(count_one(&server), 1);
    // The new version drops the state as it opens, and only then finds that its new source's port is taken.
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let blocked = format!("sources.more = {{ type = 'socket', listen = '{}' }}", taken.local_addr().unwrap());
    let idle = "sinks.idle = { type = 'discard', inputs = ['more'] }";
    server.dir.write("next.toml", format!("{COUNTING}{blocked}\n{idle}\ncheckpoint.discard = ['count']"));
    server.eddy("job update next.toml --set sources.rows.key=seq").run().exits(1).says("version 1 stays");
    assert_eq!(count_one(&server), 2);
    assert_eq!(server.until("counting", "running")["version"], 1);
}

#[test]
fn update_and_rollback_keep_the_state_of_a_renamed_step() {
    let server = Server::start(COUNTING);
    server.eddy("job submit job.toml").ok();
    assert_eq!(count_one(&server), 1);
    let renamed = COUNTING.replace("steps.count", "steps.tally").replace("[\"count\"]", "[\"tally\"]");
    server.dir.write("job.toml", renamed + "checkpoint.migrate.tally.from = 'count'");
    for (command, expected_count) in [("update job.toml", 2), ("rollback counting", 3), ("rollback counting", 4)] {
        server.eddy(&format!("job {command}")).ok();
        assert_eq!(count_one(&server), expected_count);
    }
}

#[test]
fn a_rollback_drops_state_only_when_told_to() {
    let server = Server::start(COUNTING);
    server.eddy("job submit job.toml").ok();
    let more = "steps.more = { type = 'process', inputs = ['rows'], function = 'regulator.adjust' }
        steps.again = { type = 'process', inputs = ['more'], function = 'faulty.counter' }
        sinks.copy = { type = 'file', inputs = ['again'], path = 'copy.jsonl' }";
    server.dir.append("job.toml", more);
    server.eddy("job update job.toml").ok();
    assert_eq!(count_one(&server), 1);
    server.eddy("job rollback counting").run().exits(2).says("`again` has saved state").says("add `--discard again`");
    let rejection = server.api("POST /api/jobs/counting/rollback", "").is(422, "--with-state").json();
    assert_eq!(rejection["state_loss"], json!({ "discard": ["again"], "drop_fields": [] }));
    server.eddy("job rollback counting --discard again --discard more").ok();
    assert_eq!((count_one(&server), server.dir.count_lines("copy.jsonl")), (2, 1));
}

#[test]
fn a_listening_source_hands_over_its_port_and_all_that_it_accepted() {
    let address = format!("127.0.0.1:{}", free_port());
    let listening = format!("type = \"http\", listen = \"{address}\"");
    let server = Server::start(&COPY.replace("type = \"file\", path = \"in.jsonl\", follow = true", &listening));
    server.eddy("job submit job.toml").ok();
    for number in 0..5 {
        let reply = super::request(&address, "POST /", &[], &format!("{number}\n"));
        assert!(reply.status < 300, "{}", reply.body);
        server.eddy(&format!("job update job.toml --set checkpoint.interval={}s", number + 2)).ok();
    }
    server.eddy("job remove copy").ok();
    assert_eq!(server.dir.read("out.jsonl"), "0\n1\n2\n3\n4\n");
}

#[test]
fn discard_of_a_rollback_applies_once() {
    let server = Server::start(&COUNTING.replace("name =", "checkpoint.discard = ['count']\nname ="));
    server.eddy("job submit job.toml").ok();
    for is_paused in [false, true] {
        server.eddy("job update job.toml --set sources.rows.key=seq").ok();
        assert_eq!(count_one(&server), 1);
        if is_paused {
            server.eddy("job pause counting").ok();
        }
        server.eddy("job rollback counting").run().exits(2).says("`count` has saved state");
        server.eddy("job rollback counting --discard count").ok();
        server.eddy("job resume counting").ok();
        assert_eq!((count_one(&server), count_one(&server)), (1, 2));
    }
}

#[test]
fn update_and_rollback_keep_renamed_state_fields() {
    let server = Server::start(ACCOUNT_JOB);
    let process_payment = |amount: u64| {
        let row_count = server.dir.count_lines("out.jsonl");
        server.dir.append("in.jsonl", format!("{}\n", json!({ "amount": amount })));
        server.until_lines("out.jsonl", row_count + 3);
        server.dir.json("out.jsonl").split_off(row_count)
    };
    server.dir.write("fees.jsonl", "");
    server.eddy("job submit job.toml --set checkpoint.interval=1h").ok();
    assert_eq!(process_payment(1000), [1000, 1, 0]);

    server.dir.write("job.toml", ACCOUNT_JOB.replace("old_account", "new_account"));
    server.eddy("job update job.toml --dry-run").run().exits(2).says("the data in `total` would be lost");
    server.dir.append("job.toml", ACCOUNT_MIGRATION);
    server.eddy("job update job.toml").ok();
    assert_eq!(process_payment(1), [1001, 2, 0]);
    server.eddy("job rollback accounts").ok();
    assert_eq!(process_payment(1), [1002, 3, 0]);
    server.eddy("job rollback accounts").run().exits(2).says("`--drop-field account.last_amount`");
    server.eddy("job rollback accounts --drop-field account.last_amount").ok();
    assert_eq!(process_payment(1), [1003, 4, 0]);
}

#[test]
fn remove_is_rejected_while_records_are_undelivered() {
    let sink = format!("type = \"http\", inputs = [\"lines\"], url = \"http://127.0.0.1:{}\"", free_port());
    let server = Server::start(&COPY.replace("type = \"file\", inputs = [\"lines\"], path = \"out.jsonl\"", &sink));
    server.dir.append("in.jsonl", "1\n".repeat(400));
    server.eddy("job submit job.toml --set limits.stop_time=1s").ok();
    wait_until("the sink has all rows", || server.json("job status copy")["report"]["nodes"][1]["waiting"] == 400);

    server.eddy("job remove copy").run().exits(2).says("400 undelivered records").says("--force");
    server.until("copy", "running");
    server.eddy("job pause copy").ok();
    server.api("DELETE /api/jobs/copy", "").is(409, "400 in `out`");
    server.until("copy", "paused");
    server.eddy("job remove copy --force").ok();
    server.api("GET /api/jobs/copy", "").is(404, "");
}

#[test]
fn resumed_finished_job_recomputes_its_windows() {
    let server = Server::start(
        r#"
        name = "sums"
        plugins.migrations = "${TEST_PLUGINS}/migrations"
        sources.payments = { type = "file", path = "in.jsonl" }
        steps.sum = { type = "window", inputs = ["payments"], function = "migrations.old_sum", count = 2 }
        sinks.out = { type = "file", inputs = ["sum"], path = "out.jsonl" }
        "#,
    );
    server.dir.append("in.jsonl", "{\"amount\":1}\n");
    server.eddy("job submit job.toml --wait").ok();
    server.dir.append("in.jsonl", "{\"amount\":2}\n");
    server.eddy("job resume sums").ok();
    server.until("sums", "finished");
    assert_eq!(server.dir.json("out.jsonl"), [3]);
}
