//! A partition of a topic.

use std::fmt;

use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Partition {
    pub topic: String,
    pub number: i32,
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.topic, self.number)
    }
}

impl Partition {
    /// Builds the list type that `rdkafka` takes.
    pub fn build_list<'a>(offsets: impl IntoIterator<Item = (&'a Partition, Offset)>) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            // Only a negative `Offset::Offset` is rejected, which leaves the entry with no offset.
            _ = list.add_partition(&partition.topic, partition.number).set_offset(offset);
        }
        list
    }
}
