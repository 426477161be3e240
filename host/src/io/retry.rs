//! The retry policy (exponential backoff with jitter), the error type that drives it, and the retry loop.

use std::sync::Arc;
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::Count;
use crate::config::Period;

#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Retry {
    /// The delay before the first retry. It doubles with each retry, and jitter subtracts up to half.
    pub backoff: Period,
    /// The maximum delay, unless the service requests more with `Retry-After`.
    pub max_backoff: Period,
}

impl Default for Retry {
    fn default() -> Self {
        Self { backoff: Period::millis(50), max_backoff: Period::millis(5000) }
    }
}

impl Retry {
    /// Caps the delay that a service can request.
    const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);

    /// Returns the delay after `failure_count` consecutive failures. `retry_after` is the service's `Retry-After`.
    pub fn delay(&self, failure_count: u32, retry_after: Option<Duration>) -> Duration {
        let exponential = self.backoff.0.saturating_mul(1 << failure_count.saturating_sub(1).min(31));
        let jittered = exponential.min(self.max_backoff.0).mul_f64(0.5 + fastrand::f64() / 2.0);
        jittered.max(retry_after.unwrap_or_default().min(Self::MAX_RETRY_AFTER))
    }
}

/// A failed request to an external system, which no single record caused.
#[derive(Debug)]
pub enum ConnectorError {
    /// A retry may succeed.
    Transient {
        cause: String,
        /// The minimum delay that the service requested.
        retry_after: Option<Duration>,
        /// The request is known not to have been sent. Otherwise it may have taken effect.
        is_unsent: bool,
    },
    /// A retry cannot succeed, so the job fails.
    Fatal(anyhow::Error),
}

impl ConnectorError {
    pub fn transient(cause: impl ToString) -> Self {
        Self::transient_after(cause, None)
    }

    pub fn transient_after(cause: impl ToString, retry_after: Option<Duration>) -> Self {
        Self::Transient { cause: cause.to_string(), retry_after, is_unsent: false }
    }

    /// A transient error before the request was sent, such as a refused connection.
    pub fn unreachable(cause: impl ToString) -> Self {
        Self::Transient { cause: cause.to_string(), retry_after: None, is_unsent: true }
    }
}

impl From<anyhow::Error> for ConnectorError {
    fn from(error: anyhow::Error) -> Self {
        Self::Fatal(error)
    }
}

/// Takes the cause of a failure, or `None` for a recovery.
type OutageListener = dyn Fn(Option<&str>) + Send + Sync;

/// Tells a node's status whether its service is available. The default one discards that.
#[derive(Clone, Default)]
pub struct OutageReporter(Option<Arc<OutageListener>>);

impl OutageReporter {
    pub fn new(listener: impl Fn(Option<&str>) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(listener)))
    }

    pub fn report_failure(&self, cause: &str) {
        self.0.iter().for_each(|listener| listener(Some(cause)));
    }

    pub fn report_recovery(&self) {
        self.0.iter().for_each(|listener| listener(None));
    }
}

/// Repeats an operation after each transient error. By default it has no timeout and logs nothing.
pub struct RetryLoop<'a> {
    policy: Retry,
    deadline: Option<Instant>,
    log_labels: Option<LogLabels<'a>>,
    outage_reporter: Option<&'a OutageReporter>,
    failure_count: u32,
}

#[derive(Clone, Copy)]
struct LogLabels<'a> {
    name: &'a str,
    activity: &'a str,
}

impl<'a> RetryLoop<'a> {
    pub fn new(policy: Retry) -> Self {
        Self { policy, deadline: None, log_labels: None, outage_reporter: None, failure_count: 0 }
    }

