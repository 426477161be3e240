//! Turns bytes into UTF-8, however the reads divide them.

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

pub const BOM: &[u8] = "\u{feff}".as_bytes();

pub enum TextDecoder {
    /// Holds the first bytes while they might be a byte order mark.
    Undecided(Vec<u8>, &'static Encoding),
    /// UTF-8 is not modified, and keeps its byte order mark, so that offsets in the text are offsets in the file.
    Unchanged,
    Transcode(Box<Decoder>),
}

impl TextDecoder {
    pub fn new(encoding: Option<&'static Encoding>) -> Self {
        Self::Undecided(Vec::new(), encoding.unwrap_or(UTF_8))
    }

    /// A decoder for the same stream. It lacks the bytes of a character that the last read divided.
    pub fn fork(&self) -> Self {
        match self {
            Self::Undecided(buffered, encoding) => Self::Undecided(buffered.clone(), encoding),
            Self::Unchanged => Self::Unchanged,
            Self::Transcode(decoder) => Self::Transcode(decoder.encoding().new_decoder_without_bom_handling().into()),
        }
    }

    pub fn text(&mut self, mut bytes: Vec<u8>, is_last: bool) -> Vec<u8> {
        if let Self::Undecided(buffered, encoding) = self {
            bytes.splice(..0, buffered.drain(..));
            let boms = [BOM, b"\xff\xfe", b"\xfe\xff"];
            if !is_last && boms.iter().any(|bom| bytes.len() < bom.len() && bom.starts_with(&bytes)) {
                *buffered = bytes;
                return Vec::new();
            }
            let encoding = Encoding::for_bom(&bytes).map_or(*encoding, |(bom_encoding, _)| bom_encoding);
            *self = if encoding == UTF_8 { Self::Unchanged } else { Self::Transcode(encoding.new_decoder().into()) };
        }
        let Self::Transcode(decoder) = self else { return bytes };
        let mut text = Vec::new();
        let mut rest = &bytes[..];
        let mut buffer = [0; 8192];
        loop {
            let (result, read, written) = decoder.decode_to_utf8_without_replacement(rest, &mut buffer, is_last);
            text.extend_from_slice(&buffer[..written]);
            rest = &rest[read..];
            match result {
                DecoderResult::InputEmpty => break,
                DecoderResult::OutputFull => {}
                // This is never UTF-8, so the record becomes an error, where a replacement character would hide it.
                DecoderResult::Malformed(..) => text.push(0xff),
            }
        }
        if is_last {
            // A decoder must not be used after its last bytes.
            *self = self.fork();
        }
        text
    }
}
