//! A rough type for a CSV cell, with which headers and footers are told from data.

#[derive(Clone, Copy, PartialEq)]
pub enum CellKind {
    Empty,
    Number,
    DateOrTime,
    Text,
}

impl CellKind {
    pub fn classify(cell: &[u8]) -> Self {
        let text = String::from_utf8_lossy(cell);
        let text = text.trim_matches(['+', '-', '$', '€', '£', '%', ' ']);
        let consists_of = |others: &str| {
            text.starts_with(|c: char| c.is_ascii_digit() || c == '.')
                && text.contains(|c: char| c.is_ascii_digit())
                && text.chars().all(|c| c.is_ascii_digit() || others.contains(c))
        };
        match cell {
            [] => Self::Empty,
            _ if consists_of(".,' \u{a0}") => Self::Number,
            _ if consists_of("+-.,:/ TZ") => Self::DateOrTime,
            _ => Self::Text,
        }
    }

    pub fn is_numeric(self) -> bool {
        matches!(self, Self::Number | Self::DateOrTime)
    }
}
