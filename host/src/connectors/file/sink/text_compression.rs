//! The compression of text output, which the last extension of its path selects.

use std::io::Write;
use std::path::Path;

const GZIP_LEVEL: u32 = 3;
const ZSTD_LEVEL: i32 = 1;

/// Each block is a gzip member or a zstd frame, whose concatenation is a valid file.
#[derive(Clone, Copy, PartialEq)]
pub enum TextCompression {
    None,
    Gzip,
    Zstd,
}

impl TextCompression {
    pub fn from_path(path: &Path) -> Self {
        match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            "gz" | "gzip" => Self::Gzip,
            "zst" | "zstd" => Self::Zstd,
            _ => Self::None,
        }
    }

    pub fn compress(self, text: &[u8]) -> std::io::Result<Vec<u8>> {
        match self {
            Self::Gzip if !text.is_empty() => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(GZIP_LEVEL));
                encoder.write_all(text).and_then(|()| encoder.finish())
            }
            Self::Zstd if !text.is_empty() => zstd::bulk::compress(text, ZSTD_LEVEL),
            _ => Ok(text.to_vec()),
        }
    }
}
