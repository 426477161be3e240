//! The open file of each partition, and the rules that turn its rows into blocks and close it.

use std::cmp::Reverse;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use indexmap::IndexMap;

use super::codec::Codec;
use super::parallel::map_in_parallel;
use super::row_encoder::EncodedRow;
use super::staging::{SEGMENT_BYTES, SegmentBuilder};
use super::state::{OpenFileState, RowLogEntry, SinkState, StagedFile, StartAction};
use crate::connectors::api::sink::WriteBatch;
use crate::formats::append;

/// Before compression.
const MAX_BLOCK_BYTES: u64 = 1 << 20;
/// A file closes when another block might not fit, so this bounds how far below `max_file_bytes` it ends.
const MIN_BLOCKS_PER_FILE: u64 = 8;
/// Bounds the size of a checkpoint, which lists every block.
const MAX_OPEN_BLOCKS: usize = 1 << 19;
/// Bounds the requests of a restart. Past it, all buffered rows are logged again.
const MAX_ROW_LOGS: usize = 64;
/// Less work than this is not worth a thread.
const MIN_BYTES_PER_THREAD: usize = 256 << 10;

#[derive(Clone, Copy)]
pub struct FileLimits {
    pub max_file_bytes: u64,
    pub max_open_files: usize,
    pub max_buffered_bytes: usize,
}

struct OpenFile {
    file: StagedFile,
    block_bytes: u64,
    buffer_id: u64,
    rows: Vec<u8>,
    row_count: usize,
    /// How much of `rows` the row logs hold.
    logged_bytes: usize,
    last_batch_number: u64,
}

/// Rows that have left their buffer, and are about to become a block.
struct FullBuffer {
    file_index: usize,
    rows: Bytes,
    row_count: usize,
}

pub struct OpenFiles {
    /// Its `open_files` are in `files` instead.
    pub state: SinkState,
    pub segments: SegmentBuilder,
    /// By directory.
    files: IndexMap<Box<[u8]>, OpenFile, foldhash::fast::RandomState>,
    full_buffers: Vec<FullBuffer>,
    codec: Arc<Codec>,
    limits: FileLimits,
    max_block_bytes: usize,
    /// The capacity of all buffers.
    buffered_bytes: usize,
    open_block_count: usize,
    next_buffer_id: u64,
    thread_count: usize,
}

impl OpenFiles {
    /// `row_logs` yields the content of each of `state.row_logs`.
    pub fn restore(
        mut state: SinkState,
        row_logs: impl Iterator<Item = Result<Bytes>>,
        codec: Arc<Codec>,
        limits: FileLimits,
    ) -> Result<Self> {
        let mut buffers: foldhash::HashMap<_, _> =
            state.open_files.iter().map(|it| (it.buffer_id, Vec::new())).collect();
        for row_log in row_logs {
            let mut unread = &row_log?[..];
            while !unread.is_empty() {
                let entry: RowLogEntry;
                (entry, unread) = postcard::take_from_bytes(unread).context("a staged row log is invalid")?;
                buffers.entry(entry.buffer_id).and_modify(|rows| rows.extend_from_slice(entry.rows));
            }
        }
        let restore_file = |OpenFileState { file, buffer_id, buffered_row_count }| {
            let (mut rows, block_bytes) = (buffers.remove(&buffer_id).unwrap_or_default(), file.count_bytes());
            rows.shrink_to_fit();
            let (directory, logged_bytes, row_count) =
                (file.directory.as_bytes().into(), rows.len(), buffered_row_count);
            (directory, OpenFile { file, block_bytes, buffer_id, rows, row_count, logged_bytes, last_batch_number: 0 })
        };
        let files: IndexMap<_, _, _> = std::mem::take(&mut state.open_files).into_iter().map(restore_file).collect();
        let segments = SegmentBuilder::new()?;
        state.start_action = StartAction::Resume;
        Ok(Self {
            buffered_bytes: files.values().map(|file| file.rows.capacity()).sum(),
            open_block_count: files.values().map(|file| file.file.blocks.len()).sum(),
            // The row logs may have entries of earlier writers' buffers.
            next_buffer_id: segments.segment_id,
            max_block_bytes: MAX_BLOCK_BYTES.min(limits.max_file_bytes / MIN_BLOCKS_PER_FILE) as usize,
            thread_count: std::thread::available_parallelism().map_or(1, usize::from),
            full_buffers: Vec::new(),
            state,
            segments,
            files,
            codec,
            limits,
        })
    }

