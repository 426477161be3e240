//! The `format` of the `file` source and sink, which adds Parquet to the formats of byte streams.

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::extension::extend_format_setting;
use super::{LineFormat, StreamFormat};

pub const PARQUET_NAME: &str = "parquet";
const PARQUET_DESCRIPTION: &str = "Apache Parquet.";
const PARQUET_EXTENSIONS: [&str; 2] = ["parquet", "pq"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileFormat<F> {
    Stream(F),
    Parquet,
}

impl<F> FileFormat<F> {
    pub fn into_stream_format(self) -> Option<F> {
        if let Self::Stream(format) = self { Some(format) } else { None }
    }

    /// Whether `setting`, or else the extension of `path`, selects Parquet.
    pub fn is_parquet(setting: Option<&Self>, path: &Path) -> bool {
        setting.map_or_else(|| has_parquet_extension(path), |format| matches!(format, Self::Parquet))
    }
}

pub fn has_parquet_extension(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| PARQUET_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)))
}

extend_format_setting! {
    FileFormat<StreamFormat>, "FileStreamFormat": Stream(StreamFormat), Parquet(PARQUET_NAME, PARQUET_DESCRIPTION)
}

extend_format_setting! {
    FileFormat<LineFormat>, "FileLineFormat": Stream(LineFormat), Parquet(PARQUET_NAME, PARQUET_DESCRIPTION)
}

// Checkpoints store it in postcard, so variants keep their order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ParquetCompression {
    /// Fast, and read by every tool.
    #[default]
    Snappy,
    /// Smaller files than `snappy`.
    Zstd,
    /// Several times slower than `zstd`.
    Gzip,
    /// The codec `LZ4_RAW`.
    Lz4,
    /// No compression.
    None,
}
