//! A cluster with an OAUTHBEARER login and an MQTT sink.

use super::Cluster;
use crate::harness::{json_lines, readings, regulated};
use crate::kafka::oauth::{create_token_response, format_sasl_table};
use crate::lookups::mock::Mock;
use crate::services::kafka::Kafka;
use crate::services::mosquitto::Mosquitto;

#[test]
fn cluster_logs_in_with_oauth_and_publishes_to_mqtt() {
    let (kafka, broker, input) = (Kafka::shared(), Mosquitto::start(), readings(300, 10, 1));
    let (issuer, subscriber) = (Mock::new(|_| create_token_response("eddy", 3600)), broker.subscribe("out/#"));
    let sink = format!(
        "[sinks.devices]\ntype = 'mqtt'\ninputs = ['last']\nurl = '{}'\ntopic = 'out/{{id}}'",
        broker.get_url()
    );
    let cluster = Cluster::new(kafka, 3, &format!("{}{sink}", super::FEEDBACK));
    cluster.eddy("check job.toml --set sinks.devices.client_id=a").run().exits(2).says("cannot share an id");
    let mut eddy = cluster.eddy("run job.toml").env("BROKERS", &kafka.sasl_brokers);
    for node in ["sources.input", "sinks.out"] {
        eddy = eddy.arg(format!("--set={node}.sasl={}", format_sasl_table(&issuer, "/token")));
        eddy = eddy.arg(format!("--set={node}.tls.ca={}", kafka.certificates.path("ca.pem")));
    }
    let mut member = eddy.spawn();
    cluster.produce(&input);
    member.until("all rows are published", |_| subscriber.list_messages().len() >= 300);
    member.stop().ok();
    let messages = subscriber.list_messages();
    let mut rows: Vec<_> = messages.iter().flat_map(|message| json_lines(message.split_once(' ').unwrap().1)).collect();
    rows.sort_by_key(|row| row["seq"].as_u64());
    rows.dedup();
    assert!(rows == regulated(&input));
}
