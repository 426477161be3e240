//! One running instance of a plan. It owns no thread: workers take tasks from it and step them.
//!
//! This file is the interface of the job's owner and of the checkpoint coordinator. A checkpoint pauses new micro-batches
//! until those in flight have completed, which needs no IO.

mod tasks;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::task::Waker;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

pub use self::tasks::Task;
use super::batch_observer::BatchObserver;
use super::batch_scheduler::BatchScheduler;
use super::compiled_job::CompiledJob;
use super::operator_factory::Operators;
use super::source_selector::SourceHandle;
use super::totals::{NodeCounts, RestoredTotals};
use crate::checkpoint::Snapshot;
use crate::execution::micro_batch::Sequencer;
use crate::execution::operator::Now;
use crate::functions::wasm::{MemoryBudget, PluginInstances};
use crate::metrics::counters::Stats;
use crate::operators::lookup::Lookup;
use crate::operators::sink::Sink;
use crate::record::Micros;

/// Bounds a wait on the condition variable, so that `Micros::MAX` can stand for no deadline.
const MAX_WAIT_MICROS: Micros = 1 << 32;

pub struct Pipeline {
    pub compiled_job: Arc<CompiledJob>,
    pub stats: Arc<Stats>,
    pub now: Now,
    pub memory_budget: Arc<MemoryBudget>,
    pub observer: BatchObserver,
    pub(super) operators: Operators,
    pub(super) sources: Vec<SourceHandle>,
    pub(super) started_at: Micros,
    restored_totals: RestoredTotals,
    state: Mutex<PipelineState>,
    status_changed: Condvar,
    worker_waker: Waker,
    completion_sequencer: Arc<Sequencer>,
    /// The length of `parked_tasks`, readable without the lock.
    parked_count: AtomicUsize,
    idle_instances: Mutex<Vec<PluginInstances>>,
    completed_batch_count: AtomicU64,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Finished,
    Stopped,
    Failed,
}

/// What the checkpoint coordinator acts on.
#[derive(Clone, Copy, Default)]
pub struct RunStatus {
    /// Set when the job has drained or been suspended, or at its first failure.
    pub outcome: Option<Outcome>,
    pub stop_requested_at: Option<Micros>,
    /// It is paused permanently, and keeps its buffered records for the next run.
    pub is_suspended: bool,
    pub is_checkpoint_requested: bool,
    /// Nothing has changed since the last checkpoint, so periodic checkpoints are skipped.
    pub is_quiescent: bool,
}

struct PipelineState {
    scheduler: BatchScheduler,
    parked_tasks: Vec<Task>,
    status: RunStatus,
    is_paused: bool,
    /// A micro-batch has started since the last snapshot.
    is_dirty: bool,
    failure: Option<anyhow::Error>,
}

impl PipelineState {
    fn has_failed(&self) -> bool {
        self.status.outcome == Some(Outcome::Failed)
    }
}

impl Pipeline {
    pub(super) fn new(
        compiled_job: Arc<CompiledJob>,
        operators: Operators,
        sources: Vec<SourceHandle>,
        scheduler: BatchScheduler,
        stats: Arc<Stats>,
        now: Now,
        worker_waker: Waker,
    ) -> Self {
        let state = PipelineState {
            scheduler,
            parked_tasks: Vec::new(),
            status: RunStatus::default(),
            is_paused: false,
            is_dirty: false,
            failure: None,
        };
        Self {
            observer: BatchObserver::new(compiled_job.clone(), stats.clone()),
            compiled_job,
            stats,
            started_at: now(),
            restored_totals: RestoredTotals::default(),
            now,
            memory_budget: Arc::default(),
            operators,
            sources,
            state: Mutex::new(state),
            status_changed: Condvar::new(),
            worker_waker,
            completion_sequencer: Arc::default(),
            parked_count: AtomicUsize::new(0),
            idle_instances: Mutex::default(),
            completed_batch_count: AtomicU64::new(0),
        }
    }

    pub(super) fn with_restored_totals(self, restored_totals: RestoredTotals) -> Self {
        Self { restored_totals, ..self }
    }

    pub fn get_sinks(&self) -> &[Arc<Sink>] {
        &self.operators.sinks
    }

    pub fn get_lookups(&self) -> &[Arc<Lookup>] {
        &self.operators.lookups
    }

    /// Each node's counts over all runs, by name.
    pub fn get_totals(&self) -> BTreeMap<String, NodeCounts> {
        self.restored_totals.add_run(&self.compiled_job.plan, &self.stats, &self.operators)
    }

    pub fn get_status(&self) -> RunStatus {
        self.state.lock().status
    }

    /// Blocks until the job has an outcome, or the time reaches the deadline for its current status.
    pub(super) fn wait_for_deadline(&self, get_deadline: impl Fn(&RunStatus) -> Micros) -> RunStatus {
        let mut state = self.state.lock();
        loop {
            let remaining_micros = get_deadline(&state.status).saturating_sub((self.now)());
            if state.status.outcome.is_some() || remaining_micros <= 0 {
                return state.status;
            }
            self.status_changed
                .wait_for(&mut state, Duration::from_micros(remaining_micros.min(MAX_WAIT_MICROS) as u64));
        }
    }