    pub fn write_batches(&mut self, write_batches: &[Arc<WriteBatch>]) -> Result<()> {
        for write_batch in write_batches {
            if write_batch.number <= self.state.last_batch_number {
                continue;
            }
            self.state.last_batch_number = write_batch.number;
            for row in write_batch.rows.iter() {
                self.buffer_row(EncodedRow::parse(row).context("the checkpoint has an invalid pending row")?)?;
            }
            if write_batch.ends_part {
                self.close_all_files()?;
            }
            self.enforce_limits()?;
        }
        self.encode_full_buffers()
    }

    #[inline]
    fn buffer_row(&mut self, row: EncodedRow) -> Result<()> {
        if row.layout_index != self.state.layout_index {
            self.close_all_files()?;
            self.state.layout_index = row.layout_index;
        }
        let file_index = match self.files.get_index_of(row.directory) {
            Some(file_index) => file_index,
            None => self.open_file(row.directory),
        };
        if self.files[file_index].rows.len() + row.payload.len() > self.max_block_bytes {
            self.take_buffer(file_index);
            // This partition is likely to fill another block.
            self.files[file_index].rows.reserve_exact(self.max_block_bytes);
            self.buffered_bytes += self.files[file_index].rows.capacity();
        }
        let file = &mut self.files[file_index];
        let previous_capacity = file.rows.capacity();
        if file.rows.len() + row.payload.len() > previous_capacity {
            // Doubling would leave a third of the memory limit unused.
            file.rows.reserve_exact(row.payload.len() + previous_capacity / 4);
            self.buffered_bytes += file.rows.capacity() - previous_capacity;
        }
        append(row.payload, &mut file.rows);
        (file.row_count, file.last_batch_number) = (file.row_count + 1, self.state.last_batch_number);
        Ok(())
    }

    #[cold]
    fn open_file(&mut self, directory: &[u8]) -> usize {
        let (name, part_number) = (String::from_utf8_lossy(directory).into_owned(), self.state.next_part_number);
        let file = OpenFile {
            file: StagedFile { directory: name, part_number, blocks: Vec::new() },
            block_bytes: 0,
            buffer_id: self.allocate_buffer_id(),
            rows: Vec::new(),
            row_count: 0,
            logged_bytes: 0,
            last_batch_number: 0,
        };
        self.files.insert_full(directory.into(), file).0
    }

    fn allocate_buffer_id(&mut self) -> u64 {
        self.next_buffer_id += 1;
        self.next_buffer_id
    }

    fn take_buffer(&mut self, file_index: usize) {
        let (buffer_id, file) = (self.allocate_buffer_id(), &mut self.files[file_index]);
        let (rows, row_count) = (std::mem::take(&mut file.rows), std::mem::take(&mut file.row_count));
        (file.buffer_id, file.logged_bytes) = (buffer_id, 0);
        self.buffered_bytes -= rows.capacity();
        self.full_buffers.extend((row_count > 0).then(|| FullBuffer { file_index, rows: rows.into(), row_count }));
    }

    /// It must run before any file is removed, since that changes the indices.
    fn encode_full_buffers(&mut self) -> Result<()> {
        let (buffers, layout_index) = (std::mem::take(&mut self.full_buffers), self.state.layout_index);
        if buffers.is_empty() {
            return Ok(());
        }
        let byte_count: usize = buffers.iter().map(|buffer| buffer.rows.len()).sum();
        let thread_count = self.thread_count.min(byte_count / MIN_BYTES_PER_THREAD);
        let encode = |buffer: &FullBuffer| self.codec.encode_block(&buffer.rows, buffer.row_count, layout_index);
        let blocks = map_in_parallel(&buffers, thread_count, encode)?;
        let reserved_bytes = self.max_block_bytes as u64 + self.codec.count_header_bytes();
        for (buffer, block) in buffers.into_iter().zip(blocks) {
            let file = &mut self.files[buffer.file_index];
            file.file.blocks.push(self.segments.append_range(&block));
            file.block_bytes += block.len() as u64;
            self.open_block_count += 1;
            if file.block_bytes + reserved_bytes.max(block.len() as u64) > self.limits.max_file_bytes {
                self.close_blocks(buffer.file_index);
            }
        }
        Ok(())
    }

    /// Closes a file of the blocks that a partition has. Its buffer starts the next one.
    fn close_blocks(&mut self, file_index: usize) {
        let (state, file) = (&mut self.state, &mut self.files[file_index]);
        if file.file.blocks.is_empty() {
            return;
        }
        state.next_part_number = state.next_part_number.max(file.file.part_number + 1);
        let next_file = StagedFile {
            directory: file.file.directory.clone(),
            part_number: state.next_part_number,
            blocks: Vec::new(),
        };
        self.open_block_count -= file.file.blocks.len();
        state.closed_files.push(Arc::new(std::mem::replace(&mut file.file, next_file)));
        (state.closed_count, file.block_bytes) = (state.closed_count + 1, 0);
    }

