//! The pieces of postcard. Every Wasm call pays a stack check and an epoch check, and a copy of unknown length is a
//! call to the host, so these are made to inline whole and to move short values as words. Through serde, the same
//! records take about twice as long.

use super::Fallible;
use crate::Data;

#[cold]
pub fn mismatch() -> String {
    "the value does not match its schema".to_owned()
}

#[inline(always)]
pub fn decode<T: Data>(mut cell: &[u8]) -> Fallible<T> {
    T::read(&mut cell)
}

/// A state, a memo or an accumulator. An empty cell is the default.
#[inline(always)]
pub(super) fn decode_or_default<T: Data + Default>(cell: &[u8]) -> Fallible<T> {
    if cell.is_empty() { Ok(T::default()) } else { decode(cell) }
}

pub(crate) fn to_vec<T: Data>(value: &T) -> Fallible<Vec<u8>> {
    let mut out = Vec::new();
    value.write(&mut out)?;
    Ok(out)
}

#[inline(always)]
pub(crate) fn read_array<const N: usize>(input: &mut &[u8]) -> Fallible<[u8; N]> {
    let (bytes, rest) = input.split_first_chunk().ok_or_else(mismatch)?;
    *input = rest;
    Ok(*bytes)
}

/// The high bit of each byte: LEB128's continuation bit, which no ASCII character has.
const HIGH_BITS: u64 = 0x8080_8080_8080_8080;

/// Concatenates the low 7 bits of each byte of `word`.
#[inline(always)]
fn pack_groups(word: u64) -> u64 {
    let word = (word & 0x007f_007f_007f_007f) | ((word & 0x7f00_7f00_7f00_7f00) >> 1);
    let word = (word & 0x0000_3fff_0000_3fff) | ((word & 0x3fff_0000_3fff_0000) >> 2);
    (word & 0x0fff_ffff) | ((word >> 32) << 28)
}

/// The inverse of [`pack_groups`], for the low 56 bits of `number`.
#[inline(always)]
fn unpack_groups(number: u64) -> u64 {
    let word = (number & 0x0fff_ffff) | ((number >> 28) << 32);
    let word = (word & 0x0000_3fff_0000_3fff) | ((word << 2) & 0x3fff_0000_3fff_0000);
    (word & 0x007f_007f_007f_007f) | ((word << 1) & 0x7f00_7f00_7f00_7f00)
}

/// LEB128.
#[inline(always)]
pub fn read_number(input: &mut &[u8]) -> Fallible<u64> {
    if let [small @ ..0x80, rest @ ..] = *input {
        *input = rest;
        return Ok(u64::from(*small));
    }
    if let Some(word) = input.first_chunk().copied().map(u64::from_le_bytes) {
        let end_bits = !word & HIGH_BITS;
        if end_bits != 0 {
            *input = &input[end_bits.trailing_zeros() as usize / 8 + 1..];
            return Ok(pack_groups(word & (end_bits ^ (end_bits - 1))));
        }
    }
    let mut number = 0;
    for (index, byte) in input.iter().take(10).enumerate() {
        number |= u64::from(byte & 0x7f) << (7 * index);
        if *byte < 0x80 {
            *input = &input[index + 1..];
            return Ok(number);
        }
    }
    Err(mismatch())
}

#[inline(always)]
pub fn write_number(number: u64, out: &mut Vec<u8>) {
    if number < 0x80 {
        return out.push(number as u8);
    }
    let length = number.ilog2() as usize / 7 + 1;
    let word = unpack_groups(number) | (HIGH_BITS >> (8 * 9usize.saturating_sub(length)));
    out.reserve(10);
    let spare = &mut out.spare_capacity_mut()[..10];
    spare[..8].write_copy_of_slice(&word.to_le_bytes());
    // Bit 63 is both the ninth byte's continuation bit and the tenth byte's value.
    spare[8..].write_copy_of_slice(&[(number >> 56) as u8, 1]);
    // SAFETY: 10 bytes were just written, and `length` is at most 10.
    unsafe { out.set_len(out.len() + length) };
}

/// A length, and then that many bytes.
#[inline(always)]
pub(crate) fn read_bytes<'a>(input: &mut &'a [u8]) -> Fallible<&'a [u8]> {
    let length = usize::try_from(read_number(input)?).ok();
    length.and_then(|length| input.split_off(..length)).ok_or_else(mismatch)
}

#[inline(always)]
pub(crate) fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_number(bytes.len() as u64, out);
    append(bytes, out);
}

/// `extend_from_slice`, in which up to 32 bytes move as two overlapping words.
#[inline(always)]
pub(crate) fn append(bytes: &[u8], out: &mut Vec<u8>) {
    #[inline(always)]
    fn ends<const N: usize>(bytes: &[u8], to: &mut [std::mem::MaybeUninit<u8>]) {
        let last = bytes.len() - N;
        to[..N].write_copy_of_slice(&bytes[..N]);
        to[last..][..N].write_copy_of_slice(&bytes[last..][..N]);
    }
    out.reserve(bytes.len());
    let to = &mut out.spare_capacity_mut()[..bytes.len()];
    match bytes.len() {
        8..=16 => ends::<8>(bytes, to),
        17..=32 => ends::<16>(bytes, to),
        4..8 => ends::<4>(bytes, to),
        2..4 => ends::<2>(bytes, to),
        _ => _ = to.write_copy_of_slice(bytes),
    }
    // SAFETY: each arm writes all of `to`.
    unsafe { out.set_len(out.len() + bytes.len()) };
}

/// `str::from_utf8`, with no call for short ASCII.
#[inline(always)]
pub(crate) fn text(bytes: &[u8]) -> Result<&str, std::str::Utf8Error> {
    let is_ascii = match (bytes.first_chunk(), bytes.last_chunk()) {
        (Some(first), Some(last)) if bytes.len() <= 16 => {
            (u64::from_le_bytes(*first) | u64::from_le_bytes(*last)) & HIGH_BITS == 0
        }
        _ => bytes.len() <= 64 && bytes.is_ascii(),
    };
    // SAFETY: ASCII is UTF-8.
    if is_ascii { Ok(unsafe { str::from_utf8_unchecked(bytes) }) } else { str::from_utf8(bytes) }
}

/// `to_owned`, by way of [`append`].
#[inline(always)]
pub(crate) fn owned(text: &str) -> String {
    let mut bytes = Vec::with_capacity(text.len());
    append(text.as_bytes(), &mut bytes);
    // SAFETY: these are a `str`'s bytes.
    unsafe { String::from_utf8_unchecked(bytes) }
}
