//! Job files, and what `eddy check` and `eddy graph` make of them.

use crate::feedback::{CIRCLE, REGULATOR};
use crate::harness::{Dir, readings};

#[test]
fn every_error_is_reported_at_once_with_its_line_and_fix() {
    let dir = Dir::with_job(
        r#"[plugins]
regulator = "${PLUGINS}/regulator"
gone = "nowhere"

[sources.readings]
type = "file"
path = "${NOT_SET}"
kye = "id"

[steps.rows]
type = "convert"
inputs = ["reading"]
function = "regulator.to_row"

[steps.adjust]
type = "process"
inputs = ["rows"]
function = "regulator.adjust"
state = { ttl = 10, max_byts = "1MB" }

[steps.other]
type = "convert"
inputs = "adjust"
function = "regulator.out_of_band"

[feedback.band]
from = "adjust"
when = { function = "regulator.out_of_band", config = { low = "forty", hihg = 100 } }
to = "adjust"
on_full = "keep-lastest"

[sinks.out]
type = "fiel"
inputs = ["adjust.erors"]
"#,
    );
    let stderr = dir.eddy("check job.toml --set checkpoint.interval=soon").run().exits(2).stderr;
    let expected = [
        ("job.toml:3: plugins.gone", "does not exist"),
        ("job.toml:7: sources.readings.path", "${NOT_SET:-default}"),
        ("job.toml:8: sources.readings.kye", "did you mean `key`?"),
        ("job.toml:12: steps.rows.inputs.0", "did you mean `readings`?"),
        ("job.toml:17: steps.adjust.inputs.0", "`rows` gives Row {"),
        ("job.toml:19: steps.adjust.state.ttl", "such as \"500ms\""),
        ("job.toml:19: steps.adjust.state.max_byts", "did you mean `max_bytes`?"),
        ("job.toml:23: steps.other.inputs", "a list"),
        ("job.toml:24: steps.other.function", "is a trigger function"),
        ("job.toml:28: feedback.band.when.config.low", "f64"),
        ("job.toml:28: feedback.band.when.config.hihg", "did you mean `high`?"),
        ("job.toml:29: feedback.band.to", "takes f64"),
        ("job.toml:30: feedback.band.on_full", "did you mean `keep-latest`?"),
        ("job.toml:33: sinks.out.type", "did you mean `file`?"),
        ("job.toml:34: sinks.out.inputs.0", "did you mean `adjust.errors`?"),
        ("--set: checkpoint.interval", "`soon`"),
    ];
    let diagnostics = stderr.replace("\n    fix", " fix");
    for (place, text) in expected {
        assert!(
            diagnostics.lines().any(|line| line.starts_with(place) && line.contains(text)),
            "{place} {text}:\n{stderr}"
        );
    }
}

#[test]
fn a_plugin_with_an_unset_variable_is_one_error() {
    let dir = Dir::with_job(&REGULATOR.replace("PLUGINS", "UNSET_DIRECTORY"));
    let ran = dir.write("in.jsonl", "").eddy("check job.toml").run().exits(2).says("UNSET_DIRECTORY");
    assert!(!ran.stderr.contains("is not under"), "{}", ran.stderr);
}

#[test]
fn invalid_variable_is_reported_by_name_and_never_by_value() {
    let dir = Dir::with_job(REGULATOR);
    let settings = [
        "feedback.band.when={function='regulator.out_of_band',config={low='${SECRET}',high=1}}",
        "feedback.band.when={function='regulator.out_of_band',config={low=['${SECRET}'],high=1}}",
        "feedback.band.on_full=${SECRET}",
        "feedback.band.to=${SECRET}",
        "feedback.band.convert=${SECRET}",
        "checkpoint.interval=${SECRET}",
        "checkpoint=${SECRET}",
        "sources.extra={type='${SECRET}'}",
        "sources.extra={type='http',listen='${SECRET}'}",
        "sources.extra={type='http',max_connections='${SECRET}'}",
        "sources.extra={type='http',time={field='ts',zone='${SECRET}'}}",
    ];
    let long_value = "zq7\"\\x".repeat(30);
    for (value, fragment) in [("zq7", "zq7"), (&long_value, "zq7"), ("-0735291", "735291"), ("-7352.910", "7352")] {
        // Any number is a valid `low`.
        for setting in &settings[usize::from(value.starts_with('-'))..] {
            let check = dir.eddy("check job.toml --set").arg(setting).env("SECRET", value);
            let stderr = check.run().exits(2).says("${SECRET}").stderr;
            assert!(!stderr.contains(fragment), "{setting}: {stderr}");
        }
    }
}

