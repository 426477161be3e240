//! The workers' interface to a pipeline.
//!
//! A task is a micro-batch and its position among the operators. A task that must wait at a sequencer is parked, and its
//! worker takes another.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::{Outcome, Pipeline, PipelineState};
use crate::execution::micro_batch::{Completion, MicroBatch, Next, Sequencer};
use crate::functions::wasm::PluginInstances;
use crate::record::Micros;
use crate::runtime::batch_observer::find_unhandled_error;
use crate::runtime::batch_scheduler::{Decision, OperatorPoll};
use crate::runtime::compiled_job::CompiledJob;

pub struct Task {
    micro_batch: MicroBatch,
    next_operator: usize,
    next: Next,
    /// The time that workers have spent on it.
    pub busy_micros: Micros,
}

impl Task {
    /// The index of the operator that its next step runs. It is past the last operator for the completion.
    pub(in crate::runtime) fn get_operator_index(&self) -> usize {
        self.next_operator - usize::from(!matches!(self.next, Next::Done))
    }

    fn is_runnable(&self) -> bool {
        !matches!(&self.next, Next::At(sequencer, _) if !sequencer.is_turn_of(&self.micro_batch))
    }
}

impl Pipeline {
    /// Returns the oldest runnable parked task, or else a new one. The error is the time at which to call again even
    /// if the pipeline is not woken.
    pub fn take_next_task(&self) -> Result<Task, Option<Micros>> {
        let state = &mut *self.state.lock();
        if state.has_failed() {
            return Err(None);
        }
        let runnable_tasks = state.parked_tasks.iter().enumerate().filter(|(_, task)| task.is_runnable());
        if let Some((index, _)) = runnable_tasks.min_by_key(|(_, task)| task.micro_batch.number) {
            self.parked_count.fetch_sub(1, SeqCst);
            return Ok(state.parked_tasks.swap_remove(index));
        }
        let micro_batch = self.start_batch(state)?;
        Ok(Task { micro_batch, next_operator: 0, next: Next::Done, busy_micros: 0 })
    }

    fn start_batch(&self, state: &mut PipelineState) -> Result<MicroBatch, Option<Micros>> {
        if state.is_paused || state.status.outcome.is_some() || !state.scheduler.has_capacity() {
            return Err(None);
        }
        let (now, poll) = ((self.now)(), OperatorPoll::new(&self.operators));
        if poll.any(|status| status.needs_checkpoint) && !state.status.is_checkpoint_requested {
            state.status.is_checkpoint_requested = true;
            self.status_changed.notify_all();
        }
        if poll.any(|status| status.has_unsaved_changes) {
            self.clear_quiescence(state);
        }
        let is_stopping = state.status.stop_requested_at.is_some();
        match state.scheduler.schedule_batch(&self.operators, &poll, &self.sources, is_stopping, now) {
            Decision::Start(micro_batch) => {
                state.is_dirty = true;
                self.clear_quiescence(state);
                Ok(micro_batch)
            }
            Decision::Wait(deadline) => Err(deadline),
            Decision::Drained { has_closed_windows, deadline } => {
                if self.operators.all.iter().filter(|operator| operator.flush()).count() > 0 {
                    // The flushed batches may need a checkpoint.
                    self.worker_waker.wake_by_ref();
                } else if !poll.any(|status| status.is_delivering) {
                    state.status.outcome = Some(if has_closed_windows { Outcome::Finished } else { Outcome::Stopped });
                    self.status_changed.notify_all();
                }
                Err(deadline)
            }
            Decision::Fail(error) => {
                self.record_failure(state, error);
                Err(None)
            }
        }
    }

