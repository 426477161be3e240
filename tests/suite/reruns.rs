//! Running a job again: when it resumes, when it starts over, and when it touches nothing.

mod appended_input;
pub mod backups;
mod lost_input;

use std::collections::BTreeMap;

use crate::feedback::REGULATOR;
use crate::harness::{Dir, Ran, readings, regulated};

fn finished() -> (Dir, String) {
    let (dir, input) = (Dir::with_job(REGULATOR), readings(200, 3, 1));
    dir.write("in.jsonl", &input).eddy("run job.toml").ok();
    (dir, input)
}

fn unfinished() -> (Dir, String) {
    let (dir, input) = (Dir::with_job(REGULATOR), readings(200, 3, 1));
    let mut running = dir.write("in.jsonl", &input).eddy("run job.toml --set sources.readings.follow=true").spawn();
    running.until("all is out", |_| dir.count_lines("out.jsonl") == 200);
    dir.eddy("run job.toml").run().exits(2).says("holds the lock");
    running.stop().ok();
    (dir, input)
}

/// Checks that a command is rejected, and changes no file.
#[track_caller]
pub fn assert_rejected(dir: &Dir, args: &str) -> Ran {
    let files = || -> BTreeMap<_, _> {
        let paths = walkdir::WalkDir::new(dir.path("")).into_iter().map(|entry| entry.unwrap().into_path());
        paths
            .filter(|path| path.is_file() && !path.ends_with("lock"))
            .map(|path| (path.clone(), std::fs::read(path).unwrap()))
            .collect()
    };
    let before = files();
    let ran = dir.eddy(args).run().exits(2);
    assert!(files() == before, "it touched a file");
    ran
}

#[test]
fn a_finished_job_reads_only_what_is_new() {
    let (dir, input) = finished();
    dir.eddy("run job.toml --workers 3").ok().says("only what is new").says(": 0 records");
    let more = readings(50, 3, 2);
    dir.append("in.jsonl", &more);
    dir.eddy("run job.toml").ok().says(": 50 records");
    assert_eq!(dir.json("out.jsonl"), regulated(&(input + &more)));
}

#[test]
fn a_finished_job_that_wrote_only_files_starts_over_after_a_change_if_its_input_is_intact() {
    let (dir, input) = finished();
    let first = dir.read("out.jsonl");
    let edited = input.replacen("\"seq\":100,", "\"seq\":999,", 1);
    assert_rejected(dir.write("in.jsonl", &edited), "run job.toml").says("cannot be produced again");
    dir.eddy("run job.toml --fresh").ok();
    assert_eq!(dir.json("out.jsonl"), regulated(&edited));

    dir.write("in.jsonl", &input).eddy("run job.toml --fresh").ok();
    dir.eddy("run job.toml --set feedback.band.when.config.high=75").ok().says("starting over");
    assert_ne!(dir.read("out.jsonl"), first);
    dir.eddy("run job.toml --set sinks.out.path=other.jsonl").ok().says("starting over");
    dir.eddy("run job.toml").ok().says("starting over");
    assert_eq!((dir.read("out.jsonl"), dir.read("other.jsonl")), (first.clone(), first.clone()));

    std::fs::remove_file(dir.path("out.jsonl")).unwrap();
    dir.eddy("run job.toml").ok().says("is gone");
    assert_eq!(dir.read("out.jsonl"), first);
}

#[test]
fn a_finished_job_that_wrote_elsewhere_needs_fresh() {
    let dir = Dir::with_job(&format!("{REGULATOR}[sinks.screen]\ntype = 'stdout'\ninputs = ['adjust']"));
    dir.write("in.jsonl", readings(5, 1, 1)).eddy("run job.toml").ok();
    dir.write("in.jsonl", readings(7, 1, 2));
    assert_rejected(&dir, "run job.toml").says("--fresh");
    assert_eq!(dir.eddy("run job.toml --fresh").ok().json(), dir.json("out.jsonl"));
}

#[test]
fn an_unfinished_job_resumes_with_another_config_but_not_other_files() {
    let (dir, input) = unfinished();
    dir.write("other.jsonl", &input);
    assert_rejected(&dir, "run job.toml --set sources.readings.path=other.jsonl")
        .says("did not finish")
        .says("--fresh");
    assert_rejected(&dir, "run job.toml --set sinks.out.path=new.jsonl").says("`out` has moved");
    assert_rejected(dir.write("in.jsonl", readings(300, 3, 9)), "run job.toml").says("in.jsonl");
    let output = dir.write("in.jsonl", &input).read("out.jsonl");
    assert_rejected(dir.write("out.jsonl", &output[..100]), "run job.toml").says("cut short");

    dir.write("out.jsonl", output).append("in.jsonl", "{\"id\":\"new\",\"seq\":0,\"value\":60}\n".repeat(2));
    dir.eddy(
        "run job.toml --workers 4 --set feedback.band.when.config.high=50 --set feedback.band.convert.config.high=50",
    )
    .ok()
    .says("resuming");
    assert_eq!(dir.json("out.jsonl")[201]["value"], 54.0);
}

