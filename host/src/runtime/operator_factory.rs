//! Creates the operators of a plan, and restores their state from a checkpoint.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::Waker;

use anyhow::Context;
use tokio_util::sync::DropGuard;

use super::batch_sizer::MAX_ROWS;
use super::restore::{CollectionUpgrade, RestorePlan};
use super::source_selector::{SourceHandle, SourceSelector};
use super::{CompiledJob, lookup_driver};
use crate::checkpoint::{CheckpointStorage, OperatorSnapshot, part};
use crate::config::tables::Delivery;
use crate::connectors::api::context::ConnectorContext;
use crate::connectors::api::lookup::settings::Order;
use crate::execution::backlog::Backlog;
use crate::execution::keyed::executor::KeyedExecutor;
use crate::execution::micro_batch::MicroBatch;
use crate::execution::operator::{Now, Operator};
use crate::execution::watermark::gate::WatermarkGate;
use crate::execution::watermark::generator::{SplitTracking, WatermarkGenerator, WatermarkInputs};
use crate::functions::api::Functions;
use crate::index::{NodeId, OperatorIndex, StageIndex, StepIndex};
use crate::metrics::counters::Stats;
use crate::operators::bounded_convert::BoundedConvert;
use crate::operators::convert::Convert;
use crate::operators::feedback::controls::Feedback;
use crate::operators::feedback::eventual::Eventual;
use crate::operators::lookup::Lookup;
use crate::operators::lookup::ordered::OrderedResults;
use crate::operators::registry::create_keyed_operator;
use crate::operators::sink::{OpenedSink, Sink};
use crate::operators::source::Source;
use crate::operators::window::top::TopRows;
use crate::plan::{Kind, Node, Plan, Schedule, Stage, Step};
use crate::state::backend::StateUpgrade;
use crate::state::context::StateContext;

/// How many times the batch size a step may emit, or fire timers, in one micro-batch.
const MAX_EXPANSION: usize = 4;

pub(super) struct OperatorFactory<'a> {
    pub compiled_job: &'a CompiledJob,
    pub restore_plan: &'a RestorePlan,
    pub context: &'a ConnectorContext,
    pub stats: &'a Arc<Stats>,
    pub now: &'a Now,
    pub waker: &'a Waker,
    /// `--batch-size`.
    pub batch_size: Option<usize>,
}

/// The parts of a pipeline whose restoring can fail because the job has changed.
pub(super) struct RestoredState {
    plan: Arc<Plan>,
    schedule: Arc<Schedule>,
    pub keyed_stages: BTreeMap<StageIndex, Arc<KeyedExecutor>>,
    backlogs: BTreeMap<StepIndex, Arc<Backlog>>,
}

/// The operators of a pipeline, in the order in which a micro-batch runs them.
#[derive(Default)]
pub(super) struct Operators {
    pub all: Vec<Arc<dyn Operator>>,
    /// For each of `all`, the node that its time is attributed to.
    pub owners: Vec<NodeId>,
    pub watermark_generators: BTreeMap<NodeId, Arc<WatermarkGenerator>>,
    /// By the first node of their stage.
    pub watermark_gates: BTreeMap<NodeId, Arc<WatermarkGate>>,
    /// Those whose waiting records hold event time back. Empty unless records wait outside the order of signals.
    pub buffering: Vec<Arc<dyn Operator>>,
    pub sinks: Vec<Arc<Sink>>,
    pub lookups: Vec<Arc<Lookup>>,
    /// Those that are not in a stage.
    pub by_node: BTreeMap<NodeId, Arc<dyn Operator>>,
    /// Dropping these cancels the lookups' calls.
    pub lookup_drivers: parking_lot::Mutex<Vec<DropGuard>>,
}

impl Operators {
    pub fn is_node_full(&self, id: NodeId) -> bool {
        self.all.iter().zip(&self.owners).any(|(operator, &owner)| owner == id && operator.get_status().is_full)
    }

