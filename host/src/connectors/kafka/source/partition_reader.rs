//! The read position of one partition, and the conversion of its messages to batches.

use std::sync::Arc;

use super::debezium::{ChangeRecord, EventDecoder};
use super::offsets::Offsets;
use super::settings::{SourceConfig, TopicRole};
use crate::connectors::change_record::Operation;
use crate::connectors::kafka::log_identity::LogPosition;
use crate::connectors::kafka::metadata_header::MetadataHeader;
use crate::connectors::kafka::native::{FetchedMessage, Header};
use crate::connectors::kafka::partition::Partition;
use crate::connectors::kafka::schema_registry::take_key_schema_id;
use crate::record::{Column, Envelopes, Frame, RawBatch, SourceSplit, pack};

/// A batch ends once it has this many bytes.
const MAX_BATCH_BYTES: usize = 256 << 10;
const MISSING_KEY_ERROR: &str = "the message has no key, so a cluster cannot route it to the partition that has its \
    state; give it a key, set the step's `key`, or set `cluster.always_repartition = true`";

pub struct PartitionReader {
    pub partition: Partition,
    pub split: Arc<SourceSplit>,
    /// The offset after all messages that have been pushed. `None` before the partition's beginning.
    pub next_offset: Option<i64>,
    /// The position after the last message that was read, if its leader epoch is known.
    pub last_read: Option<LogPosition>,
    /// Nothing has been fetched since the partition was assigned at `last_read`, so the log may have been truncated.
    pub is_validating: bool,
    /// The end offset when reading began.
    pub backlog_end: i64,
    /// The offset before which it finishes, once that is known.
    pub stop_offset: Option<i64>,
    /// The last fetch reached the end. An open transaction may keep that below the high watermark.
    pub is_at_end: bool,
    pub is_assigned: bool,
    /// The state that was last announced to the source queue.
    pub split_state: SplitState,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum SplitState {
    Backlog,
    CaughtUp,
    Finished,
}

impl PartitionReader {
    pub fn new(source: &str, partition: Partition, offsets: &Offsets, backlog_end: i64) -> Self {
        let split =
            Arc::new(SourceSplit { source: source.to_owned(), name: partition.to_string(), unit: "offset".into() });
        let last_read = offsets.last_read.get(&partition).copied();
        Self {
            next_offset: offsets.next.get(&partition).copied(),
            last_read,
            is_validating: last_read.is_some(),
            partition,
            split,
            backlog_end,
            stop_offset: None,
            is_at_end: false,
            is_assigned: false,
            split_state: SplitState::Backlog,
        }
    }

    pub fn has_reached(&self, offset: i64) -> bool {
        !self.is_validating && self.next_offset.unwrap_or(0) >= offset
    }

    pub fn has_finished(&self) -> bool {
        self.stop_offset.is_some_and(|stop| self.has_reached(stop))
    }

    /// Whether `message` precedes the stop offset. A message at or after `stop_millis` sets that offset.
    pub fn check_before_stop(&mut self, message: &FetchedMessage, stop_millis: Option<i64>) -> bool {
        if stop_millis.is_some_and(|stop| message.get_timestamp_millis() >= Some(stop)) {
            self.stop_offset = Some(self.stop_offset.map_or(message.offset(), |stop| stop.min(message.offset())));
        }
        self.stop_offset.is_none_or(|stop| message.offset() < stop)
    }

    /// Moves past a gap that transactions or compaction have left.
    pub fn skip_to(&mut self, offset: i64) {
        self.next_offset = self.next_offset.max(Some(self.stop_offset.map_or(offset, |stop| stop.min(offset))));
    }
}

/// Builds a [`RawBatch`] from the messages of one partition.
pub struct RawBatchBuilder {
    raw_batch: RawBatch,
    envelopes: Envelopes,
    topic_role: TopicRole,
}

impl RawBatchBuilder {
    pub fn new(reader: &PartitionReader, config: &SourceConfig, messages: &[FetchedMessage]) -> Self {
        let (count, first) = (messages.len(), messages.first());
        let estimate_capacity = |part: Option<&[u8]>| ((part.map_or(0, <[u8]>::len) + 8) * count).min(MAX_BATCH_BYTES);
        let raw_batch = RawBatch {
            split: reader.split.clone(),
            format: config.format.clone(),
            data: Vec::with_capacity(estimate_capacity(first.and_then(FetchedMessage::value))),
            rows: Vec::with_capacity(count),
            faults: Vec::new(),
            envelopes: None,
        };
        let envelopes = Envelopes {
            keys: Column::with_capacity(count, estimate_capacity(first.and_then(FetchedMessage::key))),
            headers: Column::with_capacity(count, 0),
            times: Vec::with_capacity(count),
            tombstones: Vec::with_capacity(count),
            rounds: Vec::new(),
        };
        Self { raw_batch, envelopes, topic_role: config.topic_role }
    }

