//! Pulls `oci://` plugins into the user's cache. Each function returns the reference with its digest, and the Wasm's path.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::plugin_lock::PluginLock;
use crate::config::Document;
use crate::oci::{OciReference, OfflineMode, pull_into_cache};
use crate::toolchain;

pub(super) fn pull_reference(reference: &OciReference, offline_mode: OfflineMode) -> Result<(OciReference, PathBuf)> {
    let pulled = pull_into_cache(reference, &toolchain::cache_dir()?, offline_mode);
    let (digest, wasm_path) = pulled.with_context(|| format!("cannot pull {reference}"))?;
    Ok((reference.with_digest(Some(digest)), wasm_path))
}

/// A tag is resolved only if the job's lock file does not have it yet.
pub(super) fn pull_job_plugin(document: &Document, reference: &OciReference) -> Result<(OciReference, PathBuf)> {
    pull_and_pin(document, &PluginLock::for_job(document).apply_pin(reference)?, OfflineMode::UseCachedTag)
}

pub(super) fn update_job_plugin(document: &Document, reference: &OciReference) -> Result<(OciReference, PathBuf)> {
    pull_and_pin(document, reference, OfflineMode::Fail)
}

fn pull_and_pin(
    document: &Document,
    reference: &OciReference,
    offline_mode: OfflineMode,
) -> Result<(OciReference, PathBuf)> {
    let (pinned, wasm_path) = pull_reference(reference, offline_mode)?;
    if let (None, Some(digest)) = (&reference.digest, &pinned.digest) {
        PluginLock::for_job(document).record_pin(reference, digest)?;
    }
    Ok((pinned, wasm_path))
}
