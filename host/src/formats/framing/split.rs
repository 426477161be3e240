//! Finds where records start and end. A search can stop at any byte and resume later, and never looks back.

use std::ops::Range;
use std::sync::Arc;

use memchr::{memchr, memchr2, memchr3};
use serde::{Deserialize, Serialize};

use crate::formats::csv::CsvLayout;
use crate::formats::format::Format;

/// How a stream is laid out, with all the state needed to resume after a record.
///
/// Source offsets store it in postcard, so variants keep their order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StreamLayout {
    Text,
    JsonLines,
    /// Values over any number of lines, or the elements of outermost arrays.
    JsonValues {
        in_array: bool,
    },
    Csv(Arc<CsvLayout>),
}

impl StreamLayout {
    pub fn format(&self) -> Format {
        match self {
            Self::Text => Format::Text,
            Self::JsonLines | Self::JsonValues { .. } => Format::Json,
            Self::Csv(layout) => Format::Csv(layout.clone()),
        }
    }

    /// Whether a line is only spacing or a comment, and so is not a record.
    #[inline]
    pub fn is_blank(&self, line: &[u8]) -> bool {
        match self {
            Self::Text => false,
            Self::JsonLines | Self::JsonValues { .. } => line.iter().all(u8::is_ascii_whitespace),
            Self::Csv(layout) => {
                line.first().copied() == layout.options.comment
                    || line.iter().all(|&byte| byte == layout.separator || byte.is_ascii_whitespace())
            }
        }
    }
}

#[derive(Clone)]
pub struct Splitter {
    pub layout: StreamLayout,
    /// The line that the search has reached.
    pub line: u64,
    /// The byte before those that are yet to be searched.
    previous: u8,
    /// Text: the last record's line ending has not been passed.
    before_ending: bool,
    quoting: Quoting,
    depth: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Quoting {
    Outside,
    Inside,
    /// JSON: after a backslash. CSV: after a quote, which closes the cell unless another follows.
    Escaped,
    /// CSV: after the escape character.
    AfterEscape {
        is_quoted: bool,
    },
    Comment,
}

impl Splitter {
    pub fn new(layout: StreamLayout, line: u64) -> Self {
        Self { layout, line, previous: b'\n', before_ending: false, quoting: Quoting::Outside, depth: 0 }
    }

    pub fn after_record(layout: StreamLayout, line: u64) -> Self {
        Self { before_ending: true, ..Self::new(layout, line) }
    }

    /// Whether a line ending here would end the current record as it stands.
    pub fn is_record_closed(&self) -> bool {
        let is_closed = !matches!(self.quoting, Quoting::Inside | Quoting::AfterEscape { .. }) && self.depth == 0;
        is_closed && self.layout != StreamLayout::JsonValues { in_array: true }
    }

    /// The usual record, in one step: an object on the whole line after the last record's, of at most `longest` bytes.
    #[inline(always)]
    pub fn next_json_line(&mut self, text: &[u8], at: usize, max_bytes: usize) -> Option<Range<usize>> {
        if !matches!(self.layout, StreamLayout::JsonLines) || self.previous == b'\r' {
            return None;
        }
        let start = at
            + match text[at..] {
                [b'\n', b'{', ..] => 1,
                [b'\r', b'\n', b'{', ..] => 2,
                _ => return None,
            };
        let length = memchr2(b'\n', b'\r', &text[start..]).filter(|&length| length <= max_bytes)?;
        self.line += 1;
        self.begin(start).map(|start| start..start + length)
    }

    /// Skips the bytes between records. `None` if that is all of `text`.
    #[inline]
    pub fn find_start(&mut self, text: &[u8]) -> Option<usize> {
        for (at, &byte) in text.iter().enumerate() {
            match (&mut self.layout, byte) {
                (StreamLayout::Text, b'\r') if self.before_ending => continue,
                (StreamLayout::Text, b'\n') if self.before_ending => self.before_ending = false,
                (StreamLayout::Text, _) => return self.begin(at),
                (_, b'\n' | b'\r') | (StreamLayout::JsonValues { .. }, b' ' | b'\t') => {}
                (StreamLayout::JsonValues { in_array: true }, b',') => {}
                (StreamLayout::JsonValues { in_array: in_array @ false }, b'[') => *in_array = true,
                (StreamLayout::JsonValues { in_array: in_array @ true }, b']') => *in_array = false,
                (StreamLayout::Csv(layout), _) if Some(byte) == layout.options.comment => {
                    self.begin(at);
                    self.quoting = Quoting::Comment;
                    return Some(at);
                }
                _ => return self.begin(at),
            }
            self.count_line_ending(byte);
        }
        None
    }

    #[inline]
    fn begin(&mut self, at: usize) -> Option<usize> {
        (self.previous, self.before_ending, self.quoting, self.depth) = (b'\n', true, Quoting::Outside, 0);
        Some(at)
    }

