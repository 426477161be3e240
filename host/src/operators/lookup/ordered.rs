//! Makes an ordered lookup look like a convert step to the steps after it.
//!
//! All that those steps read waits in a [`Backlog`], with a signal for each record that entered the lookup. An input is
//! resumed once all its records have results, so rows, errors and watermarks keep their order.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Lookup;
use super::pending_records::Results;
use crate::checkpoint::Snapshot;
use crate::execution::backlog::segment::Segment;
use crate::execution::backlog::{Backlog, mark_sources_busy};
use crate::execution::micro_batch::{MicroBatch, Next};
use crate::execution::operator::{Operator, OperatorStatus};
use crate::execution::signal::{Signal, SignalTrack};
use crate::functions::api::Functions;
use crate::record::{MetadataArena, Micros};

pub struct OrderedResults {
    lookup: Arc<Lookup>,
    backlog: Arc<Backlog>,
    max_backlog_bytes: usize,
    /// What each micro-batch in flight is to resume, by its number.
    released: Mutex<Vec<(u64, ReleasedInput)>>,
}

struct ReleasedInput {
    segments: Vec<Segment>,
    /// One for each request in `segments`.
    results: Vec<Results>,
}

impl OrderedResults {
    /// `request_count` is how many of the lookup's restored records have a signal in some backlog.
    pub fn new(lookup: Arc<Lookup>, backlog: Arc<Backlog>, max_backlog_bytes: usize, request_count: usize) -> Self {
        // The others were checkpointed in format 1, or while the lookup was unordered. They are the oldest.
        let mut inputs = lookup.state.lock().records.list_inputs();
        inputs.sort_unstable_by_key(|(number, _)| *number);
        inputs.truncate(inputs.len().saturating_sub(request_count));
        let mut arena = MetadataArena::default();
        let positions = inputs.iter().map(|(_, input)| &input.record.position);
        let input_indices = positions.map(|position| arena.add_input(&position.split, position.number).input_index);
        let signals: Vec<_> = input_indices.map(|input_index| (input_index, Signal::LookupRequest)).collect();
        if !signals.is_empty() {
            let tracks = vec![SignalTrack { node: Some(lookup.id), signals }];
            backlog.lock_queue().push_front(Segment::new(arena, Vec::new(), tracks));
        }
        Self { lookup, backlog, max_backlog_bytes, released: Mutex::default() }
    }

    fn resume(&self, ReleasedInput { segments, results }: ReleasedInput, micro_batch: &mut MicroBatch) {
        let (mut batches, mut results) = (self.lookup.create_output_batches(), results.into_iter());
        for segment in segments {
            let (first_input, input_indices) = (segment.resume(micro_batch), segment.get_input_range());
            micro_batch.input_count += input_indices.len();
            for (input_index, results) in segment.get_lookup_requests(self.lookup.id).zip(results.by_ref()) {
                for (port_index, record) in &results {
                    let row = record.row();
                    batches[*port_index].push(
                        micro_batch.arena.create_metadata(input_index - input_indices.start + first_input, &row),
                        row.value,
                    );
                }
            }
        }
        self.lookup.node.list_output_ports().zip(batches).for_each(|(port, batch)| micro_batch.ports.emit(port, batch));
    }
}

impl Operator for OrderedResults {
    fn run(self: Arc<Self>, micro_batch: &mut MicroBatch, _: &mut dyn Functions) -> anyhow::Result<Next> {
        if let Some(segment) = self.backlog.extract_segment(micro_batch, 0) {
            let backlog = self.backlog.clone();
            // Micro-batches complete in order, which is also when their records enter the lookup.
            micro_batch.on_complete(move |_| {
                backlog.lock_queue().push_back(segment);
                Ok(())
            });
        }
        if !self.backlog.is_empty() {
            mark_sources_busy(micro_batch);
        }
        let released = self.released.lock().extract_if(.., |(number, _)| *number == micro_batch.number).next();
        released.into_iter().for_each(|(_, released)| self.resume(released, micro_batch));
        Ok(Next::Done)
    }

    fn get_status(&self) -> OperatorStatus {
        let result_count = self.lookup.state.lock().records.count_emittable();
        // To distinguish a failing record from an outage, the lookup may need one more record.
        let needs_input = self.lookup.io_state.lock().scheduler.get_suspended().needs_new_request;
        let queue = self.backlog.lock_queue();
        let is_complete = |segment: &Segment| {
            let requests = segment.get_lookup_requests(self.lookup.id);
            requests
                .take_while(|&input_index| input_index == segment.get_input_range().start)
                .nth(result_count)
                .is_none()
        };
        OperatorStatus {
            is_ready: queue.front().is_some_and(is_complete),
            is_backlog: true,
            is_full: queue.get_byte_count() > self.max_backlog_bytes && !needs_input,
            has_pending_records: queue.front().is_some(),
            backlog_bytes: queue.get_byte_count(),
            ..OperatorStatus::default()
        }
    }

    fn add_ready_rows(&self, micro_batch: &mut MicroBatch, max_rows: usize) {
        let (records, mut queue) = (&mut self.lookup.state.lock().records, self.backlog.lock_queue());
        let (result_count, target_count) = (records.count_emittable(), records.count_emittable_in_batch(max_rows));
        let (mut segments, mut request_count, mut input_count) = (Vec::new(), 0, 0);
        while let Some(first) = queue.front().filter(|_| input_count < max_rows && request_count <= target_count) {
            let (input_indices, find_request) =
                (first.get_input_range(), |index| first.get_lookup_requests(self.lookup.id).nth(index));
            // The results of one input are emitted together, so the target is approximate.
            let target_end =
                find_request(target_count - request_count).map_or(input_indices.end, |input_index| input_index + 1);
            let end = target_end.min(find_request(result_count - request_count).unwrap_or(input_indices.end));
            let Some(segment) = (end > input_indices.start).then(|| queue.pop_until(end)).flatten() else { break };
            request_count += segment.get_lookup_requests(self.lookup.id).count();
            input_count += segment.get_input_range().len();
            segments.push(segment);
        }
        let results = records.take_emittable(request_count, micro_batch.now);
        self.released.lock().push((micro_batch.number, ReleasedInput { segments, results }));
    }

    fn get_oldest_time(&self) -> Option<Micros> {
        self.backlog.get_oldest_time()
    }

    fn save(self: Arc<Self>, snapshot: &mut Snapshot) {
        self.backlog.save(snapshot);
    }
}
