//! The bounded queue between a source and its pipeline.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::offset_encoder::OffsetEncoder;
use super::splits::{SplitChange, SplitEvent, SplitQueue};
use super::write_ahead_log::{Backlog, WriteAheadLog};
use crate::panic::catch_panic;
use crate::record::{Batch, MetadataArena, Micros, RawBatch};

/// The capacity is this many batches like the last, within the byte range.
const QUEUED_BATCH_COUNT: usize = 4;
const MIN_CAPACITY_BYTES: usize = 1 << 20;
const MAX_CAPACITY_BYTES: usize = 4 << 20;
const MAX_QUEUED_ROWS: usize = 1 << 15;

/// The queue is closed. The source should return.
#[derive(Debug, thiserror::Error)]
#[error("the job has stopped reading")]
pub struct Closed;

/// A range of a batch's rows.
pub struct RawBatchSlice {
    pub raw_batch: Arc<RawBatch>,
    pub rows: Range<usize>,
    /// The whole batch, if the source is merged with others by time.
    pub decoded: Option<Arc<DecodedBatch>>,
}

/// A batch that was decoded on its source's thread, because the scheduler needs its event times.
#[derive(Default)]
pub struct DecodedBatch {
    /// [`RowMetadata::NO_TIME`](crate::record::RowMetadata::NO_TIME) for a row that will be an error record.
    pub times: Vec<Micros>,
    /// Its rows, with their keys and headers. `None` if they must be decoded again, as when one is an error record.
    pub rows: Option<(Arc<Batch>, Arc<MetadataArena>)>,
}

pub type BatchDecoder = dyn Fn(&Arc<RawBatch>) -> DecodedBatch + Send + Sync;

#[derive(Clone)]
struct QueuedBatch {
    raw_batch: Arc<RawBatch>,
    source_offset: Arc<OffsetEncoder>,
    decoded: Option<Arc<DecodedBatch>>,
    /// The number of batches that the source pushed before it in this run.
    number: u64,
}

