//! Format 2. Postcard stores the order of fields and variants, so that order is frozen, and new variants go last.

mod manifest;
mod segment;

pub use self::manifest::{Identity, decode_manifest, encode_manifest};
pub use self::segment::{Block, decode_segment, encode_segment};
