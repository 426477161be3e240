//! Scans a value once: validates it, extracts its key and time, and projects it to its first function's type.

mod field;
mod template;
mod template_scanner;

use std::sync::Arc;

use smallvec::SmallVec;

use self::field::{ExtractedField, FieldMatch, match_member};
use self::template_scanner::TemplateScanner;
use super::checks::check_utf8;
use super::convert::{Binding, Converter, read_struct, to_typed};
use super::csv::{Cells, CsvLayout};
use super::error::Result;
use super::format::Format;
use super::json::Scratch;
use super::path::FieldPath;
use super::schema::{Field, Schema, Struct};
use super::{json, typed};

/// Cheap to make, and faster the more values it is used on.
pub struct Scanner {
    kind: Kind,
    extracted: SmallVec<[ExtractedField; 2]>,
    scratch: Scratch,
}

enum Kind {
    Json {
        projection: Option<Arc<Schema>>,
        /// Made after the first value, so that a scanner of one value learns nothing.
        template_scanner: Option<TemplateScanner>,
    },
    Csv {
        layout: Arc<CsvLayout>,
        cells: Cells,
        projection: Option<Binding>,
    },
    Typed {
        schema: Arc<Schema>,
        projection: Option<Converter>,
    },
    /// Text or bytes. They have fields only if they happen to be JSON.
    Opaque {
        is_text: bool,
        projection: Option<Converter>,
    },
}

/// A scanner's shortcut for JSON objects with a layout that it has seen, whose extracted fields need no decoding.
pub struct KnownLayoutScanner<'a> {
    template_scanner: &'a mut TemplateScanner,
    projection: &'a Schema,
    scratch: &'a mut Scratch,
}

impl KnownLayoutScanner<'_> {
    /// Appends the projection of the first `length` bytes of `data`, and returns the text of the extracted fields. `None`
    /// if the value needs [`Scanner::scan_start`], and `projection_out` may then end in a partial projection.
    #[inline(always)]
    pub fn scan<'a>(&mut self, data: &'a [u8], length: usize, projection_out: &mut Vec<u8>) -> Option<[&'a [u8]; 2]> {
        self.template_scanner.scan_in_place((data, length), self.projection, self.scratch, projection_out)
    }
}

impl Scanner {
    pub fn new(format: &Format, fields: &[FieldPath], projection: Option<&Arc<Schema>>) -> Self {
        let converter = || projection.map(|projection| Converter::new(format, &Format::Typed(projection.clone())));
        let kind = match format {
            Format::Json => Kind::Json { projection: projection.cloned(), template_scanner: None },
            Format::Csv(layout) => {
                let projection = projection.map(|projection| Binding::new(layout, projection));
                Kind::Csv { layout: layout.clone(), cells: Cells::default(), projection }
            }
            Format::Typed(schema) => Kind::Typed { schema: schema.clone(), projection: converter() },
            Format::Text | Format::Bytes => Kind::Opaque { is_text: *format == Format::Text, projection: converter() },
        };
        let extracted = fields.iter().map(|path| {
            let column = if let Format::Csv(layout) = format { layout.column(path.as_str()) } else { None };
            ExtractedField { path: path.clone(), column, text: Vec::new(), found: FieldMatch::Nothing }
        });
        Self { kind, extracted: extracted.collect(), scratch: Scratch::default() }
    }

