//! The client credentials grant of RFC 6749, section 4.4.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use http::Method;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use url::form_urlencoded;

use super::base_url::BaseUrl;
use super::headers::{create_sensitive_value, encode_basic_credentials};
use crate::connectors::api::context::{ConfigContext, ConnectorContext};
use crate::connectors::api::network::join_field_path;
use crate::connectors::api::secret::SecretSetting;
use crate::io::http_client::{HttpClient, HttpRequest, HttpVersion};
use crate::io::retry::ConnectorError;
use crate::io::secrets::Secret;
use crate::io::tls::Tls;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const MIN_RENEWAL_INTERVAL: Duration = Duration::from_millis(250);
const MAX_RESPONSE_BYTES: usize = 1 << 20;

#[derive(Clone, Deserialize, JsonSchema)]
pub struct OAuth2Settings {
    /// The URL of the token endpoint.
    token_url: String,
    /// The client's id.
    client_id: String,
    /// The client's secret.
    client_secret: SecretSetting,
    /// The scopes to request.
    #[serde(default)]
    scopes: Vec<String>,
    /// Additional fields of the token request, such as `audience`.
    #[serde(default)]
    parameters: BTreeMap<String, String>,
    /// Sends the id and the secret in the request's body, for a server that does not accept `Authorization: Basic`.
    #[serde(default)]
    in_body: bool,
}

#[derive(Clone)]
pub struct OAuth2 {
    token_url: BaseUrl,
    client_secret: Secret,
    settings: OAuth2Settings,
}

impl OAuth2Settings {
    pub fn check(self, config_context: &mut ConfigContext, table: &str) -> Option<OAuth2> {
        let client_secret = config_context.secret(&join_field_path(table, "client_secret"), self.client_secret.clone());
        let token_url = BaseUrl::parse(&self.token_url, config_context, &join_field_path(table, "token_url"))?;
        Some(OAuth2 { token_url, client_secret, settings: self })
    }
}

impl OAuth2 {
    /// `service_tls` is that of the service that takes the tokens. Its issuer may be public even if its CA is private.
    pub fn open(&self, service_tls: &Tls, context: &ConnectorContext) -> anyhow::Result<TokenClient> {
        let tls = &Tls { adds_system_roots: true, ..service_tls.clone() };
        context.read_secret(&self.client_secret)?;
        let http_client =
            HttpClient::new(self.token_url.as_url(), tls, HttpVersion::Negotiated, context.get_confinement())?;
        Ok(TokenClient { http_client, oauth2: self.clone(), token: Mutex::default(), fetch_lock: Default::default() })
    }
}

#[derive(Clone)]
pub struct AccessToken {
    pub value: String,
    pub renew_at: Instant,
    pub expires_at: Instant,
}

pub struct TokenClient {
    oauth2: OAuth2,
    http_client: HttpClient,
    token: Mutex<Option<AccessToken>>,
    /// Locked while there is no valid token, so that concurrent callers share one request.
    fetch_lock: tokio::sync::Mutex<()>,
}

impl TokenClient {
    /// Returns a valid token, and fetches one if the cached token has expired or is `rejected_token`. When a renewal
    /// is due, one caller attempts it, and the cached token stays in use if that fails.
    pub async fn get_token(
        &self,
        rejected_token: Option<&str>,
        context: &ConnectorContext,
    ) -> Result<AccessToken, ConnectorError> {
        let fetch_and_store = async || {
            let token = self.fetch_token(context).await?;
            Ok(self.token.lock().insert(token).clone())
        };
        match self.get_cached_token(rejected_token) {
            Some((token, false)) => Ok(token),
            Some((token, true)) => fetch_and_store().await.or_else(|error| {
                let cause = match &error {
                    _ if token.expires_at <= Instant::now() => return Err(error),
                    ConnectorError::Transient { cause, .. } => cause.clone(),
                    ConnectorError::Fatal(error) => format!("{error:#}"),
                };
                tracing::warn!("{cause}; the current token has not expired, and stays in use");
                Ok(token)
            }),
            None => {
                let _guard = self.fetch_lock.lock().await;
                match self.get_cached_token(rejected_token) {
                    Some((token, _)) => Ok(token),
                    None => fetch_and_store().await,
                }
            }
        }
    }

