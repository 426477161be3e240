//! Recovery from the log of a source that cannot replay.

use std::fs;

use crate::harness::Dir;
use crate::reruns::assert_rejected;

const JOB: &str = r#"
checkpoint = { dir = "state", interval = "1h" }
sources.in = { type = "stdin", format = "text" }
sinks.out = { type = "file", inputs = ["in"], path = "out.txt" }
"#;

/// Sends each line separately, and kills the job. Returns the names of the log files, oldest first.
fn log_lines(dir: &Dir, line: &str, line_count: usize) -> Vec<String> {
    let mut running = dir.eddy("run job.toml").spawn();
    for sent_count in 1..=line_count {
        running.send(line);
        let expected_size = (sent_count * line.len()) as u64;
        running.until("the line is written", |_| {
            fs::metadata(dir.path("out.txt")).is_ok_and(|file| file.len() == expected_size)
        });
    }
    running.kill();
    let names = fs::read_dir(dir.path("state")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut logs: Vec<_> = names.filter(|name| name.starts_with("log.")).map(|name| format!("state/{name}")).collect();
    logs.sort_by_key(|name| (name.len(), name.clone()));
    logs
}

#[test]
fn flipped_bit_is_rejected_and_torn_tail_is_ignored() {
    let dir = Dir::with_job(JOB);
    let log_name = log_lines(&dir, "row\n", 10).remove(0);
    let log = fs::read(dir.path(&log_name)).unwrap();
    let entry_bytes = log.len() / 10;
    for offset in [3 * entry_bytes, 3 * entry_bytes + 2, 9 * entry_bytes + 1, log.len() - 10] {
        let mut corrupt = log.clone();
        corrupt[offset] ^= 0x10;
        assert_rejected(dir.write(&log_name, corrupt), "run job.toml").says(&log_name).says("is corrupt");
    }
    dir.write(&log_name, &log[..log.len() - 5]).eddy("run job.toml").feed("new\n").ok();
    assert_eq!(dir.read("out.txt"), "row\n".repeat(9) + "new\n");
}

#[test]
fn long_log_is_recovered_in_order_in_bounded_memory() {
    const LINE_COUNT: usize = 500;
    let (dir, line) = (Dir::with_job(JOB), "x".repeat(512 << 10) + "\n");
    let logs = log_lines(&dir, &line, LINE_COUNT);
    fs::rename(dir.path(&logs[1]), dir.path("moved")).unwrap();
    dir.eddy("run job.toml").run().exits(2).says(&format!("{} is missing", logs[1]));
    fs::rename(dir.path("moved"), dir.path(&logs[1])).unwrap();

    let mut running = dir.eddy("run job.toml --workers 2").spawn();
    running.send("new\n");
    let log_bytes = (LINE_COUNT * line.len()) as u64;
    running.until("all is written", |_| fs::metadata(dir.path("out.txt")).unwrap().len() == log_bytes + 4);
    assert!(running.peak_bytes() < log_bytes * 3 / 4, "peak memory is {} bytes", running.peak_bytes());
    running.kill();
    assert!(dir.read("out.txt").ends_with("x\nnew\n"));
}
