//! The error for one value that cannot be read or converted.

use std::fmt;

pub type Result<T, E = ValueError> = std::result::Result<T, E>;

/// Names the field and the cause. It is one pointer wide, so that a `Result` stays in registers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueError(Box<Detail>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Detail {
    /// Such as `.readings[2].value`; empty for the value as a whole.
    path: String,
    cause: String,
}

impl ValueError {
    #[cold]
    pub fn new(cause: impl fmt::Display) -> Self {
        Self(Box::new(Detail { path: String::new(), cause: cause.to_string() }))
    }

    #[cold]
    pub(super) fn expected(expected: impl fmt::Display, found: &[u8]) -> Self {
        Self::new(format_args!("expected {expected}, found {}", excerpt(found)))
    }

    #[cold]
    pub fn in_field(mut self, name: impl AsRef<[u8]>) -> Self {
        self.0.path = format!(".{}{}", excerpt(name.as_ref()), self.0.path);
        self
    }

    #[cold]
    pub(super) fn in_item(mut self, index: u64) -> Self {
        self.0.path = format!("[{index}]{}", self.0.path);
        self
    }
}

impl fmt::Display for ValueError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Detail { path, cause } = &*self.0;
        if path.is_empty() {
            return f.write_str(cause);
        }
        write!(f, "field `{}`: {cause}", path.strip_prefix('.').unwrap_or(path))
    }
}

impl std::error::Error for ValueError {}

/// The start of some input, safe to show on a terminal.
pub fn excerpt(text: &[u8]) -> String {
    const SHOWN: usize = 60;
    let start = String::from_utf8_lossy(&text[..text.len().min(SHOWN)]).replace(char::is_control, " ");
    if text.len() > SHOWN { format!("{}…", start.trim_end_matches(char::REPLACEMENT_CHARACTER)) } else { start }
}
