//! Sources, sinks and lookup services. A connector reads, or encodes and sends, and classifies its errors. The engine
//! does the buffering, retries and checkpoints. `docs/architecture.md` shows how to add one.

// Code that connectors share is unused in a build that has none of its callers.
#![cfg_attr(
    not(all(feature = "bigquery", feature = "kafka", feature = "postgres", feature = "redis")),
    allow(dead_code)
)]

pub mod api;
#[cfg(feature = "bigquery")]
mod bigquery;
#[cfg(any(feature = "kafka", feature = "postgres"))]
mod change_record;
mod discard;
mod file;
pub mod framing;
mod http;
#[cfg(feature = "kafka")]
pub mod kafka;
mod lines;
#[cfg(feature = "mqtt")]
mod mqtt;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "redis")]
mod redis;
pub mod registry;
mod socket;
pub mod stdio;
#[cfg(any(feature = "bigquery", feature = "postgres"))]
mod table;
#[cfg(any(feature = "bigquery", feature = "kafka", feature = "postgres"))]
mod time_parsers;
