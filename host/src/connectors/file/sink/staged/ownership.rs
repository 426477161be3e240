//! Gives one writer the exclusive use of a `path`, since two would delete each other's staged files.
//!
//! A writer creates a marker in the staging directory and then lists that, so of two that start together at least one
//! sees the other. That needs no lock or conditional write. The marker stays while rows are staged, also after a crash.

use anyhow::{Result, bail, ensure};
use bytes::Bytes;

use super::recovery::OutputDirectory;
use super::staging::{OwnerMarker, StagingListing};
use crate::connectors::file::store::FileStore;

pub struct OutputClaim {
    marker_name: String,
    /// Its requests are not cancelled when the job stops, which is when the claim is released.
    directory: OutputDirectory,
}

/// Fails if `listing` has the marker of a job other than `owner_id`.
pub fn check_no_other_owner(directory: &OutputDirectory, listing: &StagingListing, owner_id: u64) -> Result<()> {
    let Some(marker) = listing.owner_markers.iter().find(|marker| marker.owner_id != owner_id) else { return Ok(()) };
    bail!(
        "another job is writing {}, or has stopped with unpublished rows for it. Give this sink another `path`, or \
         delete {} if that job will not run again",
        directory.format_path(),
        directory.store.format_location(&directory.staging.format_owner_name(*marker))
    )
}

impl OutputClaim {
    /// Fences the earlier writers of `owner_id`, and other jobs' writers if `check_listing` accepts their markers.
    pub fn acquire(
        directory: OutputDirectory,
        owner_id: u64,
        check_listing: impl FnOnce(&StagingListing) -> Result<()>,
    ) -> Result<(Self, StagingListing)> {
        let own_marker = OwnerMarker { owner_id, writer_id: getrandom::u64()? };
        let claim = Self { marker_name: directory.staging.format_owner_name(own_marker), directory };
        let OutputDirectory { store, staging, .. } = &claim.directory;
        store.put_file(&claim.marker_name, Bytes::new())?;
        let fence_other_writers = || {
            store.sync_files()?;
            let listing = claim.directory.list_staged_files()?;
            check_listing(&listing)?;
            let mut other_markers = listing.owner_markers.iter().filter(|&&marker| marker != own_marker);
            other_markers.try_for_each(|&marker| store.delete_file(&staging.format_owner_name(marker)))?;
            anyhow::Ok(listing)
        };
        let listing = fence_other_writers().inspect_err(|_| claim.release())?;
        Ok((claim, listing))
    }

    /// Fails if this writer has been fenced. `store` is the writer's own, which retries for as long as the job runs.
    pub fn verify(&self, store: &dyn FileStore) -> Result<()> {
        ensure!(
            store.get_size(&self.marker_name)?.is_some(),
            "another run has taken over {}, or its staging directory has been deleted: {} is missing",
            self.directory.format_path(),
            store.format_location(&self.marker_name)
        );
        Ok(())
    }

    pub fn release(&self) {
        if let Err(error) = self.directory.store.delete_file(&self.marker_name) {
            tracing::warn!("{error:#}; no other job can write {} while it exists", self.directory.format_path());
        }
    }
}
