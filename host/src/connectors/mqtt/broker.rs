//! The settings of a broker, and the login to it.

use std::time::Duration;

use anyhow::anyhow;
use rumqttc::{Connect, ConnectAuth, ConnectReturnCode, Packet};
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::connection::Connection;
use super::topic::check_string;
use crate::config::{Period, Size};
use crate::connectors::api::context::{ConfigContext, ConnectorContext};
use crate::connectors::api::network::TlsSettings;
use crate::connectors::api::secret::SecretSetting;
use crate::connectors::api::sink::delivery::retry_at_startup;
use crate::io::retry::ConnectorError;
use crate::io::secrets::Secret;
use crate::io::tcp::TcpConnector;
use crate::io::tls::Tls;

/// With the longest topic, such a payload still fits in a packet.
const MAX_PAYLOAD_SIZE: Size = Size::mib(255);

#[derive(Deserialize, JsonSchema)]
struct Settings {
    /// The broker: "mqtt://host:1883", or "mqtts://host:8883" for TLS.
    url: String,
    /// The user name.
    user: Option<String>,
    /// The user's password.
    password: Option<SecretSetting>,
    /// Certificate authorities to trust, and a client certificate.
    tls: Option<TlsSettings>,
    /// The client identifier, which no other connection to the broker may use. By default Eddy generates one.
    client_id: Option<String>,
    /// The keep-alive interval, which is also the timeout for the broker's responses.
    #[serde(default = "get_default_keep_alive")]
    keep_alive: Period,
    /// The maximum size of a payload. A larger message is an error record.
    #[serde(default = "get_default_max_message")]
    max_message: Size,
}

fn get_default_keep_alive() -> Period {
    Period::millis(30_000)
}

fn get_default_max_message() -> Size {
    Size::mib(1)
}

#[derive(Clone)]
pub struct Broker {
    host: String,
    port: u16,
    tls: Option<Tls>,
    user: Option<String>,
    password: Option<Secret>,
    pub client_id: Option<String>,
    pub keep_alive: Duration,
    pub max_message: Size,
}

impl Broker {
    pub fn configure(config_context: &mut ConfigContext) -> Option<Self> {
        let Settings { url, user, password, tls, client_id, keep_alive, max_message } = config_context.take()?;
        for (field, text) in [("user", &user), ("client_id", &client_id)] {
            if let Some(Err(cause)) = text.as_deref().map(check_string) {
                config_context.add_error(field, format!("the value {cause}"));
            }
        }
        if password.is_some() && user.is_none() {
            config_context.add_error("password", "MQTT sends a password only with a user name").fix("set `user`");
        }
        if !(1..=u64::from(u16::MAX)).contains(&keep_alive.0.as_secs()) {
            config_context.add_error("keep_alive", "this must be from 1 to 65535 seconds");
        }
        if !(Size(1)..=MAX_PAYLOAD_SIZE).contains(&max_message) {
            config_context.add_error("max_message", format!("this must be from 1 byte to {MAX_PAYLOAD_SIZE}"));
        }
        let password = password.map(|password| config_context.secret("password", password));
        let tls = tls.map(|tls| tls.check(config_context, "tls"));
        let Some((host, port, is_encrypted)) = parse_url(&url) else {
            config_context
                .add_error("url", "expected an mqtt or mqtts URL with only a host and a port")
                .fix("write \"mqtt://host:1883\" or \"mqtts://host:8883\", and put a login in `user` and `password`");
            return None;
        };
        if tls.is_some() && !is_encrypted {
            config_context.add_error("tls", "an mqtt:// URL does not use TLS").fix("write `url` with mqtts://");
        }
        let tls = is_encrypted.then(|| tls.unwrap_or_default());
        Some(Self { host, port, tls, user, password, client_id, keep_alive: keep_alive.0, max_message })
    }

