//! A source whose records the driver hands over, a few at a time.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use eddy_host::checkpoint::OperatorIdentity;
use eddy_host::connectors::api::context::ConnectorContext;
use eddy_host::connectors::api::source::{Boundedness, InputHistory, Source, SourceProperties};
use eddy_host::connectors::api::source_queue::SourceQueue;
use eddy_host::connectors::api::splits::SplitEvent;
use eddy_host::formats::Format;
use eddy_host::record::{Frame, RawBatch, SourceSplit};

use super::disk::SimulatedDisk;

/// The number of records in a split's `Backlog` sample.
pub const SAMPLE_RECORD_COUNT: usize = 3;

#[derive(Clone, Debug)]
pub struct InputLine {
    pub split_index: usize,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SourceMode {
    /// Bounded and replayable, like files. Without `retains_history`, consumed input has been deleted.
    Bounded { retains_history: bool },
    /// Unbounded and replayable, like a topic. If it announces splits, it reports a lag until it ends.
    Unbounded,
    /// Unbounded and not replayable, like a socket, so the engine logs it. It has one split.
    Logged,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SplitAnnouncement {
    None,
    WithSample,
    WithoutSample,
}

pub struct SimulatedSource {
    name: String,
    mode: SourceMode,
    announcement: SplitAnnouncement,
    state: Mutex<ReaderState>,
}

#[derive(Default)]
struct ReaderState {
    lines: Vec<InputLine>,
    /// `None` once it has ended.
    source_queue: Option<SourceQueue>,
    next_index: usize,
    /// The number of lines before the last append.
    previous_line_count: usize,
    has_reread_input: bool,
}

pub fn format_split_name(split_index: usize) -> String {
    format!("split{split_index}")
}

fn decode_cursor(source_offset: Option<&[u8]>) -> postcard::Result<usize> {
    source_offset.map_or(Ok(0), postcard::from_bytes)
}

impl Source for SimulatedSource {
    fn get_properties(&self) -> SourceProperties {
        let has_backlog = matches!(self.mode, SourceMode::Bounded { .. });
        SourceProperties { is_replayable: self.mode != SourceMode::Logged, has_backlog, ..SourceProperties::default() }
    }

    fn get_boundedness(&self) -> Boundedness {
        if matches!(self.mode, SourceMode::Bounded { .. }) { Boundedness::Bounded } else { Boundedness::Unbounded }
    }

    fn check_history(
        &self,
        _: Option<&[u8]>,
        source_offset: Option<&[u8]>,
        _: &ConnectorContext,
    ) -> anyhow::Result<InputHistory> {
        if self.mode != (SourceMode::Bounded { retains_history: true }) {
            return Ok(InputHistory::Incomplete("consumed input is deleted".to_owned()));
        }
        Ok(InputHistory::Complete {
            has_new_input: decode_cursor(source_offset)? < self.state.lock().unwrap().lines.len(),
        })
    }

    fn identity(&self) -> OperatorIdentity {
        OperatorIdentity::new("simulated_input").with_property("name", &self.name)
    }

    fn start(
        &self,
        source_offset: Option<&[u8]>,
        source_queue: SourceQueue,
        _: &ConnectorContext,
    ) -> anyhow::Result<()> {
        let state = &mut *self.state.lock().unwrap();
        if self.mode != SourceMode::Logged {
            state.next_index = decode_cursor(source_offset)?;
            state.has_reread_input |= state.next_index < state.previous_line_count;
        }
        let unread = || state.lines.iter().enumerate().skip(state.next_index);
        let splits: BTreeSet<_> = unread().map(|(_, line)| line.split_index).collect();
        for split_index in splits.into_iter().filter(|_| self.announcement != SplitAnnouncement::None) {
            let sample_count = if self.announcement == SplitAnnouncement::WithSample { SAMPLE_RECORD_COUNT } else { 0 };
            let lines = unread().filter(|(_, line)| line.split_index == split_index).take(sample_count);
            source_queue.announce_split(SplitEvent::Backlog { sample: self.build_chunk(split_index, lines) });
        }
        // Otherwise it would be caught up between reads, and a finished split would release the watermark at a time
        // that depends on the schedule, which the model cannot predict.
        if self.mode == SourceMode::Unbounded && self.announcement != SplitAnnouncement::None {
            source_queue.set_lag(1);
        }
        state.source_queue = Some(source_queue);
        Ok(())
    }
}

impl SimulatedSource {
    pub fn new(name: &str, mode: SourceMode, announcement: SplitAnnouncement) -> Self {
        Self { name: name.to_owned(), mode, announcement, state: Mutex::default() }
    }

    pub fn append_lines(&self, lines: impl IntoIterator<Item = InputLine>) {
        let state = &mut *self.state.lock().unwrap();
        state.previous_line_count = state.lines.len();
        state.lines.extend(lines);
    }

    /// Whether a run has started before the lines that were appended last.
    pub fn has_reread_input(&self) -> bool {
        self.state.lock().unwrap().has_reread_input
    }

    fn build_chunk<'a>(&self, split_index: usize, lines: impl Iterator<Item = (usize, &'a InputLine)>) -> RawBatch {
        let split =
            SourceSplit { source: self.name.clone(), name: format_split_name(split_index), unit: "line".into() };
        let (mut data, mut rows) = (Vec::new(), Vec::new());
        for (index, line) in lines {
            let start = data.len() as u32;
            data.extend(line.text.bytes());
            rows.push(Frame { span: start..data.len() as u32, number: index as u64 + 1 });
        }
        RawBatch { split: Arc::new(split), format: Format::Json, data, rows, faults: Vec::new(), envelopes: None }
    }

    /// Hands over up to `max_line_count` lines of one split, or ends the source.
    pub fn read_chunk(&self, max_line_count: usize, disk: &SimulatedDisk) {
        let state = &mut *self.state.lock().unwrap();
        let Some(source_queue) = &state.source_queue else { return };
        let first_index = state.next_index;
        let Some(&InputLine { split_index, .. }) = state.lines.get(first_index).filter(|_| !source_queue.is_stopping())
        else {
            source_queue.finish(Ok(()));
            state.source_queue = None;
            return;
        };
        let lines = state.lines.iter().enumerate().skip(first_index).take(max_line_count);
        let raw_batch = self.build_chunk(split_index, lines.take_while(|(_, line)| line.split_index == split_index));
        let split = raw_batch.split.clone();
        state.next_index += raw_batch.rows.len();
        if self.mode == SourceMode::Logged {
            // A sender that gets no response cannot know whether to send again, so the power stays on for this.
            disk.without_failing(|| source_queue.log_and_push(raw_batch).and_then(|()| source_queue.sync_log()))
                .unwrap();
        } else {
            source_queue
                .push(raw_batch, Box::new(move |_, row_count| eddy_host::record::pack(&(first_index + row_count))))
                .unwrap();
        }
        let is_split_finished = state.lines[state.next_index..].iter().all(|line| line.split_index != split_index);
        if is_split_finished && self.announcement != SplitAnnouncement::None {
            source_queue.announce_split(SplitEvent::Finished(split));
        }
    }
}
