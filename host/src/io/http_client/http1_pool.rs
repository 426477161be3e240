//! The HTTP/1.1 connections to one origin. It never holds more of them than there have been concurrent requests.
//!
//! `hyper-util`'s pool has no such bound: each request that finds no idle connection opens one, even if it is then served
//! by another, so slow handshakes multiply a service's connections.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::runtime::{self, Handle};

use super::idle::{IDLE_TIMEOUT, SharedPoolState};
use super::response::MAX_HEADER_BYTES;
use crate::io::tcp::TcpConnector;

pub enum SendError {
    /// Nothing was sent.
    Connect(Arc<std::io::Error>),
    Transfer(hyper::Error),
}

/// Dropping it closes the connection once its response has been read or dropped.
pub struct Connection {
    sender: SendRequest<Full<Bytes>>,
    /// The runtime of the task that performs its IO.
    runtime_id: runtime::Id,
}

/// The oldest is first.
type IdleConnections = VecDeque<(Instant, Connection)>;
type ConnectionsByRuntime = Vec<(runtime::Id, IdleConnections)>;

pub struct Http1Pool {
    connector: TcpConnector,
    idle_connections: SharedPoolState<ConnectionsByRuntime>,
}

impl Http1Pool {
    pub fn new(connector: TcpConnector) -> Self {
        Self { connector, idle_connections: SharedPoolState::new(close_expired_connections) }
    }

    /// Returns when the response's headers have arrived. Release the connection after reading the body.
    pub async fn send(&self, mut request: Request<Full<Bytes>>) -> Result<(Response<Incoming>, Connection), SendError> {
        while let Some(mut connection) = self.take_idle_connection() {
            if connection.sender.ready().await.is_err() {
                continue;
            }
            match connection.sender.try_send_request(request).await {
                Ok(response) => return Ok((response, connection)),
                // If the server closed the connection before the request was written, the error returns the request.
                Err(mut error) => {
                    request = error.take_message().ok_or_else(|| SendError::Transfer(error.into_error()))?
                }
            }
        }
        // Boxed, because the handshake's state would enlarge every request's future.
        let mut connection = Box::pin(self.connect()).await?;
        let response = connection.sender.send_request(request).await.map_err(SendError::Transfer)?;
        Ok((response, connection))
    }

    pub fn release(&self, connection: Connection) {
        let mut runtimes = self.idle_connections.lock();
        let index = runtimes.iter().position(|(id, _)| *id == connection.runtime_id).unwrap_or_else(|| {
            runtimes.push((connection.runtime_id, IdleConnections::new()));
            runtimes.len() - 1
        });
        runtimes[index].1.push_back((Instant::now(), connection));
    }

    /// Prefers a connection of the current runtime, whose IO then needs no other thread.
    fn take_idle_connection(&self) -> Option<Connection> {
        let runtime_id = Handle::current().id();
        let mut runtimes = self.idle_connections.lock();
        close_expired_connections(&mut runtimes, Instant::now());
        let candidates = runtimes.iter_mut().filter(|(_, connections)| !connections.is_empty());
        Some(candidates.max_by_key(|(id, _)| *id == runtime_id)?.1.pop_back()?.1)
    }

    async fn connect(&self) -> Result<Connection, SendError> {
        let (stream, _) = self.connector.connect_with_alpn().await.map_err(|error| SendError::Connect(error.into()))?;
        let mut builder = http1::Builder::new();
        let handshake = builder.max_buf_size(MAX_HEADER_BYTES).writev(false).handshake(TokioIo::new(stream));
        let (sender, io_task) = handshake.await.map_err(SendError::Transfer)?;
        tokio::spawn(io_task);
        self.idle_connections.start_eviction();
        Ok(Connection { sender, runtime_id: Handle::current().id() })
    }
}

fn close_expired_connections(runtimes: &mut ConnectionsByRuntime, now: Instant) {
    for (_, connections) in runtimes {
        while connections.pop_front_if(|(idle_since, _)| now - *idle_since > IDLE_TIMEOUT).is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::io::AsyncReadExt;
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn idle_connection_is_closed_without_a_further_request() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let pool = Http1Pool {
            connector: TcpConnector::new("127.0.0.1", listener.local_addr().unwrap().port(), None).unwrap(),
            // The clock is ahead, so that the first eviction finds the connection expired.
            idle_connections: SharedPoolState::new(|runtimes, now| {
                close_expired_connections(runtimes, now + IDLE_TIMEOUT)
            }),
        };
        let Ok(connection) = pool.connect().await else { panic!("cannot connect to the listener") };
        pool.release(connection);
        let (mut stream, _) = listener.accept().await.unwrap();
        let byte_count = tokio::time::timeout(Duration::from_secs(120), stream.read(&mut [0])).await.unwrap().unwrap();
        assert_eq!(byte_count, 0);
    }
}
