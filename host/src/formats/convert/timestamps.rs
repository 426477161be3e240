//! Fills a plugin's timestamp fields with the `time` settings upstream of it.

use crate::formats::error::{Result, ValueError};
use crate::formats::json::Scratch;
use crate::formats::schema::{Field, Schema};
use crate::formats::time_parser::TimeParser;
use crate::formats::timestamp::to_epoch_days;
use crate::formats::typed::wire;
use crate::formats::value::Value;

impl Field {
    /// Appends `value` as postcard, for a field that [has time parsers](Self::has_time_parsers).
    #[inline(never)]
    pub(in crate::formats) fn write_timestamps(&self, value: Value, out: &mut Vec<u8>) -> Result<()> {
        write_timestamps(value, &self.name, &self.schema, &self.time_parsers, out)
    }
}

/// Appends a field whose `schema` is a timestamp or a date, or an option or a list of them.
/// `parsers` has one entry for each distinct `time` table upstream.
fn write_timestamps(
    value: Value,
    name: &str,
    schema: &Schema,
    parsers: &[TimeParser],
    out: &mut Vec<u8>,
) -> Result<()> {
    match schema {
        Schema::Option(_) if value.is_null() || value.is_empty_cell(false) => out.push(0),
        Schema::Option(inner) => {
            out.push(1);
            write_timestamps(value, name, inner, parsers, out)?;
        }
        Schema::List(item_schema) => {
            let (count_offset, mut item_count) = (wire::reserve_count(out), 0);
            value.for_each_item(|item| {
                item_count += 1;
                write_timestamps(item, name, item_schema, parsers, out)
            })?;
            wire::set_count(out, count_offset, item_count);
        }
        _ => {
            let (mut scratch, mut buffer) = (Scratch::default(), Vec::new());
            let mut result = Err(None);
            for parser in parsers {
                let parsed = match schema {
                    Schema::Date => (value.get_text(&mut scratch, &mut buffer))
                        .and_then(|text| parser.parse_date(text.trim_ascii(), name))
                        .map(|date| to_epoch_days(date).into()),
                    _ => value.read_timestamp(name, parser, &mut scratch, &mut buffer),
                };
                result = match (result, parsed) {
                    (Ok(first), Ok(second)) if first != second => {
                        return Err(ValueError::new(
                            "the step's inputs differ in `time.zone` or `time.format`, and this time depends on \
                             them; give each input a convert step of its own",
                        ));
                    }
                    (Ok(micros), _) | (_, Ok(micros)) => Ok(micros),
                    (Err(_), Err(error)) => Err(Some(error)),
                };
            }
            let to_error =
                |error: Option<_>| error.unwrap_or_else(|| value.describe_mismatch(&schema.describe_expected()));
            wire::put_signed(result.map_err(to_error)?, out);
        }
    }
    Ok(())
}
