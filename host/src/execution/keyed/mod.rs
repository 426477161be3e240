//! Runs a keyed stage: one stateful step, or all the nodes of a `next-record` loop.
//!
//! The result is that of taking the rows that enter the stage one at a time, and applying all the controls that each
//! causes before the next. Keys are independent, so they are partitioned into shards. A micro-batch visits the shards
//! in order, and each shard processes many keys at once, in supersteps. The outputs are then sorted back into the order
//! of their causes. State is checkpointed by key, so the shard count may change between runs.

mod broadcast;
pub mod bulk_timers;
pub mod executor;
mod key_context;
mod key_scheduler;
mod layout;
pub mod operator;
mod shard;
mod speculation;
mod stage_batch;
pub mod superstep;
mod tap;
