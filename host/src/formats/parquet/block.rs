//! Encodes typed rows as a block: a Parquet file of one row group.

use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, Type as PhysicalType};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::{ByteArray, FixedLenByteArray};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::TypePtr;

use super::write_schema::{WriteNode, build_write_schema, is_unit_enum};
use crate::formats::error::Result;
use crate::formats::json::Scratch;
use crate::formats::registry::ParquetCompression;
use crate::formats::schema::Schema;
use crate::formats::typed::{Reader, print};

pub struct BlockEncoder {
    parquet_schema: TypePtr,
    properties: Arc<WriterProperties>,
    root: WriteNode,
}

impl BlockEncoder {
    /// `omitted_fields` get no column, unless the row has no others.
    pub fn new(row_type: &Schema, omitted_fields: &[String], compression: ParquetCompression) -> anyhow::Result<Self> {
        let (parquet_schema, root) = build_write_schema(row_type, omitted_fields)?;
        let compression = match compression {
            ParquetCompression::Snappy => Compression::SNAPPY,
            ParquetCompression::Zstd => Compression::ZSTD(Default::default()),
            ParquetCompression::Gzip => Compression::GZIP(Default::default()),
            ParquetCompression::Lz4 => Compression::LZ4_RAW,
            ParquetCompression::None => Compression::UNCOMPRESSED,
        };
        let properties = WriterProperties::builder()
            .set_compression(compression)
            // A column chunk has one dictionary, so pages of different blocks could not share a chunk.
            .set_dictionary_enabled(false)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true);
        Ok(Self { parquet_schema, properties: Arc::new(properties.build()), root })
    }

    /// `rows` is the concatenation of `row_count` valid rows.
    pub fn encode_block(&self, rows: &Bytes, row_count: usize) -> anyhow::Result<Vec<u8>> {
        let output = Vec::with_capacity(rows.len());
        let mut file = SerializedFileWriter::new(output, self.parquet_schema.clone(), self.properties.clone())?;
        let descriptors = file.schema_descr().columns().to_vec();
        let columns = descriptors.iter().map(|column| ColumnBuffer::new(column.physical_type(), row_count)).collect();
        let (mut shredder, mut scratch) = (Shredder { rows, columns }, Scratch::default());
        let mut unread_rows = &rows[..];
        for _ in 0..row_count {
            let mut reader = Reader::new(unread_rows, &mut scratch);
            shredder.shred_value(&self.root, &mut reader, Levels { definition: 0, repetition: 0 })?;
            unread_rows = reader.rest;
        }
        let mut row_group = file.next_row_group()?;
        for (buffer, descriptor) in shredder.columns.iter().zip(&descriptors) {
            let Some(mut column) = row_group.next_column()? else { break };
            let definition = (descriptor.max_def_level() > 0).then_some(&buffer.definition_levels[..]);
            let repetition = (descriptor.max_rep_level() > 0).then_some(&buffer.repetition_levels[..]);
            macro_rules! write_values {
                ($($writer:ident: $values:ident),+) => {
                    match column.untyped() {
                        $(ColumnWriter::$writer(writer) => writer.write_batch(&buffer.$values, definition, repetition)?,)+
                        ColumnWriter::Int96ColumnWriter(_) => unreachable!("no type maps to INT96"),
                    }
                };
            }
            write_values!(
                BoolColumnWriter: booleans,
                Int32ColumnWriter: int32s,
                Int64ColumnWriter: int64s,
                FloatColumnWriter: floats,
                DoubleColumnWriter: doubles,
                ByteArrayColumnWriter: byte_arrays,
                FixedLenByteArrayColumnWriter: wide_decimals
            );
            column.close()?;
        }
        row_group.close()?;
        Ok(file.into_inner()?)
    }
}

#[derive(Clone, Copy)]
struct Levels {
    definition: i16,
    repetition: i16,
}

/// Only the values of the column's physical type are used.
#[derive(Default)]
struct ColumnBuffer {
    is_int32: bool,
    definition_levels: Vec<i16>,
    repetition_levels: Vec<i16>,
    booleans: Vec<bool>,
    int32s: Vec<i32>,
    int64s: Vec<i64>,
    floats: Vec<f32>,
    doubles: Vec<f64>,
    byte_arrays: Vec<ByteArray>,
    wide_decimals: Vec<FixedLenByteArray>,
}

