//! Generates the `CREATE TABLE` statement for a row type.

use super::table_name::TableName;
use crate::formats::{Field, Schema};

/// With a primary key `upsert`, the other columns are nullable, since a deletion has no values for them.
pub fn create_table(table: &TableName, upsert: &[String], row_type: &Schema) -> Option<String> {
    let Schema::Struct(row) = row_type else { return None };
    let format_line = |field: &Field| format_column(field, upsert.is_empty() || upsert.contains(&field.name));
    let key = upsert.iter().map(|name| quote_name(name)).collect::<Vec<_>>().join(", ");
    let key = (!upsert.is_empty()).then(|| format!("PRIMARY KEY ({key}) NOT ENFORCED"));
    let lines: Vec<_> = row.fields.iter().map(format_line).chain(key).collect();
    Some(format!("CREATE TABLE `{table}` (\n  {}\n);", lines.join(",\n  ")))
}

fn format_column(Field { name, schema, .. }: &Field, may_be_required: bool) -> String {
    let type_name = get_sql_type(schema);
    let is_nullable = matches!(schema, Schema::Option(_) | Schema::Json) || type_name.starts_with("ARRAY");
    format!("{} {type_name}{}", quote_name(name), if may_be_required && !is_nullable { " NOT NULL" } else { "" })
}

fn quote_name(name: &str) -> String {
    format!("`{}`", name.replace('\\', "\\\\").replace('`', "\\`"))
}

fn get_sql_type(schema: &Schema) -> String {
    let name = match schema {
        Schema::Bool => "BOOL",
        Schema::U8 | Schema::U16 | Schema::U32 | Schema::U64 => "INT64",
        Schema::I8 | Schema::I16 | Schema::I32 | Schema::I64 => "INT64",
        Schema::F32 | Schema::F64 => "FLOAT64",
        Schema::String => "STRING",
        Schema::Bytes => "BYTES",
        Schema::Timestamp => "TIMESTAMP",
        Schema::Date => "DATE",
        Schema::Decimal(decimal_type)
            if decimal_type.scale <= 9 && decimal_type.precision - decimal_type.scale <= 29 =>
        {
            "NUMERIC"
        }
        Schema::Decimal(_) => "BIGNUMERIC",
        Schema::Option(inner) => return get_sql_type(inner),
        Schema::Enum(shape) if shape.variants.iter().all(|variant| variant.schema.is_none()) => "STRING",
        Schema::Struct(shape) if !shape.fields.is_empty() => {
            return format!(
                "STRUCT<{}>",
                shape.fields.iter().map(|field| format_column(field, true)).collect::<Vec<_>>().join(", ")
            );
        }
        // An array can hold neither arrays nor nulls.
        Schema::List(item) if !matches!(**item, Schema::List(_) | Schema::Option(_) | Schema::Json) => {
            return format!("ARRAY<{}>", get_sql_type(item));
        }
        Schema::Json | Schema::Map(_) | Schema::Enum(_) | Schema::List(_) | Schema::Struct(_) => "JSON",
    };
    name.to_owned()
}
