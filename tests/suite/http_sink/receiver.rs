//! An HTTP server that stores rows, honours `Idempotency-Key`, and returns scripted responses.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use http::{HeaderMap, Method, StatusCode, Uri};
use parking_lot::Mutex;
use serde_json::Value;

use crate::buffers::numbered::numbers;
use crate::harness::json_lines;

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Request {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn rows(&self) -> Vec<Value> {
        let mut text = String::new();
        match self.header("content-encoding") {
            "gzip" => flate2::read::GzDecoder::new(&*self.body).read_to_string(&mut text).unwrap(),
            _ => (&*self.body).read_to_string(&mut text).unwrap(),
        };
        match self.header("content-type") {
            "application/json" => serde_json::from_str(&text).unwrap(),
            "application/x-ndjson" => json_lines(&text),
            other => panic!("the content type is {other}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MockResponse {
    /// The rows are stored if this is 200.
    Status(u16),
    /// 429, with a `Retry-After` of this many seconds.
    RetryAfter(u32),
    HangBefore,
    /// The rows are stored, and no response is sent.
    HangAfter,
}

#[derive(Default)]
struct Log {
    requests: Vec<Request>,
    stored: Vec<Request>,
    stored_keys: HashSet<String>,
    bodies: HashMap<String, blake3::Hash>,
    has_reused_key: bool,
    count: usize,
    only_counts: bool,
    pending_count: usize,
    responder: Option<Responder>,
}

pub struct Receiver {
    pub url: String,
    log: Arc<Mutex<Log>>,
    _runtime: tokio::runtime::Runtime,
}

impl Receiver {
    pub fn start() -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (url, log) = (format!("http://{}/rows", listener.local_addr().unwrap()), Arc::<Mutex<Log>>::default());
        let router = axum::Router::new().fallback(receive).layer(DefaultBodyLimit::disable()).with_state(log.clone());
        runtime.spawn(axum::serve(listener, router).into_future());
        Self { url, log, _runtime: runtime }
    }

    /// The settings of a sink that writes here.
    pub fn sink(&self) -> String {
        format!("type = 'http'\nurl = '{}'\n", self.url)
    }

    pub fn set_responder(&self, responder: impl FnMut(&Request) -> MockResponse + Send + 'static) {
        self.log.lock().responder = Some(Box::new(responder));
    }

    /// From now on lines are counted, and nothing is kept.
    pub fn only_count(&self) {
        self.log.lock().only_counts = true;
    }

    /// Includes retries.
    pub fn requests(&self) -> Vec<Request> {
        self.log.lock().requests.clone()
    }

    pub fn count(&self) -> usize {
        self.log.lock().count
    }

    pub fn get_pending_count(&self) -> usize {
        self.log.lock().pending_count
    }

    pub fn rows(&self) -> Vec<Value> {
        let log = self.log.lock();
        assert!(!log.has_reused_key, "one Idempotency-Key came with two bodies");
        log.stored.iter().flat_map(Request::rows).collect()
    }

    pub fn numbers(&self) -> Vec<i64> {
        numbers(&self.rows())
    }

    /// How many rows each stored request had.
    pub fn sizes(&self) -> Vec<usize> {
        self.log.lock().stored.iter().map(|request| request.rows().len()).collect()
    }
}

impl Log {
    fn handle_request(&mut self, request: Request) -> MockResponse {
        let (key, digest) = (request.header("idempotency-key").to_owned(), blake3::hash(&request.body));
        self.has_reused_key |= *self.bodies.entry(key.clone()).or_insert(digest) != digest;
        let response = self.responder.as_mut().map_or(MockResponse::Status(200), |responder| responder(&request));
        self.pending_count += usize::from(matches!(response, MockResponse::HangBefore | MockResponse::HangAfter));
        let retained = Some(request.clone()).filter(|_| !self.only_counts);
        if matches!(response, MockResponse::Status(200) | MockResponse::HangAfter) && self.stored_keys.insert(key) {
            self.count += memchr::memchr_iter(b'\n', &request.body).count();
            self.stored.extend(retained.clone());
        }
        self.requests.extend(retained);
        response
    }
}

async fn receive(
    State(log): State<Arc<Mutex<Log>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> (StatusCode, HeaderMap, String) {
    let echo = format!("you said {:?}", headers.get("authorization"));
    let response = log.lock().handle_request(Request { method, path: uri.to_string(), headers, body });
    match response {
        MockResponse::Status(status) => (status.try_into().unwrap(), HeaderMap::new(), echo),
        MockResponse::RetryAfter(seconds) => {
            (StatusCode::TOO_MANY_REQUESTS, HeaderMap::from_iter([(http::header::RETRY_AFTER, seconds.into())]), echo)
        }
        MockResponse::HangBefore | MockResponse::HangAfter => std::future::pending().await,
    }
}

type Responder = Box<dyn FnMut(&Request) -> MockResponse + Send>;
