//! `eddy job`: jobs on a server.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::bail;
use http::Method;
use serde::de::DeserializeOwned;

use super::client::{Client, ServerArgs, escape};
use super::job_file::JobArgs;
use super::job_status;
use super::job_text as text;
use super::plugin_lock::PluginLock;
use super::plugin_store::Built;
use super::run::read_error_records;
use super::savepoint::{self, SavepointCommand, ServerJob};
use super::table::{Output, printable};
use crate::checkpoint::SavepointName;
use crate::config::{Diagnostics, Job};
use crate::metrics::tap::TapEvent;
use crate::oci::OciReference;
use crate::server::Reference;
use crate::server::wire::{JobState, JobStatus, KeyState, LogLine, PluginInfo, RollbackRequest, Submission};

/// Submit, watch and change jobs on a server
#[derive(clap::Args)]
pub(super) struct JobCommandArgs {
    #[command(subcommand)]
    command: JobCommand,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    server: ServerArgs,
}

#[derive(clap::Subcommand)]
enum JobCommand {
    /// Build and upload a job's plugins, and start it
    #[command(after_help = "Examples:\n  eddy job submit job.toml\n  eddy job submit job.toml --set name=trial --wait")]
    Submit {
        #[command(flatten)]
        job: JobArgs,
        /// Return only once it has finished. Exits 1 if it fails
        #[arg(long)]
        wait: bool,
        /// Start from the savepoint at this path, in a directory that the server allows
        #[arg(long, value_name = "PATH", value_parser = savepoint::parse_reference)]
        from_savepoint: Option<String>,
    },
    /// List the jobs
    #[command(after_help = "Example:\n  eddy job list --json")]
    List,
    /// Show a job's state and its nodes' counts, time shares and watermarks
    #[command(after_help = "Example:\n  eddy job status feedback")]
    Status { name: String },
    /// Print a job's latest log lines
    #[command(after_help = "Example:\n  eddy job logs feedback --follow")]
    Logs {
        name: String,
        /// Keep printing new lines
        #[arg(long, short)]
        follow: bool,
    },
    /// Sample a node's live records, or follow one key with its controls and state
    #[command(
        after_help = "Examples:\n  eddy job tap feedback adjust\n  eddy job tap feedback adjust --key sensor-00042"
    )]
    Tap {
        name: String,
        node: String,
        /// Follow this key. A job with no `key` has the one key ""
        #[arg(long, allow_hyphen_values = true)]
        key: Option<String>,
        /// The maximum number of lines per second, up to 1,000 [default: 10, or 200 with --key]
        #[arg(long, value_name = "N")]
        rate: Option<u32>,
        /// Exit after this many lines
        #[arg(long, short = 'n', value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
        count: Option<u64>,
    },
    /// Drain a job, and keep it stopped
    #[command(after_help = "Example:\n  eddy job pause feedback")]
    Pause { name: String },
    /// Resume a paused job, retry a failed one immediately, or run a finished one on new input
    #[command(after_help = "Example:\n  eddy job resume feedback")]
    Resume { name: String },
    /// Change a job's plugins, config or graph, keeping its state
    #[command(after_help = "Examples:\n  eddy job update job.toml --dry-run\n  eddy job update job.toml")]
    Update {
        #[command(flatten)]
        job: JobArgs,
        #[command(flatten)]
        update_args: UpdateArgs,
    },
    /// Return to a job's previous version, with its current state unless --with-state is given
    #[command(after_help = "Example:\n  eddy job rollback feedback")]
    Rollback {
        name: String,
        /// Drop the state of this node, which the previous version cannot use
        #[arg(long, value_name = "NODE")]
        discard: Vec<String>,
        /// Drop this state field, which the previous version lacks
        #[arg(long = "drop-field", value_name = "NODE.FIELD")]
        drop_fields: Vec<String>,
        /// Also restore the savepoint that the last update created
        #[arg(long, conflicts_with_all = ["fresh", "from_savepoint"])]
        with_state: bool,
        /// Fail unless the previous version has this number
        #[arg(long, value_name = "N")]
        to_version: Option<u32>,
        #[command(flatten)]
        update_args: UpdateArgs,
    },
    /// Re-inject error records, each at the node where it failed
    #[command(after_help = "Example:\n  eddy job replay feedback rejects.jsonl")]
    Replay {
        name: String,
        /// A local file of error records, or `-` for stdin. Those that have been replayed before are skipped
        errors: PathBuf,
    },
    /// Print one key's state
    #[command(after_help = "Example:\n  eddy job state feedback adjust sensor-00042")]
    State {
        name: String,
        node: String,
        /// Omit it for a step with no key
        #[arg(default_value = "", allow_hyphen_values = true)]
        key: String,
    },
    /// Create, list and delete a job's savepoints
    #[command(subcommand, after_help = "Example:\n  eddy job savepoint create feedback before-upgrade")]
    Savepoint(SavepointCommand<ServerJob>),
    /// Restore a job from a savepoint. File sinks are truncated, and other sinks receive rows again
    #[command(after_help = "Example:\n  eddy job restore feedback before-upgrade")]
    Restore {
        name: String,
        savepoint: SavepointName,
        /// Validate the savepoint and print the effects of restoring it, without changing the job
        #[arg(long)]
        dry_run: bool,
    },
    /// Drain a job, and delete it and its state. Its output remains
    #[command(after_help = "Example:\n  eddy job remove feedback")]
    Remove {
        name: String,
        /// Remove it even if it has undelivered records, which are then lost
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
struct UpdateArgs {
    /// Validate the update, including the state, without changing the job
    #[arg(long)]
    dry_run: bool,
    /// Discard the state, read all input again, and replace the files that the job wrote
    #[arg(long)]
    fresh: bool,
    /// Restore a savepoint, by name or path. File sinks are truncated, and other sinks receive rows again
    #[arg(long, value_name = "SAVEPOINT", conflicts_with = "fresh", value_parser = savepoint::parse_reference)]
    from_savepoint: Option<String>,
}

impl UpdateArgs {
    fn create_request(&self, method: Method, route: String, body: Vec<u8>) -> ChangeRequest {
        let path = format!("{route}?fresh={}&{}", self.fresh, format_savepoint_parameter(&self.from_savepoint));
        ChangeRequest { method, path, body, is_dry_run: self.dry_run, uses_savepoint: self.from_savepoint.is_some() }
    }
}

/// The result is empty or ends with `&`.
fn format_savepoint_parameter(reference: &Option<String>) -> String {
    reference.as_ref().map(|reference| format!("from_savepoint={}&", escape(reference))).unwrap_or_default()
}

/// A request that takes the parameter `dry_run`.
struct ChangeRequest {
    method: Method,
    /// It ends with `?` or `&`.
    path: String,
    body: Vec<u8>,
    is_dry_run: bool,
    uses_savepoint: bool,
}

impl ChangeRequest {
    /// If it uses a savepoint, a dry run first reports the effect on the sinks.
    fn send<T: DeserializeOwned>(&self, client: &Client) -> anyhow::Result<T> {
        let call = |is_dry_run: bool| -> anyhow::Result<serde_json::Value> {
            client.call(self.method.clone(), &format!("{}dry_run={is_dry_run}", self.path), self.body.clone())
        };
        let response = call(self.is_dry_run || self.uses_savepoint)?;
        let notices = response["notices"].as_array().into_iter().flatten().filter_map(|notice| notice.as_str());
        notices.for_each(|notice| tracing::warn!("{}", printable(notice)));
        Ok(serde_json::from_value(if self.uses_savepoint && !self.is_dry_run { call(false)? } else { response })?)
    }
}

fn route(name: &str, rest: &str) -> String {
    format!("jobs/{}{rest}", escape(name))
}

pub(super) fn run(JobCommandArgs { command, output, server }: JobCommandArgs) -> anyhow::Result<()> {
    let client = server.connect()?;
    let order = |name, verb| output.show(&client.call(Method::POST, &route(name, verb), Vec::new())?, text::headline);
    match command {
        JobCommand::Submit { job, wait, from_savepoint } => {
            let path = format!("jobs?{}", format_savepoint_parameter(&from_savepoint));
            let status = client.call(Method::POST, &path, prepare(&job, &client)?.1)?;
            match wait {
                true => wait_for_end(status, &client, output),
                false => output.show(&status, text::headline),
            }
        }
        JobCommand::List => output.show(&client.get::<Vec<_>>("jobs")?, |jobs| text::list(jobs)),
        JobCommand::Status { name } => output.show(&client.get(&route(&name, ""))?, job_status::format_status),
        JobCommand::Logs { name, follow } => logs(&name, follow, &client, output),
        JobCommand::Tap { name, node, key, rate, count } => {
            let mut path = route(&name, &format!("/tap?node={}", escape(&node)));
            path.extend(key.map(|key| format!("&key={}", escape(&key))));
            path.extend(rate.map(|rate| format!("&rate={rate}")));
            let status: JobStatus = client.get(&route(&name, ""))?;
            if status.summary.state != JobState::Running {
                tracing::info!("`{name}` is {}, so no records pass for now", status.summary.state);
            }
            let mut left = count.unwrap_or(u64::MAX);
            client.follow(&path, |line| {
                output.show(&serde_json::from_slice::<TapEvent>(line)?, text::tapped)?;
                left -= 1;
                Ok(left > 0)
            })
        }
        JobCommand::Pause { name } => order(&name, "/pause"),
        JobCommand::Resume { name } => order(&name, "/resume"),
        JobCommand::Update { job, update_args } => {
            let (name, body) = prepare(&job, &client)?;
            output.show(&update_args.create_request(Method::PUT, route(&name, ""), body).send(&client)?, text::updated)
        }
        JobCommand::Rollback { name, discard, drop_fields, with_state, to_version, update_args } => {
            let body = serde_json::to_vec(&RollbackRequest { discard, drop_fields, with_state, to_version })?;
            let mut request = update_args.create_request(Method::POST, route(&name, "/rollback"), body);
            request.uses_savepoint |= with_state;
            output.show(&request.send(&client)?, text::updated)
        }
        JobCommand::Replay { name, errors } => {
            let body = read_error_records(&errors)?.into_bytes();
            output.show(&client.call(Method::POST, &route(&name, "/replay"), body)?, text::format_replayed)
        }
        JobCommand::State { name, node, key } => {
            let state: KeyState =
                client.get(&route(&name, &format!("/state?node={}&key={}", escape(&node), escape(&key))))?;
            let Some(value) = &state.value else { bail!("`{node}` has no state for the key {key:?}") };
            output.show(&state, |_| value.to_string())
        }
        JobCommand::Savepoint(command) => savepoint::run_on_server(command, &client, output),
        JobCommand::Restore { name, savepoint, dry_run } => {
            let path = savepoint::format_route(&name, &savepoint) + "/restore?";
            let request = ChangeRequest {
                method: Method::POST,
                path,
                body: Vec::new(),
                is_dry_run: dry_run,
                uses_savepoint: true,
            };
            output.show(&request.send(&client)?, text::format_restored)
        }
        JobCommand::Remove { name, force } => {
            client.call(Method::DELETE, &route(&name, &format!("?force={force}")), Vec::new())
        }
    }
}

/// The job's name and its submission, with its variables expanded here and its local plugins uploaded. The server
/// pulls its `oci://` plugins, at the digests in the lock file if that has them.
fn prepare(args: &JobArgs, client: &Client) -> anyhow::Result<(String, Vec<u8>)> {
    let (mut document, mut diagnostics) = args.read()?;
    // The server finds the other validation errors.
    let job = Job::read(&document, &mut Diagnostics::default());
    if job.checkpoint.is_some_and(|checkpoint| checkpoint.dir.is_some()) {
        tracing::info!("`checkpoint.dir` has no effect on a server, which keeps checkpoints in its data directory");
    }
    let mut local = Vec::new();
    for (name, location) in &job.plugins {
        let path = document.resolve(Path::new(location));
        let mut get_server_location = || match OciReference::parse_location(location)? {
            Some(reference) => Ok(PluginLock::for_job(&document).apply_pin(&reference)?.to_string()),
            None if path.exists() || Reference::check(location).is_err() => {
                anyhow::Ok(local.push_mut(Built::new(&path, name)?).name.clone())
            }
            None => Ok(location.clone()),
        };
        match get_server_location() {
            Ok(server_location) if server_location == *location => {}
            Ok(server_location) => document.set_plugin_location(name, server_location),
            Err(cause) => _ = diagnostics.add(&format!("plugins.{name}"), format!("{cause:#}")),
        }
    }
    anyhow::ensure!(diagnostics.is_empty(), document.locate_errors(diagnostics));
    let stored: Vec<PluginInfo> = client.get("plugins")?;
    for built in local {
        if !stored.iter().any(|plugin| plugin.name == built.name && plugin.digest == built.digest) {
            tracing::info!("uploading {}", built.name);
            built.upload(client)?;
        }
    }
    Ok((job.name, serde_json::to_vec(&Submission { document: Some(document), ..Submission::default() })?))
}

fn wait_for_end(mut status: JobStatus, client: &Client, output: Output) -> anyhow::Result<()> {
    while status.summary.failure.is_none() && status.summary.state != JobState::Finished {
        std::thread::sleep(Duration::from_millis(25));
        status = client.get(&route(&status.summary.name, ""))?;
    }
    output.show(&status, job_status::format_status)?;
    match status.summary.state {
        JobState::Finished => Ok(()),
        _ => bail!("`{}` has failed; the server restarts it until it is paused or removed", status.summary.name),
    }
}

fn logs(name: &str, follow: bool, client: &Client, output: Output) -> anyhow::Result<()> {
    let mut after = 0;
    loop {
        for line in client.get::<Vec<LogLine>>(&route(name, &format!("/logs?after={after}")))? {
            output.show(&line, |LogLine { at, level, message, .. }| format!("{at} {level:5} {message}"))?;
            after = line.number;
        }
        if !follow {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(250));
    }
}
