//! `eddy plugin push` and `pull`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};

use super::job_file::{self, JobArgs};
use super::oci_plugins::{pull_job_plugin, pull_reference, update_job_plugin};
use super::{print, usage_error};
use crate::config::{Diagnostics, Job};
use crate::oci::{OciReference, OfflineMode, push_plugin};

#[derive(clap::Subcommand)]
pub(super) enum RegistryCommand {
    /// Publish a plugin to an OCI registry, and print its reference with the digest
    #[command(
        after_help = "Example:\n  eddy plugin push plugins/regulator oci://registry.example.com/team/regulator:1.0"
    )]
    Push {
        /// A `.wasm` file, or source
        plugin: PathBuf,
        #[arg(value_name = "oci://HOST/NAME:TAG")]
        reference: String,
    },
    /// Download a plugin, or all of a job's, from an OCI registry into the cache
    #[command(after_help = "Examples:
  eddy plugin pull oci://registry.example.com/team/regulator:1.0 -o regulator.wasm
  eddy plugin pull job.toml --update")]
    Pull {
        /// `oci://HOST/NAME:TAG`, `oci://HOST/NAME@DIGEST`, or a job's TOML file
        #[arg(value_name = "REFERENCE|JOB")]
        target: String,
        /// For a reference: copy the Wasm there
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
        /// For a job: resolve its tags again, and update its lock file
        #[arg(long, conflicts_with = "output")]
        update: bool,
        /// For a job: override a setting
        #[arg(long = "set", value_name = "A.B=VALUE", conflicts_with = "output")]
        assignments: Vec<String>,
    },
}

pub(super) fn run(command: RegistryCommand) -> Result<()> {
    match command {
        RegistryCommand::Push { plugin, reference } => {
            let (reference, wasm) = prepare_push(&plugin, &reference).map_err(usage_error)?;
            let digest = push_plugin(&reference, wasm).with_context(|| format!("cannot push {reference}"))?;
            print(format!("{}\n", reference.with_digest(Some(digest))))
        }
        RegistryCommand::Pull { target, output: None, update, assignments } if Path::new(&target).is_file() => {
            pull_job_plugins(&JobArgs { job: target.into(), assignments }, update)
        }
        RegistryCommand::Pull { target, output, update, assignments } => {
            let reference: OciReference = target.parse().map_err(usage_error)?;
            ensure!(!update && assignments.is_empty(), usage_error(anyhow!("--update and --set apply only to a job")));
            let (pinned, wasm_path) = pull_reference(&reference, OfflineMode::Fail)?;
            if let Some(output) = output {
                // A copy would keep the cached file's private permissions.
                let written = std::fs::read(wasm_path).and_then(|wasm| std::fs::write(&output, wasm));
                written.with_context(|| format!("cannot write {}", output.display()))?;
            }
            print(format!("{pinned}\n"))
        }
    }
}

/// Builds and validates `plugin`.
fn prepare_push(plugin: &Path, reference: &str) -> Result<(OciReference, Vec<u8>)> {
    let reference: OciReference = reference.parse()?;
    ensure!(reference.digest.is_none(), "push to a tag, with no digest; the digest follows from the content");
    let wasm_path = job_file::wasm_of(plugin)?;
    job_file::sandbox()?.load_file(&wasm_path).with_context(|| format!("cannot load {}", plugin.display()))?;
    Ok((reference, std::fs::read(wasm_path)?))
}

fn pull_job_plugins(args: &JobArgs, updates_tags: bool) -> Result<()> {
    // Only the variables in `[plugins]` must be set.
    let (document, _) = args.read()?;
    let job = Job::read(&document, &mut Diagnostics::default());
    if let Some(name) = job.misread_plugins.first() {
        return Err(usage_error(anyhow!("`plugins.{name}` is not a string, or names a variable that is not set")));
    }
    for (name, location) in &job.plugins {
        let reference = OciReference::parse_location(location).with_context(|| format!("plugins.{name}"));
        let Some(reference) = reference.map_err(usage_error)? else { continue };
        let pull = if updates_tags { update_job_plugin } else { pull_job_plugin };
        print(format!("{}\n", pull(&document, &reference)?.0))?;
    }
    Ok(())
}
