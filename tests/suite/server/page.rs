//! The web page, in Chromium. Each script in `browser` starts its own server.
//! `tests/tools/browser` installs their tools.

use std::process::Command;

use crate::harness::{Dir, repo, tools};
use crate::kafka::watermarks::create_topic_with_empty_partition;
use crate::services::certificates::Certificates;
use crate::services::kafka::Kafka;

fn run_script(name: &str, configure: impl FnOnce(&mut Command)) {
    let (directory, mut node) = (Dir::new(), Command::new("node"));
    node.arg(repo().join(format!("tests/suite/server/browser/{name}.cjs"))).arg(env!("CARGO_BIN_EXE_eddy"));
    configure(node.env("NODE_PATH", tools().join("browser/node_modules")));
    directory.eddy("").under(node).ok();
}

#[test]
fn page_submits_watches_changes_and_removes_jobs() {
    run_script("operations", |_| ());
}

#[test]
fn page_shows_why_a_job_is_stuck_or_slow() {
    let kafka = Kafka::shared();
    let topic = create_topic_with_empty_partition(kafka);
    run_script("diagnosis", |node| _ = node.env("BROKERS", &kafka.brokers).env("TOPIC", topic));
}

#[test]
fn page_over_tls_marks_stale_data_and_recovers() {
    let certificates = Certificates::new();
    run_script("recovery", |node| {
        node.args(["--tls-cert", &certificates.path("server.pem"), "--tls-key", &certificates.path("server.key")]);
        node.env("EDDY_CA_FILE", certificates.path("ca.pem"));
    });
}
