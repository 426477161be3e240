//! Serves the API or the metrics endpoint over HTTP/1.1, with limits on connections and request headers.

use std::net::{Ipv4Addr, SocketAddr};
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use axum::Router;
use futures_util::FutureExt;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::io::listener::Listener;
use crate::io::tcp::ByteStream;

const MAX_CONNECTIONS: usize = 1024;
const HEADER_READ_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEADER_BYTES: usize = 64 << 10;

/// Returns the URL at which a client on this machine reaches `address`.
pub(super) fn format_local_url(mut address: SocketAddr, has_tls: bool) -> String {
    if has_tls && (address.ip().is_unspecified() || address.ip() == Ipv4Addr::LOCALHOST) {
        return format!("https://localhost:{}", address.port());
    }
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("{}://{address}", if has_tls { "https" } else { "http" })
}

/// Serves `router` until `runtime` shuts down.
pub(super) fn spawn_server(listener: Listener, router: Router, runtime: &Handle) {
    let serve = move |stream, _peer| serve_connection(stream, router.clone());
    runtime.spawn(listener.serve(MAX_CONNECTIONS, CancellationToken::new(), serve));
}

async fn serve_connection(stream: Box<dyn ByteStream>, router: Router) -> anyhow::Result<()> {
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_READ_TIMEOUT).max_buf_size(MAX_HEADER_BYTES);
    let connection = builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    // Neither a client's error nor a handler's panic may end the accept loop.
    _ = AssertUnwindSafe(connection).catch_unwind().await;
    Ok(())
}
