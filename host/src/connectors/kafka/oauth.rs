//! SASL OAUTHBEARER. Each client has a thread that gives it the current token. librdkafka's own refresh callback is
//! not used, because it runs only while the client is polled, and admin clients and blocked producers are not.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;

use super::client::KafkaClient;
use super::native;
use crate::connectors::api::context::ConnectorContext;
use crate::connectors::http::client::oauth2::{OAuth2, TokenClient};
use crate::io::retry::Retry;
use crate::io::tls::Tls;

const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub struct OAuthBearer {
    oauth2: OAuth2,
    tls: Tls,
    extensions: BTreeMap<String, String>,
    /// All clients of a node share it, and so its token.
    token_client: Mutex<Option<Arc<TokenClient>>>,
}

impl OAuthBearer {
    pub fn new(oauth2: OAuth2, tls: Tls, extensions: BTreeMap<String, String>) -> Self {
        Self { oauth2, tls, extensions, token_client: Mutex::default() }
    }

    /// The thread ends when `client` is dropped. Its errors become the client's connection errors.
    pub fn spawn_token_refresher(&self, client: &Arc<impl KafkaClient>, context: &ConnectorContext) -> Result<()> {
        let token_client = match &mut *self.token_client.lock() {
            Some(token_client) => token_client.clone(),
            slot => slot.insert(Arc::new(self.oauth2.open(&self.tls, context)?)).clone(),
        };
        let (weak_client, extensions, context) = (Arc::downgrade(client), self.extensions.clone(), context.clone());
        let (span, mut installed_expiry, mut failure_count) = (tracing::Span::current(), None, 0);
        let refresh_tokens = move || {
            let _entered = span.enter();
            while weak_client.strong_count() > 0 {
                let token = context.io.block_on(token_client.get_token(None, &context));
                let Some(client) = weak_client.upgrade() else { return };
                let error_collector = client.get_error_collector();
                let result = token.and_then(|token| {
                    if installed_expiry != Some(token.expires_at) {
                        error_collector.retry_rejected_logins_from(token.renew_at);
                        native::set_oauth_token(client.get_client(), &token, &extensions)?;
                        installed_expiry = Some(token.expires_at);
                    }
                    Ok(())
                });
                failure_count =
                    result.map_err(|error| error_collector.record_error(error)).map_or(failure_count + 1, |()| 0);
                drop(client);
                std::thread::sleep(POLL_INTERVAL.max(Retry::default().delay(failure_count, None)));
            }
        };
        std::thread::Builder::new().name("kafka-oauth".into()).spawn(refresh_tokens)?;
        Ok(())
    }
}
