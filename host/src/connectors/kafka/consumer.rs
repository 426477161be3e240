//! A consumer, and its requests for metadata and offsets.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};

use super::client::{DetachedClient, ErrorCollector, REQUEST_TIMEOUT};
use super::error::classify_error;
use super::known_topics::KnownTopics;
use super::native;
use super::partition::Partition;
use super::settings::Connection;
use crate::connectors::api::context::{ConnectorContext, Continuity};
use crate::io::retry::ConnectorError;

pub struct ClusterMetadata {
    /// The cluster's id, which outlives its brokers' addresses.
    pub cluster_id: String,
    pub partitions: Vec<Partition>,
}

impl ClusterMetadata {
    /// Compares the cluster's id with `stored_id`, from a checkpoint.
    pub fn check_continuity(&self, stored_id: &str) -> Continuity {
        match self.cluster_id == stored_id {
            true => Continuity::Continues,
            false => {
                Continuity::Changed(format!("the Kafka cluster has changed from {stored_id} to {}", self.cluster_id))
            }
        }
    }
}

/// A consumer with manually assigned partitions, which joins no group.
pub struct Consumer {
    pub client: DetachedClient<BaseConsumer<ErrorCollector>>,
    brokers: String,
    known_topics: Arc<KnownTopics>,
}

impl Consumer {
    pub fn new(connection: &Connection, context: &ConnectorContext, group: &str) -> anyhow::Result<Self> {
        const DEFAULT_FETCH_BYTES: u32 = 2 << 20;
        // librdkafka rejects a `fetch.max.bytes` below `message.max.bytes`.
        let message_bytes = connection.get_property("message.max.bytes").and_then(|text| text.trim().parse().ok());
        let fetch_bytes = DEFAULT_FETCH_BYTES.max(message_bytes.unwrap_or(0)).to_string();
        let defaults = [
            ("group.id", group),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("enable.partition.eof", "true"),
            ("auto.offset.reset", "error"),
            ("isolation.level", "read_committed"),
            ("check.crcs", "true"),
            ("fetch.wait.max.ms", "100"),
            ("fetch.max.bytes", &fetch_bytes),
            ("queued.min.messages", "15000"),
            ("queued.max.messages.kbytes", "8192"),
            // By default a full queue pauses fetching for a second.
            ("fetch.queue.backoff.ms", "5"),
        ];
        let client = connection.create_client(context, &defaults)?;
        Ok(Self { client, brokers: connection.brokers.clone(), known_topics: connection.known_topics.clone() })
    }

    /// Polls the client's events, and takes the most severe connection error.
    pub fn take_connection_error(&self) -> Option<ConnectorError> {
        native::poll_events(&self.client);
        self.client.context().take_connection_error()
    }

    /// Fetches the partitions of `topics`. Rejected credentials, or a topic that stays unknown, are fatal.
    pub fn fetch_cluster_metadata(&self, topics: &[String]) -> Result<ClusterMetadata, ConnectorError> {
        let mut partitions = Vec::new();
        for topic in topics {
            partitions
                .extend((0..self.count_partitions(topic)?).map(|number| Partition { topic: topic.clone(), number }));
        }
        let cluster_id = self.client.client().fetch_cluster_id(REQUEST_TIMEOUT);
        Ok(ClusterMetadata {
            cluster_id: cluster_id.ok_or_else(|| ConnectorError::transient("Kafka returned no cluster id"))?,
            partitions,
        })
    }

    /// Compares the cluster's id with `cluster_id`. An outage passes, since the job checks again when it reconnects.
    pub fn check_continuity(&self, topics: &[String], cluster_id: &str) -> anyhow::Result<Continuity> {
        match self.fetch_cluster_metadata(topics) {
            Ok(cluster_metadata) => Ok(cluster_metadata.check_continuity(cluster_id)),
            Err(ConnectorError::Transient { .. }) => Ok(Continuity::Continues),
            Err(ConnectorError::Fatal(error)) => Err(error),
        }
    }

