//! Maps a Parquet schema to a row type, and to the tree that builds rows from its columns.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use parquet::basic::{ConvertedType, LogicalType, Repetition, TimeUnit, Type as PhysicalType};
use parquet::schema::types::{Type, TypePtr};

use crate::formats::decimal::DecimalType;
use crate::formats::error::excerpt;
use crate::formats::schema::{Field, Schema, Struct};

const MAX_DEPTH: usize = 32;

/// Column indices count the selected columns.
pub enum ReadNode {
    Leaf {
        column_index: usize,
        conversion: Conversion,
    },
    /// The value is present at `definition_level` and above.
    Optional {
        definition_level: i16,
        columns: Range<usize>,
        content: Box<ReadNode>,
    },
    /// A list, or the entries of a map. It has items at `definition_level` and above.
    Repeated {
        definition_level: i16,
        repetition_level: i16,
        columns: Range<usize>,
        item: Box<ReadNode>,
    },
    Struct(Vec<ReadNode>),
    /// A map's key of another type than a string, which becomes its text.
    KeyText(Schema, Box<ReadNode>),
}

/// How a physical value becomes a typed one.
#[derive(Clone, Copy)]
pub enum Conversion {
    Plain,
    /// An integer of 8 bits.
    Byte,
    Unsigned,
    Decimal,
    Timestamp {
        nanos_per_unit: i64,
    },
    /// To text.
    TimeOfDay {
        nanos_per_unit: i64,
    },
    /// To text.
    Uuid,
}

pub struct ReadSchema {
    pub fields: Vec<Field>,
    pub root: ReadNode,
    /// For each selected column, its index in the file.
    pub file_column_indices: Vec<usize>,
}

pub fn build_read_schema(root: &Type, is_selected: impl Fn(&str) -> bool) -> Result<ReadSchema> {
    let mut builder = SchemaBuilder { file_column_indices: Vec::new(), next_file_column: 0 };
    let (mut fields, mut nodes) = (Vec::new(), Vec::new());
    for field_type in root.get_fields() {
        if !is_selected(field_type.name()) {
            builder.next_file_column += count_columns(field_type);
            continue;
        }
        let (schema, node) = builder.build_field(field_type, Nesting::default()).with_context(|| {
            let name = excerpt(field_type.name().as_bytes());
            format!("cannot read the column `{name}` (to skip it, set a `schema` without it)")
        })?;
        fields.push(create_field(field_type.name(), schema));
        nodes.push(node);
    }
    Ok(ReadSchema { fields, root: ReadNode::Struct(nodes), file_column_indices: builder.file_column_indices })
}

pub fn create_field(name: &str, schema: Schema) -> Field {
    Field { name: name.to_owned(), schema, default: None, time_parsers: Vec::new() }
}

fn count_columns(field_type: &TypePtr) -> usize {
    if field_type.is_primitive() { 1 } else { field_type.get_fields().iter().map(count_columns).sum() }
}

#[derive(Clone, Copy, Default)]
struct Nesting {
    definition_level: i16,
    repetition_level: i16,
    depth: usize,
}

struct SchemaBuilder {
    file_column_indices: Vec<usize>,
    next_file_column: usize,
}

type Built = Result<(Schema, ReadNode)>;

impl SchemaBuilder {
    fn build_field(&mut self, field_type: &Type, nesting: Nesting) -> Built {
        ensure!(nesting.depth < MAX_DEPTH, "its types nest more than {MAX_DEPTH} deep");
        let mut nesting = Nesting { depth: nesting.depth + 1, ..nesting };
        match get_repetition(field_type) {
            Repetition::REQUIRED => self.build_content(field_type, nesting),
            Repetition::OPTIONAL => {
                nesting.definition_level += 1;
                let (first_column, definition_level) = (self.file_column_indices.len(), nesting.definition_level);
                let (schema, content) = self.build_content(field_type, nesting)?;
                let (columns, content) = (first_column..self.file_column_indices.len(), Box::new(content));
                Ok((Schema::Option(Box::new(schema)), ReadNode::Optional { definition_level, columns, content }))
            }
            Repetition::REPEATED => self
                .build_repeated(Schema::List, nesting, |builder, nesting| builder.build_content(field_type, nesting)),
        }
    }

    fn build_repeated(
        &mut self,
        wrap_item: fn(Box<Schema>) -> Schema,
        nesting: Nesting,
        build_item: impl FnOnce(&mut Self, Nesting) -> Built,
    ) -> Built {
        let (definition_level, repetition_level) = (nesting.definition_level + 1, nesting.repetition_level + 1);
        let first_column = self.file_column_indices.len();
        let (schema, item) = build_item(self, Nesting { definition_level, repetition_level, ..nesting })?;
        let (columns, item) = (first_column..self.file_column_indices.len(), Box::new(item));
        Ok((wrap_item(Box::new(schema)), ReadNode::Repeated { definition_level, repetition_level, columns, item }))
    }

