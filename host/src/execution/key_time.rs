//! Takes records' keys and event times from their fields.

use std::sync::Arc;

use super::error_record::Errors;
use super::key_builder::{KeyBuilder, describe_missing_field};
use super::micro_batch::OperatorContext;
use super::plugin_keys::assign_plugin_keys;
use crate::formats::{Converter, Format, Scanner, Schema, format_timestamp};
use crate::plan::{Key, KeyPart, KeyTimeFields, SourceSchema};
use crate::prefetch::{prefetch_ahead, prefetch_for_append};
use crate::record::{Batch, Column, Frame, MetadataArena, Micros, RowMetadata};

/// Bytes that begin with a value, and its length. The scanner gains by reading past its end.
pub type PaddedValue<'a> = (&'a [u8], usize);

pub struct KeyTimeExtractor<'a> {
    key_time_fields: &'a KeyTimeFields,
    scanner: Scanner,
    /// The index of the time field in the scanner, after the key's fields.
    time_field_index: usize,
    /// `None` if the key is one field, or there is no key.
    key_builder: Option<Box<KeyBuilder<'a>>>,
    /// A later event time is an error.
    max_time: Micros,
}

impl<'a> KeyTimeExtractor<'a> {
    pub fn new(
        key_time_fields: &'a KeyTimeFields,
        format: &Format,
        projection: Option<&Arc<Schema>>,
        now: Micros,
    ) -> Self {
        let time_field = key_time_fields.time.as_ref().and_then(|time| time.field.as_ref());
        let key_fields = || key_time_fields.key.iter().flat_map(Key::list_fields);
        let fields: Vec<_> = key_fields().chain(time_field).cloned().collect();
        let built_key = key_time_fields.key.as_ref().filter(|key| !matches!(key.get_parts(), [KeyPart::Field(_)]));
        Self {
            key_time_fields,
            scanner: Scanner::new(format, &fields, projection),
            time_field_index: key_fields().count(),
            key_builder: built_key.map(|key| Box::new(KeyBuilder::new(key, format))),
            max_time: key_time_fields.time.as_ref().map_or(now, |time| now + time.settings.max_ahead.micros()),
        }
    }

    /// Checks a value and sets its metadata. Returns whether it also appended the value, in the projection's type, to `projection`.
    #[inline(always)]
    pub fn extract(
        &mut self,
        metadata: &mut RowMetadata,
        (data, length): PaddedValue,
        projection: &mut Vec<u8>,
        arena: &mut MetadataArena,
    ) -> Result<bool, String> {
        if metadata.tombstone {
            return Ok(false);
        }
        let has_projection = self.scanner.scan_start(data, length, projection).map_err(|cause| cause.to_string())?;
        if let (Some(field), None) = (&self.key_time_fields.key, &self.key_builder) {
            metadata.key = arena.add_cell(self.scanner.field(0).ok_or_else(|| describe_missing_field(field))?);
        }
        self.extract_time(metadata, arena)?;
        // A key's expression may read the record's time. A key that calls a plugin is set by a later pass.
        if let Some(key_builder) = &mut self.key_builder
            && !key_builder.calls_plugin()
        {
            let key = key_builder.build_key(&self.scanner, &data[..length], metadata, arena, None)?;
            metadata.key = arena.add_cell(key);
        }
        Ok(has_projection)
    }

    #[inline(always)]
    fn extract_time(&self, metadata: &mut RowMetadata, arena: &mut MetadataArena) -> Result<(), String> {
        let Some(time) = &self.key_time_fields.time else { return Ok(()) };
        let found = match &time.field {
            Some(field) => {
                let text = self.scanner.field(self.time_field_index);
                let text = text.ok_or_else(|| format!("the time field `{field}` is missing or null"))?;
                let parsed = time
                    .format
                    .parse(text)
                    .map_err(|cause| format!("the time field `{field}` is unreadable: {cause}"))?;
                if let Some(later) = time.format.find_later_occurrence(text, parsed) {
                    arena.repeated_times.insert((metadata.input_index, parsed), later);
                }
                parsed
            }
            None => metadata.event_time().ok_or("the record has no time")?,
        };
        if found > self.max_time {
            let (found, limit) = (format_timestamp(found), time.settings.max_ahead);
            return Err(format!("its time, {found}, is more than {limit} in the future (time.max_ahead)"));
        }
        metadata.time = found;
        Ok(())
    }
}

