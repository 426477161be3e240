use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::{create_blocked_job, create_job, listening, wrap_in_tls};
use crate::harness::{Dir, json_lines, readings};
use crate::services::certificates::Certificates;

/// `head` is the request line and any headers. The response is "" if there is none.
fn send_request(mut stream: impl Read + Write, head: &str, body: &[u8]) -> String {
    let length = if head.contains("length") || head.contains("chunked") {
        String::new()
    } else {
        format!("content-length: {}\r\n", body.len())
    };
    let head = format!("{head}\r\nhost: eddy\r\nconnection: close\r\n{length}\r\n");
    let mut response = String::new();
    _ = stream.write_all(&[head.as_bytes(), body].concat());
    _ = stream.read_to_string(&mut response);
    response
}

fn post(address: &str, body: &str) -> String {
    TcpStream::connect(address).map_or(String::new(), |stream| send_request(stream, "POST / HTTP/1.1", body.as_bytes()))
}

#[test]
fn acknowledged_requests_survive_kills_atomically_and_exactly_once() {
    let dir = create_job("type = 'http'\nlisten = '0'\n[checkpoint]\ninterval = '30ms'");
    let (next, acknowledged) = (AtomicUsize::new(0), std::sync::Mutex::new(Vec::new()));
    for round in 1..=5 {
        let (mut running, address) = listening(&dir);
        let client = || loop {
            let id = next.fetch_add(1, SeqCst);
            if !post(&address, &format!("[{id},0]\n[{id},1]\n[{id},2]")).starts_with("HTTP/1.1 200") {
                break;
            }
            acknowledged.lock().unwrap().push(id as u64);
        };
        std::thread::scope(|scope| {
            (0..4).for_each(|_| _ = scope.spawn(client));
            running.until("more are acknowledged", |_| acknowledged.lock().unwrap().len() > 60 * round);
            running.kill();
        });
    }
    listening(&dir).0.stop().ok();
    let mut rows: Vec<_> =
        dir.json("out.txt").iter().map(|row| (row[0].as_u64().unwrap(), row[1].as_u64().unwrap())).collect();
    rows.sort_by_key(|(id, _)| *id);
    assert!(rows.chunk_by(|a, b| a.0 == b.0).all(|request| request.iter().map(|row| row.1).eq(0..3)));
    assert!(acknowledged.into_inner().unwrap().iter().all(|&id| rows.contains(&(id, 0))));
}

#[test]
fn backpressure_returns_429_and_only_acknowledged_records_are_kept() {
    let dir = create_blocked_job("type = 'http'\nlisten = '0'");
    let ((running, address), body) = (listening(&dir), readings(2000, 10, 1));
    let responses = std::iter::repeat_with(|| post(&address, &body)).take(100);
    let (accepted_count, rejection) =
        responses.enumerate().find(|(_, response)| !response.contains("{\"accepted\":2000}")).unwrap();
    assert!(rejection.starts_with("HTTP/1.1 429") && rejection.contains("retry-after: 1"), "{rejection}");
    running.stop().ok();
    let plain = create_job("type = 'http'\nlisten = '0'\n[checkpoint]\ndiscard = ['ask']\n[sinks.asked]\ntype = 'discard'\ninputs = ['input']").read("job.toml");
    listening(dir.write("job.toml", plain)).0.stop().ok();
    assert_eq!(dir.count_lines("out.txt"), accepted_count * 2000);
}

