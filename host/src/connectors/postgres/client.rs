//! Connections to PostgreSQL, and the classification of its errors.

use std::ops::{Deref, DerefMut};

use anyhow::{anyhow, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_postgres::config::{Host, LoadBalanceHosts, SslMode};
use tokio_postgres::{Client, Config, NoTls};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::endpoint::Endpoint;
use crate::connectors::api::context::{ConfigContext, ConnectorContext};
use crate::connectors::api::network::TlsSettings;
use crate::connectors::api::network::join_field_path;
use crate::connectors::api::secret::SecretSetting;
use crate::io::error_chain::format_error_chain;
use crate::io::error_chain::iterate_causes;
use crate::io::retry::ConnectorError;
use crate::io::secrets::Secret;
use crate::io::tcp::CONNECT_TIMEOUT;
use crate::io::tcp::is_loopback;
use crate::io::tls::Tls;
use crate::io::tls_authority::disable_host_name_check;

/// The service's name in error messages.
pub const SERVICE: &str = "PostgreSQL";

#[derive(Deserialize, JsonSchema)]
pub struct PostgresSettings {
    /// Such as "postgres://user@host:5432/database". TLS is used, and verified, for any host except the local machine,
    /// unless the URL ends in `?sslmode=disable`.
    pub url: String,
    /// The password. It overrides one in the URL.
    pub password: Option<SecretSetting>,
    /// Certificate authorities to trust, and a client certificate.
    pub tls: Option<TlsSettings>,
}

#[derive(Clone)]
pub struct PostgresService {
    config: Config,
    password: Option<Secret>,
    tls: Tls,
    /// False for `sslmode=verify-ca` with a `tls.ca`. The system's authorities sign certificates for anyone.
    verifies_host_name: bool,
}

impl PostgresSettings {
    /// `table` is where these settings are in the node, or "" if they are its own fields.
    pub fn check(self, config_context: &mut ConfigContext, table: &str) -> Option<PostgresService> {
        let password =
            self.password.map(|password| config_context.secret(&join_field_path(table, "password"), password));
        let tls = self.tls.map(|tls| tls.check(config_context, &join_field_path(table, "tls")));
        // The client parses only `require`. The rustls configuration decides what is verified.
        let url = self.url.replace("sslmode=verify-full", "sslmode=require");
        let parsed = url.replace("sslmode=verify-ca", "sslmode=require").parse::<Config>().ok();
        let Some(mut config) = parsed.filter(|config| !config.get_hosts().is_empty() && config.get_user().is_some())
        else {
            let fix = "write \"postgres://user@host:5432/database\", and put files for TLS in `tls`";
            config_context
                .add_error(&join_field_path(table, "url"), "this is not a PostgreSQL URL with a user and a host")
                .fix(fix);
            return None;
        };
        if config.get_ssl_mode() == SslMode::Prefer {
            let is_local = config.get_hosts().iter().all(|host| !matches!(host, Host::Tcp(name) if !is_loopback(name)))
                && config.get_hostaddrs().iter().all(std::net::IpAddr::is_loopback);
            config.ssl_mode(if is_local && tls.is_none() { SslMode::Disable } else { SslMode::Require });
        }
        if config.get_application_name().is_none() {
            config.application_name("eddy");
        }
        let tls = tls.unwrap_or_default();
        let verifies_host_name = !url.contains("sslmode=verify-ca") || tls.ca.is_none();
        Some(PostgresService { config, password, tls, verifies_host_name })
    }
}

impl PostgresService {
    /// "postgres://host:5432/database".
    pub fn identity(&self) -> String {
        let host = match &self.config.get_hosts()[0] {
            Host::Tcp(name) => name.clone(),
            Host::Unix(path) => path.display().to_string(),
        };
        let port = self.config.get_ports().first().unwrap_or(&5432);
        format!("postgres://{host}:{port}/{}", self.config.get_dbname().or(self.config.get_user()).unwrap_or_default())
    }

    /// Reads the password and the TLS files. It does not connect.
    pub fn open(&self, context: &ConnectorContext) -> anyhow::Result<PostgresClient> {
        // Over a Unix socket, the server's own account would be the credential.
        let is_tcp = self.config.get_hosts().iter().all(|host| matches!(host, Host::Tcp(_)));
        ensure!(is_tcp || context.confinement.is_none(), "a job on a server cannot use a Unix socket");
        self.password.as_ref().map(|password| context.read_secret(password)).transpose()?;
        let is_plain = self.config.get_ssl_mode() == SslMode::Disable;
        let tls = if is_plain {
            None
        } else {
            let mut tls_config = self.tls.create_client_config(context.get_confinement())?;
            if !self.verifies_host_name {
                disable_host_name_check(&mut tls_config, self.tls.load_root_certificates(context.get_confinement())?)?;
            }
            Some(MakeRustlsConnect::new(tls_config))
        };
        Ok(PostgresClient { service: self.clone(), tls, context: context.clone() })
    }
}

#[derive(Clone)]
pub struct PostgresClient {
    service: PostgresService,
    tls: Option<MakeRustlsConnect>,
    context: ConnectorContext,
}

impl PostgresClient {
    /// Opens a connection, with the password's current value. It tries each address of each host in turn, with its own
    /// timeout, and stops at an error that a retry cannot fix.
    pub async fn connect(&self) -> Result<PostgresConnection, ConnectorError> {
        let config = self.load_config()?;
        let mut host_indices: Vec<_> = (0..config.get_hosts().len()).collect();
        if config.get_load_balance_hosts() == LoadBalanceHosts::Random {
            fastrand::shuffle(&mut host_indices);
        }
        let mut causes = Vec::new();
        let format_error = |cause: &str| format!("cannot connect to {}: {cause}", self.service.identity());
        for host_index in host_indices {
            let resolving = async { Endpoint::resolve_host(&config, host_index).await.map_err(PostgresError::from) };
            let endpoints = self.run_with_connect_timeout(resolving).await;
            for endpoint in endpoints.map_err(|error| causes.push(error.into_cause())).unwrap_or_default() {
                match self.run_with_connect_timeout(self.connect_to_endpoint(&config, endpoint)).await {
                    Ok(connection) => return Ok(connection),
                    Err(PostgresError::Transient(cause)) => causes.push(cause),
                    Err(error) => return Err(anyhow!(format_error(&error.into_cause())).into()),
                }
            }
        }
        causes.dedup();
        Err(ConnectorError::transient(format_error(&causes.join("; "))))
    }

    /// Returns the URL's parameters, with the password's current value.
    pub fn load_config(&self) -> anyhow::Result<Config> {
        let mut config = self.service.config.clone();
        if let Some(password) = &self.service.password {
            config.password(self.context.read_secret(password)?);
        }
        Ok(config)
    }

    /// `None` if the URL disables TLS.
    pub fn get_tls(&self) -> Option<MakeRustlsConnect> {
        self.tls.clone()
    }

    /// Cancels `attempt` after the URL's `connect_timeout`.
    pub async fn run_with_connect_timeout<T>(
        &self,
        attempt: impl Future<Output = Result<T, PostgresError>>,
    ) -> Result<T, PostgresError> {
        let timeout = self.service.config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
        let result = tokio::time::timeout(timeout, attempt).await;
        result.map_err(|_| PostgresError::Transient(format!("no response in {timeout:?}")))?
    }

    async fn connect_to_endpoint(
        &self,
        config: &Config,
        endpoint: Endpoint,
    ) -> Result<PostgresConnection, PostgresError> {
        let (config, cancellation, io) = (endpoint.build_config(config), CancellationToken::new(), &self.context.io);
        let client = match self.get_tls() {
            Some(tls) => {
                let (client, connection) = config.connect(tls).await?;
                io.spawn(cancellation.clone().run_until_cancelled_owned(connection));
                client
            }
            None => {
                let (client, connection) = config.connect(NoTls).await?;
                io.spawn(cancellation.clone().run_until_cancelled_owned(connection));
                client
            }
        };
        Ok(PostgresConnection { client, endpoint, _cancellation: cancellation.drop_guard() })
    }

    /// Requests cancellation of a connection's statement. It is best effort.
    pub async fn cancel(&self, token: tokio_postgres::CancelToken) {
        let cancelling = async {
            match self.tls.clone() {
                Some(tls) => token.cancel_query(tls).await,
                None => token.cancel_query(NoTls).await,
            }
        };
        _ = tokio::time::timeout(CONNECT_TIMEOUT, cancelling).await;
    }
}

/// Quotes any string as an SQL identifier.
pub fn quote_identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Quotes a string as an SQL literal, whatever the session's `standard_conforming_strings`.
pub fn quote_literal(text: &str) -> String {
    postgres_protocol::escape::escape_literal(text)
}

/// It closes when dropped, even in the middle of a statement.
pub struct PostgresConnection {
    client: Client,
    pub endpoint: Endpoint,
    _cancellation: DropGuard,
}

impl Deref for PostgresConnection {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl DerefMut for PostgresConnection {
    fn deref_mut(&mut self) -> &mut Client {
        &mut self.client
    }
}

/// The class of an error from PostgreSQL, with its message.
#[derive(Debug)]
pub enum PostgresError {
    /// Caused by the values: a wrong type, a constraint violation, or an exception that a function raised.
    Data(String),
    /// Either one row or the statement causes it. For example, 42601 is invalid SQL or an invalid `tsvector`, and an
    /// extension reports XX000 for an invalid value. The caller tests the statement without that row.
    Unattributed(String),
    /// Transient: a lost connection, a restart, a deadlock or a full disk.
    Transient(String),
    /// Permanent: a wrong password, statement or table.
    Fatal(String),
}

impl From<tokio_postgres::Error> for PostgresError {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(db_error) = error.as_db_error() else {
            let is_io = error.is_closed() || iterate_causes(&error).any(|cause| cause.is::<std::io::Error>());
            return if is_io && !Tls::is_rejection(&error) { Self::Transient } else { Self::Fatal }(
                format_error_chain(&error),
            );
        };
        Self::classify_response(db_error.code().code(), db_error.message(), db_error.routine())
    }
}

impl From<std::io::Error> for PostgresError {
    fn from(error: std::io::Error) -> Self {
        let cause = format_error_chain(&error);
        if Tls::is_rejection(&error) { Self::Fatal(cause) } else { Self::Transient(cause) }
    }
}

impl PostgresError {
    pub fn into_cause(self) -> String {
        let (Self::Data(cause) | Self::Unattributed(cause) | Self::Transient(cause) | Self::Fatal(cause)) = self;
        cause
    }

    /// Classifies an error response by its SQLSTATE `code`, and the server's function `routine` that raised it.
    pub fn classify_response(code: &str, message: &str, routine: Option<&str>) -> Self {
        let cause = format!("{message} (SQLSTATE {code})");
        match (code.get(..2).unwrap_or_default(), code) {
            // PgBouncer reports all its errors with this code.
            (_, "08P01") if message.contains("authentication failed") => Self::Fatal(cause),
            ("21" | "22" | "23" | "44" | "54" | "P0", _) => Self::Data(cause),
            // 25006 is a primary that has become a replica, and 55P03 a lock that took too long.
            ("08" | "40" | "53" | "57" | "58", _) | (_, "25006" | "25P03" | "55P03") => Self::Transient(cause),
            // Corrupt data or a corrupt index.
            (_, "XX001" | "XX002") => Self::Fatal(cause),
            (_, "42501") if routine.is_some_and(is_privilege_check) => Self::Fatal(cause),
            _ => Self::Unattributed(cause),
        }
    }
}

/// Whether the server's function `routine` checks a privilege on an object. Row-level security has the same SQLSTATE.
fn is_privilege_check(routine: &str) -> bool {
    routine.starts_with("aclcheck_error") || routine == "nextval_internal"
}

/// For an error that cannot be attributed to one record.
impl From<PostgresError> for ConnectorError {
    fn from(error: PostgresError) -> Self {
        match error {
            PostgresError::Transient(cause) => Self::transient(cause),
            error => Self::Fatal(anyhow!(error.into_cause())),
        }
    }
}

/// Classifies an error that cannot be attributed to one record.
pub fn classify_error(error: tokio_postgres::Error) -> ConnectorError {
    PostgresError::from(error).into()
}
