//! Offsets of file sources, and offsets and write-ahead logs of sources that cannot replay.

use std::io::Write;
use std::net::TcpStream;
use std::ops::Range;

use super::fixture::Fixture;
use super::format_rows;
use crate::harness::{Running, free_port};

#[test]
#[ignore = "captures a fixture"]
fn capture_finished_files() {
    let fixture = Fixture::start_capture(
        r#"
        checkpoint.dir = "state"
        sources.files = { type = "file", path = "input" }
        sinks.out = { type = "file", inputs = ["files"], path = "out.jsonl" }
        "#,
    );
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    gzip.write_all(format_rows(0..2).as_bytes()).unwrap();
    fixture.dir.write("input/a.jsonl.gz", gzip.finish().unwrap()).write("input/b.jsonl", format_rows(2..4));
    fixture.dir.write("input/c.csv", "id;price\nrow-4;1,5\n").write("input/d.json", "[{\"n\":\n5}]\n");
    fixture.eddy("run job.toml").ok();
    fixture.save("finished-files");
}

#[test]
fn finished_job_reads_only_appended_records() {
    let fixture = Fixture::restore("format-1/finished-files");
    // Starting over would produce a different order.
    let expected = fixture.dir.read("out.jsonl") + &format_rows(6..7) + "{\"id\":\"row-7\",\"price\":\"2,5\"}\n";
    fixture.dir.append("input/b.jsonl", format_rows(6..7));
    fixture.dir.append("input/c.csv", "row-7;2,5\n");
    fixture.dir.write("input/e.jsonl", format_rows(8..9));
    fixture.eddy("run job.toml").ok();
    assert_eq!(fixture.dir.read("out.jsonl"), expected + &format_rows(8..9));
}

#[test]
#[ignore = "captures a fixture"]
fn capture_followed_file() {
    let fixture = Fixture::start_capture(
        r#"
        checkpoint.dir = "state"
        sources.log = { type = "file", path = "in.jsonl", follow = true }
        sinks.out = { type = "file", inputs = ["log"], path = "out.jsonl" }
        "#,
    );
    fixture.dir.write("in.jsonl", format_rows(0..3) + "{\"id\":\"row-3\",");
    let mut job = fixture.eddy("run job.toml").spawn();
    fixture.wait_for_lines(&mut job, "out.jsonl", 3);
    job.stop().ok();
    fixture.save("followed-file");
}

#[test]
fn followed_file_resumes_at_its_offset() {
    for is_rotated in [false, true] {
        let fixture = Fixture::restore("format-1/followed-file");
        fixture.dir.append("in.jsonl", "\"n\":3}\n");
        if is_rotated {
            std::fs::rename(fixture.dir.path("in.jsonl"), fixture.dir.path("in.jsonl.1")).unwrap();
        }
        fixture.dir.append("in.jsonl", format_rows(4..6));
        let mut job = fixture.eddy("run job.toml").spawn();
        fixture.wait_until_stored(&mut job, "out.jsonl", "row-5");
        job.stop().ok();
        assert_eq!(fixture.dir.read("out.jsonl"), format_rows(0..6), "is_rotated = {is_rotated}");
    }
}

const LOGGED_SOURCES: [&str; 3] = ["stdin", "socket", "http"];

/// Starts the job, sends the rows to each source, and waits until each sink has written the last row.
fn send_to_logged_sources(fixture: &Fixture, numbers: Range<i64>) -> Running {
    let [socket_address, http_address] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
    let mut job = fixture.eddy("run job.toml").env("SOCKET", &socket_address).env("HTTP", &http_address).spawn();
    job.until("both sources listen", |job| job.stderr().matches("listening on").count() == 2);
    let (last_id, rows) = (format!("row-{}", numbers.end - 1), format_rows(numbers));
    job.send(&rows);
    TcpStream::connect(socket_address).unwrap().write_all(rows.as_bytes()).unwrap();
    let mut connection = TcpStream::connect(http_address).unwrap();
    write!(connection, "POST / HTTP/1.0\r\ncontent-length: {}\r\n\r\n{rows}", rows.len()).unwrap();
    for source in LOGGED_SOURCES {
        fixture.wait_until_stored(&mut job, &format!("{source}.jsonl"), &last_id);
    }
    job
}

#[test]
#[ignore = "captures a fixture"]
fn capture_source_logs() {
    let fixture = Fixture::start_capture(
        r#"
        checkpoint = { dir = "state", interval = "1h" }
        sources.stdin = { type = "stdin" }
        sources.socket = { type = "socket", listen = "${SOCKET}" }
        sources.http = { type = "http", listen = "${HTTP}" }
        sinks.from_stdin = { type = "file", inputs = ["stdin"], path = "stdin.jsonl" }
        sinks.from_socket = { type = "file", inputs = ["socket"], path = "socket.jsonl" }
        sinks.from_http = { type = "file", inputs = ["http"], path = "http.jsonl" }
        "#,
    );
    send_to_logged_sources(&fixture, 0..2).stop().ok();
    // These rows are after the last checkpoint, so only the logs can recover them.
    send_to_logged_sources(&fixture, 2..4).kill();
    fixture.save("source-logs");
}

#[test]
fn source_logs_replay_records_after_the_checkpoint() {
    let fixture = Fixture::restore("format-1/source-logs");
    send_to_logged_sources(&fixture, 4..6).stop().ok();
    assert_eq!(fixture.dir.read("stdin.jsonl"), format_rows(0..6));
    assert_eq!(fixture.dir.read("http.jsonl"), format_rows(0..6));
    // A socket's default format is text.
    assert_eq!(fixture.dir.json("socket.jsonl"), format_rows(0..6).lines().collect::<Vec<_>>());
}
