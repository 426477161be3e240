//! Reduces the entries of a checkpoint to the live ones, sorted by node, key and collection, in bounded memory.

use serde_bytes::Bytes;

use super::spill::{ReadPattern, SpillContext, SpillStore};
use super::spill_batch::{SortedBatch, SpillBatch, encode_key};
use crate::checkpoint::{Entry, Scope};

const MAX_BATCH_BYTES: usize = 32 << 20;

/// A record's value: the entry's sequence number, its key, its collection and entry key, and its value.
type Record<'a> = (u64, &'a Bytes, Option<(&'a Bytes, Option<&'a Bytes>)>, Option<&'a Bytes>);

pub struct EntrySorter {
    batch: SpillBatch,
    spill: SpillStore,
    has_spilled: bool,
    /// All the entries, once reading has begun, if none has spilled.
    sorted: Option<SortedBatch>,
    sequence_number: u64,
}

/// Appends `bytes` so that the order is kept and no encoding is a prefix of another.
fn append_delimited(sort_key: &mut Vec<u8>, bytes: &[u8]) {
    for &byte in bytes {
        sort_key.push(byte);
        sort_key.extend((byte == 0).then_some(0xff));
    }
    sort_key.extend([0, 0]);
}

fn create_node_prefix(node: &str) -> Vec<u8> {
    blake3::hash(node.as_bytes()).as_bytes()[..12].to_vec()
}

impl EntrySorter {
    pub fn new(context: SpillContext) -> Self {
        Self {
            batch: SpillBatch::default(),
            spill: SpillStore::new(context, ReadPattern::Points),
            has_spilled: false,
            sorted: None,
            sequence_number: 0,
        }
    }

    /// Entries must be added oldest first.
    pub fn add(&mut self, node: &str, entry: Entry) -> anyhow::Result<()> {
        let mut sort_key = create_node_prefix(node);
        append_delimited(&mut sort_key, &encode_key(&[], entry.key));
        let collection = match entry.scope {
            Scope::Value => None,
            Scope::Collection(name) => Some((Bytes::new(name), None)),
            Scope::Entry(name, entry_key) => Some((Bytes::new(name), Some(Bytes::new(entry_key)))),
        };
        if let Some((name, entry_key)) = collection {
            append_delimited(&mut sort_key, &encode_key(&[], name));
            entry_key.into_iter().for_each(|entry_key| sort_key.extend(encode_key(&[0], entry_key)));
        }
        self.sequence_number += 1;
        let record: Record = (self.sequence_number, Bytes::new(entry.key), collection, entry.value.map(Bytes::new));
        self.batch.push(&[&sort_key], &[&postcard::to_stdvec(&record)?]);
        if self.batch.count_bytes() > MAX_BATCH_BYTES {
            self.has_spilled = true;
            self.spill.write(std::mem::take(&mut self.batch))?;
        }
        Ok(())
    }

    pub fn visit_live_entries(
        &mut self,
        node: &str,
        mut visit: impl FnMut(Entry) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        // A collection's tombstone sorts directly before its entries, and deletes the older ones.
        let mut tombstone = (Vec::new(), 0);
        let mut visit_record = |sort_key: &[u8], record: &[u8]| {
            let (sequence_number, key, collection, value): Record = postcard::from_bytes(record)?;
            let scope = match collection {
                None => Scope::Value,
                Some((_, None)) => {
                    tombstone = (sort_key.to_vec(), sequence_number);
                    return Ok(());
                }
                Some((name, Some(entry_key))) => Scope::Entry(name, entry_key),
            };
            match value.filter(|_| sequence_number > tombstone.1 || !sort_key.starts_with(&tombstone.0)) {
                Some(value) => visit(Entry { key, scope, last_access: 0, value: Some(value) }),
                None => Ok(()),
            }
        };
        let prefix = create_node_prefix(node);
        if !self.has_spilled {
            let sorted = self.sorted.get_or_insert_with(|| std::mem::take(&mut self.batch).sort());
            let mut records = sorted.iter().filter(|(sort_key, _)| sort_key.starts_with(&prefix));
            return records.try_for_each(|(sort_key, record)| visit_record(sort_key, record));
        }
        self.spill.write(std::mem::take(&mut self.batch))?;
        for record in self.spill.scan(prefix.clone()..) {
            let (sort_key, record) = record?;
            if !sort_key.starts_with(&prefix) {
                break;
            }
            visit_record(&sort_key, &record)?;
        }
        Ok(())
    }
}
