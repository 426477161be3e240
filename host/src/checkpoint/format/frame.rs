//! The header of every stored object: magic bytes, the format version and a checksum.

use anyhow::{bail, ensure};

const MAGIC: &[u8; 4] = b"EDDY";
const LATEST_VERSION: u32 = 2;
const HEADER_BYTES: usize = 12;

pub enum Version {
    V1,
    V2,
}

pub struct Header {
    pub version: Version,
    pub checksum: u32,
}

/// Appends a header of the latest version, with no checksum yet, to the empty `object`.
pub fn write_header(object: &mut Vec<u8>) {
    object.extend([*MAGIC, LATEST_VERSION.to_le_bytes(), [0; 4]].as_flattened());
}

/// Sets the header's checksum to that of the rest of `object`, and returns it.
pub fn write_checksum(object: &mut [u8]) -> u32 {
    let checksum = crc32fast::hash(&object[HEADER_BYTES..]);
    object[8..HEADER_BYTES].copy_from_slice(&checksum.to_le_bytes());
    checksum
}

/// Returns the header and the unverified bytes after it.
pub fn split_header(object: &[u8]) -> anyhow::Result<(Header, &[u8])> {
    let Some((header, body)) = object.split_first_chunk::<HEADER_BYTES>().filter(|_| object.starts_with(MAGIC)) else {
        bail!("it is corrupt: expected a header of {HEADER_BYTES} bytes that starts with \"EDDY\"");
    };
    let read_u32 = |offset: usize| u32::from_le_bytes(std::array::from_fn(|index| header[offset + index]));
    let version = match read_u32(4) {
        0 => bail!("it is corrupt: its format version is 0"),
        1 => Version::V1,
        LATEST_VERSION => Version::V2,
        newer => {
            bail!("it has the newer format {newer}, and this Eddy reads up to format {LATEST_VERSION}; upgrade Eddy")
        }
    };
    Ok((Header { version, checksum: read_u32(8) }, body))
}

pub fn verify_checksum(bytes: &[u8], expected: u32) -> anyhow::Result<()> {
    let actual = crc32fast::hash(bytes);
    ensure!(actual == expected, "it is corrupt: expected the checksum {expected:08x}, but computed {actual:08x}");
    Ok(())
}
