//! Converts values from PostgreSQL's text format to the JSON that Eddy's typed readers take.

use base64::Engine;

use crate::connectors::table::Kind;
use crate::formats::write_json_string;

pub struct ColumnType {
    /// For an array, that of its elements.
    pub kind: Kind,
    pub is_array: bool,
}

impl ColumnType {
    pub fn write_json(&self, text: &[u8], out: &mut Vec<u8>) {
        // Bounds such as `[0:1]=` may precede an array.
        match self.is_array.then(|| memchr::memchr(b'{', text)).flatten() {
            Some(start) => write_array(&self.kind, &text[start..], out),
            None => write_scalar(&self.kind, text, out),
        }
    }
}

/// A value that JSON cannot hold in its type, such as `NaN` or `infinity`, becomes a string.
fn write_scalar(kind: &Kind, text: &[u8], out: &mut Vec<u8>) {
    match (kind, text) {
        (Kind::Bool, b"t") => out.extend_from_slice(b"true"),
        (Kind::Bool, b"f") => out.extend_from_slice(b"false"),
        (Kind::Integer | Kind::Decimal, [.., b'0'..=b'9']) | (Kind::Json, _) => out.extend_from_slice(text),
        (Kind::Bytes, [b'\\', b'x', digits @ ..]) => {
            let decode_digit = |digit: u8| char::from(digit).to_digit(16).unwrap_or(0) as u8;
            let pairs = digits.as_chunks().0.iter();
            let bytes: Vec<_> = pairs.map(|&[high, low]| decode_digit(high) << 4 | decode_digit(low)).collect();
            write_json_string(base64::prelude::BASE64_STANDARD.encode(bytes).as_bytes(), out);
        }
        (Kind::Timestamp | Kind::DateTime, [.., b'0'..=b'9']) if let Some(space) = memchr::memchr(b' ', text) => {
            let (date, time) = (&text[..space], &text[space + 1..]);
            // The session's time zone is UTC.
            let (time, end) = time.strip_suffix(b"+00").map_or((time, &b"\""[..]), |time| (time, b"Z\""));
            [b"\"", date, b"T", time, end].into_iter().for_each(|part| out.extend_from_slice(part));
        }
        _ => write_json_string(text, out),
    }
}

fn write_array(kind: &Kind, text: &[u8], out: &mut Vec<u8>) {
    let (mut bytes, mut element) = (text.iter().copied().peekable(), Vec::new());
    while let Some(byte) = bytes.next() {
        element.clear();
        match byte {
            b'{' => out.push(b'['),
            b'}' => out.push(b']'),
            b',' => out.push(b','),
            b'"' => {
                while let Some(byte) = bytes.next().filter(|&byte| byte != b'"') {
                    element.extend(if byte == b'\\' { bytes.next() } else { Some(byte) });
                }
                write_scalar(kind, &element, out);
            }
            first => {
                element.push(first);
                element.extend(std::iter::from_fn(|| bytes.next_if(|byte| !b",}".contains(byte))));
                if element == b"NULL" { out.extend_from_slice(b"null") } else { write_scalar(kind, &element, out) }
            }
        }
    }
}
