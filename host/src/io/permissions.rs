//! Checks that no other user can modify a path from which Eddy runs native code. Root is trusted.

use std::fs::{DirBuilder, Metadata};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

const GROUP_WRITE: u32 = 0o020;
const OTHER_WRITE: u32 = 0o002;
const STICKY: u32 = 0o1000;

/// Creates `path` if it is missing, and checks it and its ancestors. Returns the canonical path, which callers must
/// use: another user may be able to retarget a symbolic link in `path`.
pub fn create_trusted_directory(path: &Path) -> Result<PathBuf> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path).and_then(|()| path.canonicalize());
    let directory = created.with_context(|| format!("cannot create directory {}", path.display()))?;
    for ancestor in directory.ancestors() {
        let metadata = ancestor.symlink_metadata()?;
        check_owner(ancestor, &metadata)?;
        // In a sticky directory, such as /tmp, other users can add entries but cannot replace this user's.
        if ancestor == directory || metadata.mode() & STICKY == 0 {
            check_mode(ancestor, &metadata)?;
        }
    }
    Ok(directory)
}

/// Checks a file in a trusted directory.
pub fn check_trusted_file(path: &Path) -> Result<()> {
    let metadata = path.symlink_metadata()?;
    ensure!(metadata.is_file(), "{} is not a regular file", path.display());
    check_owner(path, &metadata)?;
    check_mode(path, &metadata)
}

fn check_owner(path: &Path, metadata: &Metadata) -> Result<()> {
    let owner = metadata.uid();
    let is_trusted = owner == 0 || owner == rustix::process::geteuid().as_raw();
    ensure!(is_trusted, "{} is owned by another user (uid {owner})", path.display());
    Ok(())
}

fn check_mode(path: &Path, metadata: &Metadata) -> Result<()> {
    let (user, group) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    // Systems that give each user a private group, with the user's ID, default to umask 002.
    let is_private_group = user != 0 && user == group && metadata.gid() == group;
    let forbidden_bits = if is_private_group { OTHER_WRITE } else { OTHER_WRITE | GROUP_WRITE };
    let mode = metadata.mode() & 0o7777;
    ensure!(mode & forbidden_bits == 0, "{} is writable by other users (mode {mode:o})", path.display());
    Ok(())
}
