//! One job on the server. While it is meant to run it has a thread, which takes its checkpoints and restarts it after
//! a failure. Every command goes through [`Job::command`], so that they happen one at a time.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

use super::api_error::conflict;
use super::confine::ConfinedDisk;
use super::data_directory::write_private;
use super::history::History;
use super::host::Host;
use super::job_record::{JobRecord, JobRecordFile};
use super::logs::Log;
use super::version::Version;
use super::wire;
use super::wire::{Failure, JobOperation, JobState};
use crate::config::{Count, Document};
use crate::panic::catch_panic;
use crate::runtime::{
    CompiledJob, JobRunner, Outcome, Pipeline, ProcessContext, Report, RestoreMode, RunOptions, TapRequest,
    wait_for_logging_sources,
};

pub(super) const JOB_FILE: &str = "job.json";
const FIRST_DELAY: Duration = Duration::from_secs(1);
/// A run that has lasted this long was healthy, and the delays start over.
const MAX_RESTART_DELAY: Duration = Duration::from_secs(60);

/// All of a job that outlives the server, but for its checkpoints.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Saved {
    pub current: Arc<Version>,
    pub previous: Option<Arc<Version>>,
    /// Running, paused or finished.
    #[serde(rename = "wanted")]
    pub desired_state: JobState,
    pub last_run: Option<Report>,
    /// `current`'s document with the one-time settings of a rollback, until the job has started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollback_document: Option<Document>,
    /// The number of completed updates and rollbacks, which names the automatic savepoint of the last.
    #[serde(default)]
    pub update_count: u64,
    /// The savepoint that the job starts from, until it has started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending_savepoint: Option<String>,
}

pub(super) struct Job {
    pub name: String,
    pub dir: PathBuf,
    pub host: Arc<Host>,
    pub log: Log,
    pub history: Mutex<History>,
    /// Lock order: `record_file`, `record`, `state`.
    record: Mutex<JobRecord>,
    record_file: Mutex<JobRecordFile>,
    span: tracing::Span,
    /// Held during a command. False once the job takes no more.
    is_open: Mutex<bool>,
    state: Mutex<State>,
    ending: Condvar,
}

struct State {
    saved: Saved,
    thread: Option<JoinHandle<()>>,
    run: Option<(Arc<Pipeline>, Instant)>,
    is_ending: bool,
    /// It has run or failed since the server started.
    has_run: bool,
    restarts_at: Option<Instant>,
    operation: Option<JobOperation>,
    taps: Vec<TapRequest>,
}

/// A copy of what a job's status shows.
pub(super) struct RunSnapshot {
    pub saved: Saved,
    pub state: JobState,
    /// Of the current run or, if there is none, of the last.
    pub report: Option<Report>,
    pub record: JobRecord,
    pub operation: Option<JobOperation>,
    pub restart_delay: Option<Duration>,
}

impl Job {
    pub fn new(name: &str, dir: PathBuf, host: Arc<Host>, saved: Saved) -> Arc<Self> {
        let (record_file, record) = JobRecordFile::open(&dir, saved.last_run.as_ref());
        let state = State {
            saved,
            thread: None,
            run: None,
            is_ending: false,
            has_run: false,
            restarts_at: None,
            operation: None,
            taps: Vec::new(),
        };
        let log = Log::default();
        Arc::new(Self {
            name: name.to_owned(),
            dir,
            host,
            span: log.span(name),
            log,
            history: Mutex::default(),
            record: Mutex::new(record),
            record_file: Mutex::new(record_file),
            is_open: Mutex::new(true),
            state: Mutex::new(state),
            ending: Condvar::new(),
        })
    }

    /// Like [`Self::command`], and shows `operation` in the job's status meanwhile.
    pub fn run_operation<T>(
        &self,
        operation: Option<JobOperation>,
        command: impl FnOnce(&mut bool) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        self.command(|is_last| {
            self.state.lock().operation = operation;
            let result = command(is_last);
            self.state.lock().operation = None;
            if !*is_last {
                self.flush_record();
            }
            result
        })
    }

    /// Runs a command in its turn. If it sets the flag that it is given, no other follows.
    pub fn command<T>(&self, command: impl FnOnce(&mut bool) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let mut is_open = self.is_open.lock();
        if !*is_open {
            return Err(conflict(format!("`{}` has been removed, or the server is stopping", self.name)));
        }
        let mut is_last = false;
        let result = self.span.in_scope(|| command(&mut is_last));
        *is_open = !is_last;
        result
    }

    pub fn saved(&self) -> Saved {
        self.state.lock().saved.clone()
    }

