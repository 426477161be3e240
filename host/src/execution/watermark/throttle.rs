//! Predicts how far a stage's watermark may advance in one micro-batch, so that a bounded number of timers fire.
//!
//! A key's timers can only be known by firing them, and shards commit as they go, so the limit must be chosen
//! beforehand. It changes only how firings are batched, and never their order or their results.

use parking_lot::Mutex;

use crate::execution::micro_batch::StageWatermarks;
use crate::record::Micros;
use crate::state::backend::{FiringLimit, PendingTimers};

/// What one micro-batch's firings should emit.
const TARGET_OUTPUT_BYTES: usize = 8 << 20;
/// The limit until some firings have shown how much each emits.
const INITIAL_MAX_FIRINGS: usize = 256;
/// While only timers fire, smaller micro-batches defer no rows, and a shard's work stays in its core's cache.
const MAX_DRAINED_FIRINGS_PER_SHARD: usize = 2048;
/// The weight that the earlier firings keep for each new one.
const FIRING_DECAY: f64 = 0.999;

/// What event-time timers did in some micro-batches.
#[derive(Clone, Copy, Default)]
pub struct TimerActivity {
    pub firing_count: f64,
    /// How many firings left their key with a later timer, and the sum of the intervals to those.
    pub repeat_count: f64,
    pub repeat_interval_sum: f64,
}

pub struct TimerThrottle {
    /// The shortest slide of the stage's overlapping windows.
    slide: Option<Micros>,
    has_process_timers: bool,
    max_firings_limit: usize,
    state: Mutex<ThrottleState>,
}

struct ThrottleState {
    shards: Vec<ShardTimers>,
    /// The last micro-batch took only a part of an advance.
    is_stalled: bool,
    recent: TimerActivity,
    max_firings: usize,
    /// The micro-batches and rows that have passed the gate, and that `shards` does not reflect yet.
    batches_in_flight: usize,
    rows_in_flight: usize,
    /// Corrects a prediction that was too high, and the key count at which it was measured.
    step_factor: f64,
    step_factor_key_count: usize,
}

#[derive(Clone)]
struct ShardTimers {
    pending: PendingTimers,
    /// The micro-batches that have passed the gate, and that the shard has yet to finish.
    unfinished_batch_count: usize,
}

/// A prediction for one micro-batch.
pub struct AdvanceLimit {
    watermark: Micros,
    pending: PendingTimers,
    rows_in_flight: usize,
    /// The expected time between one key's firings. Zero until it is known.
    repeat_interval: Option<Micros>,
    max_firings: f64,
}

impl AdvanceLimit {
    /// The furthest that the watermark may advance once `row_count` rows of the micro-batch have entered the stage.
    pub fn get_max_watermark(&self, row_count: usize) -> Micros {
        let Self { watermark, ref pending, .. } = *self;
        let new_row_count = self.rows_in_flight + row_count;
        let repeat_limit = match self.repeat_interval {
            None => Micros::MAX,
            Some(0) => pending.earliest,
            Some(interval) => {
                // Nothing fires before the earliest timer, unless a new row sets an earlier one.
                let start = if new_row_count == 0 { watermark.max(pending.earliest) } else { watermark };
                let repeats = (self.max_firings / (pending.key_count + new_row_count).max(1) as f64).max(1.0);
                start.saturating_add((interval as f64 * repeats) as Micros)
            }
        };
        repeat_limit.min(pending.limit.time).max(watermark)
    }

    /// If the watermark stops at `time`, which keys' timers of the next microsecond may also fire.
    pub fn get_partial_limit(&self, time: Micros) -> Option<FiringLimit> {
        Some(&self.pending.limit).filter(|limit| limit.time == time && limit.last_key.is_some()).cloned()
    }
}

impl TimerThrottle {
    pub fn new(slide: Option<Micros>, has_process_timers: bool, shard_count: usize, max_firings: usize) -> Self {
        let state = ThrottleState {
            shards: vec![ShardTimers { pending: PendingTimers::NONE, unfinished_batch_count: 0 }; shard_count],
            is_stalled: false,
            recent: TimerActivity::default(),
            max_firings: max_firings.min(INITIAL_MAX_FIRINGS),
            batches_in_flight: 0,
            rows_in_flight: 0,
            step_factor: 1.0,
            step_factor_key_count: 0,
        };
        Self { slide, has_process_timers, max_firings_limit: max_firings, state: Mutex::new(state) }
    }

