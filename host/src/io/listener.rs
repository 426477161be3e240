//! The accept loop: a bounded number of connections, with optional TLS.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::error_chain::format_error_chain;
use super::tcp::{ByteStream, CONNECT_TIMEOUT};

const LISTEN_BACKLOG: u32 = 1024;
/// The usual accept error is a temporary lack of file descriptors.
const ACCEPT_ERROR_DELAY: Duration = Duration::from_millis(100);

pub struct Listener {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
    /// The prefix of its log messages.
    name: String,
    pub local_address: SocketAddr,
}

impl Listener {
    pub fn bind(name: &str, address: SocketAddr, tls: Option<ServerConfig>, runtime: &Handle) -> anyhow::Result<Self> {
        let _runtime_guard = runtime.enter();
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            // Connections inherit it, so that a dead peer stops counting towards `max_connections`.
            socket.set_keepalive(true)?;
            socket.bind(address)?;
            socket.listen(LISTEN_BACKLOG)
        };
        let socket = bind().with_context(|| format!("cannot listen on {address}"))?;
        let tls = tls.map(|config| Arc::new(config).into());
        Ok(Self { local_address: socket.local_addr()?, socket, tls, name: name.to_owned() })
    }

    /// Serves up to `max_connections` concurrently; others wait in the listen backlog. After `shutdown` it stops
    /// accepting and waits for open connections. An error or a panic in `serve_connection` aborts all of them.
    pub async fn serve<F: Future<Output = anyhow::Result<()>> + Send + 'static>(
        self,
        max_connections: usize,
        shutdown: CancellationToken,
        serve_connection: impl Fn(Box<dyn ByteStream>, SocketAddr) -> F + Clone + Send + 'static,
    ) -> anyhow::Result<()> {
        let mut connections = JoinSet::<anyhow::Result<()>>::new();
        loop {
            let accepted = tokio::select! {
                () = shutdown.cancelled() => break,
                Some(result) = connections.join_next() => {
                    result??;
                    continue;
                }
                accepted = self.socket.accept(), if connections.len() < max_connections => accepted,
            };
            let (stream, peer) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!("{}: cannot accept a connection: {error}", self.name);
                    tokio::time::sleep(ACCEPT_ERROR_DELAY).await;
                    continue;
                }
            };
            _ = stream.set_nodelay(true);
            let (tls, name) = (self.tls.clone(), self.name.clone());
            let (serve_connection, shutdown) = (serve_connection.clone(), shutdown.clone());
            let task = async move {
                let Some(tls) = tls else { return serve_connection(Box::new(stream), peer).await };
                match shutdown.run_until_cancelled(tokio::time::timeout(CONNECT_TIMEOUT, tls.accept(stream))).await {
                    Some(Ok(Ok(stream))) => return serve_connection(Box::new(stream), peer).await,
                    Some(Ok(Err(error))) => {
                        tracing::debug!("{name}: TLS handshake with {peer} failed: {}", format_error_chain(&error));
                    }
                    Some(Err(_)) | None => {}
                }
                Ok(())
            };
            connections.spawn(task.in_current_span());
        }
        drop(self.socket);
        while let Some(result) = connections.join_next().await {
            result??;
        }
        Ok(())
    }
}
