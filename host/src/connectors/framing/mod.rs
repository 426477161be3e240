//! Splits a stream of bytes into records, for files, pipes and sockets.
//!
//! The records are the same however the reads divide the stream. A record over the limit is one fault, of which only the
//! start is kept, so memory stays bounded. Framing is serial, so values are validated later, on the workers.

pub mod position;
pub mod settings;
#[cfg(test)]
mod tests;

use std::io::{self, Read};
use std::mem;
use std::sync::Arc;

use anyhow::{Result, bail};

use self::position::{AllowedSuffix, PositionIndex, PrefixChecksum, RowEnd, StreamPosition};
use self::settings::ReadSettings;
use crate::config::Size;
use crate::formats::framing::decode::{BOM, TextDecoder};
use crate::formats::framing::options::{Detection, DetectionOptions, StreamHead};
use crate::formats::framing::row_check::{RowCheck, check_row};
use crate::formats::framing::split::{Splitter, StreamLayout};
use crate::formats::framing::unsupported::{PARQUET_PREFIX, describe_unsupported_content};
use crate::formats::registry::StreamFormat;
use crate::formats::{Format, copy_on_one_line};
use crate::record::{Frame, RawBatch, SourceSplit};

/// The largest read size, unless records are wide.
pub const READ_BYTES: usize = 256 << 10;
/// Wide records get larger reads, so that a batch has this many rows to spread its fixed costs over.
const TARGET_ROW_COUNT: usize = 2560;
const MAX_READ_BYTES: usize = 1 << 20;
/// How much of an overlong record its error record shows.
const EXCERPT_BYTES: usize = 1024;

pub struct Framer {
    split: Arc<SourceSplit>,
    format: StreamFormat,
    options: DetectionOptions,
    max_record_bytes: Size,
    is_live: bool,
    last_read_bytes: usize,
    max_read_bytes: usize,
    decoder: TextDecoder,
    /// `None` until the layout is detected.
    splitter: Option<Splitter>,
    last_detection_bytes: usize,
    /// Text that is in no batch yet, and how much of it has been searched.
    text: Vec<u8>,
    searched: usize,
    /// The checksum of the stream before `text[origin]`. The origin is 0 unless an overlong record's middle was dropped there.
    before: PrefixChecksum,
    origin: usize,
    open: Option<OpenRecord>,
}

#[derive(Clone, Copy)]
struct OpenRecord {
    start: usize,
    line: u64,
}

impl Framer {
    /// Emits each record as soon as it is complete. `default_format` applies if `settings` has no `format`.
    pub fn new(split: Arc<SourceSplit>, settings: &ReadSettings, default_format: StreamFormat) -> Self {
        Self {
            split,
            format: settings.format.unwrap_or(default_format),
            options: settings.build_detection_options(),
            max_record_bytes: settings.max_record_bytes,
            is_live: true,
            last_read_bytes: 0,
            max_read_bytes: READ_BYTES,
            decoder: TextDecoder::new(settings.encoding),
            splitter: None,
            last_detection_bytes: 0,
            text: Vec::new(),
            searched: 0,
            before: PrefixChecksum::default(),
            origin: 0,
            open: None,
        }
    }

    /// Lets layout detection read further ahead, for input that is already complete.
    pub fn with_lookahead(self) -> Self {
        Self { is_live: false, ..self }
    }

    /// An independent framer at the same position, for reading ahead.
    pub fn fork(&self) -> Self {
        Self {
            split: self.split.clone(),
            options: self.options.clone(),
            last_read_bytes: 0,
            decoder: self.decoder.fork(),
            splitter: self.splitter.clone(),
            text: self.text.clone(),
            ..*self
        }
    }

    pub fn get_split(&self) -> &Arc<SourceSplit> {
        &self.split
    }

    /// Sets the split of later batches, after a file is renamed.
    pub fn set_split(&mut self, split: Arc<SourceSplit>) {
        self.split = split;
    }

    /// The records that `bytes` complete.
    pub fn push(&mut self, bytes: Vec<u8>) -> Result<Option<RawBatch>> {
        self.add(bytes, false);
        Ok(self.take_batch(false)?.map(|(raw_batch, _)| raw_batch))
    }