    /// Unless the job sets `client_id`, the client's identifier is derived from `client_id_seed`.
    pub fn create_client(&self, client_id_seed: &[u8], context: &ConnectorContext) -> anyhow::Result<Client> {
        let tls_config =
            self.tls.as_ref().map(|tls| tls.create_client_config(context.get_confinement())).transpose()?;
        // Every broker must accept 23 letters and digits.
        let generate_client_id = || format!("eddy{}", &blake3::hash(client_id_seed).to_hex()[..19]);
        Ok(Client {
            connector: TcpConnector::new(&self.host, self.port, tls_config)?,
            client_id: self.client_id.clone().unwrap_or_else(generate_client_id),
            broker: self.clone(),
            context: context.clone(),
        })
    }

    pub fn create_random_client(&self, context: &ConnectorContext) -> anyhow::Result<Client> {
        self.create_client(&getrandom::u64()?.to_le_bytes(), context)
    }

    /// Logs in and disconnects, so that a wrong address fails a job's first start instead of being retried.
    pub fn check_login(&self, session: Session, context: &ConnectorContext) -> anyhow::Result<()> {
        let client = self.create_random_client(context)?;
        let session = if self.client_id.is_some() { session } else { Session::Clean };
        retry_at_startup(context, async || {
            client.connect(session).await?.0.disconnect().await;
            Ok(())
        })
    }
}

/// Returns the host, the port, and whether the scheme is `mqtts`.
fn parse_url(text: &str) -> Option<(String, u16, bool)> {
    let url = Url::parse(text).ok()?;
    let (default_port, is_encrypted) = match url.scheme() {
        "mqtt" => (1883, false),
        "mqtts" => (8883, true),
        _ => return None,
    };
    let has_login = !url.username().is_empty() || url.password().is_some();
    let has_suffix = !matches!(&url[url::Position::BeforePath..], "" | "/");
    let host = url.host_str().filter(|_| !has_login && !has_suffix)?;
    Some((host.to_owned(), url.port().unwrap_or(default_port), is_encrypted))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Session {
    /// The broker discards the client's state at each connection.
    Clean,
    /// The broker keeps the client's subscriptions and unacknowledged messages while it is disconnected.
    Persistent,
}

pub struct Client {
    pub broker: Broker,
    pub connector: TcpConnector,
    pub client_id: String,
    context: ConnectorContext,
}

impl Client {
    /// Also returns whether the broker had a session for this client.
    pub async fn connect(&self, session: Session) -> Result<(Connection, bool), ConnectorError> {
        let Self { broker, connector, client_id, .. } = self;
        let connect = Connect {
            keep_alive: broker.keep_alive.as_secs() as u16,
            client_id: client_id.clone(),
            clean_session: session == Session::Clean,
            last_will: None,
            auth: self.read_credentials()?,
        };
        let stream = connector.connect().await?;
        let mut connection = Connection::new(stream, connector.to_string(), broker.keep_alive, broker.max_message);
        connection.queue_packet(&Packet::Connect(connect))?;
        connection.flush().await?;
        let acknowledgement = match connection.read_packet().await? {
            Packet::ConnAck(acknowledgement) => acknowledgement,
            other => return Err(connection.reject_packet(&other)),
        };
        let cause = match acknowledgement.code {
            ConnectReturnCode::Success => return Ok((connection, acknowledgement.session_present)),
            ConnectReturnCode::ServiceUnavailable => {
                return Err(ConnectorError::unreachable(format!("the broker {connector} is unavailable")));
            }
            ConnectReturnCode::RefusedProtocolVersion => "it does not support MQTT 3.1.1",
            ConnectReturnCode::BadClientId => "`client_id` is not allowed",
            ConnectReturnCode::BadUserNamePassword => "`user` or `password` is wrong",
            ConnectReturnCode::NotAuthorized => "not authorized; check `user`, `password` and `tls.cert`",
        };
        Err(anyhow!("the broker {connector} rejected the login: {cause}").into())
    }

    fn read_credentials(&self) -> anyhow::Result<ConnectAuth> {
        Ok(match (self.broker.user.clone(), &self.broker.password) {
            (None, _) => ConnectAuth::None,
            (Some(username), None) => ConnectAuth::Username { username },
            (Some(username), Some(password)) => {
                let password = self.context.read_secret(password)?;
                anyhow::ensure!(password.len() <= usize::from(u16::MAX), "`password` is longer than 65535 bytes");
                ConnectAuth::UsernamePassword { username, password: password.into() }
            }
        })
    }
}