    fn update_state(&self, update: impl FnOnce(&mut PipelineState)) {
        update(&mut self.state.lock());
        self.status_changed.notify_all();
    }

    /// Ends the job with `error`. No checkpoint follows, because a micro-batch may have been partly applied.
    pub fn fail(&self, error: anyhow::Error) {
        self.record_failure(&mut self.state.lock(), error);
    }

    fn record_failure(&self, state: &mut PipelineState, error: anyhow::Error) {
        if !state.has_failed() {
            (state.status.outcome, state.failure) = (Some(Outcome::Failed), Some(error));
        }
        self.status_changed.notify_all();
    }

    pub fn take_failure(&self) -> Option<anyhow::Error> {
        self.state.lock().failure.take()
    }

    /// Asks the job to stop reading, drain and take a final checkpoint.
    pub fn stop(&self) {
        self.update_state(|state| _ = state.status.stop_requested_at.get_or_insert((self.now)()));
        self.sources.iter().for_each(SourceHandle::stop);
        self.worker_waker.wake_by_ref();
    }

    /// Whether the job has failed, or `limits.stop_time` has expired.
    pub fn is_overdue(&self) -> bool {
        let (status, stop_timeout) = (self.get_status(), self.compiled_job.job.limits.stop_time.micros());
        status.outcome == Some(Outcome::Failed)
            || status.stop_requested_at.is_some_and(|requested_at| (self.now)() > requested_at + stop_timeout)
    }

    /// Starts no more micro-batches in this run.
    pub(super) fn begin_suspension(&self) {
        self.update_state(|state| (state.status.is_suspended, state.is_paused) = (true, true));
    }

    /// Ends a suspended run, so that the coordinator takes its final checkpoint.
    pub(super) fn end_suspension(&self) {
        self.update_state(|state| _ = state.status.outcome.get_or_insert(Outcome::Stopped));
    }

    pub(super) fn request_checkpoint(&self) {
        self.update_state(|state| state.status.is_checkpoint_requested = true);
    }

    /// Most metrics change only when this does.
    pub fn count_completed_batches(&self) -> u64 {
        self.completed_batch_count.load(Relaxed)
    }

    pub(super) fn has_batches_in_flight(&self) -> bool {
        !self.state.lock().scheduler.is_idle()
    }

    pub fn is_delivering(&self) -> bool {
        self.operators.all.iter().any(|operator| operator.get_status().is_delivering)
    }

    pub(super) fn has_unsaved_changes(&self) -> bool {
        self.is_changed(&self.state.lock())
    }

    fn is_changed(&self, state: &PipelineState) -> bool {
        state.is_dirty || self.operators.all.iter().any(|operator| operator.get_status().has_unsaved_changes)
    }

    /// Sets and returns [`RunStatus::is_quiescent`]. The next change clears it.
    pub(super) fn update_quiescence(&self) -> bool {
        let mut state = self.state.lock();
        state.status.is_quiescent = !self.is_changed(&state);
        state.status.is_quiescent
    }

    fn clear_quiescence(&self, state: &mut PipelineState) {
        if std::mem::take(&mut state.status.is_quiescent) {
            self.status_changed.notify_all();
        }
    }

    /// Starts no micro-batch until [`Self::unpause`].
    pub fn pause(&self) {
        self.state.lock().is_paused = true;
    }

    pub fn unpause(&self) {
        self.update_state(|state| state.is_paused = state.status.is_suspended);
        self.worker_waker.wake_by_ref();
    }

    /// Waits up to `timeout` for the in-flight micro-batches of a paused pipeline, and then writes source offsets and
    /// operator state to `snapshot`. Returns false after a timeout, or if the job has failed.
    pub fn take_snapshot(&self, snapshot: &mut Snapshot, timeout: Duration) -> bool {
        let mut state = self.state.lock();
        self.status_changed.wait_while_for(
            &mut state,
            |state| !state.scheduler.is_idle() && !state.has_failed(),
            timeout,
        );
        if !state.scheduler.is_idle() || state.has_failed() {
            return false;
        }
        (state.is_dirty, state.status.is_checkpoint_requested) = (false, false);
        self.sources.iter().for_each(|source| source.save(snapshot));
        self.operators.all.iter().for_each(|operator| operator.clone().save(snapshot));
        self.restored_totals.save(&self.compiled_job.plan, &self.stats, &self.operators, snapshot);
        true
    }

    /// The amount of bounded input that has been read, and its total.
    pub fn get_progress(&self) -> Option<(u64, u64)> {
        let source_progress = self.sources.iter().filter_map(|source| source.queue.get_progress());
        source_progress.reduce(|left, right| (left.0 + right.0, left.1 + right.1))
    }
}
