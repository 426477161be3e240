//! One producer instance. It is dropped after any failure, since only a new one is in a known state.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use rdkafka::consumer::{Consumer as _, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, Producer};
use rdkafka::{Offset, TopicPartitionList};

use super::marker::{Marker, format_page_group};
use super::settings::SinkConfig;
use crate::config::Size;
use crate::connectors::api::context::ConnectorContext;
use crate::connectors::kafka::client::{DetachedClient, ErrorCollector, REQUEST_TIMEOUT};
use crate::connectors::kafka::consumer::Consumer;
use crate::connectors::kafka::error::classify_error;
use crate::connectors::kafka::native::{OutgoingMessage, TopicProducer};
use crate::io::retry::ConnectorError;

/// How long a write may continue after a connection error, before that counts as an outage.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// The timeout of a request that is only an optimization.
const BEST_EFFORT_TIMEOUT: Duration = Duration::from_millis(500);
const METADATA_MAX_AGE: Duration = Duration::from_secs(10);

pub struct ProducerSession {
    producer: Arc<DetachedClient<BaseProducer<ErrorCollector>>>,
    topic: String,
    /// The job names a partitioner other than Java's, so the producer chooses the partitions.
    has_partitioner: bool,
    cached_partition_count: Option<(Instant, Option<i32>)>,
}

pub struct ProducerRecord<'a> {
    /// Identifies it in a [`ProduceOutcome`].
    pub message_id: usize,
    pub message: OutgoingMessage<'a>,
    pub partition: Option<i32>,
    /// It is sent in a record batch of its own, so that a rejection identifies it.
    pub is_isolated: bool,
}

pub enum ProduceOutcome {
    /// All were delivered except these, which are too large and were not sent.
    All(Vec<(usize, String)>),
    /// These failed because at least one is invalid; librdkafka does not reliably say which. The session is unusable.
    InvalidRecords(Vec<(usize, Code)>),
    /// A batch exceeded the topic's limit. The session is unusable.
    TooLarge,
}

impl ProducerSession {
    /// With an `id` it is transactional, and aborts any transaction that is open under that id.
    pub fn open(
        config: &SinkConfig,
        context: &ConnectorContext,
        id: Option<&str>,
        batch_limit: i64,
    ) -> Result<Self, ConnectorError> {
        let timeout = config.delivery.timeout.0.as_millis().clamp(1000, i32::MAX as u128).to_string();
        let batch_limit = batch_limit.to_string();
        let mut defaults = vec![
            ("enable.idempotence", "true"),
            ("partitioner", "murmur2_random"),
            ("message.max.bytes", &batch_limit),
            ("delivery.report.only.error", "true"),
            // The sink's buffer bounds the memory.
            ("queue.buffering.max.messages", "0"),
            ("queue.buffering.max.kbytes", "2147483647"),
            ("linger.ms", "50"),
            ("retry.backoff.ms", "10"),
        ];
        match id {
            Some(id) => defaults.extend([("transactional.id", id), ("transaction.timeout.ms", &timeout)]),
            None => defaults.push(("message.timeout.ms", &timeout)),
        }
        let session = Self {
            producer: Arc::new(config.connection.create_client(context, &defaults)?),
            topic: config.topic.clone(),
            has_partitioner: config
                .connection
                .get_property("partitioner")
                .is_some_and(|name| !name.starts_with("murmur2")),
            cached_partition_count: None,
        };
        if id.is_some() {
            // With no broker connected, librdkafka would wait half a second before it looked for the coordinator. This
            // request connects one. It may miss the first metadata and time out, so the first timeouts are short.
            let connects = |wait| session.producer.client().fetch_watermarks(&config.topic, 0, wait).is_ok();
            _ = [BEST_EFFORT_TIMEOUT / 16, BEST_EFFORT_TIMEOUT / 4, BEST_EFFORT_TIMEOUT].into_iter().any(connects);
            session
                .producer
                .init_transactions(REQUEST_TIMEOUT)
                .map_err(|error| classify_error("start transactions", &error))?;
        }
        Ok(session)
    }

