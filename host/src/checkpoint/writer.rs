//! Writes checkpoints, schedules compaction, and deletes unreferenced segments.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::format::v2;
use super::manifest::{CheckpointManifest, Progress, SegmentHandle};
use super::snapshot::{CompactionPhase, Snapshot};
use super::storage::CheckpointStorage;

pub struct CheckpointWriter {
    storage: Arc<dyn CheckpointStorage>,
    manifest: CheckpointManifest,
    next_compaction: CompactionPhase,
    /// The number of the checkpoint with which the latest compaction began.
    compaction_start: u64,
    has_collected_garbage: bool,
    /// Pending sink writes may be large, and allocating a buffer for them would cost more than writing it.
    manifest_buffer: Vec<u8>,
}

impl CheckpointWriter {
    /// Continues from `manifest`.
    pub fn new(storage: Arc<dyn CheckpointStorage>, manifest: CheckpointManifest) -> Self {
        Self {
            storage,
            manifest,
            next_compaction: CompactionPhase::None,
            compaction_start: 0,
            has_collected_garbage: false,
            manifest_buffer: Vec::new(),
        }
    }

    /// Takes effect with the next checkpoint.
    pub fn record_replayed(&mut self, replay_counts: BTreeMap<[u8; 16], u32>) {
        self.manifest.replay_counts = replay_counts;
    }

    pub fn begin_snapshot(&self) -> Snapshot {
        Snapshot::new(self.next_compaction)
    }

    /// Returns a snapshot whose checkpoint depends on no earlier one. `save` is called for each range of keys, and all
    /// ranges but the last are written at once, so that the state need not fit in memory.
    pub fn rewrite_state(&mut self, save: impl Fn(&mut Snapshot)) -> anyhow::Result<Snapshot> {
        self.compaction_start = self.manifest.number + 1;
        let mut phase = CompactionPhase::Begin;
        loop {
            let mut snapshot = Snapshot::new(std::mem::replace(&mut phase, CompactionPhase::Continue));
            save(&mut snapshot);
            if snapshot.is_compaction_complete {
                return Ok(snapshot);
            }
            self.write_segment(&mut snapshot)?;
        }
    }

    /// Adds a segment to the next checkpoint, and returns its size.
    fn write_segment(&mut self, snapshot: &mut Snapshot) -> anyhow::Result<u64> {
        snapshot.error.take().map_or(Ok(()), Err)?;
        if snapshot.blocks.is_empty() {
            return Ok(0);
        }
        let (object, checksum) = v2::encode_segment(std::mem::take(&mut snapshot.blocks))?;
        let (number, byte_count) = (self.manifest.number + 1, object.len() as u64);
        let part = self.manifest.segments.last().filter(|last| last.number == number).map_or(0, |last| last.part + 1);
        let segment = SegmentHandle { number, part, byte_count, checksum };
        self.storage.put(&segment.format_object_name(), object)?;
        self.manifest.segments.push(segment);
        Ok(byte_count)
    }

    /// Makes `snapshot` durable, runs its commit callbacks, and returns the number of bytes written. After an error the
    /// job must stop, since no later snapshot repeats these changes.
    pub fn write(&mut self, mut snapshot: Snapshot, progress: Progress) -> anyhow::Result<u64> {
        let mut written_bytes = self.write_segment(&mut snapshot)?;
        let manifest = &mut self.manifest;
        (manifest.number, manifest.progress) = (manifest.number + 1, progress);
        for (name, part, encode) in snapshot.parts {
            let mut node = manifest.nodes.get_mut(&name);
            let buffer = node.as_mut().and_then(|node| node.parts.remove(part)).unwrap_or_default();
            let bytes = refill_buffer(buffer, encode)?;
            if let Some(node) = node {
                node.set_part(part, bytes);
            }
        }
        for (name, count) in snapshot.retained_counts {
            manifest.nodes.get_mut(&name).into_iter().for_each(|node| node.retained_count = count);
        }
        if snapshot.compaction == CompactionPhase::Begin {
            self.compaction_start = manifest.number;
        }
        let ends_compaction = snapshot.compaction != CompactionPhase::None && snapshot.is_compaction_complete;
        if ends_compaction {
            manifest.segments.retain(|segment| segment.number >= self.compaction_start);
        }
        let buffer = std::mem::take(&mut self.manifest_buffer);
        self.manifest_buffer = refill_buffer(buffer, |buffer| v2::encode_manifest(manifest, buffer))?;
        written_bytes += self.manifest_buffer.len() as u64;
        // A listing after the commit could include the segments of a new owner.
        let object_names =
            if ends_compaction || !self.has_collected_garbage { self.storage.list()? } else { Vec::new() };
        self.storage.replace_manifest(&self.manifest_buffer)?;
        snapshot.commit_callbacks.into_iter().try_for_each(|callback| callback())?;

        let stored_bytes: u64 = manifest.segments.iter().map(|segment| segment.byte_count).sum();
        let needs_compaction = stored_bytes > 2 * snapshot.live_byte_count + (1 << 20)
            || manifest.segments.len() as u64 > 16 + snapshot.live_key_count / 2000;
        self.next_compaction = match snapshot.compaction {
            CompactionPhase::None if needs_compaction => CompactionPhase::Begin,
            _ if snapshot.is_compaction_complete => CompactionPhase::None,
            _ => CompactionPhase::Continue,
        };
        if !object_names.is_empty() {
            self.delete_unreferenced_segments(&object_names)?;
        }
        Ok(written_bytes)
    }

    fn delete_unreferenced_segments(&mut self, object_names: &[String]) -> anyhow::Result<()> {
        self.has_collected_garbage = true;
        let referenced: foldhash::HashSet<_> =
            self.manifest.segments.iter().map(SegmentHandle::format_object_name).collect();
        let segment_names = object_names.iter().filter(|name| name.starts_with(SegmentHandle::NAME_PREFIX));
        segment_names.filter(|name| !referenced.contains(*name)).try_for_each(|name| self.storage.delete(name))
    }
}

/// Reuses `buffer`, and releases its capacity once little of it is used.
fn refill_buffer(
    mut buffer: Vec<u8>,
    fill: impl FnOnce(Vec<u8>) -> anyhow::Result<Vec<u8>>,
) -> anyhow::Result<Vec<u8>> {
    buffer.clear();
    let mut bytes = fill(buffer)?;
    bytes.shrink_to(16 * bytes.len());
    Ok(bytes)
}
