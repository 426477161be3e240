//! The MQTT 3.1.1 source and sink.

mod broker;
mod connection;
pub mod sink;
pub mod source;
mod subscriber;
mod topic;
mod topic_template;
