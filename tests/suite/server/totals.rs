//! A job's counts, errors and failure outlast its runs. Error records are replayed into it.

use serde_json::json;

use super::{COPY, FEEDBACK, Server};
use crate::harness::{readings, wait_until};

const REJECTS: &str = "sinks.rejects = { type = 'file', inputs = ['lines.errors'], path = 'rejects.jsonl' }\n";

#[test]
fn totals_and_latest_errors_outlast_pauses_updates_and_crashes() {
    let mut server = Server::start(&format!("{COPY}{REJECTS}"));
    server.eddy("job submit job.toml").ok();
    let assert_totals = |server: &Server, round_count: usize| {
        let expected = json!([101 * round_count, round_count, 100 * round_count, round_count]);
        wait_until(&format!("the totals are {expected}"), || {
            let status = server.json("job status copy");
            let error_count = status["recent_errors"].as_array().unwrap().len();
            json!([status["records"], status["errors"], status["totals"][1]["out"], error_count]) == expected
        });
    };
    let commands = ["pause copy", "update job.toml --set checkpoint.interval=1h", "rollback copy", "resume copy"];
    for (index, command) in commands.into_iter().enumerate() {
        server.eddy("job resume copy").ok();
        server.dir.append("in.jsonl", readings(100, 3, 1) + "{oops\n");
        assert_totals(&server, index + 1);
        server.eddy(&format!("job {command}")).ok();
        assert_totals(&server, index + 1);
        server.crash();
        assert_totals(&server, index + 1);
    }
    let error = &server.json("job status copy")["recent_errors"][3];
    assert!(error["at"].is_string() && error["position"]["line"] == 404, "{error}");
    assert_eq!(server.dir.count_lines("out.jsonl"), 400);
}

#[test]
fn replay_feeds_each_error_record_once_and_the_job_continues() {
    let server = Server::start(&format!("{}{FEEDBACK}", REJECTS.replace("lines", "readings")));
    server.dir.write("in.jsonl", "{\"id\":\"a\",\"seq\":0,\"value\":200}\n{\"seq\":1,\"value\":70}\n");
    server.eddy("job submit job.toml").ok();
    server.until_lines("rejects.jsonl", 1);
    assert_eq!(server.json("job state feedback adjust a")["value"]["state"], json!({ "factor": 0.9 }));
    server.eddy("job state feedback adjust b").run().exits(1).says("no state");
    server.eddy("job state feedback out a").run().exits(2).says("those are: adjust");

    server.dir.write("invalid.jsonl", "{}\n");
    server.eddy("job replay feedback invalid.jsonl").run().exits(2).says("line 1");
    let mut error = server.dir.json("rejects.jsonl").remove(0);
    error["payload"]["id"] = json!("a");
    server.dir.write("fixed.jsonl", format!("{error}\n"));
    for (replayed, state) in [(1, "running"), (0, "paused")] {
        let expected = json!({ "name": "feedback", "replayed": replayed, "skipped": 1 - replayed, "errors": 0 });
        assert_eq!(server.json("job replay feedback fixed.jsonl"), expected);
        assert_eq!(server.json("job status feedback")["state"], state);
        server.eddy("job pause feedback").ok();
    }
    server.eddy("job resume feedback").ok();
    server.dir.append("in.jsonl", "{\"id\":\"a\",\"seq\":2,\"value\":70}\n");
    server.until_lines("out.jsonl", 3);
    let rows: Vec<_> = server.dir.json("out.jsonl").iter().map(|row| json!([row["seq"], row["factor"]])).collect();
    assert_eq!(rows, [json!([0, 1.0]), json!([1, 0.9]), json!([2, 0.9])]);
}
