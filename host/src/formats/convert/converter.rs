//! Converts values from one format to another.

use std::sync::Arc;

use super::from_csv::{Binding, row_to_json};
use super::json_to_typed::to_typed;
use super::retype::retype;
use crate::formats::checks::check_utf8;
use crate::formats::csv::{Cells, CsvLayout};
use crate::formats::error::{Result, ValueError};
use crate::formats::format::Format;
use crate::formats::json::{self, Scratch};
use crate::formats::schema::Schema;
use crate::formats::typed::{self, Printer, wire};

/// Cheap to make. It holds buffers, so that a run of values allocates nothing.
pub struct Converter {
    conversion: Conversion,
    scratch: Scratch,
    cells: Cells,
}

enum Conversion {
    Copy,
    CheckUtf8,
    CheckJson,
    CheckRanges(Arc<Schema>),
    /// Text or bytes as a typed string or typed bytes.
    Wrap {
        as_text: bool,
    },
    Unwrap {
        as_text: bool,
    },
    JsonToTyped(Arc<Schema>),
    TypedToJson(Printer),
    Retype(Arc<Schema>, Arc<Schema>),
    CsvToJson(Arc<CsvLayout>),
    CsvToTyped(Binding),
    /// Only [`super::CsvWriter`] makes CSV.
    ToCsv,
}

impl Converter {
    pub fn new(from: &Format, to: &Format) -> Self {
        use Format::{Bytes, Csv, Json, Text, Typed};
        let conversion = match (from, to) {
            (Typed(from), Typed(to)) if Arc::ptr_eq(from, to) || from.same_shape(to) => Conversion::Copy,
            (Typed(from), Typed(to)) => Conversion::Retype(from.clone(), to.clone()),
            (Csv(from), Csv(to)) if from == to => Conversion::Copy,
            (_, Csv(_)) => Conversion::ToCsv,
            (Typed(from), Text | Bytes) if **from == Schema::String => Conversion::Unwrap { as_text: true },
            (Typed(from), Bytes) if **from == Schema::Bytes => Conversion::Unwrap { as_text: false },
            (Typed(from), _) => Conversion::TypedToJson(Printer::new(from)),
            (Csv(layout), Typed(to)) => Conversion::CsvToTyped(Binding::new(layout, to)),
            (Csv(layout), Json) => Conversion::CsvToJson(layout.clone()),
            (Text | Bytes, Typed(to)) if **to == Schema::String => Conversion::Wrap { as_text: true },
            (Text | Bytes, Typed(to)) if **to == Schema::Bytes => Conversion::Wrap { as_text: false },
            (_, Typed(to)) => Conversion::JsonToTyped(to.clone()),
            (Text | Bytes, Json) => Conversion::CheckJson,
            (Bytes | Csv(_), Text) => Conversion::CheckUtf8,
            (_, Bytes) | (Text | Json, Text) | (Json, Json) => Conversion::Copy,
        };
        Self { conversion, scratch: Scratch::default(), cells: Cells::default() }
    }

    /// Copies typed values, and rejects those with a decimal or a date that is out of range.
    pub fn for_range_check(schema: &Arc<Schema>) -> Self {
        Self {
            conversion: Conversion::CheckRanges(schema.clone()),
            scratch: Scratch::default(),
            cells: Cells::default(),
        }
    }

    /// Whether values are already what the other format needs. They are then not checked either.
    pub fn is_identity(&self) -> bool {
        matches!(self.conversion, Conversion::Copy)
    }

    /// Appends the converted value. After an error, `out` may end in a part of it.
    #[inline]
    pub fn convert(&mut self, value: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let Self { conversion, scratch, cells } = self;
        match conversion {
            Conversion::JsonToTyped(schema) => to_typed(value, schema, scratch, out)?,
            Conversion::TypedToJson(printer) => printer.print(value, scratch, out)?,
            Conversion::Retype(from, to) => retype(value, from, to, scratch, out)?,
            Conversion::Copy => out.extend_from_slice(value),
            Conversion::CheckUtf8 => check_utf8(value).map(|()| out.extend_from_slice(value))?,
            Conversion::CheckJson => json::copy_checked(value, scratch, out)?,
            Conversion::CheckRanges(schema) => {
                let mut reader = typed::Reader::new(value, scratch);
                reader.checks_ranges = true;
                out.extend_from_slice(reader.skip(schema)?);
                reader.finish()?;
            }
            Conversion::Wrap { as_text: true } => check_utf8(value).map(|()| wire::put_bytes(value, out))?,
            Conversion::Wrap { as_text: false } => wire::put_bytes(value, out),
            Conversion::Unwrap { as_text } => {
                let mut reader = typed::Reader::new(value, scratch);
                out.extend_from_slice(if *as_text { reader.string()? } else { reader.bytes()? });
                reader.finish()?;
            }
            Conversion::CsvToJson(layout) => {
                cells.read(value, layout)?;
                row_to_json(value, cells, layout, out);
            }
            Conversion::CsvToTyped(binding) => {
                cells.read(value, binding.layout())?;
                binding.to_typed(value, cells, scratch, out)?;
            }
            Conversion::ToCsv => return Err(ValueError::new("only a sink can write CSV")),
        }
        Ok(())
    }
}
