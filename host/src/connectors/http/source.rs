//! The `http` source: records posted over HTTP/1.1. A request is accepted atomically, and gets a 2xx response only
//! after its records are synced to the write-ahead log. Under backpressure the response is 429.

use std::convert::Infallible;
use std::io::Read;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use http::header::{ALLOW, AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE, ORIGIN, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::checkpoint::OperatorIdentity;
use crate::config::{Period, Size};
use crate::connectors::api::context::{ConfigContext, ConnectorContext};
use crate::connectors::api::network::ListenAddress;
use crate::connectors::api::network::TlsSettings;
use crate::connectors::api::secret::SecretSetting;
use crate::connectors::api::source::{Source, SourceProperties};
use crate::connectors::api::source_queue::{Closed, SourceQueue};
use crate::connectors::api::source_task::spawn_source;
use crate::connectors::framing::Framer;
use crate::connectors::framing::settings::ReadSettings;
use crate::formats::registry::StreamFormat;
use crate::formats::{Converter, Format};
use crate::io::secrets::Secret;
use crate::io::tcp::ByteStream;
use crate::io::tls::Tls;
use crate::record::{RawBatch, SourceSplit};

/// The memory budget for all request bodies, as a multiple of `max_body`.
const BODY_BUDGET_FACTOR: usize = 8;
/// How long a stop waits for the in-flight requests.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct Settings {
    /// A port on loopback, or an address, such as "0.0.0.0:8080".
    listen: String,
    /// The only path that accepts records. By default every path does.
    path: Option<String>,
    /// A token that clients must send as `Authorization: Bearer`.
    bearer: Option<SecretSetting>,
    /// Enables TLS: set `cert` and `key`, and `ca` to require client certificates.
    tls: Option<TlsSettings>,
    /// Allows an address other than loopback with neither `bearer` nor `tls.ca`.
    allow_anonymous: bool,
    /// The maximum body size, before and after decompression. At most 256 MiB.
    max_body: Size,
    /// The timeout for reading a request's headers, and again for its body. An idle connection is closed after this.
    timeout: Period,
    /// The maximum number of concurrent connections. Further clients wait.
    max_connections: u16,
}

impl Default for Settings {
    fn default() -> Self {
        let (path, bearer, tls) = Default::default();
        let (max_body, timeout) = (Size::mib(8), Period::millis(10_000));
        Self {
            listen: "8080".to_owned(),
            path,
            bearer,
            tls,
            allow_anonymous: false,
            max_body,
            timeout,
            max_connections: 256,
        }
    }
}

struct Endpoint {
    node: String,
    address: ListenAddress,
    bearer: Option<Secret>,
    tls: Option<Tls>,
    settings: Settings,
    read_settings: ReadSettings,
}

struct HttpSource(Arc<Endpoint>);

pub fn configure(config_context: &mut ConfigContext) -> Option<Arc<dyn Source>> {
    let (settings, read_settings) = (config_context.take::<Settings>(), config_context.take());
    let mut settings = settings?;
    let rules = [
        ("path", settings.path.as_ref().is_none_or(|path| path.starts_with('/')), "this must begin with `/`"),
        ("max_body", (Size(1)..=Size::mib(256)).contains(&settings.max_body), "this must be from 1 byte to 256 MiB"),
        ("timeout", !settings.timeout.0.is_zero(), "this must be more than 0"),
        ("max_connections", settings.max_connections > 0, "this must be at least 1"),
    ];
    rules
        .into_iter()
        .filter(|(_, is_valid, _)| !is_valid)
        .for_each(|(field, _, rule)| _ = config_context.add_error(field, rule));
    let bearer = settings.bearer.take().map(|token| config_context.secret("bearer", token));
    let tls = settings.tls.take().map(|tls| tls.check(config_context, "tls"));
    let (address, node) = (ListenAddress::parse(&settings.listen, config_context)?, config_context.node.to_owned());
    if bearer.is_none() && tls.as_ref().is_none_or(|tls| tls.ca.is_none()) && !settings.allow_anonymous {
        address.require_loopback(config_context, "`bearer`, or `tls.ca` for client certificates");
    }
    Some(Arc::new(HttpSource(Arc::new(Endpoint {
        node,
        address,
        bearer,
        tls,
        settings,
        read_settings: read_settings?,
    }))))
}

