//! The settings of a `kafka` source.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::Period;
use crate::connectors::api::context::{ConfigContext, ConnectorContext};
use crate::connectors::http::client::{HttpService, HttpSettings};
use crate::connectors::kafka::consumer::{ClusterMetadata, Consumer};
use crate::connectors::kafka::partition::Partition;
use crate::connectors::kafka::schema_registry::Decoder;
use crate::connectors::kafka::settings::{Connection, check_topic};
use crate::formats::registry::TopicFormat;
use crate::formats::{Format, parse_timestamp};
use crate::io::retry::ConnectorError;

#[derive(Deserialize, JsonSchema)]
struct Settings {
    /// The topics to read. Each must exist.
    topics: Vec<String>,
    /// The format of a message's value. By default `json`.
    format: Option<TopicFormat>,
    /// A schema registry. Values in its framing are then read as JSON.
    registry: Option<HttpSettings>,
    /// The start position of a job with no checkpoint: `earliest` (the default), `latest`, `group`, or a time.
    start: Option<String>,
    /// The stop position: `end`, or a time. By default the source is unbounded.
    stop: Option<String>,
    /// The consumer group to which offsets are committed. By default `eddy.JOB.SOURCE`.
    group: Option<String>,
    /// What to do when messages were deleted unread, a log was truncated or a topic was recreated.
    #[serde(default)]
    on_lost_offsets: OnLostOffsets,
    /// The partition discovery interval. By default every 10 seconds.
    discover_every: Option<Period>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnLostOffsets {
    /// Stop the job.
    #[default]
    Fail,
    /// Warn, and continue from the first remaining message that has not been read.
    Skip,
}

/// Times are in Unix milliseconds, like Kafka's.
#[derive(Clone, Copy)]
pub enum Start {
    Earliest,
    Latest,
    Group,
    At(i64),
}

/// What a source's topics are to a cluster.
#[derive(Clone, Copy, PartialEq)]
pub enum TopicRole {
    /// Any message is a record.
    Input,
    /// State is partitioned by the message's key, so a message with no key is an error record.
    KeyedInput,
    /// The job writes the topic, and a header may carry a record's exact time and round.
    Internal,
}

#[derive(Clone)]
pub struct SourceConfig {
    pub connection: Connection,
    /// Sorted.
    pub topics: Vec<String>,
    /// `None` for all partitions, present and future.
    pub partition_filter: Option<Vec<Partition>>,
    pub topic_role: TopicRole,
    pub format: Format,
    /// Messages are Debezium's change events, and `format` is that of the rows in them.
    pub is_debezium: bool,
    pub registry: Option<HttpService>,
    pub start: Start,
    /// Whether it finishes, once it is past `stop_millis` and has read to the end.
    pub is_bounded: bool,
    /// A partition also finishes before its first message of this time or later.
    pub stop_millis: Option<i64>,
    pub group: Option<String>,
    pub on_lost_offsets: OnLostOffsets,
    pub discover_every: Duration,
}

impl SourceConfig {
    pub fn configure(config_context: &mut ConfigContext) -> Option<Self> {
        let (connection, settings) = (Connection::configure(config_context), config_context.take::<Settings>());
        let Settings { mut topics, format, registry, start, stop, group, on_lost_offsets, discover_every } = settings?;
        topics.iter().for_each(|topic| check_topic(config_context, "topics", topic));
        if topics.is_empty() && config_context.section.get("topics").is_some() {
            config_context.add_error("topics", "this names no topic");
        }
        topics.sort();
        topics.dedup();
        if registry.is_some() && matches!(format, Some(TopicFormat::Value(_))) {
            config_context
                .add_error("format", "with a registry, each message names its own format")
                .fix("remove `format`");
        }
        let start = match start.as_deref() {
            None | Some("earliest") => Start::Earliest,
            Some("latest") => Start::Latest,
            Some("group") => Start::Group,
            Some(time) => Start::At(
                parse_time_millis(config_context, "start", time, "`earliest`, `latest`, `group`").unwrap_or(0),
            ),
        };
        let stop_millis = stop
            .as_deref()
            .filter(|&stop| stop != "end")
            .and_then(|time| parse_time_millis(config_context, "stop", time, "`end`"));
        if matches!((start, stop_millis), (Start::At(start), Some(stop)) if stop <= start) {
            config_context.add_error("stop", "this is not after `start`");
        }
        Some(Self {
            registry: registry.and_then(|registry| registry.check(config_context, "registry")),
            connection: connection?,
            topics,
            partition_filter: None,
            topic_role: TopicRole::Input,
            format: match format {
                Some(TopicFormat::Value(format)) => format.record_format.clone(),
                Some(TopicFormat::Debezium) | None => Format::Json,
            },
            is_debezium: format == Some(TopicFormat::Debezium),
            start,
            is_bounded: stop.is_some(),
            stop_millis,
            group,
            on_lost_offsets,
            discover_every: discover_every.map_or(Duration::from_secs(10), |period| period.0),
        })
    }

    /// Whether `stop` is set and is not in the future, so that all input already exists.
    pub fn has_reached_stop_time(&self) -> bool {
        self.is_bounded && self.stop_millis.is_none_or(|stop| stop <= jiff::Timestamp::now().as_millisecond())
    }

    pub fn create_consumer(&self, context: &ConnectorContext) -> anyhow::Result<Consumer> {
        let group = self.group.clone().unwrap_or_else(|| format!("eddy.{}.{}", context.job, self.connection.node));
        Consumer::new(&self.connection, context, &group)
    }

    pub fn open_decoder(&self, context: &ConnectorContext) -> anyhow::Result<Option<Decoder>> {
        self.registry.as_ref().map(|registry| Decoder::open(registry, context)).transpose()
    }

    /// Fetches the cluster's metadata, with only the partitions that this source reads.
    pub fn fetch_cluster_metadata(&self, consumer: &Consumer) -> Result<ClusterMetadata, ConnectorError> {
        let mut cluster_metadata = consumer.fetch_cluster_metadata(&self.topics)?;
        cluster_metadata.partitions.retain(|partition| {
            self.partition_filter.as_ref().is_none_or(|partition_filter| partition_filter.contains(partition))
        });
        Ok(cluster_metadata)
    }
}

fn parse_time_millis(config_context: &mut ConfigContext, field: &str, text: &str, keywords: &str) -> Option<i64> {
    let time = parse_timestamp(text).ok();
    if time.is_none() {
        config_context.add_error(field, format!("expected {keywords}, or a time such as 2026-05-31T14:30:00Z"));
    }
    time.map(|micros| (micros.max(0) + 999) / 1000)
}
