//! Event times, feedback rounds and missing keys have the same meaning in a cluster as in a single process.

use serde_json::{Value, json};

use super::Cluster;
use crate::harness::{Running, json_lines};
use crate::services::kafka::{Kafka, Message};

const GRAPHS_PLUGIN: &str = "--set plugins.graphs=${TEST_PLUGINS}/graphs";
const COUNTER_STEP: &str = "[steps.last]\ntype = 'process'\ninputs = ['input']\nfunction = 'graphs.counter'\n";

fn create_error_sink(node: &str) -> String {
    format!("[sinks.rejects]\ntype = 'stdout'\ninputs = ['{node}.errors']\n")
}

fn create_token(key: &str, partition: i32, laps: u32) -> Message {
    Message { partition: Some(partition), ..Message::new(key, json!({ "id": 1, "laps": laps }).to_string()) }
}

fn wait_for_errors(member: &mut Running, error_count: usize) -> Vec<Value> {
    member.until("it has written the error records", |member| member.stdout().matches('\n').count() >= error_count);
    json_lines(&member.stdout())
}

/// Returns each key's visit count, once for each partition that has state for it.
fn list_visits(cluster: &Cluster) -> Vec<Value> {
    let state = cluster.eddy("state list job.toml").ok().json();
    state.iter().map(|entry| json!([entry["key"], entry["state"]["visits"]])).collect()
}

#[test]
fn internal_topic_preserves_event_times_and_headers() {
    let nodes = format!("time.field = 'at'\n{COUNTER_STEP}key = 'id'\n{}", create_error_sink("last"));
    let cluster = Cluster::new(Kafka::shared(), 1, &nodes);
    // The step fails on these values, and an error record shows the time and headers that it received.
    let create_message = |time: &str, header_name: &str| Message {
        headers: vec![(header_name.to_owned(), b"twelve bytes".to_vec())],
        ..Message::new("", json!({ "id": "a", "at": time }).to_string())
    };
    let cases = [
        ("1969-07-20T20:17:40.123456Z", "trace"),
        ("2024-01-02T03:04:05.678901Z", "trace"),
        ("2024-01-02T03:04:06Z", "trace"),
        ("2024-01-02T03:04:07Z", "eddy.metadata"),
    ];
    cluster.kafka.produce(&cluster.input, cases.map(|(time, header_name)| create_message(time, header_name)));
    let errors = wait_for_errors(&mut cluster.join(GRAPHS_PLUGIN), cases.len());
    let actual: Vec<_> = errors.iter().map(|error| json!([error["node"], error["time"], error["headers"]])).collect();
    assert_eq!(actual, cases.map(|(time, header_name)| json!(["last", time, [[header_name, "twelve bytes"]]])));
}

#[test]
fn max_rounds_counts_rounds_through_an_internal_topic() {
    let feedback = "[feedback.onward]\nfrom = 'last'\nwhen = 'graphs.has_laps'\nconvert = 'graphs.hop'\nto = 'last'\n\
        delivery = 'eventual'\nmax_rounds = 3\n";
    let mut cluster =
        Cluster::new(Kafka::shared(), 2, &[COUNTER_STEP, feedback, &create_error_sink("onward")].concat());
    cluster.kafka.produce(&cluster.input, [create_token("1", 0, 10)]);
    let mut member = cluster.join(GRAPHS_PLUGIN);
    let errors = wait_for_errors(&mut member, 1);
    assert!(errors[0]["cause"].as_str().unwrap().contains("max_rounds"), "{errors:?}");
    assert_eq!(errors[0]["payload"]["laps"], 7);
    cluster.expect(4, &mut [&mut member]);
    let mut laps: Vec<_> = cluster.rows.iter().map(|row| row["laps"].as_u64().unwrap()).collect();
    laps.sort_unstable();
    assert_eq!(laps, [7, 8, 9, 10]);
}

#[test]
fn message_without_a_key_is_an_error_if_state_is_partitioned_by_message_key() {
    let mut cluster = Cluster::new(Kafka::shared(), 2, &[COUNTER_STEP, &create_error_sink("input")].concat());
    cluster.kafka.produce(&cluster.input, [create_token("", 0, 0), create_token("", 1, 0), create_token("a", 1, 0)]);
    let mut member = cluster.join(GRAPHS_PLUGIN);
    for error in wait_for_errors(&mut member, 2) {
        assert!(error["cause"].as_str().unwrap().contains("`cluster.always_repartition = true`"), "{error}");
    }
    cluster.expect(1, &mut [&mut member]);
    member.stop().ok();
    assert_eq!(list_visits(&cluster), [json!(["a", 1])]);
}

#[test]
fn messages_without_a_key_share_one_state_in_one_partition_or_after_repartitioning() {
    for (partition_count, always_repartition) in [(1, false), (3, true)] {
        let mut cluster = Cluster::new(Kafka::shared(), partition_count, COUNTER_STEP);
        cluster.kafka.produce(&cluster.input, (0..30).map(|index| create_token("", index % partition_count, 0)));
        let mut member =
            cluster.join(&format!("{GRAPHS_PLUGIN} --set cluster.always_repartition={always_repartition}"));
        cluster.expect(30, &mut [&mut member]);
        member.stop().ok();
        assert_eq!(list_visits(&cluster), [json!(["", 30])]);
    }
}

#[test]
fn debezium_rows_cross_an_internal_topic_as_json() {
    let nodes = "format = 'debezium'\n[steps.last]\ntype = 'deduplicate'\ninputs = ['input']\nkey = 'name'\n";
    let mut cluster = Cluster::new(Kafka::shared(), 1, nodes);
    let row = json!({ "id": 1, "name": "a" });
    let event = json!({ "op": "c", "after": row, "source": { "table": "items" } });
    cluster.kafka.produce(&cluster.input, [Message::new(r#"{"id":1}"#, event.to_string())]);
    let mut member = cluster.join("");
    cluster.expect(1, &mut [&mut member]);
    assert_eq!(cluster.rows, [row]);
}
