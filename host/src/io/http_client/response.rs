//! A response whose body has been read, up to a size limit.

use std::time::{Duration, SystemTime};

use http::header::{HeaderMap, HeaderName, RETRY_AFTER};
use http::{Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};

pub const MAX_HEADER_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub struct HttpResponse {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// Decompressed. Empty if it was too large or could not be decompressed.
    pub body: Vec<u8>,
    /// The body exceeded the size limit.
    pub is_too_large: bool,
    /// Why the body could not be decompressed.
    pub decoding_error: Option<String>,
}

impl HttpResponse {
    pub(super) async fn read(response: Response<Incoming>, max_body_bytes: usize) -> hyper::Result<Self> {
        let (head, mut incoming) = response.into_parts();
        let mut body = Vec::new();
        let mut is_too_large = incoming.size_hint().lower() > max_body_bytes as u64;
        while !is_too_large && !incoming.is_end_stream() {
            let Some(frame) = incoming.frame().await else { break };
            body.extend_from_slice(frame?.data_ref().map_or(&[], |data| data));
            is_too_large = body.len() > max_body_bytes;
        }
        let body = if is_too_large { Vec::new() } else { body };
        Ok(Self { status: head.status, headers: head.headers, body, is_too_large, decoding_error: None })
    }

    pub fn get_header(&self, name: &HeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Whether the status indicates that the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self.status.as_u16(), 408 | 425 | 429 | 500 | 502..=504 | 506..)
    }

    /// Parses `Retry-After`, which is a number of seconds or a date.
    pub fn get_retry_after(&self) -> Option<Duration> {
        let text = self.get_header(&RETRY_AFTER)?.trim();
        let parse_date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
        text.parse().ok().map(Duration::from_secs).or_else(parse_date)
    }
}
