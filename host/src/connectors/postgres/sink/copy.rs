//! Writes a large batch of inserts with `COPY`, where that has the same effect as `INSERT`.
//!
//! The bisection of a rejected batch ends in small `INSERT`s, so those decide every row's error.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::SinkExt;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::copy_format::{encode_binary, encode_text};
use super::table::{Table, split_cells};
use crate::connectors::postgres::client::{PostgresError, classify_error, quote_identifier};
use crate::io::retry::ConnectorError;

/// `COPY` takes two more round trips than `INSERT`.
const MIN_COPY_ROWS: usize = 200;

/// `COPY` ignores rules, and fails on most views and under row-level security. The last two conditions are for
/// [`CopyWriter::terminate_stalled_copies`].
const CHECK_COPY_SUPPORT: &str = "SELECT relkind IN ('r', 'p') AND NOT relhasrules AND NOT row_security_active(oid)
        AND current_setting('track_activities')::bool
        AND EXISTS (SELECT FROM pg_proc p WHERE proname = 'pg_terminate_backend' AND has_function_privilege(p.oid, 'EXECUTE'))
    FROM pg_class WHERE oid = to_regclass($1)";

const TERMINATE_COPIES: &str = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE usename = current_user AND state = 'active' AND starts_with(query, $1)
        AND query_start <= clock_timestamp() - make_interval(secs => $2)";

pub struct CopyWriter {
    /// The start of each statement, which identifies the writer in `pg_stat_activity`.
    sql_prefix: String,
    is_enabled: AtomicBool,
}

pub struct CopyStatement {
    sql: String,
    data: Bytes,
}

impl CopyWriter {
    pub async fn open(client: &Client, table: &Table, writer_id: &str) -> Result<Self, ConnectorError> {
        let row = client.query_typed_one(CHECK_COPY_SUPPORT, &[(&table.name, Type::TEXT)]).await;
        let is_supported: bool = row.and_then(|row| row.try_get(0)).map_err(classify_error)?;
        let sql_prefix = format!("/* eddy {} */ COPY", &blake3::hash(writer_id.as_bytes()).to_hex()[..16]);
        Ok(Self { sql_prefix, is_enabled: (is_supported && table.key.is_empty()).into() })
    }

    /// Terminates this writer's `COPY`s that started at least `min_age` ago, to release their locks. PostgreSQL does not
    /// apply `statement_timeout` while it waits for the data of a suspended or disconnected process.
    pub async fn terminate_stalled_copies(&self, client: &Client, min_age: Duration) -> Result<(), ConnectorError> {
        if self.is_enabled.load(Relaxed) {
            let seconds = min_age.as_secs_f64();
            let parameters = [(&self.sql_prefix as _, Type::TEXT), (&seconds as _, Type::FLOAT8)];
            client.execute_typed(TERMINATE_COPIES, &parameters).await.map_err(classify_error)?;
        }
        Ok(())
    }

    /// Returns `None` if `rows` need `INSERT`.
    pub fn build_statement(&self, table: &Table, rows: &[&[u8]]) -> Option<CopyStatement> {
        if rows.len() < MIN_COPY_ROWS || !self.is_enabled.load(Relaxed) {
            return None;
        }
        let mut value_counts = vec![0; table.columns.len()];
        for row in rows {
            for (cell, count) in split_cells(&row[1..]).zip(&mut value_counts) {
                *count += usize::from(cell.is_some());
            }
        }
        let is_copyable = |(index, &value_count): (usize, &usize)| match value_count {
            // `COPY` does not check the domain of an omitted column.
            0 => !table.constrains_absence[index],
            _ if value_count < rows.len() && table.distinguishes_absence[index] => false,
            // The fields in `interval minute` change how `COPY` parses "1", but not how a cast does.
            _ => !table.casts[index].starts_with("interval") || table.casts[index] == table.columns[index].type_name,
        };
        let is_used: Vec<_> = value_counts.iter().map(|&count| count > 0).collect();
        let used_columns = table.columns.iter().zip(&is_used).filter(|(_, is_used)| **is_used);
        let names: Vec<_> = used_columns.map(|(column, _)| quote_identifier(&column.name)).collect();
        if names.is_empty() || !value_counts.iter().enumerate().all(is_copyable) {
            return None;
        }
        let (format, data) = match encode_binary(rows, &is_used, &table.binary_encoders) {
            Some(data) => ("binary", data),
            None => ("text", encode_text(rows, &is_used)),
        };
        let sql = format!("{} {} ({}) FROM STDIN (FORMAT {format})", self.sql_prefix, table.name, names.join(", "));
        Some(CopyStatement { sql, data: data.into() })
    }

    pub async fn execute(&self, client: &Client, statement: CopyStatement) -> Result<(), PostgresError> {
        // The statement is prepared and closed within the transaction, so it works through a transaction pooler.
        let sink = client.copy_in(&statement.sql).await.map_err(|error| match error.into() {
            // The table has changed. The connection is unusable after such an error, so the transaction is retried.
            PostgresError::Data(cause) | PostgresError::Unattributed(cause) => {
                self.is_enabled.store(false, Relaxed);
                PostgresError::Transient(format!("cannot use COPY, so INSERT is used from now on: {cause}"))
            }
            error => error,
        })?;
        let mut sink = std::pin::pin!(sink);
        sink.send(statement.data).await?;
        sink.finish().await?;
        Ok(())
    }
}
