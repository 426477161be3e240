//! Per-entry state: maps, sets and lists that the host stores for each key, and that a handler accesses one entry at a
//! time. Take one as `#[state] counts: &mut MapState<String, u64>`. In a unit test, pass `&mut MapState::default()`.

mod key;
mod list;
mod map;
mod set;
mod store;

pub use key::{EncodeKey, StateKey};
pub use list::ListState;
pub use map::MapState;
use serde_json::Value as Json;
pub use set::SetState;

use crate::glue::Row;

/// The type of a `#[state]` parameter.
#[diagnostic::on_unimplemented(
    message = "a #[state] parameter cannot be `{Self}`",
    note = "use `&mut MapState<K, V>`, `&mut SetState<K>` or `&mut ListState<T>`"
)]
pub trait Collection {
    /// Its item of the manifest's `collections`, without the name.
    fn describe() -> Json;

    fn open(row: Row<'_>, index: u32) -> Self;
}
