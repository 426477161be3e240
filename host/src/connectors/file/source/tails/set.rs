//! The followed files, indexed by split number and by inode.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::missing_file::MissingFile;
use crate::connectors::file::source::file_set::{FileSource, describe_read_failure};
use crate::connectors::file::source::fingerprint::{Inode, get_inode};
use crate::connectors::file::source::offsets::{FileOffset, OffsetTracker};
use crate::connectors::file::source::search::FileSearch;
use crate::connectors::file::source::tail::{Tail, TailTarget};

const MAX_OPEN_FILES: usize = 128;

pub struct TailSet<'a> {
    pub(super) source: &'a FileSource,
    /// By split number, which is the reading order.
    pub tails: BTreeMap<u64, Tail>,
    pub(super) numbers: HashMap<Inode, u64>,
    pub(super) missing: Vec<MissingFile>,
    /// The logs that gained a file at the last poll. A rotation during that search may have hidden another.
    pub(super) unverified_logs: HashSet<PathBuf>,
}

/// What one poll has to do.
#[derive(Default)]
pub struct PollPlan {
    /// The split numbers of the files that may have unread rows, ascending.
    pub unread: Vec<u64>,
    /// The rotated files whose last line will get no newline.
    pub unterminated: Vec<u64>,
    /// The files that are no longer followed, with their tails if they had any.
    pub removed: Vec<(u64, Option<Tail>)>,
    /// Some file must wait for a later poll.
    pub is_incomplete: bool,
    /// The logs whose new files must wait, because they may be copies of a file that is deleted or missing.
    pub(super) blocked_logs: HashSet<PathBuf>,
}

impl TailSet<'_> {
    pub(super) fn is_followed(&self, metadata: &Metadata) -> bool {
        self.numbers.contains_key(&get_inode(metadata))
    }

    /// `None` if the file is gone, or does not start with the bytes before `offset`.
    pub(super) fn open_tail(
        &self,
        number: u64,
        path: &Path,
        log_path: &Path,
        offset: Option<&FileOffset>,
        search: &FileSearch,
    ) -> Result<Option<Tail>> {
        let matched = fs::metadata(path).ok().and_then(|metadata| search.get_matched(get_inode(&metadata)));
        let path = matched.map_or(path, |entry| &entry.path);
        match Tail::open(self.source, &TailTarget { number, path, log_path, is_matched: matched.is_some() }, offset) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            opened => {
                let tail = opened.with_context(|| describe_read_failure(path))?;
                Ok(tail.filter(|tail| !self.numbers.contains_key(&tail.split.fingerprint.inode)))
            }
        }
    }

    pub(super) fn insert_tail(&mut self, mut tail: Tail, tracker: &mut OffsetTracker, plan: &mut PollPlan) {
        if self.tails.len() >= MAX_OPEN_FILES {
            tail.file = None;
        }
        let (number, fingerprint) = (tail.split.number, tail.split.fingerprint);
        tracker.relocate(&tail.split);
        plan.unread.extend(tail.is_behind(&fingerprint).then_some(number));
        self.numbers.insert(fingerprint.inode, number);
        self.tails.insert(number, tail);
    }

    pub(super) fn remove_tail(&mut self, number: u64) -> Tail {
        let tail = self.tails.remove(&number).expect("the split number is a key of `tails`");
        self.numbers.remove(&tail.split.fingerprint.inode);
        tail
    }
}
