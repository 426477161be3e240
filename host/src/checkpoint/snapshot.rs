//! What operators write while the job is paused for a checkpoint. Slow work is deferred until the pause has ended.

use std::collections::BTreeMap;

use super::format::v2::Block;

type PartEncoder = Box<dyn FnOnce(Vec<u8>) -> anyhow::Result<Vec<u8>> + Send>;
type CommitCallback = Box<dyn FnOnce() -> anyhow::Result<()> + Send>;

/// Which unchanged keys a checkpoint rewrites.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CompactionPhase {
    None,
    /// The first range of keys.
    Begin,
    /// The next range of keys.
    Continue,
}

pub struct Snapshot {
    pub compaction: CompactionPhase,
    pub(super) is_compaction_complete: bool,
    pub(super) parts: Vec<(String, &'static str, PartEncoder)>,
    pub(super) retained_counts: BTreeMap<String, u64>,
    pub(super) blocks: BTreeMap<String, Vec<Block>>,
    pub(super) live_key_count: u64,
    pub(super) live_byte_count: u64,
    pub(super) commit_callbacks: Vec<CommitCallback>,
    pub(super) error: Option<anyhow::Error>,
}

impl Snapshot {
    pub fn new(compaction: CompactionPhase) -> Self {
        Self {
            compaction,
            is_compaction_complete: true,
            parts: Vec::new(),
            retained_counts: BTreeMap::new(),
            blocks: BTreeMap::new(),
            live_key_count: 0,
            live_byte_count: 0,
            commit_callbacks: Vec::new(),
            error: None,
        }
    }

    /// Saves a part of `node`. A part that a snapshot omits keeps its previous value.
    pub fn save(&mut self, node: &str, part: &'static str, bytes: Vec<u8>) {
        self.save_later(node, part, move |_| Ok(bytes));
    }

    /// Like [`Self::save`], but `encode` runs after the pause, and may sync files. It receives an empty buffer to reuse.
    pub fn save_later(
        &mut self,
        node: &str,
        part: &'static str,
        encode: impl FnOnce(Vec<u8>) -> anyhow::Result<Vec<u8>> + Send + 'static,
    ) {
        self.parts.push((node.to_owned(), part, Box::new(encode)));
    }

    /// Counts keys or records that would be lost if `node` were removed from the job.
    pub fn add_retained_count(&mut self, node: &str, count: usize) {
        *self.retained_counts.entry(node.to_owned()).or_default() += count as u64;
    }

    /// Saves changes to the keyed state of `node`.
    pub fn save_block(&mut self, node: &str, block: Block) {
        if !block.is_empty() {
            self.blocks.entry(node.to_owned()).or_default().push(block);
        }
    }

    /// Records the total size of one state table, and whether compaction has rewritten all of it.
    pub fn add_live_size(&mut self, entry_count: usize, byte_count: usize, is_compaction_complete: bool) {
        self.live_key_count += entry_count as u64;
        self.live_byte_count += byte_count as u64;
        self.is_compaction_complete &= is_compaction_complete;
    }

    /// Adds the keyed state that another thread has saved to `other`.
    pub fn append_keyed_state(&mut self, other: Self) {
        other.blocks.into_iter().for_each(|(node, blocks)| self.blocks.entry(node).or_default().extend(blocks));
        other.retained_counts.iter().for_each(|(node, &count)| self.add_retained_count(node, count as usize));
        self.add_live_size(other.live_key_count as usize, other.live_byte_count as usize, other.is_compaction_complete);
        self.error = self.error.take().or(other.error);
    }

    /// Makes writing this snapshot fail, because some state could not be read.
    pub fn set_error(&mut self, error: anyhow::Error) {
        self.error = Some(error);
    }

    /// Registers `callback` to run once the checkpoint is durable.
    pub fn on_commit(&mut self, callback: impl FnOnce() -> anyhow::Result<()> + Send + 'static) {
        self.commit_callbacks.push(Box::new(callback));
    }
}
