//! Encodes rows as the data of a `COPY`: in the binary format where possible, and otherwise in the text format.
//!
//! Checkpoints store cells as text, so they are converted for each write. The binary encoders take only values that
//! PostgreSQL would read in the same way from text. Any other value makes the whole write use the text format.

use tokio_postgres::types::Type;

use super::table::{NULL, split_cells};
use crate::formats::{parse_timestamp, to_epoch_days};

/// The signature, the flags and the length of the header extension.
const BINARY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
/// PostgreSQL counts from 2000-01-01.
const EPOCH_OFFSET_DAYS: i32 = 10_957;
const EPOCH_OFFSET_MICROS: i64 = EPOCH_OFFSET_DAYS as i64 * 86_400_000_000;

/// Appends the binary form of a cell's text.
pub type BinaryEncoder = fn(&[u8], &mut Vec<u8>) -> Option<()>;

pub fn find_binary_encoder(type_id: u32) -> Option<BinaryEncoder> {
    Some(match Type::from_oid(type_id)? {
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::JSON => |text, out| append_bytes(text, out),
        // The first byte is the format's version.
        Type::JSONB => |text, out| append_bytes(&[1], out).and(append_bytes(text, out)),
        Type::BOOL => |text, out| append_bytes(&[parse_text::<bool>(text)?.into()], out),
        Type::INT2 => |text, out| append_bytes(&parse_text::<i16>(text)?.to_be_bytes(), out),
        Type::INT4 => |text, out| append_bytes(&parse_text::<i32>(text)?.to_be_bytes(), out),
        Type::INT8 => |text, out| append_bytes(&parse_text::<i64>(text)?.to_be_bytes(), out),
        // PostgreSQL rejects a number that overflows, or that underflows to zero.
        Type::FLOAT4 => |text, out| {
            let float = parse_text::<f32>(text).filter(|float| float.is_normal() || is_zero(text))?;
            append_bytes(&float.to_be_bytes(), out)
        },
        Type::FLOAT8 => |text, out| {
            let float = parse_text::<f64>(text).filter(|float| float.is_normal() || is_zero(text))?;
            append_bytes(&float.to_be_bytes(), out)
        },
        Type::TIMESTAMP | Type::TIMESTAMPTZ => |text, out| {
            let micros = parse_timestamp(str::from_utf8(text).ok()?).ok()?;
            append_bytes(&(micros - EPOCH_OFFSET_MICROS).to_be_bytes(), out)
        },
        Type::DATE => {
            |text, out| append_bytes(&(to_epoch_days(parse_text(text)?) - EPOCH_OFFSET_DAYS).to_be_bytes(), out)
        }
        Type::BYTEA => |text, out| decode_hex(text.strip_prefix(b"\\x")?, out),
        Type::UUID => |text, out| {
            let groups = || text.split(|&byte| byte == b'-');
            groups().map(<[u8]>::len).eq([8, 4, 4, 4, 12]).then_some(())?;
            groups().try_for_each(|group| decode_hex(group, out))
        },
        _ => return None,
    })
}

fn append_bytes(bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    out.extend_from_slice(bytes);
    Some(())
}

fn parse_text<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

fn is_zero(number: &[u8]) -> bool {
    number.iter().all(|byte| b"-0.".contains(byte))
}

fn decode_hex(digits: &[u8], out: &mut Vec<u8>) -> Option<()> {
    for &[high, low] in digits.as_chunks().0 {
        out.push((char::from(high).to_digit(16)? << 4 | char::from(low).to_digit(16)?) as u8);
    }
    Some(())
}

/// Yields each used column's index and text, which is `None` for null.
fn list_values<'a>(row: &'a [u8], is_used: &'a [bool]) -> impl Iterator<Item = (usize, Option<&'a [u8]>)> {
    let used_cells = split_cells(&row[1..]).enumerate().filter(|&(index, _)| is_used.get(index) == Some(&true));
    used_cells.map(|(index, cell)| (index, cell.filter(|cell| cell[..4] != NULL.to_be_bytes()).map(|cell| &cell[4..])))
}

/// Returns `None` if a used column or a value has no binary encoding.
pub fn encode_binary(rows: &[&[u8]], is_used: &[bool], encoders: &[Option<BinaryEncoder>]) -> Option<Vec<u8>> {
    // Even a column of nulls needs a type that has a binary input function.
    if is_used.iter().zip(encoders).any(|(&is_used, encoder)| is_used && encoder.is_none()) {
        return None;
    }
    let column_count = is_used.iter().filter(|&&is_used| is_used).count() as i16;
    let mut out = Vec::with_capacity(rows.iter().map(|row| row.len() + 8).sum());
    out.extend_from_slice(BINARY_HEADER);
    for row in rows {
        out.extend_from_slice(&column_count.to_be_bytes());
        for (index, text) in list_values(row, is_used) {
            out.extend_from_slice(&NULL.to_be_bytes());
            let (Some(text), start) = (text, out.len()) else { continue };
            encoders[index]?(text, &mut out)?;
            let length = (out.len() - start) as i32;
            out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        }
    }
    out.extend_from_slice(&(-1i16).to_be_bytes());
    Some(out)
}

pub fn encode_text(rows: &[&[u8]], is_used: &[bool]) -> Vec<u8> {
    let mut out = Vec::with_capacity(rows.iter().map(|row| row.len()).sum());
    for row in rows {
        for (_, text) in list_values(row, is_used) {
            match text {
                Some(text) => escape_text(text, &mut out),
                None => out.extend_from_slice(b"\\N"),
            }
            out.push(b'\t');
        }
        out.pop();
        out.push(b'\n');
    }
    out
}

fn escape_text(text: &[u8], out: &mut Vec<u8>) {
    for &byte in text {
        match byte {
            b'\\' => out.extend_from_slice(b"\\\\"),
            b'\t' => out.extend_from_slice(b"\\t"),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            _ => out.push(byte),
        }
    }
}
