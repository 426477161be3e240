//! The lookup step. A micro-batch adds its records to the [`PendingRecordQueue`], later micro-batches invoke the
//! function on them and on their responses, and yet later ones emit the results. In between, the lookup driver makes
//! the [`Attempt`]s that the [`RequestScheduler`] allows. An ordered step's results take their records' positions,
//! through [`ordered::OrderedResults`]. Other results are new inputs.
//!
//! It is bounded in records and bytes, and applies backpressure when full. A checkpoint saves every record whose
//! results have not been emitted, and after a restore each restarts from its first request.

mod cache;
mod circuit_breaker;
mod invocation;
pub mod ordered;
mod pending_records;
pub mod request_scheduler;
mod status;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::Notify;

use self::invocation::{NextAction, invoke_function};
use self::pending_records::{InputRecord, PendingInvocation, PendingRecordQueue};
use self::request_scheduler::{Attempt, RequestScheduler};
use self::status::{Fallbacks, LookupHealth, QueueStatus};
use crate::checkpoint::{OperatorSnapshot, Snapshot, part};
use crate::connectors::api::lookup::LookupResult;
use crate::connectors::api::lookup::settings::{Order, Settings};
use crate::execution::backlog::Backlog;
use crate::execution::error_record::Errors;
use crate::execution::key_time::assign_keys_and_times;
use crate::execution::micro_batch::{MicroBatch, Next, SourceActivity};
use crate::execution::operator::{Operator, OperatorStatus};
use crate::execution::signal::Signal;
use crate::formats::Format;
use crate::functions::api::Functions;
use crate::index::NodeId;
use crate::metrics::counters::{NodeStats, Stats};
use crate::plan::{Binding, KeyTimeFields, Node};
use crate::record::{Batch, Micros, merge_order, pack};

pub struct Lookup {
    pub id: NodeId,
    node: Node,
    binding: Arc<Binding>,
    is_ordered: bool,
    /// Notified whenever there may be a new attempt to make.
    pub notify: Notify,
    state: Mutex<OperatorState>,
    /// Separate from `state`, which a micro-batch locks for longer than an IO thread should wait. Lock `state` first.
    io_state: Mutex<IoState>,
    stats: Arc<Stats>,
}

struct OperatorState {
    records: PendingRecordQueue,
    /// The invocations of each micro-batch in flight, by its number.
    invocations_in_flight: Vec<(u64, Vec<PendingInvocation>)>,
}

struct IoState {
    scheduler: RequestScheduler,
    /// The status of the record queue after the last micro-batch.
    queue_status: QueueStatus,
    /// Responses are being accumulated, so that one micro-batch takes many.
    is_batching_responses: bool,
    failure: Option<anyhow::Error>,
}

/// An attempt and its result, where `None` is a timeout.
pub type CompletedAttempt = (Attempt, Option<LookupResult>);

impl IoState {
    fn report_result(&mut self, (attempt, result): CompletedAttempt, now: Micros, stats: &NodeStats) {
        if let Err(error) = self.scheduler.report_result(attempt, result, now, stats) {
            self.failure.get_or_insert(error);
        }
    }

    fn take_next_attempt(&mut self, now: Micros, stats: &NodeStats) -> Option<Attempt> {
        if self.failure.is_none() { self.scheduler.take_next_attempt(self.queue_status, now, stats) } else { None }
    }
}

impl Lookup {
    pub fn new(
        id: NodeId,
        node: &Node,
        settings: &Settings,
        saved: Option<&OperatorSnapshot>,
        stats: Arc<Stats>,
    ) -> anyhow::Result<Self> {
        let binding = node.get_function().expect("a lookup has a function").clone();
        let mut records = PendingRecordQueue::new(settings);
        let inputs: Option<Vec<Arc<InputRecord>>> =
            saved.map(|saved| saved.decode_part(part::PENDING_LOOKUPS)).transpose()?.flatten();
        inputs.into_iter().flatten().for_each(|input| records.add_record(input));
        let scheduler = RequestScheduler::new(&node.name, settings, Fallbacks::from_function(&binding.function));
        let io_state = Mutex::new(IoState {
            scheduler,
            queue_status: records.get_status(),
            is_batching_responses: false,
            failure: None,
        });
        let state = Mutex::new(OperatorState { records, invocations_in_flight: Vec::new() });
        let is_ordered = settings.order == Order::Ordered;
        Ok(Self { id, node: node.clone(), binding, is_ordered, notify: Notify::new(), state, io_state, stats })
    }

