//! The set of followed files, and how rotation changes it. Nothing here reads rows.
//!
//! A file is identified by its inode, so a rename changes nothing. When it is deleted or truncated, it is *missing*,
//! and a rotated file that starts with the bytes that were read replaces it. After a restart every file is missing.
//! The newest rotated file of each log stays in the set, so the generations after it are the unread ones.

mod changes;
mod discovery;
mod missing_file;
mod replacement;
mod set;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use self::missing_file::MissingFile;
pub use self::set::{PollPlan, TailSet};
use super::file_set::FileSource;
use super::offsets::{FileOffset, FileSplit, OffsetTracker};
use super::search::FileSearch;

impl<'a> TailSet<'a> {
    pub fn restore(source: &'a FileSource, tracker: &OffsetTracker, search: &mut FileSearch) -> Self {
        let to_missing = |(&number, offset): (&u64, &Arc<FileOffset>)| MissingFile {
            split: FileSplit { number, path: offset.path.clone(), fingerprint: offset.fingerprint },
            log_path: search.get_log_path(Path::new(&offset.path)),
            tail: None,
            attempt_count: 0,
        };
        let missing = tracker.get_offsets().iter().map(to_missing).collect();
        Self { source, tails: BTreeMap::new(), numbers: HashMap::new(), missing, unverified_logs: HashSet::new() }
    }

    /// Applies the renames, deletions, truncations and new files that `search` shows.
    pub fn plan_poll(&mut self, search: &mut FileSearch, tracker: &mut OffsetTracker) -> Result<PollPlan> {
        let mut plan = PollPlan::default();
        self.check_tails(search, tracker, &mut plan)?;
        let mut changed_logs = std::mem::take(&mut self.unverified_logs);
        changed_logs.extend(self.missing.iter().map(|missing| missing.log_path.clone()));
        self.resolve_missing(search, tracker, &mut plan)?;
        self.add_new_files(changed_logs, search, tracker, &mut plan)?;
        plan.unread.sort_unstable();
        plan.is_incomplete |= !plan.blocked_logs.is_empty() || !self.missing.is_empty();
        Ok(plan)
    }
}