    /// At the end of the stream: the records that are left, such as a last line with no newline.
    pub fn finish(&mut self) -> Result<Option<RawBatch>> {
        Ok(self.take_batch(true)?.map(|(raw_batch, _)| raw_batch))
    }

    /// Whether it holds bytes that more could make into a record.
    pub fn has_partial(&self) -> bool {
        self.open.is_some() || (self.splitter.is_none() && !self.text.is_empty())
    }

    /// Reads once, directly into the next batch's data, for [`Self::take_batch`]. False at the end of the stream.
    pub fn fill(&mut self, input: &mut impl Read) -> io::Result<bool> {
        let mut bytes = if let TextDecoder::Unchanged = self.decoder { mem::take(&mut self.text) } else { Vec::new() };
        let buffered = bytes.len();
        // The buffer must be zeroed, so its size follows that of the last read.
        bytes.resize(buffered + (self.last_read_bytes * 8).clamp(512, self.max_read_bytes), 0);
        let read = input.read(&mut bytes[buffered..]);
        self.last_read_bytes = *read.as_ref().unwrap_or(&0);
        bytes.truncate(buffered + self.last_read_bytes);
        self.add(bytes, false);
        read.map(|count| count > 0)
    }

    fn add(&mut self, bytes: Vec<u8>, is_last: bool) {
        let text = self.decoder.text(bytes, is_last);
        if self.text.is_empty() { self.text = text } else { self.text.extend(text) }
    }

    /// Resumes from `position` in a stream that is not transcoded. The next bytes must be those after its prefix.
    pub fn seek_to(&mut self, position: &StreamPosition) {
        if !position.is_transcoded {
            self.decoder = TextDecoder::Unchanged;
        }
        self.before = position.prefix;
        let mut layout = position.layout.clone();
        // The settings may have been corrected since `position` was stored.
        if let StreamLayout::Csv(layout) = &mut layout {
            let options = &mut Arc::make_mut(layout).options;
            let padding_column_count = options.padding_column_count;
            options.clone_from(&self.options.dialect.options);
            options.padding_column_count = padding_column_count;
        }
        self.splitter = Some(Splitter::after_record(layout, position.line));
    }

    /// Reads a stream from its start up to `position`. False if it is not the stream that `position` was taken from.
    pub fn skip_to(&mut self, position: &StreamPosition, input: &mut impl Read) -> io::Result<bool> {
        let mut checksum = PrefixChecksum::default();
        // It stops only once it has a byte past `position`, which shows whether the last record has grown.
        let mut more = true;
        while more && self.text.is_empty() {
            more = self.fill(input)?;
            if !more && checksum.length < position.prefix.length {
                self.add(Vec::new(), true);
            }
            let count = (position.prefix.length - checksum.length).min(self.text.len() as u64) as usize;
            checksum = checksum.extend_with(&self.text[..count]);
            self.text.drain(..count);
        }
        self.seek_to(position);
        Ok(checksum == position.prefix && self.text.first().is_none_or(|&next| position.allowed_suffix.allows(next)))
    }

