//! Seals rows into write batches, and tracks each until it is acknowledged.

use std::sync::Arc;

use super::buffer_limits::BufferLimits;
use super::outbox_state::{OutboxState, SealedBatch};
use super::rows::{EncodedRows, Records};
use crate::connectors::api::sink::{CommitMode, Protocol, WriteBatch, WriteResult};
use crate::execution::error_record::ErrorRecord;
use crate::execution::operator::OperatorStatus;
use crate::formats::Format;
use crate::record::{Micros, OwnedBatch, Row};

struct PendingResult {
    first_batch_number: u64,
    batch_count: usize,
    write_result: WriteResult,
}

pub struct Outbox {
    state: OutboxState,
    limits: BufferLimits,
    protocol: Protocol,
    is_watched: bool,
    /// When the buffer's oldest row arrived, and when the open part began.
    buffer_since: Micros,
    part_since: Micros,
    /// The latest time that a caller has passed in.
    now: Micros,
    sealed_rows: usize,
    sealed_bytes: usize,
    /// The buffer reserves this capacity at once, to avoid copying its rows as it grows.
    last_batch_bytes: usize,
    /// Batches below these numbers have been passed to the driver, are in a snapshot, and are in a durable checkpoint.
    sent_below: u64,
    snapshot_below: u64,
    durable_below: u64,
    in_flight_count: usize,
    /// How many batches have been passed to `prepare`. They form the next send.
    prepared_count: Option<usize>,
    /// Results that wait for those of earlier sends.
    pending_results: Vec<PendingResult>,
    pub committable: Vec<u8>,
    checkpointed_committable: Vec<u8>,
    pub uncommitted: Option<Vec<u8>>,
    has_unsaved_changes: bool,
    /// No more input is expected for now.
    is_flushed: bool,
    /// How many rows have failed to encode.
    unencodable_count: usize,
}

impl Outbox {
    pub fn new(
        state: OutboxState,
        committable: Vec<u8>,
        limits: BufferLimits,
        protocol: Protocol,
        is_watched: bool,
        now: Micros,
    ) -> Self {
        // Opening the writer has committed it.
        let is_consumed = protocol.commit_mode == CommitMode::TwoPhase && !committable.is_empty();
        let committable = if is_consumed { Vec::new() } else { committable };
        Self {
            sealed_rows: state.write_batches.iter().map(|sealed| sealed.write_batch.rows.len()).sum(),
            sealed_bytes: state.write_batches.iter().map(SealedBatch::bytes).sum(),
            sent_below: state.write_batches.front().map_or(state.next_number, |sealed| sealed.write_batch.number),
            snapshot_below: state.next_number,
            durable_below: state.next_number,
            state,
            limits,
            protocol,
            is_watched,
            buffer_since: now,
            part_since: now,
            now,
            in_flight_count: 0,
            last_batch_bytes: 0,
            prepared_count: None,
            pending_results: Vec::new(),
            checkpointed_committable: committable.clone(),
            committable,
            uncommitted: None,
            has_unsaved_changes: is_consumed,
            is_flushed: false,
            unencodable_count: 0,
        }
    }

    /// Sets the committable for the next checkpoint. Only `TwoPhase` then commits it, which consumes it.
    pub fn replace_committable(&mut self, committable: Vec<u8>) {
        self.has_unsaved_changes |= committable != self.committable;
        if self.protocol.commit_mode != CommitMode::TwoPhase {
            self.checkpointed_committable.clone_from(&committable);
        }
        self.committable = committable;
    }

    /// Counts rows that failed to encode. Returns whether they exceed the limit and no row has ever been encoded.
    pub fn record_unencodable(&mut self, unencodable_count: usize) -> bool {
        self.unencodable_count += unencodable_count;
        self.state.next_number == 1
            && self.state.buffer.len() == 0
            && self.unencodable_count > self.protocol.max_unencodable_rows
    }

    /// Adds the first `row_count` rows. `flushes` are the row counts after which a trigger fired.
    pub fn add(&mut self, mut rows: EncodedRows, row_count: usize, flushes: &[usize], now: Micros) {
        (self.is_flushed, self.now) = (false, now);
        let mut next = 0;
        while next < row_count {
            let buffer = &self.state.buffer;
            let flush = flushes.get(flushes.partition_point(|&flush| flush <= next)).copied();
            let free_bytes = self.limits.bytes.saturating_sub(buffer.encoded.data().len());
            let taken_bytes = rows.encoded.span(0..next).len();
            let end_by_bytes =
                rows.encoded.ends().partition_point(|&end| end as usize <= taken_bytes.saturating_add(free_bytes));
            let end_by_rows = next.saturating_add(self.limits.rows.saturating_sub(buffer.len()));
            let end = row_count.min(end_by_bytes).min(end_by_rows).min(flush.unwrap_or(row_count));
            if buffer.len() == 0 {
                self.buffer_since = now;
            }
            if buffer.len() == 0 && (next, end) == (0, rows.len()) {
                self.state.buffer = std::mem::take(&mut rows);
            } else {
                let encoded = &mut self.state.buffer.encoded;
                encoded.reserve(0, self.last_batch_bytes.saturating_sub(encoded.data().len()));
                self.state.buffer.extend_from(&rows, next..end);
            }
            let is_full = self.state.buffer.encoded.data().len() >= self.limits.bytes;
            if end < row_count || end == end_by_rows || Some(end) == flush || is_full {
                self.seal(false);
            }
            next = end;
        }
        self.advance_time(now);
    }

