//! Loops, control streams and the shapes of graphs.

use serde_json::{Value, json};

use crate::harness::{Dir, readings, regulated, repo};

/// Reads `in.jsonl`, and writes `out.jsonl`.
pub const REGULATOR: &str = r#"
name = "regulator"

[plugins]
regulator = "${PLUGINS}/regulator"

[sources.readings]
type = "file"
path = "in.jsonl"
key = "id"

[steps.adjust]
type = "process"
inputs = ["readings"]
function = "regulator.adjust"

[feedback.band]
from = "adjust"
when = { function = "regulator.out_of_band", config = { low = 40.0, high = 100.0 } }
convert = { function = "regulator.to_control", config = { high = 100.0 } }
to = "adjust"

[sinks.out]
type = "file"
inputs = ["adjust"]
path = "out.jsonl"
"#;

/// Tokens go round as many `laps` as they say, and each lap makes `copies` of them.
pub const CIRCLE: &str = r#"
plugins.graphs = "${TEST_PLUGINS}/graphs"
sources.tokens = { type = "file", path = "in.jsonl", key = "id" }
steps.count = { type = "process", inputs = ["tokens"], function = "graphs.counter" }
steps.done = { type = "convert", inputs = ["count"], function = "graphs.finished" }
feedback.round = { from = "count", when = "graphs.has_laps", convert = "graphs.lap", to = "count" }
sinks.out = { type = "file", inputs = ["done"], path = "out.jsonl" }
"#;

const DELIVERIES: [&str; 2] = ["next-record", "eventual"];

pub fn tokens(count: usize, laps: u32, copies: u32) -> String {
    (0..count).map(|id| format!("{}\n", json!({ "id": id, "laps": laps, "copies": copies }))).collect()
}

pub fn read_node_metric(dir: &Dir, node: &str, name: &str) -> Value {
    let report: Value = serde_json::from_str(&dir.read("report.json")).unwrap();
    report["nodes"].as_array().unwrap().iter().find(|found| found["name"] == node).unwrap()[name].clone()
}

pub fn column(rows: &[Value], field: &str) -> Value {
    rows.iter().map(|row| row[field].clone()).collect()
}

#[test]
fn the_loop_is_exact_for_any_keys_workers_and_batches() {
    for keys in [1, 7, 2000] {
        let (dir, input) = (Dir::with_job(REGULATOR), readings(4000, keys, 1));
        dir.write("in.jsonl", &input).eddy("run job.toml").ok();
        assert_eq!(dir.json("out.jsonl"), regulated(&input));
        let bytes = dir.read("out.jsonl");
        let is_out_of_band = |row: &&Value| {
            let (value, factor) = (row["value"].as_f64().unwrap(), row["factor"].as_f64().unwrap());
            value > 100.0 || (value < 40.0 && factor < 1.0)
        };
        let controls = regulated(&input).iter().filter(is_out_of_band).count();
        for (workers, batch) in [(1, 1), (2, 2), (5, 1), (5, 37), (1, 100_000), (2, 1000)] {
            dir.eddy(&format!("run job.toml --fresh --workers {workers} --batch-size {batch} --report report.json"))
                .ok();
            assert_eq!(read_node_metric(&dir, "band", "out"), json!(controls));
            assert!(dir.read("out.jsonl") == bytes, "{keys} keys, {workers} workers, batches of {batch}");
        }
    }
}

fn on_stdio(job: &str) -> String {
    let job = job.replace("type = \"file\"\npath = \"in.jsonl\"\nkey = \"id\"", "type = \"stdin\"");
    job.replace("type = \"file\"", "type = \"stdout\"").replace("path = \"out.jsonl\"", "")
}

fn reading(id: &str, value: f64) -> String {
    format!("{}\n", json!({ "id": id, "seq": 0, "value": value }))
}

#[test]
fn with_no_key_a_control_is_global_and_a_record_comes_out_at_once() {
    let dir = Dir::with_job(&on_stdio(REGULATOR));
    let mut running = dir.eddy("run job.toml --report report.json").spawn();
    running.send(reading("a", 50.0));
    running.until("the first record is out", |running| running.stdout().lines().count() == 1);
    running.send(reading("b", 150.0) + &reading("c", 80.0));
    let ran = running.finish().ok().says("finished: 3 records");
    assert_eq!(column(&ran.json(), "value"), json!([50.0, 150.0, 72.0]));
    assert_eq!(
        (read_node_metric(&dir, "adjust", "controls"), read_node_metric(&dir, "out", "out")),
        (json!(1), json!(3))
    );
    assert!(!dir.path(".eddy").exists(), "a filter keeps no checkpoints");
}

