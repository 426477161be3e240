//! The sink interface. All sinks share one buffer, one outbox and one commit protocol:
//!
//! 1. Workers encode rows. The buffer seals them into numbered [`WriteBatch`]es.
//! 2. Batches are sent in order, and retried until they are acknowledged. An acknowledgement may carry a
//!    *committable*: the writer's position, such as a file's length.
//! 3. A checkpoint holds the last committable and every batch after it. [`SinkWriter::pre_commit`] runs before it is
//!    written, and [`SinkWriter::commit`] after.
//! 4. A restart opens the writer at that committable, and resends those batches with the same numbers and rows.

pub mod delivery;
pub mod rejection;

use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::context::{ConnectorContext, Continuity};
use crate::checkpoint::OperatorIdentity;
use crate::config::Diagnostics;
use crate::expr::InputFields;
use crate::formats::{Format, Schema};
use crate::io::retry::{ConnectorError, Retry};
use crate::record::{Column, Micros, Row};

pub trait Sink: Send + Sync {
    /// Identifies what it writes, with no secret. A checkpoint applies only if this is unchanged.
    fn identity(&self) -> OperatorIdentity;

    fn protocol(&self) -> Protocol;

    /// Called once, after planning. It compiles the settings of the node at `node_path` that depend on its rows' type.
    fn bind_input(&self, _input: &SinkInput, _node_path: &str, _diagnostics: &mut Diagnostics) {}

    /// Why it cannot run in a cluster.
    fn find_cluster_obstacle(&self) -> Option<ClusterObstacle> {
        self.file().map(|_| ClusterObstacle::LOCAL_FILE)
    }

    /// Returns the sink of one partition of a cluster, if that differs from this one.
    fn create_partition_sink(&self, _partition_number: i32) -> Option<Arc<dyn Sink>> {
        None
    }

    /// The file that it writes, so that no job reads its own output or writes one file twice.
    fn file(&self) -> Option<&Path> {
        None
    }

    /// Whether it can roll back its output. A job with only such sinks starts over by itself when it changes.
    fn can_roll_back(&self) -> bool {
        false
    }

    /// For a sink that can roll back: whether its output exists and is not empty.
    fn has_output(&self, _context: &ConnectorContext) -> anyhow::Result<bool> {
        Ok(false)
    }

    /// For a sink that can roll back: whether it appends to output that it does not own.
    fn appends(&self) -> bool {
        false
    }

    /// Whether it stores nothing. A job with only such sinks is a filter, with no checkpoints by default.
    fn is_transient(&self) -> bool {
        false
    }

    /// Checks, before any write, that the output matches the previous committable.
    fn check_continuity(&self, _previous: PreviousOutput, _context: &ConnectorContext) -> anyhow::Result<Continuity> {
        Ok(Continuity::Continues)
    }

    /// The committable of a new run, which is saved before the sink opens. It fails on conflicting output. `previous`
    /// is the output of the run that this one replaces.
    fn create_initial_committable(
        &self,
        _previous: Option<PreviousOutput>,
        _context: &ConnectorContext,
    ) -> anyhow::Result<Vec<u8>> {
        Ok(Vec::new())
    }

    /// Plans its return to a savepoint, with no side effects. By default it gets a new writer id, so that the service
    /// does not skip the rows that it receives again.
    fn rewind(&self, rewind: Rewind, context: &ConnectorContext) -> anyhow::Result<RewoundOutput> {
        let committable = match self.protocol().commit_mode {
            // Opening commits it, which a crash may have prevented. A later one covers the savepoint's rows too.
            CommitMode::TwoPhase => {
                rewind.latest.filter(|_| rewind.is_ancestor).map_or(rewind.committable, |it| it.committable).to_vec()
            }
            _ => self.create_initial_committable(None, context)?,
        };
        let notice = "it keeps any rows that it has received since the savepoint, and gets them again under new ids";
        Ok(RewoundOutput { committable, removes_rows: false, notice: Some(notice.to_owned()) })
    }

    /// Connects and restores the output to `committable`. It may block, and fails on wrong credentials or a missing
    /// table. `row_types` are the types of its typed inputs.
    fn open(
        &self,
        committable: &[u8],
        row_types: &[Arc<Schema>],
        context: &ConnectorContext,
    ) -> anyhow::Result<Arc<dyn SinkWriter>>;

    /// The table that rows of this type need, for `eddy check --tables`.
    fn generate_table_ddl(&self, _row_type: &Schema) -> Option<String> {
        None
    }
}

