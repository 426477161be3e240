//! The scope of a record: its fields, its whole value and its metadata.

use std::sync::Arc;

use super::ast::{Ast, AstKind};
use super::compiler::{Scope, compile_as};
use super::error::{CompileError, CompileResult, Position};
use super::evaluator::{Expression, Node};
use super::row_reader::{RowReader, SlotSource, create_row_schema};
use super::select::Wildcard;
use super::value::DataType;
use crate::formats::{Format, Schema, TimeParser};

/// What is known of a stream's records before the job runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum RowType {
    /// Objects with any fields, or records of several types.
    #[default]
    Unknown,
    /// Lines with no fields.
    Text,
    /// JSON objects with exactly these fields, from a select list.
    Json(Vec<(String, DataType)>),
    /// From a plugin, or from a source with a `schema`.
    Typed(Arc<Schema>),
}

impl RowType {
    pub fn from_format(format: &Format) -> Self {
        match format {
            Format::Typed(schema) if !matches!(**schema, Schema::Json | Schema::Map(_) | Schema::Enum(_)) => {
                Self::Typed(schema.clone())
            }
            Format::Text | Format::Bytes => Self::Text,
            Format::Typed(_) | Format::Json | Format::Csv(_) => Self::Unknown,
        }
    }

    /// Returns a type that every record converts to with no loss of its fields' types, if one is known.
    pub fn to_schema(&self) -> Option<Arc<Schema>> {
        let to_field = |(name, data_type): &(String, DataType)| match data_type {
            DataType::Date => (name.clone(), Schema::Option(Box::new(Schema::Date))),
            _ => (name.clone(), data_type.to_schema()),
        };
        match self {
            Self::Unknown | Self::Text => None,
            Self::Json(fields) => Some(Arc::new(create_row_schema(fields.iter().map(to_field).collect()))),
            Self::Typed(schema) => Some(schema.clone()),
        }
    }

    /// Returns the name and type of each field, unless the records may have any.
    pub fn list_fields(&self) -> Option<Vec<(String, Schema)>> {
        match self {
            Self::Unknown => None,
            Self::Text => Some(Vec::new()),
            Self::Json(fields) => {
                Some(fields.iter().map(|(name, data_type)| (name.clone(), data_type.to_schema())).collect())
            }
            Self::Typed(schema) => Some(list_struct_fields(schema).unwrap_or_default()),
        }
    }
}

fn list_struct_fields(schema: &Schema) -> Option<Vec<(String, Schema)>> {
    match schema {
        Schema::Option(inner) => list_struct_fields(inner),
        Schema::Struct(shape) => {
            Some(shape.fields.iter().map(|field| (field.name.clone(), field.schema.clone())).collect())
        }
        Schema::Json | Schema::Map(_) | Schema::Enum(_) => None,
        _ => Some(Vec::new()),
    }
}

/// Assigns a slot to each part of one input's records that expressions use.
#[derive(Clone, Debug)]
pub struct InputFields {
    input_index: usize,
    row_type: RowType,
    time_parsers: Vec<TimeParser>,
    slots: Vec<SlotSource>,
}

impl InputFields {
    /// Its slots will be `Context::inputs[input_index]`. `time_parsers` read the timestamp fields of untyped rows.
    pub fn new(input_index: usize, row_type: RowType, time_parsers: Vec<TimeParser>) -> Self {
        Self { input_index, row_type, time_parsers, slots: Vec::new() }
    }

    pub fn get_row_type(&self) -> &RowType {
        &self.row_type
    }

    pub fn get_time_parsers(&self) -> &[TimeParser] {
        &self.time_parsers
    }

    /// Returns an empty scope for the same records, after their conversion to `row_type`.
    pub fn with_row_type(&self, row_type: RowType) -> Self {
        Self::new(self.input_index, row_type, self.time_parsers.clone())
    }

    /// Returns a reader that takes typed rows as they are, with no conversion.
    pub fn into_reader(self) -> RowReader {
        RowReader::new(&self.row_type, self.slots, &self.time_parsers, false)
    }

    /// Returns a reader whose format has only the fields that are used, for rows that are stored.
    pub fn into_projected_reader(self) -> RowReader {
        RowReader::new(&self.row_type, self.slots, &self.time_parsers, true)
    }

