//! Numbers as spreadsheets write them: `1,5`, `1.234,50`, `1 234`, `+7`, `.5`.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::formats::error::{Result, ValueError, excerpt};
use crate::formats::json::Number;
use crate::formats::schema::Schema;
use crate::formats::typed::wire;

/// What stands between a number's integer part and its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub enum DecimalMark {
    #[serde(rename = ".")]
    Point,
    #[serde(rename = ",")]
    Comma,
}

impl DecimalMark {
    /// The mark that a cell has, if it is a number that reads only one way.
    pub fn shown_by(cell: &[u8]) -> Option<Self> {
        let text = str::from_utf8(cell).ok()?;
        match (normalize_with_mark(text, '.', ',', false), normalize_with_mark(text, ',', '.', false)) {
            (Some(_), None) => Some(Self::Point),
            (None, Some(_)) => Some(Self::Comma),
            _ => None,
        }
    }
}

/// The number syntax of one column.
#[derive(Clone, Copy)]
pub struct Style {
    pub(super) mark: DecimalMark,
    pub(super) is_certain: bool,
}

impl Style {
    pub const POINT: Self = Self { mark: DecimalMark::Point, is_certain: true };
}

type Plain = SmallVec<[u8; 48]>;

#[inline(always)]
pub fn put_number(cell: &[u8], schema: &Schema, style: Style, out: &mut Vec<u8>) -> Result<()> {
    let integer = if matches!(schema, Schema::U64 | Schema::I64) { Number::parse_digits(cell) } else { None };
    if let Some(number) = if integer.is_some() { integer } else { parse_plain(cell, style) }
        && wire::put_number(&number, schema, out)
    {
        return Ok(());
    }
    put_normalized(cell, schema, style, out)
}

/// Appends the number in JSON's syntax, with all its digits.
#[inline]
pub fn put_decimal(cell: &[u8], style: Style, out: &mut Vec<u8>) -> Result<()> {
    match parse_plain(cell, style) {
        Some(_) => out.extend_from_slice(cell),
        None => out.extend_from_slice(&normalize_number(cell, &Schema::F64, style)?),
    }
    Ok(())
}

/// The number, if `cell` is already in JSON's syntax.
#[inline(always)]
fn parse_plain(cell: &[u8], style: Style) -> Option<Number<'_>> {
    // Where commas are the usual mark, a point before three digits may be there to group thousands.
    let may_group = style.mark == DecimalMark::Comma && cell.contains(&b'.');
    if may_group { None } else { Number::parse_exact(cell) }
}

fn put_normalized(cell: &[u8], schema: &Schema, style: Style, out: &mut Vec<u8>) -> Result<()> {
    let plain = normalize_number(cell, schema, style)?;
    let fits = Number::at_start(&plain).is_some_and(|number| wire::put_number(&number, schema, out));
    if fits { Ok(()) } else { Err(wire::describe_invalid_number(cell, schema)) }
}

/// Returns `cell` in JSON's syntax.
fn normalize_number(cell: &[u8], schema: &Schema, style: Style) -> Result<Plain> {
    let text = str::from_utf8(cell).unwrap_or_default().trim();
    let is_integer = schema.integer_range().is_some();
    let (usual, other) = match style.mark {
        DecimalMark::Point => ('.', ','),
        DecimalMark::Comma => (',', '.'),
    };
    let by_usual = normalize_with_mark(text, usual, other, is_integer);
    let by_other = if style.is_certain { None } else { normalize_with_mark(text, other, usual, is_integer) };
    let plain = match (by_usual, by_other) {
        // Only `1,234` and its like read both ways. The usual mark is believed, but not the usual grouping.
        (Some(a), Some(b)) if a != b && !text.contains(usual) => {
            return Err(ValueError::new(format_args!(
                "{} could be {} or {}; set the source's `decimal` to \".\" or \",\"",
                excerpt(cell),
                excerpt(&a),
                excerpt(&b)
            )));
        }
        (None, Some(_)) if is_integer && normalize_with_mark(text, usual, other, false).is_some() => None,
        (a, b) => a.or(b),
    };
    plain.ok_or_else(|| {
        ValueError::new(format_args!("expected {}, found \"{}\"", schema.describe_expected(), excerpt(cell)))
    })
}

/// `text` in JSON's syntax, if it is a number with this decimal `mark`. If `is_integer`, a fraction must be all zeros.
fn normalize_with_mark(text: &str, mark: char, grouper: char, is_integer: bool) -> Option<Plain> {
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let (negative, text) = match text.strip_prefix(['-', '−']) {
        Some(rest) => (true, rest),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    };
    let (text, exponent) = text.split_at(text.find(['e', 'E']).unwrap_or(text.len()));
    let (integer, fraction) = text.split_once(mark).unwrap_or((text, ""));
    if (integer.is_empty() && fraction.is_empty()) || !is_digits(fraction) {
        return None;
    }
    let mut groups = integer.split([grouper, ' ', '\u{a0}', '\u{202f}', '\'', '’']);
    let first = groups.next().filter(|first| is_digits(first))?;
    let mut plain = Plain::from_slice(if negative { b"-" } else { b"" });
    let significant = first.trim_start_matches('0');
    plain.extend_from_slice(if significant.is_empty() { b"0" } else { significant.as_bytes() });
    for group in groups {
        if !(1..=3).contains(&first.len()) || first.starts_with('0') || group.len() != 3 || !is_digits(group) {
            return None;
        }
        plain.extend_from_slice(group.as_bytes());
    }
    if is_integer {
        // A spreadsheet that shows a long id as 1.23457E+11 has lost its last digits.
        return (exponent.is_empty() && fraction.bytes().all(|digit| digit == b'0')).then_some(plain);
    }
    if !fraction.is_empty() {
        plain.push(b'.');
        plain.extend_from_slice(fraction.as_bytes());
    }
    plain.extend_from_slice(exponent.as_bytes());
    Number::parse_exact(&plain).is_some().then_some(plain)
}
