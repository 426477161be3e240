//! Holds a writer's descriptor against the table, and reads rows by it.

use std::collections::HashMap;

use base64::Engine;
use prost_reflect::{DescriptorPool, DynamicMessage, Kind, MessageDescriptor, ReflectMessage};
use prost_types::FileDescriptorProto;
use serde_json::{Map, Value, json};
use tonic::Status;

use super::api::table_field_schema::{FieldElementType, Mode, Type};
use super::api::{ProtoSchema, TableFieldSchema, TableSchema};
use super::service::require;

pub fn schema(fields: &Value) -> TableSchema {
    let type_of =
        |name: &Value| Type::from_str_name(&name.as_str()?.replace("FLOAT64", "DOUBLE").replace("RECORD", "STRUCT"));
    let field = |field: &Value| TableFieldSchema {
        name: field["name"].as_str().unwrap().to_owned(),
        r#type: type_of(&field["type"]).unwrap().into(),
        mode: Mode::from_str_name(field["mode"].as_str().unwrap_or("NULLABLE")).unwrap().into(),
        fields: schema(&field["fields"]).fields,
        range_element_type: type_of(&field["rangeElementType"]["type"])
            .map(|of| FieldElementType { r#type: of.into() }),
        ..TableFieldSchema::default()
    };
    TableSchema { fields: fields.as_array().into_iter().flatten().map(field).collect() }
}

pub struct Reader {
    row: MessageDescriptor,
    /// The column of each field, by the field's full name.
    columns: HashMap<String, TableFieldSchema>,
}

impl Reader {
    pub fn new(writer: Option<ProtoSchema>, request: &[u8], table: &TableSchema) -> Result<Self, Status> {
        let proto = writer.and_then(|writer| writer.proto_descriptor);
        let proto = proto.ok_or_else(|| Status::invalid_argument("the first request has no writer_schema"))?;
        let (name, mut pool) = (proto.name().to_owned(), DescriptorPool::new());
        let file =
            FileDescriptorProto { name: Some("row.proto".into()), message_type: vec![proto], ..Default::default() };
        pool.add_file_descriptor_proto(file).map_err(|error| Status::invalid_argument(error.to_string()))?;
        let mut reader = Self { row: pool.get_message_by_name(&name).unwrap(), columns: HashMap::new() };
        reader.bind(&reader.row.clone(), &table.fields, request)?;
        Ok(reader)
    }

    fn bind(
        &mut self,
        message: &MessageDescriptor,
        columns: &[TableFieldSchema],
        request: &[u8],
    ) -> Result<(), Status> {
        for field in message.fields() {
            let is_its = |column: &&TableFieldSchema| match field.field_descriptor_proto().options {
                Some(_) => has_column_name(request, field.name(), &column.name),
                None => column.name.eq_ignore_ascii_case(field.name()),
            };
            let extra = || Status::invalid_argument(format!("Input schema has more fields: {}", field.name()));
            let column = columns.iter().find(is_its).ok_or_else(extra)?;
            let fits = match (column.r#type(), field.kind()) {
                (Type::Struct, Kind::Message(inner)) => self.bind(&inner, &column.fields, request).map(|()| true)?,
                (Type::Range, Kind::Message(inner)) => {
                    let r#type = column.range_element_type.unwrap().r#type;
                    let bound = |name: &str| TableFieldSchema { name: name.into(), r#type, ..Default::default() };
                    self.bind(&inner, &["start", "end"].map(bound), request).map(|()| true)?
                }
                (Type::Int64 | Type::Timestamp, kind) => kind == Kind::Int64,
                (Type::Date, kind) => kind == Kind::Int32,
                (Type::Double, kind) => kind == Kind::Double,
                (Type::Bool, kind) => kind == Kind::Bool,
                (Type::Bytes, kind) => kind == Kind::Bytes,
                (Type::Struct | Type::Range, _) => false,
                (_, kind) => kind == Kind::String,
            };
            let is_repeated = column.mode() == Mode::Repeated;
            require(fits && field.is_list() == is_repeated, &format!("The proto field mismatched: {}", column.name))?;
            self.columns.insert(field.full_name().to_owned(), column.clone());
        }
        Ok(())
    }

    pub fn read(&self, row: &[u8]) -> Result<Value, String> {
        self.object(&DynamicMessage::decode(self.row.clone(), row).map_err(|error| error.to_string())?)
    }

    fn object(&self, message: &DynamicMessage) -> Result<Value, String> {
        if message.unknown_fields().next().is_some() {
            return Err("a field is not in the descriptor".to_owned());
        }
        let mut object = Map::new();
        for field in message.descriptor().fields() {
            let column = &self.columns[field.full_name()];
            if message.has_field(&field) {
                object.insert(column.name.clone(), self.value(&message.get_field(&field))?);
            } else if column.mode() == Mode::Required {
                return Err(format!("Field value of {} cannot be empty", column.name));
            }
        }
        Ok(object.into())
    }

    fn value(&self, value: &prost_reflect::Value) -> Result<Value, String> {
        use prost_reflect::Value::{Bool, Bytes, F64, I32, I64, List, Message, String};
        Ok(match value {
            Bool(flag) => json!(flag),
            I32(number) => json!(number),
            I64(number) => json!(number),
            F64(number) if !number.is_finite() => json!(number.to_string()),
            F64(number) => json!(number),
            String(text) => json!(text),
            Bytes(bytes) => json!(base64::prelude::BASE64_STANDARD.encode(bytes)),
            Message(inner) => self.object(inner)?,
            List(items) => items.iter().map(|item| self.value(item)).collect::<Result<_, _>>()?,
            other => unreachable!("no column takes {other:?}"),
        })
    }
}

/// Whether the next `column_name` option after a field's name is this one. The generated types drop extensions.
fn has_column_name(request: &[u8], field: &str, column: &str) -> bool {
    let (mut key, mut option) = (Vec::new(), Vec::new());
    prost::encoding::encode_key(454_943_157, prost::encoding::WireType::LengthDelimited, &mut key);
    prost::encoding::string::encode(454_943_157, &column.to_owned(), &mut option);
    let rest = &request[memchr::memmem::find(request, field.as_bytes()).unwrap()..];
    memchr::memmem::find(rest, &key).is_some_and(|start| rest[start..].starts_with(&option))
}