    /// Runs one step of `task`. Returns `None` if the task was parked, has completed or has failed the job.
    pub fn step_task(&self, mut task: Task, functions: &mut PluginInstances) -> Option<Task> {
        if !task.is_runnable() {
            let mut state = self.state.lock();
            state.parked_tasks.push(task);
            self.parked_count.fetch_add(1, SeqCst);
            return None;
        }
        let next = match std::mem::replace(&mut task.next, Next::Done) {
            Next::At(sequencer, _) if Arc::ptr_eq(&sequencer, &self.completion_sequencer) => {
                self.complete_task(task).unwrap_or_else(|error| self.fail(error));
                return None;
            }
            Next::At(sequencer, continuation) => {
                task.next = continuation(&mut task.micro_batch, functions).map_err(|error| self.fail(error)).ok()?;
                sequencer.advance();
                return Some(self.swap_for_waiting_task(&sequencer, task));
            }
            Next::Then(continuation) => continuation(&mut task.micro_batch, functions),
            Next::Done => {
                task.next_operator += 1;
                match self.operators.all.get(task.next_operator - 1) {
                    Some(operator) => operator.clone().run(&mut task.micro_batch, functions),
                    None => Next::at(&self.completion_sequencer, |_, _| Ok(Next::Done)),
                }
            }
        };
        task.next = next.map_err(|error| self.fail(error)).ok()?;
        Some(task)
    }

    pub(in crate::runtime) fn record_step_time(&self, operator_index: usize, step_micros: Micros) {
        if let Some(&node) = self.operators.owners.get(operator_index).filter(|_| step_micros > 0) {
            self.stats.nodes[node].busy_micros.fetch_add(step_micros as u64, Relaxed);
        }
    }

    /// A sequencer at which tasks wait is the job's bottleneck, as with one hot key. Its worker therefore continues with
    /// the next task that waits there, and parks `task` for other workers.
    fn swap_for_waiting_task(&self, sequencer: &Arc<Sequencer>, mut task: Task) -> Task {
        if self.parked_count.load(SeqCst) > 0 {
            let is_next = |parked: &&mut Task| {
                matches!(&parked.next, Next::At(awaited, _) if Arc::ptr_eq(awaited, sequencer)) && parked.is_runnable()
            };
            if let Some(waiting_task) = self.state.lock().parked_tasks.iter_mut().find(is_next) {
                std::mem::swap(waiting_task, &mut task);
            }
            self.worker_waker.wake_by_ref();
        }
        task
    }

    fn complete_task(&self, Task { mut micro_batch, busy_micros, .. }: Task) -> anyhow::Result<()> {
        let byte_count = micro_batch.get_byte_count();
        micro_batch.restore_emitted_rows();
        let unhandled_error = find_unhandled_error(&self.compiled_job.plan, &micro_batch);
        let failed_input = unhandled_error.as_ref().map_or(u32::MAX, |(input_index, _)| *input_index);
        self.observer.observe_batch(&micro_batch, failed_input);
        self.completed_batch_count.fetch_add(1, Relaxed);
        let in_flight_bytes = byte_count + self.state.lock().scheduler.backlog_bytes;
        self.memory_budget.set_state_bytes(self.stats.get_state_memory_bytes() + in_flight_bytes as u64)?;
        micro_batch.complete(&Completion { now: (self.now)(), failed_input })?;
        if let Some((_, error)) = unhandled_error {
            return Err(error);
        }
        let mut state = self.state.lock();
        state.scheduler.record_completion(micro_batch.input_count, busy_micros, byte_count);
        if state.is_paused && state.scheduler.is_idle() {
            self.status_changed.notify_all();
        }
        drop(state);
        self.completion_sequencer.advance();
        if self.parked_count.load(SeqCst) > 0 {
            self.worker_waker.wake_by_ref();
        }
        Ok(())
    }

    /// Returns instances of the job's plugins, for [`Self::return_instances`] after use.
    pub fn borrow_instances(&self) -> PluginInstances {
        let CompiledJob { plugins, job, .. } = &*self.compiled_job;
        let create_instances =
            || PluginInstances::new(plugins, job.limits).with_memory_budget(self.memory_budget.clone());
        self.idle_instances.lock().pop().unwrap_or_else(create_instances)
    }

    pub fn return_instances(&self, mut instances: PluginInstances) {
        for (node, duration) in instances.take_call_times() {
            self.stats.nodes[node].plugin_nanos.fetch_add(duration.as_nanos() as u64, Relaxed);
        }
        self.idle_instances.lock().push(instances);
    }
}
