//! Taps, metrics and logs.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use super::{COPY, FEEDBACK, Server, request};
use crate::harness::{Dir, json_lines, readings, regulated, repo, wait_until};

/// The tap is on by the time that this returns.
fn tap(server: &Server, job: &str, query: &str) -> impl Iterator<Item = Value> + use<> {
    let (address, token) = (server.address(), server.token());
    let mut stream = TcpStream::connect(&address).unwrap();
    write!(
        stream,
        "GET /api/jobs/{job}/tap?{query} HTTP/1.0\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\n\r\n"
    )
    .unwrap();
    stream.set_read_timeout(Some(std::time::Duration::from_secs(120))).unwrap();
    let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().contains("200"));
    lines.find(String::is_empty);
    lines.map(|line| serde_json::from_str(&line).unwrap())
}

#[test]
fn following_a_key_shows_its_records_controls_and_state_in_order() {
    let (server, input) = (Server::start(FEEDBACK), readings(600, 3, 5));
    server.eddy("job submit job.toml").ok();
    let events = tap(&server, "feedback", "node=adjust&key=sensor-00001&rate=1000");
    server.dir.append("in.jsonl", &input);
    server.until_lines("out.jsonl", 600);
    server.eddy("job remove feedback").ok();

    let (mut factor, mut outputs, mut controls, mut state) = (json!(1.0), Vec::new(), 0, Value::Null);
    let mut last_input = Value::Null;
    for event in events {
        assert_eq!(event["key"], "sensor-00001");
        let value = event["value"].clone();
        match event["kind"].as_str().unwrap() {
            "control" => (factor, controls) = (value, controls + 1),
            "in" => last_input = value,
            "out" => {
                assert_eq!((&value["seq"], &value["factor"]), (&last_input["seq"], &factor));
                outputs.push(value);
            }
            "state" => state = value,
            other => panic!("{other}"),
        }
    }
    let expected: Vec<_> = regulated(&input).into_iter().filter(|row| row["id"] == "sensor-00001").collect();
    assert_eq!(outputs, expected, "rows that ran ahead in vain must not show");
    assert!(controls > 0);
    assert_eq!(state["state"], if factor == 1.0 { json!(null) } else { json!({ "factor": factor }) });
}

#[test]
fn tap_shows_a_windows_aggregates_and_the_results_of_top() {
    let server = Server::start(
        "name = 'best'
         sources.in = { type = 'file', path = 'in.jsonl', follow = true, time = { field = 't', format = 'unix-s' } }
         sinks.out = { type = 'file', inputs = ['best'], path = 'out.jsonl' }
         [steps.best]
         type = 'window'
         inputs = ['in']
         key = 'id'
         tumbling = '10s'
         select = 'id, sum(t) as total'
         top = { limit = 1, order_by = 'total desc' }",
    );
    server.eddy("job submit job.toml").ok();
    let (sampled, followed) =
        (tap(&server, "best", "node=best&rate=100"), tap(&server, "best", "node=best&key=a&rate=100"));
    let records = [("a", 1), ("b", 2), ("b", 10)].map(|(id, t)| json!({ "id": id, "t": t, "unused": true }));
    server.dir.append("in.jsonl", records.each_ref().map(|record| format!("{record}\n")).concat());
    server.until_lines("out.jsonl", 1);
    server.eddy("job remove best").ok();
    assert_eq!(sampled.map(|event| event["value"].clone()).collect::<Vec<_>>(), [json!({ "id": "b", "total": 2 })]);
    let values: Vec<_> = followed.map(|event| event["value"].clone()).collect();
    assert_eq!(values[0], records[0]);
    assert_eq!(values[1]["panes"][0]["accumulators"], json!([[{ "key": "a" }, { "sum": 1 }]]));
}

#[test]
fn tap_on_a_select_shows_whole_inputs_and_compound_keys() {
    let select = "steps.doubled = { type = 'convert', inputs = ['lines'], select = 'a * 2 as a' }";
    let job =
        COPY.replace("inputs = [\"lines\"]", "inputs = ['doubled']").replace("follow", "key = ['a', 'b'], follow");
    let server = Server::start(&(job + select));
    server.eddy("job submit job.toml").ok();
    let events = tap(&server, "copy", "node=doubled&key=%5B%222%22,%22x%22%5D");
    server.dir.append("in.jsonl", "{\"a\":1,\"b\":\"x\"}\n{\"a\":2,\"b\":\"x\"}\n");
    server.until_lines("out.jsonl", 2);
    server.eddy("job remove copy").ok();
    let values: Vec<_> = events.map(|event| event["value"].clone()).collect();
    assert_eq!(values, [json!({ "a": 2, "b": "x" }), json!({ "a": 4 })]);
}

