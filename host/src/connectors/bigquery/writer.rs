//! The sink's writer: its stream, its committables, and the table's schema as columns are added.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use futures_util::future::BoxFuture;
use googleapis_tonic_google_cloud_bigquery_storage_v1::google::cloud::bigquery::storage::v1::TableSchema;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tonic::{Code, Status};

use super::append::{Append, Stream};
use super::client::{Client, call_at_startup, classify_write_error, describe_status, is_schema_mismatch};
use super::layout::{Layout, RowWriter};
use super::settings::SinkConfig;
use super::upsert::{Epochs, encode_pseudocolumns};
use crate::connectors::api::context::ConnectorContext;
use crate::connectors::api::sink::rejection::RejectionLimiter;
use crate::connectors::api::sink::{Encoder, Rejection, SinkWriter, WriteBatch, WriteResult};
use crate::connectors::table::value::ChangeType;
use crate::formats::Format;
use crate::io::retry::ConnectorError;
use crate::record::pack;

/// The minimum interval between the schema requests that unknown fields trigger.
const SCHEMA_INTERVAL: Duration = Duration::from_secs(5);
/// How long the service may reject a column that it has announced. After that, the column has been dropped.
const SCHEMA_MISMATCH_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(PartialEq, Serialize, Deserialize)]
struct Committable {
    stream: String,
    row_count: i64,
}

struct SendState {
    stream: Stream,
    /// The appends of a send that is to be retried.
    appends: Vec<Append>,
    /// The stream's length before them.
    start_length: Option<i64>,
    /// When the service first rejected their descriptor.
    schema_mismatch_at: Option<Instant>,
}

pub struct BigQueryWriter {
    sink: SinkConfig,
    client: Arc<Client>,
    io: tokio::runtime::Handle,
    layout: Arc<Mutex<Arc<Layout>>>,
    schema_requested_at: Mutex<Option<Instant>>,
    send_state: tokio::sync::Mutex<SendState>,
    flushed: Mutex<Committable>,
    rejection_limiter: RejectionLimiter,
    /// Only with `upsert`, where it is the whole committable.
    epochs: Option<Mutex<Epochs>>,
}

impl BigQueryWriter {
    pub fn open(sink: &SinkConfig, committable: &[u8], context: &ConnectorContext) -> anyhow::Result<Self> {
        let (client, table) = (Client::new(sink, context)?, sink.table.format_resource_name());
        let default_stream = format!("{table}/streams/_default");
        let mut write_stream = None;
        let is_buffered = sink.delivery.is_exactly_once() && !sink.is_upsert();
        if !is_buffered {
            write_stream = Some(call_at_startup(context, async || client.get_stream(&default_stream).await)?);
        }
        // Emulators return the schema only with a new stream.
        let write_stream = match write_stream.filter(|write_stream| write_stream.table_schema.is_some()) {
            Some(write_stream) => write_stream,
            None => call_at_startup(context, async || client.create_stream(&table).await)?,
        };
        let fields = write_stream.table_schema.context("BigQuery returned no table schema")?.fields;
        let stream = match is_buffered {
            true => Stream::new(write_stream.name, Some(0)),
            false => Stream::new(default_stream, None),
        };
        let epochs = sink.is_upsert().then(|| postcard::from_bytes(committable).map(Mutex::new)).transpose()?;
        if epochs.is_none() && !committable.is_empty() {
            flush_restored_committable(sink, &client, &postcard::from_bytes(committable)?, context)?;
        }
        Ok(Self {
            sink: sink.clone(),
            client: Arc::new(client),
            io: context.io.clone(),
            layout: Arc::new(Mutex::new(Arc::new(Layout::new(fields, &sink.upsert)?))),
            schema_requested_at: Mutex::default(),
            flushed: Mutex::new(Committable { stream: stream.name.clone(), row_count: 0 }),
            send_state: SendState { stream, appends: Vec::new(), start_length: None, schema_mismatch_at: None }.into(),
            rejection_limiter: RejectionLimiter::new(&sink.delivery),
            epochs,
        })
    }

    pub fn get_layout(&self) -> Arc<Layout> {
        self.layout.lock().clone()
    }

    /// The service reports new columns only in an append's response, and nothing is appended while every row has an
    /// unknown field.
    fn request_schema(&self) {
        let mut requested_at = self.schema_requested_at.lock();
        if requested_at.is_some_and(|requested_at| requested_at.elapsed() < SCHEMA_INTERVAL) {
            return;
        }
        *requested_at = Some(Instant::now());
        let (client, layout) = (self.client.clone(), self.layout.clone());
        let stream = format!("{}/streams/_default", self.sink.table.format_resource_name());
        self.io.spawn(async move {
            apply_schema_update(
                &layout,
                client.get_stream(&stream).await.ok().and_then(|write_stream| write_stream.table_schema),
            );
        });
    }

    async fn append_all(&self, SendState { stream, appends, start_length, .. }: &mut SendState) -> Result<(), Status> {
        while appends.iter().any(Append::is_pending) {
            let outcome = stream.send_round(&self.client, self.get_layout(), appends).await;
            apply_schema_update(&self.layout, stream.new_schema.take());
            let Err(status) = outcome else { continue };
            // A stream expires after a week with no appends. It can be replaced if all rows of earlier sends are
            // flushed.
            let earlier = start_length.map(|row_count| Committable { stream: stream.name.clone(), row_count });
            if !is_stream_expired(&status) || earlier.is_none_or(|earlier| earlier != *self.flushed.lock()) {
                return Err(status);
            }
            let created = self.client.create_stream(&self.sink.table.format_resource_name()).await?;
            (*stream, *start_length) = (Stream::new(created.name, Some(0)), Some(0));
            appends.iter_mut().for_each(Append::reset);
        }
        Ok(())
    }

