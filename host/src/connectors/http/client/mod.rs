//! The client for an HTTP service that a job configures. It adds credentials to each request, and confines requests
//! and redirects to the service's base URL. No error message or identity contains a secret.

mod base_url;
mod credentials;
mod headers;
pub mod oauth2;

use std::collections::BTreeMap;

use bytes::Bytes;
use http::StatusCode;
use http::header::{HeaderMap, HeaderValue, LOCATION};
use schemars::JsonSchema;
use serde::Deserialize;

use self::base_url::BaseUrl;
use self::credentials::{BasicSettings, CredentialProvider, CredentialSettings, Credentials};
use self::headers::parse_header_name;
use self::oauth2::OAuth2Settings;
use crate::checkpoint::OperatorIdentity;
use crate::config::Size;
use crate::connectors::api::context::{ConfigContext, ConnectorContext};
use crate::connectors::api::network::{TlsSettings, default_max_reply, join_field_path};
use crate::connectors::api::secret::SecretSetting;
use crate::io::http_client::{HttpClient, HttpRequest, HttpResponse, HttpVersion};
use crate::io::retry::ConnectorError;
use crate::io::tls::Tls;

const MAX_REDIRECTS: usize = 5;
const MAX_REQUEST_HEADERS: usize = 100;
/// How much of a response body an error message quotes.
const MAX_EXCERPT_CHARS: usize = 200;
/// Redacting a shorter value would corrupt unrelated text.
const MIN_REDACTED_BYTES: usize = 4;

#[derive(Deserialize, JsonSchema)]
pub struct HttpSettings {
    /// An http or https URL. No request or redirect leaves its origin and path.
    url: String,
    /// Sent with every request. Each value may be a secret.
    #[serde(default)]
    headers: BTreeMap<String, SecretSetting>,
    /// A token for `Authorization: Bearer`.
    bearer: Option<SecretSetting>,
    /// A user and a password for `Authorization: Basic`.
    basic: Option<BasicSettings>,
    /// Gets tokens by the OAuth2 client credentials grant, and renews them.
    oauth2: Option<OAuth2Settings>,
    /// The certificate authorities to trust, and a client certificate.
    tls: Option<TlsSettings>,
    /// `true` uses only HTTP/2, even with no TLS, and `false` only HTTP/1.1. By default an https server chooses.
    http2: Option<bool>,
    /// The maximum size of a response body, before and after decompression.
    #[serde(default = "default_max_reply")]
    max_reply: Size,
}

/// Validated [`HttpSettings`].
#[derive(Clone)]
pub struct HttpService {
    base_url: BaseUrl,
    credentials: Credentials,
    tls: Tls,
    version: HttpVersion,
    pub max_reply: Size,
}

impl HttpSettings {
    /// `table` is the path of these settings in the node, or "" if they are the node's own fields.
    pub fn check(self, config_context: &mut ConfigContext, table: &str) -> Option<HttpService> {
        let Self { url, headers, bearer, basic, oauth2, tls, http2, max_reply } = self;
        let base_url = BaseUrl::parse(&url, config_context, &join_field_path(table, "url"));
        let credentials =
            CredentialSettings { headers, bearer, basic, oauth2 }.check(base_url.as_ref(), config_context, table);
        let tls_field = join_field_path(table, "tls");
        if tls.is_some() && base_url.as_ref().is_some_and(|url| !url.is_https()) {
            config_context.add_error(&tls_field, "the URL does not use TLS").fix("begin it with https://");
        }
        let tls = tls.unwrap_or_default().check(config_context, &tls_field);
        let version = match http2 {
            None => HttpVersion::Negotiated,
            Some(false) => HttpVersion::Http1,
            Some(true) => HttpVersion::Http2,
        };
        Some(HttpService { base_url: base_url?, credentials, tls, version, max_reply })
    }
}

impl HttpService {
    /// The origin and a digest of the path, since a webhook's path is a secret.
    pub fn get_operator_identity(&self) -> OperatorIdentity {
        OperatorIdentity::new("http")
            .with_property("origin", self.base_url.format_origin())
            .with_properties("path_hash", self.base_url.hash_path())
    }

    pub fn identity(&self) -> String {
        self.base_url.identity()
    }

    /// Checks that `path` is a valid request target under the base URL.
    pub fn validate_path(&self, path: &str) -> Result<(), String> {
        self.base_url.resolve_path(path).map(drop)
    }

