//! A self-contained record, as a queue or a checkpoint stores it.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// Unix microseconds.
pub type Micros = i64;

pub type Headers = Vec<(String, Vec<u8>)>;

/// One ordered input of a source: a file, a connection or a partition.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SourceSplit {
    /// The source's name in the job.
    pub source: String,
    /// What users call it, such as the file's path.
    pub name: String,
    /// What its positions count: "line", "record" or "offset".
    pub unit: String,
}

/// The input that a record descends from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub split: Arc<SourceSplit>,
    pub number: u64,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} of {}", self.split.unit, self.number, self.split.name)
    }
}

/// The value's format is not here: whatever holds records knows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub key: SmallVec<[u8; 24]>,
    /// `None` for a tombstone.
    pub value: Option<SmallVec<[u8; 40]>>,
    pub time: Option<Micros>,
    /// [`Headers`] in postcard, as plugins take them. Empty if there are none.
    pub headers: Vec<u8>,
    pub position: Position,
    /// How many feedback iterations it has gone through.
    pub round: u32,
}

impl Record {
    /// About how much memory it takes, for queues' limits.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.key.len() + self.value.as_ref().map_or(0, SmallVec::len) + self.headers.len()
    }
}
