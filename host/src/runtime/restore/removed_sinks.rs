//! Remembers the sinks that an update removes, so that one that returns continues its output and its batch numbers.
//!
//! A return to a savepoint leaves their output as it is. They then have rows from input that the job reads again, so
//! they cannot return until it has done that.

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};

use super::new_run::MAX_RETIRED_SINKS;
use super::plan::SinkAheadOfInput;
use crate::checkpoint::{
    CheckpointManifest, OperatorRole, OperatorSnapshot, Progress, RetiredSink, StoredIdentity, part,
};
use crate::connectors::api::context::ConnectorContext;
use crate::connectors::api::sink::Sink;
use crate::connectors::api::write_ahead_log::WriteAheadLog;
use crate::record::pack;
use crate::runtime::compiled_job::CompiledJob;

/// An entry of [`part::DELIVERED_OFFSETS`]. Stored in postcard.
#[derive(Serialize, Deserialize)]
struct DeliveredOffset {
    source_name: String,
    identity: StoredIdentity,
    source_offset: Vec<u8>,
}

/// Returns the sinks of `manifest` that `compiled_job` lacks, and that have delivered all their rows.
pub(super) fn list_removed_sinks(
    compiled_job: &CompiledJob,
    manifest: &CheckpointManifest,
) -> Vec<(String, RetiredSink)> {
    let removed_sinks = manifest.nodes.iter().filter(|(name, node)| {
        matches!(node.role, OperatorRole::FileSink | OperatorRole::OtherSink)
            && node.retained_count == 0
            && compiled_job.plan.find_node(name).is_none()
    });
    let retire = |(name, node): (&String, &OperatorSnapshot)| {
        let mut snapshot = node.clone();
        snapshot.set_part(part::REMOVAL, pack(&(&manifest.run_id, name)));
        (name.clone(), RetiredSink { snapshot, has_ended_cleanly: manifest.progress != Progress::Running })
    };
    removed_sinks.map(retire).collect()
}

/// Moves `sinks` to the retired sinks of `manifest`, in place of any older record of their outputs.
pub(super) fn retire_sinks(sinks: Vec<(String, RetiredSink)>, manifest: &mut CheckpointManifest) {
    for (name, sink) in sinks {
        manifest.nodes.retain(|node_name, node| *node_name != name || node.identity != sink.snapshot.identity);
        manifest.retired_sinks.retain(|older| {
            older.snapshot.identity != sink.snapshot.identity
                || (older.snapshot.role != OperatorRole::FileSink
                    && older.snapshot.get_part(part::REMOVAL) != sink.snapshot.get_part(part::REMOVAL))
        });
        manifest.retired_sinks.insert(0, sink);
    }
    manifest.retired_sinks.truncate(MAX_RETIRED_SINKS);
}

/// Moves the sinks of `latest` that `compiled_job` lacks to the retired sinks of `savepoint`, which replaces `latest`.
pub(super) fn carry_over_removed_sinks(
    compiled_job: &CompiledJob,
    latest: &CheckpointManifest,
    savepoint: &mut CheckpointManifest,
) {
    let get_offset = |(name, node): (&String, &OperatorSnapshot)| {
        let source_offset = node.get_part(part::SOURCE_OFFSET)?.to_vec();
        Some(DeliveredOffset { source_name: name.clone(), identity: node.identity.clone().into(), source_offset })
    };
    let offsets = pack(&latest.nodes.iter().filter_map(get_offset).collect::<Vec<_>>());
    let removed_since_savepoint =
        latest.retired_sinks.iter().rev().filter(|sink| !savepoint.retired_sinks.contains(sink));
    let mut sinks: Vec<_> =
        removed_since_savepoint.filter_map(|sink| Some((read_removal(&sink.snapshot)?.1, sink.clone()))).collect();
    sinks.extend(list_removed_sinks(compiled_job, latest));
    for (_, sink) in &mut sinks {
        sink.snapshot.parts.entry(part::DELIVERED_OFFSETS.to_owned()).or_insert_with(|| offsets.clone());
    }
    retire_sinks(sinks, savepoint);
}

