//! How far each file has been read, and the source offsets that record it.
//!
//! Every batch needs the offsets of all files at the time it was read. So changes go into a log, and a batch keeps
//! only the log's length, which costs the same for one file or ten thousand.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::fingerprint::{FileFingerprint, Timestamp, to_timestamp};
use crate::connectors::api::source_queue::SourceQueue;
use crate::connectors::framing::Framer;
use crate::connectors::framing::position::StreamPosition;
use crate::formats::Format;
use crate::record::{RawBatch, SourceSplit, pack};

#[derive(Clone, Serialize, Deserialize)]
pub struct FileOffset {
    pub path: OsString,
    /// The file as it was before the bytes up to `position` were read.
    pub fingerprint: FileFingerprint,
    pub position: StreamPosition,
    /// The file had no more records.
    pub is_done: bool,
}

/// By a number that each file gets when it is first read.
pub type FileOffsets = BTreeMap<u64, Arc<FileOffset>>;

/// The source's position in a checkpoint.
#[derive(Default)]
pub struct FileSourceOffset {
    pub offsets: FileOffsets,
    /// With `follow`: every line written before this time has been read, or was rotated before the job first started.
    pub scan_time: Option<Timestamp>,
}

impl FileSourceOffset {
    pub fn decode(source_offset: Option<&[u8]>) -> Result<Self> {
        let Some(source_offset) = source_offset else { return Ok(Self::default()) };
        let decode = || -> postcard::Result<Self> {
            let (offsets, trailer) = postcard::take_from_bytes(source_offset)?;
            Ok(Self { offsets, scan_time: (!trailer.is_empty()).then(|| postcard::from_bytes(trailer)).transpose()? })
        };
        decode().context("the checkpoint has invalid file offsets")
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut source_offset = pack(&self.offsets);
        source_offset.extend(self.scan_time.iter().flat_map(pack));
        source_offset
    }

    /// Whether each line before `target` has been read.
    pub fn has_reached(&self, target: &Self) -> bool {
        // Rotation renames a followed file, and a later scan has also read those that `offsets` no longer has.
        let get_file_id = |offset: &FileOffset| match target.scan_time {
            Some(_) => (Some(offset.fingerprint.inode), None),
            None => (None, Some(offset.path.clone())),
        };
        let line_counts: HashMap<_, _> =
            self.offsets.values().map(|offset| (get_file_id(offset), offset.position.line)).collect();
        let is_read = |offset: &Arc<FileOffset>| {
            line_counts.get(&get_file_id(offset)).copied().unwrap_or(0) >= offset.position.line
        };
        target.scan_time.is_some() && self.scan_time > target.scan_time || target.offsets.values().all(is_read)
    }
}

/// A file that is being read.
#[derive(Clone)]
pub struct FileSplit {
    pub number: u64,
    pub path: OsString,
    pub fingerprint: FileFingerprint,
}

impl FileSplit {
    pub fn offset(&self, position: StreamPosition, is_done: bool) -> Arc<FileOffset> {
        Arc::new(FileOffset { path: self.path.clone(), fingerprint: self.fingerprint, position, is_done })
    }
}

/// `None` removes a file's offset.
type ChangeLog = Arc<Mutex<Vec<(u64, Option<Arc<FileOffset>>)>>>;

pub struct OffsetTracker<'f> {
    pub source_queue: &'f SourceQueue,
    pub last_delivery: Instant,
    offsets: FileOffsets,
    scan_time: Option<Timestamp>,
    log: ChangeLog,
    next_number: u64,
    /// The offsets have changed since the last batch.
    has_pending_changes: bool,
}

impl<'f> OffsetTracker<'f> {
    pub fn new(FileSourceOffset { offsets, scan_time }: FileSourceOffset, source_queue: &'f SourceQueue) -> Self {
        let next_number = offsets.last_key_value().map_or(0, |(number, _)| number + 1);
        Self {
            source_queue,
            last_delivery: Instant::now(),
            log: create_log(&offsets),
            offsets,
            scan_time,
            next_number,
            has_pending_changes: false,
        }
    }

    pub fn get_offsets(&self) -> &FileOffsets {
        &self.offsets
    }

    /// See [`FileSourceOffset::scan_time`]. A source offset that lacks it was taken after the newest file's last change.
    pub fn get_scan_time(&mut self) -> Timestamp {
        let last_modified = || self.offsets.values().map(|offset| offset.fingerprint.modified).max();
        *self.scan_time.get_or_insert_with(|| last_modified().unwrap_or_else(|| to_timestamp(SystemTime::now())))
    }

