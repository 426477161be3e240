//! `oci://HOST/REPOSITORY:TAG@DIGEST`, in the grammar of the OCI distribution specification.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use regex::Regex;
use serde::{Deserialize, Serialize};
use url::Url;

const SCHEME: &str = "oci://";
const MAX_REPOSITORY_BYTES: usize = 255;
const MAX_TAG_BYTES: usize = 128;

static REPOSITORY_COMPONENT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^[a-z0-9]+((\.|_|__|-+)[a-z0-9]+)*$").expect("the pattern is valid"));

/// `sha256:` and 64 lowercase hexadecimal digits, so it is safe in a URL or a file name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl TryFrom<String> for Digest {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        let is_hex = |hex: &str| hex.len() == 64 && hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        ensure!(
            text.strip_prefix("sha256:").is_some_and(is_hex),
            "invalid digest: expected `sha256:` and 64 lowercase hexadecimal digits"
        );
        Ok(Self(text))
    }
}

#[cfg(feature = "oci")]
impl Digest {
    pub fn compute(content: &[u8]) -> Self {
        let hash = ring::digest::digest(&ring::digest::SHA256, content);
        Self(hash.as_ref().iter().fold("sha256:".to_owned(), |text, byte| format!("{text}{byte:02x}")))
    }

    pub(super) fn verify(&self, content: &[u8]) -> Result<()> {
        let actual = Self::compute(content);
        ensure!(actual == *self, "digest mismatch: expected {self}, but the content has {actual}");
        Ok(())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// It has a tag, a digest or both. With both, the digest decides.
#[derive(Clone, Debug, PartialEq)]
pub struct OciReference {
    /// The host in lowercase, with an optional port.
    pub registry: String,
    pub repository: String,
    pub tag: Option<String>,
    /// The digest of the manifest.
    pub digest: Option<Digest>,
}

impl OciReference {
    /// `None` if `location` is not an `oci://` URL.
    pub fn parse_location(location: &str) -> Result<Option<Self>> {
        location.starts_with(SCHEME).then(|| location.parse()).transpose()
    }

    pub fn with_digest(&self, digest: Option<Digest>) -> Self {
        Self { digest, ..self.clone() }
    }
}

impl FromStr for OciReference {
    type Err = anyhow::Error;

    /// No error quotes `text`, which may contain a password.
    fn from_str(text: &str) -> Result<Self> {
        let parts = text.strip_prefix(SCHEME).and_then(|rest| rest.split_once('/'));
        let (registry, path) = parts.context("invalid reference: expected `oci://HOST/REPOSITORY:TAG`")?;
        let registry = parse_registry(registry)?;
        let (name, digest) = path.split_once('@').map_or((path, None), |(name, digest)| (name, Some(digest)));
        let (repository, tag) = name.split_once(':').map_or((name, None), |(repository, tag)| (repository, Some(tag)));
        check_repository(repository)?;
        let is_tag = |tag: &str| {
            (1..=MAX_TAG_BYTES).contains(&tag.len())
                && !tag.starts_with(['.', '-'])
                && tag.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        };
        ensure!(tag.is_none_or(is_tag), "invalid tag: expected up to {MAX_TAG_BYTES} letters, digits and `._-`");
        ensure!(tag.or(digest).is_some(), "the reference has no version: append `:TAG` or `@sha256:DIGEST`");
        let digest = digest.map(|digest| digest.to_owned().try_into()).transpose()?;
        Ok(Self { registry, repository: repository.to_owned(), tag: tag.map(str::to_owned), digest })
    }
}

impl fmt::Display for OciReference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{SCHEME}{}/{}", self.registry, self.repository)?;
        self.tag.iter().try_for_each(|tag| write!(f, ":{tag}"))?;
        self.digest.iter().try_for_each(|digest| write!(f, "@{digest}"))
    }
}

/// Validates `HOST[:PORT]`, and converts it to lowercase.
pub(super) fn parse_registry(text: &str) -> Result<String> {
    ensure!(!text.contains('@'), "a reference cannot contain credentials; store them with `docker login`");
    let is_authority = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte))
        && !text.ends_with(':')
        && Url::parse(&format!("https://{text}")).is_ok();
    ensure!(is_authority, "invalid registry: expected `HOST` or `HOST:PORT`");
    Ok(text.to_ascii_lowercase())
}

pub(super) fn check_repository(text: &str) -> Result<()> {
    ensure!(
        text.len() <= MAX_REPOSITORY_BYTES && text.split('/').all(|component| REPOSITORY_COMPONENT.is_match(component)),
        "invalid repository name: expected up to {MAX_REPOSITORY_BYTES} lowercase letters and digits, separated by `._-/`"
    );
    Ok(())
}