/// What the plan knows of the records that a sink receives.
pub struct SinkInput<'a> {
    /// An empty scope for expressions.
    pub fields: &'a InputFields,
    /// A source's rows may have a type that the plan does not know.
    pub may_be_typed: bool,
}

/// A validation error of a sink in a cluster.
pub struct ClusterObstacle {
    pub field: &'static str,
    pub problem: &'static str,
    pub fix: &'static str,
}

impl ClusterObstacle {
    pub const LOCAL_FILE: Self = Self {
        field: "path",
        problem: "a file cannot move with a partition",
        fix: "write to an s3://, gs:// or az:// URL, a topic or a database",
    };
}

/// Returns true once the run has failed or is overdue to stop, so that a blocking call should give up.
pub type Cancellation = Arc<dyn Fn() -> bool + Send + Sync>;

/// The state in which an earlier run left an output.
#[derive(Clone, Copy, Debug)]
pub struct PreviousOutput<'a> {
    pub committable: &'a [u8],
    /// The run wrote nothing after the committable, which it may have if it crashed.
    pub cleanly: bool,
}

/// A sink's return to a savepoint.
#[derive(Clone, Copy)]
pub struct Rewind<'a> {
    /// The savepoint's.
    pub committable: &'a [u8],
    /// The output in the checkpoint that the savepoint replaces, if there is one and it has this sink.
    pub latest: Option<PreviousOutput<'a>>,
    /// `latest` was reached by continuing from the savepoint.
    pub is_ancestor: bool,
}

pub struct RewoundOutput {
    /// The committable to open it with.
    pub committable: Vec<u8>,
    /// Opening deletes rows from the output.
    pub removes_rows: bool,
    /// The effect on the output, for the user.
    pub notice: Option<String>,
}

/// When a sink's batches are sent, and when their rows become visible, relative to checkpoints.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CommitMode {
    /// A batch is sent as soon as it is sealed. More than one send in flight gives up order.
    Immediate { max_in_flight: NonZeroUsize },
    /// A batch is sent only once a durable checkpoint holds it, so a resend after a crash is identical.
    WriteAhead { max_in_flight: NonZeroUsize },
    /// Like `WriteAhead` with one send in flight, but [`SinkWriter::prepare`] does most of the send's work while the
    /// checkpoint is written. The next checkpoint waits for the acknowledgement, so each batch is saved only once.
    PreparedWriteAhead,
    /// A batch is sent as soon as it is sealed, and [`SinkWriter::commit`] makes it visible. A commit consumes its
    /// committable, which an empty one replaces. The job ends only after that, so it leaves nothing to commit.
    TwoPhase,
}

impl CommitMode {
    /// Whether a batch is sent only after a checkpoint holds it.
    pub fn is_write_ahead(self) -> bool {
        matches!(self, Self::WriteAhead { .. } | Self::PreparedWriteAhead)
    }

    pub fn get_max_in_flight(self) -> usize {
        match self {
            Self::Immediate { max_in_flight } | Self::WriteAhead { max_in_flight } => max_in_flight.get(),
            Self::PreparedWriteAhead | Self::TwoPhase => 1,
        }
    }
}

/// How the outbox batches, sends and commits a sink's rows.
#[derive(Clone, Copy, Debug)]
pub struct Protocol {
    pub commit_mode: CommitMode,
    /// The service may reject single rows, so their records are retained until it acknowledges them. A checkpoint
    /// then holds only the records, and a restart encodes them again for the table's current schema.
    pub rejects_rows: bool,
    /// The job stops if more rows than this fail to encode before the first that succeeds.
    pub max_unencodable_rows: usize,
    /// The maximum number of batches in one send, which share a transaction or a pipeline.
    pub batches_per_send: usize,
    /// For output in parts. A batch with `ends_part` is sent this long after a part's first, and when the job ends or
    /// stops.
    pub part_age: Option<Duration>,
    /// The buffer's defaults.
    pub max_rows: usize,
    pub max_bytes: usize,
    pub max_wait: Duration,
    /// The service's limit for one write. It caps the job's `max_bytes`.
    pub byte_limit: usize,
    /// The size of a write without its rows. It counts towards `max_bytes`.
    pub envelope_bytes: usize,
    /// The sources wait while this many bytes are sealed and not yet acknowledged.
    pub backlog_bytes: usize,
    pub retry: Retry,
}

