//! The values that the record queue, the request scheduler and the function invocations exchange.

use std::sync::Arc;

use crate::connectors::api::lookup::LookupResponse;
use crate::metrics::outage::OutageTracker;
use crate::plan::Function;

/// How a request ended.
#[derive(Clone, Debug)]
pub enum RequestOutcome {
    Response(Arc<LookupResponse>),
    TimedOut(String),
    Failed(String),
}

impl RequestOutcome {
    pub fn size(&self) -> usize {
        match self {
            Self::Response(response) => response.size(),
            Self::TimedOut(cause) | Self::Failed(cause) => cause.len(),
        }
    }
}

/// Which fallbacks the function has. The failure fallback also handles a timeout, if that has no fallback.
#[derive(Clone, Copy, Default)]
pub struct Fallbacks {
    pub timeout: bool,
    pub failure: bool,
}

impl Fallbacks {
    pub fn from_function(function: &Function) -> Self {
        let handles = |event| function.handles.iter().any(|handled| handled == event);
        Self { timeout: handles("timeout"), failure: handles("failure") }
    }
}

/// The step's failures in this run, for monitoring.
#[derive(Clone, Default)]
pub struct LookupHealth {
    /// Requests that got no response within `timeout`.
    pub timeout_count: u64,
    /// Records that were passed to the function's fallback.
    pub fallback_count: u64,
    pub outage: OutageTracker,
}

/// The status of the step's record queue.
#[derive(Clone, Copy, Default)]
pub struct QueueStatus {
    /// How many more bytes responses and results may use.
    pub free_bytes: usize,
    /// Micro-batches have work to do, which may add requests or free bytes.
    pub has_pending_work: bool,
    pub has_ended: bool,
}

/// The requests that are suspended until it is known whether they or the service are at fault.
#[derive(Clone, Copy)]
pub struct SuspendedRequests {
    pub records: usize,
    /// A request for one more record would help to decide.
    pub needs_new_request: bool,
}