    /// Ignores the repetition of `field_type` itself.
    fn build_content(&mut self, field_type: &Type, nesting: Nesting) -> Built {
        if field_type.is_primitive() {
            let (schema, conversion) = map_primitive(field_type)?;
            let column_index = self.file_column_indices.len();
            self.file_column_indices.push(self.next_file_column);
            self.next_file_column += 1;
            return Ok((schema, ReadNode::Leaf { column_index, conversion }));
        }
        let is_repeated = |entry: &Type| get_repetition(entry) == Repetition::REPEATED;
        match (field_type.get_basic_info().converted_type(), field_type.get_fields()) {
            (_, []) => bail!("it has a group with no fields"),
            (ConvertedType::LIST, [entry]) if is_repeated(entry) => {
                // Older writers have no group between the list and its element.
                let is_element = entry.name() == "array" || entry.name() == format!("{}_tuple", field_type.name());
                match list_children(entry) {
                    [element] if !is_element => self.build_repeated(Schema::List, nesting, |builder, nesting| {
                        builder.build_field(element, nesting)
                    }),
                    _ => self.build_field(entry, nesting),
                }
            }
            (ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE, [entry])
                if let (true, [key, value]) = (is_repeated(entry), list_children(entry)) =>
            {
                self.build_repeated(Schema::Map, nesting, |builder, nesting| {
                    let key = match builder.build_field(key, nesting)? {
                        (Schema::String, key) => key,
                        (schema, key) => ReadNode::KeyText(schema, Box::new(key)),
                    };
                    let (schema, value) = builder.build_field(value, nesting)?;
                    Ok((schema, ReadNode::Struct(vec![key, value])))
                })
            }
            (_, children) => {
                let (mut fields, mut nodes) = (Vec::new(), Vec::new());
                for child in children {
                    let (schema, node) = self.build_field(child, nesting)?;
                    fields.push(create_field(child.name(), schema));
                    nodes.push(node);
                }
                Ok((Schema::Struct(Struct { name: "Row".to_owned(), fields }), ReadNode::Struct(nodes)))
            }
        }
    }
}

fn get_repetition(field_type: &Type) -> Repetition {
    let info = field_type.get_basic_info();
    if info.has_repetition() { info.repetition() } else { Repetition::REQUIRED }
}

fn list_children(field_type: &Type) -> &[TypePtr] {
    if field_type.is_primitive() { &[] } else { field_type.get_fields() }
}

/// The library derives the converted type from the logical type, where one corresponds.
fn map_primitive(field_type: &Type) -> Result<(Schema, Conversion)> {
    let to_nanos = |unit: &TimeUnit| match unit {
        TimeUnit::MILLIS => 1_000_000,
        TimeUnit::MICROS => 1000,
        TimeUnit::NANOS => 1,
    };
    let timestamp = |unit| (Schema::Timestamp, Conversion::Timestamp { nanos_per_unit: to_nanos(unit) });
    let time_of_day = |unit| (Schema::String, Conversion::TimeOfDay { nanos_per_unit: to_nanos(unit) });
    let info = field_type.get_basic_info();
    Ok(match (info.logical_type_ref(), info.converted_type()) {
        (Some(LogicalType::Timestamp { unit, .. }), _) => timestamp(unit),
        (Some(LogicalType::Time { unit, .. }), _) => time_of_day(unit),
        (Some(LogicalType::Uuid), _) => (Schema::String, Conversion::Uuid),
        (Some(LogicalType::Float16), _) => bail!("the type FLOAT16 is not supported"),
        (_, ConvertedType::INTERVAL) => bail!("the type INTERVAL is not supported"),
        (_, ConvertedType::TIMESTAMP_MILLIS) => timestamp(&TimeUnit::MILLIS),
        (_, ConvertedType::TIMESTAMP_MICROS) => timestamp(&TimeUnit::MICROS),
        (_, ConvertedType::TIME_MILLIS) => time_of_day(&TimeUnit::MILLIS),
        (_, ConvertedType::TIME_MICROS) => time_of_day(&TimeUnit::MICROS),
        (_, ConvertedType::DECIMAL) => {
            let (precision, scale) = (field_type.get_precision(), field_type.get_scale());
            let decimal_type = DecimalType::new(precision, scale)
                .with_context(|| format!("decimal({precision},{scale}) has more than 38 digits"))?;
            (Schema::Decimal(decimal_type), Conversion::Decimal)
        }
        (_, ConvertedType::UTF8 | ConvertedType::ENUM) => (Schema::String, Conversion::Plain),
        (_, ConvertedType::JSON) => (Schema::Json, Conversion::Plain),
        (_, ConvertedType::DATE) => (Schema::Date, Conversion::Plain),
        (_, ConvertedType::INT_8) => (Schema::I8, Conversion::Byte),
        (_, ConvertedType::INT_16) => (Schema::I16, Conversion::Plain),
        (_, ConvertedType::UINT_8) => (Schema::U8, Conversion::Byte),
        (_, ConvertedType::UINT_16) => (Schema::U16, Conversion::Unsigned),
        (_, ConvertedType::UINT_32) => (Schema::U32, Conversion::Unsigned),
        (_, ConvertedType::UINT_64) => (Schema::U64, Conversion::Unsigned),
        _ => {
            let schema = match field_type.get_physical_type() {
                PhysicalType::BOOLEAN => Schema::Bool,
                PhysicalType::INT32 => Schema::I32,
                PhysicalType::INT64 => Schema::I64,
                PhysicalType::INT96 => Schema::Timestamp,
                PhysicalType::FLOAT => Schema::F32,
                PhysicalType::DOUBLE => Schema::F64,
                PhysicalType::BYTE_ARRAY | PhysicalType::FIXED_LEN_BYTE_ARRAY => Schema::Bytes,
            };
            (schema, Conversion::Plain)
        }
    })
}
