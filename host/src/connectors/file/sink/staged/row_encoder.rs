//! Encodes rows on the workers. An encoded row is its payload, its directory, that directory's length as a `u16`, and
//! the index of its layout. The payload is a line of text, or for Parquet the row's postcard.

use std::sync::Arc;

use super::codec::Codec;
use super::partitioning::{DirectoryBuffer, Partitioning};
use crate::connectors::api::sink::Encoder;
use crate::expr::{CompileError, InputFields};
use crate::formats::{Converter, Format, Scanner, Schema, TimeParser, ValueError, append};
use crate::record::Row;

pub struct EncodedRow<'a> {
    pub payload: &'a [u8],
    pub directory: &'a [u8],
    pub layout_index: u8,
}

impl<'a> EncodedRow<'a> {
    #[inline]
    pub fn parse(row: &'a [u8]) -> Option<Self> {
        let (rest, &[low, high, layout_index]) = row.split_last_chunk()?;
        let (payload, directory) = rest.split_at(rest.len().checked_sub(u16::from_le_bytes([low, high]).into())?);
        Some(Self { payload, directory, layout_index })
    }
}

/// What the plan says of the sink's rows.
pub struct InputBinding {
    /// For Parquet. If it is `None`, each typed input has its own.
    pub row_type: Option<Arc<Schema>>,
    /// `partition_by` then reads the converted row.
    has_declared_schema: bool,
    #[cfg_attr(not(feature = "parquet"), expect(dead_code))]
    time_parsers: Vec<TimeParser>,
    partitioning: Option<Partitioning>,
}

impl InputBinding {
    pub fn new(
        fields: InputFields,
        row_type: Option<Arc<Schema>>,
        has_declared_schema: bool,
        partition_by: Option<&str>,
    ) -> Result<Self, CompileError> {
        let time_parsers = fields.get_time_parsers().to_vec();
        let partitioning = partition_by.map(|text| Partitioning::compile(text, fields)).transpose()?;
        Ok(Self { row_type, has_declared_schema, time_parsers, partitioning })
    }

    pub fn create_encoder<'a>(&'a self, codec: &'a Codec, format: &Format) -> Encoder<'a> {
        let (mut encode_payload, layout_index) = match codec {
            Codec::Text(lines, _) => (lines.create_encoder(format), 0),
            #[cfg(feature = "parquet")]
            Codec::Parquet(layouts) => match self.create_parquet_encoder(layouts, format) {
                Ok(created) => created,
                Err(cause) => return Box::new(move |_, _| Err(cause.to_string())),
            },
        };
        let mut router = self.partitioning.as_ref().map(|it| Router::new(it, format, self.has_declared_schema));
        Box::new(move |row, out| {
            let payload_start = out.len();
            encode_payload(row, out)?;
            let directory = match &mut router {
                Some(router) => router
                    .find_directory(row, &out[payload_start..])
                    .map_err(|cause| format!("partition_by: {cause}"))?,
                None => &[],
            };
            append(directory, out);
            let [low, high] = (directory.len() as u16).to_le_bytes();
            out.extend_from_slice(&[low, high, layout_index]);
            Ok(())
        })
    }

    #[cfg(feature = "parquet")]
    fn create_parquet_encoder(
        &self,
        layouts: &super::codec::ParquetLayouts,
        format: &Format,
    ) -> anyhow::Result<(Encoder<'_>, u8)> {
        let row_type = match (&self.row_type, format) {
            (Some(row_type), _) | (None, Format::Typed(row_type)) => row_type,
            (None, _) => anyhow::bail!("Parquet needs the type of each column; add `schema` to the sink or its source"),
        };
        let layout_index = layouts.register_layout(super::state::ParquetLayout {
            row_type: row_type.clone(),
            // Readers take these from the directories, and PyArrow rejects a file that has them too.
            omitted_fields: self.partitioning.iter().flat_map(|it| it.plain_fields.clone()).collect(),
            compression: layouts.compression,
        })?;
        let parsed_type = Format::Typed(Arc::new(row_type.with_time_parsers(&self.time_parsers)));
        let mut converter = ValidatingConverter::new(format, &parsed_type);
        let encoder = Box::new(move |row: &Row, out: &mut Vec<u8>| match row.tombstone {
            true => Err("Parquet cannot hold a tombstone".to_owned()),
            false => converter.convert(row.value, out).map_err(|cause| cause.to_string()),
        });
        Ok((encoder, layout_index))
    }
}

/// Converts with a scanner, which validates a plugin's postcard and is faster for JSON.
struct ValidatingConverter {
    scanner: Scanner,
    /// It finds why the scanner could not convert a value.
    converter: Converter,
}

impl ValidatingConverter {
    fn new(from: &Format, to: &Format) -> Self {
        let projection = if let Format::Typed(schema) = to { Some(schema) } else { None };
        Self { scanner: Scanner::new(from, &[], projection), converter: Converter::new(from, to) }
    }

    #[inline]
    fn convert(&mut self, value: &[u8], out: &mut Vec<u8>) -> Result<(), ValueError> {
        if self.scanner.scan(value, out)? { Ok(()) } else { self.converter.convert(value, out) }
    }
}

struct Router<'a> {
    partitioning: &'a Partitioning,
    input: RouterInput,
    buffer: DirectoryBuffer,
}

/// The value that `partition_by` reads.
enum RouterInput {
    Value,
    Payload,
    Projection(Box<ValidatingConverter>, Vec<u8>),
}

impl<'a> Router<'a> {
    fn new(partitioning: &'a Partitioning, format: &Format, reads_payload: bool) -> Self {
        let converter = ValidatingConverter::new(format, partitioning.get_input_format());
        let input = match (reads_payload, converter.converter.is_identity()) {
            (true, _) => RouterInput::Payload,
            (false, true) => RouterInput::Value,
            (false, false) => RouterInput::Projection(Box::new(converter), Vec::new()),
        };
        Self { partitioning, input, buffer: DirectoryBuffer::default() }
    }

    #[inline]
    fn find_directory(&mut self, row: &Row, payload: &[u8]) -> Result<&[u8], ValueError> {
        if row.tombstone {
            return Err(ValueError::new("a tombstone has no fields"));
        }
        let value = match &mut self.input {
            RouterInput::Value => row.value,
            RouterInput::Payload => payload,
            RouterInput::Projection(converter, projection) => {
                projection.clear();
                converter.convert(row.value, projection)?;
                projection
            }
        };
        self.partitioning.build_directory(value, row, &mut self.buffer)?;
        Ok(&self.buffer.directory)
    }
}
