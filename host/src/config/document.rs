//! A job file before its meaning is checked. This is what the CLI hands to a server.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use serde::{Deserialize, Serialize};

use super::{Diagnostics, Setting, ValidationErrors, Value};

const MAX_FILE_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Document {
    /// The file, as messages name it.
    pub file: String,
    /// The absolute directory that the job's paths are relative to.
    pub dir: PathBuf,
    pub root: Setting,
}

impl Document {
    /// Reads a job file and applies each `--set`. Variables are not yet expanded.
    pub fn read(path: &Path, assignments: &[String]) -> anyhow::Result<Self> {
        let file = path.display().to_string();
        let mut text = String::new();
        std::fs::File::open(path)
            .and_then(|opened| {
                encoding_rs_io::DecodeReaderBytes::new(opened).take(MAX_FILE_BYTES).read_to_string(&mut text)
            })
            .with_context(|| format!("cannot read the job {file}"))?;
        ensure!((text.len() as u64) < MAX_FILE_BYTES, "{file} is larger than a job may be (4 MiB)");
        let mut root = Setting::parse(&text).map_err(|all| ValidationErrors { file: file.clone(), all })?;
        for assignment in assignments {
            root.assign(assignment).map_err(|cause| anyhow!("bad --set: {cause}"))?;
        }
        // A job may come through a pipe, whose path has no real directory.
        let parent = path.parent().filter(|parent| path.is_file() && *parent != Path::new(""));
        Ok(Self { file, dir: parent.unwrap_or(Path::new(".")).canonicalize()?, root })
    }

    pub fn expand(&mut self, variable: &dyn Fn(&str) -> Option<String>, diagnostics: &mut Diagnostics) {
        self.root.expand("", variable, diagnostics);
    }

    /// The absolute form of a path in the job, which may start with `~`.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        let in_home = path.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
        in_home.unwrap_or_else(|| self.dir.join(path)).components().collect()
    }

    /// Replaces the value of `plugins.NAME`, keeping its line number.
    pub fn set_plugin_location(&mut self, name: &str, location: String) {
        let place = self.root.place_of(&format!("plugins.{name}"));
        self.root.replace(&["plugins", name], Some(Setting { value: Value::Text(location), place }));
    }

    pub fn locate_errors(&self, diagnostics: Diagnostics) -> ValidationErrors {
        diagnostics.locate(&self.file, &self.root)
    }
}
