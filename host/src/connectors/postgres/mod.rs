//! PostgreSQL: a source, a sink, a lookup service and their client.

mod client;
mod column_kind;
mod endpoint;
pub mod lookup;
mod lookup_query;
mod lookup_types;
pub mod sink;
pub mod source;
