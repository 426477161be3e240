//! Windows with `top`, whose keys are in several partitions.

use serde_json::json;

use super::Cluster;
use crate::services::kafka::Kafka;

const TOP: &str = r#"
    [steps.last]
    type = "window"
    inputs = ["input"]
    key = ["id", "unit"]
    select = "id, count(distinct n) as kinds"
    top = { limit = 2, order_by = "kinds desc" }"#;

/// Key `k` has `k` distinct values.
fn create_records(time: i64) -> String {
    let pairs = (1..=12).flat_map(|key| (0..key).map(move |n| (key, n)));
    pairs.map(|(key, n)| format!("{}\n", json!({ "id": key, "unit": "kPa", "n": n, "ts": time }))).collect()
}

#[test]
fn top_merges_the_candidates_of_all_partitions() {
    let nodes = format!("time = {{ field = 'ts', format = 'unix-s' }}\n{TOP}\ntumbling = '10s'");
    let mut cluster = Cluster::new(Kafka::shared(), 3, &nodes);
    let mut member = cluster.join("--set cluster.out_of_order=1s");
    for round in 0..3 {
        cluster.produce(&create_records(1_700_000_000 + 10 * round + 5));
        // Each round closes the previous one's windows, which requires that no partition is a round behind.
        let topics = super::repartitioning::list_internal_topics(&cluster);
        let (topic, _) = topics.iter().find(|(topic, _)| topic.contains("input-to-last")).unwrap();
        let monitor = cluster.kafka.monitor(topic, &cluster.group);
        member.until("the round has been read back", |_| monitor.committed() >= 78 * (round + 1));
    }
    cluster.expect(2, &mut [&mut member]);
    assert_eq!(cluster.rows, [12, 11].map(|key| json!({ "id": key, "kinds": key })));
}

#[test]
fn top_on_processing_time_closes_with_no_later_input() {
    let nodes = format!("{TOP}\nclock = 'processing-time'\ntumbling = '100ms'");
    let mut cluster = Cluster::new(Kafka::shared(), 2, &nodes);
    let mut member = cluster.join("--set cluster.out_of_order=1s");
    cluster.produce("{\"id\":7,\"unit\":\"kPa\",\"n\":1}\n");
    cluster.expect(1, &mut [&mut member]);
    assert_eq!(cluster.rows, [json!({ "id": 7, "kinds": 1 })]);
}
