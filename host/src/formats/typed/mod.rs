//! Postcard values, read by their schema. A plugin wrote them, so nothing in them is trusted.

mod cursor;
mod reader;
mod to_json;
mod untyped;
pub mod wire;

pub use self::cursor::{FieldCursor, TypedField};
pub(super) use self::reader::Reader;
pub(super) use self::to_json::{Printer, print, to_json};
pub use self::untyped::{list_untyped_entries, take_untyped_field};
