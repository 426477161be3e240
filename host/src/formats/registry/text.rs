//! `text`: lines or messages of UTF-8.

use crate::formats::convert::Converter;
use crate::formats::descriptor::{FormatDescriptor, LineOptions, LineWriter, MessageValue, StreamReader, ValueEncoder};
use crate::formats::error::ValueError;
use crate::formats::format::Format;
use crate::formats::framing::options::Detection;
use crate::formats::framing::split::StreamLayout;

pub static FORMAT: FormatDescriptor = FormatDescriptor {
    extensions: &["txt", "text", "log"],
    stream_reader: Some(StreamReader {
        description: "Lines of text.",
        is_opaque: true,
        detect_layout: |_, _| Ok(Some(Detection::at_start(StreamLayout::Text))),
    }),
    line_writer: Some(LineWriter { description: "Lines of text.", sink_aliases: &[], create_encoder, header: None }),
    message_value: Some(MessageValue { description: "UTF-8.", record_format: &Format::Text }),
    ..FormatDescriptor::new("text")
};

fn create_encoder(input_format: &Format, _: &LineOptions) -> ValueEncoder {
    let mut converter = Converter::new(input_format, &Format::Bytes);
    Box::new(move |value, out| {
        converter.convert(value.ok_or_else(|| ValueError::new("a tombstone has no text"))?, out)?;
        out.push(b'\n');
        Ok(())
    })
}
