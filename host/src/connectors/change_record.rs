//! What the records of a database's changes have in common, whether they come from PostgreSQL or from Debezium. The
//! value is the new row, the key is its primary key, and a deletion is a tombstone.

use crate::formats::{Value, ValueError, ValueReader};
use crate::record::append_key_part;

/// A larger row is an error record. Its JSON may have six times the size, which must fit in a batch.
pub const MAX_ROW_BYTES: usize = 64 << 20;

/// The value of the header `op`.
#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Snapshot,
    Insert,
    Update,
    Delete,
    Truncate,
}

impl Operation {
    /// In the order of their discriminants.
    pub const ALL: [Self; 5] = [Self::Snapshot, Self::Insert, Self::Update, Self::Delete, Self::Truncate];

    /// Returns the headers of a change to the table `table_name`, which includes its schema.
    pub fn list_headers(self, table_name: &str) -> [(&'static str, &[u8]); 2] {
        let name = match self {
            Self::Snapshot => "snapshot",
            Self::Insert => "insert",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Truncate => "truncate",
        };
        [("table", table_name.as_bytes()), ("op", name.as_bytes())]
    }
}

/// The cause of a truncation's error record.
pub fn describe_truncation(table_name: &str) -> String {
    format!(
        "the table {table_name} was truncated, and the log has no keys from which to make tombstones; empty any copy of \
         it, and wire the source's `errors` port to continue"
    )
}

/// Appends a column's value to a key, which then equals the key that the `key` setting takes from those columns.
pub fn append_json_key_part(
    index: usize,
    part_count: usize,
    json: &[u8],
    value_reader: &mut ValueReader,
    key: &mut Vec<u8>,
) -> Result<(), ValueError> {
    value_reader.read_any_as_text(Value::from_json(json)).map(|text| append_key_part(index, part_count, text, key))
}
