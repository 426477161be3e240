//! Reads a job's checkpointed state as JSON. It needs no plugin and takes no lock, so the job may be running.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use serde_json::{Map, Value};

use crate::checkpoint::{CheckpointManifest, CheckpointStorage, DirectoryStorage, OperatorRole, Scope, part};
use crate::connectors::api::write_ahead_log::WriteAheadLog;
use crate::formats::Format;
use crate::formats::display::show;
use crate::io::filesystem::Disk;
use crate::operators::registry::{describe_saved, describe_saved_entry};
use crate::state::entry_sorter::EntrySorter;
use crate::state::memory::StateMemory;
use crate::state::spill::SpillContext;

const SORT_MEMORY_BYTES: usize = 256 << 20;

/// `node`, and then `key` with its value or one of its entries, or else `shared`.
pub type KeyStateJson = Map<String, Value>;

/// Visits the keys of the last checkpoint, by node and then key. `node` and `key` filter them.
pub fn read_saved(
    storage: &dyn CheckpointStorage,
    node: Option<&str>,
    key: Option<&[u8]>,
    visit: &mut dyn FnMut(KeyStateJson) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let load_manifest = || {
        CheckpointManifest::load(storage)?
            .with_context(|| format!("there is no checkpoint in {}", storage.get_location()))
    };
    let mut manifest = load_manifest()?;
    let create_sorter = || EntrySorter::new(SpillContext::new(StateMemory::new(SORT_MEMORY_BYTES), None));
    let mut sorter = create_sorter();
    loop {
        let read = manifest.read_keys(storage, &mut |name, entry| {
            let is_selected = node.is_none_or(|node| node == name) && key.is_none_or(|key| key == entry.key);
            if is_selected { sorter.add(name, entry) } else { Ok(()) }
        });
        // A running job may have removed a segment meanwhile.
        let Err(error) = read else { break };
        let newer = load_manifest()?;
        anyhow::ensure!(newer.number != manifest.number, error);
        (manifest, sorter) = (newer, create_sorter());
    }
    let stateful: Vec<_> = manifest.nodes.iter().filter(|(_, saved)| saved.state_format.is_some()).collect();
    if let Some(node) = node.filter(|node| stateful.iter().all(|(name, _)| name != node)) {
        let names: Vec<_> = stateful.iter().map(|(name, _)| name.as_str()).collect();
        anyhow::bail!("`{node}` is not a step with state; those are: {}", names.join(", "));
    }
    for (name, saved) in stateful.into_iter().filter(|(name, _)| node.is_none_or(|node| node == *name)) {
        let line = |field: &str, value: Value| -> KeyStateJson {
            [("node".into(), name.as_str().into()), (field.into(), value)].into_iter().collect()
        };
        if let Some((format, shared)) = saved
            .broadcast_format
            .as_ref()
            .zip(saved.get_part(part::BROADCAST_STATE))
            .filter(|(_, s)| key.is_none() && !s.is_empty())
        {
            visit(line("shared", show(format, shared)))?;
        }
        sorter.visit_live_entries(name, |entry| {
            let value = entry.value.unwrap_or_default();
            let fields = match entry.scope {
                Scope::Entry(collection, entry_key) => describe_saved_entry(saved, collection, entry_key, value)?,
                Scope::Value | Scope::Collection(_) => Some(describe_saved(saved, value)?),
            };
            let Some(fields) = fields else { return Ok(()) };
            let mut line = line("key", show(&Format::Bytes, entry.key));
            line.extend(fields);
            visit(line)
        })?;
    }
    Ok(())
}

/// Counts, for each node of a stopped job that has any, the records that it has accepted and not passed on: those in
/// source logs, lookups, feedback queues and sinks.
pub fn count_undelivered_records(disk: &Arc<dyn Disk>, state_dir: &Path) -> anyhow::Result<BTreeMap<String, u64>> {
    let manifest =
        CheckpointManifest::load(&DirectoryStorage::new(disk.clone(), state_dir.to_owned()))?.unwrap_or_default();
    let mut record_counts = BTreeMap::new();
    for (name, node) in manifest.nodes {
        let record_count = match node.role {
            OperatorRole::Source => WriteAheadLog::new(disk.clone(), state_dir.to_owned(), &manifest.run_id, &name)
                .verify_backlog(node.get_part(part::SOURCE_OFFSET))?,
            _ if [part::PENDING_WRITES, part::PENDING_LOOKUPS, part::FEEDBACK_QUEUE]
                .iter()
                .any(|name| node.get_part(name).is_some()) =>
            {
                node.retained_count
            }
            _ => 0,
        };
        record_counts.extend((record_count > 0).then_some((name, record_count)));
    }
    Ok(record_counts)
}
