//! Output is replaced without `--fresh` only if all the input that produced it can be read again.

use std::fs;

use super::assert_rejected;
use crate::harness::Dir;

const SINK_VARIANTS: [(&str, &str); 3] =
    [("", "out.jsonl"), ("if_exists = 'append'", "out.jsonl"), ("roll.max_bytes = '1MB'", "out-000001.jsonl")];
const EDIT_JOB: &str = "--set sources.in.key=id";

fn create_job(source: &str, sink_settings: &str) -> Dir {
    Dir::with_job(&format!(
        "[sources.in]\n{source}\n[sinks.out]\ntype = 'file'\ninputs = ['in']\npath = 'out.jsonl'\n{sink_settings}"
    ))
}

fn format_rows(ids: &[u32]) -> String {
    ids.iter().map(|id| format!("{{\"id\":{id}}}\n")).collect()
}

#[test]
fn edited_job_that_read_stdin_continues() {
    for (settings, first_output) in SINK_VARIANTS {
        let dir = create_job("type = 'stdin'", settings);
        dir.eddy("run job.toml").feed(format_rows(&[1])).ok();
        dir.eddy(&format!("run job.toml {EDIT_JOB}")).feed(format_rows(&[2])).ok().says("affects only new input");
        let second_part = fs::read_to_string(dir.path("out-000002.jsonl")).unwrap_or_default();
        assert_eq!(dir.read(first_output) + &second_part, format_rows(&[1, 2]), "{settings}");
    }
}

#[test]
fn new_sink_does_not_delete_the_output_of_stdin() {
    let dir = create_job("type = 'stdin'", "");
    dir.eddy("run job.toml").feed(format_rows(&[1])).ok();
    assert_rejected(&dir, "run job.toml --set sinks.more={type='file',inputs=['in'],path='more.jsonl'}")
        .says("stdin cannot be read again");
}

#[test]
fn deleted_or_overwritten_input_file_is_rejected() {
    for (settings, output) in SINK_VARIANTS {
        let dir = create_job("type = 'file'\npath = 'in'", settings);
        dir.write("in/monday.jsonl", format_rows(&[1])).write("in/tuesday.jsonl", format_rows(&[2]));
        dir.eddy("run job.toml").ok();
        assert_rejected(dir.write("in/monday.jsonl", format_rows(&[3])), "run job.toml")
            .says("cannot be produced again");
        fs::remove_file(dir.path("in/monday.jsonl")).unwrap();
        assert_rejected(&dir, "run job.toml").says("monday.jsonl is gone").says("--fresh");
        dir.eddy("run job.toml --fresh").ok();
        assert_eq!(dir.read(output), format_rows(&[2]), "{settings}");
    }
}

#[test]
fn other_input_needs_another_output_or_append() {
    let dir = create_job("type = 'file'\npath = 'monday.jsonl'", "");
    dir.write("monday.jsonl", format_rows(&[1])).write("tuesday.jsonl", format_rows(&[2]));
    dir.eddy("run job.toml").ok();
    let tuesday = "run job.toml --set sources.in.path=tuesday.jsonl";
    assert_rejected(&dir, tuesday).says("no longer reads").says("monday.jsonl");

    dir.eddy(&format!("{tuesday} --set sinks.out.path=other.jsonl")).ok();
    assert_eq!(dir.read("other.jsonl"), format_rows(&[2]));
    // The output of the run before the last is protected too.
    assert_rejected(&dir, tuesday).says("monday.jsonl");
    dir.eddy(&format!("{tuesday} --set sinks.out.if_exists=append")).ok();
    assert_eq!(dir.read("out.jsonl"), format_rows(&[1, 2]));
}

#[test]
fn output_of_a_followed_file_survives_a_later_finished_run() {
    let dir = create_job("type = 'file'\npath = 'in.jsonl'", "");
    let mut running =
        dir.write("in.jsonl", format_rows(&[1])).eddy("run job.toml --set sources.in.follow=true").spawn();
    running.until("the row is written", |_| dir.count_lines("out.jsonl") == 1);
    running.stop().ok();
    dir.eddy("run job.toml").ok();
    dir.eddy(&format!("run job.toml {EDIT_JOB}")).ok().says("may have been rotated");
    assert_eq!(dir.read("out.jsonl"), format_rows(&[1]));
}

#[test]
fn replayed_records_survive_an_edit_of_the_job() {
    let errors_sink = "[sinks.errors]\ntype = 'file'\ninputs = ['in.errors']\npath = 'errors.jsonl'";
    let dir = create_job("type = 'file'\npath = 'in.jsonl'", errors_sink);
    dir.write("in.jsonl", format_rows(&[1]) + "{\"id\":\n").eddy("run job.toml").ok();
    let mut error = dir.json("errors.jsonl").remove(0);
    error["payload"] = "{\"id\":2}".into();
    dir.write("fixed.jsonl", error.to_string());
    dir.eddy("replay job.toml fixed.jsonl --state-dir elsewhere").run().exits(2).says("there is no checkpoint");
    dir.eddy("replay job.toml fixed.jsonl").ok();
    dir.eddy(&format!("run job.toml {EDIT_JOB}")).ok().says("`eddy replay` has added records");
    assert_eq!(dir.read("out.jsonl"), format_rows(&[1, 2]));
}