#[test]
fn a_file_that_the_job_did_not_write_is_safe_unless_the_job_says_otherwise() {
    let (dir, input) = (Dir::with_job(REGULATOR), readings(3, 1, 1));
    dir.write("in.jsonl", &input).write("out.jsonl", "\"mine\"");
    assert_rejected(&dir, "run job.toml").says("if_exists");
    assert_rejected(&dir, "run job.toml --fresh").says("if_exists");
    for fresh in ["", "--fresh"] {
        dir.eddy(&format!("run job.toml --set sinks.out.if_exists=append {fresh}")).ok();
        assert_eq!(dir.json("out.jsonl"), [vec!["mine".into()], regulated(&input)].concat());
    }
    dir.eddy("run job.toml --fresh --set sinks.out.if_exists=replace").ok();
    assert_eq!(dir.json("out.jsonl"), regulated(&input));

    dir.append("out.jsonl", "\"mine too\"\n");
    assert_rejected(&dir, "run job.toml").says("is not as this job wrote it");
}

#[test]
fn appended_csv_follows_the_header_that_is_there_and_parts_follow_those_that_are_there() {
    let dir =
        Dir::with_job("sources.in.type = 'stdin'\nsinks.out = { type = 'file', inputs = ['in'], path = 'out.csv' }");
    dir.write("out.csv", "b,a\r\n1,2\r\n")
        .eddy("run job.toml --set sinks.out.if_exists=append")
        .feed("{\"a\":4,\"b\":3}\n")
        .ok();
    assert_eq!(dir.read("out.csv"), "b,a\r\n1,2\r\n3,4\n");

    let rolled = "run job.toml --fresh --set sinks.out.roll.max_bytes=1";
    assert_rejected(dir.write("out-000007.csv", "mine"), rolled).says("out-000007.csv");
    for input in ["{\"a\":1}\n{\"a\":2}\n", "{\"a\":3}\n"] {
        dir.eddy(&format!("{rolled} --set sinks.out.if_exists=append")).feed(input).ok();
    }
    assert_eq!((dir.read("out-000007.csv"), dir.read("out-000008.csv")), ("mine".into(), "a\n3\n".into()));
    assert!(!dir.path("out-000009.csv").exists());
}

fn segment(dir: &Dir) -> String {
    let names = std::fs::read_dir(dir.path(".eddy/regulator"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    format!(".eddy/regulator/{}", names.filter(|name| name.starts_with("state.")).max().unwrap())
}

#[test]
fn a_torn_newest_checkpoint_falls_back_to_the_one_before() {
    let (dir, input) = unfinished();
    let head = std::fs::read(dir.path(".eddy/regulator/head")).unwrap();
    dir.write(".eddy/regulator/head.new", &head[..20]).write(".eddy/regulator/state.000000000099", "EDDY");
    let more = readings(20, 3, 2);
    dir.append("in.jsonl", &more);
    dir.eddy("run job.toml").ok().says("resuming");
    assert_eq!(dir.json("out.jsonl"), regulated(&(input + &more)));
    assert!(!dir.path(".eddy/regulator/state.000000000099").exists());
}

#[test]
fn a_corrupt_or_newer_checkpoint_is_rejected() {
    let (dir, input) = unfinished();
    for name in [".eddy/regulator/head".to_owned(), segment(&dir)] {
        let whole = std::fs::read(dir.path(&name)).unwrap();
        let flipped = |at: usize, bits: u8| [&whole[..at], &[whole[at] ^ bits], &whole[at + 1..]].concat();
        for damaged in [flipped(whole.len() / 2, 1), whole[..whole.len() - 1].to_vec(), Vec::new()] {
            assert_rejected(dir.write(&name, damaged), "run job.toml").says("corrupt");
        }
        assert_rejected(dir.write(&name, flipped(4, 1)), "run job.toml").says("newer format 3");
        std::fs::remove_file(dir.path(&name)).unwrap();
        assert_rejected(&dir, "run job.toml").says("missing");
        dir.write(&name, whole);
    }
    dir.write(&segment(&dir), "").eddy("run job.toml --fresh").ok();
    assert_eq!(dir.json("out.jsonl"), regulated(&input));
}