    /// Reads certificates and secrets. It does not connect.
    pub fn open(&self, context: &ConnectorContext) -> anyhow::Result<ServiceClient> {
        Ok(ServiceClient {
            http_client: HttpClient::new(self.base_url.as_url(), &self.tls, self.version, context.get_confinement())?,
            credential_provider: CredentialProvider::new(&self.credentials, &self.tls, context)?,
            base_url: self.base_url.clone(),
            max_body_bytes: self.max_reply.bytes(),
        })
    }
}

pub struct ServiceClient {
    base_url: BaseUrl,
    credential_provider: CredentialProvider,
    http_client: HttpClient,
    max_body_bytes: usize,
}

/// A request whose method, target and headers have been validated.
pub struct ServiceRequest(HttpRequest);

impl ServiceClient {
    /// Validates the parts of a request, which may come from a plugin. `path` is relative to the base URL, or "".
    pub fn build_request<'a>(
        &self,
        method: &str,
        path: &str,
        headers: impl IntoIterator<Item = (&'a str, &'a str)>,
        body: Bytes,
    ) -> Result<ServiceRequest, String> {
        // CONNECT opens a tunnel, and TRACE echoes the credentials.
        let is_allowed = method.bytes().all(|b| b.is_ascii_uppercase()) && !["CONNECT", "TRACE"].contains(&method);
        let parsed = method.parse().ok().filter(|_| is_allowed);
        let method = parsed.ok_or_else(|| format!("{method:?} is not an allowed HTTP method"))?;
        let mut header_map = HeaderMap::new();
        for (name, value) in headers {
            let value = HeaderValue::from_str(value)
                .map_err(|_| format!("the header {name:?} has a line break or a control character"))?;
            if header_map.len() >= MAX_REQUEST_HEADERS {
                return Err(format!("a request may have at most {MAX_REQUEST_HEADERS} headers"));
            }
            header_map.append(parse_header_name(name)?, value);
        }
        Ok(ServiceRequest(HttpRequest { method, target: self.base_url.resolve_path(path)?, headers: header_map, body }))
    }

    /// Returns the response, whatever its status. It follows redirects that stay under the base URL and preserve the
    /// method, and repeats the request once after a 401 if the credentials have changed.
    pub async fn send(&self, ServiceRequest(mut request): ServiceRequest) -> Result<HttpResponse, ConnectorError> {
        let mut credentials = self.credential_provider.get_current().await?;
        let (mut redirect_count, mut has_renewed) = (0, false);
        loop {
            let mut authorized = request.clone();
            for (name, value) in &credentials.headers {
                authorized.headers.insert(name, value.clone());
            }
            let response = self.http_client.send(authorized, self.max_body_bytes).await?;
            let is_followable_redirect = match response.status.as_u16() {
                301..=303 => request.method.is_safe(),
                status => status == 307 || status == 308,
            };
            if is_followable_redirect
                && redirect_count < MAX_REDIRECTS
                && let Some(location) = response.get_header(&LOCATION)
                && let Some(target) = self.base_url.resolve_redirect(&request.target, location)
            {
                request.target = target;
                redirect_count += 1;
            } else if response.status == StatusCode::UNAUTHORIZED
                && !has_renewed
                && let Some(renewed) = Box::pin(self.credential_provider.renew(&credentials)).await?
            {
                (credentials, has_renewed) = (renewed, true);
            } else {
                return Ok(response);
            }
        }
    }

    /// Formats the status and the start of the body for a message, and redacts any credential in it.
    pub fn describe_response(&self, response: &HttpResponse) -> String {
        let summary = format!("{} returned {}", self.base_url.format_origin(), response.status);
        if response.status.is_redirection() {
            return format!("{summary}, a redirect that leaves the job's URL, changes the method or never ends");
        }
        let secrets = self.credential_provider.get_secrets().into_iter().chain(self.base_url.get_query_values());
        let redacted = secrets
            .filter(|secret| secret.len() >= MIN_REDACTED_BYTES)
            .fold(String::from_utf8_lossy(&response.body).into_owned(), |text, secret| text.replace(&secret, "***"));
        let excerpt: String =
            redacted.chars().take(MAX_EXCERPT_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect();
        if excerpt.trim().is_empty() { summary } else { format!("{summary}: {}", excerpt.trim()) }
    }
}
