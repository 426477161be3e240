//! Reads partitions into a source queue from given offsets, and retries during outages.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::debezium::EventDecoder;
use super::lag::report_lag;
use super::offsets::{Offsets, PartitionPosition, TopicMetadata};
use super::partition_reader::{PartitionReader, RawBatchBuilder};
use super::recovery::{Recovery, plan_recovery};
use super::settings::{OnLostOffsets, SourceConfig};
use crate::connectors::api::context::Continuity;
use crate::connectors::api::source_queue::{Closed, SourceQueue};
use crate::connectors::api::splits::SplitEvent;
use crate::connectors::kafka::consumer::Consumer;
use crate::connectors::kafka::error::classify_error;
use crate::connectors::kafka::log_identity::{LogPosition, parse_divergent_offset};
use crate::connectors::kafka::native::{ConsumerQueue, FetchedMessage, Header};
use crate::connectors::kafka::partition::Partition;
use crate::connectors::kafka::schema_registry::Decoder;
use crate::io::retry::{ConnectorError, OutageReporter, Retry, RetryLoop};
use crate::record::RawBatch;

const MAX_POLL_MESSAGES: usize = 2048;
/// Bounds the delay before a stop is noticed, and the age of the reported lag.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The maximum age of the topic id check when messages are read. librdkafka continues at the old offset in a recreated
/// topic without any notice, but only after a failed fetch and its backoff of 500 ms.
const MAX_TOPIC_CHECK_AGE: Duration = Duration::from_millis(250);

pub(super) enum ReadOutcome {
    Finished,
    /// A topic was recreated. Reading continues from these offsets, with a new consumer.
    Restart(Offsets),
}

pub(super) struct TopicReader<'a> {
    config: &'a SourceConfig,
    consumer: &'a Consumer,
    decoder: Option<&'a mut Decoder>,
    event_decoder: Option<EventDecoder>,
    source_queue: &'a SourceQueue,
    outage_reporter: &'a OutageReporter,
    initial_offsets: Offsets,
    readers: Vec<PartitionReader>,
    reader_indices: HashMap<Partition, usize>,
    metadata: Arc<TopicMetadata>,
    topics_checked_at: Option<Instant>,
}

impl<'a> TopicReader<'a> {
    pub fn new(
        config: &'a SourceConfig,
        consumer: &'a Consumer,
        decoder: Option<&'a mut Decoder>,
        initial_offsets: Offsets,
        source_queue: &'a SourceQueue,
        outage_reporter: &'a OutageReporter,
    ) -> Self {
        let Offsets { cluster_id, topic_ids, .. } = initial_offsets.clone();
        let metadata = Arc::new(TopicMetadata { cluster_id, topic_ids, partitions: Vec::new() });
        let (readers, reader_indices) = (Vec::new(), HashMap::new());
        Self {
            config,
            consumer,
            decoder,
            event_decoder: config.is_debezium.then(EventDecoder::default),
            source_queue,
            outage_reporter,
            initial_offsets,
            readers,
            reader_indices,
            metadata,
            topics_checked_at: None,
        }
    }

    pub fn run(mut self) -> Result<ReadOutcome> {
        let consumer_queue = ConsumerQueue::new(&self.consumer.client);
        if let Some(offsets) = self.discover_partitions(&consumer_queue)? {
            return Ok(ReadOutcome::Restart(offsets));
        }
        let (mut discovered_at, mut checked_at, mut connection_error) = (Instant::now(), None::<Instant>, None);
        let mut is_behind = true;
        loop {
            let messages = consumer_queue.poll_batch(MAX_POLL_MESSAGES, POLL_INTERVAL);
            if !messages.is_empty()
                && self.topics_checked_at.is_none_or(|time| time.elapsed() > MAX_TOPIC_CHECK_AGE)
                && let Some(offsets) = self.check_topic_ids()?
            {
                return Ok(ReadOutcome::Restart(offsets));
            }
            let is_run = |a: &FetchedMessage, b: &FetchedMessage| {
                a.shares_partition(b) && a.error().is_none() && b.error().is_none()
            };
            for run in messages.chunk_by(is_run) {
                let index = run[0].partition().and_then(|partition| self.reader_indices.get(&partition).copied());
                match (run[0].error(), index) {
                    (None, Some(index)) => self.push_messages(index, run)?,
                    (Some((code, cause)), Some(index)) => {
                        self.handle_partition_error(index, code, &cause, run[0].offset(), &consumer_queue)?
                    }
                    (_, None) => {}
                }
            }
            anyhow::ensure!(!self.source_queue.is_stopping(), Closed);
            if messages.len() == MAX_POLL_MESSAGES && checked_at.is_some_and(|time| time.elapsed() < POLL_INTERVAL) {
                continue;
            }
            if is_behind
                && self.readers.iter().all(|reader| reader.has_reached(reader.backlog_end) || reader.has_finished())
            {
                is_behind = false;
                self.source_queue.mark_caught_up();
            }
            if self.config.is_bounded && self.readers.iter().all(PartitionReader::has_finished) {
                report_lag(&mut self.readers, self.config, &consumer_queue, self.source_queue);
                return Ok(ReadOutcome::Finished);
            }
            if checked_at.is_some_and(|time| time.elapsed() < POLL_INTERVAL) {
                continue;
            }
            checked_at = Some(Instant::now());
            match self.consumer.take_connection_error() {
                Some(ConnectorError::Fatal(error)) => return Err(error),
                Some(ConnectorError::Transient { cause, .. }) => connection_error = Some(cause),
                None => {}
            }
            // After a connection error, discovery also detects an outage and retries until it ends.
            let wait = if connection_error.is_some() { Duration::from_secs(1) } else { self.config.discover_every };
            if discovered_at.elapsed() >= wait || self.needs_stop_offsets() {
                // In an outage, discovery's first attempt fails only after its timeout.
                connection_error.take().inspect(|cause| self.outage_reporter.report_failure(cause));
                let restart_offsets = self.discover_partitions(&consumer_queue)?;
                self.outage_reporter.report_recovery();
                if let Some(offsets) = restart_offsets {
                    return Ok(ReadOutcome::Restart(offsets));
                }
                discovered_at = Instant::now();
            }
            self.update_assignment(&consumer_queue)?;
            report_lag(&mut self.readers, self.config, &consumer_queue, self.source_queue);
        }
    }

