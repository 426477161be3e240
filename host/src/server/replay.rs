//! Replays error records into a job, between two of its runs.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use super::api_error::conflict;
use super::job::{Job, Saved};
use super::jobs::Jobs;
use super::wire::{JobOperation, JobState, Replayed};
use crate::runtime::{RestoreMode, RunOptions, suspend_pipeline};

/// After this long the replay is stopped, and its undelivered records pass to the job's next run.
const REPLAY_TIMEOUT: Duration = Duration::from_secs(60);

impl Jobs {
    pub fn replay_errors(&self, name: &str, lines: String) -> anyhow::Result<Replayed> {
        let job = self.get(name)?;
        job.run_operation(Some(JobOperation::Replaying), |_| {
            let Saved { desired_state, rollback_document, pending_savepoint, .. } = job.saved();
            if rollback_document.is_some() || pending_savepoint.is_some() {
                return Err(conflict(format!("`{name}` has a rollback or a restore pending; resume it first")));
            }
            job.end(suspend_pipeline);
            let result = run_replay(&job, lines);
            if desired_state == JobState::Running && job.saved().desired_state == desired_state {
                job.start(job.launch_current().ok())?;
            }
            result
        })
    }
}

fn run_replay(job: &Job, lines: String) -> anyhow::Result<Replayed> {
    let line_count = lines.lines().filter(|line| !line.trim().is_empty()).count() as u64;
    let options = RunOptions { replay: Some(lines), ..job.create_run_options(RestoreMode::Continue) };
    let runner = job.launch_with_options(job.host.check(job.saved().current.document.clone())?, &options)?;
    let pipeline = &runner.pipeline.clone();
    job.begin_run(&runner);
    std::thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            (ended.recv_timeout(REPLAY_TIMEOUT) == Err(RecvTimeoutError::Timeout)).then(|| pipeline.stop())
        });
        job.run(runner)
    })?;
    let (plan, stats) = (&pipeline.compiled_job.plan, &pipeline.stats);
    let replay_ports = plan.ports.iter_enumerated().filter(|(_, port)| port.is_replay());
    let replayed: u64 = replay_ports.map(|(id, _)| stats.count_emitted_rows(id)).sum();
    let errors: u64 = plan.nodes.iter().map(|node| stats.count_emitted_rows(node.errors)).sum();
    tracing::info!("replayed {replayed} of {line_count} error records, which caused {errors} errors");
    Ok(Replayed { name: job.name.clone(), replayed, skipped: line_count.saturating_sub(replayed), errors })
}
