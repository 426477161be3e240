//! Topic ids (KIP-516) and leader epochs (KIP-320), which tell whether an offset still refers to the same log.
//! The `rdkafka` crate exposes neither.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_int};
use std::ptr;
use std::time::{Duration, Instant};

use anyhow::Context;
use rdkafka::Offset;
use rdkafka::bindings as sys;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use serde::{Deserialize, Serialize};

use crate::connectors::kafka::client::REQUEST_TIMEOUT;
use crate::connectors::kafka::consumer::Consumer;
use crate::connectors::kafka::error::classify_error;
use crate::connectors::kafka::partition::Partition;
use crate::io::retry::ConnectorError;

/// Each topic's id, by name. It is empty for brokers before Kafka 2.8.
pub type TopicIds = BTreeMap<String, u128>;

/// The offset after a message, and the leader epoch in which that message was appended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogPosition {
    pub offset: i64,
    pub leader_epoch: i32,
}

impl Consumer {
    /// `topics` must not be empty. A missing topic is a retryable error.
    pub fn fetch_topic_ids(&self, topics: &[String]) -> Result<TopicIds, ConnectorError> {
        let names: Vec<_> = topics
            .iter()
            .map(|topic| CString::new(&**topic))
            .collect::<Result<_, _>>()
            .context("invalid topic name")?;
        let mut name_pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        let client = self.client.client().native_ptr();
        // SAFETY: the client is alive, the request copies the names, and each object is destroyed once after its last use.
        let result = unsafe {
            let queue = sys::rd_kafka_queue_new(client);
            let collection = sys::rd_kafka_TopicCollection_of_topic_names(name_pointers.as_mut_ptr(), names.len());
            sys::rd_kafka_DescribeTopics(client, collection, ptr::null(), queue);
            sys::rd_kafka_TopicCollection_destroy(collection);
            let event = sys::rd_kafka_queue_poll(queue, REQUEST_TIMEOUT.as_millis() as c_int);
            let result = if event.is_null() { Err(Code::OperationTimedOut) } else { read_topic_ids(event) };
            sys::rd_kafka_event_destroy(event);
            sys::rd_kafka_queue_destroy(queue);
            result
        };
        result.map_err(|code| classify_error("read the topic ids", &KafkaError::MetadataFetch(code)))
    }

    /// Assigns `partition` at `position`, which the leader validates before the first fetch. If the log has diverged,
    /// the partition's queue gets an error for [`parse_divergent_offset`].
    pub fn assign_with_validation(&self, partition: &Partition, position: LogPosition) -> Result<(), KafkaError> {
        // librdkafka validates a seek but not an assignment, so the partition is paused between the two.
        let assignment = Partition::build_list([(partition, Offset::Offset(position.offset))]);
        self.client.pause(&assignment)?;
        self.client.incremental_assign(&assignment)?;
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        loop {
            let list = Partition::build_list([(partition, Offset::Offset(position.offset))]);
            // SAFETY: the list is alive and has one element.
            unsafe { sys::rd_kafka_topic_partition_set_leader_epoch((*list.ptr()).elems, position.leader_epoch) };
            let results = self.client.seek_partitions(list, REQUEST_TIMEOUT)?;
            match results.elements().iter().try_for_each(|element| element.error()) {
                // The assignment starts the fetcher asynchronously, and a seek fails until then.
                Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(2)),
                result => return result.and_then(|()| self.client.resume(&assignment)),
            }
        }
    }
}

/// # Safety
/// `event` is a live result of `rd_kafka_DescribeTopics`.
unsafe fn read_topic_ids(event: *mut sys::rd_kafka_event_t) -> Result<TopicIds, Code> {
    // SAFETY: the event owns the descriptions and everything that they point to, and the index is in range.
    unsafe {
        match Code::from(sys::rd_kafka_event_error(event)) {
            Code::NoError => {}
            code => return Err(code),
        }
        let (result, mut topic_count, mut ids) = (sys::rd_kafka_event_DescribeTopics_result(event), 0, TopicIds::new());
        let descriptions = sys::rd_kafka_DescribeTopics_result_topics(result, &mut topic_count);
        for description in (0..topic_count).map(|index| *descriptions.add(index)) {
            let error = sys::rd_kafka_TopicDescription_error(description);
            if !error.is_null() {
                return Err(sys::rd_kafka_error_code(error).into());
            }
            let uuid = sys::rd_kafka_TopicDescription_topic_id(description);
            let id = u128::from(sys::rd_kafka_Uuid_most_significant_bits(uuid) as u64) << 64
                | u128::from(sys::rd_kafka_Uuid_least_significant_bits(uuid) as u64);
            let name = CStr::from_ptr(sys::rd_kafka_TopicDescription_name(description));
            ids.extend((id != 0).then(|| (name.to_string_lossy().into_owned(), id)));
        }
        Ok(ids)
    }
}

/// If `error_text` reports a failed validation, returns the offset at which the leader's log diverges. It is negative
/// if the leader does not know the epoch. librdkafka reports this offset only as text.
pub fn parse_divergent_offset(error_text: &str) -> Option<i64> {
    error_text.split_once("broker end offset is ")?.1.split(' ').next()?.parse().ok()
}
