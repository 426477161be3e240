//! Reads rows that the host has projected to *untyped* fields, each of which is optional JSON. They need no validation.

/// Takes one untyped field from the start of `row`, and returns its JSON.
#[inline(always)]
pub fn take_untyped_field<'a>(row: &mut &'a [u8]) -> &'a [u8] {
    if row.split_off_first() == Some(&1) { take_bytes(row) } else { b"null" }
}

/// Lists the name and the JSON of each entry in a map of untyped fields.
#[inline]
pub fn list_untyped_entries(mut map: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let entry_count = take_length(&mut map).min(map.len());
    (0..entry_count).map(move |_| (take_bytes(&mut map), take_untyped_field(&mut map)))
}

#[inline(always)]
fn take_bytes<'a>(row: &mut &'a [u8]) -> &'a [u8] {
    let length = take_length(row);
    row.split_off(..length).unwrap_or(b"null")
}

#[inline(always)]
fn take_length(row: &mut &[u8]) -> usize {
    let length;
    (length, *row) = match *row {
        [length @ ..0x80, rest @ ..] => (usize::from(*length), rest),
        long => postcard::take_from_bytes(long).unwrap_or_default(),
    };
    length
}
