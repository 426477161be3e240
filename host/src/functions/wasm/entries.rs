//! The import `entries`: checks a plugin's accesses to per-entry state, and forwards them to the step that called it.

use std::cell::Cell;
use std::ptr::NonNull;
use std::time::Instant;

use wasmtime::component::{Linker, WasmList};
use wasmtime::{StoreContextMut, ensure, format_err};

use super::bindings::eddy::plugin::entries::Page;
use super::bindings::eddy::plugin::types::ColumnResult;
use super::wasi::Host;
use super::wire;
use crate::formats::{Converter, decode_key};
use crate::functions::api::{CollectionAddress, EntryAccess, ScanRange};
use crate::plan::Collection;

const MAX_KEY_BYTES: usize = 4096;
const MAX_VALUE_BYTES: usize = 1 << 20;
const MAX_PAGE_ENTRIES: u32 = 1024;
const MAX_PAGE_BYTES: usize = 1 << 20;
/// Counted for each `put`, so that `limits.plugin_output` also bounds the undo log of small entries.
const WRITE_OVERHEAD_BYTES: usize = 16;

/// The trap for an invalid argument, which is the row's error.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct InvalidAccess(String);

/// The trap for a failure of the store, which stops the job.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub(super) struct StoreFailure(anyhow::Error);

/// The per-entry state of one call of `process.run` or `chain.run`.
pub(super) struct EntryScope<'a> {
    access: &'a mut dyn EntryAccess,
    collections: &'a [Collection],
    row_count: usize,
    /// By collection, for values that the plugin encodes differently from the host or that need a check.
    converters: Vec<ValueConverters>,
    written_bytes: usize,
    buffer: Vec<u8>,
}

struct ValueConverters {
    lowering: Option<Converter>,
    lifting: Option<Converter>,
}

thread_local! {
    /// A Wasmtime store cannot hold a borrow. Calls are synchronous, so the imports run on the caller's thread.
    static CURRENT_SCOPE: Cell<Option<NonNull<EntryScope<'static>>>> = const { Cell::new(None) };
}

/// Unsets `CURRENT_SCOPE`, also during a panic.
struct ScopeGuard;

impl Drop for ScopeGuard {
    fn drop(&mut self) {
        CURRENT_SCOPE.set(None);
    }
}

impl<'a> EntryScope<'a> {
    pub fn new(access: &'a mut dyn EntryAccess, collections: &'a [Collection], row_count: usize) -> Self {
        let create_converters = |collection: &Collection| ValueConverters {
            lowering: collection.value.as_ref().and_then(wire::lowering),
            lifting: collection.value.as_ref().and_then(wire::lifting),
        };
        let converters = collections.iter().map(create_converters).collect();
        Self { access, collections, row_count, converters, written_bytes: 0, buffer: Vec::new() }
    }

    /// Serves the imports from this scope while `call` runs.
    pub fn enter<T>(mut self, call: impl FnOnce() -> T) -> T {
        let _guard = ScopeGuard;
        CURRENT_SCOPE.set(Some(NonNull::from(&mut self).cast()));
        call()
    }

    fn check(
        &self,
        address: CollectionAddress,
        is_valid: bool,
        cause: impl FnOnce() -> String,
    ) -> wasmtime::Result<()> {
        if is_valid { Ok(()) } else { Err(create_access_error(&self.collections[address.collection], cause())) }
    }

    fn check_key_size(&self, address: CollectionAddress, key: &[u8], max_size: usize) -> wasmtime::Result<()> {
        self.check(address, key.len() <= max_size, || {
            format!("a key of {} bytes exceeds the limit of {MAX_KEY_BYTES} bytes", key.len())
        })
    }

    fn get(&mut self, host: &Host, address: CollectionAddress, key: &[u8]) -> wasmtime::Result<Option<Vec<u8>>> {
        self.check_key_size(address, key, MAX_KEY_BYTES)?;
        let value = access_store(host, || self.access.get(address, key))?;
        let (Some(value), Some(converter)) = (&value, &mut self.converters[address.collection].lowering) else {
            return Ok(value);
        };
        let mut lowered = Vec::new();
        let result = converter.convert(value, &mut lowered);
        result.map_err(|cause| create_stored_value_error(&self.collections[address.collection], cause))?;
        Ok(Some(lowered))
    }

    fn put(&mut self, host: &Host, address: CollectionAddress, key: &[u8], value: &[u8]) -> wasmtime::Result<bool> {
        let (collection, max_output) = (&self.collections[address.collection], host.limits.plugin_output);
        self.written_bytes += key.len() + value.len() + WRITE_OVERHEAD_BYTES;
        self.check_key_size(address, key, MAX_KEY_BYTES)?;
        self.check(address, value.len() <= MAX_VALUE_BYTES, || {
            format!("a value of {} bytes exceeds the limit of {MAX_VALUE_BYTES} bytes", value.len())
        })?;
        self.check(address, self.written_bytes <= max_output.bytes(), || {
            format!("the writes of one record exceed the limit of {max_output} (limits.plugin_output)")
        })?;
        self.check(address, collection.value.is_some() || value.is_empty(), || "a set takes no value".to_owned())?;
        self.buffer.clear();
        let is_valid_key = decode_key(collection.get_key_schema(), key, &mut self.buffer).is_some();
        self.check(address, is_valid_key, || format!("the key is not a valid {}", collection.get_key_schema()))?;
        let value = match &mut self.converters[address.collection].lifting {
            Some(converter) => {
                self.buffer.clear();
                converter.convert(value, &mut self.buffer).map_err(|cause| {
                    create_access_error(collection, format!("the value does not match its type: {cause}"))
                })?;
                &self.buffer
            }
            None => value,
        };
        access_store(host, || self.access.put(address, key, value))
    }

