//! `eddy run --watch` and `eddy test --watch`.

use std::os::unix::process::CommandExt;

use rustix::process::{Pid, kill_process_group};
use serde_json::Value;

use crate::harness::{Dir, Running, Signal};
use crate::lookups::mock::{Act, Mock};

const WAITING: &str = "waiting for changes";

fn create_job(source_fields: &str, sink_fields: &str) -> String {
    format!(
        r#"
        sources.in = {{ type = "file", {source_fields} }}
        steps.scale = {{ type = "convert", inputs = ["in"], select = "n * 10 as n" }}
        sinks.out = {{ inputs = ["scale"], {sink_fields} }}
        "#
    )
}

fn create_file_job(source_fields: &str) -> String {
    create_job(source_fields, "type = 'file', path = 'out.jsonl'")
}

/// Replaces a file by an atomic rename, as many editors do.
fn save_file(dir: &Dir, name: &str, content: impl AsRef<[u8]>) {
    std::fs::rename(dir.write(".saving", content).path(".saving"), dir.path(name)).unwrap();
}

/// Applies `change` to a watcher that has no run in progress, and waits until the resulting run has ended.
#[track_caller]
fn apply_change(watcher: &mut Running, change: impl FnOnce()) {
    let run_count = watcher.stderr().matches(WAITING).count();
    change();
    watcher.until("the next run ends", |watcher| watcher.stderr().matches(WAITING).count() > run_count);
}

#[track_caller]
fn start_watcher(dir: &Dir, args: &str) -> Running {
    let mut watcher = dir.eddy(args).spawn();
    watcher.until("the first run ends", |watcher| watcher.stderr().contains(WAITING));
    watcher
}

fn read_numbers(dir: &Dir) -> Vec<i64> {
    let text = std::fs::read_to_string(dir.path("out.jsonl")).unwrap_or_default();
    text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()?["n"].as_i64()).collect()
}

#[test]
fn finite_job_starts_over_after_each_change_and_survives_errors() {
    let job = create_file_job("path = 'in/*.jsonl'");
    let dir = Dir::with_job(&job);
    let watcher = &mut start_watcher(dir.write("in/a.jsonl", "{\"n\":1}\n"), "run job.toml --watch");
    assert_eq!(read_numbers(&dir), [10]);
    apply_change(watcher, || save_file(&dir, "in/a.jsonl", "{\"n\":2}\n"));
    assert_eq!(read_numbers(&dir), [20]);
    apply_change(watcher, || save_file(&dir, "in/b.jsonl", "{\"n\":3}\nmalformed\n"));
    assert!(watcher.stderr().contains("line 2"));
    apply_change(watcher, || save_file(&dir, "in/b.jsonl", "{\"n\":4}\n"));
    assert_eq!(read_numbers(&dir), [20, 40]);
    apply_change(watcher, || save_file(&dir, "job.toml", "[sources"));
    assert!(watcher.stderr().contains("job.toml:1"));
    apply_change(watcher, || std::fs::remove_file(dir.path("job.toml")).unwrap());

    // Saves in place, at intervals around the debounce delay, so that some interrupt a run.
    for factor in 1..=12 {
        dir.write("job.toml", job.replace("* 10", &format!("* {factor}")));
        std::thread::sleep(std::time::Duration::from_millis(factor * 10));
    }
    watcher.until("the last save has its effect", |_| read_numbers(&dir) == [24, 48]);
    assert!(!watcher.stderr().contains("another run"), "{}", watcher.stderr());
}

#[test]
fn checkpoint_of_another_run_is_discarded_only_with_fresh() {
    let dir = Dir::with_job(&create_file_job("path = 'in.jsonl'"));
    dir.write("in.jsonl", "{\"n\":1}\n").eddy("run job.toml").ok();
    let mut watcher = start_watcher(&dir, "run job.toml --watch");
    apply_change(&mut watcher, || save_file(&dir, "in.jsonl", "{\"n\":2}\n"));
    watcher.stop().ok().says("has the checkpoint of another run").says("cannot be produced again");
    assert_eq!(read_numbers(&dir), [10]);

    // A job that is rejected does not consume --fresh.
    let job = dir.read("job.toml");
    let watcher = &mut start_watcher(dir.write("job.toml", ""), "run job.toml --watch --fresh");
    apply_change(watcher, || save_file(&dir, "job.toml", &job));
    apply_change(watcher, || save_file(&dir, "in.jsonl", "{\"n\":3}\n"));
    assert_eq!(read_numbers(&dir), [30]);

    dir.eddy("run job.toml").ok();
    apply_change(watcher, || save_file(&dir, "in.jsonl", "{\"n\":4}\n"));
    assert_eq!(read_numbers(&dir), [30]);
}

