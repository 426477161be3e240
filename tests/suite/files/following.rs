//! `follow`, through each thing that happens to a log, while the job runs and while it is stopped.

use std::fs;

use super::{copying, gzip};
use crate::harness::{Dir, Running};

fn start(dir: &Dir) -> Running {
    dir.eddy("run job.toml").spawn()
}

#[track_caller]
fn expect(running: &mut Running, dir: &Dir, words: &str) {
    let count = words.split(' ').count();
    running.until(&format!("it has written {words}"), |_| dir.count_lines("out.txt") >= count);
    assert_eq!(dir.read("out.txt").trim_end().replace('\n', " "), words);
}

fn rename(dir: &Dir, from: &str, to: &str) {
    fs::rename(dir.path(from), dir.path(to)).unwrap();
}

/// Follows `logs/app.log`, which holds `one`, through a change. The job is paused for it, and in a second
/// go stopped. Returns what the last run logged.
fn survives(path: &str, change: impl Fn(&Dir), words: &str) -> String {
    let mut logged = String::new();
    for is_stopped in [false, true] {
        let dir = copying(path, "follow = true\nformat = 'text'", "out.txt");
        dir.write("logs/app.log", "one\n");
        let mut running = start(&dir);
        expect(&mut running, &dir, "one");
        if is_stopped {
            running.stop().ok();
            change(&dir);
            running = start(&dir);
        } else {
            // So that it sees the change only once it is whole, as a busy job would.
            running.signal(crate::harness::Signal::STOP);
            change(&dir);
            running.signal(crate::harness::Signal::CONT);
        }
        expect(&mut running, &dir, words);
        // Nothing is read again, in this run or the next.
        dir.append("logs/app.log", "more\n");
        expect(&mut running, &dir, &format!("{words} more"));
        logged = running.stop().ok().stderr;
        dir.append("logs/app.log", "end\n");
        expect(&mut start(&dir), &dir, &format!("{words} more end"));
    }
    logged
}

#[test]
fn a_rename_with_late_writes_to_the_old_file() {
    for path in ["logs/app.log", "logs/app.log*"] {
        let rotate = |dir: &Dir| {
            rename(dir, "logs/app.log", "logs/app.log.1");
            dir.append("logs/app.log.1", "late\n");
            dir.write("logs/app.log", "one\n");
        };
        survives(path, rotate, "one late one");
    }
}

#[test]
fn truncation_and_growth_past_the_old_end() {
    let logged = survives("logs/app.log", |dir| _ = dir.write("logs/app.log", "second\nthird\n"), "one second third");
    assert!(logged.contains("was truncated or replaced"), "{logged}");
}

#[test]
fn a_copy_and_then_truncation() {
    let rotate = |dir: &Dir| {
        dir.append("logs/app.log", "unread\n");
        fs::copy(dir.path("logs/app.log"), dir.path("logs/app.log.1")).unwrap();
        dir.write("logs/app.log", "new\n");
    };
    survives("logs/app.log", rotate, "one unread new");
    survives("logs", rotate, "one unread new");
}

#[test]
fn rotation_into_a_compressed_file() {
    let rotate = |dir: &Dir| {
        dir.write("logs/app.log.1.gz", gzip("one\nunread\n"));
        fs::remove_file(dir.path("logs/app.log")).unwrap();
        dir.write("logs/app.log", "new\n");
    };
    survives("logs/app.log", rotate, "one unread new");
    survives("logs/*", rotate, "one unread new");
}

#[test]
fn replacement_by_other_or_by_longer_contents() {
    for (contents, words) in [("other\n", "one other"), ("one\ntwo\n", "one two")] {
        survives("logs/app.log", |dir| rename(dir.write("new", contents), "new", "logs/app.log"), words);
    }
}

#[test]
fn two_rotations_unseen() {
    let rotate = |dir: &Dir| {
        rename(dir, "logs/app.log", "logs/app.log.2");
        dir.write("logs/app.log.1", "two\n").write("logs/app.log", "three\n");
    };
    survives("logs/app.log", rotate, "one two three");
}

#[test]
fn a_half_written_line_waits_for_its_end() {
    let dir = copying("app.log", "follow = true", "out.txt");
    let mut running = start(&dir);
    running.until("it waits for the file", |running| running.stderr().contains("waiting for"));
    dir.append("app.log", b"one\ncaf\xc3");
    expect(&mut running, &dir, "one");
    running.stop().ok();
    let mut running = start(&dir);
    dir.append("app.log", b"\xa9\r\nlast");
    expect(&mut running, &dir, "one café");
    // Once the file is gone, no end can come.
    fs::remove_file(dir.path("app.log")).unwrap();
    expect(&mut running, &dir, "one café last");
}

#[test]
fn a_directory_of_more_files_than_it_holds_open() {
    let dir = copying("in", "follow = true", "out.jsonl");
    let name = |number: usize| format!("in/{number:03}.csv");
    (0..200).for_each(|number| _ = dir.write(&name(number), format!("n;round\n{number};first\n")));
    let mut running = start(&dir);
    running.until("all are read", |_| dir.count_lines("out.jsonl") == 200);
    running.kill();
    let mut running = start(&dir);
    (0..200).for_each(|number| dir.append(&name(number), format!("{number};second\n")));
    running.until("all are read on", |_| dir.read("out.jsonl").matches("second").count() == 200);
    running.stop().ok();
    let mut rows: Vec<_> = dir.read("out.jsonl").lines().map(str::to_owned).collect();
    rows.sort();
    rows.dedup();
    assert_eq!((rows.len(), dir.count_lines("out.jsonl")), (400, 400));
}

#[test]
fn kills_and_rotations_at_random() {
    let dir = copying("app.log", "follow = true", "out.txt");
    let mut random = fastrand::Rng::with_seed(7);
    let mut running = start(&dir);
    running.until("the output is open", |_| dir.path("out.txt").exists());
    let mut rotations = 0;
    for line in 0..400 {
        dir.append("app.log", format!("{line}\n"));
        std::thread::sleep(std::time::Duration::from_millis(random.u64(..6)));
        match random.u8(..30) {
            0 => {
                rotations += 1;
                rename(&dir, "app.log", &format!("app.log.{rotations}"));
            }
            1 if line > 100 => {
                running.kill();
                running = start(&dir);
            }
            _ => {}
        }
    }
    running.until("the last line is read", |_| dir.read("out.txt").ends_with("399\n"));
    assert_eq!(dir.read("out.txt"), (0..400).map(|line| format!("{line}\n")).collect::<String>());
    assert!(rotations > 2);
}
