//! Instances of a job's plugins. Each is made when first needed, and thrown away after a trap.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use wasmtime::{Store, Trap, UpdateDeadline};

use super::bindings::eddy::plugin::host::Level;
use super::bindings::exports::eddy::plugin::{aggregate, chain, convert, functions, lookup, process, trigger};
use super::console::{Console, shorten};
use super::entries::{InvalidAccess, StoreFailure};
use super::memory_budget::{JobOutOfMemory, MemoryBudget};
use super::plugin::{Code, Exports, Plugin};
use super::stopwatch::Stopwatch;
use super::wasi::{CallTimeout, Host, OutOfMemory};
use super::wire;
use crate::config::tables::Limits;
use crate::functions::api::Fault;
use crate::index::NodeId;
use crate::plan::Binding;

pub(super) struct Instance {
    pub store: Store<Host>,
    functions: functions::Guest,
    pub convert: Option<convert::Guest>,
    pub trigger: Option<trigger::Guest>,
    pub process: Option<process::Guest>,
    pub lookup: Option<lookup::Guest>,
    pub aggregate: Option<aggregate::Guest>,
    pub chain: Option<chain::Guest>,
    /// By binding.
    opened: Vec<Option<Opened>>,
    /// It has processed no row.
    is_fresh: bool,
    /// After its first call.
    first_memory: Option<usize>,
}

#[derive(Clone)]
struct Opened {
    handle: u32,
    shared: Option<Arc<[u8]>>,
}

impl Instance {
    fn new(code: &Code, console: Console, limits: Limits, memory_budget: Arc<MemoryBudget>) -> anyhow::Result<Self> {
        let mut store =
            Store::new(code.linked.engine(), Host::new(console, limits, memory_budget, code.archive.clone()));
        store.epoch_deadline_callback(|mut store| {
            let host = store.data_mut();
            let is_over = host.measure_call_time() > host.limits.plugin_time.0 || host.memory_budget.is_revoked();
            Ok(if is_over { UpdateDeadline::Interrupt } else { UpdateDeadline::Continue(1) })
        });
        store.limiter(|host| host);
        store.set_hostcall_fuel(limits.plugin_output.bytes());
        start_call_timer(&mut store);
        let instance = code.linked.instantiate(&mut store).map_err(|trap| anyhow!(describe_trap(&store, &trap).0))?;
        let Exports { functions, convert, trigger, process, lookup, aggregate, chain } = &code.exports;
        Ok(Self {
            functions: functions.load(&mut store, &instance)?,
            convert: convert.as_ref().map(|role| role.load(&mut store, &instance)).transpose()?,
            trigger: trigger.as_ref().map(|role| role.load(&mut store, &instance)).transpose()?,
            process: process.as_ref().map(|role| role.load(&mut store, &instance)).transpose()?,
            lookup: lookup.as_ref().map(|role| role.load(&mut store, &instance)).transpose()?,
            aggregate: aggregate.as_ref().map(|role| role.load(&mut store, &instance)).transpose()?,
            chain: chain.as_ref().map(|role| role.load(&mut store, &instance)).transpose()?,
            store,
            opened: Vec::new(),
            is_fresh: true,
            first_memory: None,
        })
    }

    pub fn describe(code: &Code) -> anyhow::Result<String> {
        let mut instance = Self::new(code, Console::new("plugin"), Limits::default(), Arc::default())?;
        let described = instance.functions.call_describe(&mut instance.store);
        described.map_err(|trap| anyhow!("it cannot describe itself: {}", describe_trap(&instance.store, &trap).0))
    }

    pub fn open(&mut self, binding: &Binding) -> anyhow::Result<u32> {
        if let Some(Some(opened)) = self.opened.get(binding.id) {
            return Ok(opened.handle);
        }
        let config = match &binding.function.config {
            Some(port) => wire::lower_cell(&binding.function, port, &binding.config).map_err(anyhow::Error::msg)?,
            None => Default::default(),
        };
        start_call_timer(&mut self.store);
        let opened = self.functions.call_open(&mut self.store, &binding.function.name, &config);
        let opened = opened.map_err(|trap| anyhow!(describe_trap(&self.store, &trap).0))?;
        let handle = opened.map_err(|cause| anyhow!("{}", shorten(&cause)))?;
        self.opened.resize(self.opened.len().max(binding.id + 1), None);
        self.opened[binding.id] = Some(Opened { handle, shared: None });
        Ok(handle)
    }

    fn exceeds_max_growth(&mut self, binding: &Binding) -> bool {
        let memory = self.store.data().memory;
        let growth = memory - *self.first_memory.get_or_insert(memory);
        binding.function.max_growth.is_some_and(|max_growth| growth > max_growth)
    }

    /// Records the broadcast state for a function's next call. Returns false if the function already has it.
    pub fn replace_broadcast_state(&mut self, binding: &Binding, shared: &Arc<[u8]>) -> bool {
        let held = self.opened[binding.id].as_mut().and_then(|opened| opened.shared.replace(shared.clone()));
        !held.is_some_and(|held| Arc::ptr_eq(&held, shared))
    }
}

/// Starts the clock for one call.
fn start_call_timer(store: &mut Store<Host>) {
    store.set_epoch_deadline(1);
    store.data_mut().call_start = None;
    store.data().store_time.set(Duration::ZERO);
}

