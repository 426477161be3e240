//! Assigns rows to partitions, and groups them by partition.
//!
//! librdkafka traverses a linked list of each partition's messages several times. That takes half as long when
//! consecutive messages are adjacent in memory.

use super::message;
use crate::connectors::api::sink::WriteBatch;
use crate::connectors::kafka::native::compute_partition;

/// Returns each row's partition and index, in send order, which keeps the order within a partition. The producer
/// chooses the partition of a row with no key, and of every row if `partition_count` is `None`.
pub fn route_rows(write_batch: &WriteBatch, partition_count: Option<i32>) -> Vec<(Option<i32>, usize)> {
    let partition = |row| Some(compute_partition(message::decode_key(row)?, partition_count?));
    let mut routed: Vec<_> = write_batch.rows.iter().map(partition).zip(0..).collect();
    // A row with no key may go to any partition, so no row is reordered across it.
    for keyed in routed.split_mut(|(partition, _)| partition.is_none()) {
        keyed.sort_by_key(|&(partition, _)| partition);
    }
    routed
}
