//! `eddy plugin upload`, `list` and `remove`.

use std::path::{Path, PathBuf};

use anyhow::Context;
use http::Method;

use super::client::{Client, ServerArgs, escape};
use super::table::{Output, table};
use super::{job_file, usage_error};
use crate::config::Size;
use crate::functions::wasm::Sandbox;
use crate::server::Reference;
use crate::server::wire::PluginInfo;

#[derive(clap::Subcommand)]
pub(super) enum StoreCommand {
    /// Store a plugin on a server, building it first if it is source
    #[command(after_help = "Examples:
  eddy plugin upload plugins/regulator regulator@1.0
  eddy plugin upload rules.wasm")]
    Upload {
        /// A `.wasm` file, or source
        plugin: PathBuf,
        /// By default the name is the file's, and the version is a prefix of its digest
        #[arg(value_name = "NAME@VERSION")]
        name: Option<String>,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        server: ServerArgs,
    },
    /// List a server's plugins
    #[command(after_help = "Example:\n  eddy plugin list")]
    List {
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        server: ServerArgs,
    },
    /// Remove a plugin that no job uses from a server
    #[command(after_help = "Example:\n  eddy plugin remove regulator@1.0")]
    Remove {
        #[arg(value_name = "NAME@VERSION")]
        name: String,
        #[command(flatten)]
        server: ServerArgs,
    },
}

pub(super) fn run(command: StoreCommand) -> anyhow::Result<()> {
    match command {
        StoreCommand::Upload { plugin, name, output, server } => {
            let client = server.connect()?;
            let stem =
                plugin.canonicalize().ok().and_then(|path| Some(path.file_stem()?.to_string_lossy().into_owned()));
            let built = Built::new(&plugin, &name.or(stem).unwrap_or_default()).map_err(usage_error)?;
            output.show(&built.upload(&client)?, |stored| stored.name.clone())
        }
        StoreCommand::List { output, server } => {
            output.show(&server.connect()?.get::<Vec<_>>("plugins")?, |plugins| describe(plugins))
        }
        StoreCommand::Remove { name, server } => {
            server.connect()?.call(Method::DELETE, &format!("plugins/{}", escape(&name)), Vec::new())
        }
    }
}

/// A plugin's Wasm, and its name on a server.
pub(super) struct Built {
    pub name: String,
    pub digest: String,
    wasm: Vec<u8>,
}

impl Built {
    /// A name with no version gets one from the digest.
    pub fn new(plugin: &Path, name: &str) -> anyhow::Result<Self> {
        let file = job_file::wasm_of(plugin)?;
        let unreadable = || format!("cannot read {}", file.display());
        Sandbox::check_size(file.metadata().with_context(unreadable)?.len())?;
        let wasm = std::fs::read(&file).with_context(unreadable)?;
        let digest = blake3::hash(&wasm).to_hex().to_string();
        let name = match name.contains('@') {
            true => name.to_owned(),
            false => format!("{}@{}", name.replace(|c| !Reference::is_plain(c), "-"), &digest[..12]),
        };
        Reference::check(&name)?;
        Ok(Self { name, digest, wasm })
    }

    pub fn upload(self, client: &Client) -> anyhow::Result<PluginInfo> {
        client.call(Method::PUT, &format!("plugins/{}", escape(&self.name)), self.wasm)
    }
}

fn describe(plugins: &[PluginInfo]) -> String {
    let row = |plugin: &PluginInfo| {
        let PluginInfo { name, digest, bytes, functions, used_by, .. } = plugin;
        [
            name.clone(),
            digest.chars().take(12).collect(),
            Size(*bytes).to_string(),
            used_by.join(", "),
            functions.join(", "),
        ]
    };
    table(["plugin", "digest", ">size", "used by", "functions"], plugins.iter().map(row))
}
