//! The `http` sink.

pub mod receiver;

use std::time::{Duration, Instant};

use serde_json::json;

use self::receiver::{MockResponse, Receiver, Request};
use crate::buffers::numbered::{assert_exact, causes, is_bad, job, kill_at_random, numbers, rejected, rows};
use crate::harness::{Dir, repo};
use crate::reruns::backups::copy_directory;

fn reject_invalid_rows(request: &Request) -> MockResponse {
    MockResponse::Status(if numbers(&request.rows()).into_iter().any(is_bad) { 422 } else { 200 })
}

#[test]
fn example_posts_its_rows() {
    let (receiver, dir) = (Receiver::start(), Dir::new());
    let run = dir.eddy("run --state-dir state").arg(repo().join("examples/http-sink/job.toml"));
    run.env("URL", &receiver.url).env("TOKEN", "t0ken").env("REJECTS", dir.path("rejects")).ok();
    let [request] = &receiver.requests()[..] else { panic!("expected one request") };
    assert_eq!((request.method.as_str(), &*request.path), ("POST", "/rows"));
    assert_eq!((request.header("authorization"), request.header("content-encoding")), ("Bearer t0ken", "gzip"));
    assert_eq!(request.rows()[0], json!({ "sensor": "boiler", "at": 1717165800000_i64, "kpa": 87.25 }));
    assert_eq!(request.rows().len(), 4);
}

