use serde_json::json;

use super::{assert_causes, create_source_job, start_subscribed, wait_for_lines};
use crate::buffers::numbered::{numbers, rows};
use crate::harness::Dir;
use crate::services::mosquitto::Mosquitto;

#[test]
fn wildcards_select_topics_and_records_carry_topic_and_arrival_time() {
    let broker = Mosquitto::start();
    let dir = Dir::with_job(&format!(
        r#"
        sources.in = {{ type = "mqtt", url = "{}", topics = ["a/+/x", "$share/group/b/#"], time = {{}} }}
        sinks.out = {{ type = "file", inputs = ["fields"], path = "out.jsonl" }}
        [steps.fields]
        type = "convert"
        inputs = ["in"]
        select = """n, record_key() as topic, record_headers() as headers,
            record_time() > timestamp '2020-01-01 00:00:00' as has_time""""#,
        broker.get_url()
    ));
    broker.publish_with("a/0/x", &["-r", "-m", r#"{"n":0}"#], &[]);
    let mut running = start_subscribed(&dir, "");
    wait_for_lines(&mut running, &dir, "out.jsonl", 1);
    broker.publish("a/1/y", r#"{"n":-1}"#);
    broker.publish("a/kühler/x", "{\n  \"n\": 1\n}");
    broker.publish_with("b/c/d", &["-q", "2", "-m", r#"{"n":2}"#], &[]);
    wait_for_lines(&mut running, &dir, "out.jsonl", 3);
    broker.publish_with("b", &["-q", "0", "-m", r#"{"n":3}"#], &[]);
    wait_for_lines(&mut running, &dir, "out.jsonl", 4);
    running.stop().ok();
    let mut expected: Vec<_> = (0..)
        .zip(["a/0/x", "a/kühler/x", "b/c/d", "b"])
        .map(|(n, topic)| json!({ "n": n, "topic": topic, "headers": { "topic": topic }, "has_time": true }))
        .collect();
    expected[0]["headers"]["retained"] = json!("true");
    assert_eq!(dir.json("out.jsonl"), expected);

    let mut running = start_subscribed(&dir, "--set sources.in.retained=false");
    broker.publish("b", r#"{"n":4}"#);
    wait_for_lines(&mut running, &dir, "out.jsonl", 5);
    running.stop().ok();
    assert_eq!(numbers(&dir.json("out.jsonl")), [0, 1, 2, 3, 4]);

    let cases = "[[case]]\nname = 'key'\npartial = true\noutputs.out = '{\"topic\":\"b\"}'\n\
                 inputs.in.messages = [{ key = 'b', value = '{}', time = '2026-01-01T00:00:00Z' }]";
    dir.write("job.test.toml", cases).eddy("test job.toml").ok();
}

#[test]
fn malformed_and_oversized_messages_are_error_records_and_are_acknowledged() {
    let broker = Mosquitto::start();
    let dir = create_source_job(&broker.get_url(), "max_message = 100");
    let mut running = start_subscribed(&dir, "");
    let pad_row = |n: i64, size: usize| format!("{{\"n\":{n}}}{}", " ".repeat(size - 7));
    // The source truncates a packet from a payload of 65,634 bytes on this topic.
    for (n, size) in (0..).zip([100, 101, 65_633, 65_634, 3_000_000, 100]) {
        broker.publish_with("in/a", &["-s"], pad_row(n, size).as_bytes());
    }
    broker.publish_with("in/a", &["-s"], b"\xff\x00");
    broker.publish("in/a", "{\"n\":");
    wait_for_lines(&mut running, &dir, "errors.jsonl", 6);
    running.stop().ok();

    let mut running = start_subscribed(&dir, "");
    broker.publish_lines("in/a", &rows(6..7));
    wait_for_lines(&mut running, &dir, "out.jsonl", 3);
    running.stop().ok();
    assert_eq!(numbers(&dir.json("out.jsonl")), [0, 5, 6]);
    assert_causes(&dir, &["has 101 bytes", "has 65633 bytes", "has 65634 bytes", "has 3000000 bytes", "", ""]);
}

#[test]
fn session_queues_messages_between_runs_and_clean_stops_duplicate_none() {
    let broker = Mosquitto::start();
    let dir = create_source_job(&broker.get_url(), "");
    start_subscribed(&dir, "").stop().ok();
    broker.publish_lines("in/a", &rows(0..3000));
    // Each run stops while the broker is still sending its queue.
    for _ in 0..5 {
        start_subscribed(&dir, "").stop().ok();
    }
    let mut running = start_subscribed(&dir, "");
    wait_for_lines(&mut running, &dir, "out.jsonl", 3000);
    running.stop().ok();

    broker.publish_lines("in/a", &rows(-1..0));
    let mut running = start_subscribed(&dir, r#"--set sources.in.topics=["in/b"]"#);
    broker.publish_lines("in/b", &rows(3000..3001));
    wait_for_lines(&mut running, &dir, "out.jsonl", 3001);
    running.stop().ok().says("a subscription that is not in `topics`");
    assert!(numbers(&dir.json("out.jsonl")).into_iter().eq(0..3001));
}

#[test]
fn savepoint_reads_acknowledged_messages_again_from_the_log() {
    let broker = Mosquitto::start();
    let dir = create_source_job(&broker.get_url(), "");
    let run_with_input = |flags: &str, input: std::ops::Range<i64>| {
        let mut running = start_subscribed(&dir, flags);
        broker.publish_lines("in/a", &rows(input.clone()));
        wait_for_lines(&mut running, &dir, "out.jsonl", input.end as usize);
        running.stop().ok();
    };
    run_with_input("", 0..3);
    dir.eddy("savepoint create job.toml first").ok();
    run_with_input("", 3..6);
    run_with_input("--from-savepoint first", 6..9);
    assert!(numbers(&dir.json("out.jsonl")).into_iter().eq(0..9));
}

#[test]
fn server_updates_under_load_lose_and_duplicate_nothing() {
    let broker = Mosquitto::start();
    let dir = create_source_job(&broker.get_url(), "");
    let eddy = |args: &str| dir.eddy(args).env("EDDY_DATA_DIR", dir.path("data"));
    let mut server = eddy("serve --listen 127.0.0.1:0 --allow .").spawn();
    server.until("it listens", |server| server.stderr().contains("listening on"));
    eddy("job submit job.toml").ok();
    server.until("the job has subscribed", |_| broker.read_log().contains("Sending SUBACK"));
    std::thread::scope(|scope| {
        scope.spawn(|| broker.publish_lines("in/a", &rows(0..5000)));
        for seconds in 10..14 {
            eddy(&format!("job update job.toml --set sources.in.keep_alive={seconds}s")).ok();
        }
    });
    wait_for_lines(&mut server, &dir, "out.jsonl", 5000);
    server.stop().ok();
    assert!(numbers(&dir.json("out.jsonl")).into_iter().eq(0..5000));
}
