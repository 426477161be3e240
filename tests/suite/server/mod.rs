//! `eddy serve`, through the CLI, the API and the page.

mod access;
mod collections;
mod decimals;
mod diagnosis;
mod isolation;
mod life;
mod monitoring;
mod page;
mod postgres_source;
mod rollbacks;
mod savepoints;
mod totals;
mod updates;

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use crate::harness::{Dir, Eddy, FEEDBACK_JOB as FEEDBACK, Running, wait_until};

/// It follows `in.jsonl`, and needs no plugin.
const COPY: &str = r#"
name = "copy"
sources.lines = { type = "file", path = "in.jsonl", follow = true }
sinks.out = { type = "file", inputs = ["lines"], path = "out.jsonl" }
"#;

/// A server whose data directory, `data`, is inside the directory that its jobs may use.
struct Server {
    process: Option<Running>,
    dir: Dir,
    flags: String,
}

struct Reply {
    status: u16,
    head: String,
    body: String,
}

impl Server {
    fn start(job: &str) -> Self {
        Self::start_in(Dir::with_job(job), "")
    }

    fn start_in(dir: Dir, flags: &str) -> Self {
        dir.append("in.jsonl", "");
        let mut server = Self { process: None, dir, flags: flags.to_owned() };
        server.boot();
        server
    }

    fn boot(&mut self) {
        let serve = self.eddy(&format!("serve --listen 127.0.0.1:0 --allow . {}", self.flags));
        let process = self.process.insert(serve.env("ONLY_ON_THE_SERVER", "leaked").spawn());
        process.until("it listens", |process| process.stderr().contains("listening on"));
    }

    fn process(&self) -> &Running {
        self.process.as_ref().unwrap()
    }

    /// `kill -9`, and a new start.
    fn crash(&mut self) {
        self.process.take().unwrap().kill();
        self.boot();
    }

    fn eddy(&self, args: &str) -> Eddy {
        self.dir.eddy(args).env("EDDY_DATA_DIR", self.dir.path("data"))
    }

    #[track_caller]
    fn json(&self, args: &str) -> Value {
        self.eddy(args).arg("--json").ok().json().remove(0)
    }

    #[track_caller]
    fn until(&self, job: &str, state: &str) -> Value {
        let mut status = Value::Null;
        wait_until(&format!("{job} is {state}"), || {
            status = self.json(&format!("job status {job}"));
            status["state"] == state
        });
        status
    }

    #[track_caller]
    fn until_lines(&self, file: &str, lines: usize) {
        wait_until(&format!("{file} has {lines} lines"), || self.dir.count_lines(file) >= lines);
    }

    fn address(&self) -> String {
        self.dir.read("data/url").split_once("://").unwrap().1.to_owned()
    }

    fn token(&self) -> String {
        self.dir.read("data/token").trim().to_owned()
    }

    /// `line` is a method and a path.
    fn api(&self, line: &str, body: &str) -> Reply {
        request(&self.address(), line, &[&format!("Authorization: Bearer {}", self.token())], body)
    }
}

/// With HTTP/1.0, so that no reply is chunked. `Host` and `Content-Length` are added unless given.
fn request(address: &str, line: &str, headers: &[&str], body: &str) -> Reply {
    let usual = [("Host", address.to_owned()), ("Content-Length", body.len().to_string())];
    let missing = usual.iter().filter(|(name, _)| headers.iter().all(|header| !header.starts_with(name)));
    let all = missing.map(|(name, value)| format!("{name}: {value}")).chain(headers.iter().map(|&it| it.to_owned()));
    let mut stream = TcpStream::connect(address).unwrap();
    let text = format!("{line} HTTP/1.0\r\n{}\r\n\r\n{body}", all.collect::<Vec<_>>().join("\r\n"));
    stream.write_all(text.as_bytes()).unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    Reply { status: head[9..12].parse().unwrap(), head: head.to_owned(), body: body.to_owned() }
}

impl Reply {
    #[track_caller]
    fn is(self, status: u16, text: &str) -> Self {
        assert!(self.status == status && self.body.contains(text), "{}\n\n{}", self.head, self.body);
        self
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}
