//! `eddy plugin new`.

use std::path::PathBuf;

use clap::builder::PossibleValuesParser;

use super::usage_error;
use crate::toolchain;

/// Create a working plugin, with a job, sample input and a test case
#[derive(clap::Args)]
#[command(after_help = "Example:\n  eddy plugin new sensors --lang go")]
pub(super) struct NewArgs {
    /// The directory to create. Its last path component is the plugin's name
    name: PathBuf,
    /// The language to write it in
    #[arg(long, default_value = "rust", value_parser = PossibleValuesParser::new(toolchain::languages()))]
    lang: String,
}

pub(super) fn run(NewArgs { name: directory, lang }: NewArgs) -> anyhow::Result<()> {
    let absolute = std::path::absolute(&directory).map_err(|error| usage_error(error.into()))?;
    let name = absolute.file_name().unwrap_or_default().to_string_lossy();
    toolchain::scaffold(&name, &lang, &directory).map_err(usage_error)?;
    let directory = directory.display();
    eprintln!("Created {directory}. Try it:\n  cd {directory}\n  eddy test job.toml\n  eddy run job.toml");
    Ok(())
}
