//! Takes a micro-batch through the shards of a keyed stage, and saves and restores their state.

use std::sync::Arc;

use index_vec::IndexVec;
use parking_lot::Mutex;

use super::broadcast::BroadcastStates;
use super::layout::{StageLayout, StageNode, get_shard_index};
use super::operator::{InputPreparer, KeyedOperatorFactory, list_state_backends};
use super::shard::Shard;
use super::stage_batch::{StageBatch, StageInput};
use crate::checkpoint::{CompactionPhase, Entry, OperatorSnapshot, Snapshot, part};
use crate::execution::error_record::Errors;
use crate::execution::key_time::assign_keys_and_times;
use crate::execution::micro_batch::{MicroBatch, Next, Sequencer};
use crate::execution::operator::{Operator, OperatorStatus};
use crate::execution::projected_keys::assign_keys_from_projection;
use crate::execution::watermark::throttle::TimerThrottle;
use crate::formats::Format;
use crate::functions::api::Functions;
use crate::index::OperatorIndex;
use crate::plan::{KeyTimeFields, KeyedStage, Node, Plan};
use crate::record::{Batch, Micros};
use crate::state::backend::{BackendStatus, StateUpgrade};
use crate::state::context::StateContext;

const MIN_PARALLEL_SAVE_BYTES: usize = 256 << 10;

pub struct KeyedExecutor {
    layout: Arc<StageLayout>,
    broadcast_states: Option<(Arc<Sequencer>, Mutex<BroadcastStates>)>,
    /// For a stage with timers or windows. It is shared with the stage's watermark gate.
    pub throttle: Option<Arc<TimerThrottle>>,
    shards: Vec<(Arc<Sequencer>, Mutex<Shard>)>,
    input_preparers: IndexVec<OperatorIndex, Option<Arc<dyn InputPreparer>>>,
    /// Stored outside the shards, whose locks are held while plugins run.
    statuses: Mutex<Vec<BackendStatus>>,
    max_change_bytes: usize,
}

