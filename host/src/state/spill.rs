//! An ordered map of bytes on disk, in an LSM tree that is created by the first write. It has no journal, because it does
//! not outlive its process.

use std::ops::{Range, RangeBounds};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, OnceLock, Weak};
use std::thread::JoinHandle;

use lsm_tree::compaction::Leveled;
use lsm_tree::config::PinningPolicy;
use lsm_tree::{AbstractTree, AnyTree, Guard, InternalValue, SeqNo, SequenceNumberCounter, ValueType};
use tempfile::TempDir;

use super::memory::StateMemory;
use super::spill_batch::{SortedBatch, SpillBatch};
use super::spill_directory::SpillDirectory;

pub use lsm_tree::Slice;

/// Writes wait for a compaction that is this many runs behind, since each run takes memory and slows reads.
const MAX_EXCESS_RUN_COUNT: usize = 8;
/// Every run ends with this key, which is greater than all others. Runs therefore overlap, and compaction must rewrite them.
/// It would otherwise move a run of ascending keys down a level as it is, with its filter pinned in memory for good.
const SENTINEL_KEY: &[u8] = &[u8::MAX; 16];

/// How a store is mostly read, which determines how often it is compacted.
#[derive(Clone, Copy)]
pub enum ReadPattern {
    /// Point reads and long scans. Another run costs a point read only one probe of a pinned filter.
    Points,
    /// Short scans, which seek in every run.
    Ranges,
}

impl ReadPattern {
    fn get_compaction_run_count(self) -> u8 {
        match self {
            Self::Points => 16,
            Self::Ranges => 4,
        }
    }
}

#[derive(Clone)]
pub struct SpillContext {
    pub memory: Arc<StateMemory>,
    directory: Arc<SpillDirectory>,
}

/// Removes a run's spill files when dropped. Its tables may outlive the run, in a worker or until the process exits.
pub struct SpillCleanupGuard(Arc<SpillDirectory>);

impl Drop for SpillCleanupGuard {
    fn drop(&mut self) {
        self.0.remove();
    }
}

impl SpillContext {
    /// Spills to a new directory in `parent`, or in the system's temporary directory.
    pub fn new(memory: Arc<StateMemory>, parent: Option<&Path>) -> Self {
        parent.into_iter().for_each(SpillDirectory::remove_abandoned);
        let parent = parent.map_or_else(std::env::temp_dir, Path::to_owned);
        Self { memory, directory: Arc::new(SpillDirectory::new(parent)) }
    }

    pub fn create_cleanup_guard(&self) -> SpillCleanupGuard {
        SpillCleanupGuard(self.directory.clone())
    }

    fn describe_error(&self, error: &lsm_tree::Error) -> anyhow::Error {
        let directory = self.directory.parent.display();
        match error {
            lsm_tree::Error::Io(cause) => anyhow::anyhow!("cannot access the spilled state in {directory}: {cause}"),
            cause => anyhow::anyhow!("a spill file in {directory} is corrupt: {cause:?}"),
        }
    }
}

pub struct SpillStore {
    tree: Option<Tree>,
    read_pattern: ReadPattern,
    context: SpillContext,
}

struct Tree {
    tree: AnyTree,
    sequence_numbers: SequenceNumberCounter,
    compaction_run_count: u8,
    ingestion: Option<Ingestion>,
    compaction: Option<JoinHandle<lsm_tree::Result<()>>>,
    _directory: TempDir,
}

/// A large batch that a thread is writing. Until it ends, point reads search the batch, and all other access waits.
struct Ingestion {
    batch: Weak<SortedBatch>,
    result: Arc<OnceLock<lsm_tree::Result<()>>>,
}

impl SpillStore {
    pub fn new(context: SpillContext, read_pattern: ReadPattern) -> Self {
        Self { tree: None, read_pattern, context }
    }

    pub fn wait_for_ingestion(&self) -> anyhow::Result<()> {
        let ingestion = self.tree.as_ref().and_then(|tree| tree.ingestion.as_ref());
        let error = ingestion.and_then(|ingestion| ingestion.result.wait().as_ref().err());
        error.map_or(Ok(()), |error| Err(self.context.describe_error(error)))
    }

