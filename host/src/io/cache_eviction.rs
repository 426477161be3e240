//! Least-recently-used eviction for caches on disk. A file's modification time is the time of its entry's last use.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// A more recent use is not recorded again, so that most runs do not write to the cache.
const LAST_USE_RESOLUTION: Duration = Duration::from_secs(60);

pub struct CacheEntry {
    pub path: PathBuf,
    pub size_bytes: u64,
    /// The time since its last use.
    pub idle_time: Duration,
}

/// The time since `path` was modified, or `None` if it is missing.
pub fn read_age(path: &Path) -> Option<Duration> {
    Some(path.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default())
}

/// Ignores errors, since a cache may be read-only.
pub fn record_use(path: &Path) {
    if read_age(path).is_some_and(|age| age > LAST_USE_RESOLUTION) {
        _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
    }
}

/// Returns the entries that are idle for over `max_idle_time`, and the least recently used ones beyond `max_bytes`.
pub fn select_evictions(mut entries: Vec<CacheEntry>, max_bytes: u64, max_idle_time: Duration) -> Vec<CacheEntry> {
    entries.sort_by_key(|entry| entry.idle_time);
    let mut total_bytes = 0u64;
    entries.retain(|entry| {
        total_bytes = total_bytes.saturating_add(entry.size_bytes);
        total_bytes > max_bytes || entry.idle_time > max_idle_time
    });
    entries
}
