//! A table's schema as a proto2 message, and the encoding of rows in it. A column's field number is its index plus 1.

use googleapis_tonic_google_cloud_bigquery_storage_v1::google::cloud::bigquery::storage::v1 as api;
use prost::encoding::{self, WireType};
use prost_types::field_descriptor_proto::{Label, Type as ProtoType};

use self::api::TableFieldSchema;
use self::api::table_field_schema::{Mode, Type};
use super::messages::{Descriptor, FieldDescriptor, FieldOptions};
use super::upsert::describe_pseudocolumns;
use crate::connectors::table::value::{EPOCH, RowReader, Scalar, to_civil_time};
use crate::connectors::table::{Columns, Kind, TableColumn};
use crate::formats::{Value, ValueError};

pub struct Layout {
    fields: Vec<TableFieldSchema>,
    pub columns: Columns,
    /// The indices of an upsert's key columns. Empty if rows are only appended.
    pub key_indices: Vec<usize>,
}

impl Layout {
    pub fn new(fields: Vec<TableFieldSchema>, key_names: &[String]) -> anyhow::Result<Self> {
        let mut columns = convert_columns(&fields);
        Ok(Self { key_indices: columns.require_key(key_names)?, columns, fields })
    }

    /// With the columns that the table has gained, if any. They go last, so that encoded rows keep their meaning.
    pub fn with_new_columns(&self, latest: &[TableFieldSchema]) -> Option<Self> {
        fn extend(known: &mut Vec<TableFieldSchema>, latest: &[TableFieldSchema]) {
            for field in latest {
                match known.iter_mut().find(|known| known.name.to_lowercase() == field.name.to_lowercase()) {
                    Some(known) => {
                        known.mode = field.mode;
                        extend(&mut known.fields, &field.fields);
                    }
                    None => known.push(field.clone()),
                }
            }
        }
        let mut fields = self.fields.clone();
        extend(&mut fields, latest);
        let key_names: Vec<_> = self.key_indices.iter().map(|&index| self.columns[index].name.clone()).collect();
        (fields != self.fields).then(|| Self::new(fields, &key_names).expect("no column has been removed"))
    }

    pub fn build_descriptor(&self) -> Descriptor {
        let mut nested_type = Vec::new();
        let mut field = describe_fields(&self.columns, &mut nested_type);
        if !self.key_indices.is_empty() {
            field.extend(describe_pseudocolumns());
        }
        Descriptor { name: "Row".to_owned(), field, nested_type }
    }
}

fn convert_columns(fields: &[TableFieldSchema]) -> Columns {
    let column = |field: &TableFieldSchema| {
        let (is_nullable, has_default) = (field.mode() != Mode::Required, !field.default_value_expression.is_empty());
        // Null is sent as an omitted field, which takes the default.
        let is_required = !is_nullable && !has_default;
        TableColumn {
            name: field.name.clone(),
            kind: get_column_kind(field),
            type_name: field.r#type().as_str_name().replace("DOUBLE", "FLOAT64"),
            is_repeated: field.mode() == Mode::Repeated,
            is_nullable,
            has_default,
            is_required,
            rejects_null: is_required,
        }
    };
    fields.iter().map(column).collect::<Vec<_>>().into()
}

fn get_column_kind(field: &TableFieldSchema) -> Kind {
    match field.r#type() {
        Type::Bool => Kind::Bool,
        Type::Int64 => Kind::Integer,
        Type::Double => Kind::Float,
        Type::Numeric | Type::Bignumeric => Kind::Decimal,
        Type::String => Kind::Text,
        Type::Bytes => Kind::Bytes,
        // Picoseconds are sent as text.
        Type::Timestamp if field.timestamp_precision == Some(12) => Kind::Other,
        Type::Timestamp => Kind::Timestamp,
        Type::Datetime => Kind::DateTime,
        Type::Date => Kind::Date,
        Type::Time => Kind::Time,
        Type::Json => Kind::Json,
        Type::Struct => Kind::Record(convert_columns(&field.fields)),
        Type::Range => {
            let r#type = field.range_element_type.map_or(0, |element| element.r#type);
            let bound = |name: &str| TableFieldSchema { name: name.to_owned(), r#type, ..TableFieldSchema::default() };
            Kind::Record(convert_columns(&["start", "end"].map(bound)))
        }
        Type::Geography | Type::Interval | Type::Unspecified => Kind::Other,
    }
}