    pub fn get(&self, key: &[u8]) -> anyhow::Result<Option<Slice>> {
        let Some(Tree { tree, ingestion, .. }) = &self.tree else { return Ok(None) };
        // The batch outlives its ingestion briefly, and later writes may have superseded it by then.
        let running_ingestion = ingestion.as_ref().filter(|ingestion| ingestion.result.get().is_none());
        match running_ingestion.and_then(|ingestion| ingestion.batch.upgrade()) {
            Some(batch) => {
                if let Some(value) = batch.get(key) {
                    return Ok(Some(value.into()));
                }
            }
            None => self.wait_for_ingestion()?,
        }
        tree.get(key, SeqNo::MAX).map_err(|error| self.context.describe_error(&error))
    }

    pub fn scan<'a, R: RangeBounds<Vec<u8>>>(
        &'a self,
        range: R,
    ) -> impl DoubleEndedIterator<Item = anyhow::Result<(Slice, Slice)>> + use<'a, R> {
        let error = self.wait_for_ingestion().err();
        let tree = self.tree.as_ref().filter(|_| error.is_none());
        let records = tree.map(|tree| tree.tree.range(range, SeqNo::MAX, None)).into_iter().flatten();
        records
            .map(|record| record.into_inner().map_err(|error| self.context.describe_error(&error)))
            .chain(error.map(Err))
    }

    pub fn remove(&mut self, key: &[u8]) -> anyhow::Result<()> {
        self.wait_for_ingestion()?;
        let Some(tree) = &mut self.tree else { return Ok(()) };
        tree.tree.remove(key, tree.sequence_numbers.next());
        tree.limit_write_buffer(&self.context).map_err(|error| self.context.describe_error(&error))
    }

    /// Removes up to `max_count` records from the start of `range`, and advances it. Returns whether it is now empty.
    pub fn remove_range(&mut self, range: &mut Range<Vec<u8>>, max_count: usize) -> anyhow::Result<bool> {
        let keys = self.scan(range.clone()).take(max_count).map(|record| Ok(record?.0.to_vec()));
        let mut keys: Vec<_> = keys.collect::<anyhow::Result<_>>()?;
        keys.iter().try_for_each(|key| self.remove(key))?;
        let is_empty = keys.len() < max_count;
        range.start = keys.pop().unwrap_or_default();
        Ok(is_empty)
    }

    pub fn write(&mut self, batch: SpillBatch) -> anyhow::Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        let is_small = batch.count_bytes() < self.context.memory.get_max_write_buffer_bytes() / 4;
        let batch = batch.sort();
        self.wait_for_ingestion()?;
        let Self { tree, read_pattern, context } = self;
        let write_batch = || -> lsm_tree::Result<()> {
            let tree = match tree {
                Some(tree) => tree,
                None => tree.insert(Tree::create(context, *read_pattern)?),
            };
            if !is_small {
                return tree.start_ingestion(batch);
            }
            batch.iter().for_each(|(key, value)| _ = tree.tree.insert(key, value, tree.sequence_numbers.next()));
            tree.limit_write_buffer(context)
        };
        write_batch().map_err(|error| context.describe_error(&error))
    }
}

impl Tree {
    fn create(context: &SpillContext, read_pattern: ReadPattern) -> lsm_tree::Result<Self> {
        let (directory, sequence_numbers) =
            (context.directory.create_subdirectory()?, SequenceNumberCounter::default());
        let (block_cache, open_files) = context.memory.get_spill_caches();
        // Only the filters of the first level are pinned. All other filters and indexes are partitioned and paged through the
        // cache, so their memory does not grow with the state.
        let tree = lsm_tree::Config::new(&directory, sequence_numbers.clone(), SequenceNumberCounter::default())
            .use_cache(block_cache)
            .use_descriptor_table(Some(open_files))
            .filter_block_pinning_policy(PinningPolicy::new([true, false]))
            .filter_block_partitioning_policy(PinningPolicy::new([false, true]))
            .index_block_partitioning_policy(PinningPolicy::all(true))
            .open()?;
        let compaction_run_count = read_pattern.get_compaction_run_count();
        Ok(Self {
            tree,
            sequence_numbers,
            compaction_run_count,
            ingestion: None,
            compaction: None,
            _directory: directory,
        })
    }

