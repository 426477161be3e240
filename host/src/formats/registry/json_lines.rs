//! `jsonl`: one JSON value on each line. As the default format of a stream, it also detects arrays and documents.

use memchr::memchr2;

use crate::formats::convert::Converter;
use crate::formats::descriptor::{FormatDescriptor, LineWriter, RequestBody, StreamReader, ValueEncoder};
use crate::formats::format::Format;
use crate::formats::framing::options::{Detection, DetectionOptions, StreamHead};
use crate::formats::framing::split::{Splitter, StreamLayout};
use crate::formats::json::write_json_string;

pub static FORMAT: FormatDescriptor = FormatDescriptor {
    aliases: &["ndjson"],
    extensions: &["jsonl", "ndjson", "json"],
    stream_reader: Some(StreamReader {
        description: "One JSON value on each line, even if it is an array.",
        is_opaque: false,
        detect_layout,
    }),
    line_writer: Some(LineWriter {
        description: "One JSON value on each line.",
        sink_aliases: &["json"],
        create_encoder: |input_format, _| create_encoder(input_format, b'\n'),
        header: None,
    }),
    request_body: Some(RequestBody {
        description: "One JSON value on each line.",
        content_type: "application/x-ndjson",
        create_encoder: |input_format| create_encoder(input_format, b'\n'),
        wrap_records: None,
        envelope_bytes: 0,
    }),
    ..FormatDescriptor::new("jsonl")
};

/// Writes each value as JSON followed by `terminator`. Text becomes a string, and a tombstone `null`.
pub fn create_encoder(input_format: &Format, terminator: u8) -> ValueEncoder {
    let (is_text, mut converter) = (*input_format == Format::Text, Converter::new(input_format, &Format::Json));
    Box::new(move |value, out| {
        match value {
            Some(text) if is_text => write_json_string(String::from_utf8_lossy(text).as_bytes(), out),
            Some(value) => converter.convert(value, out)?,
            None => out.extend(b"null"),
        }
        out.push(terminator);
        Ok(())
    })
}

fn detect_layout(head: StreamHead, options: &DetectionOptions) -> anyhow::Result<Option<Detection>> {
    head.check_not_utf16()?;
    let spans_lines = if options.is_format_explicit { Some(false) } else { is_document(head) };
    Ok(spans_lines.map(|spans_lines| {
        Detection::at_start(if spans_lines {
            StreamLayout::JsonValues { in_array: false }
        } else {
            StreamLayout::JsonLines
        })
    }))
}

/// Whether the stream is an array or pretty-printed JSON, or `None` if more text is needed. A JSON Lines file whose
/// first line is truncated must not count as one, because all its other lines would become part of that value.
fn is_document(StreamHead { text, is_final, is_live, .. }: StreamHead) -> Option<bool> {
    let text = text.trim_ascii_start();
    let line_end = memchr2(b'\n', b'\r', text).or(is_final.then_some(text.len()))?;
    let (line, rest) = (text[..line_end].trim_ascii_end(), &text[line_end..]);
    let [opener @ (b'[' | b'{'), inside @ ..] = line else { return Some(false) };
    let is_closed = Splitter::new(StreamLayout::JsonValues { in_array: true }, 1).find_end(line).is_some();
    let next = rest.iter().find(|byte| !matches!(byte, b'\n' | b'\r'));
    match (opener, is_closed) {
        (b'[', false) => Some(true),
        (b'[', true) if is_live => Some(inside.trim_ascii_start().starts_with(b"{")),
        (b'[', true) if rest.trim_ascii().is_empty() => is_final.then_some(true),
        (_, true) => Some(false),
        (_, false) if is_live || inside.is_empty() => Some(inside.is_empty()),
        (_, false) => next.map(|next| matches!(next, b' ' | b'\t' | b'"' | b'}')).or(is_final.then_some(false)),
    }
}
