//! Loads a plugin's source into an interpreter, and saves the interpreter's memory as a new component.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use wasmtime::component::WasmList;
use wasmtime::{Store, Trap};

use super::archive::Archive;
use super::console::Console;
use super::load::{Sandbox, TICK};
use super::memory_image::SplitComponent;
use super::wasi::{CallTimeout, Host, OutOfMemory};
use crate::config::tables::Limits;
use crate::config::{Period, Size};

/// An interpreter's export that runs a plugin's module-level code. Its error is a message for the plugin's author.
pub const LOAD_FUNCTION_WIT: &str =
    "export load-plugin: func(source: string) -> result<list<tuple<string, list<u8>>>, string>;";
const LOAD_FUNCTION_NAME: &str = "load-plugin";
/// An interpreter's export that returns its whole memory, as `list<u8>`.
pub const READ_MEMORY_FUNCTION_NAME: &str = "read-memory";

const MAX_MEMORY: Size = Size::mib(1024);
const TIMEOUT: Period = Period::millis(300_000);

/// Each is a path in the plugin's archive, and the contents.
type Files = Vec<(String, Vec<u8>)>;

pub struct Snapshot {
    /// It has no archive section.
    pub component: Vec<u8>,
    /// Files that make the next load faster if they are in its archive.
    pub bytecode_files: Files,
}

impl Sandbox {
    /// Calls `load-plugin(source)` in `interpreter`, which may read the files of the encoded `archive`.
    ///
    /// Only the memory is saved. Globals return to their initial values, which also resets the WASI adapter.
    pub fn create_snapshot(&self, interpreter: &[u8], source: &str, archive: Option<&[u8]>) -> Result<Snapshot> {
        let split = SplitComponent::parse(interpreter).context("the interpreter has no memory image")?;
        let (_, linked) = self.link_component(interpreter)?;
        let archive = archive.map(Archive::from_section).transpose().context("the plugin's files are invalid")?;
        let limits = Limits { plugin_memory: MAX_MEMORY, plugin_time: TIMEOUT, ..Limits::default() };
        let host = Host::new(Console::new("plugin"), limits, Arc::default(), archive.map(Arc::new));
        let mut store = Store::new(linked.engine(), host);
        store.limiter(|host| host);
        store.set_hostcall_fuel(MAX_MEMORY.bytes());
        store.set_epoch_deadline(TIMEOUT.0.div_duration_f64(TICK) as u64);
        let instance = linked.instantiate(&mut store)?;

        let load = instance.get_typed_func::<(&str,), (Result<Files, String>,)>(&mut store, LOAD_FUNCTION_NAME)?;
        let (loaded,) = load.call(&mut store, (source,)).map_err(describe_load_trap)?;
        let bytecode_files = loaded.map_err(anyhow::Error::msg)?;
        let read_memory = instance.get_typed_func::<(), (WasmList<u8>,)>(&mut store, READ_MEMORY_FUNCTION_NAME)?;
        let (memory,) = read_memory.call(&mut store, ()).map_err(describe_load_trap)?;
        Ok(Snapshot { component: split.encode_with_memory(memory.as_le_slice(&store)), bytecode_files })
    }
}

fn describe_load_trap(error: wasmtime::Error) -> anyhow::Error {
    match error.downcast_ref::<Trap>() {
        Some(Trap::StackOverflow) => anyhow!("module-level code overflowed the stack"),
        trap if trap == Some(&Trap::Interrupt) || error.is::<CallTimeout>() => {
            anyhow!("module-level code exceeded the build's timeout of {TIMEOUT}")
        }
        _ if error.is::<OutOfMemory>() => {
            anyhow!("module-level code exceeded the build's memory limit of {MAX_MEMORY}")
        }
        _ => anyhow!("module-level code trapped: {}", error.root_cause()),
    }
}
