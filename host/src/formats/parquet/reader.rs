//! Reads a Parquet file as typed rows.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};

use super::column_reader::ColumnCursor;
use super::read_schema::{ReadNode, ReadSchema, build_read_schema, create_field};
use crate::formats::checks::check_growth;
use crate::formats::convert::to_typed;
use crate::formats::json::{Scratch, write_json_string};
use crate::formats::random_access::RandomAccessFile;
use crate::formats::schema::{Field, Schema, Struct};
use crate::formats::typed::{self, wire};
use crate::formats::value::Value;

const MAGIC_BYTES: &[u8] = b"PAR1";
const ENCRYPTED_MAGIC_BYTES: &[u8] = b"PARE";
/// The footer's length, and the magic bytes.
const TRAILER_BYTES: u64 = 8;
const MAX_FOOTER_BYTES: u64 = 256 << 20;
/// All columns together fetch about this much at a time.
const READ_AHEAD_BYTES: u64 = 32 << 20;
const MIN_COLUMN_READ_AHEAD_BYTES: u64 = 64 << 10;
/// The columns decode about this much at a time.
const BATCH_BYTES: u64 = 256 << 10;
const MAX_BATCH_ROWS: u64 = 2048;

pub struct ReadOptions<'a> {
    /// The source's `schema`, if it has one. Other columns are not read.
    pub declared_fields: Option<&'a [Field]>,
    /// The names and values of the file's partition directories. They follow the file's own columns.
    pub partition_values: &'a [(String, Option<String>)],
}

pub struct FileReader {
    file: Arc<dyn RandomAccessFile>,
    metadata: ParquetMetaData,
    row_type: Arc<Schema>,
    root: ReadNode,
    file_column_indices: Vec<usize>,
    /// The postcard that ends every row.
    partition_fields: Vec<u8>,
    next_row_group_index: usize,
    columns: Vec<ColumnCursor>,
    batch_row_count: u64,
    /// The rows of the current row group that the columns have not loaded, and those that they hold.
    unloaded_row_count: u64,
    loaded_row_count: u64,
}

impl FileReader {
    /// Returns the encoded metadata at the end of `file`.
    pub fn read_footer(file: &dyn RandomAccessFile) -> Result<Bytes> {
        let size = file.get_size();
        let trailer = file.read_range(size.saturating_sub(TRAILER_BYTES)..size)?;
        ensure!(!trailer.ends_with(ENCRYPTED_MAGIC_BYTES), "encrypted Parquet is not supported");
        let length_bytes = trailer.strip_suffix(MAGIC_BYTES).and_then(|bytes| bytes.try_into().ok());
        let footer_length = length_bytes.map(u32::from_le_bytes).map(u64::from).with_context(|| {
            format!("it is truncated or is not Parquet: its {size} bytes do not end with the magic bytes \"PAR1\"")
        })?;
        let footer_end = size - TRAILER_BYTES;
        ensure!(footer_length < footer_end, "it is truncated: it has {size} bytes, and a footer of {footer_length}");
        ensure!(footer_length <= MAX_FOOTER_BYTES, "its footer of {footer_length} bytes is larger than 256 MiB");
        Ok(file.read_range(footer_end - footer_length..footer_end)?)
    }

    pub fn new(file: Arc<dyn RandomAccessFile>, footer: &[u8], options: &ReadOptions) -> Result<Self> {
        let metadata = ParquetMetaDataReader::decode_metadata(footer).context("its footer is invalid")?;
        let mut row_counts = metadata.row_groups().iter().map(|row_group| u64::try_from(row_group.num_rows()).ok());
        let row_count = row_counts.try_fold(0_u64, |sum, count| sum.checked_add(count?));
        let expected_row_count = metadata.file_metadata().num_rows();
        ensure!(
            row_count == Some(expected_row_count.cast_unsigned()),
            "its footer is invalid: its row groups do not have its {expected_row_count} rows"
        );
        let find_declared = |name: &str| options.declared_fields?.iter().find(|field| field.name == name);
        let is_selected = |name: &str| options.declared_fields.is_none() || find_declared(name).is_some();
        let ReadSchema { mut fields, root, file_column_indices } =
            build_read_schema(metadata.file_metadata().schema(), is_selected)?;
        let mut partition_fields = Vec::new();
        for (name, value) in options.partition_values {
            if is_selected(name) && fields.iter().all(|field| field.name != *name) {
                let declared_type = find_declared(name).map(|field| &field.schema);
                fields.push(create_field(
                    name,
                    write_partition_value(value.as_deref(), declared_type, &mut partition_fields),
                ));
            }
        }
        Ok(Self {
            file,
            metadata,
            row_type: Arc::new(Schema::Struct(Struct { name: "Row".to_owned(), fields })),
            root,
            file_column_indices,
            partition_fields,
            next_row_group_index: 0,
            columns: Vec::new(),
            batch_row_count: 0,
            unloaded_row_count: 0,
            loaded_row_count: 0,
        })
    }

    pub fn get_row_type(&self) -> &Arc<Schema> {
        &self.row_type
    }