    fn start_ingestion(&mut self, batch: SortedBatch) -> lsm_tree::Result<()> {
        self.schedule_compaction()?;
        let (batch, result) = (Arc::new(batch), Arc::new(OnceLock::new()));
        let ingestion = Ingestion { batch: Arc::downgrade(&batch), result: result.clone() };
        let (tree, sequence_numbers) = (self.tree.clone(), self.sequence_numbers.clone());
        std::thread::Builder::new().name("spill-writer".into()).spawn(move || {
            let ingest = || {
                flush_write_buffer(&tree, &sequence_numbers).and_then(|()| write_run(&tree, &sequence_numbers, &batch))
            };
            _ = result.set(catch_unwind(AssertUnwindSafe(ingest)).unwrap_or(Err(lsm_tree::Error::Unrecoverable)));
        })?;
        self.ingestion = Some(ingestion);
        Ok(())
    }

    fn limit_write_buffer(&mut self, context: &SpillContext) -> lsm_tree::Result<()> {
        if self.tree.active_memtable().size() < context.memory.get_max_write_buffer_bytes() as u64 {
            return Ok(());
        }
        flush_write_buffer(&self.tree, &self.sequence_numbers)?;
        self.schedule_compaction()
    }

    /// Compacts on a thread of its own, so that neither records nor checkpoints wait for it.
    fn schedule_compaction(&mut self) -> lsm_tree::Result<()> {
        let run_count = self.compaction_run_count;
        let is_behind = self.tree.l0_run_count() >= usize::from(run_count) + MAX_EXCESS_RUN_COUNT;
        if let Some(thread) = self.compaction.take_if(|thread| is_behind || thread.is_finished()) {
            thread.join().map_err(|_| lsm_tree::Error::Unrecoverable)??;
        }
        if self.compaction.is_none() && self.tree.level_table_count(0) >= Some(run_count.into()) {
            let (tree, sequence_numbers) = (self.tree.clone(), self.sequence_numbers.clone());
            let compact = move || {
                loop {
                    let version = tree.current_version().id();
                    tree.compact(Arc::new(Leveled::default().with_l0_threshold(run_count)), sequence_numbers.get())?;
                    if tree.current_version().id() == version {
                        return Ok(());
                    }
                }
            };
            self.compaction = Some(std::thread::Builder::new().name("spill-compaction".into()).spawn(compact)?);
        }
        Ok(())
    }
}

fn flush_write_buffer(tree: &AnyTree, sequence_numbers: &SequenceNumberCounter) -> lsm_tree::Result<()> {
    if tree.active_memtable().is_empty() {
        return Ok(());
    }
    tree.insert(SENTINEL_KEY, [], sequence_numbers.next());
    tree.flush_active_memtable(sequence_numbers.get())
}

/// Writes `batch` as if it were a write buffer. `AnyTree::ingestion` is simpler, but never pins a filter.
fn write_run(tree: &AnyTree, sequence_numbers: &SequenceNumberCounter, batch: &SortedBatch) -> lsm_tree::Result<()> {
    let sequence_number = sequence_numbers.next();
    let create_record = |(key, value): (&[u8], &[u8])| {
        Ok(InternalValue::from_components(key, value, sequence_number, ValueType::Value))
    };
    let records = batch.iter().chain([(SENTINEL_KEY, &[][..])]).map(create_record);
    let Some((tables, _)) = tree.flush_to_tables(records)? else { return Ok(()) };
    tree.register_tables(&tables, None, None, &[], sequence_numbers.get())
}

impl Drop for Tree {
    fn drop(&mut self) {
        // No thread may create files while the directory is being removed.
        self.ingestion.iter().for_each(|ingestion| _ = ingestion.result.wait());
        self.compaction.take().map(JoinHandle::join);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pinned_filters_do_not_grow_with_ascending_keys() {
        const RUN_LENGTH: u64 = 1000;
        let directory = tempfile::tempdir().unwrap();
        let context = SpillContext::new(StateMemory::new(0), Some(directory.path()));
        let mut store = SpillStore::new(context, ReadPattern::Ranges);
        for run in 0..60 {
            let mut batch = SpillBatch::default();
            (run * RUN_LENGTH..(run + 1) * RUN_LENGTH).for_each(|key| batch.push(&[&key.to_be_bytes()], &[b"value"]));
            store.write(batch).unwrap();
        }
        assert_eq!(store.scan(..vec![1]).count() as u64, 60 * RUN_LENGTH);
        // A filter has 10 bits for each key, and at most 13 runs await compaction.
        let pinned_bytes = store.tree.as_ref().unwrap().tree.pinned_filter_size() as u64;
        assert!(pinned_bytes < 20 * RUN_LENGTH * 10 / 8, "{pinned_bytes} bytes are pinned");
    }
}
