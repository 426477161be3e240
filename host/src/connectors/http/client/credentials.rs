//! The headers that the job adds to each request. They are reloaded as secret files rotate and tokens expire.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use http::header::{AUTHORIZATION, HeaderMap, HeaderName};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::base_url::BaseUrl;
use super::headers::{create_sensitive_value, encode_basic_credentials, parse_header_name};
use super::oauth2::{AccessToken, OAuth2, OAuth2Settings, TokenClient};
use crate::connectors::api::context::{ConfigContext, ConnectorContext};
use crate::connectors::api::network::join_field_path;
use crate::connectors::api::secret::SecretSetting;
use crate::io::retry::ConnectorError;
use crate::io::secrets::Secret;
use crate::io::tls::Tls;

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Deserialize, JsonSchema)]
pub struct BasicSettings {
    /// The user name.
    user: String,
    /// The user's password.
    password: SecretSetting,
}

pub struct CredentialSettings {
    pub headers: BTreeMap<String, SecretSetting>,
    pub bearer: Option<SecretSetting>,
    pub basic: Option<BasicSettings>,
    pub oauth2: Option<OAuth2Settings>,
}

#[derive(Clone)]
enum AuthScheme {
    Bearer(Secret),
    Basic { user: String, password: Secret },
    OAuth2(Box<OAuth2>),
}

#[derive(Clone)]
pub struct Credentials {
    headers: Vec<(HeaderName, Secret)>,
    scheme: Option<AuthScheme>,
}

impl CredentialSettings {
    pub fn check(self, base_url: Option<&BaseUrl>, config_context: &mut ConfigContext, table: &str) -> Credentials {
        let field_path = |name: &str| join_field_path(table, name);
        let mut headers = Vec::new();
        for (name, value) in self.headers {
            let field = field_path(&format!("headers.{name}"));
            match parse_header_name(&name) {
                Ok(name) => headers.push((name, config_context.secret(&field, value))),
                Err(message) => _ = config_context.add_error(&field, message),
            }
        }
        let mut schemes = Vec::new();
        if let Some((user, password)) = base_url.and_then(BaseUrl::get_user_and_password) {
            schemes.push(("url", AuthScheme::Basic { user, password: Secret::Text(password) }));
        }
        if let Some(token) = self.bearer {
            schemes.push(("bearer", AuthScheme::Bearer(config_context.secret(&field_path("bearer"), token))));
        }
        if let Some(BasicSettings { user, password }) = self.basic {
            let password = config_context.secret(&field_path("basic.password"), password);
            schemes.push(("basic", AuthScheme::Basic { user, password }));
        }
        if let Some(oauth2) = self.oauth2.and_then(|oauth2| oauth2.check(config_context, &field_path("oauth2"))) {
            schemes.push(("oauth2", AuthScheme::OAuth2(Box::new(oauth2))));
        }
        let header_field = headers.iter().any(|(name, _)| name == AUTHORIZATION).then_some("headers");
        let fields: Vec<_> = header_field.into_iter().chain(schemes.iter().map(|(field, _)| *field)).collect();
        if let [first, second, ..] = fields[..] {
            config_context
                .add_error(&field_path(second), format!("`{first}` also sets credentials"))
                .fix("keep one of them");
        }
        Credentials { headers, scheme: schemes.pop().map(|(_, scheme)| scheme) }
    }
}

/// The values of the credentials at one time.
pub struct ResolvedCredentials {
    pub headers: HeaderMap,
    /// The values to redact from messages.
    secrets: Vec<String>,
    access_token: Option<String>,
    expires_at: Instant,
}

pub struct CredentialProvider {
    credentials: Credentials,
    token_client: Option<TokenClient>,
    context: ConnectorContext,
    current: Mutex<Arc<ResolvedCredentials>>,
}

impl CredentialProvider {
    pub fn new(credentials: &Credentials, tls: &Tls, context: &ConnectorContext) -> anyhow::Result<Self> {
        let token_client = match &credentials.scheme {
            Some(AuthScheme::OAuth2(oauth2)) => Some(oauth2.open(tls, context)?),
            _ => None,
        };
        let expired = ResolvedCredentials { expires_at: Instant::now(), ..credentials.resolve(None, context)? };
        Ok(Self {
            credentials: credentials.clone(),
            token_client,
            context: context.clone(),
            current: Mutex::new(Arc::new(expired)),
        })
    }

    pub async fn get_current(&self) -> Result<Arc<ResolvedCredentials>, ConnectorError> {
        let current = self.current.lock().clone();
        if Instant::now() < current.expires_at { Ok(current) } else { Box::pin(self.reload(None)).await }
    }

    /// Returns credentials that differ from those that the service has `rejected`, if there are any.
    pub async fn renew(
        &self,
        rejected: &ResolvedCredentials,
    ) -> Result<Option<Arc<ResolvedCredentials>>, ConnectorError> {
        Ok(Some(self.reload(Some(rejected)).await?).filter(|renewed| renewed.headers != rejected.headers))
    }

    pub fn get_secrets(&self) -> Vec<String> {
        self.current.lock().secrets.clone()
    }

    async fn reload(&self, rejected: Option<&ResolvedCredentials>) -> Result<Arc<ResolvedCredentials>, ConnectorError> {
        let rejected_token = rejected.and_then(|rejected| rejected.access_token.as_deref());
        let token = match &self.token_client {
            Some(token_client) => Some(token_client.get_token(rejected_token, &self.context).await?),
            None => None,
        };
        let resolved = Arc::new(self.credentials.resolve(token.as_ref(), &self.context)?);
        *self.current.lock() = resolved.clone();
        Ok(resolved)
    }
}

impl Credentials {
    fn resolve(&self, token: Option<&AccessToken>, context: &ConnectorContext) -> anyhow::Result<ResolvedCredentials> {
        let reload_at = Instant::now() + RELOAD_INTERVAL;
        let expires_at = token.map_or(reload_at, |token| token.renew_at.min(token.expires_at).min(reload_at));
        let access_token = token.map(|token| token.value.clone());
        let mut resolved =
            ResolvedCredentials { headers: HeaderMap::new(), secrets: Vec::new(), access_token, expires_at };
        let mut add_header = |name: &HeaderName, prefix: &str, secret: String| {
            let value = create_sensitive_value(prefix, &secret).with_context(|| format!("the header `{name}`"))?;
            resolved.headers.insert(name, value);
            // A service that receives "Token abc" may echo only "abc".
            resolved.secrets.extend(secret.rsplit(' ').next().map(str::to_owned));
            anyhow::Ok(())
        };
        for (name, secret) in &self.headers {
            add_header(name, "", context.read_secret(secret)?)?;
        }
        match (&self.scheme, token) {
            (Some(AuthScheme::Bearer(token)), _) => add_header(&AUTHORIZATION, "Bearer ", context.read_secret(token)?)?,
            (Some(AuthScheme::Basic { user, password }), _) => {
                let password = context.read_secret(password)?;
                add_header(&AUTHORIZATION, "Basic ", encode_basic_credentials(user, &password))?;
                resolved.secrets.push(password);
            }
            (_, Some(token)) => add_header(&AUTHORIZATION, "Bearer ", token.value.clone())?,
            _ => {}
        }
        Ok(resolved)
    }
}
