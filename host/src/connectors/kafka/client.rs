//! The ownership and the callbacks of a librdkafka client.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::admin::AdminClient;
use rdkafka::client::Client;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, DeliveryResult, Producer, ProducerContext};

use crate::io::retry::ConnectorError;

/// The timeout of one request to the cluster.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

/// A consumer, a producer or an admin client.
pub trait KafkaClient: Send + Sync + 'static {
    type Context: ClientContext + AsRef<ErrorCollector>;

    fn get_client(&self) -> &Client<Self::Context>;

    fn get_error_collector(&self) -> &ErrorCollector {
        Self::Context::as_ref(self.get_client().context())
    }
}

impl<C: ConsumerContext + AsRef<ErrorCollector> + 'static> KafkaClient for BaseConsumer<C> {
    type Context = C;

    fn get_client(&self) -> &Client<C> {
        self.client()
    }
}

impl KafkaClient for BaseProducer<ErrorCollector> {
    type Context = ErrorCollector;

    fn get_client(&self) -> &Client<ErrorCollector> {
        self.client()
    }
}

impl KafkaClient for AdminClient<ErrorCollector> {
    type Context = ErrorCollector;

    fn get_client(&self) -> &Client<ErrorCollector> {
        self.inner()
    }
}

/// Closing a client can block while the brokers are unavailable, so it is dropped on a detached thread.
pub struct DetachedClient<T: KafkaClient>(Option<Arc<T>>);

impl<T: KafkaClient> DetachedClient<T> {
    pub fn new(client: Arc<T>) -> Self {
        Self(Some(client))
    }
}

impl<T: KafkaClient> Deref for DetachedClient<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_deref().expect("only `drop` takes it")
    }
}

impl<T: KafkaClient> Drop for DetachedClient<T> {
    fn drop(&mut self) {
        let client = self.0.take();
        _ = std::thread::Builder::new().name("kafka-close".into()).spawn(move || drop(client));
    }
}

/// Collects the errors that a client reports when it is polled.
pub struct ErrorCollector {
    node: String,
    connection_error: Mutex<Option<ConnectorError>>,
    delivery_failures: Mutex<Vec<(usize, Code)>>,
    login_retry_start: OnceLock<Instant>,
}

impl ErrorCollector {
    pub fn new(node: &str) -> Self {
        let (connection_error, delivery_failures, login_retry_start) = Default::default();
        Self { node: node.to_owned(), connection_error, delivery_failures, login_retry_start }
    }

    /// Makes a rejected login transient from `start` on, when its token may have expired. Only the first call counts.
    pub fn retry_rejected_logins_from(&self, start: Instant) {
        self.login_retry_start.get_or_init(|| start);
    }

    /// Keeps `error`, unless a fatal one is waiting to be taken.
    pub fn record_error(&self, error: ConnectorError) {
        let mut connection_error = self.connection_error.lock();
        if !matches!(*connection_error, Some(ConnectorError::Fatal(_))) {
            *connection_error = Some(error);
        }
    }

    /// Takes the most severe connection error since the last call.
    pub fn take_connection_error(&self) -> Option<ConnectorError> {
        self.connection_error.lock().take()
    }

    /// Takes the id and the error code of each message that has failed since the last call.
    pub fn take_delivery_failures(&self) -> Vec<(usize, Code)> {
        std::mem::take(&mut self.delivery_failures.lock())
    }
}

impl AsRef<Self> for ErrorCollector {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl ClientContext for ErrorCollector {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        match level {
            // Only the `debug` property enables this level.
            RDKafkaLogLevel::Debug => tracing::info!("{}: {facility} {message}", self.node),
            _ => tracing::debug!("{}: {facility} {message}", self.node),
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let contains_any = |words: &[&str]| words.iter().any(|word| reason.contains(word));
        // librdkafka also reports these two codes for a connection reset during the handshake.
        let is_rejected = match error.rdkafka_error_code() {
            Some(Code::Authentication)
                if self.login_retry_start.get().is_some_and(|start| Instant::now() >= *start) =>
            {
                false
            }
            Some(Code::Authentication) => !contains_any(&["transport failure", "Disconnected", "Timed out"]),
            Some(Code::SSL) => contains_any(&["certificate"]),
            _ => false,
        };
        // After `AllBrokersDown`, the previous error has the cause.
        if is_rejected {
            self.record_error(anyhow!("cannot connect to Kafka: {reason}").into());
        } else if error.rdkafka_error_code() != Some(Code::AllBrokersDown) || self.connection_error.lock().is_none() {
            self.record_error(ConnectorError::transient(reason));
        }
    }
}

impl ConsumerContext for ErrorCollector {}

impl ProducerContext for ErrorCollector {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, message_id: usize) {
        // The broker's error text is not read, because librdkafka has already freed it.
        if let Err((error, _)) = result {
            self.delivery_failures.lock().push((message_id, error.rdkafka_error_code().unwrap_or(Code::Fail)));
        }
    }
}
