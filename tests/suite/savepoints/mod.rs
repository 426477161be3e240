//! `eddy savepoint` and `eddy run --from-savepoint`.

mod services;

use crate::buffers::numbered::{job_from, numbers, rows};
use crate::harness::{Dir, Eddy, FEEDBACK_JOB, Running, readings, regulated};
use crate::reruns::assert_rejected;

const RUN_TO_END: &str = "run job.toml --set sources.readings.follow=false";
const FILE_SOURCE: &str = "type = 'file'\npath = 'in.jsonl'";
const FILE_SINK: &str = "type = 'file'\npath = 'out.jsonl'\n";

/// Each output row of this job depends on all the earlier rows of its key.
fn create_loop_job(settings: &str) -> Dir {
    Dir::with_job(&format!(
        "checkpoint.interval = '10ms'\n{settings}{}",
        FEEDBACK_JOB.replace("name = \"feedback\"", "name = 'job'")
    ))
}

fn split_readings(part_count: usize, lines_per_part: usize) -> Vec<String> {
    let input = readings(part_count * lines_per_part, 20, 1);
    let lines: Vec<_> = input.split_inclusive('\n').collect();
    lines.chunks(lines_per_part).map(<[&str]>::concat).collect()
}

fn process_lines(dir: &Dir, running: &mut Running, lines: &str) {
    dir.append("in.jsonl", lines);
    running.until("all rows are written", |_| dir.count_lines("out.jsonl") == dir.count_lines("in.jsonl"));
}

fn list_savepoint_names(list_command: Eddy) -> Vec<String> {
    let savepoints = list_command.arg("--json").ok().json().remove(0);
    savepoints.as_array().unwrap().iter().map(|info| info["name"].as_str().unwrap().to_owned()).collect()
}

/// Runs a job on rows 0 to 2, creates the savepoint `first`, and runs it on rows 3 to 5.
fn run_past_savepoint(dir: &Dir) {
    dir.write("in.jsonl", rows(0..3)).eddy("run job.toml").ok();
    dir.eddy("savepoint create job.toml first").ok();
    dir.append("in.jsonl", rows(3..6));
    dir.eddy("run job.toml").ok();
}

#[test]
fn savepoints_of_a_running_job_undo_a_bad_upgrade_under_kills() {
    let (dir, parts) = (create_loop_job(""), split_readings(9, 100));
    let mut running = dir.write("in.jsonl", "").eddy("run job.toml").spawn();
    for (index, lines) in parts[..6].iter().enumerate() {
        process_lines(&dir, &mut running, lines);
        dir.eddy(&format!("savepoint create job.toml v1.{index}")).ok();
    }
    running.kill();
    let mut running = dir.eddy("run job.toml --set feedback.band.when.config.high=50").spawn();
    process_lines(&dir, &mut running, &parts[6..].concat());
    running.kill();
    assert!(dir.json("out.jsonl") != regulated(&parts.concat()));

    let output = dir.read("out.jsonl");
    dir.eddy("run job.toml --from-savepoint v1.5 --dry-run").ok().says("out.jsonl is cut from");
    assert!(dir.read("out.jsonl") == output);
    for name in ["v1.5", "v1.2", "v1.0"] {
        let mut running = dir.eddy(&format!("run job.toml --from-savepoint {name}")).spawn();
        running.until("the restore begins", |running| running.stderr().contains("going back"));
        running.kill();
        dir.eddy(&format!("{RUN_TO_END} --from-savepoint {name}")).ok();
        assert!(dir.json("out.jsonl") == regulated(&parts.concat()), "{name}");
    }
    dir.eddy("savepoint delete job.toml v1.1").ok();
    assert_eq!(list_savepoint_names(dir.eddy("savepoint list job.toml")), ["v1.0", "v1.2", "v1.3", "v1.4", "v1.5"]);
}

