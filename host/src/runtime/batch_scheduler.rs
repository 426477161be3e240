//! Decides what goes into the next micro-batch, and detects when a job has drained. It takes no lock and reads no clock.
//!
//! Records that operators have buffered go first, and then the input that the [`SourceSelector`] chooses. A micro-batch
//! takes the records that are available, and never waits for more.

use std::collections::VecDeque;
use std::sync::Arc;

use smallvec::SmallVec;

use super::batch_sizer::BatchSizer;
use super::operator_factory::Operators;
use super::source_selector::{Selection, SourceHandle, SourceSelector, merge_sources};
use crate::connectors::api::source_queue::InputStatus;
use crate::execution::micro_batch::MicroBatch;
use crate::execution::operator::OperatorStatus;
use crate::execution::signal::Signal;
use crate::execution::watermark_advances::CLOCK_UNIT;
use crate::record::{Micros, SourceSplit};

pub(super) struct BatchScheduler {
    port_count: usize,
    next_batch_number: u64,
    /// For each micro-batch in flight, the earliest event time that was buffered when it started.
    in_flight: VecDeque<Option<Micros>>,
    sizer: BatchSizer,
    selector: SourceSelector,
    /// The split of the inputs at which timers fire and signals apply when no record causes them.
    clock_split: Arc<SourceSplit>,
    /// Whether the end of input also ends event time.
    closes_windows: bool,
    has_closed_windows: bool,
    /// The memory of all backlogs when the last micro-batch started.
    pub backlog_bytes: usize,
}

/// The state of all operators at one scheduling decision.
pub(super) struct OperatorPoll {
    oldest_buffered_time: Option<Micros>,
    statuses: SmallVec<[OperatorStatus; 16]>,
    /// The index of the last operator that applies backpressure.
    last_full: Option<usize>,
}

impl OperatorPoll {
    pub fn new(operators: &Operators) -> Self {
        // Read before the statuses, so that a record that moves between the two reads appears in one of them.
        let oldest_buffered_time = operators.buffering.iter().filter_map(|operator| operator.get_oldest_time()).min();
        let statuses: SmallVec<_> = operators.all.iter().map(|operator| operator.get_status()).collect();
        let last_full = statuses.iter().rposition(|status: &OperatorStatus| status.is_full && !status.is_loop);
        Self { oldest_buffered_time, statuses, last_full }
    }

    pub fn any(&self, predicate: fn(&OperatorStatus) -> bool) -> bool {
        self.statuses.iter().any(predicate)
    }

    /// The indices of the operators whose buffered records may enter the next micro-batch.
    fn list_ready_operators(&self) -> impl Iterator<Item = usize> {
        (0..self.statuses.len()).filter(|&index| match &self.statuses[index] {
            status if status.is_loop => status.is_ready && self.last_full.is_none(),
            status if status.is_backlog => status.is_ready && self.last_full <= Some(index),
            status => status.is_ready,
        })
    }
}

#[expect(clippy::large_enum_variant, reason = "it is returned once for each micro-batch, and never stored")]
pub(super) enum Decision {
    Start(MicroBatch),
    /// There is no work before the deadline, if any, unless the pipeline is woken.
    Wait(Option<Micros>),
    /// All input has been processed. Only sinks may still have records.
    Drained {
        has_closed_windows: bool,
        deadline: Option<Micros>,
    },
    Fail(anyhow::Error),
}

impl BatchScheduler {
    pub fn new(port_count: usize, sizer: BatchSizer, selector: SourceSelector, closes_windows: bool) -> Self {
        let clock_split =
            SourceSplit { source: String::new(), name: "the clock".to_owned(), unit: CLOCK_UNIT.to_owned() };
        Self {
            port_count,
            next_batch_number: 0,
            in_flight: VecDeque::new(),
            sizer,
            selector,
            clock_split: Arc::new(clock_split),
            closes_windows,
            has_closed_windows: false,
            backlog_bytes: 0,
        }
    }

    /// Whether no micro-batch is in flight.
    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub fn has_capacity(&self) -> bool {
        self.in_flight.len() < self.sizer.get_max_in_flight()
    }

    /// Records that the oldest micro-batch in flight has completed.
    pub fn record_completion(&mut self, input_count: usize, busy_micros: Micros, byte_count: usize) {
        self.in_flight.pop_front();
        self.sizer.record_batch(input_count, busy_micros, byte_count);
    }

