//! The functions that steps call: their interface, and its implementations by WebAssembly plugins and by
//! SQL expressions.

pub mod api;
pub mod call_results;
mod expression;
pub mod wasm;
