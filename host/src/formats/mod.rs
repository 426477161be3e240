//! Values: their formats and types, and conversions between them. Everything here works on one value at a time.

mod checks;
mod collection;
mod column_name;
mod compatibility;
mod convert;
mod csv;
mod decimal;
pub mod descriptor;
pub mod display;
mod error;
mod format;
pub mod framing;
mod json;
mod migrate;
mod ordered_key;
#[cfg(feature = "parquet")]
pub mod parquet;
mod path;
mod random_access;
pub mod registry;
mod scalar;
mod scan;
mod schema;
#[cfg(feature = "kafka")]
pub mod schema_registry;
mod schema_validation;
mod short;
mod simd;
#[cfg(test)]
mod tests;
mod time_format;
mod time_parser;
mod timestamp;
mod typed;
mod value;
mod value_reader;

pub use checks::check_utf8;
pub use collection::{CollectionKind, CollectionType};
pub use column_name::is_same_column_name;
pub use compatibility::{check_fit, check_upgrade};
pub use convert::{Converter, CsvWriter, FieldMerger, columns_of, csv_header};
pub use csv::{Cells, CsvLayout, DecimalMark};
pub use decimal::{Decimal, DecimalType, NormalizedNumber};
pub use error::{ValueError, excerpt};
pub use format::Format;
pub use json::{
    MAX_JSON_DEPTH, Number as JsonNumber, copy_on_one_line, is_plain as is_plain_json_string, write_json_string,
};
pub use migrate::{find_removed_fields, find_unknown_fields, rename_fields};
pub use ordered_key::{decode_key, is_key_compatible, is_key_type};
pub use path::FieldPath;
pub use random_access::RandomAccessFile;
pub use scalar::{Scalar, ScalarType, TimeContext};
pub use scan::Scanner;
pub use schema::{Enum, Field, Schema, Struct, Variant};
pub use short::{append, append_from, read_words, same_bytes};
pub use time_format::TimeFormat;
pub use time_parser::TimeParser;
pub use timestamp::{format_timestamp, parse_timestamp, to_epoch_days, to_utc_datetime, write as write_timestamp};
pub use typed::wire::{put_bytes, put_serialized, put_signed, put_unscaled, put_varint};
pub use typed::{FieldCursor, TypedField, list_untyped_entries, take_untyped_field};
pub use value::{RecordDecoder, Value, ValueKind};
pub use value_reader::ValueReader;
