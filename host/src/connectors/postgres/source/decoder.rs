//! Turns the messages of the `pgoutput` plugin into changes.

use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use pg_walstream::{ColumnInfo, LogicalReplicationMessage as Message, LogicalReplicationParser, TupleData};
use tokio_postgres::Client;

use super::catalog::Table;
use super::change::{Change, RowLayout};
use super::offset::{Lsn, StreamPosition};
use super::replication::POSTGRES_EPOCH;
use crate::connectors::change_record::Operation;
use crate::io::retry::ConnectorError;
use crate::record::Micros;

const REPLICA_IDENTITY_FULL: u8 = b'f';

pub struct Decoder<'a> {
    sql: &'a Client,
    tables: &'a [Table],
    parser: LogicalReplicationParser,
    /// By relation id. A publication may have other tables, which have no entry.
    layouts: foldhash::HashMap<u32, Arc<RowLayout>>,
    transaction: Option<Transaction>,
    /// The position after all decoded changes. The server resends a transaction from its beginning, and the changes up
    /// to this position are dropped.
    pub position: StreamPosition,
    pub changes: Vec<Change>,
}

struct Transaction {
    id: u32,
    commit_time: Micros,
    position: StreamPosition,
}

impl<'a> Decoder<'a> {
    pub fn new(sql: &'a Client, tables: &'a [Table], position: StreamPosition) -> Self {
        let (parser, layouts) = (LogicalReplicationParser::with_protocol_version(1), Default::default());
        Self { sql, tables, parser, layouts, transaction: None, position, changes: Vec::new() }
    }

    /// Records that the server has sent all commits before `lsn`.
    pub fn advance_to(&mut self, lsn: Lsn) {
        if self.transaction.is_none() {
            self.position = self.position.max(StreamPosition { lsn, change_count: 0 });
        }
    }

    /// Whether it has decoded all commits before `lsn`, and no part of a later transaction.
    pub fn has_reached(&self, lsn: Lsn) -> bool {
        self.transaction.is_none() && self.position.lsn >= lsn
    }

    pub async fn decode_message(&mut self, data: Bytes) -> Result<(), ConnectorError> {
        let parsed = self.parser.parse_wal_message_bytes(data);
        match parsed
            .map_err(|error| anyhow!("invalid replication message after {}: {error}", self.position.lsn))?
            .message
        {
            Message::Begin { final_lsn, timestamp, xid } => {
                let position = StreamPosition { lsn: Lsn(final_lsn), change_count: 0 };
                let commit_time = timestamp.saturating_add(POSTGRES_EPOCH);
                self.transaction = Some(Transaction { id: xid, commit_time, position });
            }
            Message::Commit { end_lsn, .. } => {
                self.transaction = None;
                self.advance_to(Lsn(end_lsn));
            }
            Message::Relation { relation_id, namespace, relation_name, replica_identity, columns } => {
                // The table may have been renamed, or dropped and created again.
                let is_same_table = |table: &Table| {
                    table.oid == relation_id || (&*table.schema, &*table.name) == (&*namespace, &*relation_name)
                };
                let Some(table_index) = self.tables.iter().position(is_same_table) else {
                    self.layouts.remove(&relation_id);
                    return Ok(());
                };
                let key_indices = find_key_indices(&self.tables[table_index], &columns, replica_identity)?;
                let columns = columns.iter().map(|column| (column.name.to_string(), column.type_id)).collect();
                let layout = RowLayout::load(self.sql, self.tables, table_index, columns, key_indices).await?;
                self.layouts.insert(relation_id, Arc::new(layout));
            }
            Message::Insert { relation_id, tuple } => self.add_change(relation_id, Operation::Insert, tuple)?,
            Message::Update { relation_id, old_tuple, new_tuple, .. } => {
                self.add_update(relation_id, old_tuple, new_tuple)?
            }
            Message::Delete { relation_id, old_tuple, .. } => {
                self.add_change(relation_id, Operation::Delete, old_tuple)?
            }
            Message::Truncate { relation_ids, .. } => {
                for relation_id in relation_ids {
                    self.add_change(relation_id, Operation::Truncate, TupleData::new(Vec::new()))?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// The old row has only the key, unless the replica identity is full. A changed key is a deletion and an insertion.
    fn add_update(
        &mut self,
        relation_id: u32,
        old_row: Option<TupleData>,
        mut new_row: TupleData,
    ) -> anyhow::Result<()> {
        if let Some((old_row, layout)) = old_row.zip(self.layouts.get(&relation_id)) {
            for (new, old) in new_row.columns.iter_mut().zip(&old_row.columns) {
                if new.is_unchanged() && old.is_text() {
                    *new = old.clone();
                }
            }
            let has_changed = |&index: &usize| {
                let [old, new] = [&old_row, &new_row].map(|row| row.get_column(index).map(|column| column.as_bytes()));
                old != new
            };
            if layout.key_indices.iter().any(has_changed) {
                self.add_change(relation_id, Operation::Delete, old_row)?;
                return self.add_change(relation_id, Operation::Insert, new_row);
            }
        }
        self.add_change(relation_id, Operation::Update, new_row)
    }

    fn add_change(&mut self, relation_id: u32, operation: Operation, row: TupleData) -> anyhow::Result<()> {
        let Some(layout) = self.layouts.get(&relation_id) else { return Ok(()) };
        let transaction = self.transaction.as_mut().context("the server sent a change outside a transaction")?;
        transaction.position.change_count += 1;
        let Transaction { id: transaction_id, commit_time, position } = *transaction;
        let has_key = layout.key_indices.iter().all(|&index| row.get_column(index).is_some_and(|part| part.is_text()));
        ensure!(
            operation == Operation::Truncate || has_key && row.column_count() == layout.columns.len(),
            "a change to {} at {} lacks its primary key or a column",
            self.tables[layout.table_index].format_name(),
            position.lsn
        );
        if position > self.position {
            self.position = position;
            self.changes.push(Change { layout: layout.clone(), operation, row, transaction_id, commit_time, position });
        }
        Ok(())
    }
}

/// Finds the primary key among the `columns` that `table` has at a point of the stream.
fn find_key_indices(table: &Table, columns: &[ColumnInfo], replica_identity: u8) -> anyhow::Result<Vec<usize>> {
    let find_index = |catalog_index: usize| {
        // A renamed column keeps its index.
        columns.iter().position(|column| *column.name == table.columns[catalog_index].0).unwrap_or(catalog_index)
    };
    let indices: Vec<_> = table.key.iter().map(|column| find_index(column.column_index)).collect();
    let identity_column_count = columns.iter().filter(|column| column.is_key()).count();
    ensure!(
        indices.iter().all(|&index| columns.get(index).is_some_and(ColumnInfo::is_key))
            && (replica_identity == REPLICA_IDENTITY_FULL || identity_column_count == indices.len()),
        "the primary key or the replica identity of {} has changed. --fresh takes a new snapshot",
        table.format_name()
    );
    Ok(indices)
}
