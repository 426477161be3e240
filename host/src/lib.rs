//! Eddy: a stream processor with exact feedback loops and sandboxed WebAssembly plugins.
//!
//! `docs/architecture.md` lists the modules in the order in which they may import each other, and follows a record
//! through them.

pub mod checkpoint;
pub mod cli;
#[cfg(feature = "cluster")]
pub mod cluster;
pub mod config;
pub mod connectors;
pub mod execution;
pub mod expr;
pub mod features;
pub mod formats;
pub mod functions;
mod huge_pages;
pub mod index;
pub mod io;
pub mod metrics;
pub mod oci;
pub mod operators;
pub mod panic;
pub mod plan;
mod prefetch;
pub mod record;
pub mod runtime;
pub mod server;
pub mod state;
pub mod toolchain;
