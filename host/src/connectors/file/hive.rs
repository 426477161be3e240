//! The names of Hive-style partition directories, such as `site=eu%2Fwest`.

use std::path::Path;

use percent_encoding::percent_decode_str;

pub const NULL_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";

/// The characters that Hive escapes, on any platform.
static NEEDS_ESCAPE: [bool; 256] = {
    let (punctuation, mut table, mut index) = (b" \"#%'*/:<=>?[\\]^{|}\x7f", [false; 256], 0);
    while index < b' ' as usize {
        table[index] = true;
        if index < punctuation.len() {
            table[punctuation[index] as usize] = true;
        }
        index += 1;
    }
    table
};

/// Appends a name or a value, with percent escapes.
#[inline]
pub fn escape_segment(text: &[u8], out: &mut Vec<u8>) {
    // DuckDB reads `NULL` as null too.
    let resembles_null = text == NULL_VALUE.as_bytes() || text.eq_ignore_ascii_case(b"null");
    for (index, &byte) in text.iter().enumerate() {
        match NEEDS_ESCAPE[usize::from(byte)] || resembles_null && index == 0 {
            true => out.extend_from_slice(percent_encoding::percent_encode_byte(byte).as_bytes()),
            false => out.push(byte),
        }
    }
}

/// Returns the name and the value of each partition directory in the path of a file.
#[cfg_attr(not(feature = "parquet"), expect(dead_code))]
pub fn parse_partition_values(file_path: &Path) -> Vec<(String, Option<String>)> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let segments = file_path.parent().into_iter().flatten().filter_map(|segment| segment.to_str()?.split_once('='));
    segments
        .map(|(name, value)| (decode(name), (![NULL_VALUE, "NULL"].contains(&value)).then(|| decode(value))))
        .collect()
}
