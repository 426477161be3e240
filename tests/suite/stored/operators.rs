//! Keyed and broadcast state, timers, windows, feedback queues and pending lookups.

use serde_json::{Value, json};

use super::fixture::Fixture;
use super::format_rows;
use crate::lookups::mock::{Act, Mock};

/// JSON Lines from tuples of `id`, `n` and an event time in Unix seconds.
fn format_events(events: &[(&str, i64, i64)]) -> String {
    events.iter().map(|(id, n, seconds)| format!("{}\n", json!({ "id": id, "n": n, "t": seconds }))).collect()
}

/// Runs the job until its sink `input.jsonl` has all of `input`, and stops it.
fn run_and_stop(fixture: &Fixture, input: &str) {
    let mut job = fixture.eddy("run job.toml").spawn();
    job.send(input);
    fixture.wait_for_lines(&mut job, "input.jsonl", input.lines().count());
    job.stop().ok();
}

/// Formats each result of `collect` as `KEY START..END SUM`, with times in Unix seconds.
pub fn summarize_windows(results: &[Value]) -> Vec<String> {
    let format_time =
        |time: &Value| time.as_str().map(|text| text.parse::<jiff::Timestamp>().unwrap().as_second().to_string());
    let summarize = |result: &Value| {
        let [start, end] = ["start", "end"].map(|field| format_time(&result[field]).unwrap_or_default());
        format!("{} {start}..{end} {}", result["key"].as_str().unwrap(), result["sum"])
    };
    results.iter().map(summarize).collect()
}

#[test]
fn stopped_job_resumes_keyed_state_and_window() {
    let fixture = Fixture::restore("format-1/stopped-job");
    let output = fixture.eddy("run job.toml").feed("{\"id\":7,\"t\":12,\"laps\":0}\n").ok().says("resuming");
    assert_eq!(output.stdout, "{\"count\":3}\n");
    assert_eq!(fixture.eddy("state get job.toml count 7").ok().json()[0]["state"]["visits"], 7);
}

#[test]
#[ignore = "captures a fixture"]
fn capture_windows() {
    let fixture = Fixture::start_capture(
        r#"
        checkpoint.dir = "state"
        plugins.kit = "conformance.wasm"
        sources.events = { type = "stdin", key = "id", time = { field = "t", format = "unix-s", out_of_order = "2s" } }
        steps.tumbling = { type = "window", inputs = ["events"], function = "kit.collect", tumbling = "10s" }
        steps.sliding = { type = "window", inputs = ["events"], function = "kit.collect", sliding = { size = "20s", slide = "10s" } }
        steps.session = { type = "window", inputs = ["events"], function = "kit.collect", session = "12s" }
        steps.count = { type = "window", inputs = ["events"], function = "kit.collect", count = 2 }
        sinks.input = { type = "file", inputs = ["events"], path = "input.jsonl" }
        sinks.tumbling_out = { type = "file", inputs = ["tumbling"], path = "tumbling.jsonl" }
        sinks.sliding_out = { type = "file", inputs = ["sliding"], path = "sliding.jsonl" }
        sinks.session_out = { type = "file", inputs = ["session"], path = "session.jsonl" }
        sinks.count_out = { type = "file", inputs = ["count"], path = "count.jsonl" }
        sinks.late = { type = "file", inputs = ["tumbling.late", "sliding.late", "session.late"], path = "late.jsonl" }
        "#,
    )
    .with_plugin("conformance");
    run_and_stop(&fixture, &format_events(&[("a", 1, 1), ("a", 2, 32), ("b", 4, 35), ("a", 8, 43)]));
    fixture.save("windows");
}

#[test]
fn open_windows_of_each_kind_resume_and_closed_windows_stay_closed() {
    let fixture = Fixture::restore("format-1/windows").with_plugin("conformance");
    let late_event = format_events(&[("a", 16, 3)]);
    fixture.eddy("run job.toml").feed(late_event.clone() + &format_events(&[("a", 32, 44), ("b", 64, 45)])).ok();
    let read_windows = |path| summarize_windows(&fixture.dir.json(path));
    assert_eq!(read_windows("tumbling.jsonl"), ["a 0..10 1", "a 30..40 2", "b 30..40 4", "a 40..50 40", "b 40..50 64"]);
    assert_eq!(
        read_windows("sliding.jsonl"),
        [
            "a -10..10 1",
            "a 0..20 1",
            "a 20..40 2",
            "b 20..40 4",
            "a 30..50 42",
            "b 30..50 68",
            "a 40..60 40",
            "b 40..60 64"
        ]
    );
    assert_eq!(read_windows("session.jsonl"), ["a 1..13 1", "a 32..56 42", "b 35..57 68"]);
    assert_eq!(read_windows("count.jsonl"), ["a 1..32 3", "a 3..43 24", "b 35..45 68", "a 44..44 32"]);
    assert_eq!(fixture.dir.read("late.jsonl"), late_event.repeat(3));
}

