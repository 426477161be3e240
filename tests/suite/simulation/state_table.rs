//! Holds one state table against plain maps, through eviction, undo, timers, checkpoints, compaction and restores.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use eddy_host::checkpoint::{CheckpointManifest, CheckpointWriter, DirectoryStorage, Progress, Scope, Snapshot};
use eddy_host::config::Period;
use eddy_host::config::tables::State;
use eddy_host::functions::api::TimerKind;
use eddy_host::index::{EventIndex, KeyIndex, NodeId};
use eddy_host::metrics::counters::Stats;
use eddy_host::operators::process::timers::Timers;
use eddy_host::record::MetadataArena;
use eddy_host::runtime::CompiledJob;
use eddy_host::state::backend::{
    FiringLimit, KeyHandle, KeyedStateBackend, StateBytes, StateFormatter, StateUpgrade, StateValue,
};
use eddy_host::state::context::StateContext;
use eddy_host::state::entry_sorter::EntrySorter;
use eddy_host::state::entry_store::{INTERNAL_NAME_PREFIX, ScanRange};
use eddy_host::state::memory::StateMemory;
use eddy_host::state::table::StateTable;
use fastrand::Rng;

use super::disk::SimulatedDisk;
use super::driver::get_spill_parent;
use super::{compile_job, list_seeds};

const JOB: &str = "
sources.in = { type = 'stdin' }
steps.table = { type = 'deduplicate', inputs = ['in'], key = 'id' }
sinks.out = { type = 'stdout', inputs = ['table'] }";

const NODE: NodeId = NodeId::from_raw_unchecked(1);

type Bytes = Vec<u8>;

#[derive(Default)]
struct Value {
    state: StateBytes,
    timers: Timers,
}

impl StateValue for Value {
    fn is_empty(&self) -> bool {
        self.state.is_empty() && self.timers.is_empty()
    }

    fn count_bytes(&self) -> usize {
        self.state.len() + self.timers.count_heap_bytes()
    }

    fn get_earliest_timer(&self, kind: TimerKind) -> Option<i64> {
        self.timers.get_earliest(kind)
    }

    fn encode(&self, output: &mut Bytes) {
        postcard::to_io(&(&self.state[..], self.timers.iter().collect::<Vec<_>>()), output).unwrap();
    }

    fn decode(bytes: &[u8]) -> anyhow::Result<Self> {
        let (state, timers): (Bytes, Vec<_>) = postcard::from_bytes(bytes)?;
        Ok(Self { state: state.into(), timers: timers.into_iter().collect() })
    }

    fn has_plugin_state(&self) -> bool {
        !self.state.is_empty()
    }

    fn convert_plugin_states(&mut self, convert: &mut StateUpgrade) -> anyhow::Result<()> {
        if self.has_plugin_state() {
            self.state = convert(&self.state)?[..].into();
        }
        Ok(())
    }

    fn describe(&self, _: StateFormatter) -> serde_json::Map<String, serde_json::Value> {
        unreachable!("no tap is attached")
    }
}

#[derive(Clone, Default)]
struct Model {
    values: BTreeMap<Bytes, Bytes>,
    /// By state key and name.
    collections: BTreeMap<(Bytes, Bytes), BTreeMap<Bytes, Bytes>>,
    /// In firing order.
    timers: BTreeSet<(i64, Bytes)>,
    watermark: i64,
}

struct Harness {
    table: StateTable<Value>,
    context: StateContext,
    writer: CheckpointWriter,
    storage: Arc<DirectoryStorage>,
    model: Model,
    saved_model: Model,
    random: Rng,
    key_count: u32,
}

fn create_table(job: &mut CompiledJob, budget_bytes: usize, limits: State) -> (StateTable<Value>, StateContext) {
    job.state_memory = Some(StateMemory::new(budget_bytes));
    let mut context = job.create_state_context(Some(&get_spill_parent()), Arc::new(Stats::new(&job.plan)));
    context.is_checkpointed = true;
    (StateTable::new(NODE, &job.plan.nodes[NODE], limits, &context), context)
}

fn create_random_table(job: &mut CompiledJob, random: &mut Rng) -> (StateTable<Value>, StateContext) {
    create_table(job, random.choice([0, 2000, 30_000, 200_000, 1 << 30]).unwrap(), State::default())
}

