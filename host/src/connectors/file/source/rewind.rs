//! Adapts and checks the offsets of a savepoint.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use super::file_set::FileSource;
use super::input::Input;
use super::offsets::{FileOffset, FileOffsets};
use super::search::FileSearch;
use crate::connectors::api::context::ConnectorContext;

/// Moves the files in `offsets` as the source's `path` has moved from `old_path` to `new_path`.
pub fn relocate_offsets(offsets: &mut FileOffsets, old_path: &Path, new_path: &Path) {
    // A pattern or a rotated file matches only an ancestor of the path.
    let relocate = |path: &Path| -> Option<PathBuf> {
        let mut bases = old_path.ancestors().zip(new_path.ancestors());
        bases.find_map(|(old_base, new_base)| {
            Some(new_base.components().chain(path.strip_prefix(old_base).ok()?.components()).collect())
        })
    };
    for offset in offsets.values_mut() {
        if let Some(path) = relocate(Path::new(&offset.path)) {
            Arc::make_mut(offset).path = path.into();
        }
    }
}

/// Describes the first of the followed files in `offsets` whose content is neither at its path nor in a rotated file.
pub fn find_missing_content<'a>(
    source: &FileSource,
    offsets: impl Iterator<Item = &'a Arc<FileOffset>>,
    context: &ConnectorContext,
) -> Result<Option<String>> {
    let entries = source.list(context)?;
    let mut search = FileSearch::new(source, context, &entries);
    for offset in offsets {
        let path = Path::new(&offset.path);
        let log_path = search.get_log_path(path);
        let has_content = |candidate: &Path| {
            let mut framer = source.create_framer(candidate, &log_path);
            let input =
                File::open(candidate).and_then(|file| Input::resume(file, offset, &mut framer, source.max_expansion));
            input.is_ok_and(|input| input.is_some())
        };
        let is_found = search.find_inode(&log_path, offset.fingerprint.inode).is_some_and(|path| has_content(&path))
            || search.list_by_prefix(path).iter().any(|entry| has_content(&entry.path))
            || search.list_generations(&log_path).iter().any(|entry| has_content(&entry.path));
        if !is_found {
            return Ok(Some(format!("the first {} lines of {} are gone", offset.position.line, path.display())));
        }
    }
    Ok(None)
}
