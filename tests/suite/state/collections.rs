//! Per-entry state: kills, limits, TTLs, upgrades, and the commands that show or run it.

use eddy_host::plan::Manifest;
use serde_json::{Value, json};

use crate::harness::{Dir, repo, wait_until};
use crate::reruns::assert_rejected;

pub const CATALOG: &str = r#"
name = "catalog"
plugins.p = "${TEST_PLUGINS}/conformance"
sources.in = { type = "file", path = "in.jsonl", key = "key", follow = true }
steps.catalog = { type = "process", inputs = ["in"], function = "p.catalog" }
sinks.out = { type = "file", inputs = ["catalog"], path = "out.jsonl" }
sinks.rejects = { type = "file", inputs = ["catalog.errors"], path = "errors.jsonl" }
checkpoint.interval = "10ms"
"#;

pub fn format_commands(commands: &[(&str, &str, i64)]) -> String {
    commands.iter().map(|(op, id, n)| format!("{}\n", json!({ "key": "k", "op": op, "id": id, "n": n }))).collect()
}

/// The saved entries of one collection, each without its node, key and collection.
fn read_saved_entries(dir: &Dir, collection: &str) -> Vec<Value> {
    let mut lines = dir.eddy("state list job.toml").run().json();
    lines.retain(|line| line["collection"] == collection);
    for line in &mut lines {
        line.as_object_mut().unwrap().retain(|name, _| !["node", "key", "collection"].contains(&name.as_str()));
    }
    lines
}

fn create_entry(entry_key: impl Into<Value>, value: Value) -> Value {
    json!({ "entry_key": entry_key.into(), "value": value })
}

#[test]
fn entries_survive_a_kill_and_print_as_json() {
    let dir = Dir::with_job(CATALOG);
    dir.write("in.jsonl", format_commands(&[("add", "x", 9), ("clear", "", 0), ("add", "b", 2), ("add", "a", -1)]));
    let running = dir.eddy("run job.toml").spawn();
    wait_until("the entries are saved", || read_saved_entries(&dir, "history").len() == 2);
    running.kill();

    dir.append("in.jsonl", format_commands(&[("remove", "a", 2), ("add", "b", 3)]));
    let mut running = dir.eddy("run job.toml --workers 3").spawn();
    running.until("all rows are written", |_| dir.count_lines("out.jsonl") == 6);
    running.stop().ok();
    let points = [("a", -1), ("b", 2), ("b", 3)];
    let points = points.map(|(id, n)| create_entry(json!({ "0": id, "1": n }), json!({ "x": f64::from(n), "y": 0.5 })));
    assert_eq!(read_saved_entries(&dir, "points"), points);
    assert_eq!(read_saved_entries(&dir, "seen"), [-1, 3].map(|member| json!({ "entry_key": member })));
    assert_eq!(read_saved_entries(&dir, "history"), ["b", "a", "b"].map(|id| json!({ "value": id })));
    let lines = dir.eddy("state get job.toml catalog k").ok().json();
    let count_line = json!({ "node": "catalog", "key": "k", "collection": "counts", "entry_key": "b", "value": 5 });
    assert!(lines.len() == 9 && lines.contains(&count_line), "{lines:?}");
}

#[test]
fn writes_past_a_limit_fail_only_their_record() {
    let (dir, oversized_value) = (Dir::with_job(CATALOG), "x".repeat(1 << 20));
    let commands = [("add", "a", 1), ("fill", "", 100_000), ("push_front", &oversized_value, 0), ("count", "", 0)];
    dir.write("in.jsonl", format_commands(&commands));
    dir.eddy("run job.toml --set sources.in.follow=false --set limits.plugin_output=2MiB").ok();
    assert_eq!(dir.json("out.jsonl")[1]["values"], json!(["1", "1", "1", "1"]));
    let causes: Vec<_> = dir.json("errors.jsonl").iter().map(|error| error["cause"].clone()).collect();
    let expected = [
        "collection `seen`: the writes of one record exceed the limit of 2 MiB (limits.plugin_output)",
        "collection `history`: a value of 1048579 bytes exceeds the limit of 1048576 bytes",
    ];
    assert_eq!(causes, expected);
}

