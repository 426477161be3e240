//! Calls to the Storage Write API, and the classification of their errors.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use google_cloud_auth::credentials::{self, CacheableResource, Credentials, service_account};
use googleapis_tonic_google_cloud_bigquery_storage_v1::google::cloud::bigquery::storage::v1 as api;
use googleapis_tonic_google_cloud_bigquery_storage_v1::google::rpc;
use http::uri::PathAndQuery;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use prost::Message;
use tokio::sync::mpsc;
use tonic::client::Grpc;
use tonic::metadata::MetadataMap;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Request, Status, Streaming};
use tonic_prost::ProstCodec;

use self::api::big_query_write_client::BigQueryWriteClient;
use self::api::storage_error::StorageErrorCode;
use self::api::{AppendRowsResponse, StorageError, WriteStream, WriteStreamView, write_stream};
use super::messages::AppendRowsRequest;
use super::settings::SinkConfig;
use crate::connectors::api::context::ConnectorContext;
use crate::connectors::api::sink::delivery::{Delivery, retry_at_startup};
use crate::io::error_chain::format_error_chain;
use crate::io::retry::{ConnectorError, Retry, RetryLoop};
use crate::io::secrets::Secret;
use crate::io::tcp::CONNECT_TIMEOUT;
use crate::io::tls::Tls;
use crate::io::tls::crypto_provider;

const SCOPE: &str = "https://www.googleapis.com/auth/bigquery";
const APPEND_ROWS: &str = "/google.cloud.bigquery.storage.v1.BigQueryWrite/AppendRows";
/// A response has an error for each rejected row, which may exceed tonic's default of 4 MiB.
const MAX_RESPONSE_BYTES: usize = 256 << 20;
/// The service throttles the creation of streams.
const STARTUP_THROTTLING_TIMEOUT: Duration = Duration::from_secs(300);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');

pub struct Client {
    channel: Channel,
    credentials: Option<Mutex<Credentials>>,
    key: Option<Secret>,
    context: ConnectorContext,
    delivery: Delivery,
}

impl Client {
    /// It does not connect yet.
    pub fn new(sink: &SinkConfig, context: &ConnectorContext) -> anyhow::Result<Self> {
        let _runtime_guard = context.io.enter();
        let mut endpoint = Endpoint::from(sink.endpoint.clone())
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(Duration::from_secs(60));
        let mut credentials = None;
        if sink.endpoint.scheme_str() == Some("https") {
            // Google's library signs with the process's default provider. An error means that one is already installed.
            _ = Arc::unwrap_or_clone(crypto_provider()).install_default();
            credentials = Some(find_credentials(sink.key.as_ref(), context)?.into());
            endpoint = endpoint.tls_config(ClientTlsConfig::new().with_native_roots())?;
        }
        Ok(Self {
            channel: endpoint.connect_lazy(),
            credentials,
            key: sink.key.clone(),
            context: context.clone(),
            delivery: sink.delivery,
        })
    }