#[test]
fn rows_are_never_sent_to_a_service_again() {
    let service = Mock::new(|_| Act::answer(200, ""));
    let job = create_job("path = 'in.jsonl'", &format!("type = 'http', url = '{}'", service.url));
    let dir = Dir::with_job(&job);
    let mut watcher = start_watcher(dir.write("in.jsonl", "{\"n\":1}\n"), "run job.toml --watch --fresh");
    apply_change(&mut watcher, || save_file(&dir, "job.toml", job.replace("* 10", "* 100")));
    apply_change(&mut watcher, || dir.append("in.jsonl", "{\"n\":2}\n"));
    watcher.stop().ok().says("writes to a service");
    let digits = service.seen().into_iter().map(|request| request.body.replace(|c: char| !c.is_ascii_digit(), ""));
    assert_eq!(digits.collect::<Vec<_>>(), ["10", "200"]);
}

#[test]
fn unbounded_job_resumes_after_a_change_and_stops_cleanly_on_ctrl_c() {
    let job = create_file_job("path = 'in.jsonl', follow = true");
    let dir = Dir::with_job(&job);
    let mut eddy = dir.write("in.jsonl", "{\"n\":1}\n").eddy("run job.toml --watch --fresh --report report.json");
    eddy.0.process_group(0);
    let mut watcher = eddy.spawn();
    watcher.until("the first row is written", |_| read_numbers(&dir) == [10]);
    dir.append("in.jsonl", "{\"n\":2}\n");
    watcher.until("the second row is written", |_| read_numbers(&dir) == [10, 20]);
    save_file(&dir, "job.toml", job.replace("* 10", "* 100"));
    watcher.until("the job resumes", |watcher| watcher.stderr().contains("resuming from checkpoint"));
    dir.append("in.jsonl", "{\"n\":3}\n");
    watcher.until("the third row is written", |_| read_numbers(&dir) == [10, 20, 300]);

    // A terminal signals the whole process group.
    std::fs::remove_file(dir.path("report.json")).unwrap();
    kill_process_group(Pid::from_child(&watcher.child), Signal::INT).unwrap();
    assert_eq!(watcher.wait().ok().stderr.matches("has changed; running again").count(), 1);
    assert_eq!(serde_json::from_str::<Value>(&dir.read("report.json")).unwrap()["outcome"], "stopped");

    // The pipes close only when the child has exited too.
    let mut watcher = dir.eddy("run job.toml --watch").spawn();
    watcher.until("the job resumes", |watcher| watcher.stderr().contains("resuming from checkpoint"));
    watcher.kill();
}

#[test]
fn cases_run_again_when_a_plugin_source_the_cases_or_their_files_change() {
    let dir = Dir::new();
    dir.eddy("plugin new p --lang c").ok();
    let source = dir.read("p/plugin.c");
    let case = "[[case]]\nname = 'a'\npartial = true\ninputs.readings.file = 'sample.jsonl'\noutputs.out.file = 'expected.jsonl'";
    dir.write("p/sample.jsonl", "{\"id\":\"a\",\"value\":150}\n{\"id\":\"a\",\"value\":80}\n");
    dir.write("p/expected.jsonl", "{\"value\":150}\n{\"value\":20}\n").write("p/job.test.toml", case);
    let mut watcher = start_watcher(dir.write("p/plugin.c", "syntax error"), "test p/job.toml --watch");
    assert!(watcher.stderr().contains("plugin.c:1"), "{}", watcher.stderr());

    apply_change(&mut watcher, || save_file(&dir, "p/plugin.c", source.replace("factor / 2", "factor / 4")));
    apply_change(&mut watcher, || save_file(&dir, "p/expected.jsonl", ""));
    apply_change(&mut watcher, || save_file(&dir, "p/job.test.toml", "[[case]]\nname = 'empty'"));
    let stdout = watcher.stop().ok().stdout;
    let results: Vec<_> = stdout.lines().filter(|line| line.starts_with("ok") || line.starts_with("FAIL")).collect();
    assert_eq!(results, ["ok   a", "FAIL a", "ok   empty"]);
}
