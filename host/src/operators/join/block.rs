//! A run of rows in order of event time. Each row is its time and its length, in little endian, and then its bytes.

use crate::record::Micros;

const HEADER_BYTES: usize = 12;

/// Iterates over the times and bytes of a block's rows. It ends at a row that is truncated.
#[derive(Clone)]
pub struct BlockRows<'a>(pub &'a [u8]);

impl<'a> Iterator for BlockRows<'a> {
    type Item = (Micros, &'a [u8]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let (time, rest) = self.0.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let row;
        (row, self.0) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        Some((Micros::from_le_bytes(*time), row))
    }
}

#[inline]
pub fn get_first_time(block: &[u8]) -> Option<Micros> {
    block.first_chunk().copied().map(Micros::from_le_bytes)
}

#[inline]
pub fn append_row(block: &mut Vec<u8>, time: Micros, row: &[u8]) {
    block.reserve(HEADER_BYTES + row.len());
    block.extend_from_slice(&time.to_le_bytes());
    block.extend_from_slice(&(row.len() as u32).to_le_bytes());
    block.extend_from_slice(row);
}

/// The offset of the first row at or after `time`.
#[inline]
pub fn find_offset(block: &[u8], time: Micros) -> usize {
    BlockRows(block).take_while(|&(row_time, _)| row_time < time).map(|(_, row)| HEADER_BYTES + row.len()).sum()
}

/// Inserts a row after those that have the same time.
pub fn insert_row(block: &mut Vec<u8>, time: Micros, row: &[u8]) {
    let offset = find_offset(block, time + 1);
    append_row(block, time, row);
    block[offset..].rotate_right(HEADER_BYTES + row.len());
}

/// The length and the last time of a prefix of about half the block, whose rows are all before `end_time`.
pub fn find_split(block: &[u8], end_time: Micros) -> Option<(usize, Micros)> {
    let mut split = None;
    for (time, row) in BlockRows(block).take_while(|&(time, _)| time < end_time) {
        let length = split.map_or(0, |(length, _)| length);
        if length >= block.len() / 2 {
            break;
        }
        split = Some((length + HEADER_BYTES + row.len(), time));
    }
    split
}