    /// `write` appends the decoded value or returns a decoding error, in which case the row keeps the message's bytes.
    pub fn add_message(
        &mut self,
        message: &FetchedMessage,
        write: impl FnOnce(&[u8], &mut Vec<Header>, &mut Vec<u8>) -> anyhow::Result<Result<(), String>>,
    ) -> anyhow::Result<()> {
        let Self { raw_batch: RawBatch { data, rows, faults, .. }, envelopes, topic_role } = self;
        let start = data.len();
        let mut headers = message.headers();
        let mut time = message.get_timestamp_millis().and_then(|millis| millis.checked_mul(1000));
        if *topic_role == TopicRole::Internal {
            let metadata = MetadataHeader::take_from(&mut headers).unwrap_or(MetadataHeader { time, round: 0 });
            time = metadata.time;
            envelopes.rounds.push(metadata.round);
        }
        if let Some(value) = message.value()
            && let Err(cause) = write(value, &mut headers, data)?
        {
            data.truncate(start);
            data.extend_from_slice(value);
            faults.push((rows.len() as u32, cause));
        } else if *topic_role == TopicRole::KeyedInput && message.key().is_none_or(<[u8]>::is_empty) {
            faults.push((rows.len() as u32, MISSING_KEY_ERROR.to_owned()));
        }
        rows.push(Frame { span: start as u32..data.len() as u32, number: message.offset() as u64 });
        envelopes.headers.push(&if headers.is_empty() { Vec::new() } else { pack(&headers) });
        envelopes.keys.push(message.key().unwrap_or_default());
        envelopes.times.push(time);
        envelopes.tombstones.push(message.value().is_none());
        Ok(())
    }

    /// Adds a Debezium message. `write_json` decodes its key or its value, as `write` does for [`Self::add_message`].
    pub fn add_change_event(
        &mut self,
        message: &FetchedMessage,
        event_decoder: &mut EventDecoder,
        mut write_json: impl FnMut(&[u8], &mut Vec<Header>, &mut Vec<u8>) -> anyhow::Result<Result<(), String>>,
    ) -> anyhow::Result<()> {
        // Debezium follows each deletion with a message that has no value, for compaction.
        let Some(value) = message.value() else { return Ok(()) };
        let (mut headers, mut key_json, mut value_json) = (message.headers(), Vec::new(), Vec::new());
        let mut key_headers = take_key_schema_id(&mut headers);
        let key_result = match message.key().unwrap_or_default() {
            // A key may be JSON although the value is in a registry's framing.
            key @ ([] | [b'{', ..]) if key_headers.is_empty() => {
                key_json.extend_from_slice(key);
                Ok(())
            }
            key => write_json(key, &mut key_headers, &mut key_json)?,
        };
        let decoded = key_result
            .and(write_json(value, &mut headers, &mut value_json)?)
            .and_then(|()| event_decoder.decode_event(&key_json, &value_json).map_err(|cause| cause.to_string()));
        let ChangeRecord { operation, table_name, key, value, time } = match decoded {
            Ok(record) => record,
            Err(cause) => return self.add_message(message, |_, _, _| Ok(Err(cause))),
        };
        let Self { raw_batch: RawBatch { data, rows, faults, .. }, envelopes, topic_role } = self;
        if *topic_role == TopicRole::KeyedInput && key_json.is_empty() {
            faults.push((rows.len() as u32, MISSING_KEY_ERROR.to_owned()));
        }
        rows.push(Frame {
            span: data.len() as u32..(data.len() + value.len()) as u32,
            number: message.offset() as u64,
        });
        data.extend_from_slice(&value);
        let change_headers = operation.list_headers(&table_name).into_iter();
        let headers: Vec<_> = change_headers.chain(headers.iter().map(|(name, content)| (&**name, *content))).collect();
        envelopes.headers.push(&pack(&headers));
        envelopes.keys.push(&key);
        envelopes.times.push(time.or_else(|| message.get_timestamp_millis()?.checked_mul(1000)));
        envelopes.tombstones.push(operation == Operation::Delete);
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.raw_batch.data.len() + self.envelopes.keys.data().len() + self.envelopes.headers.data().len()
            >= MAX_BATCH_BYTES
    }

    pub fn finish(self) -> RawBatch {
        RawBatch { envelopes: Some(self.envelopes), ..self.raw_batch }
    }
}
