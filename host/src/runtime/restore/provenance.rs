//! Tracks which input produced a job's output, so that output is replaced only if it can be produced again.

use std::collections::BTreeMap;

use anyhow::Context;

use crate::checkpoint::{CheckpointManifest, OperatorIdentity, OperatorRole, OperatorSnapshot, StoredIdentity, part};
use crate::connectors::api::context::ConnectorContext;
use crate::connectors::api::source::InputHistory;
use crate::record::pack;
use crate::runtime::compiled_job::CompiledJob;

/// Every checkpoint repeats the provenance of retired sinks. Output with a larger one is never replaced.
const MAX_PROVENANCE_BYTES: usize = 16 << 10;

/// The input of one run. Stored in postcard.
#[derive(serde::Serialize, serde::Deserialize)]
pub(super) struct Provenance {
    /// The sources that have read anything, by name.
    sources: BTreeMap<String, SourceProvenance>,
    untracked_input: Option<String>,
}

#[derive(serde::Serialize, serde::Deserialize)]
struct SourceProvenance {
    identity: StoredIdentity,
    start_position: Option<Vec<u8>>,
    source_offset: Vec<u8>,
}

impl SourceProvenance {
    /// Returns `None` unless `node` is a source that has an offset.
    fn from_snapshot(node: &OperatorSnapshot) -> Option<Self> {
        let source_offset = node.get_part(part::SOURCE_OFFSET).filter(|_| node.role == OperatorRole::Source)?.to_vec();
        let start_position = node.get_part(part::START_POSITION).map(<[u8]>::to_vec);
        Some(Self { identity: node.identity.clone().into(), start_position, source_offset })
    }

    fn get_identity(&self) -> OperatorIdentity {
        self.identity.clone().into()
    }
}

impl Provenance {
    pub fn from_manifest(manifest: &CheckpointManifest) -> Self {
        let sources = manifest
            .nodes
            .iter()
            .filter_map(|(name, node)| Some((name.clone(), SourceProvenance::from_snapshot(node)?)));
        let recorded_reason = manifest.nodes.values().find_map(|node| node.get_part(part::UNTRACKED_INPUT));
        let untracked_input = match recorded_reason {
            Some(reason) => Some(String::from_utf8_lossy(reason).into_owned()),
            None => (!manifest.replay_counts.is_empty()).then(|| "`eddy replay` has added records".to_owned()),
        };
        Self { sources: sources.collect(), untracked_input }
    }

    pub fn from_retired_sink(sink: &OperatorSnapshot) -> anyhow::Result<Self> {
        let untracked_input = Some("an earlier run wrote it from unknown input".to_owned());
        Ok(sink.decode_part(part::PROVENANCE)?.unwrap_or(Self { sources: BTreeMap::new(), untracked_input }))
    }

    pub fn save_in_retired_sink(&self, sink: &mut OperatorSnapshot) {
        let bytes = pack(self);
        if bytes.len() <= MAX_PROVENANCE_BYTES {
            sink.set_part(part::PROVENANCE, bytes);
        }
    }

    /// Whether `compiled_job`, started from scratch, would read all of this input again.
    pub fn check_history(
        &self,
        compiled_job: &CompiledJob,
        context: &ConnectorContext,
    ) -> anyhow::Result<InputHistory> {
        if let Some(reason) = &self.untracked_input {
            return Ok(InputHistory::Incomplete(reason.clone()));
        }
        let mut has_any_new_input = false;
        for (name, saved) in &self.sources {
            // A renamed source still reads the same input.
            let candidates =
                compiled_job.sources.iter().filter(|(_, source)| source.identity() == saved.get_identity());
            let Some((_, source)) = candidates.max_by_key(|(id, _)| compiled_job.plan.nodes[**id].name == *name) else {
                return Ok(InputHistory::Incomplete(format!("the job no longer reads {}", saved.get_identity())));
            };
            let history = source.check_history(saved.start_position.as_deref(), Some(&saved.source_offset), context);
            match history.with_context(|| name.clone())? {
                InputHistory::Complete { has_new_input } => has_any_new_input |= has_new_input,
                incomplete => return Ok(incomplete),
            }
        }
        // A source that was empty until now has no source offset.
        for (&id, source) in &compiled_job.sources {
            if !has_any_new_input && !self.sources.contains_key(&compiled_job.plan.nodes[id].name) {
                let history = source.check_history(None, None, context)?;
                has_any_new_input = history == InputHistory::Complete { has_new_input: true };
            }
        }
        Ok(InputHistory::Complete { has_new_input: has_any_new_input })
    }

    /// Whether `compiled_job`, started from scratch, may read any of this input again.
    pub fn overlaps(&self, compiled_job: &CompiledJob) -> bool {
        let mut replayable_sources =
            compiled_job.sources.values().filter(|source| source.get_properties().is_replayable);
        replayable_sources.any(|source| self.sources.values().any(|saved| saved.get_identity() == source.identity()))
    }
}

/// Records in `manifest` that the output has, or will have, rows from input that no source offset accounts for.
pub(super) fn record_untracked_input(manifest: &mut CheckpointManifest, reason: &str) {
    let file_sinks = manifest.nodes.values_mut().filter(|node| node.role == OperatorRole::FileSink);
    file_sinks.for_each(|sink| sink.set_part(part::UNTRACKED_INPUT, reason.into()));
}

/// Records in `manifest` that a source of `compiled_job` may read input that its offset later omits.
pub(super) fn record_pruned_input(compiled_job: &CompiledJob, manifest: &mut CheckpointManifest) {
    if let Some(source) = compiled_job.sources.values().find(|source| source.get_properties().prunes_offsets) {
        record_untracked_input(manifest, &format!("{} was followed, and may have been rotated", source.identity()));
    }
}
