//! Estimates how far to speculate past controls and timers, and when to retry a chained loop.

/// The fixed cost of a superstep and of each key in it, in rows.
const SUPERSTEP_COST: f32 = 40.0;
const KEY_COST: f32 = 1.5;
/// The weight of the history at each superstep.
const DECAY: f32 = 0.98;
/// The most micro-batches between two attempts to chain a loop.
const MAX_BACKOFF_BATCHES: u32 = 64;

pub struct SpeculationDepthEstimator {
    committed_row_count: f32,
    /// The runs that a control or a timer ended.
    interrupted_run_count: f32,
}

impl SpeculationDepthEstimator {
    pub const INITIAL: Self = Self { committed_row_count: 8.0, interrupted_run_count: 1.0 };

    pub fn record_superstep(&mut self, committed_row_count: usize, interrupted_run_count: usize) {
        self.committed_row_count = self.committed_row_count * DECAY + committed_row_count as f32;
        self.interrupted_run_count = self.interrupted_run_count * DECAY + interrupted_run_count as f32;
    }

    /// The run length that balances the cost of supersteps against that of re-executed rows.
    pub fn estimate_run_length(&self) -> u64 {
        let mean_length = self.committed_row_count / (self.interrupted_run_count + 0.01);
        (2.0 * mean_length).min((2.0 * (KEY_COST + SUPERSTEP_COST) * mean_length).sqrt()).max(1.0) as u64
    }
}

/// Limits the wasted calls of a job with frequent errors, or of a plugin that cannot chain.
#[derive(Default)]
pub struct ChainBackoff {
    batch_count: u32,
    remaining_batches: u32,
}

impl ChainBackoff {
    /// Call it once for each micro-batch.
    pub fn is_attempt_due(&mut self) -> bool {
        let is_due = self.remaining_batches == 0;
        self.remaining_batches = self.remaining_batches.saturating_sub(1);
        self.batch_count /= if is_due { 2 } else { 1 };
        is_due
    }

    pub fn record_failure(&mut self) {
        self.remaining_batches = (4 * self.batch_count + 1).min(MAX_BACKOFF_BATCHES);
        self.batch_count = self.remaining_batches + 1;
    }
}
