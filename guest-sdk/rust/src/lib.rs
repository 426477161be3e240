//! Write Eddy plugins as plain functions and structs. `docs/plugins/rust.md` is the guide.
//!
//! ```
//! #[eddy_sdk::plugin]
//! mod regulator {
//!     #[data]
//!     pub struct Reading {
//!         pub id: String,
//!         pub value: f64,
//!     }
//!
//!     #[trigger]
//!     pub fn too_high(reading: &Reading, #[config] limit: f64) -> bool {
//!         reading.value > limit
//!     }
//! }
//!
//! # fn main() {
//! let reading = regulator::Reading { id: "a".into(), value: 120.0 };
//! assert!(regulator::too_high(&reading, 100.0));
//! # }
//! ```

mod collections;
mod data;
mod emit;
#[doc(hidden)]
pub mod glue;
mod lookup;
mod timers;
mod types;
mod value;

pub use collections::{EncodeKey, ListState, MapState, SetState, StateKey};
pub use data::Data;
pub use eddy_sdk_macros::{data, plugin, ports};
pub use emit::{Emit, Keyed, Timed, WithHeaders};
pub use lookup::{Next, Reply, Request};
pub use timers::{Clock, Timer, Timers};
pub use types::{Bytes, Date, Decimal, Entry, Headers, Json, Timestamp, Window};
pub use value::{Input, Value};
pub use {log, serde, serde_json};

/// Any error. Returning one sends the record to the node's `errors` port.
pub type Error = Box<dyn std::error::Error>;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a `#[plugin]` module has in scope. Other modules can import it.
///
/// [`Date`] and [`Decimal`] are not in it, because they would be ambiguous with a plugin's other glob imports.
pub mod prelude {
    pub use crate::{
        Bytes, Clock, Entry, Headers, Json, Keyed, ListState, MapState, Next, Reply, Request, Result, SetState, Timed,
        Timer, Timers, Timestamp, Window, WithHeaders, data, log, ports, serde_json,
    };
}