    /// Counts LF, CR and CRLF as one line each.
    #[inline]
    fn count_line_ending(&mut self, byte: u8) {
        self.line += u64::from(byte == b'\r' || (byte == b'\n' && self.previous != b'\r'));
        self.previous = byte;
    }

    /// Where the current record ends. `None` if it continues past `text`.
    #[inline]
    pub fn find_end(&mut self, text: &[u8]) -> Option<usize> {
        match &self.layout {
            StreamLayout::Text => memchr(b'\n', text),
            StreamLayout::JsonLines => memchr2(b'\n', b'\r', text),
            StreamLayout::JsonValues { .. } => self.find_value_end(text),
            StreamLayout::Csv(_) if self.quoting == Quoting::Comment => memchr2(b'\n', b'\r', text),
            StreamLayout::Csv(layout) => match (layout.options.quote, layout.options.escape) {
                (None, None) => memchr2(b'\n', b'\r', text),
                (Some(quote), None) => self.find_row_end(text, layout.separator, quote),
                (quote, Some(escape)) => self.find_escaped_row_end(text, layout.separator, quote, escape),
            },
        }
    }

    fn find_row_end(&mut self, text: &[u8], separator: u8, quote: u8) -> Option<usize> {
        let mut at = 0;
        loop {
            let found = memchr3(b'\n', b'\r', quote, &text[at..]).map(|distance| at + distance);
            if let Some(&last) = text[at..found.unwrap_or(text.len())].last() {
                self.previous = last;
                if self.quoting == Quoting::Escaped {
                    self.quoting = Quoting::Outside;
                }
            }
            at = found?;
            let starts_cell = self.previous == separator || self.previous == b'\n';
            self.quoting = match (self.quoting, text[at] == quote) {
                (Quoting::Inside, true) => Quoting::Escaped,
                (Quoting::Inside, false) | (Quoting::Escaped, true) => Quoting::Inside,
                (Quoting::Outside, true) if starts_cell => Quoting::Inside,
                (Quoting::Outside, true) => Quoting::Outside,
                _ => return found,
            };
            self.count_line_ending(text[at]);
            at += 1;
        }
    }

    fn find_escaped_row_end(&mut self, text: &[u8], separator: u8, quote: Option<u8>, escape: u8) -> Option<usize> {
        for (index, &byte) in text.iter().enumerate() {
            let (is_quote, starts_cell) = (Some(byte) == quote, self.previous == separator || self.previous == b'\n');
            let is_escaped = matches!(self.quoting, Quoting::AfterEscape { .. });
            self.quoting = match self.quoting {
                Quoting::AfterEscape { is_quoted: true } => Quoting::Inside,
                Quoting::AfterEscape { is_quoted: false } => Quoting::Outside,
                quoting if byte == escape => Quoting::AfterEscape { is_quoted: quoting == Quoting::Inside },
                Quoting::Inside if is_quote => Quoting::Escaped,
                Quoting::Inside => Quoting::Inside,
                Quoting::Escaped if is_quote => Quoting::Inside,
                Quoting::Outside if is_quote && starts_cell => Quoting::Inside,
                _ if matches!(byte, b'\n' | b'\r') => return Some(index),
                _ => Quoting::Outside,
            };
            self.count_line_ending(byte);
            // An escaped separator or line feed does not start a cell.
            if is_escaped && byte != b'\r' {
                self.previous = escape;
            }
        }
        None
    }

    /// Only matches brackets and quotes. Whether the value is valid is for a worker to find.
    fn find_value_end(&mut self, text: &[u8]) -> Option<usize> {
        for (at, &byte) in text.iter().enumerate() {
            let is_first = self.depth == 0 && self.previous == b'\n';
            let mut closes = false;
            match (self.quoting, byte) {
                // No string holds a line break, so a lost quote spoils only its own line.
                (_, b'\n' | b'\r') if self.depth == 0 => return Some(at),
                (_, b'\n' | b'\r') => self.quoting = Quoting::Outside,
                (Quoting::Escaped, _) => self.quoting = Quoting::Inside,
                (Quoting::Inside, b'\\') => self.quoting = Quoting::Escaped,
                (Quoting::Inside, b'"') => (self.quoting, closes) = (Quoting::Outside, true),
                (Quoting::Inside, _) => {}
                (_, b'"') => self.quoting = Quoting::Inside,
                (_, b'{' | b'[') => self.depth += 1,
                (_, b' ' | b'\t' | b',' | b']') if self.depth == 0 && !is_first => return Some(at),
                (_, b'}' | b']' | b',') => {
                    self.depth = self.depth.saturating_sub((byte != b',').into());
                    closes = true;
                }
                _ => {}
            }
            self.count_line_ending(byte);
            if closes && self.depth == 0 {
                return Some(at + 1);
            }
        }
        None
    }
}