    fn close_files(&mut self, mut file_indices: Vec<usize>) -> Result<()> {
        file_indices.sort_unstable();
        self.encode_buffers(&file_indices)?;
        for file_index in file_indices.into_iter().rev() {
            self.close_blocks(file_index);
            self.files.swap_remove_index(file_index);
        }
        Ok(())
    }

    /// Encodes a few buffers at a time, so that their rows and their blocks are not all in memory together.
    fn encode_buffers(&mut self, file_indices: &[usize]) -> Result<()> {
        let mut start_bytes = self.buffered_bytes;
        for &file_index in file_indices {
            self.take_buffer(file_index);
            if start_bytes - self.buffered_bytes >= SEGMENT_BYTES {
                self.encode_full_buffers()?;
                start_bytes = self.buffered_bytes;
            }
        }
        self.encode_full_buffers()
    }

    pub fn is_fully_published(&self) -> bool {
        self.files.is_empty() && self.state.closed_files.is_empty()
    }

    pub fn close_all_files(&mut self) -> Result<()> {
        self.close_files((0..self.files.len()).collect())
    }

    fn sort_files_by<K: Ord>(&self, get_key: impl Fn(&OpenFile) -> K) -> Vec<usize> {
        let mut file_indices: Vec<_> = (0..self.files.len()).collect();
        file_indices.sort_by_key(|&file_index| get_key(&self.files[file_index]));
        file_indices
    }

    /// Returns the files with the largest sizes, up to a quarter of the sum of all sizes.
    fn select_largest_files(&self, get_size: impl Fn(&OpenFile) -> usize) -> Vec<usize> {
        let mut remaining_size = self.files.values().map(&get_size).sum::<usize>().div_ceil(4);
        let file_indices = self.sort_files_by(|file| Reverse(get_size(file))).into_iter();
        let is_needed = |&file_index: &usize| {
            let is_needed = remaining_size > 0;
            remaining_size = remaining_size.saturating_sub(get_size(&self.files[file_index]));
            is_needed
        };
        file_indices.take_while(is_needed).collect()
    }

    fn enforce_limits(&mut self) -> Result<()> {
        if let Some(excess_count @ 1..) = self.files.len().checked_sub(self.limits.max_open_files) {
            let mut file_indices = self.sort_files_by(|file| file.last_batch_number);
            file_indices.truncate(excess_count);
            self.close_files(file_indices)?;
        }
        while self.buffered_bytes > self.limits.max_buffered_bytes {
            self.encode_buffers(&self.select_largest_files(|file| file.rows.capacity()))?;
        }
        if self.open_block_count > MAX_OPEN_BLOCKS {
            self.close_files(self.select_largest_files(|file| file.file.blocks.len()))?;
        }
        Ok(())
    }

    /// Logs the buffered rows, and seals the last segment. The result is valid once every segment is durable.
    pub fn take_snapshot(&mut self) -> Result<SinkState> {
        self.log_buffered_rows()?;
        self.segments.seal_segment();
        let describe_file = |file: &OpenFile| OpenFileState {
            file: file.file.clone(),
            buffer_id: file.buffer_id,
            buffered_row_count: file.row_count,
        };
        Ok(SinkState {
            open_files: self.files.values().map(describe_file).collect(),
            layouts: self.codec.list_layouts(),
            csv_columns: self.codec.get_line_output().and_then(|lines| lines.get_columns()),
            ..self.state.clone()
        })
    }

    fn log_buffered_rows(&mut self) -> Result<()> {
        let live_bytes: u64 = self.files.values().map(|file| file.logged_bytes as u64).sum();
        let stored_bytes: u64 = self.state.row_logs.iter().map(|row_log| row_log.length).sum();
        let has_new_rows = self.files.values().any(|file| file.logged_bytes < file.rows.len());
        let needs_compaction = self.state.row_logs.len() >= MAX_ROW_LOGS || stored_bytes > 4 * live_bytes;
        if live_bytes == 0 || has_new_rows && needs_compaction {
            self.state.row_logs.clear();
            self.files.values_mut().for_each(|file| file.logged_bytes = 0);
        }
        let (mut row_log, file_count) = (Vec::new(), self.files.len());
        for (file_index, file) in self.files.values_mut().enumerate() {
            if let rows @ [_, ..] = &file.rows[file.logged_bytes..] {
                postcard::to_io(&RowLogEntry { buffer_id: file.buffer_id, rows }, &mut row_log)?;
            }
            file.logged_bytes = file.rows.len();
            if row_log.len() >= SEGMENT_BYTES || file_index + 1 == file_count && !row_log.is_empty() {
                self.state.row_logs.push(self.segments.append_range(&row_log));
                row_log.clear();
            }
        }
        Ok(())
    }
}
