use serde_json::json;

use super::{assert_causes, create_sink_job, start_subscribed};
use crate::harness::Dir;
use crate::services::mosquitto::Mosquitto;

#[test]
fn topic_is_computed_for_each_record_and_invalid_topics_are_error_records() {
    let broker = Mosquitto::start();
    let subscriber = broker.subscribe("#");
    let dir =
        create_sink_job(&broker.get_url(), "topic = \"{site}/unit-{replace(id, '}', '')}\"\nmax_message = '70KB'");
    let invalid_rows = [
        (json!({ "site": "a" }), "is null"),
        (json!({ "site": "", "id": "1" }), "`site` is empty"),
        (json!({ "site": "a/b", "id": "1" }), "`site` contains `/`"),
        (json!({ "site": "$SYS", "id": "1" }), "`site` begins with `$`"),
        (json!({ "site": "#", "id": "1" }), "contains a wildcard"),
        (json!({ "site": "a\n", "id": "1" }), "U+000A"),
        (json!({ "site": "a\u{ffff}", "id": "1" }), "U+FFFF"),
        (json!({ "site": "a".repeat(66_000), "id": "1" }), "longer than 65535 bytes"),
        (json!({ "site": "a", "id": "1", "padding": " ".repeat(70_000) }), "`max_message` is"),
    ];
    let valid_rows = [json!({ "site": 7, "id": "1}" }), json!({ "site": "küche", "id": "2" })];
    let all_rows = [&valid_rows[0]].into_iter().chain(invalid_rows.iter().map(|(row, _)| row)).chain([&valid_rows[1]]);
    dir.write("in.jsonl", all_rows.map(|row| format!("{row}\n")).collect::<String>()).eddy("run job.toml").ok();
    let expected = [format!("7/unit-1 {}", valid_rows[0]), format!("küche/unit-2 {}", valid_rows[1])];
    assert_eq!(subscriber.wait_for_messages(2), expected);
    assert_causes(&dir, &invalid_rows.map(|(_, cause)| cause));
}

#[test]
fn broker_accepts_every_topic_that_the_sink_accepts() {
    const ROW_COUNT: usize = 2000;
    let (broker, mut random) = (Mosquitto::start(), fastrand::Rng::with_seed(1));
    let dir = create_sink_job(&broker.get_url(), "topic.expression = 'topic'");
    let many_levels = "/".repeat(99);
    let parts =
        ["a", "/", "/", "+", "$", " ", "\0", "\u{7f}", "\u{9f}", "\u{a0}", "\u{fdd0}", "\u{1fffe}", &many_levels];
    let mut generate_row = || {
        let generate_part = |random: &mut fastrand::Rng| match random.usize(..=parts.len()) {
            index if index < parts.len() => parts[index].to_owned(),
            _ => random.char(..).to_string(),
        };
        let topic: String = (0..random.usize(..5)).map(|_| generate_part(&mut random)).collect();
        format!("{}\n", json!({ "topic": topic }))
    };
    dir.write("in.jsonl", (0..ROW_COUNT).map(|_| generate_row()).collect::<String>());
    let mut running = dir.eddy("run job.toml").spawn();
    running.until("it finishes", |running| {
        assert!(!running.stderr().contains("retrying"), "{}", running.stderr());
        broker.read_log().matches("Sending PUBACK").count() + dir.count_lines("errors.jsonl") == ROW_COUNT
    });
    running.wait().ok();
    assert!((ROW_COUNT / 10..ROW_COUNT * 9 / 10).contains(&dir.count_lines("errors.jsonl")));
}

#[test]
fn bridge_retains_payloads_and_an_empty_payload_clears_them() {
    let broker = Mosquitto::start();
    let dir = Dir::with_job(&format!(
        r#"
        sources.json = {{ type = "mqtt", url = "{url}", topics = ["json/#"] }}
        sources.text = {{ type = "mqtt", url = "{url}", topics = ["text/#"], format = "text" }}
        [sinks.out]
        type = "mqtt"
        inputs = ["json", "text"]
        url = "{url}"
        topic.expression = "'copy/' || record_key()"
        retain = true"#,
        url = broker.get_url()
    ));
    let (subscriber, mut running) = (broker.subscribe("copy/#"), start_subscribed(&dir, "--state-dir state"));
    super::wait_for_subscription_count(&mut running, 2);
    broker.publish("json/a", "[1]");
    broker.publish_with("json/a", &["-n"], &[]);
    subscriber.wait_for_messages(2);
    broker.publish("text/b/c", "not JSON");
    assert_eq!(subscriber.wait_for_messages(3), ["copy/json/a [1]", "copy/json/a ", "copy/text/b/c not JSON"]);
    running.stop().ok();
    let late_subscriber = broker.subscribe("copy/#");
    broker.publish("copy/end", "1");
    assert_eq!(late_subscriber.wait_for_messages(2), ["copy/text/b/c not JSON", "copy/end 1"]);
}
