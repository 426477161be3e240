//! The `eddy` command. Data goes to stdout, and everything else to stderr.

mod check;
mod client;
mod engine;
mod job;
mod job_file;
mod job_status;
mod job_text;
mod log;
mod oci_plugins;
mod plugin;
mod plugin_lock;
mod plugin_new;
mod plugin_registry;
mod plugin_run;
mod plugin_store;
mod progress;
mod reference;
mod run;
mod savepoint;
mod serve;
mod signals;
mod state;
mod state_location;
mod table;
mod test;
mod watch;
mod watch_session;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::config::ValidationErrors;
use crate::connectors::stdio::stdout::ReaderGone;
use crate::runtime::StartRejected;

/// A stream processor with exact feedback loops and sandboxed WebAssembly plugins
#[derive(Parser)]
#[command(name = "eddy", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    log: log::LogArgs,
}

const AFTER_HELP: &str = "\
Examples:
  eddy plugin new hello --lang python    Create a plugin, with a job and a test
  eddy check job.toml                    Validate a job
  eddy run job.toml                      Run it, or resume it from its checkpoint
  eddy serve --allow .                   Start a server, for `eddy job submit job.toml`

Exit status: 0 finished or cleanly stopped, 1 failed while running, 2 invalid job or arguments.";

#[derive(Subcommand)]
enum Command {
    Run(run::RunArgs),
    Check(check::CheckArgs),
    Graph(check::GraphArgs),
    Test(test::TestArgs),
    Replay(run::ReplayArgs),
    /// Print a job's saved state as JSON, or delete a key
    #[command(subcommand)]
    State(state::StateCommand),
    Savepoint(savepoint::SavepointArgs),
    /// Make, build, inspect and publish plugins
    #[command(subcommand)]
    Plugin(plugin::PluginCommand),
    Serve(serve::ServeArgs),
    Job(job::JobCommandArgs),
    Schema(reference::SchemaArgs),
    /// Print completions for a shell
    #[command(after_help = "Example:\n  eddy completions bash > ~/.local/share/bash-completion/completions/eddy")]
    Completions {
        shell: clap_complete::Shell,
    },
}

pub fn main() -> ExitCode {
    let Cli { command, log } = Cli::parse();
    log.install();
    let result = match command {
        Command::Run(args) => run::run(args),
        Command::Check(args) => check::check(args),
        Command::Graph(args) => check::graph(args),
        Command::Test(args) => test::run(args),
        Command::Replay(args) => run::replay(args),
        Command::State(command) => state::run(command),
        Command::Savepoint(args) => savepoint::run(args),
        Command::Plugin(command) => plugin::run(command),
        Command::Serve(args) => serve::run(args),
        Command::Job(args) => job::run(args),
        Command::Schema(args) => reference::print_schema(args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "eddy", &mut script);
            print(String::from_utf8_lossy(&script))
        }
    };
    match result {
        Err(error) if !error.is::<ReaderGone>() => {
            tracing::error!("{error:#}");
            ExitCode::from(if error.is::<ValidationErrors>() || error.is::<StartRejected>() { 2 } else { 1 })
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Writes to stdout. Unlike `print!`, it lets a closed pipe end the command quietly.
fn print(text: impl AsRef<str>) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_ref().as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(ReaderGone.into()),
        written => Ok(written?),
    }
}

/// Marks an error as the caller's, for exit status 2.
fn usage_error(error: anyhow::Error) -> anyhow::Error {
    StartRejected(error).into()
}
