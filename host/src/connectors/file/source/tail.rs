//! One followed file.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};

use super::file_set::{FileSource, describe_read_failure};
use super::fingerprint::{FileFingerprint, get_inode};
use super::input;
use super::input::Input;
use super::offsets::{FileOffset, FileSplit, OffsetTracker};
use super::once::read_to_end;
use super::rotation::RotatedName;
use super::splits::read_sample;
use crate::connectors::framing::Framer;
use crate::record::{RawBatch, SourceSplit};

/// How many bytes, at the start of the file and before the read position, must be unchanged for a read to count.
const CHECKED_BYTES: usize = 1024;

pub struct Tail {
    /// Its path is `path` if the source's `path` matches that, and otherwise the last path that it matched.
    pub split: FileSplit,
    /// The last known path of the file.
    pub path: PathBuf,
    /// The active log that the file is a generation of.
    pub log_path: PathBuf,
    /// Held open if descriptors allow, so that the file can be finished wherever it is moved.
    pub file: Option<File>,
    /// The first `CHECKED_BYTES` of an uncompressed file.
    pub head: Vec<u8>,
    pub last_change: Instant,
    framer: Framer,
    position: Position,
    /// The file has been read up to the size in `split.fingerprint`.
    is_read: bool,
}

enum Position {
    /// The offset of the next byte, and the checksum of the bytes just before it.
    Plain { byte_offset: u64, checksum: u32 },
    /// A compressed file is read in one pass, from this offset.
    Compressed(Option<FileOffset>),
}

/// Where a file is, and what the source knows it as.
pub struct TailTarget<'a> {
    pub number: u64,
    pub path: &'a Path,
    pub log_path: &'a Path,
    /// The source's `path` matches `path`.
    pub is_matched: bool,
}

impl Tail {
    /// Starts at `offset`, or at the beginning. `None` if the file does not start with the bytes before `offset`.
    pub fn open(source: &FileSource, target: &TailTarget, offset: Option<&FileOffset>) -> io::Result<Option<Self>> {
        let file = File::open(target.path)?;
        let fingerprint = FileFingerprint::from(&file.metadata()?);
        let matched_path = if target.is_matched { target.path } else { target.log_path };
        let mut framer = source.create_framer(target.path, matched_path);
        let (mut head, mut is_read) = (Vec::new(), false);
        let position = if input::is_compressed(&file)? {
            framer = framer.with_lookahead();
            is_read = offset.is_some_and(|offset| offset.is_done && offset.fingerprint.has_same_content(&fingerprint));
            if let Some(offset) = offset.filter(|_| !is_read)
                && Input::resume(file.try_clone()?, offset, &mut framer.fork(), source.max_expansion)?.is_none()
            {
                return Ok(None);
            }
            Position::Compressed(offset.cloned())
        } else {
            head = read_head(&file)?;
            let resume = |offset| Input::resume(file.try_clone()?, offset, &mut framer, source.max_expansion);
            let byte_offset = match offset.map(resume).transpose()? {
                Some(None) => return Ok(None),
                input => input.flatten().map_or(0, |input| input.produced),
            };
            Position::Plain { byte_offset, checksum: compute_checksum(&file, byte_offset)?.unwrap_or(0) }
        };
        Ok(Some(Self {
            split: FileSplit { number: target.number, path: matched_path.into(), fingerprint },
            path: target.path.into(),
            log_path: target.log_path.into(),
            file: Some(file),
            head,
            last_change: Instant::now(),
            framer,
            position,
            is_read,
        }))
    }

    pub fn get_split(&self) -> &Arc<SourceSplit> {
        self.framer.get_split()
    }

    pub fn set_path(&mut self, source: &FileSource, path: &Path) {
        if self.path != path {
            self.path = path.into();
            self.framer.set_split(source.create_split(path));
        }
    }

    /// `None` if the file is not held open and is no longer at `path`.
    pub fn open_file(&self) -> Option<File> {
        let is_same =
            |file: &File| file.metadata().is_ok_and(|found| get_inode(&found) == self.split.fingerprint.inode);
        self.file.as_ref().map_or_else(|| File::open(&self.path).ok().filter(is_same), |file| file.try_clone().ok())
    }

    /// Whether the file may have unread bytes, given its current `fingerprint`.
    pub fn is_behind(&self, fingerprint: &FileFingerprint) -> bool {
        !self.is_read || *fingerprint != self.split.fingerprint
    }

    /// Whether the file is a compressed file or an older generation of a log, to which no writer should append.
    pub fn is_rotated(&self) -> bool {
        let has_rotated_name = || RotatedName::parse(&self.path).is_some_and(|name| !name.is_infix);
        matches!(self.position, Position::Compressed(_))
            || self.split.path != self.path
            || (self.path != self.log_path && has_rotated_name() && self.log_path.exists())
    }

    pub fn has_partial_record(&self) -> bool {
        self.framer.has_partial()
    }