impl Protocol {
    /// Sends rows as soon as there are any, in order.
    pub fn immediate() -> Self {
        Self {
            commit_mode: CommitMode::Immediate { max_in_flight: NonZeroUsize::MIN },
            rejects_rows: false,
            max_unencodable_rows: usize::MAX,
            batches_per_send: 16,
            part_age: None,
            max_rows: usize::MAX,
            max_bytes: Column::MAX_BYTES,
            max_wait: Duration::ZERO,
            byte_limit: Column::MAX_BYTES,
            envelope_bytes: 0,
            backlog_bytes: 2 << 20,
            retry: Retry::default(),
        }
    }
}

/// Appends a row's encoding, or returns the cause of failure. `max_bytes` counts these bytes, with any separator.
pub type Encoder<'a> = Box<dyn FnMut(&Row, &mut Vec<u8>) -> Result<(), String> + 'a>;

#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct WriteBatch {
    /// Counts from 1 within a run, with no gaps.
    pub number: u64,
    pub rows: Column,
    pub ends_part: bool,
    /// When it was sealed. A resend has the same time.
    pub sealed_at: Micros,
}

impl WriteBatch {
    /// Returns the bytes of `rows` without copying them.
    pub fn share_rows(self: &Arc<Self>, rows: Range<usize>) -> Bytes {
        struct Shared(Arc<WriteBatch>, Range<usize>);

        impl AsRef<[u8]> for Shared {
            fn as_ref(&self) -> &[u8] {
                self.0.rows.span(self.1.clone())
            }
        }

        Bytes::from_owner(Shared(self.clone(), rows))
    }
}

#[derive(Debug, Default)]
pub struct WriteResult {
    pub committable: Option<Vec<u8>>,
    /// Rows that the service rejected, while it wrote the rest. A resend after a crash must report them again.
    pub rejected: Vec<Rejection>,
}

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Rejection {
    // The PostgreSQL sink stores this name as JSON in its progress table.
    #[serde(rename = "parcel")]
    pub write_batch: u64,
    pub row: usize,
    pub cause: String,
}

/// An open sink.
pub trait SinkWriter: Send + Sync {
    /// Called once after opening, with the highest batch number in the restored checkpoint, or 0. It fails if the
    /// service has committed a later batch, since the checkpoint is then an older copy, and new rows would reuse that
    /// number. It may return a committable that replaces the one that it was opened with.
    fn reconcile_checkpoint(&self, _last_batch_number: u64) -> anyhow::Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// Called once, before the first send.
    fn set_cancellation(&self, _is_cancelled: Cancellation) {}

    /// Whether it must see the job's first rows before it can encode any, as CSV does to choose its columns.
    fn needs_preview(&self) -> bool {
        false
    }

    /// Passes it the next row, while it [`needs_preview`](Self::needs_preview).
    fn preview(&self, _format: &Format, _value: &[u8]) {}

    /// Called on any worker, for each batch.
    fn encoder(&self, format: &Format) -> Encoder<'_>;

    /// Starts the next [`send`](Self::send), which has the same batches and reports any failure. No checkpoint holds
    /// them yet, so their rows must stay invisible. It may block.
    fn prepare(&self, _write_batches: &[Arc<WriteBatch>]) {}

    /// Discards the prepared batches at the end of a run. It may block briefly.
    fn abort_prepared(&self) {}

    /// Writes consecutive batches. After [`ConnectorError::Transient`] it is called again with the same ones. It is
    /// polled on the sink's own thread, inside the IO runtime, so it may block if only one send can be in flight.
    fn send<'a>(&'a self, write_batches: &'a [Arc<WriteBatch>]) -> BoxFuture<'a, Result<WriteResult, ConnectorError>>;

    /// For a writer whose state is too large to return from each send. It is called during a checkpoint's pause, and the
    /// checkpoint stores its result instead of the last committable. That state may include a send that is not yet
    /// acknowledged, so the writer must skip the batches that it gets again after a restart.
    fn take_snapshot(&self) -> anyhow::Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// Called when the checkpoint with its last snapshot is durable, before any commit of it. It must not block.
    fn notify_checkpoint_complete(&self) {}

    /// Makes all output up to `committable` durable. It may block.
    fn pre_commit(&self, _committable: &[u8]) -> anyhow::Result<()> {
        Ok(())
    }

    /// Makes all output up to `committable` visible, once a durable checkpoint holds it. It runs concurrently with
    /// sends, is retried like them, and must be idempotent. A crash may skip it, so `open` must commit too.
    fn commit<'a>(&'a self, _committable: &'a [u8]) -> BoxFuture<'a, Result<(), ConnectorError>> {
        Box::pin(async { Ok(()) })
    }
}
