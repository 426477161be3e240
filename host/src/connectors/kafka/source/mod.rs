//! The `kafka` source. It reads all partitions of its topics concurrently, each in order. The checkpoint holds the
//! offsets. They are committed to the consumer group afterwards, only for lag monitors.

mod debezium;
mod history;
mod lag;
mod offset_committer;
pub mod offsets;
mod partition_reader;
mod reader;
mod recovery;
pub mod settings;

use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;

use self::offset_committer::OffsetCommitter;
use self::offsets::Offsets;
use self::reader::{ReadOutcome, TopicReader};
use self::settings::SourceConfig;
use crate::checkpoint::OperatorIdentity;
use crate::connectors::api::context::{ConfigContext, ConnectorContext, Continuity};
use crate::connectors::api::source::{Boundedness, InputHistory, Source, SourceProperties};
use crate::connectors::api::source_queue::SourceQueue;
use crate::connectors::kafka::consumer::Consumer;
use crate::connectors::kafka::error::into_fatal;
use crate::connectors::kafka::schema_registry::Decoder;
use crate::formats::Format;
use crate::record::pack;

pub struct KafkaSource {
    config: Arc<SourceConfig>,
    committer: Mutex<Option<Arc<OffsetCommitter>>>,
}

pub fn configure(config_context: &mut ConfigContext) -> Option<Arc<dyn Source>> {
    Some(Arc::new(KafkaSource::new(SourceConfig::configure(config_context)?)))
}

impl KafkaSource {
    /// Its source offset is an encoded [`Offsets`].
    pub fn new(config: SourceConfig) -> Self {
        Self { config: Arc::new(config), committer: Mutex::default() }
    }
}

impl Source for KafkaSource {
    fn get_properties(&self) -> SourceProperties {
        let is_opaque = self.config.format != Format::Json;
        SourceProperties {
            is_replayable: true,
            has_envelopes: true,
            is_opaque,
            has_backlog: true,
            ..SourceProperties::default()
        }
    }

    fn get_boundedness(&self) -> Boundedness {
        if self.config.has_reached_stop_time() { Boundedness::Bounded } else { Boundedness::Unbounded }
    }

    fn identity(&self) -> OperatorIdentity {
        OperatorIdentity::new("kafka").with_properties("topic", &self.config.topics)
    }

    fn check_continuity(&self, source_offset: Option<&[u8]>, context: &ConnectorContext) -> Result<Continuity> {
        let Some(stored) = source_offset.map(Offsets::decode).transpose()? else { return Ok(Continuity::Continues) };
        self.config.create_consumer(context)?.check_continuity(&self.config.topics, &stored.cluster_id)
    }

    fn create_initial_offset(&self, context: &ConnectorContext) -> Result<Option<Vec<u8>>> {
        let offsets = self.config.fetch_initial_offsets(&self.config.create_consumer(context)?).map_err(into_fatal)?;
        Ok(Some(offsets.encode()))
    }

    fn resolve_start_position(&self, initial_offset: &[u8], context: &ConnectorContext) -> Result<Option<Vec<u8>>> {
        let offsets =
            self.config.resolve_start_offsets(&self.config.create_consumer(context)?, Offsets::decode(initial_offset)?);
        Ok(Some(pack(&offsets.map_err(into_fatal)?)))
    }

    fn check_history(
        &self,
        start_position: Option<&[u8]>,
        source_offset: Option<&[u8]>,
        context: &ConnectorContext,
    ) -> Result<InputHistory> {
        let Some(source_offset) = source_offset else { return Ok(InputHistory::Complete { has_new_input: true }) };
        let start_offsets = start_position.map(postcard::from_bytes).transpose()?.unwrap_or_default();
        self.config.check_history(&start_offsets, &Offsets::decode(source_offset)?, None, context).map_err(into_fatal)
    }

    fn find_lost_input(
        &self,
        savepoint_offset: Option<&[u8]>,
        latest_offset: Option<&[u8]>,
        context: &ConnectorContext,
    ) -> Result<Option<String>> {
        let Some(latest) = latest_offset.or(savepoint_offset).map(Offsets::decode).transpose()? else {
            return Ok(None);
        };
        let saved = savepoint_offset.map(Offsets::decode).transpose()?;
        let start_offsets = saved.as_ref().map(|saved| saved.next.clone()).unwrap_or_default();
        let history = self.config.check_history(&start_offsets, &latest, saved, context).map_err(into_fatal)?;
        Ok(history.into_incomplete_reason())
    }

    fn has_reached_offset(
        &self,
        source_offset: Option<&[u8]>,
        target_offset: &[u8],
        _: &ConnectorContext,
    ) -> Result<bool> {
        let offsets = Offsets::decode(source_offset.context("the checkpoint has no Kafka offsets")?)?;
        Ok(offsets.has_reached(&Offsets::decode(target_offset)?))
    }

    fn start(&self, source_offset: Option<&[u8]>, source_queue: SourceQueue, context: &ConnectorContext) -> Result<()> {
        let offsets = Offsets::decode(source_offset.context("the checkpoint has no Kafka offsets")?)?;
        let (config, consumer) = (self.config.clone(), Arc::new(self.config.create_consumer(context)?));
        let decoder = config.open_decoder(context)?;
        let committer = OffsetCommitter::spawn(consumer.clone(), &config.connection.node, source_queue.clone())?;
        *self.committer.lock() = Some(committer.clone());
        // The source must not count as idle before the cluster's first response.
        source_queue.set_lag(1);
        let context = context.clone();
        source_queue.spawn_reader(move |source_queue| {
            let result = config.read_partitions(consumer, decoder, offsets, source_queue, &context);
            committer.mark_finished();
            result
        })
    }

    fn notify_checkpoint_complete(&self, source_offset: &[u8]) {
        if let (Some(committer), Ok(offsets)) = (self.committer.lock().clone(), Offsets::decode(source_offset)) {
            committer.request_commit(offsets);
        }
    }
}

impl SourceConfig {
    fn read_partitions(
        &self,
        mut consumer: Arc<Consumer>,
        mut decoder: Option<Decoder>,
        mut offsets: Offsets,
        source_queue: &SourceQueue,
        context: &ConnectorContext,
    ) -> Result<()> {
        while let ReadOutcome::Restart(reset_offsets) =
            TopicReader::new(self, &consumer, decoder.as_mut(), offsets, source_queue, &context.outage_reporter)
                .run()?
        {
            // The old client has buffered messages, leader epochs and a partition count from the deleted topic.
            (consumer, offsets) = (Arc::new(self.create_consumer(context)?), reset_offsets);
        }
        Ok(())
    }
}
