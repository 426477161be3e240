//! Reads the rows that the tables have at one LSN, in the order of their keys.

use std::pin::pin;

use futures_util::TryStreamExt;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::catalog::Table;
use super::change::RowLayout;
use super::offset::{Lsn, Position, Snapshot, StreamPosition, TableCursor};
use super::output::{Cell, Output};
use super::session::Session;
use super::settings::SourceConfig;
use crate::connectors::change_record::Operation;
use crate::connectors::postgres::client::{classify_error, quote_identifier, quote_literal};
use crate::io::retry::ConnectorError;
use crate::record::Micros;

/// A table that was truncated or rewritten after the snapshot began would appear empty. `pg_class` is read as of the
/// snapshot, and the function gives the current file.
const FIND_REWRITTEN_TABLE: &str = "SELECT relname::text FROM pg_class
    WHERE (oid = ANY ($1) OR oid IN (SELECT relid FROM unnest($1) AS root, pg_partition_tree(root)))
        AND relfilenode <> pg_relation_filenode(oid) LIMIT 1";

/// Reads all rows after `start`, and moves the offset to the stream's first position.
pub async fn read_snapshot(
    session: &mut Session,
    config: &SourceConfig,
    start: TableCursor,
    output: &mut Output,
) -> Result<(), ConnectorError> {
    let lsn = begin_snapshot(session).await?;
    let sql = &session.sql;
    let tables = Table::load_all(sql, &config.tables).await?;
    let time = sql.query_typed_one("SELECT (extract(epoch FROM now()) * 1000000)::int8", &[]).await;
    let time = time.map_err(classify_error)?.get(0);
    output.offset.system_id.clone_from(&session.system_id);
    output.offset.snapshots.retain(|snapshot| snapshot.start != start);
    output.offset.snapshots.push(Snapshot { lsn, start: start.clone() });
    for table_index in start.table_index..tables.len() {
        let last_key = if table_index == start.table_index { &start.last_key[..] } else { &[] };
        read_table(sql, &tables, table_index, last_key, time, output).await?;
    }
    output.offset.position = Position::Stream(StreamPosition { lsn: output.offset.get_lsn(), change_count: 0 });
    output.push_batch()?;
    sql.batch_execute("COMMIT").await.map_err(classify_error)
}

/// Begins a transaction on the SQL connection that sees exactly the commits before the returned LSN. Only the creation
/// of a slot gives such a snapshot.
async fn begin_snapshot(Session { sql, replication, tables, .. }: &mut Session) -> Result<Lsn, ConnectorError> {
    let slot_name = format!("eddy_snapshot_{:016x}", fastrand::u64(..));
    let create_slot = format!("CREATE_REPLICATION_SLOT {slot_name} TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT");
    let [_, lsn, snapshot_name] = replication.run_command(&create_slot).await?;
    let table_names = tables.iter().map(Table::format_sql_name).collect::<Vec<_>>().join(", ");
    let begin = format!(
        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT {};
        LOCK TABLE {table_names} IN ACCESS SHARE MODE",
        quote_literal(&snapshot_name)
    );
    sql.batch_execute(&begin).await.map_err(classify_error)?;
    let [] = replication.run_command(&format!("DROP_REPLICATION_SLOT {slot_name}")).await?;
    let table_ids: Vec<_> = tables.iter().map(|table| table.oid).collect();
    match sql.query_typed_opt(FIND_REWRITTEN_TABLE, &[(&table_ids, Type::OID_ARRAY)]).await.map_err(classify_error)? {
        Some(row) => {
            Err(ConnectorError::transient(format!("{} was rewritten as the snapshot began", row.get::<_, &str>(0))))
        }
        None => Ok(Lsn::parse(&lsn)?),
    }
}

async fn read_table(
    sql: &Client,
    tables: &[Table],
    table_index: usize,
    last_key: &[String],
    time: Micros,
    output: &mut Output,
) -> Result<(), ConnectorError> {
    let table = &tables[table_index];
    let key_indices = table.key.iter().map(|column| column.column_index).collect();
    let layout = RowLayout::load(sql, tables, table_index, table.columns.clone(), key_indices).await?;
    let column_names = table.columns.iter().map(|(name, _)| quote_identifier(name)).collect::<Vec<_>>().join(", ");
    let key_columns = table.format_key_columns();
    let filter = match last_key {
        [] => String::new(),
        _ => format!("WHERE ({key_columns}) > ({})", table.format_key_values(last_key)),
    };
    let query = format!("SELECT {column_names} FROM {} {filter} ORDER BY {key_columns}", table.format_sql_name());
    let mut messages = pin!(sql.simple_query_raw(&query).await.map_err(classify_error)?);
    while let Some(message) = messages.try_next().await.map_err(classify_error)? {
        let SimpleQueryMessage::Row(row) = message else { continue };
        let texts =
            (0..row.len()).map(|index| row.try_get(index)).collect::<Result<Vec<_>, _>>().map_err(classify_error)?;
        let last_key = layout.key_indices.iter().map(|&index| texts[index].unwrap_or_default().to_owned()).collect();
        let get_cell = |index: usize| texts[index].map_or(Cell::Null, |text| Cell::Text(text.as_bytes()));
        let position = Position::Snapshot(TableCursor { table_index, last_key });
        output.add_record(&layout, Operation::Snapshot, get_cell, time, position)?;
    }
    Ok(())
}
