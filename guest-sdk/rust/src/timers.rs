//! Timers, for process functions.

use crate::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// Fires when the watermark passes the time, so a replay gives the same output.
    Event,
    /// Fires when the host's clock passes the time.
    Wall,
}

/// A key has at most one timer for each clock and time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timer {
    pub clock: Clock,
    pub at: Timestamp,
}

/// Sets and cancels the current key's timers. Take it as `#[timers] timers: &mut Timers`.
#[derive(Debug, Default)]
pub struct Timers {
    pub(crate) changes: Vec<Change>,
}

#[derive(Debug)]
pub(crate) struct Change {
    pub timer: Timer,
    pub cancel: bool,
}

impl Timers {
    #[inline]
    pub fn set(&mut self, clock: Clock, at: Timestamp) {
        self.changes.push(Change { timer: Timer { clock, at }, cancel: false });
    }

    /// Does nothing if there is no such timer.
    #[inline]
    pub fn cancel(&mut self, clock: Clock, at: Timestamp) {
        self.changes.push(Change { timer: Timer { clock, at }, cancel: true });
    }

    /// For unit tests: the timers that were set through this value and not cancelled since.
    pub fn pending(&self) -> Vec<Timer> {
        let mut pending = Vec::new();
        for change in &self.changes {
            pending.retain(|timer| *timer != change.timer);
            if !change.cancel {
                pending.push(change.timer);
            }
        }
        pending
    }
}
