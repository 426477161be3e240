//! Turns plugin source into components.
//!
//! Each source has its own directory in the cache, which holds the built plugin, a stamp of what it was built from, and
//! the builder's scratch files. Nothing is written beside the source, and nothing to stdout.

mod archive;
mod c;
mod component;
mod files;
mod go;
mod interpreter;
mod interpreter_layout;
mod pip;
mod prune;
mod python;
mod requirements;
mod rust;
mod scaffold;
mod stamp;
mod tool;
mod typescript;
mod zoneinfo;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use etcetera::BaseStrategy;
use include_dir::Dir;

pub use self::scaffold::{languages, scaffold};
use self::stamp::Stamp;
use crate::io::cache_eviction::record_use;
use crate::io::permissions::create_trusted_directory;

const WIT: &str = include_str!("../../embedded/wit/plugin.wit");

/// In the order in which they are asked to claim a source.
const LANGUAGES: &[&dyn Language] = &[&rust::Rust, &go::Go, &python::Python, &typescript::TypeScript, &c::C];

/// How one language's plugins are recognised and built.
trait Language {
    /// As `--lang` takes it.
    fn name(&self) -> &'static str;

    /// What marks a source as this language's, for people: "a Cargo.toml".
    fn marker(&self) -> &'static str;

    fn claims(&self, source: &Path) -> bool;

    /// Everything in this binary that goes into a build, such as the SDK and the tools' versions.
    /// A change makes the language's plugins stale.
    fn recipe(&self, recipe: &mut blake3::Hasher);

    /// The files whose change, arrival or removal makes the plugin stale. Runs before every job, so it must be quick.
    fn sources(&self, source: &Path) -> Result<Vec<PathBuf>>;

    /// Files other than `sources` whose change may fix a failed build, which has discovered none.
    fn list_possible_inputs(&self, _build: &Build) -> Result<Vec<PathBuf>> {
        Ok(Vec::new())
    }

    /// Writes `build.output`: a component, or a core module with the WIT embedded.
    /// Returns any further files to watch, which only the build could discover.
    fn build(&self, build: &Build) -> Result<Vec<PathBuf>>;

    /// A new plugin's source files, in which `{{name}}` stands for its name.
    fn starter(&self) -> &'static Dir<'static>;

    /// Writes the copy of the SDK that a new plugin refers to, if the language's own tools need one.
    fn copy_sdk(&self, _directory: &Path) -> Result<()> {
        Ok(())
    }
}

/// The paths of one build. All are absolute.
struct Build {
    /// A directory or a single file.
    source: PathBuf,
    /// This source's own directory in the cache. It lasts between builds, and no other build uses it meanwhile.
    scratch: PathBuf,
    output: PathBuf,
    /// For what all plugins share, such as tools.
    cache: PathBuf,
}

/// `EDDY_CACHE_DIR`, or else `eddy` in the user's cache directory. It is created if it is missing.
pub fn cache_dir() -> Result<PathBuf> {
    let directory = match std::env::var_os("EDDY_CACHE_DIR").filter(|directory| !directory.is_empty()) {
        Some(directory) => std::path::absolute(directory)?,
        None => etcetera::choose_base_strategy().context("set EDDY_CACHE_DIR")?.cache_dir().join("eddy"),
    };
    let mut builder = fs::DirBuilder::new();
    builder
        .recursive(true)
        .mode(0o700)
        .create(&directory)
        .with_context(|| format!("cannot create the cache {}; set EDDY_CACHE_DIR to move it", directory.display()))?;
    Ok(directory)
}

/// The built plugin for a source directory or file. It is rebuilt only if the contents of an input have changed.
pub fn build_if_stale(source: &Path) -> Result<PathBuf> {
    Plugin::find(source)?.build_unless(Plugin::is_fresh)
}

/// Builds a source directory or file, stale or not, and returns the built plugin.
pub fn build(source: &Path) -> Result<PathBuf> {
    Plugin::find(source)?.build_unless(|_| Ok(false))
}

/// The files whose change may change the result of building `source`, in order. Some may be absent, or directories.
/// It starts no tool.
pub fn list_source_files(source: &Path) -> Result<Vec<PathBuf>> {
    let Plugin { language, build, stamp, .. } = Plugin::find(source)?;
    let mut paths = BTreeSet::from_iter(language.sources(&build.source)?);
    paths.extend(language.list_possible_inputs(&build)?);
    paths.extend(Stamp::read(&stamp).into_iter().flat_map(Stamp::into_paths));
    Ok(paths.into_iter().collect())
}

struct Plugin {
    language: &'static dyn Language,
    build: Build,
    wasm: PathBuf,
    stamp: PathBuf,
}

impl Plugin {
    fn find(given: &Path) -> Result<Self> {
        let source = given.canonicalize().with_context(|| format!("cannot open the plugin {}", given.display()))?;
        let Some(&language) = LANGUAGES.iter().find(|language| language.claims(&source)) else {
            let markers: Vec<_> = LANGUAGES.iter().map(|language| language.marker()).collect();
            bail!("{} is not a plugin's source: expected {}", given.display(), markers.join(", or "));
        };
        let name = source.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        // A build runs compilers and scripts from the cache.
        let cache = create_trusted_directory(&cache_dir()?)
            .context("cannot use the build cache; fix its permissions, or set EDDY_CACHE_DIR to a private directory")?;
        let scratch = cache.join("plugins").join(format!("{name}-{}", files::path_digest(&source)));
        Ok(Self {
            language,
            wasm: scratch.join(format!("{name}.wasm")),
            stamp: scratch.join("stamp.json"),
            build: Build { source, output: scratch.join("unfinished-output.wasm"), scratch, cache },
        })
    }

    fn recipe(&self) -> String {
        let mut recipe = blake3::Hasher::new();
        recipe.update(self.language.name().as_bytes());
        self.language.recipe(&mut recipe);
        recipe.finalize().to_string()
    }

    fn is_fresh(&self) -> Result<bool> {
        let Some(stamp) = Stamp::read(&self.stamp) else { return Ok(false) };
        Ok(self.wasm.is_file() && stamp.matches(&self.recipe(), &self.language.sources(&self.build.source)?))
    }

    fn build_unless(self, can_reuse: impl Fn(&Self) -> Result<bool>) -> Result<PathBuf> {
        let Build { cache, scratch, .. } = &self.build;
        let cache_lock = prune::lock_shared(cache);
        record_use(&scratch.join(files::LOCK_FILE_NAME));
        if !can_reuse(&self)? {
            let build_lock = files::lock(scratch)?;
            let result = if can_reuse(&self)? { Ok(()) } else { self.rebuild() };
            drop((build_lock, cache_lock));
            if let Err(cause) = prune::prune_if_due(cache) {
                tracing::warn!("cannot prune the build cache {}: {cause:#}", cache.display());
            }
            result?;
        }
        Ok(self.wasm)
    }

    /// The caller holds the lock. A reader without it sees the old plugin or the new, never a part.
    fn rebuild(&self) -> Result<()> {
        let source = &self.build.source;
        eprintln!("Building {}", source.display());
        let started = SystemTime::now();
        let sources = self.language.sources(source)?;
        let discovered =
            self.language.build(&self.build).with_context(|| format!("cannot build {}", source.display()))?;
        // An interruption must not leave the new plugin with the stamp of the old sources.
        _ = fs::remove_file(&self.stamp);
        // On disk before the stamp that vouches for it.
        File::open(&self.build.output)?.sync_all()?;
        fs::rename(&self.build.output, &self.wasm)?;
        Stamp::take(self.recipe(), sources, discovered, started).write(&self.stamp)
    }
}
