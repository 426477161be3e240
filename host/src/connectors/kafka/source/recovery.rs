//! Decides where a partition continues when its offset is no longer valid.

use std::ops::Range;

use super::partition_reader::PartitionReader;

/// The offset at which to continue, and a description of the data loss if there is any.
pub(super) struct Recovery {
    pub offset: i64,
    pub loss: Option<String>,
}

/// `log` is the partition's current offset range. `divergent_offset` is the result of a failed epoch validation.
/// `is_same_topic` is false if the offset was stored without a topic id.
pub(super) fn plan_recovery(
    reader: &PartitionReader,
    log: Range<i64>,
    divergent_offset: Option<i64>,
    is_same_topic: bool,
) -> Recovery {
    let (partition, next) = (&reader.partition, reader.next_offset.unwrap_or(0));
    let recover_with_loss = |offset: i64, loss| Recovery { offset: offset.max(log.start), loss: Some(loss) };
    match divergent_offset {
        Some(offset @ 0..) => recover_with_loss(
            offset,
            format!("{partition} was truncated at offset {offset}, after the job had read up to offset {next}"),
        ),
        None if next < log.start => recover_with_loss(
            log.start,
            format!("offsets {next} to {} of {partition} were deleted before they were read", log.start - 1),
        ),
        // Only the offsets between the last message and `next` are deleted, and they held no message.
        None if next <= log.end && reader.last_read.is_some_and(|position| position.offset < log.start) => {
            Recovery { offset: next, loss: None }
        }
        _ if is_same_topic || reader.last_read.is_some() => recover_with_loss(
            next.min(log.end),
            format!("{partition} was truncated before offset {next}, and now ends at offset {}", log.end),
        ),
        _ => recover_with_loss(
            log.start,
            format!("{partition} ends at offset {}, before offset {next}, so it was truncated or recreated", log.end),
        ),
    }
}