#[test]
fn variable_is_redacted_from_the_error_of_a_plugins_open() {
    let dir = Dir::with_job(
        r#"
        plugins.p = "plugin.py"
        sources.in = { type = "stdin", format = "text" }
        steps.step = { type = "convert", inputs = ["in"], function = "p.strip", config = { pattern = "${SECRET}" } }
        sinks.out = { type = "discard", inputs = ["step"] }
        "#,
    );
    let plugin = "import re\nfrom eddy_sdk import convert\n\n@convert\n\
        def strip(line: str, *, pattern: re.Pattern) -> str:\n    return pattern.sub('', line)\n";
    let check = dir.write("plugin.py", plugin).eddy("check job.toml").env("SECRET", "(?P<zq7-password>a)");
    let stderr = check.run().exits(2).says("will not start").says("group name '${SECRET}'").stderr;
    assert!(!stderr.contains("zq7"), "{stderr}");
}

#[test]
fn listener_beyond_loopback_needs_authentication_or_allow_anonymous() {
    let dir = Dir::with_job("sinks.out = { type = 'discard', inputs = ['in'] }");
    let check = |source_type: &str, fields: &str| {
        dir.eddy("check job.toml --set").arg(format!("sources.in={{type='{source_type}',{fields}}}")).run()
    };
    for source_type in ["http", "socket"] {
        for fields in ["listen='0.0.0.0:9000'", "listen='[::]:9000'", "listen='0.0.0.0:9000',tls={cert='c',key='k'}"] {
            check(source_type, fields).exits(2).says("sources.in.listen").says("allow_anonymous = true");
            check(source_type, &format!("{fields},allow_anonymous=true")).ok();
        }
        for fields in ["listen=9000", "listen='[::1]:9000'", "listen='0.0.0.0:9000',tls={cert='c',key='k',ca='a'}"] {
            check(source_type, fields).ok();
        }
    }
    check("http", "listen='0.0.0.0:9000',bearer='token'").ok();
}

#[test]
fn a_node_may_be_named_like_a_field() {
    let job = REGULATOR.replace("feedback.band", "feedback.inputs");
    assert!(job.contains("feedback.inputs"));
    Dir::with_job(&job).write("in.jsonl", "").eddy("check job.toml").ok();
}

#[test]
fn jobs_that_cannot_be_right_are_rejected() {
    let cases = [
        ("--set feedback.round.convert=graphs.hop", "must keep its key", "delivery = \"eventual\""),
        ("--set feedback.round.from=out", "cannot wait for the sink `out`", "delivery = \"eventual\""),
        ("--set feedback.round.broadcast=true", "a broadcast reaches all keys", "delivery = \"eventual\""),
        ("--set feedback.round.to=done", "`done` is not a process step", "`count`"),
        ("--set steps.count.inputs=['tokens','done']", "a cycle runs through `count`, `done`", "[feedback.NAME]"),
        ("--set sinks.out.inputs=['count']", "nothing reads `done`", "discard"),
        ("--set sinks.out.path=in.jsonl", "`tokens` would read this output", "elsewhere"),
        ("--set steps.done.key=name", "has no field `name`", "`laps`"),
        (
            "--set sources.more={type='stdin'} --set steps.count.controls=['more']",
            "no control would meet a record",
            "broadcast",
        ),
        (
            "--set steps.done={type='window',inputs=['count'],function='graphs.tally',tumbling='1s'}",
            "no event time",
            "time =",
        ),
        ("--set version=2", "version 1", "upgrade"),
    ];
    let dir = Dir::with_job(CIRCLE);
    for (settings, problem, fix) in cases {
        dir.eddy(&format!("check job.toml {settings}")).run().exits(2).says(problem).says(fix);
    }
}