    pub fn schedule_batch(
        &mut self,
        operators: &Operators,
        poll: &OperatorPoll,
        sources: &[SourceHandle],
        is_stopping: bool,
        now: Micros,
    ) -> Decision {
        let is_idle = self.is_idle();
        let input_statuses: SmallVec<[_; 4]> = sources.iter().map(|source| source.get_status(is_stopping)).collect();
        let has_input_ended = input_statuses.iter().all(|&status| status == InputStatus::Ended);
        let mut ended_sources =
            sources.iter().zip(&input_statuses).filter(|(_, status)| **status == InputStatus::Ended);
        if let Some((source, _)) = ended_sources.find(|(source, _)| source.queue.has_failure()) {
            // The rows before the failure complete first.
            let failure = is_idle.then(|| source.queue.take_failure()).flatten();
            return failure.map_or(Decision::Wait(None), |error| Decision::Fail(error.context(source.name.clone())));
        }

        let watermark_hold = self.in_flight.iter().flatten().copied().chain(poll.oldest_buffered_time).min();
        let deadline = poll.statuses.iter().filter_map(|status| status.deadline).min();
        let deadline = deadline.filter(|_| !is_stopping && poll.last_full.is_none());
        let is_due = deadline.is_some_and(|deadline| deadline <= now) && !has_input_ended;
        let is_tick =
            is_idle && (is_due || operators.all.iter().any(|operator| operator.needs_watermark_tick(watermark_hold)));
        let takes_input = !poll.any(|status| status.is_full) && (is_idle || !is_due);
        let selection = takes_input.then(|| self.selector.select(sources, &input_statuses, is_stopping)).flatten();
        let has_split_changes =
            takes_input && !is_stopping && sources.iter().any(|source| source.queue.has_split_change());

        let has_work =
            is_tick || has_split_changes || selection.is_some() || poll.list_ready_operators().next().is_some();
        if !has_work {
            let deadline = deadline.filter(|&deadline| deadline > now);
            if !is_idle || !has_input_ended || poll.any(|status| status.is_ready || status.has_pending_records) {
                return Decision::Wait(deadline);
            }
            if is_stopping || !self.closes_windows || self.has_closed_windows {
                return Decision::Drained { has_closed_windows: self.has_closed_windows, deadline };
            }
            self.has_closed_windows = true;
        }
        let is_end_of_input = !has_work;

        let mut micro_batch = MicroBatch::new(self.next_batch_number, now, self.port_count);
        micro_batch.is_tick = is_tick || is_end_of_input;
        micro_batch.watermark_hold = watermark_hold;
        micro_batch.completed_below = self.next_batch_number - self.in_flight.len() as u64;
        for source in sources.iter().filter(|source| self.next_batch_number == 0 && source.queue.tracks_splits()) {
            micro_batch.add_signals(Some(source.id), vec![(0, Signal::SourceStarted)]);
        }
        let has_clock_input = micro_batch.is_tick || !micro_batch.tracks.is_empty();
        if has_clock_input {
            micro_batch.arena.add_input(&self.clock_split, 0);
        }
        micro_batch.add_signals(None, is_end_of_input.then_some((0, Signal::EndOfInput)).into_iter().collect());
        let max_rows = self.sizer.get_max_rows(micro_batch.number);
        let mut has_queued_controls = false;
        for index in poll.list_ready_operators() {
            operators.all[index].add_ready_rows(&mut micro_batch, max_rows);
            has_queued_controls |= poll.statuses[index].is_loop && operators.all[index].get_status().is_ready;
        }
        micro_batch.input_count = micro_batch.arena.count_inputs() as usize - usize::from(has_clock_input);
        if takes_input && !has_queued_controls {
            let max_rows = poll.statuses.iter().filter_map(|status| status.capacity).fold(max_rows, usize::min);
            self.add_source_input(sources, selection, max_rows, &mut micro_batch);
        }
        micro_batch.sources = (sources.iter().zip(input_statuses))
            .map(|(source, status)| (source.id, source.get_activity(status, is_stopping)))
            .collect();
        self.next_batch_number += 1;
        self.backlog_bytes = poll.statuses.iter().map(|status| status.backlog_bytes).sum();
        self.in_flight.push_back(poll.oldest_buffered_time);
        Decision::Start(micro_batch)
    }

    /// Adds the sources' signals to `micro_batch`, at an input of their own, and then the selected rows.
    fn add_source_input(
        &mut self,
        sources: &[SourceHandle],
        selection: Option<Selection>,
        max_rows: usize,
        micro_batch: &mut MicroBatch,
    ) {
        let input_index = micro_batch.arena.count_inputs();
        let mut has_signals = false;
        for (index, source) in sources.iter().enumerate() {
            let changes = source.queue.take_split_changes().into_iter();
            let mut signals: Vec<_> = changes.map(|change| (input_index, Signal::Split(Arc::new(change)))).collect();
            if matches!(selection, Some(Selection::End(ended)) if ended == index) {
                self.selector.record_end(index);
                signals.push((input_index, Signal::SourceEnded));
            }
            has_signals |= !signals.is_empty();
            micro_batch.add_signals(Some(source.id), signals);
        }
        if has_signals {
            micro_batch.arena.add_input(&self.clock_split, 0);
        }
        match selection {
            Some(Selection::Read(index)) => {
                if let Some(slice) = sources[index].queue.take(max_rows) {
                    micro_batch.input.add_slice(sources[index].id, slice);
                }
            }
            Some(Selection::Merge(indices)) => merge_sources(sources, &indices, max_rows, &mut micro_batch.input),
            Some(Selection::End(_)) | None => {}
        }
        micro_batch.input_count += micro_batch.input.count_rows();
    }
}
