//! The entry points of a build without the feature `oci`.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Digest, NetworkPolicy, OciReference, OfflineMode};
use crate::features::MissingFeature;

pub fn pull_plugin(_: &OciReference, _: &NetworkPolicy) -> Result<(Digest, Vec<u8>)> {
    Err(MissingFeature("oci").into())
}

pub fn push_plugin(_: &OciReference, _: Vec<u8>) -> Result<Digest> {
    Err(MissingFeature("oci").into())
}

pub fn pull_into_cache(_: &OciReference, _: &Path, _: OfflineMode) -> Result<(Digest, PathBuf)> {
    Err(MissingFeature("oci").into())
}
