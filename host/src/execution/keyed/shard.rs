//! Runs one shard's keys through a stage: chained inside the plugin where possible, and otherwise in supersteps.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use index_vec::IndexVec;

use super::bulk_timers::fire_timers_in_bulk;
use super::key_scheduler::{KeyScheduler, RowRange, find_next_timer};
use super::layout::StageLayout;
use super::operator::{KeyedOperator, KeyedOperatorFactory, list_state_backends};
use super::speculation::{ChainBackoff, SpeculationDepthEstimator};
use super::stage_batch::StageBatch;
use super::superstep::{Superstep, SuperstepMode};
use super::tap::{is_tapped, publish_superstep};
use crate::execution::micro_batch::OperatorContext;
use crate::execution::watermark::throttle::TimerActivity;
use crate::functions::api::TimerKind;
use crate::index::{OperatorIndex, PortId};
use crate::record::{Micros, RowMetadata};
use crate::state::backend::{BackendStatus, PendingTimers};

/// The process step of a chained loop.
const CHAIN_HEAD: OperatorIndex = OperatorIndex::from_raw_unchecked(0);

pub struct Shard {
    layout: Arc<StageLayout>,
    pub operators: IndexVec<OperatorIndex, Box<dyn KeyedOperator>>,
    scheduler: KeyScheduler,
    superstep: Superstep,
    depth_estimator: SpeculationDepthEstimator,
    chain_backoff: ChainBackoff,
}

impl Shard {
    pub fn new(layout: Arc<StageLayout>, create_operator: KeyedOperatorFactory) -> anyhow::Result<Self> {
        let operators = layout
            .operators
            .iter_enumerated()
            .map(|(index, operator)| create_operator(index, operator.id, &operator.node));
        let mode = if layout.is_speculative() { SuperstepMode::Speculative } else { SuperstepMode::Plain };
        Ok(Self {
            operators: operators.collect::<anyhow::Result<_>>()?,
            scheduler: KeyScheduler::new(layout.clone()),
            superstep: Superstep::new(layout.port_count, mode),
            depth_estimator: SpeculationDepthEstimator::INITIAL,
            chain_backoff: ChainBackoff::default(),
            layout,
        })
    }

    /// Expires and evicts state, and checks its quota.
    pub fn end_batch(&mut self, now: Micros) -> anyhow::Result<BackendStatus> {
        let mut backends = list_state_backends(&mut self.operators);
        backends.try_fold(BackendStatus::default(), |status, (_, backend)| Ok(status.merge(backend.end_batch(now)?)))
    }

    pub fn get_pending_timers(
        &mut self,
        firing_count: usize,
        stalled_at: Option<Micros>,
    ) -> anyhow::Result<PendingTimers> {
        list_state_backends(&mut self.operators).try_fold(PendingTimers::NONE, |pending, (_, backend)| {
            Ok(pending.merge(backend.get_pending_timers(firing_count, stalled_at)?))
        })
    }

    /// Processes the shard's rows, in one range for each version of the broadcast states.
    pub fn run(
        &mut self,
        shard_index: usize,
        stage_batch: &mut StageBatch,
        is_tick: bool,
        context: &mut OperatorContext,
    ) -> anyhow::Result<()> {
        let shard_rows = std::mem::take(&mut stage_batch.shard_rows[shard_index]);
        let (mut remaining_rows, mut version_index) = (&shard_rows[..], 0);
        let mut wall_time = is_tick.then_some(context.now);
        if self.layout.is_timed {
            self.superstep.watermark_advances = stage_batch.watermarks.advances.clone();
        }
        loop {
            let versions = &stage_batch.broadcast_versions;
            let start = versions.get(version_index).map(|version| version.sequence_number);
            while let Some(version) =
                versions.get(version_index).filter(|version| Some(version.sequence_number) == start)
            {
                self.operators[version.operator].set_broadcast_state(version.state.clone());
                version_index += 1;
            }
            let end = versions.get(version_index).map_or(u32::MAX, |version| version.sequence_number);
            let rows;
            (rows, remaining_rows) =
                remaining_rows.split_at(remaining_rows.partition_point(|row| row.sequence_number < end));
            let limit = stage_batch.get_firing_limit(end);
            let range = RowRange { rows, limit: &limit };
            self.scheduler.open_keys(range, wall_time.take(), &mut self.operators, context)?;
            self.run_chained(range, stage_batch, context)?;
            self.run_supersteps(range, stage_batch, context)?;
            if self.layout.has_bulk_timers {
                let Self { scheduler, operators, superstep, layout, .. } = self;
                fire_timers_in_bulk(scheduler, operators, superstep, stage_batch, context)?;
                if layout.stats.taps.is_on() {
                    publish_superstep(layout, operators, superstep, context)?;
                }
                self.route_outputs(stage_batch)?;
            }
            if end == u32::MAX {
                return Ok(());
            }
        }
    }

