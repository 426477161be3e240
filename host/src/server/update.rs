//! Moves a job to another version, keeping its state.
//!
//! 1. While the old version runs, the new one is checked, and restored from the live checkpoint as a trial.
//! 2. The old version ends at a checkpoint, which becomes the automatic savepoint.
//! 3. The new version opens, and may rewrite the checkpoint as it does.
//! 4. The job's file names the new version, and only then does that take input.
//!
//! After a failure or a crash before step 4, that savepoint is reinstated for the old version. An update that goes
//! back to a savepoint does step 4 first, because it truncates files.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::api_error::{conflict, invalid};
use super::job::{Job, Saved};
use super::jobs::{Jobs, check_outputs};
use super::rollback::{advise_on_conflict, build_rollback_document};
use super::version::Version;
use super::wire::{JobOperation, JobState, RollbackRequest, Submission, Updated};
use crate::checkpoint::SavepointName;
use crate::runtime::{
    CompiledJob, DryRun, RestoreMode, RunOptions, SinkAheadOfInput, StartRejected, dry_run_restore, suspend_pipeline,
    trigger_checkpoint,
};

/// How long an update waits for a running job to catch up with a sink that returns.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(10);
const CATCH_UP_POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Default, serde::Deserialize, utoipa::IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub(super) struct UpdateOptions {
    /// Check everything, and change nothing.
    pub dry_run: bool,
    /// Delete the job's state, read all input again, and replace the files that it wrote.
    pub fresh: bool,
    /// Go back to the savepoint with this name, or at this absolute path.
    pub from_savepoint: Option<String>,
    /// Reject the request unless this is the job's current version.
    pub from_version: Option<u32>,
}

impl UpdateOptions {
    fn get_operation(&self) -> Option<JobOperation> {
        (!self.dry_run).then_some(JobOperation::Updating)
    }

    fn check_version(&self, job: &Job) -> anyhow::Result<()> {
        match (self.from_version, job.saved().current.number) {
            (Some(expected), actual) if expected != actual => {
                Err(conflict(format!("`{}` is now at version {actual}, not {expected}. Nothing was changed", job.name)))
            }
            _ => Ok(()),
        }
    }
}

impl Jobs {
    pub fn update(&self, name: &str, submission: Submission, options: UpdateOptions) -> anyhow::Result<Updated> {
        let (job, _using) = (self.get(name)?, self.plugin_use.read_recursive());
        let compiled_job = self.check(submission, Some(&job.saved().current))?;
        if compiled_job.document.root.child("name").is_some() && compiled_job.job.name != name {
            return Err(invalid(format!("this job is named `{}`, and not `{name}`", compiled_job.job.name)));
        }
        job.run_operation(options.get_operation(), |_| {
            options.check_version(&job)?;
            let Saved { current, previous, .. } = job.saved();
            let number = current.number.max(previous.map_or(0, |version| version.number)) + 1;
            let next = Version::new(number, &compiled_job);
            // Repeating an update must not lose the version that a rollback would return to.
            if current.changes(&next).is_empty() && !options.fresh && options.from_savepoint.is_none() {
                return Ok(describe_update(name, &current, &current));
            }
            self.replace(&job, next, compiled_job, options)
        })
    }

    pub fn rollback(
        &self,
        name: &str,
        request: RollbackRequest,
        mut options: UpdateOptions,
    ) -> anyhow::Result<Updated> {
        let (job, _using) = (self.get(name)?, self.plugin_use.read_recursive());
        job.run_operation(options.get_operation(), |_| {
            options.check_version(&job)?;
            let Saved { current, previous, update_count, .. } = job.saved();
            let previous = previous.ok_or_else(|| conflict(format!("`{name}` has no previous version")))?;
            if let Some(expected) = request.to_version.filter(|&expected| expected != previous.number) {
                let (current, previous) = (current.number, previous.number);
                return Err(conflict(format!(
                    "`{name}` is at version {current}, and a rollback returns to version {previous}, not {expected}"
                )));
            }
            if request.with_state {
                let name = SavepointName::for_update(update_count);
                if !job.open_savepoint_store().list_names()?.contains(&name) {
                    return Err(conflict(format!("`{}` has no savepoint from its last update", job.name)));
                }
                if options.from_savepoint.replace(name.to_string()).is_some() {
                    return Err(invalid("give either `with_state` or `from_savepoint`"));
                }
            }
            let compiled_job =
                self.host.check(build_rollback_document(&current.document, &previous.document, request)?)?;
            // The stored version has none of this rollback's settings, so that they apply once.
            let next = Version { document: previous.document.clone(), ..Version::new(previous.number, &compiled_job) };
            let uses_savepoint = options.from_savepoint.is_some();
            self.replace(&job, next, compiled_job, options)
                .map_err(|error| advise_on_conflict(error, previous.number, uses_savepoint))
        })
    }