#[test]
fn bad_toml_and_a_missing_job_are_usage_errors() {
    let dir = Dir::with_job("name = 'x'\n[sources.a\ntype = stdin\n");
    dir.eddy("run job.toml").run().exits(2).says("job.toml:2:");
    dir.eddy("run other.toml").run().exits(2).says("cannot read the job other.toml");
    dir.write("job.toml", format!("a = {}", "[".repeat(100_000))).eddy("check job.toml").run().exits(2);
    dir.write("job.toml", REGULATOR).eddy("run job.toml").run().exits(2).says("in.jsonl");
}

#[test]
fn a_job_reads_the_same_however_it_was_saved() {
    let (home, input) = (Dir::new(), readings(20, 2, 1));
    home.write("my data/in.jsonl", &input);
    let job = "[checkpoint]\ninterval = '${EVERY:-1 Second}'\n[limits]\nplugin_memory = '1.5 GB'\nplugin_output = 1_000_000\n\
               [sources.in]\ntype = 'file'\npath = '~/my data/in.jsonl'\n\
               [sinks.out]\ntype = 'file'\ninputs = ['in']\npath = 'out $${1}.jsonl'\nbuffer.max_rows = '${ROWS:-5}'\n";
    let utf16: Vec<u8> = format!("\u{feff}{job}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [job.into(), format!("\u{feff}{}", job.replace('\n', "\r\n")).into_bytes(), utf16] {
        let dir = Dir::new();
        dir.write("a job/job.toml", saved).eddy("run").arg("a job/job.toml").env("HOME", home.path("")).ok();
        assert_eq!(dir.read("a job/out ${1}.jsonl"), input);
    }
}

#[test]
fn the_graph_shows_the_loop() {
    let dir = Dir::with_job(REGULATOR);
    assert!(dir.eddy("graph job.toml").ok().stdout.contains("controls ─↺ adjust"));
    assert!(dir.eddy("graph job.toml --format mermaid").ok().stdout.contains("n2 -.->|\"controls\"| n1"));
    assert!(
        dir.eddy("graph job.toml --format dot").ok().stdout.contains("n2 -> n1 [label=\"controls\", style=dashed]")
    );
}

#[test]
fn two_hundred_nodes_run() {
    let mut job = "plugins.faulty = '${TEST_PLUGINS}/faulty'\nsources.n0 = { type = 'stdin' }\n".to_owned();
    job.extend(
        (1..200).map(|n| {
            format!("steps.n{n} = {{ type = 'convert', inputs = ['n{}'], function = 'faulty.pass' }}\n", n - 1)
        }),
    );
    let dir = Dir::with_job(&(job + "sinks.out = { type = 'stdout', inputs = ['n199'] }"));
    assert_eq!(dir.eddy("run job.toml").feed("{\"seq\":7}\n").ok().stdout, "{\"seq\":7}\n");
}

#[test]
fn shells_get_completions() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(Dir::new().eddy(&format!("completions {shell}")).ok().stdout.contains("batch-size"));
    }
}

#[test]
fn chain_of_the_maximum_node_count_runs() {
    let mut job = "sources.n0 = { type = 'stdin' }\nsinks.out = { type = 'stdout', inputs = ['n1998'] }\n".to_owned();
    for index in 1..=1998 {
        job += &format!("steps.n{index} = {{ type = 'convert', inputs = ['n{}'], where = 'n > 1' }}\n", index - 1);
    }
    assert_eq!(Dir::with_job(&job).eddy("run job.toml").feed("{\"n\":1}\n{\"n\":2}\n").ok().stdout, "{\"n\":2}\n");
}
