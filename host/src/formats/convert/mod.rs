//! Conversions between JSON, CSV and plugins' types.

mod converter;
mod csv_writer;
mod field_merger;
mod from_csv;
mod json_to_typed;
mod retype;
mod timestamps;

pub use self::converter::Converter;
pub use self::csv_writer::{CsvWriter, columns_of, csv_header};
pub use self::field_merger::FieldMerger;
pub(super) use self::from_csv::{Binding, put_cell};
pub(super) use self::json_to_typed::{fill_missing, read_struct, to_typed};
