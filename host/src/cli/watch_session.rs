//! The side of `--watch` that is in each run, which is a child process of the watcher.
//!
//! A run starts over only from a checkpoint that its own session created, and only if the job reads finite local files
//! and writes nothing but local files and stdout. A marker file in the state directory records that ownership.

use std::os::unix::process::parent_id;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::checkpoint::{CheckpointStorage, DirectoryStorage, parse_storage_url};
use crate::formats::framing::unsupported::get_url_scheme;
use crate::io::filesystem::{Disk, RealDisk};
use crate::runtime::{CompiledJob, RestoreMode, RunOptions};

/// The watcher's process id, a hyphen, and a random number.
const SESSION_VARIABLE: &str = "EDDY_WATCH_SESSION";
/// Set once a run of the session has applied `--fresh`.
const RERUN_VARIABLE: &str = "EDDY_WATCH_RERUN";
const MARKER_FILE: &str = "watch-session";
const PARENT_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) fn create_session_id() -> String {
    format!("{}-{:016x}", std::process::id(), fastrand::u64(..))
}

/// Makes `command` a run of the session.
pub(super) fn configure_child(command: &mut Command, session_id: &str, is_rerun: bool) {
    command.env(SESSION_VARIABLE, session_id).envs(is_rerun.then_some((RERUN_VARIABLE, "1")));
}

/// `None` unless this process is a watcher's child.
pub(super) fn get_session_id() -> Option<String> {
    std::env::var(SESSION_VARIABLE).ok()
}

/// Ends this process, as a crash would, when its watcher is killed.
pub(super) fn exit_with_watcher(session_id: &str) {
    let watcher_id = session_id.split('-').next().and_then(|process_id| process_id.parse().ok());
    std::thread::spawn(move || {
        while Some(parent_id()) == watcher_id {
            std::thread::sleep(PARENT_POLL_INTERVAL);
        }
        std::process::exit(1)
    });
}

/// Adjusts `options.restore_mode` for a watcher's child. Any other run takes the checkpoint from the session that owns it.
pub(super) fn choose_restore_mode(compiled_job: &CompiledJob, options: &mut RunOptions) -> Result<()> {
    let session_id = get_session_id();
    if session_id.is_some() && std::env::var_os(RERUN_VARIABLE).is_some() {
        options.restore_mode = RestoreMode::Run;
    }
    let Some(state_dir) = options.state_dir.as_deref().filter(|dir| parse_storage_url(dir).is_none()) else {
        return Ok(());
    };
    let marker_path = state_dir.join(MARKER_FILE);
    let is_finite = || compiled_job.sources.values().all(|source| source.list_finite_files().is_some());
    match session_id.filter(|_| is_finite()) {
        Some(_) if !has_only_local_outputs(compiled_job) => {
            tracing::warn!("the job writes to a service, so --watch does not send the rows of earlier runs again");
        }
        Some(session_id) if options.restore_mode == RestoreMode::Fresh || !has_checkpoint(state_dir) => {
            let written = RealDisk.make_dir(state_dir).and_then(|()| std::fs::write(&marker_path, session_id));
            return written.with_context(|| format!("cannot write {}", marker_path.display()));
        }
        Some(session_id) if std::fs::read_to_string(&marker_path).is_ok_and(|owner| owner == session_id) => {
            options.restore_mode = RestoreMode::Fresh;
            return Ok(());
        }
        Some(_) => tracing::warn!(
            "{} has the checkpoint of another run, which --watch does not discard; to start over at each change, use \
             --watch --fresh",
            state_dir.display()
        ),
        None => {}
    }
    // If the directory cannot be modified, the run fails later with a better message.
    _ = std::fs::remove_file(marker_path);
    Ok(())
}

fn has_only_local_outputs(compiled_job: &CompiledJob) -> bool {
    compiled_job.sinks.values().all(|sink| sink.can_roll_back() || sink.is_transient())
        && compiled_job.paths.iter().all(|(_, path)| get_url_scheme(path).is_none())
}

fn has_checkpoint(state_dir: &Path) -> bool {
    !matches!(DirectoryStorage::new(Arc::new(RealDisk), state_dir.to_owned()).read_manifest(), Ok(None))
}