    fn add_slot(&mut self, source: SlotSource, data_type: DataType) -> Expression {
        let slot_index = self.slots.iter().position(|slot| *slot == source).unwrap_or_else(|| {
            self.slots.push(source);
            self.slots.len() - 1
        });
        Expression::from_slot(self.input_index, slot_index, data_type)
    }

    fn create_unknown_field_error(&self, name: &str, fields: &[(String, Schema)], position: Position) -> CompileError {
        let error = CompileError::new(position, format!("unknown field `{name}`"));
        match fields {
            [] => error.with_fix("this value has no fields; `record_value()` is the whole record"),
            _ => error.with_suggestion(name, fields.iter().map(|(name, _)| name.as_str())),
        }
    }
}

impl Scope for InputFields {
    fn resolve_field(&mut self, path: &[String], position: Position) -> CompileResult<Expression> {
        let (mut known_fields, mut data_type) = (self.row_type.list_fields(), DataType::Any);
        for name in path {
            let Some(fields) = known_fields else {
                data_type = DataType::Any;
                break;
            };
            let field = fields.iter().find(|(other, _)| other == name);
            let (_, schema) = field.ok_or_else(|| self.create_unknown_field_error(name, &fields, position))?;
            (known_fields, data_type) = (list_struct_fields(schema), DataType::from_schema(schema));
        }
        if let RowType::Json(fields) = &self.row_type
            && let Some((_, declared_type)) = fields.iter().find(|(name, _)| std::slice::from_ref(name) == path)
            && matches!(declared_type, DataType::Date | DataType::Interval)
        {
            let declared_type = *declared_type;
            return Ok(self.add_slot(SlotSource::Field(path[0].clone()), DataType::Any).coerce_to(declared_type));
        }
        let slot_type = if path.len() == 1 { data_type } else { DataType::Any };
        let field = self.add_slot(SlotSource::Field(path[0].clone()), slot_type);
        Ok(field.select_members(&path[1..]).coerce_to(data_type))
    }

    fn resolve_node(&mut self, ast: &Ast) -> CompileResult<Option<Expression>> {
        let AstKind::Call(call) = &ast.kind else { return Ok(None) };
        Ok(Some(match (call.name.as_str(), &call.arguments[..]) {
            ("record_key", []) => self.add_slot(SlotSource::Key, DataType::Text),
            ("record_time", []) => self.add_slot(SlotSource::Time, DataType::Timestamp),
            ("record_headers", []) => self.add_slot(SlotSource::Headers, DataType::Any),
            ("record_header", [name]) => {
                let operands =
                    [self.add_slot(SlotSource::Headers, DataType::Any), compile_as(name, DataType::Text, self)?];
                let member = Expression { node: Node::Subscript(Box::new(operands)), data_type: DataType::Any };
                member.coerce_to(DataType::Text)
            }
            ("record_value", []) => {
                let data_type = match &self.row_type {
                    RowType::Text => DataType::Text,
                    RowType::Typed(schema) => DataType::from_schema(schema),
                    RowType::Unknown | RowType::Json(_) => DataType::Any,
                };
                self.add_slot(SlotSource::Record, data_type)
            }
            _ => return Ok(None),
        }))
    }

    fn list_function_names(&self) -> Vec<&'static str> {
        vec!["record_key", "record_time", "record_header", "record_headers", "record_value"]
    }

    fn resolve_wildcard(
        &mut self,
        qualifier: Option<&str>,
        excluded: &[(String, Position)],
        position: Position,
    ) -> CompileResult<Wildcard> {
        if let Some(qualifier) = qualifier {
            let path: Vec<_> = qualifier.split('.').map(str::to_owned).collect();
            return self.resolve_field(&path, position).map(Wildcard::Object);
        }
        let Some(fields) = self.row_type.list_fields() else {
            return Ok(Wildcard::Entries(self.add_slot(SlotSource::Entries, DataType::Any)));
        };
        if fields.is_empty() {
            return Err(self.create_unknown_field_error("*", &fields, position));
        }
        if let Some((name, position)) = excluded.iter().find(|(name, _)| fields.iter().all(|(other, _)| other != name))
        {
            return Err(self.create_unknown_field_error(name, &fields, *position));
        }
        let included = fields.into_iter().filter(|(name, _)| excluded.iter().all(|(other, _)| other != name));
        let resolve = |(name, _)| self.resolve_field(std::slice::from_ref(&name), position).map(|field| (name, field));
        included.map(resolve).collect::<CompileResult<_>>().map(Wildcard::Fields)
    }
}
