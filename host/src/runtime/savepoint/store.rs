//! Creates, lists and deletes the savepoints of one state directory.

use std::collections::HashSet;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{Savepoint, list_sources, open_log};
use crate::checkpoint::{CheckpointManifest, Fenced, Progress, SAVEPOINTS_DIRECTORY, SavepointName, StorageRoot};
use crate::record::Micros;

/// The object that holds a savepoint's creation time, in RFC 3339.
const CREATED_AT_NAME: &str = "created";
/// A running job may delete a segment or a log before it has been copied.
const MAX_COPY_ATTEMPTS: usize = 20;

/// An error of the caller.
#[derive(Debug, thiserror::Error)]
pub enum SavepointError {
    #[error("there is no savepoint in {0}")]
    NotFound(String),
    #[error("there is already a savepoint in {0}; delete it, or choose another name")]
    AlreadyExists(String),
    #[error("there is no checkpoint in {0}")]
    NoCheckpoint(String),
    #[error("a job with a `[cluster]` table has no savepoints, since its partitions checkpoint independently")]
    Cluster,
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct SavepointInfo {
    pub name: String,
    pub created_at: Option<String>,
    /// The number of the checkpoint that it is a copy of. Null if it is incomplete or corrupt, and can only be deleted.
    pub checkpoint: Option<u64>,
    /// The size of its manifest and segments, which may be shared with other savepoints and with the checkpoint.
    pub bytes: u64,
}

/// The job may be running. Callers must not create or delete one name concurrently.
pub struct SavepointStore {
    pub(in crate::runtime) state_root: StorageRoot,
}

impl SavepointStore {
    pub fn new(state_root: StorageRoot) -> Self {
        Self { state_root }
    }

    pub(super) fn get_root(&self, name: &SavepointName) -> StorageRoot {
        self.state_root.join(SAVEPOINTS_DIRECTORY).join(name.as_str())
    }

    /// Copies the last committed checkpoint. It replaces an incomplete savepoint of the same name.
    pub fn create(&self, name: &SavepointName, now: Micros) -> Result<SavepointInfo> {
        let root = self.get_root(name);
        let storage = root.open_storage();
        if storage.read_manifest()?.is_some() {
            return Err(SavepointError::AlreadyExists(storage.get_location()).into());
        }
        let checkpoint = self.read_checkpoint()?;
        root.create_directory()?;
        let commit = || {
            storage.list()?.iter().try_for_each(|name| storage.delete(name))?;
            let manifest_object = self.copy_checkpoint(checkpoint, &root)?;
            let created_at = jiff::Timestamp::from_microsecond(now)?;
            // This also syncs the names of the links.
            storage.put(CREATED_AT_NAME, format!("{created_at:.0}").into_bytes())?;
            storage.replace_manifest(&manifest_object)
        };
        match commit() {
            Ok(()) => self.read_info(name),
            Err(error) if error.is::<Fenced>() => Err(SavepointError::AlreadyExists(storage.get_location()).into()),
            Err(error) => {
                _ = root.delete_all();
                Err(error.context(format!("cannot create the savepoint `{name}`")))
            }
        }
    }

    /// Returns the manifest, stored and decoded.
    fn read_checkpoint(&self) -> Result<(Vec<u8>, CheckpointManifest)> {
        let storage = self.state_root.open_storage();
        let no_checkpoint = || SavepointError::NoCheckpoint(storage.get_location());
        let object = storage.read_manifest()?.ok_or_else(no_checkpoint)?;
        let manifest = CheckpointManifest::decode(&object)
            .with_context(|| format!("cannot use the checkpoint in {}", storage.get_location()))?;
        if manifest.progress == Progress::Unstarted { Err(no_checkpoint().into()) } else { Ok((object, manifest)) }
    }

