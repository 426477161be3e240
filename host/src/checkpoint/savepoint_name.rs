//! The name of a savepoint, which is also that of its directory.

use std::fmt;
use std::str::FromStr;

use anyhow::ensure;

/// The subdirectory of a state directory that has a directory for each savepoint.
pub const SAVEPOINTS_DIRECTORY: &str = "savepoints";
const AUTOMATIC_PREFIX: &str = "auto-";
const MAX_NAME_BYTES: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub struct SavepointName(String);

impl SavepointName {
    /// The name of the savepoint that a server creates for a job's update `number`.
    pub fn for_update(number: u64) -> Self {
        Self(format!("{AUTOMATIC_PREFIX}{number}"))
    }

    /// The inverse of [`Self::for_update`].
    pub fn get_update_number(&self) -> Option<u64> {
        self.0.strip_prefix(AUTOMATIC_PREFIX)?.parse().ok()
    }

    /// Parses the name of a savepoint that a user creates.
    pub fn parse_unreserved(text: &str) -> anyhow::Result<Self> {
        let name = text.parse()?;
        ensure!(
            !text.starts_with(AUTOMATIC_PREFIX),
            "invalid savepoint name {text:?}: the prefix `{AUTOMATIC_PREFIX}` is reserved for a server's updates"
        );
        Ok(name)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for SavepointName {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        ensure!(
            text.len() <= MAX_NAME_BYTES
                && text.starts_with(|first: char| first.is_ascii_alphanumeric())
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte)),
            "invalid savepoint name {text:?}: expected up to {MAX_NAME_BYTES} ASCII letters, digits, `_`, `-` and `.`, \
             starting with a letter or a digit"
        );
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for SavepointName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
