//! `eddy test` and `eddy plugin run`.

use serde_json::json;

use crate::harness::{Dir, repo};

const SAMPLE: &str = include_str!("../../guest-sdk/template/sample.jsonl");

/// The starter's job, with a case's worth of everything that it must not touch.
fn starter(cases: &str) -> Dir {
    let dir = Dir::new();
    dir.eddy("plugin new p --lang c").ok();
    let job = dir.read("p/job.toml").replace("sample.jsonl", "${UNSET_INPUT}");
    let job = job.replace("type = \"stdout\"", "type = 'file'\npath = 'out.jsonl'");
    dir.write("p/job.toml", job + "\n[checkpoint]\ndir = '${UNSET_STATE}'\n").write("p/job.test.toml", cases);
    dir
}

/// A job of one step of the conformance plugin, with these cases.
fn one_step(step: &str, cases: &str) -> Dir {
    let dir = Dir::with_job(&format!(
        r#"
        plugins.p = "${{TEST_PLUGINS}}/conformance"
        sources.in = {{ type = "socket", listen = "${{UNSET}}" }}
        steps.step = {{ inputs = ["in"], {step} }}
        sinks.out = {{ type = "http", inputs = ["step"], url = "${{UNSET}}" }}
        sinks.rejects = {{ type = "postgres", inputs = ["step.errors"], url = "${{UNSET}}" }}
        "#
    ));
    dir.write("job.test.toml", cases);
    dir
}

fn example(index: usize) -> String {
    let page = std::fs::read_to_string(repo().join("docs/testing.md")).unwrap();
    page.split("```").filter_map(|block| block.strip_prefix("toml\n")).nth(index).unwrap().to_owned()
}