    /// The next source offset has the new time. It does not cause a checkpoint itself.
    pub fn advance_scan_time(&mut self, scan_time: Timestamp) {
        self.scan_time = Some(self.get_scan_time().max(scan_time));
    }

    pub fn allocate_split_number(&mut self) -> u64 {
        self.next_number += 1;
        self.next_number - 1
    }

    /// Pushes the complete records that the framer holds.
    pub fn push_records(&mut self, split: &FileSplit, framer: &mut Framer, at_end: bool) -> Result<()> {
        let Some((raw_batch, positions)) = framer.take_batch(at_end)? else { return Ok(()) };
        let last_position = positions.get_last_position(&raw_batch);
        self.push_batch(split, raw_batch, last_position, move |raw_batch, row| {
            positions.get_position_after(raw_batch, row)
        })
    }

    /// `get_position` returns the position after a row of `raw_batch`.
    pub fn push_batch(
        &mut self,
        split: &FileSplit,
        raw_batch: RawBatch,
        last_position: StreamPosition,
        get_position: impl Fn(&RawBatch, usize) -> StreamPosition + Send + Sync + 'static,
    ) -> Result<()> {
        let (get_previous_offset, split) = (self.snapshot(), split.clone());
        self.set(split.number, Some(split.offset(last_position, false)));
        (self.has_pending_changes, self.last_delivery) = (false, Instant::now());
        let source_offset = move |raw_batch: &RawBatch, rows: usize| {
            let mut source_offset = get_previous_offset();
            source_offset.offsets.extend(
                rows.checked_sub(1).map(|row| (split.number, split.offset(get_position(raw_batch, row), false))),
            );
            source_offset.encode()
        };
        Ok(self.source_queue.push(raw_batch, Box::new(source_offset))?)
    }

    /// Records a file's current name and fingerprint, and whether it has been read to its end.
    pub fn update(&mut self, split: &FileSplit, is_done: bool) {
        if let Some(offset) = self.offsets.get(&split.number) {
            self.set(split.number, Some(split.offset(offset.position.clone(), is_done)));
        }
    }

    /// Records that a file was renamed, or was replaced by one that starts with the same bytes.
    pub fn relocate(&mut self, split: &FileSplit) {
        let Some(offset) = self.offsets.get(&split.number) else { return };
        if offset.path != split.path || offset.fingerprint.inode != split.fingerprint.inode {
            self.update(split, offset.is_done && offset.fingerprint.has_same_content(&split.fingerprint));
        }
    }

    /// Pushes an empty batch with the current offsets, if they have changed since the last batch.
    pub fn flush(&mut self, split: Arc<SourceSplit>) -> Result<()> {
        if std::mem::take(&mut self.has_pending_changes) {
            let (data, rows, faults, envelopes) = Default::default();
            let get_source_offset = self.snapshot();
            let raw_batch = RawBatch { split, format: Format::Bytes, data, rows, faults, envelopes };
            self.source_queue.push(raw_batch, Box::new(move |_, _| get_source_offset().encode()))?;
        }
        Ok(())
    }

    /// `None` removes the file's offset.
    pub fn set(&mut self, number: u64, offset: Option<Arc<FileOffset>>) {
        apply_change(&mut self.offsets, number, &offset);
        self.has_pending_changes = true;
        self.log.lock().push((number, offset));
        if self.log.lock().len() > 2 * self.offsets.len() + 16 {
            self.log = create_log(&self.offsets);
        }
    }

    fn snapshot(&self) -> impl Fn() -> FileSourceOffset + use<> {
        let (log, length, scan_time) = (self.log.clone(), self.log.lock().len(), self.scan_time);
        move || {
            let mut offsets = FileOffsets::new();
            log.lock()[..length].iter().for_each(|(number, offset)| apply_change(&mut offsets, *number, offset));
            FileSourceOffset { offsets, scan_time }
        }
    }
}

fn apply_change(offsets: &mut FileOffsets, number: u64, offset: &Option<Arc<FileOffset>>) {
    match offset {
        Some(offset) => offsets.insert(number, offset.clone()),
        None => offsets.remove(&number),
    };
}

fn create_log(offsets: &FileOffsets) -> ChangeLog {
    Arc::new(Mutex::new(offsets.iter().map(|(&number, offset)| (number, Some(offset.clone()))).collect()))
}
