//! The source's task: it connects, subscribes, and logs and acknowledges messages in batches.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use rumqttc::{Packet, PubAck, PubComp, PubRec, Publish, QoS, SubAck, Subscribe, SubscribeFilter, SubscribeReasonCode};
use tokio_util::sync::CancellationToken;

use super::broker::{Client, Session};
use super::connection::Connection;
use super::topic::can_deliver;
use crate::config::Size;
use crate::connectors::api::source_queue::SourceQueue;
use crate::formats::Format;
use crate::io::retry::{ConnectorError, OutageReporter, Retry, RetryLoop};
use crate::record::{Envelopes, Frame, RawBatch, SourceSplit, pack};

/// The backoff is reset after a connection that lasts this long. Clients with one identifier disconnect each other.
const STABLE_CONNECTION_DURATION: Duration = Duration::from_secs(5);
const BACKPRESSURE_POLL_INTERVAL: Duration = Duration::from_millis(5);
/// The length of the prefix that an oversized message's error record keeps.
const OVERSIZED_PREFIX_BYTES: usize = 1 << 10;

#[derive(Clone)]
pub struct Subscription {
    pub node: String,
    pub filters: Vec<String>,
    pub format: Format,
    pub reads_retained: bool,
}

pub struct Subscriber {
    client: Client,
    subscription: Subscription,
    source_queue: SourceQueue,
    shutdown: CancellationToken,
    split: Arc<SourceSplit>,
    message_count: u64,
    has_reported_stale_subscription: bool,
}

impl Subscriber {
    pub fn new(
        client: Client,
        subscription: Subscription,
        source_queue: SourceQueue,
        shutdown: CancellationToken,
    ) -> Self {
        let (source, name, unit) = (subscription.node.clone(), "the MQTT session".to_owned(), "message".to_owned());
        let split = Arc::new(SourceSplit { source, name, unit });
        Self {
            client,
            subscription,
            source_queue,
            shutdown,
            split,
            message_count: 0,
            has_reported_stale_subscription: false,
        }
    }

    /// Reconnects until the job stops. `expects_session` is true if an earlier run is known to have subscribed.
    pub async fn run(mut self, mut expects_session: bool, outage_reporter: OutageReporter) -> anyhow::Result<()> {
        let (node, shutdown) = (self.subscription.node.clone(), self.shutdown.clone());
        let mut retry_loop =
            RetryLoop::new(Retry::default()).with_logging(&node, "reading").with_outage_reporter(&outage_reporter);
        while let Some(connected) = shutdown.run_until_cancelled(self.client.connect(Session::Persistent)).await {
            let error = match connected {
                Err(error) => error,
                Ok((mut connection, has_session)) => {
                    if std::mem::replace(&mut expects_session, true) && !has_session {
                        tracing::warn!("{node}: the broker has lost the session, and any messages that it had queued");
                    }
                    outage_reporter.report_recovery();
                    let connected_at = Instant::now();
                    match self.read_messages(&mut connection).await {
                        Err(error @ ConnectorError::Transient { .. }) => {
                            if connected_at.elapsed() >= STABLE_CONNECTION_DURATION {
                                retry_loop.reset_backoff();
                            }
                            error
                        }
                        result => {
                            connection.disconnect().await;
                            let Err(fatal_error) = result else { break };
                            fatal_error
                        }
                    }
                }
            };
            shutdown.run_until_cancelled(tokio::time::sleep(retry_loop.record_failure(error)?)).await;
        }
        Ok(())
    }

    /// Returns `Ok` when the job stops, with every logged message acknowledged.
    async fn read_messages(&mut self, connection: &mut Connection) -> Result<(), ConnectorError> {
        // A session that is present may lack subscriptions: a run may have crashed, or had other filters.
        let filters = self.subscription.filters.iter().map(|path| SubscribeFilter::new(path.clone(), QoS::AtLeastOnce));
        connection.queue_packet(&Packet::Subscribe(Subscribe { pkid: 1, filters: filters.collect() }))?;
        connection.flush().await?;
        loop {
            let (raw_batch, acknowledgements) = self.take_batch(connection)?;
            if !raw_batch.rows.is_empty() {
                let (source_queue, needs_sync) = (self.source_queue.clone(), !acknowledgements.is_empty());
                let log_task = tokio::task::spawn_blocking(move || {
                    source_queue.log_and_enqueue(raw_batch)?;
                    if needs_sync { source_queue.sync_log() } else { Ok(()) }
                });
                log_task.await.map_err(anyhow::Error::from)??;
            }
            acknowledgements.iter().try_for_each(|packet| connection.queue_packet(packet))?;
            connection.flush().await?;
            let receive = async {
                while self.source_queue.is_full() {
                    connection.ping_if_due().await?;
                    tokio::time::sleep(BACKPRESSURE_POLL_INTERVAL).await;
                }
                connection.receive_with_pings().await
            };
            let Some(result) = self.shutdown.run_until_cancelled(receive).await else { return Ok(()) };
            result?;
        }
    }

