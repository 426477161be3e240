//! Files, on a local disk or in an object store.

mod hive;
pub mod sink;
pub mod source;
mod store;
