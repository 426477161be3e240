//! Paces the two passes over all state: checkpoint compaction and TTL expiry.

use crate::checkpoint::CompactionPhase;
use crate::record::Micros;

/// During compaction, each checkpoint rewrites at least this many unchanged entries, unless they exceed the byte limit.
const MIN_COMPACTED_ENTRIES: usize = 20_000;
const MIN_COMPACTED_BYTES: usize = 8 << 20;
/// Bounds the time that one micro-batch spends on expiry.
const MAX_SWEPT_ITEMS: usize = 65_536;

/// How much unchanged state one checkpoint may still rewrite.
pub struct CompactionQuota {
    pub begins_pass: bool,
    entry_count: usize,
    byte_count: usize,
}

impl CompactionQuota {
    /// What compaction loads counts against `budget_bytes`, so a tiny budget lowers the minimum.
    pub fn new(phase: CompactionPhase, budget_bytes: usize) -> Self {
        let begins_pass = phase == CompactionPhase::Begin;
        Self {
            begins_pass,
            entry_count: MIN_COMPACTED_ENTRIES.min(8 + budget_bytes / 256),
            byte_count: MIN_COMPACTED_BYTES,
        }
    }

    /// Keeps compaction ahead of a job that changes this much in each checkpoint.
    pub fn scale_to_changes(&mut self, entry_count: usize, byte_count: usize) {
        (self.entry_count, self.byte_count) = (self.entry_count.max(entry_count), self.byte_count.max(byte_count));
    }

    pub fn consume(&mut self, entry_count: usize, byte_count: usize) {
        self.entry_count = self.entry_count.saturating_sub(entry_count);
        self.byte_count = self.byte_count.saturating_sub(byte_count);
    }

    pub fn is_exhausted(&self) -> bool {
        self.entry_count == 0 || self.byte_count == 0
    }
}

/// Spreads each expiry pass over half of the TTL.
pub struct SweepClock {
    ttl: Micros,
    swept_until: Micros,
}

impl SweepClock {
    pub fn new(ttl: Micros) -> Self {
        Self { ttl, swept_until: 0 }
    }

    /// Returns the fraction of the state to check now, and the time of the next check.
    pub fn advance(&mut self, item_count: usize, now: Micros) -> (f64, Micros) {
        let pass_duration = self.ttl / 2 + 1;
        let start = self.swept_until.max(now - pass_duration);
        let due_fraction = (now - start) as f64 / pass_duration as f64;
        let fraction = due_fraction.min(MAX_SWEPT_ITEMS as f64 / item_count as f64);
        self.swept_until = start + (fraction * pass_duration as f64).round() as Micros;
        let interval = if fraction < due_fraction { 0 } else { self.ttl / 8 };
        (fraction, now + interval.clamp(10_000, 10_000_000))
    }
}
