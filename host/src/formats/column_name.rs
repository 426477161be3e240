//! Matches field names to column names.

/// Returns the index of `name`: by exact match, or else by [`is_same_column_name`].
pub fn find_column(columns: &[String], name: &str) -> Option<usize> {
    let exact = columns.iter().position(|column| column == name);
    exact.or_else(|| columns.iter().position(|column| is_same_column_name(column, name)))
}

/// Compares two names, ignoring case, spaces, `_` and `-`.
pub fn is_same_column_name(left: &str, right: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|c| !c.is_whitespace() && !matches!(c, '_' | '-')).flat_map(char::to_lowercase)
    }
    letters(left).eq(letters(right))
}
