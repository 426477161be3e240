//! The bytes of a key. A key of one part is that part's text. A key of several is a JSON array of their texts, so that a
//! CSV cell and a JSON number give the same key.

use crate::formats::write_json_string;

/// Appends the part at `index` to a key of `part_count` parts, which has those before it.
#[inline(always)]
pub fn append_key_part(index: usize, part_count: usize, text: &[u8], key: &mut Vec<u8>) {
    if part_count == 1 {
        return key.extend_from_slice(text);
    }
    key.push(if index == 0 { b'[' } else { b',' });
    write_json_string(text, key);
    if index + 1 == part_count {
        key.push(b']');
    }
}

/// Returns the parts of `key`, or `None` unless it has `part_count` parts in UTF-8.
pub fn split_key(key: &[u8], part_count: usize) -> Option<Vec<String>> {
    if part_count == 1 {
        return Some(vec![str::from_utf8(key).ok()?.to_owned()]);
    }
    serde_json::from_slice::<Vec<String>>(key).ok().filter(|parts| parts.len() == part_count)
}
