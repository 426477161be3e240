//! Lookups in Redis. A batch is one pipeline.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use anyhow::anyhow;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ConnectionAddr, ConnectionInfo, RedisConnectionInfo, ServerError, Value};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::task::JoinSet;

use super::api::context::{ConfigContext, ConnectorContext};
use super::api::lookup::batch::{BatchError, BatchService, Batcher};
use super::api::lookup::{Backend, LookupError, LookupRequest, LookupResponse, Service};
use super::api::secret::SecretSetting;
use crate::config::Size;
use crate::connectors::api::network::TlsSettings;
use crate::connectors::api::network::default_max_reply;
use crate::io::error_chain::format_error_chain;
use crate::io::retry::ConnectorError;
use crate::io::secrets::Secret;
use crate::io::tcp::CONNECT_TIMEOUT;
use crate::io::tcp::TcpConnector;
use crate::io::tls::Tls;

/// It is the response to a connection's first command, which may be AUTH.
const CLIENT_LIMIT_MESSAGE: &str = "max number of clients";
const READ_COMMANDS: &str = "BITCOUNT EXISTS GEODIST GEOPOS GET GETBIT GETRANGE HEXISTS HGET HGETALL HKEYS HLEN HMGET HVALS \
    JSON.GET LINDEX LLEN LRANGE MGET PFCOUNT PTTL SCARD SISMEMBER SMEMBERS SMISMEMBER STRLEN TTL TYPE XLEN XRANGE \
    XREVRANGE ZCARD ZCOUNT ZMSCORE ZRANGE ZRANGEBYSCORE ZRANK ZREVRANGE ZREVRANK ZSCORE";
/// These would change the connection that other records share.
const STATEFUL_COMMANDS: &str = "AUTH CLIENT DISCARD EXEC HELLO MONITOR MULTI PSUBSCRIBE PSYNC PUNSUBSCRIBE QUIT RESET SELECT \
    SSUBSCRIBE SUBSCRIBE SUNSUBSCRIBE SYNC UNSUBSCRIBE WATCH";
/// Redis has one thread, so a second connection only keeps it busy while another batch is in transit.
const CONNECTIONS: usize = 2;
/// How far a batch's responses may exceed `max_reply` before the batch is cancelled and split.
const EXTRA_BATCH_BYTES: usize = 8 << 20;

#[derive(Deserialize, JsonSchema)]
pub struct RedisSettings {
    /// Such as "redis://user@host:6379/0", or "rediss://" for TLS.
    url: String,
    /// The password. It overrides one in the URL.
    password: Option<SecretSetting>,
    /// Certificate authorities to trust, and a client certificate.
    tls: Option<TlsSettings>,
    /// The commands that the plugin may send. By default, the common ones that only read given keys.
    commands: Option<Vec<String>>,
    /// The maximum size of a response.
    #[serde(default = "default_max_reply")]
    max_reply: Size,
}

#[derive(Clone)]
pub struct RedisService {
    host: String,
    port: u16,
    tls: Option<Tls>,
    connection_info: RedisConnectionInfo,
    password: Option<Secret>,
    commands: foldhash::HashSet<String>,
    max_reply: Size,
    timeout: Duration,
}

#[derive(Deserialize, JsonSchema)]
struct ServiceField {
    /// Sends requests to Redis.
    redis: Option<RedisSettings>,
}

pub fn configure(config_context: &mut ConfigContext, timeout: Duration) -> Option<Arc<dyn Service>> {
    let settings = config_context.take::<ServiceField>()?.redis?;
    Some(Arc::new(settings.check(config_context, timeout)?))
}

impl RedisSettings {
    fn check(self, config_context: &mut ConfigContext, timeout: Duration) -> Option<RedisService> {
        let password = self.password.map(|password| config_context.secret("redis.password", password));
        let tls = self.tls.map(|tls| tls.check(config_context, "redis.tls"));
        let commands: foldhash::HashSet<_> = match self.commands {
            Some(commands) => commands.iter().map(|command| command.to_uppercase()).collect(),
            None => READ_COMMANDS.split(' ').map(str::to_owned).collect(),
        };
        if let Some(command) = STATEFUL_COMMANDS.split(' ').find(|&command| commands.contains(command)) {
            config_context
                .add_error("redis.commands", format!("{command} would change a connection that records share"));
        }
        let info = self.url.parse::<ConnectionInfo>().ok();
        let (host, port, tls) = match info.as_ref().map(ConnectionInfo::addr) {
            Some(ConnectionAddr::Tcp(host, port)) if tls.is_none() => (host.clone(), *port, None),
            Some(ConnectionAddr::TcpTls { host, port, insecure: false, .. }) => {
                (host.clone(), *port, Some(tls.unwrap_or_default()))
            }
            _ => {
                let fix = "write \"redis://host:6379/0\", or \"rediss://host:6379/0\" if the step has `tls`";
                config_context.add_error("redis.url", "this is not a Redis URL that can be used").fix(fix);
                return None;
            }
        };
        let connection_info =
            info?.redis_settings().clone().set_protocol(redis::ProtocolVersion::RESP2).set_skip_set_lib_name();
        Some(RedisService { host, port, tls, connection_info, password, commands, max_reply: self.max_reply, timeout })
    }
}

