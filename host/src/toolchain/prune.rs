//! Removes unused builds, interpreters and tools from the cache.
//!
//! A process holds a shared lock on the cache while it checks or builds a plugin, and pruning needs the exclusive lock.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use walkdir::WalkDir;

use super::files::LOCK_FILE_NAME;
use crate::config::Size;
use crate::io::cache_eviction::{CacheEntry, read_age, select_evictions};

const MAX_TOTAL_SIZE: Size = Size::mib(4096);
const MAX_IDLE_TIME: Duration = Duration::from_hours(30 * 24);
/// A process reads a built plugin after it has released the lock.
const MIN_IDLE_TIME: Duration = Duration::from_hours(1);
/// Measuring the entries visits every file.
const PRUNE_INTERVAL: Duration = Duration::from_hours(24);
/// Each child of these is an entry.
const PARENT_DIRECTORIES: [&str; 3] = ["plugins", "interpreters", "tools"];
/// Cargo's target directory, which is one entry.
pub const CARGO_DIRECTORY: &str = "cargo";

/// Prevents pruning until the result is dropped. It is `None` on a file system without locks, which is never pruned.
pub fn lock_shared(cache: &Path) -> Option<File> {
    File::open(cache).ok().filter(|directory| directory.lock_shared().is_ok())
}

/// Does nothing while another thread or process holds the shared lock.
pub fn prune_if_due(cache: &Path) -> Result<()> {
    let marker = cache.join("last-pruned");
    if read_age(&marker).is_some_and(|age| age < PRUNE_INTERVAL) {
        return Ok(());
    }
    let lock = File::open(cache)?;
    if lock.try_lock().is_err() {
        return Ok(());
    }
    fs::write(marker, "\n")?;
    let children = PARENT_DIRECTORIES.iter().flat_map(|name| fs::read_dir(cache.join(name)).into_iter().flatten());
    let paths = children.flatten().map(|child| child.path()).chain([cache.join(CARGO_DIRECTORY)]);
    let mut evictions = select_evictions(paths.filter_map(measure_entry).collect(), MAX_TOTAL_SIZE.0, MAX_IDLE_TIME);
    evictions.retain(|entry| entry.idle_time > MIN_IDLE_TIME);
    // An entry is renamed first, so that an interrupted removal does not leave a part of it in use.
    let trash = cache.join("trash");
    fs::create_dir_all(&trash)?;
    for entry in evictions {
        fs::rename(entry.path, tempfile::tempdir_in(&trash)?.keep().join("entry"))?;
    }
    Ok(fs::remove_dir_all(trash)?)
}

fn measure_entry(path: PathBuf) -> Option<CacheEntry> {
    let idle_time = read_age(&path.join(LOCK_FILE_NAME)).or_else(|| read_age(&path))?;
    let files = WalkDir::new(&path).into_iter().flatten().filter_map(|file| file.metadata().ok());
    Some(CacheEntry { size_bytes: files.map(|metadata| metadata.len()).sum(), idle_time, path })
}
