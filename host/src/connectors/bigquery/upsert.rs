//! Upserts and deletes, by the pseudocolumns of BigQuery's change data capture.
//!
//! It needs the default stream, which has no offsets and may repeat or reorder appends. So a batch is checkpointed before
//! it is sent, and each row has a sequence number that a resend keeps: its batch's epoch and number, and the
//! row's index. For each key, BigQuery applies the row with the highest.

use std::io::Write;

use prost::encoding;
use prost_types::field_descriptor_proto::{Label, Type};
use serde::{Deserialize, Serialize};

use super::messages::FieldDescriptor;
use crate::connectors::table::value::ChangeType;

/// A table has at most 10,000 columns, and Protobuf reserves the numbers from 19,000.
const CHANGE_TYPE_NUMBER: u32 = 18_998;
const SEQUENCE_NUMBER_NUMBER: u32 = 18_999;
/// Three sections of 16, 16 and 8 hexadecimal digits.
const SEQUENCE_NUMBER_BYTES: usize = 42;

/// The time at which the process that sealed a batch opened the sink, in Unix microseconds. It orders batches whose
/// numbers repeat, as after `--fresh` or a restore of older state.
pub type Epoch = u64;

/// The committable of an upsert: each epoch that has unacknowledged batches, with the number of its first batch.
#[derive(Default, Serialize, Deserialize)]
pub struct Epochs(Vec<(u64, Epoch)>);

impl Epochs {
    /// Begins an epoch at `first_batch_number`. It is later than the others, even if the clock has gone back.
    pub fn begin_epoch(&mut self, first_batch_number: u64) {
        let now = jiff::Timestamp::now().as_microsecond().max(0) as Epoch;
        let epoch = self.0.last().map_or(now, |(_, last_epoch)| now.max(last_epoch + 1));
        self.0.retain(|&(other_number, _)| other_number < first_batch_number);
        self.0.push((first_batch_number, epoch));
    }

    pub fn find_epoch(&self, batch_number: u64) -> Option<Epoch> {
        self.0.iter().rfind(|(first_number, _)| *first_number <= batch_number).map(|(_, epoch)| *epoch)
    }

    /// Removes the epochs before that of `batch_number`.
    pub fn remove_earlier_epochs(&mut self, batch_number: u64) {
        let begun_count = self.0.partition_point(|(first_number, _)| *first_number <= batch_number);
        self.0.drain(..begun_count.saturating_sub(1));
    }
}

pub fn describe_pseudocolumns() -> [FieldDescriptor; 2] {
    [("_CHANGE_TYPE", CHANGE_TYPE_NUMBER), ("_CHANGE_SEQUENCE_NUMBER", SEQUENCE_NUMBER_NUMBER)].map(|(name, number)| {
        let (label, r#type) = (Label::Optional.into(), Type::String.into());
        FieldDescriptor { name: name.to_owned(), number: number as i32, label, r#type, type_name: None, options: None }
    })
}

/// Returns the fields that end a row. Its sequence number is not known until its batch is sealed.
pub fn encode_pseudocolumns(change_type: ChangeType) -> Vec<u8> {
    let (name, mut fields) = (if change_type == ChangeType::Delete { "DELETE" } else { "UPSERT" }, Vec::new());
    encoding::string::encode(CHANGE_TYPE_NUMBER, &name.to_owned(), &mut fields);
    encoding::string::encode(SEQUENCE_NUMBER_NUMBER, &"0".repeat(SEQUENCE_NUMBER_BYTES), &mut fields);
    fields
}

/// Sets the sequence number of the row at the end of `rows`.
pub fn set_sequence_number(epoch: Epoch, batch_number: u64, row_index: usize, rows: &mut Vec<u8>) {
    rows.truncate(rows.len() - SEQUENCE_NUMBER_BYTES);
    write!(rows, "{epoch:016X}/{batch_number:016X}/{row_index:08X}").expect("a vector accepts every write");
}
