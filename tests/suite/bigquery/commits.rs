//! Exactly once, through kills and the service's failures.

use std::collections::BTreeSet;
use std::sync::Arc;

use eddy_host::checkpoint::{CheckpointManifest, DirectoryStorage};
use eddy_host::io::filesystem::RealDisk;

use super::fake::{Call, Code, Fake, Fault};
use super::{numbered_table, sink};
use crate::buffers::numbered::{
    assert_exact, causes, is_bad, job, job_from, kill_at_random, numbers, open_job, rejected, rows,
};
use crate::harness::Dir;
use crate::services::kafka::{Kafka, Message};

const FREQUENT_CHECKPOINTS: &str = "\n[checkpoint]\ninterval = '10ms'";

fn create_rejecting_fake() -> Fake {
    let fake = Fake::start(&numbered_table());
    fake.reject_rows(|row| is_bad(row["n"].as_i64().unwrap()));
    fake
}

fn is_append(call: &Call) -> bool {
    matches!(call, Call::Append { .. })
}

fn is_flush(call: &Call) -> bool {
    *call == Call::Flush
}

/// Runs the job until the fake has left a call hanging, after letting `skipped` of its kind pass, and kills it.
fn kill_at(dir: &Dir, fake: &Fake, (is_kind, skipped): (fn(&Call) -> bool, usize), hang: Fault) {
    let (mut seen, hung) = (0.., fake.hung());
    fake.inject(move |call| if is_kind(call) && seen.next() == Some(skipped) { hang } else { Fault::None });
    let mut running = dir.eddy("run job.toml").spawn();
    running.until("the call hangs", |_| fake.hung() > hung);
    running.kill();
}

fn generate_random_faults(seed: u64) -> impl FnMut(&Call) -> Fault {
    let mut random = fastrand::Rng::with_seed(seed);
    let codes = [Code::Aborted, Code::Cancelled, Code::Internal, Code::ResourceExhausted, Code::Unavailable];
    move |call| match random.u8(..40) {
        0 => Fault::Fail(random.choice(codes).unwrap()),
        1 if is_append(call) => Fault::FailInReply(Code::Internal),
        2 => Fault::CutAfter,
        _ => Fault::None,
    }
}

#[test]
fn every_row_is_visible_or_rejected_once_under_random_kills_and_faults() {
    let fake = create_rejecting_fake();
    fake.inject(generate_random_faults(1));
    let dir = job(&(sink(&fake.endpoint)
        + "buffer = { max_rows = 200, max_wait = '3ms' }\nretry = { max_backoff = '2ms' }"
        + FREQUENT_CHECKPOINTS));
    let count = kill_at_random(&dir, 1, || fake.count());
    assert_exact(&dir, &numbers(&fake.rows()), count);
}

#[test]
fn kill_at_each_commit_step_loses_and_duplicates_nothing() {
    type Picks = fn(&Call) -> bool;
    let steps: [(Picks, usize); 5] =
        [(|call| *call == Call::Create, 0), (is_append, 0), (is_append, 1), (is_append, 3), (is_flush, 0)];
    for (step, hang) in steps.into_iter().flat_map(|step| [(step, Fault::HangBefore), (step, Fault::HangAfter)]) {
        for checkpoints in ["", FREQUENT_CHECKPOINTS] {
            let fake = create_rejecting_fake();
            let dir = job(&(sink(&fake.endpoint) + "buffer = { max_rows = 10 }" + checkpoints));
            kill_at(dir.write("in.jsonl", rows(0..45)), &fake, step, hang);
            dir.eddy("run job.toml").ok();
            assert_exact(&dir, &numbers(&fake.rows()), 45);
        }
    }
}

#[test]
fn consecutive_crashes_without_a_checkpoint_repeat_the_flush() {
    let fake = create_rejecting_fake();
    let dir = job(&sink(&fake.endpoint));
    dir.write("in.jsonl", rows(0..45));
    for hang in [Fault::HangBefore, Fault::HangBefore, Fault::HangAfter, Fault::HangAfter] {
        assert_eq!(fake.count() > 0, fake.hung() == 3);
        kill_at(&dir, &fake, (is_flush, 0), hang);
    }
    dir.eddy("run job.toml").ok();
    assert_exact(&dir, &numbers(&fake.rows()), 45);
}

/// Creates a job with rows 0 to 2, which it appends together and flushes once.
fn create_single_flush_job(fake: &Fake) -> Dir {
    let dir = job(&(sink(&fake.endpoint) + "buffer = { max_wait = '1h' }"));
    dir.write("in.jsonl", rows(0..3));
    dir
}

