//! The pure functions behind the plugin's steps. The simulation's model includes this file, so that it differs from
//! the engine only in scheduling. The including module defines `data_type!` and `JsonValue`.
//!
//! Every result depends on a hash of the record, its key, its event time and the state, so a reordering or a wrong key
//! changes all later output. Times are in microseconds unless a name says otherwise.

use std::ops::Range;

use super::JsonValue;

data_type! {
    pub struct Event {
        /// The field that `key` settings read.
        pub group: u32,
        /// The field that `time` settings read.
        pub millis: i64,
        pub value: u32,
        /// A checksum that every function conserves: the wrapping sum of its outputs' weights is its input's weight.
        pub weight: u32,
    }
}

data_type! {
    pub struct Settings {
        pub salt: u32,
        /// Whether some records return an error or trap.
        pub can_fail: bool,
        /// The number of distinct process states. With fewer, more records leave the state unchanged.
        pub state_count: u32,
        /// The maximum size of the padding in a process state.
        pub padding_bytes: u32,
        /// The number of distinct keys in a process step's map. With 0, the map is not used.
        pub entry_key_count: u32,
        /// Whether a timer may be set before the time of the record that sets it.
        pub sets_past_timers: bool,
        pub uses_wall_clock: bool,
    }
}

data_type! {
    pub struct DigestState {
        pub hash: u32,
        /// The time of the timer that was set last.
        pub deadline: Option<i64>,
        pub firing_count: u32,
        pub padding: String,
    }
}

data_type! {
    pub struct Accumulator {
        pub record_count: u32,
        pub value: u32,
        pub weight: u32,
    }
}

/// What a function receives apart from the record's value.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub key: &'a str,
    pub time: Option<i64>,
    pub settings: &'a Settings,
}

pub enum Failure {
    Error,
    Trap,
}

pub type Outputs = Result<Vec<Event>, Failure>;

pub enum DigestInput {
    Record(Event),
    Control(Event),
    /// The context's time is the timer's.
    Timer,
}

pub enum TimerChange {
    Set(i64),
    Cancel(i64),
}

/// One key's per-entry state.
pub trait EntryMap {
    fn get_entry(&self, key: u32) -> Option<u32>;
    /// Returns true if the entry is new.
    fn put_entry(&mut self, key: u32, value: u32) -> bool;
    fn remove_entry(&mut self, key: u32) -> bool;
    fn scan_entries(&self, keys: Range<u32>) -> impl DoubleEndedIterator<Item = (u32, u32)>;
    fn count_entries(&self) -> u32;
    fn clear_entries(&mut self);
}

/// Applies two operations that `hash` selects, and returns a hash of their results.
fn access_entries(entries: &mut impl EntryMap, mut hash: u32, key_count: u32) -> u32 {
    let hash_entry = |hash, (key, value)| combine_hashes(combine_hashes(hash, key), value);
    for _ in 0..if key_count > 0 { 2 } else { 0 } {
        let key = hash / 64 % key_count;
        let result = match hash % 64 {
            0..28 => entries.put_entry(key, hash).into(),
            28..38 => entries.get_entry(key).unwrap_or(0),
            38..48 => entries.remove_entry(key).into(),
            48..53 => entries.scan_entries(key / 2..key + 1).fold(0, hash_entry),
            53..58 => entries.scan_entries(0..key).rev().take(6).fold(0, hash_entry),
            58..63 => entries.count_entries(),
            _ => {
                entries.clear_entries();
                0
            }
        };
        hash = combine_hashes(hash, result);
    }
    hash
}

