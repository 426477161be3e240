//! The interface of a source.

use std::path::{Path, PathBuf};

use super::context::{ConnectorContext, Continuity};
use super::source_queue::SourceQueue;
use crate::checkpoint::OperatorIdentity;

/// Properties of a source that follow from its settings.
#[derive(Clone, Copy, Debug, Default)]
pub struct SourceProperties {
    /// It can read again from a source offset, and uses [`SourceQueue::push`]. Other sources use
    /// [`SourceQueue::log_and_push`], which writes each batch to the write-ahead log.
    pub is_replayable: bool,
    /// Its messages carry keys and timestamps.
    pub has_envelopes: bool,
    /// Its records are plain text or bytes, with no fields to take a key or a time from.
    pub is_opaque: bool,
    /// It starts with a backlog, and calls [`SourceQueue::mark_caught_up`] or finishes when that is read. A control
    /// stream's backlog is read before any other input.
    pub has_backlog: bool,
    /// It tells senders that their records are durable, so the job always has checkpoints.
    pub acknowledges_records: bool,
    /// Its offset omits input that has been read and deleted, which [`Source::check_history`] then cannot detect.
    pub prunes_offsets: bool,
}

/// Whether a run from scratch would read again all the input that a checkpoint has read.
#[derive(Debug, PartialEq)]
pub enum InputHistory {
    Complete {
        has_new_input: bool,
    },
    /// With the reason: "in.jsonl is gone".
    Incomplete(String),
}

impl InputHistory {
    pub fn into_incomplete_reason(self) -> Option<String> {
        if let Self::Incomplete(reason) = self { Some(reason) } else { None }
    }
}

/// Decides whether other sources wait for a source that has nothing queued.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Boundedness {
    /// All its input exists and it will end, so it is waited for.
    Bounded,
    /// It is waited for only while it has a backlog.
    Unbounded,
    /// It cannot tell a backlog from an idle writer, so only the reader of its controls waits for it.
    Pipe,
}

pub trait Source: Send + Sync {
    /// Called for each batch, so it does no IO.
    fn get_properties(&self) -> SourceProperties;

    /// Whether its rows may have a type that is known only when they are read, as a Parquet file's is.
    fn may_emit_typed_rows(&self) -> bool {
        false
    }

    /// Called once, when the job starts. It may depend on the file system or the clock.
    fn get_boundedness(&self) -> Boundedness {
        Boundedness::Unbounded
    }

    /// Identifies what it reads, with no secret. A checkpoint applies only if this is unchanged.
    fn identity(&self) -> OperatorIdentity;

    /// Whether it would read the file at `path`, so that no job reads its own output.
    fn reads_path(&self, _path: &Path) -> bool {
        false
    }

    /// The local files that it would read now. `None` unless it is bounded and reads only local files.
    fn list_finite_files(&self) -> Option<Vec<PathBuf>> {
        None
    }

    /// Checks, with no side effects, that the input exists and continues from `source_offset`.
    fn check_continuity(
        &self,
        _source_offset: Option<&[u8]>,
        _context: &ConnectorContext,
    ) -> anyhow::Result<Continuity> {
        Ok(Continuity::Continues)
    }

    /// Returns the offset of a run with no checkpoint, for a source whose start depends on the current time. It is
    /// saved before anything is read.
    fn create_initial_offset(&self, _context: &ConnectorContext) -> anyhow::Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// Where reading from `initial_offset` begins now, for an input whose oldest records expire.
    fn resolve_start_position(
        &self,
        _initial_offset: &[u8],
        _context: &ConnectorContext,
    ) -> anyhow::Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// Checks the input from `start_position` up to `source_offset`. Output is replaced without `--fresh` only if
    /// that input is complete.
    fn check_history(
        &self,
        _start_position: Option<&[u8]>,
        _source_offset: Option<&[u8]>,
        _context: &ConnectorContext,
    ) -> anyhow::Result<InputHistory> {
        Ok(InputHistory::Incomplete(format!("{} cannot be read again", self.identity())))
    }

    /// Describes input between a savepoint's offset and that of the latest checkpoint that it cannot read again.
    /// It is called only for a replayable source.
    fn find_lost_input(
        &self,
        _savepoint_offset: Option<&[u8]>,
        _latest_offset: Option<&[u8]>,
        _context: &ConnectorContext,
    ) -> anyhow::Result<Option<String>> {
        Ok(None)
    }

    /// Whether it has read, at `source_offset`, all the input before `target_offset` that still exists. A replayable
    /// source that can go back to a savepoint must implement it.
    fn has_reached_offset(
        &self,
        _source_offset: Option<&[u8]>,
        _target_offset: &[u8],
        _context: &ConnectorContext,
    ) -> anyhow::Result<bool> {
        Ok(true)
    }

    /// Converts an offset that was saved while the `path` in its identity was `old_path`.
    fn relocate_offset(&self, _old_path: &Path, source_offset: &[u8]) -> anyhow::Result<Vec<u8>> {
        Ok(source_offset.to_vec())
    }

    /// Starts to read from `source_offset`, on a thread ([`SourceQueue::spawn_reader`]) or a task of its own.
    fn start(
        &self,
        source_offset: Option<&[u8]>,
        source_queue: SourceQueue,
        context: &ConnectorContext,
    ) -> anyhow::Result<()>;

    /// Called when a checkpoint with `source_offset` is durable. It must not block.
    fn notify_checkpoint_complete(&self, _source_offset: &[u8]) {}
}