    pub fn get_health(&self) -> LookupHealth {
        self.io_state.lock().scheduler.health.clone()
    }

    /// The micro-batch's new records, with their keys.
    fn collect_input_records(
        &self,
        micro_batch: &mut MicroBatch,
        functions: &mut dyn Functions,
    ) -> anyhow::Result<Vec<Arc<InputRecord>>> {
        let (ports, mut context) = micro_batch.split_context(functions);
        let mut batches: Vec<_> = ports.all(&self.node.inputs).cloned().collect();
        let input_port = &self.binding.function.input;
        if let Some(key) = self.node.get_input_key() {
            let (key_time_fields, mut errors) =
                (KeyTimeFields { key: Some(key.clone()), time: None }, Errors::default());
            for (index, batch) in batches.iter_mut().enumerate() {
                *batch = assign_keys_and_times(
                    &key_time_fields,
                    input_port.schema.as_ref(),
                    (index, batch),
                    &mut context,
                    &mut errors,
                )?
                .into();
            }
            errors.emit(&self.node, context.arena, ports);
        }
        let input_format = input_port.format();
        let projections: Vec<_> = batches
            .iter()
            .map(|batch| batch.find_values_in(&input_format).filter(|_| !batch.has_format(&input_format)))
            .collect();
        let create_input = |(index, row): (usize, usize)| {
            let batch = &batches[index];
            let record = context.arena.row(&batch.row_metadata[row], batch.values.get(row)).to_record();
            let projection = projections[index].map(|projection| SmallVec::from_slice(projection.get(row)));
            Arc::new(InputRecord { format: batch.format.clone(), record, projection })
        };
        let rows = || merge_order(batches.iter().map(|batch| &batch.row_metadata[..]));
        let inputs = rows().map(create_input).collect();
        if self.is_ordered {
            let requests =
                rows().map(|(index, row)| (batches[index].row_metadata[row].input_index, Signal::LookupRequest));
            micro_batch.add_signals(Some(self.id), requests.collect());
        }
        Ok(inputs)
    }

    /// One for each port that the node emits on.
    fn create_output_batches(&self) -> Vec<Batch> {
        let function = &self.binding.function;
        let formats = (0..function.outputs.len()).map(|index| function.get_output_format(index));
        formats.chain([Format::Json]).map(Batch::new).collect()
    }

    fn apply_actions(
        &self,
        new_records: Vec<Arc<InputRecord>>,
        actions: Vec<(u64, NextAction)>,
        has_ended: bool,
        now: Micros,
    ) {
        let records = &mut self.state.lock().records;
        records.has_ended |= has_ended;
        new_records.into_iter().for_each(|input| records.add_record(input));
        let mut new_requests = Vec::new();
        for (id, action) in actions {
            match action {
                NextAction::Request(request, memo) => {
                    new_requests.push((id, records.record_request(id, &request, memo), request))
                }
                NextAction::Finish(results) => records.finish(id, results),
            }
        }
        let mut io_state = self.io_state.lock();
        new_requests
            .into_iter()
            .for_each(|(id, is_chained, request)| io_state.scheduler.submit(id, request, is_chained, now));
        io_state.queue_status = records.get_status();
        drop(io_state);
        self.stats.nodes[self.id].waiting.store(records.len() as u64, Relaxed);
        self.notify.notify_one();
    }
}

/// The methods that the lookup driver calls.
impl Lookup {
    /// Records the result of the `completed` attempt, and returns the next attempt to make.
    pub fn poll_attempt(&self, completed: Option<CompletedAttempt>, now: Micros) -> Option<Attempt> {
        let (mut io_state, stats) = (self.io_state.lock(), &self.stats.nodes[self.id]);
        completed.into_iter().for_each(|completed| io_state.report_result(completed, now, stats));
        io_state.take_next_attempt(now, stats)
    }

    /// Records the results of the `completed` attempts, and returns all attempts that may start.
    pub fn poll_attempts(&self, completed: Vec<CompletedAttempt>, now: Micros) -> Vec<Attempt> {
        let mut attempts = Vec::with_capacity(completed.len());
        let (mut io_state, stats) = (self.io_state.lock(), &self.stats.nodes[self.id]);
        completed.into_iter().for_each(|completed| io_state.report_result(completed, now, stats));
        attempts.extend(std::iter::from_fn(|| io_state.take_next_attempt(now, stats)));
        attempts
    }

