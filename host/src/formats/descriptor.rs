//! What a format declares about itself. A connector uses one capability, and so accepts every format that has it.

use super::error::Result;
use super::format::Format;
use super::framing::options::{Detection, DetectionOptions, StreamHead};

/// One value of a connector's `format` setting.
pub struct FormatDescriptor {
    /// Checkpoints store it in the identity of a file sink, so it must not change.
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    /// The file extensions that select it, in lower case.
    pub extensions: &'static [&'static str],
    pub stream_reader: Option<StreamReader>,
    pub line_writer: Option<LineWriter>,
    pub message_value: Option<MessageValue>,
    pub request_body: Option<RequestBody>,
}

impl FormatDescriptor {
    /// A format with no alias, extension or capability, as the base of a struct update.
    pub const fn new(name: &'static str) -> Self {
        Self {
            name,
            aliases: &[],
            extensions: &[],
            stream_reader: None,
            line_writer: None,
            message_value: None,
            request_body: None,
        }
    }
}

/// Splits a byte stream into records: for the `file`, `stdin`, `socket` and `http` sources.
pub struct StreamReader {
    /// For the job reference.
    pub description: &'static str,
    /// Records have no fields, so no key or time can be read from them.
    pub is_opaque: bool,
    /// Must return the same layout however the reads divide the stream.
    pub detect_layout: fn(StreamHead, &DetectionOptions) -> anyhow::Result<Option<Detection>>,
}

/// Writes each record as one line: for the `file` and `stdout` sinks.
pub struct LineWriter {
    /// For the job reference.
    pub description: &'static str,
    /// Names that select this format on a sink, though they select another on a source.
    pub sink_aliases: &'static [&'static str],
    /// The encoder appends the line ending too.
    pub create_encoder: fn(input_format: &Format, &LineOptions) -> ValueEncoder,
    /// Set if the output has a fixed list of columns. Only then are [`LineOptions`] used.
    pub header: Option<HeaderCodec>,
}

/// Writes and reads the line that names the columns.
pub struct HeaderCodec {
    pub format_header: fn(&LineOptions) -> Vec<u8>,
    /// Returns the columns of existing output, given its first bytes.
    pub parse_header: fn(&[u8], &LineOptions) -> Vec<String>,
    /// Returns the columns of a record, for output whose columns are not configured.
    pub infer_columns: fn(&Format, &[u8]) -> Result<Vec<String>>,
    /// The aliases and extensions that imply a separator.
    pub implied_separators: &'static [(&'static str, char)],
}

#[derive(Clone, Copy)]
pub struct LineOptions<'a> {
    /// `None` until the columns are known.
    pub columns: Option<&'a [String]>,
    pub separator: u8,
    pub escape_formulas: bool,
}

/// Holds one record in one message: for the `kafka` source and sink.
pub struct MessageValue {
    /// For the job reference.
    pub description: &'static str,
    pub record_format: &'static Format,
}

/// Holds a batch of records in one request: for the `http` sink.
pub struct RequestBody {
    /// For the job reference.
    pub description: &'static str,
    pub content_type: &'static str,
    pub create_encoder: fn(input_format: &Format) -> ValueEncoder,
    /// Builds the body from one or more encoded records. `None` if they are the body.
    pub wrap_records: Option<WrapRecords>,
    /// How many bytes `wrap_records` adds.
    pub envelope_bytes: usize,
}

pub type WrapRecords = fn(records: &[u8]) -> Vec<u8>;

/// Appends the encoding of a record's value, which is `None` for a tombstone.
pub type ValueEncoder = Box<dyn FnMut(Option<&[u8]>, &mut Vec<u8>) -> Result<()>>;
