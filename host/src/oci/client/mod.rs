//! Blocking requests to one repository, with authentication, redirects and retries.
//!
//! The `Authorization` header goes only to the registry's own origin, and credentials only to that and its token realm.
//! Errors never quote a response or a URL's path, either of which may contain a token.

mod authentication;
mod transport;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use http::header::{AUTHORIZATION, LOCATION};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use url::Url;

use self::authentication::{Credentials, answer_challenge};
pub use self::transport::{Request, Unreachable};
use self::transport::{Transport, describe_status};
use super::{NetworkPolicy, OciReference};
use crate::io::http_client::HttpResponse;
use crate::io::tcp::is_loopback;

const MAX_REDIRECT_COUNT: usize = 5;

#[derive(Clone, Copy)]
pub enum Access {
    Pull,
    Push,
}

pub struct RepositoryClient<'a> {
    transport: Transport<'a>,
    registry: &'a str,
    /// `/v2/REPOSITORY/` on the registry.
    base_url: Url,
    /// The scope to request from a token realm.
    scope: String,
    authorization: Option<HeaderValue>,
}

impl<'a> RepositoryClient<'a> {
    pub fn connect(reference: &'a OciReference, access: Access, policy: &'a NetworkPolicy) -> Result<Self> {
        policy.check_repository(reference)?;
        let OciReference { registry, repository, .. } = reference;
        let transport = Transport::new(policy)?;
        let base_url = find_registry_url(registry, &transport)?.join(&format!("{repository}/"))?;
        let actions = match access {
            Access::Pull => "pull",
            Access::Push => "pull,push",
        };
        let scope = format!("repository:{repository}:{actions}");
        Ok(Self { transport, registry, base_url, scope, authorization: None })
    }

    /// A request with no body for `path`, which is relative to the repository.
    pub fn create_request(&self, method: Method, path: &str) -> Result<Request> {
        Ok(Request::new(method, self.base_url.join(path)?))
    }

    /// Returns the response if its status is a success, and `None` if it is 404.
    pub fn send(&mut self, mut request: Request) -> Result<Option<HttpResponse>> {
        for _ in 0..=MAX_REDIRECT_COUNT {
            self.transport.policy.check_destination(&request.url, &self.base_url)?;
            let response = match request.url.origin() == self.base_url.origin() {
                true => self.send_authenticated(request.clone())?,
                false => self.transport.send(&request)?,
            };
            match response.status.as_u16() {
                200..=299 => return Ok(Some(response)),
                404 => return Ok(None),
                301 | 302 | 307 | 308 => request.url = resolve_location(&request.url, &response)?,
                303 if request.method.is_safe() => request.url = resolve_location(&request.url, &response)?,
                _ => bail!(describe_status(&request.url, &response)),
            }
        }
        bail!("the registry redirected more than {MAX_REDIRECT_COUNT} times")
    }

    fn send_authenticated(&mut self, mut request: Request) -> Result<HttpResponse> {
        request.headers.extend(self.authorization.clone().map(|value| (AUTHORIZATION, value)));
        let mut response = self.transport.send(&request)?;
        // A token may also expire between two requests.
        if response.status == StatusCode::UNAUTHORIZED {
            let credentials = Credentials::load(self.registry)?;
            let answer = answer_challenge(&response, &credentials, &self.scope, &self.base_url, &self.transport)?;
            let authorization = answer.ok_or_else(|| credentials.create_denial_error(self.registry))?;
            request.headers.insert(AUTHORIZATION, self.authorization.insert(authorization).clone());
            response = self.transport.send(&request)?;
            let is_denied = matches!(response.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
            ensure!(!is_denied, credentials.create_denial_error(self.registry));
        }
        Ok(response)
    }

    /// Sends `body` to `url` with `PUT`.
    pub fn put(&mut self, url: Url, headers: HeaderMap, body: Bytes) -> Result<()> {
        let response = self.send(Request { headers, body, ..Request::new(Method::PUT, url) })?;
        response.map(drop).context("the registry responded to an upload with 404 Not Found")
    }
}

pub fn resolve_location(request_url: &Url, response: &HttpResponse) -> Result<Url> {
    let location = response.get_header(&LOCATION).and_then(|location| request_url.join(location).ok());
    location.ok_or_else(|| anyhow!("{}, with no valid `Location` header", describe_status(request_url, response)))
}

/// Returns the URL of `/v2/`. A registry on loopback may or may not have TLS, so it is probed without credentials.
fn find_registry_url(registry: &str, transport: &Transport) -> Result<Url> {
    let authority = if registry == "docker.io" { "registry-1.docker.io" } else { registry };
    let plain_url = Url::parse(&format!("http://{authority}/v2/"))?;
    let is_plain = transport.policy.is_plain_http_host(&plain_url)
        || plain_url.host_str().is_some_and(is_loopback)
            && match transport.send_once(&Request::new(Method::GET, plain_url.clone())) {
                // A TLS server answers plain HTTP with this status, or closes the connection.
                Ok(response) => response.status != StatusCode::BAD_REQUEST,
                Err(error) => error.is::<Unreachable>() && plain_url.port().is_some(),
            };
    Ok(if is_plain { plain_url } else { Url::parse(&format!("https://{authority}/v2/"))? })
}
