//! Every record that a lookup step holds, from its arrival until its results are emitted in order.

use std::collections::{BTreeMap, VecDeque, btree_map};
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::status::{QueueStatus, RequestOutcome, SuspendedRequests};
use crate::connectors::api::lookup::LookupRequest;
use crate::connectors::api::lookup::settings::{Order, Settings};
use crate::formats::Format;
use crate::record::{Micros, Record};

/// The approximate maximum that one micro-batch takes from the queue.
const MAX_MICRO_BATCH_BYTES: usize = 4 << 20;
/// The step reads ahead by the number of records that it emits in this time.
const THROUGHPUT_WINDOW: Micros = 10_000;

/// An input record, with all its fields. The field order is part of the checkpoint format.
#[derive(Serialize, Deserialize)]
pub struct InputRecord {
    pub format: Format,
    pub record: Record,
    /// Its value in the function's type, if the source provided that.
    #[serde(skip)]
    pub projection: Option<SmallVec<[u8; 32]>>,
}

/// Outputs and errors, each with its index among the node's output ports.
pub type Results = SmallVec<[(usize, Record); 1]>;

/// A record on which the function is to be invoked.
pub struct PendingInvocation {
    pub id: u64,
    pub input: Arc<InputRecord>,
    /// How many requests it has made.
    pub requests: u32,
    /// The outcome of the last request, and its memo.
    pub reply: Option<(RequestOutcome, Vec<u8>)>,
}

struct Entry {
    /// Its position in arrival order.
    number: u64,
    input: Arc<InputRecord>,
    requests: u32,
    memo: Vec<u8>,
    /// The bytes of its request, while it has one.
    request_bytes: usize,
    /// The bytes of its response or its results.
    response_bytes: usize,
    results: Option<Results>,
    /// No record must be emitted before it.
    is_first: bool,
    /// The record that must be emitted next after it.
    successor: Option<u64>,
}

pub struct PendingRecordQueue {
    settings: Settings,
    /// By id. The last id to be freed is the next to be used, while its memory is still in the cache.
    entries: Vec<Option<Entry>>,
    free_ids: Vec<u64>,
    arrival_count: u64,
    /// The last record of each ordering key. An ordered step has one such key, and an unordered step none.
    queue_tails: HashMap<Vec<u8>, u64>,
    invocations: VecDeque<PendingInvocation>,
    /// Invocations that are queued or in a micro-batch.
    open_invocation_count: usize,
    finished_count: usize,
    emittable: VecDeque<u64>,
    /// How many records have each event time.
    times: BTreeMap<Micros, usize>,
    request_bytes: usize,
    response_bytes: usize,
    throughput: Throughput,
    /// The job's sources have no more input.
    pub has_ended: bool,
}

/// How many records were emitted in the last complete window, and in the current one.
#[derive(Default)]
struct Throughput {
    window: Micros,
    last: usize,
    current: usize,
}

impl InputRecord {
    fn size(&self) -> usize {
        size_of::<Entry>() + self.record.size() + self.projection.as_ref().map_or(0, SmallVec::len)
    }

    fn get_ordering_key(&self, order: Order) -> Option<&[u8]> {
        match order {
            // Any key works, but `memcmp` is slow on an empty one.
            Order::Ordered => Some(b"all"),
            Order::KeyOrdered => Some(&self.record.key),
            Order::Unordered => None,
        }
    }
}

