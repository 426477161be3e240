//! How far event time has advanced in one source: the newest trusted time, held back by its slowest split.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::status::{MAX_LISTED_SPLITS, SplitProgress, SplitState};
use crate::record::{Micros, SourceSplit};

/// The times of one sequence of records.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct TimeTracker {
    pub newest: Option<Micros>,
    /// A time that counts only if the next record agrees: the very first, or one past `max_jump`.
    pub unconfirmed: Option<Micros>,
    /// The last record's, which resolves a local time that occurs twice.
    pub previous: Option<Micros>,
}

impl TimeTracker {
    /// Returns a time that turned out to be an outlier.
    #[inline]
    fn observe(&mut self, time: Micros, max_jump: Micros) -> Option<Micros> {
        let is_jump = |to: Micros, from: Micros| to.saturating_sub(from) > max_jump;
        let mut outlier = None;
        match self.unconfirmed.take() {
            Some(unconfirmed) if is_jump(unconfirmed, time) => outlier = Some(unconfirmed),
            confirmed => self.newest = self.newest.max(confirmed),
        }
        match self.newest {
            Some(newest) if !is_jump(time, newest) => self.newest = Some(newest.max(time)),
            _ => self.unconfirmed = Some(time),
        }
        self.previous = Some(time);
        outlier
    }
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum SplitStatus {
    /// The source has restarted, and has not announced it since.
    #[default]
    Unannounced,
    Reading,
    CaughtUp,
    Idle,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Split {
    tracker: TimeTracker,
    /// Where it holds the watermark until it has a trusted time.
    first_time: Option<Micros>,
    /// It is a file, which another may succeed. A partition or a connection has no successor.
    is_file: bool,
    status: SplitStatus,
    /// The wall-clock time of its last record.
    #[serde(skip)]
    last_active: Option<Micros>,
}

impl Split {
    pub fn from_tracker(tracker: TimeTracker) -> Self {
        Self { tracker, ..Self::default() }
    }

    #[inline]
    fn get_hold(&self) -> Micros {
        self.tracker.newest.or(self.first_time).unwrap_or(Micros::MIN)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct StoredProgress {
    pub all_records: TimeTracker,
    pub latest_file_start: Option<Micros>,
    pub splits: BTreeMap<String, Split>,
}

/// The split whose records are being observed. It is out of the indexes meanwhile, which keeps each record cheap.
struct ActiveSplit {
    source_split: Arc<SourceSplit>,
    split: Option<Split>,
    other_splits_hold: Micros,
}

#[derive(Default)]
pub struct SourceProgress {
    all_records: TimeTracker,
    splits: foldhash::HashMap<Arc<str>, Split>,
    reading_holds: BTreeSet<(Micros, Arc<str>)>,
    caught_up_holds: BTreeSet<(Micros, Arc<str>)>,
    /// A file that has caught up before this time has a successor, so it holds nothing.
    latest_file_start: Option<Micros>,
    active: Option<ActiveSplit>,
    last_active: Option<Micros>,
}

impl SourceProgress {
    pub fn restore(StoredProgress { all_records, latest_file_start, splits }: StoredProgress) -> Self {
        let mut progress = Self { all_records, latest_file_start, ..Self::default() };
        splits.into_iter().for_each(|(name, split)| progress.insert_split(&name, split));
        progress
    }

    /// Restored splits hold the watermark until this call, because records from before the restart may be in a backlog.
    pub fn mark_all_unannounced(&mut self) {
        self.deactivate();
        self.splits.values_mut().for_each(|split| split.status = SplitStatus::Unannounced);
        self.reading_holds.clear();
        self.caught_up_holds.clear();
        self.last_active = None;
    }

    pub fn create_stored(&mut self) -> StoredProgress {
        self.deactivate();
        // Announcements precede records, so a split that is still unannounced after some has gone.
        let may_be_announced = self.last_active.is_none();
        let has_times =
            |split: &Split| split.tracker.previous.or(split.tracker.newest).or(split.tracker.unconfirmed).is_some();
        let splits = self
            .splits
            .iter()
            .filter(|(_, split)| split.status != SplitStatus::Unannounced || (may_be_announced && has_times(split)));
        StoredProgress {
            all_records: self.all_records,
            latest_file_start: self.latest_file_start,
            splits: splits.map(|(name, split)| (name.to_string(), *split)).collect(),
        }
    }

    fn get_index(&mut self, status: SplitStatus) -> Option<&mut BTreeSet<(Micros, Arc<str>)>> {
        match status {
            SplitStatus::Reading => Some(&mut self.reading_holds),
            SplitStatus::CaughtUp => Some(&mut self.caught_up_holds),
            SplitStatus::Unannounced | SplitStatus::Idle => None,
        }
    }

    fn remove_split(&mut self, name: &str) -> Option<Split> {
        let (name, split) = self.splits.remove_entry(name)?;
        self.get_index(split.status).map(|index| index.remove(&(split.get_hold(), name)));
        Some(split)
    }

    fn insert_split(&mut self, name: &str, split: Split) {
        let name: Arc<str> = name.into();
        if split.is_file {
            self.latest_file_start = self.latest_file_start.max(split.first_time);
        }
        self.get_index(split.status).map(|index| index.insert((split.get_hold(), name.clone())));
        self.splits.insert(name, split);
    }

    fn get_indexed_hold(&self) -> Micros {
        let unsucceeded = (self.latest_file_start.unwrap_or(Micros::MIN), Arc::from(""))..;
        let holds = self.reading_holds.first().into_iter().chain(self.caught_up_holds.range(unsucceeded).next());
        holds.map(|(time, _)| *time).min().unwrap_or(Micros::MAX)
    }

    pub fn deactivate(&mut self) {
        if let Some(ActiveSplit { source_split, split: Some(split), .. }) = self.active.take() {
            self.insert_split(&source_split.name, split);
        }
    }

    /// Makes `source_split` the subject of the calls that concern one record.
    #[inline]
    pub fn activate(&mut self, source_split: &Arc<SourceSplit>) {
        if !self.active.as_ref().is_some_and(|active| Arc::ptr_eq(&active.source_split, source_split)) {
            self.deactivate();
            let split = self.remove_split(&source_split.name);
            self.active = Some(ActiveSplit {
                source_split: source_split.clone(),
                split,
                other_splits_hold: self.get_indexed_hold(),
            });
        }
    }

    pub fn get_newest_time(&self) -> Micros {
        self.all_records.newest.unwrap_or(Micros::MIN)
    }

    /// Also returns the count of all announced splits.
    pub fn list_slowest_splits(&self) -> (Vec<SplitProgress>, usize) {
        let active = self.active.iter().filter_map(|active| Some((&*active.source_split.name, active.split.as_ref()?)));
        let get_state = |split: &Split| match split.status {
            SplitStatus::Unannounced => None,
            SplitStatus::Idle => Some(SplitState::Idle),
            SplitStatus::CaughtUp if Some(split.get_hold()) < self.latest_file_start => Some(SplitState::Superseded),
            SplitStatus::Reading | SplitStatus::CaughtUp => Some(SplitState::Active),
        };
        let all = self.splits.iter().map(|(name, split)| (&**name, split)).chain(active);
        let mut splits: Vec<_> = all.filter_map(|(name, split)| Some((name, split, get_state(split)?))).collect();
        let split_count = splits.len();
        let get_rank = |&(name, split, state): &(_, &Split, _)| (state != SplitState::Active, split.get_hold(), name);
        if split_count > MAX_LISTED_SPLITS {
            splits.select_nth_unstable_by_key(MAX_LISTED_SPLITS, get_rank);
            splits.truncate(MAX_LISTED_SPLITS);
        }
        splits.sort_unstable_by_key(get_rank);
        let listed_splits = splits.into_iter().map(|(name, split, state)| SplitProgress {
            name: name.to_owned(),
            time: split.get_hold(),
            state,
            has_records: split.tracker.previous.is_some(),
            last_record_at: split.last_active,
        });
        (listed_splits.collect(), split_count)
    }

    pub fn get_previous_time(&self) -> Option<Micros> {
        match self.active.as_ref().and_then(|active| active.split.as_ref()) {
            Some(split) => split.tracker.previous.or(self.all_records.previous),
            None => self.all_records.previous,
        }
    }

    /// Records the next time of the active split. Returns an earlier time that turned out to be an outlier.
    #[inline]
    pub fn observe(&mut self, time: Micros, max_jump: Micros, now: Micros) -> Option<Micros> {
        self.last_active = Some(now);
        let split = self.active.as_mut().and_then(|active| active.split.as_mut());
        observe_in(&mut self.all_records, split, time, max_jump, now)
    }

    /// A shortcut for [`Self::observe`], directly after it has been called on the same split. It observes the leading
    /// `times` that change neither a trusted nor an unconfirmed time, and returns their count.
    #[inline]
    pub fn observe_covered_times(&mut self, times: impl Iterator<Item = Micros>) -> usize {
        let get_limit = |tracker: &TimeTracker| tracker.newest.filter(|_| tracker.unconfirmed.is_none());
        let split = self.active.as_mut().and_then(|active| active.split.as_mut());
        let split_limit = split.as_ref().map_or(Some(Micros::MAX), |split| get_limit(&split.tracker));
        let Some(limit) = get_limit(&self.all_records).min(split_limit) else { return 0 };
        let covered_times = times.take_while(|&time| time <= limit);
        let (count, last_time) = covered_times.fold((0, 0), |(count, _), time| (count + 1, time));
        if count > 0 {
            self.all_records.previous = Some(last_time);
            split.into_iter().for_each(|split| split.tracker.previous = Some(last_time));
        }
        count
    }

    /// What [`Self::get_time`] will be once `time` has been observed.
    pub fn peek_time(&self, time: Micros, max_jump: Micros) -> Micros {
        let Some(active) = &self.active else { return self.get_time() };
        let (mut all_records, mut split) = (self.all_records, active.split);
        observe_in(&mut all_records, split.as_mut(), time, max_jump, 0);
        combine_times(&all_records, split.as_ref(), active.other_splits_hold)
    }

    #[inline]
    pub fn get_time(&self) -> Micros {
        match &self.active {
            Some(active) => combine_times(&self.all_records, active.split.as_ref(), active.other_splits_hold),
            None => combine_times(&self.all_records, None, self.get_indexed_hold()),
        }
    }

    /// `first_time` is the earliest time in a sample of the split's unread records.
    pub fn mark_reading(&mut self, name: &str, is_file: bool, first_time: Option<Micros>) {
        self.deactivate();
        let mut split = self.remove_split(name).unwrap_or_default();
        if split.tracker.previous.or(split.tracker.newest).is_none() {
            split.first_time = first_time;
        }
        self.insert_split(name, Split { status: SplitStatus::Reading, is_file: split.is_file || is_file, ..split });
    }

    pub fn mark_caught_up(&mut self, name: &str) {
        self.change_status(name, SplitStatus::CaughtUp);
    }

    pub fn mark_idle(&mut self, name: &str) {
        self.change_status(name, SplitStatus::Idle);
    }

    fn change_status(&mut self, name: &str, status: SplitStatus) {
        self.deactivate();
        if let Some(split) = self.remove_split(name) {
            let is_idle = split.status == SplitStatus::Idle;
            self.insert_split(name, Split { status: if is_idle { SplitStatus::Idle } else { status }, ..split });
        }
    }

    pub fn finish_split(&mut self, name: &str) {
        self.deactivate();
        self.remove_split(name);
    }

    pub fn finish_all_splits(&mut self) {
        self.deactivate();
        self.splits.clear();
        self.reading_holds.clear();
        self.caught_up_holds.clear();
    }

    /// For a source with nothing to read: marks the splits that have had no record for `timeout` as idle. If the whole
    /// source has had none, returns its newest time advanced by the wall clock.
    pub fn check_idleness(&mut self, timeout: Micros, now: Micros, started_at: Micros) -> Option<Micros> {
        self.deactivate();
        let holding = self.reading_holds.iter().chain(&self.caught_up_holds).map(|(_, name)| name);
        let is_silent = |name: &&Arc<str>| now - self.splits[*name].last_active.unwrap_or(started_at) >= timeout;
        holding.filter(is_silent).cloned().collect::<Vec<_>>().iter().for_each(|name| self.mark_idle(name));
        let silence = now - self.last_active.unwrap_or(started_at);
        let newest = self.all_records.newest.or(self.all_records.unconfirmed);
        (silence >= timeout).then(|| newest.map_or(Micros::MIN, |newest| newest.saturating_add(silence)))
    }
}

#[inline]
fn observe_in(
    all_records: &mut TimeTracker,
    split: Option<&mut Split>,
    time: Micros,
    max_jump: Micros,
    now: Micros,
) -> Option<Micros> {
    let outlier = all_records.observe(time, max_jump);
    let Some(split) = split else { return outlier };
    if split.status != SplitStatus::Unannounced {
        split.status = SplitStatus::Reading;
    }
    if split.is_file {
        split.first_time.get_or_insert(time);
    }
    split.last_active = Some(now);
    // Splits that are far apart look like outliers to `all_records`, so the split decides.
    let outlier = split.tracker.observe(time, max_jump);
    all_records.newest = all_records.newest.max(split.tracker.newest);
    outlier
}

/// A split can only hold time back, so an outlier in a sample never advances it.
#[inline]
fn combine_times(all_records: &TimeTracker, split: Option<&Split>, other_splits_hold: Micros) -> Micros {
    let split = split.filter(|split| matches!(split.status, SplitStatus::Reading | SplitStatus::CaughtUp));
    all_records.newest.unwrap_or(Micros::MIN).min(other_splits_hold).min(split.map_or(Micros::MAX, Split::get_hold))
}
