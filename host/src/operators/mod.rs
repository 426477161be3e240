//! What each kind of node does. Operators are synchronous, own no thread, and are given the time.

pub mod bounded_convert;
pub mod convert;
pub mod deduplicate;
pub mod feedback;
pub mod join;
mod late_rows;
pub mod lookup;
pub mod process;
pub mod registry;
pub mod replay;
pub mod sink;
pub mod source;
pub mod window;
