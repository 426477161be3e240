//! What a checkpoint stores for a `kafka` sink.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Committable {
    pub cluster_id: String,
    /// The transactional id. A run that restores this committable reuses it, which fences the run that saved it.
    pub transactional_id: String,
    /// The number of the last acknowledged batch.
    pub batch_number: u64,
}

impl Committable {
    pub fn decode(committable: &[u8]) -> Result<Self> {
        postcard::from_bytes(committable).context("the checkpoint's Kafka committable is unreadable")
    }
}
