//! One host, with its checkpoints in a bucket.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use super::{FEEDBACK, portions};
use crate::harness::{Dir, Running, readings, regulated, wait_until};
use crate::services::s3::{Fault, Proxy, S3, SECRET};

fn job(source: &str, sink: &str) -> Dir {
    let head = "plugins.regulator = '${PLUGINS}/regulator'\ncheckpoint = { dir = 's3://state/job', interval = '20ms' }";
    let source = format!("[sources.input]\ntype = 'file'\npath = 'in.jsonl'\nkey = 'id'\n{source}");
    let dir = Dir::with_job(&format!("{head}\n{source}\n{FEEDBACK}\n[sinks.out]\ninputs = ['last']\n{sink}"));
    dir.write("in.jsonl", "");
    dir
}

fn following() -> Dir {
    job("follow = true", "type = 'file'\npath = 'out.jsonl'")
}

fn add(dir: &Dir, lines: &str, running: &mut Running) {
    dir.append("in.jsonl", lines);
    running.until("the rows are out", |_| dir.count_lines("out.jsonl") == dir.count_lines("in.jsonl"));
}

#[test]
fn a_job_goes_on_from_its_bucket_after_kills_and_keeps_nothing_on_the_disk() {
    let (s3, dir, input) = (S3::start(), following(), readings(6000, 200, 1));
    for lines in portions(&input, 1500) {
        let mut running = s3.serve(dir.eddy("run job.toml")).spawn();
        portions(&lines, 100).for_each(|lines| add(&dir, &lines, &mut running));
        running.kill();
    }
    s3.serve(dir.eddy("run job.toml --set sources.input.follow=false")).ok().says("resuming from checkpoint");
    assert!(dir.json("out.jsonl") == regulated(&input));
    assert!(!dir.path(".eddy").exists() && !dir.path("s3:").exists());
    let objects = s3.list("job");
    assert!(
        objects.len() < 25 && objects.iter().all(|name| name == "head" || name.starts_with("state.")),
        "{objects:?}"
    );

    let local = "job.toml --state-dir local --set sources.input.follow=false --set sinks.out.path=local.jsonl";
    dir.eddy(&format!("run {local}")).ok();
    let state = s3.serve(dir.eddy("state list job.toml")).ok().json();
    assert!(!state.is_empty() && state == dir.eddy(&format!("state list {local}")).ok().json());
}

#[test]
fn lost_answers_errors_and_an_outage_are_waited_out() {
    let (mut s3, dir, input) = (S3::start(), following(), readings(3000, 50, 2));
    let (mut random, lost_swaps) = (fastrand::Rng::with_seed(2), Arc::new(AtomicUsize::new(0)));
    let count = lost_swaps.clone();
    let proxy = Proxy::start(&s3, move |request| match random.u8(..8) {
        0 | 1 if request.starts_with("put") => {
            count.fetch_add(request.contains("if-match").into(), SeqCst);
            Fault::LoseAnswer
        }
        2 if request.contains("/state.") => Fault::Answer("503 Slow Down"),
        _ => Fault::None,
    });
    let mut running = proxy.serve(dir.eddy("run job.toml")).spawn();
    let mut portions = portions(&input, 10);
    while lost_swaps.load(SeqCst) < 5 {
        add(&dir, &portions.next().unwrap(), &mut running);
    }
    s3.stop();
    portions.for_each(|lines| dir.append("in.jsonl", lines));
    running.until("it has tried for a while", |running| running.stderr().contains("attempt 4"));
    s3.resume();
    add(&dir, "", &mut running);
    running.stop().ok();
    let again = s3.serve(dir.eddy("run job.toml --set sources.input.follow=false")).ok();
    again.says(": 0 records");
    assert!(dir.json("out.jsonl") == regulated(&input));
}

#[test]
fn a_stop_does_not_wait_for_a_store_that_is_away() {
    let (mut s3, dir) = (S3::start(), following());
    let mut running = s3.serve(dir.eddy("run job.toml --set limits.stop_time=1s")).spawn();
    add(&dir, &readings(10, 2, 3), &mut running);
    s3.stop();
    running.stop().exits(1).says("request to object storage cancelled");
}

#[test]
fn a_new_run_fences_the_old_one_whose_late_write_then_harms_nothing() {
    let (s3, dir, input) = (S3::start(), job("follow = true", "type = 'discard'"), readings(4000, 100, 4));
    let (is_held, (release, released)) = (Arc::new(AtomicBool::new(false)), mpsc::channel::<()>());
    let (holds, mut segments) = (is_held.clone(), 0);
    let proxy = Proxy::start(&s3, move |request| {
        segments += usize::from(request.starts_with("put /state/job/state."));
        if segments == 2 && !holds.swap(true, SeqCst) {
            _ = released.recv();
        }
        Fault::None
    });
    let mut old = proxy.serve(dir.eddy("run job.toml")).spawn();
    old.until("it has begun", |_| s3.list("job").contains(&"head".to_owned()));
    let mut portions = portions(&input, 20);
    old.until("its second segment is on its way", |_| {
        portions.next().into_iter().for_each(|lines| dir.append("in.jsonl", lines));
        std::thread::sleep(std::time::Duration::from_millis(100));
        is_held.load(SeqCst)
    });
    portions.for_each(|lines| dir.append("in.jsonl", lines));
    s3.serve(dir.eddy("run job.toml --set sources.input.follow=false")).ok().says("resuming");
    let state = s3.serve(dir.eddy("state list job.toml")).ok().stdout;
    drop(release);
    wait_until("the old run ends", || old.has_exited());
    old.wait().exits(1).says("another run has taken over the checkpoint in s3://state/job");
    assert_eq!(s3.serve(dir.eddy("state list job.toml")).ok().stdout, state);
}

#[test]
fn a_store_that_cannot_hold_checkpoints_is_rejected() {
    let (mut s3, dir) = (S3::start(), following());
    let run = || dir.eddy("run job.toml");
    let answering =
        |answer| Proxy::start(&s3, move |it| if it.starts_with("put") { Fault::Answer(answer) } else { Fault::None });
    answering("200 OK\r\netag: \"1\"").serve(run()).run().exits(2).says("has no compare-and-swap");
    answering("501 Not Implemented").serve(run()).run().exits(2).says("no compare-and-swap");
    let denied = s3.serve(run()).env("AWS_SECRET_ACCESS_KEY", format!("{SECRET}!")).run().exits(2);
    assert!(!denied.says("403 Forbidden SignatureDoesNotMatch").stderr.contains(SECRET));
    s3.serve(run()).arg("--state-dir=s3://other/job").run().exits(2).says("NoSuchBucket");
    s3.stop();
    s3.serve(run()).run().exits(2).says("Connection refused");
    assert!(!dir.path("out.jsonl").exists());

    dir.eddy("check job.toml --set checkpoint.dir=ftp://host/job").run().exits(2).says("gs://BUCKET");
    let leaky = dir.eddy("check job.toml --set checkpoint.dir=s3://me:hunter2@state/job").run().exits(2);
    assert!(!leaky.says("may hold no credentials").stderr.contains("hunter2"));
    let piped = dir.eddy("check job.toml --set").arg("sources.input={ type = 'stdin', key = 'id' }");
    piped.run().exits(2).says("`input` cannot read its input again");
}
