//! The interpreters of Python and TypeScript plugins: components that have no plugin loaded.
//!
//! Each is built and compiled once. A plugin's build runs its source in one, and takes a snapshot of the memory.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::interpreter_layout::extract_memory_image;
use super::{WIT, files};
use crate::functions::wasm::Sandbox;
use crate::functions::wasm::snapshot::{LOAD_FUNCTION_WIT, Snapshot};

pub const WORLD_NAME: &str = "interpreter";
const COMPONENT_FILE_NAME: &str = "interpreter.wasm";
/// Increase it when `extract_memory_image` changes its output.
const LAYOUT_VERSION: u8 = 1;

pub struct Interpreter {
    /// Has the component, and any other files that its builder wrote.
    pub directory: PathBuf,
    code_cache_directory: PathBuf,
}

impl Interpreter {
    /// `recipe` has all the inputs of `build_component`, which gets an empty directory, and returns a component of the
    /// world [`WORLD_NAME`].
    pub fn build_if_missing(
        cache: &Path,
        language: &str,
        recipe: &blake3::Hasher,
        build_component: impl FnOnce(&Path) -> Result<Vec<u8>>,
    ) -> Result<Self> {
        let name = format!("{language}-{}", &recipe.finalize().to_hex()[..16]);
        let directory = files::create_once(&cache.join("interpreters").join(name), |directory| {
            eprintln!("Preparing the {language} interpreter, which later builds reuse");
            let component = extract_memory_image(&build_component(directory)?);
            let component =
                component.with_context(|| format!("the {language} interpreter has an unexpected layout"))?;
            files::write_durably(&directory.join(COMPONENT_FILE_NAME), &component)?;
            Ok(directory.to_owned())
        })?;
        Ok(Self { directory, code_cache_directory: cache.join("compiled") })
    }

    pub fn create_snapshot(&self, source: &str, archive: Option<&[u8]>) -> Result<Snapshot> {
        let component = fs::read(self.directory.join(COMPONENT_FILE_NAME))?;
        Sandbox::new(self.code_cache_directory.clone())?.create_snapshot(&component, source, archive)
    }
}

pub fn format_wit() -> String {
    format!("{WIT}\nworld {WORLD_NAME} {{ include chained-plugin; {LOAD_FUNCTION_WIT} }}\n")
}

/// Adds the inputs that all interpreters share to `recipe`.
pub fn hash_inputs(recipe: &mut blake3::Hasher) {
    recipe.update(&[LAYOUT_VERSION]).update(format_wit().as_bytes());
}
