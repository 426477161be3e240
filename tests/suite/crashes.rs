//! `kill -9`, signals and full disks.

mod panics;
mod source_log;

use std::time::Duration;

use serde_json::json;

use crate::feedback::{CIRCLE, REGULATOR, column, tokens};
use crate::harness::{Dir, Running, Signal, json_lines, readings, regulated, wait_until};

fn size(dir: &Dir, name: &str) -> u64 {
    dir.path(name).metadata().map_or(0, |found| found.len())
}

/// Kills a job again and again while it works, with other workers and batches each time, and then lets it finish.
/// Input is appended between runs, so that there is always work whatever the machine's speed.
pub fn kill_repeatedly(dir: &Dir, input: &str, kills: usize, settings: &str) {
    let lines: Vec<_> = input.split_inclusive('\n').collect();
    let mut random = fastrand::Rng::with_seed(kills as u64);
    let run = |more: &str| dir.eddy(&format!("run job.toml --set checkpoint.interval=10ms {settings} {more}"));
    dir.write("in.jsonl", "");
    for lot in lines.chunks(lines.len().div_ceil(kills)) {
        dir.append("in.jsonl", lot.concat());
        let before = size(dir, "out.jsonl");
        let source = if dir.read("job.toml").contains("tokens") { "tokens" } else { "readings" };
        let choices = format!(
            "--set sources.{source}.follow=true --workers {} --batch-size {}",
            random.usize(1..=5),
            random.usize(1..200)
        );
        let mut running = run(&choices).spawn();
        if random.u8(..8) > 0 {
            running.until("the output changes", |_| size(dir, "out.jsonl") != before);
        }
        std::thread::sleep(Duration::from_millis(random.u64(..40)));
        assert_eq!(running.kill().code, None, "it should still be running");
    }
    run("").ok();
}

#[test]
fn a_hundred_kills_change_no_byte() {
    let (unbroken, dir, input) = (Dir::with_job(REGULATOR), Dir::with_job(REGULATOR), readings(100_000, 300, 1));
    unbroken.write("in.jsonl", &input).eddy("run job.toml").ok();
    kill_repeatedly(&dir, &input, 100, "");
    assert!(dir.read("out.jsonl") == unbroken.read("out.jsonl"));
    let kept = std::fs::read_dir(dir.path(".eddy/regulator")).unwrap().count();
    assert!(kept < 30, "old checkpoints should go, but there are {kept} files");
}

#[test]
fn circling_records_survive_kills_and_each_control_is_applied_once() {
    let rekeying = "--set feedback.round.delivery=eventual --set feedback.round.convert=graphs.hop";
    for settings in ["", rekeying] {
        let (unbroken, dir, input) = (Dir::with_job(CIRCLE), Dir::with_job(CIRCLE), tokens(10_000, 50, 1));
        unbroken.write("in.jsonl", &input).eddy(&format!("run job.toml {settings}")).ok();
        kill_repeatedly(&dir, &input, 10, settings);
        let mut ids: Vec<_> = dir.json("out.jsonl").iter().map(|token| token["id"].as_u64().unwrap()).collect();
        ids.sort_unstable();
        assert!(ids.into_iter().eq(0..10_000));
        let counters = |dir: &Dir| dir.eddy("state list job.toml").ok().json();
        assert!(counters(&dir) == counters(&unbroken));
        assert_eq!(counters(&dir).iter().map(|key| key["state"]["visits"].as_u64().unwrap()).sum::<u64>(), 510_000);
    }
}

fn parts(dir: &Dir) -> Vec<String> {
    let names = std::fs::read_dir(dir.path("parts"))
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names.filter(|name| !name.starts_with('.')).collect();
    names.sort();
    names.iter().map(|name| dir.read(&format!("parts/{name}"))).collect()
}

#[test]
fn parts_rolled_by_size_hold_each_row_once() {
    let rolled =
        "[sinks.parts]\ntype = 'file'\ninputs = ['adjust']\npath = 'parts/rows.jsonl'\nroll = { max_bytes = '100KB' }";
    let (dir, input) = (Dir::with_job(&format!("{REGULATOR}{rolled}")), readings(20_000, 50, 2));
    kill_repeatedly(&dir, &input, 15, "");
    let parts = parts(&dir);
    assert!(parts.len() > 10 && parts.iter().all(|part| part.len() <= 100_000));
    assert!(json_lines(&parts.concat()) == regulated(&input));
}

#[test]
fn a_part_appears_when_it_is_old_enough_even_after_many_checkpoints_and_a_kill() {
    let job = "sources.in.type = 'stdin'\ncheckpoint.interval = '5ms'\n\
               sinks.out = { type = 'file', inputs = ['in'], path = 'parts/rows.jsonl', roll.max_age = '1h' }";
    let dir = Dir::with_job(job);
    let mut running = dir.eddy("run job.toml").spawn();
    for n in 0..40 {
        running.send(format!("{n}\n"));
        running.until("the row is written", |_| dir.count_lines("parts/.rows-000001.jsonl.part") == n + 1);
        std::thread::sleep(Duration::from_millis(5));
    }
    running.kill();
    assert!(parts(&dir).is_empty());
    let mut running = dir.eddy("run job.toml --set sinks.out.roll.max_age=50ms").spawn();
    running.until("every row is in a part", |_| parts(&dir).concat().lines().count() == 40);
    assert!(json_lines(&parts(&dir).concat()).iter().map(|n| n.as_u64().unwrap()).eq(0..40));
}

