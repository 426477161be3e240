//! File chores that the builders share.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use include_dir::Dir;
use walkdir::WalkDir;

/// Its modification time is the last use of its directory.
pub const LOCK_FILE_NAME: &str = ".lock";

/// Creates `directory`, and waits until no other thread or process holds it. Dropping the result frees it.
pub fn lock(directory: &Path) -> Result<File> {
    let locked = || {
        fs::create_dir_all(directory)?;
        let file = File::create(directory.join(LOCK_FILE_NAME))?;
        file.set_modified(SystemTime::now())?;
        file.lock().map(|()| file)
    };
    locked().with_context(|| format!("cannot lock {}", directory.display()))
}

/// Returns a subdirectory of `directory` that is created atomically. If it is missing, `create` fills an empty
/// directory, and returns the part of it to keep.
pub fn create_once(directory: &Path, create: impl FnOnce(&Path) -> Result<PathBuf>) -> Result<PathBuf> {
    let _lock = lock(directory)?;
    let package = directory.join("package");
    if !package.is_dir() {
        let temporary_directory = tempfile::tempdir_in(directory)?;
        fs::rename(create(temporary_directory.path())?, &package)?;
    }
    Ok(package)
}

/// Writes a file, and waits until it is on disk.
pub fn write_durably(path: &Path, contents: &[u8]) -> Result<()> {
    let written = File::create(path).and_then(|mut file| file.write_all(contents).and_then(|()| file.sync_all()));
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// A short name for a path.
pub fn path_digest(path: &Path) -> String {
    blake3::hash(path.as_os_str().as_encoded_bytes()).to_hex()[..16].to_owned()
}

/// Writes a file and its directories. One that is already right keeps its time, so tools do not redo their work.
pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == contents.as_ref()) {
        return Ok(());
    }
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, contents));
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// Every file under an embedded directory, with its path from there. A final `.in`, which hides a file from the tools
/// that look for its real name, is dropped.
pub fn embedded<'a>(root: &'a Dir<'a>) -> Vec<(PathBuf, &'a [u8])> {
    let (mut found, mut directories) = (Vec::new(), vec![root]);
    while let Some(directory) = directories.pop() {
        directories.extend(directory.dirs());
        let relative = |path: &Path| {
            let path = path.strip_prefix(root.path()).unwrap_or(path);
            if path.extension() == Some("in".as_ref()) { path.with_extension("") } else { path.to_owned() }
        };
        found.extend(directory.files().map(|file| (relative(file.path()), file.contents())));
    }
    found
}

pub fn extract(root: &Dir<'_>, directory: &Path) -> Result<()> {
    embedded(root).into_iter().try_for_each(|(path, contents)| write(&directory.join(path), contents))
}

pub fn hash(root: &Dir<'_>, recipe: &mut blake3::Hasher) {
    for (path, contents) in embedded(root) {
        recipe.update(path.as_os_str().as_encoded_bytes()).update(contents);
    }
}

/// The files with these extensions at or under `source`, in order. Hidden ones and tools' directories are left out.
pub fn with_extensions(source: &Path, extensions: &[&str]) -> Result<Vec<PathBuf>> {
    let is_selected = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !(name.starts_with('.') || ["target", "node_modules", "__pycache__"].contains(&&*name))
    };
    let mut found = Vec::new();
    for entry in WalkDir::new(source).sort_by_file_name().into_iter().filter_entry(is_selected) {
        let path = entry?.into_path();
        if extensions.iter().any(|extension| path.extension() == Some(extension.as_ref())) && path.is_file() {
            found.push(path);
        }
    }
    Ok(found)
}

/// The prerequisites of Make rules, as compilers write them: `target: a b`, with a backslash before a space in a path
/// and before a line break.
pub fn prerequisites(rules: &str) -> Vec<PathBuf> {
    let rules = rules.replace("\\\n", " ").replace("\\ ", "\0");
    let paths = rules.lines().flat_map(|rule| rule.split(' ').filter(|word| !word.is_empty()).skip(1));
    paths.map(|path| path.replace('\0', " ").into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prerequisites_may_have_spaces_and_span_lines() {
        let found = prerequisites("/my\\ cache/a.o: /my\\ plugin/a.c \\\n  b.h\nc.o: c.c\n");
        assert_eq!(found, ["/my plugin/a.c", "b.h", "c.c"].map(PathBuf::from));
    }
}
