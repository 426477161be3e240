//! The `mqtt` sink: it publishes at QoS 1, at least once. A buffered row is the topic's length, the topic and the
//! payload.

use std::collections::VecDeque;
use std::num::NonZeroU16;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use rumqttc::{Packet, Publish, QoS};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::Mutex;

use super::broker::{Broker, Client, Session};
use super::connection::Connection;
use super::topic_template::{TopicSetting, TopicTemplate};
use crate::checkpoint::OperatorIdentity;
use crate::connectors::api::context::{ConfigContext, ConnectorContext};
use crate::connectors::api::sink::delivery::{Delivery, Guarantee};
use crate::connectors::api::sink::{Encoder, PreviousOutput, Protocol, Sink, SinkWriter, WriteBatch, WriteResult};
use crate::formats::registry::MessageFormat;
use crate::formats::{Converter, Format, Schema};
use crate::io::retry::{ConnectorError, Retry};

const DEFAULT_IN_FLIGHT: usize = 100;
/// No further message is queued while a write has this many bytes.
const MAX_WRITE_BYTES: usize = 1 << 20;

#[derive(Deserialize, JsonSchema)]
struct Settings {
    /// The topic. Each `{…}` is a SQL expression that gives text within one level: "devices/{id}/command".
    topic: TopicSetting,
    /// The format of a payload. By default text and bytes are written unchanged, and other records as JSON.
    format: Option<MessageFormat>,
    /// Whether the broker retains each topic's last message for later subscribers.
    #[serde(default)]
    retain: bool,
    /// The maximum number of unacknowledged messages. By default 100.
    in_flight: Option<NonZeroU16>,
    /// The backoff between attempts. A sink retries for as long as an outage lasts.
    #[serde(default)]
    retry: Retry,
    /// The job stops if more rows than this fail to encode before the first that succeeds. By default 100.
    max_rejected: Option<usize>,
}

#[derive(Clone)]
struct MqttSink {
    node: String,
    broker: Broker,
    topic: Arc<TopicTemplate>,
    format: Option<Format>,
    retain: bool,
    max_in_flight: usize,
    delivery: Delivery,
}

pub fn configure(config_context: &mut ConfigContext) -> Option<Arc<dyn Sink>> {
    let (broker, settings) = (Broker::configure(config_context), config_context.take::<Settings>());
    let Settings { topic, format, retain, in_flight, retry, max_rejected } = settings?;
    config_context.section.get("topic")?;
    let (topic, broker) = (TopicTemplate::compile(topic, config_context), broker?);
    if broker.client_id.is_some() && config_context.document.root.child("cluster").is_some() {
        config_context
            .add_error("client_id", "each partition of a cluster has its own connection, and they cannot share an id")
            .fix("remove `client_id`");
    }
    Some(Arc::new(MqttSink {
        node: config_context.node.to_owned(),
        broker,
        topic: Arc::new(topic?),
        format: format.map(|format| format.record_format.clone()),
        retain,
        max_in_flight: in_flight.map_or(DEFAULT_IN_FLIGHT, |count| count.get().into()),
        delivery: Delivery { guarantee: Guarantee::AtLeastOnce, retry, max_rejected, ..Delivery::default() },
    }))
}

impl Sink for MqttSink {
    /// The broker stores no progress, so it and the topic may change between runs.
    fn identity(&self) -> OperatorIdentity {
        OperatorIdentity::new("mqtt")
    }

    fn protocol(&self) -> Protocol {
        Protocol { rejects_rows: false, batches_per_send: 1024, max_wait: Duration::ZERO, ..self.delivery.protocol() }
    }

    fn create_initial_committable(&self, _: Option<PreviousOutput>, context: &ConnectorContext) -> Result<Vec<u8>> {
        self.broker.check_login(Session::Clean, context).map(|()| Vec::new())
    }

    fn open(&self, _: &[u8], _: &[Arc<Schema>], context: &ConnectorContext) -> Result<Arc<dyn SinkWriter>> {
        let client = self.broker.create_random_client(context)?;
        let writer = Arc::new(MqttSinkWriter { sink: self.clone(), client, state: Mutex::default() });
        context.io.spawn(keep_connection_alive(Arc::downgrade(&writer)));
        Ok(writer)
    }
}

struct MqttSinkWriter {
    sink: MqttSink,
    client: Client,
    state: Mutex<WriterState>,
}

#[derive(Default)]
struct WriterState {
    /// It is taken out while in use, so that a failure or a cancellation closes it.
    connection: Option<Connection>,
    /// The number of leading rows of the current send that the broker has acknowledged. A retry skips them.
    acknowledged_row_count: usize,
}