    pub fn predict(&self, watermark: Micros) -> AdvanceLimit {
        let state = &mut *self.state.lock();
        let get_pending = |ShardTimers { pending, unfinished_batch_count }: &ShardTimers| {
            // The unfinished micro-batch fires the timers within the first limit.
            let is_limit_used = state.is_stalled && *unfinished_batch_count > 0;
            let limit = if is_limit_used { &pending.next_limit } else { &pending.limit };
            PendingTimers { limit: limit.clone(), ..pending.clone() }
        };
        let pending = state.shards.iter().map(get_pending).fold(PendingTimers::NONE, PendingTimers::merge);
        if pending.key_count > 2 * state.step_factor_key_count {
            state.step_factor = 1.0;
        }
        let TimerActivity { firing_count, repeat_count, repeat_interval_sum } = state.recent;
        let measured_interval = match firing_count {
            0.0 => self.has_process_timers.then_some(0),
            // If many firings are a key's last, each key fires only a few times.
            _ => (repeat_count > 0.75 * firing_count).then(|| ((repeat_interval_sum / repeat_count) as Micros).max(1)),
        };
        AdvanceLimit {
            watermark,
            pending,
            rows_in_flight: state.rows_in_flight,
            repeat_interval: measured_interval.into_iter().chain(self.slide).min(),
            max_firings: state.max_firings as f64 * state.step_factor,
        }
    }

    pub fn get_earliest_timer(&self) -> Option<Micros> {
        self.state.lock().shards.iter().map(|shard| shard.pending.earliest).filter(|&time| time != Micros::MAX).min()
    }

    /// Whether a prediction would be based on all the rows so far. It may miss one micro-batch of firings, which lets two
    /// shards fire at once.
    pub fn can_predict(&self) -> bool {
        let state = self.state.lock();
        state.rows_in_flight == 0 && state.batches_in_flight < state.shards.len().min(2)
    }

    pub fn begin_batch(&self, row_count: usize, is_stalled: bool) {
        let mut state = self.state.lock();
        state.shards.iter_mut().for_each(|shard| shard.unfinished_batch_count += 1);
        state.is_stalled = is_stalled;
        state.batches_in_flight += 1;
        state.rows_in_flight += row_count;
    }

    pub fn get_max_firings_per_shard(&self) -> usize {
        let state = self.state.lock();
        state.max_firings.div_ceil(state.shards.len())
    }

    /// A shard has finished a micro-batch, or has been restored.
    pub fn set_pending_timers(&self, shard_index: usize, pending: PendingTimers) {
        let shard = &mut self.state.lock().shards[shard_index];
        *shard = ShardTimers { pending, unfinished_batch_count: shard.unfinished_batch_count.saturating_sub(1) };
    }

    /// All shards have finished a micro-batch.
    pub fn end_batch(&self, watermarks: &StageWatermarks, activity: TimerActivity, output_bytes: usize) {
        let StageWatermarks { row_count, stalled_at, .. } = *watermarks;
        let state = &mut *self.state.lock();
        state.batches_in_flight -= 1;
        state.rows_in_flight -= row_count;
        let (recent, weight) = (&mut state.recent, FIRING_DECAY.powf(activity.firing_count));
        recent.firing_count = weight * recent.firing_count + activity.firing_count;
        recent.repeat_count = weight * recent.repeat_count + activity.repeat_count;
        recent.repeat_interval_sum = weight * recent.repeat_interval_sum + activity.repeat_interval_sum;
        let headroom = state.max_firings as f64 / activity.firing_count.max(1.0);
        if headroom < 1.0 {
            state.step_factor = (state.step_factor * headroom).max(1.0);
        } else if stalled_at.is_some() && row_count > 0 {
            state.step_factor = (state.step_factor * (headroom / 4.0).clamp(1.0, 4.0)).min(1e9);
            state.step_factor_key_count = state.shards.iter().map(|shard| shard.pending.key_count).sum();
        }
        if activity.firing_count > 0.0 {
            let bytes_per_firing = output_bytes / (activity.firing_count as usize + row_count) + 1;
            let is_draining = stalled_at.is_some() && row_count == 0;
            let cache_limit = if is_draining { MAX_DRAINED_FIRINGS_PER_SHARD * state.shards.len() } else { usize::MAX };
            state.max_firings =
                (TARGET_OUTPUT_BYTES / bytes_per_firing).min(cache_limit).clamp(1, self.max_firings_limit);
        }
    }
}
