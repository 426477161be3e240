//! Keeps the log files that savepoints need.
//!
//! A savepoint's directory links the files from its source offset up to the one that was active at its creation. That
//! last link *pins* all later files in the state directory, because going back reads their records again.

use anyhow::{Context, ensure};

use super::{LogOffset, WriteAheadLog};
use crate::checkpoint::{MANIFEST_NAME, SAVEPOINTS_DIRECTORY, SavepointName};

/// An automatic or incomplete savepoint pins at most this much of each log, since no user has asked for it.
const MAX_IMPLICITLY_PINNED_BYTES: u64 = 1 << 30;
/// A log's files count from 1. This empty one is the pin of a savepoint that has read nothing.
const PLACEHOLDER_FILE: u64 = 0;

fn is_contiguous(files: &[u64]) -> bool {
    files.windows(2).all(|pair| pair[0] + 1 == pair[1])
}

impl WriteAheadLog {
    /// Returns the same source's log in `directory`.
    fn in_directory(&self, directory: std::path::PathBuf) -> Self {
        Self::with_prefix(self.disk.clone(), directory, self.prefix.clone())
    }

    /// Returns the first of `files` that a savepoint pins. They are those before the committed offset, ascending.
    pub(super) fn find_first_pinned_file(&self, files: &[u64]) -> anyhow::Result<Option<u64>> {
        let (savepoints_directory, mut pins) = (self.dir.join(SAVEPOINTS_DIRECTORY), Vec::new());
        for name in self.disk.list(&savepoints_directory)?.iter().filter_map(|name| name.parse::<SavepointName>().ok())
        {
            let savepoint_log = self.in_directory(savepoints_directory.join(name.as_str()));
            // A pin whose next file has been deleted is of no use.
            let is_continued = |pin: &u64| files.first().is_some_and(|&first| first <= pin + 1);
            let Some(pin) = savepoint_log.list_files()?.pop().filter(is_continued) else { continue };
            let is_complete = self.disk.size(&savepoint_log.dir.join(MANIFEST_NAME))?.is_some();
            if (is_complete && name.get_update_number().is_none())
                || self.count_bytes(files.iter().filter(|&&file| file >= pin))? <= MAX_IMPLICITLY_PINNED_BYTES
            {
                pins.push(pin);
            }
        }
        Ok(pins.into_iter().min())
    }

    fn count_bytes<'a>(&self, files: impl Iterator<Item = &'a u64>) -> std::io::Result<u64> {
        files.map(|&file| Ok(self.disk.size(&self.get_file_path(file))?.unwrap_or(0))).sum()
    }

    /// Adds the files from `source_offset` on to the empty `savepoint_log`. It fails if a running job deletes one.
    pub fn pin(&self, source_offset: Option<&[u8]>, savepoint_log: &Self) -> anyhow::Result<()> {
        let first_file = match source_offset {
            // A replayable source has no log, and its offset has another type.
            Some(_) if self.list_files()?.is_empty() => return Ok(()),
            Some(source_offset) => postcard::from_bytes::<LogOffset>(source_offset)?.file,
            None => PLACEHOLDER_FILE,
        };
        match source_offset {
            Some(_) => savepoint_log.link_file(self, first_file)?,
            None => self.disk.write_all(&savepoint_log.get_file_path(first_file), &[])?,
        }
        // A trim that has not seen the pin deletes only files that exist by now.
        let later_files = self.list_files()?.into_iter().filter(|&file| file > first_file);
        later_files.into_iter().try_for_each(|file| savepoint_log.link_file(self, file))?;
        ensure!(is_contiguous(&savepoint_log.list_files()?), "a file of {} is missing", self.describe());
        Ok(())
    }

    pub fn has_files(&self) -> anyhow::Result<bool> {
        Ok(!self.list_files()?.is_empty())
    }

    /// Whether this log has every record that was appended after those in `savepoint_log`.
    pub fn is_continuation_of(&self, savepoint_log: &Self) -> anyhow::Result<bool> {
        let Some(pin) = savepoint_log.list_files()?.pop() else { return Ok(false) };
        let mut files = self.list_files()?;
        files.retain(|&file| file >= pin);
        match files.first() {
            Some(&first) if first == pin => {
                let read_pinned_file = |log: &Self| log.disk.read_all(&log.get_file_path(pin));
                let contents = read_pinned_file(self)?.zip(read_pinned_file(savepoint_log)?);
                Ok(is_contiguous(&files) && contents.is_some_and(|(own, pinned)| own.starts_with(&pinned)))
            }
            first => Ok(is_contiguous(&files) && first == Some(&(pin + 1))),
        }
    }

    /// Adds the files of `savepoint_log` that this log lacks. The last goes first, so that a crash leaves no gap.
    pub fn restore_files(&self, savepoint_log: &Self) -> anyhow::Result<()> {
        let own_files = self.list_files()?;
        let is_missing = |file: &u64| *file != PLACEHOLDER_FILE && !own_files.contains(file);
        for file in savepoint_log.list_files()?.into_iter().rev().filter(is_missing) {
            self.link_file(savepoint_log, file)?;
            self.disk.sync_dir(&self.dir)?;
        }
        Ok(())
    }

    /// Links or copies a file of `source`. It appears whole or not at all.
    fn link_file(&self, source: &Self, file: u64) -> anyhow::Result<()> {
        let (source_path, path) = (source.get_file_path(file), self.get_file_path(file));
        if self.disk.link(&source_path, &path).is_ok() {
            return Ok(());
        }
        let copy_file = || {
            let temporary_path = self.dir.join(format!("{}new", self.prefix));
            self.disk.write_all(&temporary_path, &self.disk.read_all(&source_path)?.context("it is missing")?)?;
            anyhow::Ok(self.disk.rename(&temporary_path, &path)?)
        };
        copy_file().with_context(|| format!("cannot copy the input log {}", source_path.display()))
    }

    fn describe(&self) -> String {
        format!("the input log {}*", self.dir.join(&self.prefix).display())
    }
}
