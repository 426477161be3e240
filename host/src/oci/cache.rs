//! Pulled manifests and layers, stored under their digests. Each is verified again when it is used.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use super::artifact::Manifest;
use super::client::{Access, RepositoryClient, Unreachable};
use super::{Digest, NetworkPolicy, OciReference, OfflineMode};
use crate::io::permissions::create_trusted_directory;

/// Returns the manifest's digest and the path of the verified Wasm. A cached digest needs no registry.
pub fn pull_into_cache(
    reference: &OciReference,
    cache_directory: &Path,
    offline_mode: OfflineMode,
) -> Result<(Digest, PathBuf)> {
    let cache = ArtifactCache(create_trusted_directory(&cache_directory.join("oci"))?);
    if let Some(cached) = reference.digest.clone().and_then(|digest| cache.find_artifact(digest)) {
        return Ok(cached);
    }
    cache.pull_artifact(reference).or_else(|error| {
        let may_use_tag = offline_mode == OfflineMode::UseCachedTag && error.is::<Unreachable>();
        let digest = may_use_tag.then(|| cache.read_tag(reference)).flatten();
        let Some(cached) = digest.and_then(|digest| cache.find_artifact(digest)) else { return Err(error) };
        tracing::warn!("using the cached copy of {reference}: {error:#}");
        Ok(cached)
    })
}

struct ArtifactCache(PathBuf);

impl ArtifactCache {
    fn get_blob_path(&self, digest: &Digest) -> PathBuf {
        self.0.join(digest.to_string().replace(':', "-"))
    }

    fn get_tag_path(&self, reference: &OciReference) -> PathBuf {
        self.0.join(format!("tag-{}", blake3::hash(reference.to_string().as_bytes())))
    }

    /// `None` if it is missing or corrupt.
    fn read_blob(&self, digest: &Digest) -> Option<Vec<u8>> {
        std::fs::read(self.get_blob_path(digest)).ok().filter(|content| digest.verify(content).is_ok())
    }

    fn read_tag(&self, reference: &OciReference) -> Option<Digest> {
        std::fs::read_to_string(self.get_tag_path(reference)).ok()?.try_into().ok()
    }

    fn find_artifact(&self, digest: Digest) -> Option<(Digest, PathBuf)> {
        let layer = Manifest::parse(self.read_blob(&digest)?).ok()?.layer;
        self.read_blob(&layer.digest).map(|_| (digest, self.get_blob_path(&layer.digest)))
    }

    fn pull_artifact(&self, reference: &OciReference) -> Result<(Digest, PathBuf)> {
        let policy = NetworkPolicy::from_environment(None)?;
        let client = &mut RepositoryClient::connect(reference, Access::Pull, &policy)?;
        let manifest = Manifest::fetch(client, reference)?;
        let wasm_path = self.get_blob_path(&manifest.layer.digest);
        if self.read_blob(&manifest.layer.digest).is_none() {
            tracing::info!("pulling {reference}");
            self.write_file(&wasm_path, &manifest.fetch_layer(client)?)?;
        }
        self.write_file(&self.get_blob_path(&manifest.digest), &manifest.content)?;
        if reference.digest.is_none() {
            self.write_file(&self.get_tag_path(reference), manifest.digest.to_string().as_bytes())?;
        }
        Ok((manifest.digest, wasm_path))
    }

    fn write_file(&self, path: &Path, content: &[u8]) -> Result<()> {
        let write = || {
            let mut file = NamedTempFile::new_in(&self.0)?;
            file.write_all(content)?;
            file.persist(path).map(drop).map_err(std::io::Error::from)
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }
}
