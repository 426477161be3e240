//! State that is larger than its memory budget, with the real binary.

use std::path::PathBuf;

use serde_json::json;

use super::collections::{CATALOG, format_commands};
use crate::harness::{Dir, Running};

const DEDUPLICATE_JOB: &str = "
state.memory = '1MiB'
checkpoint.interval = '50ms'
sources.in = { type = 'file', path = 'in.jsonl', follow = true }
steps.first = { type = 'deduplicate', inputs = ['in'], key = 'id' }
sinks.out = { type = 'file', inputs = ['first'], path = 'out.jsonl' }
";
const KEY_COUNT: usize = 40_000;

fn create_rows(ids: impl Iterator<Item = usize>) -> String {
    ids.map(|id| format!("{{\"id\":{}}}\n", id * 7919 % 1_000_003)).collect()
}

fn list_spill_files(dir: &Dir) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(dir.path(".eddy")).into_iter().flatten();
    let files = entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path);
    files.filter(|path| path.to_string_lossy().contains("eddy-spill-")).collect()
}

fn corrupt_spill_files(dir: &Dir) {
    for path in list_spill_files(dir).iter().filter(|path| path.to_string_lossy().contains("/tables/")) {
        // Compaction may have removed it.
        let Ok(mut file) = std::fs::File::options().write(true).open(path) else { continue };
        let length = file.metadata().unwrap().len() as usize;
        std::io::Write::write_all(&mut file, &vec![0x55; length]).unwrap();
    }
}

/// Returns a job that has read `KEY_COUNT` keys and is waiting for more.
fn start_spilled_job() -> (Dir, Running) {
    let dir = Dir::with_job(DEDUPLICATE_JOB);
    let mut running = dir.write("in.jsonl", create_rows(0..KEY_COUNT)).eddy("run job.toml").spawn();
    running.until("all keys are written", |_| dir.count_lines("out.jsonl") == KEY_COUNT);
    assert!(!list_spill_files(&dir).is_empty());
    (dir, running)
}

fn assert_resumes_with_all_keys(dir: &Dir) {
    dir.append("in.jsonl", create_rows((0..=KEY_COUNT).step_by(10)));
    let mut running = dir.eddy("run job.toml --workers 3").spawn();
    let expected = create_rows(0..=KEY_COUNT);
    running.until("the new key is written", |_| dir.read("out.jsonl").len() >= expected.len());
    running.stop().ok();
    assert!(dir.read("out.jsonl") == expected);
    assert_eq!(list_spill_files(dir), [] as [PathBuf; 0]);
}

#[test]
fn spilled_keys_survive_a_kill_and_leave_no_files() {
    let (dir, running) = start_spilled_job();
    running.kill();
    assert_resumes_with_all_keys(&dir);
    assert_eq!(dir.eddy("state list job.toml").ok().stdout.lines().count(), KEY_COUNT + 1);
}

#[test]
fn corrupt_spill_file_stops_the_job_which_then_resumes() {
    let (dir, running) = start_spilled_job();
    corrupt_spill_files(&dir);
    dir.append("in.jsonl", create_rows(0..KEY_COUNT));
    running.wait().exits(1).says("a spill file in").says("is corrupt");
    assert_resumes_with_all_keys(&dir);
}

#[test]
fn corrupt_spill_file_in_a_plugins_access_stops_the_job_and_fails_no_record() {
    let dir = Dir::with_job(&format!("{CATALOG}state.memory = '256KiB'"));
    let mut running = dir.write("in.jsonl", format_commands(&[("fill", "", 20_000)])).eddy("run job.toml").spawn();
    running.until("the set is filled", |_| dir.count_lines("out.jsonl") == 1);
    running.stop().ok();

    dir.append("in.jsonl", format_commands(&[("count", "", 0)]));
    let mut running = dir.eddy("run job.toml").spawn();
    running.until("the set is restored", |_| dir.count_lines("out.jsonl") == 2);
    corrupt_spill_files(&dir);
    dir.append("in.jsonl", format_commands(&[("fill", "", 0)]));
    running.wait().exits(1).says("a spill file in").says("is corrupt");

    let mut running = dir.eddy("run job.toml").spawn();
    running.until("the set is scanned", |_| dir.count_lines("out.jsonl") == 3);
    running.stop().ok();
    assert_eq!(dir.json("out.jsonl")[2]["values"], json!(["199990000", "199990000"]));
    assert_eq!(dir.count_lines("errors.jsonl"), 0);
}

#[test]
fn failed_spill_write_stops_the_job_which_then_resumes() {
    let dir = Dir::with_job(DEDUPLICATE_JOB);
    dir.write("in.jsonl", create_rows(0..KEY_COUNT)).write("file", "");
    dir.eddy("run job.toml --set state.spill_dir=file/spill").run().exits(1).says("cannot access the spilled state in");
    assert_resumes_with_all_keys(&dir);
}

#[test]
fn full_disk_stops_a_job_that_spills() {
    let dir = Dir::with_job(
        "state = { memory = '1MiB', spill_dir = 'spill' }
         sources.in = { type = 'stdin' }
         steps.first = { type = 'deduplicate', inputs = ['in'], key = 'id' }
         sinks.out = { type = 'stdout', inputs = ['first'] }",
    );
    let failed = dir.eddy("run job.toml").limit_file_size(8).feed(create_rows(0..KEY_COUNT)).exits(1);
    failed.says("cannot access the spilled state in").says("File too large");
    assert_eq!(std::fs::read_dir(dir.path("spill")).unwrap().count(), 0);
}

#[test]
fn window_of_many_spilled_keys_closes_in_key_order() {
    let dir = Dir::with_job(
        "plugins.regulator = '${PLUGINS}/regulator'
         sources.in = { type = 'file', path = 'in.jsonl', key = 'id', time = { field = 'ts', format = 'unix-ms' } }
         steps.stats = { type = 'window', inputs = ['in'], function = 'regulator.stats', tumbling = '1h' }
         sinks.out = { type = 'file', inputs = ['stats'], path = 'out.jsonl' }",
    );
    let create_row = |seq: usize| format!("{{\"id\":\"{:05}\",\"ts\":{seq},\"value\":{seq}}}\n", seq * 7919 % 10_000);
    dir.write("in.jsonl", (0..20_000).map(create_row).collect::<String>());
    dir.eddy("run job.toml --set state.memory=512KiB --batch-size 200").ok();
    let counts: Vec<_> = dir.json("out.jsonl").iter().map(|row| json!([row["id"], row["count"]])).collect();
    assert!(counts == (0..10_000).map(|id| json!([format!("{id:05}"), 2])).collect::<Vec<_>>());
}
