//! Converts typed rows to and from Parquet. The `parquet` crate handles pages, compression and metadata.
//!
//! A file is written in two steps, so that it can stay open across checkpoints. [`BlockEncoder`] turns some rows into
//! a *block*, which is a small Parquet file. [`FileAssembler`] later joins the pages of many blocks into large row
//! groups, without decoding them.

mod assembler;
mod block;
mod column_reader;
mod read_schema;
mod reader;
mod statistics;
mod write_schema;

pub use self::assembler::FileAssembler;
pub use self::block::BlockEncoder;
pub use self::reader::{FileReader, ReadOptions};
