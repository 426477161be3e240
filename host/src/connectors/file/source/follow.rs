//! Follows files as they grow, appear, rotate and are truncated, by polling, which works on every file system.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Result, bail};

use super::file_set::FileSource;
use super::fingerprint::to_timestamp;
use super::offsets::OffsetTracker;
use super::search::FileSearch;
use super::tails::{PollPlan, TailSet};
use crate::connectors::api::context::ConnectorContext;
use crate::connectors::api::splits::SplitEvent;
use crate::record::SourceSplit;

/// The poll interval grows from the minimum to the maximum while no rows arrive.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(20);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// File times come from a coarser clock than `SystemTime::now`.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(1);

struct Follower<'a, 'f> {
    source: &'a FileSource,
    tracker: &'a mut OffsetTracker<'f>,
    files: TailSet<'a>,
    /// The split under which each file was last announced to the source queue, by split number.
    announced_splits: BTreeMap<u64, Arc<SourceSplit>>,
}

pub fn read(source: &FileSource, context: &ConnectorContext, tracker: &mut OffsetTracker) -> Result<()> {
    let entries = source.list(context)?;
    if entries.is_empty() {
        tracing::info!("waiting for {}", source.path.display());
    }
    // This fixes the scan time of an older source offset before its offsets change.
    tracker.get_scan_time();
    let files = TailSet::restore(source, tracker, &mut FileSearch::new(source, context, &entries));
    let mut follower = Follower { source, tracker, files, announced_splits: BTreeMap::new() };
    loop {
        let (poll_start, poll_time) = (Instant::now(), SystemTime::now());
        let entries = source.list(context)?;
        if let Some(entry) = entries.iter().find(|entry| !entry.metadata.is_file()) {
            bail!("{} is not a regular file, so it needs no `follow`", entry.path.display());
        }
        let mut search_duration = poll_start.elapsed();
        let plan = follower.files.plan_poll(&mut FileSearch::new(source, context, &entries), follower.tracker)?;
        let is_idle = plan.unread.is_empty() && !plan.is_incomplete;
        if is_idle {
            search_duration = poll_start.elapsed();
        }
        let is_complete = follower.execute_plan(plan)?;
        if is_complete {
            follower.tracker.advance_scan_time(to_timestamp(poll_time - CLOCK_TOLERANCE));
        }
        follower.tracker.flush(source.create_split(&source.path))?;
        if is_complete {
            follower.tracker.source_queue.mark_caught_up();
        }
        let idle_duration = if is_complete { follower.tracker.last_delivery.elapsed() } else { Duration::ZERO };
        // With very many files, searching takes at most a tenth of the time.
        let interval = (idle_duration / 10).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL).max(search_duration * 10);
        let delay = if interval == MAX_POLL_INTERVAL {
            get_idle_delay()
        } else {
            interval.saturating_sub(poll_start.elapsed())
        };
        follower.tracker.source_queue.sleep_unless_stopping(delay)?;
    }
}

/// Idle sources all poll at the same instant, because waking a processor costs more than a poll.
fn get_idle_delay() -> Duration {
    let elapsed_nanos = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() % MAX_POLL_INTERVAL.as_nanos();
    MAX_POLL_INTERVAL - Duration::from_nanos(elapsed_nanos as u64)
}

impl Follower<'_, '_> {
    /// Pushes the rows of one poll. False if some file must wait for a later poll.
    fn execute_plan(&mut self, plan: PollPlan) -> Result<bool> {
        let source_queue = self.tracker.source_queue;
        let backlog_names =
            if source_queue.tracks_splits() { self.announce_backlogs(&plan.unread) } else { HashSet::new() };
        for (number, tail) in plan.removed {
            if let Some(mut tail) = tail {
                self.announced_splits.extend(source_queue.tracks_splits().then(|| (number, tail.get_split().clone())));
                tail.flush_partial_record(self.tracker)?;
            }
            self.tracker.set(number, None);
        }
        if source_queue.tracks_splits() {
            self.finish_stale_splits(&backlog_names);
        }
        for number in plan.unterminated {
            if let Some(tail) = self.files.tails.get_mut(&number) {
                tail.flush_partial_record(self.tracker)?;
                if source_queue.tracks_splits() {
                    source_queue.announce_split(SplitEvent::Finished(tail.get_split().clone()));
                }
            }
        }
        let mut is_complete = !plan.is_incomplete;
        for number in plan.unread {
            let Some(tail) = self.files.tails.get_mut(&number) else { continue };
            is_complete &= tail.read_appended(self.source, self.tracker)?;
            if source_queue.tracks_splits() {
                let split = tail.get_split().clone();
                if tail.is_rotated() {
                    self.announced_splits.remove(&number);
                    source_queue.announce_split(SplitEvent::Finished(split));
                } else {
                    self.announced_splits.insert(number, split.clone());
                    source_queue.announce_split(SplitEvent::CaughtUp(split));
                }
            }
        }
        Ok(is_complete)
    }

    /// Returns the names of the announced splits.
    fn announce_backlogs(&self, unread: &[u64]) -> HashSet<String> {
        let mut names = HashSet::new();
        for (number, tail) in unread.iter().filter_map(|number| self.files.tails.get_key_value(number)) {
            let is_announced =
                self.announced_splits.get(number).is_some_and(|split| split.name == tail.get_split().name);
            if (unread.len() > 1 || !is_announced)
                && let Some(sample) = tail.read_sample(self.source)
            {
                names.insert(sample.split.name.clone());
                self.tracker.source_queue.announce_split(SplitEvent::Backlog { sample });
            }
        }
        names
    }

    /// Finishes the splits of renamed and removed files, unless another file has a backlog under the same name.
    fn finish_stale_splits(&mut self, backlog_names: &HashSet<String>) {
        let (tails, source_queue) = (&self.files.tails, self.tracker.source_queue);
        self.announced_splits.retain(|number, split| {
            let is_current = tails.get(number).is_some_and(|tail| tail.get_split().name == split.name);
            if !is_current && !backlog_names.contains(&split.name) {
                source_queue.announce_split(SplitEvent::Finished(split.clone()));
            }
            is_current
        });
    }
}