#[test]
fn idle_entries_expire_with_no_further_input() {
    let dir = Dir::with_job(CATALOG);
    dir.write("in.jsonl", format_commands(&[("add", "a", 1), ("fill", "", 100)]));
    dir.eddy("run job.toml --set sources.in.follow=false --set steps.catalog.state.ttl=1h").ok();
    assert_eq!(read_saved_entries(&dir, "seen").len(), 100);

    dir.write("job.toml", CATALOG.replace("\"p.catalog\"", "\"p.catalog\", state.ttl = \"50ms\""));
    dir.write("in.jsonl", format_commands(&[("add", "a", 1)]));
    let mut running = dir.eddy("run job.toml --fresh").spawn();
    running.until("the row is written", |_| dir.count_lines("out.jsonl") == 1);
    running.stop().ok();
    let mut running = dir.eddy("run job.toml").spawn();
    running.until("the entries have expired", |_| dir.eddy("state list job.toml").ok().stdout.is_empty());
    dir.append("in.jsonl", format_commands(&[("count", "", 0)]));
    running.until("the counts are written", |_| dir.count_lines("out.jsonl") == 2);
    running.stop().ok();
    assert_eq!(dir.json("out.jsonl")[1]["values"], json!(["0", "0", "0", "0"]));
}

#[test]
fn collections_are_converted_renamed_or_dropped_on_upgrade() {
    let create_job = |function: &str, migration: &str| {
        format!(
            "plugins.p = '${{TEST_PLUGINS}}/migrations'
             sources.in = {{ type = 'stdin' }}
             steps.collections = {{ type = 'process', inputs = ['in'], function = 'p.{function}' }}
             sinks.out = {{ type = 'stdout', inputs = ['collections'] }}
             [checkpoint.migrate.collections]
             {migration}"
        )
    };
    let dir = Dir::with_job(&create_job("old_collections", ""));
    let run_payments = |amounts: &[u64]| {
        let mut running = dir.eddy("run job.toml").spawn();
        running.send(amounts.iter().map(|amount| format!("{{\"amount\":{amount}}}\n")).collect::<String>());
        running.until("all rows are written", |running| running.stdout().lines().count() == amounts.len());
        running.stop().ok().json()
    };
    assert_eq!(run_payments(&[7, 300, 7]), [1, 1, 2]);

    let assert_rejected = |function, migration, cause| {
        assert_rejected(dir.write("job.toml", create_job(function, migration)), "run job.toml").says(cause);
    };
    assert_rejected(
        "signed_collections",
        "",
        "`stats` has changed from map from u32 to OldStats { n: u64 } to set of u32",
    );
    assert_rejected("signed_collections", "drop = ['stats']", "`seen` has changed from set of u64 to set of i64");
    assert_rejected("new_collections", "drop = ['seen', 'amounts']", "the data in `stats.n` would be lost");
    assert_rejected("new_collections", "drop = ['stats.n', 'amounts']", "no longer has the collection `seen`");

    // The rules have no effect once they have been applied.
    dir.write(
        "job.toml",
        create_job("new_collections", "drop = ['seen']\nrename = { amounts = 'history', 'stats.n' = 'count' }"),
    );
    assert_eq!([run_payments(&[7]), run_payments(&[300])], [[3], [2]]);
    assert_eq!(
        read_saved_entries(&dir, "stats"),
        [(7, 3), (300, 2)].map(|(key, count)| create_entry(key, json!({ "count": count })))
    );
    assert_eq!(
        read_saved_entries(&dir, "history"),
        [7.0, 300.0, 7.0, 7.0, 300.0].map(|amount| json!({ "value": amount }))
    );
    assert_eq!(dir.eddy("state list job.toml").ok().json().len(), 7);
}

