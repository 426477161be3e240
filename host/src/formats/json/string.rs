//! Escapes JSON strings, and removes line breaks from JSON text.

use crate::formats::short;
use crate::formats::short::append;

/// In valid JSON a raw line break is always between tokens, so it can go, with the indentation around it.
pub fn copy_on_one_line(json: &[u8], out: &mut Vec<u8>) {
    let mut start = 0;
    for end in memchr::memchr2_iter(b'\n', b'\r', json).chain([json.len()]) {
        out.extend_from_slice(json[start..end].trim_ascii());
        start = end + 1;
    }
}

/// Sets the high bit of the first byte that needs an escape in a JSON string, and perhaps of some after it.
#[inline(always)]
fn specials(word: u64) -> u64 {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    // Flipping bit 1 moves the quote next to the control characters, so that one subtraction finds both.
    let quote_or_control = (word ^ (ONES * 2)).wrapping_sub(ONES * 0x21);
    let backslash = (word ^ (ONES * u64::from(b'\\'))).wrapping_sub(ONES);
    (quote_or_control | backslash) & !word & (ONES * 0x80)
}

/// How many leading bytes need no escape in a JSON string. It looks at eight at a time.
#[inline(always)]
pub(super) fn plain_prefix(text: &[u8]) -> usize {
    let mut at = 0;
    while let Some(word) = text[at..].first_chunk() {
        let found = specials(u64::from_le_bytes(*word));
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    at + text[at..].iter().take_while(|&&byte| byte >= 0x20 && byte != b'"' && byte != b'\\').count()
}

/// Whether `text` stands for itself between quotes.
#[inline(always)]
pub fn is_plain(text: &[u8]) -> bool {
    match short::read_words(text) {
        Some([first, last]) => specials(first) | specials(last) == 0,
        None => plain_prefix(text) == text.len(),
    }
}

/// Appends `text`, which must be UTF-8, in quotes and with the escapes that `serde_json` uses.
#[inline(always)]
pub fn write_json_string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    if is_plain(text) {
        append(text, out);
    } else {
        write_escaped(text, out);
    }
    out.push(b'"');
}

fn write_escaped(mut text: &[u8], out: &mut Vec<u8>) {
    const HEX: &[u8; 16] = b"0123456789abcdef";
    loop {
        let (plain, rest) = text.split_at(plain_prefix(text));
        out.extend_from_slice(plain);
        let Some((&special, rest)) = rest.split_first() else { return };
        out.push(b'\\');
        match special {
            b'"' | b'\\' => out.push(special),
            b'\n' => out.push(b'n'),
            b'\r' => out.push(b'r'),
            b'\t' => out.push(b't'),
            0x08 => out.push(b'b'),
            0x0c => out.push(b'f'),
            _ => out.extend([b'u', b'0', b'0', HEX[usize::from(special >> 4)], HEX[usize::from(special & 15)]]),
        }
        text = rest;
    }
}
