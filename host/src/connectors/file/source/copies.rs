//! Recognizes the copies that rotation makes, so that their lines are not read twice.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::file_set::FileSource;
use super::fingerprint::{FileFingerprint, to_timestamp};
use super::input;
use super::input::Input;
use super::offsets::{FileOffset, FileSplit};
use super::rotation::{Entry, get_uncompressed_path};
use super::tail::compute_checksum;

const COMPARED_BYTES: usize = 64 << 10;
/// How long a compressed file must be unchanged to count as complete.
const COMPRESSION_TIMEOUT: Duration = Duration::from_secs(1);

/// Whether `entry` is a full or partial copy of a file that the source reads instead: the output of a compressor
/// whose input still exists, or the copy that `copytruncate` makes before it truncates `active_log`.
pub fn is_copy(entry: &Entry, active_log: Option<&Path>, is_read: impl Fn(&Path) -> bool) -> bool {
    let uncompressed_path = get_uncompressed_path(&entry.path);
    if uncompressed_path != entry.path {
        let is_archive_of = |path: &Path| Ok::<_, io::Error>(read_start(path)?.starts_with(&read_start(&entry.path)?));
        return is_read(&uncompressed_path) && is_archive_of(&uncompressed_path).unwrap_or(false);
    }
    let originals = active_log.into_iter().flat_map(|path| [path.to_owned(), path.with_added_extension("tmp")]);
    originals.filter(|path| *path != entry.path).any(|path| is_plain_copy(entry, &path).unwrap_or(false))
}

fn is_plain_copy(entry: &Entry, original_path: &Path) -> io::Result<bool> {
    let (copy, original, size) = (File::open(&entry.path)?, File::open(original_path)?, entry.metadata.len());
    // A renamed log is older than the file that replaces it, whatever their lines.
    Ok(entry.metadata.created().ok() >= original.metadata()?.created().ok()
        && compute_checksum(&copy, size)? == compute_checksum(&original, size)?
        && read_start(original_path)?.starts_with(&read_start(&entry.path)?))
}

/// The first decompressed bytes of a file, which may be incomplete.
pub fn read_start(path: &Path) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    // The bytes before a decompression error are still valid.
    _ = Input::new(File::open(path)?, u64::MAX)?.take(COMPARED_BYTES as u64).read_to_end(&mut start);
    Ok(start)
}

/// Whether `entry` is a compressed file that may still be written to.
pub fn is_being_compressed(entry: &Entry, now: SystemTime) -> bool {
    let fingerprint = FileFingerprint::from(&entry.metadata);
    // A rename updates only the change time, and the modification time can be set to the future.
    to_timestamp(now - COMPRESSION_TIMEOUT) < fingerprint.modified.min(fingerprint.changed)
        && File::open(&entry.path).is_ok_and(|file| input::is_compressed(&file).unwrap_or(false))
}

/// The offset after the last record of the file at `path`. `None` if it has no record.
pub fn find_end_offset(source: &FileSource, path: &Path, split: &FileSplit) -> anyhow::Result<Option<FileOffset>> {
    let file = File::open(path)?;
    let fingerprint = FileFingerprint::from(&file.metadata()?);
    let mut input = Input::new(file, source.max_expansion)?;
    let mut framer = source.create_framer(path, Path::new(&split.path));
    let (mut position, mut has_more) = (None, true);
    while has_more {
        has_more = framer.fill(&mut input)?;
        position = framer
            .take_batch(!has_more)?
            .map(|(raw_batch, positions)| positions.get_last_position(&raw_batch))
            .or(position);
    }
    Ok(position.map(|position| FileOffset { path: split.path.clone(), fingerprint, position, is_done: true }))
}
