//! Lookups over HTTP, with one request for each record or through a batch endpoint.

mod batch_request;
mod batch_response;
mod batch_sender;
mod batch_settings;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{CONNECTION, CONTENT_LENGTH, HeaderMap, SET_COOKIE, TRANSFER_ENCODING};
use schemars::JsonSchema;
use serde::Deserialize;

use self::batch_sender::BatchService;
use self::batch_settings::BatchSettings;
use super::client::{HttpService, HttpSettings, ServiceClient};
use crate::config::Size;
use crate::connectors::api::context::{ConfigContext, ConnectorContext};
use crate::connectors::api::lookup::{Backend, LookupError, LookupRequest, LookupResponse, LookupResult, Service};
use crate::io::http_client::HttpResponse;
use crate::io::retry::ConnectorError;

#[derive(Deserialize, JsonSchema)]
struct ServiceField {
    /// Sends requests to an HTTP service.
    http: Option<HttpSettings>,
    /// Combines the plugin's HTTP requests into requests to the service's batch endpoint.
    batch: Option<BatchSettings>,
}

pub fn configure(config_context: &mut ConfigContext, timeout: Duration) -> Option<Arc<dyn Service>> {
    let ServiceField { http, batch } = config_context.take()?;
    if batch.is_some() && config_context.section.get("http").is_none() {
        let fix = "remove it; requests to Redis and PostgreSQL are always batched";
        config_context.add_error("batch", "`batch` applies only to `http`").fix(fix);
    }
    let service = http?.check(config_context, "http")?;
    let Some(batch) = batch else { return Some(Arc::new(service)) };
    let endpoint = Arc::new(batch.check(&service, timeout, config_context)?);
    Some(Arc::new(BatchService { node: config_context.node.to_owned(), service, endpoint, timeout }))
}

impl Service for HttpService {
    fn open(&self, context: &ConnectorContext) -> anyhow::Result<Arc<dyn Backend>> {
        Ok(Arc::new(HttpBackend::open(self, context)?))
    }
}

struct HttpBackend {
    client: ServiceClient,
    max_reply: Size,
}

impl Backend for HttpBackend {
    fn send_request<'a>(&'a self, lookup_request: &'a Arc<LookupRequest>) -> BoxFuture<'a, LookupResult> {
        Box::pin(async move {
            let LookupRequest { method, path, headers, body, arguments } = &**lookup_request;
            if method.is_empty() || !arguments.is_empty() {
                return Err(LookupError::Invalid(
                    "the request is for Redis or SQL, but the step uses `http`".to_owned(),
                ));
            }
            let headers = headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
            let request = self.client.build_request(method, path, headers, Bytes::copy_from_slice(body));
            let response = self.client.send(request.map_err(LookupError::Invalid)?).await;
            self.classify_response(response.map_err(classify_transport_error)?, method)
        })
    }
}

fn classify_transport_error(error: ConnectorError) -> LookupError {
    match error {
        ConnectorError::Transient { cause, is_unsent: true, .. } => LookupError::outage(cause),
        ConnectorError::Transient { cause, .. } => LookupError::transient(cause),
        ConnectorError::Fatal(error) => LookupError::Fatal(error),
    }
}

impl HttpBackend {
    fn open(service: &HttpService, context: &ConnectorContext) -> anyhow::Result<Self> {
        Ok(Self { client: service.open(context)?, max_reply: service.max_reply })
    }

    fn classify_response(&self, response: HttpResponse, method: &str) -> LookupResult {
        let status = response.status.as_u16();
        let cause = || self.client.describe_response(&response);
        match status {
            200..300 if response.is_too_large => {
                Err(LookupError::Rejected(crate::connectors::api::lookup::describe_oversized_response(self.max_reply)))
            }
            200..300 => {
                if let Some(error) = response.decoding_error {
                    return Err(LookupError::Rejected(error));
                }
                // A response to HEAD has no body, whether or not the resource has content.
                let has_content = !response.body.is_empty() || (method == "HEAD" && status != 204);
                Ok(LookupResponse {
                    status,
                    headers: filter_visible_headers(&response.headers),
                    body: has_content.then_some(response.body),
                })
            }
            404 => Ok(LookupResponse { status, headers: filter_visible_headers(&response.headers), body: None }),
            401 | 407 | 429 => Err(LookupError::Outage { cause: cause(), retry_after: response.get_retry_after() }),
            502..=504 => Err(LookupError::Unavailable { cause: cause(), retry_after: response.get_retry_after() }),
            // A 403 may be about one entry or about the credentials.
            _ if response.is_transient() || status == 403 => {
                Err(LookupError::Transient { cause: cause(), retry_after: response.get_retry_after() })
            }
            _ => Err(LookupError::Rejected(cause())),
        }
    }
}

/// Omits framing headers, and cookies, which may be credentials.
fn filter_visible_headers(headers: &HeaderMap) -> Vec<(String, String)> {
    let hidden = [CONTENT_LENGTH, CONNECTION, TRANSFER_ENCODING, SET_COOKIE];
    let visible = headers.iter().filter(|(name, _)| !hidden.contains(name));
    visible.map(|(name, value)| (name.as_str().to_owned(), String::from_utf8_lossy(value.as_bytes()).into())).collect()
}
