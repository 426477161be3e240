//! The framing of log entries, and the difference between a torn write and corruption.

use anyhow::bail;

use crate::record::RawBatch;

const HEADER_BYTES: usize = 8;
/// After a power failure, a sector that was never written reads as zeros.
const SECTOR_BYTES: usize = 512;
/// An intact entry can end with this many zeros: no faults, and no envelopes.
const MAX_TRAILING_ZEROS: usize = 2;

pub fn encode_entry(raw_batch: &RawBatch) -> anyhow::Result<Vec<u8>> {
    let mut entry = postcard::to_extend(raw_batch, vec![0; HEADER_BYTES])?;
    let (header, body) = entry.split_at_mut(HEADER_BYTES);
    header[..4].copy_from_slice(&u32::try_from(body.len())?.to_le_bytes());
    header[4..].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
    Ok(entry)
}

/// Returns the body of the entry at `offset` in `file`, and advances `offset` past it. Returns `None` at the end of
/// the file or at a torn last entry, and an error at a corrupt entry.
pub fn read_entry<'a>(file: &'a [u8], offset: &mut usize) -> anyhow::Result<Option<&'a [u8]>> {
    let Some((length, checksum, rest)) = split_header(&file[*offset..]) else { return Ok(None) };
    let body = rest.get(..length);
    if let Some(body) = body.filter(|body| length > 0 && crc32fast::hash(body) == checksum) {
        *offset += HEADER_BYTES + length;
        return Ok(Some(body));
    }
    // No checksum covers the length, but postcard is self-delimiting, so an intact body shows its true length.
    let decoded_length = postcard::take_from_bytes::<RawBatch>(rest).map(|(_, unused)| rest.len() - unused.len());
    if let Ok(actual_length) = decoded_length
        && crc32fast::hash(&rest[..actual_length]) == checksum
    {
        bail!("the entry at byte {offset} declares {length} bytes and has {actual_length}");
    }
    let is_truncated = body.is_none() && decoded_length == Err(postcard::Error::DeserializeUnexpectedEnd);
    let is_last = rest.iter().skip(length).all(|&byte| byte == 0);
    let is_unwritten = is_last && (length == 0 || has_zeroed_sector(file, *offset));
    if (is_truncated || is_unwritten) && !ends_with_intact_entry(rest) {
        return Ok(None);
    }
    bail!("the entry at byte {offset} fails its checksum")
}

/// Returns the length, the checksum and the bytes after the header.
fn split_header(bytes: &[u8]) -> Option<(usize, u32, &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (checksum, rest) = rest.split_first_chunk()?;
    Some((u32::from_le_bytes(*length) as usize, u32::from_le_bytes(*checksum), rest))
}

fn has_zeroed_sector(file: &[u8], offset: usize) -> bool {
    let mut sectors = file.get(offset.next_multiple_of(SECTOR_BYTES)..).unwrap_or_default().chunks(SECTOR_BYTES);
    sectors.any(|sector| sector.len() > MAX_TRAILING_ZEROS && sector.iter().all(|&byte| byte == 0))
}

/// Nothing is appended after a torn entry, so a later intact entry proves corruption.
fn ends_with_intact_entry(bytes: &[u8]) -> bool {
    let mut candidates = (0..bytes.len()).filter_map(|start| split_header(&bytes[start..]));
    candidates.any(|(length, checksum, body)| length > 0 && length == body.len() && crc32fast::hash(body) == checksum)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::formats::Format;
    use crate::record::{Frame, SourceSplit};

    /// Returns a log file, and the end offset of each entry.
    fn build_log() -> (Vec<u8>, Vec<usize>) {
        let (mut random, mut file, mut ends) = (fastrand::Rng::with_seed(1), Vec::new(), Vec::new());
        let split = Arc::new(SourceSplit { source: "in".into(), name: "stdin".into(), unit: "line".into() });
        for (number, length) in [(1, 3), (2, 700), (3, 40), (4, 600)] {
            let data = (0..length).map(|_| random.alphanumeric() as u8).collect();
            let (split, rows) = (split.clone(), vec![Frame { span: 0..length, number }]);
            let raw_batch = RawBatch { split, format: Format::Text, data, rows, faults: Vec::new(), envelopes: None };
            file.extend(encode_entry(&raw_batch).unwrap());
            ends.push(file.len());
        }
        (file, ends)
    }

    fn count_entries(file: &[u8]) -> anyhow::Result<usize> {
        let (mut offset, mut entry_count) = (0, 0);
        while read_entry(file, &mut offset)?.is_some() {
            entry_count += 1;
        }
        Ok(entry_count)
    }

    #[test]
    fn every_flipped_bit_is_corruption() {
        let (file, _) = build_log();
        for bit in 0..8 * file.len() {
            let mut corrupt = file.clone();
            corrupt[bit / 8] ^= 1 << (bit % 8);
            assert!(count_entries(&corrupt).is_err(), "bit {bit}");
        }
    }

    #[test]
    fn overwritten_header_before_an_intact_entry_is_corruption() {
        let (file, ends) = build_log();
        for seed in 0..300 {
            let (mut random, mut corrupt) = (fastrand::Rng::with_seed(seed), file.clone());
            corrupt[ends[0]..ends[0] + 24].fill_with(|| if seed == 0 { 0 } else { random.u8(..) });
            assert!(count_entries(&corrupt).is_err(), "seed {seed}");
        }
    }

    #[test]
    fn truncated_or_unwritten_tail_keeps_the_entries_before_it() {
        let (file, ends) = build_log();
        for length in 0..=file.len() {
            let expected = ends.partition_point(|&end| end <= length);
            assert_eq!(count_entries(&file[..length]).unwrap(), expected, "truncated at {length}");
            if length % SECTOR_BYTES == 0 || ends.contains(&length) {
                let mut zeroed = file.clone();
                zeroed[length..].fill(0);
                assert_eq!(count_entries(&zeroed).unwrap(), expected, "zeroed from {length}");
            }
        }
    }
}
