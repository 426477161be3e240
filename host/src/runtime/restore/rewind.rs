//! Plans a run that goes back to a savepoint.
//!
//! The sources return to the savepoint's offsets. A file sink is truncated, and any other sink writes the later rows
//! again under a new writer id. Rows are removed only if the input that produced them can be read again.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::connector_changes::list_connector_changes;
use super::new_run::generate_run_id;
use super::node_renaming::rename_nodes;
use super::node_snapshot::{create_empty_snapshot, get_previous_output, resolve_v1_identities};
use super::plan::{RestoreMode, RestorePlan};
use super::provenance::record_pruned_input;
use super::removed_sinks::{carry_over_removed_sinks, reinstate_sinks};
use super::resume::plan_resume;
use crate::checkpoint::{
    CheckpointManifest, CheckpointStorage, OperatorRole, OperatorSnapshot, Progress, StorageRoot, part,
};
use crate::connectors::api::context::ConnectorContext;
use crate::connectors::api::sink::{Rewind, RewoundOutput};
use crate::index::NodeId;
use crate::operators::sink::renew_pending_writes;
use crate::record::{Micros, pack};
use crate::runtime::compiled_job::CompiledJob;
use crate::runtime::process_context::{ProcessContext, RunOptions};
use crate::runtime::savepoint::{Savepoint, SavepointStore, open_log};

/// One restore in the history of a sink's output. Stored in postcard.
#[derive(PartialEq, Serialize, Deserialize)]
struct Fork {
    /// The checkpoint number of the savepoint.
    number: u64,
    random_id: u64,
}

pub(in crate::runtime) struct SavepointRestore {
    savepoint: Savepoint,
    state_root: StorageRoot,
}

impl SavepointRestore {
    /// `None` unless `options` name a savepoint.
    pub fn load(options: &RunOptions, process_context: &ProcessContext) -> Result<Option<Self>> {
        let Some(reference) = &options.savepoint else { return Ok(None) };
        let state_directory =
            options.state_dir.as_deref().context("the job has no checkpoints; give it a `[checkpoint]` table")?;
        let store = SavepointStore::new(StorageRoot::new(state_directory, &process_context.disk, &process_context.io)?);
        Ok(Some(Self { savepoint: Savepoint::load(reference, &store, process_context)?, state_root: store.state_root }))
    }

    /// The storage of the segments that the plan's manifest references.
    pub fn get_storage(&self) -> &dyn CheckpointStorage {
        &*self.savepoint.storage
    }

    /// Modifies nothing.
    pub fn plan(&self, compiled_job: &CompiledJob, context: &ConnectorContext, now: Micros) -> Result<RestorePlan> {
        let storage = self.state_root.open_storage();
        if storage.is_shared() {
            compiled_job.check_remote_checkpoints()?;
        }
        // A savepoint is also the way to recover from a corrupt checkpoint.
        let mut latest = CheckpointManifest::load(&*storage).ok().flatten();
        latest.take_if(|latest| latest.progress == Progress::Unstarted);
        let mut manifest = self.savepoint.manifest.clone();
        let mut notices = vec![format!("going back to the savepoint `{}`", self.savepoint.reference)];
        let plan_rewind = || {
            adapt_to_job(&mut manifest, compiled_job)?;
            latest.iter_mut().try_for_each(|latest| adapt_to_job(latest, compiled_job))?;
            let context = &ConnectorContext { run_id: manifest.run_id.clone(), ..context.clone() };
            let mut rewinder = Rewinder { compiled_job, manifest, latest, context, removals: Vec::new() };
            for &id in compiled_job.sinks.keys() {
                let name = &compiled_job.plan.nodes[id].name;
                let notice = rewinder.rewind_sink(id, now).with_context(|| name.clone())?;
                notices.extend(notice.map(|notice| format!("`{name}`: {notice}")));
            }
            if let Some(reason) = rewinder.find_lost_input(self)? {
                rewinder.check_nothing_is_removed(&reason)?;
                notices.push(format!("some input after the savepoint may not be read again, since {reason}"));
            }
            let mut manifest = rewinder.manifest;
            // The output of a sink that the job no longer has stays as the latest checkpoint left it.
            if let Some(latest) = rewinder.latest.filter(|latest| latest.run_id == manifest.run_id) {
                carry_over_removed_sinks(compiled_job, &latest, &mut manifest);
            }
            // Later rows in an output are now expected.
            let saved_progress = std::mem::replace(&mut manifest.progress, Progress::Running);
            let changes = list_connector_changes(compiled_job, &manifest, RestoreMode::Continue, context)?;
            ensure!(changes.is_empty(), "since then {}. Nothing was touched", changes.join(", and "));
            let mut restore_plan = plan_resume(compiled_job, manifest, context)?;
            record_pruned_input(compiled_job, &mut restore_plan.manifest);
            notices.append(&mut restore_plan.notices);
            Ok(RestorePlan { previous_progress: Some(saved_progress), notices, ..restore_plan })
        };
        plan_rewind().with_context(|| format!("cannot go back to the savepoint `{}`", self.savepoint.reference))
    }

