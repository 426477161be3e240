//! The connection settings of a cluster: its brokers, TLS, SASL and further client properties.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use rdkafka::ClientConfig;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::error::KafkaError;
use schemars::JsonSchema;
use serde::Deserialize;

use super::client::{DetachedClient, ErrorCollector, KafkaClient};
use super::known_topics::KnownTopics;
use super::oauth::OAuthBearer;
use super::{native, properties};
use crate::connectors::api::context::{ConfigContext, ConnectorContext};
use crate::connectors::api::network::TlsSettings;
use crate::connectors::api::secret::SecretSetting;
use crate::connectors::http::client::oauth2::OAuth2Settings;
use crate::io::secrets::Secret;
use crate::io::tls::Tls;

#[derive(Deserialize, JsonSchema)]
struct Settings {
    /// The bootstrap servers: `"host:9092,other:9092"`.
    brokers: String,
    /// Enables TLS. `{}` trusts the system's certificate authorities.
    tls: Option<TlsSettings>,
    /// A user and a password, or an OAuth2 client. It also enables TLS.
    sasl: Option<Sasl>,
    /// Additional librdkafka properties, such as `{ "compression.type" = "zstd" }`.
    #[serde(default)]
    properties: serde_json::Map<String, serde_json::Value>,
}

#[derive(Deserialize, JsonSchema)]
struct Sasl {
    /// By default `oauthbearer` with `oauth2`, and otherwise `plain`.
    mechanism: Option<Mechanism>,
    /// The user's name, or an API key.
    user: Option<String>,
    /// The user's password, or the key's secret.
    password: Option<SecretSetting>,
    /// For `oauthbearer`: gets tokens by the OAuth2 client credentials grant, and renews them.
    oauth2: Option<OAuth2Settings>,
    /// For `oauthbearer`: SASL extensions, such as Confluent Cloud's `logicalCluster`.
    #[serde(default)]
    extensions: BTreeMap<String, String>,
    /// Authenticates with no TLS, so that the traffic is readable on the network.
    #[serde(default)]
    unencrypted: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
enum Mechanism {
    #[serde(rename = "plain", alias = "PLAIN")]
    Plain,
    #[serde(rename = "scram-sha-256", alias = "SCRAM-SHA-256")]
    ScramSha256,
    #[serde(rename = "scram-sha-512", alias = "SCRAM-SHA-512")]
    ScramSha512,
    #[serde(rename = "oauthbearer", alias = "OAUTHBEARER")]
    OAuthBearer,
}

impl Sasl {
    /// Adds its client properties to `properties`. `ca` is the brokers' certificate authority.
    fn configure(
        self,
        ca: Option<PathBuf>,
        properties: &mut Vec<(&str, Secret)>,
        config_context: &mut ConfigContext,
    ) -> Option<OAuthBearer> {
        let Self { mechanism, user, password, oauth2, extensions, .. } = self;
        let mechanism = mechanism.unwrap_or(if oauth2.is_some() { Mechanism::OAuthBearer } else { Mechanism::Plain });
        let (is_oauth, name) = match mechanism {
            Mechanism::Plain => (false, "PLAIN"),
            Mechanism::ScramSha256 => (false, "SCRAM-SHA-256"),
            Mechanism::ScramSha512 => (false, "SCRAM-SHA-512"),
            Mechanism::OAuthBearer => (true, "OAUTHBEARER"),
        };
        let fields = [
            ("sasl.user", user.is_some(), !is_oauth),
            ("sasl.password", password.is_some(), !is_oauth),
            ("sasl.oauth2", oauth2.is_some(), is_oauth),
            ("sasl.extensions", !extensions.is_empty(), is_oauth && !extensions.is_empty()),
        ];
        for (field, is_set, _) in fields.into_iter().filter(|(_, is_set, is_expected)| is_set != is_expected) {
            config_context
                .add_error(field, format!("{name} {} this field", if is_set { "does not use" } else { "needs" }));
        }
        // RFC 7628, section 3.1.
        for (key, value) in &extensions {
            let is_valid_key = !matches!(&**key, "" | "auth") && key.bytes().all(|byte| byte.is_ascii_alphabetic());
            if !is_valid_key || !value.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) {
                let problem = "an extension has a name of letters other than `auth`, and a value of printable ASCII";
                config_context.add_error(&format!("sasl.extensions.{key}"), problem);
            }
        }
        properties.push(("sasl.mechanism", Secret::Text(name.to_owned())));
        properties.extend(user.map(|user| ("sasl.username", Secret::Text(user))));
        properties.extend(password.map(|password| ("sasl.password", config_context.secret("sasl.password", password))));
        let oauth2 = oauth2?.check(config_context, "sasl.oauth2")?;
        Some(OAuthBearer::new(oauth2, Tls { ca, ..Tls::default() }, extensions))
    }
}

#[derive(Clone)]
pub struct Connection {
    /// The node's name, for the log.
    pub node: String,
    pub brokers: String,
    /// Any of them may be a secret.
    properties: Vec<(String, Secret)>,
    oauth_bearer: Option<Arc<OAuthBearer>>,
    pub(super) known_topics: Arc<KnownTopics>,
}

