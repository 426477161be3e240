//! A process step whose inputs have different types and keys.

use serde_json::{Value, json};

use super::Cluster;
use crate::services::kafka::Kafka;

#[test]
fn named_inputs_are_repartitioned_by_their_own_keys() {
    const ACCOUNT_COUNT: usize = 20;
    let kafka = Kafka::shared();
    let [payments_topic, inquiries_topic] = [(); 2].map(|()| kafka.topic(3));
    let nodes = format!(
        r#"[sources]
        payments = {{ type = "kafka", brokers = "${{BROKERS}}", topics = ["{payments_topic}"] }}
        inquiries = {{ type = "kafka", brokers = "${{BROKERS}}", topics = ["{inquiries_topic}"] }}
        [steps.last]
        type = "process"
        function = "regulator.account"
        key = "account"
        inputs = [
            "input",
            {{ from = "payments", handler = "payment" }},
            {{ from = "inquiries", handler = "inquiry", key = "subject" }},
        ]"#
    );
    let mut cluster = Cluster::new(kafka, 3, &nodes);
    cluster
        .dir
        .write("job.toml", cluster.dir.read("job.toml").replace("{PLUGINS}/regulator", "{TEST_PLUGINS}/conformance"));
    let create_lines = |create_record: &dyn Fn(usize) -> Value| -> String {
        (0..ACCOUNT_COUNT).map(|n| format!("{}\n", create_record(n))).collect()
    };
    // A message's key is its `id`, which differs between the two records of an account.
    cluster
        .produce(&create_lines(&|n| json!({ "id": format!("c{n}"), "account": n, "amount": n, "day": "2024-05-31" })));
    let mut member = cluster.join("");
    cluster.expect(ACCOUNT_COUNT, &mut [&mut member]);
    kafka.produce_lines(&inquiries_topic, &create_lines(&|n| json!({ "id": format!("i{n}"), "subject": n, "n": 0 })));
    cluster.expect(2 * ACCOUNT_COUNT, &mut [&mut member]);
    for row in &cluster.rows[ACCOUNT_COUNT..] {
        assert!(row["subject"].is_number() && row["balance"].as_f64() == row["subject"].as_f64(), "{row}");
    }
}
