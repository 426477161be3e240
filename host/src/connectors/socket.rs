//! The `socket` source: lines from TCP, as a client or as a server.
//!
//! TCP has no application-level acknowledgement, so data that is unread when the job ends is lost. Data that has been
//! read is in the write-ahead log. Under backpressure the source stops reading, which blocks the sender.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::checkpoint::OperatorIdentity;
use crate::config::Period;
use crate::connectors::api::context::ConfigContext;
use crate::connectors::api::context::ConnectorContext;
use crate::connectors::api::network::ListenAddress;
use crate::connectors::api::network::TlsSettings;
use crate::connectors::api::source::Source;
use crate::connectors::api::source::SourceProperties;
use crate::connectors::api::source_queue::SourceQueue;
use crate::connectors::api::source_task::spawn_source;
use crate::connectors::api::splits::SplitEvent;
use crate::connectors::framing::Framer;
use crate::connectors::framing::settings::ReadSettings;
use crate::formats::Format;
use crate::formats::registry::StreamFormat;
use crate::io::retry::{ConnectorError, OutageReporter, Retry, RetryLoop};
use crate::io::tcp::ByteStream;
use crate::io::tcp::TcpConnector;
use crate::io::tls::Tls;
use crate::record::{Frame, RawBatch, SourceSplit};

const READ_BUFFER_BYTES: usize = 64 << 10;
/// How long a stop continues to read data that has arrived, and then waits for each byte of a partial record.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(200);

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct Settings {
    /// The server to read from, as "host:port".
    connect: Option<String>,
    /// A port on loopback, such as "9000", or an address, such as "0.0.0.0:9000".
    listen: Option<String>,
    /// With `connect`: whether to reconnect when the connection fails or ends. If not, its end is the end of input.
    reconnect: bool,
    /// The delays between connection attempts.
    retry: Retry,
    /// With `listen`: the maximum number of concurrent clients. Further clients wait.
    max_connections: u16,
    /// Closes a connection that has sent nothing for this long.
    idle_timeout: Option<Period>,
    /// Enables TLS. To listen, set `cert` and `key`, and `ca` to require client certificates.
    tls: Option<TlsSettings>,
    /// With `listen`: allows an address other than loopback with no `tls.ca`.
    allow_anonymous: bool,
}

impl Default for Settings {
    fn default() -> Self {
        let (connect, listen, retry, idle_timeout, tls) = Default::default();
        Self {
            connect,
            listen,
            reconnect: true,
            retry,
            max_connections: 256,
            idle_timeout,
            tls,
            allow_anonymous: false,
        }
    }
}

enum Role {
    Connect(String, u16),
    Listen(ListenAddress),
}

struct Socket {
    node: String,
    role: Role,
    tls: Option<Tls>,
    settings: Settings,
    read_settings: ReadSettings,
}

pub fn configure(config_context: &mut ConfigContext) -> Option<Arc<dyn Source>> {
    let (settings, read_settings) = (config_context.take::<Settings>(), config_context.take());
    let mut settings = settings?;
    let tls = settings.tls.take().map(|tls| tls.check(config_context, "tls"));
    if settings.max_connections == 0 {
        config_context.add_error("max_connections", "this must be at least 1");
    }
    let role = match (&settings.connect, &settings.listen) {
        (None, Some(address)) => {
            let address = ListenAddress::parse(address, config_context)?;
            if tls.as_ref().is_none_or(|tls| tls.ca.is_none()) && !settings.allow_anonymous {
                address.require_loopback(config_context, "`tls.ca` for client certificates");
            }
            Role::Listen(address)
        }
        (Some(address), None) => {
            let parts = address.rsplit_once(':').filter(|(host, _)| !host.is_empty() && !host.contains('/'));
            let role = parts.and_then(|(host, port)| Some(Role::Connect(host.to_owned(), port.parse().ok()?)));
            role.or_else(|| {
                config_context
                    .add_error("connect", format!("`{address}` is not an address"))
                    .fix("write \"host:port\"");
                None
            })?
        }
        _ => {
            config_context
                .add_error("listen", "a socket either connects or listens")
                .fix("set one of `connect` and `listen`");
            return None;
        }
    };
    Some(Arc::new(SocketSource(Arc::new(Socket {
        node: config_context.node.to_owned(),
        role,
        tls,
        settings,
        read_settings: read_settings?,
    }))))
}