/// Builds a batch of the values that pass, with a projection if all of them have one.
pub struct KeyedBatchBuilder<'a> {
    extractor: KeyTimeExtractor<'a>,
    batch: Batch,
    /// The rows and bytes to reserve for the values, once there is one to store.
    capacity: (usize, usize),
    projection: Option<(Format, Column)>,
    /// For a source's `schema`, whose projection replaces the values. It finds why a value has no projection.
    schema_converter: Option<Box<Converter>>,
}

impl<'a> KeyedBatchBuilder<'a> {
    pub fn new(
        key_time_fields: &'a KeyTimeFields,
        format: &Format,
        projection: Option<&Arc<Schema>>,
        (rows, bytes): (usize, usize),
        now: Micros,
    ) -> Self {
        Self {
            extractor: KeyTimeExtractor::new(key_time_fields, format, projection, now),
            batch: Batch { row_metadata: Vec::with_capacity(rows), ..Batch::new(format.clone()) },
            capacity: (rows, bytes),
            projection: projection
                .map(|schema| (Format::Typed(schema.clone()), Column::with_capacity(rows, bytes / 2))),
            schema_converter: None,
        }
    }

    /// Returns a builder that converts each value to `schema`, and rejects those that do not fit.
    pub fn with_schema(
        key_time_fields: &'a KeyTimeFields,
        format: &Format,
        schema: &SourceSchema,
        (rows, bytes): (usize, usize),
        now: Micros,
    ) -> Self {
        Self {
            extractor: KeyTimeExtractor::new(key_time_fields, format, Some(&schema.parsed_type), now),
            batch: Batch {
                row_metadata: Vec::with_capacity(rows),
                ..Batch::new(Format::Typed(schema.row_type.clone()))
            },
            capacity: (rows, bytes),
            projection: None,
            schema_converter: Some(Box::new(Converter::new(format, &Format::Typed(schema.parsed_type.clone())))),
        }
    }

    #[inline(always)]
    pub fn push(
        &mut self,
        mut metadata: RowMetadata,
        value: PaddedValue,
        arena: &mut MetadataArena,
    ) -> Result<(), String> {
        if self.batch.is_empty() {
            self.batch.values.reserve(self.capacity.0, self.capacity.1);
        }
        prefetch_for_append(self.batch.values.data());
        if let Some(converter) = &mut self.schema_converter {
            prefetch_ahead(value.0);
            self.batch.values.try_push(|out| match self.extractor.extract(&mut metadata, value, out, arena)? {
                false if !metadata.tombstone => {
                    converter.convert(&value.0[..value.1], out).map_err(|cause| cause.to_string())
                }
                _ => Ok(()),
            })?;
            self.batch.row_metadata.push(metadata);
            return Ok(());
        }
        self.push_without_value(metadata, value, arena)?;
        self.batch.values.push(&value.0[..value.1]);
        Ok(())
    }

    /// Like [`Self::push`] with no schema, for a caller that sets the batch's values itself.
    #[inline(always)]
    pub fn push_without_value(
        &mut self,
        metadata: RowMetadata,
        value: PaddedValue,
        arena: &mut MetadataArena,
    ) -> Result<(), String> {
        prefetch_ahead(value.0);
        let Self { extractor, batch, .. } = self;
        // Copying the metadata just after its fields have been written would wait for those stores.
        let metadata = batch.row_metadata.push_mut(metadata);
        let extracted = match &mut self.projection {
            Some((_, projection)) => projection.try_push(
                #[inline(always)]
                |out| extractor.extract(metadata, value, out, arena),
            ),
            None => extractor.extract(metadata, value, &mut Vec::new(), arena),
        };
        match extracted {
            Ok(true) => {}
            // The consumer then converts the batch itself, and reports what does not fit.
            Ok(false) => self.projection = None,
            Err(_) => _ = batch.row_metadata.pop(),
        }
        extracted.map(drop)
    }

