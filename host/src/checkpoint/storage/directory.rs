//! Checkpoints in a local directory. The job's lock on it excludes other writers.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;

use super::api::{CheckpointStorage, MANIFEST_NAME};
use crate::io::filesystem::Disk;

const TEMPORARY_MANIFEST_NAME: &str = "head.new";

pub struct DirectoryStorage {
    disk: Arc<dyn Disk>,
    directory: PathBuf,
}

impl DirectoryStorage {
    pub fn new(disk: Arc<dyn Disk>, directory: PathBuf) -> Self {
        Self { disk, directory }
    }

    fn describe_failure(&self, operation: &str, name: &str) -> String {
        format!("cannot {operation} {}", self.directory.join(name).display())
    }

    /// Removes the partial file after a failure, such as a full disk.
    fn write_file(&self, name: &str, bytes: &[u8]) -> std::io::Result<()> {
        let path = self.directory.join(name);
        self.disk.write_all(&path, bytes).inspect_err(|_| _ = self.disk.remove(&path))
    }
}

impl CheckpointStorage for DirectoryStorage {
    fn get_location(&self) -> String {
        self.directory.display().to_string()
    }

    fn get(&self, name: &str) -> anyhow::Result<Option<Vec<u8>>> {
        self.disk.read_all(&self.directory.join(name)).with_context(|| self.describe_failure("read", name))
    }

    fn put(&self, name: &str, bytes: Vec<u8>) -> anyhow::Result<()> {
        // An existing file may be linked from a savepoint, so it must not be written in place.
        (self.disk.remove(&self.directory.join(name)))
            .and_then(|()| self.write_file(name, &bytes))
            .and_then(|()| self.disk.sync_dir(&self.directory))
            .with_context(|| self.describe_failure("write", name))
    }

    fn delete(&self, name: &str) -> anyhow::Result<()> {
        self.disk.remove(&self.directory.join(name)).with_context(|| self.describe_failure("remove", name))
    }

    fn list(&self) -> anyhow::Result<Vec<String>> {
        self.disk.list(&self.directory).with_context(|| self.describe_failure("list", ""))
    }

    fn read_manifest(&self) -> anyhow::Result<Option<Vec<u8>>> {
        self.get(MANIFEST_NAME)
    }

    fn replace_manifest(&self, bytes: &[u8]) -> anyhow::Result<()> {
        self.write_file(TEMPORARY_MANIFEST_NAME, bytes)
            .and_then(|()| {
                self.disk.rename(&self.directory.join(TEMPORARY_MANIFEST_NAME), &self.directory.join(MANIFEST_NAME))
            })
            .and_then(|()| self.disk.sync_dir(&self.directory))
            .with_context(|| self.describe_failure("write", MANIFEST_NAME))
    }
}
