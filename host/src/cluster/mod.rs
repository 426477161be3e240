//! One job on many processes. `docs/cluster.md` is the manual.
//!
//! Kafka's consumer group assigns the partition numbers of one topic. For each assigned number, a process runs an
//! ordinary pipeline, which reads that partition of every source and has its own checkpoints in a bucket. Where records
//! must reach another partition, the job is rewritten to send them through an internal topic.
//!
//! The group only decides who should run a partition. Safety depends on the checkpoint's manifest, which a new owner
//! claims by compare-and-swap: sinks expose only what a committed checkpoint holds, and deduplicate resends.

mod assignment;
mod group;
mod member;
mod metadata;
mod metrics;
mod partition_connectors;
mod partition_task;
mod partitioning;
mod process;
mod rewrite;
mod split_top;
mod topics;
mod topology;

pub use self::member::Member;
pub use self::metadata::partition_stores;
pub use self::topology::check;
