//! Resolves a run's start offsets, and compares the topics with what a finished run has read from them.

use std::collections::BTreeMap;

use rdkafka::Offset;

use super::offsets::Offsets;
use super::settings::{SourceConfig, Start};
use crate::connectors::api::context::{ConnectorContext, Continuity};
use crate::connectors::api::source::InputHistory;
use crate::connectors::kafka::consumer::Consumer;
use crate::connectors::kafka::partition::Partition;
use crate::connectors::kafka::topic_config::fetch_topic_config;
use crate::io::retry::ConnectorError;

pub type PartitionOffsets = BTreeMap<Partition, i64>;

impl SourceConfig {
    /// Resolves `start` to the offsets of a run with no checkpoint.
    pub fn fetch_initial_offsets(&self, consumer: &Consumer) -> Result<Offsets, ConnectorError> {
        let cluster_metadata = self.fetch_cluster_metadata(consumer)?;
        let topic_ids = consumer.fetch_topic_ids(&self.topics)?;
        let fetch_offsets = |offset| consumer.fetch_offsets(&cluster_metadata.partitions, offset);
        let next = match self.start {
            Start::Earliest => Default::default(),
            Start::Latest => fetch_offsets(Offset::End)?,
            Start::Group => consumer.fetch_group_offsets(&cluster_metadata.partitions)?,
            // The end offsets are fetched first, so that no message appended between the two requests is skipped.
            Start::At(millis) => {
                fetch_offsets(Offset::End)?.into_iter().chain(fetch_offsets(Offset::Offset(millis))?).collect()
            }
        };
        Ok(Offsets { cluster_id: cluster_metadata.cluster_id, next, topic_ids, last_read: Default::default() })
    }

    /// Completes `initial_offsets` with the log start offset of each partition that it omits.
    pub fn resolve_start_offsets(
        &self,
        consumer: &Consumer,
        initial_offsets: Offsets,
    ) -> Result<PartitionOffsets, ConnectorError> {
        let mut offsets =
            consumer.fetch_offsets(&self.fetch_cluster_metadata(consumer)?.partitions, Offset::Beginning)?;
        for (partition, offset) in &mut offsets {
            *offset = initial_offsets.next.get(partition).map_or(*offset, |&first| first.max(*offset));
        }
        Ok(offsets)
    }

    /// The run has read from `start_offsets`, or offset 0 for a partition that is not there, up to `source_offset`.
    /// The next run would begin at `resume_offsets`, or else at the `start` setting.
    pub fn check_history(
        &self,
        start_offsets: &PartitionOffsets,
        source_offset: &Offsets,
        resume_offsets: Option<Offsets>,
        context: &ConnectorContext,
    ) -> Result<InputHistory, ConnectorError> {
        let consumer = self.create_consumer(context)?;
        let cluster_metadata = self.fetch_cluster_metadata(&consumer)?;
        if let Continuity::Changed(reason) = cluster_metadata.check_continuity(&source_offset.cluster_id) {
            return Ok(InputHistory::Incomplete(reason));
        }
        let topic_ids = consumer.fetch_topic_ids(&self.topics)?;
        for topic in &self.topics {
            if source_offset.topic_ids.get(topic).is_some_and(|stored_id| topic_ids.get(topic) != Some(stored_id)) {
                return Ok(InputHistory::Incomplete(format!("the topic `{topic}` was deleted and recreated")));
            }
            let topic_config = fetch_topic_config(&self.connection, topic, context)?;
            if topic_config.get("cleanup.policy").is_none_or(|policy| policy.contains("compact")) {
                return Ok(InputHistory::Incomplete(format!("the topic `{topic}` may have been compacted")));
            }
        }
        let initial_offsets = resume_offsets.map_or_else(|| self.fetch_initial_offsets(&consumer), Ok)?;
        let new_start_offsets = self.resolve_start_offsets(&consumer, initial_offsets)?;
        let end_offsets = consumer.fetch_offsets(&cluster_metadata.partitions, Offset::End)?;
        let stop_offsets =
            self.stop_millis.map(|millis| consumer.fetch_offsets(&cluster_metadata.partitions, Offset::Offset(millis)));
        let stop_offsets = stop_offsets.transpose()?.unwrap_or_default();
        let mut has_new_input = !self.is_bounded;
        for partition in &cluster_metadata.partitions {
            let get_offset = |offsets: &PartitionOffsets| offsets.get(partition).copied();
            let start = get_offset(start_offsets).unwrap_or(0);
            let next = get_offset(&source_offset.next).unwrap_or(start);
            let new_start = get_offset(&new_start_offsets).unwrap_or(0);
            let end = get_offset(&end_offsets).unwrap_or(0);
            if next > start && (new_start > start || end < next) {
                return Ok(InputHistory::Incomplete(format!(
                    "the job has read offsets {start}..{next} of {partition}, and would now read {new_start}..{end}"
                )));
            }
            has_new_input |= get_offset(&stop_offsets).unwrap_or(end) > next.max(new_start);
        }
        Ok(InputHistory::Complete { has_new_input })
    }
}
