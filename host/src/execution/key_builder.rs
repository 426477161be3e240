//! Builds a key of several fields, or of expressions.

use std::fmt::Display;

use crate::expr::{Arena, Context, RecordMetadata};
use crate::formats::{Converter, Format, Scanner, ValueError};
use crate::functions::call_results::RowCalls;
use crate::plan::{Key, KeyPart};
use crate::record::{MetadataArena, RowMetadata};

pub struct KeyBuilder<'a> {
    key: &'a Key,
    /// Converts a value to the format that the key's expressions read.
    converter: Option<Converter>,
    arena: Arena,
    converted_row: Vec<u8>,
    part_text: Vec<u8>,
    key_bytes: Vec<u8>,
}

#[cold]
pub fn describe_missing_field(field: &dyn Display) -> String {
    format!("the key field `{field}` is missing or null")
}

impl<'a> KeyBuilder<'a> {
    pub fn new(key: &'a Key, format: &Format) -> Self {
        Self {
            key,
            converter: key.get_reader().map(|reader| Converter::new(format, reader.get_format())),
            arena: Arena::new(),
            converted_row: Vec::new(),
            part_text: Vec::new(),
            key_bytes: Vec::new(),
        }
    }

    #[inline]
    pub fn calls_plugin(&self) -> bool {
        !self.key.get_callees().is_empty()
    }

    /// `scanner` has scanned `value`, and its first fields are those of [`Key::list_fields`].
    pub fn build_key(
        &mut self,
        scanner: &Scanner,
        value: &[u8],
        metadata: &RowMetadata,
        cells: &MetadataArena,
        calls: Option<&RowCalls>,
    ) -> Result<&[u8], String> {
        let Self { key, converter, arena, converted_row, part_text, key_bytes } = self;
        let describe_error = |cause: ValueError| format!("the key `{key}`: {cause}");
        let mut inputs = [&[][..]];
        if let Some((reader, converter)) = key.get_reader().zip(converter.as_mut()) {
            arena.reset();
            converted_row.clear();
            converter.convert(value, converted_row).map_err(describe_error)?;
            let get_metadata = || RecordMetadata::from_row(metadata, cells);
            inputs[0] = reader.read_row(converted_row, get_metadata, arena).map_err(describe_error)?;
        }
        let context = match calls {
            Some(calls) => calls.create_context(&inputs, arena),
            None => Context::new(&inputs, arena),
        };
        key_bytes.clear();
        let mut field_indices = 0..;
        for (index, part) in key.get_parts().iter().enumerate() {
            let text = match part {
                KeyPart::Field(field) => {
                    let text = field_indices.next().and_then(|field_index| scanner.field(field_index));
                    text.ok_or_else(|| describe_missing_field(field))?
                }
                KeyPart::Expression { text, expression, .. } => {
                    let value = expression.evaluate_raw(&context).map_err(describe_error)?;
                    if value.is_null() {
                        return Err(format!("the key expression `{text}` is null"));
                    }
                    part_text.clear();
                    value.write_key_text(part_text).map_err(describe_error)?;
                    &part_text[..]
                }
            };
            key.append_part(index, text, key_bytes);
        }
        Ok(key_bytes)
    }
}