    fn retry_until_stopped<T>(&self, attempt: impl FnMut() -> Result<T, ConnectorError>) -> Result<T> {
        retry_until_stopped(self.source_queue, self.outage_reporter, &self.config.connection.node, attempt)
    }

    /// Whether the stop time has passed and a partition has no stop offset yet.
    fn needs_stop_offsets(&self) -> bool {
        self.config.has_reached_stop_time()
            && (self.readers.is_empty() || self.readers.iter().any(|reader| reader.stop_offset.is_none()))
    }

    /// If a topic has been recreated and the job may skip, returns the offsets from which to restart.
    fn check_topic_ids(&mut self) -> Result<Option<Offsets>> {
        // The metadata request makes a missing topic fatal, where the retry would wait for it.
        let fetch_ids = || {
            let result = self.consumer.fetch_topic_ids(&self.config.topics);
            result.or_else(|error| self.config.fetch_cluster_metadata(self.consumer).and(Err(error)))
        };
        let topic_ids = self.retry_until_stopped(fetch_ids)?;
        self.topics_checked_at = Some(Instant::now());
        for (topic, &id) in &topic_ids {
            match self.metadata.topic_ids.get(topic) {
                None => _ = Arc::make_mut(&mut self.metadata).topic_ids.insert(topic.clone(), id),
                Some(&stored_id) if stored_id == id => {}
                Some(_) => {
                    self.report_loss(&format!("the topic `{topic}` was deleted and recreated"), "its beginning")?;
                    let mut offsets = match self.readers.is_empty() {
                        true => self.initial_offsets.clone(),
                        false => self.metadata.build_offsets(self.get_positions()),
                    };
                    offsets.reset_topic(topic);
                    // The new topic may have fewer partitions, and a deleted one must not hold the watermark.
                    let partitions =
                        self.retry_until_stopped(|| self.config.fetch_cluster_metadata(self.consumer))?.partitions;
                    for reader in self.readers.iter().filter(|reader| !partitions.contains(&reader.partition)) {
                        self.source_queue.announce_split(SplitEvent::Finished(reader.split.clone()));
                    }
                    return Ok(Some(offsets));
                }
            }
        }
        Ok(None)
    }

