//! Adds new files to the set, with each log's unread rotated files before its active file.

use std::collections::{HashMap, HashSet};
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;

use super::set::{PollPlan, TailSet};
use crate::connectors::file::source::copies;
use crate::connectors::file::source::fingerprint::{FileFingerprint, get_inode};
use crate::connectors::file::source::offsets::OffsetTracker;
use crate::connectors::file::source::rotation::{Entry, RotatedName, get_uncompressed_path};
use crate::connectors::file::source::search::FileSearch;
use crate::connectors::file::source::tail::Tail;

impl TailSet<'_> {
    pub(super) fn add_new_files(
        &mut self,
        mut changed_logs: HashSet<PathBuf>,
        search: &mut FileSearch,
        tracker: &mut OffsetTracker,
        plan: &mut PollPlan,
    ) -> Result<()> {
        let (mut searched_logs, first_added_index) = (HashSet::new(), plan.unread.len());
        let mut inactive_logs = HashSet::new();
        for entry in search.entries {
            if self.is_followed(&entry.metadata) {
                continue;
            }
            let log_path = search.get_log_path(&entry.path);
            if searched_logs.contains(&log_path) || inactive_logs.contains(&log_path) {
                continue;
            }
            if search.get_active_log(&log_path).is_some() || entry.path == log_path {
                self.add_generations(&log_path, search, tracker, plan)?;
                searched_logs.insert(log_path);
            } else if log_path.extension().is_some()
                && RotatedName::parse(&entry.path).is_some_and(|name| !name.is_infix)
            {
                // The active log is absent between its rename and its creation. `part-0001` is not a generation.
                let generations = search.list_generations(&log_path);
                let is_selected = |entry: &&Entry| {
                    search.get_matched(get_inode(&entry.metadata)).is_some()
                        && search.get_log_path(&entry.path) == log_path
                };
                let entries: Vec<_> = generations.iter().filter(is_selected).collect();
                self.add_files(&log_path, &entries, search, tracker, plan)?;
                inactive_logs.insert(log_path);
            } else {
                self.add_files(&log_path, &[entry], search, tracker, plan)?;
            }
        }
        // These logs may have rotated files and no active file.
        changed_logs.extend(search.entries.is_empty().then(|| self.source.path.clone()));
        let has_rotated_name = |tail: &Tail| RotatedName::parse(&tail.path).is_some_and(|name| !name.is_infix);
        let rotated_tails = self.tails.values().filter(|tail| tail.split.path != tail.path && has_rotated_name(tail));
        changed_logs.extend(rotated_tails.map(|tail| tail.log_path.clone()).filter(|log_path| !log_path.exists()));
        let mut changed_logs: Vec<_> = changed_logs.difference(&searched_logs).cloned().collect();
        changed_logs.sort();
        for log_path in changed_logs {
            if self.source.matches_path(&log_path) {
                self.add_generations(&log_path, search, tracker, plan)?;
                searched_logs.insert(log_path);
            }
        }
        searched_logs.extend(inactive_logs);
        self.undo_stale_additions(first_added_index, &searched_logs, search, plan);
        Ok(())
    }

    /// Removes the files from `plan.unread[first_added_index..]` whose log was rotated between the search and their
    /// opening. That rotation may have hidden an older generation, which must be read first.
    fn undo_stale_additions(
        &mut self,
        first_added_index: usize,
        searched_logs: &HashSet<PathBuf>,
        search: &mut FileSearch,
        plan: &mut PollPlan,
    ) {
        let list_files = |search: &mut FileSearch, log_path: &Path| -> Vec<_> {
            let generations = search.list_generations(log_path);
            generations.iter().map(|entry| (get_inode(&entry.metadata), entry.metadata.len() == 0)).collect()
        };
        let (mut new_search, mut is_stale_by_log) = (search.restart(), HashMap::new());
        for number in plan.unread.split_off(first_added_index) {
            let log_path = self.tails[&number].log_path.clone();
            let is_stale = *is_stale_by_log.entry(log_path.clone()).or_insert_with(|| {
                searched_logs.contains(&log_path)
                    && list_files(search, &log_path) != list_files(&mut new_search, &log_path)
            });
            if is_stale {
                self.remove_tail(number);
                self.unverified_logs.insert(log_path.clone());
                plan.blocked_logs.insert(log_path);
            } else {
                plan.unread.push(number);
            }
        }
    }

    /// Adds the unread rotated files of a log, oldest first, and then its active file.
    fn add_generations(
        &mut self,
        log_path: &Path,
        search: &mut FileSearch,
        tracker: &mut OffsetTracker,
        plan: &mut PollPlan,
    ) -> Result<()> {
        let generations = search.list_generations(log_path);
        let is_infix = |entry: &Entry| RotatedName::parse(&entry.path).is_some_and(|name| name.is_infix);
        let oldest_index = generations.iter().position(|entry| self.is_followed(&entry.metadata));
        let oldest = oldest_index.map(|index| &generations[index]);
        let get_modified = |entry: &Entry| FileFingerprint::from(&entry.metadata).modified;
        let scan_time = tracker.get_scan_time();
        // Other unmatched files were read before `oldest`, or were rotated before the job first started.
        let is_unread = |index: usize, entry: &Entry| match oldest {
            Some(oldest) => {
                Some(index) > oldest_index
                    && (!is_infix(entry) || (is_infix(oldest) && log_path.exists()))
                    && get_modified(entry) >= scan_time.min(get_modified(oldest))
            }
            None => !is_infix(entry) && get_modified(entry) > scan_time,
        };
        // `app-1` is not rotated to `app-2`.
        let is_numbered_log = RotatedName::parse(log_path).is_some() && !log_path.is_symlink();
        let is_other_log = |entry: &Entry| {
            let suffix =
                entry.path.as_os_str().as_encoded_bytes().strip_prefix(log_path.as_os_str().as_encoded_bytes());
            is_numbered_log && !matches!(suffix, Some([b'.' | b'-' | b'_', ..]))
        };
        let mut entries = Vec::new();
        for (index, entry) in generations.iter().enumerate() {
            let is_matched = search.get_matched(get_inode(&entry.metadata)).is_some();
            entries.extend((is_matched || (is_unread(index, entry) && !is_other_log(entry))).then_some(entry));
        }
        entries.extend(search.get_active_log(log_path));
        self.add_files(log_path, &entries, search, tracker, plan)
    }

    /// Adds `entries` in order, up to the first that must wait.
    fn add_files(
        &mut self,
        log_path: &Path,
        entries: &[&Entry],
        search: &mut FileSearch,
        tracker: &mut OffsetTracker,
        plan: &mut PollPlan,
    ) -> Result<()> {
        let active_log = search.get_active_log(log_path).map(|_| log_path);
        let mut skipped_copies = Vec::new();
        for entry in entries {
            let is_read = |path: &Path| {
                let has_entry = |metadata: Metadata| {
                    self.is_followed(&metadata) || search.get_matched(get_inode(&metadata)).is_some()
                };
                fs::metadata(path).is_ok_and(has_entry) || entries.iter().any(|entry| entry.path == path)
            };
            // An empty file does not show yet whether it is compressed.
            if self.is_followed(&entry.metadata) || entry.metadata.len() == 0 {
                continue;
            }
            let is_active = entry.path == log_path;
            if plan.blocked_logs.contains(log_path) {
                break;
            }
            if !is_active && copies::is_copy(entry, active_log, is_read) {
                skipped_copies.push(entry);
                continue;
            }
            let is_ready = !copies::is_being_compressed(entry, SystemTime::now());
            let tail =
                is_ready.then(|| self.open_tail(tracker.allocate_split_number(), &entry.path, log_path, None, search));
            // Once the active log is truncated, a skipped copy has the older lines.
            let are_copies_current =
                !is_active || skipped_copies.iter().all(|copy| copies::is_copy(copy, active_log, is_read));
            match tail.transpose()?.flatten().filter(|tail| tail.split.fingerprint.inode == get_inode(&entry.metadata))
            {
                // A rotation since `check_tails` may have made this file from one that is followed.
                Some(tail) if are_copies_current && self.are_originals_intact(log_path, &entry.path) => {
                    self.unverified_logs.extend(active_log.map(Path::to_owned));
                    self.insert_tail(tail, tracker, plan);
                }
                _ => _ = plan.blocked_logs.insert(log_path.into()),
            }
        }
        Ok(())
    }

    /// Whether the followed files that the file at `path` could be a copy of still have their content.
    fn are_originals_intact(&self, log_path: &Path, path: &Path) -> bool {
        let is_intact = |tail: &Tail| {
            let is_linked = |file: &fs::File| file.metadata().is_ok_and(|metadata| metadata.nlink() > 0);
            tail.open_file().is_some_and(|file| is_linked(&file) && tail.is_intact(&file).unwrap_or(false))
        };
        let uncompressed_path = get_uncompressed_path(path);
        let is_original =
            |tail: &&Tail| tail.path.as_os_str() == log_path || tail.path.as_os_str() == uncompressed_path;
        path == log_path || self.tails.values().filter(is_original).all(is_intact)
    }
}