    /// Call it before the first row is read.
    pub fn skip_rows(&mut self, mut row_count: u64) -> Result<()> {
        while let Some(row_group) = self.metadata.row_groups().get(self.next_row_group_index)
            && let Some(remaining_count) = row_count.checked_sub(row_group.num_rows().cast_unsigned())
        {
            (row_count, self.next_row_group_index) = (remaining_count, self.next_row_group_index + 1);
        }
        let mut row = Vec::new();
        while row_count > 0 && self.read_row(&mut row)? {
            row.clear();
            row_count -= 1;
        }
        Ok(())
    }

    /// Appends the next row as postcard, whose strings and JSON are not validated. False at the end of the file.
    pub fn read_row(&mut self, out: &mut Vec<u8>) -> Result<bool> {
        while self.unloaded_row_count == 0 && self.loaded_row_count == 0 {
            if self.next_row_group_index == self.metadata.num_row_groups() {
                return Ok(false);
            }
            self.open_next_row_group()?;
        }
        if self.loaded_row_count == 0 {
            self.loaded_row_count = self.batch_row_count.min(self.unloaded_row_count);
            self.unloaded_row_count -= self.loaded_row_count;
            self.columns.iter_mut().try_for_each(|column| column.load_rows(self.loaded_row_count as usize))?;
        }
        self.loaded_row_count -= 1;
        write_value(&self.root, &mut self.columns, out)?;
        out.extend_from_slice(&self.partition_fields);
        Ok(true)
    }

    fn open_next_row_group(&mut self) -> Result<()> {
        let row_group = self.metadata.row_group(self.next_row_group_index);
        self.next_row_group_index += 1;
        self.unloaded_row_count = row_group.num_rows().cast_unsigned();
        if self.unloaded_row_count == 0 {
            return Ok(());
        }
        let row_bytes = row_group.total_byte_size().cast_unsigned() / self.unloaded_row_count;
        self.batch_row_count = (BATCH_BYTES / row_bytes.max(1)).clamp(1, MAX_BATCH_ROWS);
        let read_ahead_bytes =
            (READ_AHEAD_BYTES / (self.file_column_indices.len() as u64 + 3)).max(MIN_COLUMN_READ_AHEAD_BYTES);
        let open_column = |&index: &usize| {
            let chunk = row_group.columns().get(index).context("a row group has fewer columns than the schema")?;
            ColumnCursor::open(&self.file, chunk, self.unloaded_row_count as usize, read_ahead_bytes)
        };
        self.columns = self.file_column_indices.iter().map(open_column).collect::<Result<_>>()?;
        Ok(())
    }
}

/// Appends a directory's value as `declared_type` if it fits, and otherwise as text. Returns the type that it wrote.
fn write_partition_value(value: Option<&str>, declared_type: Option<&Schema>, out: &mut Vec<u8>) -> Schema {
    let mut json = Vec::new();
    match value {
        Some(text) => write_json_string(text.as_bytes(), &mut json),
        None => json.extend(b"null"),
    }
    let text_type = Schema::Option(Box::new(Schema::String));
    let declared_readings = declared_type
        .into_iter()
        .flat_map(|schema| [&json[..], value.unwrap_or_default().as_bytes()].map(|reading| (schema, reading)));
    let start = out.len();
    for (schema, reading) in declared_readings.chain([(&text_type, &json[..])]) {
        out.truncate(start);
        if to_typed(reading, schema, &mut Scratch::default(), out).is_ok() {
            return schema.clone();
        }
    }
    text_type
}

fn write_value(node: &ReadNode, columns: &mut [ColumnCursor], out: &mut Vec<u8>) -> Result<()> {
    match node {
        ReadNode::Leaf { column_index, conversion } => columns[*column_index].write_value(*conversion, out)?,
        ReadNode::Struct(fields) => fields.iter().try_for_each(|field| write_value(field, columns, out))?,
        ReadNode::Optional { definition_level, columns: range, .. }
        | ReadNode::Repeated { definition_level, columns: range, .. }
            if columns[range.start].peek_definition_level() < *definition_level =>
        {
            // This is both none and the length of an empty list.
            out.push(0);
            columns[range.clone()].iter_mut().for_each(ColumnCursor::skip_level);
        }
        ReadNode::Optional { content, .. } => {
            out.push(1);
            write_value(content, columns, out)?;
        }
        ReadNode::Repeated { repetition_level, columns: range, item, .. } => {
            let (count_offset, mut item_count) = (wire::reserve_count(out), 0);
            while item_count == 0 || columns[range.start].peek_repetition_level() == *repetition_level {
                write_value(item, columns, out)?;
                check_growth(out, count_offset)?;
                item_count += 1;
            }
            wire::set_count(out, count_offset, item_count);
        }
        ReadNode::KeyText(schema, key) => {
            let (mut typed_key, mut buffer, mut scratch) = (Vec::new(), Vec::new(), Scratch::default());
            write_value(key, columns, &mut typed_key)?;
            let key = Value::read_typed(&mut typed::Reader::new(&typed_key, &mut scratch), schema)?;
            wire::put_bytes(key.get_text(&mut scratch, &mut buffer)?, out);
        }
    }
    Ok(())
}
