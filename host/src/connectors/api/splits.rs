//! The events that a source reports about its splits, for event time. A split is a file, a partition or a connection.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::record::{RawBatch, SourceSplit};

/// Enough for a filter upstream of the step that assigns the time to leave some.
const MAX_SAMPLE_ROWS: usize = 16;

/// A change in one split of a source. Each split has its own watermark and is identified by its name. Every split must
/// be announced again after a restart.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "an event is consumed as soon as it is created")]
pub enum SplitEvent {
    /// The split has unread rows, so it holds the watermark. `sample` has the first few of them, from which the
    /// watermark's bound is taken, or no rows if they are unknown. They must still be pushed as usual.
    Backlog { sample: RawBatch },
    /// The split has been read to its current end, and may grow. After a restart, this also announces a followed file
    /// that has no unread rows. Repeating it lets the split go idle while others have a backlog.
    CaughtUp(Arc<SourceSplit>),
    /// The split will give no more rows.
    Finished(Arc<SourceSplit>),
}

/// A [`SplitEvent`] as operators see it. The variants are stored in checkpoints, by index.
#[derive(Debug, Serialize, Deserialize)]
pub enum SplitChange {
    Backlog(Arc<RawBatch>),
    CaughtUp(Arc<SourceSplit>),
    /// It has been seen to have no rows for the job's `time.idle`.
    Idle(Arc<SourceSplit>),
    Finished(Arc<SourceSplit>),
}

pub struct SplitQueue {
    idle_timeout: Option<Duration>,
    /// Each with the number of batches that were queued before it.
    changes: VecDeque<(u64, SplitChange)>,
    /// When each split that has caught up first did. `None` once it has gone idle.
    caught_up_since: HashMap<String, Option<Instant>>,
}

impl SplitQueue {
    pub fn new(idle_timeout: Option<Duration>) -> Self {
        Self { idle_timeout, changes: VecDeque::new(), caught_up_since: HashMap::new() }
    }

    pub fn record_rows(&mut self, split: &SourceSplit) {
        self.caught_up_since.remove(&split.name);
    }

    /// Returns whether `event` changes anything.
    pub fn push(&mut self, event: SplitEvent, batch_count: u64) -> bool {
        let change = match event {
            SplitEvent::Backlog { mut sample } => {
                self.record_rows(&sample.split);
                sample.rows.truncate(MAX_SAMPLE_ROWS);
                sample.data.truncate(sample.rows.iter().map(|row| row.span.end as usize).max().unwrap_or(0));
                sample.data.shrink_to_fit();
                SplitChange::Backlog(Arc::new(sample))
            }
            SplitEvent::CaughtUp(split) => match self.caught_up_since.get_mut(&split.name) {
                None => {
                    self.caught_up_since.insert(split.name.clone(), Some(Instant::now()));
                    SplitChange::CaughtUp(split)
                }
                Some(since) => {
                    match since.take_if(|since| self.idle_timeout.is_some_and(|timeout| since.elapsed() >= timeout)) {
                        Some(_) => SplitChange::Idle(split),
                        None => return false,
                    }
                }
            },
            SplitEvent::Finished(split) => {
                self.record_rows(&split);
                SplitChange::Finished(split)
            }
        };
        self.changes.push_back((batch_count, change));
        true
    }

    pub fn has_change(&self, taken_batch_count: u64) -> bool {
        self.changes.front().is_some_and(|(batch_count, _)| *batch_count <= taken_batch_count)
    }

    /// Takes the changes that were queued after at most `taken_batch_count` batches.
    pub fn take_changes(&mut self, taken_batch_count: u64) -> Vec<SplitChange> {
        let count = self.changes.partition_point(|(batch_count, _)| *batch_count <= taken_batch_count);
        self.changes.drain(..count).map(|(_, change)| change).collect()
    }
}
