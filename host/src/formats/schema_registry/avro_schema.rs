//! Parses Avro schemas as leniently as the registry, which by default validates neither names nor default values.

use std::sync::Once;

use apache_avro::schema::{RecordField, ResolvedSchema};
use apache_avro::validator::{
    self, EnumSymbolNameValidator, RecordFieldNameValidator, SchemaNameValidator, SchemaNamespaceValidator,
};
use apache_avro::{AvroResult, Schema};
use serde_json::Value;

use super::reference::Reference;

/// A few bytes can claim a vast array, so the memory for one message is limited.
const MAX_DECODED_BYTES: usize = 64 << 20;
/// The attribute to which a field's `default` moves, so that the parser does not validate it.
const UNVALIDATED_DEFAULT: &str = "eddy.default";

/// Returns the schema in `text`, and the schemas of `references`.
pub fn parse_schemas(text: &str, references: &[Reference]) -> Result<(Schema, Vec<Schema>), String> {
    static CONFIGURE_LIBRARY: Once = Once::new();
    CONFIGURE_LIBRARY.call_once(|| {
        apache_avro::util::max_allocation_bytes(MAX_DECODED_BYTES);
        // These fail only after a schema has been parsed, and this module parses all schemas.
        _ = validator::set_schema_name_validator(Box::new(AnyName));
        _ = validator::set_schema_namespace_validator(Box::new(AnyName));
        _ = validator::set_record_field_name_validator(Box::new(AnyName));
        _ = validator::set_enum_symbol_name_validator(Box::new(AnyName));
    });
    let rewrite_schema = |text: &str| -> Result<String, String> {
        let mut schema = serde_json::from_str(text).map_err(|error| format!("invalid JSON: {error}"))?;
        move_defaults(&mut schema);
        Ok(schema.to_string())
    };
    let references: Vec<_> = references.iter().map(|other| rewrite_schema(&other.text)).collect::<Result<_, _>>()?;
    Schema::parse_str_with_list(&rewrite_schema(text)?, references).map_err(|error| error.to_string())
}

/// Returns the field's default value, which may not match its type.
pub fn get_default(field: &RecordField) -> Option<&Value> {
    field.custom_attributes.get(UNVALIDATED_DEFAULT)
}

/// Moves each `default` in a schema, or in a list of union branches or record fields, to [`UNVALIDATED_DEFAULT`].
fn move_defaults(schema: &mut Value) {
    match schema {
        Value::Array(items) => items.iter_mut().for_each(move_defaults),
        Value::Object(attributes) => {
            if let Some(default) = attributes.remove("default") {
                attributes.insert(UNVALIDATED_DEFAULT.to_owned(), default);
            }
            for name in ["type", "fields", "items", "values"] {
                attributes.get_mut(name).into_iter().for_each(move_defaults);
            }
        }
        _ => {}
    }
}

struct AnyName;

impl SchemaNameValidator for AnyName {
    /// Returns the index at which the name follows its namespace.
    fn validate(&self, full_name: &str) -> AvroResult<usize> {
        Ok(full_name.rfind('.').map_or(0, |index| index + 1))
    }
}

impl SchemaNamespaceValidator for AnyName {
    fn validate(&self, _namespace: &str) -> AvroResult<()> {
        Ok(())
    }
}

impl RecordFieldNameValidator for AnyName {
    fn validate(&self, _field_name: &str) -> AvroResult<()> {
        Ok(())
    }
}

impl EnumSymbolNameValidator for AnyName {
    fn validate(&self, _symbol: &str) -> AvroResult<()> {
        Ok(())
    }
}

/// Returns `schema`, or the schema that it names.
pub fn resolve_name<'s>(schema: &'s Schema, names: &ResolvedSchema<'s>) -> &'s Schema {
    match schema {
        Schema::Ref { name } => names.get_names().get(name).copied().unwrap_or(schema),
        _ => schema,
    }
}
