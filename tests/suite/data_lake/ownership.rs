//! Two jobs with one `path`, in a directory and in a bucket.

use super::recovery::{FOLLOW, start_with_open_files};
use super::{assert_each_bid_once, create_bid_job, generate_bids, list_files};
use crate::harness::{Dir, wait_until};
use crate::services::s3::S3;

const CONFLICT: &str = "another job is writing";
const RUN_OTHER_JOB: &str = "run job.toml --state-dir other --set sources.bids.path=other.jsonl";

fn create_two_jobs() -> Dir {
    let dir = create_bid_job();
    dir.write("other.jsonl", generate_bids(100..130));
    dir
}

#[test]
fn second_job_is_rejected_while_the_first_runs_or_has_staged_rows() {
    let dir = create_two_jobs();
    let assert_other_job_is_rejected = || {
        for if_exists in ["refuse", "append"] {
            dir.eddy(&format!("{RUN_OTHER_JOB} --set sinks.out.if_exists={if_exists}")).run().exits(2).says(CONFLICT);
        }
    };
    let running = start_with_open_files(&dir);
    assert_other_job_is_rejected();
    running.kill();
    assert_other_job_is_rejected();
    // A job that starts over is still the owner.
    dir.eddy("run job.toml --fresh").ok();
    assert_each_bid_once(&dir, "lake");

    dir.eddy(&format!("{RUN_OTHER_JOB} --set sinks.out.if_exists=append")).ok();
    dir.eddy("run job.toml --fresh").run().exits(2).says("`if_exists`");
    assert_eq!(list_files(&dir, "lake", false).len(), 6);
}

#[test]
fn replace_fences_the_running_job() {
    let dir = create_two_jobs();
    let running = start_with_open_files(&dir);
    dir.eddy(&format!("{RUN_OTHER_JOB} --set sinks.out.if_exists=replace")).ok();
    dir.append("in.jsonl", generate_bids(30..60));
    running.wait().exits(1).says("another run has taken over");
    dir.eddy("run job.toml").run().exits(2).says("newer than the checkpoint");
    assert_each_bid_once(dir.write("in.jsonl", dir.read("other.jsonl")), "lake");
}

#[test]
fn job_that_fails_to_start_releases_the_path_and_keeps_a_later_jobs_files() {
    let (dir, listener) = (create_two_jobs(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    dir.write("in.jsonl", generate_bids(0..30));
    let source = format!("sources.port={{ type = 'socket', listen = '{}' }}", listener.local_addr().unwrap());
    let sink = "sinks.ignored={ type = 'discard', inputs = ['port'] }";
    dir.eddy("run job.toml --set").arg(source).arg("--set").arg(sink).run().exits(1).says("in use");
    dir.eddy(RUN_OTHER_JOB).ok();
    dir.eddy("run job.toml").run().exits(2).says("`if_exists`");
}

#[test]
fn at_most_one_of_several_jobs_that_start_together_writes_to_a_bucket() {
    let (dir, s3) = (create_bid_job(), S3::start());
    dir.write("in.jsonl", generate_bids(0..30));
    let create_command =
        |index| s3.serve(dir.eddy(&format!("{FOLLOW} --state-dir state-{index}"))).env("LAKE", "s3://state/lake");
    let has_staged_rows = || s3.list("lake/_bids.parquet.staging").iter().any(|name| name.starts_with("_segment"));
    // If their markers cross, all are rejected.
    let winner = std::iter::repeat_with(|| {
        let mut jobs: Vec<_> = (0..3).map(|index| create_command(index).spawn()).collect();
        wait_until("at most one job is left", || {
            for rejected in jobs.extract_if(.., |job| job.has_exited()) {
                rejected.wait().says(CONFLICT);
            }
            jobs.is_empty() || jobs.len() == 1 && has_staged_rows()
        });
        jobs.pop()
    });
    let winner = winner.take(10).flatten().next().unwrap();
    create_command(3).run().exits(2).says(CONFLICT).says("s3://state/lake/_bids.parquet.staging/_owner-");
    winner.stop().ok();
    s3.download_objects(&dir);
    assert_each_bid_once(&dir, "lake");
    assert_eq!(s3.list("lake/_bids.parquet.staging"), ["_published-3"]);
}
