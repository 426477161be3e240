//! One node's state in one shard: a value for each key, with its timers, and the keys' collections of entries.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, ensure};
use index_vec::IndexVec;
use serde_json::{Map, Value as Json};

use super::backend::{
    BackendStatus, FiringLimit, KeyHandle, KeyedStateBackend, PendingTimers, StateFormatter, StateUpgrade, StateValue,
};
use super::context::StateContext;
use super::entry_store::EntryStore;
use super::key_map::NO_SLOT;
use super::maintenance::{CompactionQuota, SweepClock};
use super::memory::MemoryShare;
use super::value_store::ValueStore;
use crate::checkpoint::{Entry, Scope, Snapshot};
use crate::config::Size;
use crate::config::tables::State;
use crate::functions::api::TimerKind;
use crate::index::{KeyIndex, NodeId};
use crate::metrics::counters::Stats;
use crate::plan::Node;
use crate::record::{MetadataArena, Micros};

/// How many restored entries are applied between checks of the memory budget.
const RESTORE_BATCH_LENGTH: usize = 64;

pub struct StateTable<V> {
    values: ValueStore<V>,
    pub entries: EntryStore,
    open_slots: IndexVec<KeyIndex, u32>,
    sweep_clock: Option<SweepClock>,
    memory_share: MemoryShare,
    restored_count: usize,
    quota: Option<Size>,
    node_name: String,
    node_id: NodeId,
    stats: Arc<Stats>,
    /// The key count, byte count and resident byte count that `stats` includes.
    published_sizes: [usize; 3],
}

impl<V: StateValue> StateTable<V> {
    pub fn new(node_id: NodeId, node: &Node, limits: State, context: &StateContext) -> Self {
        let ttl = limits.ttl.map(|ttl| ttl.micros());
        Self {
            values: ValueStore::new(ttl, context),
            entries: EntryStore::new(ttl, context),
            open_slots: IndexVec::new(),
            sweep_clock: ttl.map(SweepClock::new),
            memory_share: MemoryShare::new(context.spill.memory.clone()),
            restored_count: 0,
            quota: limits.max_bytes,
            node_name: node.name.clone(),
            node_id,
            stats: context.stats.clone(),
            published_sizes: [0; 3],
        }
    }

    #[inline]
    pub fn get(&self, key_index: KeyIndex) -> Option<&V> {
        self.values.get(self.open_slots[key_index])
    }

    #[inline]
    pub fn get_with_entries(&mut self, key_index: KeyIndex) -> (Option<&V>, &mut EntryStore) {
        (self.values.get(self.open_slots[key_index]), &mut self.entries)
    }

    /// Expires an open key if it has been idle past the TTL, and otherwise renews it.
    #[inline]
    pub fn record_access(&mut self, key_index: KeyIndex, now: Micros) {
        self.values.record_access(&mut self.open_slots[key_index], now);
    }

    /// Updates the value of an open key, starting from an empty value if it has none.
    #[inline]
    pub fn update<T>(
        &mut self,
        key: KeyHandle,
        arena: &MetadataArena,
        now: Micros,
        update: impl FnOnce(&mut V) -> T,
    ) -> T {
        self.update_with_entries(key, arena, now, |value, _| update(value))
    }

    /// Like [`Self::update`], for a value that refers to entries.
    #[inline]
    pub fn update_with_entries<T>(
        &mut self,
        key: KeyHandle,
        arena: &MetadataArena,
        now: Micros,
        update: impl FnOnce(&mut V, &mut EntryStore) -> T,
    ) -> T {
        let slot = &mut self.open_slots[key.index];
        if *slot == NO_SLOT {
            *slot = self.values.insert(key.hash, arena.get_cell(key.cell), now);
        }
        self.values.update(slot, |value| update(value, &mut self.entries))
    }

    /// Frees what has been deleted, and evicts until the table is within the memory budget.
    fn release_memory(&mut self) -> anyhow::Result<()> {
        self.entries.close_collections()?;
        self.values.report_error()?;
        loop {
            let (value_bytes, entry_bytes) =
                (self.values.count_resident_bytes(), self.entries.get_sizes().resident_bytes);
            let has_resident_values = self.values.has_resident_keys();
            if !self.memory_share.update(value_bytes + entry_bytes) || (entry_bytes == 0 && !has_resident_values) {
                return Ok(());
            }
            if has_resident_values && value_bytes > entry_bytes {
                self.values.evict()?
            } else {
                self.entries.evict()?
            }
        }
    }

    /// A key may have a value and several collections, so the key count is a lower bound.
    fn get_size(&self) -> (usize, usize) {
        let sizes = self.entries.get_sizes();
        (self.values.key_count.max(sizes.collection_count), self.values.byte_count + sizes.byte_count)
    }

