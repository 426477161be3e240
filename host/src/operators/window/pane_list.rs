//! Panes, and a queue of them that holds its first inline, since most keys never have a second.

use std::ops::{Deref, DerefMut};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

use crate::record::Micros;
use crate::state::backend::StateBytes;

#[derive(Default, Serialize, Deserialize)]
pub struct Pane {
    pub start: Micros,
    pub end: Micros,
    pub records: u64,
    /// One, or several if sessions have joined. They are merged only at the end, so that the result does not depend
    /// on where batches were cut.
    #[serde(with = "parts")]
    pub parts: SmallVec<[PartialAggregate; 1]>,
}

#[derive(Default)]
pub struct PartialAggregate {
    pub accumulator: StateBytes,
    /// Its slot in the call that is adding to it.
    pub call_slot: Option<u32>,
}

mod parts {
    use serde::{Deserialize, Deserializer, Serializer};
    use serde_bytes::{ByteBuf, Bytes};

    use super::{PartialAggregate, SmallVec, StateBytes};

    pub fn serialize<S: Serializer>(parts: &[PartialAggregate], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(parts.iter().map(|part| Bytes::new(&part.accumulator)))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<SmallVec<[PartialAggregate; 1]>, D::Error> {
        let parts = Vec::<ByteBuf>::deserialize(deserializer)?;
        Ok(parts
            .iter()
            .map(|bytes| PartialAggregate { accumulator: StateBytes::from_slice(bytes), call_slot: None })
            .collect())
    }
}

impl Pane {
    pub fn new(start: Micros, end: Micros) -> Self {
        Self { start, end, records: 0, parts: [PartialAggregate::default()].into() }
    }

    pub fn accumulators(&self) -> impl Iterator<Item = StateBytes> {
        self.parts.iter().map(|part| StateBytes::from_slice(&part.accumulator))
    }
}

#[derive(Default)]
pub struct PaneList {
    panes: SmallVec<[Pane; 1]>,
    /// How many at the front have been taken, and are yet to be cleared away.
    taken: usize,
}

impl PaneList {
    #[inline]
    pub fn insert(&mut self, index: usize, pane: Pane) {
        if index == self.len() { self.panes.push(pane) } else { self.panes.insert(self.taken + index, pane) }
    }

    pub fn remove(&mut self, index: usize) -> Pane {
        self.panes.remove(self.taken + index)
    }

    #[inline]
    pub fn pop_front(&mut self) -> Option<Pane> {
        if self.panes.len() <= 1 {
            return self.panes.pop();
        }
        let pane = std::mem::take(&mut self.panes[self.taken]);
        self.taken += 1;
        if 2 * self.taken >= self.panes.len() {
            self.panes.drain(..std::mem::take(&mut self.taken));
            if self.panes.len() <= 1 {
                self.panes.shrink_to_fit();
            }
        }
        Some(pane)
    }
}

impl Deref for PaneList {
    type Target = [Pane];

    #[inline]
    fn deref(&self) -> &[Pane] {
        &self.panes[self.taken..]
    }
}

impl DerefMut for PaneList {
    #[inline]
    fn deref_mut(&mut self) -> &mut [Pane] {
        &mut self.panes[self.taken..]
    }
}

impl Serialize for PaneList {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de> Deserialize<'de> for PaneList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::deserialize(deserializer).map(|panes| Self { panes: panes.into_iter().collect(), taken: 0 })
    }
}