    pub fn find_lookup(&self, id: NodeId) -> Option<&Arc<Lookup>> {
        self.lookups.iter().find(|lookup| lookup.id == id)
    }
}

impl OperatorFactory<'_> {
    fn get_saved_node(&self, node: &Node) -> Option<&OperatorSnapshot> {
        self.restore_plan.resumed.get(&node.name)
    }

    /// Returns a context that reports outages as those of node `id`.
    pub fn create_node_context(&self, id: NodeId) -> ConnectorContext {
        ConnectorContext {
            outage_reporter: self.stats.create_outage_reporter(id, self.now.clone()),
            ..self.context.clone()
        }
    }

    fn is_ordered_lookup(&self, id: NodeId) -> bool {
        self.compiled_job.lookups.get(&id).is_some_and(|lookup| lookup.settings.order == Order::Ordered)
    }

    /// Restores keyed state and deferred records. This modifies nothing.
    pub fn restore_state(
        &self,
        storage: Option<&dyn CheckpointStorage>,
        state_context: &StateContext,
        shard_count: usize,
    ) -> anyhow::Result<RestoredState> {
        let plan = Arc::new(self.compiled_job.plan.clone());
        let schedule = Arc::new(Schedule::new(&plan, &|id| self.is_ordered_lookup(id)));
        let (backlogs, keyed_stages) =
            (self.restore_backlogs(&plan, &schedule)?, self.restore_keyed_stages(storage, state_context, shard_count)?);
        Ok(RestoredState { plan, schedule, keyed_stages, backlogs })
    }

    fn restore_backlogs(
        &self,
        plan: &Arc<Plan>,
        schedule: &Arc<Schedule>,
    ) -> anyhow::Result<BTreeMap<StepIndex, Arc<Backlog>>> {
        let (mut backlogs, mut without_backlog) = (BTreeMap::new(), BTreeMap::from_iter(&self.restore_plan.resumed));
        for (index, step) in schedule.steps.iter_enumerated() {
            let owner = match *step {
                Step::LookupResults(id) => id,
                Step::Stage(stage) => match &plan.stages[stage] {
                    Stage::Keyed(keyed_stage) if keyed_stage.is_timed => keyed_stage.nodes[0],
                    &Stage::Single(id) if matches!(&plan.nodes[id].kind, Kind::Convert(convert) if convert.function.is_some()) => {
                        id
                    }
                    _ => continue,
                },
            };
            without_backlog.remove(&plan.nodes[owner].name);
            let get_saved_node = |name: &str| self.restore_plan.resumed.get(name);
            let backlog = Backlog::restore(plan, schedule, index, owner, &get_saved_node, self.waker.clone())?;
            backlogs.insert(index, Arc::new(backlog));
        }
        without_backlog.into_iter().try_for_each(|(name, saved)| Backlog::check_unused(name, saved))?;
        Ok(backlogs)
    }

    fn restore_keyed_stages(
        &self,
        storage: Option<&dyn CheckpointStorage>,
        state_context: &StateContext,
        shard_count: usize,
    ) -> anyhow::Result<BTreeMap<StageIndex, Arc<KeyedExecutor>>> {
        let plan = &self.compiled_job.plan;
        let max_firings = self.batch_size.unwrap_or(MAX_ROWS).saturating_mul(MAX_EXPANSION).max(1);
        let mut keyed_stages = Vec::new();
        let mut restore_targets = foldhash::HashMap::default();
        for (stage_index, stage) in plan.stages.iter_enumerated() {
            let Stage::Keyed(keyed_stage) = stage else { continue };
            for (operator, node) in keyed_stage.nodes.iter().map(|&id| &plan.nodes[id]).enumerate() {
                let Some(saved) = self.get_saved_node(node).filter(|saved| saved.retained_count > 0) else { continue };
                let current = &self.restore_plan.manifest.nodes[&node.name];
                if let Some((from, to)) = saved.state_format.as_ref().zip(current.state_format.as_ref()) {
                    let id = keyed_stage.nodes[operator];
                    let upgrade = self.restore_plan.create_state_upgrade(self.compiled_job, id, from, to)?;
                    let settings = self.compiled_job.job.checkpoint.as_ref();
                    let migration =
                        settings.and_then(|settings| settings.migrate.get(&node.name).cloned()).unwrap_or_default();
                    let collections = matches!(node.kind, Kind::Process(_))
                        .then(|| CollectionUpgrade::new(&saved.collections, &current.collections, &migration));
                    restore_targets.insert(node.name.as_str(), (keyed_stages.len(), operator, upgrade, collections));
                }
            }
            let create_operator = |index, id, node: &Node| {
                create_keyed_operator(index, id, node, self.get_saved_node(node), state_context)
            };
            let keyed = KeyedExecutor::new(
                plan,
                keyed_stage,
                shard_count,
                max_firings,
                &|node| self.get_saved_node(node),
                &create_operator,
                state_context,
            )?;
            keyed_stages.push((stage_index, keyed));
        }
        let now = (self.now)();
        if let Some(storage) = storage {
            self.restore_plan.manifest.read_keys(storage, &mut |node, entry| match restore_targets.get_mut(node) {
                Some((keyed_stage, operator, upgrade, collections)) => {
                    let converted =
                        collections.as_mut().map_or(Ok(Some(entry)), |upgrade| upgrade.convert_entry(entry));
                    let Some(entry) = converted.with_context(|| node.to_owned())? else { return Ok(()) };
                    let upgrade = upgrade.as_deref_mut().map(|upgrade| upgrade as &mut StateUpgrade);
                    keyed_stages[*keyed_stage].1.restore_entry(OperatorIndex::new(*operator), entry, upgrade, now)
                }
                None => Ok(()),
            })?;
        }
        keyed_stages
            .into_iter()
            .map(|(index, mut keyed_stage)| keyed_stage.finish_restore(now).map(|()| (index, Arc::new(keyed_stage))))
            .collect()
    }

    /// Tells each source's queue what the job needs from it. Call it before the sources start.
    pub fn create_selector(&self, restored: &RestoredState, sources: &[SourceHandle]) -> SourceSelector {
        let plan = &restored.plan;
        let timed_nodes = plan.nodes.iter_enumerated().filter_map(|(id, node)| Some((id, node.get_time_settings()?)));
        let timed_inputs: Vec<_> =
            timed_nodes.map(|(id, time)| (self.find_watermark_inputs(restored, id), time)).collect();
        for source in sources {
            let is_fed = |inputs: &WatermarkInputs| {
                inputs.tracking != SplitTracking::Untracked && inputs.sources.contains(&source.id)
            };
            let idle_timeouts =
                timed_inputs.iter().filter(|(inputs, _)| is_fed(inputs)).map(|(_, time)| time.settings.idle);
            idle_timeouts
                .max()
                .into_iter()
                .for_each(|timeout| source.queue.track_splits(timeout.map(|timeout| timeout.0)));
        }
        let selector = SourceSelector::new(plan, &restored.schedule, sources);
        for SourceHandle { id, queue, .. } in selector.list_merged_sources().map(|index| &sources[index]) {
            if let Kind::Source(settings) = &plan.nodes[*id].kind {
                let (source, now) = (Source::new(*id, &plan.nodes[*id], settings), self.now.clone());
                queue.set_decoder(Arc::new(move |raw_batch| source.decode_ahead(raw_batch, now())));
            }
        }
        selector
    }

    fn find_watermark_inputs(
        &self,
        RestoredState { plan, schedule, .. }: &RestoredState,
        timed_node: NodeId,
    ) -> WatermarkInputs {
        let mut upstream = BTreeSet::from([(schedule.node_steps[timed_node], timed_node)]);
        let mut unvisited = vec![timed_node];
        while let Some(id) = unvisited.pop() {
            let emitters = plan.nodes[id].inputs.iter().map(|&port| plan.ports[port].node);
            unvisited.extend(emitters.filter(|&emitter| upstream.insert((schedule.node_steps[emitter], emitter))));
        }
        let select = |is_selected: &dyn Fn(NodeId, &Node) -> bool| -> Vec<NodeId> {
            upstream.iter().map(|&(_, id)| id).filter(|&id| is_selected(id, &plan.nodes[id])).collect()
        };
        let tracking = match () {
            () if !select(&|_, node| node.get_properties().has_timers).is_empty() => SplitTracking::Untracked,
            () if !select(&|id, node| node.get_properties().buffers_records && !self.is_ordered_lookup(id))
                .is_empty() =>
            {
                SplitTracking::Delayed
            }
            () => SplitTracking::InOrder,
        };
        let sources = select(&|_, node| matches!(node.kind, Kind::Source(_)));
        let (plan, convert_steps) = (plan.clone(), select(&|_, node| matches!(node.kind, Kind::Convert(_))));
        let run_sample = move |source: NodeId, micro_batch: &mut MicroBatch, functions: &mut dyn Functions| {
            if let Kind::Source(settings) = &plan.nodes[source].kind {
                Arc::new(Source::new(source, &plan.nodes[source], settings)).run(micro_batch, functions)?;
            }
            let (ports, mut context) = micro_batch.split_context(functions);
            convert_steps.iter().try_for_each(|&step| Convert::new(&plan.nodes[step]).apply(ports, &mut context))
        };
        WatermarkInputs { sources, tracking, run_sample: Box::new(run_sample) }
    }

    /// Opens the sinks, and creates the operators that were not restored.
    pub fn create_operators(&self, restored: &RestoredState) -> anyhow::Result<Operators> {
        let RestoredState { plan, schedule, keyed_stages, backlogs } = restored;
        let (mut operators, mut deferring) = (Operators::default(), Vec::<Arc<dyn Operator>>::new());
        let mut unordered_buffers = BTreeSet::new();
        for (index, step) in schedule.steps.iter_enumerated() {
            let backlog = backlogs.get(&index);
            let first_operator = operators.all.len();
            match *step {
                Step::LookupResults(id) => {
                    let lookup = operators.find_lookup(id).cloned();
                    let request_count = backlogs.values().map(|backlog| backlog.count_lookup_requests(id)).sum();
                    let max_bytes = self.compiled_job.lookups[&id].settings.max_bytes.bytes();
                    let create = |(lookup, backlog)| OrderedResults::new(lookup, backlog, max_bytes, request_count);
                    operators
                        .all
                        .extend(lookup.zip(backlog.cloned()).map(|parts| Arc::new(create(parts)) as Arc<dyn Operator>));
                }
                Step::Stage(stage) => match &plan.stages[stage] {
                    Stage::Keyed(keyed_stage) => {
                        if let Some((backlog, throttle)) = backlog.cloned().zip(keyed_stages[&stage].throttle.clone()) {
                            // An ordered lookup matters too then, since what leaves it may be fed back to the stage.
                            let has_unordered_input =
                                keyed_stage.buffering_nodes.iter().any(|&id| !self.is_ordered_lookup(id));
                            unordered_buffers
                                .extend(keyed_stage.buffering_nodes.iter().copied().filter(|_| has_unordered_input));
                            let saved = self.get_saved_node(&plan.nodes[keyed_stage.nodes[0]]);
                            let gate = Arc::new(WatermarkGate::new(
                                plan,
                                keyed_stage,
                                has_unordered_input,
                                backlog,
                                throttle,
                                saved,
                                (self.now)(),
                            )?);
                            operators.watermark_gates.insert(keyed_stage.nodes[0], gate.clone());
                            operators.all.push(gate);
                        }
                        operators.all.push(keyed_stages[&stage].clone());
                        let (id, node) = (keyed_stage.nodes[0], &plan.nodes[keyed_stage.nodes[0]]);
                        let top_rows = TopRows::new(id, node, self.get_saved_node(node))?;
                        operators.all.extend(top_rows.map(|top_rows| Arc::new(top_rows) as Arc<dyn Operator>));
                    }
                    &Stage::Single(id) => {
                        let node = &plan.nodes[id];
                        let operator = self
                            .create_operator(id, node, backlog, &mut operators)
                            .with_context(|| node.name.clone())?;
                        operators.by_node.insert(id, operator.clone());
                        operators.all.push(operator);
                        if let Some(time) = node.get_time_settings() {
                            let (inputs, now) = (self.find_watermark_inputs(restored, id), (self.now)());
                            let generator = WatermarkGenerator::new(
                                plan,
                                id,
                                &time.settings,
                                inputs,
                                self.get_saved_node(node),
                                now,
                            )?;
                            let generator = Arc::new(generator);
                            operators.watermark_generators.insert(id, generator.clone());
                            operators.all.push(generator);
                        }
                    }
                },
            }
            let owner = match *step {
                Step::LookupResults(id) => id,
                Step::Stage(stage) => plan.stages[stage].get_nodes()[0],
            };
            operators.owners.resize(operators.all.len(), owner);
            deferring.extend(backlog.map(|_| operators.all[first_operator].clone()));
        }
        // A deferred record may yet reach one of the buffering operators.
        if !unordered_buffers.is_empty() {
            operators.buffering =
                unordered_buffers.iter().map(|id| operators.by_node[id].clone()).chain(deferring).collect();
        }
        Ok(operators)
    }

    fn create_operator(
        &self,
        id: NodeId,
        node: &Node,
        backlog: Option<&Arc<Backlog>>,
        operators: &mut Operators,
    ) -> anyhow::Result<Arc<dyn Operator>> {
        let (saved, stats) = (self.get_saved_node(node), self.stats.clone());
        Ok(match &node.kind {
            Kind::Source(source) => Arc::new(Source::new(id, node, source)),
            Kind::Convert(convert) => match convert.function.as_ref().zip(backlog) {
                Some((binding, backlog)) => {
                    let max_output_rows = self.batch_size.map_or(usize::MAX, |rows| rows.saturating_mul(MAX_EXPANSION));
                    Arc::new(BoundedConvert::new(node, binding, backlog.clone(), max_output_rows))
                }
                None => Arc::new(Convert::new(node)),
            },
            Kind::Feedback(feedback) if node.is_feedback(Delivery::Eventual) => {
                Arc::new(Eventual::new(id, Feedback::new(node, feedback), saved, stats, self.now.clone())?)
            }
            Kind::Feedback(feedback) => Arc::new(Feedback::new(node, feedback)),
            Kind::Sink(sink) => {
                let connector = &self.compiled_job.sinks[&id];
                let committable = self.restore_plan.manifest.nodes[&node.name]
                    .get_part(part::COMMITTABLE)
                    .unwrap_or_default()
                    .to_vec();
                let writer = connector.open(&committable, &sink.row_types, &self.create_node_context(id))?;
                let is_watched = self.compiled_job.plan.is_read(node.outputs[0]);
                let opened =
                    OpenedSink { settings: sink, protocol: connector.protocol(), writer, committable, is_watched };
                let sink = Sink::new(id, node, opened, saved, stats, self.waker.clone(), (self.now)())?;
                operators.sinks.push_mut(Arc::new(sink)).clone()
            }
            Kind::Lookup(_) => {
                let connector = &self.compiled_job.lookups[&id];
                let backend = connector.service.open(self.context)?;
                let lookup = Arc::new(Lookup::new(id, node, &connector.settings, saved, stats)?);
                let driver = lookup_driver::spawn(lookup.clone(), backend, self.now, self.waker, &self.context.io);
                operators.lookup_drivers.get_mut().push(driver);
                operators.lookups.push_mut(lookup).clone()
            }
            Kind::Process(_) | Kind::Window(_) | Kind::Deduplicate(_) | Kind::Join(_) => {
                unreachable!("a stateful step is always in a keyed stage")
            }
        })
    }
}
