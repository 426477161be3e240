//! The stored form of a pane's accumulator: the number of distinct counts, a counter for each, and the other aggregates.

use anyhow::Context;
use serde_json::{Value as Json, json};
use smallvec::SmallVec;

use super::aggregate::Aggregate;
use crate::record::Column;

const COUNTER_BYTES: usize = 24;
const CORRUPT: &str = "a window's accumulator is corrupt";

pub type Aggregates<'a> = SmallVec<[Aggregate<'a>; 4]>;

/// One `count(distinct …)` in one pane. The module `distinct` defines spans. Unless windows overlap, both counts are the
/// size of the set.
#[derive(Clone, Copy)]
pub struct DistinctCounter {
    pub set_id: i64,
    pub starting_span_count: i64,
    pub ending_span_count: i64,
}

impl DistinctCounter {
    /// Overwrites the counter at `index` in `accumulator`.
    pub fn write(self, index: usize, accumulator: &mut [u8]) {
        let fields = [self.set_id, self.starting_span_count, self.ending_span_count].map(i64::to_le_bytes);
        accumulator[1 + index * COUNTER_BYTES..][..COUNTER_BYTES].copy_from_slice(fields.as_flattened());
    }

    pub fn add_spans(self, starting_span_count: i64, ending_span_count: i64) -> Self {
        Self {
            starting_span_count: self.starting_span_count + starting_span_count,
            ending_span_count: self.ending_span_count + ending_span_count,
            ..self
        }
    }
}

#[derive(Clone, Copy)]
pub struct Accumulator<'a> {
    /// Everything before the aggregates.
    pub header: &'a [u8],
    pub aggregates: &'a [u8],
}

impl<'a> Accumulator<'a> {
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> anyhow::Result<Self> {
        let parts = bytes.first().and_then(|&count| bytes.split_at_checked(1 + usize::from(count) * COUNTER_BYTES));
        parts.map(|(header, aggregates)| Self { header, aggregates }).context(CORRUPT)
    }

    pub fn get_counter(self, index: usize) -> DistinctCounter {
        let (fields, _) = self.header[1 + index * COUNTER_BYTES..].as_chunks();
        let [set_id, starting_span_count, ending_span_count] = [0, 1, 2].map(|field| i64::from_le_bytes(fields[field]));
        DistinctCounter { set_id, starting_span_count, ending_span_count }
    }

    #[inline]
    pub fn list_counters(self) -> impl Iterator<Item = DistinctCounter> {
        (0..self.header[0].into()).map(move |index| self.get_counter(index))
    }
}

/// Appends the header of a new accumulator to the empty `output`.
pub fn write_header(distinct_count: usize, set_id: i64, output: &mut Vec<u8>) {
    output.push(distinct_count as u8);
    output.resize(1 + distinct_count * COUNTER_BYTES, 0);
    let counter = DistinctCounter { set_id, starting_span_count: 0, ending_span_count: 0 };
    (0..distinct_count).for_each(|index| counter.write(index, output));
}

#[inline(always)]
pub fn decode_aggregates<'a>(mut bytes: &'a [u8], aggregates: &mut Aggregates<'a>) -> anyhow::Result<()> {
    while !bytes.is_empty() {
        aggregates.push(Aggregate::decode(&mut bytes).context(CORRUPT)?);
    }
    Ok(())
}

/// Merges the first `count` aggregates in `bytes` into `aggregates`, which may be empty. Returns the remaining bytes.
#[inline(always)]
pub fn merge_aggregates<'a, 'b: 'a>(
    aggregates: &mut Aggregates<'a>,
    count: usize,
    mut bytes: &'b [u8],
) -> anyhow::Result<&'b [u8]> {
    for index in 0..count {
        let later = Aggregate::decode(&mut bytes).context(CORRUPT)?;
        match aggregates.get_mut(index) {
            Some(aggregate) => aggregate.merge(later),
            None => aggregates.push(later),
        }
    }
    Ok(bytes)
}

pub fn merge_accumulators(earlier: &[u8], later: &[u8], output: &mut Vec<u8>) -> anyhow::Result<()> {
    let (earlier, later, start) = (Accumulator::parse(earlier)?, Accumulator::parse(later)?, output.len());
    output.extend_from_slice(earlier.header);
    for (index, (counter, other)) in earlier.list_counters().zip(later.list_counters()).enumerate() {
        counter.add_spans(other.starting_span_count, other.ending_span_count).write(index, &mut output[start..]);
    }
    let mut aggregates = Aggregates::new();
    decode_aggregates(earlier.aggregates, &mut aggregates)?;
    let aggregate_count = aggregates.len();
    merge_aggregates(&mut aggregates, aggregate_count, later.aggregates)?;
    aggregates.iter().for_each(|aggregate| aggregate.encode(output));
    Ok(())
}

/// Returns an accumulator for each pair.
pub fn merge_columns(earlier: &Column, later: &Column) -> anyhow::Result<Column> {
    let mut merged = earlier.with_capacity_for(earlier.len());
    for (earlier, later) in earlier.iter().zip(later.iter()) {
        merged.try_push(|output| merge_accumulators(earlier, later, output))?;
    }
    Ok(merged)
}

/// A list with one object for each aggregate, such as `{"sum": 12}`, for `eddy state`, taps and error records.
pub fn describe_accumulator(bytes: &[u8]) -> Json {
    let Ok(accumulator) = Accumulator::parse(bytes) else { return Json::Null };
    let mut aggregates = Aggregates::new();
    if decode_aggregates(accumulator.aggregates, &mut aggregates).is_err() {
        return Json::Null;
    }
    let counts = accumulator.list_counters().map(|counter| json!({ "count_distinct": counter.ending_span_count }));
    aggregates.into_iter().map(Aggregate::describe).chain(counts).collect()
}