    /// When to call [`Self::poll_attempt`] again, even without a notification.
    pub fn get_deadline(&self, now: Micros) -> Option<Micros> {
        self.io_state.lock().scheduler.get_deadline(now)
    }

    /// Releases the responses so far to the next micro-batch. Returns whether requests are waiting for capacity, in
    /// which case later responses wait for the next call.
    pub fn release_responses(&self) -> bool {
        let mut io_state = self.io_state.lock();
        io_state.is_batching_responses = false;
        io_state.scheduler.is_saturated()
    }

    /// Stops the job, in its next micro-batch.
    pub fn fail(&self, error: anyhow::Error) {
        self.io_state.lock().failure.get_or_insert(error);
    }
}

impl Operator for Lookup {
    fn run(self: Arc<Self>, micro_batch: &mut MicroBatch, functions: &mut dyn Functions) -> anyhow::Result<Next> {
        if let Some(error) = &self.io_state.lock().failure {
            anyhow::bail!("{}: {error:#}", self.node.name);
        }
        let invocations =
            self.state.lock().invocations_in_flight.extract_if(.., |(number, _)| *number == micro_batch.number).next();
        let actions = match invocations {
            Some((_, invocations)) => invoke_function(&self.node, &self.binding, invocations, functions, micro_batch)?,
            None => Vec::new(),
        };
        let new_records = self.collect_input_records(micro_batch, functions)?;
        let has_ended = micro_batch.sources.iter().all(|(_, activity)| *activity == SourceActivity::Ended);
        micro_batch.on_complete(move |completion| {
            self.apply_actions(new_records, actions, has_ended, completion.now);
            Ok(())
        });
        Ok(Next::Done)
    }

    fn get_status(&self) -> OperatorStatus {
        let records = &self.state.lock().records;
        let IoState { scheduler, failure, is_batching_responses, .. } = &*self.io_state.lock();
        let capacity = records.get_capacity(scheduler.get_suspended());
        let has_work = if self.is_ordered { records.has_invocations() } else { records.has_work() };
        OperatorStatus {
            is_ready: has_work || scheduler.has_outcomes() && !is_batching_responses || failure.is_some(),
            is_full: capacity == 0,
            capacity: Some(capacity),
            has_pending_records: records.len() > 0,
            ..OperatorStatus::default()
        }
    }

    fn add_ready_rows(&self, micro_batch: &mut MicroBatch, rows: usize) {
        let mut state = self.state.lock();
        let mut io_state = self.io_state.lock();
        let mut outcomes = Vec::new();
        if !io_state.is_batching_responses {
            (io_state.queue_status, io_state.is_batching_responses) =
                (io_state.scheduler.include_outcomes(io_state.queue_status), io_state.scheduler.is_saturated());
            outcomes = io_state.scheduler.take_outcomes();
        }
        drop(io_state);
        outcomes.into_iter().for_each(|(id, outcome)| state.records.resume(id, outcome));
        let emittable_count = if self.is_ordered { 0 } else { state.records.count_emittable_in_batch(rows) };
        let (invocations, emittable) =
            (state.records.take_invocations(rows), state.records.take_emittable(emittable_count, micro_batch.now));
        state.invocations_in_flight.extend((!invocations.is_empty()).then_some((micro_batch.number, invocations)));
        drop(state);
        let mut batches = self.create_output_batches();
        for (port_index, record) in emittable.iter().flatten() {
            let row = record.row();
            batches[*port_index].push(micro_batch.arena.add_row_as_input(&row), row.value);
        }
        self.node.list_output_ports().zip(batches).for_each(|(port, batch)| micro_batch.ports.emit(port, batch));
    }

    fn get_oldest_time(&self) -> Option<Micros> {
        self.state.lock().records.get_oldest_time()
    }

    fn save(self: Arc<Self>, snapshot: &mut Snapshot) {
        let mut inputs = self.state.lock().records.list_inputs();
        snapshot.add_retained_count(&self.node.name, inputs.len());
        if !self.is_ordered {
            Backlog::save_empty(&self.node.name, snapshot);
        }
        snapshot.save_later(&self.node.name, part::PENDING_LOOKUPS, move |_| {
            inputs.sort_unstable_by_key(|(id, _)| *id);
            Ok(pack(&inputs.into_iter().map(|(_, input)| input).collect::<Vec<_>>()))
        });
    }
}
