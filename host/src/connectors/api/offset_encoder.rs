//! The lazily computed source offset that accompanies each batch.

use crate::record::RawBatch;

/// Encodes the source offset after the first `n` rows of the batch. It is called only at a checkpoint.
pub type OffsetEncoder = Box<dyn Fn(&RawBatch, usize) -> Vec<u8> + Send + Sync>;
