//! The interval join. A row is matched on arrival against the other side's buffer, and is buffered until no on-time row can
//! match it. A left join emits an unmatched row at that moment.

use std::ops::{ControlFlow, RangeInclusive};

use super::block::BlockRows;
use super::block_store::BlockStore;
use super::input::{InputRow, InputRows};
use super::pairs::PairWriter;
use super::state::BufferedRows;
use crate::plan::JoinSide;
use crate::record::{Micros, RowMetadata};
use crate::state::backend::round_up_eviction_time;

#[derive(Clone, Copy)]
pub struct IntervalJoin {
    pub before: Micros,
    pub after: Micros,
    pub emits_unmatched: bool,
}

/// For each side, the rows of one key that are in this superstep and so not in its buffer yet, by time and then arrival.
#[derive(Default)]
pub struct UncommittedRows<'a>([Vec<&'a InputRow>; 2]);

impl UncommittedRows<'_> {
    pub fn clear(&mut self) {
        self.0.iter_mut().for_each(Vec::clear);
    }
}

impl IntervalJoin {
    /// The times of the other side's rows that match a row of `side` at `time`.
    #[inline]
    pub fn get_matching_times(self, side: JoinSide, time: Micros) -> RangeInclusive<Micros> {
        match side {
            JoinSide::Left => time - self.before..=time + self.after,
            JoinSide::Right => time - self.after..=time + self.before,
        }
    }

    /// How long a row stays buffered after its time. In a left join, a right row must outlast the left rows that it has
    /// matched, since it is what shows that they did.
    #[inline]
    pub fn get_retention(self, side: JoinSide) -> Micros {
        match side {
            JoinSide::Left => self.after,
            JoinSide::Right if self.emits_unmatched => self.before + self.after,
            JoinSide::Right => self.before,
        }
    }

    #[inline]
    pub fn get_timer(self, side: JoinSide, time: Micros) -> Micros {
        let expiry = time + self.get_retention(side) + 1;
        if side == JoinSide::Left && self.emits_unmatched { expiry } else { round_up_eviction_time(expiry) }
    }

    /// Writes the pairs that `row` completes, ordered by the other row's time and then arrival.
    #[inline]
    pub fn match_row<'a>(
        self,
        row: &'a InputRow,
        input: &InputRows,
        buffered: Option<&BufferedRows>,
        uncommitted: &mut UncommittedRows<'a>,
        store: &mut BlockStore,
        pairs: &mut PairWriter,
    ) -> anyhow::Result<()> {
        let (time, value, other_side) = (row.metadata.time, input.get_value(row), row.side.get_opposite());
        let times = self.get_matching_times(row.side, time);
        let mut write_pair = |other_time: Micros, other_value: &[u8]| {
            let (left, right) = if row.side == JoinSide::Left { (value, other_value) } else { (other_value, value) };
            pairs.push(RowMetadata { time: time.max(other_time), ..row.metadata }, left, Some(right));
        };
        let others = &uncommitted.0[other_side as usize];
        let others = &others[others.partition_point(|other| other.metadata.time < *times.start())..];
        let mut others = others.iter().take_while(|other| other.metadata.time <= *times.end()).peekable();
        if let Some(buffered) = buffered {
            buffered.get_buffer(other_side).scan(
                times.clone(),
                &mut store.select_side(other_side),
                |time, value| {
                    while let Some(other) = others.next_if(|other| other.metadata.time < time) {
                        write_pair(other.metadata.time, input.get_value(other));
                    }
                    write_pair(time, value);
                    ControlFlow::Continue(())
                },
            )?;
        }
        others.for_each(|other| write_pair(other.metadata.time, input.get_value(other)));

        let same_side = &mut uncommitted.0[row.side as usize];
        match same_side.last() {
            Some(last) if last.metadata.time > time => {
                same_side.insert(same_side.partition_point(|other| other.metadata.time <= time), row)
            }
            _ => same_side.push(row),
        }
        Ok(())
    }

    /// Calls `emit` for each of `left_rows` that no row of the right buffer matches.
    pub fn find_unmatched_rows(
        self,
        left_rows: &[u8],
        buffered: &BufferedRows,
        store: &mut BlockStore,
        mut emit: impl FnMut(Micros, &[u8]),
    ) -> anyhow::Result<()> {
        // The first right row that is not too early for the current left row.
        let mut right_time = Micros::MIN;
        for (time, row) in BlockRows(left_rows) {
            let (start, end) = self.get_matching_times(JoinSide::Left, time).into_inner();
            if right_time < start {
                right_time = Micros::MAX;
                buffered.right.scan(start..=Micros::MAX, &mut store.select_side(JoinSide::Right), |time, _| {
                    right_time = time;
                    ControlFlow::Break(())
                })?;
            }
            if right_time > end {
                emit(time, row);
            }
        }
        Ok(())
    }
}