pub fn combine_hashes(first: u32, second: u32) -> u32 {
    let product = (u64::from(first) << 32 | u64::from(second)).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((product ^ product >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) as u32
}

fn hash_time(time: i64) -> u32 {
    combine_hashes((time >> 32) as u32, time as u32)
}

pub fn hash_record(value: u32, context: Context) -> u32 {
    let key_hash = context.key.bytes().map(u32::from).fold(context.settings.salt, combine_hashes);
    combine_hashes(combine_hashes(key_hash, context.time.map_or(0, hash_time)), value)
}

fn check_failure(hash: u32, settings: &Settings) -> Result<(), Failure> {
    match combine_hashes(hash, 1) % 1000 {
        0 if settings.can_fail => Err(Failure::Trap),
        1..=30 if settings.can_fail => Err(Failure::Error),
        _ => Ok(()),
    }
}

/// Usually returns one output, and sometimes none or up to five. Only an event with no weight can have none.
pub fn generate_outputs(event: &Event, hash: u32, settings: &Settings) -> Outputs {
    check_failure(hash, settings)?;
    let output_count = match hash % 50 {
        0..=7 if event.weight == 0 => 0,
        8..=12 => 2,
        13 => 5,
        _ => 1,
    };
    let generate_output = |index: u32| {
        let value = combine_hashes(hash, index);
        let weight = if index == 0 { event.weight } else { 0 };
        Event { group: value % 3, millis: event.millis, value, weight }
    };
    Ok((0..output_count).map(generate_output).collect())
}

pub fn mix_event(event: &Event, context: Context) -> Outputs {
    generate_outputs(event, hash_record(event.value, context), context.settings)
}

/// Returns the event inside any number of nested error records. Missing fields are zero.
pub fn recover_event(mut record: &JsonValue) -> Event {
    while record["node"].is_string() {
        record = &record["payload"];
    }
    let get_field = |name: &str| record[name].as_i64().unwrap_or(0);
    let [group, value, weight] = ["group", "value", "weight"].map(|name| get_field(name) as u32);
    Event { group, millis: get_field("millis"), value, weight }
}

pub fn compute_key(event: &Event) -> String {
    (event.value % 4).to_string()
}

/// Returns a time within 4 ms of the event's `millis`.
pub fn compute_time(event: &Event) -> i64 {
    (event.millis + i64::from(event.value % 9) - 4) * 1000
}

pub fn is_side_output(event: &Event) -> bool {
    event.value % 5 < 2
}

pub fn is_selected(event: &Event, settings: &Settings) -> Result<bool, Failure> {
    let hash = combine_hashes(event.value, !settings.salt);
    check_failure(hash, settings).map(|()| hash % 16 < 3)
}

impl DigestState {
    /// Updates the state, and returns the outputs and the timer changes. After a failure the host restores the state.
    pub fn handle_input(
        &mut self,
        input: DigestInput,
        shared: u32,
        entries: &mut impl EntryMap,
        context: Context,
    ) -> (Outputs, Vec<TimerChange>) {
        let (event, input_kind) = match input {
            DigestInput::Record(event) => (event, 0),
            DigestInput::Control(event) => (event, 1),
            DigestInput::Timer => {
                // The count keeps a chain of overdue timers from cycling when `state_count` is small.
                self.firing_count += 1;
                let millis = context.time.unwrap_or(0).div_euclid(1000);
                (Event { group: 0, millis, value: self.firing_count, weight: 0 }, 2)
            }
        };
        let hash = [self.hash, self.padding.len() as u32, shared, input_kind]
            .into_iter()
            .fold(hash_record(event.value, context), combine_hashes);
        let hash = access_entries(entries, hash, context.settings.entry_key_count);
        self.hash = hash % context.settings.state_count;
        self.padding = "x".repeat((context.settings.padding_bytes * (self.hash % 4) / 3) as usize);
        let is_silent = input_kind == 1 && event.weight == 0 && !hash.is_multiple_of(3);
        let outputs = if is_silent { Ok(Vec::new()) } else { generate_outputs(&event, hash, context.settings) };
        let timer_changes =
            context.time.map(|time| self.change_timers(time, combine_hashes(hash, 2), context.settings));
        (outputs, timer_changes.unwrap_or_default())
    }

    fn change_timers(&mut self, time: i64, hash: u32, settings: &Settings) -> Vec<TimerChange> {
        let delay = i64::from(hash / 16 % 20) * 1000;
        let (deadline, cancels_previous) = match hash % 16 {
            0..=3 => (time + delay, false),
            4 | 5 => (time + delay, true),
            // Many keys and windows share these times.
            6 => (time - time.rem_euclid(10_000) + 10_000, false),
            7 if settings.sets_past_timers => (time - delay, false),
            _ => return Vec::new(),
        };
        let cancelled = self.deadline.replace(deadline).filter(|_| cancels_previous);
        cancelled.map(TimerChange::Cancel).into_iter().chain([TimerChange::Set(deadline)]).collect()
    }
}

pub fn update_shared_state(shared: &mut u32, event: &Event, settings: &Settings) -> Result<(), Failure> {
    *shared = combine_hashes(*shared, event.value);
    check_failure(combine_hashes(event.value, settings.salt), settings)
}

impl Accumulator {
    /// It is commutative, because the order in which panes and sessions merge is unspecified.
    pub fn merge_with(&mut self, other: &Self) {
        self.record_count += other.record_count;
        self.value = self.value.wrapping_add(other.value);
        self.weight = self.weight.wrapping_add(other.weight);
    }

    pub fn from_event(event: &Event, context: Context) -> Result<Self, Failure> {
        let value = hash_record(event.value, context);
        check_failure(value, context.settings).map(|()| Self { record_count: 1, value, weight: event.weight })
    }

    /// `bounds` is the window's start and end.
    pub fn compute_results(&self, key: &str, bounds: Option<(i64, i64)>, settings: &Settings) -> Outputs {
        let (start, end) = bounds.unwrap_or((0, 1));
        let value = [self.record_count, hash_time(start)].into_iter().fold(self.value, combine_hashes);
        let event = Event { group: 0, millis: (end - 1).div_euclid(1000), value, weight: self.weight };
        mix_event(&event, Context { key, time: Some(end), settings })
    }
}