    /// Updates the gauges, and fails if the state has grown past its quota.
    fn publish_size(&mut self) -> anyhow::Result<()> {
        let (stats, (key_count, byte_count)) = (&self.stats.nodes[self.node_id], self.get_size());
        let sizes =
            [key_count, byte_count, self.values.count_resident_bytes() + self.entries.get_sizes().resident_bytes];
        let old_sizes @ [_, old_byte_count, _] = std::mem::replace(&mut self.published_sizes, sizes);
        let gauges = [&stats.state_keys, &stats.state_bytes, &stats.state_memory_bytes];
        for ((gauge, size), old_size) in gauges.into_iter().zip(sizes).zip(old_sizes).filter(|_| sizes != old_sizes) {
            gauge.fetch_add(size as i64 - old_size as i64, Relaxed);
        }
        let (name, Some(quota)) = (&self.node_name, self.quota) else { return Ok(()) };
        ensure!(
            byte_count <= old_byte_count || stats.state_bytes.load(Relaxed) as u64 <= quota.0,
            "the state of `{name}` has outgrown its quota of {quota}; raise its `max_bytes`, or give it a `ttl`"
        );
        Ok(())
    }
}

impl<V: StateValue> KeyedStateBackend for StateTable<V> {
    fn open_keys(&mut self, keys: &[KeyHandle], arena: &MetadataArena, now: Micros) -> anyhow::Result<()> {
        self.entries.now = now;
        self.values.open_keys(keys, arena, &mut self.open_slots.raw)
    }

    #[inline]
    fn get_next_timer(&self, key_index: KeyIndex) -> Option<Micros> {
        self.get(key_index)?.get_earliest_timer(TimerKind::EventTime)
    }

    fn get_pending_timers(&mut self, firing_count: usize, stalled_at: Option<Micros>) -> anyhow::Result<PendingTimers> {
        self.values.get_pending_timers(firing_count, stalled_at)
    }

    fn take_due_timers(
        &mut self,
        kind: TimerKind,
        limit: &FiringLimit,
        accept: &mut dyn FnMut(&[u8], Micros) -> bool,
    ) -> anyhow::Result<()> {
        self.values.take_due_timers(kind, limit, accept)
    }

    fn end_batch(&mut self, now: Micros) -> anyhow::Result<BackendStatus> {
        self.entries.now = now;
        let mut deadline = self.values.get_next_wall_timer();
        let item_count = self.values.key_count + self.entries.count_sweep_steps();
        if let Some(clock) = self.sweep_clock.as_mut().filter(|_| item_count > 0) {
            let (fraction, next_sweep_at) = clock.advance(item_count, now);
            self.values.sweep(fraction, now)?;
            self.entries.sweep(fraction)?;
            deadline = deadline.into_iter().chain([next_sweep_at]).min();
        }
        self.release_memory()?;
        self.publish_size()?;
        Ok(BackendStatus {
            deadline,
            change_bytes: self.values.count_change_bytes() + self.entries.count_change_bytes(),
        })
    }

    fn describe_key(&mut self, hash: u64, key: &[u8], format_state: StateFormatter) -> Map<String, Json> {
        self.values.find_resident(hash, key).unwrap_or(&V::default()).describe(format_state)
    }

    fn save(&mut self, node: &str, snapshot: &mut Snapshot) -> anyhow::Result<()> {
        let create_quota = || CompactionQuota::new(snapshot.compaction, self.memory_share.get_budget_bytes());
        let (value_block, are_values_compacted) = self.values.save(create_quota())?;
        let (entry_block, are_entries_compacted) = self.entries.save(create_quota())?;
        // Compaction loads collections.
        self.release_memory()?;
        snapshot.save_block(node, value_block);
        snapshot.save_block(node, entry_block);
        let (key_count, byte_count) = self.get_size();
        snapshot.add_retained_count(node, key_count);
        let entry_count = self.values.key_count + self.entries.get_sizes().entry_count;
        snapshot.add_live_size(entry_count, byte_count, are_values_compacted && are_entries_compacted);
        Ok(())
    }

    fn restore_entry(&mut self, entry: Entry, upgrade: Option<&mut StateUpgrade>, now: Micros) -> anyhow::Result<()> {
        if entry.scope == Scope::Value {
            let mut value = entry.value.map_or_else(|| Ok(V::default()), V::decode).context("it is corrupt")?;
            if let Some(upgrade) = upgrade {
                value.convert_plugin_states(upgrade).with_context(|| {
                    let key = String::from_utf8_lossy(entry.key);
                    format!("the state of key {key:?} in `{}` does not fit its new type", self.node_name)
                })?;
            }
            self.values.restore(entry.key, value, if entry.last_access == 0 { now } else { entry.last_access })?;
        } else {
            self.entries.now = now;
            self.entries.restore(&entry)?;
        }
        self.restored_count += 1;
        if self.restored_count.is_multiple_of(RESTORE_BATCH_LENGTH) { self.release_memory() } else { Ok(()) }
    }

    fn finish_restore(&mut self) -> anyhow::Result<()> {
        self.values.finish_restore()
    }
}
