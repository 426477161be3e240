//! Savepoints of a server's jobs.

use serde_json::{Value, json};

use super::{FEEDBACK, Server};
use crate::harness::{readings, regulated, wait_until};

const BAD_UPDATE: &str = "job update job.toml --set feedback.band.when.config.high=50";

fn process_lines(server: &Server, lines: &[&str]) {
    server.dir.append("in.jsonl", lines.concat());
    server.until_lines("out.jsonl", server.dir.count_lines("in.jsonl"));
}

fn list_names(server: &Server) -> Vec<Value> {
    server.json("job savepoint list feedback").as_array().unwrap().iter().map(|info| info["name"].clone()).collect()
}

#[track_caller]
fn wait_for_correct_output(server: &Server) {
    let expected = regulated(&server.dir.read("in.jsonl"));
    let read_rows =
        || server.dir.read("out.jsonl").lines().map(|line| line.parse().ok()).collect::<Option<Vec<Value>>>();
    wait_until("the output is that of the first version", || read_rows().as_ref() == Some(&expected));
}

#[test]
fn rollback_with_state_returns_to_the_automatic_savepoint() {
    let (mut server, input) = (Server::start(FEEDBACK), readings(400, 5, 1));
    let lines: Vec<_> = input.split_inclusive('\n').collect();
    server.eddy("job submit job.toml").ok();
    process_lines(&server, &lines[..100]);
    server.eddy(BAD_UPDATE).ok();
    process_lines(&server, &lines[100..200]);
    assert!(server.dir.json("out.jsonl") != regulated(&lines[..200].concat()));
    server.crash();
    // The restart may cut the file back to its last checkpoint, which leaves the rollback nothing to warn about.
    server.until("feedback", "running");
    server.until_lines("out.jsonl", 200);
    server.eddy("job rollback feedback --with-state").ok().says("out.jsonl is cut from");
    wait_for_correct_output(&server);
    assert_eq!(list_names(&server), ["auto-2"]);

    server.eddy(BAD_UPDATE).ok();
    process_lines(&server, &lines[200..]);
    server.eddy("job pause feedback").ok();
    server.api("POST /api/jobs/feedback/rollback", r#"{"with_state":true}"#).is(200, "is cut from");
    server.api("DELETE /api/jobs/feedback/savepoints/auto-3", "").is(409, "when it next starts");
    server.crash();
    server.eddy("job resume feedback").ok();
    wait_for_correct_output(&server);
    server.eddy("job savepoint delete feedback auto-4").ok();
    server.eddy("job rollback feedback --with-state").run().exits(2).says("no savepoint from its last update");
}

#[test]
fn named_savepoint_is_restored_once_and_starts_another_job() {
    let (mut server, input) = (Server::start(FEEDBACK), readings(300, 5, 1));
    let lines: Vec<_> = input.split_inclusive('\n').collect();
    server.eddy("job submit job.toml --set checkpoint.interval=1h").ok();
    process_lines(&server, &lines[..100]);
    server.api("PUT /api/jobs/feedback/savepoints/good", "").is(201, "\"checkpoint\"");
    for (request, status) in [
        ("PUT /api/jobs/feedback/savepoints/good", 409),
        ("PUT /api/jobs/feedback/savepoints/auto-1", 422),
        ("DELETE /api/jobs/feedback/savepoints/%2E%2E", 422),
        ("DELETE /api/jobs/feedback/savepoints/missing", 404),
        ("POST /api/jobs/feedback/savepoints/missing/restore", 422),
        ("GET /api/jobs/missing/savepoints", 404),
    ] {
        server.api(request, "").is(status, "error");
    }
    server.eddy(BAD_UPDATE).ok();
    process_lines(&server, &lines[100..200]);
    assert_eq!(server.json("job update job.toml --from-savepoint good --dry-run")["is_applied"], false);
    server.eddy("job update job.toml --from-savepoint good").ok().says("is cut from");
    wait_for_correct_output(&server);
    assert_eq!(server.json("job restore feedback good")["is_applied"], true);
    wait_for_correct_output(&server);
    assert_eq!(server.json("job status feedback")["report"]["records"], 100);
    server.eddy("job savepoint create feedback latest").ok();
    server.crash();
    process_lines(&server, &lines[200..]);
    wait_for_correct_output(&server);
    assert_eq!(server.json("job status feedback")["report"]["records"], 100, "a restart must not go back again");
    assert_eq!(list_names(&server), [json!("good"), json!("auto-2"), json!("latest")]);

    let copy = "job.toml --set name=copy --set sinks.out.path=copy.jsonl";
    let submit_copy = |path| server.eddy(&format!("job submit {copy} --from-savepoint {path}")).run();
    submit_copy("data/jobs/feedback/state/savepoints/good").exits(2);
    std::fs::rename(server.dir.path("data/jobs/feedback/state/savepoints/good"), server.dir.path("good")).unwrap();
    submit_copy("./good").ok();
    server.until_lines("copy.jsonl", 200);
    assert!(server.dir.json("copy.jsonl") == regulated(&input)[100..]);
}
