//! Encoded rows, and their source records if those may be needed again.
//!
//! Few records are read back and all are checkpointed, so each is stored as bytes that a checkpoint only copies.

use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;

use anyhow::anyhow;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::connectors::api::sink::SinkWriter;
use crate::formats::{Format, append, put_serialized};
use crate::record::{Batch, Column, Micros, Row, SourceSplit};

const TYPICAL_HEADER_BYTES: usize = 40;

/// The fields that precede a record's value in its cell.
#[derive(Serialize, Deserialize)]
struct CellHeader<'a> {
    number: u64,
    #[serde(borrow)]
    optional_fields: Option<OptionalFields<'a>>,
}

#[derive(Default, Serialize, Deserialize)]
struct OptionalFields<'a> {
    time: Option<Micros>,
    round: u32,
    tombstone: bool,
    #[serde(with = "serde_bytes")]
    key: &'a [u8],
    #[serde(with = "serde_bytes")]
    headers: &'a [u8],
}

/// Consecutive records of one split and format.
#[derive(Serialize, Deserialize)]
struct RecordRun {
    format: Format,
    split: Arc<SourceSplit>,
    oldest_time: Option<Micros>,
    cells: Column,
}

impl RecordRun {
    fn row(&self, index: usize) -> Row<'_> {
        let (CellHeader { number, optional_fields }, value) =
            postcard::take_from_bytes(self.cells.get(index)).expect("a cell begins with its header");
        let OptionalFields { time, round, tombstone, key, headers } = optional_fields.unwrap_or_default();
        Row { value, tombstone, key, headers, time, round, split: &self.split, number }
    }
}

/// Collects the records of one micro-batch.
pub struct RecordsBuilder {
    runs: Vec<RecordRun>,
    /// The capacity of the first run.
    row_capacity: usize,
    byte_capacity: usize,
}

impl RecordsBuilder {
    pub fn new(rows: usize, value_bytes: usize) -> Self {
        Self { runs: Vec::new(), row_capacity: rows, byte_capacity: value_bytes + TYPICAL_HEADER_BYTES * rows }
    }

    #[inline]
    pub fn push(&mut self, batch: &Batch, &Row { value, tombstone, key, headers, time, round, split, number }: &Row) {
        let run = match self.runs.last_mut() {
            Some(run) if Arc::ptr_eq(&run.split, split) && batch.has_format(&run.format) => run,
            _ => {
                let (rows, bytes) = (std::mem::take(&mut self.row_capacity), std::mem::take(&mut self.byte_capacity));
                let (format, cells) = (batch.format.clone(), Column::with_capacity(rows, bytes));
                self.runs.push_mut(RecordRun { format, split: split.clone(), oldest_time: None, cells })
            }
        };
        if let Some(time) = time {
            run.oldest_time = Some(run.oldest_time.map_or(time, |oldest| oldest.min(time)));
        }
        let has_optional_fields = time.is_some() || round > 0 || tombstone || !key.is_empty() || !headers.is_empty();
        let header = CellHeader {
            number,
            optional_fields: has_optional_fields.then_some(OptionalFields { time, round, tombstone, key, headers }),
        };
        let Ok(()) = run.cells.try_push::<_, Infallible>(|out| {
            put_serialized(&header, out);
            append(value, out);
            Ok(())
        });
    }

    pub fn finish(self) -> Records {
        Records(self.runs.into_iter().map(RunSlice::from).collect())
    }
}

/// A range of a run, which several batches may share.
#[derive(Clone)]
struct RunSlice {
    run: Arc<RecordRun>,
    rows: Range<usize>,
}

impl From<RecordRun> for RunSlice {
    fn from(run: RecordRun) -> Self {
        Self { rows: 0..run.cells.len(), run: Arc::new(run) }
    }
}

impl Serialize for RunSlice {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let RecordRun { format, split, oldest_time, cells } = &*self.run;
        // The fields of a `RecordRun`.
        (format, split, oldest_time, cells.excerpt(self.rows.clone())).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for RunSlice {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        RecordRun::deserialize(deserializer).map(Self::from)
    }
}

/// One record for each row, or none at all.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Records(Vec<RunSlice>);

impl Records {
    pub fn iter(&self) -> impl Iterator<Item = (&Format, Row<'_>)> {
        self.0.iter().flat_map(|RunSlice { run, rows }| rows.clone().map(|row| (&run.format, run.row(row))))
    }

    pub fn bytes(&self) -> usize {
        let bytes = |RunSlice { run, rows }: &RunSlice| run.cells.span(rows.clone()).len() + 4 * rows.len();
        self.0.iter().map(|excerpt| bytes(excerpt) + size_of::<RecordRun>()).sum()
    }

    /// It may be the time of another record of the same micro-batch.
    pub fn get_oldest_time(&self) -> Option<Micros> {
        self.0.iter().filter_map(|excerpt| excerpt.run.oldest_time).min()
    }

    pub fn encode(&self, writer: &dyn SinkWriter) -> anyhow::Result<Column> {
        let mut encoded = Column::default();
        for RunSlice { run, rows } in &self.0 {
            let mut encoder = writer.encoder(&run.format);
            for row in rows.clone().map(|row| run.row(row)) {
                encoded.try_push(|out| encoder(&row, out)).map_err(|cause| {
                    anyhow!(
                        "{} is waiting in the checkpoint, and can no longer be written: {cause}. Undo the change to \
                         the table or the job until it has been delivered",
                        row.position()
                    )
                })?;
            }
        }
        Ok(encoded)
    }

    fn extend_from(&mut self, other: &Self, range: Range<usize>) {
        let mut first = 0;
        for RunSlice { run, rows } in &other.0 {
            let (start, end) = (range.start.max(first), range.end.min(first + rows.len()));
            if start < end {
                self.0.push(RunSlice { run: run.clone(), rows: rows.start + start - first..rows.start + end - first });
            }
            first += rows.len();
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct EncodedRows {
    pub encoded: Column,
    pub records: Records,
}

impl EncodedRows {
    pub fn len(&self) -> usize {
        self.encoded.len()
    }

    pub fn extend_from(&mut self, other: &Self, rows: Range<usize>) {
        self.encoded.extend_from(&other.encoded, rows.clone());
        self.records.extend_from(&other.records, rows);
    }
}