/// Pings the broker between sends, and disconnects if it does not respond. It ends once the writer is dropped.
async fn keep_connection_alive(weak_writer: Weak<MqttSinkWriter>) {
    while let Some(writer) = weak_writer.upgrade() {
        let (mut state, poll_interval) = (writer.state.lock().await, writer.sink.broker.keep_alive / 4);
        if let Some(mut connection) = state.connection.take() {
            match ping_broker(&mut connection).await {
                Ok(()) => state.connection = Some(connection),
                Err(error) => tracing::debug!("{}: closing the idle connection: {error:?}", writer.sink.node),
            }
        }
        drop(state);
        drop(writer);
        tokio::time::sleep(poll_interval).await;
    }
}

async fn ping_broker(connection: &mut Connection) -> Result<(), ConnectorError> {
    if !connection.ping_if_due().await? {
        return Ok(());
    }
    match connection.read_packet().await? {
        Packet::PingResp => Ok(()),
        other => Err(connection.reject_packet(&other)),
    }
}

fn list_rows(write_batch: &Arc<WriteBatch>) -> impl Iterator<Item = Bytes> {
    (0..write_batch.rows.len()).map(|index| write_batch.share_rows(index..index + 1))
}

impl MqttSinkWriter {
    fn decode_row(&self, row: &Bytes, packet_id: u16) -> Result<Publish> {
        let topic_end = row.first_chunk().map(|&length| 2 + usize::from(u16::from_le_bytes(length)));
        let topic_end = topic_end.filter(|&end| end <= row.len()).context("a buffered row is truncated")?;
        let (topic, payload) = (row.slice(2..topic_end), row.slice(topic_end..));
        Ok(Publish { dup: false, qos: QoS::AtLeastOnce, retain: self.sink.retain, topic, pkid: packet_id, payload })
    }

    /// Publishes the rows after the first `acknowledged_row_count`, which it advances.
    async fn publish_rows(
        &self,
        connection: &mut Connection,
        write_batches: &[Arc<WriteBatch>],
        acknowledged_row_count: &mut usize,
    ) -> Result<(), ConnectorError> {
        let mut rows =
            write_batches.iter().flat_map(list_rows).skip(*acknowledged_row_count).zip((1..=u16::MAX).cycle());
        // The packet id of each message in flight, and whether it has been acknowledged out of order.
        let mut in_flight = VecDeque::new();
        loop {
            let mut write_bytes = 0;
            while in_flight.len() < self.sink.max_in_flight
                && write_bytes < MAX_WRITE_BYTES
                && let Some((row, packet_id)) = rows.next()
            {
                let packet = Packet::Publish(self.decode_row(&row, packet_id)?);
                connection.queue_packet(&packet)?;
                in_flight.push_back((packet_id, false));
                write_bytes += packet.size();
            }
            if in_flight.is_empty() {
                return Ok(());
            }
            connection.flush().await?;
            connection.receive().await?;
            while let Some(packet) = connection.take_packet()? {
                let message = match &packet {
                    Packet::PubAck(acknowledgement) => in_flight.iter_mut().find(|(id, _)| *id == acknowledgement.pkid),
                    _ => None,
                };
                let (_, is_acknowledged) = message.ok_or_else(|| connection.reject_packet(&packet))?;
                *is_acknowledged = true;
                while in_flight.pop_front_if(|(_, is_acknowledged)| *is_acknowledged).is_some() {
                    *acknowledged_row_count += 1;
                }
            }
        }
    }
}

impl SinkWriter for MqttSinkWriter {
    fn encoder(&self, format: &Format) -> Encoder<'_> {
        let default_format = if matches!(format, Format::Text | Format::Bytes) { format } else { &Format::Json };
        let mut converter = Converter::new(format, self.sink.format.as_ref().unwrap_or(default_format));
        let (mut topic_renderer, max_message) = (self.sink.topic.create_renderer(format), self.sink.broker.max_message);
        Box::new(move |row, out| {
            let topic_start = out.len() + 2;
            out.resize(topic_start, 0);
            topic_renderer.write_topic(row, out)?;
            let payload_start = out.len();
            out[topic_start - 2..topic_start].copy_from_slice(&((payload_start - topic_start) as u16).to_le_bytes());
            if !row.tombstone {
                converter.convert(row.value, out).map_err(|cause| cause.to_string())?;
            }
            match out.len() - payload_start {
                size if size > max_message.bytes() => {
                    Err(format!("the payload has {size} bytes, and `max_message` is {max_message}"))
                }
                _ => Ok(()),
            }
        })
    }

    fn send<'a>(&'a self, write_batches: &'a [Arc<WriteBatch>]) -> BoxFuture<'a, Result<WriteResult, ConnectorError>> {
        Box::pin(async {
            let mut state = self.state.lock().await;
            let mut connection = match state.connection.take() {
                Some(connection) => connection,
                None => self.client.connect(Session::Clean).await?.0,
            };
            self.publish_rows(&mut connection, write_batches, &mut state.acknowledged_row_count).await?;
            *state = WriterState { connection: Some(connection), acknowledged_row_count: 0 };
            Ok(WriteResult::default())
        })
    }
}
