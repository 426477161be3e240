//! A borrowed view of a record or one of its fields, in any format.

use super::csv::{Cells, CsvLayout, Style};
use super::error::{Result, ValueError, excerpt};
use super::format::Format;
use super::json::{self, Scratch};
use super::schema::{Schema, Variant};
use super::time_parser::TimeParser;
use super::typed;

/// `ValueReader` reads it as a scalar type.
#[derive(Clone, Copy)]
pub struct Value<'a>(pub(super) Encoding<'a>);

#[derive(Clone, Copy)]
pub(super) enum Encoding<'a> {
    Null,
    /// A typed string, or the name of a variant that has no payload.
    Text(&'a [u8]),
    /// With no surrounding whitespace, and never `null`.
    Json(&'a [u8]),
    /// Postcard of any type that the variants above do not cover.
    Typed(&'a [u8], &'a Schema),
    CsvCell(&'a [u8], Style),
    CsvRow(&'a CsvRow, &'a [u8]),
}

/// The type of a value's JSON form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueKind {
    Null,
    Bool,
    /// A number with no fraction and no exponent.
    Integer,
    Float,
    /// Also a plugin's bytes, timestamp, or variant with no payload.
    String,
    Array,
    Object,
    /// Text with no type of its own. It can be read as any type.
    CsvCell,
}

pub(super) struct CsvRow {
    layout: std::sync::Arc<CsvLayout>,
    /// For each column, the name under which it is reported.
    field_names: Vec<String>,
    cells: Cells,
}

/// Decodes records of one format into [`Value`]s.
pub struct RecordDecoder {
    schema: Option<std::sync::Arc<Schema>>,
    csv_row: Option<CsvRow>,
}

impl RecordDecoder {
    /// A CSV column that matches one of `field_names`, as it would a plugin's field, is reported under that name.
    pub fn new(format: &Format, field_names: &[&str]) -> Self {
        match format {
            Format::Typed(schema) => Self { schema: Some(schema.clone()), csv_row: None },
            Format::Csv(layout) => {
                let mut renamed = layout.columns.clone();
                for name in field_names {
                    if let Some(index) = layout.column(name)
                        && !field_names.contains(&renamed[index].as_str())
                    {
                        renamed[index] = (*name).to_owned();
                    }
                }
                let row = CsvRow { layout: layout.clone(), field_names: renamed, cells: Cells::default() };
                Self { schema: None, csv_row: Some(row) }
            }
            Format::Json | Format::Text | Format::Bytes => Self { schema: None, csv_row: None },
        }
    }

    /// The contents of an object or a struct are validated by [`Value::for_each_field`].
    pub fn decode<'a>(&'a mut self, record: &'a [u8]) -> Result<Value<'a>> {
        match (self.schema.as_deref(), &mut self.csv_row) {
            (Some(schema @ Schema::Struct(_)), _) => Ok(Value(Encoding::Typed(record, schema))),
            (Some(schema), _) => {
                let mut scratch = Scratch::default();
                let mut reader = typed::Reader::new(record, &mut scratch);
                let value = Value::read_typed(&mut reader, schema)?;
                reader.finish().map(|()| value)
            }
            (None, Some(row)) => {
                row.cells.read(record, &row.layout)?;
                Ok(Value(Encoding::CsvRow(row, record)))
            }
            (None, None) => Ok(Value::from_json(record.trim_ascii())),
        }
    }
}

impl<'a> Value<'a> {
    pub const NULL: Self = Self(Encoding::Null);

    /// `json` has no surrounding whitespace.
    #[inline]
    pub fn from_json(json: &'a [u8]) -> Self {
        Self(if json == b"null" { Encoding::Null } else { Encoding::Json(json) })
    }

    /// Returns its text, if it is held as JSON and is not null.
    #[inline]
    pub fn as_json(self) -> Option<&'a [u8]> {
        if let Encoding::Json(json) = self.0 { Some(json) } else { None }
    }

    #[inline]
    pub(super) fn from_csv_cell(cell: &'a [u8], style: Style) -> Self {
        Self(Encoding::CsvCell(cell, style))
    }

    /// Validates and consumes the next value of `reader`.
    pub(super) fn read_typed(reader: &mut typed::Reader<'a, '_>, schema: &'a Schema) -> Result<Self> {
        if let Schema::Option(inner) = schema {
            return if reader.flag()? { Self::read_typed(reader, inner) } else { Ok(Self::NULL) };
        }
        if let Schema::String = schema {
            return Ok(Self(Encoding::Text(reader.string()?)));
        }
        let bytes = reader.skip(schema)?;
        let mut content = typed::Reader::new(bytes, reader.scratch);
        Ok(match schema {
            Schema::Json => Self::from_json(content.bytes()?.trim_ascii()),
            Schema::Enum(shape) => match content.variant(shape)? {
                Variant { name, schema: None } => Self(Encoding::Text(name.as_bytes())),
                _ => Self(Encoding::Typed(bytes, schema)),
            },
            _ => Self(Encoding::Typed(bytes, schema)),
        })
    }

    #[inline]
    pub fn is_null(self) -> bool {
        matches!(self.0, Encoding::Null)
    }

    /// Whether it is a CSV cell with no value. Whitespace is a value only if `is_read_as_text`.
    #[inline]
    pub fn is_empty_cell(self, is_read_as_text: bool) -> bool {
        matches!(self.0, Encoding::CsvCell(cell, _) if (if is_read_as_text { cell } else { cell.trim_ascii() }).is_empty())
    }

    pub fn is_array(self) -> bool {
        matches!(self.0, Encoding::Json([b'[', ..]) | Encoding::Typed(_, Schema::List(_)))
    }

    pub fn get_kind(self) -> ValueKind {
        match self.0 {
            Encoding::Null => ValueKind::Null,
            Encoding::CsvCell(..) => ValueKind::CsvCell,
            _ if self.is_array() => ValueKind::Array,
            _ if self.is_composite() => ValueKind::Object,
            Encoding::Json([b't' | b'f', ..]) | Encoding::Typed(_, Schema::Bool) => ValueKind::Bool,
            Encoding::Json(number @ [b'-' | b'0'..=b'9', ..]) => {
                if number.iter().any(|byte| b".eE".contains(byte)) {
                    ValueKind::Float
                } else {
                    ValueKind::Integer
                }
            }
            Encoding::Typed(_, Schema::F32 | Schema::F64 | Schema::Decimal(_)) => ValueKind::Float,
            Encoding::Typed(_, schema) if schema.integer_range().is_some() => ValueKind::Integer,
            _ => ValueKind::String,
        }
    }

    /// Returns a string's content, or the JSON of any other value.
    #[inline]
    pub(super) fn get_text(self, scratch: &mut Scratch, buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        buffer.clear();
        Ok(match self.0 {
            Encoding::Null => b"null",
            Encoding::Json([b'"', text @ .., b'"']) if json::is_plain(text) => text,
            Encoding::Json(json @ [b'"', ..]) => {
                buffer.extend_from_slice(json::Reader::of_member(json, scratch).string()?);
                buffer
            }
            Encoding::Text(text) | Encoding::Json(text) | Encoding::CsvCell(text, _) | Encoding::CsvRow(_, text) => {
                text
            }
            Encoding::Typed(bytes, schema) => {
                typed::to_json(bytes, schema, scratch, buffer)?;
                // Timestamps and base64 have no escapes.
                if let [b'"', text @ .., b'"'] = &buffer[..] { text } else { &buffer[..] }
            }
        })
    }

    /// Returns Unix microseconds. `name` is the name of the value's field.
    pub(super) fn read_timestamp(
        self,
        name: &str,
        parser: &TimeParser,
        scratch: &mut Scratch,
        buffer: &'a mut Vec<u8>,
    ) -> Result<i64> {
        match self.0 {
            Encoding::Typed(bytes, Schema::Timestamp) => typed::Reader::new(bytes, scratch).signed(),
            _ => parser.parse_timestamp(self.get_text(scratch, buffer)?.trim_ascii(), name),
        }
    }

    /// Whether it has fields or items.
    pub(super) fn is_composite(self) -> bool {
        matches!(
            self.0,
            Encoding::Json([b'[' | b'{', ..])
                | Encoding::Typed(_, Schema::List(_) | Schema::Map(_) | Schema::Struct(_) | Schema::Enum(_))
                | Encoding::CsvRow(..)
        )
    }

    /// Calls `visit` with the name and value of each field. A CSV cell holds an object as JSON.
    #[inline]
    pub fn for_each_field(self, mut visit: impl FnMut(&[u8], Value<'a>) -> Result<()>) -> Result<()> {
        let mut scratch = Scratch::default();
        match self.0 {
            Encoding::CsvRow(CsvRow { layout, field_names, cells }, record) => {
                field_names.iter().enumerate().try_for_each(|(index, name)| {
                    let cell = cells.get(record, index);
                    if layout.is_padding(index, cell) {
                        return Ok(());
                    }
                    visit(name.as_bytes(), Self::from_csv_cell(cell, layout.get_style(index)))
                })
            }
            Encoding::Json(text) | Encoding::CsvCell(text, _) if text.trim_ascii_start().starts_with(b"{") => {
                let mut reader = json::Reader::new(text, &mut scratch)?;
                reader.peek();
                reader.members(|name, json| visit(name, Self::from_json(json)))?;
                reader.finish()
            }
            Encoding::Typed(bytes, schema @ (Schema::Struct(_) | Schema::Map(_) | Schema::Enum(_))) => {
                let mut reader = typed::Reader::new(bytes, &mut scratch);
                let mut visit_next = |reader: &mut typed::Reader<'a, '_>, name: &[u8], schema: &'a Schema| {
                    visit(name, Self::read_typed(reader, schema).map_err(|error| error.in_field(name))?)
                };
                match schema {
                    Schema::Struct(shape) => {
                        for field in &shape.fields {
                            visit_next(&mut reader, field.name.as_bytes(), &field.schema)?;
                        }
                    }
                    Schema::Map(item) => {
                        for _ in 0..reader.varint()? {
                            let name = reader.string()?;
                            visit_next(&mut reader, name, item)?;
                        }
                    }
                    Schema::Enum(shape) => {
                        if let Variant { name, schema: Some(payload) } = reader.variant(shape)? {
                            visit_next(&mut reader, name.as_bytes(), payload)?;
                        }
                    }
                    _ => {}
                }
                reader.finish()
            }
            _ => Err(self.describe_mismatch("an object")),
        }
    }

    /// Calls `visit` with each item of an array. A CSV cell holds an array as JSON.
    pub fn for_each_item(self, mut visit: impl FnMut(Value<'a>) -> Result<()>) -> Result<()> {
        let (mut scratch, mut index) = (Scratch::default(), 0);
        let mut visit_next = |item: Value<'a>| {
            index += 1;
            visit(item).map_err(|cause| ValueError::new(format_args!("item {}: {cause}", index - 1)))
        };
        match self.0 {
            Encoding::Json(text) | Encoding::CsvCell(text, _) if text.trim_ascii_start().starts_with(b"[") => {
                let mut reader = json::Reader::new(text, &mut scratch)?;
                reader.peek();
                let mut has_next = reader.open(b']')?;
                while has_next {
                    visit_next(Self::from_json(reader.skip()?))?;
                    has_next = reader.more(b']')?;
                }
                reader.finish()
            }
            Encoding::Typed(bytes, Schema::List(item)) => {
                let mut reader = typed::Reader::new(bytes, &mut scratch);
                for _ in 0..reader.varint()? {
                    visit_next(Self::read_typed(&mut reader, item)?)?;
                }
                Ok(())
            }
            _ => Err(self.describe_mismatch("an array")),
        }
    }

    #[cold]
    pub(super) fn describe_mismatch(self, expected: &str) -> ValueError {
        let found = match self.0 {
            Encoding::Null => "null".to_owned(),
            Encoding::Text(text) | Encoding::CsvCell(text, _) => format!("\"{}\"", excerpt(text)),
            Encoding::Json(text) | Encoding::CsvRow(_, text) => excerpt(text),
            Encoding::Typed(_, schema) => format!("a value of type {}", schema.get_short_name()),
        };
        ValueError::new(format_args!("expected {expected}, found {found}"))
    }
}