    /// Whether no connection has failed since it last wrote.
    pub fn is_healthy(&self) -> bool {
        // Each poll serves one event, and errors come among log lines.
        (0..8).for_each(|_| self.producer.poll(Duration::ZERO));
        self.producer.context().take_connection_error().is_none()
    }

    /// Returns the topic's partition count, unless the job names its own partitioner. It uses the producer's client, so
    /// that the producer knows every partition.
    pub fn count_partitions(&mut self) -> Option<i32> {
        if !self.has_partitioner
            && self.cached_partition_count.is_none_or(|(when, _)| when.elapsed() >= METADATA_MAX_AGE)
        {
            let metadata = self.producer.client().fetch_metadata(Some(&self.topic), RECONNECT_TIMEOUT).ok();
            let count = metadata.and_then(|metadata| Some(metadata.topics().first()?.partitions().len() as i32));
            self.cached_partition_count = Some((Instant::now(), count.filter(|&count| count > 0)));
        }
        self.cached_partition_count?.1
    }

    pub fn begin(&self) -> Result<(), ConnectorError> {
        self.producer.begin_transaction().map_err(|error| classify_error("begin a transaction", &error))
    }

    /// Sends `records`, and waits for their delivery reports.
    pub fn write<'a>(
        &self,
        records: impl Iterator<Item = ProducerRecord<'a>>,
    ) -> Result<ProduceOutcome, ConnectorError> {
        let topic_producer = TopicProducer::new(&self.producer, &self.topic)?;
        let (mut too_large, mut failed) = (Vec::new(), Vec::new());
        for ProducerRecord { message_id, message, partition, is_isolated } in records {
            if is_isolated && !self.flush(&topic_producer, &mut failed)? {
                break;
            }
            match topic_producer.produce(&message, partition, message_id) {
                Ok(()) => {}
                Err(Code::MessageSizeTooLarge) => {
                    let size = Size([message.key, message.value].iter().flatten().map(|part| part.len() as u64).sum());
                    too_large.push((
                        message_id,
                        format!("a message of {size} is too large for the topic (max.message.bytes)"),
                    ));
                }
                // An earlier message has probably failed. Its delivery report has the cause, so it goes first.
                Err(code) => {
                    self.flush(&topic_producer, &mut failed)?;
                    failed.push((message_id, code));
                    break;
                }
            }
            if is_isolated && !self.flush(&topic_producer, &mut failed)? {
                break;
            }
        }
        if self.flush(&topic_producer, &mut failed)? {
            return Ok(ProduceOutcome::All(too_large));
        }
        let is_invalid = |(_, code): &(usize, Code)| matches!(code, Code::InvalidRecord | Code::InvalidTimestamp);
        if failed.iter().any(is_invalid) {
            return Ok(ProduceOutcome::InvalidRecords(failed.into_iter().filter(is_invalid).collect()));
        }
        if failed.iter().any(|(_, code)| matches!(code, Code::MessageSizeTooLarge | Code::MessageBatchTooLarge)) {
            return Ok(ProduceOutcome::TooLarge);
        }
        let failure =
            |code| classify_error(format_args!("write to `{}`", self.topic), &KafkaError::MessageProduction(code));
        let fatal =
            failed.iter().map(|&(_, code)| failure(code)).find(|error| matches!(error, ConnectorError::Fatal(_)));
        Err(fatal.unwrap_or_else(|| failure(failed[0].1)))
    }

    /// Waits for all delivery reports. Returns whether `failed` is still empty.
    fn flush(&self, topic_producer: &TopicProducer, failed: &mut Vec<(usize, Code)>) -> Result<bool, ConnectorError> {
        let (collector, mut connection_error) = (self.producer.context(), None);
        self.producer.poll(Duration::ZERO);
        while !topic_producer.flush(Duration::from_millis(50)) {
            self.producer.poll(Duration::from_millis(1));
            match (collector.take_connection_error(), &connection_error) {
                (Some(ConnectorError::Fatal(error)), _) => return Err(error.into()),
                (Some(ConnectorError::Transient { cause, .. }), None) => {
                    connection_error = Some((Instant::now(), cause))
                }
                (_, Some((since, cause))) if since.elapsed() > RECONNECT_TIMEOUT => {
                    return Err(ConnectorError::transient(cause));
                }
                _ => {}
            }
        }
        failed.extend(collector.take_delivery_failures());
        Ok(failed.is_empty())
    }

    /// Consumers of committed messages cannot read past an open transaction, until it times out.
    pub fn abort(&self) {
        _ = self.producer.abort_transaction(BEST_EFFORT_TIMEOUT);
    }

    /// Writes `marker`, and commits the transaction.
    pub fn commit(&self, marker: &Marker, marker_store: &mut MarkerStore) -> Result<(), ConnectorError> {
        for (page, text) in marker.to_pages()?.into_iter().enumerate() {
            let mut offsets = TopicPartitionList::new();
            let mut entry = offsets.add_partition(&self.topic, 0);
            entry.set_offset(Offset::Offset(marker.batch_number as i64)).map_err(anyhow::Error::from)?;
            entry.set_metadata(text);
            let group = marker_store.get_group_metadata(page)?;
            // After a broker's restart this call may ignore its timeout and never return, so it gets a thread. The
            // next session fences it.
            let (producer, (sender, receiver)) = (self.producer.clone(), mpsc::channel());
            let send = move || sender.send(producer.send_offsets_to_transaction(&offsets, &group, REQUEST_TIMEOUT));
            std::thread::Builder::new().name("kafka-marker".into()).spawn(send).map_err(anyhow::Error::from)?;
            let sent = receiver
                .recv_timeout(REQUEST_TIMEOUT + RECONNECT_TIMEOUT)
                .map_err(|_| ConnectorError::transient("the request to write the progress marker timed out"))?;
            sent.map_err(|error| classify_error("write the progress marker", &error))?;
        }
        marker_store.close();
        self.producer
            .commit_transaction(REQUEST_TIMEOUT)
            .map_err(|error| classify_error("commit a transaction", &error))
    }
}