    pub async fn create_stream(&self, table: &str) -> Result<WriteStream, Status> {
        let write_stream = Some(WriteStream { r#type: write_stream::Type::Buffered.into(), ..WriteStream::default() });
        let message = api::CreateWriteStreamRequest { parent: table.to_owned(), write_stream };
        let call = async {
            self.create_api_client().create_write_stream(self.build_request("parent", table, message).await?).await
        };
        Ok(self.run_with_timeout(call).await?.into_inner())
    }

    pub async fn get_stream(&self, name: &str) -> Result<WriteStream, Status> {
        let message = api::GetWriteStreamRequest { name: name.to_owned(), view: WriteStreamView::Full.into() };
        let call =
            async { self.create_api_client().get_write_stream(self.build_request("name", name, message).await?).await };
        Ok(self.run_with_timeout(call).await?.into_inner())
    }

    /// Makes the first `row_count` rows of `stream` visible. Fails with `OUT_OF_RANGE` if the service lacks any of them.
    pub async fn flush(&self, stream: &str, row_count: i64) -> Result<(), Status> {
        let offset = row_count - 1;
        let message = api::FlushRowsRequest { write_stream: stream.to_owned(), offset: Some(offset) };
        let call = async {
            self.create_api_client().flush_rows(self.build_request("write_stream", stream, message).await?).await
        };
        match self.run_with_timeout(call).await.map(|response| response.into_inner().offset) {
            Ok(flushed_offset) if flushed_offset < offset => Err(Status::out_of_range(format!(
                "FlushRows to offset {offset} of {stream} stopped at offset {flushed_offset}"
            ))),
            // A repeated flush is answered with OK or ALREADY_EXISTS.
            Err(status) if status.code() != Code::AlreadyExists => Err(status),
            _ => Ok(()),
        }
    }

    /// Starts a streaming call. The service sends nothing until `requests` yields its first.
    pub async fn append_rows(
        &self,
        stream: &str,
        mut requests: mpsc::UnboundedReceiver<AppendRowsRequest>,
    ) -> Result<Streaming<AppendRowsResponse>, Status> {
        let requests = futures_util::stream::poll_fn(move |context| requests.poll_recv(context));
        let call = async {
            let (request, mut grpc) = (
                self.build_request("write_stream", stream, requests).await?,
                Grpc::new(self.channel.clone()).max_decoding_message_size(MAX_RESPONSE_BYTES),
            );
            grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
            grpc.streaming(request, PathAndQuery::from_static(APPEND_ROWS), ProstCodec::default()).await
        };
        Ok(self.run_with_timeout(call).await?.into_inner())
    }

    pub async fn run_with_timeout<T>(&self, call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
        let to_timeout_error =
            |_| Status::deadline_exceeded(format!("no response in {} (timeout)", self.delivery.timeout));
        let result = tokio::time::timeout(self.delivery.timeout.0, call).await.map_err(to_timeout_error)?;
        if result.as_ref().is_err_and(|status| status.code() == Code::Unauthenticated) {
            self.rebuild_credentials();
        }
        result
    }

    /// Google's library caches a permanent token error, and a token from a key that has since been rotated.
    fn rebuild_credentials(&self) {
        let Some(credentials) = &self.credentials else { return };
        let _runtime_guard = self.context.io.enter();
        match find_credentials(self.key.as_ref(), &self.context) {
            Ok(rebuilt) => *credentials.lock() = rebuilt,
            Err(error) => tracing::warn!("cannot reload the BigQuery credentials: {error:#}"),
        }
    }

    fn create_api_client(&self) -> BigQueryWriteClient<Channel> {
        BigQueryWriteClient::new(self.channel.clone())
    }

    /// Google routes a call to the table's region by one of its fields, repeated in a header.
    async fn build_request<T>(&self, field: &str, value: &str, message: T) -> Result<Request<T>, Status> {
        let mut request = Request::new(message);
        if let Some(credentials) = self.credentials.as_ref().map(|credentials| credentials.lock().clone()) {
            let found = credentials.headers(http::Extensions::new()).await.map_err(|error| {
                let code = if error.is_transient() { Code::Unavailable } else { Code::Unauthenticated };
                Status::new(code, format!("cannot get a token: {}", format_error_chain(&error)))
            })?;
            if let CacheableResource::New { data, .. } = found {
                *request.metadata_mut() = MetadataMap::from_headers(data);
            }
        }
        let route = format!("{field}={}", utf8_percent_encode(value, ESCAPED));
        request.metadata_mut().insert("x-goog-request-params", route.parse().expect("it is percent-encoded"));
        Ok(request)
    }
}

fn find_credentials(key: Option<&Secret>, context: &ConnectorContext) -> anyhow::Result<Credentials> {
    let Some(key) = key else {
        ensure!(context.confinement.is_none(), "a job on a server needs `credentials`: it cannot use the server's own");
        let built = credentials::Builder::default().with_scopes([SCOPE]).build();
        return built.context("cannot use the application default credentials");
    };
    // A parser's error may quote the key.
    let Ok(key) = serde_json::from_str::<serde_json::Value>(&context.read_secret(key)?) else {
        bail!("`credentials` is not JSON; name a key file with `credentials = {{ file = \"key.json\" }}`");
    };
    // Other types of credential can name files to read and programs to run.
    ensure!(
        key["type"] == "service_account",
        "`credentials` is not a service account's key; give any other type in GOOGLE_APPLICATION_CREDENTIALS"
    );
    let builder = service_account::Builder::new(key)
        .with_access_specifier(service_account::AccessSpecifier::from_scopes([SCOPE]));
    builder.build().ok().context("`credentials` lacks a field of a service account's key")
}

pub fn is_transient(status: &Status) -> bool {
    use Code::{Aborted, Cancelled, DeadlineExceeded, Internal, ResourceExhausted, Unavailable, Unknown};
    // Tonic reports a connection reset as UNKNOWN.
    matches!(
        status.code(),
        Aborted | Cancelled | DeadlineExceeded | Internal | ResourceExhausted | Unavailable | Unknown
    ) && !Tls::is_rejection(status)
}

/// Whether the service rejected a field of the descriptor, as it does for a while after a column is added.
pub fn is_schema_mismatch(status: &Status) -> bool {
    let details = rpc::Status::decode(status.details()).unwrap_or_default().details;
    let storage_errors = details.iter().filter(|detail| detail.type_url.ends_with(".StorageError"));
    storage_errors
        .filter_map(|detail| StorageError::decode(&detail.value[..]).ok())
        .any(|error| error.code() == StorageErrorCode::SchemaMismatchExtraFields)
}

pub fn describe_status(status: &Status) -> String {
    let (code, message) = (status.code(), status.message());
    match std::error::Error::source(status) {
        Some(cause) => format!("no response from BigQuery: {}", format_error_chain(cause)),
        None if code == Code::PermissionDenied => {
            format!("BigQuery: {code:?}: {message} (the error is the same if the table does not exist)")
        }
        None => format!("BigQuery: {code:?}: {message}"),
    }
}

fn classify_status(status: Status, retryable_code: Code) -> ConnectorError {
    let is_retryable = is_transient(&status) || status.code() == retryable_code;
    if is_retryable {
        ConnectorError::transient(describe_status(&status))
    } else {
        anyhow!(describe_status(&status)).into()
    }
}

/// Makes a call that the sink needs in order to open. It waits long if it is throttled, and briefly for permissions on
/// a new table to propagate.
pub fn call_at_startup<T>(context: &ConnectorContext, call: impl AsyncFn() -> Result<T, Status>) -> anyhow::Result<T> {
    let attempt = || {
        let result = retry_at_startup(context, async || match call().await {
            Err(status) if status.code() != Code::ResourceExhausted => {
                Err(classify_status(status, Code::PermissionDenied))
            }
            result => Ok(result),
        });
        result?.map_err(|throttled| ConnectorError::transient(describe_status(&throttled)))
    };
    let sleep = |delay| {
        std::thread::sleep(delay);
        Ok(())
    };
    let retry_loop = RetryLoop::new(Retry::default()).with_timeout(STARTUP_THROTTLING_TIMEOUT);
    retry_loop.with_logging(&context.job, "connected").run_blocking(attempt, sleep)
}

/// For a call with credentials that have worked, whose token may have expired in transit.
pub fn classify_write_error(status: Status) -> ConnectorError {
    classify_status(status, Code::Unauthenticated)
}
