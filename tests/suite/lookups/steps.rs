//! What the step promises while the service works.

use std::io::BufRead;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::{Value, json};

use super::mock::{Act, Mock};
use super::{assert_causes, give, give_paths, got, job, numbered};
use crate::harness::{Dir, free_port, json_lines, readings, repo};

#[test]
fn each_reading_gets_its_own_zone_and_the_capacity_is_used() {
    let mock = Mock::new(|seen| Act::answer(200, &json!({ "zone": seen.path }).to_string()).after(20));
    let (dir, input) = (job("enrich.profile", &(mock.table("") + "capacity = 40")), readings(2000, 500, 1));
    dir.write("in.jsonl", &input).eddy("run job.toml --report report.json").ok();
    let located = |row: Value| json!({ "id": row["id"], "seq": row["seq"], "zone": format!("/lookup/{}", row["id"].as_str().unwrap()) });
    assert!(dir.json("out.jsonl") == json_lines(&input).into_iter().map(located).collect::<Vec<_>>());
    assert!((21..=40).contains(&mock.get_peak_concurrency()), "{}", mock.get_peak_concurrency());
    assert!(mock.connections() <= 40, "{}", mock.connections());
    let report: Value = serde_json::from_str(&dir.read("report.json")).unwrap();
    assert!(report["nodes"][1]["latency_ms"]["p50"].as_f64().unwrap() >= 20.0);
}

#[test]
fn a_slow_record_holds_back_all_its_key_or_nothing() {
    for (order, passing) in [("ordered", vec![]), ("key-ordered", vec![1, 3, 5]), ("unordered", vec![1, 2, 3, 4, 5])] {
        let is_open = Arc::new(AtomicBool::new(false));
        let gate = is_open.clone();
        // The first record's second request fails until the gate opens.
        let mock = Mock::new(move |seen| match &*seen.path {
            "/0" => Act::answer(200, "next:/gate"),
            "/gate" if !gate.load(SeqCst) => Act::answer(503, ""),
            _ => seen.echo(),
        });
        let settings = format!("order = '{order}'\nkey = 'id'\ntimeout = '1h'\nretry.max_backoff = '20ms'");
        let dir = job("asker.strict", &(mock.table("") + &settings));
        give(&dir, (0..6).map(|seq| json!({ "id": seq % 2, "path": format!("/{seq}") })));
        let mut running = dir.eddy("run job.toml").spawn();
        running
            .until("the others have passed", |_| mock.requests() > 20 && dir.count_lines("out.jsonl") >= passing.len());
        let seqs = || dir.json("out.jsonl").iter().map(|row| row["seq"].as_u64().unwrap()).collect::<Vec<_>>();
        let mut early = seqs();
        early.sort_unstable();
        assert_eq!(early, passing, "{order}");
        is_open.store(true, SeqCst);
        running.finish().ok();
        assert!(seqs()[passing.len()..].iter().copied().eq((0..6).filter(|seq| !passing.contains(seq))), "{order}");
    }
}

#[test]
fn a_bad_reply_is_its_records_error_with_all_its_fields() {
    let mock = Mock::new(|seen| match &seen.path["/lookup/".len()..] {
        "cut" => Act::answer(200, "{\"zone\":"),
        "typed" => Act::answer(200, "{\"zone\":7}"),
        "huge" => Act::answer(200, &" ".repeat(2000)),
        "gone" => Act::answer(404, ""),
        "bad" => Act::answer(422, "no such\nsensor"),
        _ => Act::answer(200, "\u{feff}{\"zone\":\"z\"}"),
    });
    let dir = job("enrich.profile", &mock.table(", max_reply = '1KB'"));
    let ids = ["a", "cut", "typed", "huge", "gone", "bad", ".."].map(Value::from);
    give(&dir, ids.into_iter().chain([1.into(), "b".into()]).map(|id| json!({ "id": id, "extra": true })));
    dir.eddy("run job.toml").ok();
    assert_eq!(super::texts(dir.json("out.jsonl"), "id"), ["a", "b"]);
    let unreadable = "cannot read the reply";
    assert_causes(
        &dir,
        &[unreadable, unreadable, "max_reply", "no entry", "422 Unprocessable Entity: no such sensor", "`..`", "id"],
    );
    let first = &dir.json("errors.jsonl")[0];
    assert_eq!((&first["payload"]["extra"], &first["position"]["line"]), (&json!(true), &json!(2)));
    assert_eq!(mock.requests(), 7);

    let unwired = dir.eddy("run job.toml --fresh --set sinks.errors.inputs=['input.errors']").run();
    unwired.exits(1).says("`ask` failed on line 2");
    assert_eq!(dir.count_lines("out.jsonl"), 1);
}