    /// Returns the buffered messages, and the packets to send once they are durable.
    fn take_batch(&mut self, connection: &mut Connection) -> Result<(RawBatch, Vec<Packet>), ConnectorError> {
        let mut raw_batch = RawBatch {
            split: self.split.clone(),
            format: self.subscription.format.clone(),
            data: Vec::new(),
            rows: Vec::new(),
            faults: Vec::new(),
            envelopes: None,
        };
        let (mut acknowledgements, now) = (Vec::new(), jiff::Timestamp::now().as_microsecond());
        while let Some(packet) = connection.take_packet()? {
            match packet {
                Packet::Publish(publish) => {
                    if self.is_selected(&publish) {
                        self.add_message(&publish, connection.get_payload_size(&publish), now, &mut raw_batch);
                    }
                    acknowledgements.extend(match publish.qos {
                        QoS::AtMostOnce => None,
                        QoS::AtLeastOnce => Some(Packet::PubAck(PubAck::new(publish.pkid))),
                        // Another client may have subscribed at QoS 2 under the same `client_id`.
                        QoS::ExactlyOnce => Some(Packet::PubRec(PubRec::new(publish.pkid))),
                    });
                }
                Packet::PubRel(release) => acknowledgements.push(Packet::PubComp(PubComp::new(release.pkid))),
                Packet::SubAck(acknowledgement) => self.check_subscriptions(&acknowledgement)?,
                Packet::PingResp => {}
                other => return Err(connection.reject_packet(&other)),
            }
        }
        Ok((raw_batch, acknowledgements))
    }

    fn check_subscriptions(&self, acknowledgement: &SubAck) -> anyhow::Result<()> {
        let (Subscription { node, filters, .. }, Client { connector, client_id, .. }) =
            (&self.subscription, &self.client);
        for (index, filter) in filters.iter().enumerate() {
            match acknowledgement.return_codes.get(index) {
                None | Some(SubscribeReasonCode::Failure) => {
                    return Err(anyhow!("the broker {connector} rejected the subscription to `{filter}`"));
                }
                Some(SubscribeReasonCode::Success(QoS::AtMostOnce)) => {
                    tracing::warn!("{node}: the broker granted only QoS 0 for `{filter}`, so messages may be lost");
                }
                Some(SubscribeReasonCode::Success(_)) => {}
            }
        }
        tracing::info!("{node}: subscribed at {connector} with client id {client_id}");
        Ok(())
    }

    fn is_selected(&mut self, publish: &Publish) -> bool {
        let (Subscription { node, filters, reads_retained, .. }, topic) =
            (&self.subscription, String::from_utf8_lossy(&publish.topic));
        let is_subscribed = filters.iter().any(|filter| can_deliver(filter, &topic));
        if !is_subscribed && !std::mem::replace(&mut self.has_reported_stale_subscription, true) {
            tracing::warn!(
                "{node}: the session has a subscription that is not in `topics`; discarding its messages, such as on \
                 {topic:?}"
            );
        }
        is_subscribed && (*reads_retained || !publish.retain)
    }

    fn add_message(&mut self, publish: &Publish, payload_size: Size, arrival_time: i64, raw_batch: &mut RawBatch) {
        let RawBatch { format, data, rows, faults, envelopes, .. } = raw_batch;
        let (start, max_message) = (data.len(), self.client.broker.max_message);
        data.extend_from_slice(&publish.payload);
        if payload_size > max_message {
            data.truncate(start + OVERSIZED_PREFIX_BYTES);
            let cause = format!("the payload has {} bytes, and `max_message` is {max_message}", payload_size.0);
            faults.push((rows.len() as u32, cause));
        }
        self.message_count += 1;
        rows.push(Frame { span: start as u32..data.len() as u32, number: self.message_count });
        let Envelopes { keys, headers, times, tombstones, .. } = envelopes.get_or_insert_default();
        let all_headers = [("topic", &publish.topic[..]), ("retained", b"true")];
        headers.push(&pack(&&all_headers[..1 + usize::from(publish.retain)]));
        keys.push(&publish.topic);
        times.push(Some(arrival_time));
        tombstones.push(payload_size.0 == 0 && *format == Format::Json);
    }
}
