//! The timers of one key. The earliest few on each clock are in the key's value, and the rest in a collection of entries,
//! so that a key with millions of timers is checkpointed and spilled by entry.

use std::collections::BTreeSet;

use serde_json::{Value as Json, json};

use crate::formats::{format_timestamp, put_signed, put_varint};
use crate::functions::api::TimerKind;
use crate::record::Micros;
use crate::state::backend::{decode_ordered_time, encode_ordered_time};
use crate::state::entry_store::{EntryStore, INTERNAL_NAME_PREFIX, ScanRange};

/// A clock with fewer timers than this in the value has none in its collection.
const MIN_INLINE_TIMERS: usize = 8;
const MAX_INLINE_TIMERS: usize = 32;

pub type Timer = (TimerKind, Micros);

/// Most keys have no timer or one.
#[derive(Default)]
pub enum Timers {
    #[default]
    None,
    One(TimerKind, Micros),
    Many(Box<BTreeSet<Timer>>),
}

fn get_collection_name(kind: TimerKind) -> [u8; 3] {
    [INTERNAL_NAME_PREFIX, b't', kind.into()]
}

pub fn describe_timer((kind, time): Timer) -> Json {
    json!({ "clock": if kind == TimerKind::EventTime { "event" } else { "wall" }, "at": format_timestamp(time) })
}

/// `None` unless the collection `name` holds timers.
pub fn describe_stored_timer(name: &[u8], entry_key: &[u8]) -> Option<Json> {
    let kind = TimerKind::try_from(*name.last()?).ok().filter(|&kind| get_collection_name(kind) == name)?;
    Some(describe_timer((kind, decode_ordered_time(*entry_key.first_chunk()?))))
}

fn list_times(timers: &BTreeSet<Timer>, kind: TimerKind) -> impl DoubleEndedIterator<Item = Micros> {
    timers.range((kind, Micros::MIN)..=(kind, Micros::MAX)).map(|&(_, time)| time)
}

impl FromIterator<Timer> for Timers {
    fn from_iter<I: IntoIterator<Item = Timer>>(timers: I) -> Self {
        let mut timers = timers.into_iter().peekable();
        match (timers.next(), timers.peek()) {
            (None, _) => Self::None,
            (Some((kind, time)), None) => Self::One(kind, time),
            (Some(first), Some(_)) => Self::Many(Box::new(timers.chain([first]).collect())),
        }
    }
}

impl Timers {
    #[inline]
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::None)
    }

    /// The timers in the value.
    pub fn iter(&self) -> impl Iterator<Item = Timer> {
        let (one, many) = match self {
            Self::None => (None, None),
            &Self::One(kind, time) => (Some((kind, time)), None),
            Self::Many(timers) => (None, Some(timers.iter().copied())),
        };
        one.into_iter().chain(many.into_iter().flatten())
    }

    /// Appends the timers in the value, as a list in postcard.
    #[inline]
    pub fn encode(&self, output: &mut Vec<u8>) {
        let encode_timer = |(kind, time): Timer, output: &mut Vec<u8>| {
            output.push(kind.into());
            put_signed(time, output);
        };
        match self {
            Self::None => output.push(0),
            &Self::One(kind, time) => {
                output.push(1);
                encode_timer((kind, time), output);
            }
            Self::Many(timers) => {
                put_varint(timers.len() as u64, output);
                timers.iter().for_each(|&timer| encode_timer(timer, output));
            }
        }
    }

    #[inline]
    pub fn count_heap_bytes(&self) -> usize {
        if let Self::Many(timers) = self { 192 + timers.len() * 24 } else { 0 }
    }

    #[inline(always)]
    pub fn get_earliest(&self, kind: TimerKind) -> Option<Micros> {
        match self {
            Self::None => None,
            &Self::One(only_kind, time) => (only_kind == kind).then_some(time),
            Self::Many(timers) => find_earliest_time(timers, kind),
        }
    }

    #[inline]
    pub fn insert(&mut self, timer @ (kind, time): Timer, key: &[u8], entries: &mut EntryStore) -> anyhow::Result<()> {
        match self {
            Self::Many(timers) => return insert_into_set(timers, timer, key, entries),
            &mut Self::One(other_kind, other_time) if (other_kind, other_time) != timer => {
                *self = Self::from_iter([(other_kind, other_time), timer]);
            }
            _ => *self = Self::One(kind, time),
        }
        Ok(())
    }

    #[inline]
    pub fn remove(&mut self, timer: Timer, key: &[u8], entries: &mut EntryStore) -> anyhow::Result<()> {
        match self {
            Self::Many(timers) => {
                remove_from_set(timers, timer, key, entries)?;
                if timers.len() <= 1 {
                    *self = timers.first().map_or(Self::None, |&(kind, time)| Self::One(kind, time));
                }
            }
            &mut Self::One(kind, time) if (kind, time) == timer => *self = Self::None,
            _ => {}
        }
        Ok(())
    }
}

#[inline(never)]
fn find_earliest_time(timers: &BTreeSet<Timer>, kind: TimerKind) -> Option<Micros> {
    list_times(timers, kind).next()
}

/// Moves the latest timer to the key's collection if the set is full.
fn insert_into_set(
    timers: &mut BTreeSet<Timer>,
    timer @ (kind, time): Timer,
    key: &[u8],
    entries: &mut EntryStore,
) -> anyhow::Result<()> {
    let inline_count = list_times(timers, kind).take(MAX_INLINE_TIMERS).count();
    if !timers.insert(timer) || inline_count < MIN_INLINE_TIMERS {
        return Ok(());
    }
    let (collection, latest) = (entries.open(key, &get_collection_name(kind))?, list_times(timers, kind).next_back());
    if inline_count == MAX_INLINE_TIMERS || (latest == Some(time) && entries.count(collection) > 0) {
        let latest = latest.unwrap_or(time);
        timers.remove(&(kind, latest));
        entries.put(collection, &encode_ordered_time(latest), &[])?;
    }
    Ok(())
}

/// Refills the set from the key's collection when it runs low.
fn remove_from_set(
    timers: &mut BTreeSet<Timer>,
    timer @ (kind, time): Timer,
    key: &[u8],
    entries: &mut EntryStore,
) -> anyhow::Result<()> {
    let inline_count = list_times(timers, kind).take(MIN_INLINE_TIMERS + 1).count();
    let was_inline = timers.remove(&timer);
    if !was_inline && inline_count >= MIN_INLINE_TIMERS {
        let collection = entries.open(key, &get_collection_name(kind))?;
        entries.remove(collection, &encode_ordered_time(time))?;
    } else if was_inline && inline_count == MIN_INLINE_TIMERS {
        let (collection, mut moved_keys) = (entries.open(key, &get_collection_name(kind))?, Vec::new());
        entries.scan(collection, ScanRange::default(), |entry_key, _| {
            moved_keys.extend(entry_key.first_chunk().copied());
            moved_keys.len() < MAX_INLINE_TIMERS - MIN_INLINE_TIMERS
        })?;
        for entry_key in moved_keys {
            entries.remove(collection, &entry_key)?;
            timers.insert((kind, decode_ordered_time(entry_key)));
        }
    }
    Ok(())
}
