//! Finds the record boundaries in a byte stream: text decoding, layout detection and splitting.
//!
//! `connectors::framing::Framer` drives these parts, and builds batches and resumable positions from the result.

mod cell_kind;
pub mod decode;
pub(super) mod header;
pub mod options;
pub mod row_check;
mod sample;
pub mod split;
pub mod unsupported;
