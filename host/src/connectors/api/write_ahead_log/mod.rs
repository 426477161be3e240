//! The write-ahead log of a source that cannot replay. `docs/stored-formats.md` gives the layout.
//!
//! A batch is appended before the pipeline reads it, so it survives a crash. Each start begins a new file, so only a
//! file's last entry can be torn. A file is deleted once a checkpoint's offset is past it, unless a savepoint pins it.

mod entry;
mod retention;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use self::entry::{encode_entry, read_entry};
use super::offset_encoder::OffsetEncoder;
use crate::io::filesystem::{Disk, DiskFile};
use crate::record::RawBatch;

const MAX_FILE_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
struct LogOffset {
    file: u64,
    entry: u64,
    row: usize,
}

impl LogOffset {
    fn into_encoder(self) -> OffsetEncoder {
        Box::new(move |_, rows| crate::record::pack(&LogOffset { row: self.row + rows, ..self }))
    }
}

pub struct WriteAheadLog {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    prefix: String,
    active_file: Option<Arc<dyn DiskFile>>,
    written_bytes: usize,
    next: LogOffset,
    trimmed_below: u64,
}

impl WriteAheadLog {
    /// File names in `dir` include `run_id` and `source`.
    pub fn new(disk: Arc<dyn Disk>, dir: PathBuf, run_id: &str, source: &str) -> Self {
        Self::with_prefix(disk, dir, format!("log.{run_id}.{source}."))
    }

    fn with_prefix(disk: Arc<dyn Disk>, dir: PathBuf, prefix: String) -> Self {
        Self { disk, dir, prefix, active_file: None, written_bytes: 0, next: LogOffset::default(), trimmed_below: 0 }
    }

    /// Whether the file `name` in the state directory is the log of another run.
    pub fn is_stale(name: &str, run_id: &str) -> bool {
        name.strip_prefix("log.").is_some_and(|rest| !rest.starts_with(run_id))
    }

    /// Whether `source_offset` is at or after `target_offset`.
    pub fn has_reached_offset(source_offset: Option<&[u8]>, target_offset: &[u8]) -> anyhow::Result<bool> {
        let offset: LogOffset = source_offset.map(postcard::from_bytes).transpose()?.unwrap_or_default();
        Ok(offset >= postcard::from_bytes(target_offset)?)
    }

    fn get_file_path(&self, file: u64) -> PathBuf {
        self.dir.join(format!("{}{file}", self.prefix))
    }

    fn list_files(&self) -> anyhow::Result<Vec<u64>> {
        let names = self.disk.list(&self.dir)?;
        let mut files: Vec<u64> =
            names.iter().filter_map(|name| name.strip_prefix(&self.prefix)?.parse().ok()).collect();
        files.sort_unstable();
        Ok(files)
    }

    /// Opens the records after `source_offset` for reading.
    fn open_backlog(&self, source_offset: Option<&[u8]>) -> anyhow::Result<Backlog> {
        let start: LogOffset = source_offset.map(postcard::from_bytes).transpose()?.unwrap_or_default();
        let mut files = self.list_files()?;
        files.retain(|&file| file >= start.file);
        let mut previous_file = source_offset.map(|_| start.file);
        for &file in &files {
            let expected_file = previous_file.replace(file).map_or(file, |previous| previous + 1);
            ensure!(
                file <= expected_file,
                "the input log is corrupt: {} is missing",
                self.get_file_path(expected_file).display()
            );
        }
        Ok(Backlog {
            disk: self.disk.clone(),
            files: files.into_iter().map(|file| (file, self.get_file_path(file))).collect(),
            start,
            current_file: None,
        })
    }

    /// Checks every entry after `source_offset`, and returns their record count. It writes nothing.
    pub fn verify_backlog(&self, source_offset: Option<&[u8]>) -> anyhow::Result<u64> {
        // A replayable source has no log, and its offset has another type.
        if self.list_files()?.is_empty() {
            return Ok(0);
        }
        self.open_backlog(source_offset)?.map(|entry| entry.map(|(raw_batch, _)| raw_batch.rows.len() as u64)).sum()
    }

