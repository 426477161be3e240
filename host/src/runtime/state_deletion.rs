//! Deletes one key from the checkpoint of a stopped job.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Context;

use super::checkpoint_location::CheckpointLocation;
use super::process_context::{ProcessContext, StartRejected};
use crate::checkpoint::{Block, CheckpointManifest, CheckpointWriter, Entry, Scope};

/// Commits a checkpoint with tombstones for the value, the timers and the collections of `key` in the step `node`. It
/// takes the lock on a local `state_dir`. In a bucket it fences a running job, as a second run would.
pub fn delete_saved_key(
    state_dir: &Path,
    node: &str,
    key: &[u8],
    process_context: &ProcessContext,
) -> anyhow::Result<()> {
    let location = CheckpointLocation::acquire(Some(state_dir), process_context)
        .context("cannot delete a key; stop the job first if it is running")
        .map_err(StartRejected)?;
    let storage = location.storage.clone().context("the job has no checkpoints")?;
    let mut manifest = CheckpointManifest::load(&*storage)?.context("there is no checkpoint")?;
    if storage.is_shared() {
        manifest = manifest.claim(&*storage)?;
    }
    let mut collection_names = BTreeSet::new();
    manifest.read_keys(&*storage, &mut |name, entry| {
        if let Scope::Entry(collection, _) = entry.scope
            && (name, entry.key) == (node, key)
            && !collection_names.contains(collection)
        {
            collection_names.insert(collection.to_vec());
        }
        Ok(())
    })?;
    let mut block = Block::default();
    for scope in collection_names.iter().map(|name| Scope::Collection(name)).chain([Scope::Value]) {
        block.push(&Entry { key, scope, last_access: 0, value: None });
    }
    let progress = manifest.progress;
    let mut writer = CheckpointWriter::new(storage, manifest);
    let mut snapshot = writer.begin_snapshot();
    snapshot.save_block(node, block);
    writer.write(snapshot, progress).map(drop)
}
