//! The interface of the services that a lookup step calls. A backend makes one attempt and classifies the result. The
//! step handles capacity, timeouts, retries and the cache.

pub mod batch;
pub mod batch_queue;
pub mod settings;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use self::batch_queue::BatchQueue;
use self::settings::Settings;
use super::context::ConnectorContext;
use crate::config::Size;

/// The configuration of a lookup step.
#[derive(Clone)]
pub struct Lookup {
    pub settings: Settings,
    pub service: Arc<dyn Service>,
}

pub trait Service: Send + Sync {
    /// Reads its files. It does not connect, since the service may be down when the job starts.
    fn open(&self, context: &ConnectorContext) -> anyhow::Result<Arc<dyn Backend>>;
}

pub trait Backend: Send + Sync {
    /// Makes one attempt. Dropping the future cancels it.
    fn send_request<'a>(&'a self, request: &'a Arc<LookupRequest>) -> BoxFuture<'a, LookupResult>;

    /// Returns the queue of a backend that sends batches. Submitting a group to it costs less than a call for each request.
    fn get_batch_queue(&self) -> Option<Arc<BatchQueue>> {
        None
    }
}

/// The result of one attempt.
pub type LookupResult = Result<LookupResponse, LookupError>;

/// A plugin's request, as in `wit/plugin.wit`. Nothing in it has been checked.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LookupRequest {
    pub method: String,
    pub path: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    pub arguments: Vec<Option<Vec<u8>>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LookupResponse {
    /// 0 unless it is from HTTP.
    pub status: u16,
    pub headers: Vec<(String, String)>,
    /// JSON for a typed port, and otherwise any bytes. `None` if the service has no such entry.
    pub body: Option<Vec<u8>>,
}

/// The failure of one attempt.
#[derive(Debug)]
pub enum LookupError {
    /// The request cannot be sent.
    Invalid(String),
    /// The service is available, and rejects this request.
    Rejected(String),
    /// Either the request or the service may be at fault, as with a 500 or a connection reset.
    Transient { cause: String, retry_after: Option<Duration> },
    /// The service reports that it is unavailable, as with a 503. The request is at fault only if others succeed.
    Unavailable { cause: String, retry_after: Option<Duration> },
    /// The service is at fault. No request to it starts before `retry_after` has passed.
    Outage { cause: String, retry_after: Option<Duration> },
    /// A retry cannot succeed. The job stops.
    Fatal(anyhow::Error),
}

impl Clone for LookupError {
    fn clone(&self) -> Self {
        match *self {
            Self::Invalid(ref cause) => Self::Invalid(cause.clone()),
            Self::Rejected(ref cause) => Self::Rejected(cause.clone()),
            Self::Transient { ref cause, retry_after } => Self::Transient { cause: cause.clone(), retry_after },
            Self::Unavailable { ref cause, retry_after } => Self::Unavailable { cause: cause.clone(), retry_after },
            Self::Outage { ref cause, retry_after } => Self::Outage { cause: cause.clone(), retry_after },
            Self::Fatal(ref error) => Self::Fatal(anyhow::anyhow!("{error:#}")),
        }
    }
}

impl LookupError {
    pub fn transient(cause: impl Into<String>) -> Self {
        Self::Transient { cause: cause.into(), retry_after: None }
    }

    pub fn outage(cause: impl Into<String>) -> Self {
        Self::Outage { cause: cause.into(), retry_after: None }
    }
}

pub fn describe_oversized_response(limit: Size) -> String {
    format!("the reply is larger than {limit} (max_reply)")
}

fn count_header_bytes(headers: &[(String, String)]) -> usize {
    headers.iter().map(|header| size_of_val(header) + header.0.len() + header.1.len()).sum()
}

impl LookupRequest {
    /// The approximate memory usage, in bytes.
    pub fn size(&self) -> usize {
        let arguments = self.arguments.iter().map(|value| size_of_val(value) + value.as_ref().map_or(0, Vec::len));
        let texts = self.method.len() + self.path.len() + self.body.len();
        size_of::<Self>() + texts + count_header_bytes(&self.headers) + arguments.sum::<usize>()
    }
}

impl LookupResponse {
    /// The approximate memory usage, in bytes.
    pub fn size(&self) -> usize {
        size_of::<Self>() + count_header_bytes(&self.headers) + self.body.as_ref().map_or(0, Vec::len)
    }
}
