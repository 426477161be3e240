//! Where a record's key comes from.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeyOrigin {
    /// The key of the source's message.
    Message,
    /// A function sets it.
    Function,
    /// The field at this path.
    Field(String),
}

impl fmt::Display for KeyOrigin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Message => "the message's key",
            Self::Function => "a function",
            Self::Field(path) => path,
        })
    }
}
