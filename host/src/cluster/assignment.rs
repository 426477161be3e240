//! The partitions that the consumer group has assigned to this process, each with its task.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;
use parking_lot::Mutex;

use super::partition_task::{PartitionTask, StopMode};
use super::process::Process;
use crate::connectors::kafka::partition::Partition;

pub(super) struct Assignment {
    process: Arc<Process>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    tasks: BTreeMap<i32, Arc<PartitionTask>>,
    has_joined: bool,
}

impl Assignment {
    pub fn new(process: Arc<Process>) -> Self {
        Self { process, state: Mutex::default() }
    }

    pub fn has_joined(&self) -> bool {
        self.state.lock().has_joined
    }

    pub fn list_partitions(&self) -> Vec<i32> {
        self.state.lock().tasks.keys().copied().collect()
    }

    pub fn list_tasks(&self) -> Vec<Arc<PartitionTask>> {
        self.state.lock().tasks.values().cloned().collect()
    }

    pub fn collect_offsets(&self) -> BTreeMap<Partition, i64> {
        self.list_tasks().iter().flat_map(|task| task.offsets.lock().clone()).collect()
    }

    pub fn start_tasks(&self, numbers: &[i32]) -> Result<()> {
        let mut state = self.state.lock();
        // Checked under the lock, so that a stop lists every task that has started.
        if self.process.is_stopping() {
            return Ok(());
        }
        self.divide_lookup_limits(state.tasks.len() + numbers.len());
        for &number in numbers {
            state.tasks.insert(number, PartitionTask::spawn(number, self.process.clone())?);
        }
        if !std::mem::replace(&mut state.has_joined, true) || !numbers.is_empty() {
            self.log_partitions(&state);
        }
        Ok(())
    }

    /// Stops the tasks of these partitions concurrently, and waits for them.
    pub fn stop_tasks(&self, numbers: &[i32], stop_mode: StopMode) {
        let state = self.state.lock();
        let tasks: Vec<_> = numbers.iter().filter_map(|number| state.tasks.get(number).cloned()).collect();
        drop(state);
        std::thread::scope(|scope| tasks.iter().for_each(|task| _ = scope.spawn(move || task.stop(stop_mode))));
    }

    pub fn remove_tasks(&self, numbers: &[i32]) {
        let mut state = self.state.lock();
        state.tasks.retain(|number, _| !numbers.contains(number));
        self.divide_lookup_limits(state.tasks.len());
        if !self.process.is_stopping() {
            self.log_partitions(&state);
        }
    }

    fn log_partitions(&self, state: &State) {
        tracing::info!("holding the partitions {:?} in `{}`", state.tasks.keys(), self.process.topology.group);
    }

    fn divide_lookup_limits(&self, partition_count: usize) {
        let lookups = self.process.topology.compiled_job.lookups.values();
        lookups.for_each(|lookup| lookup.settings.pipeline_count.store(partition_count.max(1), SeqCst));
    }
}
