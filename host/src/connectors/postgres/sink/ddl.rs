//! Generates the `CREATE TABLE` statement for a row type.

use super::settings::Settings;
use crate::connectors::postgres::client::quote_identifier;
use crate::formats::{Field, Schema};

pub fn create_table(settings: &Settings, row_type: &Schema) -> Option<String> {
    let Schema::Struct(row) = row_type else { return None };
    let column = |Field { name, schema, .. }: &Field| {
        let is_nullable = matches!(schema, Schema::Option(_) | Schema::Json);
        format!("{} {}{}", quote_identifier(name), get_sql_type(schema), if is_nullable { "" } else { " NOT NULL" })
    };
    let key: Vec<_> = settings.upsert.iter().map(|name| quote_identifier(name)).collect();
    let key = (!key.is_empty()).then(|| format!("PRIMARY KEY ({})", key.join(", ")));
    let lines: Vec<_> = row.fields.iter().map(column).chain(key).collect();
    Some(format!("CREATE TABLE {} (\n  {}\n);", settings.table, lines.join(",\n  ")))
}

fn get_sql_type(schema: &Schema) -> String {
    let name = match schema {
        Schema::Bool => "boolean",
        Schema::U8 | Schema::I8 | Schema::I16 => "smallint",
        Schema::U16 | Schema::I32 => "integer",
        Schema::U32 | Schema::U64 | Schema::I64 => "bigint",
        Schema::F32 => "real",
        Schema::F64 => "double precision",
        Schema::String => "text",
        Schema::Bytes => "bytea",
        Schema::Timestamp => "timestamptz",
        Schema::Date => "date",
        Schema::Decimal(decimal_type) => return format!("numeric({},{})", decimal_type.precision, decimal_type.scale),
        Schema::Option(inner) => return get_sql_type(inner),
        Schema::Enum(shape) if shape.variants.iter().all(|variant| variant.schema.is_none()) => "text",
        Schema::List(item) => match get_sql_type(item) {
            // The inner lists may differ in length, which an array's may not.
            item if item == "jsonb" || item.ends_with("[]") => "jsonb",
            item => return format!("{item}[]"),
        },
        Schema::Json | Schema::Map(_) | Schema::Enum(_) | Schema::Struct(_) => "jsonb",
    };
    name.to_owned()
}