    /// Also returns whether the caller must renew it. The next attempt is then scheduled, in case this one fails.
    fn get_cached_token(&self, rejected_token: Option<&str>) -> Option<(AccessToken, bool)> {
        let (mut token, now) = (self.token.lock(), Instant::now());
        let token = token.as_mut().filter(|token| now < token.expires_at && Some(&*token.value) != rejected_token)?;
        let is_due = token.renew_at <= now;
        if is_due {
            token.renew_at = now + ((token.expires_at - now) / 2).clamp(MIN_RENEWAL_INTERVAL, REQUEST_TIMEOUT);
        }
        Some((token.clone(), is_due))
    }

    /// Every transient error is marked as unsent, since the request that needs the token has not been sent.
    async fn fetch_token(&self, context: &ConnectorContext) -> Result<AccessToken, ConnectorError> {
        let error_prefix = format!("cannot get a token from {}", self.oauth2.token_url.format_origin());
        let request = self.build_request(context)?;
        let requested_at = Instant::now();
        let result = tokio::time::timeout(REQUEST_TIMEOUT, self.http_client.send(request, MAX_RESPONSE_BYTES)).await;
        let response = match result {
            Ok(Ok(response)) => response,
            Ok(Err(ConnectorError::Transient { cause, .. })) => {
                return Err(ConnectorError::unreachable(format!("cannot get a token: {cause}")));
            }
            Ok(Err(fatal)) => return Err(fatal),
            Err(_) => {
                return Err(ConnectorError::unreachable(format!("{error_prefix}: no response in {REQUEST_TIMEOUT:?}")));
            }
        };
        if response.is_transient() {
            return Err(ConnectorError::unreachable(format!("{error_prefix}: it returned {}", response.status)));
        }
        let body: Value = serde_json::from_slice(&response.body).unwrap_or_default();
        let Some(token) = body["access_token"].as_str().filter(|_| response.status.is_success()) else {
            // Only the error code is shown, since a description may quote the secret.
            let is_code = |code: &&str| code.len() < 40 && code.bytes().all(|b| b.is_ascii_lowercase() || b == b'_');
            let code = body["error"].as_str().filter(is_code).unwrap_or("no access_token");
            return Err(anyhow!("{error_prefix}: it returned {} ({code})", response.status).into());
        };
        // Some servers send the number as a string.
        let seconds = body["expires_in"].as_u64().or_else(|| body["expires_in"].as_str()?.parse().ok());
        let lifetime = Duration::from_secs(seconds.unwrap_or(3600).clamp(1, 86_400));
        let (renew_at, expires_at) = (requested_at + lifetime.mul_f64(0.8), requested_at + lifetime);
        Ok(AccessToken { value: token.to_owned(), renew_at, expires_at })
    }

    fn build_request(&self, context: &ConnectorContext) -> anyhow::Result<HttpRequest> {
        let OAuth2Settings { client_id, scopes, parameters, in_body, .. } = &self.oauth2.settings;
        let secret = context.read_secret(&self.oauth2.client_secret)?;
        let mut headers = HeaderMap::from_iter([
            (CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded")),
            (ACCEPT, HeaderValue::from_static("application/json")),
        ]);
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials").extend_pairs(parameters);
        if !scopes.is_empty() {
            form.append_pair("scope", &scopes.join(" "));
        }
        if *in_body {
            form.append_pair("client_id", client_id).append_pair("client_secret", &secret);
        } else {
            // Section 2.3.1 requires both to be form-encoded first.
            let encode = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
            let credentials = encode_basic_credentials(&encode(client_id), &encode(&secret));
            headers.insert(AUTHORIZATION, create_sensitive_value("Basic ", &credentials)?);
        }
        let target = self.oauth2.token_url.resolve_path("").map_err(|_| anyhow!("`token_url` has an invalid path"))?;
        Ok(HttpRequest { method: Method::POST, target, headers, body: form.finish().into() })
    }
}
