//! Finds the file that holds the content of a missing file: the same inode renamed, or a copy.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;

use super::missing_file::MissingFile;
use super::set::{PollPlan, TailSet};
use crate::connectors::file::source::copies;
use crate::connectors::file::source::offsets::{FileOffset, OffsetTracker};
use crate::connectors::file::source::rotation::{Entry, RotatedName};
use crate::connectors::file::source::search::FileSearch;

/// A search can miss a file that is being renamed, so it is repeated at the next polls.
const MAX_SEARCH_ATTEMPTS: u32 = 3;

impl TailSet<'_> {
    pub(super) fn resolve_missing(
        &mut self,
        search: &mut FileSearch,
        tracker: &mut OffsetTracker,
        plan: &mut PollPlan,
    ) -> Result<()> {
        // Files that were only renamed go first, so that none of them is taken as the replacement of another.
        let mut unresolved = Vec::new();
        for missing in std::mem::take(&mut self.missing) {
            let offset = tracker.get_offsets().get(&missing.split.number).cloned();
            let path = search.find_inode(&missing.log_path, missing.split.fingerprint.inode);
            let is_free = !self.numbers.contains_key(&missing.split.fingerprint.inode);
            let tail = match (path, offset) {
                (Some(path), Some(offset)) if is_free => {
                    self.open_tail(missing.split.number, &path, &missing.log_path, Some(&offset), search)?
                }
                _ => None,
            };
            match tail {
                Some(tail) => self.insert_tail(tail, tracker, plan),
                None => unresolved.push(missing),
            }
        }
        for mut missing in unresolved {
            missing.attempt_count += 1;
            let candidates = self.list_replacement_candidates(&missing, search);
            let offset = tracker.get_offsets().get(&missing.split.number).cloned();
            // A candidate that cannot be read is not the replacement.
            let open_candidate = |path: &Path, offset: &FileOffset| {
                self.open_tail(missing.split.number, path, &missing.log_path, Some(offset), search).ok()?
            };
            // An older log can start with the same lines.
            let mut recent =
                candidates.iter().filter(|entry| entry.metadata.mtime() >= missing.split.fingerprint.modified.0);
            if let Some(tail) =
                offset.as_ref().and_then(|offset| recent.find_map(|entry| open_candidate(&entry.path, offset)))
            {
                self.insert_tail(tail, tracker, plan);
            } else if missing.attempt_count < MAX_SEARCH_ATTEMPTS {
                plan.blocked_logs.extend(missing.log_path.exists().then(|| missing.log_path.clone()));
                self.missing.push(missing);
            } else if offset.is_some()
                && let Some(entry) = candidates.iter().rev().find(|entry| missing.is_partial_copy(entry))
                && let Ok(Some(end_offset)) = copies::find_end_offset(self.source, &entry.path, &missing.split)
                && let Some(tail) = open_candidate(&entry.path, &end_offset)
            {
                missing.log_loss();
                tracker.set(missing.split.number, Some(end_offset.into()));
                self.insert_tail(tail, tracker, plan);
            } else {
                // With no complete record there is no offset, and a copy is read from its start.
                let has_copy = offset.is_none() && candidates.iter().any(|entry| missing.has_same_head(entry));
                if !has_copy {
                    missing.log_loss();
                }
                plan.removed.push((missing.split.number, missing.tail.filter(|_| !has_copy)));
            }
        }
        Ok(())
    }

    /// The files that may hold the content of `missing`, most likely first.
    fn list_replacement_candidates(&self, missing: &MissingFile, search: &mut FileSearch) -> Vec<Entry> {
        let (path, log_path) = (Path::new(&missing.split.path), &missing.log_path);
        // `part-0001` and `day-20240531.csv` are not generations of a log, and there can be very many.
        let has_generations = path == log_path
            || log_path.exists()
            || (log_path.extension().is_some() && RotatedName::parse(path).is_none_or(|name| !name.is_infix));
        let mut candidates = if has_generations { search.list_generations(log_path).to_vec() } else { Vec::new() };
        candidates.extend(search.list_by_prefix(path));
        candidates.retain(|entry| !self.is_followed(&entry.metadata) && !copies::is_copy(entry, None, Path::exists));
        candidates
    }
}
