//! An HTTP client for one origin, on `hyper`.
//!
//! It makes one attempt at each request. The caller retries, and applies a timeout by dropping the future, which
//! closes an HTTP/1.1 connection or resets an HTTP/2 stream.

mod compression;
mod http1_pool;
mod http2_pool;
mod idle;
mod response;

use std::error::Error;
use std::sync::Arc;

use anyhow::anyhow;
use bytes::Bytes;
use http::header::{CONTENT_LENGTH, HOST, HeaderMap, HeaderValue, USER_AGENT};
use http::uri::{Authority, PathAndQuery, Scheme, Uri};
use http::{Method, Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use url::{Position, Url};

use self::http1_pool::{Http1Pool, SendError};
use self::http2_pool::Http2Pool;
pub use self::response::HttpResponse;
use super::confinement::Confinement;
use super::error_chain::format_error_chain;
use super::proxy::Proxy;
use super::retry::ConnectorError;
use super::tcp::{TcpConnector, classify_connect_error};
use super::tls::Tls;

#[derive(Clone, Copy, PartialEq)]
pub enum HttpVersion {
    /// HTTP/2 if the server selects it in the TLS handshake, and otherwise HTTP/1.1.
    Negotiated,
    Http1,
    Http2,
}

#[derive(Clone, Debug)]
pub struct HttpRequest {
    pub method: Method,
    pub target: PathAndQuery,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// The connection on which a response's body is still arriving.
enum Connection {
    Http1(http1_pool::Connection),
    Http2 { _stream_reservation: Arc<http2_pool::Connection> },
}

pub struct HttpClient {
    scheme: Scheme,
    authority: Authority,
    host_header: HeaderValue,
    /// It is tried first, until the server declines HTTP/2.
    http2_pool: Option<Http2Pool>,
    http1_pool: Http1Pool,
}

impl HttpClient {
    /// Uses the origin of `url`. It reads the files that `tls` names, and does not connect.
    pub fn new(url: &Url, tls: &Tls, version: HttpVersion, confinement: Option<&Confinement>) -> anyhow::Result<Self> {
        let tls_config = (url.scheme() == "https").then(|| tls.create_client_config(confinement)).transpose()?;
        let proxy = Proxy::from_environment(&url.origin().ascii_serialization())?;
        let create_tcp_connector = |protocols: &[&str]| {
            let mut tls_config = tls_config.clone();
            if let Some(config) = &mut tls_config {
                config.alpn_protocols = protocols.iter().map(|protocol| protocol.as_bytes().to_vec()).collect();
            }
            let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default());
            TcpConnector::new(host, port, tls_config).map(|connector| connector.with_proxy(proxy.clone()))
        };
        let http2_pool = match version {
            HttpVersion::Http2 => Some(Http2Pool::new(create_tcp_connector(&["h2"])?, false)),
            HttpVersion::Negotiated if tls_config.is_some() => {
                Some(Http2Pool::new(create_tcp_connector(&["h2", "http/1.1"])?, true))
            }
            HttpVersion::Negotiated | HttpVersion::Http1 => None,
        };
        let authority = &url[Position::BeforeHost..Position::AfterPort];
        Ok(Self {
            scheme: url.scheme().parse()?,
            authority: authority.parse()?,
            host_header: authority.parse()?,
            http2_pool,
            http1_pool: Http1Pool::new(create_tcp_connector(&["http/1.1"])?),
        })
    }

    /// Sends `request` and reads the response. `max_body_bytes` limits its body before and after decompression.
    pub async fn send(&self, mut request: HttpRequest, max_body_bytes: usize) -> Result<HttpResponse, ConnectorError> {
        compression::set_accept_encoding(&mut request.headers);
        let (response, connection) = self.send_request(request).await?;
        let result = HttpResponse::read(response, max_body_bytes).await;
        let mut response = result.map_err(|error| self.classify_transfer_error(&error))?;
        if let Connection::Http1(connection) = connection
            && !response.is_too_large
        {
            self.http1_pool.release(connection);
        }
        compression::decode_body(&mut response, max_body_bytes);
        Ok(response)
    }

    /// Sends `request`, and returns when the response's headers have arrived.
    pub async fn send_streaming(&self, request: HttpRequest) -> Result<Response<Incoming>, ConnectorError> {
        Ok(self.send_request(request).await?.0)
    }

    async fn send_request(&self, request: HttpRequest) -> Result<(Response<Incoming>, Connection), ConnectorError> {
        if let Some(http2_pool) = &self.http2_pool {
            // Boxed, because its state would enlarge the future of every HTTP/1.1 request.
            let result = Box::pin(http2_pool.send(|| self.add_origin(build_request(request.clone())))).await;
            if let Some((response, connection)) = result.map_err(|error| self.classify_error(error))? {
                return Ok((response, Connection::Http2 { _stream_reservation: connection }));
            }
        }
        let mut request = build_request(request);
        request.headers_mut().insert(HOST, self.host_header.clone());
        let (response, connection) = self.http1_pool.send(request).await.map_err(|error| self.classify_error(error))?;
        Ok((response, Connection::Http1(connection)))
    }

    fn add_origin(&self, mut request: Request<Full<Bytes>>) -> Request<Full<Bytes>> {
        let mut parts = std::mem::take(request.uri_mut()).into_parts();
        (parts.scheme, parts.authority) = (Some(self.scheme.clone()), Some(self.authority.clone()));
        *request.uri_mut() = Uri::from_parts(parts).expect("the URI has a scheme, an authority and a path");
        request
    }

    fn classify_error(&self, error: SendError) -> ConnectorError {
        match error {
            SendError::Connect(error) => classify_connect_error(&self.format_origin(), &*error),
            SendError::Transfer(error) => self.classify_transfer_error(&error),
        }
    }

    /// For an error on an established connection, after which the request may have taken effect.
    fn classify_transfer_error(&self, error: &(dyn Error + 'static)) -> ConnectorError {
        let cause = format!("no complete response from {}: {}", self.format_origin(), format_error_chain(error));
        if Tls::is_rejection(error) { ConnectorError::Fatal(anyhow!(cause)) } else { ConnectorError::transient(cause) }
    }

    fn format_origin(&self) -> String {
        format!("{}://{}", self.scheme, self.authority)
    }
}

fn build_request(HttpRequest { method, target, mut headers, body }: HttpRequest) -> Request<Full<Bytes>> {
    headers.entry(USER_AGENT).or_insert(const { HeaderValue::from_static("eddy") });
    if body.is_empty() && [Method::POST, Method::PUT, Method::PATCH].contains(&method) {
        headers.insert(CONTENT_LENGTH, 0.into());
    }
    let mut request = Request::new(Full::new(body));
    (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (method, target.into(), headers);
    request
}