fn open_keys(
    table: &mut StateTable<Value>,
    context: &StateContext,
    keys: &BTreeSet<Bytes>,
    now: i64,
) -> (Vec<KeyHandle>, MetadataArena) {
    let mut arena = MetadataArena::default();
    let create_handle = |(index, key): (usize, &Bytes)| KeyHandle {
        hash: std::hash::BuildHasher::hash_one(&context.hasher, &key[..]),
        cell: arena.add_cell(key),
        index: KeyIndex::new(index),
    };
    let handles: Vec<_> = keys.iter().enumerate().map(create_handle).collect();
    table.open_keys(&handles, &arena, now).unwrap();
    (handles, arena)
}

impl Harness {
    /// Some keys are too long for the spill store to hold as they are.
    fn generate_key(&mut self) -> Bytes {
        let key_count = if self.random.bool() { self.key_count } else { 3 };
        let number = self.random.u32(..key_count);
        [
            vec![b'k'; if number == 500 { 70_000 } else { usize::from(number % 97 == 50) * 5000 }],
            number.to_string().into_bytes(),
        ]
        .concat()
    }

    fn generate_entry_key(&mut self) -> Bytes {
        self.random.u16(..400).to_be_bytes()[..self.random.usize(..20).min(2)].to_vec()
    }

    fn change_values(&mut self) {
        let keys: BTreeSet<_> = (0..self.random.usize(..150)).map(|_| self.generate_key()).collect();
        let (handles, arena) = open_keys(&mut self.table, &self.context, &keys, 1);
        let Self { table, model, random, .. } = self;
        for (handle, key) in handles.into_iter().zip(&keys) {
            let state = table.get(handle.index).map_or(Vec::new(), |value| value.state.to_vec());
            assert_eq!(state, model.values.get(key).cloned().unwrap_or_default());
            if random.u8(..4) > 0 {
                let state = vec![random.u8(..); random.usize(..5) * 9];
                table.update(handle, &arena, 1, |value| value.state = state[..].into());
                model.values.insert(key.clone(), state);
            }
            for _ in 0..random.usize(..if key.len() == 1 { 30 } else { 2 }) {
                // Many keys share the multiples of 100.
                let time = model.watermark + random.i64(1..150);
                let time = if random.bool() { time } else { (time / 100 + 1) * 100 };
                let is_set = random.u8(..4) > 0;
                let change = if is_set { Timers::insert } else { Timers::remove };
                let timer = (TimerKind::EventTime, time);
                table
                    .update_with_entries(handle, &arena, 1, |value, entries| {
                        change(&mut value.timers, timer, key, entries)
                    })
                    .unwrap();
                if is_set {
                    model.timers.insert((time, key.clone()))
                } else {
                    model.timers.remove(&(time, key.clone()))
                };
            }
        }
        table.end_batch(1).unwrap();
    }

    /// Advances as the watermark gate does: in as many micro-batches as the table's limits require.
    fn fire_timers(&mut self) {
        let (target, firing_count) = (self.model.watermark + self.random.i64(0..60), self.random.usize(1..30));
        let (mut stalled_at, mut fired) = (None, Vec::new());
        for batch_count in 0.. {
            let limit = self.table.get_pending_timers(firing_count, stalled_at).unwrap().limit;
            let limit = limit.min(FiringLimit::from_time(target)).max(FiringLimit::from_time(self.model.watermark));
            let key_length = limit.last_key.as_ref().map(|key| key.len());
            assert!(batch_count < 2000, "no progress at {} and a key of {key_length:?} bytes", limit.time);
            let mut keys = BTreeSet::new();
            let mut accept = |key: &[u8], _| {
                keys.insert(key.to_vec());
                true
            };
            self.table.take_due_timers(TimerKind::EventTime, &limit, &mut accept).unwrap();
            let ((handles, arena), batch_start) = (open_keys(&mut self.table, &self.context, &keys, 1), fired.len());
            for (handle, key) in handles.into_iter().zip(&keys) {
                while let Some(time) = self.table.get_next_timer(handle.index).filter(|&time| limit.includes(time, key))
                {
                    let remove = |value: &mut Value, entries: &mut _| {
                        value.timers.remove((TimerKind::EventTime, time), key, entries)
                    };
                    self.table.update_with_entries(handle, &arena, 1, remove).unwrap();
                    fired.push((time, key.clone()));
                }
            }
            fired[batch_start..].sort();
            self.table.end_batch(1).unwrap();
            (self.model.watermark, stalled_at) = (limit.time, Some(limit.time));
            if limit.time == target {
                break;
            }
        }
        let expected: Vec<_> = self.model.timers.extract_if(..(target + 1, Vec::new()), |_| true).collect();
        assert!(fired == expected, "{} timers fired, and {} were due", fired.len(), expected.len());
    }

