//! Input that is appended after the end of input has closed windows or fired timers.

use crate::harness::Dir;

fn create_job(step: &str) -> Dir {
    Dir::with_job(&format!(
        r#"
        plugins = {{ graphs = "${{TEST_PLUGINS}}/graphs", conformance = "${{TEST_PLUGINS}}/conformance" }}
        sources.in = {{ type = "file", path = "in", time = {{ field = "t", format = "unix-s" }} }}
        steps.step = {{ inputs = ["in"], {step} }}
        sinks.out = {{ type = "file", inputs = ["step"], path = "out.jsonl" }}
        "#
    ))
}

fn format_rows(seconds: std::ops::Range<u32>) -> String {
    seconds.map(|second| format!("{{\"id\":\"a\",\"n\":5000,\"t\":{second}}}\n")).collect()
}

#[test]
fn rerun_gives_the_result_of_one_run() {
    for step in [
        "type = 'window', function = 'graphs.tally', sliding = { size = '5m', slide = '1m' }",
        "type = 'window', function = 'graphs.tally', session = '10s'",
        "type = 'window', function = 'graphs.tally', count = 70",
        "type = 'process', function = 'conformance.alarm'",
    ] {
        let dir = create_job(step);
        dir.write("in/1.jsonl", format_rows(0..100)).write("in/empty.jsonl", "").eddy("run job.toml").ok();
        // A new modification time is no new input.
        dir.write("in/1.jsonl", format_rows(0..100)).eddy("run job.toml").ok().says("only what is new");
        dir.append("in/1.jsonl", format_rows(100..300));
        dir.eddy("run job.toml").ok().says("starting over, since input was appended");
        dir.write("in/2.jsonl", format_rows(300..600)).eddy("run job.toml").ok().says("starting over");
        let rerun_output = dir.read("out.jsonl");
        dir.eddy("run job.toml --fresh").ok();
        assert_eq!(rerun_output, dir.read("out.jsonl"), "{step}");
    }
}