impl KeyedExecutor {
    /// `get_saved_node` returns what the checkpoint holds for a node.
    pub fn new<'a>(
        plan: &Plan,
        keyed_stage: &KeyedStage,
        shard_count: usize,
        max_firings: usize,
        get_saved_node: &dyn Fn(&Node) -> Option<&'a OperatorSnapshot>,
        create_operator: KeyedOperatorFactory,
        context: &StateContext,
    ) -> anyhow::Result<Self> {
        let layout = Arc::new(StageLayout::new(plan, keyed_stage, context));
        let broadcast_states =
            (!layout.broadcasts.is_empty()).then(|| BroadcastStates::new(&layout, get_saved_node)).transpose()?;
        let create_shard = |_| Ok((Arc::default(), Mutex::new(Shard::new(layout.clone(), create_operator)?)));
        let shards: Vec<_> = (0..shard_count).map(create_shard).collect::<anyhow::Result<_>>()?;
        let input_preparers =
            shards[0].1.lock().operators.iter().map(|operator| operator.get_input_preparer()).collect();
        Ok(Self {
            broadcast_states: broadcast_states.map(|states| (Arc::default(), Mutex::new(states))),
            throttle: layout.is_timed.then(|| Arc::new(layout.create_throttle(shard_count, max_firings))),
            statuses: Mutex::new(vec![BackendStatus::default(); shard_count]),
            max_change_bytes: context.max_change_bytes,
            shards,
            input_preparers,
            layout,
        })
    }

    /// Restores one checkpoint entry. `upgrade` converts its state from the stored type.
    pub fn restore_entry(
        &mut self,
        operator: OperatorIndex,
        entry: Entry,
        upgrade: Option<&mut StateUpgrade>,
        now: Micros,
    ) -> anyhow::Result<()> {
        let hash = self.layout.hash_key(entry.key);
        let index = get_shard_index(hash, self.shards.len());
        let backend = self.shards[index].1.get_mut().operators[operator].get_state_backend();
        backend.map_or(Ok(()), |backend| backend.restore_entry(entry, upgrade, now))
    }

    /// Updates the gauges and checks the quota, after all keys have been restored.
    pub fn finish_restore(&mut self, now: Micros) -> anyhow::Result<()> {
        for (index, (_, shard)) in self.shards.iter().enumerate() {
            let mut shard = shard.lock();
            list_state_backends(&mut shard.operators).try_for_each(|(_, backend)| backend.finish_restore())?;
            self.end_batch(index, &mut shard, None, now)?;
        }
        Ok(())
    }

    /// Expires and evicts a shard's state, and tells the scheduler and the throttle when its timers are due.
    fn end_batch(
        &self,
        index: usize,
        shard: &mut Shard,
        stalled_at: Option<Micros>,
        now: Micros,
    ) -> anyhow::Result<()> {
        let status = shard.end_batch(now)?;
        self.statuses.lock()[index] = status;
        if let Some(throttle) = &self.throttle {
            throttle
                .set_pending_timers(index, shard.get_pending_timers(throttle.get_max_firings_per_shard(), stalled_at)?);
        }
        Ok(())
    }

    /// Assigns keys to the stage's input rows, and partitions them into shards.
    fn create_stage_batch(
        &self,
        micro_batch: &mut MicroBatch,
        functions: &mut dyn Functions,
    ) -> anyhow::Result<StageBatch> {
        let watermarks = std::mem::take(&mut micro_batch.stage_watermarks);
        let (ports, mut context) = micro_batch.split_context(functions);
        let mut inputs = Vec::new();
        // A tap shows each record's event.
        let may_group_rows = self.layout.operators.len() == 1
            && !self.layout.stats.taps.is_on()
            && self.layout.entry_edges.iter().map(|edge| ports.get(edge.from).len()).sum::<usize>() == 1;
        for edge in &self.layout.entry_edges {
            let node = &self.layout.operators[edge.operator].node;
            let mut errors = Errors::default();
            for (index, batch) in ports.get(edge.from).iter().enumerate() {
                let projection = edge.input_index.and_then(|index| node.get_type_of_input(index));
                let is_input_type = |(format, _): &(Format, _)| matches!(format, Format::Typed(projected) if Some(projected) == projection);
                let can_project = |batch: &Batch| {
                    node.get_trigger().is_none() && batch.projection.as_ref().is_some_and(is_input_type)
                };
                let batch = match edge.input_index.and_then(|index| node.get_key_of_input(index)) {
                    Some(key)
                        if can_project(batch)
                            && let Some(keyed) = assign_keys_from_projection(key, batch, context.arena) =>
                    {
                        keyed.into()
                    }
                    Some(key) => {
                        let key_time_fields = KeyTimeFields { key: Some(key.clone()), time: None };
                        assign_keys_and_times(&key_time_fields, projection, (index, batch), &mut context, &mut errors)?
                            .into()
                    }
                    None => batch.clone(),
                };
                let batch = match &self.input_preparers[edge.operator] {
                    Some(preparer) => {
                        preparer.prepare_rows(&batch, &mut context, may_group_rows.then_some(&watermarks))?.into()
                    }
                    None => batch,
                };
                let is_projected = can_project(&batch);
                inputs.push(StageInput { operator: edge.operator, port: edge.to, batch, is_projected });
            }
            if let Some(name) = edge.input_index.and_then(|index| node.get_name_of_input(index)) {
                errors.set_handler(name);
            }
            errors.emit(node, context.arena, ports);
        }
        Ok(StageBatch::new(&self.layout, inputs, watermarks, self.shards.len(), context.arena))
    }

    fn save_shard(&self, index: usize, compaction: CompactionPhase) -> Snapshot {
        let mut snapshot = Snapshot::new(compaction);
        for (operator, backend) in list_state_backends(&mut self.shards[index].1.lock().operators) {
            let name = &self.layout.operators[operator].node.name;
            if let Err(error) = backend.save(name, &mut snapshot) {
                snapshot.set_error(error.context(name.clone()));
            }
        }
        snapshot
    }

    fn run_shard(self: Arc<Self>, index: usize, mut stage_batch: StageBatch) -> anyhow::Result<Next> {
        Next::at(&self.shards[index].0.clone(), move |micro_batch, functions| {
            let mut shard = self.shards[index].1.lock();
            let is_tick = micro_batch.is_tick;
            shard.run(index, &mut stage_batch, is_tick, &mut micro_batch.split_context(functions).1)?;
            self.end_batch(index, &mut shard, stage_batch.watermarks.stalled_at, micro_batch.now)?;
            drop(shard);
            if index + 1 < self.shards.len() {
                return self.run_shard(index + 1, stage_batch);
            }
            if let Some(throttle) = &self.throttle {
                let output_bytes = stage_batch.outputs.iter().map(|output| output.byte_count).sum();
                throttle.end_batch(&stage_batch.watermarks, stage_batch.timer_activity, output_bytes);
            }
            Ok(Next::Then(Box::new(move |micro_batch, _| {
                stage_batch.emit_outputs(&self.layout, micro_batch);
                Ok(Next::Done)
            })))
        })
    }
}

