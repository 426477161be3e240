//! A [`FileStore`] in a local directory.

use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use parking_lot::Mutex;

use super::{FileStore, Upload};
use crate::io::filesystem::{Disk, DiskFile};

/// Each unsynced file holds a file descriptor.
const MAX_UNSYNCED_FILES: usize = 32;

pub struct LocalStore {
    root: PathBuf,
    disk: Arc<dyn Disk>,
    unsynced_files: Mutex<Vec<(PathBuf, Arc<dyn DiskFile>)>>,
    /// Locked during a sync, so that no caller returns while another syncs its files.
    has_sync_failed: Mutex<bool>,
}

impl LocalStore {
    pub fn new(root: PathBuf, disk: Arc<dyn Disk>) -> Self {
        Self { root, disk, unsynced_files: Mutex::default(), has_sync_failed: Mutex::new(false) }
    }

    fn create_file(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        self.disk.make_dir(get_parent(path))?;
        self.disk.open(path)
    }

    fn describe_failure(&self, operation: &str, name: &str) -> String {
        format!("cannot {operation} {}", self.format_location(name))
    }
}

fn get_parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

impl FileStore for LocalStore {
    fn list_files(&self, directory: &str) -> Result<Vec<String>> {
        let (mut names, mut subdirectories) = (Vec::new(), vec![String::new()]);
        while let Some(subdirectory) = subdirectories.pop() {
            let path = self.root.join(directory).join(&subdirectory);
            for name in self.disk.list(&path).with_context(|| format!("cannot list {}", path.display()))? {
                match name.contains('=') && path.join(&name).is_dir() {
                    true => subdirectories.push(format!("{subdirectory}{name}/")),
                    false => names.push(format!("{subdirectory}{name}")),
                }
            }
        }
        Ok(names)
    }

    fn get_size(&self, name: &str) -> Result<Option<u64>> {
        self.disk.size(&self.root.join(name)).with_context(|| self.describe_failure("read", name))
    }

    fn read_ranges(&self, name: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let path = self.root.join(name);
        let contents = ranges.iter().map(|range| self.disk.read(&path, range.clone()).map(Bytes::from));
        contents.collect::<io::Result<_>>().with_context(|| self.describe_failure("read", name))
    }

    fn put_file(&self, name: &str, content: Bytes) -> Result<()> {
        let path = self.root.join(name);
        let written = self.create_file(&path).and_then(|file| {
            file.truncate(0)?;
            file.append(&content).map(|()| file)
        });
        let file = written.with_context(|| self.describe_failure("write", name))?;
        let mut unsynced_files = self.unsynced_files.lock();
        unsynced_files.push((path, file));
        let is_full = unsynced_files.len() >= MAX_UNSYNCED_FILES;
        drop(unsynced_files);
        if is_full { self.sync_files() } else { Ok(()) }
    }

    fn sync_files(&self) -> Result<()> {
        let mut has_sync_failed = self.has_sync_failed.lock();
        ensure!(!std::mem::replace(&mut *has_sync_failed, true), "an earlier sync in {} failed", self.root.display());
        let files = std::mem::take(&mut *self.unsynced_files.lock());
        for (path, file) in &files {
            file.sync().with_context(|| format!("cannot sync {}", path.display()))?;
        }
        let mut directories: Vec<_> = files.iter().map(|(path, _)| get_parent(path)).collect();
        directories.dedup();
        for directory in directories {
            self.disk.sync_dir(directory).with_context(|| format!("cannot sync {}", directory.display()))?;
        }
        *has_sync_failed = false;
        Ok(())
    }

    fn start_upload(&self, name: &str, temporary_name: &str) -> Result<Box<dyn Upload + '_>> {
        let temporary_path = self.root.join(temporary_name);
        let file = self.create_file(&temporary_path).with_context(|| self.describe_failure("write", temporary_name))?;
        Ok(Box::new(LocalUpload { disk: &*self.disk, file, temporary_path, path: self.root.join(name) }))
    }

    fn delete_file(&self, name: &str) -> Result<()> {
        let path = self.root.join(name);
        self.disk.remove(&path).with_context(|| self.describe_failure("delete", name))?;
        // An empty partition directory goes too, as it does in an object store.
        let partition_count = name.rsplit('/').skip(1).take_while(|segment| segment.contains('=')).count();
        let mut directories = path.ancestors().skip(1).take(partition_count);
        _ = directories.try_for_each(|directory| self.disk.remove_dir(directory));
        Ok(())
    }

    fn format_location(&self, name: &str) -> String {
        self.root.join(name).display().to_string()
    }
}

struct LocalUpload<'a> {
    disk: &'a dyn Disk,
    file: Arc<dyn DiskFile>,
    temporary_path: PathBuf,
    path: PathBuf,
}

impl Write for LocalUpload<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.append(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload for LocalUpload<'_> {
    fn complete(self: Box<Self>) -> Result<()> {
        self.file.sync()?;
        self.disk.make_dir(get_parent(&self.path))?;
        self.disk.rename(&self.temporary_path, &self.path)?;
        Ok(self.disk.sync_dir(get_parent(&self.path))?)
    }
}
