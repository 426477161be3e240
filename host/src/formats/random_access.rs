//! A file of which any range can be read, whether it is local or in an object store.

use std::io;
use std::ops::Range;

use bytes::Bytes;

pub trait RandomAccessFile: Send + Sync {
    fn get_size(&self) -> u64;

    /// Returns exactly the bytes in `range`.
    fn read_range(&self, range: Range<u64>) -> io::Result<Bytes>;
}