#[test]
fn repeated_flush_may_be_answered_with_ok() {
    let fake = Fake::start(&numbered_table());
    let dir = create_single_flush_job(&fake);
    kill_at(&dir, &fake, (is_flush, 0), Fault::HangAfter);
    fake.inject(|_| Fault::AcceptRepeatedFlush);
    dir.eddy("run job.toml").ok();
    assert_eq!(numbers(&fake.rows()), [0, 1, 2]);
}

#[test]
fn flush_out_of_range_fails_the_job_until_the_loss_is_accepted() {
    let fake = Fake::start(&numbered_table());
    let dir = create_single_flush_job(&fake);
    fake.inject(|_| Fault::LoseRowBeforeFlush);
    dir.eddy("run job.toml").run().exits(1).says("Offset 2 is beyond the end of the stream");
    fake.inject(|_| Fault::None);
    dir.append("in.jsonl", rows(3..4));
    dir.eddy("run job.toml").run().exits(1).says("may be missing").says("skip_expired_stream");
    dir.eddy("run job.toml --set sinks.out.skip_expired_stream=true").ok().says("may be missing");
    assert_eq!(numbers(&fake.rows()), [3]);
}

#[test]
fn partial_flush_fails_the_job_and_is_repeated_on_restart() {
    let fake = Fake::start(&numbered_table());
    let dir = create_single_flush_job(&fake);
    fake.inject(|_| Fault::PartialFlush);
    dir.eddy("run job.toml").run().exits(1).says("FlushRows to offset 2").says("stopped at offset 1");
    fake.inject(|_| Fault::None);
    dir.eddy("run job.toml").ok();
    assert_eq!(numbers(&fake.rows()), [0, 1, 2]);
}

#[test]
fn append_with_a_lost_response_is_repeated_at_the_same_stream_offset() {
    let fake = Fake::start(&numbered_table());
    let mut appends = 0..;
    fake.inject(move |call| if is_append(call) && appends.next() == Some(0) { Fault::CutAfter } else { Fault::None });
    job(&(sink(&fake.endpoint) + "buffer = { max_wait = '1h' }"))
        .write("in.jsonl", rows(0..9))
        .eddy("run job.toml")
        .ok();
    let [Call::Create, first, second, Call::Flush] = &fake.calls()[..] else { panic!("{:?}", fake.calls()) };
    assert_eq!(first, second);
    assert_eq!(numbers(&fake.rows()), (0..9).collect::<Vec<_>>());
}

#[test]
fn rows_rejected_in_a_pipelined_append_are_reported_and_the_rest_are_written() {
    let fake = Fake::start(&numbered_table());
    // More row errors than one response lists.
    fake.reject_rows(|row| (110..160).contains(&row["n"].as_i64().unwrap()));
    let dir = job(&(sink(&fake.endpoint) + "buffer = { max_rows = 100 }"));
    // A send takes the batches that are ready, so a first run leaves all five in its checkpoint.
    fake.inject(|call| if is_append(call) { Fault::HangBefore } else { Fault::None });
    let mut running = dir.write("in.jsonl", rows(0..500)).eddy("run job.toml --state-dir state").spawn();
    let store = DirectoryStorage::new(Arc::new(RealDisk), dir.path("state"));
    let held = || Some(CheckpointManifest::load(&store).ok()??.nodes.get("out")?.retained_count);
    running.until("all rows are saved", |_| fake.hung() > 0 && held() == Some(500));
    running.kill();
    fake.inject(|_| Fault::None);
    let earlier = fake.calls().len();
    dir.eddy("run job.toml --state-dir state").ok();
    let offset = |call: &Call| if let Call::Append { offset, .. } = call { *offset } else { None };
    let offsets: Vec<_> = fake.calls()[earlier..].iter().filter_map(offset).collect();
    assert_eq!(
        (&offsets[..5], &offsets[offsets.len() - 4..]),
        (&[0, 100, 200, 300, 400][..], &[100, 150, 250, 350][..])
    );
    assert_eq!(numbers(&fake.rows()), (0..110).chain(160..500).collect::<Vec<_>>());
    assert_eq!(rejected(&dir), (110..160).collect::<Vec<_>>());
    assert!(causes(&dir).iter().all(|cause| cause.ends_with("a bad value")));
}

#[test]
fn service_that_rejects_every_row_fails_the_job_and_keeps_its_input() {
    let fake = Fake::start(&numbered_table());
    let dir = job(&sink(&fake.endpoint));
    dir.write("in.jsonl", rows(0..300));
    fake.reject_rows(|_| true);
    dir.eddy("run job.toml").run().exits(1).says("a bad value");
    fake.reject_rows(|_| false);
    for fault in [
        Fault::Fail(Code::PermissionDenied),
        Fault::FailInReply(Code::InvalidArgument),
        Fault::FailInReply(Code::AlreadyExists),
    ] {
        fake.inject(move |call| if is_append(call) { fault } else { Fault::None });
        dir.eddy("run job.toml").run().exits(1).says("injected");
    }
    fake.inject(|_| Fault::None);
    dir.eddy("run job.toml").ok();
    assert_eq!((numbers(&fake.rows()), rejected(&dir)), ((0..300).collect(), vec![]));
}

