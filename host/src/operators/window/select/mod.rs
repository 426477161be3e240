//! The built-in aggregates of a window's `select`.
//!
//! Records are first turned into *partials*: the aggregates of those records alone. That needs no state, so it happens
//! outside the shards. A shard then merges each partial into its pane's accumulator, which cannot fail.

pub mod accumulator;
mod aggregate;
mod distinct;
pub mod grouping;
pub mod output;
pub mod partial;
pub mod preparer;
mod recent_values;
mod sort_key;

use smallvec::SmallVec;

use self::accumulator::{Accumulator, Aggregates, decode_aggregates, merge_aggregates};
pub use self::distinct::{DistinctCounts, count_continuing_values};
use self::distinct::{DistinctSets, DistinctValues};
use self::partial::take_partial_header;
use super::assigner::WindowAssigner;
use super::panes::WindowState;
use crate::plan::WindowSelect;
use crate::record::Micros;
use crate::state::backend::StateBytes;
use crate::state::entry_store::EntryStore;

/// One key's windows, with their sets of distinct values.
pub struct KeyWindows<'a> {
    pub key: &'a [u8],
    pub state: &'a mut WindowState,
    pub entries: &'a mut EntryStore,
    pub assigner: &'a WindowAssigner,
}

/// A record that is on time, or several of one pane.
pub struct PartialRecord<'a> {
    pub partials: &'a [u8],
    pub time: Micros,
    /// Windows that end by this time have closed.
    pub closed_until: Micros,
}

pub struct SelectAggregator {
    pub distinct_count: usize,
    aggregate_count: usize,
    buffer: Vec<u8>,
}

impl SelectAggregator {
    pub fn new(select: &WindowSelect) -> Self {
        Self {
            distinct_count: select.distinct_counts.len(),
            aggregate_count: select.aggregates.len(),
            buffer: Vec::new(),
        }
    }

    /// Adds one key's records in order. Each run of records in one pane decodes and encodes its accumulator once.
    #[inline]
    pub fn add_records(&mut self, windows: &mut KeyWindows, mut records: &[PartialRecord]) -> anyhow::Result<()> {
        let (assigner, distinct_count) = (windows.assigner, self.distinct_count);
        while let Some((first, rest)) = records.split_first() {
            let index = windows.state.assign_pane(assigner, first.time, first.closed_until);
            if windows.state.panes[index].parts.len() > 1 {
                self.join_sessions(windows, index)?;
            }
            let run_length =
                1 + rest.iter().take_while(|record| windows.state.extend_pane(assigner, index, record.time)).count();
            let run;
            (run, records) = records.split_at(run_length);

            let stored = &windows.state.panes[index].parts[0].accumulator;
            let stored = (!stored.is_empty()).then(|| Accumulator::parse(stored)).transpose()?;
            self.buffer.clear();
            match stored {
                Some(stored) => self.buffer.extend_from_slice(stored.header),
                None if distinct_count == 0 => self.buffer.push(0),
                None => accumulator::write_header(
                    distinct_count,
                    windows.create_set_id(index, first.time)?,
                    &mut self.buffer,
                ),
            }
            let (mut aggregates, mut record_count) = (Aggregates::new(), 0);
            decode_aggregates(stored.map_or(&[], |stored| stored.aggregates), &mut aggregates)?;
            let mut distinct_values = SmallVec::<[DistinctValues; 2]>::new();
            distinct_values.resize_with(distinct_count, DistinctValues::new);
            for mut partials in run.iter().map(|record| record.partials) {
                while !partials.is_empty() {
                    record_count +=
                        take_partial_header(&mut partials, |index, value| distinct_values[index].push(value));
                    partials = merge_aggregates(&mut aggregates, self.aggregate_count, partials)?;
                }
            }
            aggregates.iter().for_each(|aggregate| aggregate.encode(&mut self.buffer));
            drop(aggregates);
            windows.state.replace_parts(index, StateBytes::from_slice(&self.buffer));
            // The pane has counted one record for each row.
            windows.state.panes[index].records += record_count - run.len() as u64;

            for (distinct_index, values) in distinct_values.iter_mut().enumerate() {
                DistinctSets::new(windows, distinct_index).insert_values(index, values)?;
            }
        }
        Ok(())
    }

    /// Merges the two parts of a pane that a record has joined.
    #[cold]
    fn join_sessions(&mut self, windows: &mut KeyWindows, index: usize) -> anyhow::Result<()> {
        let parts = &windows.state.panes[index].parts;
        let (earlier, later) = (parts[0].accumulator.clone(), parts[1].accumulator.clone());
        self.buffer.clear();
        accumulator::merge_accumulators(&earlier, &later, &mut self.buffer)?;
        for distinct_index in 0..self.distinct_count {
            let (left, right) = (Accumulator::parse(&earlier)?, Accumulator::parse(&later)?);
            let union = DistinctSets::new(windows, distinct_index)
                .unite_sets(left.get_counter(distinct_index), right.get_counter(distinct_index))?;
            union.write(distinct_index, &mut self.buffer);
        }
        windows.state.replace_parts(index, StateBytes::from_slice(&self.buffer));
        Ok(())
    }

    /// Deletes the distinct values of the panes that closing the key's next window will remove.
    #[inline]
    pub fn release_closing_panes(&self, windows: &mut KeyWindows) -> anyhow::Result<()> {
        (0..self.distinct_count).try_for_each(|index| DistinctSets::new(windows, index).release_closing_panes())
    }
}

impl KeyWindows<'_> {
    /// Returns an id for the sets of the new pane at `index`, which no other pane of the key has.
    fn create_set_id(&self, index: usize, first_time: Micros) -> anyhow::Result<i64> {
        // Panes are disjoint in time, except those of count windows, which are added at the end.
        let previous = index.checked_sub(1).filter(|_| matches!(self.assigner, WindowAssigner::Count(_)));
        let Some(previous) = previous else { return Ok(first_time) };
        Ok(Accumulator::parse(&self.state.panes[previous].parts[0].accumulator)?.get_counter(0).set_id + 1)
    }
}
