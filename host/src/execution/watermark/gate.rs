//! The watermark of a stage that has timers or windows: the least of the generators upstream that are not idle.
//!
//! If an advance would fire too many timers at once, the gate takes a part of it and defers the rest of the micro-batch.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::status::GateStatus;
use super::throttle::TimerThrottle;
use crate::checkpoint::{OperatorSnapshot, Snapshot, part};
use crate::execution::backlog::Backlog;
use crate::execution::micro_batch::{MicroBatch, Next, Sequencer, StageWatermarks};
use crate::execution::operator::{Operator, OperatorStatus};
use crate::execution::signal::{Signal, Watermark};
use crate::execution::watermark_advances::WatermarkAdvances;
use crate::functions::api::Functions;
use crate::index::{NodeId, PortId};
use crate::plan::{KeyedStage, Plan};
use crate::record::{Micros, Position, pack};

pub struct WatermarkGate {
    plan: Arc<Plan>,
    /// The stage's first node, under which the gate is checkpointed and signals the combined watermark.
    owner: NodeId,
    generators: Vec<NodeId>,
    upstream_nodes: Vec<NodeId>,
    input_ports: Vec<PortId>,
    backlog: Arc<Backlog>,
    throttle: Arc<TimerThrottle>,
    sequencer: Arc<Sequencer>,
    state: Mutex<GateState>,
}

struct GateState {
    /// One for each generator: the stage's own, and then its fallback generators.
    inputs: Vec<Watermark>,
    own_input_count: usize,
    has_input_ended: bool,
    combined: Micros,
    /// The stage's watermark. It is behind `combined` while the backlog holds signals.
    applied: Micros,
    /// The last whole advance before the end of input, which is what a later run continues from.
    checkpointed: Micros,
    /// The input that brought `checkpointed`.
    checkpointed_position: Option<Position>,
    /// The wall-clock time at which `applied` last changed.
    advanced_at: Micros,
    /// Only if records wait upstream outside the order of signals, as in an unordered lookup. A later micro-batch may
    /// yet leave a record there, so time moves only as far as it stood in one that has completed. These are recent
    /// micro-batches, each with the inputs' watermark at its end.
    history: Option<VecDeque<(u64, Micros)>>,
}

#[derive(Serialize, Deserialize)]
struct StoredGate {
    watermark: Micros,
    inputs: BTreeMap<String, Watermark>,
}

pub fn rename_saved_inputs(saved: &mut OperatorSnapshot, old_name: &str, new_name: &str) -> anyhow::Result<()> {
    if let Some(mut stored) = saved.decode_part::<StoredGate>(part::INPUT_WATERMARKS)?
        && let Some(watermark) = stored.inputs.remove(old_name)
    {
        stored.inputs.insert(new_name.to_owned(), watermark);
        saved.set_part(part::INPUT_WATERMARKS, pack(&stored));
    }
    Ok(())
}

impl GateState {
    #[inline]
    fn combine_inputs(&self) -> Micros {
        if let ([only], false) = (&self.inputs[..], self.has_input_ended) {
            return only.time;
        }
        let slowest =
            self.inputs[..self.own_input_count].iter().filter(|input| !input.is_idle).map(|input| input.time).min();
        let time = slowest.or_else(|| self.inputs.iter().map(|input| input.time).max()).unwrap_or(Micros::MIN);
        if self.has_input_ended { Micros::MAX } else { time }
    }
}

impl WatermarkGate {
    /// `has_unordered_input` says whether records wait upstream outside the order of signals.
    pub fn new(
        plan: &Arc<Plan>,
        keyed_stage: &KeyedStage,
        has_unordered_input: bool,
        backlog: Arc<Backlog>,
        throttle: Arc<TimerThrottle>,
        saved: Option<&OperatorSnapshot>,
        now: Micros,
    ) -> anyhow::Result<Self> {
        let stored = saved.map(|saved| saved.decode_part::<StoredGate>(part::INPUT_WATERMARKS)).transpose()?.flatten();
        let StoredGate { watermark, inputs } =
            stored.unwrap_or(StoredGate { watermark: Micros::MIN, inputs: BTreeMap::new() });
        let generators = [&keyed_stage.watermark_generators[..], &keyed_stage.fallback_generators].concat();
        let restore_input = |&id: &NodeId| inputs.get(&plan.nodes[id].name).copied().unwrap_or(Watermark::INITIAL);
        let state = GateState {
            inputs: generators.iter().map(restore_input).collect(),
            own_input_count: keyed_stage.watermark_generators.len(),
            has_input_ended: false,
            combined: watermark,
            applied: watermark,
            checkpointed: watermark,
            checkpointed_position: saved
                .map_or(Ok(None), |saved| saved.decode_part(part::WATERMARK_POSITION))?
                .flatten(),
            advanced_at: now,
            history: has_unordered_input.then(VecDeque::new),
        };
        Ok(Self {
            plan: plan.clone(),
            owner: keyed_stage.nodes[0],
            generators,
            upstream_nodes: keyed_stage.upstream_nodes.clone(),
            input_ports: keyed_stage.nodes.iter().flat_map(|&id| plan.nodes[id].list_input_ports()).collect(),
            backlog,
            throttle,
            sequencer: Arc::default(),
            state: Mutex::new(state),
        })
    }

