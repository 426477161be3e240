//! An open staged sink. Its committables in the outbox only mark progress: checkpoints store its snapshots.

use std::sync::{Arc, Once};

use anyhow::{Result, anyhow, bail};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::codec::Codec;
use super::open_files::{FileLimits, OpenFiles};
use super::ownership::OutputClaim;
use super::parallel::map_in_parallel;
use super::publisher::{MAX_CONCURRENT_REQUESTS, Publisher};
use super::recovery::OutputDirectory;
use super::row_encoder::InputBinding;
use super::state::{SinkState, StartAction};
use crate::connectors::api::context::{ConnectorContext, Continuity};
use crate::connectors::api::sink::{Cancellation, Encoder, SinkWriter, WriteBatch, WriteResult};
use crate::connectors::file::sink::names::PartNames;
use crate::connectors::file::store::SharedCancellation;
use crate::formats::Format;
use crate::io::retry::ConnectorError;
use crate::panic::catch_panic;
use crate::record::pack;

/// With more unpublished files than this, writes wait for a commit that is in progress.
const MAX_UNPUBLISHED_FILES: usize = 64;

pub struct WriterSettings {
    pub names: PartNames,
    pub codec: Codec,
    pub limits: FileLimits,
    pub input: Arc<InputBinding>,
}

pub struct StagedWriter {
    shared: Arc<SharedState>,
    codec: Arc<Codec>,
    input: Arc<InputBinding>,
    cancellation: SharedCancellation,
    claim_release: Once,
}

struct SharedState {
    directory: Arc<OutputDirectory>,
    claim: OutputClaim,
    /// `None` after a failed write, whose state no checkpoint may store.
    open_files: Mutex<Option<OpenFiles>>,
    /// Held while segments are written, so that a checkpoint waits for those that a send is writing.
    segment_write_lock: Mutex<()>,
    publisher: Mutex<Publisher>,
    /// The last snapshot, until its checkpoint is complete; and then until it is committed.
    pending_snapshot: Mutex<Option<WriterSnapshot>>,
    durable_snapshot: Mutex<Option<WriterSnapshot>>,
}

struct WriterSnapshot {
    state: SinkState,
    segment_id_end: u64,
}

impl StagedWriter {
    pub fn open(settings: WriterSettings, mut state: SinkState, context: &ConnectorContext) -> Result<Self> {
        let WriterSettings { names, codec, limits, input } = settings;
        let (codec, cancellation, start_action) = (Arc::new(codec), SharedCancellation::default(), state.start_action);
        let directory = Arc::new(OutputDirectory::open(names.clone(), context, cancellation.clone())?);
        let check_listing = |listing: &_| match directory.check_listing(&state, listing)? {
            Continuity::Continues => Ok(()),
            Continuity::Changed(reason) => bail!(reason),
        };
        let claimed_directory = OutputDirectory::open(names, context, SharedCancellation::default())?;
        let (claim, listing) = OutputClaim::acquire(claimed_directory, state.owner_id, check_listing)?;
        let OutputDirectory { store, staging, .. } = &*directory;
        if let StartAction::DeleteParts { first_number, .. } = start_action {
            // A job that has just been fenced may have published more since `state` was created.
            state.closed_count = listing.published_count;
            let mut parts = directory.list_parts()?;
            parts.retain(|(number, _)| *number >= first_number);
            map_in_parallel(&parts, MAX_CONCURRENT_REQUESTS, |(_, name)| store.delete_file(name))?;
        }
        directory.check_segments(&state, &listing)?;
        let row_logs = state.row_logs.clone().into_iter();
        let row_logs = row_logs.map(|range| Ok(staging.read_ranges(&**store, &[range])?.swap_remove(0)));
        let mut open_files = OpenFiles::restore(state, row_logs, codec.clone(), limits)?;
        let first_segment_id = open_files.segments.segment_id;
        if start_action == StartAction::CloseFiles {
            open_files.close_all_files()?;
            open_files.segments.seal_segment();
        }
        let mut state = open_files.state.clone();
        let publisher =
            Publisher::new(directory.clone(), codec.clone(), cancellation.clone(), listing, first_segment_id);
        let shared = Arc::new(SharedState {
            directory,
            claim,
            open_files: Mutex::new(Some(open_files)),
            segment_write_lock: Mutex::new(()),
            publisher: Mutex::new(publisher),
            pending_snapshot: Mutex::default(),
            durable_snapshot: Mutex::default(),
        });
        shared.write_segments()?;
        shared.publish_files(&mut shared.publisher.lock(), &mut state, true)?;
        Ok(Self { shared, codec, input, cancellation, claim_release: Once::new() })
    }

    /// Lets other jobs use the path, unless a later run of this one has staged rows to publish.
    fn release_claim(&self) {
        self.claim_release.call_once(|| {
            if self.shared.open_files.lock().as_ref().is_some_and(OpenFiles::is_fully_published) {
                self.shared.claim.release();
            }
        });
    }

