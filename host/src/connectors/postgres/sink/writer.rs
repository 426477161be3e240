//! The sink's writer. A send is one transaction, in which savepoints isolate the rows that the database rejects.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Context;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio_postgres::Client;

use super::copy::CopyWriter;
use super::progress::ProgressTable;
use super::settings::SinkConfig;
use super::statement::Insert;
use super::table::Table;
use crate::connectors::api::context::ConnectorContext;
use crate::connectors::api::sink::delivery::retry_at_startup;
use crate::connectors::api::sink::rejection::{RejectionBisector, RejectionLimiter};
use crate::connectors::api::sink::{Encoder, Rejection, SinkWriter, WriteBatch, WriteResult};
use crate::connectors::postgres::client::{PostgresClient, PostgresError, SERVICE, classify_error};
use crate::formats::{Format, Schema};
use crate::io::retry::ConnectorError;
use crate::record::pack;

#[derive(Serialize, Deserialize)]
pub struct Committable {
    /// The key of its row in the progress table.
    pub writer: String,
    /// The number of the last batch that the progress row is known to include.
    pub batch_number: u64,
}

pub struct PostgresWriter {
    sink: SinkConfig,
    client: PostgresClient,
    table: Table,
    copy_writer: CopyWriter,
    /// The last send did not succeed, so a stalled `COPY` may hold a lock.
    has_failed_send: AtomicBool,
    /// Only for exactly once.
    progress: Option<ProgressTable>,
    committed_batch_at_open: u64,
    /// The last batch that the database has acknowledged, and the last that no restart will send again.
    acknowledged_batch: AtomicU64,
    checkpointed_batch: AtomicU64,
    rejection_limiter: RejectionLimiter,
}

impl PostgresWriter {
    pub fn open(
        sink: &SinkConfig,
        committable: Committable,
        row_types: &[Arc<Schema>],
        context: &ConnectorContext,
    ) -> anyhow::Result<Self> {
        let client = sink.service.open(context)?;
        let prepare = async |connection: &Client| {
            let table = Table::load(connection, &sink.settings).await?;
            sink.mapping.check_types(row_types, &table.columns, &table.name)?;
            let copy_writer = CopyWriter::open(connection, &table, &committable.writer).await?;
            copy_writer.terminate_stalled_copies(connection, Duration::ZERO).await?;
            validate_insert(connection, &table, row_types).await?;
            if !sink.delivery.is_exactly_once() {
                return Ok((table, copy_writer, None, 0));
            }
            let name =
                sink.settings.progress_table.clone().unwrap_or_else(|| format!("{}.eddy_progress", table.schema));
            let (writer, job) = (committable.writer.clone(), context.job.clone());
            let progress = ProgressTable {
                table: ProgressTable::create_if_missing(connection, &name).await?,
                writer,
                job,
                sink: sink.node.clone(),
            };
            let (committed_batch, _) = progress.lock_row(connection, committable.batch_number).await?;
            Ok((table, copy_writer, Some(progress), committed_batch))
        };
        let opened =
            retry_at_startup(context, async || sink.pool.run_transaction(&client, &sink.delivery, &prepare).await);
        let (table, copy_writer, progress, committed_batch_at_open) =
            opened.with_context(|| format!("cannot open the table {}", sink.settings.table))?;
        let (acknowledged_batch, checkpointed_batch) =
            (committable.batch_number.into(), committable.batch_number.into());
        Ok(Self {
            sink: sink.clone(),
            client,
            table,
            copy_writer,
            has_failed_send: false.into(),
            progress,
            committed_batch_at_open,
            acknowledged_batch,
            checkpointed_batch,
            rejection_limiter: RejectionLimiter::new(&sink.delivery),
        })
    }

    async fn write_once(
        &self,
        connection: &Client,
        write_batches: &[Arc<WriteBatch>],
    ) -> Result<Vec<Rejection>, ConnectorError> {
        if self.has_failed_send.swap(true, Relaxed) {
            let timeout = self.sink.delivery.timeout.0;
            self.run_with_timeout(self.copy_writer.terminate_stalled_copies(connection, timeout)).await?;
        }
        let Some(progress) = &self.progress else { return self.write(connection, write_batches).await };
        let (committed_batch, mut rejected) =
            self.run_with_timeout(progress.lock_row(connection, self.acknowledged_batch.load(Relaxed))).await?;
        let new = &write_batches[write_batches.partition_point(|write_batch| write_batch.number <= committed_batch)..];
        if let Some(last) = new.last() {
            rejected.retain(|rejection| rejection.write_batch > self.checkpointed_batch.load(Relaxed));
            rejected.extend(self.write(connection, new).await?);
            self.run_with_timeout(progress.advance_row(connection, last.number, &rejected)).await?;
        }
        rejected
            .retain(|rejection| write_batches.iter().any(|write_batch| write_batch.number == rejection.write_batch));
        Ok(rejected)
    }

