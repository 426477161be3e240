//! An open file sink.

use std::io;
use std::sync::Arc;

use anyhow::Context;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::committable::{FileCommittable, TAIL_BYTES, read_tail};
use super::names::PartNames;
use super::rewind::find_last_file;
use crate::connectors::api::context::ConnectorContext;
use crate::connectors::api::sink::{Encoder, SinkWriter, WriteBatch, WriteResult};
use crate::connectors::lines::LineOutput;
use crate::formats::Format;
use crate::io::filesystem::{Disk, DiskFile};
use crate::io::retry::ConnectorError;
use crate::record::{Column, pack};

/// An extended attribute of the file being written: the run id, a space, and its length in the last checkpoint.
const COMMITTED_LENGTH_ATTRIBUTE: &str = "user.eddy.committed";
/// Writeback starts as each chunk fills. A checkpoint would otherwise wait for the disk to write a whole interval's rows.
const WRITEBACK_CHUNK_BYTES: u64 = 4 << 20;

/// Describes output that a later checkpoint than `committable` has committed, which resuming would truncate or overwrite.
pub fn find_later_output(
    names: &PartNames,
    committable: &FileCommittable,
    context: &ConnectorContext,
) -> io::Result<Option<String>> {
    let describe = |path: &std::path::Path, remedy: &str| {
        format!(
            "the output {} has rows that are newer than the checkpoint, as if the state were from a backup (to \
             continue, {remedy})",
            path.display()
        )
    };
    if committable.part > 0
        && !committable.is_first
        && let Some(part) =
            names.list_published_parts(&*context.disk)?.into_iter().filter(|&part| part >= committable.part).min()
    {
        return Ok(Some(describe(&names.get_published_path(part), "move it and all later parts")));
    }
    let path = names.get_write_path(committable.part);
    let attribute = context.disk.get_attribute(&path, COMMITTED_LENGTH_ATTRIBUTE).unwrap_or_default();
    let committed_length = String::from_utf8_lossy(&attribute)
        .strip_prefix(&format!("{} ", context.run_id))
        .and_then(|it| it.parse().ok());
    let is_ahead = committed_length.min(context.disk.size(&path)?) > Some(committable.length);
    Ok(is_ahead.then(|| describe(&path, &format!("copy it, and truncate it to {} bytes", committable.length))))
}

pub struct Writer {
    run_id: String,
    names: PartNames,
    max_part_bytes: u64,
    lines: LineOutput,
    disk: Arc<dyn Disk>,
    position: Mutex<WritePosition>,
    /// Separate from `position`, so that a sync does not wait for a write. A part is synced before it is removed from this field.
    file: Mutex<Option<Arc<dyn DiskFile>>>,
    first_hidden_part: Mutex<u64>,
}

struct WritePosition {
    committable: FileCommittable,
    tail: Vec<u8>,
}

impl Writer {
    pub fn open(
        names: PartNames,
        max_part_bytes: u64,
        lines: LineOutput,
        mut committable: FileCommittable,
        context: &ConnectorContext,
    ) -> io::Result<Self> {
        let disk = context.disk.clone();
        disk.make_dir(names.get_directory())?;
        if committable.part > 0 {
            let last_file = find_last_file(&names, &committable, &*disk)?;
            if last_file != names.get_write_path(committable.part) {
                disk.rename(&last_file, &names.get_write_path(committable.part))?;
            }
            for part in names.list_hidden_parts(&*disk)? {
                match part {
                    _ if (committable.start..committable.part).contains(&part) => {
                        disk.rename(&names.get_write_path(part), &names.get_published_path(part))?
                    }
                    _ if part != committable.part || committable.length == 0 => {
                        disk.remove(&names.get_write_path(part))?
                    }
                    _ => {}
                }
            }
            let stale_parts = names
                .list_published_parts(&*disk)?
                .into_iter()
                .filter(|&part| committable.is_first && part >= committable.part);
            stale_parts.into_iter().try_for_each(|part| disk.remove(&names.get_published_path(part)))?;
        }
        let path = names.get_write_path(committable.part);
        let file = (committable.part == 0 || committable.length > 0).then(|| disk.open(&path)).transpose()?;
        file.iter().try_for_each(|file| file.truncate(committable.length))?;
        disk.sync_dir(names.get_directory())?;
        committable.is_first = false;
        let (first_hidden_part, tail) = (Mutex::new(committable.part), read_tail(&*disk, &path, committable.length)?);
        let (run_id, position) = (context.run_id.clone(), Mutex::new(WritePosition { committable, tail }));
        let writer =
            Self { run_id, names, max_part_bytes, lines, disk, position, file: Mutex::new(file), first_hidden_part };
        writer.record_committed_length(&writer.position.lock().committable);
        Ok(writer)
    }

    fn record_committed_length(&self, committable: &FileCommittable) {
        let (path, value) =
            (self.names.get_write_path(committable.part), format!("{} {}", self.run_id, committable.length));
        self.disk.set_attribute(&path, COMMITTED_LENGTH_ATTRIBUTE, value.as_bytes());
    }