/// The consumers of the groups that hold the marker. Nearly always there is one.
pub struct MarkerStore {
    config: SinkConfig,
    context: ConnectorContext,
    id: String,
    consumers: Vec<Consumer>,
    /// By page. A transaction needs only this, so the consumers and their threads need not stay.
    group_metadata: Vec<Arc<ConsumerGroupMetadata>>,
}

impl MarkerStore {
    pub fn new(config: SinkConfig, context: ConnectorContext, id: String) -> Self {
        Self { config, context, id, consumers: Vec::new(), group_metadata: Vec::new() }
    }

    pub fn get_consumer(&mut self, page: usize) -> anyhow::Result<&Consumer> {
        for page in self.consumers.len()..=page {
            self.consumers.push(Consumer::new(
                &self.config.connection,
                &self.context,
                &format_page_group(&self.id, page),
            )?);
        }
        Ok(&self.consumers[page])
    }

    pub fn get_group_metadata(&mut self, page: usize) -> anyhow::Result<Arc<ConsumerGroupMetadata>> {
        for page in self.group_metadata.len()..=page {
            let metadata = self.get_consumer(page)?.client.group_metadata();
            self.group_metadata.push(Arc::new(metadata.ok_or_else(|| anyhow!("the marker has no group"))?));
        }
        Ok(self.group_metadata[page].clone())
    }

    pub fn read(&mut self) -> Result<Option<Marker>, ConnectorError> {
        Marker::from_pages(|page| {
            let mut request = TopicPartitionList::new();
            request.add_partition(&self.config.topic, 0);
            let response = self.get_consumer(page)?.client.committed_offsets(request, REQUEST_TIMEOUT);
            let text = response.and_then(|offsets| match offsets.elements().first() {
                Some(entry) => entry.error().map(|()| entry.metadata().to_owned()),
                None => Err(KafkaError::OffsetFetch(Code::Fail)),
            });
            text.map_err(|error| classify_error("read the progress marker", &error))
        })
    }

    /// Closes the consumers. They are recreated on demand, with the secrets' current values.
    pub fn close(&mut self) {
        self.consumers.clear();
    }
}
