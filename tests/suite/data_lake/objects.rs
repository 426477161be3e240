//! The file source and sink on MinIO.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::recovery::{get_kill_count, kill_repeatedly};
use super::{assert_each_bid_once, create_bid_job, generate_bids, write_copy_job};
use crate::harness::Dir;
use crate::services::metrics::{wait_for_outage, wait_for_recovery};
use crate::services::s3::{Fault, Proxy, S3};

#[test]
fn each_row_is_written_once_under_kills_and_a_restart_of_the_store() {
    let (dir, s3) = (create_bid_job(), RefCell::new(S3::start()));
    let create_command = |args: &str| {
        let command = dir.eddy(&format!("{args} --set sinks.out.roll.max_bytes=100KiB"));
        s3.borrow().serve(command).env("LAKE", "s3://state/lake")
    };
    let restart_store = |index| {
        if index == get_kill_count() / 2 {
            s3.borrow_mut().stop();
            dir.append("in.jsonl", generate_bids(1_000_000..1_001_000));
            s3.borrow_mut().resume();
        }
    };
    kill_repeatedly(&dir, create_command, restart_store);
    let s3 = s3.borrow();
    s3.download_objects(&dir);
    assert_each_bid_once(&dir, "lake");
    assert_eq!(s3.list("lake/_bids.parquet.staging").len(), 1, "only the marker stays");
    write_copy_job(&dir, "path = 's3://state/lake'", "path = 'out.jsonl'");
    s3.serve(dir.eddy("run job.toml")).ok();
    assert_eq!(dir.count_lines("out.jsonl"), dir.count_lines("in.jsonl"));
}

#[test]
fn large_object_survives_failed_requests_and_is_read_back() {
    let (dir, s3) = (Dir::new(), S3::start());
    let (mut request_count, has_completed) = (0, Arc::new(AtomicBool::new(false)));
    let completion_flag = has_completed.clone();
    let proxy = Proxy::start(&s3, move |request| {
        request_count += 1;
        let is_completion = request.starts_with("post") && request.contains("uploadid=");
        match request_count % 5 {
            _ if is_completion && !completion_flag.swap(true, SeqCst) => Fault::LoseAnswer,
            0 => Fault::Answer("503 Slow Down"),
            _ => Fault::None,
        }
    });
    dir.write("in.txt", (0..9000).map(|index| format!("{index:01000}\n")).collect::<String>());
    write_copy_job(&dir, "path = 'in.txt'", "path = 's3://state/a b%2F/out.txt'");
    proxy.serve(dir.eddy("run job.toml")).ok();
    assert!(has_completed.load(SeqCst));
    write_copy_job(&dir, "path = 's3://state/a b%2F/out.txt'", "path = 'out.txt'");
    proxy.serve(dir.eddy("run job.toml")).ok();
    assert!(dir.read("out.txt") == dir.read("in.txt"));
}

#[test]
fn source_follows_a_prefix_and_reports_missing_input_and_outages() {
    let (dir, mut s3) = (Dir::new(), S3::start());
    write_copy_job(&dir, "path = 's3://state/in/*.csv'", "path = 'out.jsonl'");
    s3.serve(dir.eddy("run job.toml")).run().exits(2).says("no file matches s3://state/in/*.csv");
    s3.serve(dir.eddy("run job.toml")).env("AWS_SECRET_ACCESS_KEY", "wrong").run().exits(2).says("403");
    write_copy_job(&dir, "path = 's3://state/in/'\nfollow = true", "path = 'out.jsonl'");
    let objects =
        [("a.csv", "n\n1\n"), ("b/empty.jsonl", ""), ("b/c.jsonl", "2\n"), ("_hidden.jsonl", "0"), ("d.md", "0")];
    objects.into_iter().for_each(|(name, content)| s3.put_object(&format!("in/{name}"), content.into()));
    let mut running = s3.serve(dir.eddy("run job.toml --metrics 0")).spawn();
    running.until("the objects are read", |_| dir.count_lines("out.jsonl") == 2);
    s3.stop();
    wait_for_outage(&mut running, "in");
    s3.resume();
    wait_for_recovery(&mut running, "in");
    running.stop().ok();
    let mut running = s3.serve(dir.eddy("run job.toml")).spawn();
    s3.put_object("in/a.csv", "n\n1\n3\n".into());
    s3.put_object("in/e.jsonl.zst", zstd::encode_all(&b"4\n"[..], 1).unwrap());
    running.until("the new rows are read", |_| dir.count_lines("out.jsonl") == 4);
    running.stop().ok();
    assert_eq!(dir.read("out.jsonl"), "{\"n\":\"1\"}\n2\n{\"n\":\"3\"}\n4\n");
}

#[test]
fn stop_during_an_outage_ends_the_job_and_loses_no_row() {
    let (dir, mut s3) = (create_bid_job(), S3::start());
    let create_command =
        |s3: &S3, options: &str| s3.serve(dir.eddy(&format!("run job.toml {options}"))).env("LAKE", "s3://state/lake");
    dir.write("in.jsonl", generate_bids(0..30));
    let mut running =
        create_command(&s3, "--set sources.bids.follow=true --set limits.stop_time=1s --metrics 0").spawn();
    running.until("rows are staged", |_| {
        s3.list("lake/_bids.parquet.staging").iter().any(|name| name.starts_with("_segment"))
    });
    s3.stop();
    dir.append("in.jsonl", generate_bids(30..60));
    wait_for_outage(&mut running, "out");
    running.stop().exits(1).says("cancelled");
    s3.resume();
    create_command(&s3, "").ok();
    s3.download_objects(&dir);
    assert_each_bid_once(&dir, "lake");
}