impl ColumnBuffer {
    fn new(physical_type: PhysicalType, row_count: usize) -> Self {
        let mut buffer = Self { is_int32: physical_type == PhysicalType::INT32, ..Self::default() };
        buffer.definition_levels.reserve(row_count);
        buffer.repetition_levels.reserve(row_count);
        match physical_type {
            PhysicalType::INT64 => buffer.int64s.reserve(row_count),
            PhysicalType::DOUBLE => buffer.doubles.reserve(row_count),
            PhysicalType::BYTE_ARRAY => buffer.byte_arrays.reserve(row_count),
            _ => {}
        }
        buffer
    }

    #[inline(always)]
    fn push_levels(&mut self, levels: Levels) {
        self.definition_levels.push(levels.definition);
        self.repetition_levels.push(levels.repetition);
    }

    /// Parquet stores an unsigned integer as the signed one with the same bits.
    fn push_integer(&mut self, integer: i128) {
        if self.is_int32 { self.int32s.push(integer as i32) } else { self.int64s.push(integer as i64) }
    }
}

/// Splits rows into columns with definition and repetition levels.
struct Shredder<'a> {
    /// Byte arrays are slices of it.
    rows: &'a Bytes,
    columns: Vec<ColumnBuffer>,
}

impl Shredder<'_> {
    /// Reads scalar fields within the caller's loop.
    #[inline(always)]
    fn shred_field(&mut self, node: &WriteNode, reader: &mut Reader, levels: Levels) -> Result<()> {
        match node {
            WriteNode::Optional { flag_count: 1, content, .. }
                if let (WriteNode::Leaf { column_index, schema }, [1, rest @ ..]) = (&**content, reader.rest) =>
            {
                reader.rest = rest;
                self.shred_leaf(*column_index, schema, reader, Levels { definition: levels.definition + 1, ..levels })
            }
            WriteNode::Leaf { column_index, schema } => self.shred_leaf(*column_index, schema, reader, levels),
            _ => self.shred_value(node, reader, levels),
        }
    }

    fn shred_value(&mut self, node: &WriteNode, reader: &mut Reader, levels: Levels) -> Result<()> {
        let mut inner_levels = Levels { definition: levels.definition + 1, ..levels };
        match node {
            WriteNode::Struct(fields) => {
                for field in fields {
                    self.shred_field(field, reader, levels)?;
                }
            }
            WriteNode::Leaf { .. } => self.shred_field(node, reader, levels)?,
            WriteNode::Optional { flag_count, columns, content } => {
                for _ in 0..*flag_count {
                    if !reader.flag()? {
                        self.columns[columns.clone()].iter_mut().for_each(|column| column.push_levels(levels));
                        return Ok(());
                    }
                }
                self.shred_value(content, reader, inner_levels)?;
            }
            WriteNode::Repeated { repetition_level, columns, item } => {
                let item_count = reader.varint()?;
                if item_count == 0 {
                    self.columns[columns.clone()].iter_mut().for_each(|column| column.push_levels(levels));
                }
                for _ in 0..item_count {
                    self.shred_field(item, reader, inner_levels)?;
                    inner_levels.repetition = *repetition_level;
                }
            }
            WriteNode::Omitted(schema) => _ = reader.skip(schema)?,
        }
        Ok(())
    }

    #[inline(always)]
    fn shred_leaf(&mut self, column_index: usize, schema: &Schema, reader: &mut Reader, levels: Levels) -> Result<()> {
        let column = &mut self.columns[column_index];
        column.push_levels(levels);
        match schema {
            Schema::I64 | Schema::Timestamp => column.int64s.push(reader.signed()?),
            Schema::F64 => column.doubles.push(reader.f64()?),
            Schema::String | Schema::Bytes | Schema::Json => {
                column.byte_arrays.push(self.rows.slice_ref(reader.bytes()?).into());
            }
            _ => shred_other_leaf(column, schema, reader)?,
        }
        Ok(())
    }
}

fn shred_other_leaf(column: &mut ColumnBuffer, schema: &Schema, reader: &mut Reader) -> Result<()> {
    match schema {
        Schema::Bool => column.booleans.push(reader.flag()?),
        Schema::F32 => column.floats.push(reader.f32()?),
        Schema::Date => column.int32s.push(reader.date()?),
        Schema::Decimal(decimal_type) if decimal_type.precision <= 18 => column.push_integer(reader.decimal()?),
        Schema::Decimal(_) => column.wide_decimals.push(reader.decimal()?.to_be_bytes().to_vec().into()),
        Schema::Enum(shape) if is_unit_enum(schema) => {
            column.byte_arrays.push(reader.variant(shape)?.name.as_str().into());
        }
        Schema::Enum(_) | Schema::Struct(_) => {
            let mut json = Vec::new();
            print(reader, schema, &mut json)?;
            column.byte_arrays.push(json.into());
        }
        _ => column.push_integer(reader.integer(schema)?),
    }
    Ok(())
}
