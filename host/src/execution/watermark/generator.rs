//! The watermark of a node that has a `time`: the newest time seen, less `out_of_order`, in the slowest split of the
//! slowest source upstream.
//!
//! It moves with each record, and belongs to inputs and not to the rows on a port, so a step that emits nothing cannot
//! hold it. The newest times are checkpointed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::splits::{SourceProgress, Split, StoredProgress, TimeTracker};
use super::status::{GeneratorStatus, SourceStatus};
use crate::checkpoint::{OperatorSnapshot, Snapshot, part};
use crate::config::tables::Time;
use crate::connectors::api::source_queue::RawBatchSlice;
use crate::connectors::api::splits::SplitChange;
use crate::execution::micro_batch::{MicroBatch, Next, Sequencer, SourceActivity};
use crate::execution::operator::{Operator, OperatorStatus};
use crate::execution::signal::{Signal, Watermark};
use crate::formats::format_timestamp;
use crate::functions::api::Functions;
use crate::index::NodeId;
use crate::plan::{Node, Plan};
use crate::record::{Micros, RawBatch, RowMetadata, merge_order, merge_runs, pack};

const MAX_IDLE_CHECK_INTERVAL_MICROS: Micros = 100_000;
const STATUS_LOCK_TIMEOUT: Duration = Duration::from_millis(250);
/// A split's first time is the least of this many, so that one outlier does not decide it.
const SAMPLE_TIME_COUNT: usize = 2;

/// How the records that reach the node relate to the splits that they came from.
#[derive(Clone, Copy, PartialEq)]
pub enum SplitTracking {
    /// They are in order with the sources' signals.
    InOrder,
    /// They may arrive after their split or source has finished, as from an unordered lookup.
    Delayed,
    /// Timers emit them, so they belong to no split.
    Untracked,
}

/// Runs a micro-batch with a sample of a source through the steps up to the node, skipping those that have state.
type SampleRunner = dyn Fn(NodeId, &mut MicroBatch, &mut dyn Functions) -> anyhow::Result<()> + Send + Sync;

pub struct WatermarkInputs {
    /// The sources whose records reach the node.
    pub sources: Vec<NodeId>,
    pub tracking: SplitTracking,
    pub run_sample: Box<SampleRunner>,
}

pub struct WatermarkGenerator {
    id: NodeId,
    plan: Arc<Plan>,
    settings: Time,
    inputs: WatermarkInputs,
    sequencer: Arc<Sequencer>,
    state: Mutex<GeneratorState>,
}

struct GeneratorState {
    watermark: Watermark,
    /// `None` until the first signal of this run.
    emitted: Option<Watermark>,
    /// One for each source, or one for all if splits are untracked.
    sources: Vec<SourceState>,
    started_at: Micros,
    next_idle_check: Option<Micros>,
}

struct SourceState {
    name: String,
    is_control: bool,
    progress: SourceProgress,
    /// As of its last record or signal.
    time: Micros,
    has_ended: bool,
    is_idle: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredGenerator {
    watermark: Micros,
    sources: BTreeMap<String, (Micros, StoredProgress)>,
    /// They count as ended until they start again, which may be after the records of a backlog.
    ended_sources: BTreeSet<String>,
}

pub fn rename_saved_source(saved: &mut OperatorSnapshot, old_name: &str, new_name: &str) -> anyhow::Result<()> {
    if let Some(mut stored) = saved.decode_part::<StoredGenerator>(part::WATERMARK)?
        && let Some(progress) = stored.sources.remove(old_name)
    {
        stored.sources.insert(new_name.to_owned(), progress);
        if stored.ended_sources.remove(old_name) {
            stored.ended_sources.insert(new_name.to_owned());
        }
        saved.set_part(part::WATERMARK, pack(&stored));
    }
    Ok(())
}

/// The part `clock` of format 1: the watermark, and each partition's newest and unconfirmed times. A source with no
/// partitions has one with no name.
fn migrate_clock(saved: &OperatorSnapshot, source: &str) -> anyhow::Result<Option<StoredGenerator>> {
    type Clock = (Micros, BTreeMap<String, (Option<Micros>, Option<Micros>)>);
    let Some((watermark, partitions)) = saved.decode_part::<Clock>(part::V1_WATERMARK)? else { return Ok(None) };
    let mut progress = StoredProgress::default();
    for (name, (newest, unconfirmed)) in partitions {
        let tracker = TimeTracker { newest, unconfirmed, previous: unconfirmed.or(newest) };
        if name.is_empty() {
            progress.all_records = tracker;
        } else {
            progress.all_records.newest = progress.all_records.newest.max(newest);
            progress.splits.insert(name, Split::from_tracker(tracker));
        }
    }
    Ok(Some(StoredGenerator {
        watermark,
        sources: [(source.to_owned(), (Micros::MIN, progress))].into(),
        ended_sources: BTreeSet::new(),
    }))
}

impl GeneratorState {
    #[inline]
    fn find_source_index(&self, name: &str) -> usize {
        let index =
            if self.sources.len() == 1 { None } else { self.sources.iter().position(|source| source.name == name) };
        index.unwrap_or(0)
    }

