//! The directory of one run's spill files. It is created on first use, and locked so that a later run can tell whether
//! its owner has crashed.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use tempfile::TempDir;

const NAME_PREFIX: &str = "eddy-spill-";
const MAX_REMOVAL_ATTEMPTS: usize = 10;

pub struct SpillDirectory {
    pub(super) parent: PathBuf,
    status: Mutex<Status>,
}

enum Status {
    Unused,
    Created { directory: TempDir, _lock: File },
    Removed,
}

impl SpillDirectory {
    pub fn new(parent: PathBuf) -> Self {
        Self { parent, status: Mutex::new(Status::Unused) }
    }

    /// Removes the spill directories in `parent` whose owners have exited. An owner locks its directory before it writes
    /// to it, so an empty one may be in use.
    pub fn remove_abandoned(parent: &Path) {
        let entries = fs::read_dir(parent).into_iter().flatten().flatten();
        for path in entries
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(NAME_PREFIX))
            .map(|entry| entry.path())
        {
            let has_files = fs::read_dir(&path).is_ok_and(|mut entries| entries.next().is_some());
            if has_files && File::open(&path).is_ok_and(|directory| directory.try_lock().is_ok()) {
                _ = fs::remove_dir_all(&path);
            }
        }
    }

    pub(super) fn create_subdirectory(&self) -> io::Result<TempDir> {
        let mut status = self.status.lock();
        if matches!(*status, Status::Unused) {
            *status = self.create_locked()?;
        }
        let Status::Created { directory, .. } = &*status else { return Err(io::Error::other("the run has ended")) };
        tempfile::Builder::new().prefix("table-").tempdir_in(directory)
    }

    /// Removes the files, even if their tables still exist.
    pub fn remove(&self) {
        if let Status::Created { directory, .. } = std::mem::replace(&mut *self.status.lock(), Status::Removed) {
            // A compaction may add a file meanwhile. It fails once its directory is gone.
            _ = (0..MAX_REMOVAL_ATTEMPTS).find(|_| fs::remove_dir_all(&directory).is_ok());
        }
    }

    fn create_locked(&self) -> io::Result<Status> {
        use std::os::unix::fs::PermissionsExt;

        fs::create_dir_all(&self.parent)?;
        Self::remove_abandoned(&self.parent);
        let owner_only = fs::Permissions::from_mode(0o700);
        let directory =
            tempfile::Builder::new().prefix(NAME_PREFIX).permissions(owner_only).tempdir_in(&self.parent)?;
        let lock = File::open(&directory)?;
        lock.lock()?;
        Ok(Status::Created { directory, _lock: lock })
    }
}
