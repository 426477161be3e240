//! The `steps` of an `eddy test` case.

use crate::harness::{Dir, repo};

/// `step_fields` are those of the one step, which reads the source `in`.
fn create_job(source_fields: &str, step_fields: &str, cases: &str) -> Dir {
    let dir = Dir::with_job(&format!(
        r#"
        plugins.p = "${{TEST_PLUGINS}}/conformance"
        sources.in = {{ type = "stdin", key = "id"{source_fields} }}
        steps.step = {{ inputs = ["in"], {step_fields} }}
        sinks.out = {{ type = "stdout", inputs = ["step"] }}
        "#
    ));
    dir.write("job.test.toml", cases);
    dir
}

#[track_caller]
fn assert_cases_pass(dir: &Dir) {
    let ran = dir.eddy("test job.toml").run();
    assert_eq!(ran.code, Some(0), "{}{}", ran.stdout, ran.stderr);
}

#[test]
fn control_applies_between_two_records() {
    let cases = r#"
        [[case]]
        name = "control"
        partial = true
        steps = [
            { inputs.in = '{"id":"a","n":1}' },
            { inputs.resets = '{"id":"a","n":100}' },
            { inputs.in = '' },
            { inputs.in = '{"id":"a","n":2}' },
            { advance_clock = "59m" },
            { inputs.in = '{"id":"a","n":3}' },
            { advance_clock = "2h" },
            { inputs.in = '{"id":"a","n":4}' },
        ]
        outputs.out = '''
        {"sum":1}
        {"sum":102}
        {"sum":105}
        {"sum":4}
        '''
        "#;
    let step =
        "type = 'process', function = 'p.total', controls = [{ from = 'resets', handler = 'set' }], state.ttl = '1h'";
    let dir = create_job("", step, &cases.repeat(5));
    dir.append("job.toml", "sources.resets = { type = 'file', path = 'resets.jsonl', key = 'id' }");
    assert_cases_pass(&dir);
}

#[test]
fn wall_clock_timer_fires_exactly_at_its_time() {
    let cases = r#"
        [[case]]
        name = "not yet due"
        steps = [{ inputs.in = '{"id":"a","n":10000}' }, { advance_clock = "9999ms" }]

        [[case]]
        name = "due, and postponed"
        start_time = "2024-05-31T12:00:00Z"
        partial = true
        steps = [
            { inputs.in = '{"id":"a","n":10000}' },
            { inputs.in = '{"id":"b","n":10000}' },
            { advance_clock = "9s" },
            { inputs.in = '{"id":"a","n":10000}' },
            { advance_clock = "10s" },
        ]
        outputs.out = '''
        {"key":"b","at":"2024-05-31T12:00:10Z"}
        {"key":"a","at":"2024-05-31T12:00:19Z"}
        '''
        "#;
    assert_cases_pass(&create_job("", "type = 'process', function = 'p.alarm', config.wall = true", cases));
}

#[test]
fn idle_source_advances_event_time_with_the_clock() {
    let cases = r#"
        [[case]]
        name = "late after the idle timeout"
        fails = "inputs.in in step 3"
        steps = [
            { inputs.in = '{"id":"a","ts":1}' },
            { advance_clock = "DELAY" },
            { inputs.in = '{"id":"a","ts":2}' },
        ]
        "#;
    let source = ", time = { field = 'ts', format = 'unix-s', idle = '5s' }";
    let step = "type = 'window', tumbling = '10s', select = 'count(*) as row_count'";
    assert_cases_pass(&create_job(source, step, &cases.replace("DELAY", "20s")));
    let on_time =
        cases.replace("DELAY", "4s").replace("fails = \"inputs.in in step 3\"", "outputs.out = '{\"row_count\":2}'");
    assert_cases_pass(&create_job(source, step, &on_time));
}

#[test]
fn lookups_complete_while_the_clock_stands_still() {
    let cases = r#"
        [[case]]
        name = "lookups"
        partial = true
        steps = [
            { inputs.in = '{"id":"slow","n":0}' },
            { inputs.in = '{"id":"a","n":0}' },
        ]
        outputs.out = '''
        {"label":"timeout"}
        {"label":"found"}
        '''
        replies.step = [{ request = "GET /items/slow", outcome = "timeout" }, { body = '{"label":"found"}' }]
        "#;
    assert_cases_pass(&create_job("", "type = 'lookup', function = 'p.fetch', http.url = '${UNSET}'", cases));
}

#[test]
fn invalid_steps_are_rejected_with_their_position() {
    for (fields, cause) in [
        ("steps = [{ advance_clock = '1s' }, {}]", "step 2: expected either"),
        ("steps = [{ advance_clock = '1s', inputs.in = '' }]", "step 1: expected either"),
        ("steps = [{ advance_clock = '-1s' }]", "line 3"),
        ("steps = [{ inputs.other = '' }]", "no source `other`"),
        ("steps = [{ inputs.in.file = 'absent.jsonl' }]", "inputs.in in step 1: cannot read"),
        ("steps = [{ inputs.in = '' }]\ninputs.in = ''", "either `inputs` or `steps`"),
        ("steps = [{ inputs.in = '' }]\nstart_time = 'noon'", "start_time"),
        ("start_time = '2024-05-31T12:00:00Z'", "only to a case with `steps`"),
    ] {
        let dir = create_job("", "type = 'convert'", &format!("[[case]]\nname = 'a'\n{fields}"));
        dir.eddy("test job.toml").run().exits(2).says(cause);
    }
}

#[test]
fn example_in_the_docs_passes() {
    let page = std::fs::read_to_string(repo().join("docs/testing.md")).unwrap();
    let section = page.split_once("### Steps").unwrap().1;
    let mut blocks = section.split("```").filter_map(|block| block.strip_prefix("toml\n"));
    assert_cases_pass(Dir::with_job(blocks.next().unwrap()).write("job.test.toml", blocks.next().unwrap()));
}
