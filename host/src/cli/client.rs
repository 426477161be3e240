//! Finds a server and its token, and calls its API.

use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use http::header::{AUTHORIZATION, CONNECTION};
use http::{HeaderMap, HeaderValue, Method};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use url::Url;

use super::usage_error;
use crate::io::error_chain::format_error_chain;
use crate::io::http_client::{HttpClient, HttpRequest, HttpVersion};
use crate::io::retry::ConnectorError;
use crate::io::tcp::is_loopback;
use crate::io::tls::Tls;
use crate::server::DataDirectory;
use crate::server::wire::ErrorReply;

#[derive(clap::Args)]
#[command(next_help_heading = "Server")]
pub(super) struct ServerArgs {
    /// The data directory of a server on this machine, which contains its URL and its token
    /// [default: ~/.local/share/eddy]
    #[arg(long, value_name = "DIR", env = "EDDY_DATA_DIR", global = true)]
    data_dir: Option<PathBuf>,
    /// The URL of another server
    #[arg(long, value_name = "URL", env = "EDDY_SERVER", global = true)]
    server: Option<String>,
    /// A file with its token. The token itself may be in EDDY_TOKEN instead
    #[arg(long, value_name = "FILE", env = "EDDY_TOKEN_FILE", global = true)]
    token_file: Option<PathBuf>,
    /// A PEM file of the certificate authorities to trust, instead of the system's
    #[arg(long, value_name = "FILE", env = "EDDY_CA_FILE", global = true)]
    ca_file: Option<PathBuf>,
}

pub(super) struct Client {
    url: String,
    /// The URL's path, without a trailing slash.
    base_path: String,
    headers: HeaderMap,
    http_client: HttpClient,
    runtime: tokio::runtime::Runtime,
}

/// Percent-encodes `text` as one path segment or query value.
pub(super) fn escape(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

impl ServerArgs {
    pub fn connect(&self) -> anyhow::Result<Client> {
        self.create_client().map_err(usage_error)
    }

    fn create_client(&self) -> anyhow::Result<Client> {
        let data = DataDirectory::new(self.data_dir.as_deref())?;
        let local = data.running_server();
        let url = self.server.as_ref().or(local.as_ref()).with_context(|| {
            format!("no server is running on {data}; start one with `eddy serve`, or pass --data-dir or --server")
        })?;
        let url = url.trim_end_matches('/').to_owned();
        let parsed = Url::parse(&url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let parsed = parsed.context("write the server's URL as https://host:port")?;
        let (is_local, has_tls) = (local.as_ref() == Some(&url), parsed.scheme() == "https");
        ensure!(
            has_tls || is_local || parsed.host_str().is_some_and(is_loopback),
            "the token would cross the network in the clear; use an https URL"
        );
        let token = match (&self.token_file, std::env::var("EDDY_TOKEN").ok().filter(|token| !token.is_empty())) {
            (Some(file), _) => DataDirectory::read_token(file)?,
            (None, Some(token)) => token,
            // The local token is never sent to another server.
            (None, None) if is_local => DataDirectory::read_token(&data.token_file())?,
            (None, None) => anyhow::bail!("give the server's token with --token-file, or in EDDY_TOKEN"),
        };
        let authorization =
            format!("Bearer {}", token.trim()).parse().context("the token is not a valid header value")?;

        // The runtime does not run between requests, so a pooled connection would miss being closed by the server.
        let headers = [(AUTHORIZATION, authorization), (CONNECTION, HeaderValue::from_static("close"))];
        let tls = Tls { ca: self.ca_file.clone(), ..Tls::default() };
        Ok(Client {
            url,
            base_path: parsed.path().trim_end_matches('/').to_owned(),
            headers: HeaderMap::from_iter(headers),
            http_client: HttpClient::new(&parsed, &tls, HttpVersion::Http1, None)?,
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()?,
        })
    }
}

impl Client {
    pub fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.call(Method::GET, path, Vec::new())
    }

    /// `path` is what follows `/api/`.
    pub fn call<T: DeserializeOwned>(&self, method: Method, path: &str, body: Vec<u8>) -> anyhow::Result<T> {
        let response = self.send(method, path, body)?;
        let response =
            self.runtime.block_on(response.collect()).map_err(|error| self.describe_read_error(&error))?.to_bytes();
        let parsed = serde_json::from_slice(if response.is_empty() { b"null" } else { &response });
        parsed.with_context(|| format!("the response from {} does not match this version of Eddy", self.url))
    }

    /// Calls `on_line` with each line of the response as it arrives, until that returns false.
    pub fn follow(&self, path: &str, mut on_line: impl FnMut(&[u8]) -> anyhow::Result<bool>) -> anyhow::Result<()> {
        let (mut response, mut text) = (self.send(Method::GET, path, Vec::new())?, Vec::new());
        while let Some(frame) = self.runtime.block_on(response.frame()) {
            text.extend(frame.map_err(|error| self.describe_read_error(&error))?.into_data().unwrap_or_default());
            while let Some(end) = memchr::memchr(b'\n', &text) {
                if !on_line(text.drain(..=end).as_slice())? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn send(&self, method: Method, path: &str, body: Vec<u8>) -> anyhow::Result<Incoming> {
        let target = format!("{}/api/{path}", self.base_path).try_into()?;
        let request = HttpRequest { method, target, headers: self.headers.clone(), body: body.into() };
        let response =
            self.runtime.block_on(self.http_client.send_streaming(request)).map_err(|error| match error {
                ConnectorError::Transient { cause, .. } => anyhow!("cannot reach the server: {cause}"),
                ConnectorError::Fatal(error) => anyhow!("cannot reach the server: {error}"),
            })?;
        let (status, body) = (response.status(), response.into_body());
        if status.is_success() {
            return Ok(body);
        }
        let body = self.runtime.block_on(body.collect()).unwrap_or_default().to_bytes();
        let error = match serde_json::from_slice(&body) {
            Ok(ErrorReply { error, .. }) => anyhow!(super::table::printable(&error)),
            Err(_) => anyhow!("{} returned {status}", self.url),
        };
        Err(if status.is_client_error() { usage_error(error) } else { error })
    }

    fn describe_read_error(&self, error: &hyper::Error) -> anyhow::Error {
        anyhow!("lost the connection to the server at {}: {}", self.url, format_error_chain(error))
    }
}