    fn append(&self, position: &mut WritePosition, bytes: &[u8]) -> io::Result<()> {
        let open = self.file.lock().clone();
        let file = match open {
            Some(file) => file,
            None => {
                let file = self.disk.open(&self.names.get_write_path(position.committable.part))?;
                self.disk.sync_dir(self.names.get_directory())?;
                self.file.lock().insert(file).clone()
            }
        };
        file.append(bytes)?;
        let get_chunk_start = |length: u64| length - length % WRITEBACK_CHUNK_BYTES;
        let first_chunk_start = get_chunk_start(position.committable.length);
        position.committable.length += bytes.len() as u64;
        let filled_chunks = first_chunk_start..get_chunk_start(position.committable.length);
        if !filled_chunks.is_empty() {
            file.start_writeback(filled_chunks);
        }
        position.tail.extend_from_slice(&bytes[bytes.len().saturating_sub(TAIL_BYTES as usize)..]);
        position.tail.drain(..position.tail.len().saturating_sub(TAIL_BYTES as usize));
        Ok(())
    }

    fn end_part(&self, position: &mut WritePosition) -> io::Result<()> {
        if position.committable.length > 0 {
            self.sync()?;
            *self.file.lock() = None;
            (position.committable.part, position.committable.length, position.tail) =
                (position.committable.part + 1, 0, Vec::new());
        }
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let file = self.file.lock().clone();
        file.map_or(Ok(()), |file| file.sync())
    }

    fn write_rows(&self, position: &mut WritePosition, rows: &Column) -> io::Result<()> {
        let mut next = 0;
        while next < rows.len() {
            let is_new = position.committable.length == 0;
            if is_new {
                self.append(position, &self.lines.format_header())?;
            } else if position.tail.last() != Some(&b'\n') {
                // The file that it appends to ends in the middle of a line.
                self.append(position, b"\n")?;
            }
            let limit = (rows.span(0..next).len() as u64)
                .saturating_add(self.max_part_bytes.saturating_sub(position.committable.length));
            let end = rows.ends().partition_point(|&end| u64::from(end) <= limit).max(next + usize::from(is_new));
            self.append(position, rows.span(next..end))?;
            if end < rows.len() {
                self.end_part(position)?;
            }
            next = end;
        }
        Ok(())
    }

    fn write(&self, write_batches: &[Arc<WriteBatch>]) -> io::Result<Vec<u8>> {
        let position = &mut *self.position.lock();
        for write_batch in write_batches {
            self.write_rows(position, &write_batch.rows)?;
            if write_batch.ends_part {
                self.end_part(position)?;
            }
        }
        (position.committable.tail_checksum, position.committable.columns) =
            (crc32fast::hash(&position.tail), self.lines.get_columns());
        Ok(pack(&position.committable))
    }

    fn publish_parts(&self, committable: &[u8]) -> anyhow::Result<()> {
        let (committable, names) = (postcard::from_bytes::<FileCommittable>(committable)?, &self.names);
        self.record_committed_length(&committable);
        let mut first_hidden_part = self.first_hidden_part.lock();
        if *first_hidden_part < committable.part {
            (*first_hidden_part..committable.part)
                .try_for_each(|part| self.disk.rename(&names.get_write_path(part), &names.get_published_path(part)))?;
            *first_hidden_part = committable.part;
            self.disk.sync_dir(names.get_directory())?;
        }
        Ok(())
    }

    fn describe_failure(&self) -> String {
        format!("cannot write {}", self.names.path().display())
    }
}

impl SinkWriter for Writer {
    /// Opening has cleared `is_first`. A checkpoint that kept it would delete this run's parts when restored.
    fn reconcile_checkpoint(&self, _: u64) -> anyhow::Result<Option<Vec<u8>>> {
        Ok(Some(pack(&self.position.lock().committable)))
    }

    fn needs_preview(&self) -> bool {
        self.lines.needs_preview()
    }

    fn preview(&self, format: &Format, value: &[u8]) {
        self.lines.infer_columns(format, value);
    }

    fn encoder(&self, format: &Format) -> Encoder<'_> {
        self.lines.create_encoder(format)
    }

    fn send<'a>(&'a self, write_batches: &'a [Arc<WriteBatch>]) -> BoxFuture<'a, Result<WriteResult, ConnectorError>> {
        Box::pin(async {
            Ok(WriteResult {
                committable: Some(self.write(write_batches).with_context(|| self.describe_failure())?),
                rejected: Vec::new(),
            })
        })
    }

    fn pre_commit(&self, _: &[u8]) -> anyhow::Result<()> {
        self.sync().with_context(|| self.describe_failure())
    }

    fn commit<'a>(&'a self, committable: &'a [u8]) -> BoxFuture<'a, Result<(), ConnectorError>> {
        Box::pin(async { Ok(self.publish_parts(committable).with_context(|| self.describe_failure())?) })
    }
}
