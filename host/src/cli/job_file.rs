//! From a job file on the command line to a checked program, building its plugins on the way.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};

use super::oci_plugins::{pull_job_plugin, pull_reference};
use super::usage_error;
use crate::config::{Diagnostics, Document};
use crate::functions::wasm::{Plugin, Sandbox};
use crate::oci::{OciReference, OfflineMode};
use crate::runtime::CompiledJob;
use crate::toolchain;

#[derive(clap::Args)]
pub(super) struct JobArgs {
    /// The job's TOML file
    pub job: PathBuf,
    /// Override a setting, such as `checkpoint.interval=30ms`
    #[arg(long = "set", value_name = "A.B=VALUE")]
    pub assignments: Vec<String>,
}

impl JobArgs {
    /// The job with its variables expanded from the environment, and the validation errors so far.
    pub fn read(&self) -> anyhow::Result<(Document, Diagnostics)> {
        let mut document = Document::read(&self.job, &self.assignments).map_err(usage_error)?;
        let mut diagnostics = Diagnostics::default();
        document.expand(&|name| std::env::var(name).ok(), &mut diagnostics);
        Ok((document, diagnostics))
    }

    pub fn check(&self) -> anyhow::Result<CompiledJob> {
        let (document, diagnostics) = self.read()?;
        check(document, diagnostics)
    }
}

pub(super) fn check(document: Document, diagnostics: Diagnostics) -> anyhow::Result<CompiledJob> {
    // A job with no plugin needs no cache.
    let sandbox = std::cell::LazyCell::new(sandbox);
    let load = |document: &Document, location: &str| {
        let sandbox = sandbox.as_ref().map_err(|error| anyhow::anyhow!("{error:#}"))?;
        let wasm_path = find_job_plugin(document, location)?;
        sandbox.load_file(&wasm_path).with_context(|| format!("cannot load {location}"))
    };
    let compiled_job = CompiledJob::check(document, diagnostics, &load)?;
    #[cfg(feature = "cluster")]
    crate::cluster::check(&compiled_job)?;
    Ok(compiled_job)
}

pub(super) fn sandbox() -> anyhow::Result<Sandbox> {
    Sandbox::new(toolchain::cache_dir()?.join("compiled"))
}

/// The Wasm of the entry `location` in a job's `[plugins]`, which is pulled or built first if necessary.
pub(super) fn find_job_plugin(document: &Document, location: &str) -> anyhow::Result<PathBuf> {
    match OciReference::parse_location(location)? {
        Some(reference) => Ok(pull_job_plugin(document, &reference)?.1),
        None => wasm_of(&document.resolve(Path::new(location))),
    }
}

/// The Wasm of a plugin, which is pulled first if it is an `oci://` reference, and built if it is stale source.
pub(super) fn wasm_of(plugin: &Path) -> anyhow::Result<PathBuf> {
    if let Some(reference) = OciReference::parse_location(&plugin.to_string_lossy())? {
        return Ok(pull_reference(&reference, OfflineMode::UseCachedTag)?.1);
    }
    ensure!(plugin.exists(), "{} does not exist", plugin.display());
    let is_source =
        plugin.is_dir() || plugin.extension().is_some_and(|extension| extension == "py" || extension == "ts");
    if is_source { toolchain::build_if_stale(plugin) } else { Ok(plugin.to_owned()) }
}

pub(super) fn load(sandbox: &Sandbox, plugin: &Path) -> anyhow::Result<Arc<Plugin>> {
    sandbox.load_file(&wasm_of(plugin)?).with_context(|| format!("cannot load {}", plugin.display()))
}