    /// Fails on the first transient error after `timeout` from now. It does not cancel an attempt.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { deadline: Instant::now().checked_add(timeout), ..self }
    }

    /// Logs failures with the prefix `name`, at a decreasing rate, and a recovery as "`activity` again".
    pub fn with_logging(self, name: &'a str, activity: &'a str) -> Self {
        Self { log_labels: Some(LogLabels { name, activity }), ..self }
    }

    /// Reports each failure, and the success that follows.
    pub fn with_outage_reporter(self, outage_reporter: &'a OutageReporter) -> Self {
        Self { outage_reporter: Some(outage_reporter), ..self }
    }

    pub async fn run<T, F: Future<Output = Result<T, ConnectorError>>>(
        mut self,
        mut attempt: impl FnMut() -> F,
    ) -> anyhow::Result<T> {
        loop {
            let delay = match attempt().await {
                Ok(value) => {
                    self.record_success();
                    return Ok(value);
                }
                Err(error) => self.record_failure(error)?,
            };
            tokio::time::sleep(delay).await;
        }
    }

    /// Like [`run`](Self::run), on the calling thread. An error from `sleep` ends the loop.
    pub fn run_blocking<T>(
        mut self,
        mut attempt: impl FnMut() -> Result<T, ConnectorError>,
        mut sleep: impl FnMut(Duration) -> anyhow::Result<()>,
    ) -> anyhow::Result<T> {
        loop {
            match attempt() {
                Ok(value) => {
                    self.record_success();
                    return Ok(value);
                }
                Err(error) => sleep(self.record_failure(error)?)?,
            }
        }
    }

    /// Resets the backoff, for a caller that reconnects indefinitely.
    pub fn reset_backoff(&mut self) {
        self.failure_count = 0;
    }

    /// Returns the delay before the next attempt, or `error` if there must be none.
    pub fn record_failure(&mut self, error: ConnectorError) -> anyhow::Result<Duration> {
        let (cause, retry_after) = match error {
            ConnectorError::Transient { cause, retry_after, .. } => (cause, retry_after),
            ConnectorError::Fatal(error) => return Err(error),
        };
        let remaining = self.deadline.map_or(Duration::MAX, |deadline| deadline.duration_since(Instant::now()));
        anyhow::ensure!(!remaining.is_zero(), cause);
        self.failure_count = self.failure_count.saturating_add(1);
        self.outage_reporter.inspect(|reporter| reporter.report_failure(&cause));
        if let Some(LogLabels { name, .. }) = self.log_labels
            && (self.failure_count.is_power_of_two() || self.failure_count.is_multiple_of(64))
        {
            tracing::warn!("{name}: {cause}; retrying (attempt {})", self.failure_count);
        }
        Ok(self.policy.delay(self.failure_count, retry_after).min(remaining))
    }

    pub fn record_success(&self) {
        if self.failure_count == 0 {
            return;
        }
        self.outage_reporter.inspect(|reporter| reporter.report_recovery());
        if let Some(LogLabels { name, activity }) = self.log_labels {
            tracing::info!("{name}: {activity} again, after {}", Count(self.failure_count.into(), "failed attempt"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the result of a loop whose attempts fail with `errors` and then succeed, and its delays.
    fn run_with_errors(retry_loop: RetryLoop, errors: Vec<ConnectorError>) -> (anyhow::Result<()>, Vec<Duration>) {
        let (mut errors, mut delays) = (errors.into_iter(), Vec::new());
        let record_delay = |delay| {
            delays.push(delay);
            Ok(())
        };
        (retry_loop.run_blocking(|| errors.next().map_or(Ok(()), Err), record_delay), delays)
    }

    #[test]
    fn delay_doubles_and_respects_retry_after() {
        let throttled = ConnectorError::transient_after("429", Some(Duration::from_secs(7)));
        let errors = vec![ConnectorError::transient("reset"), ConnectorError::unreachable("refused"), throttled];
        let (result, delays) = run_with_errors(RetryLoop::new(Retry::default()), errors);
        result.unwrap();
        let millis: Vec<_> = delays.iter().map(Duration::as_millis).collect();
        assert!(matches!(millis[..], [25..=50, 50..=100, 7000]), "{millis:?}");
    }

    #[test]
    fn fatal_error_and_timeout_end_the_loop_with_the_cause() {
        for (timeout, error) in
            [(Duration::MAX, anyhow::anyhow!("cause").into()), (Duration::ZERO, ConnectorError::transient("cause"))]
        {
            let (result, delays) = run_with_errors(RetryLoop::new(Retry::default()).with_timeout(timeout), vec![error]);
            assert_eq!((result.unwrap_err().to_string().as_str(), delays.len()), ("cause", 0));
        }
    }
}
