//! Chooses how many records go into a micro-batch, and how many micro-batches may be in flight, from what recent ones
//! cost in time and memory.

use crate::record::Micros;

/// Long enough to spread a micro-batch's overhead, and short enough for quick checkpoints.
const TARGET_MICROS: f64 = 1200.0;
/// Slow plugins still get batches worth a call, as long as those take no longer than this.
const SLOW_TARGET_MICROS: f64 = 20_000.0;
/// A cost that each batch pays once, such as for a large state, should be at most a fifth of its time.
const FIXED_COST_FACTOR: f64 = 4.0;
/// Far below the default `limits.plugin_time`.
const MAX_TARGET_MICROS: f64 = 500_000.0;
/// For each worker, since each has a shard that a micro-batch is split among.
const WORTHWHILE_ROWS: usize = 2048;
pub(super) const MAX_ROWS: usize = 8192;
const TARGET_BYTES: f64 = (8 << 20) as f64;
const MAX_IN_FLIGHT_BYTES: f64 = (48 << 20) as f64;
/// The weight that the earlier micro-batches keep for each new one.
const DECAY: f64 = 0.85;

pub(super) struct BatchSizer {
    /// `--batch-size`.
    fixed_rows: Option<usize>,
    rows: f64,
    target_micros: f64,
    worthwhile_rows: f64,
    max_in_flight: usize,
    /// The largest recent micro-batch. `None` until one has had input.
    recent_bytes: Option<f64>,
    cost_model: CostModel,
}

/// A weighted least-squares line through recent micro-batches' row counts and times.
#[derive(Default)]
struct CostModel {
    weight: f64,
    rows: f64,
    micros: f64,
    rows_squared: f64,
    rows_times_micros: f64,
    /// The line's intercept.
    fixed_micros: f64,
}

impl CostModel {
    fn record(&mut self, rows: f64, micros: f64) {
        let sums =
            [&mut self.weight, &mut self.rows, &mut self.micros, &mut self.rows_squared, &mut self.rows_times_micros];
        for (sum, term) in sums.into_iter().zip([1.0, rows, micros, rows * rows, rows * micros]) {
            *sum = DECAY * *sum + term;
        }
        let (mean_rows, mean_micros) = (self.rows / self.weight, self.micros / self.weight);
        let variance = self.rows_squared / self.weight - mean_rows * mean_rows;
        // Batches of one size cannot tell the fixed cost from the rest.
        if variance > 0.01 * mean_rows * mean_rows {
            let slope = (self.rows_times_micros / self.weight - mean_rows * mean_micros) / variance;
            self.fixed_micros = (mean_micros - slope * mean_rows).clamp(0.0, mean_micros);
        }
    }
}

impl BatchSizer {
    /// An `eventual` control waits for the micro-batches ahead of it, so with one those are shorter and fewer.
    pub fn new(worker_count: usize, fixed_rows: Option<usize>, has_eventual_feedback: bool) -> Self {
        let (max_in_flight, target_micros, worthwhile_rows) = match has_eventual_feedback {
            true => (2 * worker_count, TARGET_MICROS / 2.0, WORTHWHILE_ROWS / 4),
            false => (3 * worker_count, TARGET_MICROS, WORTHWHILE_ROWS * worker_count),
        };
        Self {
            fixed_rows,
            // A job starts with one record, in case each is slow or makes very many.
            rows: 1.0,
            target_micros,
            worthwhile_rows: worthwhile_rows.min(MAX_ROWS) as f64,
            max_in_flight,
            recent_bytes: None,
            cost_model: CostModel::default(),
        }
    }

    pub fn get_max_in_flight(&self) -> usize {
        self.recent_bytes.map_or(1, |bytes| ((MAX_IN_FLIGHT_BYTES / bytes) as usize).clamp(1, self.max_in_flight))
    }

    pub fn get_max_rows(&self, batch_number: u64) -> usize {
        // While time keeps batches small, two sizes alternate, which is what the cost model needs.
        let is_probe = self.rows < 0.9 * self.worthwhile_rows && batch_number % 2 == 1;
        let rows = match self.rows as usize {
            1 if is_probe && self.recent_bytes.is_some_and(|bytes| 4.0 * bytes < TARGET_BYTES) => 2,
            rows if is_probe => rows / 2,
            rows => rows,
        };
        self.fixed_rows.unwrap_or(rows).max(1)
    }

    /// `row_count` is how many records a completed micro-batch took in, and `byte_count` the size of all that it emitted.
    pub fn record_batch(&mut self, row_count: usize, micros: Micros, byte_count: usize) {
        let (rows, micros, bytes) = (row_count as f64, micros.max(1) as f64, byte_count.max(1) as f64);
        if row_count > 0 || self.recent_bytes.is_some() {
            self.recent_bytes = Some(bytes.max(DECAY * self.recent_bytes.unwrap_or(0.0)));
        }
        // A micro-batch with few rows is mostly overhead, and says little about a full one.
        if row_count == 0 || (rows < self.rows / 4.0 && micros <= SLOW_TARGET_MICROS && bytes <= TARGET_BYTES) {
            return;
        }
        self.cost_model.record(rows, micros);
        let fixed_micros = self.cost_model.fixed_micros.min(micros);
        let micros_per_row = (micros - fixed_micros).max(micros / 16.0) / rows;
        let worthwhile = (SLOW_TARGET_MICROS / micros_per_row).min(self.worthwhile_rows);
        let amortizing = (FIXED_COST_FACTOR * fixed_micros).min(MAX_TARGET_MICROS) / micros_per_row;
        let by_time = (self.target_micros * rows / micros).max(worthwhile).max(amortizing);
        let by_bytes = TARGET_BYTES * rows / bytes;
        let fitting = by_time.min(MAX_ROWS as f64);
        self.rows = ((3.0 * self.rows + fitting) / 4.0).min(2.0 * self.rows).min(4.0 * fitting).min(by_bytes).max(1.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The batch size after 300 micro-batches of the given costs, with up to 20% noise.
    fn find_steady_size(fixed_micros: f64, row_micros: f64, row_bytes: usize) -> f64 {
        let (mut sizer, mut random) = (BatchSizer::new(2, None, false), fastrand::Rng::with_seed(1));
        for number in 0..300 {
            let rows = sizer.get_max_rows(number);
            let micros = (fixed_micros + row_micros * rows as f64) * (1.0 + 0.2 * random.f64());
            sizer.record_batch(rows, micros as Micros, rows * row_bytes);
        }
        sizer.rows
    }

    #[test]
    fn fixed_cost_makes_batches_larger() {
        for fixed_micros in [5_000.0, 30_000.0, 200_000.0] {
            let rows = find_steady_size(fixed_micros, 2.0, 100);
            assert!(rows > 4000.0, "{rows} rows at a fixed cost of {fixed_micros} µs");
        }
    }

    #[test]
    fn slow_or_expanding_rows_keep_batches_small() {
        assert!(find_steady_size(10.0, 10_000.0, 100) < 12.0);
        assert!(find_steady_size(10.0, 1.0, 1 << 20) <= 8.0);
    }
}
