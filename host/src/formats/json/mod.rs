//! JSON tokens: a validating reader, numbers and string escapes.

mod number;
mod reader;
mod string;

pub use self::number::Number;
pub use self::reader::MAX_JSON_DEPTH;
pub(super) use self::reader::{Reader, Scratch, copy_checked};
pub use self::string::{copy_on_one_line, is_plain, write_json_string};