impl PendingRecordQueue {
    pub fn new(settings: &Settings) -> Self {
        Self {
            settings: settings.clone(),
            entries: Vec::new(),
            free_ids: Vec::new(),
            arrival_count: 0,
            queue_tails: HashMap::default(),
            invocations: VecDeque::new(),
            open_invocation_count: 0,
            finished_count: 0,
            emittable: VecDeque::new(),
            times: BTreeMap::new(),
            request_bytes: 0,
            response_bytes: 0,
            throughput: Throughput::default(),
            has_ended: false,
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len() - self.free_ids.len()
    }

    pub fn has_work(&self) -> bool {
        self.has_invocations() || !self.emittable.is_empty()
    }

    pub fn has_invocations(&self) -> bool {
        !self.invocations.is_empty()
    }

    /// The results of an ordered lookup may also have to wait for the other rows of their input.
    fn has_free_results(&self) -> bool {
        !self.emittable.is_empty() && self.settings.order != Order::Ordered
    }

    /// How many records have results that nothing in the lookup precedes.
    pub fn count_emittable(&self) -> usize {
        self.emittable.len()
    }

    /// How many of those fit in one micro-batch of up to `max_records`.
    pub fn count_emittable_in_batch(&self, max_records: usize) -> usize {
        let mut byte_count = 0;
        let entries = self.emittable.iter().take(max_records).filter_map(|&id| self.entries[id as usize].as_ref());
        let fits = |entry: &&Entry| {
            byte_count += entry.response_bytes;
            byte_count - entry.response_bytes < MAX_MICRO_BATCH_BYTES
        };
        entries.take_while(fits).count()
    }

    /// How many more records it accepts: enough to keep the service busy, and few enough to drain soon after a stop.
    pub fn get_capacity(&self, suspended: SuspendedRequests) -> usize {
        let read_ahead = (2 * self.settings.get_local_capacity()).max(16) + self.throughput.last;
        let unfinished = self.len() - self.finished_count - suspended.records;
        // A full step accepts a few more, one at a time, to distinguish a failing record from an outage.
        let min_capacity = usize::from(suspended.needs_new_request && unfinished == 0);
        if unfinished >= read_ahead || self.request_bytes + self.response_bytes >= self.settings.max_bytes.bytes() {
            return min_capacity;
        }
        (2 * read_ahead - unfinished).min(self.settings.max_records.saturating_sub(self.len())).max(min_capacity)
    }

    pub fn get_status(&self) -> QueueStatus {
        QueueStatus {
            free_bytes: self.settings.max_bytes.bytes().saturating_sub(self.response_bytes),
            has_pending_work: self.open_invocation_count > 0 || self.has_free_results(),
            has_ended: self.has_ended,
        }
    }

    pub fn get_oldest_time(&self) -> Option<Micros> {
        self.times.keys().next().copied()
    }

    /// Returns each record with its position in arrival order.
    pub fn list_inputs(&self) -> Vec<(u64, Arc<InputRecord>)> {
        self.entries.iter().flatten().map(|entry| (entry.number, entry.input.clone())).collect()
    }

    pub fn add_record(&mut self, input: Arc<InputRecord>) {
        let id = self.free_ids.pop().unwrap_or_else(|| {
            self.entries.push(None);
            self.entries.len() as u64 - 1
        });
        self.arrival_count += 1;
        let predecessor = input.get_ordering_key(self.settings.order).and_then(|ordering_key| {
            match self.queue_tails.get_mut(ordering_key) {
                Some(last) => Some(std::mem::replace(last, id)),
                None => self.queue_tails.insert(ordering_key.to_vec(), id),
            }
        });
        predecessor.into_iter().for_each(|predecessor| self.entry(predecessor).successor = Some(id));
        input.record.time.into_iter().for_each(|time| *self.times.entry(time).or_default() += 1);
        self.request_bytes += input.size();
        self.open_invocation_count += 1;
        self.invocations.push_back(PendingInvocation { id, input: input.clone(), requests: 0, reply: None });
        self.entries[id as usize] = Some(Entry {
            number: self.arrival_count,
            input,
            requests: 0,
            memo: Vec::new(),
            request_bytes: 0,
            response_bytes: 0,
            results: None,
            is_first: predecessor.is_none(),
            successor: None,
        });
    }

    pub fn take_invocations(&mut self, max_count: usize) -> Vec<PendingInvocation> {
        let mut bytes = 0;
        let fits = |invocation: &&PendingInvocation| {
            let size = invocation.input.size() + invocation.reply.as_ref().map_or(0, |(outcome, _)| outcome.size());
            bytes += size;
            bytes - size < MAX_MICRO_BATCH_BYTES
        };
        let count = self.invocations.iter().take(max_count).take_while(fits).count();
        self.invocations.drain(..count).collect()
    }

    /// Records that an invocation returned a request. Returns whether the record has made one before.
    pub fn record_request(&mut self, id: u64, request: &LookupRequest, memo: Vec<u8>) -> bool {
        self.open_invocation_count -= 1;
        let entry = self.resize(id, request.size() + memo.len(), 0);
        (entry.requests, entry.memo) = (entry.requests + 1, memo);
        entry.requests > 1
    }

    pub fn resume(&mut self, id: u64, outcome: RequestOutcome) {
        self.open_invocation_count += 1;
        let entry = self.resize(id, 0, outcome.size());
        let reply = Some((outcome, std::mem::take(&mut entry.memo)));
        let invocation = PendingInvocation { id, input: entry.input.clone(), requests: entry.requests, reply };
        self.invocations.push_back(invocation);
    }

    /// Records that an invocation returned the record's results.
    pub fn finish(&mut self, id: u64, results: Results) {
        (self.open_invocation_count, self.finished_count) = (self.open_invocation_count - 1, self.finished_count + 1);
        let entry = self.resize(id, 0, results.iter().map(|(_, record)| record.size()).sum());
        entry.results = Some(results);
        let mut next = entry.is_first.then_some(id);
        while let Some(id) = next.take() {
            let entry = self.entries[id as usize].as_mut().expect("a successor is in the queue");
            entry.is_first = true;
            if entry.results.is_some() {
                self.emittable.push_back(id);
                next = entry.successor;
                if let (None, Some(ordering_key)) = (next, entry.input.get_ordering_key(self.settings.order)) {
                    self.queue_tails.remove(ordering_key);
                }
            }
        }
    }

    pub fn take_emittable(&mut self, max_count: usize, now: Micros) -> Vec<Results> {
        let (mut taken, mut bytes) = (Vec::with_capacity(max_count.min(self.emittable.len())), 0);
        while taken.len() < max_count
            && let Some(id) = self.emittable.pop_front()
            && let Some(entry) = self.entries[id as usize].take()
        {
            self.free_ids.push(id);
            if let Some(btree_map::Entry::Occupied(mut count)) =
                entry.input.record.time.map(|time| self.times.entry(time))
            {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    count.remove();
                }
            }
            bytes += entry.response_bytes;
            self.request_bytes -= entry.input.size();
            taken.extend(entry.results);
        }
        (self.response_bytes, self.finished_count) = (self.response_bytes - bytes, self.finished_count - taken.len());
        let window = now / THROUGHPUT_WINDOW;
        if window != self.throughput.window {
            let last = self.throughput.current / window.abs_diff(self.throughput.window) as usize;
            self.throughput = Throughput { window, last, current: 0 };
        }
        self.throughput.current += taken.len();
        taken
    }

    fn entry(&mut self, id: u64) -> &mut Entry {
        self.entries[id as usize].as_mut().expect("a record stays in the queue until its results are emitted")
    }

    fn resize(&mut self, id: u64, request_bytes: usize, response_bytes: usize) -> &mut Entry {
        let entry =
            self.entries[id as usize].as_mut().expect("a record stays in the queue until its results are emitted");
        self.request_bytes =
            self.request_bytes + request_bytes - std::mem::replace(&mut entry.request_bytes, request_bytes);
        self.response_bytes =
            self.response_bytes + response_bytes - std::mem::replace(&mut entry.response_bytes, response_bytes);
        entry
    }
}
