//! The watermark of a node that has a `time`.

use std::collections::BTreeMap;

use super::record::Position;
use crate::simulation::graphs::case::{NodeIndex, TimeSettings};

#[derive(Clone, Copy)]
pub struct Watermark {
    pub time: i64,
    pub has_ended: bool,
}

impl Watermark {
    pub const INITIAL: Self = Self { time: i64::MIN, has_ended: false };

    /// The minimum over the inputs that have not ended, or the maximum once all have.
    pub fn combine(inputs: impl Iterator<Item = Self> + Clone) -> Self {
        let minimum = inputs.clone().filter(|input| !input.has_ended).map(|input| input.time).min();
        let time = minimum.or(inputs.map(|input| input.time).max()).unwrap_or(i64::MIN);
        Self { time, has_ended: minimum.is_none() }
    }
}

/// Applies the `max_jump` rule to a sequence of times.
#[derive(Clone, Copy, Default)]
struct TimeTracker {
    trusted: Option<i64>,
    unconfirmed: Option<i64>,
}

impl TimeTracker {
    fn observe(&mut self, time: i64, max_jump: i64) {
        self.trusted = self.trusted.max(self.unconfirmed.take().filter(|unconfirmed| unconfirmed - time <= max_jump));
        match self.trusted {
            Some(trusted) if time - trusted <= max_jump => self.trusted = Some(trusted.max(time)),
            _ => self.unconfirmed = Some(time),
        }
    }
}

#[derive(Clone)]
struct Split {
    tracker: TimeTracker,
    /// Where it holds the watermark until it has a trusted time.
    first_time: Option<i64>,
    has_sample: bool,
}

#[derive(Clone)]
struct SourceProgress {
    all_records: TimeTracker,
    unfinished_splits: BTreeMap<usize, Split>,
    watermark: Watermark,
}

impl SourceProgress {
    fn observe(&mut self, split_index: usize, time: i64, max_jump: i64) {
        self.all_records.observe(time, max_jump);
        if let Some(split) = self.unfinished_splits.get_mut(&split_index) {
            split.first_time = split.first_time.or(split.has_sample.then_some(time));
            split.tracker.observe(time, max_jump);
            self.all_records.trusted = self.all_records.trusted.max(split.tracker.trusted);
        }
        self.update_watermark();
    }

    fn update_watermark(&mut self) {
        let holds = self.unfinished_splits.values().map(|split| split.tracker.trusted.or(split.first_time));
        self.watermark.time = holds.fold(self.all_records.trusted, Option::min).unwrap_or(i64::MIN);
    }
}

pub struct WatermarkGenerator {
    settings: TimeSettings,
    /// By source. If timers upstream emit records, there is one entry, `None`, for all records.
    sources: BTreeMap<Option<NodeIndex>, SourceProgress>,
    /// A record that a control emits counts as one of this source.
    first_source: Option<NodeIndex>,
    pub watermark: Watermark,
}

impl WatermarkGenerator {
    pub fn new(settings: TimeSettings, sources: Vec<Option<NodeIndex>>) -> Self {
        let progress = SourceProgress {
            all_records: TimeTracker::default(),
            unfinished_splits: BTreeMap::new(),
            watermark: Watermark::INITIAL,
        };
        Self {
            settings,
            first_source: sources[0],
            sources: sources.into_iter().map(|source| (source, progress.clone())).collect(),
            watermark: Watermark::INITIAL,
        }
    }

    pub fn begin_run(&mut self) {
        self.sources.values_mut().for_each(|progress| progress.watermark.has_ended = false);
        self.watermark.has_ended = false;
    }

    /// `sample_times` has the times that the split's sample gives at this node, or is `None` with no sample.
    pub fn add_split(&mut self, source: NodeIndex, split_index: usize, sample_times: Option<Vec<i64>>) {
        let Some(progress) = self.sources.get_mut(&Some(source)) else { return };
        let has_sample = sample_times.is_some();
        let first_time = sample_times.into_iter().flatten().take(2).min();
        progress
            .unfinished_splits
            .insert(split_index, Split { tracker: TimeTracker::default(), first_time, has_sample });
    }

    /// It affects the watermark from the source's next record on.
    pub fn finish_split(&mut self, source: NodeIndex, split_index: usize) {
        if let Some(progress) = self.sources.get_mut(&Some(source)) {
            progress.unfinished_splits.remove(&split_index);
        }
    }

    pub fn end_source(&mut self, source: NodeIndex) {
        if let Some(progress) = self.sources.get_mut(&Some(source)) {
            progress.unfinished_splits.clear();
            progress.update_watermark();
            progress.watermark.has_ended = true;
            self.update_watermark();
        }
    }

    pub fn observe(&mut self, position: Option<Position>, time: i64) {
        let source = position.map(|position| position.source);
        let source = if self.sources.contains_key(&source) { source } else { self.first_source };
        let split_index = position.map_or(0, |position| position.split_index);
        self.sources.get_mut(&source).unwrap().observe(split_index, time, self.settings.max_jump);
        self.update_watermark();
    }

    /// Takes the watermark that observing the record at `position` will give.
    pub fn look_ahead(&mut self, position: Position, time: i64) {
        let progress = self.sources.get_mut(&Some(position.source)).unwrap();
        let mut next_progress = progress.clone();
        next_progress.observe(position.split_index, time, self.settings.max_jump);
        progress.watermark = next_progress.watermark;
        self.update_watermark();
    }

    fn update_watermark(&mut self) {
        let combined = Watermark::combine(self.sources.values().map(|progress| progress.watermark));
        let time = self.watermark.time.max(combined.time.saturating_sub(self.settings.out_of_order));
        self.watermark = Watermark { time, ..combined };
    }
}