    /// Recomputes the watermark, and signals it at `input_index` if it has changed.
    #[inline(always)]
    fn emit_watermark(&mut self, input_index: u32, out_of_order: Micros, signals: &mut Vec<(u32, Signal)>) {
        let active = self.sources.iter().filter(|source| !source.has_ended && !source.is_idle);
        let slowest = active.map(|source| source.time).min();
        let time = slowest.or_else(|| self.sources.iter().map(|source| source.time).max()).unwrap_or(Micros::MIN);
        let time = self.watermark.time.max(time.saturating_sub(out_of_order).min(Micros::MAX - 1));
        self.watermark = Watermark { time, is_idle: slowest.is_none() };
        if self.emitted.replace(self.watermark) != Some(self.watermark) {
            signals.push((input_index, Signal::Watermark(self.watermark)));
        }
    }
}

impl WatermarkGenerator {
    pub fn new(
        plan: &Arc<Plan>,
        id: NodeId,
        settings: &Time,
        inputs: WatermarkInputs,
        saved: Option<&OperatorSnapshot>,
        now: Micros,
    ) -> anyhow::Result<Self> {
        let tracked_count = if inputs.tracking == SplitTracking::Untracked { 1 } else { inputs.sources.len() };
        let source_nodes: Vec<_> = inputs.sources.iter().take(tracked_count).map(|&id| &plan.nodes[id]).collect();
        let read_saved = |saved: &OperatorSnapshot| match saved.decode_part::<StoredGenerator>(part::WATERMARK)? {
            None => migrate_clock(saved, &source_nodes[0].name),
            stored => Ok(stored),
        };
        let stored = saved.map(read_saved).transpose()?.flatten();
        let StoredGenerator { watermark, mut sources, ended_sources } = stored.unwrap_or(StoredGenerator {
            watermark: Micros::MIN,
            sources: BTreeMap::new(),
            ended_sources: BTreeSet::new(),
        });
        let restore_source = |node: &&Node| {
            let (time, progress) = sources.remove(&node.name).unwrap_or((Micros::MIN, StoredProgress::default()));
            SourceState {
                name: node.name.clone(),
                is_control: node.is_control_source(),
                progress: SourceProgress::restore(progress),
                time,
                has_ended: ended_sources.contains(&node.name),
                is_idle: false,
            }
        };
        let is_idle = source_nodes.iter().all(|node| ended_sources.contains(&node.name));
        let state = GeneratorState {
            watermark: Watermark { time: watermark, is_idle },
            emitted: None,
            sources: source_nodes.iter().map(restore_source).collect(),
            started_at: now,
            next_idle_check: settings.idle.map(|_| 0),
        };
        Ok(Self {
            id,
            plan: plan.clone(),
            settings: settings.clone(),
            inputs,
            sequencer: Arc::default(),
            state: Mutex::new(state),
        })
    }

    /// `None` while a slow plugin processes a split's sample, which holds the lock.
    pub fn read_status(&self) -> Option<GeneratorStatus> {
        let state = self.state.try_lock_for(STATUS_LOCK_TIMEOUT)?;
        let read_source = |source: &SourceState| {
            let (splits, split_count) = source.progress.list_slowest_splits();
            SourceStatus {
                name: (self.inputs.tracking != SplitTracking::Untracked).then(|| source.name.clone()),
                time: source.time,
                newest_time: source.progress.get_newest_time(),
                is_active: !source.has_ended && !source.is_idle,
                split_count,
                splits,
            }
        };
        Some(GeneratorStatus {
            watermark: state.watermark.time,
            out_of_order: self.settings.out_of_order.micros(),
            has_idle_timeout: self.settings.idle.is_some(),
            sources: state.sources.iter().map(read_source).collect(),
        })
    }

    fn get_node(&self) -> &Node {
        &self.plan.nodes[self.id]
    }

    /// The earliest of the first times that this node assigns to a split's sample.
    fn find_first_time(
        &self,
        source: NodeId,
        sample: &Arc<RawBatch>,
        functions: &mut dyn Functions,
        now: Micros,
    ) -> anyhow::Result<Option<Micros>> {
        let mut micro_batch = MicroBatch::new(0, now, self.plan.ports.len());
        micro_batch
            .input
            .add_slice(source, RawBatchSlice { raw_batch: sample.clone(), rows: 0..sample.rows.len(), decoded: None });
        (self.inputs.run_sample)(source, &mut micro_batch, functions)?;
        let batches: Vec<_> = micro_batch.ports.all(&self.get_node().outputs).collect();
        let rows = merge_order(batches.iter().map(|batch| &batch.row_metadata[..]));
        Ok(rows.filter_map(|(batch, row)| batches[batch].row_metadata[row].event_time()).take(SAMPLE_TIME_COUNT).min())
    }

