//! HTTP: a source, a sink, a lookup service and their client.

pub mod client;
pub mod lookup;
pub mod sink;
pub mod source;
