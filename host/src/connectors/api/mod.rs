//! The interfaces that connectors implement, and what they are given.

pub mod capabilities;
pub mod context;
pub mod lookup;
pub mod network;
pub mod offset_encoder;
pub mod secret;
pub mod sink;
pub mod source;
pub mod source_queue;
pub mod source_task;
pub mod splits;
pub mod write_ahead_log;
