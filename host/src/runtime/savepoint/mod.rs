//! Savepoints: named copies of a checkpoint, which the job never deletes.
//!
//! A savepoint is a directory with the layout of a state directory, so it is self-contained. Its manifest is written
//! last and deleted first, so a directory with none is an incomplete savepoint. `restore/rewind.rs` plans a restore.

mod store;

use std::path::Path;

use anyhow::{Context, Result, ensure};

pub use self::store::{SavepointError, SavepointInfo, SavepointStore};
use crate::checkpoint::{
    CheckpointManifest, CheckpointStorage, OperatorRole, Progress, SegmentHandle, StorageRoot, parse_storage_url, part,
};
use crate::connectors::api::write_ahead_log::WriteAheadLog;
use crate::runtime::process_context::ProcessContext;

pub(super) struct Savepoint {
    /// Its name, path or URL, for messages.
    pub reference: String,
    pub root: StorageRoot,
    pub storage: Box<dyn CheckpointStorage>,
    pub manifest: CheckpointManifest,
}

impl Savepoint {
    /// `reference` is the name of a savepoint in `store` or, if it has a slash, the path or URL of any savepoint.
    pub fn load(reference: &str, store: &SavepointStore, process_context: &ProcessContext) -> Result<Self> {
        if !reference.contains('/') {
            return Self::load_from_root(reference, store.get_root(&reference.parse()?));
        }
        let ProcessContext { disk, io, confinement, .. } = process_context;
        let location = Path::new(reference);
        if let Some(confinement) = confinement {
            ensure!(
                parse_storage_url(location).is_none() && location.is_absolute(),
                "a server reads a savepoint by its name or from an absolute path, and not from a bucket"
            );
            confinement.check_path_access(location)?;
        }
        Self::load_from_root(reference, StorageRoot::new(location, disk, io)?)
    }

    fn load_from_root(reference: &str, root: StorageRoot) -> Result<Self> {
        let storage = root.open_storage();
        let object = storage.read_manifest()?.ok_or_else(|| SavepointError::NotFound(storage.get_location()))?;
        let manifest = CheckpointManifest::decode(&object)
            .with_context(|| format!("cannot use the savepoint in {}", storage.get_location()))?;
        Ok(Self { reference: reference.to_owned(), root, storage, manifest })
    }

    /// Adds its segments to `storage`, which is at `state_root`, and updates `manifest` to reference them there. The
    /// current checkpoint stays valid until the caller commits `manifest`. Any other writer is fenced.
    pub fn install_segments(
        &self,
        manifest: &mut CheckpointManifest,
        state_root: &StorageRoot,
        storage: &dyn CheckpointStorage,
    ) -> Result<()> {
        let first_number = self.manifest.segments.first().map_or(self.manifest.number, |segment| segment.number);
        let number_count = self.manifest.number.saturating_sub(first_number) + 1;
        manifest.number = reserve_numbers(storage, self.manifest.number, number_count)?;
        let number_shift = manifest.number - self.manifest.number;
        manifest.segments.clear();
        for saved in &self.manifest.segments {
            let segment = SegmentHandle { number: saved.number + number_shift, ..*saved };
            state_root.copy_object(&segment.format_object_name(), &self.root, &saved.format_object_name())?;
            manifest.segments.push(segment);
        }
        state_root.sync_directory()
    }

    /// Adds its source logs to `state_root`, as those of the run `run_id`.
    pub fn install_logs(&self, state_root: &StorageRoot, run_id: &str) -> Result<()> {
        list_sources(&self.manifest).try_for_each(|(name, _)| {
            let logs = open_log(state_root, run_id, name).zip(open_log(&self.root, &self.manifest.run_id, name));
            logs.map_or(Ok(()), |(log, savepoint_log)| log.restore_files(&savepoint_log))
        })
    }
}

/// `None` for a bucket, which holds no logs.
pub(super) fn open_log(root: &StorageRoot, run_id: &str, source_name: &str) -> Option<WriteAheadLog> {
    root.get_directory().map(|(disk, path)| WriteAheadLog::new(disk.clone(), path.to_owned(), run_id, source_name))
}

fn list_sources(manifest: &CheckpointManifest) -> impl Iterator<Item = (&str, Option<&[u8]>)> {
    let sources = manifest.nodes.iter().filter(|(_, node)| node.role == OperatorRole::Source);
    sources.map(|(name, node)| (name.as_str(), node.get_part(part::SOURCE_OFFSET)))
}

/// Advances the number of the checkpoint in `storage` by `count`, from at least `min_number`, so that no writer uses
/// the numbers in between. Returns the last of them.
fn reserve_numbers(storage: &dyn CheckpointStorage, min_number: u64, count: u64) -> Result<u64> {
    let mut manifest = match CheckpointManifest::load(storage) {
        Ok(Some(manifest)) if storage.is_shared() => manifest.claim(storage)?,
        Ok(Some(manifest)) => manifest,
        // Segments with no manifest would count as corruption.
        Ok(None) => {
            let mut manifest = CheckpointManifest::default();
            manifest.progress = Progress::Unstarted;
            manifest
        }
        // An unreadable checkpoint keeps every other run out.
        Err(_) => return Ok(min_number + count),
    };
    manifest.number = manifest.number.max(min_number) + count;
    storage.replace_manifest(&manifest.encode()?)?;
    Ok(manifest.number)
}