struct SocketSource(Arc<Socket>);

impl Source for SocketSource {
    fn get_properties(&self) -> SourceProperties {
        let is_opaque = self.0.read_settings.is_opaque(StreamFormat::TEXT);
        SourceProperties { is_opaque, ..SourceProperties::default() }
    }

    /// It has no source offset, so its address may change between runs.
    fn identity(&self) -> OperatorIdentity {
        OperatorIdentity::new("socket")
    }

    fn start(
        &self,
        _source_offset: Option<&[u8]>,
        source_queue: SourceQueue,
        context: &ConnectorContext,
    ) -> Result<()> {
        let socket = self.0.clone();
        let reader = |shutdown| ConnectionReader {
            socket: socket.clone(),
            source_queue: source_queue.clone(),
            shutdown,
            push_lock: Arc::default(),
        };
        match &socket.role {
            Role::Connect(host, port) => {
                let tls_config =
                    socket.tls.as_ref().map(|tls| tls.create_client_config(context.get_confinement())).transpose()?;
                let connector = TcpConnector::new(host, *port, tls_config)?;
                spawn_source(source_queue.clone(), context, |shutdown| {
                    reader(shutdown).run_client(connector, context.outage_reporter.clone())
                })
            }
            Role::Listen(address) => {
                let listener = address.bind(&socket.node, socket.tls.as_ref(), context)?;
                spawn_source(source_queue.clone(), context, |shutdown| {
                    let reader = reader(shutdown.clone());
                    listener.serve(socket.settings.max_connections.into(), shutdown, move |connection, peer| {
                        let reader = reader.clone();
                        async move {
                            reader.read_connection(connection, format!("the connection from {peer}")).await.map(drop)
                        }
                    })
                })
            }
        }
    }
}

#[derive(Clone)]
struct ConnectionReader {
    socket: Arc<Socket>,
    source_queue: SourceQueue,
    shutdown: CancellationToken,
    /// Makes backpressure block one thread, instead of one for each connection.
    push_lock: Arc<tokio::sync::Mutex<()>>,
}

impl ConnectionReader {
    async fn run_client(self, connector: TcpConnector, outage_reporter: OutageReporter) -> Result<()> {
        let Socket { node, settings, .. } = &*self.socket;
        let mut retry_loop =
            RetryLoop::new(settings.retry).with_logging(node, "reading").with_outage_reporter(&outage_reporter);
        while let Some(result) = self.shutdown.run_until_cancelled(connector.connect()).await {
            let cause = match result {
                Ok(connection) => {
                    outage_reporter.report_recovery();
                    let (has_read, read_error) =
                        self.read_connection(connection, format!("the connection to {connector}")).await?;
                    if has_read {
                        retry_loop.reset_backoff();
                    }
                    match read_error {
                        _ if self.shutdown.is_cancelled() => break,
                        None if !settings.reconnect => break,
                        None => format!("{connector} closed the connection"),
                        Some(read_error) => format!("the connection to {connector} ended: {read_error}"),
                    }
                }
                Err(ConnectorError::Transient { cause, .. }) => cause,
                Err(ConnectorError::Fatal(error)) => return Err(error),
            };
            if !settings.reconnect {
                bail!(cause);
            }
            let delay = retry_loop.record_failure(ConnectorError::transient(cause))?;
            self.shutdown.run_until_cancelled(tokio::time::sleep(delay)).await;
        }
        Ok(())
    }

