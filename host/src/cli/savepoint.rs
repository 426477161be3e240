//! `eddy savepoint`, and its counterpart `eddy job savepoint` for a server's jobs.

use std::fs::File;

use anyhow::Context;
use http::Method;

use super::client::{Client, escape};
use super::state_location::{StateLocation, create_io_runtime, open_root};
use super::table::{Output, table};
use super::usage_error;
use crate::checkpoint::{SavepointName, StorageRoot, parse_storage_url};
use crate::config::Size;
use crate::runtime::{SavepointError, SavepointInfo, SavepointStore, create_system_clock};

/// Create, list and delete named copies of a job's checkpoint
#[derive(clap::Args)]
#[command(after_help = "Examples:
  eddy savepoint create job.toml before-upgrade
  eddy run job.toml --from-savepoint before-upgrade")]
pub(super) struct SavepointArgs {
    #[command(subcommand)]
    command: SavepointCommand<StateLocation>,
    #[command(flatten)]
    output: Output,
}

/// `J` identifies the job.
#[derive(clap::Subcommand)]
pub(super) enum SavepointCommand<J: clap::Args> {
    /// Copy the job's latest checkpoint to a named savepoint. The job may be running
    Create {
        #[command(flatten)]
        job: J,
        /// Up to 100 ASCII letters, digits, `_`, `-` and `.`
        #[arg(value_parser = SavepointName::parse_unreserved)]
        savepoint: SavepointName,
    },
    /// List the job's savepoints, oldest first
    List {
        #[command(flatten)]
        job: J,
    },
    /// Delete a savepoint
    Delete {
        #[command(flatten)]
        job: J,
        savepoint: SavepointName,
    },
}

#[derive(clap::Args)]
pub(super) struct ServerJob {
    /// The job's name
    name: String,
}

/// Parses `--from-savepoint`. A path is made absolute, since a server has another working directory.
pub(super) fn parse_reference(text: &str) -> anyhow::Result<String> {
    match text {
        _ if parse_storage_url(text.as_ref()).is_some() => Ok(text.to_owned()),
        _ if text.contains('/') => Ok(std::path::absolute(text)?.display().to_string()),
        _ => text.parse::<SavepointName>().map(|name| name.to_string()),
    }
}

pub(super) fn run(SavepointArgs { command, output }: SavepointArgs) -> anyhow::Result<()> {
    let (SavepointCommand::Create { job, .. } | SavepointCommand::List { job } | SavepointCommand::Delete { job, .. }) =
        &command;
    let io = create_io_runtime()?;
    let (location, is_cluster) = job.resolve()?;
    if is_cluster {
        return Err(usage_error(SavepointError::Cluster.into()));
    }
    let state_root = open_root(&location, io.handle())?;
    let store = SavepointStore::new(state_root.clone());
    let result = match &command {
        SavepointCommand::List { .. } => store.list().and_then(|all| output.show(&all, |all| format_list(all))),
        SavepointCommand::Create { savepoint, .. } => {
            let _lock = lock_savepoints(&state_root)?;
            store.create(savepoint, create_system_clock()()).and_then(|info| output.show(&info, format_created))
        }
        SavepointCommand::Delete { savepoint, .. } => {
            let _lock = lock_savepoints(&state_root)?;
            store.delete(savepoint)
        }
    };
    result.map_err(|error| if error.is::<SavepointError>() { usage_error(error) } else { error })
}

/// Waits for other commands that modify the savepoints of a local state directory.
fn lock_savepoints(state_root: &StorageRoot) -> anyhow::Result<Option<File>> {
    let Some((_, directory)) = state_root.get_directory().filter(|(_, path)| path.is_dir()) else { return Ok(None) };
    let path = directory.join("savepoints.lock");
    let file = File::options().create(true).append(true).open(&path).and_then(|file| file.lock().map(|()| file));
    file.map(Some).with_context(|| format!("cannot lock {}", path.display()))
}

pub(super) fn format_route(job_name: &str, savepoint: &SavepointName) -> String {
    format!("jobs/{}/savepoints/{}", escape(job_name), escape(savepoint.as_str()))
}

pub(super) fn run_on_server(
    command: SavepointCommand<ServerJob>,
    client: &Client,
    output: Output,
) -> anyhow::Result<()> {
    match command {
        SavepointCommand::Create { job, savepoint } => {
            output.show(&client.call(Method::PUT, &format_route(&job.name, &savepoint), Vec::new())?, format_created)
        }
        SavepointCommand::List { job } => {
            let all: Vec<_> = client.get(&format!("jobs/{}/savepoints", escape(&job.name)))?;
            output.show(&all, |all| format_list(all))
        }
        SavepointCommand::Delete { job, savepoint } => {
            client.call(Method::DELETE, &format_route(&job.name, &savepoint), Vec::new())
        }
    }
}

fn format_created(SavepointInfo { name, checkpoint, bytes, .. }: &SavepointInfo) -> String {
    format!("created the savepoint {name} from checkpoint {} ({})", checkpoint.unwrap_or_default(), Size(*bytes))
}

fn format_list(savepoints: &[SavepointInfo]) -> String {
    let format_row = |info: &SavepointInfo| {
        let checkpoint = info.checkpoint.map_or_else(|| "incomplete".to_owned(), |number| number.to_string());
        [info.name.clone(), info.created_at.clone().unwrap_or_default(), checkpoint, Size(info.bytes).to_string()]
    };
    table(["name", "created", ">checkpoint", ">size"], savepoints.iter().map(format_row))
}