    fn collect_rejections(&self, appends: Vec<Append>) -> anyhow::Result<Vec<Rejection>> {
        let mut rejected = Vec::new();
        for Append { write_batch, rejected_rows, .. } in appends {
            let mut next = 0;
            for (row, cause) in rejected_rows {
                if row > next {
                    self.rejection_limiter.record_accepted();
                }
                self.rejection_limiter.record_rejected(&cause)?;
                rejected.push(Rejection { write_batch: write_batch.number, row, cause });
                next = row + 1;
            }
            if next < write_batch.rows.len() {
                self.rejection_limiter.record_accepted();
            }
        }
        self.rejection_limiter.check_write().map(|()| rejected)
    }
}

fn apply_schema_update(layout: &Mutex<Arc<Layout>>, schema: Option<TableSchema>) {
    let mut layout = layout.lock();
    if let Some(extended) = schema.and_then(|schema| layout.with_new_columns(&schema.fields)) {
        tracing::info!("the BigQuery table's schema has changed, and it has {} columns", extended.columns.len());
        *layout = Arc::new(extended);
    }
}

/// Whether `status` may mean that the stream has expired.
fn is_stream_expired(status: &Status) -> bool {
    matches!(status.code(), Code::NotFound | Code::InvalidArgument | Code::FailedPrecondition)
}

/// The previous run may have crashed between its checkpoint and the flush.
fn flush_restored_committable(
    sink: &SinkConfig,
    client: &Client,
    Committable { stream, row_count }: &Committable,
    context: &ConnectorContext,
) -> anyhow::Result<()> {
    let flush = async || match client.flush(stream, *row_count).await {
        Err(status) if is_stream_expired(&status) || status.code() == Code::OutOfRange => Ok(Some(status)),
        result => result.map(|()| None),
    };
    let Some(status) = call_at_startup(context, flush)? else { return Ok(()) };
    let problem = format!(
        "the stream that the last run wrote to cannot be flushed, so its last rows may be missing from the table ({})",
        status.message()
    );
    if !sink.skips_expired_stream {
        bail!("{problem}. To continue without them, set `skip_expired_stream = true`");
    }
    tracing::warn!("{problem}");
    Ok(())
}

impl SinkWriter for BigQueryWriter {
    /// The checkpoint that releases the first new batch stores its epoch too.
    fn reconcile_checkpoint(&self, last_batch_number: u64) -> anyhow::Result<Option<Vec<u8>>> {
        let Some(mut epochs) = self.epochs.as_ref().map(Mutex::lock) else { return Ok(None) };
        epochs.begin_epoch(last_batch_number + 1);
        Ok(Some(pack(&*epochs)))
    }

    fn encoder(&self, format: &Format) -> Encoder<'_> {
        let layout = self.get_layout();
        let [write_fields, delete_fields] = [ChangeType::Write, ChangeType::Delete]
            .map(|change_type| self.epochs.as_ref().map_or(Vec::new(), |_| encode_pseudocolumns(change_type)));
        let Layout { columns, key_indices, .. } = &*layout.clone();
        self.sink.mapping.build_encoder(format, columns, key_indices, move |record, change_type, reader, out| {
            let last_fields = if change_type == ChangeType::Delete { &delete_fields } else { &write_fields };
            let mut row_writer = RowWriter { reader, on_unknown: &|| self.request_schema() };
            row_writer.write_record(1, record, &layout.columns, last_fields, out)
        })
    }

    fn send<'a>(&'a self, write_batches: &'a [Arc<WriteBatch>]) -> BoxFuture<'a, Result<WriteResult, ConnectorError>> {
        Box::pin(async move {
            let send_state = &mut *self.send_state.lock().await;
            if send_state.appends.is_empty() {
                let find_epoch = |write_batch: &WriteBatch| self.epochs.as_ref()?.lock().find_epoch(write_batch.number);
                (send_state.appends, send_state.start_length) = (
                    write_batches.iter().map(|write_batch| Append::new(write_batch, find_epoch(write_batch))).collect(),
                    send_state.stream.length,
                );
            }
            match self.append_all(send_state).await {
                // The failed call has been dropped, so the retry sends the descriptor on a new one.
                Err(status)
                    if is_schema_mismatch(&status)
                        && send_state.schema_mismatch_at.get_or_insert_with(Instant::now).elapsed()
                            < SCHEMA_MISMATCH_TIMEOUT =>
                {
                    return Err(ConnectorError::transient(describe_status(&status)));
                }
                result => result.map_err(classify_write_error)?,
            }
            send_state.schema_mismatch_at = None;
            let rejected = self.collect_rejections(std::mem::take(&mut send_state.appends))?;
            if let Some((epochs, last)) = self.epochs.as_ref().zip(write_batches.last()) {
                let mut epochs = epochs.lock();
                epochs.remove_earlier_epochs(last.number);
                return Ok(WriteResult { committable: Some(pack(&*epochs)), rejected });
            }
            let row_count =
                send_state.stream.length.filter(|&length| length > 0 && Some(length) != send_state.start_length);
            Ok(WriteResult {
                committable: row_count
                    .map(|row_count| pack(&Committable { stream: send_state.stream.name.clone(), row_count })),
                rejected,
            })
        })
    }

    fn commit<'a>(&'a self, committable: &'a [u8]) -> BoxFuture<'a, Result<(), ConnectorError>> {
        Box::pin(async move {
            if self.epochs.is_some() {
                return Ok(());
            }
            let committable: Committable = postcard::from_bytes(committable).map_err(anyhow::Error::from)?;
            self.client.flush(&committable.stream, committable.row_count).await.map_err(classify_write_error)?;
            *self.flushed.lock() = committable;
            Ok(())
        })
    }
}