#[test]
fn tap_on_a_join_shows_whole_inputs_buffered_rows_and_pairs() {
    let server = Server::start(
        "name = 'pairs'
         sources.in = { type = 'file', path = 'in.jsonl', follow = true, time = { field = 't', format = 'unix-s' } }
         sinks.out = { type = 'file', inputs = ['joined'], path = 'out.jsonl' }
         [steps.joined]
         type = 'join'
         left = { input = 'in', key = 'parent', name = 'child' }
         right = { input = 'in', key = 'id', name = 'parent' }
         as_of = true
         select = 'parent.name'",
    );
    server.eddy("job submit job.toml").ok();
    let events = tap(&server, "pairs", "node=joined&key=a&rate=100");
    let records = [("a", "root", 1), ("b", "a", 2), ("c", "root", 3)]
        .map(|(id, parent, t)| json!({ "id": id, "parent": parent, "name": id.to_uppercase(), "t": t }));
    server.dir.append("in.jsonl", records.each_ref().map(|record| format!("{record}\n")).concat());
    server.until_lines("out.jsonl", 1);
    server.eddy("job remove pairs").ok();
    let events: Vec<_> = events.collect();
    let list_values = |kind: &str| -> Vec<_> {
        events.iter().filter(|it| it["kind"] == kind).map(|it| it["value"].clone()).collect()
    };
    assert_eq!(list_values("in"), records[..2]);
    assert_eq!(list_values("out"), [json!({ "name": "A" })]);
    assert_eq!(list_values("state")[0]["right"][0]["row"], json!({ "name": "A" }));
    assert_eq!(list_values("state").last(), Some(&json!({ "table_row": { "name": "A" } })));
}

#[test]
fn a_tap_takes_a_sample_and_a_reader_that_stalls_holds_nothing_up() {
    let server = Server::start(COPY);
    server.eddy("job submit job.toml").ok();
    server.eddy("job tap copy nope").run().exits(2).says("its nodes are: lines, out");
    let (sampled, followed) = (tap(&server, "copy", "node=lines&rate=5"), tap(&server, "copy", "node=out&key=&rate=5"));
    server.dir.append("in.jsonl", format!("\"{}\"\n{}", "x".repeat(100_000), readings(50_000, 9, 6)));
    server.until_lines("out.jsonl", 50_001);
    server.eddy("job remove copy").ok();
    let sampled: Vec<_> = sampled.collect();
    assert!((5..1000).contains(&sampled.len()), "{}", sampled.len());
    assert_eq!((&sampled[0]["omitted_bytes"], &sampled[1]["value"]["seq"]), (&json!(100_002), &json!(0)));
    assert!(followed.count() < 1000);
}

fn series(text: &str) -> BTreeMap<&str, f64> {
    assert!(text.ends_with("# EOF\n"));
    let samples = text.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap());
    samples.map(|(name, value)| (name, value.parse().unwrap())).collect()
}

#[test]
fn metrics_count_what_happened_and_the_manual_lists_them_all() {
    let server = Server::start(FEEDBACK);
    server.dir.append("in.jsonl", readings(1000, 7, 7));
    server.eddy("job submit job.toml --set feedback.band.delivery=eventual").ok();
    let mut text = String::new();
    wait_until("all is delivered and saved", || {
        text = server.api("GET /metrics", "").is(200, "").body;
        let series = series(&text);
        series[r#"eddy_records_out_total{eddy_job="feedback",node="out"}"#] == 1000.0
            && series[r#"eddy_checkpoint_age_seconds{eddy_job="feedback"}"#] == 0.0
    });
    let (series, of) =
        (series(&text), |name: &str, node: &str| format!("{name}{{eddy_job=\"feedback\",node=\"{node}\"}}"));
    let controls = series[&*of("eddy_controls_total", "band")];
    assert!(controls > 0.0 && series[&*of("eddy_plugin_seconds_total", "adjust")] > 0.0);
    assert_eq!(series[&*of("eddy_feedback_latency_seconds_count", "band")], controls);
    assert_eq!(series[r#"eddy_job_up{eddy_job="feedback"}"#], 1.0);
    let manual = std::fs::read_to_string(repo().join("docs/monitoring.md")).unwrap();
    for name in text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(manual.contains(&format!("`{name}")), "{name} is not in the manual");
    }
}

#[test]
fn eddy_run_serves_the_same_metrics() {
    let dir = Dir::with_job(COPY);
    dir.write("in.jsonl", "1\n2\n");
    let mut running = dir.eddy("run job.toml --metrics 0").spawn();
    running.until("it listens", |running| running.stderr().contains("/metrics\n"));
    let address = running.stderr().split(['/']).nth(2).unwrap().to_owned();
    assert!(address.starts_with("127.0.0.1:"));
    let count = r#"eddy_records_out_total{eddy_job="copy",node="out"}"#;
    wait_until("it has counted", || series(&request(&address, "GET /metrics", &[], "").body).get(count) == Some(&2.0));
    request(&address, "GET /readyz", &[], "").is(200, "ready");
    running.stop().ok();
}

#[test]
fn json_logs_name_their_job_and_each_job_keeps_its_own() {
    let mut server = Server::start_in(Dir::with_job(COPY), "--log-json");
    server.eddy("job submit job.toml").ok();
    server
        .eddy("job submit job.toml --set name=other --set sources.lines.path=later.jsonl --set sinks.out.path=o.jsonl")
        .ok();
    let mut follow = server.eddy("job logs other --follow --json").spawn();
    follow.until("its source has spoken", |follow| follow.stdout().contains("waiting for"));
    assert!(!server.eddy("job logs copy").ok().stdout.contains("later.jsonl"));
    let lines = json_lines(&server.process.take().unwrap().stop().ok().stderr);
    let waiting = lines.iter().find(|line| line["message"].as_str().unwrap().contains("later.jsonl")).unwrap();
    assert_eq!((&waiting["level"], &waiting["span"]["job"]), (&json!("INFO"), &json!("other")));
}
