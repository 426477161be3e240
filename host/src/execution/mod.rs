//! How micro-batches run: the interface of a step, ordering between micro-batches, event time, and keyed stages.
//!
//! A micro-batch carries some input through every step. Several are in flight at once, and where order matters
//! they queue at a sequencer. Between micro-batches, records wait only in feedback queues, lookups, backlogs and sinks, so
//! a checkpoint is taken when none is in flight.

pub mod backlog;
pub mod error_record;
pub mod function_input;
pub mod function_output;
pub mod kept_fields;
pub mod key_builder;
pub mod key_time;
pub mod keyed;
pub mod micro_batch;
pub mod operator;
pub mod plugin_keys;
pub mod projected_keys;
pub mod resolved_calls;
pub mod signal;
pub mod source_input;
pub mod watermark;
pub mod watermark_advances;
