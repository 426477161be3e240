//! A directory or a bucket prefix, with the operations that span several of them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};

use super::api::{CheckpointStorage, MANIFEST_NAME, parse_storage_url};
use super::directory::DirectoryStorage;
#[cfg(feature = "object-store")]
use super::object::ObjectStorage;
use crate::io::filesystem::Disk;

#[derive(Clone)]
pub enum StorageRoot {
    Directory(Arc<dyn Disk>, PathBuf),
    #[cfg(feature = "object-store")]
    Bucket(ObjectStorage),
}

impl StorageRoot {
    /// `location` is a path on `disk`, or an object storage URL.
    #[cfg_attr(not(feature = "object-store"), expect(unused_variables))]
    pub fn new(location: &Path, disk: &Arc<dyn Disk>, io: &tokio::runtime::Handle) -> Result<Self> {
        match parse_storage_url(location) {
            None => Ok(Self::Directory(disk.clone(), location.to_owned())),
            #[cfg(feature = "object-store")]
            Some(url) => ObjectStorage::new(url, io).map(Self::Bucket),
            #[cfg(not(feature = "object-store"))]
            Some(_) => Err(crate::features::MissingFeature("object-store").into()),
        }
    }

    pub fn join(&self, name: &str) -> Self {
        match self {
            Self::Directory(disk, path) => Self::Directory(disk.clone(), path.join(name)),
            #[cfg(feature = "object-store")]
            Self::Bucket(bucket) => Self::Bucket(bucket.join(name)),
        }
    }

    pub fn open_storage(&self) -> Box<dyn CheckpointStorage> {
        match self {
            Self::Directory(disk, path) => Box::new(DirectoryStorage::new(disk.clone(), path.clone())),
            #[cfg(feature = "object-store")]
            Self::Bucket(bucket) => Box::new(bucket.open_checkpoint_storage(None)),
        }
    }

    /// `None` for a bucket.
    pub fn get_directory(&self) -> Option<(&Arc<dyn Disk>, &Path)> {
        match self {
            Self::Directory(disk, path) => Some((disk, path)),
            #[cfg(feature = "object-store")]
            Self::Bucket(_) => None,
        }
    }

    /// Lists the subdirectories that are not empty.
    pub fn list_children(&self) -> Result<Vec<String>> {
        match self {
            Self::Directory(disk, path) => {
                let mut names = self.open_storage().list()?;
                names.retain(|name| !disk.list(&path.join(name)).is_ok_and(|entries| entries.is_empty()));
                Ok(names)
            }
            #[cfg(feature = "object-store")]
            Self::Bucket(bucket) => bucket.list_children(),
        }
    }

    pub fn create_directory(&self) -> Result<()> {
        self.apply_to_directory("create", |disk, path| disk.make_dir(path))
    }

    /// Makes the names of copied and deleted objects durable.
    pub fn sync_directory(&self) -> Result<()> {
        self.apply_to_directory("sync", |disk, path| disk.sync_dir(path))
    }

    /// Deletes the manifest, then the other objects, and then the directory.
    pub fn delete_all(&self) -> Result<()> {
        let storage = self.open_storage();
        storage.delete(MANIFEST_NAME)?;
        self.sync_directory()?;
        storage.list()?.iter().try_for_each(|name| storage.delete(name))?;
        self.apply_to_directory("remove", |disk, path| disk.remove_dir(path))
    }

    /// Replaces the object `name` with a hard link to the object `source_name` in `source`, or else with a copy. Within
    /// a bucket the service makes the copy. Otherwise this one object passes through memory.
    pub fn copy_object(&self, name: &str, source: &Self, source_name: &str) -> Result<()> {
        let source_storage = source.open_storage();
        let describe_failure = || format!("cannot copy {}/{source_name}", source_storage.get_location());
        match (self, source) {
            (Self::Directory(disk, path), Self::Directory(_, source_path)) => {
                let link = || disk.link(&source_path.join(source_name), &path.join(name));
                // The copy reports any error that is not specific to links.
                if disk.remove(&path.join(name)).and_then(|()| link()).is_ok() {
                    return Ok(());
                }
            }
            #[cfg(feature = "object-store")]
            (Self::Bucket(bucket), Self::Bucket(source)) if bucket.is_in_same_bucket(source) => {
                return bucket.copy_object(name, source, source_name).with_context(describe_failure);
            }
            #[cfg(feature = "object-store")]
            _ => {}
        }
        let bytes = source_storage.get(source_name)?.context("it is missing").with_context(describe_failure)?;
        self.open_storage().put(name, bytes)
    }

    fn apply_to_directory(
        &self,
        operation: &str,
        apply: impl FnOnce(&dyn Disk, &Path) -> std::io::Result<()>,
    ) -> Result<()> {
        let Some((disk, path)) = self.get_directory() else { return Ok(()) };
        apply(&**disk, path).with_context(|| format!("cannot {operation} {}", path.display()))
    }
}
