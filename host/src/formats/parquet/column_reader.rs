//! Reads one column chunk, a batch of rows at a time.

use std::io::{self, Read};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use jiff::SignedDuration;
use parking_lot::Mutex;
use parquet::column::reader::{ColumnReader, get_column_reader};
use parquet::data_type::{ByteArray, FixedLenByteArray, Int96};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

use super::read_schema::Conversion;
use crate::formats::error::excerpt;
use crate::formats::random_access::RandomAccessFile;
use crate::formats::timestamp::to_utc_datetime;
use crate::formats::typed::wire;

/// The most consecutive pages with no values.
const MAX_EMPTY_PAGES: usize = 64;

/// The bytes of a column chunk, fetched `read_ahead_bytes` at a time.
struct ChunkBytes {
    file: Arc<dyn RandomAccessFile>,
    end_offset: u64,
    read_ahead_bytes: u64,
    /// The last bytes fetched, and their offset.
    cache: Mutex<(u64, Bytes)>,
}

impl ChunkBytes {
    fn read_bytes(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        let end = offset.saturating_add(length as u64);
        if end > self.end_offset {
            return Err(io::Error::other(format!("the page at byte {offset} extends past its column chunk")));
        }
        let (cached_offset, cached) = &mut *self.cache.lock();
        if offset < *cached_offset || end > *cached_offset + cached.len() as u64 {
            let fetch_end = (offset + self.read_ahead_bytes).clamp(end, self.end_offset);
            (*cached, *cached_offset) = (self.file.read_range(offset..fetch_end)?, offset);
        }
        Ok(cached.slice((offset - *cached_offset) as usize..(end - *cached_offset) as usize))
    }
}

struct ChunkCursor {
    chunk: Arc<ChunkBytes>,
    offset: u64,
}

impl Read for ChunkCursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = buffer.len().min(self.chunk.end_offset.saturating_sub(self.offset) as usize);
        buffer[..length].copy_from_slice(&self.chunk.read_bytes(self.offset, length)?);
        self.offset += length as u64;
        Ok(length)
    }
}

impl Length for ChunkCursor {
    fn len(&self) -> u64 {
        self.chunk.end_offset
    }
}

impl ChunkReader for ChunkCursor {
    type T = Self;

    fn get_read(&self, offset: u64) -> parquet::errors::Result<Self> {
        Ok(Self { chunk: self.chunk.clone(), offset })
    }

    fn get_bytes(&self, offset: u64, length: usize) -> parquet::errors::Result<Bytes> {
        Ok(self.chunk.read_bytes(offset, length)?)
    }
}

/// Only the values of the column's physical type are used.
#[derive(Default)]
struct Values {
    booleans: Vec<bool>,
    int32s: Vec<i32>,
    int64s: Vec<i64>,
    int96s: Vec<Int96>,
    floats: Vec<f32>,
    doubles: Vec<f64>,
    byte_arrays: Vec<ByteArray>,
    fixed_arrays: Vec<FixedLenByteArray>,
}

impl Values {
    fn clear(&mut self) {
        self.booleans.clear();
        self.int32s.clear();
        self.int64s.clear();
        self.int96s.clear();
        self.floats.clear();
        self.doubles.clear();
        self.byte_arrays.clear();
        self.fixed_arrays.clear();
    }
}

pub struct ColumnCursor {
    name: String,
    reader: ColumnReader,
    max_definition_level: i16,
    /// Empty if the maximum level is 0.
    definition_levels: Vec<i16>,
    repetition_levels: Vec<i16>,
    values: Values,
    level_index: usize,
    value_index: usize,
}

impl ColumnCursor {
    pub fn open(
        file: &Arc<dyn RandomAccessFile>,
        metadata: &ColumnChunkMetaData,
        row_count: usize,
        read_ahead_bytes: u64,
    ) -> Result<Self> {
        let name = excerpt(metadata.column_path().string().as_bytes());
        let offset = metadata.dictionary_page_offset().unwrap_or(metadata.data_page_offset());
        let (offset, length) = (offset as u64, metadata.compressed_size() as u64);
        let end_offset = offset.saturating_add(length);
        ensure!(end_offset <= file.get_size(), "the column `{name}` extends past the end of the file");
        let chunk = Arc::new(ChunkBytes { file: file.clone(), end_offset, read_ahead_bytes, cache: Mutex::default() });
        let pages = SerializedPageReader::new(Arc::new(ChunkCursor { chunk, offset }), metadata, row_count, None)
            .with_context(|| format!("the column `{name}` has the compression {}", metadata.compression()))?;
        Ok(Self {
            name,
            reader: get_column_reader(metadata.column_descr_ptr(), Box::new(pages)),
            max_definition_level: metadata.column_descr().max_def_level(),
            definition_levels: Vec::new(),
            repetition_levels: Vec::new(),
            values: Values::default(),
            level_index: 0,
            value_index: 0,
        })
    }

    /// Replaces its levels and values with those of the next `row_count` rows.
    pub fn load_rows(&mut self, row_count: usize) -> Result<()> {
        self.definition_levels.clear();
        self.repetition_levels.clear();
        self.values.clear();
        (self.level_index, self.value_index) = (0, 0);
        let (mut read_count, mut empty_read_count) = (0, 0);
        // The library returns early at a page with no values, which PyArrow may write.
        while read_count < row_count && empty_read_count < MAX_EMPTY_PAGES {
            let counts = self.read_records(row_count - read_count);
            let (record_count, _, level_count) = counts.with_context(|| format!("the column `{}`", self.name))?;
            read_count += record_count;
            empty_read_count = if level_count == 0 { empty_read_count + 1 } else { 0 };
        }
        // It does not count the last row of a list column if such a page follows.
        let is_complete =
            read_count == row_count || self.repetition_levels.iter().filter(|&&level| level == 0).count() == row_count;
        ensure!(is_complete, "the column `{}` has fewer rows than its row group", self.name);
        Ok(())
    }