#[test]
fn the_pages_cases_pass_and_touch_nothing() {
    let dir = starter(&example(0));
    dir.write("p/out.jsonl", "mine");
    assert!(dir.eddy("test p/job.toml").ok().stdout.ends_with("2 passed, 0 failed\n"));
    assert_eq!(dir.eddy("test p/job.toml higher").ok().stdout.lines().count(), 2);
    assert_eq!(dir.read("p/out.jsonl"), "mine");
    assert!(!dir.path("p/.eddy").exists());

    dir.write("p/job.test.toml", example(0).replace(r#""value":40"#, r#""value":41"#));
    let shown = dir.eddy("test p/job.toml").run().exits(1).stdout;
    let changed: Vec<_> = shown.lines().map(str::trim).filter(|line| line.starts_with(['-', '+'])).collect();
    assert_eq!(changed, [r#"-{"id":"a","value":41,"factor":0.5}"#, r#"+{"id":"a","value":40.0,"factor":0.5}"#]);
    assert!(shown.starts_with("FAIL a high reading") && shown.ends_with("1 passed, 1 failed\n"), "{shown}");

    let case = "[[case]]\nname = 'bad'\ninputs.readings = '{\"id\":\"a\"}'\n";
    dir.write("p/job.test.toml", format!("{case}fails = 'value'")).eddy("test p/job.toml").ok();
    let shown = dir.write("p/job.test.toml", case).eddy("test p/job.toml").run().exits(1).stdout;
    assert!(shown.contains("line 1 of inputs.readings"), "{shown}");
    let case = format!("[[case]]\nname = 'good'\ninputs.readings = '''{SAMPLE}'''\nfails = 'value'");
    assert!(dir.write("p/job.test.toml", case).eddy("test p/job.toml").run().exits(1).stdout.contains("should have"));
}

#[test]
fn errors_in_cases_are_named() {
    for (cases, said) in [
        ("", "no `[[case]]`"),
        ("[[case]]\nname = 'a'\ninput.in = ''", "line 3"),
        ("[[case]]\nname = 'a'\ninputs.inn = ''", "no source `inn`"),
        ("[[case]]\nname = 'a'\noutputs.out.file = 'absent.jsonl'", "absent.jsonl"),
        ("[[case]]\nname = 'a'\nreplies.step = []", "no lookup step `step`"),
    ] {
        one_step("type = 'convert', function = 'p.misbehave'", cases).eddy("test job.toml").run().exits(2).says(said);
    }
}

#[test]
fn rows_that_no_case_expects_fail_it() {
    let case = "[[case]]\nname = 'a'\npartial = true\ninputs.in = '{\"id\":\"error\",\"n\":7}'\n";
    let dir = one_step("type = 'convert', function = 'p.misbehave'", case);
    assert!(dir.eddy("test job.toml").run().exits(1).stdout.contains("refused 7"));
    dir.append("job.test.toml", r#"outputs.rejects = '{"node":"step","payload":{"n":7}}'"#);
    dir.eddy("test job.toml").ok();
}

#[test]
fn messages_carry_keys_times_and_headers() {
    let case = r#"
        [[case]]
        name = "a"
        outputs.out = '{"key":"k","time":"2024-05-31T14:30:00Z","header":"web"}'
        [[case.inputs.in.messages]]
        key = "k"
        value = '{"id":"a","n":1}'
        time = "2024-05-31T14:30:00Z"
        headers = { item = "web" }
        "#;
    let dir = one_step("type = 'convert', function = 'p.inspect'", case);
    dir.eddy("test job.toml --set sources.in.type=kafka").ok();
}

#[test]
fn lookups_get_mock_replies() {
    let case = r#"
        [[case]]
        name = "a"
        partial = true
        inputs.in = '''
        {"id":"a","n":0}
        {"id":"gone","n":0}
        {"id":"slow","n":0}
        {"id":"broken","n":0}
        '''
        outputs.out = '''
        {"label":"second","hops":2}
        {"label":"missing"}
        {"label":"timeout"}
        {"label":"failure"}
        '''
        replies.step = [
          { request = "GET /items/a", body = '{"label":"first","next":"b"}' },
          { request = "GET /items/b", body = '{"label":"second"}' },
          { request = "GET /items/gone", outcome = "missing" },
          { request = "GET /items/slow", outcome = "timeout" },
          { request = "GET /items/broken", outcome = "failure" },
        ]
        "#;
    let dir = one_step("type = 'lookup', function = 'p.fetch', http.url = '${UNSET}'", case);
    dir.eddy("test job.toml").ok();
    // The fallback gives the expected row, and still the case must fail.
    let ran = dir.write("job.test.toml", case.replace("/broken", "/other")).eddy("test job.toml").run().exits(1);
    assert!(ran.stdout.contains(r#"replies.step has none for "GET /items/broken""#), "{}", ran.stdout);
}

#[test]
fn one_function_of_any_role_runs_on_stdin() {
    let dir = Dir::new();
    let call = |args: &str| {
        let eddy = dir.eddy("plugin run").arg(repo().join("tests/plugins/conformance"));
        args.split(' ').fold(eddy, |eddy, arg| eddy.arg(arg))
    };
    let items = "{\"id\":\"a\",\"n\":1}\n{\"id\":\"b\",\"n\":-2}\n{\"id\":\"a\",\"n\":3}\n";
    let printed = |args| call(args).feed(items).ok().stdout;

    assert_eq!(call("words").feed("a é").ok().stdout, "a\né\n");
    assert_eq!(
        call("scale --config factor=2 --format csv").feed("n,id\n4,007\n").ok().json(),
        [json!({"id": "007", "n": 8})]
    );
    assert_eq!(printed("route").lines().nth(1), Some("negative: b"));
    assert_eq!(printed("at_least --config limit=2"), "false\nfalse\ntrue\n");
    let sums = |args| call(args).feed(items).ok().json().iter().map(|row| row["sum"].clone()).collect::<Vec<_>>();
    assert_eq!(sums("total --key id"), [1, -2, 4]);
    assert_eq!(sums(r#"total --key id --handler set --control {"id":"","n":10}"#), [11, 8, 14]);
    assert_eq!(sums("collect --key id"), [4, -2]);
    assert!(printed("fetch").starts_with("GET /items/a\nGET /items/b\n"));
    assert!(printed(r#"fetch --reply {"label":"x"}"#).starts_with(r#"{"id":"a","label":"x","hops":1}"#));

    let ran = call("misbehave").feed(format!("{{\"id\":\"panic\",\"n\":5}}\nnot json\n{items}")).exits(1);
    assert_eq!(ran.says("line 1: ").says("gave up at 5").says("line 2: ").says("2 records failed").stdout, items);
    call("scale").run().exits(2).says("config.factor");
    call("scales").run().exits(2).says("`scale`");
    call("total --control 1").run().exits(2).says("--handler");
}
