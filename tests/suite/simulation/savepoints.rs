//! Creates, deletes and restores savepoints at seeded points. Going back must not change a job's final output.

use std::sync::Arc;

use eddy_host::checkpoint::{SavepointName, StorageRoot};
use eddy_host::runtime::{SavepointStore, StartRejected};
use fastrand::Rng;

use super::disk::SimulatedDisk;

const MAX_SAVEPOINT_COUNT: usize = 3;

pub struct SavepointDriver {
    store: SavepointStore,
    /// Oldest first. A power failure may have left any of them incomplete.
    names: Vec<SavepointName>,
    /// The savepoints after one that has been restored. Their rows may have been removed from the output.
    abandoned_names: Vec<SavepointName>,
    created_count: usize,
    pub restore_count: usize,
}

impl SavepointDriver {
    pub fn new(disk: Arc<SimulatedDisk>) -> Self {
        let store = SavepointStore::new(StorageRoot::Directory(disk, "/simulated/state".into()));
        Self { store, names: Vec::new(), abandoned_names: Vec::new(), created_count: 0, restore_count: 0 }
    }

    pub fn create_or_delete(&mut self, random: &mut Rng) -> anyhow::Result<()> {
        if self.names.len() < MAX_SAVEPOINT_COUNT {
            self.created_count += 1;
            return self.store.create(self.names.push_mut(format!("s{}", self.created_count).parse()?), 0).map(drop);
        }
        let index = random.usize(..self.names.len());
        if self.store.list_names()?.contains(&self.names[index]) {
            self.store.delete(&self.names[index])?;
        }
        self.names.remove(index);
        Ok(())
    }

    /// Returns the savepoint for the next start, if any.
    pub fn choose_savepoint(&mut self, random: &mut Rng) -> Option<String> {
        let index = random.usize(..=self.names.len());
        let name = self.names.get(index)?;
        self.store.read_info(name).unwrap().checkpoint?;
        self.abandoned_names.extend_from_slice(&self.names[index + 1..]);
        Some(name.to_string())
    }

    /// Whether a start from the savepoint `name` may be rejected with `error`.
    pub fn is_expected_rejection(&self, name: &str, error: &anyhow::Error) -> bool {
        let is_abandoned = self.abandoned_names.iter().any(|abandoned| abandoned.as_str() == name);
        let remedies = ["Move the output", "Continue from the latest checkpoint"];
        is_abandoned
            && error.is::<StartRejected>()
            && remedies.iter().any(|remedy| format!("{error:#}").contains(remedy))
    }

    /// Call it before appending input: going back past an end of input changes when windows close.
    pub fn stop_using_savepoints(&mut self) {
        self.names.clear();
    }
}
