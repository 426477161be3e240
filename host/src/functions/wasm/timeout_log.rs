//! Reports call timeouts as they occur. A batch with several hanging rows produces nothing else for a long time.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::plan::Binding;

const MIN_LOG_INTERVAL: Duration = Duration::from_secs(30);

/// Shared by all the workers of a job. Each binding has its own rate limit.
#[derive(Default)]
pub(super) struct TimeoutLog(Mutex<HashMap<usize, TimeoutHistory>>);

#[derive(Default)]
struct TimeoutHistory {
    timeout_count: u64,
    last_logged: Option<Instant>,
}

impl TimeoutHistory {
    /// Returns the total number of timeouts if a log line is due.
    fn record_timeout(&mut self, now: Instant) -> Option<u64> {
        self.timeout_count += 1;
        let is_due = self.last_logged.is_none_or(|last_logged| now - last_logged >= MIN_LOG_INTERVAL);
        is_due.then(|| {
            self.last_logged = Some(now);
            self.timeout_count
        })
    }
}

impl TimeoutLog {
    pub fn record_timeout(&self, binding: &Binding, cause: &str) {
        let Some(timeout_count) = self.0.lock().entry(binding.id).or_default().record_timeout(Instant::now()) else {
            return;
        };
        // `eddy plugin run` has no node.
        let node = binding.config_path.strip_suffix(".config").map_or(String::new(), |path| format!(" in `{path}`"));
        tracing::warn!(
            "call to `{}`{node} timed out: {cause}; its rows are retried one at a time, and a row that times out on \
             its own fails (timeouts so far: {timeout_count})",
            binding.name
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn first_timeout_is_logged_and_later_ones_are_rate_limited() {
        let (mut history, start) = (TimeoutHistory::default(), Instant::now());
        let logged = [0, 5, 29, 30, 35, 90].map(|seconds| history.record_timeout(start + Duration::from_secs(seconds)));
        assert_eq!(logged, [Some(1), None, None, Some(4), None, Some(6)]);
    }
}
