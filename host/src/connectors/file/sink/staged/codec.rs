//! Compresses buffered rows into blocks, and joins blocks into a file.

use std::io::Write;
#[cfg(feature = "parquet")]
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
#[cfg(feature = "parquet")]
use parking_lot::RwLock;

use super::state::ParquetLayout;
use crate::connectors::file::sink::text_compression::TextCompression;
use crate::connectors::lines::LineOutput;
#[cfg(feature = "parquet")]
use crate::formats::parquet::{BlockEncoder, FileAssembler};
use crate::formats::registry::ParquetCompression;

pub enum Codec {
    Text(LineOutput, TextCompression),
    #[cfg(feature = "parquet")]
    Parquet(ParquetLayouts),
}

impl Codec {
    #[cfg(feature = "parquet")]
    pub fn create_parquet(compression: ParquetCompression, saved_layouts: &[ParquetLayout]) -> Result<Self> {
        let layouts = ParquetLayouts { compression, entries: RwLock::default() };
        saved_layouts.iter().try_for_each(|layout| layouts.register_layout(layout.clone()).map(drop))?;
        Ok(Self::Parquet(layouts))
    }

    #[cfg(not(feature = "parquet"))]
    pub fn create_parquet(_: ParquetCompression, _: &[ParquetLayout]) -> Result<Self> {
        Err(crate::features::MissingFeature("parquet").into())
    }

    pub fn get_line_output(&self) -> Option<&LineOutput> {
        match self {
            Self::Text(lines, _) => Some(lines),
            #[cfg(feature = "parquet")]
            Self::Parquet(_) => None,
        }
    }

    pub fn list_layouts(&self) -> Vec<ParquetLayout> {
        match self {
            Self::Text(..) => Vec::new(),
            #[cfg(feature = "parquet")]
            Self::Parquet(layouts) => layouts.entries.read().iter().map(|(layout, _)| layout.clone()).collect(),
        }
    }

    #[cfg_attr(not(feature = "parquet"), expect(unused_variables))]
    pub fn encode_block(&self, rows: &Bytes, row_count: usize, layout_index: u8) -> Result<Vec<u8>> {
        match self {
            Self::Text(_, compression) => Ok(compression.compress(rows)?),
            #[cfg(feature = "parquet")]
            Self::Parquet(layouts) => {
                let encoder = layouts.entries.read().get(usize::from(layout_index)).map(|(_, encoder)| encoder.clone());
                let describe_failure = || anyhow::anyhow!("the checkpoint has no Parquet schema {layout_index}");
                encoder.ok_or_else(describe_failure)?.encode_block(rows, row_count)
            }
        }
    }

    /// The size of a file with no blocks.
    pub fn count_header_bytes(&self) -> u64 {
        self.get_line_output().map_or(0, |lines| lines.format_header().len() as u64)
    }

    /// Each item of `block_groups` becomes one row group in Parquet.
    pub fn write_file(
        &self,
        mut block_groups: impl Iterator<Item = Result<Vec<Bytes>>>,
        mut output: impl Write + Send,
    ) -> Result<()> {
        match self {
            Self::Text(lines, compression) => {
                output.write_all(&compression.compress(&lines.format_header())?)?;
                block_groups.try_for_each(|blocks| Ok(blocks?.iter().try_for_each(|block| output.write_all(block))?))
            }
            #[cfg(feature = "parquet")]
            Self::Parquet(_) => {
                let first_blocks = block_groups.next().transpose()?.unwrap_or_default();
                let first_block = first_blocks.first().ok_or_else(|| anyhow::anyhow!("the file has no rows"))?;
                let mut assembler = FileAssembler::new(output, first_block)?;
                for blocks in [Ok(first_blocks)].into_iter().chain(block_groups) {
                    assembler.append_row_group(&blocks?)?;
                }
                assembler.finish()
            }
        }
    }
}

/// Every layout that the sink has used.
#[cfg(feature = "parquet")]
pub struct ParquetLayouts {
    /// The setting, which applies to new rows.
    pub compression: ParquetCompression,
    entries: RwLock<Vec<(ParquetLayout, Arc<BlockEncoder>)>>,
}

#[cfg(feature = "parquet")]
impl ParquetLayouts {
    /// Returns the index of `layout`, which is added if it is new.
    pub fn register_layout(&self, layout: ParquetLayout) -> Result<u8> {
        let mut entries = self.entries.write();
        let index = entries.iter().position(|(known, _)| *known == layout).unwrap_or(entries.len());
        let layout_index = u8::try_from(index)
            .map_err(|_| anyhow::anyhow!("the rows have over 256 different types; set the sink's `schema`"))?;
        if index == entries.len() {
            let encoder = BlockEncoder::new(&layout.row_type, &layout.omitted_fields, layout.compression)?;
            entries.push((layout, Arc::new(encoder)));
        }
        Ok(layout_index)
    }
}
