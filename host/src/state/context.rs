//! What all the state tables of one run share.

use std::sync::Arc;

use super::spill::SpillContext;
use crate::metrics::counters::Stats;

#[derive(Clone)]
pub struct StateContext {
    pub stats: Arc<Stats>,
    /// The executor hashes each key once, for its shard and for its table.
    pub hasher: foldhash::fast::RandomState,
    pub spill: SpillContext,
    /// Without checkpoints, changes are not recorded.
    pub is_checkpointed: bool,
    /// A stage requests a checkpoint once its recorded changes take this much memory.
    pub max_change_bytes: usize,
}
