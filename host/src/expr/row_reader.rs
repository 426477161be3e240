//! Fills an input's slots from a row.
//!
//! A reader takes rows in one format, which is usually a struct of only the fields that are used. A source produces
//! that *projection* in the scan that validates the row, and a `Converter` produces it from any other format.

use std::sync::Arc;

use super::Arena;
use super::input::RowType;
use super::json::build_bytes;
use super::value::{DataType, Result, Value};
use crate::formats::{
    Field, FieldCursor, Format, Schema, Struct, TimeParser, TypedField, ValueError, check_utf8, is_same_column_name,
    list_untyped_entries, same_bytes, take_untyped_field, write_json_string,
};
use crate::record::{MetadataArena, Micros, RowMetadata};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum SlotSource {
    Field(String),
    Record,
    /// The row itself, a map of untyped fields, held as a `Value::Text` for [`super::Wildcard::Entries`].
    Entries,
    Key,
    Time,
    Headers,
}

/// The parts of a record other than its value.
#[derive(Clone, Copy, Default)]
pub struct RecordMetadata<'a> {
    pub key: &'a [u8],
    pub time: Option<Micros>,
    /// In postcard, or empty.
    pub headers: &'a [u8],
}

impl<'a> RecordMetadata<'a> {
    pub fn from_row(metadata: &RowMetadata, cells: &'a MetadataArena) -> Self {
        Self {
            key: cells.get_cell(metadata.key),
            time: metadata.event_time(),
            headers: cells.get_cell(metadata.headers),
        }
    }
}

#[derive(Clone, Debug)]
pub struct RowReader {
    format: Format,
    /// For each field of a struct `format`, its slot if it is used.
    field_slots: Vec<Option<usize>>,
    slots: Vec<SlotSource>,
    /// The slots that are not a field of a struct `format`.
    other_slots: Vec<usize>,
    /// The host wrote the rows, so their JSON fields are valid.
    is_projection: bool,
    /// The slots are exactly the fields of a struct `format`, and all are untyped.
    has_only_untyped_fields: bool,
}

impl RowReader {
    pub(super) fn new(row_type: &RowType, slots: Vec<SlotSource>, parsers: &[TimeParser], must_project: bool) -> Self {
        let find_slot =
            |name: &str| slots.iter().position(|slot| matches!(slot, SlotSource::Field(other) if other == name));
        let reads_record = slots.contains(&SlotSource::Record) || slots.contains(&SlotSource::Entries);
        let mut is_projection = true;
        let format = match (row_type, row_type.list_fields()) {
            (RowType::Text, _) => Format::Text,
            (RowType::Typed(schema), Some(fields)) if reads_record || !must_project || fields.is_empty() => {
                is_projection = false;
                Format::Typed(schema.clone())
            }
            (_, Some(mut fields)) => {
                fields.retain(|(name, _)| reads_record || find_slot(name).is_some());
                if let RowType::Json(_) = row_type {
                    // A select list may have copied a `u64` that is out of the range of `i64`.
                    let integers = fields.iter_mut().filter(|(_, schema)| *schema == DataType::Integer.to_schema());
                    integers.for_each(|(_, schema)| *schema = create_untyped_schema());
                }
                create_projection(fields, parsers)
            }
            (_, None) if reads_record => Format::Typed(Arc::new(Schema::Map(Box::new(create_untyped_schema())))),
            (_, None) => {
                let names =
                    slots.iter().filter_map(|slot| if let SlotSource::Field(name) = slot { Some(name) } else { None });
                let mut fields: Vec<_> = names.map(|name| (name.clone(), create_untyped_schema())).collect();
                // The type of a stored row must not depend on the order in which expressions name its fields.
                if must_project {
                    fields.sort_by(|left, right| left.0.cmp(&right.0));
                }
                create_projection(fields, parsers)
            }
        };
        let field_slots: Vec<_> = get_fields(&format).iter().map(|field| find_slot(&field.name)).collect();
        let other_slots = (0..slots.len()).filter(|&index| !field_slots.contains(&Some(index))).collect();
        let has_only_untyped_fields = is_projection
            && field_slots.iter().copied().eq((0..slots.len()).map(Some))
            && get_fields(&format).iter().all(Field::is_untyped);
        Self { format, field_slots, slots, other_slots, is_projection, has_only_untyped_fields }
    }

    /// The format of the rows that [`Self::read_row`] takes.
    pub fn get_format(&self) -> &Format {
        &self.format
    }

    pub fn count_slots(&self) -> usize {
        self.slots.len()
    }

    /// The metadata that it reads, by the names of a function's extra columns.
    pub fn list_metadata_columns(&self) -> Vec<String> {
        let columns = [(SlotSource::Key, "key"), (SlotSource::Time, "time"), (SlotSource::Headers, "headers")];
        columns.into_iter().filter(|(slot, _)| self.slots.contains(slot)).map(|(_, name)| name.to_owned()).collect()
    }

