//! The source's checkpointed position.

use std::collections::BTreeMap;

use anyhow::Context;

use crate::connectors::kafka::log_identity::{LogPosition, TopicIds};
use crate::connectors::kafka::partition::Partition;
use crate::record::pack;

#[derive(Clone, Debug, PartialEq)]
pub struct Offsets {
    pub cluster_id: String,
    /// The offset to read next. A partition that is not here is read from its beginning.
    pub next: BTreeMap<Partition, i64>,
    pub topic_ids: TopicIds,
    /// The position after each partition's last message. Transaction markers may separate it from `next`.
    pub last_read: BTreeMap<Partition, LogPosition>,
}

impl Offsets {
    pub fn encode(&self) -> Vec<u8> {
        pack(&(&self.cluster_id, &self.next, &self.topic_ids, &self.last_read))
    }

    /// `topic_ids` and `last_read` are an optional trailer.
    pub fn decode(source_offset: &[u8]) -> anyhow::Result<Self> {
        let decode = || -> postcard::Result<Self> {
            let ((cluster_id, next), trailer) = postcard::take_from_bytes(source_offset)?;
            let (topic_ids, last_read) =
                if trailer.is_empty() { Default::default() } else { postcard::from_bytes(trailer)? };
            Ok(Self { cluster_id, next, topic_ids, last_read })
        };
        decode().context("the checkpoint's Kafka offsets are unreadable")
    }

    /// Whether no partition is behind `target`. Offsets in a topic that has been recreated are not compared.
    pub(super) fn has_reached(&self, target: &Self) -> bool {
        target.next.iter().all(|(partition, &target_offset)| {
            let topic_ids = self.topic_ids.get(&partition.topic).zip(target.topic_ids.get(&partition.topic));
            topic_ids.is_some_and(|(id, target_id)| id != target_id)
                || self.next.get(partition).copied().unwrap_or(0) >= target_offset
        })
    }

    /// Makes every partition of `topic` start from its beginning.
    pub(super) fn reset_topic(&mut self, topic: &str) {
        self.next.retain(|partition, _| partition.topic != topic);
        self.last_read.retain(|partition, _| partition.topic != topic);
        self.topic_ids.remove(topic);
    }
}

/// The part of [`Offsets`] that the source offsets of all batches share.
#[derive(Clone)]
pub(super) struct TopicMetadata {
    pub cluster_id: String,
    pub topic_ids: TopicIds,
    /// In the order of the partition readers.
    pub partitions: Vec<Partition>,
}

/// A partition reader's `next_offset` and `last_read`.
pub(super) type PartitionPosition = (Option<i64>, Option<LogPosition>);

impl TopicMetadata {
    pub fn build_offsets(&self, positions: impl Iterator<Item = PartitionPosition>) -> Offsets {
        let (cluster_id, topic_ids) = (self.cluster_id.clone(), self.topic_ids.clone());
        let mut offsets = Offsets { cluster_id, topic_ids, next: Default::default(), last_read: Default::default() };
        for (partition, (next, last_read)) in self.partitions.iter().zip(positions) {
            offsets.next.extend(next.map(|next| (partition.clone(), next)));
            offsets.last_read.extend(last_read.map(|position| (partition.clone(), position)));
        }
        offsets
    }
}