    /// Adds a reader for each new partition. Returns the result of [`Self::check_topic_ids`].
    fn discover_partitions(&mut self, consumer_queue: &ConsumerQueue) -> Result<Option<Offsets>> {
        let cluster_metadata = self.retry_until_stopped(|| self.config.fetch_cluster_metadata(self.consumer))?;
        if let Continuity::Changed(reason) = cluster_metadata.check_continuity(&self.metadata.cluster_id) {
            bail!("{reason}, so the checkpoint's offsets do not apply; --fresh starts over");
        }
        if let Some(offsets) = self.check_topic_ids()? {
            return Ok(Some(offsets));
        }
        let needs_stop_offsets = self.needs_stop_offsets();
        let is_new = |partition: &&Partition| !self.reader_indices.contains_key(partition);
        let new: Vec<_> = cluster_metadata.partitions.iter().filter(is_new).cloned().collect();
        if new.is_empty() && !needs_stop_offsets {
            return Ok(None);
        }
        let end_offsets =
            self.retry_until_stopped(|| self.consumer.fetch_offsets(&cluster_metadata.partitions, Offset::End))?;
        let get_end_offset = |partition: &Partition| end_offsets.get(partition).copied().unwrap_or(0);
        let (node, is_first) = (&self.config.connection.node, self.readers.is_empty());
        for partition in new {
            if !is_first {
                tracing::info!("{node}: reading the new partition {partition}");
            }
            self.reader_indices.insert(partition.clone(), self.readers.len());
            let reader =
                PartitionReader::new(node, partition.clone(), &self.initial_offsets, get_end_offset(&partition));
            self.source_queue.announce_split(SplitEvent::Backlog {
                sample: RawBatchBuilder::new(&reader, self.config, &[]).finish(),
            });
            self.readers.push(reader);
            Arc::make_mut(&mut self.metadata).partitions.push(partition);
        }
        for index in (0..self.readers.len()).filter(|_| needs_stop_offsets) {
            let reader = &mut self.readers[index];
            let end = get_end_offset(&reader.partition);
            reader.stop_offset.get_or_insert(end);
            // A bounded read would otherwise treat an offset past the end as finished, without fetching.
            if is_first && !reader.is_validating && reader.next_offset > Some(end) {
                self.recover_offset(index, None)?;
            }
        }
        self.update_assignment(consumer_queue).map(|()| None)
    }

    /// Assigns the unfinished partitions, and unassigns the finished ones.
    fn update_assignment(&mut self, consumer_queue: &ConsumerQueue) -> Result<()> {
        for reader in self.readers.iter_mut().filter(|reader| reader.is_assigned == reader.has_finished()) {
            let list = Partition::build_list([(
                &reader.partition,
                reader.next_offset.map_or(Offset::Beginning, Offset::Offset),
            )]);
            reader.is_assigned = !reader.is_assigned;
            if reader.is_assigned {
                consumer_queue.add_partition(&reader.partition)?;
            }
            let result = match (reader.is_assigned, reader.last_read) {
                (true, Some(position)) => self.consumer.assign_with_validation(&reader.partition, position),
                (true, None) => self.consumer.client.incremental_assign(&list),
                (false, _) => self.consumer.client.incremental_unassign(&list),
            };
            result.with_context(|| format!("cannot read {}", reader.partition))?;
        }
        Ok(())
    }

    /// Pushes consecutive messages of one partition.
    fn push_messages(&mut self, index: usize, mut messages: &[FetchedMessage]) -> Result<()> {
        let (source_queue, node) = (self.source_queue, &self.config.connection.node);
        self.readers[index].is_validating = false;
        while !messages.is_empty() && !self.readers[index].has_finished() {
            let reader = &mut self.readers[index];
            // A batch has the messages of one leader epoch.
            let (previous_position, leader_epoch) = (reader.last_read, messages[0].get_leader_epoch());
            let epoch_message_count = messages.partition_point(|message| message.get_leader_epoch() == leader_epoch);
            let remaining_count = messages.len() - epoch_message_count;
            let mut builder = RawBatchBuilder::new(reader, self.config, messages);
            reader.is_at_end = false;
            while let Some(message) = messages.split_off_first() {
                if !reader.check_before_stop(message, self.config.stop_millis) {
                    reader.skip_to(message.offset());
                    break;
                }
                let mut write = |value: &[u8], headers: &mut Vec<Header>, out: &mut Vec<u8>| match &mut self.decoder {
                    Some(decoder) => retry_until_stopped(source_queue, self.outage_reporter, node, || {
                        decoder.decode(value, headers, out)
                    }),
                    None => {
                        out.extend_from_slice(value);
                        Ok(Ok(()))
                    }
                };
                match &mut self.event_decoder {
                    Some(event_decoder) => builder.add_change_event(message, event_decoder, &mut write)?,
                    None => builder.add_message(message, &mut write)?,
                }
                reader.next_offset = Some(message.offset() + 1);
                reader.last_read =
                    leader_epoch.map(|leader_epoch| LogPosition { offset: message.offset() + 1, leader_epoch });
                if builder.is_full() || messages.len() == remaining_count {
                    break;
                }
            }
            self.push_batch(index, builder.finish(), previous_position)?;
        }
        Ok(())
    }