impl Service for RedisService {
    fn open(&self, context: &ConnectorContext) -> anyhow::Result<Arc<dyn Backend>> {
        self.password.as_ref().map(|password| context.read_secret(password)).transpose()?;
        let tcp_connector = TcpConnector::new(
            &self.host,
            self.port,
            self.tls.as_ref().map(|tls| tls.create_client_config(context.get_confinement())).transpose()?,
        )?;
        Ok(Batcher::start(
            Redis { service: self.clone(), tcp_connector, context: context.clone() },
            CONNECTIONS,
            self.timeout,
            context,
        ))
    }
}

struct Redis {
    service: RedisService,
    tcp_connector: TcpConnector,
    context: ConnectorContext,
}

struct Connection {
    client: MultiplexedConnection,
    /// How many more bytes may be read.
    remaining_bytes: Arc<AtomicIsize>,
    driver: tokio::task::AbortHandle,
    /// Ends the driver when dropped.
    _tasks: JoinSet<()>,
}

impl BatchService for Redis {
    type Connection = Connection;

    fn validate_request(&self, LookupRequest { method, path, arguments, .. }: &LookupRequest) -> Result<(), String> {
        let commands = &self.service.commands;
        if method.is_empty() || !path.is_empty() {
            Err("the request is for HTTP or SQL, and the step asks `redis`".to_owned())
        } else if !commands.contains(method) && !commands.contains(&method.to_ascii_uppercase()) {
            Err(format!("the job does not allow the command {method:?} (redis.commands)"))
        } else if arguments.contains(&None) {
            Err("a Redis command cannot have a null argument".to_owned())
        } else {
            Ok(())
        }
    }

    async fn connect(&self) -> Result<Connection, ConnectorError> {
        let mut connection_info = self.service.connection_info.clone();
        if let Some(password) = &self.service.password {
            connection_info = connection_info.set_password(self.context.read_secret(password)?);
        }
        let (reader, writer) = tokio::io::split(self.tcp_connector.connect().await?);
        let remaining_bytes = Arc::new(AtomicIsize::new(EXTRA_BATCH_BYTES as isize));
        let stream = tokio::io::join(LimitedReader { reader, remaining_bytes: remaining_bytes.clone() }, writer);
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let error_context = format!("cannot connect to Redis at {}", self.tcp_connector);
        match tokio::time::timeout(
            CONNECT_TIMEOUT,
            MultiplexedConnection::new_with_config(&connection_info, stream, config),
        )
        .await
        {
            Ok(Ok((client, driver))) => {
                let mut tasks = JoinSet::new();
                Ok(Connection { client, remaining_bytes, driver: tasks.spawn(driver), _tasks: tasks })
            }
            Ok(Err(error))
                if error.is_io_error()
                    || error.code().is_some_and(is_outage)
                    || format_error_chain(&error).contains(CLIENT_LIMIT_MESSAGE) =>
            {
                Err(ConnectorError::transient(format!("{error_context}: {}", format_error_chain(&error))))
            }
            Ok(Err(error)) => Err(anyhow!("{error_context}: {error}").into()),
            Err(_) => Err(ConnectorError::transient(format!("{error_context}: no response in {CONNECT_TIMEOUT:?}"))),
        }
    }

    fn is_closed(connection: &Connection) -> bool {
        connection.driver.is_finished() || connection.remaining_bytes.load(Relaxed) < 0
    }

