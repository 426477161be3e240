//! The header that carries a record's exact event time and feedback round through a cluster's internal topic.
//!
//! It is the message's last header, and the source removes it. A message without it has its timestamp as its event
//! time, and is in round 0.

use super::native::Header;
use crate::record::{Micros, Row, RowMetadata, pack};

const HEADER_NAME: &str = "eddy.metadata";

/// Stored as a little-endian `i64` and `u32`.
#[derive(Debug, PartialEq)]
pub struct MetadataHeader {
    pub time: Option<Micros>,
    pub round: u32,
}

impl MetadataHeader {
    /// Returns the encoded headers of `row` followed by this header. Returns `None` if a message with
    /// `timestamp_millis` needs no header, or if the row's headers are malformed, which the writer reports.
    pub fn append_to_headers(row: &Row, timestamp_millis: i64) -> Option<Vec<u8>> {
        let mut headers: Vec<(&str, &[u8])> =
            if row.headers.is_empty() { Vec::new() } else { postcard::from_bytes(row.headers).ok()? };
        let is_time_exact = timestamp_millis > 0 && row.time == Some(timestamp_millis * 1000);
        // The source would remove a record's own last header if it had this name.
        let is_ambiguous = headers.last().is_some_and(|(name, _)| *name == HEADER_NAME);
        if is_time_exact && row.round == 0 && !is_ambiguous {
            return None;
        }
        let value = [&row.time.unwrap_or(RowMetadata::NO_TIME).to_le_bytes()[..], &row.round.to_le_bytes()].concat();
        headers.push((HEADER_NAME, &value));
        Some(pack(&headers))
    }

    /// Removes this header from a message's headers, if it is there.
    pub fn take_from(headers: &mut Vec<Header>) -> Option<Self> {
        let (_, value) = headers.last().filter(|(name, _)| name == HEADER_NAME)?;
        let (time, round) = value.split_first_chunk()?;
        let (time, round) = (Micros::from_le_bytes(*time), u32::from_le_bytes(round.try_into().ok()?));
        headers.pop();
        Some(Self { time: (time != RowMetadata::NO_TIME).then_some(time), round })
    }
}
