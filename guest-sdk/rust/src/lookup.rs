//! Requests and replies, for lookup functions. The host does the IO.

use std::fmt::Display;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;

use crate::glue::{Fallible, Outputs, Sink, wire};
use crate::{Emit, Headers};

/// All but the unreserved characters of RFC 3986.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// What to ask. The address, the SQL text and the credentials are in the job.
///
/// ```
/// let request = eddy_sdk::Request::get("/users").segment("a/b").query("q", "x&y");
/// assert_eq!(request.path, "/users/a%2Fb?q=x%26y");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Request {
    /// The HTTP method or the Redis command.
    pub method: String,
    /// The path and query, percent-encoded, under the job's URL.
    pub path: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    /// The Redis command's arguments, or the statement's parameters.
    pub arguments: Vec<Option<Vec<u8>>>,
}

impl Request {
    /// `path` is used as it is. Add a record's data with [`segment`](Self::segment) and [`query`](Self::query).
    pub fn http(method: &str, path: &str) -> Self {
        // With room for a segment or two.
        let mut whole = String::with_capacity(path.len() + 48);
        whole.push_str(path);
        Self { method: wire::owned(method), path: whole, ..Self::default() }
    }

    pub fn get(path: &str) -> Self {
        Self::http("GET", path)
    }

    pub fn post(path: &str) -> Self {
        Self::http("POST", path)
    }

    /// A Redis command. Add its arguments with [`argument`](Self::argument).
    pub fn redis(command: &str) -> Self {
        Self { method: command.to_owned(), ..Self::default() }
    }

    /// The job's SQL statement. Add `$1`, `$2` and so on with [`argument`](Self::argument).
    pub fn sql() -> Self {
        Self::default()
    }

    /// Adds one segment to the path, escaped.
    pub fn segment(mut self, segment: &str) -> Self {
        let query = self.path.bytes().position(|byte| byte == b'?').map(|at| self.path.split_off(at));
        if !self.path.ends_with('/') {
            self.path.push('/');
        }
        self.path.extend(utf8_percent_encode(segment, RESERVED));
        self.path.extend(query);
        self
    }

    /// Adds a query parameter, escaped.
    pub fn query(mut self, name: &str, value: impl Display) -> Self {
        self.path.push(if self.path.contains('?') { '&' } else { '?' });
        self.path.extend(utf8_percent_encode(name, RESERVED));
        self.path.push('=');
        self.path.extend(utf8_percent_encode(&value.to_string(), RESERVED));
        self
    }

    pub fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.headers.push((name.to_owned(), value.into()));
        self
    }

    pub fn body(mut self, body: impl Into<Vec<u8>>) -> Self {
        self.body = body.into();
        self
    }

    /// Sets the body and its content type.
    pub fn json(self, body: &impl Serialize) -> serde_json::Result<Self> {
        Ok(self.header("content-type", "application/json").body(serde_json::to_vec(body)?))
    }

    pub fn argument(self, value: impl Display) -> Self {
        self.raw_argument(Some(value.to_string().into()))
    }

    /// An argument that is binary, or `None` for SQL's NULL.
    pub fn raw_argument(mut self, value: Option<Vec<u8>>) -> Self {
        self.arguments.push(value);
        self
    }
}

impl Emit for Request {
    fn outputs() -> Outputs {
        Outputs::default().asking()
    }

    fn emit(self, sink: &mut Sink) -> Fallible {
        sink.ask(self)
    }
}

/// For a lookup handler that sometimes asks and sometimes has its answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Next<T> {
    Ask(Request),
    Done(T),
}

impl<T: Emit> Emit for Next<T> {
    fn outputs() -> Outputs {
        T::outputs().asking()
    }

    fn emit(self, sink: &mut Sink) -> Fallible {
        match self {
            Self::Ask(request) => request.emit(sink),
            Self::Done(output) => output.emit(sink),
        }
    }
}

/// An answer with its HTTP status and headers. `Reply<Option<T>>` also takes a missing one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply<T> {
    /// 0 for Redis and SQL.
    pub status: u16,
    pub headers: Headers,
    pub body: T,
}
