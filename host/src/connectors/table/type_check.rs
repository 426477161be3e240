//! Checks a plugin's type against a table's columns, before any row is read.

use std::sync::Arc;

use super::columns::{Columns, Kind, TableColumn};
use super::mapping::{Mapping, UnknownFields, describe_unknown_field};
use crate::formats::Schema;

impl Mapping {
    /// Checks that rows of these types can go into the table.
    pub fn check_types(&self, row_types: &[Arc<Schema>], columns: &Columns, table: &str) -> anyhow::Result<()> {
        for row_type in row_types {
            let errors = check_row_type(row_type, columns, self);
            anyhow::ensure!(
                errors.is_empty(),
                "{row_type} does not fit the table {table}: {}\n    `eddy check --tables` prints a table that fits",
                errors.join("; ")
            );
        }
        Ok(())
    }
}

fn check_row_type(row_type: &Schema, columns: &Columns, mapping: &Mapping) -> Vec<String> {
    let fields = match row_type {
        Schema::Struct(shape) => &shape.fields,
        Schema::Option(inner) => return check_row_type(inner, columns, mapping),
        Schema::Json | Schema::Map(_) | Schema::Enum(_) => return Vec::new(),
        other => return vec![format!("it is {other}, and needs to be a struct")],
    };
    let (mut errors, mut is_filled) = (Vec::new(), vec![false; columns.len()]);
    for field in fields {
        match columns.find(&field.name) {
            Some(index) => {
                is_filled[index] = true;
                let column = &columns[index];
                let inner = check_field_type(&field.schema, column, column.is_repeated, mapping);
                errors.extend(inner.into_iter().map(|error| column.locate_error(error).to_string()));
            }
            None if mapping.unknown_fields == UnknownFields::Ignore => {}
            None => errors.push(describe_unknown_field(&field.name)),
        }
    }
    let unfilled = columns.iter().zip(is_filled).filter(|(column, is_filled)| column.is_required && !is_filled);
    errors.extend(unfilled.map(|(column, _)| format!("the column `{}` needs a value, and has no field", column.name)));
    errors
}

fn check_field_type(schema: &Schema, column: &TableColumn, is_repeated: bool, mapping: &Mapping) -> Vec<String> {
    use Schema::{F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
    let is_integer = matches!(schema, U8 | U16 | U32 | U64 | I8 | I16 | I32 | I64);
    let is_number = is_integer || matches!(schema, F32 | F64 | Schema::Decimal(_));
    let is_text = matches!(schema, Schema::String | Schema::Enum(_));
    let is_compatible = match (schema, &column.kind) {
        (Schema::Option(inner), _) => return check_field_type(inner, column, is_repeated, mapping),
        (Schema::Json, _) => true,
        (Schema::List(item), _) if is_repeated => {
            return check_field_type(item, column, matches!(**item, Schema::List(_)), mapping);
        }
        _ if is_repeated => return vec![format!("it is an array, and the field is {schema}")],
        (_, Kind::Record(columns)) => return check_row_type(schema, columns, mapping),
        (_, Kind::Json | Kind::Other) => true,
        (_, Kind::Text) => !matches!(schema, Schema::List(_) | Schema::Map(_) | Schema::Struct(_)),
        (_, Kind::Bool) => *schema == Schema::Bool,
        (_, Kind::Integer) => is_integer,
        (_, Kind::Float) => is_number,
        (_, Kind::Decimal) => is_number || is_text,
        (_, Kind::Bytes) => *schema == Schema::Bytes,
        (_, Kind::Time) => is_text,
        (_, Kind::Timestamp | Kind::DateTime | Kind::Date)
            if is_number && !mapping.time_parsers.has_custom_format(&column.name) =>
        {
            return vec![format!("it is a time, and the field is {schema}: set `time_format`, such as \"unix-ms\"")];
        }
        (_, Kind::Timestamp | Kind::DateTime | Kind::Date) => {
            is_number || is_text || matches!(schema, Schema::Timestamp | Schema::Date)
        }
    };
    if is_compatible { Vec::new() } else { vec![format!("it is {}, and the field is {schema}", column.type_name)] }
}