    /// Copies the logs and segments of `checkpoint`, or of a later one, to `root`. Returns its stored manifest.
    fn copy_checkpoint(&self, mut checkpoint: (Vec<u8>, CheckpointManifest), root: &StorageRoot) -> Result<Vec<u8>> {
        let (storage, mut attempt_count) = (root.open_storage(), 1);
        let mut copied_names = HashSet::new();
        while let Err(error) = self.copy_objects(&checkpoint.1, root, &mut copied_names) {
            let newer = self.read_checkpoint()?;
            if newer.1.number == checkpoint.1.number || attempt_count == MAX_COPY_ATTEMPTS {
                return Err(error);
            }
            let referenced: HashSet<_> = newer.1.segments.iter().map(|segment| segment.format_object_name()).collect();
            copied_names.retain(|name| referenced.contains(name));
            let obsolete_names = storage.list()?.into_iter().filter(|name| !copied_names.contains(name));
            obsolete_names.into_iter().try_for_each(|name| storage.delete(&name))?;
            (checkpoint, attempt_count) = (newer, attempt_count + 1);
        }
        Ok(checkpoint.0)
    }

    fn copy_objects(
        &self,
        manifest: &CheckpointManifest,
        root: &StorageRoot,
        copied_names: &mut HashSet<String>,
    ) -> Result<()> {
        for (name, source_offset) in list_sources(manifest) {
            let [log, savepoint_log] = [&self.state_root, root].map(|root| open_log(root, &manifest.run_id, name));
            log.zip(savepoint_log).map_or(Ok(()), |(log, savepoint_log)| log.pin(source_offset, &savepoint_log))?;
        }
        for name in manifest.segments.iter().map(|segment| segment.format_object_name()) {
            if !copied_names.contains(&name) {
                root.copy_object(&name, &self.state_root, &name)?;
                copied_names.insert(name);
            }
        }
        Ok(())
    }

    /// Includes incomplete savepoints.
    pub fn list_names(&self) -> Result<Vec<SavepointName>> {
        let names = self.state_root.join(SAVEPOINTS_DIRECTORY).list_children()?;
        Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// Oldest first.
    pub fn list(&self) -> Result<Vec<SavepointInfo>> {
        let mut savepoints = self.list_names()?.iter().map(|name| self.read_info(name)).collect::<Result<Vec<_>>>()?;
        savepoints.sort_by_key(|info| (info.created_at.clone(), info.checkpoint, info.name.clone()));
        Ok(savepoints)
    }

    pub fn read_info(&self, name: &SavepointName) -> Result<SavepointInfo> {
        let storage = self.get_root(name).open_storage();
        let object = storage.read_manifest()?.unwrap_or_default();
        let manifest = CheckpointManifest::decode(&object).ok();
        let segments = manifest.iter().flat_map(|manifest| &manifest.segments);
        Ok(SavepointInfo {
            name: name.to_string(),
            created_at: storage.get(CREATED_AT_NAME)?.and_then(|bytes| String::from_utf8(bytes).ok()),
            bytes: segments.map(|segment| segment.byte_count).fold(object.len() as u64, u64::saturating_add),
            checkpoint: manifest.map(|manifest| manifest.number),
        })
    }

    pub fn delete(&self, name: &SavepointName) -> Result<()> {
        let root = self.get_root(name);
        if !self.list_names()?.contains(name) {
            return Err(SavepointError::NotFound(root.open_storage().get_location()).into());
        }
        root.delete_all()?;
        self.state_root.join(SAVEPOINTS_DIRECTORY).sync_directory()
    }

    /// Makes a savepoint the checkpoint again, with the same sink ids and no change to any output. The job must be
    /// stopped, and must have processed nothing since the savepoint.
    pub fn reinstate(&self, name: &SavepointName) -> Result<()> {
        let savepoint = Savepoint::load_from_root(name.as_str(), self.get_root(name))?;
        let (storage, mut manifest) = (self.state_root.open_storage(), savepoint.manifest.clone());
        savepoint.install_logs(&self.state_root, &manifest.run_id)?;
        savepoint.install_segments(&mut manifest, &self.state_root, &*storage)?;
        storage.replace_manifest(&manifest.encode()?)
    }
}