#[test]
#[ignore = "captures a fixture"]
fn capture_timers() {
    let mut fixture = Fixture::start_capture(
        r#"
        checkpoint.dir = "state"
        plugins.kit = "conformance.wasm"
        sources.events = { type = "stdin", key = "id", time = { field = "t", format = "unix-s" } }
        steps.event_time = { type = "process", inputs = ["events"], function = "kit.alarm" }
        steps.wall_clock = { type = "process", inputs = ["events"], function = "kit.alarm", config.wall = true }
        sinks.input = { type = "file", inputs = ["events"], path = "input.jsonl" }
        sinks.event_time_out = { type = "file", inputs = ["event_time"], path = "event-time.jsonl" }
        sinks.wall_clock_out = { type = "file", inputs = ["wall_clock"], path = "wall-clock.jsonl" }
        "#,
    )
    .with_plugin("conformance");
    // `n` is the timer's delay in milliseconds.
    run_and_stop(&fixture, &format_events(&[("a", 10_000, 1), ("b", 12_000, 2)]));
    assert_eq!(fixture.dir.read("event-time.jsonl") + &fixture.dir.read("wall-clock.jsonl"), "");
    let keys = fixture.eddy("state list job.toml wall_clock").ok().json();
    fixture.set_metadata("deadlines", keys.iter().map(|key| &key["state"]["due"]).collect::<Vec<_>>());
    fixture.save("timers");
}

#[test]
fn event_time_and_wall_clock_timers_fire_after_restore() {
    let fixture = Fixture::restore("format-1/timers").with_plugin("conformance");
    let mut job = fixture.eddy("run job.toml").spawn();
    fixture.wait_for_lines(&mut job, "wall-clock.jsonl", 2);
    // This cancels the stored event-time timer of `b`, and advances the watermark past that of `a`.
    job.send(format_events(&[("b", 3_600_000, 12)]));
    job.finish().ok();
    let [first_deadline, second_deadline]: [String; 2] = fixture.get_metadata("deadlines");
    let timer = |key: &str, at: &str, wall: bool| json!({ "key": key, "at": at, "wall": wall });
    assert_eq!(
        fixture.dir.json("wall-clock.jsonl"),
        [timer("a", &first_deadline, true), timer("b", &second_deadline, true)]
    );
    assert_eq!(
        fixture.dir.json("event-time.jsonl"),
        [timer("a", "1970-01-01T00:00:11Z", false), timer("b", "1970-01-01T01:00:12Z", false)]
    );
}

#[test]
#[ignore = "captures a fixture"]
fn capture_broadcast_state() {
    let fixture = Fixture::start_capture(
        r#"
        checkpoint.dir = "state"
        plugins.kit = "conformance.wasm"
        sources.events = { type = "stdin", key = "id" }
        sources.bonuses = { type = "file", path = "bonuses.jsonl" }
        sinks.input = { type = "file", inputs = ["events"], path = "input.jsonl" }
        sinks.out = { type = "file", inputs = ["total"], path = "out.jsonl" }
        [steps.total]
        type = "process"
        inputs = ["events"]
        function = "kit.total"
        controls = [{ from = "bonuses", handler = "bonus" }]
        state.ttl = "36500d"
        "#,
    )
    .with_plugin("conformance");
    fixture.dir.write("bonuses.jsonl", format_rows(100..101));
    run_and_stop(&fixture, &format_events(&[("a", 1, 0), ("b", 2, 0)]));
    fixture.save("broadcast-state");
}

#[test]
fn broadcast_state_and_keyed_state_with_ttl_resume() {
    let fixture = Fixture::restore("format-1/broadcast-state").with_plugin("conformance");
    fixture.dir.append("bonuses.jsonl", format_rows(1000..1001));
    fixture.eddy("run job.toml").feed(format_events(&[("a", 4, 0), ("c", 8, 0)])).ok();
    let expected = [("a", 101), ("b", 102), ("a", 1105), ("c", 1108)];
    assert_eq!(fixture.dir.json("out.jsonl"), expected.map(|(key, sum)| json!({ "key": key, "sum": sum })));
}

