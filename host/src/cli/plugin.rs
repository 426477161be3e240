//! `eddy plugin`.

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::Context;

use super::{job_file, plugin_new, plugin_registry, plugin_run, plugin_store, print, usage_error};
use crate::plan::Manifest;
use crate::toolchain;

#[derive(clap::Subcommand)]
pub(super) enum PluginCommand {
    New(plugin_new::NewArgs),
    Run(plugin_run::RunArgs),
    /// Build a plugin's source, and print the path of its Wasm
    #[command(
        after_help = "Examples:\n  eddy plugin build plugins/regulator\n  eddy plugin build rules.py -o rules.wasm"
    )]
    Build {
        /// A directory, or one `.py` or `.ts` file
        #[arg(default_value = ".")]
        source: PathBuf,
        /// Copy the Wasm to this path
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Rebuild even if no source has changed
        #[arg(long)]
        force: bool,
    },
    /// List a plugin's functions and their types
    #[command(after_help = "Example:\n  eddy plugin inspect plugins/regulator")]
    Inspect {
        /// A `.wasm` file, source, or an `oci://` reference
        plugin: PathBuf,
        /// Print the manifest as JSON
        #[arg(long)]
        json: bool,
    },
    #[command(flatten)]
    Registry(plugin_registry::RegistryCommand),
    #[command(flatten)]
    Store(plugin_store::StoreCommand),
}

pub(super) fn run(command: PluginCommand) -> anyhow::Result<()> {
    match command {
        PluginCommand::New(args) => plugin_new::run(args),
        PluginCommand::Run(args) => plugin_run::run(args),
        PluginCommand::Registry(command) => plugin_registry::run(command),
        PluginCommand::Store(command) => plugin_store::run(command),
        PluginCommand::Build { source, output, force } => {
            let build = if force { toolchain::build } else { toolchain::build_if_stale };
            let wasm = build(&source).map_err(usage_error)?;
            // This checks it, and compiles it for the first run.
            job_file::load(&job_file::sandbox()?, &wasm).map_err(usage_error)?;
            if let Some(output) = &output {
                std::fs::copy(&wasm, output).with_context(|| format!("cannot write {}", output.display()))?;
            }
            print(format!("{}\n", output.unwrap_or(wasm).display()))
        }
        PluginCommand::Inspect { plugin, json } => {
            let plugin = job_file::load(&job_file::sandbox()?, &plugin).map_err(usage_error)?;
            print(if json {
                serde_json::to_string_pretty(&plugin.manifest)? + "\n"
            } else {
                describe(&plugin.manifest)
            })
        }
    }
}

fn describe(manifest: &Manifest) -> String {
    let mut text = String::new();
    for function in &manifest.functions {
        _ = writeln!(text, "{} ({})", function.name, function.role);
        function.doc.iter().flat_map(|doc| doc.lines()).for_each(|line| _ = writeln!(text, "  {line}"));
        let ports = function.ports();
        let width = ports.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
        ports.iter().for_each(|(name, port)| _ = writeln!(text, "    {name:width$}  {}", port.format()));
        if function.keep_fields {
            _ = writeln!(text, "    keeps the other fields of its input");
        }
        for collection in &function.collections {
            _ = writeln!(text, "    collection {}: {}", collection.name, collection.create_type());
        }
    }
    text.replace(|c: char| c.is_control() && c != '\n', " ")
}