    /// Like [`Self::push_without_value`] on each of `frames`, in a loop that is a third shorter. It stops at the first row
    /// that is unusual in any way, and returns the number of rows that it has pushed.
    #[inline(never)]
    pub fn push_usual_rows(
        &mut self,
        data: &[u8],
        frames: &[Frame],
        input_indices: &[u32],
        arena: &mut MetadataArena,
    ) -> usize {
        let KeyTimeExtractor { key_time_fields, scanner, key_builder, max_time, .. } = &mut self.extractor;
        let (Some((_, projection)), Some(mut scanner), None) =
            (&mut self.projection, scanner.get_known_layout_scanner(), key_builder)
        else {
            return 0;
        };
        let (has_key, time, max_time) = (key_time_fields.key.is_some(), key_time_fields.time.as_ref(), *max_time);
        if time.is_some_and(|time| time.field.is_none()) {
            return 0;
        }
        let (row_metadata, first_row) = (&mut self.batch.row_metadata, projection.len());
        for (Frame { span, .. }, &input_index) in frames.iter().zip(input_indices) {
            let value = &data[span.start as usize..];
            prefetch_ahead(value);
            let pushed = projection.try_push(
                #[inline(always)]
                |out| {
                    let [first_text, second_text] = scanner.scan(value, span.len(), out).ok_or(())?;
                    let mut metadata = RowMetadata::for_input(input_index);
                    if let Some(time) = time {
                        let text = if has_key { second_text } else { first_text };
                        metadata.time = time.format.parse(text).map_err(drop)?;
                        if metadata.time > max_time || time.format.find_later_occurrence(text, metadata.time).is_some()
                        {
                            return Err(());
                        }
                    }
                    if has_key {
                        metadata.key = arena.add_cell(first_text);
                    }
                    row_metadata.push(metadata);
                    Ok(())
                },
            );
            if pushed.is_err() {
                break;
            }
        }
        projection.len() - first_row
    }

    /// Pushes the rows of a node's `index`th input, and returns the result.
    pub fn finish_with_batch(
        mut self,
        (index, batch): (usize, &Batch),
        arena: &mut MetadataArena,
        errors: &mut Errors,
    ) -> Batch {
        for (row, metadata) in batch.row_metadata.iter().enumerate() {
            if let Err(cause) = self.push(*metadata, batch.values.padded(row), arena) {
                errors.add_row(batch, (index, row), None, cause);
            }
        }
        self.finish()
    }

    pub fn finish(self) -> Batch {
        Batch { projection: self.projection, ..self.batch }
    }
}

/// A copy of a node's `index`th input with new keys or times.
pub fn assign_keys_and_times(
    key_time_fields: &KeyTimeFields,
    projection: Option<&Arc<Schema>>,
    (index, batch): (usize, &Batch),
    context: &mut OperatorContext,
    errors: &mut Errors,
) -> anyhow::Result<Batch> {
    let projection = projection.filter(|_| !matches!(batch.format, Format::Typed(_)));
    let capacity = (batch.len(), batch.values.count_bytes());
    let builder = KeyedBatchBuilder::new(key_time_fields, &batch.format, projection, capacity, context.now);
    let batch = builder.finish_with_batch((index, batch), context.arena, errors);
    match key_time_fields.get_plugin_key() {
        Some(key) => assign_plugin_keys(key, (index, batch), context, errors),
        None => Ok(batch),
    }
}
