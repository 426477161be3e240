//! Distinguishes invalid rows from a service that rejects everything, and isolates them in a rejected write.

use std::ops::Range;

use anyhow::bail;
use parking_lot::Mutex;

use super::delivery::{DEFAULT_MAX_REJECTED, Delivery};
use super::{Rejection, WriteBatch};

/// Limits consecutive rejections. Its errors stop the job, and the rows stay in the outbox.
pub struct RejectionLimiter {
    limit: Option<usize>,
    history: Mutex<RejectionHistory>,
}

#[derive(Default)]
struct RejectionHistory {
    consecutive_count: usize,
    cause: String,
    has_accepted: bool,
}

impl RejectionLimiter {
    /// The limit at the end of a write, until the service has accepted a row.
    const INITIAL_LIMIT: usize = 2;

    pub fn new(delivery: &Delivery) -> Self {
        Self { limit: delivery.max_rejected, history: Mutex::default() }
    }

    pub fn has_accepted(&self) -> bool {
        self.history.lock().has_accepted
    }

    pub fn record_accepted(&self) {
        *self.history.lock() = RejectionHistory { has_accepted: true, ..RejectionHistory::default() };
    }

    pub fn record_rejected(&self, cause: &str) -> anyhow::Result<()> {
        let mut history = self.history.lock();
        (history.consecutive_count, history.cause) = (history.consecutive_count + 1, cause.to_owned());
        history.check_limit(self.limit.unwrap_or(DEFAULT_MAX_REJECTED))
    }

    /// Call it after recording all rows of a write, and before reporting any as rejected.
    pub fn check_write(&self) -> anyhow::Result<()> {
        let history = self.history.lock();
        if history.has_accepted { Ok(()) } else { history.check_limit(self.limit.unwrap_or(Self::INITIAL_LIMIT)) }
    }
}

impl RejectionHistory {
    fn check_limit(&self, limit: usize) -> anyhow::Result<()> {
        let Self { consecutive_count, cause, .. } = self;
        if *consecutive_count > limit {
            bail!(
                "too many consecutive rows were rejected ({consecutive_count}): {cause}\n    they will be resent when \
                 the job resumes; if the rows are at fault, raise the sink's `max_rejected` to pass them to `errors`"
            );
        }
        Ok(())
    }
}

/// Bisects a rejected batch until each invalid row is isolated. Equal results give equal ranges, in row order.
pub struct RejectionBisector {
    write_batch: u64,
    /// A stack.
    pending_ranges: Vec<Range<usize>>,
    pub rejected: Vec<Rejection>,
}

impl RejectionBisector {
    pub fn new(write_batch: &WriteBatch) -> Self {
        let all_rows = Some(0..write_batch.rows.len()).filter(|rows| !rows.is_empty());
        Self { write_batch: write_batch.number, pending_ranges: all_rows.into_iter().collect(), rejected: Vec::new() }
    }

    /// The rows to write next.
    pub fn get_next_range(&self) -> Option<Range<usize>> {
        self.pending_ranges.last().cloned()
    }

    /// Records the result for [`Self::get_next_range`]: all rows were written, or none, with the cause.
    pub fn record_result(
        &mut self,
        result: Result<(), String>,
        rejection_limiter: &RejectionLimiter,
    ) -> anyhow::Result<()> {
        let Some(Range { start, end }) = self.pending_ranges.pop() else { return Ok(()) };
        match result {
            Ok(()) => rejection_limiter.record_accepted(),
            Err(cause) if end - start == 1 || rejection_limiter.limit == Some(0) => {
                rejection_limiter.record_rejected(&cause)?;
                self.rejected.push(Rejection { write_batch: self.write_batch, row: start, cause });
            }
            Err(_) => self.pending_ranges.extend([start.midpoint(end)..end, start..start.midpoint(end)]),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the indices of the written rows and of the rejected rows.
    fn bisect(is_invalid: &[bool], rejection_limiter: &RejectionLimiter) -> anyhow::Result<(Vec<usize>, Vec<usize>)> {
        let write_batch =
            WriteBatch { number: 1, rows: is_invalid.iter().map(|_| "row").collect(), ends_part: false, sealed_at: 0 };
        let (mut bisector, mut written) = (RejectionBisector::new(&write_batch), Vec::new());
        while let Some(range) = bisector.get_next_range() {
            let is_rejected = is_invalid[range.clone()].contains(&true);
            written.extend(range.filter(|_| !is_rejected));
            bisector.record_result(if is_rejected { Err("bad".to_owned()) } else { Ok(()) }, rejection_limiter)?;
        }
        rejection_limiter.check_write()?;
        Ok((written, bisector.rejected.iter().map(|rejection| rejection.row).collect()))
    }

    #[test]
    fn each_row_is_written_or_rejected_once_and_in_order() {
        let (mut random, rejection_limiter) =
            (fastrand::Rng::with_seed(5), RejectionLimiter::new(&Delivery::default()));
        rejection_limiter.record_accepted();
        for _ in 0..500 {
            let is_invalid: Vec<_> = (0..random.usize(..70)).map(|_| random.u8(..6) == 0).collect();
            let expected = (0..is_invalid.len()).partition(|&row| !is_invalid[row]);
            assert_eq!(bisect(&is_invalid, &rejection_limiter).unwrap(), expected);
        }
    }

    #[test]
    fn rejection_limit_rises_after_the_first_accepted_row() {
        let new = |max_rejected| RejectionLimiter::new(&Delivery { max_rejected, ..Delivery::default() });
        let invalid_then_valid = |invalid_count| [vec![true; invalid_count], vec![false]].concat();
        assert!(bisect(&[true; 2], &new(None)).is_ok());
        assert!(bisect(&[true; 3], &new(None)).is_err());
        assert!(bisect(&invalid_then_valid(100), &new(None)).is_ok());
        assert!(bisect(&invalid_then_valid(101), &new(None)).is_err());
        assert!(bisect(&[true; 200], &new(Some(200))).is_ok());
        assert!(bisect(&[false, true], &new(Some(0))).is_err());
    }
}
