//! Decides which hosts a pull or a push may contact, and which of them without TLS.

use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use url::Url;

use super::reference::{OciReference, check_repository, parse_registry};
use crate::io::tcp::is_loopback;

pub(super) const PLAIN_HTTP_VARIABLE: &str = "EDDY_REGISTRY_PLAIN_HTTP";
pub(super) const CA_FILE_VARIABLE: &str = "EDDY_REGISTRY_CA_FILE";

/// `HOST[:PORT]`, optionally followed by a repository or a parent path of repositories.
#[derive(Clone, Debug)]
pub struct AllowedRegistry {
    registry: String,
    repository_prefix: Option<String>,
}

impl FromStr for AllowedRegistry {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim_start_matches("oci://").trim_end_matches('/');
        let (registry, prefix) = text.split_once('/').map_or((text, None), |(host, prefix)| (host, Some(prefix)));
        let registry = parse_registry(registry)?;
        prefix.map(check_repository).transpose()?;
        Ok(Self { registry, repository_prefix: prefix.map(str::to_owned) })
    }
}

#[derive(Clone, Debug, Default)]
pub struct NetworkPolicy {
    /// `None` allows all registries.
    pub allowlist: Option<Vec<AllowedRegistry>>,
    /// Each is `HOST[:PORT]`.
    pub plain_http_hosts: Vec<String>,
    /// Certificate authorities that are trusted in addition to the system's.
    pub ca_file: Option<PathBuf>,
}

impl NetworkPolicy {
    pub fn from_environment(allowlist: Option<Vec<AllowedRegistry>>) -> Result<Self> {
        let hosts = std::env::var(PLAIN_HTTP_VARIABLE).unwrap_or_default();
        let hosts = hosts.split(',').map(str::trim).filter(|host| !host.is_empty());
        Ok(Self {
            allowlist,
            plain_http_hosts: hosts.map(parse_registry).collect::<Result<_>>().context(PLAIN_HTTP_VARIABLE)?,
            ca_file: std::env::var_os(CA_FILE_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from),
        })
    }

    pub fn check_repository(&self, OciReference { registry, repository, .. }: &OciReference) -> Result<()> {
        let is_match = |allowed: &AllowedRegistry| {
            let is_parent = |prefix: &String| format!("{repository}/").starts_with(&format!("{prefix}/"));
            allowed.registry == *registry && allowed.repository_prefix.as_ref().is_none_or(is_parent)
        };
        ensure!(
            self.allowlist.as_ref().is_none_or(|allowlist| allowlist.iter().any(is_match)),
            "this server may not pull from {registry}/{repository}; start it with `--allow-registry {registry}`, or \
             upload the plugin"
        );
        Ok(())
    }

    /// Checks a redirect, an upload location or a token realm that `registry_url` has supplied. An error quotes only
    /// the origin of `url`, because its query may contain a signature.
    pub fn check_destination(&self, url: &Url, registry_url: &Url) -> Result<()> {
        if url.origin() == registry_url.origin() {
            return Ok(());
        }
        let authority = &url[url::Position::BeforeHost..url::Position::AfterPort];
        let is_local = |url: &Url| url.host_str().is_some_and(is_loopback);
        match url.scheme() {
            "https" => {}
            "http" => ensure!(
                self.is_plain_http_host(url) || (is_local(url) && is_local(registry_url)),
                "the registry refers to http://{authority}, which has no TLS; to allow that, list it in \
                 {PLAIN_HTTP_VARIABLE}"
            ),
            _ => bail!("the registry refers to a URL that is neither https nor http"),
        }
        let is_match = |allowed: &AllowedRegistry| has_authority(url, &allowed.registry);
        ensure!(
            self.allowlist.as_ref().is_none_or(|allowlist| allowlist.iter().any(is_match)),
            "the registry refers to {authority}, which this server may not contact; start it with \
             `--allow-registry {authority}` too"
        );
        Ok(())
    }

    pub fn is_plain_http_host(&self, url: &Url) -> bool {
        self.plain_http_hosts.iter().any(|authority| has_authority(url, authority))
    }
}

/// An `authority` with no port has the default one of the scheme of `url`.
fn has_authority(url: &Url, authority: &str) -> bool {
    Url::parse(&format!("{}://{authority}", url.scheme())).is_ok_and(|other| other.origin() == url.origin())
}
