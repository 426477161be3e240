//! File formats and locations that Eddy neither reads nor writes, so that they are rejected and not taken for text.

use std::path::Path;

/// The start of a Parquet file, which cannot be read as a stream.
pub const PARQUET_PREFIX: &[u8] = b"PAR1\x15";

struct UnsupportedFormat {
    name: &'static str,
    extensions: &'static [&'static str],
    /// Empty if the format has none, or if text could start with them.
    magic_bytes: &'static [u8],
}

const FORMATS: [UnsupportedFormat; 10] = [
    UnsupportedFormat {
        name: "a zip archive or a workbook",
        extensions: &["zip", "xlsx", "xlsm", "ods"],
        magic_bytes: b"PK\x03\x04",
    },
    UnsupportedFormat { name: "an Excel workbook", extensions: &["xls"], magic_bytes: b"\xd0\xcf\x11\xe0" },
    UnsupportedFormat { name: "an ORC file", extensions: &["orc"], magic_bytes: b"" },
    UnsupportedFormat { name: "an Avro container file", extensions: &["avro"], magic_bytes: b"Obj\x01" },
    UnsupportedFormat { name: "an Arrow file", extensions: &["arrow", "feather"], magic_bytes: b"ARROW1\0" },
    UnsupportedFormat {
        name: "a SQLite database",
        extensions: &["sqlite", "sqlite3"],
        magic_bytes: b"SQLite format 3\0",
    },
    UnsupportedFormat { name: "compressed with xz", extensions: &["xz"], magic_bytes: b"\xfd7zXZ\0" },
    UnsupportedFormat { name: "compressed with bzip2", extensions: &["bz2"], magic_bytes: b"BZh91AY&SY" },
    UnsupportedFormat { name: "compressed with LZ4", extensions: &["lz4"], magic_bytes: b"\x04\x22\x4d\x18" },
    UnsupportedFormat {
        name: "an archive",
        extensions: &["tar", "tgz", "7z", "rar", "br", "lzma", "lzo", "snappy", "sz"],
        magic_bytes: b"7z\xbc\xaf\x27\x1c",
    },
];

/// Returns the extension in lower case, ignoring that of gzip or zstd: `csv` for `a.CSV.gz`.
pub fn get_format_extension(path: &Path) -> Option<String> {
    let extension = path.extension()?.to_str()?.to_lowercase();
    match extension.as_str() {
        "gz" | "gzip" | "zst" | "zstd" => get_format_extension(Path::new(path.file_stem()?)),
        _ => Some(extension),
    }
}

/// Names the format that the extension of `path` implies: "an ORC file".
pub fn describe_unsupported_extension(path: &Path) -> Option<&'static str> {
    let extension = get_format_extension(path)?;
    FORMATS.iter().find(|format| format.extensions.contains(&extension.as_str())).map(|format| format.name)
}

pub fn describe_unsupported_content(start: &[u8]) -> Option<&'static str> {
    let has_magic_bytes =
        |format: &&UnsupportedFormat| !format.magic_bytes.is_empty() && start.starts_with(format.magic_bytes);
    FORMATS.iter().find(has_magic_bytes).map(|format| format.name)
}

/// `s3`, for `s3://bucket/key`.
pub fn get_url_scheme(path: &Path) -> Option<&str> {
    let (scheme, _) = path.to_str()?.split_once("://")?;
    let is_scheme = scheme.starts_with(|c: char| c.is_ascii_alphabetic())
        && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
    is_scheme.then_some(scheme)
}