    fn count_partitions(&self, topic: &str) -> Result<i32, ConnectorError> {
        /// How long to wait for a topic that the node has never seen. Its name is more likely wrong than new.
        const NEW_TOPIC_TIMEOUT: Duration = Duration::from_secs(3);
        const NEW_TOPIC_POLL_INTERVAL: Duration = Duration::from_millis(100);
        let mut deadline = None;
        loop {
            if let Some(partition_count) = self.request_partition_count(topic)? {
                self.known_topics.record_present(topic);
                return Ok(partition_count);
            }
            let cause = format!("Kafka at {} has no topic `{topic}`", self.brokers);
            if self.known_topics.record_unknown(topic) {
                return Err(ConnectorError::transient(cause));
            }
            if Instant::now() >= *deadline.get_or_insert(Instant::now() + NEW_TOPIC_TIMEOUT) {
                return Err(anyhow!(cause).into());
            }
            std::thread::sleep(NEW_TOPIC_POLL_INTERVAL);
        }
    }

    /// Returns `None` if the broker does not know `topic`.
    fn request_partition_count(&self, topic: &str) -> Result<Option<i32>, ConnectorError> {
        /// Applies once a connection has failed. Brokers that are only slow get `2 * REQUEST_TIMEOUT`.
        const RECONNECT_TIMEOUT: Duration = Duration::from_secs(3);
        // The first timeouts are short, since connection errors are visible only between requests.
        let (started_at, mut timeout, mut failure) = (Instant::now(), Duration::from_millis(200), None);
        let metadata = loop {
            match (self.client.fetch_metadata(Some(topic), timeout), self.take_connection_error()) {
                (Ok(metadata), _) => break metadata,
                (_, Some(fatal @ ConnectorError::Fatal(_))) => return Err(fatal),
                (_, Some(ConnectorError::Transient { cause, .. })) => {
                    // "1/1 brokers are down" is less specific than the previous error.
                    failure = failure.filter(|_| cause.contains("are down")).or(Some(cause));
                }
                (_, None) => {}
            }
            if started_at.elapsed() > if failure.is_some() { RECONNECT_TIMEOUT } else { 2 * REQUEST_TIMEOUT } {
                let cause = failure.as_deref().unwrap_or("no response");
                return Err(ConnectorError::transient(format_args!("cannot reach Kafka at {}: {cause}", self.brokers)));
            }
            std::thread::sleep(Duration::from_millis(20));
            timeout = (2 * timeout).min(REQUEST_TIMEOUT);
        };
        let topic_metadata =
            metadata.topics().first().ok_or_else(|| ConnectorError::transient("Kafka returned no topic metadata"))?;
        match topic_metadata.error().map(Code::from) {
            None => Ok(Some(topic_metadata.partitions().len() as i32)),
            Some(Code::UnknownTopicOrPartition) => Ok(None),
            Some(code) => {
                Err(classify_error(format_args!("look up the topic `{topic}`"), &KafkaError::MetadataFetch(code)))
            }
        }
    }

    /// Resolves `target`, which is `Beginning`, `End` or a time in milliseconds. Omits partitions with no message at or
    /// after the time.
    pub fn fetch_offsets(
        &self,
        partitions: &[Partition],
        target: Offset,
    ) -> Result<BTreeMap<Partition, i64>, ConnectorError> {
        if partitions.is_empty() {
            return Ok(BTreeMap::new());
        }
        let request = Partition::build_list(partitions.iter().map(|partition| (partition, target)));
        collect_offsets(self.client.offsets_for_times(request, REQUEST_TIMEOUT), "look up offsets")
    }

    /// Fetches the group's committed offsets. Omits partitions that have none.
    pub fn fetch_group_offsets(&self, partitions: &[Partition]) -> Result<BTreeMap<Partition, i64>, ConnectorError> {
        let request = Partition::build_list(partitions.iter().map(|partition| (partition, Offset::Invalid)));
        collect_offsets(self.client.committed_offsets(request, REQUEST_TIMEOUT), "read the group's offsets")
    }
}

fn collect_offsets(
    response: Result<TopicPartitionList, KafkaError>,
    action: &str,
) -> Result<BTreeMap<Partition, i64>, ConnectorError> {
    let mut offsets = BTreeMap::new();
    for entry in response.map_err(|error| classify_error(action, &error))?.elements() {
        entry.error().map_err(|error| classify_error(action, &error))?;
        if let Offset::Offset(offset) = entry.offset() {
            offsets.insert(Partition { topic: entry.topic().to_owned(), number: entry.partition() }, offset);
        }
    }
    Ok(offsets)
}
