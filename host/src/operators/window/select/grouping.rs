//! Groups the records of one key and pane, so that a shard schedules one row in place of each record.
//!
//! A group holds only records that are certain to be on time, in their order, and takes the position of the last. No window
//! with its pane closes before that position, so the results do not depend on how records are batched.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::execution::micro_batch::StageWatermarks;
use crate::formats::same_bytes;
use crate::index::CellIndex;
use crate::operators::window::assigner::WindowGrid;
use crate::record::{MetadataArena, Micros, RowMetadata, VALID_TIMES};

const NO_ROW: u32 = u32::MAX;

pub struct PaneGrouper {
    pub grid: WindowGrid,
    /// An earlier run has closed the windows that end by this time.
    pub closed_until: Micros,
}

pub struct RowGroups {
    /// For each group, ascending.
    pub last_rows: Vec<u32>,
    /// For each row, the next row of its group. The last row's is the first.
    next_rows: Vec<u32>,
}

/// The remaining rows of one group.
pub struct GroupRows<'a> {
    next_rows: &'a [u32],
    row: u32,
}

/// A group that may get more rows.
struct OpenGroup {
    hash: u64,
    pane_end: Micros,
    key: CellIndex,
    last_row: u32,
}

impl RowGroups {
    pub fn list_groups(&self) -> impl Iterator<Item = GroupRows<'_>> {
        self.last_rows.iter().map(|&row| GroupRows { next_rows: &self.next_rows, row: self.next_rows[row as usize] })
    }
}

impl GroupRows<'_> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.row == NO_ROW
    }
}

impl Iterator for GroupRows<'_> {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let (row, next_row) = (self.row, *self.next_rows.get(self.row as usize)?);
        self.row = if next_row > row { next_row } else { NO_ROW };
        Some(row as usize)
    }
}

impl PaneGrouper {
    pub fn find_groups(&self, rows: &[RowMetadata], cells: &MetadataArena, watermarks: &StageWatermarks) -> RowGroups {
        let mut next_rows: Vec<_> = (0..rows.len() as u32).collect();
        let (mut groups, hasher) = (HashTable::<OpenGroup>::with_capacity(rows.len() / 4), RandomState::default());
        let (mut pane, mut previous_group) = (0..0, None::<&mut OpenGroup>);
        for (row, metadata) in (0..).zip(rows).filter(|(_, metadata)| !metadata.tombstone) {
            if !pane.contains(&metadata.time) && VALID_TIMES.contains(&metadata.time) {
                pane = self.grid.get_pane_bounds(metadata.time);
            }
            let closed_until = watermarks.get_watermark(metadata.sequence_number).max(self.closed_until);
            if !pane.contains(&metadata.time) || !VALID_TIMES.contains(&metadata.time) || pane.end <= closed_until {
                continue;
            }
            let group = match previous_group {
                // All the rows of a window with no key have one cell, and need no hashing.
                Some(group) if group.key == metadata.key && group.pane_end == pane.end => group,
                _ => {
                    let key = cells.get_cell(metadata.key);
                    let hash = hasher.hash_one((key, pane.end));
                    let is_match =
                        |group: &OpenGroup| group.pane_end == pane.end && same_bytes(cells.get_cell(group.key), key);
                    let new_group = OpenGroup { hash, pane_end: pane.end, key: metadata.key, last_row: row };
                    groups.entry(hash, is_match, |group| group.hash).or_insert(new_group).into_mut()
                }
            };
            // A row starts as a cycle of its own, so this joins it to the group's.
            next_rows.swap(std::mem::replace(&mut group.last_row, row) as usize, row as usize);
            previous_group = Some(group);
        }
        let last_rows = (0..).zip(&next_rows).filter(|&(row, &next_row)| next_row <= row).map(|(row, _)| row).collect();
        RowGroups { last_rows, next_rows }
    }
}
