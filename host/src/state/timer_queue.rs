//! The resident keys of a table, by the time of their earliest timer on one clock.
//!
//! Entries are not removed when a timer changes or its key is evicted, so each is checked against its slot when it is due.
//! They are kept in unsorted buckets of adjacent times, which takes 12 bytes for each.

use std::collections::BTreeMap;

use super::backend::{FiringLimit, StateBytes};
use crate::record::Micros;

const BUCKET_LENGTH: usize = 256;

#[derive(Clone, Copy)]
#[repr(Rust, packed(4))]
struct QueueEntry {
    time: Micros,
    slot: u32,
}

struct Bucket {
    latest: Micros,
    entries: Vec<QueueEntry>,
}

/// Returns the key in a slot, if its earliest timer has the given time.
pub type KeyReader<'a, 'b> = &'a dyn Fn(Micros, u32) -> Option<&'b [u8]>;

#[derive(Default)]
pub struct TimerQueue {
    /// By their earliest time. Equal times are in one bucket.
    buckets: BTreeMap<Micros, Bucket>,
    bucket_entry_count: usize,
    /// Timers of one time that are too many to fire at once, by descending key.
    sorted_entries: Vec<(StateBytes, u32)>,
    sorted_time: Micros,
}

impl TimerQueue {
    pub fn len(&self) -> usize {
        self.bucket_entry_count + self.sorted_entries.len()
    }

    pub fn get_earliest(&self) -> Option<Micros> {
        let sorted_time = self.sorted_entries.last().map(|_| self.sorted_time);
        self.buckets.keys().next().copied().into_iter().chain(sorted_time).min()
    }

    pub fn add(&mut self, time: Micros, slot: u32) {
        self.bucket_entry_count += 1;
        let entry = QueueEntry { time, slot };
        // Most timers are later than all others.
        let found = match self.buckets.last_key_value() {
            Some((&earliest, _)) if earliest <= time => self.buckets.iter_mut().next_back(),
            _ => self.buckets.range_mut(..=time).next_back(),
        };
        match found {
            Some((&earliest, bucket)) if time <= bucket.latest || bucket.entries.len() < BUCKET_LENGTH => {
                bucket.latest = bucket.latest.max(time);
                bucket.entries.push(entry);
                if bucket.entries.len() >= 2 * BUCKET_LENGTH && earliest < bucket.latest {
                    self.split_bucket(earliest);
                }
            }
            Some(_) => self.insert_bucket(vec![entry]),
            None => match self.buckets.first_entry().filter(|first| first.get().entries.len() < BUCKET_LENGTH) {
                Some(first) => {
                    let mut bucket = first.remove();
                    bucket.entries.push(entry);
                    self.buckets.insert(time, bucket);
                }
                None => self.insert_bucket(vec![entry]),
            },
        }
    }

    fn insert_bucket(&mut self, entries: Vec<QueueEntry>) {
        let times = || entries.iter().map(|entry| entry.time);
        if let Some((earliest, latest)) = times().min().zip(times().max()) {
            self.buckets.insert(earliest, Bucket { latest, entries });
        }
    }

    #[cold]
    fn split_bucket(&mut self, earliest: Micros) {
        let Some(Bucket { mut entries, .. }) = self.buckets.remove(&earliest) else { return };
        let middle = entries.len() / 2;
        let median = entries.select_nth_unstable_by_key(middle, |entry| entry.time).1.time;
        let (earlier, later) = entries.into_iter().partition(|entry| entry.time < median.max(earliest + 1));
        self.insert_bucket(earlier);
        self.insert_bucket(later);
    }

    /// A limit within which about `firing_count` entries are due. If far more have one time, the limit is just before it
    /// until the watermark is `stalled_at` that limit. Only then are they sorted, since no more can be added.
    pub fn find_limit(&mut self, firing_count: usize, stalled_at: Option<Micros>, read_key: KeyReader) -> FiringLimit {
        let mut limit = FiringLimit::NONE;
        let mut remaining_count = firing_count.max(1);
        let may_exceed = self.bucket_entry_count > remaining_count;
        for (&earliest, bucket) in self.buckets.iter_mut().take_while(|_| may_exceed) {
            if bucket.entries.len() < remaining_count {
                remaining_count -= bucket.entries.len();
            } else if earliest == bucket.latest && bucket.entries.len() > 2 * firing_count {
                limit = FiringLimit::from_time(earliest.saturating_sub(1));
                if stalled_at == earliest.checked_sub(1) && stalled_at.is_some() {
                    self.sort_bucket(earliest, read_key);
                    return self.find_limit(firing_count, None, read_key);
                }
                break;
            } else {
                let last_entry = bucket.entries.select_nth_unstable_by_key(remaining_count - 1, |entry| entry.time).1;
                limit = FiringLimit::from_time(last_entry.time);
                break;
            }
        }
        match self.sorted_entries.iter().nth_back(firing_count) {
            Some((key, _)) => limit.min(FiringLimit::from_key(self.sorted_time, key)),
            None => limit,
        }
    }

    fn sort_bucket(&mut self, time: Micros, read_key: KeyReader) {
        let entries = self.buckets.remove(&time).map(|bucket| bucket.entries).unwrap_or_default();
        self.bucket_entry_count -= entries.len();
        if time != self.sorted_time {
            std::mem::take(&mut self.sorted_entries).into_iter().for_each(|(_, slot)| self.add(self.sorted_time, slot));
        }
        let keys =
            entries.iter().filter_map(|entry| Some((StateBytes::from_slice(read_key(time, entry.slot)?), entry.slot)));
        self.sorted_entries.extend(keys);
        self.sorted_entries.sort_unstable_by(|left, right| right.0[..].cmp(&left.0));
        self.sorted_time = time;
    }

    /// Offers the key and time of each timer within `limit` to `accept`. A rejected timer stays in the queue.
    pub fn take_due(
        &mut self,
        limit: &FiringLimit,
        read_key: KeyReader,
        accept: &mut dyn FnMut(&[u8], Micros) -> bool,
    ) {
        let last_time = limit.get_last_time();
        let mut is_retained = |time: Micros, slot: u32| {
            time > last_time || read_key(time, slot).is_some_and(|key| !limit.includes(time, key) || !accept(key, time))
        };
        let due_buckets: Vec<_> = self.buckets.extract_if(..=last_time, |_, _| true).collect();
        for (_, Bucket { mut entries, .. }) in due_buckets {
            self.bucket_entry_count -= entries.len();
            entries.retain(|entry| is_retained(entry.time, entry.slot));
            self.bucket_entry_count += entries.len();
            self.insert_bucket(entries);
        }
        let time = self.sorted_time;
        while let Some((_, slot)) = self.sorted_entries.pop_if(|(key, _)| limit.includes(time, key)) {
            if is_retained(time, slot) {
                self.add(time, slot);
            }
        }
        if self.sorted_entries.is_empty() {
            self.sorted_entries = Vec::new();
        }
    }
}
