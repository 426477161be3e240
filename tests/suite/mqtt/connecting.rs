//! TLS, logins, and the errors that stop a job at its start.

use super::{create_sink_job, create_source_job, start_subscribed, wait_for_lines};
use crate::buffers::numbered::{numbers, rows};
use crate::harness::{Dir, free_port};
use crate::services::mosquitto::Mosquitto;

const CA: &str = "tls.ca = 'ca.pem'";

fn create_source_and_sink_jobs(broker: &Mosquitto, url: &str, settings: &str) -> [Dir; 2] {
    let dirs = [create_source_job(url, settings), create_sink_job(url, &format!("topic = 'in/a'\n{settings}"))];
    for dir in &dirs {
        dir.write("in.jsonl", rows(0..500)).write("password", format!("{}\n", Mosquitto::PASSWORD));
        for name in ["ca.pem", "client.pem", "client.key"] {
            dir.write(name, broker.certificates.read(name));
        }
    }
    dirs
}

#[test]
fn authenticates_over_tls_with_a_password_and_with_a_client_certificate() {
    let broker = Mosquitto::start();
    let logins = [
        (broker.password_port, format!("{CA}\nuser = 'eddy'\npassword.file = 'password'")),
        (broker.certificate_port, format!("{CA}\ntls.cert = 'client.pem'\ntls.key = 'client.key'")),
    ];
    for (port, settings) in logins {
        let [source_dir, sink_dir] =
            create_source_and_sink_jobs(&broker, &format!("mqtts://localhost:{port}"), &settings);
        let mut running = start_subscribed(&source_dir, "");
        sink_dir.eddy("run job.toml").ok();
        wait_for_lines(&mut running, &source_dir, "out.jsonl", 500);
        assert!(!running.stop().ok().stderr.contains(Mosquitto::PASSWORD));
        assert!(numbers(&source_dir.json("out.jsonl")).into_iter().eq(0..500));
    }
}

#[test]
fn connection_error_fails_the_first_start_with_its_cause() {
    let broker = Mosquitto::start();
    let tls_url = |port| format!("mqtts://127.0.0.1:{port}");
    let cases = [
        (format!("mqtt://127.0.0.1:{}", free_port()), String::new(), "Connection refused"),
        (
            tls_url(broker.password_port),
            format!("{CA}\nuser = 'eddy'\npassword = 'wrong-secret'"),
            "rejected the login",
        ),
        (tls_url(broker.password_port), String::new(), "invalid peer certificate"),
        (tls_url(broker.certificate_port), CA.to_owned(), "127.0.0.1"),
        (tls_url(broker.port), CA.to_owned(), "cannot connect to 127.0.0.1"),
        (format!("mqtt://127.0.0.1:{}", broker.password_port), String::new(), "127.0.0.1"),
    ];
    let jobs: Vec<_> = (cases.iter())
        .flat_map(|(url, settings, cause)| create_source_and_sink_jobs(&broker, url, settings).map(|dir| (dir, cause)))
        .map(|(dir, cause)| (dir.eddy("run job.toml").spawn(), dir, cause))
        .collect();
    for (running, _dir, cause) in jobs {
        let stderr = running.wait().exits(2).says(cause).stderr;
        assert!(!stderr.contains("wrong-secret"), "{stderr}");
    }
}

#[test]
fn validation_errors_are_reported_together_without_a_broker() {
    let dir = Dir::with_job(
        r##"
        sources.a = { type = "mqtt", url = "mqtt://user:hidden-secret@localhost", topics = ["a/#/b"] }
        sources.g = { type = "mqtt", url = "mqtt://localhost", topics = ["a", ""] }
        sources.b = { type = "mqtt", url = "mqtt://localhost", topics = [], tls = {}, password = "x", keep_alive = "0s" }
        sinks.c = { type = "mqtt", inputs = ["a", "g"], url = "mqtt://localhost", topic = "a/+", max_message = "1GiB" }
        sinks.d = { type = "mqtt", inputs = ["b"], url = "mqtt://localhost", topic = "a/{id", client_id = "" }
        sinks.e = { type = "mqtt", inputs = ["b"], url = "mqtt://localhost", topic = "a/{uper(id)}" }
        sinks.f = { type = "mqtt", inputs = ["b"], url = "mqtt://localhost", guarantee = "exactly-once" }"##,
    );
    let causes = [
        "only a host and a port",
        "\"a/#/b\" has a wildcard",
        "\"\" is empty",
        "at least one topic filter",
        "does not use TLS",
        "only with a user name",
        "from 1 to 65535 seconds",
        "the topic contains a wildcard",
        "from 1 byte to",
        "no closing `}`",
        "client_id: the value is empty",
        "`upper`",
        "sinks.f.topic: this field is missing",
        "sinks.f.guarantee",
    ];
    let stderr =
        causes.into_iter().fold(dir.eddy("check job.toml").run().exits(2), |ran, cause| ran.says(cause)).stderr;
    assert!(!stderr.contains("hidden-secret"), "{stderr}");
}