#[test]
fn fallbacks_take_timeouts_and_failures_and_an_endless_chain_is_cut() {
    let mock = Mock::new(|seen| match &*seen.path {
        "/slow" => Act::never(),
        "/refused" => Act::answer(400, ""),
        "/flaky" if seen.repeats < 2 => Act::hang_up(),
        "/broken" => Act::answer(500, ""),
        "/round" => Act::answer(200, "next:/round"),
        _ => seen.echo(),
    });
    let dir = job("asker.lenient", &(mock.table("") + "timeout = '3s'\nattempts = 3"));
    give_paths(&dir, ["/slow", "/refused", "/flaky", "/broken", "/round"]);
    dir.eddy("run job.toml --report report.json").ok();
    let failure = |status| format!("failure: {} returned {status}", mock.url);
    assert_eq!(got(&dir), ["timeout", &failure("400 Bad Request"), "/flaky", &failure("500 Internal Server Error")]);
    assert_causes(&dir, &["more than 100 requests"]);
    assert_eq!(serde_json::from_str::<Value>(&dir.read("report.json")).unwrap()["nodes"][1]["retries"], 4);
}

#[test]
fn waiting_for_capacity_or_the_rate_is_not_timed() {
    let mock = Mock::new(|seen| seen.echo());
    let dir = job("asker.lenient", &(mock.table("") + "timeout = '2s'\ncapacity = 2\nrate = 5"));
    give_paths(&dir, numbered(16));
    dir.eddy("run job.toml").ok();
    assert_eq!(got(&dir), numbered(16));
    assert!((mock.seen()[15].at - mock.seen()[0].at).as_millis() > 2000);
}

#[test]
fn the_cache_asks_once_for_equal_requests_and_keeps_no_failure() {
    let mock = Mock::new(|seen| if seen.path == "/bad" { Act::answer(400, "") } else { seen.echo().after(50) });
    let dir = job("asker.strict", &(mock.table("") + "cache = { ttl = '1h' }"));
    let paths: Vec<_> = numbered(10).into_iter().cycle().take(20_000).collect();
    give_paths(&dir, ["/bad"].into_iter().chain(paths.iter().map(String::as_str)).chain(["/bad"]));
    dir.eddy("run job.toml --set steps.ask.max_records=1000").ok();
    assert!(got(&dir) == paths);
    assert_eq!((mock.requests(), dir.count_lines("errors.jsonl")), (12, 2));
}

#[test]
fn replies_behind_a_slow_record_are_bounded_in_bytes() {
    let mock = Mock::new(|seen| if seen.number() == 0 { Act::never() } else { Act::answer(200, &"x".repeat(100_000)) });
    let dir = job("asker.lenient", &(mock.table("") + "capacity = 4\nmax_bytes = '1MB'\ntimeout = '3s'"));
    give_paths(&dir, numbered(200));
    dir.eddy("run job.toml").ok();
    assert_eq!(dir.count_lines("out.jsonl"), 200);
    let seen = mock.seen();
    let early = seen.iter().filter(|later| (later.at - seen[0].at).as_millis() < 1500).count();
    assert!(early <= 16, "{early} requests went out while the first was unanswered");
}

#[test]
fn every_error_in_a_step_is_named() {
    let step = "capacity = 0\nordr = 'ordered'\nhttp = { url = 'ftp://me:hunter2@h', headers = { Host = 'h' } }\n\
        redis = { url = 'redis://h' }";
    let ran = job("asker.strict", step).eddy("check job.toml").run().exits(2);
    let ran = ran.says("steps.ask.capacity: this must be from 1").says("did you mean `order`?").says("asks `http` too");
    assert!(!ran.says("not an http or https URL").says("`host` cannot be set").stderr.contains("hunter2"));
    job("asker.strict", "").eddy("check job.toml").run().exits(2).says("no service to ask");
}

#[test]
fn the_example_runs() {
    let (example, ports) = (repo().join("examples/lookup"), [("LINES_PORT", free_port()), ("ZONES_PORT", free_port())]);
    let ports = ports.map(|(name, port)| (name, port.to_string()));
    let mut python = Command::new("python3");
    let mut services =
        python.arg(example.join("services.py")).envs(ports.clone()).stdout(Stdio::piped()).spawn().unwrap();
    std::io::BufReader::new(services.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    let dir = Dir::new();
    let eddy = dir.eddy("run").arg(example.join("job.toml")).env("TIMEOUT", "4s");
    let ran = ports.iter().fold(eddy, |eddy, (name, port)| eddy.env(name, port)).run();
    services.kill().and_then(|()| services.wait()).unwrap();
    let zones: Value = ran.ok().json().iter().map(|row| row["zone"].clone()).collect();
    assert_eq!(zones, json!(["basement", "roof", null, "yard"]));
}
