//! A job's savepoints: those that users create, and the automatic one of its last update.

use std::sync::Arc;

use anyhow::Context;

use super::api_error::{conflict, invalid};
use super::job::{Job, Saved};
use super::jobs::Jobs;
use super::wire::{JobOperation, JobState, Restored};
use crate::checkpoint::{SavepointName, StorageRoot};
use crate::runtime::{
    RestoreMode, RunOptions, SavepointError, SavepointInfo, SavepointStore, StartRejected, dry_run_restore,
    suspend_pipeline, trigger_checkpoint,
};

const MAX_SAVEPOINTS: usize = 1000;

impl Jobs {
    pub fn list_savepoints(&self, job_name: &str) -> anyhow::Result<Vec<SavepointInfo>> {
        self.get(job_name)?.open_savepoint_store().list()
    }

    pub fn create_savepoint(&self, job_name: &str, name: &str) -> anyhow::Result<SavepointInfo> {
        let (job, name) = (self.get(job_name)?, SavepointName::parse_unreserved(name).map_err(invalid)?);
        job.command(|_| {
            let store = job.open_savepoint_store();
            if store.list_names()?.len() >= MAX_SAVEPOINTS {
                return Err(conflict(format!("a job may have at most {MAX_SAVEPOINTS} savepoints")));
            }
            _ = job.pipeline().and_then(|pipeline| trigger_checkpoint(&pipeline));
            let info = store.create(&name, (job.host.process_context.now)())?;
            tracing::info!("created the savepoint `{name}`");
            Ok(info)
        })
    }

    pub fn delete_savepoint(&self, job_name: &str, name: &str) -> anyhow::Result<()> {
        let (job, name) = (self.get(job_name)?, name.parse::<SavepointName>().map_err(invalid)?);
        job.command(|_| {
            if job.saved().pending_savepoint.as_deref() == Some(name.as_str()) {
                return Err(conflict(format!("`{job_name}` goes back to the savepoint `{name}` when it next starts")));
            }
            job.open_savepoint_store().delete(&name).inspect(|()| tracing::info!("deleted the savepoint `{name}`"))
        })
    }

    /// Returns the job's current version to a savepoint. A paused job does so when it is resumed.
    pub fn restore_savepoint(&self, job_name: &str, name: &str, is_dry_run: bool) -> anyhow::Result<Restored> {
        let (job, name) = (self.get(job_name)?, name.parse::<SavepointName>().map_err(invalid)?);
        job.run_operation((!is_dry_run).then_some(JobOperation::Restoring), |_| {
            let compiled_job = self.host.check(job.saved().current.document.clone())?;
            let options =
                RunOptions { savepoint: Some(name.to_string()), ..job.create_run_options(RestoreMode::Continue) };
            let notices = dry_run_restore(&compiled_job, &options, &[], &job.get_process_context())
                .map_err(StartRejected)?
                .notices;
            if !is_dry_run {
                job.end(suspend_pipeline);
                let started = job.restart_from_savepoint(name.to_string(), |saved| saved.rollback_document = None);
                started
                    .inspect_err(|_| _ = (job.saved().desired_state == JobState::Running).then(|| job.start(None)))?;
            }
            Ok(Restored { name: job.name.clone(), savepoint: name.to_string(), is_applied: !is_dry_run, notices })
        })
    }
}

impl Job {
    pub fn open_savepoint_store(&self) -> SavepointStore {
        SavepointStore::new(StorageRoot::Directory(self.host.process_context.disk.clone(), self.state_dir()))
    }

    /// Starts the ended job from a savepoint, with `change` applied to its record. After an error it is not running.
    ///
    /// Opening the sinks truncates files, which cannot be undone. So the request is saved first, and after a crash or a
    /// failure each start repeats it until one succeeds. Only a rejected start, which modifies nothing, reverts it.
    pub fn restart_from_savepoint(
        self: &Arc<Self>,
        reference: String,
        change: impl FnOnce(&mut Saved),
    ) -> anyhow::Result<()> {
        let original = self.saved();
        let is_paused = original.desired_state == JobState::Paused;
        let requested = self.save(|saved| {
            change(saved);
            saved.pending_savepoint = Some(reference);
            saved.desired_state = if is_paused { JobState::Paused } else { JobState::Running };
        });
        match requested.and_then(|()| (!is_paused).then(|| self.launch_current()).transpose()) {
            Ok(runner) => runner.map_or(Ok(()), |runner| self.start(Some(runner))),
            Err(error) if error.is::<StartRejected>() => self.save(|saved| *saved = original).and(Err(error)),
            Err(error) => Err(error),
        }
    }

    /// Creates the savepoint of the update that is beginning, unless the job has no checkpoint.
    pub fn create_update_savepoint(&self) -> anyhow::Result<()> {
        let name = SavepointName::for_update(self.saved().update_count + 1);
        match self.open_savepoint_store().create(&name, (self.host.process_context.now)()) {
            Err(error) if matches!(error.downcast_ref(), Some(SavepointError::NoCheckpoint(_))) => Ok(()),
            created => created.map(drop),
        }
    }

    /// Reinstates the savepoint of an update that has not completed, in which case the job must not be running. Then
    /// deletes every automatic savepoint except that of the last completed update.
    pub fn reconcile_update_savepoints(&self) -> anyhow::Result<()> {
        let (store, Saved { update_count, pending_savepoint, .. }) = (self.open_savepoint_store(), self.saved());
        for name in store.list_names()? {
            let Some(number) = name.get_update_number() else { continue };
            if number > update_count && store.read_info(&name)?.checkpoint.is_some() {
                store.reinstate(&name).context("cannot restore the checkpoint from before an update")?;
            }
            if number != update_count && pending_savepoint.as_deref() != Some(name.as_str()) {
                store.delete(&name)?;
            }
        }
        Ok(())
    }
}
