//! Runs plugins. This is the only module that names Wasmtime.
//!
//! A plugin has no host files, network or environment. Its memory, its time for each call, its output and its logs
//! are capped, and all that it returns is checked here.

mod archive;
mod cache;
mod calls;
mod clock;
mod columnar;
mod console;
mod entries;
mod filesystem;
mod instances;
mod load;
mod memory_budget;
pub mod memory_image;
mod packed_indices;
mod plugin;
pub mod sections;
pub mod snapshot;
mod stopwatch;
mod table;
mod timeout_log;
mod wasi;
mod wire;

pub use self::instances::PluginInstances;
pub use self::load::Sandbox;
pub use self::memory_budget::MemoryBudget;
pub use self::plugin::Plugin;

mod bindings {
    wasmtime::component::bindgen!({
        path: "embedded/wit",
        world: "chained-plugin",
        ownership: Borrowing { duplicate_if_necessary: true },
    });
}