    /// Runs the loop inside its plugin, for as many rows as possible. The plugin aborts at any failure or limit. That
    /// superstep is then discarded, and its rows are left to [`Self::run_supersteps`], as are rows that a tap must show.
    fn run_chained(
        &mut self,
        range: RowRange,
        stage_batch: &mut StageBatch,
        context: &mut OperatorContext,
    ) -> anyhow::Result<()> {
        let layout = self.layout.clone();
        let Some(chain) = layout.chain.as_ref().filter(|_| !range.rows.is_empty()) else { return Ok(()) };
        if !self.chain_backoff.is_attempt_due() {
            return Ok(());
        }
        // A row from another loop has fewer rounds left, and a replayed row enters at the feedback node.
        let is_chainable = stage_batch.inputs.iter().all(|input| {
            input.operator == CHAIN_HEAD && input.batch.row_metadata.iter().all(|metadata| metadata.round == 0)
        });
        if !is_chainable || (layout.stats.taps.is_on() && is_tapped(&layout, &self.scheduler, context.now)) {
            return Ok(());
        }
        let unchained_mode = std::mem::replace(&mut self.superstep.mode, SuperstepMode::Chained);
        while self.scheduler.build_superstep(&mut self.superstep, range, None, &mut self.operators, stage_batch)? {
            let Some(control_count) = self.operators[CHAIN_HEAD].run_chained(chain, &mut self.superstep, context)?
            else {
                self.superstep.ports.clear();
                self.chain_backoff.record_failure();
                break;
            };
            self.scheduler.commit_valid_events(&mut self.superstep);
            self.operators[CHAIN_HEAD].commit(&mut self.superstep, context)?;
            layout.stats.count_rows(chain.control_port, control_count);
            layout.stats.nodes[chain.feedback_node].chained.fetch_add(self.superstep.events.len() as u64, Relaxed);
            self.route_outputs(stage_batch)?;
        }
        self.superstep.mode = unchained_mode;
        Ok(())
    }

    /// Runs supersteps until no key has an event.
    fn run_supersteps(
        &mut self,
        range: RowRange,
        stage_batch: &mut StageBatch,
        context: &mut OperatorContext,
    ) -> anyhow::Result<()> {
        loop {
            let Self { scheduler, superstep, operators, depth_estimator, layout, .. } = self;
            let depth = (superstep.mode == SuperstepMode::Speculative).then(|| depth_estimator.estimate_run_length());
            if !scheduler.build_superstep(superstep, range, depth, operators, stage_batch)? {
                return Ok(());
            }
            operators.iter_mut().try_for_each(|operator| operator.run(superstep, context))?;
            let (committed_row_count, interrupted_run_count) = scheduler.commit_valid_events(superstep);
            depth_estimator.record_superstep(committed_row_count, interrupted_run_count);
            operators.iter_mut().try_for_each(|operator| operator.commit(superstep, context))?;
            if layout.stats.taps.is_on() {
                publish_superstep(layout, operators, superstep, context)?;
            }
            self.record_firings(&mut stage_batch.timer_activity);
            self.route_outputs(stage_batch)?;
        }
    }

    fn record_firings(&mut self, activity: &mut TimerActivity) {
        let due_timers = self.superstep.due_timers.iter();
        for timer in due_timers.filter(|timer| timer.kind == TimerKind::EventTime && timer.time != Micros::MIN) {
            activity.firing_count += 1.0;
            let next_timer = find_next_timer(&mut self.operators, self.superstep.events[timer.event].key_index);
            if let Some((next_time, _)) = next_timer.filter(|&(time, _)| time > timer.time && time != Micros::MAX) {
                activity.repeat_count += 1.0;
                activity.repeat_interval_sum += next_time as f64 - timer.time as f64;
            }
        }
    }

    /// Queues the committed controls, moves the committed outputs to `stage_batch`, and empties the superstep's ports.
    fn route_outputs(&mut self, stage_batch: &mut StageBatch) -> anyhow::Result<()> {
        let Self { scheduler, superstep, layout, .. } = self;
        scheduler.queue_controls(superstep);
        for (output, port) in stage_batch.outputs.iter_mut().zip(&layout.output_ports) {
            for batch in superstep.ports.take(port.id) {
                let get_committed_rank = |metadata: &RowMetadata| {
                    let event = superstep.get_event(metadata);
                    event.is_committed.then_some(event.row_rank)
                };
                match port.is_read_outside {
                    true => output.add_batch(batch, get_committed_rank)?,
                    false => layout
                        .stats
                        .count_rows(port.id, batch.row_metadata.iter().filter_map(get_committed_rank).count()),
                }
            }
        }
        let edge_ports = layout.entry_edges.iter().chain(&layout.back_edges).map(|edge| edge.to);
        edge_ports.for_each(|port: PortId| drop(superstep.ports.take(port)));
        Ok(())
    }
}
