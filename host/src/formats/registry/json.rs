//! `json`: values that may span lines.

use crate::formats::descriptor::{FormatDescriptor, MessageValue, StreamReader};
use crate::formats::format::Format;
use crate::formats::framing::options::{Detection, DetectionOptions, StreamHead};
use crate::formats::framing::split::StreamLayout;

pub static FORMAT: FormatDescriptor = FormatDescriptor {
    stream_reader: Some(StreamReader {
        description: "JSON values over any number of lines. An outermost array is read as its elements.",
        is_opaque: false,
        detect_layout,
    }),
    message_value: Some(MessageValue { description: "One JSON value.", record_format: &Format::Json }),
    ..FormatDescriptor::new("json")
};

fn detect_layout(head: StreamHead, _: &DetectionOptions) -> anyhow::Result<Option<Detection>> {
    head.check_not_utf16()?;
    Ok(Some(Detection::at_start(StreamLayout::JsonValues { in_array: false })))
}
