//! A service's base URL, and the request targets under it.

use http::uri::{Authority, PathAndQuery};
use percent_encoding::percent_decode_str;
use url::{Position, Url};

use crate::connectors::api::context::ConfigContext;

#[derive(Clone)]
pub struct BaseUrl(Url);

impl BaseUrl {
    const MAX_PATH_BYTES: usize = 16 << 10;

    /// The validation error does not quote the URL, which may contain a password.
    pub fn parse(url: &str, config_context: &mut ConfigContext, field: &str) -> Option<Self> {
        let parsed = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let parsed =
            parsed.filter(|url| url[Position::BeforeHost..Position::AfterPort].parse::<Authority>().is_ok()).map(Self);
        if parsed.is_none() {
            config_context
                .add_error(field, "this is not an http or https URL")
                .fix("write it as \"https://host/path\"");
        }
        parsed
    }

    pub fn is_https(&self) -> bool {
        self.0.scheme() == "https"
    }

    pub fn format_origin(&self) -> String {
        self.0.origin().ascii_serialization()
    }

    pub fn as_url(&self) -> &Url {
        &self.0
    }

    pub fn identity(&self) -> String {
        self.hash_path().map_or_else(|| self.format_origin(), |hash| format!("{} (path {hash})", self.format_origin()))
    }

    /// Identifies the path, which may contain a secret. `None` for the root. Checkpoints store it.
    pub fn hash_path(&self) -> Option<String> {
        let path = Some(self.0.path()).filter(|&path| path != "/")?;
        Some(blake3::hash(path.as_bytes()).to_hex()[..8].to_owned())
    }

    pub fn get_user_and_password(&self) -> Option<(String, String)> {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        (!self.0.username().is_empty() || self.0.password().is_some())
            .then(|| (decode(self.0.username()), decode(self.0.password().unwrap_or_default())))
    }

    /// Returns the query values, encoded and decoded. Any of them may be an API key.
    pub fn get_query_values(&self) -> impl Iterator<Item = String> {
        let encoded = self.0.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
        encoded.map(|(_, value)| value.to_owned()).chain(self.0.query_pairs().map(|(_, value)| value.into_owned()))
    }

    /// Appends the path and query in `relative` to those of the base URL.
    pub fn resolve_path(&self, relative: &str) -> Result<PathAndQuery, String> {
        if relative.len() > Self::MAX_PATH_BYTES {
            return Err(format!("the path is longer than {} bytes", Self::MAX_PATH_BYTES));
        }
        if !relative.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#' && byte != b'\\') {
            return Err(format!("the path {relative:?} has a character that must be percent-encoded"));
        }
        let (path, query) = relative.split_once('?').unwrap_or((relative, ""));
        if !path.is_empty() && !path.starts_with('/') || path.starts_with("//") {
            return Err(format!("the path {relative:?} must begin with one `/`"));
        }
        if has_dot_segment(path) {
            return Err(format!("the path {relative:?} has a `.` or `..` segment"));
        }
        let prefix = if path.is_empty() { self.0.path() } else { self.0.path().trim_end_matches('/') };
        let mut target = [prefix, path].concat();
        let queries = [self.0.query().unwrap_or_default(), query].into_iter().filter(|query| !query.is_empty());
        queries.zip(["?", "&"]).for_each(|(query, separator)| target.extend([separator, query]));
        target.try_into().map_err(|_| format!("the path {relative:?} has a character that must be percent-encoded"))
    }

    /// Returns the target of a redirect to `location`, if it is under the base URL.
    pub fn resolve_redirect(&self, from: &PathAndQuery, location: &str) -> Option<PathAndQuery> {
        let to = Url::parse(&format!("{}{from}", self.format_origin())).ok()?.join(location).ok()?;
        let rest = to.path().strip_prefix(self.0.path().trim_end_matches('/'))?;
        let is_under =
            to.origin() == self.0.origin() && (rest.is_empty() || rest.starts_with('/')) && !has_dot_segment(rest);
        is_under.then(|| to[Position::BeforePath..Position::AfterQuery].parse().ok())?
    }
}

/// Some servers decode a path before they resolve it, take `\` for `/`, or drop what follows a `;`.
fn has_dot_segment(path: &str) -> bool {
    if memchr::memchr2(b'.', b'%', path.as_bytes()).is_none() {
        return false;
    }
    let decoded = std::borrow::Cow::from(percent_decode_str(path));
    let mut segments = decoded.split(|byte| b"/\\".contains(byte));
    segments.any(|segment| matches!(segment, b"." | b"..") || segment.starts_with(b"..;"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_base_url(url: &str) -> BaseUrl {
        BaseUrl(url.parse().unwrap())
    }

    #[test]
    fn path_and_query_are_appended_to_the_base_url() {
        let target = |url, path| parse_base_url(url).resolve_path(path).unwrap().to_string();
        assert_eq!(target("http://h", "/a"), "/a");
        assert_eq!(target("http://h/v1/", "/a%2Fb?x=1"), "/v1/a%2Fb?x=1");
        assert_eq!(target("http://h/v1/", ""), "/v1/");
        assert_eq!(target("http://h/v1?key=k", "?x=../y"), "/v1?key=k&x=../y");
    }

    #[test]
    fn every_accepted_path_resolves_under_the_base_url() {
        let parts = ["/", "/", ".", "..", "%2e", "%2E", "%2f", "%5c", "\\", ";", "a", "?", "#", "@", " ", "\r\n", ":"];
        let (mut random, base, mut accepted) = (fastrand::Rng::with_seed(1), parse_base_url("http://h/v1"), 0);
        for _ in 0..20_000 {
            let path: String = (0..random.usize(..7)).map(|_| parts[random.usize(..parts.len())]).collect();
            let Ok(target) = base.resolve_path(&path) else { continue };
            accepted += 1;
            for server_path in [target.path().into(), percent_decode_str(target.path()).decode_utf8_lossy()] {
                let url = Url::parse(&format!("http://h{server_path}")).unwrap();
                assert!(url.path() == "/v1" || url.path().starts_with("/v1/"), "{path:?} gave {url}");
            }
        }
        assert!(accepted > 1000);
    }

    #[test]
    fn redirect_is_followed_only_under_the_base_url() {
        let follow = |to| {
            parse_base_url("http://h/v1").resolve_redirect(&"/v1/a/b".parse().unwrap(), to).map(|to| to.to_string())
        };
        assert_eq!(follow("../c?x=1#y").as_deref(), Some("/v1/c?x=1"));
        assert_eq!(follow("http://H:80/v1").as_deref(), Some("/v1"));
        for outside in ["/v10", "../../c", "//g/v1", "https://h/v1", "http://h:81/v1", "/v1/..%2Fc"] {
            assert_eq!(follow(outside), None, "{outside}");
        }
    }
}
