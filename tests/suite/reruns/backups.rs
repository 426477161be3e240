//! An older copy of the state directory deletes no row from a file sink. Each service's tests cover its own sink.

use std::process::Command;

use super::assert_rejected;
use crate::harness::{Dir, wait_until};

pub fn copy_directory(dir: &Dir, from: &str, to: &str) {
    assert!(Command::new("cp").args(["-r", from, to]).current_dir(dir.path("")).status().unwrap().success());
}

fn create_job(sink_settings: &str) -> Dir {
    Dir::with_job(&format!(
        "checkpoint = {{ dir = 'state', interval = '10ms' }}\nsources.in.type = 'stdin'\n\
         [sinks.out]\ntype = 'file'\ninputs = ['in']\npath = 'out.jsonl'\n{sink_settings}"
    ))
}

#[test]
fn backup_of_a_finished_job_is_rejected() {
    for settings in ["", "if_exists = 'append'", "roll.max_bytes = 1"] {
        let dir = create_job(settings);
        dir.eddy("run job.toml").feed("1\n").ok();
        copy_directory(&dir, "state", "backup");
        dir.eddy("run job.toml").feed("2\n").ok();
        if settings.contains("append") {
            dir.eddy("run job.toml --state-dir backup").feed("3\n").ok();
            assert_eq!(dir.read("out.jsonl"), "1\n2\n3\n");
        } else {
            assert_rejected(&dir, "run job.toml --state-dir backup");
        }
    }
}

#[test]
fn backup_from_before_the_first_row_does_not_delete_parts() {
    let dir = create_job("roll.max_bytes = 1");
    let mut running = dir.eddy("run job.toml").spawn();
    running.until("it has a checkpoint", |_| dir.path("state/head").exists());
    let get_checkpoint_number = || {
        let head = eddy_host::checkpoint::CheckpointManifest::decode(&std::fs::read(dir.path("state/head")).unwrap());
        head.unwrap().number
    };
    wait_until("the open sink is checkpointed", || get_checkpoint_number() > 1);
    running.kill();
    copy_directory(&dir, "state", "backup");
    dir.eddy("run job.toml").feed("1\n2\n").ok();
    assert_rejected(&dir, "run job.toml --state-dir backup").says("out-000001.jsonl").says("from a backup");
}

#[test]
fn backup_of_a_running_job_does_not_truncate_committed_rows() {
    let dir = create_job("");
    let mut running = dir.eddy("run job.toml").spawn();
    running.send("1\n");
    running.until("the row is written", |_| dir.count_lines("out.jsonl") == 1);
    running.kill();
    copy_directory(&dir, "state", "backup");
    dir.eddy("run job.toml").feed("2\n").ok();
    let error = assert_rejected(&dir, "run job.toml --state-dir backup").says("from a backup").stderr;

    let length = error.split_once("truncate it to ").unwrap().1.split_once(' ').unwrap().0.parse().unwrap();
    dir.write("out.jsonl", &dir.read("out.jsonl")[..length]);
    dir.eddy("run job.toml --state-dir backup").feed("3\n").ok();
    assert_eq!(dir.read("out.jsonl"), "1\n3\n");
}
