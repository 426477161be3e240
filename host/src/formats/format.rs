//! The encodings that a record's value can have inside a job.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::csv::CsvLayout;
use super::schema::Schema;

/// The encoding of a value. Checkpoints and logs store it in postcard, so variants keep their order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Format {
    Bytes,
    /// Valid UTF-8, once past its source or plugin.
    Text,
    /// One valid JSON value with no raw line break, once past its source or plugin.
    Json,
    /// One row, as it stood in its file.
    Csv(Arc<CsvLayout>),
    /// Postcard. A plugin wrote it, so it may be malformed.
    Typed(Arc<Schema>),
}

impl Format {
    /// Equality that avoids a structural comparison in the usual case.
    #[inline]
    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Typed(a), Self::Typed(b)) if Arc::ptr_eq(a, b) => true,
            (Self::Csv(a), Self::Csv(b)) if Arc::ptr_eq(a, b) => true,
            _ => self == other,
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bytes => f.write_str("bytes"),
            Self::Text => f.write_str("text"),
            Self::Json => f.write_str("JSON"),
            Self::Csv(_) => f.write_str("CSV"),
            Self::Typed(schema) => schema.fmt(f),
        }
    }
}