    /// Returns the slots of a row in [`Self::get_format`]. It calls `get_metadata` only if a slot needs that.
    #[inline(always)]
    pub fn read_row<'a>(
        &'a self,
        row: &'a [u8],
        get_metadata: impl FnOnce() -> RecordMetadata<'a>,
        arena: &'a Arena,
    ) -> Result<&'a [Value<'a>]> {
        if self.has_only_untyped_fields {
            let mut rest = row;
            return Ok(
                arena.alloc_slice_fill_with(self.slots.len(), |_| Value::from_raw_json(take_untyped_field(&mut rest)))
            );
        }
        let values = arena.alloc_slice_fill_copy(self.slots.len(), Value::Null);
        let mut cursor = FieldCursor::new(row, self.is_projection);
        for (field, slot) in get_fields(&self.format).iter().zip(&self.field_slots) {
            let value = cursor.read_field(&field.schema).map_err(|error| error.in_field(&field.name))?;
            if let Some(slot) = slot {
                values[*slot] = convert_field(value, arena)?;
            }
        }
        if !self.other_slots.is_empty() {
            self.read_other_slots(row, get_metadata(), values, arena)?;
        }
        Ok(values)
    }

    fn read_other_slots<'a>(
        &'a self,
        row: &'a [u8],
        metadata: RecordMetadata<'a>,
        values: &mut [Value<'a>],
        arena: &'a Arena,
    ) -> Result<()> {
        for &index in &self.other_slots {
            values[index] = match (&self.slots[index], &self.format) {
                (SlotSource::Key, _) if metadata.key.is_empty() => Value::Null,
                (SlotSource::Key, _) => {
                    check_utf8(metadata.key).map_err(|cause| ValueError::new(format_args!("the key: {cause}")))?;
                    Value::Text(metadata.key)
                }
                (SlotSource::Time, _) => metadata.time.map_or(Value::Null, Value::Timestamp),
                (SlotSource::Headers, _) => {
                    Value::Json(build_bytes(arena, |out| write_headers(metadata.headers, out))?)
                }
                (SlotSource::Record, Format::Typed(schema)) => {
                    convert_field(FieldCursor::new(row, self.is_projection).read_field(schema)?, arena)?
                }
                (SlotSource::Record | SlotSource::Entries, _) => Value::Text(row),
                (SlotSource::Field(name), _) => find_map_entry(row, name),
            };
        }
        Ok(())
    }
}

/// The type of a field that has no declared type, and may be missing.
fn create_untyped_schema() -> Schema {
    Schema::Option(Box::new(Schema::Json))
}

fn create_projection(fields: Vec<(String, Schema)>, parsers: &[TimeParser]) -> Format {
    Format::Typed(Arc::new(create_row_schema(fields).with_time_parsers(parsers)))
}

pub fn create_row_schema(fields: Vec<(String, Schema)>) -> Schema {
    let create_field = |(name, schema)| Field { name, schema, default: None, time_parsers: Vec::new() };
    Schema::Struct(Struct { name: "Row".to_owned(), fields: fields.into_iter().map(create_field).collect() })
}

#[inline(always)]
fn get_fields(format: &Format) -> &[Field] {
    match format {
        Format::Typed(schema) if let Schema::Struct(shape) = &**schema => &shape.fields,
        _ => &[],
    }
}

#[inline(always)]
fn convert_field<'a>(field: TypedField<'a>, arena: &'a Arena) -> Result<Value<'a>> {
    Ok(match field {
        TypedField::Null => Value::Null,
        TypedField::Bool(flag) => Value::Bool(flag),
        TypedField::Integer(integer) => Value::Integer(integer),
        TypedField::Float(float) => Value::Float(float),
        TypedField::Text(text) => Value::Text(text),
        TypedField::Timestamp(micros) => Value::Timestamp(micros),
        TypedField::Date(days) => Value::Date(days),
        TypedField::Json(json) => Value::from_raw_json(json),
        TypedField::Other(value) => Value::from_raw_json(build_bytes(arena, |out| value.write_json(out))?),
    })
}

/// The map may have been a CSV row, so a name that no key matches exactly is matched as a column's name is.
fn find_map_entry<'a>(map: &'a [u8], name: &str) -> Value<'a> {
    let is_similar = |key: &[u8]| str::from_utf8(key).is_ok_and(|key| is_same_column_name(key, name));
    let exact_entry = list_untyped_entries(map).find(|(key, _)| same_bytes(key, name.as_bytes()));
    let entry = exact_entry.or_else(|| list_untyped_entries(map).find(|(key, _)| is_similar(key)));
    entry.map_or(Value::Null, |(_, json)| Value::from_raw_json(json))
}

/// Writes an object of strings. Of several headers with one name, a reader takes the last.
fn write_headers(encoded: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let headers: Vec<(&str, &[u8])> = postcard::from_bytes(encoded).unwrap_or_default();
    out.push(b'{');
    for (index, (name, value)) in headers.into_iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        write_json_string(name.as_bytes(), out);
        out.push(b':');
        write_json_string(String::from_utf8_lossy(value).as_bytes(), out);
    }
    out.push(b'}');
    Ok(())
}