const ROUND_COUNT: u64 = 1000;

fn get_visit_counts(fixture: &Fixture) -> Vec<u64> {
    let keys = fixture.eddy("state list job.toml").run().json();
    keys.iter().map(|key| key["state"]["visits"].as_u64().unwrap()).collect()
}

#[test]
#[ignore = "captures a fixture"]
fn capture_feedback_queue() {
    let fixture = Fixture::start_capture(
        r#"
        checkpoint = { dir = "state", interval = "10ms" }
        plugins.graphs = "graphs.wasm"
        sources.tokens = { type = "stdin", key = "id" }
        steps.count = { type = "process", inputs = ["tokens"], function = "graphs.counter" }
        steps.finished = { type = "convert", inputs = ["count"], function = "graphs.finished" }
        sinks.out = { type = "file", inputs = ["finished"], path = "out.jsonl" }
        [feedback.round]
        from = "count"
        when = "graphs.has_laps"
        convert = "graphs.lap"
        to = "count"
        delivery = "eventual"
        max_rounds = 1000
        "#,
    )
    .with_plugin("graphs");
    let mut job = fixture.eddy("run job.toml").spawn();
    job.send([1, 2].map(|id| format!("{}\n", json!({ "id": id, "laps": ROUND_COUNT }))).concat());
    job.until("a segment is written", |_| fixture.read_files().keys().any(|path| path.starts_with("state/state.")));
    job.until("the keys are checkpointed", |_| get_visit_counts(&fixture).len() == 2);
    job.kill();
    assert!(get_visit_counts(&fixture).iter().all(|&count| count < ROUND_COUNT), "the queue drained before the kill");
    fixture.save("feedback-queue");
}

#[test]
fn eventual_feedback_queue_resumes() {
    let fixture = Fixture::restore("format-1/feedback-queue").with_plugin("graphs");
    fixture.eddy("run job.toml").ok();
    assert_eq!(fixture.dir.json("out.jsonl"), [1, 2].map(|id| json!({ "id": id, "laps": 0, "copies": 1 })));
    assert_eq!(get_visit_counts(&fixture), [ROUND_COUNT + 1; 2]);
}

#[test]
#[ignore = "captures a fixture"]
fn capture_pending_lookups() {
    let fixture = Fixture::start_capture(
        r#"
        checkpoint = { dir = "state", interval = "50ms" }
        plugins.kit = "conformance.wasm"
        sources.rows = { type = "stdin", key = "id" }
        steps.fetch = { type = "lookup", inputs = ["rows"], function = "kit.fetch", timeout = "1h", http.url = "${URL}" }
        sinks.out = { type = "file", inputs = ["fetch"], path = "out.jsonl" }
        "#,
    )
    .with_plugin("conformance");
    // Row 0 completes, row 1 waits for its second response, row 2 waits behind it, and row 3 has no response.
    let service = Mock::new(|request| match request.path.as_str() {
        "/items/row-0" | "/items/row-2" => Act::answer(200, r#"{"label":"captured"}"#),
        "/items/row-1" => Act::answer(200, r#"{"label":"","next":"second"}"#),
        _ => Act::never(),
    });
    let mut job = fixture.eddy("run job.toml").env("URL", &service.url).spawn();
    job.send(format_rows(0..3));
    job.until("4 requests are sent", |_| service.requests() == 4);
    fixture.wait_for_lines(&mut job, "out.jsonl", 1);
    job.send(format_rows(3..4));
    fixture.wait_until_stored(&mut job, "state/head", "row-3");
    job.kill();
    fixture.save("pending-lookups");
}

#[test]
fn pending_lookups_are_requested_again_in_order() {
    let fixture = Fixture::restore("format-1/pending-lookups").with_plugin("conformance");
    let service = Mock::new(|request| match request.path.as_str() {
        "/items/row-1" => Act::answer(200, r#"{"label":"","next":"second"}"#),
        "/items/row-2" => Act::answer(200, r#"{"label":"captured"}"#),
        _ => Act::answer(200, r#"{"label":"resumed"}"#),
    });
    fixture.eddy("run job.toml").env("URL", &service.url).feed(format_rows(4..5)).ok();
    let expected = [(0, "captured", 1), (1, "resumed", 2), (2, "captured", 1), (3, "resumed", 1), (4, "resumed", 1)];
    assert_eq!(
        fixture.dir.json("out.jsonl"),
        expected.map(|(n, label, hops)| json!({ "id": format!("row-{n}"), "label": label, "hops": hops }))
    );
}