    /// Returns whether the signal may move the watermark at its own input.
    fn apply_signal(
        &self,
        source_id: NodeId,
        signal: &Signal,
        state: &mut GeneratorState,
        functions: &mut dyn Functions,
        now: Micros,
    ) -> anyhow::Result<bool> {
        let source_index = state.find_source_index(&self.plan.nodes[source_id].name);
        let source = &mut state.sources[source_index];
        let (progress, is_in_order) = (&mut source.progress, self.inputs.tracking == SplitTracking::InOrder);
        match signal {
            Signal::NextRecord { split, time } if source_id == self.id => {
                progress.activate(split);
                (source.time, source.is_idle) = (progress.peek_time(*time, self.settings.max_jump.micros()), false);
                return Ok(true);
            }
            Signal::SourceEnded if is_in_order => {
                progress.finish_all_splits();
                (source.time, source.has_ended) = (progress.get_time(), true);
                return Ok(true);
            }
            Signal::SourceStarted => {
                progress.mark_all_unannounced();
                return Ok(std::mem::take(&mut source.has_ended));
            }
            // These take effect at the next record, since a restart does not repeat them at the same position.
            Signal::Split(change) => match &**change {
                SplitChange::Backlog(sample) => {
                    let is_file = !sample.rows.is_empty();
                    let first_time =
                        is_file.then(|| self.find_first_time(source_id, sample, functions, now)).transpose()?;
                    progress.mark_reading(&sample.split.name, is_file, first_time.flatten());
                }
                SplitChange::CaughtUp(split) => progress.mark_caught_up(&split.name),
                SplitChange::Idle(split) if self.settings.idle.is_some() => progress.mark_idle(&split.name),
                SplitChange::Finished(split) if is_in_order => progress.finish_split(&split.name),
                SplitChange::Idle(_) | SplitChange::Finished(_) => {}
            },
            _ => {}
        }
        Ok(false)
    }

    /// Updates the sources that had nothing to read when `micro_batch` began.
    fn advance_caught_up_sources(&self, micro_batch: &MicroBatch, state: &mut GeneratorState) {
        let is_check_due = micro_batch.is_tick && state.next_idle_check.is_some_and(|time| time <= micro_batch.now);
        let is_tracked = self.inputs.tracking != SplitTracking::Untracked;
        for (index, source) in state.sources.iter_mut().enumerate().filter(|(_, source)| !source.has_ended) {
            let ids = if is_tracked { &self.inputs.sources[index..=index] } else { &self.inputs.sources[..] };
            let activities =
                || micro_batch.sources.iter().filter(|(id, _)| ids.contains(id)).map(|(_, activity)| *activity);
            if activities().any(|activity| activity == SourceActivity::Busy)
                || activities().all(|activity| activity == SourceActivity::Ended)
            {
                continue;
            }
            let timeout = self.settings.idle.filter(|_| is_check_due);
            let drifted = timeout.and_then(|timeout| {
                source.progress.check_idleness(timeout.micros(), micro_batch.now, state.started_at)
            });
            source.progress.deactivate();
            source.time = drifted.unwrap_or(source.time).max(source.progress.get_time());
            // Controls are rare by nature, so waiting for the next one would stop event time.
            source.is_idle |= drifted.is_some() || source.is_control;
        }
        if is_check_due {
            let interval = |timeout: Micros| timeout.clamp(1000, MAX_IDLE_CHECK_INTERVAL_MICROS);
            state.next_idle_check = self.settings.idle.map(|timeout| micro_batch.now + interval(timeout.micros()));
        }
    }

    #[cold]
    fn log_outlier(&self, time: Micros) {
        let (name, time) = (&self.get_node().name, format_timestamp(time));
        tracing::warn!("{name}: one record's time, {time}, is far ahead of the next, so event time ignores it");
    }