    pub fn get_known_layout_scanner(&mut self) -> Option<KnownLayoutScanner<'_>> {
        let Kind::Json { projection: Some(projection), template_scanner: Some(template_scanner) } = &mut self.kind
        else {
            return None;
        };
        Some(KnownLayoutScanner { template_scanner, projection, scratch: &mut self.scratch })
    }

    /// Validates `value`, and tells whether its projection was appended to `projection_out`, which is otherwise left as it was.
    pub fn scan(&mut self, value: &[u8], projection_out: &mut Vec<u8>) -> Result<bool> {
        self.scan_start(value, value.len(), projection_out)
    }

    /// The same for the first `length` bytes of `data`. It is faster if a few more follow, whatever they are.
    #[inline(never)]
    pub fn scan_start(&mut self, data: &[u8], length: usize, projection_out: &mut Vec<u8>) -> Result<bool> {
        if let Kind::Json { projection, template_scanner: Some(template_scanner), .. } = &mut self.kind {
            let (start, schema) = (projection_out.len(), projection.as_deref());
            if template_scanner.scan((data, length), schema, &mut self.extracted, &mut self.scratch, projection_out) {
                return Ok(projection.is_some());
            }
            projection_out.truncate(start);
        }
        self.scan_and_learn(&data[..length], projection_out)
    }

    #[inline(never)]
    fn scan_and_learn(&mut self, value: &[u8], projection_out: &mut Vec<u8>) -> Result<bool> {
        let is_projected = self.scan_without_template(value, projection_out)?;
        if let Kind::Json { projection, template_scanner } = &mut self.kind
            && (projection.is_none()
                || is_projected && matches!(projection.as_deref(), Some(Schema::Struct(_) | Schema::Map(_))))
        {
            match template_scanner {
                Some(template_scanner) => {
                    template_scanner.learn(value, get_fields(projection), &self.extracted, &mut self.scratch)
                }
                None => *template_scanner = Some(TemplateScanner::new()),
            }
        }
        Ok(is_projected)
    }

    fn scan_without_template(&mut self, value: &[u8], projection_out: &mut Vec<u8>) -> Result<bool> {
        let Self { kind, extracted, scratch } = self;
        let extracted = &mut extracted[..];
        clear_matches(extracted);
        let start = projection_out.len();
        let mut convert = |projection: &mut Option<Converter>| {
            projection.as_mut().is_some_and(|v| v.convert(value, projection_out).is_ok())
        };
        let is_projected = match kind {
            Kind::Json { projection, .. } => {
                if let Some(shape) = get_struct(projection) {
                    let mut reader = json::Reader::new(value, scratch)?;
                    if reader.peek() == b'{'
                        && read_struct(&mut reader, shape, projection_out, |name, json| {
                            match_member(extracted, name, json)
                        })
                        .is_ok()
                        && reader.finish().is_ok()
                    {
                        return Ok(true);
                    }
                    projection_out.truncate(start);
                    return scan_json(value, extracted, scratch).map(|()| false);
                }
                scan_json(value, extracted, scratch)?;
                projection
                    .as_ref()
                    .is_some_and(|projection| to_typed(value, projection, scratch, projection_out).is_ok())
            }
            Kind::Csv { layout, cells, projection } => {
                cells.read(value, layout)?;
                for field in extracted {
                    if let Some(cell @ [_, ..]) = field.column.map(|column| cells.get(value, column)) {
                        field.set(cell, FieldMatch::Named);
                    }
                }
                projection
                    .as_ref()
                    .is_some_and(|projection| projection.to_typed(value, cells, scratch, projection_out).is_ok())
            }
            Kind::Typed { schema, projection } => {
                scan_typed(value, schema, extracted, scratch)?;
                convert(projection)
            }
            Kind::Opaque { is_text, projection } => {
                if *is_text {
                    check_utf8(value)?;
                }
                if !extracted.is_empty() && scan_json(value, extracted, scratch).is_err() {
                    clear_matches(extracted);
                }
                convert(projection)
            }
        };
        if !is_projected {
            projection_out.truncate(start);
        }
        Ok(is_projected)
    }

    /// The text of an extracted field in the last value. `None` if it is missing, null, or an empty CSV cell.
    #[inline]
    pub fn field(&self, index: usize) -> Option<&[u8]> {
        let field = &self.extracted[index];
        matches!(field.found, FieldMatch::Named | FieldMatch::Nested).then_some(&field.text)
    }
}

#[inline]
fn get_struct(projection: &Option<Arc<Schema>>) -> Option<&Struct> {
    if let Some(Schema::Struct(shape)) = projection.as_deref() { Some(shape) } else { None }
}

#[inline]
fn get_fields(projection: &Option<Arc<Schema>>) -> &[Field] {
    get_struct(projection).map_or(&[], |shape| &shape.fields)
}

#[inline]
fn clear_matches(extracted: &mut [ExtractedField]) {
    extracted.iter_mut().for_each(|field| field.found = FieldMatch::Nothing);
}

fn scan_json(value: &[u8], extracted: &mut [ExtractedField], scratch: &mut Scratch) -> Result<()> {
    let mut reader = json::Reader::new(value, scratch)?;
    match reader.peek() {
        b'{' => reader.members(|name, json| {
            match_member(extracted, name, json);
            Ok(())
        })?,
        _ => _ = reader.skip()?,
    }
    reader.finish()
}

fn scan_typed(value: &[u8], schema: &Schema, extracted: &mut [ExtractedField], scratch: &mut Scratch) -> Result<()> {
    let mut reader = typed::Reader::new(value, scratch);
    let Schema::Struct(shape) = schema else {
        reader.skip(schema)?;
        extracted.iter_mut().for_each(|field| field.seek_typed(0, value, schema, reader.scratch));
        return reader.finish();
    };
    for member in &shape.fields {
        let value = reader.skip(&member.schema).map_err(|error| error.in_field(&member.name))?;
        for field in extracted.iter_mut() {
            field.match_typed_member(0, member.name.as_bytes(), value, &member.schema, reader.scratch);
        }
    }
    reader.finish()
}
