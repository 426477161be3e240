//! Calls of plugins' functions in keys, windows and joins.

use serde_json::{Value, json};

use crate::crashes::kill_repeatedly;
use crate::feedback::{REGULATOR, column};
use crate::harness::{Dir, readings, regulated};

const PLUGINS: &str = r#"plugins.regulator = "${PLUGINS}/regulator"
    plugins.faulty = "${TEST_PLUGINS}/faulty""#;
const TIME: &str = r#"time = { field = "ts", format = "unix-s" }"#;

/// An expression whose value is that of `argument`. It returns an error for 3, and traps for 4.
fn format_call(argument: &str) -> String {
    format!("faulty.panic(faulty.fail({{seq: {argument}}}, {{at: 3}}), {{at: 4}}).seq")
}

/// Runs `nodes` on eight records, with several batch sizes. The node `last` is the output, and `error_ports` are read.
/// Returns the output and the error records.
#[track_caller]
fn run_nodes(nodes: &str, error_ports: &str) -> (Vec<Value>, Vec<Value>) {
    let dir = Dir::with_job(&format!(
        "{PLUGINS}
        sinks.out = {{ type = 'file', inputs = ['last'], path = 'out.jsonl' }}
        sinks.errors = {{ type = 'file', inputs = [{error_ports}], path = 'errors.jsonl' }}
        {nodes}"
    ));
    dir.write(
        "in.jsonl",
        (0..8).map(|seq| format!("{}\n", json!({ "id": "a", "seq": seq, "ts": seq }))).collect::<String>(),
    );
    let [first, second] = ["--workers 1", "--workers 3 --batch-size 3"].map(|settings| {
        dir.eddy(&format!("run job.toml --fresh {settings}")).ok();
        (dir.json("out.jsonl"), dir.json("errors.jsonl"))
    });
    assert_eq!(first, second);
    first
}

/// Checks that the error records are those of the two arguments for which [`format_call`] fails.
#[track_caller]
fn assert_call_errors(errors: &[Value]) {
    let causes: Vec<_> = errors.iter().map(|error| error["cause"].as_str().unwrap()).collect();
    assert!(
        matches!(causes[..], [error, trap] if error.contains("refused 3") && trap.contains("gave up at 4")),
        "{causes:?}"
    );
}

