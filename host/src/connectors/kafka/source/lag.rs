//! Reports how far the partitions have been read, for metrics and event time.

use super::partition_reader::{PartitionReader, RawBatchBuilder, SplitState};
use super::settings::SourceConfig;
use crate::connectors::api::source_queue::SourceQueue;
use crate::connectors::api::splits::SplitEvent;
use crate::connectors::kafka::native::ConsumerQueue;

/// Reports the total lag, and announces each partition's state.
pub(super) fn report_lag(
    readers: &mut [PartitionReader],
    config: &SourceConfig,
    consumer_queue: &ConsumerQueue,
    source_queue: &SourceQueue,
) {
    let mut total_lag = 0;
    for reader in &mut *readers {
        let end = reader
            .stop_offset
            .or_else(|| consumer_queue.get_high_watermark(&reader.partition))
            .unwrap_or(reader.backlog_end);
        let lag = if reader.is_at_end { 0 } else { (end - reader.next_offset.unwrap_or(0)).max(0) as u64 };
        total_lag += lag;
        let state = match lag {
            _ if reader.has_finished() => SplitState::Finished,
            0 => SplitState::CaughtUp,
            _ => SplitState::Backlog,
        };
        let has_changed = std::mem::replace(&mut reader.split_state, state) != state;
        source_queue.announce_split(match state {
            // The source queue measures idleness by these repeats.
            SplitState::CaughtUp => SplitEvent::CaughtUp(reader.split.clone()),
            _ if !has_changed => continue,
            SplitState::Backlog => SplitEvent::Backlog { sample: RawBatchBuilder::new(reader, config, &[]).finish() },
            SplitState::Finished => SplitEvent::Finished(reader.split.clone()),
        });
    }
    source_queue.set_lag(total_lag);
    if let Some(total) = readers.iter().map(|reader| reader.stop_offset.map(|stop| stop as u64)).sum::<Option<u64>>() {
        source_queue.set_progress(total.saturating_sub(total_lag), total);
    }
}