    pub fn read_status(&self) -> GateStatus {
        let state = self.state.lock();
        let inputs = || state.inputs[..state.own_input_count].iter().zip(&self.generators);
        let slowest_input = inputs().filter(|(input, _)| !input.is_idle).min_by_key(|(input, _)| input.time);
        GateStatus {
            watermark: if state.has_input_ended { state.checkpointed } else { state.applied },
            has_input_ended: state.has_input_ended,
            advanced_at: state.advanced_at,
            slowest_generator: slowest_input.map(|(_, &id)| id),
            newest_input: inputs().map(|(input, _)| input.time).max().unwrap_or(Micros::MIN),
            next_timer: self.throttle.get_earliest_timer(),
        }
    }

    /// Turns the generators' signals in `micro_batch` into the advances of the stage's watermark.
    fn combine_signals(&self, micro_batch: &MicroBatch, state: &mut GateState) -> Vec<(u32, Signal)> {
        let mut changes = Vec::with_capacity(micro_batch.arena.count_inputs() as usize);
        for (input, &id) in self.generators.iter().enumerate() {
            changes.extend(micro_batch.get_signals(Some(id)).filter_map(|(input_index, signal)| match signal {
                Signal::Watermark(watermark) => Some((*input_index, Some((input, *watermark)))),
                _ => None,
            }));
        }
        changes.extend(micro_batch.get_signals(None).map(|(input_index, _)| (*input_index, None)));
        if !changes.is_sorted_by_key(|(input_index, _)| *input_index) {
            changes.sort_by_key(|(input_index, _)| *input_index);
        }
        let mut advances = Vec::with_capacity(changes.len());
        let mut advance = |combined: &mut Micros, input_index: u32, time: Micros| {
            if time > *combined {
                *combined = time;
                advances.push((input_index, Signal::Watermark(Watermark { time, is_idle: false })));
            }
        };
        for same_input in changes.chunk_by(|left, right| left.0 == right.0) {
            for (_, change) in same_input {
                match change {
                    Some((input, watermark)) => state.inputs[*input] = *watermark,
                    None => state.has_input_ended = true,
                }
            }
            if state.history.is_none() {
                let time = state.combine_inputs();
                advance(&mut state.combined, same_input[0].0, time);
            }
        }
        // A stage upstream has yet to emit the firings between its watermark and that of its inputs.
        let lagging_stages = micro_batch.lagging_stages.iter().filter(|(node, _)| self.upstream_nodes.contains(node));
        let newest = lagging_stages.map(|(_, time)| *time).fold(state.combine_inputs(), Micros::min);
        if let Some(history) = state.history.as_mut().filter(|_| micro_batch.arena.count_inputs() > 0) {
            while history.get(1).is_some_and(|(number, _)| *number < micro_batch.completed_below) {
                history.pop_front();
            }
            let completed =
                history.front().filter(|(number, _)| *number < micro_batch.completed_below).map(|(_, time)| *time);
            history.push_back((micro_batch.number, history.back().map_or(newest, |(_, time)| newest.max(*time))));
            advance(
                &mut state.combined,
                0,
                completed.unwrap_or(Micros::MIN).min(micro_batch.watermark_hold.unwrap_or(Micros::MAX)),
            );
        }
        advances
    }

    fn count_rows_before(&self, micro_batch: &MicroBatch, input_index: usize) -> usize {
        let batches = micro_batch.ports.all(&self.input_ports);
        batches
            .map(|batch| batch.row_metadata.partition_point(|metadata| (metadata.input_index as usize) < input_index))
            .sum()
    }