impl Source for HttpSource {
    fn get_properties(&self) -> SourceProperties {
        let is_opaque = self.0.read_settings.is_opaque(StreamFormat::JSON_LINES);
        SourceProperties { is_opaque, acknowledges_records: true, ..SourceProperties::default() }
    }

    /// It has no source offset, so its address may change between runs.
    fn identity(&self) -> OperatorIdentity {
        OperatorIdentity::new("http")
    }

    fn start(
        &self,
        _source_offset: Option<&[u8]>,
        source_queue: SourceQueue,
        context: &ConnectorContext,
    ) -> Result<()> {
        let Endpoint { node, address, bearer, tls, settings, .. } = &*self.0;
        if let Some(token) = bearer {
            anyhow::ensure!(!context.read_secret(token)?.trim().is_empty(), "`bearer` is empty");
        }
        let listener = address.bind(node, tls.as_ref(), context)?;
        spawn_source(source_queue.clone(), context, |shutdown| {
            let body_budget = Arc::new(Semaphore::new(BODY_BUDGET_FACTOR * settings.max_body.bytes()));
            let (endpoint, context, failure) = (self.0.clone(), context.clone(), Mutex::default());
            let server =
                Arc::new(Server { endpoint, source_queue, context, body_budget, shutdown: shutdown.clone(), failure });
            listener.serve(settings.max_connections.into(), shutdown, move |stream, peer| {
                server.clone().serve_connection(stream, peer)
            })
        })
    }
}

struct Server {
    endpoint: Arc<Endpoint>,
    source_queue: SourceQueue,
    context: ConnectorContext,
    /// In bytes.
    body_budget: Arc<Semaphore>,
    shutdown: CancellationToken,
    /// An error from the write-ahead log, which fails the job.
    failure: Mutex<Option<anyhow::Error>>,
}

struct Rejection(StatusCode, String);

fn reject<T>(status: StatusCode, cause: impl ToString) -> Result<T, Rejection> {
    Err(Rejection(status, cause.to_string()))
}

