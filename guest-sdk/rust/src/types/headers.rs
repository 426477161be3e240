use crate::Bytes;
use crate::data::{read_each, read_entry, write_each};
use crate::glue::{Fallible, wire};

/// Named values, in order. A name may repeat.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Headers(pub Vec<(String, Vec<u8>)>);

impl Headers {
    /// The last value with this name.
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.iter().rfind(|(other, _)| other == name).map(|(_, value)| value.as_slice())
    }

    /// The last value with this name, if it is UTF-8.
    pub fn text(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.get(name)?).ok()
    }

    /// Replaces any values with this name, and puts the new one last.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl Into<Vec<u8>>) -> Self {
        self.0.retain(|(other, _)| other != name);
        self.0.push((name.to_owned(), value.into()));
        self
    }

    /// An empty cell has none.
    pub(crate) fn from_cell(mut cell: &[u8]) -> Fallible<Self> {
        if cell.is_empty() {
            return Ok(Self::default());
        }
        read_each(&mut cell, |input| read_entry(input).map(|(name, Bytes(value))| (name, value))).map(Self)
    }

    pub(crate) fn to_cell(&self) -> Fallible<Vec<u8>> {
        let mut cell = Vec::new();
        write_each(self.0.iter(), &mut cell, |(name, value), out| {
            wire::write_bytes(name.as_bytes(), out);
            wire::write_bytes(value, out);
            Ok(())
        })?;
        Ok(cell)
    }
}