    /// Returns the counts of rows, values and levels that it has appended.
    fn read_records(&mut self, row_count: usize) -> parquet::errors::Result<(usize, usize, usize)> {
        let (definition, repetition) = (Some(&mut self.definition_levels), Some(&mut self.repetition_levels));
        macro_rules! read_values {
            ($($reader:ident: $values:ident),+) => {
                match &mut self.reader {
                    $(ColumnReader::$reader(reader) => {
                        reader.read_records(row_count, definition, repetition, &mut self.values.$values)
                    })+
                }
            };
        }
        read_values!(
            BoolColumnReader: booleans,
            Int32ColumnReader: int32s,
            Int64ColumnReader: int64s,
            Int96ColumnReader: int96s,
            FloatColumnReader: floats,
            DoubleColumnReader: doubles,
            ByteArrayColumnReader: byte_arrays,
            FixedLenByteArrayColumnReader: fixed_arrays
        )
    }

    #[inline]
    pub fn peek_definition_level(&self) -> i16 {
        self.definition_levels.get(self.level_index).copied().unwrap_or(0)
    }

    #[inline]
    pub fn peek_repetition_level(&self) -> i16 {
        self.repetition_levels.get(self.level_index).copied().unwrap_or(0)
    }

    /// Consumes a null or an empty list.
    #[inline]
    pub fn skip_level(&mut self) {
        self.level_index += 1;
    }

    /// Consumes a value, and appends it as postcard.
    #[inline]
    pub fn write_value(&mut self, conversion: Conversion, out: &mut Vec<u8>) -> Result<()> {
        let is_present = self.peek_definition_level() == self.max_definition_level;
        ensure!(is_present, "the column `{}` has levels that do not match the other columns", self.name);
        let is_written = self.try_write_value(conversion, out).is_some();
        ensure!(is_written, "the column `{}` has a missing or invalid value", self.name);
        (self.level_index, self.value_index) = (self.level_index + 1, self.value_index + 1);
        Ok(())
    }

    #[inline]
    fn try_write_value(&self, conversion: Conversion, out: &mut Vec<u8>) -> Option<()> {
        let (values, index) = (&self.values, self.value_index);
        match self.reader {
            ColumnReader::BoolColumnReader(_) => out.push((*values.booleans.get(index)?).into()),
            ColumnReader::Int32ColumnReader(_) => match (*values.int32s.get(index)?, conversion) {
                (integer, Conversion::Unsigned) => wire::put_varint(integer.cast_unsigned().into(), out),
                (integer, _) => write_integer(integer.into(), conversion, out)?,
            },
            ColumnReader::Int64ColumnReader(_) => write_integer(*values.int64s.get(index)?, conversion, out)?,
            ColumnReader::Int96ColumnReader(_) => wire::put_signed(values.int96s.get(index)?.to_micros(), out),
            ColumnReader::FloatColumnReader(_) => out.extend_from_slice(&values.floats.get(index)?.to_le_bytes()),
            ColumnReader::DoubleColumnReader(_) => out.extend_from_slice(&values.doubles.get(index)?.to_le_bytes()),
            ColumnReader::ByteArrayColumnReader(_) => {
                write_bytes(values.byte_arrays.get(index)?.data(), conversion, out)?;
            }
            ColumnReader::FixedLenByteArrayColumnReader(_) => {
                write_bytes(values.fixed_arrays.get(index)?.data(), conversion, out)?;
            }
        }
        Some(())
    }
}

#[inline]
fn write_integer(integer: i64, conversion: Conversion, out: &mut Vec<u8>) -> Option<()> {
    match conversion {
        Conversion::Byte => out.push(integer as u8),
        Conversion::Unsigned => wire::put_varint(integer.cast_unsigned(), out),
        Conversion::Decimal => wire::put_unscaled(integer.into(), out),
        Conversion::Timestamp { nanos_per_unit: 1 } => wire::put_signed(integer.div_euclid(1000), out),
        Conversion::Timestamp { nanos_per_unit } => {
            wire::put_signed(integer.saturating_mul(nanos_per_unit / 1000), out)
        }
        Conversion::TimeOfDay { nanos_per_unit } => {
            let time = to_utc_datetime(SignedDuration::from_nanos(integer.checked_mul(nanos_per_unit)?)).ok()?.time();
            wire::put_bytes(time.to_string().as_bytes(), out);
        }
        Conversion::Plain | Conversion::Uuid => wire::put_signed(integer, out),
    }
    Some(())
}

#[inline]
fn write_bytes(bytes: &[u8], conversion: Conversion, out: &mut Vec<u8>) -> Option<()> {
    match conversion {
        Conversion::Decimal => {
            let (first, rest) = bytes.split_first()?;
            let append_byte = |sum: i128, &byte: &u8| sum.checked_mul(256)?.checked_add(byte.into());
            wire::put_unscaled(rest.iter().try_fold(first.cast_signed().into(), append_byte)?, out);
        }
        Conversion::Uuid => {
            let digits = format!("{:032x}", u128::from_be_bytes(bytes.try_into().ok()?));
            let groups = [&digits[..8], &digits[8..12], &digits[12..16], &digits[16..20], &digits[20..]];
            wire::put_bytes(groups.join("-").as_bytes(), out);
        }
        _ => wire::put_bytes(bytes, out),
    }
    Some(())
}
