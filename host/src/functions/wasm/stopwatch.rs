//! Adds up the time of one function's calls. Reading the clock would slow very short calls, so only some of those
//! are timed, and each stands for the next few.

use std::time::Duration;

use crate::index::NodeId;

const SHORT_CALL: Duration = Duration::from_micros(5);
const UNTIMED_CALLS: u32 = 15;

#[derive(Clone, Default)]
pub(super) struct Stopwatch {
    node: NodeId,
    spent: Duration,
    last: Duration,
    to_skip: u32,
}

impl Stopwatch {
    /// Whether the next call is to be timed.
    #[inline]
    pub fn is_due(&self) -> bool {
        self.to_skip == 0
    }

    #[inline]
    pub fn record_call(&mut self, node: NodeId, time: Option<Duration>) {
        self.to_skip = match time {
            Some(time) if time < SHORT_CALL => UNTIMED_CALLS,
            _ => self.to_skip.saturating_sub(1),
        };
        (self.node, self.last) = (node, time.unwrap_or(self.last));
        self.spent += self.last;
    }

    /// The time since it was last taken. The next call is timed, since it may be a large one.
    pub fn take(&mut self) -> (NodeId, Duration) {
        self.to_skip = 0;
        (self.node, std::mem::take(&mut self.spent))
    }
}
