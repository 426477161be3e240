//! Maps a row type to a Parquet schema, and to the tree that splits rows into its columns.

use std::ops::Range;
use std::sync::Arc;

use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as PhysicalType};
use parquet::errors::Result;
use parquet::schema::types::{Type, TypePtr};

use crate::formats::schema::{Field, Schema};

/// The one column of rows that are not structs.
const DEFAULT_COLUMN_NAME: &str = "value";
pub const WIDE_DECIMAL_BYTES: usize = 16;

pub enum WriteNode {
    Leaf {
        column_index: usize,
        schema: Schema,
    },
    /// Nested options share one definition level.
    Optional {
        flag_count: usize,
        columns: Range<usize>,
        content: Box<WriteNode>,
    },
    /// A list, or the entries of a map.
    Repeated {
        repetition_level: i16,
        columns: Range<usize>,
        item: Box<WriteNode>,
    },
    Struct(Vec<WriteNode>),
    /// A field that has no column.
    Omitted(Schema),
}

/// `omitted_fields` get no column, unless the row has no others.
pub fn build_write_schema(row_type: &Schema, omitted_fields: &[String]) -> Result<(TypePtr, WriteNode)> {
    let mut builder = SchemaBuilder { column_count: 0 };
    let (fields, root) = match row_type {
        Schema::Struct(shape) if !shape.fields.is_empty() => {
            let has_other_fields = shape.fields.iter().any(|field| !omitted_fields.contains(&field.name));
            builder.build_fields(&shape.fields, if has_other_fields { omitted_fields } else { &[] }, 0)?
        }
        _ => builder.build_field(DEFAULT_COLUMN_NAME, row_type, 0).map(|(field, node)| (vec![field], node))?,
    };
    Ok((Arc::new(Type::group_type_builder("schema").with_fields(fields).build()?), root))
}

struct SchemaBuilder {
    column_count: usize,
}

impl SchemaBuilder {
    fn build_fields(
        &mut self,
        fields: &[Field],
        omitted_fields: &[String],
        repetition_level: i16,
    ) -> Result<(Vec<TypePtr>, WriteNode)> {
        let (mut types, mut nodes) = (Vec::new(), Vec::new());
        for Field { name, schema, .. } in fields {
            if omitted_fields.contains(name) {
                nodes.push(WriteNode::Omitted(schema.clone()));
                continue;
            }
            let (field_type, node) = self.build_field(name, schema, repetition_level)?;
            types.push(field_type);
            nodes.push(node);
        }
        Ok((types, WriteNode::Struct(nodes)))
    }

    fn build_field(&mut self, name: &str, mut schema: &Schema, repetition_level: i16) -> Result<(TypePtr, WriteNode)> {
        let (first_column, mut flag_count) = (self.column_count, 0);
        while let Schema::Option(inner) = schema {
            (schema, flag_count) = (inner, flag_count + 1);
        }
        let repetition = if flag_count == 0 { Repetition::REQUIRED } else { Repetition::OPTIONAL };
        let (field_type, node) = match schema {
            Schema::Struct(shape) if !shape.fields.is_empty() => {
                let (fields, node) = self.build_fields(&shape.fields, &[], repetition_level)?;
                (build_group(name, repetition, None, fields)?, node)
            }
            Schema::List(item) | Schema::Map(item) => {
                let repetition_level = repetition_level + 1;
                let (logical_type, entry_name, entry_fields, item) = if let Schema::List(_) = schema {
                    let (element_type, element) = self.build_field("element", item, repetition_level)?;
                    (LogicalType::List, "list", vec![element_type], element)
                } else {
                    let (key_type, key) = self.build_field("key", &Schema::String, repetition_level)?;
                    let (value_type, value) = self.build_field("value", item, repetition_level)?;
                    (LogicalType::Map, "key_value", vec![key_type, value_type], WriteNode::Struct(vec![key, value]))
                };
                let entry_type = build_group(entry_name, Repetition::REPEATED, None, entry_fields)?;
                let (columns, item) = (first_column..self.column_count, Box::new(item));
                let node = WriteNode::Repeated { repetition_level, columns, item };
                (build_group(name, repetition, Some(logical_type), vec![entry_type])?, node)
            }
            _ => {
                self.column_count += 1;
                let node = WriteNode::Leaf { column_index: first_column, schema: schema.clone() };
                (build_primitive(name, repetition, schema)?, node)
            }
        };
        let columns = first_column..self.column_count;
        Ok(match flag_count {
            0 => (field_type, node),
            _ => (field_type, WriteNode::Optional { flag_count, columns, content: Box::new(node) }),
        })
    }
}

