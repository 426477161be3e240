//! Builds and validates request headers.

use anyhow::anyhow;
use base64::Engine;
use http::header::{HeaderName, HeaderValue};

/// Rejects the headers that frame a message, and those by which proxies and frameworks reroute it.
pub fn parse_header_name(name: &str) -> Result<HeaderName, String> {
    const RESERVED: &str = "connection content-length expect forwarded host http2-settings keep-alive \
        proxy-authorization proxy-connection te trailer transfer-encoding upgrade x-forwarded-host x-original-url \
        x-rewrite-url";
    let parsed: HeaderName = name.parse().map_err(|_| format!("{name:?} is not a valid header name"))?;
    match RESERVED.split(' ').any(|reserved| parsed == reserved) {
        true => Err(format!("the header `{parsed}` cannot be set")),
        false => Ok(parsed),
    }
}

pub fn encode_basic_credentials(user: &str, password: &str) -> String {
    base64::engine::general_purpose::STANDARD.encode(format!("{user}:{password}"))
}

pub fn create_sensitive_value(prefix: &str, secret: &str) -> anyhow::Result<HeaderValue> {
    let mut value = HeaderValue::try_from([prefix, secret.trim()].concat())
        .map_err(|_| anyhow!("its value has a line break or a control character"))?;
    value.set_sensitive(true);
    Ok(value)
}
