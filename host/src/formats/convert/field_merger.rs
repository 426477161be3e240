//! Merges the fields of a function's output into the record that caused it.

use std::ops::Range;

use super::converter::Converter;
use crate::formats::error::{Result, ValueError};
use crate::formats::format::Format;
use crate::formats::json::{self, Scratch, write_json_string};
use crate::formats::schema::Struct;
use crate::formats::short::{append, same_bytes};
use crate::formats::typed::{self, print};

/// Writes a JSON object. An output field replaces the record's field of the same name in its position, and the other
/// output fields follow the record's, in their declared order. The record's remaining fields keep their text.
#[derive(Default)]
pub struct FieldMerger {
    /// From the format of the last record to JSON.
    converter: Option<(Format, Converter)>,
    converted_record: Vec<u8>,
    /// The output's members, as in `,"name":value`.
    members: Vec<u8>,
    /// For each output field, its range in `members`. It is empty once the member has been written.
    member_ranges: Vec<Range<usize>>,
    scratch: Scratch,
}

impl FieldMerger {
    /// Appends the merged object. `output` is postcard of `output_type`. After an error, `out` may end in a part of it.
    pub fn merge_fields(
        &mut self,
        record: Option<(&Format, &[u8])>,
        output_type: &Struct,
        output: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<()> {
        self.print_members(output_type, output)?;
        let start = out.len();
        if let Some((format, record)) = record {
            self.copy_record_members(format, record, output_type, out)?;
        }
        self.member_ranges.drain(..).for_each(|range| append(&self.members[range], out));
        // Each member was written after a comma.
        match out.get_mut(start) {
            Some(first_comma) => *first_comma = b'{',
            None => out.push(b'{'),
        }
        out.push(b'}');
        Ok(())
    }

    fn print_members(&mut self, output_type: &Struct, output: &[u8]) -> Result<()> {
        let Self { members, member_ranges, scratch, .. } = self;
        members.clear();
        member_ranges.clear();
        let mut reader = typed::Reader::new(output, scratch);
        for field in &output_type.fields {
            let start = members.len();
            members.push(b',');
            write_json_string(field.name.as_bytes(), members);
            members.push(b':');
            print(&mut reader, &field.schema, members).map_err(|error| error.in_field(&field.name))?;
            member_ranges.push(start..members.len());
        }
        reader.finish()
    }

    fn copy_record_members(
        &mut self,
        format: &Format,
        record: &[u8],
        output_type: &Struct,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let Self { converter, converted_record, members, member_ranges, scratch } = self;
        let record = if matches!(format, Format::Json) {
            record
        } else {
            converter.take_if(|(last_format, _)| !last_format.is_same(format));
            let (_, converter) =
                converter.get_or_insert_with(|| (format.clone(), Converter::new(format, &Format::Json)));
            converted_record.clear();
            converter.convert(record, converted_record)?;
            converted_record
        };
        let mut reader = json::Reader::new(record, scratch)?;
        if reader.peek() != b'{' {
            return Err(ValueError::expected("an object", record));
        }
        let mut has_next = reader.open(b'}')?;
        while has_next {
            let (start, name) = (reader.get_offset(), reader.name()?);
            reader.skip()?;
            match output_type.fields.iter().position(|field| same_bytes(field.name.as_bytes(), &name)) {
                Some(index) => append(&members[std::mem::take(&mut member_ranges[index])], out),
                None => {
                    out.push(b',');
                    append(reader.get_text_since(start), out);
                }
            }
            has_next = reader.more(b'}')?;
        }
        reader.finish()
    }
}