    fn advance(&self, micro_batch: &mut MicroBatch, functions: &mut dyn Functions) -> anyhow::Result<()> {
        let state = &mut *self.state.lock();
        let (out_of_order, max_jump) = (self.settings.out_of_order.micros(), self.settings.max_jump.micros());
        let (input_count, now) = (micro_batch.arena.count_inputs(), micro_batch.now);
        let Some(last_input) = input_count.checked_sub(1) else { return Ok(()) };
        let mut emitted = Vec::with_capacity(input_count as usize);
        if state.emitted.replace(state.watermark).is_none() {
            emitted.push((0, Signal::Watermark(state.watermark)));
        }
        let sources = self.inputs.sources.iter().filter(|_| self.inputs.tracking != SplitTracking::Untracked);
        let received = sources.flat_map(|&id| {
            micro_batch.get_signals(Some(id)).map(move |(input_index, signal)| (*input_index, id, signal))
        });
        let mut received: Vec<_> = received.filter(|(.., signal)| !matches!(signal, Signal::Watermark(_))).collect();
        received.sort_by_key(|(input_index, ..)| *input_index);
        let mut received = received.into_iter().peekable();
        // Returns the input of the next signal.
        let mut apply_signals_until = |until: u32, state: &mut GeneratorState, emitted: &mut Vec<_>| {
            while let Some((input_index, id, signal)) = received.next_if(|(input_index, ..)| *input_index <= until) {
                if self.apply_signal(id, signal, state, functions, now)? {
                    state.emit_watermark(input_index, out_of_order, emitted);
                }
            }
            anyhow::Ok(received.peek().map_or(u32::MAX, |(input_index, ..)| *input_index))
        };

        let outputs = &self.get_node().outputs;
        let batches: Vec<_> = micro_batch.ports.all(outputs).collect();
        let mut corrected_times = Vec::new();
        let (arena, mut next_signal_input) = (&micro_batch.arena, 0);
        for (batch, mut rows) in merge_runs(batches.iter().map(|batch| &batch.row_metadata[..])) {
            let row_metadata = &batches[batch].row_metadata;
            while let Some(row) = rows.next() {
                let (input_index, Some(mut time)) = (row_metadata[row].input_index, row_metadata[row].event_time())
                else {
                    continue;
                };
                if input_index >= next_signal_input {
                    next_signal_input = apply_signals_until(input_index, state, &mut emitted)?;
                }
                let split = arena.get_split(input_index);
                let source_index = state.find_source_index(&split.source);
                let source = &mut state.sources[source_index];
                source.progress.activate(split);
                if let Some(&later) = arena.repeated_times.get(&(input_index, time))
                    && source.progress.get_previous_time().is_some_and(|previous| previous >= time.midpoint(later))
                {
                    time = later;
                    corrected_times.push((batch, row, time));
                }
                if let Some(outlier) = source.progress.observe(time, max_jump, now) {
                    self.log_outlier(outlier);
                }
                (source.time, source.is_idle) = (source.progress.get_time(), false);
                if arena.repeated_times.is_empty() {
                    let following_rows = row_metadata[rows.clone()].iter().take_while(|metadata| {
                        metadata.input_index < next_signal_input
                            && arena.is_same_split(metadata.input_index, input_index)
                    });
                    rows.start +=
                        source.progress.observe_covered_times(following_rows.map_while(RowMetadata::event_time));
                }
                state.emit_watermark(input_index, out_of_order, &mut emitted);
            }
        }
        apply_signals_until(last_input, state, &mut emitted)?;
        self.advance_caught_up_sources(micro_batch, state);
        state.emit_watermark(last_input, out_of_order, &mut emitted);

        if !corrected_times.is_empty() {
            let indices =
                outputs.iter().flat_map(|&port| (0..micro_batch.ports.get(port).len()).map(move |index| (port, index)));
            let indices: Vec<_> = indices.collect();
            for (batch, row, time) in corrected_times {
                let (port, index) = indices[batch];
                Arc::make_mut(&mut micro_batch.ports.get_mut(port)[index]).row_metadata[row].time = time;
            }
        }
        micro_batch.arena.repeated_times.clear();
        micro_batch.add_signals(Some(self.id), emitted);
        Ok(())
    }
}

impl Operator for WatermarkGenerator {
    fn run(self: Arc<Self>, _: &mut MicroBatch, _: &mut dyn Functions) -> anyhow::Result<Next> {
        Next::at(&self.sequencer.clone(), move |micro_batch, functions| {
            self.advance(micro_batch, functions).map(|()| Next::Done)
        })
    }

    fn get_status(&self) -> OperatorStatus {
        // Its lock is held while it observes a micro-batch, and most jobs have no idle timeout.
        OperatorStatus {
            deadline: self.settings.idle.and_then(|_| self.state.lock().next_idle_check),
            ..OperatorStatus::default()
        }
    }

    fn save(self: Arc<Self>, snapshot: &mut Snapshot) {
        let state = &mut *self.state.lock();
        let ended_sources =
            state.sources.iter().filter(|source| source.has_ended).map(|source| source.name.clone()).collect();
        let store = |source: &mut SourceState| (source.name.clone(), (source.time, source.progress.create_stored()));
        let stored = StoredGenerator {
            watermark: state.watermark.time,
            sources: state.sources.iter_mut().map(store).collect(),
            ended_sources,
        };
        snapshot.save(&self.get_node().name, part::WATERMARK, pack(&stored));
    }
}
