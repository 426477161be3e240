//! One key's open windows. Each has an accumulator of its own, with no panes.

use crate::simulation::graphs::case::WindowAssigner;
use crate::simulation::graphs::logic::Accumulator;

/// The start of a count window that has a record with no event time.
const NO_TIME: i64 = i64::MIN;

#[derive(Clone)]
pub struct Window {
    start: i64,
    end: i64,
    pub accumulator: Accumulator,
}

impl Window {
    pub fn get_bounds(&self) -> Option<(i64, i64)> {
        (self.start != NO_TIME).then_some((self.start, self.end))
    }

    fn merge_with(&mut self, other: &Self) {
        (self.start, self.end) = (self.start.min(other.start), self.end.max(other.end));
        self.accumulator.merge_with(&other.accumulator);
    }
}

pub struct KeyWindows {
    assigner: WindowAssigner,
    /// Count windows are in arrival order, and the others by their end.
    open: Vec<Window>,
    /// The times of the records that have requested early results.
    pub early_times: Vec<Option<i64>>,
}

impl KeyWindows {
    pub fn new(assigner: WindowAssigner) -> Self {
        Self { assigner, open: Vec::new(), early_times: Vec::new() }
    }

    /// The bounds that a record at `time` is added to, which are none if it is late. `closed_until` is the end of the
    /// last window that an earlier run closed.
    pub fn assign_windows(&self, time: Option<i64>, watermark: i64, closed_until: i64) -> Vec<(i64, i64)> {
        let time = time.unwrap_or(NO_TIME);
        match self.assigner {
            WindowAssigner::Count(_) => vec![(time, time + 1)],
            WindowAssigner::Sliding { size, slide } => {
                let starts = (0..).map(|index| time - time.rem_euclid(slide) - index * slide);
                let bounds =
                    starts.map(|start| (start, start + size)).take_while(|&(_, end)| end > time.max(watermark));
                Some(bounds.collect::<Vec<_>>())
                    .filter(|bounds| bounds.iter().all(|&(_, end)| end > closed_until))
                    .unwrap_or_default()
            }
            WindowAssigner::Session { gap } => {
                let joins_session = self.open.iter().any(|window| window.start < time + gap && time < window.end);
                let is_on_time = time.max(watermark) >= closed_until && (time + gap > watermark || joins_session);
                is_on_time.then_some((time, time + gap)).into_iter().collect()
            }
        }
    }

    pub fn add_record(&mut self, (start, end): (i64, i64), accumulator: Accumulator) {
        let mut added = Window { start, end, accumulator };
        let is_joined = |window: &mut Window| match self.assigner {
            WindowAssigner::Sliding { .. } => window.end == end,
            WindowAssigner::Session { .. } => window.start < end && start < window.end,
            WindowAssigner::Count(count) => window.accumulator.record_count < count,
        };
        self.open.extract_if(.., is_joined).for_each(|window| added.merge_with(&window));
        self.open.push(added);
        if !matches!(self.assigner, WindowAssigner::Count(_)) {
            self.open.sort_by_key(|window| window.end);
        }
    }

    /// The watermark at which [`Self::fire`] is next due.
    pub fn get_due_time(&self) -> Option<i64> {
        self.open.first().map(|window| match self.assigner {
            _ if !self.early_times.is_empty() => i64::MIN,
            WindowAssigner::Count(count) if window.accumulator.record_count == count => i64::MIN,
            WindowAssigner::Count(_) => i64::MAX,
            _ => window.end,
        })
    }

    /// Returns the windows with early results if any were requested, and otherwise closes the first window.
    pub fn fire(&mut self) -> Vec<Window> {
        let early_times = std::mem::take(&mut self.early_times);
        if early_times.is_empty() {
            return vec![self.open.remove(0)];
        }
        let is_requested = |window: &&Window| match self.assigner {
            WindowAssigner::Count(count) => window.accumulator.record_count < count,
            _ => early_times.iter().flatten().any(|time| (window.start..window.end).contains(time)),
        };
        self.open.iter().filter(is_requested).cloned().collect()
    }
}
