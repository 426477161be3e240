//! The settings and the encoder of sinks that write rows as lines: `file` and `stdout`.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::Value;
use crate::connectors::api::context::ConfigContext;
use crate::connectors::api::sink::Encoder;
use crate::formats::descriptor::{HeaderCodec, LineOptions, ValueEncoder};
use crate::formats::framing::unsupported::get_format_extension;
use crate::formats::registry::{FileFormat, LineFormat};
use crate::formats::{Format, Schema};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct LineSettings<F = LineFormat> {
    /// By default, from a file's extension; otherwise text for text records, and JSON Lines for all others.
    pub format: Option<F>,
    /// CSV: the columns. By default, the fields of the rows' type or of the first row.
    columns: Option<Vec<String>>,
    /// CSV: the character between cells. By default a comma, or a tab for `.tsv` and `format = "tsv"`.
    separator: Option<char>,
    /// CSV: puts an apostrophe before text that a spreadsheet would evaluate as a formula. By default true.
    escape_formulas: Option<bool>,
}

impl LineSettings {
    pub fn take(config_context: &mut ConfigContext) -> Option<Self> {
        Some(config_context.take::<Self>()?.with_separator_of_format(config_context))
    }

    /// Takes the settings of a `file` sink, and its `format`. That is unset in the settings if it is Parquet.
    pub fn take_for_file(config_context: &mut ConfigContext) -> Option<(Self, Option<FileFormat<LineFormat>>)> {
        let LineSettings::<FileFormat<LineFormat>> { format, columns, separator, escape_formulas } =
            config_context.take()?;
        let settings =
            Self { format: format.and_then(FileFormat::into_stream_format), columns, separator, escape_formulas };
        Some((settings.with_separator_of_format(config_context), format))
    }

    fn with_separator_of_format(mut self, config_context: &ConfigContext) -> Self {
        if let Some(Value::Text(name) | Value::Bare(name)) = config_context.section.get("format").map(|it| &it.value) {
            self.apply_implied_separator(name);
        }
        self
    }

    /// Takes the settings that are not set from the extension of `path`.
    pub fn apply_extension(&mut self, path: &Path) {
        self.format = self.format.or(LineFormat::from_path(path));
        self.apply_implied_separator(&get_format_extension(path).unwrap_or_default());
    }

    fn apply_implied_separator(&mut self, name: &str) {
        let entry = self.get_header_codec().and_then(|codec| codec.implied_separators.iter().find(|it| it.0 == name));
        self.separator = self.separator.or(entry.map(|&(_, separator)| separator));
    }

    pub fn validate(&self, config_context: &mut ConfigContext) {
        if self.separator.is_some_and(|separator| !separator.is_ascii() || "\"\r\n".contains(separator)) {
            config_context.add_error("separator", "expected one ASCII character, such as \";\" or \"\\t\"");
        }
        for (field, is_set) in [
            ("columns", self.columns.is_some()),
            ("separator", self.separator.is_some()),
            ("escape_formulas", self.escape_formulas.is_some()),
        ] {
            if is_set && !self.has_header() {
                config_context.add_error(field, "this is only for CSV").fix("add `format = \"csv\"`");
            }
        }
    }

    pub fn has_header(&self) -> bool {
        self.get_header_codec().is_some()
    }

    /// Returns the columns of existing output that starts with `text`, if the format has a header.
    pub fn parse_header(&self, text: &[u8]) -> Option<Vec<String>> {
        self.get_header_codec().map(|codec| (codec.parse_header)(text, &self.get_options(None)))
    }

    fn get_header_codec(&self) -> Option<&HeaderCodec> {
        self.format.as_ref()?.header.as_ref()
    }

    fn get_options<'a>(&self, columns: Option<&'a [String]>) -> LineOptions<'a> {
        LineOptions {
            columns,
            separator: self.separator.map_or(b',', |separator| separator as u8),
            escape_formulas: self.escape_formulas.unwrap_or(true),
        }
    }
}

/// The format of one output, with its columns once they are known.
pub struct LineOutput {
    settings: LineSettings,
    columns: OnceLock<Vec<String>>,
}

impl LineOutput {
    /// `existing_columns` are those in the header that an earlier run wrote.
    pub fn new(settings: &LineSettings, existing_columns: Option<Vec<String>>, row_types: &[Arc<Schema>]) -> Self {
        let list_fields = || match row_types {
            [only] if let Schema::Struct(row) = &**only => {
                Some(row.fields.iter().map(|field| field.name.clone()).collect())
            }
            _ => None,
        };
        let columns =
            existing_columns.or(settings.columns.clone()).or_else(list_fields).filter(|_| settings.has_header());
        Self { settings: settings.clone(), columns: columns.map(OnceLock::from).unwrap_or_default() }
    }

    pub fn get_columns(&self) -> Option<Vec<String>> {
        self.columns.get().cloned()
    }

    /// Empty if the format has no header.
    pub fn format_header(&self) -> Vec<u8> {
        self.settings.get_header_codec().map(|codec| (codec.format_header)(&self.get_options())).unwrap_or_default()
    }

    pub fn needs_preview(&self) -> bool {
        self.settings.has_header() && self.columns.get().is_none()
    }

    /// Takes the columns from `value`. If it has none, its encoder reports the cause.
    pub fn infer_columns(&self, format: &Format, value: &[u8]) {
        if let Some(Ok(columns)) = self.settings.get_header_codec().map(|codec| (codec.infer_columns)(format, value)) {
            _ = self.columns.set(columns);
        }
    }

    pub fn create_encoder(&self, input_format: &Format) -> Encoder<'_> {
        let is_opaque = matches!(input_format, Format::Text | Format::Bytes);
        let format = self.settings.format.unwrap_or(if is_opaque { LineFormat::TEXT } else { LineFormat::JSON_LINES });
        to_row_encoder((format.create_encoder)(input_format, &self.get_options()))
    }

    fn get_options(&self) -> LineOptions<'_> {
        self.settings.get_options(self.columns.get().map(Vec::as_slice))
    }
}

pub fn to_row_encoder<'a>(mut encode_value: ValueEncoder) -> Encoder<'a> {
    Box::new(move |row, out| {
        encode_value((!row.tombstone).then_some(row.value), out).map_err(|cause| cause.to_string())
    })
}
