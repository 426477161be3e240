//! The memory budget of state, which is shared by the tables of one job or of all jobs that set none.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, OnceLock};

use lsm_tree::{Cache, DescriptorTable};
use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, System};

const MAX_OPEN_SPILL_FILES: usize = 256;
/// Used if the system does not report its memory.
const FALLBACK_BUDGET_BYTES: u64 = 1 << 30;

/// Half of the budget holds resident state. The rest is for the block cache, key filters, write buffers and the
/// changes that await a checkpoint.
pub struct StateMemory {
    budget_bytes: usize,
    resident_bytes: AtomicUsize,
    table_count: AtomicUsize,
    /// A wider budget that also applies.
    parent: Option<Arc<Self>>,
    spill_caches: OnceLock<(Arc<Cache>, Arc<DescriptorTable>)>,
}

impl StateMemory {
    pub fn new(budget_bytes: usize) -> Arc<Self> {
        Self::create(budget_bytes, None)
    }

    /// A budget for one job, whose state also counts against the process-wide budget.
    pub fn create_within_default(budget_bytes: usize) -> Arc<Self> {
        Self::create(budget_bytes, Some(Self::get_default()))
    }

    fn create(budget_bytes: usize, parent: Option<Arc<Self>>) -> Arc<Self> {
        let (resident_bytes, table_count, spill_caches) = Default::default();
        Arc::new(Self { budget_bytes, resident_bytes, table_count, parent, spill_caches })
    }

    /// The caches of blocks and of open files.
    pub(super) fn get_spill_caches(&self) -> (Arc<Cache>, Arc<DescriptorTable>) {
        let create_caches = || {
            let block_cache = Cache::with_capacity_bytes(self.budget_bytes as u64 / 16);
            (Arc::new(block_cache), Arc::new(DescriptorTable::new(MAX_OPEN_SPILL_FILES)))
        };
        self.spill_caches.get_or_init(create_caches).clone()
    }

    /// Records that a table's resident size has changed, and returns whether the table must evict. One that is far below
    /// an equal share keeps its state, since evicting it would free little.
    fn record_size(&self, old_byte_count: usize, byte_count: usize) -> bool {
        if byte_count != old_byte_count {
            self.resident_bytes.fetch_add(byte_count.wrapping_sub(old_byte_count), Relaxed);
            self.table_count
                .fetch_add(usize::from(byte_count > 0).wrapping_sub(usize::from(old_byte_count > 0)), Relaxed);
        }
        let max_resident_bytes = self.budget_bytes / 2;
        let must_evict = self.resident_bytes.load(Relaxed) > max_resident_bytes
            && byte_count > max_resident_bytes / 4 * 3 / self.table_count.load(Relaxed).max(1);
        self.parent.as_ref().is_some_and(|parent| parent.record_size(old_byte_count, byte_count)) || must_evict
    }

    /// The process-wide budget: half of the memory of the machine or, if that is less, of the process's cgroup.
    pub fn get_default() -> Arc<Self> {
        static DEFAULT: LazyLock<Arc<StateMemory>> = LazyLock::new(|| {
            StateMemory::new(read_memory_limit().map_or(FALLBACK_BUDGET_BYTES, |bytes| bytes / 2) as usize)
        });
        DEFAULT.clone()
    }

    /// How many bytes of changes one stage may record before it needs a checkpoint.
    pub fn get_max_change_bytes(&self) -> usize {
        (self.budget_bytes / 16).clamp(4 << 20, 24 << 20)
    }

    pub(super) fn get_max_write_buffer_bytes(&self) -> usize {
        (self.budget_bytes / 32).clamp(64 << 10, 16 << 20)
    }
}

fn read_memory_limit() -> Option<u64> {
    let (mut system, pid) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, ProcessRefreshKind::nothing());
    let cgroup_limit =
        system.process(pid).and_then(|process| process.cgroup_limits()).map(|limits| limits.total_memory);
    cgroup_limit.into_iter().chain([system.total_memory()]).filter(|&bytes| bytes > 0).min()
}

/// One table's part of a budget.
pub(super) struct MemoryShare {
    memory: Arc<StateMemory>,
    byte_count: usize,
}

impl MemoryShare {
    pub fn new(memory: Arc<StateMemory>) -> Self {
        Self { memory, byte_count: 0 }
    }

    pub fn get_budget_bytes(&self) -> usize {
        self.memory.budget_bytes
    }

    /// Records the table's resident size, and returns whether it must evict.
    pub fn update(&mut self, byte_count: usize) -> bool {
        self.memory.record_size(std::mem::replace(&mut self.byte_count, byte_count), byte_count)
    }
}

impl Drop for MemoryShare {
    fn drop(&mut self) {
        self.update(0);
    }
}
