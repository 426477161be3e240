//! Tunnels through the HTTP proxy that the environment names.

use std::io;

use anyhow::{Context, anyhow, ensure};
use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use tokio::net::TcpStream;
use tower_service::Service;

use super::error_chain::format_error_chain;

#[derive(Clone)]
pub struct Proxy {
    tunnel: Tunnel<HttpConnector>,
    /// The proxy's host and port, with no credentials.
    address: String,
    destination: Uri,
}

impl Proxy {
    /// Returns the proxy in `HTTPS_PROXY` for an https `origin`, unless `NO_PROXY` has its host.
    pub fn from_environment(origin: &str) -> anyhow::Result<Option<Self>> {
        let read_variable =
            |name: &str| std::env::var(name).or_else(|_| std::env::var(name.to_lowercase())).unwrap_or_default();
        let destination: Uri = origin.parse().context("the URL has an invalid host")?;
        if destination.scheme_str() != Some("https") {
            return Ok(None);
        }
        let matcher =
            Matcher::builder().https(read_variable("HTTPS_PROXY")).no(read_variable("NO_PROXY")).build_strict();
        // The variable may contain a password, so no error quotes it.
        let matcher = matcher.map_err(|_| anyhow!("HTTPS_PROXY is not a valid URL"))?;
        let Some(proxy) = matcher.intercept(&destination) else { return Ok(None) };
        ensure!(proxy.uri().scheme_str() == Some("http"), "HTTPS_PROXY must be an http:// URL");
        let mut tunnel = Tunnel::new(proxy.uri().clone(), HttpConnector::new());
        if let Some(credentials) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(credentials.clone());
        }
        let address = proxy.uri().authority().map(ToString::to_string).unwrap_or_default();
        Ok(Some(Self { tunnel, address, destination }))
    }

    pub(super) async fn open_tunnel(&self) -> io::Result<TcpStream> {
        match self.tunnel.clone().call(self.destination.clone()).await {
            Ok(stream) => Ok(stream.into_inner()),
            Err(cause) => Err(io::Error::other(format!("the proxy {}: {}", self.address, format_error_chain(&cause)))),
        }
    }
}