    async fn write(
        &self,
        connection: &Client,
        write_batches: &[Arc<WriteBatch>],
    ) -> Result<Vec<Rejection>, ConnectorError> {
        let mut rejected = Vec::new();
        for write_batch in write_batches {
            let mut bisector = RejectionBisector::new(write_batch);
            while let Some(rows) = bisector.get_next_range() {
                let rows: Vec<_> = rows.map(|row| write_batch.rows.get(row)).collect();
                bisector.record_result(
                    self.run_with_timeout(self.write_atomically(connection, &rows)).await?,
                    &self.rejection_limiter,
                )?;
            }
            rejected.append(&mut bisector.rejected);
        }
        self.rejection_limiter.check_write()?;
        Ok(rejected)
    }

    /// Writes all of `rows` or none. The inner error is their rejection.
    async fn write_atomically(
        &self,
        connection: &Client,
        rows: &[&[u8]],
    ) -> Result<Result<(), String>, ConnectorError> {
        connection.batch_execute("SAVEPOINT part").await.map_err(classify_error)?;
        let result = match self.copy_writer.build_statement(&self.table, rows) {
            Some(statement) => self.copy_writer.execute(connection, statement).await,
            None => execute_inserts(connection, Insert::for_rows(&self.table, rows.iter().copied())).await,
        };
        match result {
            Ok(()) => connection.batch_execute("RELEASE part").await.map(Ok).map_err(classify_error),
            Err(PostgresError::Data(cause) | PostgresError::Unattributed(cause)) => {
                connection.batch_execute("ROLLBACK TO part; RELEASE part").await.map_err(classify_error)?;
                Ok(Err(format!("PostgreSQL rejected the row: {cause}")))
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn run_with_timeout<T>(
        &self,
        call: impl Future<Output = Result<T, ConnectorError>>,
    ) -> Result<T, ConnectorError> {
        self.sink.delivery.run_with_timeout(SERVICE, call).await?
    }
}

/// Runs within the savepoint `part`. An error that also occurs with no rows is not a rejection.
async fn execute_inserts(connection: &Client, inserts: Vec<Insert<'_>>) -> Result<(), PostgresError> {
    for insert in inserts {
        let result = insert.execute(connection).await.map_err(PostgresError::from);
        if let Err(PostgresError::Unattributed(_)) = result {
            connection.batch_execute("ROLLBACK TO part").await?;
            insert.execute_without_rows(connection).await.map_err(|error| match error.into() {
                PostgresError::Data(cause) | PostgresError::Unattributed(cause) => PostgresError::Fatal(cause),
                error => error,
            })?;
        }
        result?;
    }
    Ok(())
}

/// Detects a missing privilege, or an upsert's missing index, before any row is read.
async fn validate_insert(connection: &Client, table: &Table, row_types: &[Arc<Schema>]) -> Result<(), ConnectorError> {
    let fields = row_types.iter().flat_map(|row| if let Schema::Struct(row) = &**row { &row.fields[..] } else { &[] });
    let columns = fields.filter_map(|field| table.columns.find(&field.name)).chain(table.key.iter().copied());
    connection.batch_execute("SAVEPOINT trial").await.map_err(classify_error)?;
    Insert::without_rows(table, columns).execute(connection).await.map_err(classify_error)?;
    // A trigger may have run for the statement.
    connection.batch_execute("ROLLBACK TO trial").await.map_err(classify_error)
}

impl SinkWriter for PostgresWriter {
    fn reconcile_checkpoint(&self, last_batch_number: u64) -> anyhow::Result<Option<Vec<u8>>> {
        let Some(progress) = &self.progress else { return Ok(None) };
        progress.check_not_ahead(self.committed_batch_at_open, last_batch_number).map(|()| None)
    }

    fn encoder(&self, format: &Format) -> Encoder<'_> {
        self.sink.mapping.build_encoder(
            format,
            &self.table.columns,
            &self.table.key,
            |record, change_type, reader, out| self.table.encode(record, change_type, reader, out),
        )
    }

    fn send<'a>(&'a self, write_batches: &'a [Arc<WriteBatch>]) -> BoxFuture<'a, Result<WriteResult, ConnectorError>> {
        Box::pin(async move {
            let write = async |connection: &Client| self.write_once(connection, write_batches).await;
            let rejected = self.sink.pool.run_transaction(&self.client, &self.sink.delivery, write).await?;
            self.has_failed_send.store(false, Relaxed);
            let committable = self.progress.as_ref().zip(write_batches.last()).map(|(progress, last)| {
                self.acknowledged_batch.store(last.number, Relaxed);
                pack(&Committable { writer: progress.writer.clone(), batch_number: last.number })
            });
            Ok(WriteResult { committable, rejected })
        })
    }

    fn commit<'a>(&'a self, committable: &'a [u8]) -> BoxFuture<'a, Result<(), ConnectorError>> {
        Box::pin(async move {
            let committable: Committable = postcard::from_bytes(committable).map_err(anyhow::Error::from)?;
            self.checkpointed_batch.store(committable.batch_number, Relaxed);
            Ok(())
        })
    }
}
