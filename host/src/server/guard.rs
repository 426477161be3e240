//! Decides which requests get in, and tells browsers what they may do with the replies.

use axum::extract::{Request, State};
use axum::http::header::{self, HeaderMap, HeaderValue};
use axum::http::uri::Authority;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use subtle::ConstantTimeEq;

use super::api_error::Rejection;
use crate::io::tcp::is_loopback;

const REPLY_HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

#[derive(Clone)]
pub(super) struct Guard {
    /// Comparing digests hides the token's length too.
    token: blake3::Hash,
    /// With neither TLS nor a proxy, any other name is a site's own that it has pointed at this machine.
    is_loopback_only: bool,
}

impl Guard {
    pub fn new(token: &str, is_loopback_only: bool) -> Self {
        Self { token: blake3::hash(token.as_bytes()), is_loopback_only }
    }

    fn check(&self, request: &Request) -> Result<(), Rejection> {
        let headers = request.headers();
        let host = text(headers, "host").and_then(|host| host.parse::<Authority>().ok());
        if self.is_loopback_only && !host.as_ref().is_some_and(|host| is_loopback(host.host())) {
            let problem = "this server answers only to localhost; behind a proxy, start it with --behind-proxy";
            return Err(Rejection(StatusCode::FORBIDDEN, problem.to_owned()));
        }
        // A browser that has signed in sends the token by itself, whichever site made the request.
        let is_link = request.method() == Method::GET && request.uri().path() == "/";
        let is_foreign = match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
            (Some(context), _) => !["same-origin", "none"].contains(&context),
            (None, Some(origin)) => {
                origin.split_once("://").map(|(_, host)| host) != host.as_ref().map(Authority::as_str)
            }
            (None, None) => false,
        };
        if is_foreign && !is_link {
            return Err(Rejection(StatusCode::FORBIDDEN, "requests from other sites are rejected".to_owned()));
        }
        match offered_token(headers) {
            Some(token) if blake3::hash(&token).as_bytes().ct_eq(self.token.as_bytes()).into() => Ok(()),
            Some(_) => Err(Rejection(StatusCode::UNAUTHORIZED, "the token is wrong".to_owned())),
            None => {
                let problem = "this needs the token in the server's data directory: as a bearer token or, in a browser, \
                               as the password, with any user name";
                Err(Rejection(StatusCode::UNAUTHORIZED, problem.to_owned()))
            }
        }
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Browsers sign in with Basic, which they keep to one port. They would send a cookie to every port of this machine.
fn offered_token(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, credentials) = text(headers, "authorization")?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(credentials.trim().into()),
        "basic" => {
            let decoded = BASE64_STANDARD.decode(credentials.trim()).ok()?;
            Some(decoded.splitn(2, |&byte| byte == b':').nth(1)?.trim_ascii().to_vec())
        }
        _ => None,
    }
}

pub(super) async fn admit(State(guard): State<Guard>, request: Request, next: Next) -> Response {
    let mut response = match guard.check(&request) {
        Ok(()) => next.run(request).await,
        Err(rejection) => rejection.into_response(),
    };
    let challenge = (response.status() == StatusCode::UNAUTHORIZED).then_some("Basic realm=\"Eddy\"");
    let headers = response.headers_mut();
    headers.extend(challenge.map(|challenge| (header::WWW_AUTHENTICATE, HeaderValue::from_static(challenge))));
    REPLY_HEADERS.into_iter().for_each(|(name, value)| _ = headers.insert(name, HeaderValue::from_static(value)));
    response
}