#[test]
fn the_thermostat_example_cools_a_hot_room() {
    let rows = Dir::new().eddy("run").arg(repo().join("examples/thermostat/job.toml")).ok().json();
    let hottest = |field| rows.iter().map(|row| row[field].as_f64().unwrap()).fold(f64::MIN, f64::max);
    assert!(hottest("temperature") < hottest("uncooled") - 3.0);
}

#[test]
fn a_loop_iterates_until_it_drains_with_the_smallest_queue_or_names_its_limit() {
    for delivery in DELIVERIES {
        let dir = Dir::with_job(CIRCLE);
        dir.write("in.jsonl", tokens(3, 12, 2));
        let run = |settings: &str| {
            dir.eddy(&format!("run job.toml --fresh --set feedback.round.delivery={delivery} {settings}")).run()
        };
        run("--set sinks.out.buffer.max_rows=1").ok();
        assert_eq!(dir.count_lines("out.jsonl"), 3 * 4096);
        run("--set feedback.round.capacity=1").exits(1).says("the loop `round` overfilled its queue");

        // New input waits for capacity, and does not count as the loop's own doing.
        dir.write("in.jsonl", tokens(500, 1, 3));
        run("--set feedback.round.capacity=1").ok();
        assert_eq!(dir.count_lines("out.jsonl"), 1500);
    }
}

#[test]
fn a_full_queue_drops_what_it_is_told_to_and_counts_it() {
    for delivery in DELIVERIES {
        // Three laps of threes: 3 controls, then 9 cut to `kept`, then three times that, cut again.
        for (on_full, kept) in [("keep-latest", 1), ("drop-oldest", 2)] {
            let dir = Dir::with_job(CIRCLE);
            let settings = format!("--set feedback.round.delivery={delivery} --set feedback.round.on_full={on_full}");
            dir.write("in.jsonl", tokens(1, 3, 3));
            dir.eddy(&format!("run job.toml --report report.json --set feedback.round.capacity=2 {settings}"))
                .ok()
                .says("has dropped");
            assert_eq!(dir.count_lines("out.jsonl"), kept);
            assert_eq!(read_node_metric(&dir, "round", "dropped"), json!(9 - kept + 3 * kept - kept));
        }
    }
}

