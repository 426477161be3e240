//! The source offset. Checkpoints store these types in postcard, so the order of fields and variants is fixed.

use std::fmt;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use tokio_postgres::types::PgLsn;

use crate::record::Micros;

/// A log sequence number: a byte position in the write-ahead log.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Lsn(pub u64);

impl Lsn {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        Ok(Self(text.parse::<PgLsn>().ok().with_context(|| format!("expected an LSN, found {text:?}"))?.into()))
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        PgLsn::from(self.0).fmt(formatter)
    }
}

/// A position in the tables, which are read one after another in the order of their primary keys.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TableCursor {
    pub table_index: usize,
    /// The key of the last row that was read, in PostgreSQL's text format. Empty before the table's first row.
    pub last_key: Vec<String>,
}

/// A position in the stream of changes. Transactions are in the order of their commits.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StreamPosition {
    /// All transactions whose commit records begin before it have been read.
    pub lsn: Lsn,
    /// How many changes have been read of the transaction whose commit record begins at `lsn`.
    pub change_count: u64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Position {
    Snapshot(TableCursor),
    Stream(StreamPosition),
}

impl Default for Position {
    fn default() -> Self {
        Self::Snapshot(TableCursor::default())
    }
}

/// A snapshot that gave the rows from `start` to the start of the next one.
#[derive(Clone, Serialize, Deserialize)]
pub struct Snapshot {
    /// It has exactly the transactions whose commit records begin before this.
    pub lsn: Lsn,
    pub start: TableCursor,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Offset {
    /// Identifies the database cluster. Its physical replicas have the same.
    pub system_id: String,
    pub slot_name: String,
    /// Ascending in both fields. There are several if the first was interrupted.
    pub snapshots: Vec<Snapshot>,
    pub position: Position,
    pub record_count: u64,
    /// The time of the last record. No later record has an earlier one.
    pub time: Micros,
}

impl Offset {
    pub fn decode(source_offset: Option<&[u8]>) -> anyhow::Result<Self> {
        let offset = source_offset.map(postcard::from_bytes).transpose();
        Ok(offset.context("the checkpoint has an invalid PostgreSQL source offset")?.unwrap_or_default())
    }

    /// Whether nothing has been read, so that any slot will do.
    pub fn is_initial(&self) -> bool {
        self.snapshots.is_empty()
    }

    /// The position from which the slot must still have the changes.
    pub fn get_lsn(&self) -> Lsn {
        match &self.position {
            Position::Snapshot(_) => self.snapshots.first().map_or(Lsn(0), |snapshot| snapshot.lsn),
            Position::Stream(position) => position.lsn,
        }
    }
}