    /// Adds the log files that the state directory lacks. The current checkpoint stays valid.
    pub fn install_logs(&self, restore_plan: &RestorePlan) -> Result<()> {
        self.savepoint.install_logs(&self.state_root, &restore_plan.manifest.run_id)
    }

    /// See [`Savepoint::install_segments`].
    pub fn install_segments(&self, manifest: &mut CheckpointManifest, storage: &dyn CheckpointStorage) -> Result<()> {
        self.savepoint.install_segments(manifest, &self.state_root, storage)
    }
}

/// Gives the nodes of `manifest` the names and the file paths that they have in `compiled_job`.
fn adapt_to_job(manifest: &mut CheckpointManifest, compiled_job: &CompiledJob) -> Result<()> {
    resolve_v1_identities(compiled_job, manifest);
    rename_nodes(compiled_job, manifest)?;
    reinstate_sinks(compiled_job, manifest, |_, _| Ok(true))?;
    for &id in compiled_job.sources.keys().chain(compiled_job.sinks.keys()) {
        let identity = create_empty_snapshot(compiled_job, id).identity;
        let Some(saved) = manifest.nodes.get_mut(&compiled_job.plan.nodes[id].name) else { continue };
        let Some(old_path) = saved.identity.find_moved_path(&identity) else { continue };
        if let Some((source, offset)) = compiled_job.sources.get(&id).zip(saved.get_part(part::SOURCE_OFFSET)) {
            saved.set_part(part::SOURCE_OFFSET, source.relocate_offset(old_path, offset)?);
        }
        saved.identity = identity;
    }
    Ok(())
}

struct Rewinder<'a> {
    compiled_job: &'a CompiledJob,
    /// The savepoint's, as it becomes that of the new run.
    manifest: CheckpointManifest,
    /// The checkpoint that the savepoint replaces.
    latest: Option<CheckpointManifest>,
    context: &'a ConnectorContext,
    /// The nodes that lose rows, which the input must produce again.
    removals: Vec<String>,
}

/// Returns the snapshot of node `id` in `manifest`, unless it is of another input or output.
fn find_node<'a>(
    manifest: &'a CheckpointManifest,
    compiled_job: &CompiledJob,
    id: NodeId,
) -> Option<&'a OperatorSnapshot> {
    let node = manifest.nodes.get(&compiled_job.plan.nodes[id].name)?;
    (node.identity == create_empty_snapshot(compiled_job, id).identity).then_some(node)
}

fn read_forks(sink: &OperatorSnapshot) -> Result<Vec<Fork>> {
    Ok(sink.decode_part(part::FORKS)?.unwrap_or_default())
}