/// Returns the run id and the name that a retired sink had when an update removed it.
fn read_removal(sink: &OperatorSnapshot) -> Option<(String, String)> {
    sink.decode_part(part::REMOVAL).ok().flatten()
}

/// Moves each retired sink of this run that `compiled_job` adds again back to the nodes of `manifest`, if `is_usable`.
pub(super) fn reinstate_sinks(
    compiled_job: &CompiledJob,
    manifest: &mut CheckpointManifest,
    is_usable: impl Fn(&dyn Sink, &RetiredSink) -> anyhow::Result<bool>,
) -> anyhow::Result<()> {
    for (&id, sink) in &compiled_job.sinks {
        let name = &compiled_job.plan.nodes[id].name;
        let is_same_sink = |RetiredSink { snapshot, .. }: &RetiredSink| {
            // Services know a writer by its node's name.
            read_removal(snapshot).is_some_and(|(run_id, old_name)| {
                run_id == manifest.run_id && (old_name == *name || snapshot.role == OperatorRole::FileSink)
            }) && snapshot.identity == sink.identity()
        };
        if !manifest.nodes.contains_key(name)
            && let Some(index) = manifest.retired_sinks.iter().position(is_same_sink)
            && is_usable(&**sink, &manifest.retired_sinks[index])?
        {
            let mut snapshot = manifest.retired_sinks.remove(index).snapshot;
            snapshot.parts.remove(part::REMOVAL);
            manifest.nodes.insert(name.clone(), snapshot);
        }
    }
    Ok(())
}

/// Rejects a reinstated sink that would get rows again. Returns whether any was removed before a return to a savepoint.
pub(super) fn check_delivered_offsets(
    compiled_job: &CompiledJob,
    manifest: &mut CheckpointManifest,
    context: &ConnectorContext,
) -> anyhow::Result<bool> {
    let mut has_checked_sink = false;
    for (&id, sink) in &compiled_job.sinks {
        let name = &compiled_job.plan.nodes[id].name;
        let Some(node) = manifest.nodes.get_mut(name) else { continue };
        let Some(offsets) = node.decode_part::<Vec<DeliveredOffset>>(part::DELIVERED_OFFSETS)? else { continue };
        node.parts.remove(part::DELIVERED_OFFSETS);
        if sink.is_transient() {
            continue;
        }
        has_checked_sink = true;
        for offset in &offsets {
            let Some(source_name) = find_lagging_source(compiled_job, manifest, offset, context)? else { continue };
            let remedy = match sink.file() {
                Some(_) => "give the sink another `path`",
                None => "give the sink another name, which sends those rows again",
            };
            bail!(SinkAheadOfInput { sink_name: name.clone(), source_name, remedy });
        }
    }
    Ok(has_checked_sink)
}

/// Returns the current name of the source of `target`, if it resumes from an earlier offset.
fn find_lagging_source(
    compiled_job: &CompiledJob,
    manifest: &CheckpointManifest,
    target: &DeliveredOffset,
    context: &ConnectorContext,
) -> anyhow::Result<Option<String>> {
    let identity = target.identity.clone().into();
    let sources = compiled_job.sources.iter().filter(|(_, source)| source.identity() == identity);
    let named_sources = sources.map(|(&id, source)| (&compiled_job.plan.nodes[id].name, source));
    // A renamed source still reads the same input.
    let Some((name, source)) = named_sources.max_by_key(|(name, _)| **name == target.source_name) else {
        return Ok(None);
    };
    // A source that the job adds starts over, so the job cannot catch up without it.
    let Some(saved) = manifest.nodes.get(name) else { return Ok(None) };
    let source_offset = saved.get_part(part::SOURCE_OFFSET);
    let has_reached = match source.get_properties().is_replayable {
        true => source.has_reached_offset(source_offset, &target.source_offset, context),
        false => WriteAheadLog::has_reached_offset(source_offset, &target.source_offset),
    };
    Ok((!has_reached.with_context(|| name.clone())?).then(|| name.clone()))
}
