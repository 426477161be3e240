//! The layout of a table's rows, and a change to one.

use std::sync::Arc;

use pg_walstream::{ColumnData, TupleData};
use tokio_postgres::Client;

use super::catalog::{Table, resolve_types};
use super::json::ColumnType;
use super::offset::StreamPosition;
use crate::connectors::change_record::Operation;
use crate::formats::write_json_string;
use crate::io::retry::ConnectorError;
use crate::record::Micros;

/// The columns that a table has in a snapshot, or at a point of the stream.
pub struct RowLayout {
    /// The index in the source's tables.
    pub table_index: usize,
    pub columns: Vec<RowColumn>,
    /// The indices of the primary key's columns.
    pub key_indices: Vec<usize>,
    /// The encoded headers of a record, for each of [`Operation::ALL`].
    headers: [Vec<u8>; Operation::ALL.len()],
}

pub struct RowColumn {
    pub name: String,
    /// The name in JSON, with a colon.
    pub json_prefix: Vec<u8>,
    pub column_type: ColumnType,
}

impl RowLayout {
    /// `columns` has each column's name and type.
    pub async fn load(
        client: &Client,
        tables: &[Table],
        table_index: usize,
        columns: Vec<(String, u32)>,
        key_indices: Vec<usize>,
    ) -> Result<Self, ConnectorError> {
        let (names, type_ids): (Vec<_>, _) = columns.into_iter().unzip();
        let create_column = |(name, column_type): (String, _)| {
            let mut json_prefix = Vec::new();
            write_json_string(name.as_bytes(), &mut json_prefix);
            json_prefix.push(b':');
            RowColumn { name, json_prefix, column_type }
        };
        let columns = names.into_iter().zip(resolve_types(client, type_ids).await?).map(create_column).collect();
        let table_name = tables[table_index].format_name();
        let headers =
            Operation::ALL.map(|operation| crate::record::pack(&operation.list_headers(&table_name).as_slice()));
        Ok(Self { table_index, columns, key_indices, headers })
    }

    pub fn get_headers(&self, operation: Operation) -> &[u8] {
        &self.headers[operation as usize]
    }
}

pub struct Change {
    pub layout: Arc<RowLayout>,
    pub operation: Operation,
    /// One for each column of `layout`: the new row, or the old key of a deletion. Empty for a truncation.
    pub row: TupleData,
    pub transaction_id: u32,
    pub commit_time: Micros,
    /// The position after this change.
    pub position: StreamPosition,
}

impl Change {
    /// The primary key, in PostgreSQL's text format.
    pub fn get_key(&self) -> Vec<String> {
        let parts = self.layout.key_indices.iter().filter_map(|&index| self.row.get_column(index));
        parts.map(|part| String::from_utf8_lossy(part.as_bytes()).into_owned()).collect()
    }

    /// Whether the log omits a value of the new row.
    pub fn is_incomplete(&self) -> bool {
        self.operation != Operation::Delete && self.row.columns.iter().any(ColumnData::is_unchanged)
    }
}