    fn seal(&mut self, ends_part: bool) {
        let EncodedRows { encoded, records } =
            if ends_part { EncodedRows::default() } else { std::mem::take(&mut self.state.buffer) };
        if !std::mem::replace(&mut self.state.is_part_open, !ends_part) {
            self.part_since = self.now;
        }
        self.last_batch_bytes = encoded.data().len() + encoded.data().len() / 16;
        let sealed = SealedBatch {
            write_batch: Arc::new(WriteBatch {
                number: self.state.next_number,
                rows: encoded,
                ends_part,
                sealed_at: self.now,
            }),
            records,
        };
        self.state.next_number += 1;
        self.sealed_rows += sealed.write_batch.rows.len();
        self.sealed_bytes += sealed.bytes();
        self.state.write_batches.push_back(sealed);
    }

    fn list_deadlines(&self) -> [Option<Micros>; 2] {
        let part_age = self.protocol.part_age.filter(|_| self.state.is_part_open);
        [
            (self.state.buffer.len() > 0).then(|| self.buffer_since + self.limits.wait),
            part_age.map(|age| self.part_since.saturating_add(age.as_micros().try_into().unwrap_or(Micros::MAX))),
        ]
    }

    pub fn get_deadline(&self) -> Option<Micros> {
        self.list_deadlines().into_iter().flatten().min()
    }

    /// Returns whether it sealed anything.
    pub fn advance_time(&mut self, now: Micros) -> bool {
        self.now = now;
        self.seal_due(now)
    }

    fn seal_due(&mut self, by: Micros) -> bool {
        let before = self.state.next_number;
        for ends_part in [false, true] {
            if self.list_deadlines()[usize::from(ends_part)].is_some_and(|deadline| deadline <= by) {
                self.seal(ends_part);
            }
        }
        self.state.next_number > before
    }

    pub fn flush(&mut self) -> bool {
        let was_flushed = std::mem::replace(&mut self.is_flushed, true);
        self.seal_due(Micros::MAX) || !was_flushed && self.has_unconsumed_committable()
    }

    fn has_unconsumed_committable(&self) -> bool {
        self.protocol.commit_mode == CommitMode::TwoPhase && !self.committable.is_empty()
    }

    fn needs_checkpoint(&self) -> bool {
        // A checkpoint rewrites every unsent batch, so it waits until most batches of the previous one have been sent.
        let (unsaved_count, unsent_count) =
            (self.state.next_number - self.snapshot_below, self.snapshot_below.saturating_sub(self.sent_below));
        let is_due = if self.protocol.commit_mode == CommitMode::PreparedWriteAhead {
            unsaved_count > 0 && unsent_count == 0 && self.in_flight_count == 0
        } else {
            unsaved_count > 4 * unsent_count
        };
        let has_final_committable =
            self.is_flushed && self.state.write_batches.is_empty() && self.has_unconsumed_committable();
        self.protocol.commit_mode.is_write_ahead() && is_due || has_final_committable && self.has_unsaved_changes
    }

    pub fn take_next_send(&mut self) -> Option<Vec<Arc<WriteBatch>>> {
        let released =
            if self.protocol.commit_mode.is_write_ahead() { self.durable_below } else { self.state.next_number };
        let write_batches = self.list_unsent_below(released)?;
        (self.sent_below, self.in_flight_count, self.prepared_count) =
            (self.sent_below + write_batches.len() as u64, self.in_flight_count + 1, None);
        Some(write_batches)
    }

    /// Returns the next send's batches, if a checkpoint of them is being written.
    pub fn take_next_prepare(&mut self) -> Option<Vec<Arc<WriteBatch>>> {
        let is_due = self.protocol.commit_mode == CommitMode::PreparedWriteAhead
            && self.prepared_count.is_none()
            && self.sent_below >= self.durable_below;
        let write_batches = is_due.then(|| self.list_unsent_below(self.snapshot_below))??;
        self.prepared_count = Some(write_batches.len());
        Some(write_batches)
    }

    /// Returns as many unsent batches as one send may take, or `None` if there are none or no send may start.
    fn list_unsent_below(&self, number: u64) -> Option<Vec<Arc<WriteBatch>>> {
        let max_count = self.prepared_count.unwrap_or(self.protocol.batches_per_send);
        let count = (number.saturating_sub(self.sent_below) as usize).min(max_count);
        if count == 0 || self.in_flight_count >= self.protocol.commit_mode.get_max_in_flight() {
            return None;
        }
        let first = (self.sent_below - self.state.write_batches.front()?.write_batch.number) as usize;
        Some(self.state.write_batches.range(first..first + count).map(|sealed| sealed.write_batch.clone()).collect())
    }

