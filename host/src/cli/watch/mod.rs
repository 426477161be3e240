//! `--watch`: runs the same command in a child process, and again after each change to its files.
//!
//! The watcher builds the plugins itself, so that stopping a run never leaves a compiler behind.

mod file_set;

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

pub(super) use self::file_set::WatchedFiles;
use self::file_set::{FileVersions, find_changed_file};
use super::engine::Engine;
use super::job_file::JobArgs;
use super::{usage_error, watch_session};

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(25);
/// With very many files, the interval grows to this multiple of a scan's duration.
const POLL_INTERVAL_PER_SCAN: u32 = 5;
/// Files that keep changing delay the next run by at most this long.
const MAX_DEBOUNCE_DELAY: Duration = Duration::from_secs(1);

/// In the watcher, this returns only on an error. In its child it returns at once, so that the command runs.
pub(super) fn supervise(args: &JobArgs, list_files: &dyn Fn(&JobArgs) -> WatchedFiles) -> Result<()> {
    if let Some(session_id) = watch_session::get_session_id() {
        watch_session::exit_with_watcher(&session_id);
        return Ok(());
    }
    if !args.job.is_file() {
        return Err(usage_error(anyhow!("cannot watch the job {}: it is not a regular file", args.job.display())));
    }
    let runner = Arc::new(Mutex::new(ChildRunner::new()?));
    let (engine, interrupted_runner) = (Engine::start(Some(1))?, runner.clone());
    engine.on_signal(move || {
        // It stays locked, so that no further run starts.
        let mut runner = interrupted_runner.lock();
        runner.stop_child();
        std::process::exit(0);
    })?;
    loop {
        let (files, versions, build_result) = build_plugins(&|| list_files(args));
        match build_result {
            Ok(()) => runner.lock().spawn_child()?,
            Err(error) => {
                tracing::error!("{error:#}");
                log_waiting();
            }
        }
        let changed_path = wait_for_change(&files, &versions, &runner);
        tracing::info!("{} has changed; running again", changed_path.display());
        runner.lock().stop_child();
    }
}

fn log_waiting() {
    tracing::info!("waiting for changes; Ctrl-C exits");
}

/// Also returns the files' versions from before the build, so that a save during the build counts as a change.
fn build_plugins(list_files: &dyn Fn() -> WatchedFiles) -> (WatchedFiles, FileVersions, Result<()>) {
    let build = || {
        let files = list_files();
        let versions = files.read_versions();
        let build_result = files.build_plugins();
        (files, versions, build_result)
    };
    match build() {
        // A build discovers further source files and may write a lock file, neither of which is a change.
        (_, versions, Ok(())) if list_files().read_versions() != versions => build(),
        built => built,
    }
}

/// Returns once two consecutive scans agree, since an editor may save in several steps.
fn wait_for_change(files: &WatchedFiles, initial_versions: &FileVersions, runner: &Mutex<ChildRunner>) -> PathBuf {
    let mut interval = MIN_POLL_INTERVAL;
    let mut scan_after_interval = || {
        std::thread::sleep(interval);
        let started_at = Instant::now();
        let versions = files.read_versions();
        interval = MIN_POLL_INTERVAL.max(started_at.elapsed() * POLL_INTERVAL_PER_SCAN);
        versions
    };
    loop {
        if runner.lock().reap_child() {
            log_waiting();
        }
        let mut versions = scan_after_interval();
        let Some(changed_path) = find_changed_file(initial_versions, &versions) else { continue };
        let detected_at = Instant::now();
        while std::mem::replace(&mut versions, scan_after_interval()) != versions
            && detected_at.elapsed() < MAX_DEBOUNCE_DELAY
        {}
        return changed_path;
    }
}

struct ChildRunner {
    executable: PathBuf,
    session_id: String,
    child: Option<Child>,
    /// A child may have modified state or output, so `--fresh` must not apply again.
    has_run: bool,
}

impl ChildRunner {
    fn new() -> Result<Self> {
        let executable = std::env::current_exe().context("cannot find the path of the eddy executable")?;
        Ok(Self { executable, session_id: watch_session::create_session_id(), child: None, has_run: false })
    }

    fn spawn_child(&mut self) -> Result<()> {
        let mut command = Command::new(&self.executable);
        watch_session::configure_child(command.args(std::env::args_os().skip(1)), &self.session_id, self.has_run);
        self.child = Some(command.spawn().with_context(|| format!("cannot run {}", self.executable.display()))?);
        Ok(())
    }

    /// Returns whether the child has exited since the last call.
    fn reap_child(&mut self) -> bool {
        let status = self.child.as_mut().and_then(|child| child.try_wait().ok()?);
        status.inspect(|&status| self.record_exit(Some(status))).is_some()
    }

    /// The child drains its job and takes a checkpoint, within `limits.stop_time`.
    fn stop_child(&mut self) {
        let Some(child) = &mut self.child else { return };
        _ = kill_process(Pid::from_child(child), Signal::TERM);
        let status = child.wait().ok();
        self.record_exit(status);
    }

    fn record_exit(&mut self, status: Option<ExitStatus>) {
        // Status 2 is a rejected job, and SIGTERM kills only a child that has not begun to start its job.
        let is_unstarted =
            |status: ExitStatus| status.code() == Some(2) || status.signal() == Some(Signal::TERM.as_raw());
        self.has_run |= !status.is_some_and(is_unstarted);
        self.child = None;
    }
}
