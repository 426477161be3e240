//! The file operations that durability depends on, behind a trait so that a simulation can lose unsynced writes.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

pub trait Disk: Send + Sync {
    /// Opens a file to read and append, creating it if it is missing.
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>>;
    /// `None` if there is no such file.
    fn size(&self, path: &Path) -> io::Result<Option<u64>>;
    fn read(&self, path: &Path, range: Range<u64>) -> io::Result<Vec<u8>>;
    /// The names in a directory; none if there is no such directory.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Creates the hard link `to`, which must not exist.
    fn link(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Succeeds if the file does not exist.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Creates a directory and its parents, durably.
    fn make_dir(&self, dir: &Path) -> io::Result<()>;
    /// Removes an empty directory.
    fn remove_dir(&self, dir: &Path) -> io::Result<()>;
    /// Makes the directory's new, renamed and removed names durable.
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;

    /// Reads an extended attribute. `None` if it is unset, or the file system has none.
    fn get_attribute(&self, _path: &Path, _name: &str) -> Option<Vec<u8>> {
        None
    }

    /// Sets an extended attribute, if the file system has them. It is not synced.
    fn set_attribute(&self, _path: &Path, _name: &str, _value: &[u8]) {}

    fn read_all(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        self.size(path)?.map(|size| self.read(path, 0..size)).transpose()
    }

    /// Writes a whole file and syncs its contents, but not its name.
    fn write_all(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let file = self.open(path)?;
        file.truncate(0)?;
        file.append(bytes)?;
        file.sync()
    }
}

pub trait DiskFile: Send + Sync {
    fn append(&self, bytes: &[u8]) -> io::Result<()>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;

    /// Starts writing `range` to the device, so that a later sync is short. It makes nothing durable.
    fn start_writeback(&self, _range: Range<u64>) {}
}

pub struct RealDisk;

impl Disk for RealDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(OpenOptions::new().create(true).append(true).open(path)?))
    }

    fn size(&self, path: &Path) -> io::Result<Option<u64>> {
        ignore_not_found(fs::metadata(path).map(|metadata| metadata.len()))
    }

    fn read(&self, path: &Path, range: Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        File::open(path)?.read_exact_at(&mut bytes, range.start)?;
        Ok(bytes)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let entries = match fs::read_dir(dir) {
            Err(error) if error.kind() == ErrorKind::NotADirectory => None,
            entries => ignore_not_found(entries)?,
        };
        let entries = entries.into_iter().flatten();
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::hard_link(from.canonicalize()?, to)
    }

    fn remove_dir(&self, dir: &Path) -> io::Result<()> {
        fs::remove_dir(dir)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        ignore_not_found(fs::remove_file(path)).map(drop)
    }

    fn make_dir(&self, dir: &Path) -> io::Result<()> {
        let Some(parent) = dir.parent().filter(|_| !dir.is_dir()) else { return Ok(()) };
        self.make_dir(parent)?;
        fs::create_dir_all(dir)?;
        self.sync_dir(parent)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        File::open(dir)?.sync_all()
    }

    fn get_attribute(&self, path: &Path, name: &str) -> Option<Vec<u8>> {
        let mut buffer = [0; 256];
        let length = rustix::fs::getxattr(path, name, &mut buffer[..]).ok()?;
        Some(buffer[..length].to_vec())
    }

    fn set_attribute(&self, path: &Path, name: &str, value: &[u8]) {
        _ = rustix::fs::setxattr(path, name, value, rustix::fs::XattrFlags::empty());
    }
}

impl DiskFile for File {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        Write::write_all(&mut &*self, bytes)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    #[cfg(target_os = "linux")]
    fn start_writeback(&self, range: Range<u64>) {
        let (descriptor, length) = (std::os::fd::AsRawFd::as_raw_fd(self), range.end - range.start);
        // SAFETY: it accesses no memory. Without a flag that waits, it leaves a write error for the next sync to report.
        unsafe { libc::sync_file_range(descriptor, range.start as _, length as _, libc::SYNC_FILE_RANGE_WRITE) };
    }
}

fn ignore_not_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
