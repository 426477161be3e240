//! `bytes`: a message's value, uninterpreted.

use crate::formats::descriptor::{FormatDescriptor, MessageValue};
use crate::formats::format::Format;

pub static FORMAT: FormatDescriptor = FormatDescriptor {
    message_value: Some(MessageValue { description: "Any bytes, unchanged.", record_format: &Format::Bytes }),
    ..FormatDescriptor::new("bytes")
};
