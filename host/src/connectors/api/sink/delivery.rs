//! Settings and helpers for sinks that write to a service.

use std::num::NonZeroUsize;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{CommitMode, Protocol};
use crate::config::Period;
use crate::connectors::api::context::ConnectorContext;
use crate::io::retry::{ConnectorError, Retry, RetryLoop};

pub(super) const DEFAULT_MAX_REJECTED: usize = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Guarantee {
    /// Rows become visible once a checkpoint holds them, and a crash duplicates none.
    #[default]
    ExactlyOnce,
    /// Rows become visible as soon as they are sent, and a crash may duplicate some.
    AtLeastOnce,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Delivery {
    /// The delivery guarantee across crashes.
    pub guarantee: Guarantee,
    /// The backoff between attempts. A sink retries for as long as an outage lasts.
    pub retry: Retry,
    /// The timeout of one attempt, after which it is cancelled and retried.
    pub timeout: Period,
    /// The job stops when the service rejects more consecutive rows than this. By default 100, but 2 until it has
    /// accepted a row.
    pub max_rejected: Option<usize>,
}

impl Default for Delivery {
    fn default() -> Self {
        Self {
            guarantee: Guarantee::default(),
            retry: Retry::default(),
            timeout: Period::millis(60_000),
            max_rejected: None,
        }
    }
}

impl Delivery {
    pub fn is_exactly_once(&self) -> bool {
        self.guarantee == Guarantee::ExactlyOnce
    }

    pub fn select_commit_mode(&self, max_in_flight: NonZeroUsize) -> CommitMode {
        match self.guarantee {
            Guarantee::ExactlyOnce => CommitMode::WriteAhead { max_in_flight },
            Guarantee::AtLeastOnce => CommitMode::Immediate { max_in_flight },
        }
    }

    /// The default protocol, with one send in flight.
    pub fn protocol(&self) -> Protocol {
        Protocol {
            commit_mode: self.select_commit_mode(NonZeroUsize::MIN),
            rejects_rows: true,
            max_unencodable_rows: self.max_rejected.unwrap_or(DEFAULT_MAX_REJECTED),
            max_wait: Duration::from_secs(1),
            backlog_bytes: 32 << 20,
            retry: self.retry,
            ..Protocol::immediate()
        }
    }

    /// Cancels `call` after `timeout`, with a transient error.
    pub async fn run_with_timeout<T>(&self, service: &str, call: impl Future<Output = T>) -> Result<T, ConnectorError> {
        let result = tokio::time::timeout(self.timeout.0, call).await;
        result.map_err(|_| ConnectorError::transient(format!("{service} did not answer in {} (timeout)", self.timeout)))
    }
}

/// Makes a call that a sink needs in order to open. It retries through a short outage, but soon reports a wrong
/// address.
pub fn retry_at_startup<T>(
    context: &ConnectorContext,
    mut call: impl AsyncFnMut() -> Result<T, ConnectorError>,
) -> anyhow::Result<T> {
    const STARTUP_TIMEOUT: Duration = Duration::from_secs(3);
    let retry_loop = RetryLoop::new(Retry { max_backoff: Period::millis(400), ..Retry::default() });
    let sleep = |delay| {
        std::thread::sleep(delay);
        Ok(())
    };
    retry_loop.with_timeout(STARTUP_TIMEOUT).run_blocking(|| context.io.block_on(call()), sleep)
}

/// Returns a unique id for a sequence of batches. The run's id is not enough: a sink that is removed from a job and
/// added again numbers its batches from 1.
pub fn generate_writer_id(context: &ConnectorContext) -> anyhow::Result<String> {
    Ok(format!("{}-{:08x}", context.run_id, getrandom::u32()?))
}