impl Rewinder<'_> {
    /// Replaces the sink's committable, and returns a description of the effect.
    fn rewind_sink(&mut self, id: NodeId, now: Micros) -> Result<Option<String>> {
        let Self { compiled_job, context, .. } = *self;
        let (sink, name) = (&compiled_job.sinks[&id], &compiled_job.plan.nodes[id].name);
        let latest = self.latest.as_ref().and_then(|latest| Some((latest, find_node(latest, compiled_job, id)?)));
        let latest_output =
            latest.and_then(|(latest, node)| get_previous_output(node, latest.progress != Progress::Running));
        let (mut node, output) = match find_node(&self.manifest, compiled_job, id) {
            Some(saved) => {
                let (mut node, mut forks) = (saved.clone(), read_forks(saved)?);
                let is_ancestor = match latest.filter(|(latest, _)| latest.run_id == self.manifest.run_id) {
                    Some((latest, latest_node)) => {
                        read_forks(latest_node)?.strip_prefix(&forks[..]).is_some_and(|later_forks| {
                            self.manifest.number <= later_forks.first().map_or(latest.number, |fork| fork.number)
                        })
                    }
                    None => false,
                };
                forks.push(Fork { number: self.manifest.number, random_id: getrandom::u64()? });
                node.set_part(part::FORKS, pack(&forks));
                renew_pending_writes(&mut node, now)?;
                let committable = saved.get_part(part::COMMITTABLE).unwrap_or_default();
                (node, sink.rewind(Rewind { committable, latest: latest_output, is_ancestor }, context)?)
            }
            // It was added after the savepoint, so all its rows come again.
            None if latest.is_some() && !self.manifest.nodes.contains_key(name) => {
                let node = create_empty_snapshot(compiled_job, id);
                let mut committable = sink.create_initial_committable(latest_output, context)?;
                if node.role == OperatorRole::FileSink {
                    let rewind = Rewind { committable: &committable, latest: latest_output, is_ancestor: true };
                    committable = sink.rewind(rewind, context)?.committable;
                }
                let output = RewoundOutput {
                    committable,
                    removes_rows: sink.has_output(context)?,
                    notice: Some("it is newer than the savepoint, so it starts over".to_owned()),
                };
                (node, output)
            }
            None => return Ok(None),
        };
        let drops_pending_rows = latest.is_some_and(|(_, latest_node)| latest_node.retained_count > 0);
        self.removals.extend((output.removes_rows || drops_pending_rows).then(|| format!("`{name}`")));
        node.set_part(part::COMMITTABLE, output.committable);
        self.manifest.nodes.insert(name.clone(), node);
        Ok(output.notice)
    }

    /// Describes input that was read after the savepoint, and that cannot be read again.
    fn find_lost_input(&mut self, restore: &SavepointRestore) -> Result<Option<String>> {
        let Self { compiled_job, context, .. } = *self;
        let (mut reasons, mut has_unusable_log) = (Vec::new(), false);
        for (&id, source) in &compiled_job.sources {
            let name = &compiled_job.plan.nodes[id].name;
            let [saved_offset, latest_offset] = [Some(&self.manifest), self.latest.as_ref()]
                .map(|manifest| find_node(manifest?, compiled_job, id)?.get_part(part::SOURCE_OFFSET));
            if source.get_properties().is_replayable {
                let reason = source.find_lost_input(saved_offset, latest_offset, context);
                reasons.extend(reason.with_context(|| name.clone())?);
                continue;
            }
            let run_id = &self.manifest.run_id;
            let [log, savepoint_log] =
                [&restore.state_root, &restore.savepoint.root].map(|root| open_log(root, run_id, name));
            let (log, savepoint_log) = log.zip(savepoint_log).context("a bucket holds no input log")?;
            let is_same_run = self.latest.as_ref().map(|latest| latest.run_id == *run_id);
            let is_complete = match log.has_files()? {
                true if log.is_continuation_of(&savepoint_log)? => is_same_run != Some(false),
                true => {
                    has_unusable_log |= savepoint_log.has_files()?;
                    false
                }
                false => is_same_run == Some(true),
            };
            reasons.extend((!is_complete).then(|| format!("the state directory lacks the later log of `{name}`")));
        }
        // Logs are named by run, so a new run id separates the savepoint's files from those in the state directory.
        if has_unusable_log {
            self.manifest.run_id = generate_run_id()?;
        }
        let Some(latest) = &self.latest else { return Ok(reasons.into_iter().next()) };
        for (name, node) in latest.nodes.iter().filter(|(_, node)| node.role == OperatorRole::Source) {
            let (saved, latest_offset) = (self.manifest.nodes.get(name), node.get_part(part::SOURCE_OFFSET));
            let is_removed = compiled_job.plan.find_node(name).is_none();
            if is_removed && latest_offset != saved.and_then(|saved| saved.get_part(part::SOURCE_OFFSET)) {
                reasons.push(format!("the job no longer reads {}", node.identity));
            }
            let is_log_dropped = is_removed || saved.is_none() || latest.run_id != self.manifest.run_id;
            if let Some(log) = open_log(&restore.state_root, &latest.run_id, name).filter(|_| is_log_dropped)
                && log.verify_backlog(latest_offset).is_ok_and(|record_count| record_count > 0)
            {
                reasons.push(format!("`{name}` has logged records that it has not processed"));
                self.removals.push(format!("`{name}`"));
            }
        }
        Ok(reasons.into_iter().next())
    }

    fn check_nothing_is_removed(&self, reason: &str) -> Result<()> {
        if self.removals.is_empty() {
            return Ok(());
        }
        bail!(
            "later rows of {} would be lost, since {reason}. Nothing was touched. Restore the input, or else stop the \
             job once its sinks have delivered all rows and move its output files",
            self.removals.join(" and ")
        )
    }
}
