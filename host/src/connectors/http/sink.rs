//! The `http` sink: each write batch is one request, whose `Idempotency-Key` is the same for every retry.
//!
//! A request that is rejected for its content is bisected, with a separate key for each half, until the invalid rows
//! are isolated. A key has the batch's number and creation time, since an older copy of a checkpoint reuses numbers.

use std::io::Write;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use anyhow::anyhow;
use bytes::Bytes;
use flate2::write::GzEncoder;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::client::{HttpService, HttpSettings, ServiceClient};
use crate::checkpoint::OperatorIdentity;
use crate::connectors::api::context::{ConfigContext, ConnectorContext};
use crate::connectors::api::sink::delivery::{Delivery, generate_writer_id};
use crate::connectors::api::sink::rejection::{RejectionBisector, RejectionLimiter};
use crate::connectors::api::sink::{Encoder, PreviousOutput, Protocol, Sink, SinkWriter, WriteBatch, WriteResult};
use crate::connectors::lines::to_row_encoder;
use crate::formats::registry::BodyFormat;
use crate::formats::{Format, Schema};
use crate::io::retry::ConnectorError;

const MAX_IN_FLIGHT: usize = 256;
/// In the committable, it separates the writer id from `last_untimed_batch`.
const COMMITTABLE_SEPARATOR: char = '@';

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Settings {
    /// The request's method.
    method: Method,
    /// The format of the request body.
    format: BodyFormat,
    /// How the body is compressed.
    compression: Compression,
    /// How many requests may be in flight. By default one; with more, they may arrive in any order.
    in_flight: Option<NonZeroUsize>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
enum Method {
    #[default]
    Post,
    Put,
    Patch,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Compression {
    #[default]
    None,
    Gzip,
}

struct HttpSink {
    service: HttpService,
    settings: Settings,
    delivery: Delivery,
}

pub fn configure(config_context: &mut ConfigContext) -> Option<Arc<dyn Sink>> {
    let (http, settings, delivery) =
        (config_context.take::<HttpSettings>(), config_context.take::<Settings>(), config_context.take());
    if settings.and_then(|settings| settings.in_flight).is_some_and(|count| count.get() > MAX_IN_FLIGHT) {
        config_context.add_error("in_flight", format!("this must be at most {MAX_IN_FLIGHT}"));
    }
    Some(Arc::new(HttpSink { service: http?.check(config_context, "")?, settings: settings?, delivery: delivery? }))
}

impl Sink for HttpSink {
    fn identity(&self) -> OperatorIdentity {
        self.service.get_operator_identity()
    }

    fn protocol(&self) -> Protocol {
        Protocol {
            commit_mode: self.delivery.select_commit_mode(self.settings.in_flight.unwrap_or(NonZeroUsize::MIN)),
            batches_per_send: 1,
            max_rows: 1000,
            max_bytes: 4 << 20,
            envelope_bytes: self.settings.format.envelope_bytes,
            ..self.delivery.protocol()
        }
    }

    fn create_initial_committable(
        &self,
        _: Option<PreviousOutput>,
        context: &ConnectorContext,
    ) -> anyhow::Result<Vec<u8>> {
        generate_writer_id(context).map(String::into_bytes)
    }

    fn open(
        &self,
        committable: &[u8],
        _: &[Arc<Schema>],
        context: &ConnectorContext,
    ) -> anyhow::Result<Arc<dyn SinkWriter>> {
        let committable = std::str::from_utf8(committable)?;
        let (saved_writer, last_untimed_batch) = match committable.split_once(COMMITTABLE_SEPARATOR) {
            Some((writer, batch_number)) => (writer, OnceLock::from(batch_number.parse::<u64>()?)),
            None => (committable, OnceLock::new()),
        };
        Ok(Arc::new(HttpSinkWriter {
            client: self.service.open(context)?,
            name: self.service.identity(),
            settings: self.settings,
            delivery: self.delivery,
            writer: saved_writer.to_owned(),
            last_untimed_batch,
            rejection_limiter: RejectionLimiter::new(&self.delivery),
            interrupted: Mutex::default(),
        }))
    }
}

struct HttpSinkWriter {
    client: ServiceClient,
    name: String,
    settings: Settings,
    delivery: Delivery,
    writer: String,
    /// Batches up to this number come from a checkpoint whose keys had no time, and may have been sent with those.
    last_untimed_batch: OnceLock<u64>,
    rejection_limiter: RejectionLimiter,
    /// The bisection state of each batch that an error interrupted, so that no accepted rows are sent again.
    interrupted: Mutex<foldhash::HashMap<u64, RejectionBisector>>,
}

impl HttpSinkWriter {
    fn build_body(&self, write_batch: &Arc<WriteBatch>, rows: Range<usize>) -> std::io::Result<Bytes> {
        let mut body = write_batch.share_rows(rows);
        if let Some(wrap_records) = self.settings.format.wrap_records {
            body = wrap_records(&body).into();
        }
        if self.settings.compression == Compression::Gzip {
            let mut gzip = GzEncoder::new(Vec::new(), flate2::Compression::new(3));
            gzip.write_all(&body)?;
            body = gzip.finish()?.into();
        }
        Ok(body)
    }

    /// The inner error means that the service rejected the request's content.
    async fn send_rows(
        &self,
        write_batch: &Arc<WriteBatch>,
        rows: Range<usize>,
    ) -> Result<Result<(), String>, ConnectorError> {
        let mut key = format!("{}-{}", self.writer, write_batch.number);
        if Some(&write_batch.number) > self.last_untimed_batch.get() {
            key += &format!("-{:x}", write_batch.sealed_at);
        }
        if rows.len() < write_batch.rows.len() {
            key += &format!("-{}-{}", rows.start, rows.end);
        }
        let method = match self.settings.method {
            Method::Post => "POST",
            Method::Put => "PUT",
            Method::Patch => "PATCH",
        };
        let content_type = self.settings.format.content_type;
        let encoding = (self.settings.compression == Compression::Gzip).then_some(("content-encoding", "gzip"));
        let headers = [("content-type", content_type), ("idempotency-key", &key)].into_iter().chain(encoding);
        let body = self.build_body(write_batch, rows).map_err(anyhow::Error::from)?;
        let request = self.client.build_request(method, "", headers, body).map_err(|cause| anyhow!(cause))?;
        let response = self.delivery.run_with_timeout(&self.name, self.client.send(request)).await??;
        match response.status.as_u16() {
            200..300 => Ok(Ok(())),
            400 | 413 | 422 => Ok(Err(self.client.describe_response(&response))),
            // 409 means that a request with this key is in progress. After one success any other status is also
            // transient: the service is being deployed, or a token is about to be renewed.
            status if status == 409 || response.is_transient() || self.rejection_limiter.has_accepted() => Err(
                ConnectorError::transient_after(self.client.describe_response(&response), response.get_retry_after()),
            ),
            _ => Err(anyhow!(self.client.describe_response(&response)).into()),
        }
    }
}

impl SinkWriter for HttpSinkWriter {
    fn reconcile_checkpoint(&self, last_batch_number: u64) -> anyhow::Result<Option<Vec<u8>>> {
        let last_untimed_batch = self.last_untimed_batch.get_or_init(|| last_batch_number);
        Ok(Some(format!("{}{COMMITTABLE_SEPARATOR}{last_untimed_batch}", self.writer).into_bytes()))
    }

    fn encoder(&self, format: &Format) -> Encoder<'_> {
        to_row_encoder((self.settings.format.create_encoder)(format))
    }

    fn send<'a>(&'a self, write_batches: &'a [Arc<WriteBatch>]) -> BoxFuture<'a, Result<WriteResult, ConnectorError>> {
        Box::pin(async move {
            let [write_batch] = write_batches else { unreachable!("`batches_per_send` is 1") };
            let mut bisector = self
                .interrupted
                .lock()
                .remove(&write_batch.number)
                .unwrap_or_else(|| RejectionBisector::new(write_batch));
            while let Some(rows) = bisector.get_next_range() {
                match self.send_rows(write_batch, rows).await {
                    Ok(result) => bisector.record_result(result, &self.rejection_limiter)?,
                    Err(error) => {
                        self.interrupted.lock().insert(write_batch.number, bisector);
                        return Err(error);
                    }
                }
            }
            self.rejection_limiter.check_write()?;
            Ok(WriteResult { committable: None, rejected: bisector.rejected })
        })
    }
}
