//! Warns once about a join that matches nothing, which usually means that its two keys are written differently.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

/// How many left rows must expire before the warning.
const MAX_UNMATCHED_ROWS: usize = 1000;
const MAX_SAMPLE_BYTES: usize = 100;

/// Shared by the shards of one join.
#[derive(Default)]
pub struct JoinMatchMonitor {
    /// A row has matched, or the warning has been logged.
    is_finished: AtomicBool,
    state: Mutex<MonitorState>,
}

#[derive(Default)]
struct MonitorState {
    /// The first key of the left side and of the right side.
    sample_keys: [Option<String>; 2],
    unmatched_row_count: usize,
}

impl JoinMatchMonitor {
    #[inline]
    pub fn is_active(&self) -> bool {
        !self.is_finished.load(Relaxed)
    }

    pub fn record_match(&self) {
        if self.is_active() {
            self.is_finished.store(true, Relaxed);
        }
    }

    /// `side_index` is 0 for the left side and 1 for the right.
    pub fn record_key(&self, side_index: usize, key: &[u8]) {
        self.state.lock().sample_keys[side_index]
            .get_or_insert_with(|| String::from_utf8_lossy(&key[..key.len().min(MAX_SAMPLE_BYTES)]).into_owned());
    }

    /// Counts left rows that can no longer match.
    pub fn record_expired_rows(&self, row_count: usize, step_name: &str, side_names: [&str; 2]) {
        let mut state = self.state.lock();
        // Until this run has a left row, these are restored rows, which may have matched in an earlier run.
        if state.sample_keys[0].is_none() {
            return;
        }
        state.unmatched_row_count += row_count;
        if state.unmatched_row_count < MAX_UNMATCHED_ROWS || self.is_finished.swap(true, Relaxed) {
            return;
        }
        let [left, right] = [0, 1].map(|index| match &state.sample_keys[index] {
            Some(key) => format!("`{}` has the key {key:?}", side_names[index]),
            None => format!("`{}` has had no record", side_names[index]),
        });
        tracing::warn!(
            "{step_name}: none of {} left records has matched in this run; compare the keys and the event times: {left}, and {right}",
            state.unmatched_row_count
        );
    }
}
