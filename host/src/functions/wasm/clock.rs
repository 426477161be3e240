//! `wasi:clocks/monotonic-clock`, with sleeps that respect the call's timeout. An epoch cannot interrupt a host call.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};

use wasmtime::bail;
use wasmtime::component::Resource;
use wasmtime_wasi::p2::bindings::clocks::monotonic_clock;
use wasmtime_wasi::p2::{DynPollable, Pollable, subscribe};

use super::MemoryBudget;
use super::wasi::{CallTimeout, Host};

const CANCELLATION_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// Starts at the Unix time, so that readings are comparable across instances, and a seed taken from one is not
/// repeated in the next run.
fn read_monotonic_nanos() -> u64 {
    static ORIGIN: LazyLock<(Instant, Duration)> =
        LazyLock::new(|| (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()));
    let (instant, unix_time) = *ORIGIN;
    (unix_time + instant.elapsed()).as_nanos() as u64
}

impl monotonic_clock::Host for Host {
    fn now(&mut self) -> wasmtime::Result<u64> {
        Ok(read_monotonic_nanos())
    }

    fn resolution(&mut self) -> wasmtime::Result<u64> {
        Ok(1)
    }

    fn subscribe_instant(&mut self, deadline_nanos: u64) -> wasmtime::Result<Resource<DynPollable>> {
        self.subscribe_duration(deadline_nanos.saturating_sub(read_monotonic_nanos()))
    }

    fn subscribe_duration(&mut self, nanos: u64) -> wasmtime::Result<Resource<DynPollable>> {
        let duration = Duration::from_nanos(nanos);
        if self.measure_call_time() + duration > self.limits.plugin_time.0 {
            bail!(CallTimeout);
        }
        let sleep = Sleep { deadline: Instant::now() + duration, memory_budget: self.memory_budget.clone() };
        let sleep = self.resources.push(sleep)?;
        subscribe(&mut self.resources, sleep)
    }
}

struct Sleep {
    deadline: Instant,
    memory_budget: Arc<MemoryBudget>,
}

#[wasmtime_wasi::async_trait]
impl Pollable for Sleep {
    async fn ready(&mut self) {
        while !self.memory_budget.is_revoked()
            && let Some(remaining) = self.deadline.checked_duration_since(Instant::now())
        {
            tokio::time::sleep(remaining.min(CANCELLATION_CHECK_INTERVAL)).await;
        }
    }
}
