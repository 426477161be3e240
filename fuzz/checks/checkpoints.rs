//! Any bytes as a checkpoint's manifest and as a segment, with a valid checksum.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use eddy_host::checkpoint::{
    Block, CheckpointManifest, CheckpointStorage, CheckpointWriter, Entry, OperatorIdentity, OperatorRole,
    OperatorSnapshot, Progress, part,
};
use eddy_host::formats::{Format, Schema};

/// A magic word and a version, then the body's checksum. See `docs/stored-formats.md`.
const CHECKSUM: std::ops::Range<usize> = 8..12;

#[derive(Default)]
struct MemoryStorage(Mutex<BTreeMap<String, Vec<u8>>>);

impl CheckpointStorage for MemoryStorage {
    fn get_location(&self) -> String {
        "memory".to_owned()
    }

    fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.0.lock().unwrap().get(name).cloned())
    }

    fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        self.0.lock().unwrap().insert(name.to_owned(), bytes);
        Ok(())
    }

    fn delete(&self, name: &str) -> Result<()> {
        self.0.lock().unwrap().remove(name);
        Ok(())
    }

    fn list(&self) -> Result<Vec<String>> {
        Ok(self.0.lock().unwrap().keys().cloned().collect())
    }

    fn read_manifest(&self) -> Result<Option<Vec<u8>>> {
        self.get("head")
    }

    fn replace_manifest(&self, bytes: &[u8]) -> Result<()> {
        self.put("head", bytes.to_vec())
    }
}

fn create_checkpoint() -> Arc<MemoryStorage> {
    let storage = Arc::new(MemoryStorage::default());
    let mut manifest = CheckpointManifest::new("run".to_owned(), 1);
    let state = Some(Format::Typed(Arc::new(Schema::List(Box::new(Schema::F64)))));
    let node = OperatorSnapshot {
        state_format: state,
        ..OperatorSnapshot::new(OperatorRole::Step, OperatorIdentity::new("process"))
    };
    manifest.nodes.insert("adjust".to_owned(), node);
    let mut writer = CheckpointWriter::new(storage.clone(), manifest);
    let (mut snapshot, mut block) = (writer.begin_snapshot(), Block::default());
    block.push(&Entry::from_value(b"a", 7, Some(b"state")));
    block.push(&Entry::from_value(b"gone", 0, None));
    snapshot.save("adjust", part::FEEDBACK_QUEUE, b"queued".to_vec());
    snapshot.save_block("adjust", block);
    writer.write(snapshot, Progress::Running).unwrap();
    storage
}

pub fn seeds() -> Vec<Vec<u8>> {
    create_checkpoint().0.lock().unwrap().values().cloned().collect()
}

/// True if it reads as either.
pub fn check(data: &[u8]) -> bool {
    let Some(checksum) = data.get(CHECKSUM.end..).map(crc32fast::hash) else { return false };
    let mut object = data.to_vec();
    object[CHECKSUM].copy_from_slice(&checksum.to_le_bytes());
    let storage = create_checkpoint();
    let is_manifest = CheckpointManifest::decode(&object)
        .is_ok_and(|manifest| manifest.read_keys(&*storage, &mut |_, _| Ok(())).is_ok());

    // The checksum of a format 2 segment covers only its index.
    let index_length =
        data[CHECKSUM.end..].first_chunk().filter(|_| data[4] == 2).map(|bytes| u32::from_le_bytes(*bytes));
    let index = index_length.and_then(|length| data[CHECKSUM.end..].get(..4 + length as usize));
    let checksum = index.map_or(checksum, crc32fast::hash);
    object[CHECKSUM].copy_from_slice(&checksum.to_le_bytes());
    let mut manifest = CheckpointManifest::load(&*storage).unwrap().unwrap();
    manifest.segments[0].checksum = checksum;
    storage.put(&storage.list().unwrap().pop().unwrap(), object).unwrap();
    let mut bytes = 0;
    let read = manifest.read_keys(&*storage, &mut |_, entry| {
        bytes += entry.key.len() + entry.value.unwrap_or_default().len();
        Ok(())
    });
    assert!(bytes < data.len(), "entries come from the segment's own bytes");
    is_manifest || read.is_ok()
}