    /// One superstep for one key, whose later events may be uncommitted.
    fn change_entries(&mut self) {
        let (key, name) = (self.generate_key(), vec![b'a' + self.random.u8(..2)]);
        let mut expected = self.model.collections.remove(&(key.clone(), name.clone())).unwrap_or_default();
        let index = self.table.entries.open(&key, &name).unwrap();
        let (committed_count, mut committed) = (self.random.usize(..6), None);
        for event in 0..4 {
            if event == committed_count {
                committed = Some(expected.clone());
            }
            self.table.entries.begin_event(EventIndex::new(event));
            let (undo_position, before) = (self.table.entries.get_undo_position(), expected.clone());
            for _ in 0..self.random.usize(..40) {
                let (entry_key, end) = (self.generate_entry_key(), self.generate_entry_key());
                let (entries, random) = (&mut self.table.entries, &mut self.random);
                match random.u16(..1000) {
                    0 => {
                        entries.clear(index);
                        expected.clear();
                    }
                    1..600 => {
                        let value = vec![random.u8(..); random.usize(..4) * 10];
                        assert_eq!(
                            entries.put(index, &entry_key, &value).unwrap(),
                            expected.insert(entry_key, value).is_none()
                        );
                    }
                    600..750 => {
                        assert_eq!(entries.remove(index, &entry_key).unwrap(), expected.remove(&entry_key).is_some())
                    }
                    750..930 => assert_eq!(
                        entries.get(index, &entry_key).unwrap().map(|value| value.to_vec()),
                        expected.get(&entry_key).cloned()
                    ),
                    // Collection `b` is never scanned, so it stays a hash map.
                    _ if name == b"b" => assert_eq!(entries.count(index), expected.len()),
                    _ => {
                        let start = if random.bool() { &entry_key[..] } else { &[] };
                        let range =
                            ScanRange { start, end: random.bool().then_some(&end[..]), is_reverse: random.bool() };
                        let (limit, mut page) = (random.usize(1..20), Vec::new());
                        let collect = |key: &[u8], value: &[u8]| {
                            page.push((key.to_vec(), value.to_vec()));
                            page.len() < limit
                        };
                        entries.scan(index, range, collect).unwrap();
                        let is_in_range =
                            |(key, _): &(Bytes, _)| start <= &key[..] && range.end.is_none_or(|end| &key[..] < end);
                        let mut expected_page: Vec<_> = expected.clone().into_iter().filter(is_in_range).collect();
                        if range.is_reverse {
                            expected_page.reverse();
                        }
                        expected_page.truncate(limit);
                        assert_eq!(page, expected_page);
                        // Removing the first result uses the collection as a queue or a stack.
                        if let Some((key, _)) = page.first().filter(|_| random.bool()) {
                            assert_eq!(entries.remove(index, key).unwrap(), expected.remove(key).is_some());
                        }
                    }
                }
            }
            if self.random.u8(..8) == 0 {
                self.table.entries.roll_back_to(undo_position).unwrap();
                expected = before;
            }
        }
        self.table.entries.commit(|event| event < committed_count).unwrap();
        let expected = committed.unwrap_or(expected);
        assert_eq!(self.table.entries.count(index), expected.len());
        self.model.collections.insert((key, name), expected);
        self.table.end_batch(1).unwrap();
    }

    fn write_checkpoint(&mut self) {
        let table = std::cell::RefCell::new(&mut self.table);
        let save = |snapshot: &mut Snapshot| table.borrow_mut().save("table", snapshot).unwrap();
        let mut snapshot = self.writer.begin_snapshot();
        match self.random.u8(..30) {
            0 => snapshot = self.writer.rewrite_state(save).unwrap(),
            _ => save(&mut snapshot),
        }
        self.writer.write(snapshot, Progress::Running).unwrap();
        self.saved_model = self.model.clone();
    }

