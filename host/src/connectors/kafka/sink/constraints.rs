//! The constraints that a topic's configuration puts on messages. A broker rejects a whole batch for one invalid
//! message, which aborts the transaction, so messages are checked first.

use super::settings::SinkConfig;
use crate::connectors::api::context::ConnectorContext;
use crate::connectors::kafka::native::OutgoingMessage;
use crate::connectors::kafka::topic_config::fetch_topic_config;
use crate::formats::format_timestamp;
use crate::io::retry::ConnectorError;

/// The bytes of a record batch besides its messages.
const BATCH_OVERHEAD_BYTES: i64 = 128;
/// librdkafka's default, which is under the brokers'.
const DEFAULT_BATCH_BYTES: i64 = 1_000_000;

#[derive(Clone, Copy)]
pub struct TopicConstraints {
    /// The producer itself rejects a larger message.
    pub batch_bytes: i64,
    needs_key: bool,
    /// How far a timestamp may be from the clock, in milliseconds.
    max_past_millis: i64,
    max_future_millis: i64,
}

impl TopicConstraints {
    /// A client that is not authorized to read the configuration uses the defaults.
    pub fn fetch(config: &SinkConfig, context: &ConnectorContext) -> Result<Self, ConnectorError> {
        let topic_config = fetch_topic_config(&config.connection, &config.topic, context)?;
        let text = |name: &str| topic_config.get(name).map(String::as_str);
        let number = |name| text(name).and_then(|text| text.parse::<i64>().ok());
        let get_time_limit = |name| number(name).filter(|_| text("message.timestamp.type") == Some("CreateTime"));
        let batch_bytes = number("max.message.bytes").map(|limit| limit.saturating_sub(BATCH_OVERHEAD_BYTES));
        Ok(Self {
            batch_bytes: batch_bytes.unwrap_or(DEFAULT_BATCH_BYTES).clamp(1000, 1_000_000_000),
            needs_key: text("cleanup.policy").is_some_and(|policy| policy.contains("compact")),
            max_past_millis: get_time_limit("message.timestamp.before.max.ms").unwrap_or(i64::MAX),
            max_future_millis: get_time_limit("message.timestamp.after.max.ms").unwrap_or(i64::MAX),
        })
    }

    pub fn check(&self, message: &OutgoingMessage, now_millis: i64) -> Result<(), String> {
        let accepted =
            now_millis.saturating_sub(self.max_past_millis)..=now_millis.saturating_add(self.max_future_millis);
        match message {
            OutgoingMessage { key: None, .. } if self.needs_key => {
                Err("the topic is compacted, so it needs a key".to_owned())
            }
            OutgoingMessage { millis: millis @ 1.., .. } if !accepted.contains(millis) => Err(format!(
                "its time, {}, is out of the topic's range (message.timestamp.*.max.ms); see `timestamp = \"now\"`",
                format_timestamp(millis.saturating_mul(1000))
            )),
            _ => Ok(()),
        }
    }
}
