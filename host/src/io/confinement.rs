//! Restricts the paths that a job on a server may access.

use std::path::{Component, Path, PathBuf};

pub struct Confinement {
    /// Canonical paths.
    pub allowed_directories: Vec<PathBuf>,
    /// Canonical paths of the server's own files, which are denied even inside `allowed_directories`.
    pub denied_paths: Vec<PathBuf>,
    /// Has one file for each named secret.
    pub secrets_directory: PathBuf,
}

impl Confinement {
    /// Rejects a `path` that resolves outside the allowed directories, including through `..` or a symbolic link.
    pub fn check_path_access(&self, path: &Path) -> anyhow::Result<()> {
        // The part that does not exist yet cannot be a link, but may contain `..`.
        let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok()).unwrap_or(path);
        let has_traversal = path.strip_prefix(existing)?.components().any(|part| part == Component::ParentDir);
        let is_allowed = existing.canonicalize().is_ok_and(|canonical| {
            let is_under = |prefixes: &[PathBuf]| prefixes.iter().any(|prefix| canonical.starts_with(prefix));
            is_under(&self.allowed_directories) && !is_under(&self.denied_paths)
        });
        anyhow::ensure!(
            is_allowed && !has_traversal,
            "{} is outside the directories that this server allows",
            path.display()
        );
        Ok(())
    }
}
