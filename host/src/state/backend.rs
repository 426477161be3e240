//! The interface between keyed state and the executor, and between a step and its state values.

use ecow::EcoBytes;
use serde_json::{Map, Value as Json};
use smallvec::SmallVec;

use crate::checkpoint::{Entry, Snapshot};
use crate::functions::api::TimerKind;
use crate::index::{CellIndex, KeyIndex};
use crate::record::{MetadataArena, Micros};

/// A key or a plugin's state. Most fit inline.
pub type StateBytes = SmallVec<[u8; 16]>;

/// Like `*target = bytes.into()`, but in place. That reuses an allocation of the same size, and does not wait for the
/// narrow stores that would build an inline value.
#[inline]
pub fn assign_bytes(target: &mut EcoBytes, bytes: &[u8]) {
    if target.len() == bytes.len() {
        target.make_mut().copy_from_slice(bytes);
    } else if bytes.len() <= EcoBytes::INLINE_LIMIT {
        *target = EcoBytes::new();
        target.extend_from_slice(bytes);
    } else {
        *target = bytes.into();
    }
}

/// Converts a plugin's state to JSON.
pub type StateFormatter<'a> = &'a dyn Fn(&[u8]) -> Json;

/// A key that a shard is processing.
#[derive(Clone, Copy)]
pub struct KeyHandle {
    pub hash: u64,
    pub cell: CellIndex,
    pub index: KeyIndex,
}

/// Converts a plugin's state from its stored type.
pub type StateUpgrade<'a> = dyn FnMut(&[u8]) -> anyhow::Result<Vec<u8>> + 'a;

/// A position in the order in which timers fire, which is by time and then by key.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct FiringLimit {
    /// Includes all timers up to this time.
    pub time: Micros,
    /// Also includes the timers of the next microsecond, up to this key.
    pub last_key: Option<StateBytes>,
}

impl FiringLimit {
    pub const NONE: Self = Self::from_time(Micros::MAX);

    pub const fn from_time(time: Micros) -> Self {
        Self { time, last_key: None }
    }

    /// The limit whose last timer is that of `key` at `time`.
    pub fn from_key(time: Micros, key: &[u8]) -> Self {
        Self { time: time.saturating_sub(1), last_key: Some(StateBytes::from_slice(key)) }
    }

    pub fn get_last_time(&self) -> Micros {
        self.time + Micros::from(self.last_key.is_some())
    }

    /// The time up to which the timers of `key` are included.
    #[inline]
    pub fn get_time_for_key(&self, key: &[u8]) -> Micros {
        self.time + Micros::from(self.last_key.as_ref().is_some_and(|last_key| key <= &last_key[..]))
    }

    #[inline]
    pub fn includes(&self, time: Micros, key: &[u8]) -> bool {
        time <= self.time || time <= self.get_time_for_key(key)
    }
}

/// The event-time timers of one shard, counting only each key's earliest.
#[derive(Clone)]
pub struct PendingTimers {
    pub key_count: usize,
    pub earliest: Micros,
    /// Includes about as many timers as the shard should fire in one micro-batch.
    pub limit: FiringLimit,
    /// The same for two micro-batches, so that the second can begin before the shard has finished the first.
    pub next_limit: FiringLimit,
}

impl PendingTimers {
    pub const NONE: Self =
        Self { key_count: 0, earliest: Micros::MAX, limit: FiringLimit::NONE, next_limit: FiringLimit::NONE };

    pub fn merge(self, other: Self) -> Self {
        Self {
            key_count: self.key_count + other.key_count,
            earliest: self.earliest.min(other.earliest),
            limit: self.limit.min(other.limit),
            next_limit: self.next_limit.min(other.next_limit),
        }
    }
}

/// The timer for state that may be evicted from `time` on. It is a multiple of about a second, so that many keys share it.
#[inline]
pub fn round_up_eviction_time(time: Micros) -> Micros {
    time | ((1 << 20) - 1)
}

/// Encodes a time as bytes that sort in the same order.
#[inline]
pub fn encode_ordered_time(time: Micros) -> [u8; 8] {
    (time ^ Micros::MIN).to_be_bytes()
}

#[inline]
pub fn decode_ordered_time(bytes: [u8; 8]) -> Micros {
    Micros::from_be_bytes(bytes) ^ Micros::MIN
}

/// What a backend needs from the scheduler.
#[derive(Clone, Copy, Default)]
pub struct BackendStatus {
    /// It needs a micro-batch at this time.
    pub deadline: Option<Micros>,
    /// The memory of the changes that await a checkpoint.
    pub change_bytes: usize,
}

impl BackendStatus {
    pub fn merge(self, other: Self) -> Self {
        let deadline = self.deadline.into_iter().chain(other.deadline).min();
        Self { deadline, change_bytes: self.change_bytes + other.change_bytes }
    }
}

/// What a step stores for one key, including its timers.
pub trait StateValue: Default + Send {
    /// A key with an empty value is removed.
    fn is_empty(&self) -> bool;
    fn count_bytes(&self) -> usize;
    fn get_earliest_timer(&self, kind: TimerKind) -> Option<Micros>;
    /// Appends its stored form to `output`.
    fn encode(&self, output: &mut Vec<u8>);
    fn decode(bytes: &[u8]) -> anyhow::Result<Self>;
    /// Whether it holds a plugin's state, which a TTL expires.
    fn has_plugin_state(&self) -> bool {
        false
    }
    /// Replaces each plugin state in it that is not empty.
    fn convert_plugin_states(&mut self, _convert: &mut StateUpgrade) -> anyhow::Result<()> {
        Ok(())
    }
    /// Its fields in `eddy state` and in taps.
    fn describe(&self, format_state: StateFormatter) -> Map<String, Json>;
}

/// One step's state and timers in one shard, as the executor sees them. An error means that the job must stop.
pub trait KeyedStateBackend {
    /// Loads the keys of the coming supersteps, which then address them by [`KeyIndex`].
    fn open_keys(&mut self, keys: &[KeyHandle], arena: &MetadataArena, now: Micros) -> anyhow::Result<()>;
    /// The earliest event-time timer of an open key.
    fn get_next_timer(&self, key_index: KeyIndex) -> Option<Micros>;
    /// `firing_count` is how many timers the limit must include. `stalled_at` is the watermark, if the last limit has
    /// held it back.
    fn get_pending_timers(&mut self, firing_count: usize, stalled_at: Option<Micros>) -> anyhow::Result<PendingTimers>;
    /// Calls `accept` for each key whose earliest timer of `kind` is within `limit`. A rejected timer stays due.
    fn take_due_timers(
        &mut self,
        kind: TimerKind,
        limit: &FiringLimit,
        accept: &mut dyn FnMut(&[u8], Micros) -> bool,
    ) -> anyhow::Result<()>;
    /// Closes the open keys, expires and evicts others, and checks the quota.
    fn end_batch(&mut self, now: Micros) -> anyhow::Result<BackendStatus>;
    /// Describes an open key.
    fn describe_key(&mut self, hash: u64, key: &[u8], format_state: StateFormatter) -> Map<String, Json>;
    /// Writes the keys that have changed since the last call.
    fn save(&mut self, node: &str, snapshot: &mut Snapshot) -> anyhow::Result<()>;
    /// `upgrade` converts the states in a whole value.
    fn restore_entry(&mut self, entry: Entry, upgrade: Option<&mut StateUpgrade>, now: Micros) -> anyhow::Result<()>;
    /// Must follow the last [`Self::restore_entry`].
    fn finish_restore(&mut self) -> anyhow::Result<()>;
}