    fn advance(&self, micro_batch: &mut MicroBatch) {
        let state = &mut *self.state.lock();
        let advances = self.combine_signals(micro_batch, state);
        micro_batch.add_signals(Some(self.owner), advances);
        if !self.backlog.is_empty() {
            self.backlog.exchange(micro_batch);
        }

        // `times[index]` is the watermark before that input, and `times[index + 1]` the one that it brings.
        let input_count = micro_batch.arena.count_inputs() as usize;
        let (mut times, mut time) = (Vec::with_capacity(input_count + 1), state.applied);
        for (input_index, signal) in micro_batch.get_signals(Some(self.owner)) {
            if let Signal::Watermark(watermark) = signal {
                while times.len() <= *input_index as usize {
                    times.push(time);
                }
                time = time.max(watermark.time);
            }
        }
        times.resize(input_count + 1, time);

        let limit = self.throttle.predict(state.applied);
        let get_max_time =
            |input_index: usize| limit.get_max_watermark(self.count_rows_before(micro_batch, input_index));
        let is_allowed = |input_index: usize| times[input_index + 1] <= get_max_time(input_index);
        let first_deferred = (input_count > 0 && !is_allowed(input_count - 1))
            .then(|| (0..input_count).collect::<Vec<_>>().partition_point(|&input_index| is_allowed(input_index)));
        let whole_advances = &times[..=first_deferred.unwrap_or(input_count)];
        let has_whole_advance = |time: &&Micros| **time > state.applied && **time < Micros::MAX;
        let last_whole_advance = whole_advances.iter().rev().find(has_whole_advance).copied();
        let (mut closing_input, mut partial_limit) = (None, None);
        state.applied = times[input_count];
        if let Some(input_index) = first_deferred {
            let partial_time = get_max_time(input_index).max(times[input_index]);
            closing_input = (times[input_index + 1] == Micros::MAX).then_some(input_index);
            state.applied = partial_time;
            partial_limit = limit.get_partial_limit(partial_time).filter(|_| partial_time < times[input_index + 1]);
            times[input_index + 1..].fill(partial_time + Micros::from(partial_limit.is_some()));
            self.backlog.defer(micro_batch, input_index as u32);
        }
        let times = Arc::<[Micros]>::from(times);
        let advances = match state.history {
            Some(_) => WatermarkAdvances::default(),
            None => WatermarkAdvances { times: times.clone(), initial_position: state.checkpointed_position.clone() },
        };
        if let Some(time) = last_whole_advance {
            (state.checkpointed, state.checkpointed_position) =
                (time, advances.find_position(time, &micro_batch.arena));
        }
        if state.applied > times[0] {
            state.advanced_at = micro_batch.now;
        }
        let row_count = self.count_rows_before(micro_batch, input_count);
        if state.applied < state.combine_inputs() {
            micro_batch.lagging_stages.push((self.owner, state.applied));
        }
        self.throttle.begin_batch(row_count, first_deferred.is_some());
        micro_batch.stage_watermarks = StageWatermarks {
            times,
            advances,
            closing_input,
            row_count,
            stalled_at: first_deferred.map(|_| state.applied),
            partial_limit,
        };
    }
}

impl Operator for WatermarkGate {
    fn run(self: Arc<Self>, _: &mut MicroBatch, _: &mut dyn Functions) -> anyhow::Result<Next> {
        Next::at(&self.sequencer.clone(), move |micro_batch, _| {
            self.advance(micro_batch);
            self.backlog.end_grant(micro_batch);
            Ok(Next::Done)
        })
    }

    fn get_status(&self) -> OperatorStatus {
        let status = self.backlog.get_status();
        OperatorStatus { is_ready: status.is_ready && self.throttle.can_predict(), ..status }
    }

    fn add_ready_rows(&self, micro_batch: &mut MicroBatch, _: usize) {
        self.backlog.grant(micro_batch);
    }

    fn get_oldest_time(&self) -> Option<Micros> {
        self.backlog.get_oldest_time()
    }

    fn needs_watermark_tick(&self, watermark_hold: Option<Micros>) -> bool {
        let state = self.state.lock();
        let newest = state.history.as_ref().and_then(VecDeque::back);
        newest.is_some_and(|(_, time)| watermark_hold.unwrap_or(Micros::MAX).min(*time) > state.combined)
    }

    fn save(self: Arc<Self>, snapshot: &mut Snapshot) {
        let state = self.state.lock();
        let names = self.generators.iter().map(|&id| self.plan.nodes[id].name.clone());
        let stored =
            StoredGate { watermark: state.checkpointed, inputs: names.zip(state.inputs.iter().copied()).collect() };
        snapshot.save(&self.plan.nodes[self.owner].name, part::INPUT_WATERMARKS, pack(&stored));
        snapshot.save(&self.plan.nodes[self.owner].name, part::WATERMARK_POSITION, pack(&state.checkpointed_position));
        self.backlog.save(snapshot);
    }
}
