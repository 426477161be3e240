//! What all partition tasks of one process share: the topology, the cluster's metadata and the stop signal.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::{Condvar, Mutex};

use super::metadata::ClusterMetadata;
use super::metrics::MetricsTotal;
use super::topics::Topics;
use super::topology::Topology;
use crate::checkpoint::{ObjectStorage, parse_storage_url};
use crate::config::Diagnostics;
use crate::runtime::{CompiledJob, ProcessContext, RestoreMode, RunOptions, StartRejected, WorkerPool};

pub(super) struct Process {
    pub topology: Topology,
    pub metadata: ClusterMetadata,
    pub topics: Topics,
    pub bucket: ObjectStorage,
    /// The same for all processes that run this version of the job on this state.
    pub client_id: String,
    pub batch_size: Option<usize>,
    pub process_context: ProcessContext,
    pub workers: Arc<WorkerPool>,
    /// The metrics of pipelines that have ended.
    pub finished_metrics: Mutex<MetricsTotal>,
    /// All its partitions have ended.
    pub is_leaving: AtomicBool,
    pub started_at: Instant,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    is_stopping: bool,
    failure: Option<anyhow::Error>,
}

fn check_peers(members: &[String], own: &str, group: &str) -> Result<()> {
    let Some(other) = members.iter().find(|member| *member != own) else { return Ok(()) };
    Err(anyhow!(
        "the group `{group}` has a member that runs another version of the job, or has another `checkpoint.dir` \
         ({other}, and this is {own}). Stop all of those first; one that was killed counts until its session times out"
    ))
}

impl Process {
    pub fn new(
        compiled_job: &CompiledJob,
        options: &RunOptions,
        process_context: &ProcessContext,
        workers: &Arc<WorkerPool>,
    ) -> Result<Self> {
        ensure!(options.replay.is_none(), "a cluster cannot replay errors; write their payloads to its input again");
        ensure!(
            options.restore_mode == RestoreMode::Run,
            "to start a cluster over, stop it and give it another `checkpoint.dir`"
        );
        let url = options.state_dir.as_deref().and_then(parse_storage_url);
        let bucket =
            ObjectStorage::new(url.context("a cluster's checkpoints must be in a bucket")?, &process_context.io)?;
        bucket.check_conditional_writes()?;

        // The names of the internal topics depend on the metadata's id.
        let draft = Topology::new(compiled_job, "", Diagnostics::default())?;
        let topics = Topics::connect(&draft, &process_context.create_connector_context(&compiled_job.job.name))?;
        let client_id = |metadata: &ClusterMetadata| format!("eddy-{:.12}-{}", compiled_job.definition(), metadata.id);
        let check_admission = |metadata: &ClusterMetadata| {
            check_peers(&topics.list_members(&draft.group)?, &client_id(metadata), &draft.group)
        };
        let metadata = ClusterMetadata::new(&draft.group, topics.count_partitions()?, draft.is_keyed)?;
        let metadata = metadata.store_or_update(&bucket.open_checkpoint_storage(None), &check_admission)?;
        Ok(Self {
            topology: Topology::new(compiled_job, &metadata.id, Diagnostics::default())?,
            client_id: client_id(&metadata),
            batch_size: options.batch_size,
            process_context: process_context.clone(),
            workers: workers.clone(),
            started_at: Instant::now(),
            metadata,
            topics,
            bucket,
            finished_metrics: Mutex::default(),
            is_leaving: AtomicBool::new(false),
            state: Mutex::default(),
            changed: Condvar::new(),
        })
    }

    pub fn check_peers(&self, members: &[String]) -> Result<()> {
        Ok(check_peers(members, &self.client_id, &self.topology.group).map_err(StartRejected)?)
    }

    /// Stops the process if the topics' partition counts no longer match its state.
    pub fn check_partition_counts(&self) -> Result<()> {
        let counted = self.topics.check_partition_counts(self.metadata.is_keyed.then_some(self.metadata.partitions));
        counted.inspect_err(|error| self.fail(anyhow!("{error:#}")))
    }

    pub fn fail(&self, error: anyhow::Error) {
        let mut state = self.state.lock();
        state.failure.get_or_insert(error);
        state.is_stopping = true;
        self.changed.notify_all();
    }

    pub fn stop(&self) {
        self.state.lock().is_stopping = true;
        self.changed.notify_all();
    }

    pub fn is_stopping(&self) -> bool {
        self.state.lock().is_stopping
    }

    pub fn wait_until_stopping(&self) {
        self.changed.wait_while(&mut self.state.lock(), |state| !state.is_stopping);
    }

    pub fn take_failure(&self) -> Option<anyhow::Error> {
        self.state.lock().failure.take()
    }
}