    /// Returns the records after `source_offset`. Later appends go to a new file.
    pub fn recover(&mut self, source_offset: Option<&[u8]>) -> anyhow::Result<Backlog> {
        let backlog = self.open_backlog(source_offset)?;
        self.next.file = backlog.files.back().map_or(backlog.start.file, |(file, _)| *file) + 1;
        Ok(backlog)
    }

    pub fn append(&mut self, raw_batch: &RawBatch) -> anyhow::Result<OffsetEncoder> {
        let path = self.get_file_path(self.next.file);
        let entry = self.next;
        self.write_entry(raw_batch).with_context(|| format!("cannot write the input log {}", path.display()))?;
        Ok(entry.into_encoder())
    }

    fn write_entry(&mut self, raw_batch: &RawBatch) -> anyhow::Result<()> {
        let entry = encode_entry(raw_batch)?;
        let file = match &self.active_file {
            Some(file) => file.clone(),
            None => {
                let file = self.disk.open(&self.get_file_path(self.next.file))?;
                self.disk.sync_dir(&self.dir)?;
                self.active_file.insert(file).clone()
            }
        };
        let appended = file.append(&entry);
        self.written_bytes += entry.len();
        self.next.entry += 1;
        // Nothing may follow a failed write, which can leave half an entry.
        if appended.is_err() || self.written_bytes >= MAX_FILE_BYTES {
            self.next = LogOffset { file: self.next.file + 1, ..LogOffset::default() };
            (self.active_file, self.written_bytes) = (None, 0);
            file.sync()?;
        }
        Ok(appended?)
    }

    /// The only file that may hold unsynced entries.
    pub fn get_active_file(&self) -> Option<Arc<dyn DiskFile>> {
        self.active_file.clone()
    }

    /// Deletes all of its files.
    pub fn clear(&self) -> anyhow::Result<()> {
        self.list_files()?.into_iter().try_for_each(|file| Ok(self.disk.remove(&self.get_file_path(file))?))
    }

    pub fn trim(&mut self, source_offset: &[u8]) -> anyhow::Result<()> {
        let committed: LogOffset = postcard::from_bytes(source_offset)?;
        if committed.file > self.trimmed_below {
            let mut files = self.list_files()?;
            files.retain(|&file| file < committed.file);
            let first_kept_file = self.find_first_pinned_file(&files)?.unwrap_or(committed.file);
            for file in files.into_iter().filter(|&file| file < first_kept_file) {
                self.disk.remove(&self.get_file_path(file))?;
            }
            self.trimmed_below = committed.file;
        }
        Ok(())
    }
}

/// Iterates over the logged batches after an offset, with one file in memory at a time.
pub struct Backlog {
    disk: Arc<dyn Disk>,
    files: VecDeque<(u64, PathBuf)>,
    start: LogOffset,
    current_file: Option<LoadedFile>,
}

struct LoadedFile {
    path: PathBuf,
    bytes: Vec<u8>,
    offset: usize,
    next_entry: LogOffset,
}

impl Backlog {
    fn read_batch(&mut self) -> anyhow::Result<Option<(RawBatch, OffsetEncoder)>> {
        loop {
            let Some(LoadedFile { path, bytes, offset, next_entry }) = &mut self.current_file else {
                let Some((file, path)) = self.files.pop_front() else { return Ok(None) };
                let bytes =
                    self.disk.read_all(&path).map_err(anyhow::Error::from).and_then(|it| it.context("not found"));
                let bytes = bytes.with_context(|| format!("cannot read the input log {}", path.display()))?;
                self.current_file =
                    Some(LoadedFile { path, bytes, offset: 0, next_entry: LogOffset { file, entry: 0, row: 0 } });
                continue;
            };
            let describe_corruption = || format!("the input log {} is corrupt", path.display());
            let Some(body) = read_entry(bytes, offset).with_context(describe_corruption)? else {
                self.current_file = None;
                continue;
            };
            let position = *next_entry;
            next_entry.entry += 1;
            if position >= (LogOffset { row: 0, ..self.start }) {
                let position = if position < self.start { self.start } else { position };
                let mut raw_batch: RawBatch = postcard::from_bytes(body).with_context(describe_corruption)?;
                raw_batch.skip(position.row);
                return Ok(Some((raw_batch, position.into_encoder())));
            }
        }
    }
}

impl Iterator for Backlog {
    type Item = anyhow::Result<(RawBatch, OffsetEncoder)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read_batch().transpose()
    }
}