    /// Removes the complete records from the buffer, and returns them with their positions.
    pub fn take_batch(&mut self, at_end: bool) -> Result<Option<(RawBatch, PositionIndex)>> {
        if at_end {
            self.add(Vec::new(), true);
        }
        if self.splitter.is_none() {
            self.detect(at_end)?;
        }
        let Some(mut splitter) = self.splitter.take() else { return Ok(None) };
        let (layout, is_transcoded) = (splitter.layout.clone(), !matches!(self.decoder, TextDecoder::Unchanged));
        let (data, rows, faults, envelopes) = Default::default();
        let mut raw_batch =
            RawBatch { split: self.split.clone(), format: layout.format(), data, rows, faults, envelopes };
        let start =
            StreamPosition { prefix: self.before, line: 0, is_transcoded, layout, allowed_suffix: AllowedSuffix::Any };
        let mut positions =
            PositionIndex { start, origin: self.origin, last_row_prefix: self.before, ends: Vec::new() };
        let last_end = self.search(&mut splitter, at_end, &mut raw_batch, &mut positions.ends);
        positions.last_row_prefix = self.before.extend_with(&self.text[self.origin..last_end]);
        self.splitter = Some(splitter);
        raw_batch.data = self.take_searched(positions.last_row_prefix, last_end);
        if raw_batch.format == Format::Json {
            join_lines(&mut raw_batch, &positions.ends);
        }
        if let Some(row_bytes) = raw_batch.data.len().checked_div(raw_batch.rows.len()) {
            self.max_read_bytes = (row_bytes * TARGET_ROW_COUNT).clamp(READ_BYTES, MAX_READ_BYTES);
        }
        // Queues count a batch by its length.
        if raw_batch.data.len() < raw_batch.data.capacity() / 2 {
            raw_batch.data.shrink_to_fit();
        }
        Ok((!raw_batch.rows.is_empty()).then_some((raw_batch, positions)))
    }

    fn detect(&mut self, at_end: bool) -> Result<()> {
        let max_head_bytes = self.max_record_bytes.bytes().max(READ_BYTES);
        let is_final = at_end || self.text.len() > max_head_bytes;
        // Each attempt rescans the text, so for a large buffer the next waits for 25% more.
        if !is_final
            && self.last_detection_bytes >= READ_BYTES
            && self.text.len() < self.last_detection_bytes + self.last_detection_bytes / 4
        {
            return Ok(());
        }
        let new = &self.text[mem::replace(&mut self.searched, self.text.len())..];
        if !is_final && memchr::memchr2(b'\n', b'\r', new).is_none() {
            return Ok(());
        }
        let bom = if self.text.starts_with(BOM) { BOM.len() } else { 0 };
        let text = &self.text[bom..self.text.len().min(max_head_bytes)];
        let head = StreamHead { name: &self.split.name, text, is_final, is_live: self.is_live };
        if text.starts_with(PARQUET_PREFIX) {
            bail!("{} is a Parquet file, which needs a `file` source with `format = \"parquet\"`", head.name);
        }
        if let Some(description) = describe_unsupported_content(text) {
            bail!("{} is {description}, which Eddy cannot read; convert it to JSON Lines, CSV or text", head.name);
        }
        match (self.format.detect_layout)(head, &self.options)? {
            Some(Detection { splitter, start_offset }) => {
                (self.splitter, self.searched) = (Some(splitter), bom + start_offset)
            }
            None if self.text.len() > max_head_bytes => {
                bail!("{} has no header within `max_record_bytes`", self.split.name)
            }
            None => self.last_detection_bytes = self.text.len(),
        }
        Ok(())
    }

