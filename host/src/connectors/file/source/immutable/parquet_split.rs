//! Turns one Parquet file into batches. Its position is a row count, with the checksum of its footer.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};

use crate::config::Size;
use crate::connectors::file::hive::parse_partition_values;
use crate::connectors::file::source::file_set::{FileSource, describe_read_failure};
use crate::connectors::file::source::offsets::{FileSplit, OffsetTracker};
use crate::connectors::file::source::splits::MAX_SAMPLE_ROWS;
use crate::connectors::framing::READ_BYTES;
use crate::connectors::framing::position::{PrefixChecksum, StreamPosition};
use crate::formats::parquet::{FileReader, ReadOptions};
use crate::formats::{Format, RandomAccessFile, Schema};
use crate::record::{Frame, RawBatch, SourceSplit};

const MAX_BATCH_ROWS: usize = 8192;

pub struct ParquetSplit {
    reader: FileReader,
    split: Arc<SourceSplit>,
    footer_checksum: PrefixChecksum,
    row_count: u64,
    max_record_bytes: Size,
}

impl ParquetSplit {
    /// `None` if `position` is in a file with another footer.
    pub fn open(
        source: &FileSource,
        declared_schema: Option<&Schema>,
        path: &Path,
        content: Arc<dyn RandomAccessFile>,
        position: Option<&StreamPosition>,
    ) -> Result<Option<Self>> {
        let footer = FileReader::read_footer(&*content)?;
        let footer_checksum = PrefixChecksum::default().extend_with(&footer);
        if position.is_some_and(|position| position.prefix != footer_checksum) {
            return Ok(None);
        }
        let declared_fields =
            if let Some(Schema::Struct(shape)) = declared_schema { Some(&shape.fields[..]) } else { None };
        let options = ReadOptions { declared_fields, partition_values: &parse_partition_values(path) };
        let row_count = position.map_or(0, |position| position.line);
        let reader = catch_corruption(|| {
            let mut reader = FileReader::new(content, &footer, &options)?;
            reader.skip_rows(row_count).map(|()| reader)
        })?;
        let split = Arc::new(SourceSplit { unit: "row".to_owned(), ..Arc::unwrap_or_clone(source.create_split(path)) });
        Ok(Some(Self { reader, split, footer_checksum, row_count, max_record_bytes: source.read.max_record_bytes }))
    }

    /// `None` at the end of the file.
    fn read_batch(&mut self, max_row_count: usize) -> Result<Option<RawBatch>> {
        let (mut data, mut rows, mut faults) =
            (Vec::with_capacity(READ_BYTES + READ_BYTES / 16), Vec::new(), Vec::new());
        catch_corruption(|| {
            while let start = data.len()
                && start < READ_BYTES
                && rows.len() < max_row_count
                && self.reader.read_row(&mut data)?
            {
                if data.len() - start > self.max_record_bytes.bytes() {
                    let cause = format!("the record is longer than `max_record_bytes` ({})", self.max_record_bytes);
                    faults.push((rows.len() as u32, cause));
                    data.truncate(start);
                }
                self.row_count += 1;
                rows.push(Frame { span: start as u32..data.len() as u32, number: self.row_count });
            }
            Ok(())
        })
        .with_context(|| format!("row {}", self.row_count + 1))?;
        // Queues count a batch by its length.
        if data.len() < data.capacity() / 2 {
            data.shrink_to_fit();
        }
        let (split, format) = (self.split.clone(), Format::Typed(self.reader.get_row_type().clone()));
        Ok((!rows.is_empty()).then_some(RawBatch { split, format, data, rows, faults, envelopes: None }))
    }

    pub fn read_sample(mut self) -> Option<RawBatch> {
        self.read_batch(MAX_SAMPLE_ROWS).ok()?
    }

    pub fn read_to_end(mut self, split: &FileSplit, tracker: &mut OffsetTracker) -> Result<()> {
        let footer_checksum = self.footer_checksum;
        let get_position =
            move |raw_batch: &RawBatch, row: usize| StreamPosition::at_row(footer_checksum, raw_batch.rows[row].number);
        while let Some(raw_batch) =
            self.read_batch(MAX_BATCH_ROWS).with_context(|| describe_read_failure(Path::new(&split.path)))?
        {
            let last_position = StreamPosition::at_row(footer_checksum, self.row_count);
            tracker.push_batch(split, raw_batch, last_position, get_position)?;
        }
        tracker.set(split.number, Some(split.offset(StreamPosition::at_row(footer_checksum, self.row_count), true)));
        Ok(())
    }
}

/// The `parquet` crate panics on some corrupt files.
fn catch_corruption<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read))
        .unwrap_or_else(|_| Err(anyhow!("it is corrupt: the Parquet decoder has failed")))
}