#[test]
fn a_hot_key_overfills_its_queue_in_the_same_places_whatever_the_batch() {
    let dir = Dir::with_job(&CIRCLE.replace(r#", key = "id""#, ""));
    dir.write("in.jsonl", [tokens(500, 1, 1), tokens(1, 2, 50)].concat().repeat(8));
    let run = |batch: usize| {
        let settings = "--set feedback.round.capacity=1000 --set feedback.round.on_full=drop-oldest";
        dir.eddy(&format!("run job.toml --fresh --report report.json --batch-size {batch} {settings}")).ok();
        (dir.read("out.jsonl"), read_node_metric(&dir, "round", "out"), read_node_metric(&dir, "round", "dropped"))
    };
    let one_by_one = run(1);
    assert_eq!(one_by_one.2, json!(8 * 1500));
    assert!(run(5000) == one_by_one);
}

#[test]
fn a_record_that_passes_max_rounds_is_an_error_and_its_outputs_stand() {
    for delivery in DELIVERIES {
        let dir = Dir::with_job(&format!(
            "{CIRCLE}sinks.all = {{ type = 'file', inputs = ['count', 'round.errors'], path = 'all.jsonl' }}"
        ));
        dir.write("in.jsonl", tokens(1, 10, 1));
        dir.eddy(&format!("run job.toml --set feedback.round.max_rounds=3 --set feedback.round.delivery={delivery}"))
            .ok();
        let rows = dir.json("all.jsonl");
        assert_eq!(column(&rows, "laps"), json!([10, 9, 8, 7, null]));
        assert_eq!((&rows[4]["node"], &rows[4]["payload"]["laps"]), (&json!("round"), &json!(7)));
        assert!(rows[4]["cause"].as_str().unwrap().contains("max_rounds"));
    }
}

fn items(items: &[(&str, i64)]) -> String {
    items.iter().map(|(id, n)| format!("{}\n", json!({ "id": id, "n": n }))).collect()
}

#[test]
fn control_streams_go_before_data_each_to_its_own_handler() {
    let dir = Dir::with_job(
        r#"
        plugins.c = "${TEST_PLUGINS}/conformance"
        sources.data = { type = "file", path = "data.jsonl", key = "id" }
        sources.sets = { type = "file", path = "sets.jsonl", key = "id" }
        sources.bonuses = { type = "file", path = "bonuses.csv" }
        sinks.out = { type = "stdout", inputs = ["total"] }

        [steps.total]
        type = "process"
        inputs = ["data"]
        function = "c.total"
        controls = [{ from = "sets", handler = "set" }, { from = "bonuses", broadcast = true }]
        "#,
    );
    dir.write("data.jsonl", items(&[("a", 1), ("b", 2), ("a", 3)])).write("sets.jsonl", items(&[("a", 100)]));
    dir.write("bonuses.csv", "id,n\nx,1000\ny,5000\n");
    for workers in [1, 4] {
        let rows = dir.eddy(&format!("run job.toml --workers {workers}")).ok().json();
        assert_eq!(column(&rows, "sum"), json!([6101, 6002, 6104]));
    }
}

#[test]
fn an_eventual_loop_broadcasts_to_every_key() {
    let dir = Dir::with_job(
        r#"
        plugins.c = "${TEST_PLUGINS}/conformance"
        sources.data = { type = "stdin", key = "id" }
        steps.total = { type = "process", inputs = ["data"], function = "c.total" }
        sinks.out = { type = "stdout", inputs = ["total"] }

        [feedback.all]
        from = "data"
        when = { function = "c.at_least", config.limit = 100 }
        to = "total"
        delivery = "eventual"
        broadcast = true
        "#,
    );
    let mut running = dir.eddy("run job.toml --workers 3").spawn();
    running.send(items(&[("a", 100)]));
    running.until("the first record is out", |running| !running.stdout().is_empty());
    running.send(items(&[("b", 1), ("c", 2), ("d", 3)]));
    assert_eq!(column(&running.finish().ok().json(), "sum"), json!([100, 101, 102, 103]));
}

#[test]
fn steps_fan_out_route_rekey_and_fan_in() {
    let dir = Dir::with_job(
        r#"
        plugins.c = "${TEST_PLUGINS}/conformance"
        sources.data = { type = "file", path = "in.jsonl" }
        steps.route = { type = "convert", inputs = ["data"], function = "c.route" }
        steps.tens = { type = "convert", inputs = ["route"], function = "c.scale", config.factor = 10 }
        steps.total = { type = "process", inputs = ["tens", "route"], function = "c.total", key = "id" }
        sinks.sums = { type = "file", inputs = ["total"], path = "sums.csv" }
        sinks.negatives = { type = "file", inputs = ["route.negative"], path = "negatives.txt" }
        sinks.copy = { type = "file", inputs = ["data"], path = "copy.jsonl" }
        "#,
    );
    let input = items(&[("a", 1), ("b", -1), ("b", 2), ("c", 0)]) + "{\"id\":\"a\",\"n\":3,\"extra\":1.50}\n";
    dir.write("in.jsonl", &input).eddy("run job.toml").ok();
    assert_eq!(dir.read("sums.csv"), "key,sum\na,10\na,11\nb,20\nb,22\na,41\na,44\n");
    assert_eq!((dir.read("negatives.txt"), dir.read("copy.jsonl")), ("b\n".to_owned(), input));
}

#[test]
fn a_job_needs_no_plugin_and_ends_quietly_when_its_reader_does() {
    let dir = Dir::with_job(
        "sources.in = { type = 'file', path = 'in.jsonl' }\nsinks.out = { type = 'stdout', inputs = ['in'], format = 'csv' }",
    );
    dir.write("in.jsonl", readings(50_000, 1, 1));
    let script = format!("set -o pipefail; '{}' run job.toml | head -n 1", env!("CARGO_BIN_EXE_eddy"));
    let output = std::process::Command::new("bash").args(["-c", &script]).current_dir(dir.path("")).output().unwrap();
    assert_eq!(
        (output.status.code(), &output.stdout[..], &output.stderr[..]),
        (Some(0), &b"id,seq,ts,value,unit\n"[..], &b""[..])
    );
}