    /// Reads a connection to its end. Returns whether it had any bytes, and the error unless the peer closed it.
    async fn read_connection(
        &self,
        mut connection: Box<dyn ByteStream>,
        name: String,
    ) -> Result<(bool, Option<String>)> {
        let split = Arc::new(SourceSplit { source: self.socket.node.clone(), name, unit: "line".to_owned() });
        let mut framer = Framer::new(split.clone(), &self.socket.read_settings, StreamFormat::TEXT);
        let (mut buffer, mut has_read, mut stopped_at) = (vec![0; READ_BUFFER_BYTES], false, None);
        let mut open_split = None;
        let read_error = loop {
            let count = match self.read_bytes(&mut connection, &mut buffer, framer.has_partial(), &mut stopped_at).await
            {
                Ok(0) => break None,
                Ok(count) => count,
                Err(read_error) => break Some(read_error),
            };
            has_read = true;
            open_split.get_or_insert_with(|| OpenSplit::announce(&self.source_queue, &split));
            match framer.push(buffer[..count].to_vec()) {
                Ok(raw_batch) => self.push_batch(raw_batch).await?,
                Err(error) => {
                    self.push_batch(Some(create_error_batch(split, &error))).await?;
                    return Ok((has_read, Some(error.to_string())));
                }
            }
        };
        let mut last_batch = framer.finish().unwrap_or_else(|error| Some(create_error_batch(split, &error)));
        if let Some((raw_batch, read_error)) = last_batch.as_mut().zip(read_error.as_ref()) {
            let last = raw_batch.rows.len() as u32 - 1;
            raw_batch.faults.retain(|(row, _)| *row != last);
            raw_batch.faults.push((last, format!("the record may be truncated: {read_error}")));
        }
        self.push_batch(last_batch).await?;
        Ok((has_read, read_error))
    }

    async fn read_bytes(
        &self,
        connection: &mut Box<dyn ByteStream>,
        buffer: &mut [u8],
        has_partial: bool,
        stopped_at: &mut Option<Instant>,
    ) -> Result<usize, String> {
        let idle = self.socket.settings.idle_timeout.map_or(Duration::MAX, |period| period.0);
        let received = match self.shutdown.run_until_cancelled(timeout(idle, connection.read(buffer))).await {
            Some(received) => received.map_err(|_| "no data arrived within `idle_timeout`")?,
            None => {
                let since = *stopped_at.get_or_insert_with(Instant::now);
                let (deadline, read_limit) = match since.elapsed() {
                    time if time < DRAIN_TIMEOUT && !self.source_queue.is_full() => {
                        (since + 2 * DRAIN_TIMEOUT * has_partial.into(), buffer.len())
                    }
                    time if time < 5 * DRAIN_TIMEOUT && has_partial => (Instant::now() + DRAIN_TIMEOUT, 1),
                    _ => return Err("the job is stopping".to_owned()),
                };
                timeout_at(deadline, connection.read(&mut buffer[..read_limit]))
                    .await
                    .map_err(|_| "the job is stopping")?
            }
        };
        match received {
            // Many TLS clients close without `close_notify`. At a record boundary, nothing is truncated.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof && !has_partial => Ok(0),
            other => other.map_err(|error| error.to_string()),
        }
    }

    async fn push_batch(&self, raw_batch: Option<RawBatch>) -> Result<()> {
        let (Some(raw_batch), source_queue) = (raw_batch, self.source_queue.clone()) else { return Ok(()) };
        // After a stop the queue may never have capacity, but data that has been read must still be logged.
        let Some(_push_guard) = self.shutdown.run_until_cancelled(self.push_lock.lock()).await else {
            return tokio::task::spawn_blocking(move || source_queue.log_and_enqueue(raw_batch)).await?;
        };
        tokio::task::spawn_blocking(move || source_queue.log_and_push(raw_batch)).await?
    }
}

/// A connection that has sent data. It holds the watermark until it is dropped.
struct OpenSplit<'a> {
    source_queue: &'a SourceQueue,
    split: Arc<SourceSplit>,
}

impl<'a> OpenSplit<'a> {
    fn announce(source_queue: &'a SourceQueue, split: &Arc<SourceSplit>) -> Self {
        let sample = RawBatch {
            split: split.clone(),
            format: Format::Text,
            data: Vec::new(),
            rows: Vec::new(),
            faults: Vec::new(),
            envelopes: None,
        };
        source_queue.announce_split(SplitEvent::Backlog { sample });
        Self { source_queue, split: split.clone() }
    }
}

impl Drop for OpenSplit<'_> {
    fn drop(&mut self) {
        self.source_queue.announce_split(SplitEvent::Finished(self.split.clone()));
    }
}

/// One error record for a connection whose bytes cannot be split into records.
fn create_error_batch(split: Arc<SourceSplit>, error: &anyhow::Error) -> RawBatch {
    let (rows, faults) = (vec![Frame { span: 0..0, number: 1 }], vec![(0, format!("{error:#}"))]);
    RawBatch { split, format: Format::Text, data: Vec::new(), rows, faults, envelopes: None }
}
