//! The cache of compiled plugins. Its files are native code, so it is used only if no other user can modify it.

use std::fs::{self, DirEntry, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use tempfile::{NamedTempFile, TempPath};
use wasmtime::component::Component;
use wasmtime::{Engine, Module};

use crate::config::Size;
use crate::io::cache_eviction::{CacheEntry, read_age, record_use, select_evictions};
use crate::io::permissions::{check_trusted_file, create_trusted_directory};

const MAX_CACHE_SIZE: Size = Size::mib(2048);

/// A compiled component or core module.
pub(super) trait Artifact: Sized {
    fn serialize_code(&self) -> wasmtime::Result<Vec<u8>>;

    /// # Safety
    ///
    /// `path` must have the output of `serialize_code`, and must not be modified while the result is alive.
    unsafe fn deserialize_code(engine: &Engine, path: &Path) -> Option<Self>;
}

macro_rules! implement_artifact {
    ($($artifact:ty),*) => {$(
        impl Artifact for $artifact {
            fn serialize_code(&self) -> wasmtime::Result<Vec<u8>> {
                self.serialize()
            }

            unsafe fn deserialize_code(engine: &Engine, path: &Path) -> Option<Self> {
                // SAFETY: the caller guarantees the file's contents.
                let mapped = unsafe { Self::deserialize_file(engine, path) };
                // A file on a `noexec` mount cannot be mapped as executable, but a copy in memory can.
                // SAFETY: as above.
                mapped.ok().or_else(|| unsafe { Self::deserialize(engine, fs::read(path).ok()?) }.ok())
            }
        }
    )*};
}

implement_artifact!(Component, Module);

pub(super) struct CodeCache {
    engine: Engine,
    directory: PathBuf,
}

impl CodeCache {
    pub fn new(engine: Engine, directory: PathBuf) -> Self {
        Self { engine, directory }
    }

    /// Loads the artifact with this `key`, or compiles and stores it. An unusable cache is only logged.
    pub fn load_or_compile<A: Artifact>(&self, key: &str, compile: impl FnOnce() -> Result<A>) -> Result<A> {
        let log_failure = |cause: anyhow::Error| {
            tracing::warn!("cannot cache compiled code in {}: {cause:#}", self.directory.display());
        };
        let Ok(directory) = create_trusted_directory(&self.directory).map_err(log_failure) else { return compile() };
        let mut settings = DefaultHasher::new();
        self.engine.precompile_compatibility_hash().hash(&mut settings);
        let path = directory.join(format!("{key}-{:016x}.cwasm", settings.finish()));
        if let Some(artifact) = self.load_artifact(&path) {
            return Ok(artifact);
        }
        // Jobs that start together on a new plugin compile it once.
        let lock = acquire_lock(&directory.join(format!("{key}.lock")));
        if let Some(artifact) = lock.as_ref().ok().and_then(|_| self.load_artifact(&path)) {
            return Ok(artifact);
        }
        if let Some(cause) = path.exists().then(|| check_trusted_file(&path).err()).flatten() {
            tracing::warn!("replacing untrusted compiled code: {cause:#}");
        }
        let artifact = compile()?;
        // When it is mapped from the file, instances share its memory image.
        let stored = store_artifact(&artifact, &directory, &path).map_err(log_failure);
        let artifact = stored.ok().and_then(|()| self.load_artifact(&path)).unwrap_or(artifact);
        prune_directory(&directory);
        Ok(artifact)
    }

    /// Removes the artifacts whose keys start with `key_prefix`.
    pub fn evict(&self, key_prefix: &str) {
        list_files(&self.directory)
            .filter(|file| file.file_name().as_encoded_bytes().starts_with(key_prefix.as_bytes()))
            .for_each(|file| _ = fs::remove_file(file.path()));
    }

    /// `path` must be in a trusted directory.
    fn load_artifact<A: Artifact>(&self, path: &Path) -> Option<A> {
        check_trusted_file(path).ok()?;
        record_use(path);
        // SAFETY: no other user can modify or replace the file, and `store_artifact` writes it atomically.
        unsafe { A::deserialize_code(&self.engine, path) }
    }
}

fn list_files(directory: &Path) -> impl Iterator<Item = DirEntry> {
    fs::read_dir(directory).into_iter().flatten().flatten()
}

/// Needs no lock: a process that has mapped a removed file keeps it, and one that has not compiles it again.
fn prune_directory(directory: &Path) {
    let read_entry = |file: DirEntry| {
        let path = file.path();
        Some(CacheEntry { size_bytes: file.metadata().ok()?.len(), idle_time: read_age(&path)?, path })
    };
    let entries = list_files(directory).filter_map(read_entry).collect();
    for entry in select_evictions(entries, MAX_CACHE_SIZE.0, Duration::MAX) {
        _ = fs::remove_file(entry.path);
    }
}

/// Dropping the result releases the lock and deletes its file.
fn acquire_lock(path: &Path) -> std::io::Result<(File, TempPath)> {
    let (file, path) = (File::create(path)?, TempPath::try_from_path(path)?);
    file.lock()?;
    Ok((file, path))
}

fn store_artifact(artifact: &impl Artifact, directory: &Path, path: &Path) -> Result<()> {
    let mut file = NamedTempFile::new_in(directory)?;
    file.write_all(&artifact.serialize_code()?)?;
    file.as_file().sync_data()?;
    file.persist(path)?;
    Ok(())
}