#[test]
fn writer_recovers_from_an_idle_call_a_timeout_and_an_expired_stream() {
    let fake = Fake::start(&numbered_table());
    let dir = open_job(&(sink(&fake.endpoint) + "buffer = { max_rows = 1 }\ntimeout = '2s'" + FREQUENT_CHECKPOINTS));
    let mut running = dir.eddy("run job.toml").spawn();
    let mut send = |n| {
        running.send(rows(n..n + 1));
        running.until("the row shows", |_| fake.count() > n as usize);
    };
    send(0);
    fake.abort_idle_calls();
    send(1);
    let mut calls = 0..;
    fake.inject(move |_| if calls.next() == Some(0) { Fault::HangAfter } else { Fault::None });
    send(2);
    // The flush's response must arrive before the stream expires.
    std::thread::sleep(std::time::Duration::from_secs(1));
    fake.expire_streams();
    send(3);
    running.finish().ok();
    assert_eq!(numbers(&fake.rows()), [0, 1, 2, 3]);
}

#[test]
fn expired_stream_is_reported_after_a_crash_and_ignored_after_a_finished_run() {
    let fake = Fake::start(&numbered_table());
    let dir = job(&(sink(&fake.endpoint) + "[checkpoint]\ninterval = '1h'"));
    dir.write("in.jsonl", rows(0..2)).eddy("run job.toml").ok();
    fake.expire_streams();
    dir.append("in.jsonl", rows(2..4));
    kill_at(&dir, &fake, (is_flush, 0), Fault::HangBefore);
    fake.expire_streams();
    dir.append("in.jsonl", rows(4..6));
    dir.eddy("run job.toml").run().exits(1).says("may be missing").says("skip_expired_stream");
    dir.eddy("run job.toml --set sinks.out.skip_expired_stream=true").ok().says("may be missing");
    assert_eq!(numbers(&fake.rows()), [0, 1, 4, 5]);
}

#[test]
fn at_least_once_uses_the_default_stream_and_loses_nothing() {
    let fake = create_rejecting_fake();
    fake.inject(generate_random_faults(2));
    let settings = "guarantee = 'at-least-once'\nbuffer = { max_rows = 200 }\nretry = { max_backoff = '2ms' }";
    let dir = job(&(sink(&fake.endpoint) + settings + FREQUENT_CHECKPOINTS));
    let count = kill_at_random(&dir, 2, || fake.count());
    let landed: BTreeSet<_> = numbers(&fake.rows()).into_iter().collect();
    assert_exact(&dir, &Vec::from_iter(landed), count);
    assert!(fake.calls().iter().all(|call| *call == Call::Get || is_append(call)));
}

#[test]
fn kafka_reaches_bigquery_exactly_once_under_kills() {
    let (kafka, fake) = (Kafka::shared(), create_rejecting_fake());
    let (topic, brokers) = (kafka.topic(3), kafka.config().get("bootstrap.servers").unwrap().to_owned());
    let source = format!("type = 'kafka'\nbrokers = '{brokers}'\ntopics = ['{topic}']");
    let dir = job_from(
        &source,
        &(sink(&fake.endpoint) + "buffer = { max_rows = 100, max_wait = '3ms' }" + FREQUENT_CHECKPOINTS),
    );
    for round in 0..6 {
        let lines = rows(round * 1000..round * 1000 + 1000);
        kafka.produce(&topic, lines.lines().zip(0..).map(|(line, key)| Message::new(&format!("{key}"), line)));
        kill_at(&dir, &fake, (is_flush, 0), if round % 2 == 0 { Fault::HangAfter } else { Fault::HangBefore });
        let (before, mut running) = (fake.count(), dir.eddy("run job.toml").spawn());
        running.until("more shows", |_| {
            fake.count() > before || before + dir.count_lines("errors.jsonl") >= (round as usize + 1) * 1000
        });
        running.kill();
    }
    let mut running = dir.eddy("run job.toml").spawn();
    running.until("all rows show", |_| fake.count() + dir.count_lines("errors.jsonl") >= 6000);
    running.stop().ok();
    let mut all = [numbers(&fake.rows()), rejected(&dir)].concat();
    all.sort_unstable();
    assert_eq!(all, (0..6000).collect::<Vec<_>>());
}