/// Returns a message for the user, and whether the cause was a timeout.
fn describe_trap(store: &Store<Host>, error: &wasmtime::Error) -> (String, bool) {
    let Host { limits, console, .. } = store.data();
    let (panic_message, trap) = (console.take_panic_message(), error.downcast_ref::<Trap>());
    let timed_out = trap == Some(&Trap::Interrupt) || error.is::<CallTimeout>();
    let root = error.root_cause().to_string();
    let cause = if timed_out {
        format!("the plugin ran past its time limit of {} (limits.plugin_time)", limits.plugin_time)
    } else if error.is::<OutOfMemory>() {
        format!("the plugin needs more than its memory limit of {} (limits.plugin_memory)", limits.plugin_memory)
    } else if error.is::<JobOutOfMemory>() || error.is::<InvalidAccess>() || error.is::<StoreFailure>() {
        root
    } else if root.contains("too much data") {
        format!("the plugin returned more than its limit of {} (limits.plugin_output)", limits.plugin_output)
    } else if trap == Some(&Trap::StackOverflow) {
        "the plugin overflowed its stack".to_owned()
    } else {
        panic_message.unwrap_or_else(|| format!("the plugin trapped: {root}"))
    };
    (cause, timed_out)
}

/// One instance of each of a job's plugins, for one worker at a time.
pub struct PluginInstances {
    slots: Vec<Slot>,
    limits: Limits,
    memory_budget: Arc<MemoryBudget>,
    /// By binding.
    stopwatches: Vec<Stopwatch>,
}

struct Slot {
    plugin: Option<Arc<Plugin>>,
    console: Console,
    instance: Option<Instance>,
    has_warned: bool,
}

impl PluginInstances {
    /// `plugins` is in the job's order, with each one's name.
    pub fn new(plugins: &[(String, Option<Arc<Plugin>>)], limits: Limits) -> Self {
        let slot = |(name, plugin): &(String, Option<Arc<Plugin>>)| Slot {
            plugin: plugin.clone(),
            console: Console::new(name),
            instance: None,
            has_warned: false,
        };
        Self {
            slots: plugins.iter().map(slot).collect(),
            limits,
            memory_budget: Arc::default(),
            stopwatches: Vec::new(),
        }
    }

    /// Counts its instances against the job's memory limit.
    pub fn with_memory_budget(self, memory_budget: Arc<MemoryBudget>) -> Self {
        Self { memory_budget, ..self }
    }

    /// The time that each node's calls have taken since the last call of this method.
    pub fn take_call_times(&mut self) -> impl Iterator<Item = (NodeId, Duration)> {
        self.stopwatches.iter_mut().map(Stopwatch::take).filter(|(_, time)| !time.is_zero())
    }

    /// Lets a function check its config.
    pub fn open(&mut self, binding: &Binding) -> anyhow::Result<()> {
        let opened = self.open_instance(binding).map(drop);
        opened.inspect_err(|_| self.slots[binding.plugin].instance = None)
    }

    pub(super) fn can_chain(&self, binding: &Binding) -> bool {
        self.slots[binding.plugin].plugin.as_ref().is_some_and(|plugin| plugin.code.exports.chain.is_some())
    }

    fn open_instance(&mut self, binding: &Binding) -> anyhow::Result<(&mut Instance, u32)> {
        let slot = &mut self.slots[binding.plugin];
        let instance = match &mut slot.instance {
            Some(instance) => instance,
            vacant => {
                let plugin = slot.plugin.as_ref().ok_or_else(|| anyhow!("its plugin did not load"))?;
                vacant.insert(Instance::new(
                    &plugin.code,
                    slot.console.clone(),
                    self.limits,
                    self.memory_budget.clone(),
                )?)
            }
        };
        let handle = instance.open(binding)?;
        Ok((instance, handle))
    }

    /// Makes one call. After an error from `call`, whether a trap or a malformed result, the instance is dropped.
    pub(super) fn call<T>(
        &mut self,
        binding: &Binding,
        call: impl FnOnce(&mut Instance, u32) -> wasmtime::Result<T>,
    ) -> Result<T, Fault> {
        if self.memory_budget.is_revoked() {
            return Err(anyhow!("the job has ended").into());
        }
        self.stopwatches.resize(self.stopwatches.len().max(binding.id + 1), Stopwatch::default());
        let is_timed = self.stopwatches[binding.id].is_due();
        let entered = self.open_instance(binding);
        let (instance, handle) = entered.map_err(|cause| cause.context(format!("cannot open {}", binding.name)))?;
        start_call_timer(&mut instance.store);
        let was_fresh = std::mem::take(&mut instance.is_fresh);
        let started_at = is_timed.then(Instant::now);
        let called = call(instance, handle).map_err(|trap| (describe_trap(&instance.store, &trap), trap));
        let time = started_at.map(|started_at| started_at.elapsed());
        if instance.exceeds_max_growth(binding) {
            self.slots[binding.plugin].instance = None;
        }
        self.stopwatches[binding.id].record_call(binding.node, time);
        let ((cause, timed_out), trap) = match called {
            Ok(result) => return Ok(result),
            Err(failure) => failure,
        };
        let slot = &mut self.slots[binding.plugin];
        slot.instance = None;
        if timed_out && !self.memory_budget.is_revoked() {
            self.memory_budget.timeout_log.record_timeout(binding, &cause);
        }
        // Neither a failed disk nor memory that the rest of the job has used is a record's error.
        if trap.is::<StoreFailure>() || (trap.is::<JobOutOfMemory>() && was_fresh) {
            return Err(anyhow!("{}: {cause}", binding.name).into());
        }
        // A leak fails no record, since each succeeds in a new instance, so it would otherwise go unseen.
        if trap.is::<OutOfMemory>() && !std::mem::replace(&mut slot.has_warned, true) {
            slot.console.log(Level::Warn, &format!("{cause}; its rows are tried again in a new instance"));
        }
        Err(Fault::Trap { cause, was_fresh, timed_out })
    }
}