    /// Adds the complete records to `raw_batch`, and returns where the last ends in the text.
    fn search(
        &mut self,
        splitter: &mut Splitter,
        at_end: bool,
        raw_batch: &mut RawBatch,
        ends: &mut Vec<RowEnd>,
    ) -> usize {
        let (text, limit) = (&self.text[..], self.max_record_bytes);
        let (mut at, mut open, mut last_end) = (self.searched, self.open, self.origin);
        raw_batch.rows.reserve((text.len() - at) / 64);
        loop {
            if open.is_none() {
                while let Some(span) = splitter.next_json_line(text, at, limit.bytes()) {
                    raw_batch.rows.push(Frame { span: span.start as u32..span.end as u32, number: splitter.line });
                    (at, last_end) = (span.end, span.end);
                }
                let Some(gap) = splitter.find_start(&text[at..]) else { break };
                at += gap;
            }
            let OpenRecord { start, line } = *open.get_or_insert(OpenRecord { start: at, line: splitter.line });
            let allowed_suffix;
            (at, allowed_suffix) = match splitter.find_end(&text[at..]) {
                Some(length) => (at + length, AllowedSuffix::Any),
                None if !at_end => break,
                None => (
                    text.len(),
                    if splitter.is_record_closed() { AllowedSuffix::LineEnding } else { AllowedSuffix::Nothing },
                ),
            };
            open = None;
            let has_cr = allowed_suffix != AllowedSuffix::Nothing && text[start.max(self.origin)..at].ends_with(b"\r");
            let end = at - usize::from(has_cr);
            let is_overlong = start < self.origin || end - start > limit.bytes();
            if !is_overlong && splitter.layout.is_blank(&text[start..end]) {
                continue;
            }
            let row = raw_batch.rows.len();
            if !is_overlong && let StreamLayout::Csv(layout) = &splitter.layout {
                match check_row(&text[start..end], splitter.line != line, layout, &self.options) {
                    RowCheck::Data => {}
                    RowCheck::Skip => continue,
                    RowCheck::Reject(cause) => raw_batch.faults.push((row as u32, cause)),
                }
            }
            let is_plain_line = splitter.line == line && !matches!(splitter.layout, StreamLayout::JsonValues { .. });
            if is_overlong || !is_plain_line || allowed_suffix != AllowedSuffix::Any {
                ends.push(RowEnd {
                    row,
                    at: end,
                    line: splitter.line,
                    layout: splitter.layout.clone(),
                    allowed_suffix,
                });
            }
            if is_overlong {
                raw_batch.faults.push((row as u32, format!("the record is longer than `max_record_bytes` ({limit})")));
            }
            let span_end = if is_overlong { start + self.get_excerpt_bytes() } else { end };
            raw_batch.rows.push(Frame { span: start as u32..span_end as u32, number: line });
            last_end = end;
        }
        if at_end && splitter.layout == (StreamLayout::JsonValues { in_array: true }) {
            splitter.layout = StreamLayout::JsonValues { in_array: false };
            let row = raw_batch.rows.len();
            let (layout, allowed_suffix) = (splitter.layout.clone(), AllowedSuffix::Nothing);
            ends.push(RowEnd { row, at: text.len(), line: splitter.line, layout, allowed_suffix });
            raw_batch.faults.push((row as u32, "the array is never closed, so the input may be cut short".to_owned()));
            raw_batch.rows.push(Frame { span: 0..0, number: splitter.line });
            last_end = text.len();
        }
        self.open = open;
        last_end
    }

    fn get_excerpt_bytes(&self) -> usize {
        EXCERPT_BYTES.min(self.max_record_bytes.bytes())
    }

    /// Removes the text before the open record, and drops the middle of that record if it is overlong.
    /// `summed` is the prefix up to `checksum_end`, so that no byte is summed twice.
    fn take_searched(&mut self, checksum: PrefixChecksum, checksum_end: usize) -> Vec<u8> {
        let done = self.open.as_mut().map_or(self.text.len(), |open| mem::take(&mut open.start));
        let mut data = Vec::new();
        if done > 0 {
            (self.before, self.origin) = (checksum.extend_with(&self.text[checksum_end..done]), 0);
            let rest = self.text[done..].to_vec();
            data = mem::replace(&mut self.text, rest);
            data.truncate(done);
        }
        // A last CR may be a part of the line ending, so it is neither counted nor dropped.
        if self.origin > 0 || self.text.len() > self.max_record_bytes.bytes() + 1 {
            let end = self.text.len() - usize::from(self.text[self.origin..].ends_with(b"\r"));
            self.before = self.before.extend_with(&self.text[self.origin..end]);
            self.origin = self.get_excerpt_bytes();
            self.text.drain(self.origin..end);
        }
        self.searched = self.text.len();
        data
    }
}

/// Points each JSON value that spans lines at a copy on one line. The text as it was read stays, for checksums.
fn join_lines(raw_batch: &mut RawBatch, ends: &[RowEnd]) {
    let mut copies = Vec::new();
    for end in ends {
        if end.line != raw_batch.rows[end.row].number {
            let start = raw_batch.data.len() + copies.len();
            copy_on_one_line(raw_batch.value(end.row), &mut copies);
            raw_batch.rows[end.row].span = start as u32..(raw_batch.data.len() + copies.len()) as u32;
        }
    }
    raw_batch.data.extend(copies);
}
