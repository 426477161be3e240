//! One process of a cluster, from joining the consumer group to leaving it.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::Result;

use super::assignment::Assignment;
use super::group::Group;
use super::partition_task::StopMode;
use super::process::Process;
use crate::panic::catch_panic;
use crate::runtime::{CompiledJob, Outcome, ProcessContext, Report, RunOptions, StartRejected, WorkerPool};

/// The timeout for the last offset commit and for leaving the group, neither of which is needed for safety.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Member {
    process: Arc<Process>,
    assignment: Arc<Assignment>,
}

impl Member {
    /// Checks that this process may join the job's cluster, and creates the internal topics.
    pub fn new(
        compiled_job: &CompiledJob,
        options: &RunOptions,
        process_context: &ProcessContext,
        workers: &Arc<WorkerPool>,
    ) -> Result<Self> {
        let process = Process::new(compiled_job, options, process_context, workers).map_err(StartRejected)?;
        process.topics.create(
            &process.topology.internal_topics,
            process.metadata.partitions,
            &process_context.create_connector_context(&compiled_job.job.name),
        )?;
        let process = Arc::new(process);
        Ok(Self { assignment: Arc::new(Assignment::new(process.clone())), process })
    }

    /// Runs the assigned partitions until it is stopped or one of them fails permanently.
    pub fn run(&self) -> Result<Outcome> {
        let process = &self.process;
        let consumer = Group::join(
            process,
            &self.assignment,
            &process.process_context.create_connector_context(&process.topology.compiled_job.job.name),
        )?;
        let (has_left, leaving) = std::sync::mpsc::channel();
        let group_process = process.clone();
        std::thread::Builder::new().name("group".into()).spawn(move || {
            let poll_group = || {
                Group::poll_until_leaving(consumer);
                Ok(())
            };
            catch_panic("the consumer group's thread", poll_group).unwrap_or_else(|error| group_process.fail(error));
            has_left.send(())
        })?;
        process.wait_until_stopping();
        self.assignment.stop_tasks(&self.assignment.list_partitions(), StopMode::Drain);
        process.is_leaving.store(true, SeqCst);
        _ = leaving.recv_timeout(LEAVE_TIMEOUT);
        process.take_failure().map_or(Ok(Outcome::Stopped), Err)
    }

    /// Starts draining its partitions and leaving the group.
    pub fn stop(&self) {
        self.process.stop();
    }

    /// Whether it has joined the group, with or without partitions.
    pub fn has_joined(&self) -> bool {
        self.assignment.has_joined()
    }

    /// The sum of the metrics of its current and past partitions.
    pub fn report(&self) -> Report {
        let (tasks, finished_metrics) = (self.assignment.list_tasks(), self.process.finished_metrics.lock());
        let mut total = finished_metrics.clone();
        tasks.iter().filter_map(|task| task.pipeline()).for_each(|pipeline| total.add(&Report::new(&pipeline, 0.0)));
        total.into_report(&self.process.topology.compiled_job.job.name, self.process.started_at.elapsed().as_secs_f64())
    }
}
