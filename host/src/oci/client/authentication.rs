//! Docker's stored credentials, and the `Basic` and `Bearer` challenges of a registry.

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use docker_credential::{CredentialRetrievalError, DockerCredential};
use http::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{HeaderValue, Method};
use http_auth::ChallengeRef;
use url::{Url, form_urlencoded};

use super::transport::{Request, Transport, describe_status};
use crate::io::http_client::HttpResponse;
use crate::oci::find_docker_config;

/// What a credential helper prints when it has no entry.
const HELPER_NOT_FOUND: &str = "credentials not found";

/// `None` for anonymous access. It has no `Debug`, so that it cannot be logged.
pub struct Credentials(Option<DockerCredential>);

impl Credentials {
    pub fn load(registry: &str) -> Result<Self> {
        let Some(path) = find_docker_config() else { return Ok(Self(None)) };
        let describe_failure = || format!("cannot read the credentials for {registry} from {}", path.display());
        let content = std::fs::read(&path).with_context(describe_failure)?;
        let json = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&content);
        let key = if registry == "docker.io" { "https://index.docker.io/v1/" } else { registry };
        match docker_credential::get_credential_from_reader(json, key) {
            Ok(credential) => Ok(Self(Some(credential))),
            Err(CredentialRetrievalError::NoCredentialConfigured) => Ok(Self(None)),
            Err(CredentialRetrievalError::HelperFailure { stdout, .. }) if stdout.contains(HELPER_NOT_FOUND) => {
                Ok(Self(None))
            }
            // The library's message quotes the helper's output.
            Err(CredentialRetrievalError::HelperFailure { helper, .. }) => {
                Err(anyhow!("`{helper} get` failed").context(describe_failure()))
            }
            Err(error) => Err(error).with_context(describe_failure),
        }
    }

    pub fn create_denial_error(&self, registry: &str) -> anyhow::Error {
        let identity = if self.0.is_some() { "with the stored credentials" } else { "without credentials" };
        anyhow!("{registry} denied access {identity}; check the repository's name, or run `docker login {registry}`")
    }

    fn create_basic_header(&self) -> Result<Option<HeaderValue>> {
        let Some(DockerCredential::UsernamePassword(username, password)) = &self.0 else { return Ok(None) };
        create_header("Basic", &STANDARD.encode(format!("{username}:{password}"))).map(Some)
    }
}

/// Returns the `Authorization` header that answers a 401 `response`, or `None` if `credentials` cannot obtain one.
pub fn answer_challenge(
    response: &HttpResponse,
    credentials: &Credentials,
    scope: &str,
    registry_url: &Url,
    transport: &Transport,
) -> Result<Option<HeaderValue>> {
    let headers = response.headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
    let challenges: Vec<_> = headers.filter_map(|header| http_auth::parse_challenges(header).ok()).flatten().collect();
    let find_challenge = |scheme: &str| challenges.iter().find(|it| it.scheme.eq_ignore_ascii_case(scheme));
    if let Some(challenge) = find_challenge("Bearer") {
        let request = create_token_request(challenge, credentials, scope)?;
        transport.policy.check_destination(&request.url, registry_url)?;
        return request_token(&request, transport);
    }
    ensure!(find_challenge("Basic").is_some(), "the registry requires authentication other than Basic or Bearer");
    credentials.create_basic_header()
}

fn create_token_request(challenge: &ChallengeRef, credentials: &Credentials, scope: &str) -> Result<Request> {
    let get_parameter = |name: &str| {
        challenge.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_unescaped())
    };
    let realm = get_parameter("realm").and_then(|realm| Url::parse(&realm).ok());
    let mut request = Request::new(Method::GET, realm.context("the registry's challenge has no valid token realm")?);
    let service = get_parameter("service");
    let parameters = service.as_deref().map(|service| ("service", service)).into_iter().chain([("scope", scope)]);
    if let Some(DockerCredential::IdentityToken(token)) = &credentials.0 {
        let grant = [("grant_type", "refresh_token"), ("client_id", "eddy"), ("refresh_token", token)];
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters.chain(grant)).finish();
        request.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
        return Ok(Request { method: Method::POST, body: form.into(), ..request });
    }
    request.url.query_pairs_mut().extend_pairs(parameters);
    request.headers.extend(credentials.create_basic_header()?.map(|value| (AUTHORIZATION, value)));
    Ok(request)
}

/// It follows no redirect, because the request contains the credentials.
fn request_token(request: &Request, transport: &Transport) -> Result<Option<HeaderValue>> {
    let response = transport.send(request)?;
    match response.status.as_u16() {
        200 => {}
        401 | 403 => return Ok(None),
        _ => bail!("cannot obtain a token: {}", describe_status(&request.url, &response)),
    }
    let body: serde_json::Value = serde_json::from_slice(&response.body).unwrap_or_default();
    let token = ["token", "access_token"].iter().find_map(|name| body[name].as_str().filter(|token| !token.is_empty()));
    create_header("Bearer", token.context("the response from the token realm contains no token")?).map(Some)
}

fn create_header(scheme: &str, secret: &str) -> Result<HeaderValue> {
    let mut value: HeaderValue =
        format!("{scheme} {secret}").parse().context("the token is not a valid header value")?;
    value.set_sensitive(true);
    Ok(value)
}
