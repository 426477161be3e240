//! A join and a deduplicate step, whose inputs are partitioned by other keys than their own. The join's right key and
//! its `select` call a plugin.

use serde_json::json;

use super::Cluster;
use crate::duckdb::query_duckdb;
use crate::joins::sort_rows;
use crate::services::kafka::Kafka;

#[test]
fn join_sides_are_repartitioned_by_their_keys_and_survive_a_kill() {
    let kafka = Kafka::shared();
    let orders_topic = kafka.topic(3);
    let nodes = format!(
        r#"time = {{ field = "ts", format = "unix-ms" }}
        [sources.orders]
        type = "kafka"
        brokers = "${{BROKERS}}"
        topics = ["{orders_topic}"]
        time = {{ field = "ts", format = "unix-ms" }}
        [steps.unique]
        type = "deduplicate"
        inputs = ["input"]
        [steps.last]
        type = "join"
        left = {{ input = "unique", key = "order_number", name = "payment" }}
        right = {{ input = "orders", key.expression = "regulator.to_row({{id: id, ts: number, value: 0}})['at']" }}
        interval = {{ before = "200ms", after = "50ms" }}
        select = "payment.id, regulator.to_row({{id: orders.id, ts: 0, value: 0}}).sensor as order_id""#
    );
    let (mut cluster, mut random) = (Cluster::new(kafka, 3, &nodes), fastrand::Rng::with_seed(1));
    let mut generate_lines = |prefix: &str, field: &str| {
        let create_line = |index: u64| {
            let row = json!({ "id": format!("{prefix}{index}"), field: random.u8(..40), "ts": 1_700_000_000_000 + 5 * index });
            format!("{row}\n")
        };
        (0..600).map(create_line).collect::<String>()
    };
    let (payments, orders) = (generate_lines("p", "order_number"), generate_lines("o", "number"));
    cluster.dir.write("payments.jsonl", &payments).write("orders.jsonl", &orders);
    let query = "select p.id, o.id as order_id from 'payments.jsonl' p join 'orders.jsonl' o
        on p.order_number = o.number and o.ts between p.ts - 200 and p.ts + 50";
    let expected = query_duckdb(&cluster.dir, &[query.to_owned()]).remove(0);

    kafka.produce_lines(&orders_topic, &orders);
    cluster.produce(&super::portions(&payments, 300).next().unwrap());
    let mut first = cluster.join("--set cluster.out_of_order=1m");
    cluster.expect(100, &mut [&mut first]);
    first.kill();
    cluster.produce(&payments);
    let mut second = cluster.join("--set cluster.out_of_order=1m");
    cluster.expect(expected.len(), &mut [&mut second]);
    assert!(sort_rows(cluster.rows.clone()) == sort_rows(expected));
}