impl Server {
    async fn serve_connection(self: Arc<Self>, stream: Box<dyn ByteStream>, peer: SocketAddr) -> Result<()> {
        let service = hyper::service::service_fn(|request| {
            let server = self.clone();
            async move { Ok::<_, Infallible>(build_response(server.handle_request(request, peer).await)) }
        });
        let mut builder = hyper::server::conn::http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(self.endpoint.settings.timeout.0).max_buf_size(64 << 10);
        let mut connection = std::pin::pin!(builder.half_close(true).serve_connection(TokioIo::new(stream), service));
        // A connection error is the client's, and hyper has already responded to it if possible.
        if self.shutdown.run_until_cancelled(&mut connection).await.is_none() {
            connection.as_mut().graceful_shutdown();
            _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, connection).await;
        }
        self.failure.lock().take().map_or(Ok(()), Err)
    }

    /// Returns the number of records that are now durable.
    async fn handle_request(self: Arc<Self>, request: Request<Incoming>, peer: SocketAddr) -> Result<usize, Rejection> {
        let is_gzip = self.check_headers(&request)?;
        let read_future = tokio::time::timeout(self.endpoint.settings.timeout.0, self.read_body(request.into_body()));
        let (body, permits) =
            read_future.await.or_else(|_| reject(StatusCode::REQUEST_TIMEOUT, "timed out reading the body"))??;
        let persist_task = tokio::task::spawn_blocking(move || {
            let _permits = permits;
            let (body, _decompressed_permits) = if is_gzip { self.decompress_body(&body)? } else { (body, None) };
            self.persist_batches(self.parse_body(body, peer)?)
        });
        persist_task.await.or_else(|panic| reject(StatusCode::INTERNAL_SERVER_ERROR, panic))?
    }

    /// Returns whether the body is gzip.
    fn check_headers(&self, request: &Request<Incoming>) -> Result<bool, Rejection> {
        let header = |name| request.headers().get(name).map(HeaderValue::as_bytes);
        if let Some(token) = &self.endpoint.bearer {
            let token = self.context.read_secret(token).ok().filter(|token| !token.trim().is_empty());
            let Some(token) = token else { return reject(StatusCode::SERVICE_UNAVAILABLE, "the token cannot be read") };
            let presented = header(AUTHORIZATION).and_then(|value| value.split_at_checked(7));
            let presented = presented.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "));
            // Digests compare in constant time.
            if presented.is_none_or(|(_, presented)| {
                blake3::hash(presented.trim_ascii()) != blake3::hash(token.trim().as_bytes())
            }) {
                return reject(StatusCode::UNAUTHORIZED, "send the job's token as `Authorization: Bearer`");
            }
        } else if header(ORIGIN).is_some() {
            // Any web page can make a browser post to loopback.
            return reject(StatusCode::FORBIDDEN, "a request from a web page needs the job to set `bearer`");
        }
        if self.endpoint.settings.path.as_ref().is_some_and(|path| path != request.uri().path()) {
            return reject(StatusCode::NOT_FOUND, "this path accepts no records");
        }
        if request.method() != Method::POST {
            return reject(StatusCode::METHOD_NOT_ALLOWED, "send records with POST");
        }
        match header(CONTENT_ENCODING).map(<[u8]>::to_ascii_lowercase).as_deref() {
            None | Some(b"identity") => Ok(false),
            Some(b"gzip") => Ok(true),
            Some(_) => reject(StatusCode::UNSUPPORTED_MEDIA_TYPE, "the only supported content encoding is gzip"),
        }
    }

    /// Reads to the end even if the memory budget is exhausted, since a client that is sending would miss the response.
    async fn read_body(&self, mut incoming: Incoming) -> Result<(Vec<u8>, Option<OwnedSemaphorePermit>), Rejection> {
        self.check_size(incoming.size_hint().lower())?;
        let (mut buffered, mut length) = (Ok((Vec::new(), None)), 0);
        while let Some(frame) = incoming.frame().await {
            let frame = frame.or_else(|_| reject(StatusCode::BAD_REQUEST, "the body is truncated or malformed"))?;
            let data = frame.data_ref().map_or(&[][..], |data| data);
            length += data.len() as u64;
            self.check_size(length)?;
            buffered = buffered.and_then(|(mut body, mut permits)| {
                self.reserve_memory(data.len(), &mut permits)?;
                body.extend_from_slice(data);
                Ok((body, permits))
            });
        }
        buffered
    }

    fn decompress_body(&self, compressed: &[u8]) -> Result<(Vec<u8>, Option<OwnedSemaphorePermit>), Rejection> {
        let (mut decoder, mut body, mut permits) = (flate2::read::MultiGzDecoder::new(compressed), Vec::new(), None);
        loop {
            match (&mut decoder).take(64 << 10).read_to_end(&mut body) {
                Ok(0) => return Ok((body, permits)),
                Ok(count) => {
                    self.check_size(body.len() as u64).and_then(|()| self.reserve_memory(count, &mut permits))?
                }
                Err(cause) => return reject(StatusCode::BAD_REQUEST, format!("the body is not gzip: {cause}")),
            }
        }
    }

    fn check_size(&self, bytes: u64) -> Result<(), Rejection> {
        match self.endpoint.settings.max_body {
            limit if bytes > limit.0 => {
                reject(StatusCode::PAYLOAD_TOO_LARGE, format!("a body may have {limit} at most"))
            }
            _ => Ok(()),
        }
    }

    fn reserve_memory(&self, bytes: usize, permits: &mut Option<OwnedSemaphorePermit>) -> Result<(), Rejection> {
        let Ok(permit) = self.body_budget.clone().try_acquire_many_owned(bytes as u32) else {
            return reject_for_backpressure();
        };
        match permits {
            Some(held) => held.merge(permit),
            None => *permits = Some(permit),
        }
        Ok(())
    }

    /// A malformed record rejects its request instead of becoming an error record, since the client can be told.
    fn parse_body(&self, body: Vec<u8>, peer: SocketAddr) -> Result<Vec<RawBatch>, Rejection> {
        let (source, name) = (self.endpoint.node.clone(), format!("a request from {peer}"));
        let split = Arc::new(SourceSplit { source, name, unit: "line".to_owned() });
        let mut framer = Framer::new(split, &self.endpoint.read_settings, StreamFormat::JSON_LINES).with_lookahead();
        let framed = framer.push(body).and_then(|first| Ok(first.into_iter().chain(framer.finish()?).collect()));
        let raw_batches: Vec<_> = framed.or_else(|cause| reject(StatusCode::BAD_REQUEST, format!("{cause:#}")))?;
        for raw_batch in &raw_batches {
            let (mut checker, mut scratch) = match &raw_batch.format {
                Format::Csv(_) => (Converter::new(&raw_batch.format, &Format::Json), Vec::new()),
                plain => (Converter::new(&Format::Bytes, plain), Vec::new()),
            };
            let find_error = |row| {
                scratch.clear();
                checker.convert(raw_batch.value(row), &mut scratch).err().map(|cause| (row, cause.to_string()))
            };
            let fault = raw_batch.faults.first().map(|(row, cause)| (*row as usize, cause.clone()));
            if let Some((row, cause)) = fault.or_else(|| (0..raw_batch.rows.len()).find_map(find_error)) {
                return reject(StatusCode::BAD_REQUEST, format!("line {}: {cause}", raw_batch.rows[row].number));
            }
        }
        Ok(raw_batches)
    }

    fn persist_batches(&self, raw_batches: Vec<RawBatch>) -> Result<usize, Rejection> {
        if self.source_queue.is_full() {
            return reject_for_backpressure();
        }
        let Some(raw_batch) = raw_batches.into_iter().reduce(concatenate_batches) else { return Ok(0) };
        let count = raw_batch.rows.len();
        match self.source_queue.log_and_enqueue(raw_batch).and_then(|()| self.source_queue.sync_log()) {
            Ok(()) => Ok(count),
            Err(error) if error.is::<Closed>() => reject(StatusCode::SERVICE_UNAVAILABLE, error),
            Err(error) => {
                self.failure.lock().get_or_insert(error);
                self.shutdown.cancel();
                reject(StatusCode::SERVICE_UNAVAILABLE, "the records cannot be saved")
            }
        }
    }
}

