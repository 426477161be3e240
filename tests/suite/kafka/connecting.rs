//! TLS, logins, and what stops a job at its start.

use super::{FILE, assert_exact, create_sink_job, create_source_job, generate_rows};
use crate::harness::{Dir, free_port};
use crate::services::kafka::{Kafka, PASSWORD};

/// A job that writes the topic and one that reads it, each at these brokers.
pub fn create_sink_and_source_jobs(kafka: &Kafka, topic: &str, brokers: &str, settings: &str) -> [Dir; 2] {
    let dirs = [
        create_sink_job(kafka, FILE, topic, settings),
        create_source_job(kafka, topic, &format!("stop = \"end\"\n{settings}")),
    ];
    for dir in &dirs {
        dir.write("job.toml", dir.read("job.toml").replace(&kafka.brokers, brokers));
        dir.write("in.jsonl", generate_rows(0..10)).write("password", format!("{PASSWORD}\n"));
        for name in ["ca.pem", "client.pem", "client.key"] {
            dir.write(name, kafka.certificates.read(name));
        }
    }
    dirs
}

fn format_sasl_settings(mechanism: &str, user: &str, password: &str) -> String {
    format!("tls.ca = \"ca.pem\"\nsasl = {{ mechanism = \"{mechanism}\", user = \"{user}\", password = {password} }}")
}

#[test]
fn authenticates_over_tls_with_each_sasl_mechanism_and_with_a_client_certificate() {
    let kafka = Kafka::shared();
    let logins = ["plain", "scram-sha-256", "SCRAM-SHA-512"].map(|mechanism| {
        (
            &kafka.sasl_brokers,
            format_sasl_settings(mechanism, "eddy", "{ file = \"password\" }") + "\nproperties.debug = \"all\"",
        )
    });
    let certificate = r#"tls = { ca = "ca.pem", cert = "client.pem", key = "client.key" }"#.to_owned();
    for (brokers, settings) in logins.into_iter().chain([(&kafka.mutual_brokers, certificate)]) {
        let [write, read] = create_sink_and_source_jobs(kafka, &kafka.topic(2), brokers, &settings);
        for dir in [&write, &read] {
            assert!(!dir.eddy("run job.toml").ok().stderr.contains(PASSWORD));
        }
        assert_exact(&read.json("out.jsonl"), 0..10);
    }
}

#[test]
fn connection_error_fails_the_job_at_startup_with_its_cause() {
    let kafka = Kafka::shared();
    let (topic, closed_address, right) =
        (kafka.topic(1), format!("127.0.0.1:{}", free_port()), format!("\"{PASSWORD}\""));
    let cases = [
        ("absent", &kafka.brokers, String::new(), "has no topic `absent`"),
        (&topic, &closed_address, String::new(), "Connection refused"),
        (
            &topic,
            &kafka.sasl_brokers,
            format_sasl_settings("plain", "eddy", "\"wrong-secret\""),
            "Invalid username or password",
        ),
        (
            &topic,
            &kafka.sasl_brokers,
            format_sasl_settings("scram-sha-256", "eddy", "\"wrong-secret\""),
            "invalid credentials",
        ),
        (&topic, &kafka.sasl_brokers, format_sasl_settings("plain", "guest", &right), "Topic authorization failed"),
        (
            &topic,
            &kafka.sasl_brokers,
            format!("sasl = {{ user = \"eddy\", password = {right} }}"),
            "certificate verify failed",
        ),
        (&topic, &kafka.mutual_brokers, "tls.ca = \"ca.pem\"".to_owned(), "certificate"),
        (&topic, &kafka.mutual_brokers, "tls.ca = \"absent.pem\"".to_owned(), "absent.pem"),
    ];
    for (topic, brokers, settings, cause) in cases {
        let dirs = create_sink_and_source_jobs(kafka, topic, brokers, &settings);
        for running in dirs.each_ref().map(|dir| dir.eddy("run job.toml").spawn()) {
            let stderr = running.wait().exits(2).says(cause).stderr;
            assert!(!stderr.contains("wrong-secret") && !stderr.contains(PASSWORD), "{stderr}");
        }
    }
}

#[test]
fn message_size_limit_above_the_default_fetch_size_works() {
    let kafka = Kafka::shared();
    let topic = kafka.topic_with(1, &[("max.message.bytes", "5000000")]);
    let settings = "properties = { 'message.max.bytes' = 5000000 }";
    let [sink_dir, source_dir] = create_sink_and_source_jobs(kafka, &topic, &kafka.brokers, settings);
    let row = format!("{{\"id\":\"{}\"}}\n", "a".repeat(1_500_000));
    sink_dir.write("in.jsonl", &row).eddy("run job.toml").ok();
    source_dir.eddy("run job.toml").ok();
    assert!(source_dir.read("out.jsonl") == row);
}

#[test]
fn briefly_unknown_topic_is_retried() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    let dir = create_source_job(kafka, &topic, "discover_every = '50ms'\non_lost_offsets = 'skip'");
    let mut running = dir.eddy("run job.toml").spawn();
    kafka.produce_lines(&topic, &generate_rows(0..1));
    running.until("it reads", |_| dir.count_lines("out.jsonl") == 1);
    kafka.delete_topic(&topic);
    running.until("it retries", |running| running.stderr().contains(&format!("has no topic `{topic}`; retrying")));
    kafka.create_topic(&topic, 1, &[]);
    kafka.produce_lines(&topic, &generate_rows(1..2));
    running.until("it reads the new topic", |_| dir.count_lines("out.jsonl") == 2);
    running.stop().ok();
}

#[test]
fn validation_errors_are_reported_together_without_a_broker() {
    let dir = Dir::with_job(
        r#"
        [sources.in]
        type = "kafka"
        brokers = "SASL_SSL://user:hidden-secret@localhost:1"
        topics = ["a b"]
        start = "yesterday"
        [sources.in.properties]
        "plugin.library.paths" = "absent.so"
        "sasl.kerberos.kinit.cmd" = "true"
        "topic.auto.offset.reset" = "latest"
        "sasl.password" = "hidden-secret"
        "isolation.level" = "read_uncommitted"
        "fetch.min.bytez" = 1
        fetch.wait.max.ms = "soon"
        [sinks.out]
        type = "kafka"
        inputs = ["in"]
        brokers = "localhost:1"
        topic = "out"
        subject = "out-value"
        sasl = { mechanism = "oauthbearer", user = "a", extensions.auth = "b" }
        properties = { acks = 1, "linger.ms" = 5 }"#,
    );
    let ran = dir.eddy("check job.toml").run().exits(2);
    let causes = [
        "only hosts and ports",
        "a topic's name",
        "or a time such as",
        "may not load code",
        "Kerberos is not supported",
        "isolation.level: this property cannot be set",
        "sasl.user: OAUTHBEARER does not use this field",
        "sasl.oauth2: OAUTHBEARER needs this field",
        "sasl.extensions.auth: an extension has",
        "use `start`",
        "use `tls` and `sasl`",
        "No such configuration property",
        "fetch.wait.max.ms",
        "needs a schema registry",
        "use `guarantee`",
    ];
    let stderr = causes.into_iter().fold(ran, |ran, cause| ran.says(cause)).stderr;
    assert!(!stderr.contains("hidden-secret") && !stderr.contains("properties.linger"), "{stderr}");
}