    /// Applies write results in batch order. Returns how many rows that delivered.
    pub fn acknowledge(&mut self, write_batches: &[Arc<WriteBatch>], write_result: WriteResult, node: &str) -> usize {
        self.in_flight_count -= 1;
        let (first_batch_number, batch_count) = (write_batches[0].number, write_batches.len());
        self.pending_results.push(PendingResult { first_batch_number, batch_count, write_result });
        let mut delivered = 0;
        while let Some(front) = self.state.write_batches.front().map(|sealed| sealed.write_batch.number)
            && let Some(index) = self.pending_results.iter().position(|result| result.first_batch_number == front)
        {
            let PendingResult { batch_count, write_result: WriteResult { committable, mut rejected }, .. } =
                self.pending_results.swap_remove(index);
            rejected.sort_by_key(|rejection| (rejection.write_batch, rejection.row));
            rejected.dedup_by_key(|rejection| (rejection.write_batch, rejection.row));
            self.committable = committable.unwrap_or_else(|| std::mem::take(&mut self.committable));
            self.has_unsaved_changes = true;
            let sent: Vec<_> = self.state.write_batches.drain(..batch_count).collect();
            for sealed in &sent {
                self.sealed_rows -= sealed.write_batch.rows.len();
                self.sealed_bytes -= sealed.bytes();
                delivered += sealed.write_batch.rows.len();
            }
            for SealedBatch { write_batch, records } in sent.iter().filter(|_| self.is_watched || !rejected.is_empty())
            {
                for (row, (format, record)) in records.iter().enumerate() {
                    match rejected.binary_search_by_key(&(write_batch.number, row), |rejection| {
                        (rejection.write_batch, rejection.row)
                    }) {
                        Ok(index) => {
                            let error =
                                ErrorRecord::new(node, rejected[index].cause.clone(), format, &record).to_json();
                            OwnedBatch::append(
                                &mut self.state.rejected,
                                &Format::Json,
                                &Row { value: &error, tombstone: false, ..record },
                            );
                            delivered -= 1;
                        }
                        Err(_) if self.is_watched => OwnedBatch::append(&mut self.state.delivered, format, &record),
                        Err(_) => {}
                    }
                }
            }
        }
        delivered
    }

    /// Error records for rejected rows, and the records that were delivered.
    pub fn take_ready(&mut self) -> (Vec<OwnedBatch>, Vec<OwnedBatch>) {
        (std::mem::take(&mut self.state.rejected), std::mem::take(&mut self.state.delivered))
    }

    pub fn count_rows(&self) -> usize {
        let ready: usize = self.state.rejected.iter().chain(&self.state.delivered).map(OwnedBatch::len).sum();
        self.state.buffer.len() + self.sealed_rows + ready
    }

    pub fn get_oldest_time(&self) -> Option<Micros> {
        let records = self.state.write_batches.iter().map(|sealed| &sealed.records).chain([&self.state.buffer.records]);
        let ready = self.state.rejected.iter().chain(&self.state.delivered).filter_map(OwnedBatch::get_oldest_time);
        records.filter_map(Records::get_oldest_time).chain(ready).min()
    }

    pub fn get_status(&self) -> OperatorStatus {
        OperatorStatus {
            is_ready: !self.state.rejected.is_empty() || !self.state.delivered.is_empty(),
            is_full: self.sealed_bytes >= self.protocol.backlog_bytes,
            is_delivering: !self.state.write_batches.is_empty()
                || self.uncommitted.is_some()
                || self.has_unconsumed_committable(),
            needs_checkpoint: self.needs_checkpoint(),
            has_unsaved_changes: self.has_unsaved_changes || self.snapshot_below < self.state.next_number,
            ..OperatorStatus::default()
        }
    }

    pub fn save(&mut self) -> OutboxState {
        (self.snapshot_below, self.has_unsaved_changes) = (self.state.next_number, false);
        if self.protocol.rejects_rows { self.state.without_encodings() } else { self.state.clone() }
    }

    pub fn record_checkpoint(&mut self, sealed_below: u64, committable: Vec<u8>) {
        self.durable_below = sealed_below;
        if committable != self.checkpointed_committable
            && !(self.protocol.commit_mode == CommitMode::TwoPhase && committable.is_empty())
        {
            (self.checkpointed_committable, self.uncommitted) = (committable.clone(), Some(committable));
        }
    }

    pub fn record_committed(&mut self, committable: &[u8]) {
        self.uncommitted.take_if(|waiting| waiting == committable);
        if self.protocol.commit_mode == CommitMode::TwoPhase && self.committable == committable {
            (self.committable, self.has_unsaved_changes) = (Vec::new(), true);
        }
    }
}