    /// The change takes effect only once it is on disk. The job's thread must not be running, or be the caller.
    pub fn save(&self, change: impl FnOnce(&mut Saved)) -> anyhow::Result<()> {
        let mut saved = self.saved();
        change(&mut saved);
        write_private(&self.dir.join(JOB_FILE), &serde_json::to_vec(&saved)?)?;
        self.state.lock().saved = saved;
        Ok(())
    }

    pub fn state_dir(&self) -> PathBuf {
        self.dir.join("state")
    }

    pub fn get_process_context(&self) -> ProcessContext {
        let Host { process_context, confinement, .. } = &*self.host;
        let disk = ConfinedDisk {
            disk: process_context.disk.clone(),
            confinement: confinement.clone(),
            state: self.state_dir(),
        };
        ProcessContext { disk: Arc::new(disk), confinement: Some(confinement.clone()), ..process_context.clone() }
    }

    pub fn create_run_options(&self, restore_mode: RestoreMode) -> RunOptions {
        let savepoint = self.saved().pending_savepoint.filter(|_| restore_mode != RestoreMode::Fresh);
        RunOptions { state_dir: Some(self.state_dir()), restore_mode, savepoint, ..RunOptions::default() }
    }

    /// Restores the job and opens its sinks and sources. It takes no input until [`Self::start`].
    pub fn launch(&self, compiled_job: Arc<CompiledJob>, restore_mode: RestoreMode) -> anyhow::Result<JobRunner> {
        self.launch_with_options(compiled_job, &self.create_run_options(restore_mode))
    }

    pub fn launch_with_options(
        &self,
        compiled_job: Arc<CompiledJob>,
        options: &RunOptions,
    ) -> anyhow::Result<JobRunner> {
        let launch = JobRunner::new(compiled_job, options, &self.get_process_context(), &self.host.workers)?;
        launch.pipeline.memory_budget.set_limit(self.host.job_memory);
        Ok(launch)
    }

    pub fn launch_current(&self) -> anyhow::Result<JobRunner> {
        let Saved { current, desired_state, rollback_document, pending_savepoint, .. } = self.saved();
        let document = rollback_document.unwrap_or_else(|| current.document.clone());
        // The windows of a finished job have closed, so appended input may require it to start over.
        let restore_mode = if desired_state == JobState::Finished { RestoreMode::Run } else { RestoreMode::Continue };
        let runner = self.launch(self.host.check(document)?, restore_mode)?;
        if pending_savepoint.is_some() { self.save_launch(runner, |_| ()) } else { Ok(runner) }
    }

    /// Keeps the job running from now on, beginning with `launch` if there is one.
    pub fn start(self: &Arc<Self>, launch: Option<JobRunner>) -> anyhow::Result<()> {
        launch.iter().for_each(|launch| self.begin_run(launch));
        let job = self.clone();
        let thread =
            std::thread::Builder::new().name("job".into()).spawn(move || job.span.in_scope(|| job.keep(launch)))?;
        self.state.lock().thread = Some(thread);
        Ok(())
    }

    /// Saves that the job is to run, with any other change, and then lets it take input.
    pub fn save_and_start(self: &Arc<Self>, runner: JobRunner, change: impl FnOnce(&mut Saved)) -> anyhow::Result<()> {
        self.start(Some(self.save_launch(runner, change)?))
    }

    /// Saves that `runner` is to run, and has applied the one-time settings.
    fn save_launch(&self, runner: JobRunner, change: impl FnOnce(&mut Saved)) -> anyhow::Result<JobRunner> {
        let saved = self.save(|saved| {
            (saved.desired_state, saved.rollback_document, saved.pending_savepoint) = (JobState::Running, None, None);
            change(saved);
        });
        let Err(error) = saved else { return Ok(runner) };
        // Running is the one way to close its sources.
        runner.pipeline.fail(anyhow::anyhow!("it was not started"));
        _ = runner.run();
        Err(error)
    }

    /// Ends the job's thread. `end_run` is for its pipeline, if it has one.
    pub fn end<T>(&self, end_run: impl FnOnce(&Pipeline) -> T) -> Option<T> {
        let mut state = self.state.lock();
        state.is_ending = true;
        let (thread, run) = (state.thread.take(), state.run.clone());
        drop(state);
        self.ending.notify_all();
        let ended = run.map(|(pipeline, _)| end_run(&pipeline));
        thread.into_iter().for_each(|thread| _ = thread.join());
        let mut state = self.state.lock();
        (state.is_ending, state.restarts_at) = (false, None);
        ended
    }

