//! The settings of a `kafka` sink.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::message::Timestamp;
use crate::config::Period;
use crate::connectors::api::context::ConfigContext;
use crate::connectors::api::sink::delivery::Delivery;
use crate::connectors::http::client::{HttpService, HttpSettings};
use crate::connectors::kafka::settings::{Connection, check_topic};
use crate::connectors::time_parsers::UpstreamTimeParsers;
use crate::formats::Format;
use crate::formats::registry::MessageFormat;

#[derive(Deserialize, JsonSchema)]
struct Settings {
    /// The topic to write. It must exist.
    topic: String,
    /// The format of a message's value. By default text and bytes are written unchanged, and other records as JSON.
    format: Option<MessageFormat>,
    /// A schema registry. Values are then written as Avro, in its framing.
    registry: Option<HttpSettings>,
    /// The registry's subject. By default `TOPIC-value`.
    subject: Option<String>,
    /// A file with an Avro schema, which is registered. By default the subject's newest schema is used.
    schema: Option<PathBuf>,
    /// The source of a message's timestamp.
    #[serde(default)]
    timestamp: Timestamp,
    /// The prefix of the transactional id and of the marker's group, for ACLs. By default `eddy`.
    id_prefix: Option<String>,
    /// The brokers' `offsets.retention.minutes`. By default 7 days, like theirs.
    offsets_retention: Option<Period>,
}

#[derive(Clone)]
pub struct SinkConfig {
    pub connection: Connection,
    pub topic: String,
    pub delivery: Delivery,
    pub format: Option<Format>,
    pub timestamp: Timestamp,
    /// It writes a cluster's internal topic.
    pub is_internal: bool,
    pub time_parsers: UpstreamTimeParsers,
    pub registry: Option<HttpService>,
    pub subject: String,
    pub schema: Option<PathBuf>,
    pub id_prefix: String,
    pub offsets_retention: Period,
}

impl SinkConfig {
    pub fn configure(config_context: &mut ConfigContext) -> Option<Self> {
        let (connection, settings, delivery) =
            (Connection::configure(config_context), config_context.take::<Settings>(), config_context.take());
        let Settings { topic, format, registry, subject, schema, timestamp, id_prefix, offsets_retention } = settings?;
        check_topic(config_context, "topic", &topic);
        if registry.is_some() && format.is_some() {
            config_context.add_error("format", "with a registry, values are Avro").fix("remove `format`");
        }
        for (field, is_set) in [("subject", subject.is_some()), ("schema", schema.is_some())] {
            if is_set && registry.is_none() {
                config_context.add_error(field, "this needs a schema registry").fix("add `registry.url`");
            }
        }
        Some(Self {
            registry: registry.and_then(|registry| registry.check(config_context, "registry")),
            subject: subject.unwrap_or_else(|| format!("{topic}-value")),
            schema: schema.map(|path| config_context.path("schema", &path)),
            connection: connection?,
            delivery: delivery?,
            topic,
            format: format.map(|format| format.record_format.clone()),
            timestamp,
            is_internal: false,
            time_parsers: UpstreamTimeParsers::new(config_context, None),
            id_prefix: id_prefix.unwrap_or("eddy".to_owned()),
            offsets_retention: offsets_retention.unwrap_or(Period::millis(7 * 86_400_000)),
        })
    }
}