#[test]
fn invalid_requests_are_rejected() {
    let dir = job_from(FILE_SOURCE, FILE_SINK);
    assert_rejected(&dir, "savepoint create job.toml first").says("there is no checkpoint");
    run_past_savepoint(&dir);
    for name in ["", ".", "..", "../first", "a/b", "a b", "é", "auto-1", &"x".repeat(101)] {
        dir.eddy("savepoint create job.toml").arg(name).run().exits(2).says("invalid savepoint name");
    }
    assert_rejected(&dir, "savepoint delete job.toml ..").says("invalid savepoint name");
    assert_rejected(&dir, "savepoint create job.toml first").says("already a savepoint");
    assert_rejected(&dir, "savepoint delete job.toml second").says("there is no savepoint");
    assert_rejected(&dir, "run job.toml --from-savepoint second").says("there is no savepoint");
    assert_rejected(&dir, "run job.toml --from-savepoint first --fresh");
    assert_rejected(&dir, "savepoint create job.toml second --set cluster.group=a")
        .says("`[cluster]` table has no savepoints");

    dir.write(".eddy/job/savepoints/interrupted/state.000000000001", "");
    assert!(dir.eddy("savepoint list job.toml").ok().stdout.contains("incomplete"));
    assert_rejected(&dir, "run job.toml --from-savepoint interrupted").says("there is no savepoint");
    dir.eddy("savepoint create job.toml interrupted").ok();
    dir.write(".eddy/job/savepoints/interrupted/head", "EDDY");
    assert_rejected(&dir, "run job.toml --from-savepoint interrupted").says("corrupt");
    dir.eddy("savepoint delete job.toml interrupted").ok();

    dir.write(".eddy/job/head", "EDDY").eddy("run job.toml --from-savepoint first").ok();
    assert_eq!(numbers(&dir.json("out.jsonl")), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn rows_that_cannot_be_produced_again_are_not_removed() {
    let dir = job_from("type = 'file'\npath = 'in'", FILE_SINK);
    dir.write("in/1.jsonl", rows(0..3)).eddy("run job.toml").ok();
    dir.eddy("savepoint create job.toml first").ok();
    dir.write("in/2.jsonl", rows(3..6)).eddy("run job.toml").ok();
    let output = dir.read("out.jsonl");
    dir.append("out.jsonl", rows(100..101));
    assert_rejected(&dir, "run job.toml --from-savepoint first").says("has grown");
    assert_rejected(dir.write("out.jsonl", output.replace('2', "9")), "run job.toml --from-savepoint first")
        .says("does not start");
    dir.write("out.jsonl", output);

    std::fs::remove_file(dir.path("in/2.jsonl")).unwrap();
    assert_rejected(&dir, "run job.toml --from-savepoint first")
        .says("later rows of `out` would be lost")
        .says("2.jsonl is gone");
    let following = "run job.toml --from-savepoint first --set sources.in.follow=true";
    assert_rejected(&dir, following).says("later rows of `out` would be lost").says("2.jsonl are gone");
    std::fs::rename(dir.path("out.jsonl"), dir.path("kept.jsonl")).unwrap();
    dir.write("in/3.jsonl", rows(6..7)).eddy("run job.toml --from-savepoint first").ok().says("may not be read again");
    assert_eq!(numbers(&dir.json("out.jsonl")), [6]);
}

#[test]
fn source_log_is_kept_until_its_savepoint_is_deleted() {
    let dir = job_from("type = 'stdin'\nformat = 'jsonl'", &format!("{FILE_SINK}roll.max_bytes = 40"));
    let list_files = |directory: &str, prefix: &str| {
        let paths = std::fs::read_dir(dir.path(directory)).unwrap().map(|entry| entry.unwrap().file_name());
        let mut names: Vec<_> = paths.map(|name| name.into_string().unwrap()).collect();
        names.retain(|name| name.starts_with(prefix));
        names.sort();
        names
    };
    let read_parts = || list_files("", "out-").iter().flat_map(|name| numbers(&dir.json(name))).collect::<Vec<_>>();
    dir.eddy("run job.toml").ok();
    dir.eddy("savepoint create job.toml empty").ok();
    dir.write(".eddy/job/savepoints/archive.tar", "");
    for start in [0, 3, 6, 9] {
        dir.eddy("run job.toml").feed(rows(start..start + 3)).ok();
        dir.eddy(&format!("savepoint create job.toml after-{start}")).ok();
    }
    dir.eddy("run job.toml --from-savepoint after-0").feed(rows(12..13)).ok().says("later parts are deleted");
    assert_eq!(read_parts(), Vec::from_iter(0..13));
    assert_rejected(&dir, "run job.toml --from-savepoint after-6").says("after a restore of an earlier savepoint");
    dir.eddy("run job.toml --from-savepoint empty").ok();
    assert_eq!(read_parts(), Vec::from_iter(0..13));

    for name in list_savepoint_names(dir.eddy("savepoint list job.toml")) {
        dir.eddy(&format!("savepoint delete job.toml {name}")).ok();
    }
    dir.eddy("run job.toml").feed(rows(13..14)).ok();
    assert_eq!(list_files(".eddy/job", "log.").len(), 1);
    assert_eq!(list_files(".eddy/job/savepoints", ""), ["archive.tar"]);
}

#[test]
fn savepoint_moves_a_job_with_or_without_its_output() {
    let (old_dir, parts) = (create_loop_job(""), split_readings(2, 100));
    let mut running = old_dir.write("in.jsonl", "").eddy("run job.toml").spawn();
    process_lines(&old_dir, &mut running, &parts[0]);
    running.stop().ok();
    old_dir.eddy("savepoint create job.toml moving").ok();
    let expected = regulated(&parts.concat());
    for (run, copies_output) in [(RUN_TO_END, true), ("run job.toml", false)] {
        let dir = create_loop_job("");
        dir.write("in.jsonl", parts.concat());
        if copies_output {
            dir.write("out.jsonl", old_dir.read("out.jsonl"));
        }
        for entry in std::fs::read_dir(old_dir.path(".eddy/job/savepoints/moving")).unwrap().map(Result::unwrap) {
            dir.write(&format!("copy/{}", entry.file_name().display()), std::fs::read(entry.path()).unwrap());
        }
        let expected = &expected[if copies_output { 0 } else { 100 }..];
        let mut running = dir.eddy(&format!("{run} --from-savepoint ./copy")).spawn();
        running.until("all rows are written", |_| dir.count_lines("out.jsonl") >= expected.len());
        running.stop().ok();
        std::fs::remove_dir_all(dir.path("copy")).unwrap();
        dir.eddy(RUN_TO_END).ok();
        assert!(dir.json("out.jsonl") == expected);
    }
}
