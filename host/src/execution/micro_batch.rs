//! One batch of input, which passes through the whole graph.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use index_vec::IndexVec;

use super::signal::{Signal, SignalTrack};
use super::watermark_advances::WatermarkAdvances;
use crate::execution::source_input::SourceInput;
use crate::functions::api::Functions;
use crate::index::{NodeId, PortId};
use crate::record::{Batch, MetadataArena, Micros, PortBatches, Ports};
use crate::state::backend::FiringLimit;

/// A critical section that micro-batches enter one at a time, in order. Every micro-batch must pass every sequencer.
#[derive(Default)]
pub struct Sequencer(AtomicU64);

impl Sequencer {
    pub fn is_turn_of(&self, micro_batch: &MicroBatch) -> bool {
        self.0.load(Ordering::SeqCst) == micro_batch.number
    }

    pub fn advance(&self) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }
}

pub type Continuation = Box<dyn FnOnce(&mut MicroBatch, &mut dyn Functions) -> anyhow::Result<Next> + Send>;

/// What an operator has left to do in a micro-batch.
pub enum Next {
    Done,
    /// The micro-batch waits at the sequencer without blocking its worker, and holds it during the continuation.
    At(Arc<Sequencer>, Continuation),
    /// More work, after the micro-batch has released its sequencer.
    Then(Continuation),
}

impl Next {
    pub fn at(
        sequencer: &Arc<Sequencer>,
        then: impl FnOnce(&mut MicroBatch, &mut dyn Functions) -> anyhow::Result<Next> + Send + 'static,
    ) -> anyhow::Result<Self> {
        Ok(Self::At(sequencer.clone(), Box::new(then)))
    }
}

/// The end of a micro-batch, when operators buffer its records. Micro-batches complete in order.
pub struct Completion {
    pub now: Micros,
    /// Rows from this input on are not to be delivered, because the job stops at that input.
    pub failed_input: u32,
}

type CompletionCallback = Box<dyn FnOnce(&Completion) -> anyhow::Result<()> + Send>;

/// The state of a source when a micro-batch started.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SourceActivity {
    /// It had records waiting, or some of them are deferred upstream.
    Busy,
    CaughtUp,
    Ended,
}

/// What a stage's watermark gate passes to the stage.
#[derive(Default)]
pub struct StageWatermarks {
    /// The watermark before the micro-batch, and then the one that each input brings.
    pub times: Arc<[Micros]>,
    pub advances: WatermarkAdvances,
    /// The input at which the input ends, if `times` advances only part of the way there.
    pub closing_input: Option<usize>,
    /// How many rows enter the stage.
    pub row_count: usize,
    /// The stage's watermark afterwards, if the rest of an advance was deferred.
    pub stalled_at: Option<Micros>,
    /// Set if only some keys' timers fire at the last of `times`.
    pub partial_limit: Option<FiringLimit>,
}

impl StageWatermarks {
    /// The watermark at a row with `sequence_number`.
    #[inline]
    pub fn get_watermark(&self, sequence_number: u32) -> Micros {
        self.times.get(sequence_number.div_ceil(2) as usize).or(self.times.last()).copied().unwrap_or(Micros::MIN)
    }
}

pub struct MicroBatch {
    /// Counts from 0 with no gaps.
    pub number: u64,
    pub now: Micros,
    pub arena: MetadataArena,
    pub ports: Ports,
    /// Input that its sources have yet to decode.
    pub input: SourceInput,
    /// How many records it took from sources, lookups and queues, which is what the batch size limits.
    pub input_count: usize,
    /// It began because of the time, and its first input stands for the clock.
    pub is_tick: bool,
    pub sources: Vec<(NodeId, SourceActivity)>,
    /// The micro-batches below this number had completed when it began.
    pub completed_below: u64,
    /// The earliest event time that was buffered, or might yet be buffered, when it started.
    pub watermark_hold: Option<Micros>,
    /// The first node and the watermark of each stage so far whose watermark is behind that of its inputs.
    pub lagging_stages: Vec<(NodeId, Micros)>,
    pub tracks: Vec<SignalTrack>,
    pub stage_watermarks: StageWatermarks,
    /// Batches that it emitted and a backlog then took off their ports.
    withdrawn: Vec<(PortId, Arc<Batch>)>,
    /// For each port, how many of its first batches come from a backlog. Empty if none do.
    resumed_counts: IndexVec<PortId, usize>,
    completion_callbacks: Vec<CompletionCallback>,
}

