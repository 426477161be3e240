//! Checks each followed file for new bytes, a rename, a truncation or a deletion, and retires idle rotated files.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

use super::missing_file::MissingFile;
use super::set::{PollPlan, TailSet};
use crate::connectors::file::source::file_set::{FileSource, describe_read_failure};
use crate::connectors::file::source::fingerprint::{FileFingerprint, get_inode};
use crate::connectors::file::source::offsets::OffsetTracker;
use crate::connectors::file::source::rotation::RotatedName;
use crate::connectors::file::source::search::FileSearch;
use crate::connectors::file::source::tail::Tail;

/// How long a rotated file must be unchanged before its writer is assumed to have closed it.
const ROTATION_TIMEOUT: Duration = Duration::from_secs(5);

impl TailSet<'_> {
    pub(super) fn check_tails(
        &mut self,
        search: &mut FileSearch,
        tracker: &mut OffsetTracker,
        plan: &mut PollPlan,
    ) -> Result<()> {
        let (mut missing_numbers, mut idle_numbers) = (Vec::new(), Vec::new());
        for (&number, tail) in &mut self.tails {
            let Some(metadata) = locate_tail(self.source, tail, search, tracker) else {
                missing_numbers.push(number);
                continue;
            };
            let (fingerprint, is_deleted) = (FileFingerprint::from(&metadata), metadata.nlink() == 0);
            if !tail.is_behind(&fingerprint) {
                let is_removable = tail.has_partial_record() || search.get_matched(fingerprint.inode).is_none();
                if is_deleted {
                    missing_numbers.push(number);
                } else if is_removable && tail.last_change.elapsed() >= ROTATION_TIMEOUT {
                    idle_numbers.push(number);
                }
                continue;
            }
            let is_intact = tail.open_file().map(|file| tail.is_intact(&file)).transpose();
            if is_intact.with_context(|| describe_read_failure(&tail.path))? != Some(true) {
                missing_numbers.push(number);
                continue;
            }
            plan.unread.push(number);
            if is_deleted {
                plan.blocked_logs.insert(tail.log_path.clone());
            }
        }
        for number in missing_numbers {
            let tail = self.remove_tail(number);
            let (split, log_path) = (tail.split.clone(), tail.log_path.clone());
            self.missing.push(MissingFile { split, log_path, tail: Some(tail), attempt_count: 0 });
        }
        self.retire_idle_tails(&idle_numbers, search, plan);
        Ok(())
    }

    fn retire_idle_tails(&mut self, idle_numbers: &[u64], search: &FileSearch, plan: &mut PollPlan) {
        if idle_numbers.is_empty() {
            return;
        }
        let mut numbers_by_log = HashMap::<_, Vec<_>>::new();
        self.tails.iter().for_each(|(&number, tail)| numbers_by_log.entry(&tail.log_path).or_default().push(number));
        let mut retired_numbers = Vec::new();
        for &number in idle_numbers {
            let tail = &self.tails[&number];
            let (generations, name) = (&numbers_by_log[&tail.log_path], RotatedName::parse(&tail.path));
            let is_matched = search.get_matched(tail.split.fingerprint.inode).is_some();
            let is_generation = name.is_some() && tail.path.exists();
            if !is_matched && (!is_generation || (generations[0] == number && generations.len() > 2)) {
                retired_numbers.push(number);
            } else if tail.has_partial_record()
                && generations.last().is_some_and(|last| *last != number && self.tails[last].path == tail.log_path)
                && name.is_some_and(|name| !is_matched || !name.is_infix)
            {
                plan.unterminated.push(number);
            }
        }
        plan.removed.extend(retired_numbers.into_iter().map(|number| (number, Some(self.remove_tail(number)))));
    }
}

/// Updates the paths of a renamed file, and returns its metadata. `None` if it is neither found nor held open.
fn locate_tail(
    source: &FileSource,
    tail: &mut Tail,
    search: &mut FileSearch,
    tracker: &mut OffsetTracker,
) -> Option<Metadata> {
    let inode = tail.split.fingerprint.inode;
    if let Some(entry) = search.get_matched(inode) {
        if tail.path.as_os_str() != entry.path {
            tail.set_path(source, &entry.path);
            tail.split.path = entry.path.clone().into();
            tracker.relocate(&tail.split);
        }
        return Some(entry.metadata.clone());
    }
    let stat_path = |path: &Path| fs::metadata(path).ok().filter(|metadata| get_inode(metadata) == inode);
    stat_path(&tail.path).or_else(|| {
        if let Some(path) = search.find_inode(&tail.log_path, inode) {
            tail.set_path(source, &path);
        }
        tail.open_file()?.metadata().ok()
    })
}