    fn restore(&mut self, job: &mut CompiledJob) {
        (self.table, self.context) = create_random_table(job, &mut self.random);
        let manifest = CheckpointManifest::load(&*self.storage).unwrap().unwrap();
        let mut sorter = EntrySorter::new(self.context.spill.clone());
        let (mut resident_table, resident_context) = create_table(job, 1 << 30, State::default());
        let mut restore_entry = |node: &str, entry: eddy_host::checkpoint::Entry| {
            sorter.add(node, entry)?;
            resident_table.restore_entry(entry, None, 1)?;
            self.table.restore_entry(entry, None, 1)
        };
        manifest.read_keys(&*self.storage, &mut restore_entry).unwrap();
        for table in [&mut self.table, &mut resident_table] {
            table.finish_restore().unwrap();
            table.end_batch(1).unwrap();
        }
        let [sizes, expected_sizes] = [&self.context, &resident_context].map(|context| {
            let stats = &context.stats.nodes[NODE];
            (stats.state_keys.load(Relaxed), stats.state_bytes.load(Relaxed))
        });
        assert_eq!(sizes, expected_sizes, "spilling during the restore changed the key count or the byte count");
        (self.writer, self.model) = (CheckpointWriter::new(self.storage.clone(), manifest), self.saved_model.clone());

        let (mut values, mut collections) = (BTreeMap::new(), BTreeMap::<_, BTreeMap<_, _>>::new());
        let visit = |entry: eddy_host::checkpoint::Entry| {
            let (key, value) = (entry.key.to_vec(), entry.value.unwrap());
            match entry.scope {
                Scope::Entry([INTERNAL_NAME_PREFIX, ..], _) => None,
                Scope::Entry(name, entry_key) => {
                    collections.entry((key, name.to_vec())).or_default().insert(entry_key.to_vec(), value.to_vec())
                }
                _ => values.insert(key, Value::decode(value)?.state.to_vec()),
            };
            Ok(())
        };
        sorter.visit_live_entries("table", visit).unwrap();
        for values in [&mut values, &mut self.model.values] {
            values.retain(|_, state| !state.is_empty());
        }
        self.model.collections.retain(|_, entries| !entries.is_empty());
        assert!(values == self.model.values, "the checkpoint has other values");
        assert!(collections == self.model.collections, "the checkpoint has other entries");
    }
}

#[test]
fn state_table_matches_plain_maps() {
    let mut job = compile_job(JOB);
    for seed in list_seeds(12) {
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        let storage = Arc::new(DirectoryStorage::new(Arc::new(SimulatedDisk::default()), "/simulated".into()));
        let writer = CheckpointWriter::new(storage.clone(), CheckpointManifest::new("run".into(), 0));
        let ((table, context), key_count) =
            (create_random_table(&mut job, &mut random), random.choice([20, 900]).unwrap());
        let (model, saved_model) = Default::default();
        let mut harness = Harness { table, context, writer, storage, model, saved_model, random, key_count };
        harness.write_checkpoint();
        for _ in 0..400 {
            match harness.random.u8(..100) {
                0..15 => harness.change_values(),
                15..25 => harness.fire_timers(),
                25..65 => harness.change_entries(),
                65..99 => harness.write_checkpoint(),
                _ => harness.restore(&mut job),
            }
        }
        harness.write_checkpoint();
        harness.restore(&mut job);
    }
}

#[test]
fn ttl_expires_spilled_values_and_entries_and_keeps_their_timers() {
    const SECOND: i64 = 1_000_000;
    let limits = State { ttl: Some(Period::millis(100_000)), max_bytes: None };
    let ((mut table, context), start) = (create_table(&mut compile_job(JOB), 20_000, limits), 1000 * SECOND);
    let keys: BTreeSet<_> = (0..600_u16).map(|number| number.to_be_bytes().to_vec()).collect();
    let (handles, arena) = open_keys(&mut table, &context, &keys, start);
    for (handle, key) in handles.into_iter().zip(&keys) {
        let timers = (key[0] == 1).then_some((TimerKind::ProcessingTime, start + 500 * SECOND)).into_iter().collect();
        table.update(handle, &arena, start, |value| *value = Value { state: key[..].into(), timers });
        for (state_key, entry_key) in [(&key[..], &b"only"[..]), (b"large", key)] {
            let collection = table.entries.open(state_key, b"map").unwrap();
            table.entries.put(collection, entry_key, b"value").unwrap();
        }
    }
    // One entry is read regularly, and so stays.
    for now in (start..start + 200 * SECOND).step_by(5 * SECOND as usize) {
        table.end_batch(now).unwrap();
        let collection = table.entries.open(b"large", b"map").unwrap();
        assert!(table.entries.get(collection, &[0, 7]).unwrap().is_some());
        let entry_count = table.entries.count(collection);
        assert!(entry_count == 600 || now > start + 100 * SECOND);
        assert!(entry_count == 1 || now < start + 180 * SECOND);
    }
    table.end_batch(start + 200 * SECOND).unwrap();
    assert_eq!(context.stats.nodes[NODE].state_keys.load(Relaxed), 256);

    let mut due_keys = BTreeSet::new();
    let mut accept = |key: &[u8], _| {
        due_keys.insert(key.to_vec());
        true
    };
    table
        .take_due_timers(TimerKind::ProcessingTime, &FiringLimit::from_time(start + 500 * SECOND), &mut accept)
        .unwrap();
    assert!(due_keys.iter().eq(keys.iter().filter(|key| key[0] == 1)));
}