    async fn run_blocking(
        &self,
        task: impl FnOnce(&SharedState) -> Result<()> + Send + 'static,
    ) -> Result<(), ConnectorError> {
        let (shared, span) = (self.shared.clone(), tracing::Span::current());
        let task =
            tokio::task::spawn_blocking(move || span.in_scope(|| catch_panic("the file sink", || task(&shared))));
        Ok(task.await.map_err(anyhow::Error::from)??)
    }
}

impl Drop for StagedWriter {
    /// For a job that fails to start, which does not call `abort_prepared`.
    fn drop(&mut self) {
        self.release_claim();
    }
}

impl SharedState {
    fn update_open_files<T>(&self, update: impl FnOnce(&mut OpenFiles) -> Result<T>) -> Result<T> {
        let mut slot = self.open_files.lock();
        let mut open_files = slot.take().ok_or_else(|| anyhow!("an earlier write of the file sink has failed"))?;
        update(&mut open_files).inspect(|_| *slot = Some(open_files))
    }

    fn write_batches(&self, write_batches: &[Arc<WriteBatch>]) -> Result<()> {
        if self.update_open_files(|files| Ok(files.state.closed_files.len()))? > MAX_UNPUBLISHED_FILES {
            drop(self.publisher.lock());
        }
        let has_sealed_segments = self.update_open_files(|files| {
            files.write_batches(write_batches).map(|()| !files.segments.sealed_segments.is_empty())
        })?;
        if has_sealed_segments { self.write_segments() } else { Ok(()) }
    }

    fn write_segments(&self) -> Result<()> {
        let (_guard, OutputDirectory { store, staging, .. }) = (self.segment_write_lock.lock(), &*self.directory);
        let segments = self.update_open_files(|files| Ok(Vec::from(files.segments.sealed_segments.clone())))?;
        map_in_parallel(&segments, MAX_CONCURRENT_REQUESTS, |(segment_id, content)| {
            store.put_file(&staging.format_segment_name(*segment_id), content.clone())
        })?;
        self.update_open_files(|files| Ok(_ = files.segments.sealed_segments.drain(..segments.len())))
    }

    fn publish_files(&self, publisher: &mut Publisher, state: &mut SinkState, may_exist: bool) -> Result<()> {
        let published_count = publisher.publish_files(state, may_exist)?;
        self.update_open_files(|files| {
            files.state.remove_published_files(published_count);
            Ok(())
        })
    }

    fn commit_snapshot(&self) -> Result<()> {
        let publisher = &mut *self.publisher.lock();
        let Some(WriterSnapshot { mut state, segment_id_end }) = self.durable_snapshot.lock().take() else {
            return Ok(());
        };
        self.claim.verify(&*self.directory.store)?;
        self.publish_files(publisher, &mut state, false)?;
        publisher.delete_unreferenced_files(&state, segment_id_end)
    }
}

impl SinkWriter for StagedWriter {
    /// Causes a commit even if no row comes, which deletes the staged files that a crash has left.
    fn reconcile_checkpoint(&self, _: u64) -> Result<Option<Vec<u8>>> {
        Ok(Some(pack(&0_u64)))
    }

    fn set_cancellation(&self, is_cancelled: Cancellation) {
        _ = self.cancellation.set(is_cancelled);
    }

    fn needs_preview(&self) -> bool {
        self.codec.get_line_output().is_some_and(|lines| lines.needs_preview())
    }

    fn preview(&self, format: &Format, value: &[u8]) {
        self.codec.get_line_output().inspect(|lines| lines.infer_columns(format, value));
    }

    fn encoder(&self, format: &Format) -> Encoder<'_> {
        self.input.create_encoder(&self.codec, format)
    }

    /// Waits for blocking tasks, which have been cancelled.
    fn abort_prepared(&self) {
        drop(self.shared.publisher.lock());
        drop(self.shared.segment_write_lock.lock());
        self.release_claim();
    }

    fn send<'a>(&'a self, write_batches: &'a [Arc<WriteBatch>]) -> BoxFuture<'a, Result<WriteResult, ConnectorError>> {
        let committable = write_batches.last().map(|write_batch| pack(&write_batch.number));
        let write_batches = write_batches.to_vec();
        Box::pin(async move {
            self.run_blocking(move |shared| shared.write_batches(&write_batches)).await?;
            Ok(WriteResult { committable, rejected: Vec::new() })
        })
    }

    fn take_snapshot(&self) -> Result<Option<Vec<u8>>> {
        let snapshot = self.shared.update_open_files(|files| {
            Ok(WriterSnapshot { state: files.take_snapshot()?, segment_id_end: files.segments.segment_id })
        })?;
        Ok(Some(pack(&self.shared.pending_snapshot.lock().insert(snapshot).state)))
    }

    fn pre_commit(&self, _: &[u8]) -> Result<()> {
        self.shared.write_segments()?;
        self.shared.directory.store.sync_files()
    }

    fn notify_checkpoint_complete(&self) {
        *self.shared.durable_snapshot.lock() = self.shared.pending_snapshot.lock().take();
    }

    fn commit<'a>(&'a self, _: &'a [u8]) -> BoxFuture<'a, Result<(), ConnectorError>> {
        Box::pin(self.run_blocking(SharedState::commit_snapshot))
    }
}
