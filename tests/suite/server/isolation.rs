//! One job cannot hurt the others, and leaves nothing behind.

use std::collections::BTreeMap;

use super::{COPY, FEEDBACK, Server};
use crate::harness::{Dir, readings, wait_until};

const FAULTY: &str = r#"
name = "faulty"
plugins.faulty = "${TEST_PLUGINS}/faulty"
sources.rows = { type = "file", path = "rows.jsonl", key = "seq" }
steps.step = { type = "convert", inputs = ["rows"], function = "faulty.spin" }
sinks.out = { type = "discard", inputs = ["step"] }
"#;

fn with_copy_running(flags: &str, rows: usize) -> Server {
    let server = Server::start_in(Dir::with_job(COPY), flags);
    server.dir.write("faulty.toml", FAULTY).write("rows.jsonl", readings(rows, 1, 0));
    server.eddy("job submit job.toml").ok();
    server
}

#[track_caller]
fn assert_copy_goes_on(server: &Server) {
    let before = server.dir.count_lines("out.jsonl");
    server.dir.append("in.jsonl", "1\n");
    server.until_lines("out.jsonl", before + 1);
    assert_eq!(server.json("job status copy")["restarts"], 0);
}

#[test]
fn a_plugin_that_loops_holds_up_no_other_job_even_on_one_worker() {
    let server = with_copy_running("--workers 1", 100);
    // Trying each of these rows alone would take far longer than the test waits.
    server.eddy("job submit faulty.toml --set limits.plugin_time=60s --set limits.stop_time=200ms").ok();
    (0..3).for_each(|_| assert_copy_goes_on(&server));
    assert_eq!(server.json("job status faulty")["records"], 0, "it is still in its first batch");
    server.eddy("job remove faulty").ok();
    wait_until("the spare thread has gone", || threads(&server)["worker"] == 1);

    let quick = "job submit faulty.toml --wait --set limits.plugin_time=50ms --set steps.step.config.at=1";
    assert!(server.eddy(quick).run().exits(1).stdout.contains("ran past its time limit"));
    assert_copy_goes_on(&server);
}

#[test]
fn a_job_that_needs_too_much_memory_fails_alone() {
    let server = with_copy_running("--job-memory 12MiB --workers 2", 150_000);
    let failed = server.eddy("job submit faulty.toml --wait --set steps.step.function=faulty.hog").run().exits(1);
    assert!(failed.stdout.contains("more than the 12 MiB that a job may have"), "{}", failed.stdout);
    assert_copy_goes_on(&server);
    server.eddy("job remove faulty").ok();

    // State spills instead.
    server
        .eddy("job submit faulty.toml --wait --set steps.step.function=faulty.counter --set steps.step.type=process")
        .ok();
    let status = &server.eddy("job status faulty --json").ok().json()[0];
    let step = status["report"]["nodes"].as_array().unwrap().iter().find(|node| node["name"] == "step").unwrap();
    assert_eq!(step["state_keys"], 150_000);
    assert!(step["state_bytes"].as_u64().unwrap() > 2 * step["state_memory_bytes"].as_u64().unwrap(), "{step}");
    server.eddy("job remove faulty").ok();
    server.eddy("job submit faulty.toml --set state.memory=1GiB").run().exits(2).says("may have 12 MiB");
    server.eddy("job submit faulty.toml --set limits.plugin_memory=1GiB").run().exits(2).says("may have 12 MiB");
    server.eddy("job submit faulty.toml --set limits.plugin_time=1h").run().exits(2).says("1m at most");
}

/// How many threads have each name.
fn threads(server: &Server) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for task in std::fs::read_dir(format!("/proc/{}/task", server.process().child.id())).unwrap() {
        let name = std::fs::read_to_string(task.unwrap().path().join("comm")).unwrap_or_default();
        *counts.entry(name.trim().to_owned()).or_default() += 1;
    }
    counts
}

#[test]
fn replaced_and_removed_jobs_leave_no_thread_file_or_code_behind() {
    let server = Server::start(FEEDBACK);
    server.dir.append("in.jsonl", readings(100, 5, 4));
    server.eddy("job submit job.toml").ok();
    server.until_lines("out.jsonl", 100);
    let tap = server.eddy("job tap feedback adjust --key sensor-00001").spawn();
    for round in 2..6 {
        server.eddy(&format!("job update job.toml --set checkpoint.interval={round}s")).ok();
    }
    let process = format!("/proc/{}", server.process().child.id());
    let maps_code = || std::fs::read_to_string(format!("{process}/maps")).unwrap().contains(".cwasm");
    let has_files = || {
        let open = std::fs::read_dir(format!("{process}/fd")).unwrap().flatten();
        let mut files = open.filter_map(|file| file.path().read_link().ok());
        files.any(|file| file.extension().is_some_and(|it| it == "jsonl") || file.to_string_lossy().contains("/jobs/"))
    };
    assert!(maps_code() && has_files() && threads(&server).contains_key("sink"));

    server.eddy("job remove feedback").ok();
    wait_until("its threads have gone", || {
        ["job", "source", "sink"].iter().all(|name| !threads(&server).contains_key(*name))
    });
    wait_until("its files are closed", || !has_files());
    // Every pipeline and instance holds its plugin, so this shows that none is left.
    wait_until("its plugin is unloaded", || !maps_code());
    tap.wait();
}
