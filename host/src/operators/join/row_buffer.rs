//! One side's rows of one key, in order of event time and then of arrival.
//!
//! The newest rows are in the key's value, so a key with few rows never touches the entry store. The older ones are in blocks
//! there, like the leaves of a B-tree, so the cost of a row does not grow with the buffer. A block's entry key is its last time
//! and a serial number. Rows at that time are never added to it, so that key stays valid until the block is removed.

use std::ops::{ControlFlow, RangeInclusive};

use serde::{Deserialize, Serialize};

use super::block::{BlockRows, append_row, find_offset, find_split, get_first_time, insert_row};
use super::block_store::{BlockKey, SideBlocks};
use crate::record::Micros;

const MAX_BLOCK_BYTES: usize = 1024;

/// Checkpoints store its fields in postcard.
#[derive(Default, Serialize, Deserialize)]
pub struct RowBuffer {
    /// The rows after those in blocks.
    #[serde(with = "serde_bytes")]
    tail: Vec<u8>,
    /// The time of the last row, if there is one.
    last_time: Micros,
    blocks: Option<BlockSummary>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct BlockSummary {
    first_time: Micros,
    last_time: Micros,
    next_serial: u64,
}

impl RowBuffer {
    #[inline]
    pub fn get_first_time(&self) -> Option<Micros> {
        self.blocks.map(|blocks| blocks.first_time).or_else(|| get_first_time(&self.tail))
    }

    #[inline]
    pub fn get_last_time(&self) -> Option<Micros> {
        self.get_first_time().map(|_| self.last_time)
    }

    pub fn count_bytes(&self) -> usize {
        self.tail.len()
    }

    pub fn list_newest_rows(&self) -> BlockRows<'_> {
        BlockRows(&self.tail)
    }

    /// The times of the rows that are in the entry store.
    pub fn get_block_times(&self) -> Option<RangeInclusive<Micros>> {
        self.blocks.map(|blocks| blocks.first_time..=blocks.last_time)
    }

    #[inline]
    pub fn insert(&mut self, time: Micros, row: &[u8], store: &mut SideBlocks) -> anyhow::Result<()> {
        match &mut self.blocks {
            Some(blocks) if time < blocks.last_time => return blocks.insert(time, row, store),
            _ if self.tail.is_empty() || time >= self.last_time => {
                append_row(&mut self.tail, time, row);
                self.last_time = time;
            }
            _ => insert_row(&mut self.tail, time, row),
        }
        if self.tail.len() >= MAX_BLOCK_BYTES { self.flush_tail(store) } else { Ok(()) }
    }

    fn flush_tail(&mut self, store: &mut SideBlocks) -> anyhow::Result<()> {
        let first_time = self.get_first_time().unwrap_or(self.last_time);
        let serial = self.blocks.map_or(0, |blocks| blocks.next_serial);
        store.put(BlockKey { last_time: self.last_time, serial }, &self.tail)?;
        self.blocks = Some(BlockSummary { first_time, last_time: self.last_time, next_serial: serial + 1 });
        self.tail.clear();
        Ok(())
    }

    /// Calls `visit` for the rows within `times`, in order, until it breaks.
    #[inline]
    pub fn scan(
        &self,
        times: RangeInclusive<Micros>,
        store: &mut SideBlocks,
        mut visit: impl FnMut(Micros, &[u8]) -> ControlFlow<()>,
    ) -> anyhow::Result<()> {
        let (start, end) = times.into_inner();
        if start > self.last_time || self.get_first_time().is_none_or(|first_time| end < first_time) {
            return Ok(());
        }
        let mut scan_block = |block: &[u8]| {
            let mut rows = BlockRows(block).skip_while(|&(time, _)| time < start);
            rows.try_for_each(|(time, row)| if time <= end { visit(time, row) } else { ControlFlow::Break(()) })
        };
        let mut flow = ControlFlow::Continue(());
        if self.blocks.is_some_and(|blocks| start <= blocks.last_time) {
            store.scan_from(start, |_, block| {
                flow = scan_block(block);
                flow
            })?;
        }
        if flow.is_continue() {
            _ = scan_block(&self.tail);
        }
        Ok(())
    }

    /// Removes the rows before `end_time`, and calls `visit` for each run of them, in order.
    #[inline]
    pub fn drain_before(
        &mut self,
        end_time: Micros,
        store: &mut SideBlocks,
        mut visit: impl FnMut(&[u8]),
    ) -> anyhow::Result<()> {
        while let Some(blocks) = self.blocks.as_mut().filter(|blocks| blocks.first_time < end_time) {
            let Some((key, block)) = store.find_first_from(blocks.first_time)? else {
                self.blocks = None;
                break;
            };
            let (drained, rest) = block.split_at(find_offset(&block, end_time));
            visit(drained);
            match get_first_time(rest) {
                None => store.remove(key)?,
                Some(first_time) => {
                    blocks.first_time = first_time;
                    if !drained.is_empty() {
                        store.put(key, rest)?;
                    }
                }
            }
        }
        if self.blocks.is_none() {
            let drained_length =
                if self.last_time < end_time { self.tail.len() } else { find_offset(&self.tail, end_time) };
            visit(&self.tail[..drained_length]);
            self.tail.drain(..drained_length);
        }
        Ok(())
    }
}

impl BlockSummary {
    /// `time` is before `self.last_time`.
    fn insert(&mut self, time: Micros, row: &[u8], store: &mut SideBlocks) -> anyhow::Result<()> {
        let Some((key, mut block)) = store.find_first_from(time + 1)? else {
            anyhow::bail!("the join's state is corrupt: a block of its buffer is missing");
        };
        insert_row(&mut block, time, row);
        self.first_time = self.first_time.min(time);
        let split = (block.len() > 2 * MAX_BLOCK_BYTES).then(|| find_split(&block, key.last_time)).flatten();
        let Some((prefix_length, last_time)) = split else { return store.put(key, &block) };
        self.next_serial += 1;
        store.put(BlockKey { last_time, serial: self.next_serial - 1 }, &block[..prefix_length])?;
        store.put(key, &block[prefix_length..])
    }
}