#[test]
fn invalid_request_is_rejected_atomically_with_its_cause() {
    let dir = create_job("type = 'http'\nlisten = '0'\npath = '/in'\nmax_body = '10KB'\ntimeout = '2s'");
    let (running, address) = listening(&dir);
    let gzip = |text: &str| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(text.as_bytes()).and_then(|()| encoder.finish()).unwrap()
    };
    let chunked = format!("3000\r\n{}\r\n0\r\n\r\n", " ".repeat(0x3000));
    let cases: [(&str, &[u8], &str, &str); 14] = [
        ("POST /in", b"{\"a\":1}\n{\"a\":", "400", "line 2"),
        ("POST /in", b"[{\"a\":1},", "400", "never closed"),
        ("POST /out", b"1", "404", "path"),
        ("GET /in", b"", "405", "allow: POST"),
        ("POST /in\r\norigin: http://a.example", b"1", "403", "web page"),
        ("POST /in\r\ncontent-length: 99999999999", b"", "413", "at most"),
        ("POST /in\r\ntransfer-encoding: chunked", chunked.as_bytes(), "413", "at most"),
        ("POST /in\r\ncontent-encoding: gzip", &gzip(&" ".repeat(1 << 19)), "413", "at most"),
        ("POST /in\r\ncontent-encoding: gzip", b"1", "400", "not gzip"),
        ("POST /in\r\ncontent-encoding: br", b"1", "415", "gzip"),
        ("POST /in\r\ncontent-length: 9", b"1\n", "408", "timed out"),
        ("POST /in", b"", "200", "\"accepted\":0"),
        ("POST /in\r\ncontent-encoding: gzip", &gzip("{\"b\":1}"), "200", "\"accepted\":1"),
        ("POST /in?x", "\u{feff}[\r\n {\"b\":\r\n2},\r\n {\"b\":3}\r\n]".as_bytes(), "200", "\"accepted\":2"),
    ];
    for (head, body, status, expected_text) in cases {
        let (line, headers) = head.split_at(head.find('\r').unwrap_or(head.len()));
        let response = send_request(TcpStream::connect(&address).unwrap(), &format!("{line} HTTP/1.1{headers}"), body);
        assert!(
            response.starts_with(&format!("HTTP/1.1 {status}")) && response.contains(expected_text),
            "{head}: {response}"
        );
    }
    assert_eq!(TcpStream::connect(&address).unwrap().read(&mut [0]).unwrap(), 0, "an idle connection is closed");
    let _idle = TcpStream::connect(&address).unwrap();
    assert!(!running.stop().ok().stderr.contains("did not drain"));
    assert_eq!(dir.json("out.txt"), json_lines("{\"b\":1}\n{\"b\":2}\n{\"b\":3}"));
    assert_eq!(dir.count_lines("errors.jsonl"), 0);
}

#[test]
fn tls_listener_accepts_only_the_current_token() {
    let certificates = Certificates::new();
    let tls = format!(
        "tls = {{ cert = '{}', key = '{}' }}",
        certificates.path("server.pem"),
        certificates.path("server.key")
    );
    let dir = create_job(&format!("type = 'http'\nlisten = '0'\nformat = 'csv'\nbearer.file = 'token'\n{tls}"));
    let (running, address) = listening(dir.write("token", "first\n"));
    let status = |token: &str| {
        let stream = wrap_in_tls(TcpStream::connect(&address).unwrap(), &certificates);
        send_request(stream, &format!("POST / HTTP/1.1\r\nauthorization: Bearer {token}"), b"a,b\n1,2\n")[9..12]
            .to_owned()
    };
    assert_eq!(["first", "firs", ""].map(status), ["200", "401", "401"]);
    dir.write("token", "second");
    assert_eq!(["first", "second"].map(status), ["401", "200"]);
    dir.write("token", "");
    assert_eq!(status(""), "503");
    running.stop().ok();
    assert_eq!(dir.count_lines("out.txt"), 2);
}

#[test]
fn acknowledged_record_survives_a_kill_in_a_job_that_only_writes_stdout() {
    let dir = Dir::with_job(
        "sources.input = { type = 'http', listen = 0 }
        sinks.out = { type = 'stdout', inputs = ['input'], buffer = { max_wait = '1h' } }",
    );
    let (running, address) = listening(&dir);
    assert!(post(&address, r#"{"n":1}"#).starts_with("HTTP/1.1 200"));
    assert_eq!(running.kill().stdout, "");
    let (mut running, _) = listening(&dir);
    running.until("it resumes", |running| running.stderr().contains("resuming"));
    assert_eq!(running.stop().ok().stdout, "{\"n\":1}\n");
}