#[test]
fn array_format_encodes_text_as_strings() {
    let receiver = Receiver::start();
    let dir = job(&(receiver.sink() + "format = 'array'\nmethod = 'PUT'"));
    dir.write("in.jsonl", "a \"b\"\n,\n").eddy("run job.toml --set sources.in.format=text").ok();
    let request = &receiver.requests()[0];
    assert_eq!((request.method.as_str(), &*request.body), ("PUT", &br#"["a \"b\"",","]"#[..]));
}

#[test]
fn every_row_is_delivered_or_rejected_once_under_random_kills() {
    let receiver = Receiver::start();
    receiver.set_responder(reject_invalid_rows);
    let dir = job(&(receiver.sink() + "buffer = { max_rows = 50, max_wait = '3ms' }\n[checkpoint]\ninterval = '10ms'"));
    let count = kill_at_random(&dir, 1, || receiver.count());
    assert_exact(&dir, &receiver.numbers(), count);
    assert!(causes(&dir).iter().all(|cause| cause.contains("422")));
}

#[test]
fn kill_before_or_after_any_request_loses_and_duplicates_nothing() {
    // The second write is bisected down to its invalid row, so the kills also fall between a rejection and a checkpoint.
    for (step, hang) in (0..9).flat_map(|step| [(step, MockResponse::HangBefore), (step, MockResponse::HangAfter)]) {
        let receiver = Receiver::start();
        let mut steps = 0..;
        receiver.set_responder(move |request| match reject_invalid_rows(request) {
            response if steps.next() != Some(step) => response,
            MockResponse::Status(200) => hang,
            _ => MockResponse::HangBefore,
        });
        let dir = job(&(receiver.sink() + "buffer = { max_rows = 8 }"));
        let mut running = dir.write("in.jsonl", rows(0..30)).eddy("run job.toml").spawn();
        running.until("the request hangs", |_| receiver.get_pending_count() == 1);
        running.kill();
        dir.eddy("run job.toml").ok();
        assert_exact(&dir, &receiver.numbers(), 30);
    }
}

#[test]
fn failures_are_retried_with_the_same_key_and_no_accepted_part_is_sent_again() {
    let receiver = Receiver::start();
    let mut faults =
        [500, 409, 502, 401, 404, 408].map(MockResponse::Status).into_iter().chain([MockResponse::HangAfter]).cycle();
    let mut steps = 0..;
    receiver.set_responder(move |request| match reject_invalid_rows(request) {
        MockResponse::Status(200) if steps.next().unwrap() % 2 == 1 => faults.next().unwrap(),
        response => response,
    });
    let dir = job(&(receiver.sink() + "buffer = { max_rows = 20 }\ntimeout = '1s'\nretry = { backoff = '1ms' }"));
    dir.write("in.jsonl", rows(0..120)).eddy("run job.toml").ok().says("did not answer in 1s");
    assert_exact(&dir, &receiver.numbers(), 120);
    let mut keys: Vec<_> = receiver.requests().iter().map(|sent| sent.header("idempotency-key").to_owned()).collect();
    keys.dedup();
    assert_eq!(keys.iter().collect::<std::collections::HashSet<_>>().len(), keys.len());
}

#[test]
fn retry_after_is_honoured() {
    let receiver = Receiver::start();
    let mut rejected_at = None;
    receiver.set_responder(move |_| match rejected_at.replace(Instant::now()) {
        None => MockResponse::RetryAfter(1),
        Some(then) => MockResponse::Status(if then.elapsed() >= Duration::from_secs(1) { 200 } else { 403 }),
    });
    job(&receiver.sink()).write("in.jsonl", rows(0..2)).eddy("run job.toml").ok();
    assert_eq!(receiver.numbers(), [0, 1]);
}

#[test]
fn rejection_of_every_request_fails_the_job_and_drops_no_rows() {
    for (status, count) in [(401, 3), (403, 3), (404, 3), (400, 3), (400, 5000), (413, 500)] {
        let receiver = Receiver::start();
        receiver.set_responder(move |_| MockResponse::Status(status));
        let dir = job(&(receiver.sink() + "bearer = 's3cret-token'"));
        let failed = dir.write("in.jsonl", rows(0..count)).eddy("run job.toml").run().exits(1);
        assert!(!failed.says(&status.to_string()).stderr.contains("s3cret"));
        assert!(receiver.requests().len() < 250);
        receiver.set_responder(|_| MockResponse::Status(200));
        dir.eddy("run job.toml").ok();
        assert_eq!((receiver.numbers(), rejected(&dir)), ((0..count).collect(), vec![]));
    }
}

#[test]
fn consecutive_rejections_fail_the_job_at_max_rejected() {
    let receiver = Receiver::start();
    receiver.set_responder(|request| MockResponse::Status(if numbers(&request.rows())[0] < 200 { 200 } else { 400 }));
    let dir = job(&(receiver.sink() + "buffer = { max_rows = 200 }"));
    dir.write("in.jsonl", rows(0..500)).eddy("run job.toml").run().exits(1).says("max_rejected");
    assert_eq!(dir.count_lines("errors.jsonl"), 0);
    dir.eddy("run job.toml --set sinks.out.max_rejected=1000").ok();
    assert_eq!((receiver.numbers(), rejected(&dir)), ((0..200).collect(), (200..500).collect()));
}

#[test]
fn rejected_row_fails_a_job_with_no_errors_port_and_is_kept() {
    let receiver = Receiver::start();
    receiver.set_responder(reject_invalid_rows);
    let dir = job(&receiver.sink());
    let wired = dir.read("job.toml");
    dir.write(
        "job.toml",
        format!("{}{}", wired.split("[sinks.errors]").next().unwrap(), &wired[wired.find("[sinks.out]").unwrap()..]),
    );
    dir.write("in.jsonl", rows(0..20)).eddy("run job.toml").run().exits(1).says("line 14").says("422");
    dir.write("job.toml", wired).eddy("run job.toml").ok();
    assert_exact(&dir, &receiver.numbers(), 20);
}

#[test]
fn oversized_request_is_split() {
    let receiver = Receiver::start();
    receiver.set_responder(|request| MockResponse::Status(if request.body.len() > 1000 { 413 } else { 200 }));
    let dir = job(&receiver.sink());
    dir.write("in.jsonl", rows(0..500)).eddy("run job.toml").ok();
    assert_eq!((receiver.numbers(), rejected(&dir)), ((0..500).collect(), vec![]));
}

#[test]
fn several_requests_may_be_in_flight() {
    let receiver = Receiver::start();
    receiver.set_responder(|_| MockResponse::HangAfter);
    let dir = job(&(receiver.sink() + "in_flight = 4\nbuffer = { max_rows = 10 }"));
    let mut running = dir.write("in.jsonl", rows(0..100)).eddy("run job.toml").spawn();
    running.until("four hang", |_| receiver.get_pending_count() >= 4);
    running.kill();
    assert_eq!(receiver.get_pending_count(), 4);
    receiver.set_responder(|_| MockResponse::Status(200));
    dir.eddy("run job.toml").ok();
    let mut delivered = receiver.numbers();
    delivered.sort_unstable();
    assert_eq!(delivered, (0..100).collect::<Vec<_>>());
}

#[test]
fn at_least_once_never_reuses_a_key_for_different_rows() {
    let receiver = Receiver::start();
    let settings = "guarantee = 'at-least-once'\nbuffer = { max_rows = 70, max_wait = '1ms' }";
    let dir = job(&(receiver.sink() + settings + "\n[checkpoint]\ninterval = '10ms'"));
    let count = kill_at_random(&dir, 2, || receiver.count());
    assert_eq!(receiver.numbers().into_iter().collect::<std::collections::BTreeSet<_>>(), (0..count).collect());
}

#[test]
fn fresh_run_uses_new_keys() {
    let receiver = Receiver::start();
    let dir = job(&receiver.sink());
    dir.write("in.jsonl", rows(0..2)).eddy("run job.toml").ok();
    dir.eddy("run job.toml").ok();
    dir.eddy("run job.toml --fresh").ok();
    assert_eq!(receiver.numbers(), [0, 1, 0, 1]);
}

#[test]
fn finished_job_continues_after_its_settings_change() {
    let receiver = Receiver::start();
    let dir = job(&receiver.sink());
    for (n, setting) in (0..).zip(["timeout=1m", "buffer.max_rows=5", "retry.backoff=1ms", "compression=gzip"]) {
        dir.append("in.jsonl", rows(n..n + 1));
        dir.eddy(&format!("run job.toml --set sinks.out.{setting}")).ok();
    }
    assert_eq!(receiver.numbers(), [0, 1, 2, 3]);
}

#[test]
fn older_copy_of_the_state_reuses_no_idempotency_key() {
    let receiver = Receiver::start();
    let dir = job(&receiver.sink());
    dir.write("in.jsonl", rows(0..1)).eddy("run job.toml").ok();
    copy_directory(&dir, ".eddy/job", "backup");
    dir.write("in.jsonl", rows(0..2)).eddy("run job.toml").ok();
    dir.write("in.jsonl", rows(0..3)).eddy("run job.toml --state-dir backup").ok();
    assert_eq!(receiver.numbers(), [0, 1, 1, 2]);
}
