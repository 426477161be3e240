//! The buffer that all sinks share, seen through the requests of the `http` sink.

pub mod numbered;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use serde_json::json;

use self::numbered::{PLUGIN, causes, job, open_job, rejected, rows};
use crate::harness::{Dir, Running};
use crate::http_sink::receiver::{MockResponse, Receiver};

fn sink(receiver: &Receiver, buffer: &str) -> String {
    format!("{}buffer = {{ {buffer} }}\n", receiver.sink())
}

/// Waits until a checkpoint holds rows in the buffer.
fn until_saved(dir: &Dir, running: &mut Running, text: &str) {
    running.until("a checkpoint holds the rows", |_| {
        memchr::memmem::find(&std::fs::read(dir.path(".eddy/job/head")).unwrap_or_default(), text.as_bytes()).is_some()
    });
}

#[test]
fn max_rows_cuts_writes_and_the_end_of_input_sends_the_rest() {
    for batch_size in [1, 7, 1000] {
        let receiver = Receiver::start();
        let dir = job(&sink(&receiver, "max_rows = 10, max_wait = '1h'"));
        dir.write("in.jsonl", rows(0..35)).eddy(&format!("run job.toml --batch-size {batch_size}")).ok();
        assert_eq!(receiver.sizes(), [10, 10, 10, 5]);
        assert_eq!(receiver.numbers(), (0..35).collect::<Vec<_>>());
    }
}

#[test]
fn max_bytes_is_a_ceiling_and_a_larger_row_is_an_error() {
    let mut random = fastrand::Rng::with_seed(3);
    let row =
        |n| format!("{}\n", json!({ "n": n, "pad": "x".repeat(if n == 700 { 200 } else { random.usize(..90) }) }));
    let input: String = (0..2000).map(row).collect();
    for format in ["jsonl", "array"] {
        let receiver = Receiver::start();
        let dir = job(&format!("{}format = '{format}'", sink(&receiver, "max_bytes = '200 B', max_wait = '1h'")));
        dir.write("in.jsonl", &input).eddy("run job.toml").ok();
        let requests = receiver.requests();
        assert_eq!(requests.iter().map(|request| request.body.len()).max(), Some(200));
        for pair in requests.windows(2) {
            let next_row = pair[1].rows()[0].to_string().len() + 1;
            assert!(pair[0].body.len() + next_row > 200, "a write was sent with capacity for the next row");
        }
        assert_eq!(receiver.numbers(), (0..2000).filter(|&n| n != 700).collect::<Vec<_>>());
        assert_eq!(rejected(&dir), [700]);
        assert!(causes(&dir)[0].contains("too large to send"));
    }
}

#[test]
fn max_wait_runs_from_the_oldest_row_with_no_further_input() {
    let receiver = Receiver::start();
    let dir = open_job(&(sink(&receiver, "max_rows = 1000, max_wait = '1s'") + "[checkpoint]\ninterval = '1h'"));
    let mut running = dir.eddy("run job.toml").spawn();
    running.send(rows(0..3));
    running.until("the first rows are sent", |_| receiver.sizes() == [3]);
    // After a lull longer than the wait, the next row must still wait for company.
    std::thread::sleep(Duration::from_millis(1200));
    let began = Instant::now();
    running.send(rows(3..4));
    running.until("the next row is sent", |_| receiver.sizes() == [3, 1]);
    assert!(began.elapsed() >= Duration::from_secs(1));
    // Nor does a steady trickle put the write off.
    let mut count = 4;
    while receiver.sizes().len() < 3 {
        running.send(rows(count..count + 1));
        count += 1;
        std::thread::sleep(Duration::from_millis(50));
    }
    assert!(receiver.sizes()[2] < 1000);
    running.finish().ok();
    assert_eq!(receiver.numbers(), (0..count).collect::<Vec<_>>());
}

#[test]
fn a_trigger_sends_its_row_with_those_before_it() {
    let receiver = Receiver::start();
    let buffer = "max_wait = '1h', when = { function = 'test.at_least', config = { limit = 100 } }";
    let dir = open_job(&(sink(&receiver, buffer) + PLUGIN));
    let mut running = dir.eddy("run job.toml").spawn();
    running.send(rows(0..3) + "{\"id\":\"error\",\"n\":50}\n" + &rows(100..102) + &rows(3..5));
    running.until("the triggered rows are sent", |_| receiver.sizes() == [4, 1]);
    running.finish().ok();
    assert_eq!((receiver.sizes(), receiver.numbers()), (vec![4, 1, 2], vec![0, 1, 2, 100, 101, 3, 4]));
    assert_eq!(rejected(&dir), [50]);
}

