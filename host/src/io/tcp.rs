//! Outgoing TCP connections, with optional TLS.

use std::error::Error;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use anyhow::anyhow;
use futures_util::stream::{FuturesUnordered, StreamExt};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::error_chain::format_error_chain;
use super::proxy::Proxy;
use super::retry::ConnectorError;
use super::tls::Tls;

/// Covers name resolution and the TCP and TLS handshakes.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long an address is tried alone, as RFC 8305 recommends.
const NEXT_ADDRESS_DELAY: Duration = Duration::from_millis(250);

pub trait ByteStream: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> ByteStream for T {}

/// Connects to one host and port.
pub struct TcpConnector {
    host: String,
    port: u16,
    tls: Option<(TlsConnector, ServerName<'static>)>,
    proxy: Option<Proxy>,
}

impl TcpConnector {
    pub fn new(host: &str, port: u16, tls_config: Option<ClientConfig>) -> anyhow::Result<Self> {
        let host = host.trim_matches(['[', ']']).to_owned();
        let tls = match tls_config {
            Some(config) => Some((Arc::new(config).into(), host.clone().try_into()?)),
            None => None,
        };
        Ok(Self { host, port, tls, proxy: None })
    }

    pub fn with_proxy(self, proxy: Option<Proxy>) -> Self {
        Self { proxy, ..self }
    }

    pub async fn connect(&self) -> Result<Box<dyn ByteStream>, ConnectorError> {
        let (stream, _) = self.connect_with_alpn().await.map_err(|error| classify_connect_error(self, &error))?;
        Ok(stream)
    }

    /// Also returns the application protocol that the TLS handshake negotiated, if any.
    pub(super) async fn connect_with_alpn(&self) -> io::Result<(Box<dyn ByteStream>, Option<Vec<u8>>)> {
        let connecting = async {
            let stream = match &self.proxy {
                Some(proxy) => proxy.open_tunnel().await?,
                None => connect_to_any(tokio::net::lookup_host((self.host.as_str(), self.port)).await?).await?,
            };
            stream.set_nodelay(true)?;
            let Some((connector, server_name)) = &self.tls else { return Ok((Box::new(stream) as _, None)) };
            let stream = connector.connect(server_name.clone(), stream).await?;
            let protocol = stream.get_ref().1.alpn_protocol().map(<[u8]>::to_vec);
            Ok((Box::new(stream) as _, protocol))
        };
        tokio::time::timeout(CONNECT_TIMEOUT, connecting).await?
    }
}

/// Returns the first connection that succeeds. An address that does not respond delays the next one only briefly.
pub async fn connect_to_any(mut addresses: impl Iterator<Item = SocketAddr>) -> io::Result<TcpStream> {
    let mut attempts = FuturesUnordered::new();
    let mut last_error = io::Error::new(io::ErrorKind::NotFound, "the host name has no address");
    loop {
        attempts.extend(addresses.next().map(TcpStream::connect));
        match tokio::time::timeout(NEXT_ADDRESS_DELAY, attempts.next()).await {
            Ok(Some(Ok(stream))) => return Ok(stream),
            Ok(Some(Err(error))) => last_error = error,
            Ok(None) => return Err(last_error),
            Err(_) => {}
        }
    }
}

impl fmt::Display for TcpConnector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

pub(super) fn classify_connect_error(peer: &dyn fmt::Display, error: &(dyn Error + 'static)) -> ConnectorError {
    let cause = format!("cannot connect to {peer}: {}", format_error_chain(error));
    if Tls::is_rejection(error) { ConnectorError::Fatal(anyhow!(cause)) } else { ConnectorError::unreachable(cause) }
}

pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