    async fn send_batch(
        &self,
        connection: &mut Connection,
        requests: &[Arc<LookupRequest>],
    ) -> Result<Vec<Result<LookupResponse, LookupError>>, BatchError> {
        let mut pipeline = redis::Pipeline::with_capacity(requests.len());
        for request in requests {
            pipeline.cmd(&request.method);
            request.arguments.iter().flatten().for_each(|argument| _ = pipeline.arg(argument.as_slice()));
        }
        let max_reply = self.service.max_reply;
        connection
            .remaining_bytes
            .store(max_reply.bytes().saturating_add(EXTRA_BATCH_BYTES).try_into().unwrap_or(isize::MAX), Relaxed);
        match connection.client.send_packed_commands(&pipeline, 0, requests.len()).await {
            Ok(values) => {
                Ok(requests.iter().zip(values).map(|(request, value)| self.convert_response(request, value)).collect())
            }
            Err(_) if connection.remaining_bytes.load(Relaxed) < 0 => {
                Err(BatchError::Rejected(super::api::lookup::describe_oversized_response(max_reply)))
            }
            Err(error) => Err(BatchError::Transient(format!("no reply from Redis at {}: {error}", self.tcp_connector))),
        }
    }

    async fn cancel_batch(&self, _: Connection) {}
}

impl Redis {
    fn convert_response(&self, request: &LookupRequest, value: Value) -> Result<LookupResponse, LookupError> {
        let is_hash = request.method.eq_ignore_ascii_case("HGETALL");
        let body = match value {
            Value::ServerError(error) => return Err(self.classify_error(&error)),
            Value::Nil => None,
            Value::BulkString(bytes) => Some(bytes),
            Value::SimpleString(text) => Some(text.into()),
            Value::Okay => Some(b"OK".into()),
            Value::Array(items) if is_hash && items.is_empty() => None,
            Value::Array(items) if is_hash => {
                let field = |[name, value]: &[Value; 2]| Ok((read_text(name)?.to_owned(), convert_to_json(value)?));
                let fields: Result<serde_json::Value, LookupError> = items.as_chunks().0.iter().map(field).collect();
                Some(fields?.to_string().into())
            }
            other => Some(convert_to_json(&other)?.to_string().into()),
        };
        if body.as_ref().is_some_and(|body| body.len() > self.service.max_reply.bytes()) {
            return Err(LookupError::Rejected(super::api::lookup::describe_oversized_response(self.service.max_reply)));
        }
        Ok(LookupResponse { body, ..LookupResponse::default() })
    }

    fn classify_error(&self, error: &ServerError) -> LookupError {
        let (code, details) = (error.code(), error.details().unwrap_or_default());
        let cause = format!("Redis at {} returned {code} {details}", self.tcp_connector);
        match code {
            _ if is_outage(code) || details.starts_with(CLIENT_LIMIT_MESSAGE) => LookupError::outage(cause),
            "MOVED" | "ASK" => LookupError::Fatal(anyhow!("{cause}; Redis Cluster is not supported")),
            "NOAUTH" | "DENIED" => LookupError::Fatal(anyhow!(cause)),
            _ if details.starts_with("unknown command") => LookupError::Fatal(anyhow!(cause)),
            // It may apply to one key or to all.
            "NOPERM" => LookupError::transient(cause),
            _ => LookupError::Rejected(cause),
        }
    }
}

fn is_outage(code: &str) -> bool {
    ["BUSY", "CLUSTERDOWN", "LOADING", "MASTERDOWN", "MISCONF", "OOM", "READONLY", "TRYAGAIN"].contains(&code)
}

fn read_text(value: &Value) -> Result<&str, LookupError> {
    let text = match value {
        Value::BulkString(bytes) => str::from_utf8(bytes).ok(),
        Value::SimpleString(text) => Some(text.as_str()),
        Value::Okay => Some("OK"),
        _ => None,
    };
    text.ok_or_else(|| LookupError::Rejected("the reply has several values, and one of them is not text".to_owned()))
}

/// The client's parser bounds the depth.
fn convert_to_json(value: &Value) -> Result<serde_json::Value, LookupError> {
    match value {
        Value::Nil => Ok(serde_json::Value::Null),
        Value::Int(number) => Ok((*number).into()),
        Value::Array(items) => items.iter().map(convert_to_json).collect(),
        other => read_text(other).map(Into::into),
    }
}

/// Fails after `remaining_bytes`, since the client buffers a whole response before it returns any of it.
struct LimitedReader<R> {
    reader: R,
    remaining_bytes: Arc<AtomicIsize>,
}

impl<R: AsyncRead + Unpin> AsyncRead for LimitedReader<R> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<std::io::Result<()>> {
        if self.remaining_bytes.load(Relaxed) < 0 {
            return Poll::Ready(Err(std::io::ErrorKind::QuotaExceeded.into()));
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.reader).poll_read(cx, buffer))?;
        self.remaining_bytes.fetch_sub((buffer.filled().len() - before) as isize, Relaxed);
        Poll::Ready(Ok(()))
    }
}