    fn replace(
        &self,
        job: &Arc<Job>,
        next: Version,
        compiled_job: Arc<CompiledJob>,
        UpdateOptions { dry_run, fresh, from_savepoint, .. }: UpdateOptions,
    ) -> anyhow::Result<Updated> {
        let Saved { current, desired_state, .. } = job.saved();
        let (from_version, mut updated) = (current.number, describe_update(&job.name, &current, &next));
        if fresh && from_savepoint.is_some() {
            return Err(invalid("a fresh start cannot use a savepoint"));
        }
        check_outputs(self.list().iter(), &job.name, &next)?;
        // What rests in a node that is going away must first leave it.
        let is_leaving = |name: &&String| !next.holders.contains(name) && job.pipeline().is_some();
        let drained: Vec<_> = current.holders.iter().filter(is_leaving).cloned().collect();
        let restore_mode = if fresh { RestoreMode::Fresh } else { RestoreMode::Continue };
        let mut options = job.create_run_options(restore_mode);
        options.savepoint = from_savepoint.or(options.savepoint);
        let DryRun { notices, needs_drain } =
            check_restore(job, &compiled_job, &options, &drained).map_err(StartRejected)?;
        updated.notices.extend(notices.into_iter().filter(|_| options.savepoint.is_some()));
        if dry_run {
            return Ok(updated);
        }

        let next = Arc::new(next);
        let rollback_document =
            (compiled_job.document.root != next.document.root).then(|| compiled_job.document.clone());
        let switch = |saved: &mut Saved| {
            saved.previous = Some(std::mem::replace(&mut saved.current, next.clone()));
            (saved.last_run, saved.update_count) = (None, saved.update_count + 1);
        };
        let switch_before_start = |saved: &mut Saved| {
            switch(saved);
            saved.rollback_document = rollback_document;
        };
        let paused_at = job.end(|pipeline| {
            if drained.is_empty() && !needs_drain && !fresh {
                return suspend_pipeline(pipeline);
            }
            pipeline.stop();
            Instant::now()
        });
        // A fresh start is also the way to recover from a corrupt checkpoint.
        let savepoint = job.create_update_savepoint().or_else(|error| if fresh { Ok(()) } else { Err(error) });
        let started = match options.savepoint.filter(|_| savepoint.is_ok()) {
            Some(reference) => job.restart_from_savepoint(reference, switch_before_start),
            None if desired_state == JobState::Paused && !fresh => {
                savepoint.and_then(|()| job.save(switch_before_start))
            }
            None => savepoint.and_then(|()| job.save_and_start(job.launch(compiled_job, restore_mode)?, switch)),
        };
        let pause_ms = paused_at.map(|at| at.elapsed().as_secs_f64() * 1e3);
        if let Err(error) = started {
            tracing::warn!("version {} cannot start: {error:#}", next.number);
            job.reconcile_update_savepoints()?;
            if job.saved().desired_state == JobState::Running {
                job.start(job.launch_current().ok())?;
            }
            return Err(match Arc::ptr_eq(&job.saved().current, &next) {
                true => error.context(format!("version {} cannot start yet, and the server will retry", next.number)),
                false => error.context(format!("version {from_version} stays, since the new one cannot start")),
            });
        }
        job.reconcile_update_savepoints().unwrap_or_else(|error| tracing::warn!("{error:#}"));
        match job.saved().desired_state {
            JobState::Paused => tracing::info!("version {} will run when the job is resumed", next.number),
            _ => tracing::info!("version {} has replaced version {from_version}", next.number),
        }
        Ok(Updated { is_applied: true, pause_ms, ..updated })
    }
}

/// Makes a dry run of the restore of `job`'s current state into `compiled_job`.
fn check_restore(
    job: &Job,
    compiled_job: &CompiledJob,
    options: &RunOptions,
    drained_nodes: &[String],
) -> anyhow::Result<DryRun> {
    let deadline = Instant::now() + CATCH_UP_TIMEOUT;
    loop {
        // State that is only in memory so far must be checked too.
        let pipeline = job.pipeline().inspect(|pipeline| _ = trigger_checkpoint(pipeline));
        let result = dry_run_restore(compiled_job, options, drained_nodes, &job.get_process_context());
        let may_catch_up = pipeline.is_some() && options.savepoint.is_none() && Instant::now() < deadline;
        if !(may_catch_up && result.as_ref().is_err_and(|error| error.is::<SinkAheadOfInput>())) {
            return result;
        }
        std::thread::sleep(CATCH_UP_POLL_INTERVAL);
    }
}

/// The reply for an update that has not been applied.
fn describe_update(job_name: &str, current: &Version, next: &Version) -> Updated {
    Updated {
        name: job_name.to_owned(),
        from_version: current.number,
        version: next.number,
        changes: current.changes(next),
        is_applied: false,
        pause_ms: None,
        notices: Vec::new(),
    }
}
