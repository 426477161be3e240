//! Reads the metrics of `eddy run --metrics 0`.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::harness::Running;

/// `None` until the job has started.
fn fetch_outage_seconds(running: &Running, node: &str) -> Option<f64> {
    let stderr = running.stderr();
    let address = stderr.split_once("metrics are at http://")?.1.split_once('/')?.0;
    let (mut stream, mut response) = (TcpStream::connect(address).unwrap(), String::new());
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut response).unwrap();
    let mut series = response.lines().filter(|line| line.starts_with("eddy_outage_seconds{"));
    series.find_map(|line| line.split_once(&format!("node=\"{node}\"}} "))?.1.parse().ok())
}

#[track_caller]
pub fn wait_for_outage(running: &mut Running, node: &str) {
    running.until("it reports an outage", |running| fetch_outage_seconds(running, node) > Some(0.0));
}

#[track_caller]
pub fn wait_for_recovery(running: &mut Running, node: &str) {
    running.until("it reports no outage", |running| fetch_outage_seconds(running, node) == Some(0.0));
}
