//! One HTTP exchange, with a timeout and a limit on the response's size.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use bytes::Bytes;
use http::header::ACCEPT_ENCODING;
use http::{HeaderMap, HeaderValue, Method};
use url::{Position, Url};

use crate::config::Period;
use crate::io::http_client::{HttpClient, HttpRequest, HttpResponse, HttpVersion};
use crate::io::retry::{ConnectorError, Retry, RetryLoop};
use crate::io::tls::Tls;
use crate::oci::policy::{CA_FILE_VARIABLE, NetworkPolicy, PLAIN_HTTP_VARIABLE};

/// The limit for a manifest in the distribution specification. It also applies to tokens and error bodies.
const DEFAULT_MAX_RESPONSE_BYTES: usize = 4 << 20;
const RETRY_TIMEOUT: Duration = Duration::from_secs(5);
/// A request may take this long, plus the time to transfer its content at `MIN_BYTES_PER_SECOND`.
const BASE_TIMEOUT_SECONDS: usize = 20;
const MIN_BYTES_PER_SECOND: usize = 100_000;

/// No connection could be established.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unreachable(String);

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// The size of the response's body if it is known, which is then also its limit.
    pub expected_bytes: Option<usize>,
}

impl Request {
    pub fn new(method: Method, url: Url) -> Self {
        Self { method, url, headers: HeaderMap::new(), body: Bytes::new(), expected_bytes: None }
    }
}

pub struct Transport<'a> {
    pub policy: &'a NetworkPolicy,
    runtime: tokio::runtime::Runtime,
}

impl<'a> Transport<'a> {
    pub fn new(policy: &'a NetworkPolicy) -> Result<Self> {
        Ok(Self { policy, runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()? })
    }

    /// Retries after a broken connection or a transient status. An unreachable host fails at once.
    pub fn send(&self, request: &Request) -> Result<HttpResponse> {
        let attempt = || async {
            let response = self.exchange(request).await?;
            if response.is_transient() {
                let cause = describe_status(&request.url, &response);
                return Err(ConnectorError::transient_after(cause, response.get_retry_after()));
            }
            Ok(response)
        };
        self.runtime.block_on(RetryLoop::new(Retry::default()).with_timeout(RETRY_TIMEOUT).run(attempt))
    }

    pub fn send_once(&self, request: &Request) -> Result<HttpResponse> {
        match self.runtime.block_on(self.exchange(request)) {
            Ok(response) => Ok(response),
            Err(ConnectorError::Transient { cause, .. }) => bail!(cause),
            Err(ConnectorError::Fatal(error)) => Err(error),
        }
    }

    async fn exchange(&self, request: &Request) -> Result<HttpResponse, ConnectorError> {
        let Request { method, url, mut headers, body, expected_bytes } = request.clone();
        let origin = url.origin().ascii_serialization();
        let tls = Tls { ca: self.policy.ca_file.clone(), adds_system_roots: true, identity: None };
        // The runtime does not run between requests, so a pooled connection would miss being closed by the server.
        let client = HttpClient::new(&url, &tls, HttpVersion::Http1, None)?;
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let target = url[Position::BeforePath..Position::AfterQuery].parse();
        let target = target.map_err(|_| anyhow!("a URL on {origin} has an invalid path"))?;
        let transfer_seconds = (body.len() + expected_bytes.unwrap_or(0)) / MIN_BYTES_PER_SECOND;
        let timeout = Duration::from_secs((BASE_TIMEOUT_SECONDS + transfer_seconds) as u64);
        let max_bytes = expected_bytes.unwrap_or(DEFAULT_MAX_RESPONSE_BYTES);
        let response = client.send(HttpRequest { method, target, headers, body }, max_bytes);
        match tokio::time::timeout(timeout, response).await {
            Ok(Ok(response)) if response.is_too_large && response.status.is_success() => {
                Err(anyhow!("the response from {origin} is larger than the limit of {max_bytes} bytes").into())
            }
            Ok(Err(ConnectorError::Transient { cause, is_unsent: true, .. })) => {
                Err(anyhow!(Unreachable(cause)).into())
            }
            Ok(Err(ConnectorError::Fatal(error))) => Err(anyhow!(
                "{error:#}; for a private certificate authority set {CA_FILE_VARIABLE}, and for a registry without TLS \
                 set {PLAIN_HTTP_VARIABLE}"
            )
            .into()),
            Ok(result) => result,
            Err(_) => Err(anyhow!("no complete response from {origin} within {}", Period(timeout)).into()),
        }
    }
}

/// Of the body it includes only the registry's error code, such as `MANIFEST_INVALID`.
pub fn describe_status(url: &Url, response: &HttpResponse) -> String {
    let body: serde_json::Value = serde_json::from_slice(&response.body).unwrap_or_default();
    let is_code = |code: &&str| code.len() <= 32 && code.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
    let code = body["errors"][0]["code"].as_str().filter(is_code).map(|code| format!(" ({code})")).unwrap_or_default();
    format!("{} responded with {}{code}", url.origin().ascii_serialization(), response.status)
}
