//! Real services, each started on a free loopback port and stopped when dropped.

pub mod certificates;
pub mod kafka;
pub mod metrics;
pub mod mosquitto;
pub mod pgbouncer;
pub mod postgres;
pub mod redis;
pub mod registry;
pub mod s3;
pub mod tinyproxy;
