//! Joins blocks into one Parquet file.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;

use super::statistics::merge_statistics;

pub struct FileAssembler<W: Write + Send> {
    writer: SerializedFileWriter<W>,
}

impl<W: Write + Send> FileAssembler<W> {
    /// Every block must have the schema and the compression of `first_block`.
    pub fn new(output: W, first_block: &Bytes) -> Result<Self> {
        let schema = read_metadata(first_block)?.file_metadata().schema_descr().root_schema_ptr();
        let properties = WriterProperties::builder().set_offset_index_disabled(true).build();
        Ok(Self { writer: SerializedFileWriter::new(output, schema, Arc::new(properties))? })
    }

    /// Appends the pages of `blocks` as one row group.
    pub fn append_row_group(&mut self, blocks: &[Bytes]) -> Result<()> {
        let footers: Vec<_> = blocks.iter().map(read_metadata).collect::<Result<_>>()?;
        let row_count: i64 = footers.iter().map(|footer| footer.file_metadata().num_rows()).sum();
        let descriptors = self.writer.schema_descr().columns().to_vec();
        let mut row_group = self.writer.next_row_group()?;
        for (column_index, descriptor) in descriptors.into_iter().enumerate() {
            let chunks: Vec<_> = footers.iter().map(|footer| footer.row_group(0).column(column_index)).collect();
            let sum = |get_count: fn(&ColumnChunkMetaData) -> i64| chunks.iter().copied().map(get_count).sum::<i64>();
            let mut pages = Vec::with_capacity(sum(ColumnChunkMetaData::compressed_size) as usize);
            for (block, chunk) in blocks.iter().zip(&chunks) {
                let (offset, length) = chunk.byte_range();
                pages.extend_from_slice(&block[offset as usize..][..length as usize]);
            }
            let first_chunk = chunks.first().context("a row group has no blocks")?;
            let mut metadata = ColumnChunkMetaData::builder(descriptor)
                .set_compression(first_chunk.compression())
                .set_encodings_mask(*first_chunk.encodings_mask())
                .set_num_values(sum(ColumnChunkMetaData::num_values))
                .set_total_compressed_size(pages.len() as i64)
                .set_total_uncompressed_size(sum(ColumnChunkMetaData::uncompressed_size));
            if let Some(statistics) = merge_statistics(&chunks) {
                metadata = metadata.set_statistics(statistics);
            }
            let column = ColumnCloseResult {
                bytes_written: pages.len() as u64,
                rows_written: row_count as u64,
                metadata: metadata.build()?,
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            };
            row_group.append_column(&Bytes::from(pages), column)?;
        }
        row_group.close()?;
        Ok(())
    }

    /// Writes the footer.
    pub fn finish(self) -> Result<()> {
        self.writer.into_inner()?;
        Ok(())
    }
}

fn read_metadata(block: &Bytes) -> Result<ParquetMetaData> {
    Ok(ParquetMetaDataReader::new().parse_and_finish(block)?)
}