    /// Handles an error or an end-of-partition event from the consumer queue.
    fn handle_partition_error(
        &mut self,
        index: usize,
        code: Code,
        cause: &str,
        offset: i64,
        consumer_queue: &ConsumerQueue,
    ) -> Result<()> {
        let reader = &mut self.readers[index];
        match code {
            _ if reader.has_finished() => Ok(()),
            Code::PartitionEOF => {
                let before = reader.next_offset;
                reader.skip_to(offset);
                (reader.is_at_end, reader.is_validating) = (true, false);
                if reader.next_offset != before { self.push_position(index) } else { Ok(()) }
            }
            Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation => {
                self.consumer
                    .client
                    .incremental_unassign(&Partition::build_list([(&reader.partition, Offset::Invalid)]))?;
                reader.is_assigned = false;
                let divergent_offset = parse_divergent_offset(cause);
                if divergent_offset.is_none() && reader.last_read.is_some() && !reader.is_validating {
                    // Only a validation can tell where a truncated log diverges.
                    reader.is_validating = true;
                } else if reader.next_offset.is_some() {
                    // Without an offset, the beginning has merely moved before the first fetch.
                    self.recover_offset(index, divergent_offset)?;
                }
                self.update_assignment(consumer_queue)
            }
            _ => match classify_error(format_args!("read {}", reader.partition), &KafkaError::MessageConsumption(code))
            {
                ConnectorError::Fatal(error) => bail!("{error}: {cause}"),
                ConnectorError::Transient { cause: what, .. } => {
                    tracing::warn!("{}: {what}: {cause}; retrying", self.config.connection.node);
                    Ok(())
                }
            },
        }
    }

    /// Repositions a partition whose offset is out of range or has failed validation.
    fn recover_offset(&mut self, index: usize, divergent_offset: Option<i64>) -> Result<()> {
        let reader = &self.readers[index];
        let fetch_offset = |offset| {
            let found = self
                .retry_until_stopped(|| self.consumer.fetch_offsets(std::slice::from_ref(&reader.partition), offset));
            found.map(|offsets| offsets.get(&reader.partition).copied().unwrap_or(0))
        };
        let log = fetch_offset(Offset::Beginning)?..fetch_offset(Offset::End)?;
        let is_same_topic = self.initial_offsets.topic_ids.contains_key(&reader.partition.topic);
        let Recovery { offset, loss } = plan_recovery(reader, log, divergent_offset, is_same_topic);
        if let Some(loss) = loss {
            self.report_loss(&loss, &format!("offset {offset}"))?;
        }
        let reader = &mut self.readers[index];
        (reader.next_offset, reader.last_read, reader.is_validating) = (Some(offset), None, false);
        self.push_position(index)
    }

    /// Fails with `loss`, or logs it if the job may skip to `resume_point`.
    fn report_loss(&self, loss: &str, resume_point: &str) -> Result<()> {
        if self.config.on_lost_offsets == OnLostOffsets::Fail {
            bail!("{loss}. To continue from {resume_point}, set `on_lost_offsets = \"skip\"`");
        }
        tracing::warn!("{}: {loss}; continuing from {resume_point}", self.config.connection.node);
        Ok(())
    }

    fn get_positions(&self) -> impl Iterator<Item = PartitionPosition> {
        self.readers.iter().map(|reader| (reader.next_offset, reader.last_read))
    }

    /// Makes the next checkpoint store the partition's position, although no message was read.
    fn push_position(&self, index: usize) -> Result<()> {
        self.push_batch(index, RawBatchBuilder::new(&self.readers[index], self.config, &[]).finish(), None)
    }

    /// `previous_position` is the partition's `last_read` before the batch's first row.
    fn push_batch(&self, index: usize, raw_batch: RawBatch, previous_position: Option<LogPosition>) -> Result<()> {
        let (metadata, final_positions): (_, Vec<_>) = (self.metadata.clone(), self.get_positions().collect());
        let source_offset = move |raw_batch: &RawBatch, processed_count: usize| {
            let mut positions = final_positions.clone();
            if let Some(next_row) = raw_batch.rows.get(processed_count) {
                let last_read = raw_batch.rows[..processed_count].last().map_or(previous_position, |row| {
                    positions[index].1.map(|position| LogPosition { offset: row.number as i64 + 1, ..position })
                });
                positions[index] = (Some(next_row.number as i64), last_read);
            }
            metadata.build_offsets(positions.into_iter()).encode()
        };
        Ok(self.source_queue.push(raw_batch, Box::new(source_offset))?)
    }
}

/// Retries `attempt` until it succeeds, fails fatally or the job stops.
fn retry_until_stopped<T>(
    source_queue: &SourceQueue,
    outage_reporter: &OutageReporter,
    node: &str,
    attempt: impl FnMut() -> Result<T, ConnectorError>,
) -> Result<T> {
    let retry_loop =
        RetryLoop::new(Retry::default()).with_logging(node, "reading").with_outage_reporter(outage_reporter);
    retry_loop.run_blocking(attempt, |delay| {
        // A disconnected source is not idle, so it must hold the watermark.
        source_queue.set_lag(source_queue.get_lag().unwrap_or(0).max(1));
        Ok(source_queue.sleep_unless_stopping(delay)?)
    })
}
