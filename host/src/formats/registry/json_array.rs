//! `array`: a batch of records as one JSON array.

use super::json_lines;
use crate::formats::descriptor::{FormatDescriptor, RequestBody};

pub static FORMAT: FormatDescriptor = FormatDescriptor {
    request_body: Some(RequestBody {
        description: "One JSON array.",
        content_type: "application/json",
        create_encoder: |input_format| json_lines::create_encoder(input_format, b','),
        // The closing bracket replaces the last record's comma.
        wrap_records: Some(|records| [b"[", &records[..records.len() - 1], b"]"].concat()),
        envelope_bytes: 1,
    }),
    ..FormatDescriptor::new("array")
};
