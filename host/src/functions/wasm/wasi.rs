//! All that a plugin can reach: clocks, random numbers, its own archived files, a log, and capped memory.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use wasmtime::component::ResourceTable;
use wasmtime::{ResourceLimiter, bail};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use super::archive::Archive;
use super::bindings::eddy::plugin::host;
use super::console::Console;
use super::memory_budget::MemoryBudget;
use crate::config::tables::Limits;

const MAX_RESOURCES: usize = 10_000;
const MAX_TABLE_ENTRIES: usize = 1_000_000;

pub(super) struct Host {
    wasi: WasiCtx,
    pub resources: ResourceTable,
    pub archive: Option<Arc<Archive>>,
    pub console: Console,
    pub limits: Limits,
    pub memory_budget: Arc<MemoryBudget>,
    pub memory: usize,
    table_entries: usize,
    /// When `measure_call_time` was first called during the current call.
    pub call_start: Option<Instant>,
    /// The time in the state store since `call_start`.
    pub store_time: Cell<Duration>,
}

/// Marks the traps that a limit on time causes.
#[derive(Debug, thiserror::Error)]
#[error("out of time")]
pub(super) struct CallTimeout;

#[derive(Debug, thiserror::Error)]
#[error("out of memory")]
pub(super) struct OutOfMemory;

impl Host {
    pub fn new(
        console: Console,
        limits: Limits,
        memory_budget: Arc<MemoryBudget>,
        archive: Option<Arc<Archive>>,
    ) -> Self {
        let wasi = WasiCtx::builder()
            .stdout(console.clone())
            .stderr(console.clone())
            // Keeps the iteration order of hash maps the same in every run.
            .insecure_random_seed(0)
            .max_random_size(1 << 20)
            .allow_tcp(false)
            .allow_udp(false)
            .allow_ip_name_lookup(false)
            .build();
        let mut resources = ResourceTable::new();
        resources.set_max_capacity(MAX_RESOURCES);
        Self {
            wasi,
            resources,
            archive,
            console,
            limits,
            memory_budget,
            memory: 0,
            table_entries: 0,
            call_start: None,
            store_time: Cell::default(),
        }
    }

    /// Measured from the call's first epoch tick or sleep, so that a short call does not read the clock.
    pub fn measure_call_time(&mut self) -> Duration {
        self.call_start.get_or_insert_with(Instant::now).elapsed().saturating_sub(self.store_time.get())
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.memory_budget.give_back(self.memory);
    }
}

impl WasiView for Host {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.resources }
    }
}

impl host::Host for Host {
    fn log(&mut self, level: host::Level, message: String) {
        self.console.log(level, &message);
    }

    fn aborting(&mut self, message: String) {
        self.console.set_last_words(&message);
    }
}

impl ResourceLimiter for Host {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        // A component may have several memories.
        let more = desired.saturating_sub(current);
        if self.memory.saturating_add(more) > self.limits.plugin_memory.bytes() {
            bail!(OutOfMemory);
        }
        self.memory_budget.take(more)?;
        self.memory += more;
        Ok(true)
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.table_entries = self.table_entries.saturating_add(desired.saturating_sub(current));
        Ok(self.table_entries <= MAX_TABLE_ENTRIES)
    }
}