    fn keep(&self, mut launch: Option<JobRunner>) {
        let mut delay = FIRST_DELAY;
        loop {
            let began = Instant::now();
            let result = catch_panic("the job's thread", || {
                let relaunch = || self.launch_current().inspect(|launch| self.begin_run(launch));
                self.run(launch.take().map_or_else(relaunch, Ok)?)
            });
            let Err(error) = result else { return };
            tracing::error!("{error:#}");
            if began.elapsed() > MAX_RESTART_DELAY {
                delay = FIRST_DELAY;
            }
            let version = self.saved().current.number;
            self.record.lock().failure = Some(Failure { at: wire::now(), cause: format!("{error:#}"), version });
            self.flush_record();
            let mut state = self.state.lock();
            (state.run, state.has_run, state.restarts_at) = (None, true, Some(Instant::now() + delay));
            self.ending.wait_while_for(&mut state, |state| !state.is_ending, delay);
            if state.is_ending {
                return;
            }
            (state.restarts_at, delay) = (None, MAX_RESTART_DELAY.min(2 * delay));
            drop(state);
            self.record.lock().restart_count += 1;
        }
    }

    pub fn begin_run(&self, launch: &JobRunner) {
        self.history.lock().begin_run();
        let mut state = self.state.lock();
        state.run = Some((launch.pipeline.clone(), Instant::now()));
        state.has_run = true;
        state.taps.retain(|request| launch.pipeline.observer.add_tap(request));
        // Whoever is ending the job found no pipeline to end.
        if state.is_ending {
            launch.pipeline.stop();
        }
    }

    pub fn run(&self, launch: JobRunner) -> anyhow::Result<()> {
        let (pipeline, began) = (launch.pipeline.clone(), Instant::now());
        let outcome = launch.run();
        wait_for_logging_sources(&pipeline);
        let mut report = Report::new(&pipeline, began.elapsed().as_secs_f64());
        report.outcome = Some(*outcome.as_ref().unwrap_or(&Outcome::Failed));
        let mut history = self.history.lock();
        history.sample(&pipeline);
        history.end_run();
        drop(history);
        let record_count = report.records;
        self.update_record();
        self.state.lock().saved.last_run = Some(report);
        let result = outcome.and_then(|outcome| {
            if outcome != Outcome::Finished {
                return Ok(());
            }
            tracing::info!("finished: {}", Count(record_count, "record"));
            self.flush_record();
            self.save(|saved| saved.desired_state = JobState::Finished)
        });
        self.state.lock().run = None;
        result
    }

    pub fn pipeline(&self) -> Option<Arc<Pipeline>> {
        self.state.lock().run.as_ref().map(|(pipeline, _)| pipeline.clone())
    }

    /// Taps the present run, and each later one before it takes any input.
    pub fn tap(&self, request: TapRequest) {
        let mut state = self.state.lock();
        state.taps.retain(|request| !request.reader.is_closed());
        if state.run.as_ref().is_none_or(|(pipeline, _)| pipeline.observer.add_tap(&request)) {
            state.taps.push(request);
        }
    }

    /// It has not yet either run or failed.
    pub fn is_first_starting(&self) -> bool {
        let state = self.state.lock();
        state.phase() == JobState::Starting && !state.has_run
    }

    pub fn take_run_snapshot(&self) -> RunSnapshot {
        let run = self.state.lock().run.clone();
        let live_report =
            run.map(|(pipeline, began)| (Report::new(&pipeline, began.elapsed().as_secs_f64()), pipeline));
        let record = self.update_record();
        let state = self.state.lock();
        let is_current =
            |pipeline: &Arc<Pipeline>| state.run.as_ref().is_some_and(|(run, _)| Arc::ptr_eq(run, pipeline));
        let live_report = live_report.filter(|(_, pipeline)| is_current(pipeline)).map(|(report, _)| report);
        RunSnapshot {
            saved: state.saved.clone(),
            state: state.phase(),
            report: live_report.or_else(|| state.saved.last_run.clone()),
            record,
            operation: state.operation,
            restart_delay: state.restarts_at.map(|time| time.saturating_duration_since(Instant::now())),
        }
    }

    /// Brings the record up to date with the current run, and returns a copy.
    fn update_record(&self) -> JobRecord {
        let mut record = self.record.lock();
        self.pipeline().into_iter().for_each(|pipeline| record.update_from_pipeline(&pipeline));
        record.clone()
    }

    /// The caller must be a command or the job's thread, so that the job is not removed meanwhile.
    pub fn flush_record(&self) {
        let mut file = self.record_file.lock();
        file.flush(self.update_record());
    }

    /// Stores the record every few seconds, unless a command is in progress.
    pub fn flush_record_if_due(&self) {
        if let Some(is_open) = self.is_open.try_lock()
            && *is_open
            && self.record_file.lock().is_flush_due()
        {
            self.span.in_scope(|| self.flush_record());
        }
    }
}

impl State {
    fn phase(&self) -> JobState {
        match self.saved.desired_state {
            JobState::Running if self.restarts_at.is_some() => JobState::Failed,
            JobState::Running if self.run.is_none() => JobState::Starting,
            desired_state => desired_state,
        }
    }
}
