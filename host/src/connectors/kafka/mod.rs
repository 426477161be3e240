//! The Kafka source and sink, and the client code that they share.

pub mod client;
pub mod consumer;
pub mod error;
mod known_topics;
mod log_identity;
mod metadata_header;
mod native;
mod oauth;
pub mod partition;
mod properties;
mod schema_registry;
pub mod settings;
pub mod sink;
pub mod source;
mod topic_config;
