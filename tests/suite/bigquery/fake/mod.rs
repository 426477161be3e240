//! A strict fake of BigQuery's Storage Write API, with one table. It rejects whatever the contract does not promise
//! to take, and fails when it is told to. It needs nothing else from the suite, so that a benchmark can run it too.

mod grpc;
mod rows;
mod service;

use std::collections::BTreeMap;
use std::sync::Arc;

use googleapis_tonic_google_cloud_bigquery_storage_v1::google::cloud::bigquery::storage::v1 as api;
use parking_lot::Mutex;
use serde_json::Value;
pub use tonic::Code;

use self::service::{State, Stream};

pub const TABLE: &str = "project.dataset.table";

#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    Create,
    Get,
    Append { stream: String, offset: Option<i64>, bytes: usize },
    Flush,
}

/// What becomes of a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    None,
    /// The call ends with this status, and has no effect.
    Fail(Code),
    /// An append is answered with this error, and the call goes on.
    FailInReply(Code),
    /// The call ends with SCHEMA_MISMATCH_EXTRA_FIELDS in its status's details.
    SchemaMismatch,
    SchemaMismatchInReply,
    /// Each row error has a message of 1 MiB.
    LongRowErrors,
    /// It takes effect, and the connection breaks before the answer.
    CutAfter,
    /// It is never answered.
    HangBefore,
    HangAfter,
    /// A flush succeeds, but stops one row before the requested offset and returns that offset.
    PartialFlush,
    /// The stream loses its last acknowledged row before a flush, which is then out of range.
    LoseRowBeforeFlush,
    /// A repeated flush is answered with OK instead of ALREADY_EXISTS.
    AcceptRepeatedFlush,
}

pub struct Fake {
    /// "http://127.0.0.1:port", or https.
    pub endpoint: String,
    state: Arc<Mutex<State>>,
    _runtime: tokio::runtime::Runtime,
}

impl Fake {
    /// `fields` is a schema as the REST API spells it: `[{"name": "id", "type": "INT64", "mode": "REQUIRED"}]`.
    pub fn start(fields: &Value) -> Self {
        Self::listen(fields, None)
    }

    /// With TLS, it requires a bearer token. Without, it rejects one.
    pub fn listen(fields: &Value, tls: Option<rustls::ServerConfig>) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let endpoint = format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(State::new(rows::schema(fields), tls.is_some())));
        runtime.spawn(grpc::serve(listener, tls, state.clone()));
        Self { endpoint, state, _runtime: runtime }
    }

    /// What a query would see, in the order in which it came to show. Values are as they were sent, so a timestamp
    /// is a count of microseconds, and a null is left out.
    pub fn rows(&self) -> Vec<Value> {
        self.state.lock().visible.clone()
    }

    pub fn count(&self) -> usize {
        self.state.lock().visible_count
    }

    /// From now on rows are counted, and not read or kept.
    #[allow(dead_code, reason = "it is for the benchmark")]
    pub fn only_count(&self) {
        self.state.lock().only_counts = true;
    }

    pub fn calls(&self) -> Vec<Call> {
        self.state.lock().calls.clone()
    }

    /// How many calls have been left hanging.
    pub fn hung(&self) -> usize {
        self.state.lock().hung
    }

    /// The last `authorization` header.
    pub fn token(&self) -> Option<String> {
        self.state.lock().token.clone()
    }

    pub fn inject(&self, faults: impl FnMut(&Call) -> Fault + Send + 'static) {
        self.state.lock().faults = Box::new(faults);
    }

    /// Rows for which this holds are answered with `row_errors`.
    pub fn reject_rows(&self, is_bad: impl Fn(&Value) -> bool + Send + 'static) {
        self.state.lock().is_bad = Box::new(is_bad);
    }

    pub fn alter_table(&self, fields: &Value) {
        self.state.lock().schema = rows::schema(fields);
    }

    /// Returns the appended rows of each buffered stream that have not been flushed, by stream name.
    pub fn get_unflushed_rows(&self) -> BTreeMap<String, Vec<Value>> {
        self.state.lock().streams.iter().map(|(name, stream)| (name.clone(), stream.unflushed.clone())).collect()
    }

    /// Creates or replaces the buffered stream `name`, with `rows` appended and not flushed.
    pub fn restore_stream(&self, name: &str, rows: Vec<Value>) {
        self.state.lock().streams.insert(name.to_owned(), Stream { length: rows.len(), flushed: 0, unflushed: rows });
    }

    /// Expires every stream, as a week with no appends does.
    pub fn expire_streams(&self) {
        self.state.lock().streams.clear();
    }

    /// Ends every open call with ABORTED, as ten idle minutes do.
    pub fn abort_idle_calls(&self) {
        self.state.lock().idle.notify_waiters();
    }
}