impl MicroBatch {
    pub fn new(number: u64, now: Micros, port_count: usize) -> Self {
        Self {
            number,
            now,
            arena: MetadataArena::default(),
            ports: Ports::new(port_count),
            input: SourceInput::default(),
            input_count: 0,
            is_tick: false,
            sources: Vec::new(),
            completed_below: number,
            watermark_hold: None,
            lagging_stages: Vec::new(),
            tracks: Vec::new(),
            stage_watermarks: StageWatermarks::default(),
            withdrawn: Vec::new(),
            resumed_counts: IndexVec::new(),
            completion_callbacks: Vec::new(),
        }
    }

    /// `signals` follow all those that `node` has in this micro-batch.
    pub fn add_signals(&mut self, node: Option<NodeId>, signals: Vec<(u32, Signal)>) {
        self.tracks.extend((!signals.is_empty()).then_some(SignalTrack { node, signals }));
    }

    pub fn get_signals(&self, node: Option<NodeId>) -> impl Iterator<Item = &(u32, Signal)> {
        self.tracks.iter().filter(move |track| track.node == node).flat_map(|track| &track.signals)
    }

    /// Empties a port for a backlog.
    pub fn withdraw_batches(&mut self, port: PortId) -> PortBatches {
        let resumed_count = self.resumed_counts.get_mut(port).map_or(0, std::mem::take);
        let batches = self.ports.take(port);
        self.withdrawn.extend(batches[resumed_count..].iter().map(|batch| (port, batch.clone())));
        batches
    }

    /// Puts rows from a backlog on a port that has no others.
    pub fn emit_resumed(&mut self, port: PortId, batch: Batch) {
        self.ports.emit(port, batch);
        self.resumed_counts.resize(self.ports.count_ports(), 0);
        self.resumed_counts[port] = self.ports.get(port).len();
    }

    /// Takes back the last batch of [`Self::emit_resumed`], if the rows of `other` can be appended to it.
    pub fn pop_resumed_like(&mut self, port: PortId, other: &Batch) -> Option<Batch> {
        let batches = self.ports.get_mut(port);
        batches.last().filter(|last| last.is_like(other))?;
        batches.pop().map(Arc::unwrap_or_clone)
    }

    /// Once all steps have run: leaves on each port what was emitted in this micro-batch, so that metrics and taps see
    /// each row once, however often it is deferred.
    pub fn restore_emitted_rows(&mut self) {
        for (port, count) in std::mem::take(&mut self.resumed_counts).into_iter_enumerated() {
            self.ports.get_mut(port).drain(..count);
        }
        self.withdrawn.drain(..).for_each(|(port, batch)| self.ports.emit(port, batch));
    }

    /// The memory of the rows on its ports.
    pub fn get_byte_count(&self) -> usize {
        self.ports.iter().map(|batch| batch.get_byte_count()).sum()
    }

    /// Inserts an input before each of `input_indices`, which are ascending, and renumbers all rows and signals. Returns each
    /// old input's new index.
    pub fn insert_inputs(&mut self, input_indices: impl ExactSizeIterator<Item = u32>) -> Vec<u32> {
        let new_indices = self.arena.insert_inputs(input_indices);
        for batch in self.ports.iter_mut().chain(self.withdrawn.iter_mut().map(|(_, batch)| batch)) {
            Arc::make_mut(batch)
                .row_metadata
                .iter_mut()
                .for_each(|metadata| *metadata = metadata.with_input_index(new_indices[metadata.input_index as usize]));
        }
        let signals = self.tracks.iter_mut().flat_map(|track| &mut track.signals);
        signals.for_each(|(input_index, _)| *input_index = new_indices[*input_index as usize]);
        new_indices
    }

    pub fn on_complete(&mut self, callback: impl FnOnce(&Completion) -> anyhow::Result<()> + Send + 'static) {
        self.completion_callbacks.push(Box::new(callback));
    }

    pub fn complete(&mut self, completion: &Completion) -> anyhow::Result<()> {
        self.completion_callbacks.drain(..).try_for_each(|callback| callback(completion))
    }

    pub fn split_context<'a>(&'a mut self, functions: &'a mut dyn Functions) -> (&'a mut Ports, OperatorContext<'a>) {
        (&mut self.ports, OperatorContext { functions, arena: &mut self.arena, now: self.now })
    }
}

/// What a node needs to call its functions.
pub struct OperatorContext<'a> {
    pub functions: &'a mut dyn Functions,
    pub arena: &'a mut MetadataArena,
    pub now: Micros,
}