/// One batch is one entry in the write-ahead log, so a crash cannot persist part of a request.
fn concatenate_batches(mut first: RawBatch, second: RawBatch) -> RawBatch {
    let offset = first.data.len() as u32;
    first.data.extend(second.data);
    for mut frame in second.rows {
        frame.span = frame.span.start + offset..frame.span.end + offset;
        first.rows.push(frame);
    }
    first
}

fn reject_for_backpressure<T>() -> Result<T, Rejection> {
    reject(StatusCode::TOO_MANY_REQUESTS, "the job is under backpressure; no record was accepted, so retry the request")
}

fn build_response(result: Result<usize, Rejection>) -> Response<String> {
    let (status, body) = match result {
        Ok(count) => (StatusCode::OK, json!({ "accepted": count })),
        Err(Rejection(status, cause)) => (status, json!({ "error": cause })),
    };
    let response = Response::builder().status(status).header(CONTENT_TYPE, "application/json");
    let response = match status {
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => response.header(RETRY_AFTER, "1"),
        StatusCode::UNAUTHORIZED => response.header(WWW_AUTHENTICATE, "Bearer"),
        StatusCode::METHOD_NOT_ALLOWED => response.header(ALLOW, "POST"),
        _ => response,
    };
    response.body(format!("{body}\n")).expect("its headers are constants")
}
