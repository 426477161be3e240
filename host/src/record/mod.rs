//! The representations of records: a raw batch when read, a batch in flight, and an owned batch or record when buffered.

mod column;
mod key;
mod lazy_column;
mod merge;
mod owned_batch;
mod owned_record;
mod ports;
mod raw_batch;
mod rows;
mod sort;

pub use self::column::Column;
pub use self::key::{append_key_part, split_key};
pub use self::lazy_column::LazyColumn;
pub use self::merge::{merge_order, merge_runs};
pub use self::owned_batch::OwnedBatch;
pub use self::owned_record::{Headers, Micros, Position, Record, SourceSplit};
pub use self::ports::{PortBatches, Ports};
pub use self::raw_batch::{Envelopes, Frame, RawBatch};
pub use self::rows::{Batch, MetadataArena, Row, RowMetadata};
pub use self::sort::sort_by_bytes;

/// Postcard, for the host's own types, which always serialise.
pub fn pack(value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("the host's stored types have lengths that are known up front")
}

/// Years 1 to 9999, which keeps sums of times and lengths far from overflow.
pub const VALID_TIMES: std::ops::Range<Micros> = -62_135_596_800_000_000..253_402_300_800_000_000;
/// The error of a row whose time is outside [`VALID_TIMES`].
pub const INVALID_TIME_CAUSE: &str = "it has no event time in the years 1 to 9999";
