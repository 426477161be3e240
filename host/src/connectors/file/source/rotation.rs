//! The names that log rotation gives to files, and the order of a log's generations.

use std::cmp::Reverse;
use std::fs::Metadata;
use std::path::{Path, PathBuf};

/// The kubelet compresses into a `.tmp` file, and logrotate's `renamecopy` renames to one.
const ARCHIVE_SUFFIXES: [&str; 4] = [".gz", ".zst", ".zstd", ".tmp"];
const DATE_DIGIT_COUNT: usize = 8;

#[derive(Clone)]
pub struct Entry {
    pub path: PathBuf,
    pub metadata: Metadata,
}

/// The name of a rotated file: `app.log.2.gz`, `app.log-20240531`, `app.2.log` or `app-2024-05-31.log`.
pub struct RotatedName {
    /// The path of the active log in the same directory: `app.log` for each example.
    pub log_path: PathBuf,
    /// The generation precedes the extension. Files that were never rotated often have such names too.
    pub is_infix: bool,
    generation: String,
}

impl RotatedName {
    pub fn parse(path: &Path) -> Option<Self> {
        let name = strip_archive_suffix(path.file_name()?.to_str()?);
        if let Some((log_name, generation)) = split_generation(name) {
            return Some(Self {
                log_path: path.with_file_name(log_name),
                is_infix: false,
                generation: generation.into(),
            });
        }
        let (stem, extension) = name.rsplit_once('.')?;
        let (log_stem, generation) = split_generation(stem)?;
        // `worker-2.log` is another worker's log.
        let is_rotated = generation.starts_with('.') || is_date(generation);
        let log_path = path.with_file_name(format!("{log_stem}.{extension}"));
        is_rotated.then(|| Self { log_path, is_infix: true, generation: generation.into() })
    }
}

/// The path of the active log for a rotated or compressed file, and otherwise `path` itself.
pub fn strip_rotation(path: &Path) -> PathBuf {
    RotatedName::parse(path).map_or_else(|| get_uncompressed_path(path), |name| name.log_path)
}

pub fn get_uncompressed_path(path: &Path) -> PathBuf {
    let name = path.file_name().and_then(|name| name.to_str());
    name.map_or_else(|| path.into(), |name| path.with_file_name(strip_archive_suffix(name)))
}

fn strip_archive_suffix(name: &str) -> &str {
    let stem = ARCHIVE_SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix));
    stem.filter(|stem| !stem.is_empty()).unwrap_or(name)
}

/// Splits `app.log-2024-05-31` into `app.log` and `-2024-05-31`.
fn split_generation(name: &str) -> Option<(&str, &str)> {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || ".-_".contains(c));
    let index = stem.len() + name[stem.len()..].find(['.', '-', '_'])?;
    (index > 0 && name.ends_with(|c: char| c.is_ascii_digit())).then(|| name.split_at(index))
}

fn is_date(generation: &str) -> bool {
    generation.bytes().filter(u8::is_ascii_digit).count() >= DATE_DIGIT_COUNT
}

fn get_generation_numbers(entry: &Entry) -> Vec<u64> {
    let generation = RotatedName::parse(&entry.path).map(|name| name.generation).unwrap_or_default();
    generation.split(['.', '-', '_']).filter_map(|digits| digits.parse().ok()).collect()
}

/// Sorts the rotated files of one log, oldest first.
///
/// Names decide where they can, because the kubelet and other compressors do not preserve the modification time.
pub fn sort_generations(entries: &mut [Entry]) {
    entries.sort_by_cached_key(|entry| (entry.metadata.modified().ok(), entry.path.clone()));
    let numbers: Vec<_> = entries.iter().map(get_generation_numbers).collect();
    if numbers.iter().all(|numbers| numbers.first().is_some_and(|&year_or_date| year_or_date >= 1970)) {
        entries.sort_by_cached_key(get_generation_numbers);
    } else if numbers.iter().all(|numbers| numbers.len() == 1) {
        // logrotate gives the oldest file the highest index, and Log4j the lowest.
        entries.sort_by_cached_key(|entry| Reverse(get_generation_numbers(entry)));
        let inversion_count = entries.windows(2).filter(|pair| is_newer(&pair[0], &pair[1])).count();
        if inversion_count * 2 >= entries.len() {
            entries.reverse();
        }
    }
}

fn is_newer(entry: &Entry, other: &Entry) -> bool {
    let is_archive = |entry: &Entry| get_uncompressed_path(&entry.path) != entry.path;
    if is_archive(entry) != is_archive(other) {
        return is_archive(other);
    }
    entry.metadata.modified().ok() > other.metadata.modified().ok()
        && entry.metadata.created().ok() >= other.metadata.created().ok()
}