impl Connection {
    pub fn configure(config_context: &mut ConfigContext) -> Option<Self> {
        let Settings { brokers, tls, sasl, properties } = config_context.take()?;
        if brokers.contains('@') || brokers.contains("://") {
            config_context.add_error("brokers", "expected only hosts and ports").fix("write \"host:9092,other:9092\"");
        }
        if tls.is_some() && sasl.as_ref().is_some_and(|sasl| sasl.unencrypted) {
            config_context.add_error("sasl.unencrypted", "this contradicts `tls`");
        }
        let is_encrypted = tls.is_some() || sasl.as_ref().is_some_and(|sasl| !sasl.unencrypted);
        let protocol = match (sasl.is_some(), is_encrypted) {
            (false, false) => "plaintext",
            (false, true) => "ssl",
            (true, false) => "sasl_plaintext",
            (true, true) => "sasl_ssl",
        };
        let Tls { ca, identity, .. } = tls.unwrap_or_default().check(config_context, "tls");
        let text = |path: PathBuf| path.display().to_string();
        let mut text_properties =
            vec![("bootstrap.servers", brokers.clone()), ("security.protocol", protocol.to_owned())];
        // The bundled OpenSSL does not know this system's CA directory, so librdkafka probes for it.
        text_properties.push(("ssl.ca.location", ca.clone().map_or("probe".to_owned(), text)));
        if let Some((cert, key)) = identity {
            text_properties.extend([("ssl.certificate.location", text(cert)), ("ssl.key.location", text(key))]);
        }
        let mut sasl_properties = Vec::new();
        let oauth_bearer = sasl.and_then(|sasl| sasl.configure(ca, &mut sasl_properties, config_context)).map(Arc::new);
        let derived_properties =
            text_properties.into_iter().map(|(name, text)| (name, Secret::Text(text))).chain(sasl_properties);
        let mut all_properties = properties::read_properties(config_context, properties);
        all_properties.extend(derived_properties.map(|(name, value)| (name.to_owned(), value)));
        let (node, known_topics) = (config_context.node.to_owned(), Arc::default());
        Some(Self { node, brokers, properties: all_properties, oauth_bearer, known_topics })
    }

    /// Returns the job's value for the property `name`, unless it is a secret.
    pub fn get_property(&self, name: &str) -> Option<&str> {
        self.properties.iter().find_map(|(key, value)| match value {
            Secret::Text(text) if key.trim_start_matches("topic.") == name => Some(&**text),
            _ => None,
        })
    }

    /// The job's properties override `defaults`.
    pub fn build_config(&self, context: &ConnectorContext, defaults: &[(&str, &str)]) -> anyhow::Result<ClientConfig> {
        const COMMON_DEFAULTS: [(&str, &str); 6] = [
            ("client.id", "eddy"),
            ("allow.auto.create.topics", "false"),
            ("socket.keepalive.enable", "true"),
            // Half of this is also the delay before a new client tries the brokers after the first.
            ("reconnect.backoff.ms", "20"),
            ("reconnect.backoff.max.ms", "2000"),
            ("enable.metrics.push", "false"),
        ];
        native::disable_openssl_atexit();
        let mut config = ClientConfig::new();
        for (name, value) in COMMON_DEFAULTS.iter().chain(defaults) {
            config.set(*name, *value);
        }
        for (name, value) in &self.properties {
            let value = context.read_secret(value)?;
            if name.ends_with(".location") && Path::new(&value).is_absolute() {
                context.check_path_access(Path::new(&value))?;
                // OpenSSL would not name the file.
                std::fs::metadata(&value).with_context(|| format!("cannot read {value}"))?;
            }
            config.set(name, value);
        }
        config.set_log_level(if self.get_property("debug").is_some() {
            RDKafkaLogLevel::Debug
        } else {
            RDKafkaLogLevel::Error
        });
        Ok(config)
    }

    /// Creates a client, which connects in the background.
    pub fn create_client<T>(
        &self,
        context: &ConnectorContext,
        defaults: &[(&str, &str)],
    ) -> anyhow::Result<DetachedClient<T>>
    where
        T: FromClientConfigAndContext<ErrorCollector> + KafkaClient,
    {
        let client = self
            .build_config(context, defaults)?
            .create_with_context(ErrorCollector::new(&self.node))
            .map_err(|error| match error {
                // The library's own message would show the value.
                KafkaError::ClientConfig(_, _, name, _) => anyhow::anyhow!("`{name}` has an invalid value"),
                KafkaError::Nul(_) => anyhow::anyhow!("a setting contains a NUL byte"),
                other => other.into(),
            });
        self.attach_credentials(client.context("cannot set up a Kafka client")?, context).map(DetachedClient::new)
    }

    /// Keeps a new client supplied with tokens, if its SASL mechanism needs them.
    pub fn attach_credentials<T: KafkaClient>(&self, client: T, context: &ConnectorContext) -> anyhow::Result<Arc<T>> {
        let client = Arc::new(client);
        self.oauth_bearer.iter().try_for_each(|oauth_bearer| oauth_bearer.spawn_token_refresher(&client, context))?;
        Ok(client)
    }
}

/// Reports a validation error if Kafka would reject `topic` as a name.
pub fn check_topic(config_context: &mut ConfigContext, field: &str, topic: &str) {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    if topic.len() > 249
        || !topic.chars().all(is_legal)
        || (topic.is_empty() && config_context.section.get(field).is_some())
    {
        config_context.add_error(field, "a topic's name has 1 to 249 letters, digits, dots, underscores and hyphens");
    }
}
