//! Reads one file from its offset to its end.

use std::io::{self, Read};
use std::sync::Arc;

use anyhow::Result;
use bytes::{Buf, Bytes};

use super::listed_file::ListedFile;
#[cfg(feature = "parquet")]
use super::parquet_split::ParquetSplit;
use crate::connectors::file::source::file_set::FileSource;
use crate::connectors::file::source::input::Input;
use crate::connectors::file::source::offsets::{FileOffset, FileSplit, OffsetTracker};
use crate::connectors::file::source::once::read_to_end;
use crate::connectors::file::source::splits::read_sample;
use crate::connectors::framing::position::{PrefixChecksum, StreamPosition};
use crate::connectors::framing::{Framer, READ_BYTES};
use crate::formats::registry::has_parquet_extension;
use crate::formats::{RandomAccessFile, Schema};
use crate::record::RawBatch;

const MAX_REQUEST_BYTES: u64 = 8 << 20;

pub enum SplitReader {
    Text(Input, Framer),
    #[cfg(feature = "parquet")]
    Parquet(ParquetSplit),
}

impl SplitReader {
    /// `None` if the file does not start with what had been read up to `offset`.
    #[cfg_attr(not(feature = "parquet"), expect(unused_variables))]
    pub fn open(
        source: &FileSource,
        declared_schema: Option<&Schema>,
        file: &ListedFile,
        offset: Option<&FileOffset>,
    ) -> Result<Option<Self>> {
        let (content, position) = ((file.open)()?, offset.map(|offset| &offset.position).filter(|it| it.line > 0));
        if source.is_parquet || source.read.format.is_none() && has_parquet_extension(&file.path) {
            #[cfg(feature = "parquet")]
            return Ok(ParquetSplit::open(source, declared_schema, &file.path, content, position)?.map(Self::Parquet));
            #[cfg(not(feature = "parquet"))]
            return Err(crate::features::MissingFeature("parquet").into());
        }
        let mut framer = source.create_framer(&file.path, &file.path).with_lookahead();
        let mut input =
            Input::from_reader(SequentialReader { content, offset: 0, unread: Bytes::new() }, source.max_expansion)?;
        let is_same_content = position.map_or(Ok(true), |position| framer.skip_to(position, &mut input))?;
        Ok(is_same_content.then_some(Self::Text(input, framer)))
    }

    pub fn read_sample(self) -> Option<RawBatch> {
        match self {
            Self::Text(mut input, framer) => read_sample(framer, &mut input, true),
            #[cfg(feature = "parquet")]
            Self::Parquet(reader) => reader.read_sample(),
        }
    }

    pub fn read_to_end(self, split: &FileSplit, tracker: &mut OffsetTracker) -> Result<()> {
        match self {
            Self::Text(mut input, mut framer) => read_to_end(&mut input, split, &mut framer, tracker, |_| ())?,
            #[cfg(feature = "parquet")]
            Self::Parquet(reader) => reader.read_to_end(split, tracker)?,
        }
        // A file with no rows needs an offset too, or each poll would open it.
        if !tracker.get_offsets().contains_key(&split.number) {
            let position = StreamPosition::at_row(PrefixChecksum::default(), 0);
            tracker.set(split.number, Some(split.offset(position, true)));
        }
        Ok(())
    }
}

/// Requests ranges that double in size, so that a sample costs little.
struct SequentialReader {
    content: Arc<dyn RandomAccessFile>,
    offset: u64,
    unread: Bytes,
}

impl Read for SequentialReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() {
            let end =
                self.content.get_size().min(self.offset + self.offset.clamp(READ_BYTES as u64, MAX_REQUEST_BYTES));
            (self.unread, self.offset) = (self.content.read_range(self.offset..end)?, end);
        }
        (&mut self.unread).reader().read(buffer)
    }
}
