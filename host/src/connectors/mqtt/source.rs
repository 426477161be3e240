//! The `mqtt` source: a persistent session that subscribes at QoS 1. A message is acknowledged only after it is synced
//! to the write-ahead log, so none is lost, but the broker redelivers those whose acknowledgement it did not receive.

use std::sync::Arc;

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;

use super::broker::{Broker, Session};
use super::subscriber::{Subscriber, Subscription};
use super::topic::check_topic_filter;
use crate::checkpoint::OperatorIdentity;
use crate::connectors::api::context::{ConfigContext, ConnectorContext};
use crate::connectors::api::source::{Source, SourceProperties};
use crate::connectors::api::source_queue::SourceQueue;
use crate::connectors::api::source_task::spawn_source;
use crate::formats::Format;
use crate::formats::registry::MessageFormat;

#[derive(Deserialize, JsonSchema)]
struct Settings {
    /// The topic filters to subscribe to. `+` matches one level, and `#` all remaining levels.
    topics: Vec<String>,
    /// The format of a payload. By default `json`.
    format: Option<MessageFormat>,
    /// Whether to read retained messages, which the broker sends again at each connection. By default `true`.
    retained: Option<bool>,
}

struct MqttSource {
    broker: Broker,
    subscription: Subscription,
}

pub fn configure(config_context: &mut ConfigContext) -> Option<Arc<dyn Source>> {
    let (broker, settings) = (Broker::configure(config_context), config_context.take::<Settings>());
    let Settings { topics, format, retained } = settings?;
    for filter in &topics {
        if let Err(cause) = check_topic_filter(filter) {
            config_context.add_error("topics", format!("the filter {filter:?} {cause}"));
        }
    }
    if topics.is_empty() && config_context.section.get("topics").is_some() {
        config_context.add_error("topics", "expected at least one topic filter");
    }
    let subscription = Subscription {
        node: config_context.node.to_owned(),
        filters: topics,
        format: format.map_or(Format::Json, |format| format.record_format.clone()),
        reads_retained: retained.unwrap_or(true),
    };
    Some(Arc::new(MqttSource { broker: broker?, subscription }))
}

impl Source for MqttSource {
    fn get_properties(&self) -> SourceProperties {
        let is_opaque = self.subscription.format != Format::Json;
        SourceProperties { is_opaque, has_envelopes: true, acknowledges_records: true, ..SourceProperties::default() }
    }

    /// Its offset is in its own log, so the broker and the filters may change between runs.
    fn identity(&self) -> OperatorIdentity {
        OperatorIdentity::new("mqtt")
    }

    fn create_initial_offset(&self, context: &ConnectorContext) -> Result<Option<Vec<u8>>> {
        self.broker.check_login(Session::Persistent, context).map(|()| None)
    }

    fn start(&self, source_offset: Option<&[u8]>, source_queue: SourceQueue, context: &ConnectorContext) -> Result<()> {
        // A restart resumes the session, and another copy of the job has its own.
        let client_id_seed = format!("{}.{}", context.run_id, self.subscription.node);
        let client = self.broker.create_client(client_id_seed.as_bytes(), context)?;
        spawn_source(source_queue.clone(), context, |shutdown| {
            Subscriber::new(client, self.subscription.clone(), source_queue, shutdown)
                .run(source_offset.is_some(), context.outage_reporter.clone())
        })
    }
}
