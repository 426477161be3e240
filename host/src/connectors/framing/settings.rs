//! The settings that all sources of byte streams share.

use encoding_rs::Encoding;
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::config::Size;
use crate::formats::framing::options::{DetectionOptions, NonDataRows};
use crate::formats::registry::{FileFormat, StreamFormat};
use crate::formats::{CsvLayout, DecimalMark};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, bound(deserialize = "F: Deserialize<'de>"))]
pub struct ReadSettings<F = StreamFormat> {
    /// How the bytes are split into records. A file's extension gives the default; otherwise it is JSON.
    pub format: Option<F>,
    /// The text's encoding, such as `windows-1252` or `utf-16le`. With none it is UTF-8. A byte order mark overrides
    /// it.
    #[serde(deserialize_with = "deserialize_encoding")]
    #[schemars(with = "Option<String>")]
    pub encoding: Option<&'static Encoding>,
    /// CSV: the character between cells. By default it is detected from the first lines, among `,`, `;`, tab and `|`.
    #[serde(deserialize_with = "deserialize_separator")]
    #[schemars(with = "Option<String>")]
    pub separator: Option<u8>,
    /// CSV: the character around a cell that holds separators, or `""` for none. With no setting it is `"`, and a
    /// quoted cell that seems to span several rows is an error.
    #[schemars(with = "Option<String>")]
    pub quote: Option<OptionalChar>,
    /// CSV: the character, such as a backslash, that makes a following quote, separator or line break literal.
    #[schemars(with = "Option<String>")]
    pub escape: Option<OptionalChar>,
    /// CSV: lines that start with this character are skipped.
    #[schemars(with = "Option<String>")]
    pub comment: Option<OptionalChar>,
    /// CSV: the cells that mean no value, such as `NA`, `NULL` or `\N`.
    pub null_values: Vec<String>,
    /// CSV: removes the apostrophe that a sink puts before text that a spreadsheet would evaluate.
    pub escape_formulas: bool,
    /// CSV: what to do with a row that looks like a repeated header, a total, a footer or a comment.
    pub non_data_rows: NonDataRows,
    /// CSV: the decimal separator. By default it is detected for each column, and an ambiguous number is an error.
    pub decimal: Option<DecimalMark>,
    /// CSV: the line that holds the header. With none, titles above the header are recognised and skipped.
    pub header_line: Option<u64>,
    /// CSV: the columns' names, for input that has no header, or in place of those on `header_line`.
    pub columns: Option<Vec<String>>,
    /// A longer record becomes one error record, and reading continues. At most 256 MiB.
    #[serde(deserialize_with = "deserialize_record_limit")]
    pub max_record_bytes: Size,
}

impl<F> Default for ReadSettings<F> {
    fn default() -> Self {
        Self {
            format: None,
            encoding: None,
            separator: None,
            quote: None,
            escape: None,
            comment: None,
            null_values: Vec::new(),
            escape_formulas: true,
            non_data_rows: NonDataRows::Error,
            decimal: None,
            header_line: None,
            columns: None,
            max_record_bytes: Size::mib(16),
        }
    }
}

/// One ASCII punctuation character, or none for the empty string.
#[derive(Clone, Copy, Debug)]
pub struct OptionalChar(pub Option<u8>);

impl<'de> Deserialize<'de> for OptionalChar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match *String::deserialize(deserializer)?.as_bytes() {
            [] => Ok(Self(None)),
            [byte] if byte.is_ascii_punctuation() && !b",;|".contains(&byte) => Ok(Self(Some(byte))),
            _ => Err(D::Error::custom(
                "expected one ASCII punctuation character other than `,`, `;` and `|`, or \"\" for none",
            )),
        }
    }
}

impl ReadSettings<FileFormat<StreamFormat>> {
    /// Unsets a `format` of Parquet.
    pub fn into_stream_settings(self) -> ReadSettings {
        ReadSettings {
            format: self.format.and_then(FileFormat::into_stream_format),
            encoding: self.encoding,
            separator: self.separator,
            quote: self.quote,
            escape: self.escape,
            comment: self.comment,
            null_values: self.null_values,
            escape_formulas: self.escape_formulas,
            non_data_rows: self.non_data_rows,
            decimal: self.decimal,
            header_line: self.header_line,
            columns: self.columns,
            max_record_bytes: self.max_record_bytes,
        }
    }
}

impl ReadSettings {
    /// Whether records have no fields, for a source whose format is `default_format` unless it is set.
    pub fn is_opaque(&self, default_format: StreamFormat) -> bool {
        self.format.unwrap_or(default_format).is_opaque
    }

    pub(super) fn build_detection_options(&self) -> DetectionOptions {
        let mut dialect = CsvLayout::new(Vec::new());
        let (options, quote) = (&mut dialect.options, self.quote.map_or(Some(b'"'), |quote| quote.0));
        options.quote = quote;
        // A doubled quote needs no escape character.
        options.escape = self.escape.and_then(|escape| escape.0).filter(|&escape| Some(escape) != quote);
        options.comment = self.comment.and_then(|comment| comment.0);
        options.null_values.clone_from(&self.null_values);
        options.escape_formulas = self.escape_formulas;
        DetectionOptions {
            is_format_explicit: self.format.is_some(),
            dialect,
            is_quote_explicit: self.quote.is_some(),
            separator: self.separator,
            decimal: self.decimal,
            header_line: self.header_line,
            columns: self.columns.clone(),
            non_data_rows: self.non_data_rows,
        }
    }
}

fn deserialize_encoding<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'static Encoding>, D::Error> {
    let label = String::deserialize(deserializer)?;
    let find = |label: &str| Encoding::for_label_no_replacement(label.as_bytes());
    let found = find(&label).or_else(|| find(&label.replace('-', ""))).ok_or_else(|| {
        D::Error::custom(format!("`{label}` is not a known encoding; try \"windows-1252\" or \"utf-16le\""))
    })?;
    Ok(Some(found))
}

fn deserialize_separator<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u8>, D::Error> {
    match String::deserialize(deserializer)?.as_bytes() {
        b"tab" | b"\\t" => Ok(Some(b'\t')),
        &[byte] if !matches!(byte, b'"' | b'\n' | b'\r') => Ok(Some(byte)),
        _ => Err(D::Error::custom("expected one ASCII character, such as \";\" or \"\\t\"")),
    }
}

fn deserialize_record_limit<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Size, D::Error> {
    let size = Size::deserialize(deserializer)?;
    if (Size(1)..=Size::mib(256)).contains(&size) {
        return Ok(size);
    }
    Err(D::Error::custom("expected a size from 1 byte to 256 MiB"))
}