#[test]
fn a_checkpoint_saves_a_part_filled_buffer_and_sigterm_sends_it() {
    let receiver = Receiver::start();
    let dir = open_job(&(sink(&receiver, "max_rows = 5, max_wait = '1h'") + "[checkpoint]\ninterval = '20ms'"));
    let mut running = dir.eddy("run job.toml").spawn();
    running.send(rows(0..3));
    until_saved(&dir, &mut running, "\"n\":2}");
    running.kill();
    assert!(receiver.requests().is_empty());

    let mut running = dir.eddy("run job.toml").spawn();
    running.send(rows(3..7));
    until_saved(&dir, &mut running, "\"n\":6}");
    running.stop().ok();
    assert_eq!((receiver.sizes(), receiver.numbers()), (vec![5, 2], (0..7).collect()));
}

#[test]
fn a_timed_write_that_fails_is_retried_and_later_ones_still_happen() {
    let receiver = Receiver::start();
    let mut failures = 0..2;
    receiver.set_responder(move |_| MockResponse::Status(if failures.next().is_some() { 503 } else { 200 }));
    let dir = open_job(&sink(&receiver, "max_wait = '20ms'"));
    let mut running = dir.eddy("run job.toml").spawn();
    for count in 1..=3 {
        running.send(rows(count - 1..count));
        running.until("the row lands", |_| receiver.numbers() == (0..count).collect::<Vec<_>>());
    }
    running.finish().ok().says("503").says("delivering again");
}

#[test]
fn an_outage_holds_the_source_back_in_bounded_memory_and_heals() {
    let (receiver, is_down) = (Receiver::start(), Arc::new(AtomicBool::new(true)));
    let outage = is_down.clone();
    receiver.set_responder(move |_| MockResponse::Status(if outage.load(SeqCst) { 503 } else { 200 }));
    receiver.only_count();
    let dir = job(&(sink(&receiver, "max_rows = 10") + "retry = { max_backoff = '100ms' }"));
    let (row, count) = (format!("\"{}\"\n", "x".repeat(20_000)), 25_000);
    (0..count / 1000).for_each(|_| dir.append("in.jsonl", row.repeat(1000)));
    let mut running = dir.eddy("run job.toml").spawn();
    running.until("it has tried for a while", |running| running.stderr().contains("attempt 32"));
    assert!(running.peak_bytes() < 300 << 20, "{} bytes, of 500 MB of input", running.peak_bytes());
    is_down.store(false, SeqCst);
    running.finish().ok();
    assert_eq!((receiver.count(), dir.count_lines("errors.jsonl")), (count, 0));
}

#[test]
fn sigterm_in_an_outage_leaves_the_rows_for_the_next_run() {
    let receiver = Receiver::start();
    receiver.set_responder(|_| MockResponse::Status(503));
    let dir = job(&(sink(&receiver, "max_rows = 10") + "[limits]\nstop_time = '2s'"));
    let mut running = dir.write("in.jsonl", rows(0..25)).eddy("run job.toml").spawn();
    running.until("it retries", |running| running.stderr().contains("retrying"));
    running.stop().ok().says("stays in the checkpoint");
    receiver.set_responder(|_| MockResponse::Status(200));
    dir.eddy("run job.toml").ok();
    assert_eq!(receiver.numbers(), (0..25).collect::<Vec<_>>());
}

#[test]
fn feedback_from_a_sink_follows_delivery_and_skips_rejected_rows() {
    let (receiver, is_down) = (Receiver::start(), Arc::new(AtomicBool::new(true)));
    let outage = is_down.clone();
    receiver.set_responder(move |request| match outage.load(SeqCst) {
        true => MockResponse::Status(503),
        false => MockResponse::Status(if request.rows().iter().any(|row| row["id"] == "bad") { 400 } else { 200 }),
    });
    // Each row that is delivered makes `total` give the sum for its key.
    let dir = open_job(&format!(
        "{}{PLUGIN}
        [steps.total]\ntype = 'process'\ninputs = ['in']\nfunction = 'test.total'
        [feedback.receipts]\nfrom = 'out'\nto = 'total'\nhandler = 'flush'\ndelivery = 'eventual'
        [sinks.sums]\ntype = 'file'\ninputs = ['total']\npath = 'sums.jsonl'",
        sink(&receiver, "max_rows = 2")
    ));
    let mut running = dir.eddy("run job.toml --set sources.in.key=id").spawn();
    running.send("{\"id\":\"good\",\"n\":1}\n{\"id\":\"bad\",\"n\":2}\n");
    running.until("it retries", |running| running.stderr().contains("attempt 2") && dir.count_lines("sums.jsonl") > 1);
    assert_eq!(dir.count_lines("sums.jsonl"), 2);
    is_down.store(false, SeqCst);
    running.finish().ok();
    assert_eq!(dir.json("sums.jsonl")[2..], [json!({ "key": "good", "sum": 1 })]);
    assert_eq!(rejected(&dir), [2]);
}
