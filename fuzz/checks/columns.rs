//! Any data and ends that a plugin might return as a column.

use eddy_host::record::Column;

/// A seed is a count of ends, those ends as single bytes, and the data.
pub fn seeds() -> Vec<Vec<u8>> {
    vec![b"\x04\x01\x01\x04\x06abcdef".to_vec(), b"\x00".to_vec()]
}

/// True if they make a column.
pub fn check(data: &[u8]) -> bool {
    let Some((ends, data)) = data.split_first().and_then(|(&count, rest)| rest.split_at_checked(count.into())) else {
        return false;
    };
    // The high bytes stand for the largest ends.
    let ends = ends.iter().map(|&end| i32::from(end as i8) as u32).collect();
    let Some(column) = Column::from_parts(data.to_vec(), ends) else { return false };
    assert_eq!(column.iter().collect::<Vec<_>>().concat(), data);
    for cut in 0..=column.len() {
        let mut joined = column.slice(0..cut);
        joined.extend_from(&column, cut..column.len());
        assert_eq!(joined, column);
    }
    true
}
