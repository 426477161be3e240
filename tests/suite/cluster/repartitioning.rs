//! Records and controls that must reach another partition.

use std::collections::BTreeMap;

use rdkafka::consumer::Consumer;
use serde_json::{Value, json};

use super::{Cluster, FEEDBACK, by_key, portions};
use crate::expressions::FEEDBACK_EXPRESSIONS;
use crate::harness::{json_lines, readings, regulated, wait_until};
use crate::services::kafka::{Kafka, Message, TIMEOUT};

pub(super) fn list_internal_topics(cluster: &Cluster) -> Vec<(String, usize)> {
    let metadata = cluster.reader.fetch_metadata(None, TIMEOUT).unwrap();
    let internal = metadata.topics().iter().filter(|topic| topic.name().starts_with(&format!("{}.", cluster.group)));
    internal.map(|topic| (topic.name().to_owned(), topic.partitions().len())).collect()
}

#[test]
fn field_key_repartitions_through_a_topic_that_is_trimmed() {
    let rejects = "[sinks.rejects]\ntype = 'stdout'\ninputs = ['last.errors']\n";
    let nodes = FEEDBACK.replace("type = \"process\"", "type = 'process'\nkey = 'id'") + rejects;
    let (mut cluster, input) = (Cluster::new(Kafka::shared(), 4, &nodes), readings(4000, 40, 10));
    let (mut first, second) = (cluster.join(""), cluster.join(""));
    let (mut second, mut sent) = (Some(second), 0);
    // Each portion is in another partition, so each key's state would be split four ways.
    for (partition, lines) in (0..).zip(portions(&input, 1000)) {
        let placed = |line| Message { partition: Some(partition), ..Message::new("", line) };
        cluster.kafka.produce(&cluster.input, lines.lines().map(placed));
        second.take_if(|_| partition == 2).map(|second| second.kill());
        sent += 1000;
        cluster.expect(sent, &mut [&mut first]);
    }
    assert!(by_key(&cluster.rows, "id") == by_key(&regulated(&input), "id"));
    cluster.kafka.produce(&cluster.input, [Message::new("", "{}")]);
    first.until("the record with no key is an error", |first| first.stdout().contains("the key field `id` is missing"));

    let [(topic, 4)] = &list_internal_topics(&cluster)[..] else { panic!("{:?}", list_internal_topics(&cluster)) };
    let beginning = |partition| cluster.reader.fetch_watermarks(topic, partition, TIMEOUT).unwrap().0;
    wait_until("what has been read is deleted", || (0..4).map(beginning).sum::<i64>() >= 4000);
    first.stop().ok();
    cluster.eddy("run job.toml --set steps.last.key=unit").run().exits(2).says("Nothing was touched");
}

#[test]
fn compound_key_repartitions_rows_of_a_schema() {
    let nodes = r#"
        schema = { id = "text", seq = "bigint", value = "double", unit = "text" }
        [steps.last]
        type = "process"
        inputs = ["input"]
        function = "regulator.adjust"
        key = ["unit", { expression = "upper(id)" }]
        [feedback.band]
        from = "last"
        to = "last"
    "#;
    let nodes = nodes.to_owned() + &FEEDBACK_EXPRESSIONS.join("\n");
    let (mut cluster, input) = (Cluster::new(Kafka::shared(), 2, &nodes), readings(600, 20, 11));
    let mut member = cluster.join("");
    for (partition, lines) in (0..).zip(portions(&input, 300)) {
        let create_message = |line| Message { partition: Some(partition), ..Message::new("", line) };
        cluster.kafka.produce(&cluster.input, lines.lines().map(create_message));
        cluster.expect(cluster.rows.len() + 300, &mut [&mut member]);
    }
    assert!(by_key(&cluster.rows, "id") == by_key(&regulated(&input), "id"));
    member.stop().ok();
}

#[test]
fn internal_topic_uses_create_time() {
    const TIMESTAMP_TYPE: &str = "message.timestamp.type";
    let cluster =
        Cluster::new(Kafka::shared(), 1, &FEEDBACK.replace("type = \"process\"", "type = 'process'\nkey = 'id'"));
    cluster.join("").stop().ok();
    let [(topic, _)] = &list_internal_topics(&cluster)[..] else { panic!("{:?}", list_internal_topics(&cluster)) };
    assert_eq!(cluster.kafka.get_topic_overrides(topic)[TIMESTAMP_TYPE], "CreateTime");

    cluster.kafka.configure_topic(topic, (TIMESTAMP_TYPE, "LogAppendTime"));
    cluster.join("").stop().ok().says("set message.timestamp.type=CreateTime");
    assert_eq!(cluster.kafka.get_topic_overrides(topic)[TIMESTAMP_TYPE], "CreateTime");
}

