//! The apostrophe that keeps a spreadsheet from evaluating a cell as a formula.
//!
//! A formula that already follows apostrophes gets one more, so reading a cell always restores the written text.

/// Whether `text` is written with an apostrophe before it.
pub fn needs_escape(text: &[u8]) -> bool {
    let text = &text[text.iter().take_while(|&&byte| byte == b'\'').count()..];
    match text.trim_ascii_start() {
        [b'=' | b'@', ..] => true,
        [b'+' | b'-', rest @ ..] => !is_unsigned_number(rest),
        _ => matches!(text.first(), Some(b'\t' | b'\r')),
    }
}

pub fn unescape_formula(cell: &[u8]) -> &[u8] {
    cell.strip_prefix(b"'").filter(|text| needs_escape(text)).unwrap_or(cell)
}

fn is_unsigned_number(text: &[u8]) -> bool {
    let (mantissa, exponent) = text.split_at(text.iter().position(|byte| b"eE".contains(byte)).unwrap_or(text.len()));
    let exponent_is_whole = match exponent {
        [] => true,
        [_, b'+' | b'-', digits @ ..] | [_, digits @ ..] => !digits.is_empty() && digits.iter().all(u8::is_ascii_digit),
    };
    exponent_is_whole
        && mantissa.iter().any(u8::is_ascii_digit)
        && mantissa.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b','))
}
