//! A stored segment: an index, and then blocks of entries. The header's checksum covers the index, which has the
//! checksum of each block, so a block can be read and verified alone.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::checkpoint::entry::{self, EntryVisitor};
use crate::checkpoint::format::frame;
use crate::formats::{put_bytes, put_signed};
use crate::huge_pages::reserve_huge_pages;

const KEY_GROUP_COUNT: usize = 1024;
/// An operator's entries are partitioned by key group into blocks of about this size.
const TARGET_BLOCK_BYTES: usize = 1 << 20;
const INDEX_LENGTH_BYTES: usize = 4;

fn compute_key_group(key: &[u8]) -> usize {
    crc32fast::hash(key) as usize % KEY_GROUP_COUNT
}

#[derive(Serialize, Deserialize)]
struct BlockHeader<'a> {
    operator: &'a str,
    key_groups: Range<usize>,
    byte_count: usize,
    checksum: u32,
}

#[derive(Deserialize)]
struct Entry<'a> {
    #[serde(with = "serde_bytes")]
    key: &'a [u8],
    #[serde(borrow)]
    scope: Scope<'a>,
    last_access: i64,
    /// `None` in a tombstone.
    #[serde(borrow, with = "serde_bytes")]
    value: Option<&'a [u8]>,
}

#[derive(Deserialize)]
enum Scope<'a> {
    Value,
    Collection(#[serde(with = "serde_bytes")] &'a [u8]),
    Entry(#[serde(with = "serde_bytes")] &'a [u8], #[serde(with = "serde_bytes")] &'a [u8]),
}

/// Encoded entries of one operator, oldest first.
#[derive(Debug, Default)]
pub struct Block {
    bytes: Vec<u8>,
    /// The size of each entry, so that partitioning need not decode them.
    entry_sizes: Vec<u32>,
}

impl Block {
    /// Appends the postcard of a stored `Entry`, which takes a third of the time that `serde` does.
    #[inline(always)]
    pub fn push(&mut self, &entry::Entry { key, scope, last_access, value }: &entry::Entry) {
        let (start, output) = (self.bytes.len(), &mut self.bytes);
        put_bytes(key, output);
        match scope {
            entry::Scope::Value => output.push(0),
            entry::Scope::Collection(name) => {
                output.push(1);
                put_bytes(name, output);
            }
            entry::Scope::Entry(name, entry_key) => {
                output.push(2);
                put_bytes(name, output);
                put_bytes(entry_key, output);
            }
        }
        put_signed(last_access, output);
        output.push(value.is_some().into());
        if let Some(value) = value {
            put_bytes(value, output);
        }
        self.entry_sizes.push((output.len() - start) as u32);
    }

    pub fn reserve(&mut self, byte_count: usize) {
        reserve_huge_pages(&mut self.bytes, byte_count);
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    fn list_entries(&self) -> impl Iterator<Item = &[u8]> {
        let mut remaining = &self.bytes[..];
        self.entry_sizes.iter().map_while(move |&size| remaining.split_off(..size as usize))
    }
}

fn visit_entries(mut block: &[u8], mut visit: impl FnMut(Entry) -> Result<()>) -> Result<()> {
    while !block.is_empty() {
        let (entry, rest) = postcard::take_from_bytes(block).context("it is corrupt")?;
        visit(entry)?;
        block = rest;
    }
    Ok(())
}

/// Appends `blocks`, partitioned among equal ranges of key groups, and keeps the order of each key's entries. Returns the
/// size of each partition. It copies the entries once, since faulting in fresh memory is most of a checkpoint's cost.
fn append_partitions(blocks: Vec<Block>, output: &mut Vec<u8>) -> Result<Vec<usize>> {
    let byte_count: usize = blocks.iter().map(Block::len).sum();
    let partition_count = byte_count.div_ceil(TARGET_BLOCK_BYTES).next_power_of_two().min(KEY_GROUP_COUNT);
    if partition_count == 1 {
        blocks.iter().for_each(|block| output.extend_from_slice(&block.bytes));
        return Ok(vec![byte_count]);
    }
    let (mut byte_counts, mut partition_indices) = (vec![0; partition_count], Vec::new());
    partition_indices.reserve(blocks.iter().map(|block| block.entry_sizes.len()).sum());
    for block in &blocks {
        for entry in block.list_entries() {
            let (key, _) = postcard::take_from_bytes::<&[u8]>(entry)?;
            let index = compute_key_group(key) * partition_count / KEY_GROUP_COUNT;
            byte_counts[index] += entry.len();
            partition_indices.push(index as u16);
        }
    }
    ensure!(byte_counts.iter().sum::<usize>() == byte_count, "the state of one key exceeds 4 GiB");
    let reserve_range = |&byte_count: &usize| {
        output.resize(output.len() + byte_count, 0);
        output.len() - byte_count
    };
    let mut offsets: Vec<_> = byte_counts.iter().map(reserve_range).collect();
    let mut partition_indices = partition_indices.into_iter();
    for block in blocks {
        for (entry, index) in block.list_entries().zip(&mut partition_indices) {
            let offset = &mut offsets[usize::from(index)];
            output[*offset..][..entry.len()].copy_from_slice(entry);
            *offset += entry.len();
        }
    }
    Ok(byte_counts)
}

/// Encodes the blocks of each operator, and returns the object and its checksum. It runs after the checkpoint pause.
pub fn encode_segment(mut operator_blocks: BTreeMap<String, Vec<Block>>) -> Result<(Vec<u8>, u32)> {
    const HEAD_CAPACITY_BYTES: usize = 16 << 10;
    let byte_count: usize = operator_blocks.values().flatten().map(Block::len).sum();
    let (mut index, mut object) = (Vec::new(), Vec::new());
    reserve_huge_pages(&mut object, byte_count + HEAD_CAPACITY_BYTES);
    for (operator, blocks) in &mut operator_blocks {
        let mut offset = object.len();
        let byte_counts = append_partitions(std::mem::take(blocks), &mut object)?;
        let range_length = KEY_GROUP_COUNT / byte_counts.len();
        for (number, byte_count) in byte_counts.into_iter().enumerate().filter(|&(_, byte_count)| byte_count > 0) {
            let key_groups = number * range_length..(number + 1) * range_length;
            let checksum = crc32fast::hash(&object[offset..][..byte_count]);
            index.push(BlockHeader { operator, key_groups, byte_count, checksum });
            offset += byte_count;
        }
    }
    let (index, mut head) = (postcard::to_stdvec(&index)?, Vec::new());
    frame::write_header(&mut head);
    head.extend(u32::try_from(index.len())?.to_le_bytes());
    head.extend(index);
    let checksum = frame::write_checksum(&mut head);
    object.splice(..0, head);
    Ok((object, checksum))
}

pub fn decode_segment(body: &[u8], checksum: u32, visit: &mut EntryVisitor) -> Result<()> {
    const TRUNCATED: &str = "it is corrupt: the segment is truncated";
    let index_length = u32::from_le_bytes(*body.first_chunk().context(TRUNCATED)?) as usize;
    let (index, mut remaining) = body.split_at_checked(INDEX_LENGTH_BYTES + index_length).context(TRUNCATED)?;
    frame::verify_checksum(index, checksum)?;
    for header in postcard::from_bytes::<Vec<BlockHeader>>(&index[INDEX_LENGTH_BYTES..]).context("it is corrupt")? {
        let block;
        (block, remaining) = remaining.split_at_checked(header.byte_count).context(TRUNCATED)?;
        frame::verify_checksum(block, header.checksum)?;
        visit_entries(block, |Entry { key, last_access, value, scope }| {
            let scope = match scope {
                Scope::Value => entry::Scope::Value,
                Scope::Collection(name) => entry::Scope::Collection(name),
                Scope::Entry(name, entry_key) => entry::Scope::Entry(name, entry_key),
            };
            visit(header.operator, entry::Entry { key, scope, last_access, value })
        })?;
    }
    ensure!(remaining.is_empty(), "it is corrupt: {} bytes follow the last block", remaining.len());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn key_group_is_the_crc32_of_the_key() {
        assert_eq!(compute_key_group(b"123456789"), 0xcbf4_3926 % 1024);
    }

    #[test]
    fn large_segment_has_independent_blocks_for_ranges_of_key_groups() {
        let mut block = Block::default();
        for last_access in 0..6000_i64 {
            block.push(&entry::Entry::from_value(&(last_access % 3000).to_le_bytes(), last_access, Some(&[7; 500])));
        }
        let (object, _) = encode_segment(BTreeMap::from([("count".to_owned(), vec![block])])).unwrap();
        let (index, mut remaining) = postcard::take_from_bytes::<Vec<BlockHeader>>(&object[16..]).unwrap();
        assert_eq!(index.len(), 4);
        let mut access_times = BTreeMap::<_, Vec<_>>::new();
        for header in index {
            let block = remaining.split_off(..header.byte_count).unwrap();
            assert_eq!(crc32fast::hash(block), header.checksum);
            let check_entry = |entry: Entry| {
                assert!(header.key_groups.contains(&compute_key_group(entry.key)));
                access_times.entry(entry.last_access % 3000).or_default().push(entry.last_access);
                Ok(())
            };
            visit_entries(block, check_entry).unwrap();
        }
        assert_eq!(access_times, (0..3000).map(|key| (key, vec![key, key + 3000])).collect());
    }
}