#[test]
fn plugin_run_and_test_keep_entries_between_records() {
    let dir = Dir::with_job(CATALOG);
    let input = format_commands(&[("add", "a", 1), ("add", "error", 2), ("add", "panic", 3), ("dump", "", 0)])
        + "{\"key\":\"other\",\"op\":\"dump\"}\n";
    let expected =
        [json!(["1", "1"]), json!(["a=1", "a/1=1", "1", "a"]), json!([])].map(|values| json!({ "values": values }));
    let plugin = repo().join("tests/plugins/conformance");
    assert_eq!(dir.eddy("plugin run --key key").arg(&plugin).arg("catalog").feed(&input).exits(1).json(), expected);
    assert!(dir.eddy("plugin inspect").arg(&plugin).ok().stdout.contains("collection seen: set of i64"));

    let output = expected.map(|row| format!("{row}\n")).concat();
    let case = format!(
        "[[case]]\nname = 'entries'\npartial = true\ninputs.in = '''\n{input}'''\noutputs.out = '''\n{output}'''"
    );
    dir.write("job.test.toml", case + "\noutputs.rejects = '''\n{\"node\":\"catalog\"}\n{\"node\":\"catalog\"}\n'''");
    dir.eddy("test job.toml").ok();
}

#[test]
fn misuse_of_the_import_fails_only_its_record() {
    let dir = Dir::with_job(
        "plugins.faulty = '${TEST_PLUGINS}/faulty'
         limits.plugin_time = '300ms'
         sources.in = { type = 'file', path = 'in.jsonl' }
         steps.misuse = { type = 'process', inputs = ['in'], function = 'faulty.misuse_entries' }
         steps.count = { type = 'convert', inputs = ['misuse'], function = 'faulty.count_entries' }
         sinks.out = { type = 'file', inputs = ['misuse', 'count'], path = 'out.jsonl' }
         sinks.rejects = { type = 'file', inputs = ['misuse.errors', 'count.errors'], path = 'errors.jsonl' }",
    );
    dir.write("in.jsonl", (0..10).map(|seq| format!("{{\"seq\":{seq}}}\n")).collect::<String>())
        .eddy("run job.toml")
        .ok();
    assert_eq!(dir.json("out.jsonl"), [json!({ "seq": 0, "count": 1 }), json!({ "seq": 9, "count": 2 })]);
    let expected_causes = [
        "in a call that has no collections",
        "row 4294967295, which is out of range",
        "collection 1, which it does not declare",
        "collection `members`: the key is not a valid u64",
        "a set takes no value",
        "from 1 to 1024, but is 0",
        "from 1 to 1024, but is 1025",
        "a key of 4098 bytes",
        "limits.plugin_time",
        "in a call that has no collections",
    ];
    let errors = dir.json("errors.jsonl");
    assert_eq!(errors.len(), expected_causes.len());
    for (error, expected) in errors.iter().zip(expected_causes) {
        assert!(error["cause"].as_str().unwrap().contains(expected), "expected {expected:?} in {error}");
    }
}

#[test]
fn invalid_collections_in_a_manifest_are_rejected() {
    let create_set = |name: &str, key: Value| json!({ "name": name, "kind": "set", "key": key });
    let valid_set = create_set("a", json!("u8"));
    let cases = [
        ("process", json!([create_set("a", json!("f64"))]), "collection `a`: f64 cannot be a key"),
        ("process", json!([create_set("a", json!({ "option": "u8" }))]), "option<u8> cannot be a key"),
        ("process", json!([create_set("\0", json!("u8"))]), "no control character"),
        ("process", json!([{ "name": "a", "kind": "map", "key": "u8" }]), "a map needs `key` and `value`"),
        ("process", json!([valid_set, valid_set]), "two collections are named `a`"),
        ("process", (0..65).map(|index| create_set(&index.to_string(), json!("u8"))).collect(), "more than 64"),
        ("aggregate", json!([valid_set]), "only a process function"),
    ];
    for (role, collections, expected) in cases {
        let port = json!({ "encoding": "json" });
        let function = json!({ "name": "f", "role": role, "input": port, "state": port, "collections": collections });
        let error = Manifest::parse(&json!({ "functions": [function] }).to_string()).unwrap_err();
        assert!(error.contains(expected), "expected {expected:?} in {error}");
    }
}