fn from_stdin() -> Dir {
    Dir::with_job(&REGULATOR.replace("type = \"file\"\npath = \"in.jsonl\"", "type = \"stdin\""))
}

fn send_and_see(running: &mut Running, dir: &Dir, lines: &[&str], total: usize) {
    running.send(lines.concat());
    running.until("the rows are out", |_| dir.count_lines("out.jsonl") == total);
}

#[test]
fn what_stdin_accepted_outlives_kills_and_stops() {
    let (dir, input) = (from_stdin(), readings(600, 5, 3));
    let lines: Vec<_> = input.split_inclusive('\n').collect();
    for (round, lot) in lines.chunks(100).enumerate() {
        let interval = if round % 2 == 0 { "1h" } else { "1ms" };
        let mut running = dir.eddy(&format!("run job.toml --set checkpoint.interval={interval}")).spawn();
        send_and_see(&mut running, &dir, lot, 100 * (round + 1));
        match round % 3 {
            0 => _ = running.kill(),
            1 => _ = running.stop().ok().says("stopped"),
            _ => {
                running.signal(Signal::INT);
                running.wait().ok();
            }
        }
    }
    dir.eddy("run job.toml").ok();
    assert_eq!(dir.json("out.jsonl"), regulated(&input));
}

#[test]
fn a_stop_in_the_middle_of_a_file_resumes_there() {
    let (dir, input) = (Dir::with_job(REGULATOR), readings(60_000, 50, 4));
    let mut running =
        dir.write("in.jsonl", &input).eddy("run job.toml --batch-size 1 --set sources.readings.follow=true").spawn();
    running.until("it writes", |_| size(&dir, "out.jsonl") > 0);
    running.stop().ok();
    let written = dir.read("out.jsonl");
    let ran = dir.eddy("run job.toml --report report.json").ok().says("resuming");
    assert_eq!(
        crate::feedback::read_node_metric(&dir, "readings", "in"),
        json!(60_000 - written.lines().count()),
        "{}",
        ran.stderr
    );
    assert!(dir.json("out.jsonl") == regulated(&input));
}

/// A job whose only record circles for ever.
fn endless(settings: &str) -> (Dir, Running) {
    let dir = Dir::with_job(CIRCLE);
    let always = "--set feedback.round.delivery=eventual --set feedback.round.max_rounds=4000000000 --set checkpoint.interval=10ms";
    dir.write("in.jsonl", tokens(1, 4_000_000_000, 1));
    let running = dir.eddy(&format!("run job.toml {always} {settings}")).spawn();
    wait_until("it has state", || !dir.eddy("state list job.toml").run().stdout.is_empty());
    (dir, running)
}

/// Cuts the endless loop short, and checks that no lap was lost or made twice.
fn assert_no_lap_is_lost(dir: &Dir) {
    let settings = "--set feedback.round.delivery=eventual --set feedback.round.max_rounds=1";
    let errors = "--set sinks.errors={type='file',inputs=['round.errors'],path='errors.jsonl'}";
    dir.eddy(&format!("run job.toml {settings} {errors}")).ok();
    let visits = dir.eddy("state get job.toml count 0").ok().json()[0]["state"]["visits"].as_u64().unwrap();
    assert_eq!(
        column(&dir.json("errors.jsonl"), "payload"),
        json!([{ "id": 0, "laps": 4_000_000_001 - visits, "copies": 1 }])
    );
}

#[test]
fn a_stop_that_cannot_drain_saves_the_loop_by_its_deadline() {
    let (dir, running) = endless("--set limits.stop_time=1s");
    running.stop().ok().says("the rest stays in the checkpoint");
    assert_no_lap_is_lost(&dir);
}

#[test]
fn a_second_signal_exits_at_once_and_loses_nothing() {
    let (dir, mut running) = endless("--set limits.stop_time=1h");
    running.signal(Signal::TERM);
    running.until("it is stopping", |running| running.stderr().contains("stopping"));
    running.stop().exits(143);
    assert_no_lap_is_lost(&dir);
}

#[test]
fn a_full_disk_stops_the_job_and_it_resumes_when_there_is_room() {
    let (dir, input) = (Dir::with_job(REGULATOR), readings(30_000, 50, 5));
    dir.write("in.jsonl", &input).eddy("check job.toml").ok();
    // First no checkpoint fits, and then not all the output.
    for (blocks, file) in [(0, "head"), (500, "out.jsonl")] {
        dir.eddy("run job.toml --set checkpoint.interval=5ms")
            .limit_file_size(blocks)
            .run()
            .exits(1)
            .says("cannot write")
            .says(file)
            .says("File too large");
    }
    dir.eddy("run job.toml").ok().says("resuming");
    assert!(dir.json("out.jsonl") == regulated(&input));
}