#[test]
fn controls_for_other_keys_reach_their_state_once() {
    let nodes = r#"
        [steps.visits]
        type = "process"
        inputs = ["input"]
        function = "graphs.counter"
        [feedback.onward]
        from = "visits"
        when = "graphs.has_laps"
        convert = "graphs.hop"
        to = "visits"
        delivery = "eventual"
        [steps.last]
        type = "convert"
        inputs = ["visits"]
        function = "graphs.finished""#;
    let (mut cluster, plugin) =
        (Cluster::new(Kafka::shared(), 3, nodes), "--set plugins.graphs=${TEST_PLUGINS}/graphs");
    let (mut first, second) = (cluster.join(plugin), cluster.join(plugin));
    let mut visits = BTreeMap::<String, u64>::new();
    let token = |id: u64| {
        [0, 3, 2, 1].into_iter().for_each(|laps| *visits.entry(((id + laps) % 97).to_string()).or_default() += 1);
        // Not where Eddy's hash would put the key.
        let partition = Some((id % 97 % 3) as i32);
        Message { partition, ..Message::new(&(id % 97).to_string(), json!({ "id": id, "laps": 3 }).to_string()) }
    };
    cluster.kafka.produce(&cluster.input, (0..2000).map(token));
    second.kill();
    cluster.expect(2000, &mut [&mut first]);
    first.stop().ok();
    assert!(by_key(&cluster.rows, "id").values().map(Vec::len).eq([1; 2000]));
    let state = cluster.eddy("state list job.toml").ok().json();
    let found =
        state.iter().map(|it| (it["key"].as_str().unwrap().to_owned(), it["state"]["visits"].as_u64().unwrap()));
    assert_eq!((state.len(), found.collect::<BTreeMap<_, _>>()), (97, visits));
}

#[test]
fn broadcasts_reach_every_partition_and_a_new_owner_reads_them_first() {
    let kafka = Kafka::shared();
    let bonuses = kafka.topic(2);
    let nodes = format!(
        r#"
        [sources.bonuses]
        type = "kafka"
        brokers = "${{BROKERS}}"
        topics = ["{bonuses}"]
        [steps.last]
        type = "process"
        inputs = ["input"]
        function = "kit.total"
        controls = [{{ from = "bonuses", handler = "bonus" }}]
        [steps.large]
        type = "convert"
        inputs = ["input"]
        [feedback.jackpot]
        from = "large"
        when = {{ function = "kit.at_least", config = {{ limit = 1000 }} }}
        to = "last"
        broadcast = true
        delivery = "eventual""#
    );
    let (mut cluster, plugin) = (Cluster::new(kafka, 4, &nodes), "--set plugins.kit=${TEST_PLUGINS}/conformance");
    let item = |id: &str, n: i64| format!("{}\n", json!({ "id": id, "n": n }));
    let probes = |round: usize| (0..40).map(|key| item(&format!("{round}-{key}"), 0)).collect::<String>();
    let sums = |rows: &[Value]| rows.iter().map(|row| row["sum"].as_i64().unwrap()).collect::<Vec<_>>();
    cluster.produce(&probes(0));
    kafka.produce_lines(&bonuses, &(item("a", 1) + &item("b", 2) + &item("c", 4)));
    let (mut first, mut second) = (cluster.join(plugin), cluster.join(plugin));
    cluster.expect(40, &mut [&mut first, &mut second]);
    assert_eq!(sums(&cluster.rows), [7; 40]);

    cluster.produce(&item("winner", 1000));
    wait_until("every partition has the jackpot", || {
        let state = cluster.eddy("state list job.toml").ok().json();
        state.iter().filter(|line| line["shared"]["amount"] == 1007).count() == 4
    });
    [first, second].into_iter().for_each(|member| _ = member.kill());
    cluster.produce(&probes(1));
    kafka.produce_lines(&bonuses, &item("d", 8));
    let mut third = cluster.join(plugin);
    cluster.expect(81, &mut [&mut third]);
    let last: Vec<_> =
        cluster.rows.iter().filter(|row| row["key"].as_str().unwrap().starts_with("1-")).cloned().collect();
    assert_eq!(sums(&last), [1015; 40]);
    let [(topic, 1)] = &list_internal_topics(&cluster)[..] else { panic!("{:?}", list_internal_topics(&cluster)) };
    let overrides = kafka.get_topic_overrides(topic);
    assert_eq!((&*overrides["cleanup.policy"], &*overrides["retention.ms"]), ("delete", "-1"));
}

#[test]
fn window_after_repartitioning_requires_out_of_order() {
    let nodes = r#"time = { field = "ts", format = "unix-ms" }
        [steps.last]
        type = "window"
        inputs = ["input"]
        key = "unit"
        function = "regulator.stats"
        tumbling = "1s""#;
    let (mut cluster, input) = (Cluster::new(Kafka::shared(), 3, nodes), readings(5000, 30, 11));
    cluster.eddy("check job.toml").run().exits(2).says("`last` follows event time").says("out_of_order");
    let mut member = cluster.join("--set cluster.out_of_order=1m");
    let monitor = cluster.kafka.monitor(&cluster.input, &cluster.group);
    cluster.produce(&input);
    member.until("all has been passed on", |_| monitor.committed() == 5000);
    let later = json!({ "id": "a", "ts": 1_700_000_100_000_u64, "value": 0, "unit": "kPa" });
    member.until("all has been read back", |_| {
        cluster.kafka.monitor(&list_internal_topics(&cluster)[0].0, &cluster.group).committed() >= 5000
    });
    cluster.produce(&format!("{later}\n"));
    cluster.expect(5, &mut [&mut member]);
    let summary = |(second, rows): (u64, &[Value])| {
        let max = rows.iter().map(|row| row["value"].as_f64().unwrap()).fold(0.0, f64::max);
        json!({ "id": "kPa", "start": 1_700_000_000_000 + 1000 * second, "count": 1000, "max": max })
    };
    assert_eq!(cluster.rows, (0..).zip(json_lines(&input).chunks(1000)).map(summary).collect::<Vec<_>>());
}
