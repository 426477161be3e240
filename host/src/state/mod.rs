//! Keyed state and timers. State stays in memory up to a budget, and the least recently used part then spills to disk.
//! Spill files are disposable: only checkpoints are durable.

pub mod backend;
mod collection;
mod collection_map;
pub mod context;
pub mod entry_sorter;
pub mod entry_store;
mod hashed_entries;
mod key_filter;
mod key_map;
mod maintenance;
pub mod memory;
mod resident_entries;
mod slot_index;
pub mod spill;
mod spill_batch;
mod spill_directory;
pub mod table;
mod timer_queue;
mod timer_service;
mod value_store;
