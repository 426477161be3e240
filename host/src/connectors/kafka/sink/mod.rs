//! The `kafka` sink. For exactly once, each send is one transaction, which also writes a progress [`marker`]. At the
//! start and after any failure, a new producer aborts the open transaction, and the marker gives the last committed
//! batch.

mod committable;
mod constraints;
mod marker;
mod message;
mod routing;
mod session;
mod settings;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use self::committable::Committable;
use self::message::Encoding;
use self::settings::SinkConfig;
use self::writer::TransactionWriter;
use super::consumer::Consumer;
use super::error::into_fatal;
use super::schema_registry::Registry;
use crate::checkpoint::OperatorIdentity;
use crate::connectors::api::context::{ConfigContext, ConnectorContext, Continuity};
use crate::connectors::api::sink::delivery::{generate_writer_id, retry_at_startup};
use crate::connectors::api::sink::{
    CommitMode, Encoder, PreviousOutput, Protocol, Sink, SinkWriter, WriteBatch, WriteResult,
};
use crate::connectors::http::client::HttpService;
use crate::formats::{Format, Schema};
use crate::io::retry::ConnectorError;
use crate::record::pack;

pub fn configure(config_context: &mut ConfigContext) -> Option<Arc<dyn Sink>> {
    Some(Arc::new(SinkConfig::configure(config_context)?))
}

/// Configures the sink of a cluster's internal topic, which also writes each record's exact time and round.
pub fn configure_internal(config_context: &mut ConfigContext) -> Option<Arc<dyn Sink>> {
    Some(Arc::new(SinkConfig { is_internal: true, ..SinkConfig::configure(config_context)? }))
}

impl SinkConfig {
    fn create_consumer(&self, context: &ConnectorContext) -> Result<Consumer> {
        Consumer::new(&self.connection, context, &self.id_prefix)
    }

    fn load_avro_schema(
        &self,
        service: &HttpService,
        context: &ConnectorContext,
    ) -> Result<super::schema_registry::Schema> {
        let registry = Registry::open(service, context)?;
        let schema = match &self.schema {
            None => retry_at_startup(context, async || registry.fetch_latest(&self.subject).await)?,
            Some(path) => {
                let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
                retry_at_startup(context, async || {
                    registry.register(&self.subject, text.trim_start_matches('\u{feff}')).await
                })
                .with_context(|| format!("cannot register {}", path.display()))?
            }
        };
        anyhow::ensure!(schema.codec.is_avro(), "`{}` is not an Avro subject, and only Avro is written", self.subject);
        Ok(schema)
    }
}

impl Sink for SinkConfig {
    fn identity(&self) -> OperatorIdentity {
        OperatorIdentity::new("kafka").with_property("topic", &self.topic)
    }

    fn protocol(&self) -> Protocol {
        let is_exactly_once = self.delivery.is_exactly_once();
        let defaults = self.delivery.protocol();
        Protocol {
            // A transaction's messages are invisible until its commit.
            commit_mode: if is_exactly_once { CommitMode::PreparedWriteAhead } else { defaults.commit_mode },
            // A transaction costs several round trips, so one takes all that is waiting: about half the backlog.
            batches_per_send: 1024,
            backlog_bytes: 64 << 20,
            max_rows: 10_000,
            max_wait: Duration::from_millis(if is_exactly_once { 100 } else { 0 }),
            ..defaults
        }
    }

    fn check_continuity(&self, previous: PreviousOutput, context: &ConnectorContext) -> Result<Continuity> {
        self.create_consumer(context)?
            .check_continuity(std::slice::from_ref(&self.topic), &Committable::decode(previous.committable)?.cluster_id)
    }

    fn create_initial_committable(
        &self,
        _previous: Option<PreviousOutput>,
        context: &ConnectorContext,
    ) -> Result<Vec<u8>> {
        let cluster_id = self
            .create_consumer(context)?
            .fetch_cluster_metadata(std::slice::from_ref(&self.topic))
            .map_err(into_fatal)?
            .cluster_id;
        let transactional_id =
            format!("{}.{}.{}.{}", self.id_prefix, context.job, self.connection.node, generate_writer_id(context)?);
        Ok(pack(&Committable { cluster_id, transactional_id, batch_number: 0 }))
    }

    fn open(&self, committable: &[u8], _: &[Arc<Schema>], context: &ConnectorContext) -> Result<Arc<dyn SinkWriter>> {
        let avro = self.registry.as_ref().map(|registry| self.load_avro_schema(registry, context)).transpose()?;
        let encoding = Encoding {
            format: self.format.clone(),
            timestamp: self.timestamp,
            is_internal: self.is_internal,
            avro,
            time_parsers: self.time_parsers.clone(),
        };
        let mut writer = TransactionWriter::new(self.clone(), Committable::decode(committable)?, context.clone());
        match writer.connect() {
            Ok(()) => {}
            Err(ConnectorError::Transient { cause, .. }) => {
                tracing::warn!("{}: {cause}; retrying", self.connection.node)
            }
            Err(ConnectorError::Fatal(error)) => return Err(error),
        }
        Ok(Arc::new(KafkaSinkWriter { encoding, writer: Mutex::new(writer) }))
    }
}

struct KafkaSinkWriter {
    encoding: Encoding,
    writer: Mutex<TransactionWriter>,
}

impl SinkWriter for KafkaSinkWriter {
    fn reconcile_checkpoint(&self, last_batch_number: u64) -> Result<Option<Vec<u8>>> {
        self.writer.lock().check_marker_not_ahead(last_batch_number).map(|()| None)
    }

    fn encoder(&self, format: &Format) -> Encoder<'_> {
        self.encoding.encoder(format)
    }

    fn prepare(&self, write_batches: &[Arc<WriteBatch>]) {
        self.writer.lock().prepare(write_batches);
    }

    fn abort_prepared(&self) {
        self.writer.lock().abort_prepared();
    }

    fn send<'a>(&'a self, write_batches: &'a [Arc<WriteBatch>]) -> BoxFuture<'a, Result<WriteResult, ConnectorError>> {
        Box::pin(async { self.writer.lock().send(write_batches) })
    }

    fn commit<'a>(&'a self, committable: &'a [u8]) -> BoxFuture<'a, Result<(), ConnectorError>> {
        Box::pin(async {
            self.writer.lock().prune_rejections(Committable::decode(committable)?.batch_number);
            Ok(())
        })
    }
}