impl Operator for KeyedExecutor {
    fn run(self: Arc<Self>, micro_batch: &mut MicroBatch, functions: &mut dyn Functions) -> anyhow::Result<Next> {
        let mut stage_batch = self.create_stage_batch(micro_batch, functions)?;
        let Some((sequencer, _)) = &self.broadcast_states else { return self.run_shard(0, stage_batch) };
        Next::at(&sequencer.clone(), move |micro_batch, functions| {
            if let Some((_, states)) = &self.broadcast_states {
                states.lock().apply_controls(&self.layout, &mut stage_batch, micro_batch, functions)?;
            }
            self.run_shard(0, stage_batch)
        })
    }

    fn get_status(&self) -> OperatorStatus {
        let statuses = self.statuses.lock();
        let change_bytes = statuses.iter().map(|status| status.change_bytes).sum::<usize>();
        OperatorStatus {
            deadline: statuses.iter().filter_map(|status| status.deadline).min(),
            needs_checkpoint: change_bytes > self.max_change_bytes,
            is_full: change_bytes / 2 > self.max_change_bytes,
            ..OperatorStatus::default()
        }
    }

    fn save(self: Arc<Self>, snapshot: &mut Snapshot) {
        if let Some((_, states)) = &self.broadcast_states {
            states.lock().save(&self.layout, snapshot);
        }
        for (operator, StageNode { node, .. }) in self.layout.operators.iter_enumerated() {
            let shards = self.shards.iter().map(|(_, shard)| shard.lock());
            if let Some(closed) = shards.filter_map(|shard| shard.operators[operator].get_closed_until()).max() {
                snapshot.save(&node.name, part::CLOSED_UNTIL, crate::record::pack(&closed));
            }
        }
        let (executor, compaction, statuses) = (&*self, snapshot.compaction, self.statuses.lock().clone());
        std::thread::scope(|scope| {
            // The job is paused, so shards with many changes use the workers' cores.
            let spawn_thread = |index: usize| {
                let is_large = index > 0 && statuses[index].change_bytes >= MIN_PARALLEL_SAVE_BYTES;
                let save = move || executor.save_shard(index, compaction);
                is_large.then(|| std::thread::Builder::new().spawn_scoped(scope, save).ok()).flatten()
            };
            let threads: Vec<_> = (0..self.shards.len()).map(spawn_thread).collect();
            for (index, thread) in threads.into_iter().enumerate() {
                snapshot.append_keyed_state(match thread {
                    Some(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                    None => self.save_shard(index, compaction),
                });
            }
        });
        self.statuses.lock().iter_mut().for_each(|status| status.change_bytes = 0);
    }
}
