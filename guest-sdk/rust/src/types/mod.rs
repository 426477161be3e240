//! The values that plugins see, apart from their own.

mod bytes;
mod date;
mod decimal;
mod headers;
mod json;
mod time;

pub use bytes::Bytes;
pub use date::Date;
pub use decimal::Decimal;
pub use headers::Headers;
pub use json::Json;
pub(crate) use json::parse_json;
pub use time::{Timestamp, Window};

/// A record that may have no value, as on a compacted Kafka topic. It serves as an input and as an output.
/// A tombstone is an error for a function whose input is not an `Entry`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry<T> {
    Value(T),
    Tombstone,
}
