//! Reads the fields of a typed row in order, with no copy.

use super::reader::Reader;
use super::to_json::to_json;
use crate::formats::error::Result;
use crate::formats::json::Scratch;
use crate::formats::schema::Schema;

#[derive(Clone, Copy)]
pub enum TypedField<'a> {
    Null,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(&'a [u8]),
    Timestamp(i64),
    Date(i32),
    /// Valid, and on one line.
    Json(&'a [u8]),
    Other(PostcardValue<'a>),
}

#[derive(Clone, Copy)]
pub struct PostcardValue<'a>(&'a [u8], &'a Schema);

impl PostcardValue<'_> {
    pub fn write_json(self, out: &mut Vec<u8>) -> Result<()> {
        to_json(self.0, self.1, &mut Scratch::default(), out)
    }
}

pub struct FieldCursor<'a> {
    rest: &'a [u8],
    has_valid_json: bool,
    scratch: Scratch,
}

impl<'a> FieldCursor<'a> {
    /// `has_valid_json` says that the host wrote `row`, so that its JSON fields need no validation.
    #[inline(always)]
    pub fn new(row: &'a [u8], has_valid_json: bool) -> Self {
        Self { rest: row, has_valid_json, scratch: Scratch::default() }
    }

    #[inline(always)]
    fn read_with<T>(&mut self, read: impl FnOnce(&mut Reader<'a, '_>) -> Result<T>) -> Result<T> {
        let mut reader = Reader::new(self.rest, &mut self.scratch);
        let value = read(&mut reader);
        self.rest = reader.rest;
        value
    }

    #[inline(always)]
    pub fn read_field(&mut self, mut schema: &'a Schema) -> Result<TypedField<'a>> {
        let has_valid_json = self.has_valid_json;
        self.read_with(
            #[inline(always)]
            |reader| {
                while let Schema::Option(inner) = schema {
                    if !reader.flag()? {
                        return Ok(TypedField::Null);
                    }
                    schema = inner;
                }
                Ok(match schema {
                    Schema::Json if has_valid_json => TypedField::Json(reader.bytes()?),
                    Schema::String => TypedField::Text(reader.string()?),
                    Schema::F64 => TypedField::Float(reader.f64()?),
                    Schema::I64 => TypedField::Integer(reader.signed()?),
                    _ => read_other_field(reader, schema)?,
                })
            },
        )
    }
}

fn read_other_field<'a>(reader: &mut Reader<'a, '_>, schema: &'a Schema) -> Result<TypedField<'a>> {
    let start = reader.rest;
    Ok(match schema {
        Schema::Bool => TypedField::Bool(reader.flag()?),
        Schema::Timestamp => TypedField::Timestamp(reader.signed()?),
        Schema::Date => TypedField::Date(reader.date()?),
        _ if schema.integer_range().is_some() => {
            let integer = reader.integer(schema)?;
            let value = PostcardValue(&start[..start.len() - reader.rest.len()], schema);
            integer.try_into().map_or(TypedField::Other(value), TypedField::Integer)
        }
        // This includes `f32`, whose JSON has the shortest digits that identify it.
        _ => TypedField::Other(PostcardValue(reader.skip(schema)?, schema)),
    })
}
