//! Clients of S3, Google Cloud Storage and Azure Blob Storage, and the retries of their requests.

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::multipart::MultipartStore;
use object_store::{Error, ObjectStore, ObjectStoreScheme, RetryConfig, RetryError};

use super::retry::{ConnectorError, OutageReporter, Retry, RetryLoop};
use crate::config::Period;

const RETRY_POLICY: Retry = Retry { backoff: Period::millis(100), max_backoff: Period::millis(1600) };
/// How long requests that cannot be cancelled are retried. At startup, a wrong address is likelier than an outage.
const STARTUP_RETRY_TIMEOUT: Duration = Duration::from_secs(3);
/// It doubles after each attempt that times out, so that an object of any size can be transferred.
const INITIAL_REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const CANCELLATION_POLL_INTERVAL: Duration = Duration::from_millis(50);

pub trait ObjectClient: ObjectStore + MultipartStore {}

impl<T: ObjectStore + MultipartStore> ObjectClient for T {}

/// Takes the credentials from the environment, and does not connect.
pub fn create_client(scheme: &ObjectStoreScheme, url: &str) -> Result<Arc<dyn ObjectClient>> {
    // The HTTP client takes the process's provider. An error says that it has one already.
    #[expect(deprecated, reason = "ring is the one provider that Eddy is built with")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // Retries and timeouts are in `send_with_retries`, which can be cancelled.
    let no_retries = RetryConfig { max_retries: 0, ..RetryConfig::default() };
    macro_rules! build {
        ($builder:ty) => {{
            let builder = <$builder>::from_env().with_url(url).with_config("timeout".parse()?, "24h");
            Arc::new(builder.with_retry(no_retries).build().with_context(|| format!("cannot use {url}"))?)
        }};
    }
    Ok(match scheme {
        ObjectStoreScheme::AmazonS3 => build!(AmazonS3Builder),
        ObjectStoreScheme::GoogleCloudStorage => build!(GoogleCloudStorageBuilder),
        _ => build!(MicrosoftAzureBuilder),
    })
}

/// Blocks on `request`, and retries transient failures until `is_cancelled`, or briefly if that is `None`.
pub fn send_with_retries<T>(
    io: &tokio::runtime::Handle,
    failure_message: &str,
    is_cancelled: Option<&dyn Fn() -> bool>,
    outage_reporter: &OutageReporter,
    request: impl AsyncFn() -> object_store::Result<T>,
) -> Result<T> {
    let retries = RetryLoop::new(RETRY_POLICY).with_outage_reporter(outage_reporter);
    let mut retries = match is_cancelled {
        Some(_) => retries.with_logging(failure_message, "responding"),
        None => retries.with_timeout(STARTUP_RETRY_TIMEOUT),
    };
    let mut timeout = INITIAL_REQUEST_TIMEOUT;
    let retry_loop = async {
        loop {
            let cause = match tokio::time::timeout(timeout, request()).await {
                Ok(Ok(result)) => {
                    retries.record_success();
                    return Ok(result);
                }
                Ok(Err(error)) => describe_transient_error(&error)?,
                Err(_) => {
                    timeout = timeout.saturating_mul(2);
                    "the request timed out".to_owned()
                }
            };
            tokio::time::sleep(retries.record_failure(ConnectorError::transient(cause))?).await;
        }
    };
    let cancellation = async {
        while !is_cancelled.is_some_and(|is_cancelled| is_cancelled()) {
            tokio::time::sleep(CANCELLATION_POLL_INTERVAL).await;
        }
    };
    let result = io.block_on(async {
        tokio::select! {
            biased;
            () = cancellation => Err(anyhow!("request to object storage cancelled: the job is stopping")),
            result = retry_loop => result,
        }
    });
    result.with_context(|| failure_message.to_owned())
}

pub fn get_status_and_code(error: &Error) -> Option<(http::StatusCode, &str)> {
    let failure = std::iter::successors(error.source(), |&cause| cause.source())
        .find_map(|cause| cause.downcast_ref::<RetryError>())?;
    // The rest of the body may quote credentials.
    let code = failure.body().and_then(|body| body.split_once("<Code>")?.1.split_once('<'));
    Some((failure.status()?, code.map_or("", |(code, _)| code)))
}

/// Returns the cause of a transient `error`, and any other as `Err`.
fn describe_transient_error(error: &Error) -> Result<String> {
    let Some((status, code)) = get_status_and_code(error) else {
        let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
        let cause = root.map_or_else(|| error.to_string(), ToString::to_string);
        ensure!(matches!(error, Error::Generic { .. }), "the object storage request failed: {error}");
        return Ok(cause);
    };
    let cause = format!("the object storage responded with {status} {code}").trim_end().to_owned();
    ensure!(status.as_u16() != 501, "{cause}: it may have no compare-and-swap, which checkpoints need");
    let is_transient = status.is_server_error()
        || [408, 409, 429].contains(&status.as_u16())
        || ["RequestTimeout", "ExpiredToken", "RequestTimeTooSkewed"].contains(&code);
    ensure!(is_transient, cause);
    Ok(cause)
}
