//! The stored state of an outbox.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::rows::{EncodedRows, Records};
use crate::checkpoint::{OperatorSnapshot, part};
use crate::connectors::api::sink::{SinkWriter, WriteBatch};
use crate::record::{Column, Micros, OwnedBatch, pack};

#[derive(Clone, Serialize, Deserialize)]
pub struct SealedBatch {
    pub write_batch: Arc<WriteBatch>,
    pub records: Records,
}

impl SealedBatch {
    pub fn bytes(&self) -> usize {
        self.write_batch.rows.data().len()
            + 4 * self.write_batch.rows.len()
            + self.records.bytes()
            + size_of::<WriteBatch>()
    }
}

/// The part of the outbox that a checkpoint stores. The field order is part of the format.
#[derive(Clone, Serialize, Deserialize)]
pub struct OutboxState {
    pub next_number: u64,
    pub buffer: EncodedRows,
    /// Batches that are unacknowledged, or follow one that is.
    pub write_batches: VecDeque<SealedBatch>,
    pub is_part_open: bool,
    /// Error records and delivered records that wait for a micro-batch.
    pub rejected: Vec<OwnedBatch>,
    pub delivered: Vec<OwnedBatch>,
}

impl Default for OutboxState {
    fn default() -> Self {
        Self {
            next_number: 1,
            buffer: EncodedRows::default(),
            write_batches: VecDeque::new(),
            is_part_open: false,
            rejected: Vec::new(),
            delivered: Vec::new(),
        }
    }
}

impl OutboxState {
    /// Omits the encodings, which [`Self::reencode`] recreates from the records.
    pub fn without_encodings(&self) -> Self {
        let strip_encoding = |SealedBatch { write_batch, records }: &SealedBatch| SealedBatch {
            write_batch: Arc::new(WriteBatch { rows: Column::default(), ..**write_batch }),
            records: records.clone(),
        };
        Self {
            buffer: EncodedRows { encoded: Column::default(), records: self.buffer.records.clone() },
            write_batches: self.write_batches.iter().map(strip_encoding).collect(),
            rejected: self.rejected.clone(),
            delivered: self.delivered.clone(),
            ..*self
        }
    }

    pub fn reencode(&mut self, writer: &dyn SinkWriter) -> anyhow::Result<()> {
        self.buffer.encoded = self.buffer.records.encode(writer)?;
        for SealedBatch { write_batch, records } in &mut self.write_batches {
            *write_batch = Arc::new(WriteBatch { rows: records.encode(writer)?, ..**write_batch });
        }
        Ok(())
    }
}

/// Marks the saved batches of `sink` as sealed at `now`, for a writer id that has sent none of them.
pub fn renew_pending_writes(sink: &mut OperatorSnapshot, now: Micros) -> anyhow::Result<()> {
    let Some(mut state) = sink.decode_part::<OutboxState>(part::PENDING_WRITES)? else { return Ok(()) };
    let write_batches = state.write_batches.iter_mut().filter_map(|sealed| Arc::get_mut(&mut sealed.write_batch));
    write_batches.for_each(|write_batch| write_batch.sealed_at = now);
    sink.set_part(part::PENDING_WRITES, pack(&state));
    Ok(())
}