/// The types of all records are added to `nested`. Their names are capitalized, so they never equal a field's.
fn describe_fields(columns: &Columns, nested: &mut Vec<Descriptor>) -> Vec<FieldDescriptor> {
    let mut describe_one = |(column, number): (&TableColumn, i32)| {
        let (r#type, type_name) = match &column.kind {
            Kind::Bool => (ProtoType::Bool, None),
            Kind::Integer | Kind::Timestamp => (ProtoType::Int64, None),
            Kind::Date => (ProtoType::Int32, None),
            Kind::Float => (ProtoType::Double, None),
            Kind::Bytes => (ProtoType::Bytes, None),
            Kind::Record(inner) => {
                let field = describe_fields(inner, nested);
                let name = format!("Record{}", nested.len() + 1);
                nested.push(Descriptor { name: name.clone(), field, nested_type: Vec::new() });
                (ProtoType::Message, Some(name))
            }
            _ => (ProtoType::String, None),
        };
        let is_identifier = !column.name.starts_with(|c: char| c.is_ascii_digit())
            && column.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let (name, options) = match is_identifier {
            true => (column.name.to_lowercase(), None),
            false => (format!("Column{number}"), Some(FieldOptions { column_name: column.name.clone() })),
        };
        let label = if column.is_repeated { Label::Repeated } else { Label::Optional };
        FieldDescriptor { name, number, label: label.into(), r#type: r#type.into(), type_name, options }
    };
    columns.iter().zip(1..).map(&mut describe_one).collect()
}

pub struct RowWriter<'a, 'm> {
    pub reader: &'a mut RowReader<'m>,
    /// Called for a field that has no column.
    pub on_unknown: &'a dyn Fn(),
}

impl RowWriter<'_, '_> {
    /// Appends `record` as the field `number` of a message. Rows are field 1 of `ProtoRows`, so a run of them is one.
    /// `last_fields` are encoded fields that follow its columns.
    pub fn write_record(
        &mut self,
        number: u32,
        record: Value,
        columns: &Columns,
        last_fields: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), ValueError> {
        let cells = self.reader.read_cells(record, columns, self.on_unknown)?;
        encoding::encode_key(number, WireType::LengthDelimited, out);
        let start = out.len();
        out.push(0);
        for ((column, cell), number) in columns.iter().zip(cells.iter()).zip(1..) {
            let written = match cell.filter(|cell| !cell.is_null()) {
                None => Ok(()),
                Some(array) if column.is_repeated => array.for_each_item(|item| match item.is_null() {
                    true => Err(ValueError::new("an array cannot hold null")),
                    false => self.write_value(number, item, column, out),
                }),
                Some(value) => self.write_value(number, value, column, out),
            };
            written.map_err(|cause| column.locate_error(cause))?;
        }
        out.extend_from_slice(last_fields);
        match out.len() - start - 1 {
            short @ ..0x80 => out[start] = short as u8,
            long => {
                let mut length = Vec::new();
                encoding::encode_varint(long as u64, &mut length);
                out.splice(start..=start, length);
            }
        }
        Ok(())
    }

    fn write_value(
        &mut self,
        number: u32,
        value: Value,
        column: &TableColumn,
        out: &mut Vec<u8>,
    ) -> Result<(), ValueError> {
        if let Kind::Record(columns) = &column.kind {
            return self.write_record(number, value, columns, &[], out);
        }
        match self.reader.read_scalar(value, column)? {
            Scalar::Bool(flag) => encoding::bool::encode(number, &flag, out),
            Scalar::Float(float) => encoding::double::encode(number, &float, out),
            Scalar::Text(bytes) | Scalar::Bytes(bytes) => write_bytes(number, bytes, out),
            Scalar::Decimal(decimal) => write_bytes(number, decimal.as_bytes(), out),
            Scalar::Date(date) => {
                encoding::int64::encode(number, &(date.duration_since(EPOCH.date()).as_hours() / 24), out)
            }
            Scalar::Time(time) => write_bytes(number, format!("{time:.6}").as_bytes(), out),
            Scalar::Timestamp(micros) if matches!(column.kind, Kind::DateTime) => {
                write_bytes(number, to_civil_time(micros).to_string().as_bytes(), out)
            }
            Scalar::Integer(integer) | Scalar::Timestamp(integer) => encoding::int64::encode(number, &integer, out),
        }
        Ok(())
    }
}

fn write_bytes(number: u32, bytes: &[u8], out: &mut Vec<u8>) {
    encoding::encode_key(number, WireType::LengthDelimited, out);
    encoding::encode_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}