    /// Whether the file still holds the bytes that were read from it.
    pub fn is_intact(&self, file: &File) -> io::Result<bool> {
        Ok(match self.position {
            Position::Plain { byte_offset, checksum } => {
                compute_checksum(file, byte_offset)? == Some(checksum) && read_head(file)?.starts_with(&self.head)
            }
            Position::Compressed(_) => self.split.fingerprint.has_same_content(&(&file.metadata()?).into()),
        })
    }

    /// The first unread rows, if there are any. It does not move the read position.
    pub fn read_sample(&self, source: &FileSource) -> Option<RawBatch> {
        let (file, mut framer) = (self.open_file()?, self.framer.fork());
        match &self.position {
            Position::Plain { byte_offset, checksum } => {
                let (mut byte_offset, mut checksum) = (*byte_offset, *checksum);
                let mut reader = CheckedReader {
                    file: &file,
                    byte_offset: &mut byte_offset,
                    checksum: &mut checksum,
                    is_truncated: false,
                };
                read_sample(framer, &mut reader, false)
            }
            Position::Compressed(_) if self.is_read => None,
            Position::Compressed(offset) => {
                let mut input = Input::open(file, offset.as_ref(), &mut framer, source.max_expansion).ok()??;
                read_sample(framer, &mut input, true)
            }
        }
    }

    /// Pushes the rows that were appended. False if the file was moved or truncated first; the next poll handles that.
    pub fn read_appended(&mut self, source: &FileSource, tracker: &mut OffsetTracker) -> Result<bool> {
        let Some(file) = self.open_file() else { return Ok(false) };
        let fingerprint = FileFingerprint::from(&file.metadata()?);
        if !self.is_intact(&file).with_context(|| describe_read_failure(&self.path))? {
            return Ok(false);
        }
        (self.split.fingerprint, self.last_change) = (fingerprint, Instant::now());
        match &mut self.position {
            Position::Compressed(_) if self.is_read => {}
            Position::Compressed(offset) => {
                let input = Input::open(file, offset.as_ref(), &mut self.framer, source.max_expansion);
                let Some(mut input) = input.with_context(|| describe_read_failure(&self.path))? else {
                    return Ok(false);
                };
                read_to_end(&mut input, &self.split, &mut self.framer, tracker, drop)?;
            }
            Position::Plain { byte_offset, checksum } => loop {
                let mut reader = CheckedReader { file: &file, byte_offset, checksum, is_truncated: false };
                let has_more = self.framer.fill(&mut reader).with_context(|| describe_read_failure(&self.path))?;
                if reader.is_truncated {
                    self.is_read = false;
                    return Ok(false);
                }
                if self.head.len() < CHECKED_BYTES {
                    let head = read_head(&file)?;
                    self.head.extend(head.strip_prefix(&self.head[..]).unwrap_or_default());
                }
                tracker.push_records(&self.split, &mut self.framer, false)?;
                // Stopping at the earlier size lets the other files be read while this one grows.
                if !has_more || *byte_offset >= fingerprint.size {
                    break;
                }
            },
        }
        self.is_read = true;
        Ok(true)
    }

    /// Pushes a last line that has no newline, because no more will be written.
    pub fn flush_partial_record(&mut self, tracker: &mut OffsetTracker) -> Result<()> {
        match self.position {
            Position::Plain { .. } => tracker.push_records(&self.split, &mut self.framer, true),
            Position::Compressed(_) => Ok(()),
        }
    }
}

/// Reads a file from an offset, unless the bytes before it have changed: it may be truncated and grow again.
struct CheckedReader<'a> {
    file: &'a File,
    byte_offset: &'a mut u64,
    checksum: &'a mut u32,
    is_truncated: bool,
}

impl Read for CheckedReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, *self.byte_offset)?;
        let end = *self.byte_offset + count as u64;
        // The old checksum is verified last, so that it validates both reads before it.
        match (compute_checksum(self.file, end)?, compute_checksum(self.file, *self.byte_offset)?) {
            (Some(new), Some(old)) if old == *self.checksum => (*self.byte_offset, *self.checksum) = (end, new),
            _ => self.is_truncated = true,
        }
        Ok(if self.is_truncated { 0 } else { count })
    }
}

fn read_head(file: &File) -> io::Result<Vec<u8>> {
    let mut head = vec![0; CHECKED_BYTES];
    let count = file.read_at(&mut head, 0)?;
    head.truncate(count);
    Ok(head)
}

/// The checksum of the `CHECKED_BYTES` before `end`. `None` if the file is shorter than `end`.
pub fn compute_checksum(file: &File, end: u64) -> io::Result<Option<u32>> {
    let bytes = &mut [0; CHECKED_BYTES][..end.min(CHECKED_BYTES as u64) as usize];
    match file.read_exact_at(bytes, end - bytes.len() as u64) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        other => other.map(|()| Some(crc32fast::hash(bytes))),
    }
}
