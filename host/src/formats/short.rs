//! Compares, checks and copies the short byte strings that records are made of, for which a call to `memcmp` or
//! `memcpy` costs more than the work. Each takes a string as two overlapping words.

use std::mem::MaybeUninit;

const HIGH_BITS: u64 = u64::from_ne_bytes([0x80; 8]);

/// Two words that hold every byte of a string of 4 to 16, and nothing else.
#[inline(always)]
pub fn read_words(bytes: &[u8]) -> Option<[u64; 2]> {
    let twice = |half: &[u8; 4]| u64::from(u32::from_le_bytes(*half)) * 0x1_0000_0001;
    match bytes.len() {
        8..=16 => Some([*bytes.first_chunk()?, *bytes.last_chunk()?].map(u64::from_le_bytes)),
        4..8 => Some([bytes.first_chunk()?, bytes.last_chunk()?].map(twice)),
        _ => None,
    }
}

#[inline(always)]
pub fn same_bytes(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len()
        && match (read_words(a), read_words(b)) {
            (Some(a), Some(b)) => (a[0] ^ b[0]) | (a[1] ^ b[1]) == 0,
            _ if a.len() < 4 => a.iter().zip(b).all(|(a, b)| a == b),
            _ => a == b,
        }
}

#[inline(always)]
pub(super) fn is_ascii(bytes: &[u8]) -> bool {
    let Some(last) = bytes.last_chunk::<16>() else {
        return read_words(bytes).map_or_else(|| bytes.is_ascii(), |[a, b]| (a | b) & HIGH_BITS == 0);
    };
    let all = bytes.as_chunks().0.iter().fold(u128::from_le_bytes(*last), |all, next| all | u128::from_le_bytes(*next));
    (all as u64 | (all >> 64) as u64) & HIGH_BITS == 0
}

/// `extend_from_slice`.
#[inline(always)]
pub fn append(bytes: &[u8], out: &mut Vec<u8>) {
    #[inline(always)]
    fn copy_ends<const N: usize>(bytes: &[u8], to: &mut [MaybeUninit<u8>]) {
        let last = bytes.len() - N;
        to[..N].write_copy_of_slice(&bytes[..N]);
        to[last..][..N].write_copy_of_slice(&bytes[last..][..N]);
    }
    out.reserve(bytes.len());
    let (filled, to) = (out.len(), &mut out.spare_capacity_mut()[..bytes.len()]);
    match bytes.len() {
        0 => {}
        8..=16 => copy_ends::<8>(bytes, to),
        17..=32 => copy_ends::<16>(bytes, to),
        4..8 => copy_ends::<4>(bytes, to),
        2..4 => copy_ends::<2>(bytes, to),
        _ => _ = to.write_copy_of_slice(bytes),
    }
    // SAFETY: each arm writes all of `to`.
    unsafe { out.set_len(filled + bytes.len()) };
}

/// Appends `data[start..][..length]`. Up to `N` bytes are copied as `N`, which needs no branch on their length.
#[inline(always)]
pub fn append_from<const N: usize>(data: &[u8], start: usize, length: usize, out: &mut Vec<u8>) {
    let filled = out.len() + length;
    match (data[start..].first_chunk::<N>(), out.spare_capacity_mut().first_chunk_mut::<N>()) {
        (Some(from), Some(to)) if length <= N => {
            to.write_copy_of_slice(from);
            // SAFETY: at least `length` bytes were just written.
            unsafe { out.set_len(filled) };
        }
        _ => {
            out.reserve(length + N);
            out.extend_from_slice(&data[start..start + length]);
        }
    }
}

/// Like [`append_from`] after `prefix`, with one check of the capacity. Appends nothing, and returns false, unless the
/// bytes can be copied as `N`.
#[inline(always)]
pub(super) fn try_append_prefixed<const N: usize>(
    prefix: [u8; 2],
    data: &[u8],
    start: u32,
    length: u32,
    out: &mut Vec<u8>,
) -> bool {
    let filled = out.len() + prefix.len() + length as usize;
    match (data.get(start as usize..start as usize + N), out.spare_capacity_mut().get_mut(..prefix.len() + N)) {
        (Some(from), Some(to)) if length as usize <= N => {
            to[..prefix.len()].write_copy_of_slice(&prefix);
            to[prefix.len()..].write_copy_of_slice(from);
            // SAFETY: the prefix and at least `length` bytes were just written.
            unsafe { out.set_len(filled) };
            true
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_of_every_length_counts() {
        for length in 0..70u8 {
            let bytes: Vec<_> = (0..length).collect();
            let mut out = vec![9];
            append(&bytes, &mut out);
            assert_eq!(out, [&[9], &bytes[..]].concat());
            for start in 0..bytes.len() {
                let mut part = Vec::with_capacity(start);
                append_from::<16>(&bytes, start / 2, start - start / 2, &mut part);
                assert_eq!(part, bytes[start / 2..start]);
            }
            assert!(same_bytes(&bytes, &out[1..]) && !same_bytes(&bytes, &out) && is_ascii(&bytes));
            for at in 0..bytes.len() {
                let mut changed = bytes.clone();
                changed[at] |= 0x80;
                assert!(!same_bytes(&bytes, &changed) && !is_ascii(&changed), "byte {at} of {length}");
            }
        }
    }
}
