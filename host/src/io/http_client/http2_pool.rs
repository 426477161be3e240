//! The HTTP/2 connections to one origin. It opens another when all are at the server's limit of concurrent streams,
//! so that no request waits for a stream.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt, Shared};
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};

use super::http1_pool::SendError;
use super::idle::{IDLE_TIMEOUT, SharedPoolState};
use super::response::MAX_HEADER_BYTES;
use crate::io::tcp::{CONNECT_TIMEOUT, TcpConnector};

const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(10);
const SETTINGS_POLL_INTERVAL: Duration = Duration::from_millis(1);
/// How often one request is sent again after the server reports that it did not process it.
const MAX_RESEND_COUNT: usize = 8;

/// Each request holds a reference until it has read its response, so the references count the open streams.
pub struct Connection {
    sender: SendRequest<Full<Bytes>>,
    /// The server's limit of concurrent streams.
    max_stream_count: Arc<AtomicUsize>,
    /// The server accepts no new streams on it.
    is_draining: AtomicBool,
}

type Handshake = Shared<BoxFuture<'static, Result<(), Arc<io::Error>>>>;

#[derive(Default)]
struct PoolState {
    /// Each with the time of its last request.
    connections: Vec<(Instant, Arc<Connection>)>,
    /// All requests that find no free stream wait for this one connection.
    handshake: Option<Handshake>,
    is_declined: bool,
}

impl PoolState {
    fn remove_unusable_connections(&mut self, now: Instant) {
        self.connections.retain(|(used_at, connection)| {
            now - *used_at < IDLE_TIMEOUT && !connection.is_draining.load(Relaxed) && !connection.sender.is_closed()
        });
    }
}

pub struct Http2Pool {
    connector: Arc<TcpConnector>,
    /// The server may select HTTP/1.1 in the TLS handshake.
    negotiates: bool,
    state: Arc<SharedPoolState<PoolState>>,
}

impl Http2Pool {
    pub fn new(connector: TcpConnector, negotiates: bool) -> Self {
        Self {
            connector: Arc::new(connector),
            negotiates,
            state: Arc::new(SharedPoolState::new(PoolState::remove_unusable_connections)),
        }
    }

    /// Returns when the response's headers have arrived, or `None` if the server does not select HTTP/2.
    pub async fn send(
        &self,
        create_request: impl Fn() -> Request<Full<Bytes>>,
    ) -> Result<Option<(Response<Incoming>, Arc<Connection>)>, SendError> {
        let mut resend_count = 0;
        loop {
            let Some(connection) = self.reserve_stream().await.map_err(SendError::Connect)? else { return Ok(None) };
            let error = match connection.sender.clone().send_request(create_request()).await {
                Ok(response) => return Ok(Some((response, connection))),
                Err(error) => error,
            };
            // RFC 9113, section 8.7. A GOAWAY fails only the streams after the last one that the server processes.
            let remote_error =
                error.source().and_then(|cause| cause.downcast_ref::<h2::Error>()).filter(|it| it.is_remote());
            let is_closing = error.is_canceled() || remote_error.is_some_and(h2::Error::is_go_away);
            let is_refused = remote_error.and_then(h2::Error::reason) == Some(h2::Reason::REFUSED_STREAM);
            connection.is_draining.fetch_or(is_closing, Relaxed);
            if !(is_closing || is_refused) || resend_count == MAX_RESEND_COUNT {
                return Err(SendError::Transfer(error));
            }
            resend_count += 1;
        }
    }

    async fn reserve_stream(&self) -> Result<Option<Arc<Connection>>, Arc<io::Error>> {
        loop {
            let handshake = {
                let (mut state, now) = (self.state.lock(), Instant::now());
                if state.is_declined {
                    return Ok(None);
                }
                state.remove_unusable_connections(now);
                // The pool has one of the references.
                let mut connections = state.connections.iter_mut();
                match connections.find(|(_, it)| Arc::strong_count(it) <= it.max_stream_count.load(Relaxed)) {
                    Some((used_at, connection)) => {
                        *used_at = now;
                        return Ok(Some(connection.clone()));
                    }
                    None => state.handshake.get_or_insert_with(|| self.spawn_handshake()).clone(),
                }
            };
            handshake.await?;
        }
    }

    /// It is a task, so that it completes even if the requests that wait for it time out.
    fn spawn_handshake(&self) -> Handshake {
        let (connector, negotiates, state) = (self.connector.clone(), self.negotiates, self.state.clone());
        let task = tokio::spawn(async move {
            let result = connect(&connector, negotiates).await;
            state.start_eviction();
            let mut state = state.lock();
            state.handshake = None;
            match result? {
                Some(connection) => state.connections.push((Instant::now(), Arc::new(connection))),
                None => state.is_declined = true,
            }
            io::Result::Ok(())
        });
        task.map(|result| result.unwrap_or_else(|cause| Err(cause.into())).map_err(Arc::new)).boxed().shared()
    }
}

/// Returns once the server has sent its limit of concurrent streams, or `None` if it does not select HTTP/2.
async fn connect(connector: &TcpConnector, negotiates: bool) -> io::Result<Option<Connection>> {
    let (stream, protocol) = connector.connect_with_alpn().await?;
    if negotiates && protocol.as_deref() != Some(b"h2") {
        return Ok(None);
    }
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder.timer(TokioTimer::new()).keep_alive_interval(KEEP_ALIVE_INTERVAL);
    builder.max_header_list_size(MAX_HEADER_BYTES as u32).initial_max_send_streams(0);
    let (sender, mut dispatcher) = builder.handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    let deadline = Instant::now() + CONNECT_TIMEOUT;
    // hyper has no notification for the server's SETTINGS frame.
    while dispatcher.current_max_send_streams() == 0 {
        if let Ok(result) = tokio::time::timeout(SETTINGS_POLL_INTERVAL, &mut dispatcher).await {
            result.map_err(io::Error::other)?;
            return Err(io::Error::other("the server closed the connection before its HTTP/2 settings"));
        }
        if Instant::now() >= deadline {
            return Err(io::Error::other(format!("the server allowed no HTTP/2 stream in {CONNECT_TIMEOUT:?}")));
        }
    }
    let max_stream_count = Arc::new(AtomicUsize::new(dispatcher.current_max_send_streams()));
    let connection = Connection { sender, max_stream_count: max_stream_count.clone(), is_draining: false.into() };
    // The server may change its limit. The dispatcher is polled at each request.
    tokio::spawn(std::future::poll_fn(move |context| {
        max_stream_count.store(dispatcher.current_max_send_streams(), Relaxed);
        dispatcher.poll_unpin(context)
    }));
    Ok(Some(connection))
}
