//! The input and the result of restore planning.

use std::collections::BTreeMap;

use super::state_conversion::{create_state_upgrade, find_pending_conversion};
use super::state_migration::check_untyped_state;
use crate::checkpoint::{CheckpointManifest, CheckpointStorage, OperatorSnapshot, Progress};
use crate::formats::Format;
use crate::index::NodeId;
use crate::runtime::compiled_job::CompiledJob;
use crate::state::backend::StateUpgrade;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum RestoreMode {
    /// Follow the rules for running a job again.
    #[default]
    Run,
    /// Discard the checkpoint.
    Fresh,
    /// Resume from the checkpoint, even if the job has finished or has new sources and sinks.
    Continue,
}

/// The job cannot resume from its checkpoint.
#[derive(Debug, thiserror::Error)]
#[error("{cause}. Nothing was touched. {remedy}")]
pub struct RestoreConflict {
    pub cause: String,
    /// For a job whose file the user can edit.
    pub remedy: String,
    /// Each node whose state would be lost, with the field if only that would be. Empty if a connector has changed.
    pub lost_states: Vec<(String, Option<String>)>,
}

/// A sink that returns to the job has rows from input that the job has yet to read again.
#[derive(Debug, thiserror::Error)]
#[error(
    "`{sink_name}` would get rows a second time: the job has gone back to a savepoint, and `{source_name}` has not yet \
     reached the offset at which the sink was removed. Nothing was touched. Let the job catch up first, or {remedy}"
)]
pub struct SinkAheadOfInput {
    pub(super) sink_name: String,
    pub(super) source_name: String,
    pub(super) remedy: &'static str,
}

pub struct RestorePlan {
    /// The initial manifest of this run. A resumed node has its saved parts.
    pub manifest: CheckpointManifest,
    /// The snapshots of the resumed nodes, with their saved types.
    pub resumed: BTreeMap<String, OperatorSnapshot>,
    /// Some saved keys are converted or discarded, so the first checkpoint must rewrite all.
    pub rewrites_state: bool,
    /// A sink returns that may have the results of records that a running version still buffers, so that must drain.
    pub needs_drain: bool,
    /// The progress of the previous run, if this one resumes it.
    pub previous_progress: Option<Progress>,
    /// Messages for the user.
    pub notices: Vec<String>,
}

impl RestorePlan {
    /// Checks the saved values in `storage` that their saved type does not describe.
    pub fn check_saved_values(
        &self,
        compiled_job: &CompiledJob,
        storage: &dyn CheckpointStorage,
    ) -> anyhow::Result<()> {
        check_untyped_state(&self.resumed, &self.manifest, compiled_job, storage)
    }

    /// Returns the conversion of the saved values of step `id`, which resumes with the type `from`, if they need one.
    pub fn create_state_upgrade<'a>(
        &self,
        compiled_job: &'a CompiledJob,
        id: NodeId,
        from: &Format,
        to: &Format,
    ) -> anyhow::Result<Option<Box<StateUpgrade<'a>>>> {
        let conversion = find_pending_conversion(compiled_job, id, &self.resumed[&compiled_job.plan.nodes[id].name])?;
        Ok(create_state_upgrade(compiled_job, from, to, conversion))
    }
}
