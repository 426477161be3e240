//! One change to a key's checkpointed state.

/// A later entry for the same operator, key and scope replaces an earlier one.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub key: &'a [u8],
    pub scope: Scope<'a>,
    /// Unix microseconds, or 0 if the step has no TTL.
    pub last_access: i64,
    /// `None` in a tombstone.
    pub value: Option<&'a [u8]>,
}

/// Which part of a key's state an entry replaces.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope<'a> {
    Value,
    /// All the entries of the collection with this name. It is always a tombstone.
    Collection(&'a [u8]),
    /// One entry of a collection: the collection's name, and the entry's key.
    Entry(&'a [u8], &'a [u8]),
}

impl<'a> Entry<'a> {
    #[inline]
    pub fn from_value(key: &'a [u8], last_access: i64, value: Option<&'a [u8]>) -> Self {
        Self { key, scope: Scope::Value, last_access, value }
    }
}

/// Receives an operator's name and one of its entries.
pub type EntryVisitor<'a> = dyn FnMut(&str, Entry) -> anyhow::Result<()> + 'a;
