//! The socket and http sources.

mod http;
mod socket;

use crate::harness::{Dir, Running};

/// Writes `out.txt`, and has checkpoints.
fn create_job(source: &str) -> Dir {
    Dir::with_job(&format!(
        r#"
        sinks.out = {{ type = "file", inputs = ["input"], path = "out.txt" }}
        sinks.errors = {{ type = "file", inputs = ["input.errors"], path = "errors.jsonl" }}
        [sources.input]
        {source}
        "#
    ))
}

/// Starts the job, and returns the address that it says it listens on.
pub fn listening(dir: &Dir) -> (Running, String) {
    let mut running = dir.eddy("run job.toml").spawn();
    running.until("it listens", |running| running.stderr().contains("listening on "));
    let address = running.stderr().split("listening on ").nth(1).unwrap().lines().next().unwrap().to_owned();
    (running, address)
}

/// A job whose only step waits for a service that is down, so that it fills up.
fn create_blocked_job(source: &str) -> Dir {
    let dir = create_job(source);
    let step = r#"
        [plugins]
        enrich = "${PLUGINS}/enrich"
        [limits]
        stop_time = "2s"
        [sinks.asked]
        type = "discard"
        inputs = ["ask"]
        [steps.ask]
        type = "lookup"
        inputs = ["input"]
        function = "enrich.profile"
        during_outage = "wait"
        capacity = 1
        max_records = 16
    "#;
    let url = format!("http.url = 'http://127.0.0.1:{}'", crate::harness::free_port());
    dir.write("job.toml", dir.read("job.toml") + step + &url);
    dir
}

fn wrap_in_tls(
    stream: std::net::TcpStream,
    certificates: &crate::services::certificates::Certificates,
) -> impl std::io::Read + std::io::Write {
    let builder = rustls::ClientConfig::builder_with_provider(eddy_host::io::tls::crypto_provider());
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    let config = builder.with_root_certificates(certificates.roots()).with_no_client_auth();
    rustls::StreamOwned::new(
        rustls::ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap(),
        stream,
    )
}