#[test]
fn key_calls_a_plugin_on_every_kind_of_node() {
    let key = format!("key = ['id', {{ expression = '{} * 2' }}]", format_call("seq"));
    let source = format!("type = 'file', path = 'in.jsonl', {TIME}");
    for (source_settings, step_settings) in [
        (format!(", {key}"), "type = 'convert'".to_owned()),
        (
            format!(", {key}, schema = {{ id = 'text', seq = 'bigint', ts = 'timestamp' }}"),
            "type = 'convert'".to_owned(),
        ),
        (String::new(), format!("type = 'convert', {key}")),
        (String::new(), format!("type = 'convert', select = 'id, seq', {key}")),
        (String::new(), format!("type = 'deduplicate', {key}")),
    ] {
        let nodes = format!(
            "sources.in = {{ {source}{source_settings} }}
            steps.step = {{ inputs = ['in'], {step_settings} }}
            steps.last = {{ type = 'convert', inputs = ['step'], select = 'record_key() as k' }}"
        );
        let (output, errors) = run_nodes(&nodes, "'in.errors', 'step.errors'");
        assert_eq!(column(&output, "k"), json!([0, 2, 4, 10, 12, 14].map(|n| format!(r#"["a","{n}"]"#))), "{nodes}");
        assert_call_errors(&errors);
        assert_eq!(errors[1]["payload"], json!({ "id": "a", "seq": 4, "ts": 4 }), "{nodes}");
    }
}

#[test]
fn window_calls_a_plugin_in_arguments_filters_results_and_its_key() {
    let source = format!("sources.in = {{ type = 'file', path = 'in.jsonl', {TIME} }}");
    let window = format!("{source}\n[steps.last]\ntype = 'window'\ninputs = ['in']");
    let parity = "faulty.pass({seq: seq % 2}).seq";
    let is_high = "regulator.out_of_band({id: id, seq: seq, value: seq, factor: 1}, {low: 0, high: 1})";
    let select =
        format!("{parity} as parity, sum({}) as total, count(*) filter (where {is_high}) as high", format_call("seq"));
    for early in ["", "early.expression = 'seq < 0'"] {
        let nodes = format!("{window}\ntumbling = '1m'\nkey.expression = '{parity}'\nselect = '{select}'\n{early}");
        let (output, errors) = run_nodes(&nodes, "'last.errors'");
        assert_eq!(
            output,
            [json!({ "parity": 0, "total": 8, "high": 2 }), json!({ "parity": 1, "total": 13, "high": 2 })]
        );
        assert_call_errors(&errors);
    }

    let call = format_call("max(seq)");
    let (output, errors) = run_nodes(&format!("{window}\ntumbling = '1s'\nselect = '{call} as n'"), "'last.errors'");
    assert_eq!(column(&output, "n"), json!([0, 1, 2, 5, 6, 7]));
    assert_call_errors(&errors);

    let top = format!("key = 'seq'\ntumbling = '1m'\nselect = 'seq'\ntop = {{ limit = 4, order_by = '{call} desc' }}");
    let (output, errors) = run_nodes(&format!("{window}\n{top}"), "'last.errors'");
    assert_eq!(column(&output, "seq"), json!([7, 6, 5, 2]));
    assert_call_errors(&errors);
}

#[test]
fn join_calls_a_plugin_in_its_keys_where_and_select() {
    for condition in ["interval = { before = '1s' }", "as_of = true"] {
        let nodes = format!(
            "sources.in = {{ type = 'file', path = 'in.jsonl', {TIME} }}
            [steps.last]
            type = 'join'
            kind = 'left'
            {condition}
            left = {{ input = 'in', name = 'l', key.expression = 'faulty.pass(*).seq' }}
            right = {{ input = 'in', name = 'r', key.expression = 'faulty.pass(*).seq + 1' }}
            where = 'faulty.pass({{seq: l.seq}}).seq <> 7'
            select = 'l.seq, case when r.seq is not null then {} end as previous'",
            format_call("r.seq")
        );
        let (output, errors) = run_nodes(&nodes, "'last.errors'");
        assert_eq!(column(&output, "seq"), json!([0, 1, 2, 3, 6]));
        assert_eq!(column(&output, "previous"), json!([null, 0, 1, 2, 5]));
        assert_call_errors(&errors);
    }
}

/// The window has one record, so the loop's result is the regulator's own.
#[test]
fn calls_in_a_loop_are_exact_across_kills_and_a_changed_key_is_rejected() {
    let job = REGULATOR
        .replace("key = \"id\"", "key.expression = 'regulator.to_row(*).sensor'")
        .replace("from = \"adjust\"", "from = \"single\"")
        + r#"
        [steps.single]
        type = "window"
        inputs = ["adjust"]
        count = 1
        select = """first(id) as id, first(seq) as seq,
            first(regulator.to_row({id: id, ts: 0, value: value}).kpa) as value,
            regulator.to_row({id: '', ts: 0, value: first(factor)}).kpa as factor"""
        "#;
    let (dir, input) = (Dir::with_job(&job), readings(1000, 10, 1));
    kill_repeatedly(&dir, &input, 3, "");
    assert!(dir.json("out.jsonl") == regulated(&input));

    let mut running = dir.eddy("run job.toml --set sources.readings.follow=true").spawn();
    dir.append("in.jsonl", readings(1, 1, 2));
    running.until("the appended record is written", |_| dir.count_lines("out.jsonl") == 1001);
    running.stop().ok();
    dir.write("job.toml", job.replace("(*).sensor", "(*).kpa"));
    dir.eddy("run job.toml").run().exits(2).says("regulator.to_row(*).kpa");
}

#[test]
fn calls_work_under_eddy_test() {
    let dir = Dir::with_job(&format!(
        "{PLUGINS}
        sources.in = {{ type = 'stdin', {TIME}, key.expression = 'faulty.pass(*).seq' }}
        steps.last = {{ type = 'window', inputs = ['in'], tumbling = '1m', select = 'record_key() as k, sum(faulty.pass(*).seq) as n' }}
        sinks.out = {{ type = 'stdout', inputs = ['last'] }}"
    ));
    let case = r#"
        [[case]]
        name = "calls"
        inputs.in = """{"seq":2,"ts":1}\n{"seq":2,"ts":2}\n"""
        outputs.out = '{"k":"2","n":4}'
    "#;
    assert!(dir.write("job.test.toml", case).eddy("test job.toml").ok().stdout.ends_with("1 passed, 0 failed\n"));
}

#[test]
fn invalid_calls_are_reported_at_their_settings() {
    let dir = Dir::with_job(&format!(
        "{PLUGINS}
        sources.in = {{ type = 'stdin', {TIME} }}
        steps.a = {{ type = 'convert', inputs = ['in'], key.expression = 'faulty.pas(*)' }}
        steps.b = {{ type = 'window', inputs = ['in'], tumbling = '1m', select = 'faulty.pass(*) as x' }}
        steps.c = {{ type = 'window', inputs = ['in'], tumbling = '1m', select = 'max(faulty.fail(*, {{att: 1}}).seq) as x' }}
        steps.d = {{ type = 'join', left.input = 'in', right = {{ input = 'in', name = 'r' }}, as_of = true, select = 'faulty.pass(*) as x' }}
        sinks.out = {{ type = 'stdout', inputs = ['a', 'b', 'c', 'd'] }}"
    ));
    let expected_messages = [
        "steps.a.key.expression: column 1: the plugin `faulty` has no function `pas`",
        "this reads one record, so it must be in an aggregate",
        "`fail` has no such setting",
        "a pair of a join is two records, so it has no whole value",
    ];
    expected_messages.into_iter().fold(dir.eddy("check job.toml").run().exits(2), |ran, message| ran.says(message));
}
