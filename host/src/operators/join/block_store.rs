//! The blocks of one key's buffers, as collections in the entry store.

use std::ops::ControlFlow;

use crate::index::CollectionIndex;
use crate::plan::JoinSide;
use crate::record::Micros;
use crate::state::entry_store::{EntryStore, INTERNAL_NAME_PREFIX, ScanRange};

pub fn get_collection_name(side: JoinSide) -> &'static [u8] {
    if side == JoinSide::Left { &[INTERNAL_NAME_PREFIX, b'L'] } else { &[INTERNAL_NAME_PREFIX, b'R'] }
}

#[derive(Clone, Copy)]
pub struct BlockKey {
    pub last_time: Micros,
    pub serial: u64,
}

impl BlockKey {
    /// Bytes that sort by time and then by serial number.
    fn encode(self) -> [u8; 16] {
        (u128::from((self.last_time ^ Micros::MIN).cast_unsigned()) << 64 | u128::from(self.serial)).to_be_bytes()
    }

    fn decode(bytes: &[u8]) -> Self {
        let number = u128::from_be_bytes(bytes.try_into().unwrap_or_default());
        Self { last_time: (number >> 64) as Micros ^ Micros::MIN, serial: number as u64 }
    }
}

/// It opens a side's collection on first use, so that a key with no blocks costs no lookup.
pub struct BlockStore<'a> {
    entries: &'a mut EntryStore,
    key: &'a [u8],
    collections: [Option<CollectionIndex>; 2],
}

/// The blocks of one side.
pub struct SideBlocks<'s, 'a> {
    store: &'s mut BlockStore<'a>,
    side: JoinSide,
}

impl<'a> BlockStore<'a> {
    #[inline]
    pub fn new(entries: &'a mut EntryStore, key: &'a [u8]) -> Self {
        Self { entries, key, collections: [None; 2] }
    }

    #[inline]
    pub fn select_side(&mut self, side: JoinSide) -> SideBlocks<'_, 'a> {
        SideBlocks { store: self, side }
    }
}

impl SideBlocks<'_, '_> {
    fn open(&mut self) -> anyhow::Result<(&mut EntryStore, CollectionIndex)> {
        let BlockStore { entries, key, collections } = self.store;
        let index = match &mut collections[self.side as usize] {
            Some(index) => *index,
            unopened => *unopened.insert(entries.open(key, get_collection_name(self.side))?),
        };
        Ok((entries, index))
    }

    pub fn put(&mut self, key: BlockKey, block: &[u8]) -> anyhow::Result<()> {
        let (entries, index) = self.open()?;
        entries.put(index, &key.encode(), block).map(drop)
    }

    pub fn remove(&mut self, key: BlockKey) -> anyhow::Result<()> {
        let (entries, index) = self.open()?;
        entries.remove(index, &key.encode()).map(drop)
    }

    /// Visits the blocks whose last time is at or after `time`, in order.
    pub fn scan_from(
        &mut self,
        time: Micros,
        mut visit: impl FnMut(BlockKey, &[u8]) -> ControlFlow<()>,
    ) -> anyhow::Result<()> {
        let (entries, index) = self.open()?;
        let start = BlockKey { last_time: time, serial: 0 }.encode();
        let range = ScanRange { start: &start, ..ScanRange::default() };
        entries.scan(index, range, |key, block| visit(BlockKey::decode(key), block).is_continue())
    }

    /// A copy of the first block whose last time is at or after `time`.
    pub fn find_first_from(&mut self, time: Micros) -> anyhow::Result<Option<(BlockKey, Vec<u8>)>> {
        let mut first = None;
        self.scan_from(time, |key, block| {
            first = Some((key, block.to_vec()));
            ControlFlow::Break(())
        })?;
        Ok(first)
    }
}