    fn scan(
        &mut self,
        host: &Host,
        address: CollectionAddress,
        range: ScanRange,
        limit: usize,
    ) -> wasmtime::Result<Page> {
        for bound in [range.start, range.end.unwrap_or_default()] {
            self.check_key_size(address, bound, MAX_KEY_BYTES + 1)?;
        }
        self.check(address, (1..=MAX_PAGE_ENTRIES as usize).contains(&limit), || {
            format!("a scan's limit must be from 1 to {MAX_PAGE_ENTRIES}, but is {limit}")
        })?;
        let (mut data, mut ends, mut conversion) = (Vec::new(), Vec::new(), Ok(()));
        let lowering = &mut self.converters[address.collection].lowering;
        let mut append_entry = |key: &[u8], value: &[u8]| {
            data.extend_from_slice(key);
            ends.push(data.len() as u32);
            match lowering {
                Some(converter) => conversion = converter.convert(value, &mut data),
                None => data.extend_from_slice(value),
            }
            ends.push(data.len() as u32);
            conversion.is_ok() && data.len() <= MAX_PAGE_BYTES && ends.len() < 2 * limit
        };
        if !range.is_empty() {
            access_store(host, || self.access.scan(address, range, &mut append_entry))?;
        }
        conversion.map_err(|cause| create_stored_value_error(&self.collections[address.collection], cause))?;
        let has_more = data.len() > MAX_PAGE_BYTES || ends.len() == 2 * limit;
        Ok(Page { cells: ColumnResult { data, ends }, has_more })
    }
}

#[cold]
fn create_access_error(collection: &Collection, cause: String) -> wasmtime::Error {
    InvalidAccess(format!("collection `{}`: {cause}", collection.name)).into()
}

fn create_stored_value_error(collection: &Collection, cause: impl std::fmt::Display) -> wasmtime::Error {
    create_access_error(collection, format!("a stored value does not match its type: {cause}"))
}

/// Excludes the time of `access` from the call's timeout. A short call has not started its clock, and reads none here.
fn access_store<T>(host: &Host, access: impl FnOnce() -> anyhow::Result<T>) -> wasmtime::Result<T> {
    let started_at = host.call_start.map(|_| Instant::now());
    let result = access();
    if let Some(started_at) = started_at {
        host.store_time.set(host.store_time.get() + started_at.elapsed());
    }
    result.map_err(|error| StoreFailure(error).into())
}

/// Calls `operation` with the current scope and the checked address. Its result is the import's only one.
fn run_in_scope<T>(
    row: u32,
    collection: u32,
    operation: impl FnOnce(&mut EntryScope, CollectionAddress) -> wasmtime::Result<T>,
) -> wasmtime::Result<(T,)> {
    let scope = CURRENT_SCOPE.get();
    let mut scope = scope.ok_or_else(|| format_err!("it used per-entry state in a call that has no collections"))?;
    // SAFETY: `enter` owns the scope and does not use it while the pointer is set. `operation` cannot call the guest,
    // so this is the only reference, and it cannot let the scope's borrows escape.
    let scope = unsafe { scope.as_mut() };
    let address = CollectionAddress { row: row as usize, collection: collection as usize };
    ensure!(address.row < scope.row_count, "it used per-entry state with row {row}, which is out of range");
    ensure!(address.collection < scope.collections.len(), "it used collection {collection}, which it does not declare");
    operation(scope, address).map(|result| (result,))
}

/// Written by hand, because generated bindings would copy each key and value out of the guest's memory.
pub(super) fn add_to_linker(linker: &mut Linker<Host>) -> wasmtime::Result<()> {
    type Context<'a> = StoreContextMut<'a, Host>;
    type Bytes = WasmList<u8>;

    let mut interface = linker.instance("eddy:plugin/entries@1.0.0")?;
    interface.func_wrap("get", |store: Context, (row, collection, key): (u32, u32, Bytes)| {
        run_in_scope(row, collection, |scope, address| scope.get(store.data(), address, key.as_le_slice(&store)))
    })?;
    interface.func_wrap("put", |store: Context, (row, collection, key, value): (u32, u32, Bytes, Bytes)| {
        let (key, value) = (key.as_le_slice(&store), value.as_le_slice(&store));
        run_in_scope(row, collection, |scope, address| scope.put(store.data(), address, key, value))
    })?;
    interface.func_wrap("remove", |store: Context, (row, collection, key): (u32, u32, Bytes)| {
        let key = key.as_le_slice(&store);
        run_in_scope(row, collection, |scope, address| {
            scope.check_key_size(address, key, MAX_KEY_BYTES)?;
            access_store(store.data(), || scope.access.remove(address, key))
        })
    })?;
    type ScanArguments = (u32, u32, Bytes, Option<Bytes>, bool, u32);
    interface.func_wrap(
        "scan",
        |store: Context, (row, collection, start, end, is_reverse, limit): ScanArguments| {
            let (start, end) = (start.as_le_slice(&store), end.as_ref().map(|end| end.as_le_slice(&store)));
            let range = ScanRange { start, end, is_reverse };
            run_in_scope(row, collection, |scope, address| scope.scan(store.data(), address, range, limit as usize))
        },
    )?;
    interface.func_wrap("count", |store: Context, (row, collection): (u32, u32)| {
        run_in_scope(row, collection, |scope, address| access_store(store.data(), || scope.access.count(address)))
    })?;
    interface.func_wrap("clear", |store: Context, (row, collection): (u32, u32)| {
        run_in_scope(row, collection, |scope, address| access_store(store.data(), || scope.access.clear(address)))
            .map(drop)
    })
}