impl QueuedBatch {
    fn new(raw_batch: RawBatch, source_offset: OffsetEncoder, decoder: Option<&BatchDecoder>) -> Self {
        let raw_batch = Arc::new(raw_batch);
        Self {
            decoded: decoder.map(|decode| Arc::new(decode(&raw_batch))),
            raw_batch,
            source_offset: Arc::new(source_offset),
            number: 0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InputStatus {
    Ready,
    /// The queue is empty, but the source is still reading its backlog.
    Behind,
    Waiting,
    Ended,
}

#[derive(Clone)]
pub struct SourceQueue(Arc<Shared>);

struct Shared {
    queue: Mutex<QueueState>,
    changed: Condvar,
    write_ahead_log: Option<Mutex<WriteAheadLog>>,
    pipeline_waker: Waker,
}

#[derive(Default)]
struct QueueState {
    batches: VecDeque<QueuedBatch>,
    pushed_batch_count: u64,
    byte_count: usize,
    row_count: usize,
    taken_from_front: usize,
    last_taken: Option<(Arc<RawBatch>, Arc<OffsetEncoder>, usize)>,
    splits: Option<SplitQueue>,
    decoder: Option<Arc<BatchDecoder>>,
    progress: Option<(u64, u64)>,
    lag: Option<u64>,
    is_behind: bool,
    is_stopping: bool,
    is_closed: bool,
    is_finished: bool,
    failure: Option<anyhow::Error>,
    /// Logged batches that come after the first of `batches`, and before the rest.
    backlog: Option<Backlog>,
    /// The backlog could not be read. No later batch may be taken, or the source offset would skip it.
    has_backlog_failed: bool,
}

impl QueueState {
    /// Moves the backlog's next batch to the front.
    fn load_backlog_batch(&mut self) {
        match self.backlog.as_mut().and_then(Iterator::next) {
            Some(Ok((raw_batch, source_offset))) => {
                self.byte_count += raw_batch.data.len();
                self.row_count += raw_batch.rows.len() + 1;
                self.batches.push_front(QueuedBatch::new(raw_batch, source_offset, self.decoder.as_deref()));
            }
            Some(Err(error)) => (self.failure, self.has_backlog_failed) = (Some(error), true),
            None => self.backlog = None,
        }
    }

    fn get_next_batch_number(&self) -> u64 {
        self.batches.front().map_or(self.pushed_batch_count, |queued| queued.number)
    }

    fn peek(&self) -> Option<RawBatchSlice> {
        let QueuedBatch { raw_batch, decoded, .. } = self.batches.front().filter(|_| !self.has_backlog_failed)?;
        Some(RawBatchSlice {
            raw_batch: raw_batch.clone(),
            rows: self.taken_from_front..raw_batch.rows.len(),
            decoded: decoded.clone(),
        })
    }

    fn get_capacity_bytes(&self) -> usize {
        let batch_bytes = self.batches.back().map_or(0, |queued| queued.raw_batch.data.len());
        (QUEUED_BATCH_COUNT * batch_bytes).clamp(MIN_CAPACITY_BYTES, MAX_CAPACITY_BYTES)
    }

    fn is_full(&self) -> bool {
        self.byte_count >= self.get_capacity_bytes() || self.row_count >= MAX_QUEUED_ROWS
    }
}

/// The source's side.
impl SourceQueue {
    /// Runs `read` on its own thread, and finishes the queue with its result.
    pub fn spawn_reader(
        self,
        read: impl FnOnce(&SourceQueue) -> anyhow::Result<()> + Send + 'static,
    ) -> anyhow::Result<()> {
        let span = tracing::Span::current();
        let run = move || self.finish(span.in_scope(|| catch_panic("the source's reader", || read(&self))));
        std::thread::Builder::new().name("source".into()).spawn(run)?;
        Ok(())
    }

    /// Queues a batch, blocking while the queue is full. A batch with no rows only advances the source offset.
    pub fn push(&self, raw_batch: RawBatch, source_offset: OffsetEncoder) -> Result<(), Closed> {
        self.wait_for_capacity()?;
        self.enqueue(raw_batch, source_offset);
        Ok(())
    }

    /// For a source that cannot replay: logs a batch if the job has checkpoints, queues it, and then blocks while the
    /// queue is full. Several threads may call it.
    pub fn log_and_push(&self, raw_batch: RawBatch) -> anyhow::Result<()> {
        self.log_and_enqueue(raw_batch)?;
        Ok(self
            .wait_for_capacity()
            .or_else(|Closed| if self.0.write_ahead_log.is_some() { Ok(()) } else { Err(Closed) })?)
    }

    /// Like [`Self::log_and_push`] with no wait, for a source that rejects input while the queue
    /// [`is_full`](Self::is_full).
    pub fn log_and_enqueue(&self, raw_batch: RawBatch) -> anyhow::Result<()> {
        anyhow::ensure!(!self.0.queue.lock().is_closed, Closed);
        match &self.0.write_ahead_log {
            Some(write_ahead_log) => {
                // Held until the batch is queued, so that the log and the queue have the same order.
                let mut write_ahead_log = write_ahead_log.lock();
                let source_offset = write_ahead_log.append(&raw_batch)?;
                self.enqueue(raw_batch, source_offset);
            }
            None => self.enqueue(raw_batch, Box::new(|_, _| Vec::new())),
        }
        Ok(())
    }

    /// Blocks until every logged batch is durable.
    pub fn sync_log(&self) -> anyhow::Result<()> {
        let file = self.0.write_ahead_log.as_ref().and_then(|write_ahead_log| write_ahead_log.lock().get_active_file());
        Ok(file.map_or(Ok(()), |file| file.sync())?)
    }

    pub fn is_full(&self) -> bool {
        self.0.queue.lock().is_full()
    }

    /// The job is stopping. A source that cannot replay should push the rows that it has buffered, and finish.
    pub fn is_stopping(&self) -> bool {
        self.0.queue.lock().is_stopping
    }

    /// Sleeps for `duration`. Returns early, with an error, if the job stops.
    pub fn sleep_unless_stopping(&self, duration: Duration) -> Result<(), Closed> {
        let mut queue = self.0.queue.lock();
        self.0.changed.wait_while_for(&mut queue, |queue| !queue.is_stopping, duration);
        if queue.is_stopping { Err(Closed) } else { Ok(()) }
    }

    /// Reports that the source's initial backlog has been pushed.
    pub fn mark_caught_up(&self) {
        self.update(|queue| queue.is_behind = false);
    }

    /// For the progress bar: how much of a finite input has been read, in any unit.
    pub fn set_progress(&self, done: u64, total: u64) {
        self.0.queue.lock().progress = Some((done, total));
    }

    /// Sets the number of unread records in the external system.
    pub fn set_lag(&self, record_count: u64) {
        self.0.queue.lock().lag = Some(record_count);
    }

    /// Whether the job assigns event time to this source's records. If not, [`Self::announce_split`] has no effect.
    pub fn tracks_splits(&self) -> bool {
        self.0.queue.lock().splits.is_some()
    }

    /// Queues `event` after the batches that have been pushed so far.
    pub fn announce_split(&self, event: SplitEvent) {
        let queue = &mut *self.0.queue.lock();
        if queue.splits.as_mut().is_some_and(|splits| splits.push(event, queue.pushed_batch_count)) {
            self.0.pipeline_waker.wake_by_ref();
        }
    }

    /// Marks the end of the input. An error fails the job, after the queued rows are processed.
    pub fn finish(&self, result: anyhow::Result<()>) {
        self.update(|queue| {
            queue.is_finished = true;
            queue.failure = queue.failure.take().or(result.err().filter(|error| !error.is::<Closed>()));
        });
    }

    fn wait_for_capacity(&self) -> Result<(), Closed> {
        let mut queue = self.0.queue.lock();
        self.0.changed.wait_while(&mut queue, |queue| queue.is_full() && !queue.is_closed);
        if queue.is_closed { Err(Closed) } else { Ok(()) }
    }

    fn enqueue(&self, raw_batch: RawBatch, source_offset: OffsetEncoder) {
        let decoder = self.0.queue.lock().decoder.clone();
        let queued = QueuedBatch::new(raw_batch, source_offset, decoder.as_deref());
        self.update(|queue| {
            let raw_batch = &queued.raw_batch;
            queue.byte_count += raw_batch.data.len();
            queue.row_count += raw_batch.rows.len() + 1;
            queue
                .splits
                .iter_mut()
                .filter(|_| !raw_batch.rows.is_empty())
                .for_each(|splits| splits.record_rows(&raw_batch.split));
            queue.batches.push_back(QueuedBatch { number: queue.pushed_batch_count, ..queued });
            queue.pushed_batch_count += 1;
        });
    }

    fn update(&self, change: impl FnOnce(&mut QueueState)) {
        change(&mut self.0.queue.lock());
        self.0.pipeline_waker.wake_by_ref();
    }
}

/// The pipeline's side.
impl SourceQueue {
    pub fn new(has_backlog: bool, write_ahead_log: Option<WriteAheadLog>, pipeline_waker: Waker) -> Self {
        let queue = Mutex::new(QueueState { is_behind: has_backlog, ..QueueState::default() });
        Self(Arc::new(Shared {
            queue,
            changed: Condvar::new(),
            write_ahead_log: write_ahead_log.map(Mutex::new),
            pipeline_waker,
        }))
    }

    /// Call it before the source starts. A split goes idle once it has been caught up for `idle_timeout`.
    pub fn track_splits(&self, idle_timeout: Option<Duration>) {
        self.0.queue.lock().splits = Some(SplitQueue::new(idle_timeout));
    }

    /// Call it before the source starts. `decoder` then runs on the source's thread.
    pub fn set_decoder(&self, decoder: Arc<BatchDecoder>) {
        self.0.queue.lock().decoder = Some(decoder);
    }

    /// Queues the logged batches after `source_offset`. Call it before the source starts.
    pub fn recover_log(&self, source_offset: Option<&[u8]>) -> anyhow::Result<()> {
        let Some(write_ahead_log) = &self.0.write_ahead_log else { return Ok(()) };
        let backlog = write_ahead_log.lock().recover(source_offset)?;
        self.update(|queue| {
            queue.backlog = Some(backlog);
            queue.load_backlog_batch();
        });
        Ok(())
    }

    pub fn get_status(&self) -> InputStatus {
        let queue = self.0.queue.lock();
        match () {
            () if queue.has_backlog_failed => InputStatus::Ended,
            () if !queue.batches.is_empty() => InputStatus::Ready,
            () if queue.is_finished => InputStatus::Ended,
            () if queue.is_behind => InputStatus::Behind,
            () => InputStatus::Waiting,
        }
    }

    pub fn has_split_change(&self) -> bool {
        let queue = self.0.queue.lock();
        queue.splits.as_ref().is_some_and(|splits| splits.has_change(queue.get_next_batch_number()))
    }

    /// Takes the changes that precede the next row.
    pub fn take_split_changes(&self) -> Vec<SplitChange> {
        let mut queue = self.0.queue.lock();
        let next_batch_number = queue.get_next_batch_number();
        queue.splits.as_mut().map(|splits| splits.take_changes(next_batch_number)).unwrap_or_default()
    }

    /// Returns the largest slice that [`Self::take`] could return.
    pub fn peek(&self) -> Option<RawBatchSlice> {
        self.0.queue.lock().peek()
    }

    /// Takes up to `max_rows` consecutive rows.
    pub fn take(&self, max_rows: usize) -> Option<RawBatchSlice> {
        let mut queue = self.0.queue.lock();
        let RawBatchSlice { raw_batch, rows, decoded } = queue.peek()?;
        let source_offset = queue.batches.front()?.source_offset.clone();
        let end = rows.end.min(rows.start.saturating_add(max_rows));
        queue.taken_from_front = end;
        if end == raw_batch.rows.len() {
            queue.batches.pop_front();
            queue.taken_from_front = 0;
            queue.byte_count -= raw_batch.data.len();
            queue.row_count -= raw_batch.rows.len() + 1;
            queue.load_backlog_batch();
            // Waking the reader for several batches at once saves context switches.
            if queue.byte_count <= queue.get_capacity_bytes() / 8 * 5 && queue.row_count <= MAX_QUEUED_ROWS / 2 {
                self.0.changed.notify_all();
            }
        }
        queue.last_taken = Some((raw_batch.clone(), source_offset, end));
        Some(RawBatchSlice { raw_batch, rows: rows.start..end, decoded })
    }

    /// The source offset after the last row that was taken. `None` if none was.
    pub fn get_source_offset(&self) -> Option<Vec<u8>> {
        self.0.queue.lock().last_taken.as_ref().map(|(raw_batch, source_offset, rows)| source_offset(raw_batch, *rows))
    }

    /// Deletes the log files before `source_offset`, which a durable checkpoint holds.
    pub fn trim_log(&self, source_offset: &[u8]) -> anyhow::Result<()> {
        self.0.write_ahead_log.as_ref().map_or(Ok(()), |write_ahead_log| write_ahead_log.lock().trim(source_offset))
    }

    pub fn has_failure(&self) -> bool {
        self.0.queue.lock().failure.is_some()
    }

    pub fn take_failure(&self) -> Option<anyhow::Error> {
        self.0.queue.lock().failure.take()
    }

    pub fn get_progress(&self) -> Option<(u64, u64)> {
        self.0.queue.lock().progress
    }

    pub fn get_lag(&self) -> Option<u64> {
        self.0.queue.lock().lag
    }

    /// Requests that the source finish.
    pub fn request_stop(&self) {
        self.0.queue.lock().is_stopping = true;
        self.0.changed.notify_all();
    }

    /// Rejects further batches from the source.
    pub fn close(&self) {
        self.0.queue.lock().is_closed = true;
        self.request_stop();
    }
}
