//! The checks that every conversion applies: valid UTF-8, and bounded output.

use super::error::{Result, ValueError};
use super::short;

/// Field names and defaults can make a converted list far larger than its source, so growth stops here.
const MAX_CONVERTED_BYTES: usize = 256 << 20;

#[inline(always)]
pub fn check_utf8(bytes: &[u8]) -> Result<()> {
    // For short values this is done before a vector routine has been chosen.
    if short::is_ascii(bytes) { Ok(()) } else { check_wide_utf8(bytes) }
}

fn check_wide_utf8(bytes: &[u8]) -> Result<()> {
    match simdutf8::compat::from_utf8(bytes) {
        Ok(_) => Ok(()),
        Err(error) => Err(ValueError::new(format_args!("not valid UTF-8 at byte {}", error.valid_up_to() + 1))),
    }
}

/// Rejects a list or map that began at `start` in `out` and has grown past the limit.
#[inline]
pub fn check_growth(out: &[u8], start: usize) -> Result<()> {
    if out.len() - start > MAX_CONVERTED_BYTES {
        return Err(ValueError::new(format_args!("converts to more than {} MiB", MAX_CONVERTED_BYTES >> 20)));
    }
    Ok(())
}