fn build_group(
    name: &str,
    repetition: Repetition,
    logical_type: Option<LogicalType>,
    fields: Vec<TypePtr>,
) -> Result<TypePtr> {
    let builder = Type::group_type_builder(name).with_repetition(repetition).with_logical_type(logical_type);
    builder.with_fields(fields).build().map(Arc::new)
}

/// Whether an enum is stored as the name of its variant, and not as JSON.
pub fn is_unit_enum(schema: &Schema) -> bool {
    matches!(schema, Schema::Enum(shape) if shape.variants.iter().all(|variant| variant.schema.is_none()))
}

fn build_primitive(name: &str, repetition: Repetition, schema: &Schema) -> Result<TypePtr> {
    let integer = |bit_width, is_signed| Some(LogicalType::Integer { bit_width, is_signed });
    let (physical_type, logical_type) = match schema {
        Schema::Bool => (PhysicalType::BOOLEAN, None),
        Schema::U8 => (PhysicalType::INT32, integer(8, false)),
        Schema::U16 => (PhysicalType::INT32, integer(16, false)),
        Schema::U32 => (PhysicalType::INT32, integer(32, false)),
        Schema::U64 => (PhysicalType::INT64, integer(64, false)),
        Schema::I8 => (PhysicalType::INT32, integer(8, true)),
        Schema::I16 => (PhysicalType::INT32, integer(16, true)),
        Schema::I32 => (PhysicalType::INT32, None),
        Schema::I64 => (PhysicalType::INT64, None),
        Schema::F32 => (PhysicalType::FLOAT, None),
        Schema::F64 => (PhysicalType::DOUBLE, None),
        Schema::Bytes => (PhysicalType::BYTE_ARRAY, None),
        Schema::Date => (PhysicalType::INT32, Some(LogicalType::Date)),
        Schema::Timestamp => {
            (PhysicalType::INT64, Some(LogicalType::Timestamp { is_adjusted_to_u_t_c: true, unit: TimeUnit::MICROS }))
        }
        Schema::Decimal(decimal_type) => {
            let (precision, scale) = (decimal_type.precision.into(), decimal_type.scale.into());
            let builder = match precision {
                ..=9 => Type::primitive_type_builder(name, PhysicalType::INT32),
                10..=18 => Type::primitive_type_builder(name, PhysicalType::INT64),
                _ => Type::primitive_type_builder(name, PhysicalType::FIXED_LEN_BYTE_ARRAY)
                    .with_length(WIDE_DECIMAL_BYTES as i32),
            };
            let builder = builder.with_logical_type(Some(LogicalType::Decimal { scale, precision }));
            return builder
                .with_precision(precision)
                .with_scale(scale)
                .with_repetition(repetition)
                .build()
                .map(Arc::new);
        }
        _ if *schema == Schema::String || is_unit_enum(schema) => (PhysicalType::BYTE_ARRAY, Some(LogicalType::String)),
        _ => (PhysicalType::BYTE_ARRAY, Some(LogicalType::Json)),
    };
    let builder = Type::primitive_type_builder(name, physical_type).with_repetition(repetition);
    builder.with_logical_type(logical_type).build().map(Arc::new)
}
